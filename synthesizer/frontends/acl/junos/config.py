"""The configuration that is in force: with groups inherited, and without inactive statements."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.frontends.acl.junos.tree import Node, Path, Tree

MAX_VISITS = 3_000_000  # Statements looked at, counting one again for each group that applies.

_ABOUT_GROUPS = ("apply-groups", "apply-groups-except", "apply-flags", "apply-macro")


class _Source(NamedTuple):
    group: str  # "" for the configuration itself.
    node: Node


def fits(word: str, pattern: str) -> bool:
    """Whether `word` is `pattern`, or matches it if that is a wildcard such as <ge-*>."""
    return fnmatchcase(word, pattern[1:-1]) if _is_wildcard(pattern) else word == pattern


def _is_wildcard(word: str) -> bool:
    return word.startswith("<") and word.endswith(">")


class Config:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._visits = 0
        self._wildcards: dict[int, list[str]] = {}
        self.top = Statement(self, (), [_Source("", tree.root)])

    def visit(self, count: int) -> None:
        self._visits += count
        if self._visits > MAX_VISITS:
            cause = f"reading the filter takes over {MAX_VISITS:,} steps"
            remedy = "nest fewer filters, or give the output of '| display inheritance'"
            raise ChainfoldError(Place(self.tree.file), cause, remedy)

    def matching(self, node: Node, word: str) -> list[Node]:
        """The active children of a group's node that apply to `word`."""
        if id(node) not in self._wildcards:
            self._wildcards[id(node)] = list(filter(_is_wildcard, node.children))
        patterns = self._wildcards[id(node)]
        self.visit(1 + len(patterns))
        keys = [word, *(pattern for pattern in patterns if fits(word, pattern))]
        found = (node.children.get(key) for key in keys)
        return [child for child in found if child and not child.inactive]

    def in_group(self, name: str, path: Path, line: int) -> list[_Source]:
        """What a group has at `path`."""
        name = "node0" if name == "${node}" else name
        groups, group = self.tree.find(("groups",)), self.tree.find(("groups", name))
        if not groups or not group:
            cause = f"the group {quoted(name)} is not in this file"
            remedy = "add it, or give the output of 'show configuration | display inheritance'"
            raise ChainfoldError(Place(self.tree.file, line), cause, remedy)
        nodes = [] if groups.inactive or group.inactive else [group]
        for word in path:
            nodes = [child for node in nodes for child in self.matching(node, word)]
        return [_Source(name, node) for node in nodes]


class Statement:
    """One word of the configuration, and the statements under it."""

    def __init__(self, config: Config, path: Path, sources: list[_Source]) -> None:
        self._config, self.path = config, path
        self.word = path[-1] if path else ""
        self.place = Place(config.tree.file, sources[0].node.line)
        # In order of priority: the statement itself, groups applied here, and those applied above.
        self._sources = sources
        if any(word in each.node.children for each in sources for word in _ABOUT_GROUPS):
            self._apply_groups()

    def _apply_groups(self) -> None:
        own = [each for each in self._sources if not each.group]
        applied = [
            source
            for name, line in self._named("apply-groups")
            for source in self._config.in_group(name, self.path, line)
        ]
        excepted = {name for name, _ in self._named("apply-groups-except")}
        merged = {id(each.node): each for each in own + applied + self._sources}
        self._sources = [each for each in merged.values() if each.group not in excepted]

    def _named(self, keyword: str) -> Iterator[tuple[str, int]]:
        for source in self._sources:
            if (node := source.node.children.get(keyword)) and not node.inactive:
                yield from ((w, n.line) for w, n in node.children.items() if not n.inactive)

    def error(self, cause: str, remedy: str) -> ChainfoldError:
        return ChainfoldError(self.place, cause, remedy)

    def get(self, *words: str) -> "Statement | None":
        word, found = words[0], []
        self._config.visit(1)
        for group, node in self._sources:
            if group:
                found += [_Source(group, child) for child in self._config.matching(node, word)]
            elif (child := node.children.get(word)) and not child.inactive:
                found.append(_Source("", child))
        # A wildcard adds to what exists, and makes nothing.
        named = (node.children.get(word) for _, node in self._sources)
        if not any(child and not child.inactive for child in named):
            return None
        statement = Statement(self._config, (*self.path, word), found)
        return statement.get(*words[1:]) if words[1:] else statement

    def each(self, *words: str) -> list["Statement"]:
        """The statements under this one, or under its `words`. Inherited ones come last."""
        if words:
            below = self.get(*words)
            return below.each() if below else []
        keys = {word: None for _, node in self._sources for word in node.children}
        wanted = (word for word in keys if word not in _ABOUT_GROUPS and not _is_wildcard(word))
        return [child for child in map(self.get, wanted) if child]

    def latest(self, among: list["Statement"]) -> "Statement":
        """The one that counts, of children that exclude each other."""

        def rank(child: Statement) -> tuple[int, int]:
            nodes = (node.children.get(child.word) for _, node in self._sources)
            return next((-n, node.serial) for n, node in enumerate(nodes) if node)

        return max(among, key=rank)

    def values(self) -> list["Statement"]:
        """The values of a keyword. There are none only if all were deleted or are inactive."""
        found = self.each()
        if not found and not any(node.children or node.emptied for _, node in self._sources):
            raise self.error(f"{quoted(self.word)} has no value", "complete it")
        return found

    def value(self, *words: str) -> "Statement | None":
        """The value of a keyword that has only one."""
        keyword = self.get(*words) if words else self
        found = keyword.values() if keyword else []
        return keyword.latest(found) if keyword and found else None

    def finish(self, *allowed: str) -> None:
        """Refuses any other word after this one."""
        for child in self.each():
            if child.word not in allowed:
                raise child.error(f"{quoted(child.word)} is not expected here", "correct the line")
