"""Loads YAML into values that know their line, within fixed limits.

Scalars stay text, apart from plain decimal numbers and null. So YAML 1.1's readings never arise:
`10:20:30:40:50:59` is no base-60 number, `no` and `on` are no booleans, and `010` is not octal.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import yaml

from chainfold.common.errors import ChainfoldError, Place, quoted

MAX_BYTES = 1 << 20  # Of the file, and of its scalars once aliases are expanded.
MAX_VALUES = 50_000  # Once aliases are expanded.
MAX_DEPTH = 16
_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")
_NULLS = ("", "~", "null")


@dataclass(frozen=True)
class Node:
    """A value. Indexing and iteration assume the shape that the schema has checked."""

    value: dict[str, Node] | list[Node] | str | int | None
    place: Place  # Of its key, if it has one.
    block_line: int = 0  # Where the text of a `|` scalar starts.
    is_quoted: bool = False
    may_be_cut: bool = False  # In brackets or braces, it looks like the rest of the text before it.

    @property
    def text(self) -> str:
        return str(self.value)

    @property
    def members(self) -> dict[str, Node]:
        return self.value if isinstance(self.value, dict) else {}

    def __contains__(self, key: str) -> bool:
        return key in self.members

    def __getitem__(self, key: str) -> Node:
        return self.members[key]

    def text_of(self, key: str) -> str | None:
        return self[key].text if key in self else None

    def pairs(self, key: str) -> list[tuple[Node, Node]]:
        """The keys and values of the mapping under `key`, if there is one."""
        members = self[key].members if key in self else {}
        return [(Node(name, value.place), value) for name, value in members.items()]

    def each(self, key: str) -> list[Node]:
        """The items of the list under `key`, if there is one. A lone value is a list of one."""
        return self[key].items() if key in self else []

    def items(self) -> list[Node]:
        return self.value if isinstance(self.value, list) else [self]

    def lines(self) -> list[tuple[str, Place]]:
        """Each line of a text or a list of texts, with its place."""
        return [
            (line, Place(item.place.file, item.block_line + n) if item.block_line else item.place)
            for item in self.items()
            for n, line in enumerate(item.text.split("\n"))
        ]

    def plain(self) -> object:
        """The same value as JSON would give it."""
        if isinstance(self.value, dict):
            return {key: value.plain() for key, value in self.value.items()}
        if isinstance(self.value, list):
            return [item.plain() for item in self.value]
        return self.value


def load(text: str, file: str) -> Node:
    """Loads the one YAML document in `text`."""
    loader = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
    if bad := yaml.reader.Reader.NON_PRINTABLE.search(text):
        place = Place(file, text.count("\n", 0, bad.start()) + 1)
        raise ChainfoldError(place, f"YAML does not allow the character {bad[0]!a}", "delete it")
    try:
        return _Composer(yaml.parse(text, loader), file).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, file) from None
    except (yaml.YAMLError, ValueError, OverflowError):  # The last two come from a bad escape.
        raise ChainfoldError(Place(file), "this is not YAML", "check its escapes") from None


def _syntax_error(error: yaml.MarkedYAMLError, text: str, file: str) -> ChainfoldError:
    lines, mark, opened = text.split("\n"), error.problem_mark, error.context_mark
    line = min(mark.line, len(lines) - 1) if mark else 0
    remedy = "check the indentation, and quote text that has ': ' in it or starts with punctuation"
    if "nesting depth" in (error.problem or ""):  # libyaml looks ahead, and may get there first.
        return _too_deep(Place(file, line + 1))
    if "\t" in lines[line]:
        remedy = "indent with spaces, since YAML allows no tabs there"
    elif opened and re.search("flow|quoted", error.context or ""):
        remedy = f"check the commas in what opens on line {opened.line + 1}, and close it"
    return ChainfoldError(Place(file, line + 1), f"YAML syntax error: {error.problem}", remedy)


class _Composer:
    def __init__(self, events: Iterator[yaml.Event], file: str) -> None:
        self._events = events
        self._file = file
        # Each node, with its count of values and of characters.
        self._anchors: dict[str, tuple[Node, int, int]] = {}
        self._values = self._characters = 0

    def document(self) -> Node:
        root = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), 0)
                if root and node.value is not None:
                    cause = "a second YAML document starts here"
                    raise ChainfoldError(self._place(event), cause, "keep one chain in a file")
                root = root or node
        return root or Node(None, Place(self._file))

    def _place(self, event: yaml.Event) -> Place:
        return Place(self._file, event.start_mark.line + 1 if event.start_mark else 0)

    def _count(self, values: int, characters: int, place: Place) -> None:
        self._values += values
        self._characters += characters
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            cause = (
                f"the chain has over {MAX_VALUES:,} values or {MAX_BYTES >> 20} MiB of text, "
                "counting each use of an alias"
            )
            raise ChainfoldError(place, cause, "put long lists of rules and routes in files")

    def _node(self, event: yaml.Event, depth: int) -> Node:
        place = self._place(event)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                cause = f"no finished value has the anchor {quoted(event.anchor or '')}"
                raise ChainfoldError(place, cause, "define it with & before this use")
            node, values, characters = self._anchors[event.anchor]
            self._count(values, characters, place)
            _check_depth(depth + _height(node), place)
            return node
        assert isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent)
        if event.tag is not None:
            cause = f"the YAML tag {quoted(event.tag)} is not supported"
            raise ChainfoldError(place, cause, "remove it, or quote text that starts with !")
        _check_depth(depth, place)
        values, characters = self._values, self._characters
        self._count(1, 0, place)
        if isinstance(event, yaml.ScalarEvent):
            self._count(0, len(event.value), place)
            block_line = place.line + 1 if event.style == "|" else 0
            node = Node(_scalar(event), place, block_line, event.style in ("'", '"'))
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(list(self._items(depth + 1, bool(event.flow_style))), place)
        else:
            node = Node(self._mapping(depth + 1, bool(event.flow_style)), place)
        if event.anchor:
            size = self._values - values, self._characters - characters
            self._anchors[event.anchor] = node, *size
        return node

    def _children(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _items(self, depth: int, in_brackets: bool) -> Iterator[Node]:
        end = None  # Of the item before, if that is unquoted text.
        for event in self._children():
            node = self._node(event, depth)
            if not in_brackets or not isinstance(event, yaml.ScalarEvent) or event.style:
                end = None
            elif event.start_mark and event.end_mark:
                if end and (event.start_mark.index == end + 1 or " " not in event.value):
                    node = replace(node, may_be_cut=True)
                end = event.end_mark.index
            yield node

    def _mapping(self, depth: int, in_braces: bool) -> dict[str, Node]:
        follows_text = False
        members: dict[str, Node] = {}
        for event in self._children():
            place = self._node(event, depth).place
            if not isinstance(event, yaml.ScalarEvent):
                raise ChainfoldError(self._place(event), "this key is not text", "write a name")
            if first := members.get(event.value):
                cause = f"{quoted(event.value)} is already given on line {first.place.line}"
                raise ChainfoldError(place, cause, "keep one of them")
            node = self._node(next(self._events), depth)
            may_be_cut = in_braces and follows_text and node.value is None
            follows_text = may_be_cut or (isinstance(node.value, str) and not node.is_quoted)
            members[event.value] = replace(node, place=place, may_be_cut=may_be_cut)
        return members


def _scalar(event: yaml.ScalarEvent) -> str | int | None:
    text: str = event.value
    if event.style:
        return text
    return None if text in _NULLS else int(text) if _NUMBER.fullmatch(text) else text


def _height(node: Node) -> int:
    children = node.value if isinstance(node.value, list) else node.members.values()
    return max((1 + _height(child) for child in children), default=0)


def _check_depth(depth: int, place: Place) -> None:
    if depth > MAX_DEPTH:
        raise _too_deep(place)


def _too_deep(place: Place) -> ChainfoldError:
    return ChainfoldError(place, f"values are nested more than {MAX_DEPTH} deep", "flatten them")
