"""Sorts a configuration's commands into ACLs, object groups and interfaces.

Nothing is refused here. A doubtful line is filed with its ACL, and is an error only if that is read.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Literal, NamedTuple, TypeVar

from chainfold.synthesizer.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.filters.cisco_terminal import Command
from chainfold.synthesizer.filters.names import CISCO_ICMP, TCP_FLAGS
from chainfold.synthesizer.filters.words import as_number

T = TypeVar("T")
Kind = Literal["standard", "extended", "xr", "bare", "network", "service", "port"]

# Each is matched against a command's words, joined by single spaces. IOS takes abbreviations.
_ACL = r"acc(?:e(?:s(?:s(?:-(?:l(?:i(?:st?)?)?)?)?)?)?)?"
_LISTS: dict[str, Kind] = {
    rf"ip {_ACL} s(?:t[a-z]*)? (\S+)$": "standard",
    rf"ip {_ACL} e(?:x[a-z]*)? (\S+)$": "extended",
    r"ip access-list (?!persistent$)(\S+)$": "extended",
    r"ipv4 access-list (?!log-update |maximum |icmp-off$)(\S+)": "xr",
    r"standard ip access list (\S+).*": "standard",
    r"(?:extended )?ip access list (\S+).*": "extended",
}
_GROUPS: dict[str, Kind] = {
    r"object-group (?:network(?: ipv4)?|ip address) (\S+)(?<! ipv6)": "network",
    r"object-group service (\S+)": "service",
    r"object-group (?:ip )?port (\S+)": "port",
    r"network object group (\S+)": "network",
    r"service object group (\S+)": "service",
}
_HEADERS = [(re.compile(p + "(?= |$)", re.I), kind) for p, kind in (_LISTS | _GROUPS).items()]
_NUMBERED = re.compile(rf"{_ACL} (\S+)", re.I)
_RESEQUENCE = re.compile(r"(?:ip access-list resequence|resequence access-list ipv4) (\S+)", re.I)
_INTERFACE = re.compile(r"int(?:e[a-z]*)? (?:preconfigure )?([a-z][a-z-]* ?[0-9]\S*|\S+)", re.I)
_BINDING = re.compile(
    r"(?:^| )(no )?(?:ip|ipv4) access-g[a-z]* (?:common )?((?:\S+ ){0,5}?)(in|out|ingress|egress)(?= |$)",
    re.I,
)
_OTHER_LIST = re.compile(r"\w.*[ -]list\b", re.I)  # IPv6, MAC, prefix and community lists.
_ACTIONS = {"permit"[:n]: "permit" for n in range(3, 7)} | {"den": "deny", "deny": "deny"}
_IN_LISTS = {*_ACTIONS, "remark", "evaluate", "dynamic", "statistics"}
# A line that starts so, or with a digit, is the rest of an entry that the terminal wrapped.
_IN_ENTRIES = {
    "eq", "neq", "lt", "gt", "range", "established", "fragments", "dscp", "precedence", "tos", "ttl",
    "match-any", "match-all", "reflect", "option", *TCP_FLAGS, *CISCO_ICMP,
}  # fmt: skip
_IN_GROUPS = {
    "host", "host-info", "any", "range", "group-object", "description", "eq", "neq", "lt", "gt",
    "tcp", "udp", "tcp-udp", "icmp", "gre", "esp", "ahp", "ospf", "eigrp", "pim", "igmp",
}  # fmt: skip


@dataclass
class Block:
    """An ACL or an object group, with the commands that build it, in order."""

    name: str
    kind: Kind
    place: Place
    commands: list[Command] = field(default_factory=list)
    fault: ChainfoldError | None = None


class Binding(NamedTuple):
    acls: tuple[str, ...]  # IOS XR can put a common ACL before the interface's own.
    place: Place


@dataclass
class Configuration:
    loose: Block  # Every command outside a block. It is the ACL where the text has no other.
    acls: dict[str, Block] = field(default_factory=dict)
    groups: dict[tuple[Kind, str], Block] = field(default_factory=dict)
    interfaces: dict[str, dict[str, Binding]] = field(default_factory=dict)  # By "in" and "out".


def action_of(word: str) -> str | None:
    return _ACTIONS.get(word.lower())


def is_entry(words: tuple[str, ...]) -> bool:
    """Whether it permits or denies, after any sequence number."""
    return any(action_of(word) for word in words[: 1 + words[0].isdigit()])


def by_name(name: str, known: Mapping[str, T]) -> T | None:
    """Letter case matters only where it tells two names apart."""
    if name in known:
        return known[name]
    alike = [value for key, value in known.items() if key.lower() == name.lower()]
    return alike[0] if len(alike) == 1 else None


def scan(commands: Iterable[Command], whole: Place) -> Configuration:
    scanner = _Scanner(Configuration(Block("", "bare", whole)))
    for command in commands:
        scanner.read(command)
    return scanner.found


class _Scanner:
    def __init__(self, found: Configuration) -> None:
        self.found = found
        self._block: Block | None = None
        self._bindings: dict[str, Binding] | None = None
        self._indent: int | None = None  # Of the line that opened either.
        self._indented = False  # Whether its lines have been indented further.
        self._interrupted: tuple[Block, Command] | None = None
        self._numbered_acl: Block | None = None  # That the last command added to.

    def read(self, command: Command) -> None:
        if not command.words:
            self._interrupted = None
            return
        negated = command.words[0].lower() == "no" and len(command.words) > 1
        words = command.words[negated:]
        inside = self._is_inside(command)
        self._indented |= inside
        if self._block and self._belongs(self._block, words):
            self._block.commands.append(command)
        elif words[0].lower() in ("exit", "end", "root"):
            self._open(command)
        elif words[0].lower() in ("commit", "do") or self._header(command, words, negated):
            pass
        elif self._block and (inside or _resembles(words[0], "permit", "deny")):
            self._block.commands.append(command)
        elif not self._bind(command, inside):
            self._stray(command, words)

    def _is_inside(self, command: Command) -> bool:
        return self._indent is not None and (command.indent or 0) > self._indent

    def _belongs(self, block: Block, words: tuple[str, ...]) -> bool:
        first = words[0].lower()
        if block.kind in _LISTS.values():
            return first in _IN_LISTS or first.isdigit()
        nested = first == "object-group" and len(words) == 2
        is_ip = len(words) == 1 and first == "ip"
        return first in _IN_GROUPS or first[0].isdigit() or nested or is_ip

    def _open(self, command: Command, block: Block | None = None) -> None:
        self._block, self._bindings, self._interrupted = block, None, None
        self._numbered_acl = None
        self._indent, self._indented = command.indent, False

    def _header(self, command: Command, words: tuple[str, ...], negated: bool) -> bool:
        """Act on a command that names an ACL, a group or an interface, if this is one."""
        text, acls = " ".join(words), self.found.acls
        if found := _NUMBERED.match(text):
            self._open(command)
            self._numbered(found[1], command._replace(words=words[2:]), negated)
        elif found := _RESEQUENCE.match(text):
            self._open(command)
            if found[1] in acls:
                steps = ("resequence", *text[found.end() :].split())
                acls[found[1]].commands.append(command._replace(words=steps))
        elif (found := _INTERFACE.match(text)) and not self._is_inside(command):
            self._open(command)
            name = found[1].replace(" ", "")
            if negated:
                self.found.interfaces.pop(name, None)
            else:
                self._bindings = self.found.interfaces.setdefault(name, {})
                self._bind(command._replace(indent=None), inside=True)
        else:
            for pattern, kind in _HEADERS:
                if found := pattern.match(text):
                    self._named(found, kind, command, negated)
                    return True
            return False
        return True

    def _named(self, found: re.Match[str], kind: Kind, command: Command, negated: bool) -> None:
        name, rest = found[1], found.string[found.end() :].split()
        acls, groups = self.found.acls, self.found.groups
        # `show` prints all of a list, so it replaces what came before.
        afresh = (negated and not rest) or "-" not in found.string[: found.start(1)]
        if kind in _GROUPS.values():
            if afresh:
                groups.pop((kind, name), None)
        elif afresh:
            acls.pop(name, None)
        if negated and not rest:
            self._open(command)
            return
        block = Block(name, kind, command.place)
        is_group = kind in _GROUPS.values()
        block = groups.setdefault((kind, name), block) if is_group else acls.setdefault(name, block)
        self._open(command, block)
        if rest:  # IOS XR's formal style repeats the header on every line.
            block.commands.append(command._replace(words=(*["no"] * negated, *rest)))

    def _numbered(self, name: str, entry: Command, negated: bool) -> None:
        number, acls = as_number(name), self.found.acls
        if negated:  # Whatever follows the number, IOS removes the whole list.
            acls.pop(name, None)
        elif number is None:
            if name.lower() != "rate-limit" and any(map(action_of, entry.words[:4])):
                cause = "this is ASA syntax, whose masks mean the opposite of IOS's"
                fault = ChainfoldError(entry.place, cause, "rewrite it as an IOS access list")
                acls.setdefault(name, Block(name, "extended", entry.place, fault=fault))
        elif entry.words and (0 < number < 200 or 1300 <= number < 2700):  # The rest are not IPv4.
            kind: Kind = "standard" if number < 100 or 1300 <= number < 2000 else "extended"
            self._numbered_acl = acls.setdefault(name, Block(name, kind, entry.place))
            self._numbered_acl.commands.append(entry)

    def _bind(self, command: Command, inside: bool) -> bool:
        if self._bindings is None or (self._indented and not inside and command.indent is not None):
            return False
        text = " ".join(command.words)
        if (found := _BINDING.search(text)) and not re.search(r"(?i)\bdescription ", text):
            direction = "in" if found[3].lower().startswith("in") else "out"
            if found[1]:
                self._bindings.pop(direction, None)
            else:
                self._bindings[direction] = Binding(tuple(found[2].split()), command.place)
        return True

    def _stray(self, command: Command, words: tuple[str, ...]) -> None:
        """A command of no interest, unless it shows that an ACL has lost some of its entries."""
        self.found.loose.commands.append(command)
        block, earlier, numbered = self._block, self._interrupted, self._numbered_acl
        self._open(command)
        self._indent = None
        if (acl := block or numbered) and _continues(acl, words[0].lower()):
            cause = "this looks like the rest of the entry above"
            _blame(acl, ChainfoldError(command.place, cause, "join the two lines"))
        elif is_entry(words):
            if earlier:
                cause = (
                    f"{quoted(' '.join(earlier[1].words))} interrupts ACL {quoted(earlier[0].name)}"
                )
                _blame(earlier[0], ChainfoldError(earlier[1].place, cause, "remove the line"))
        elif len(words) > 2 and words[1] in self.found.acls and action_of(words[2]):
            if _resembles(words[0], "access-list"):
                fault = ChainfoldError(
                    command.place, f"{quoted(words[0])} is unknown", "write 'access-list'"
                )
                _blame(self.found.acls[words[1]], fault)
        elif not _OTHER_LIST.match(" ".join(words[:4])):
            self._interrupted = (block, command) if block else earlier


def _continues(acl: Block, word: str) -> bool:
    is_part = word in _IN_ENTRIES or word[0].isdigit()
    return is_part and bool(acl.commands) and is_entry(acl.commands[-1].words)


def _blame(block: Block, fault: ChainfoldError) -> None:
    block.fault = block.fault or fault


def _resembles(word: str, *keywords: str) -> bool:
    return bool(get_close_matches(word[:20].lower(), keywords, cutoff=0.75))
