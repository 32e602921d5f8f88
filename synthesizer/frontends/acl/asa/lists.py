"""Puts the entries of an ASA's list in order, from its commands or from `show access-list`."""

import re
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Problems, counted, quoted
from chainfold.synthesizer.frontends.acl import names
from chainfold.synthesizer.frontends.acl.asa.config import Block
from chainfold.synthesizer.frontends.acl.asa.entries import LOG_LEVELS
from chainfold.synthesizer.frontends.acl.cisco.lists import MAX_EDIT_WORK
from chainfold.synthesizer.frontends.acl.cisco.terminal import Command
from chainfold.synthesizer.frontends.acl.cisco.terms import OPERATORS
from chainfold.synthesizer.frontends.acl.regions import MAX_RULES, check_size
from chainfold.synthesizer.frontends.acl.words import Words

# What `show` adds: a count, an entry's hash, and the name that an address was resolved from.
_SHOWN = re.compile(r"\(.*\)|0x[0-9a-f]{1,8}", re.I)
_LOGGING = re.compile(
    rf"(?<! host)(?<!object)(?<!group) log(?: (?:{'|'.join(LOG_LEVELS)}))?(?: interval [0-9]+)?"
    r"(?= time-range |$)"
)
_WHOLE_MASK = re.compile(r"(?<! host) ([0-9.]{7,15}) 255\.255\.255\.255")
_NAMING = "object", "object-group", "time-range", "interface", "host", "set"


class _Line(NamedTuple):
    entry: Command | None  # None for a remark or an inactive entry, which still take a number.
    key: tuple[str, ...]  # By which a later command finds it.


def entries(acl: Block, problems: Problems) -> list[Command]:
    """The active entries, each from the word after the list's name and the line's number on."""
    if len(acl.commands) > MAX_RULES:
        check_size(len(acl.commands), acl.commands[MAX_RULES].place)
    builder = _Builder()
    for command in acl.commands:
        with problems.noting():
            builder.read(command)
    if builder.header and builder.shown < builder.promised:
        cause = (
            f"ACL {quoted(acl.name)} has {counted(builder.promised, 'element')},"
            f" but only {builder.shown:,} are here"
        )
        remedy = "give all of 'show access-list', or remove this line if the list is whole"
        problems.add(ChainfoldError(builder.header.place, cause, remedy))
    if not problems and all(line.key[0] == "remark" for line in builder.lines):
        cause = f"ACL {quoted(acl.name)} has no entries"
        problems.add(ChainfoldError(acl.place, cause, "add 'permit ip any any' if all should pass"))
    return [line.entry for line in builder.lines if line.entry]


class _Builder:
    def __init__(self) -> None:
        self.lines: list[_Line] = []
        self.header: Command | None = None  # Of `show`, which says how many elements follow.
        self.promised = self.shown = 0
        self._by_key: dict[tuple[str, ...], _Line] = {}
        self._parent: int | None = None  # The number of the shown line above, if it names objects.
        self._edits = 0

    def read(self, command: Command) -> None:
        words = Words(command.words, command.place)
        if len(command.words) > 1 and command.words[1].lower().startswith("element"):
            self.header, self.promised = command, words.number("a count", 2**32)
            return
        removes = words.accept("no")
        number = words.number("a line's number", 2**31) if words.accept("line") else None
        rest = words.rest()
        if rest and rest[0].lower() == "remark":
            line = _Line(None, ("remark", *rest[1:]))
        else:
            own = tuple(word for word in rest if not _SHOWN.fullmatch(word))
            if number is not None and own != rest:
                self._show(_entry_line(command._replace(words=own)), number)
                return
            line = _entry_line(command._replace(words=rest))
        self._edit(words, line, number, bool(removes))

    def _show(self, line: _Line, number: int) -> None:
        """Under a line that names objects, `show` writes it out again with the same number."""
        if number == self._parent:
            self.lines.pop()
            self.shown -= 1
        self._parent = number if {"object", "object-group"} & set(line.key) else None
        self.lines.append(line)
        self.shown += 1

    def _edit(self, words: Words, line: _Line, number: int | None, removes: bool) -> None:
        self._parent = None
        is_remark = line.key[0] == "remark"
        earlier = self._by_key.get(line.key)
        if removes and not earlier:
            cause = "no line above is written like the one that this removes"
            raise words.error(cause, "give the output of 'show running-config' instead")
        if earlier and (removes or not is_remark):
            self._edits += len(self.lines)
            if self._edits > MAX_EDIT_WORK:
                cause = "the ACL is edited too often for its length"
                raise words.error(cause, "give the output of 'show running-config' instead")
            at = self.lines.index(earlier)
            if is_remark and number and self.lines[number - 1 : number] == [earlier]:
                at = number - 1
            # An entry that is given again stays where it is, and may become active or inactive.
            self.lines[at : at + 1] = [] if removes else [line]
        else:
            self.lines.insert(len(self.lines) if number is None else max(number - 1, 0), line)
        self._by_key[line.key] = line
        if removes and (not is_remark or line not in self.lines):
            del self._by_key[line.key]


def _entry_line(command: Command) -> _Line:
    words = command.words
    inactive = (
        len(words) > 1 and words[-1].lower() == "inactive" and words[-2].lower() not in _NAMING
    )
    return _Line(None if inactive else command, _key(words[:-1] if inactive else words))


def _key(words: tuple[str, ...]) -> tuple[str, ...]:
    """The entry without its logging, and with one spelling for each host and port."""
    text = _LOGGING.sub("", " ".join(words)).removeprefix("extended ")
    key = ["entry", *_WHOLE_MASK.sub(r" host \1", text).split()]
    for at in range(2, len(key)):
        if key[at - 1] in OPERATORS or key[at - 2] == "range":
            key[at] = str(names.ASA_PORTS.get(key[at], key[at]))
    return tuple(key)
