"""Sorts an ASA's commands into access lists, objects, interfaces and policies.

A doubtful line is filed with its list or object, and is an error only if that is read.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.frontends.acl.cisco import damage
from chainfold.synthesizer.frontends.acl.cisco.sections import Section
from chainfold.synthesizer.frontends.acl.cisco.terminal import Command, commands
from chainfold.synthesizer.frontends.acl.words import Line, after_shell_prompt

# Each line of a banner is a command, so there is no delimiter to look for.
_BANNER = re.compile(r"\s*(?:\S{1,100}#\s*)?banner\b", re.I)
_LIST_SETTINGS = re.compile(
    r"(?:alert-interval|deny-flow-max) [0-9]+$|cached ACL log |mode \S+-commit$|(?:\S+ )?compiled$"
    r"|\S+ (?:line [0-9]+ )?(?:ethertype|webtype) ",
    re.I,
)
_CLEAR = re.compile(r"clear (?:conf\S* )?access-list(?: (\S+))?$", re.I)
_DAMAGED_ENTRY = re.compile(
    r"(\S+) (?:line [0-9]+ )?(?:(?:extended|standard) )?(?:permit|deny) \S+ \S", re.I
)
_FOREIGN = "ipv6", "description", "icmp", "prefix-list", "conduit", "outbound", "route-map"
_KINDS = "network", "service", "protocol", "icmp-type", "user", "security", "network-service"
_GROUP_MEMBERS = (
    "network-object", "service-object", "port-object", "protocol-object", "icmp-object",
    "group-object",
)  # fmt: skip
_MEMBERS = {*_GROUP_MEMBERS, "host", "subnet", "range", "fqdn"}
_IN_INTERFACES = {
    "nameif", "security-level", "shutdown", "management-only", "policy-route", "zone-member",
    "description", "vlan", "speed", "duplex", "mac-address", "bridge-group",
}  # fmt: skip
# A line that starts with one of these is the rest of an entry that the terminal wrapped.
_IN_ENTRIES = {
    "any", "any4", "any6", "host", "object", "object-group", "log", "inactive", "permit", "deny",
    "extended",
}  # fmt: skip
_ONE_WORD_COMMANDS = {"names", "end", "exit", "quit", "failover", "pager", "write", "wr", "webvpn"}


@dataclass
class Block(Section):
    """An access list, an object or a group."""

    name: str
    kind: str  # "acl", "port", or the word after `object` or `object-group`.
    place: Place


@dataclass
class Configuration:
    acls: dict[str, Block] = field(default_factory=dict)
    # By "object" or "object-group", and the name.
    objects: dict[tuple[str, str], Block] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)  # The address that each `name` stands for.
    interfaces: dict[str, Section] = field(default_factory=dict)  # By the hardware's name.
    policies: dict[str, Section] = field(default_factory=dict)
    others: list[Command] = field(default_factory=list)  # Among them are the `access-group`s.


def scan(lines: Iterable[Line]) -> Configuration:
    scanner = _Scanner()
    found = commands(line for line in lines if not _BANNER.match(line.text))
    for command in damage.with_time_ranges_joined(found):
        if command.words:
            scanner.read(command)
    return scanner.found


def without_no(command: Command) -> tuple[tuple[str, ...], bool]:
    """The command's words after any `no`, and whether it has one."""
    negated = command.words[0].lower() == "no" and len(command.words) > 1
    return command.words[1:] if negated else command.words, negated


class _Scanner:
    def __init__(self) -> None:
        self.found = Configuration()
        self._open: Section | None = None
        self._header: Command | None = None  # The line that opened it.
        self._acl: Block | None = None  # The list that the last command added an entry to.
        self._object: Block | None = None  # The last one that was opened.
        self._hostname: Command | None = None

    def read(self, command: Command) -> None:
        words, negated = without_no(command)
        first = words[0].lower()
        acl, self._acl = self._acl, None
        if first == "access-list" and len(words) > 1:
            self._open = None
            self._list_command(command, words[1:], negated)
        elif opened := self._new_section(command, words, negated):
            self._open, self._header = opened, command
        elif self._open and self._belongs(command, words):
            self._open.commands.append(command)
        else:
            if isinstance(self._open, Block) and _is_rejection(words):
                _blame(self._open, command, "the device refused the line above", "correct it")
            self._open = None
            self._global(command, words, negated)
            self._damage(command, words, acl)

    def _list_command(self, command: Command, words: tuple[str, ...], negated: bool) -> None:
        name, rest, acls = words[0].removesuffix(";"), words[1:], self.found.acls
        if _LIST_SETTINGS.match(" ".join(words[:6])):
            return
        if name != words[0] or (negated and not rest):  # `show` goes on to print all of the list.
            acls.pop(name, None)
        if len(rest) == 2 and rest[0].lower() == "rename" and name in acls:
            acls[rest[1]] = acls.pop(name)
        elif rest or not negated:
            acl = acls.setdefault(name, Block(name, "acl", command.place))
            acl.commands.append(command._replace(words=("no", *rest) if negated else rest))
            self._acl = None if "remark" in map(str.lower, rest[:3]) else acl

    def _new_section(
        self, command: Command, words: tuple[str, ...], negated: bool
    ) -> Section | None:
        first, found = words[0].lower(), self.found
        if first in ("object", "object-group") and len(words) > 2 and words[1].lower() in _KINDS:
            kind, key = words[1].lower(), (first, words[2])
            kind = "port" if kind == "service" and len(words) > 3 else kind
            self._object = found.objects.setdefault(key, Block(words[2], kind, command.place))
            return found.objects.pop(key) if negated else self._object
        if first in ("interface", "int") and len(words) > 1 and not self._is_indented(command):
            return found.interfaces.setdefault("".join(words[1:]), Section())
        if first == "policy-map" and len(words) == 2:
            section = found.policies.setdefault(words[1], Section())
            return found.policies.pop(words[1]) if negated else section
        return None

    def _is_indented(self, command: Command) -> bool:
        if not self._open or not self._header or self._header.indent is None:
            return False
        return (command.indent or 0) > self._header.indent

    def _belongs(self, command: Command, words: tuple[str, ...]) -> bool:
        """Typed commands are not indented, so their first words must tell."""
        first = words[0].lower()
        if first in ("exit", "access-group", "name", "service-policy"):
            return False
        if self._is_indented(command):
            return True
        if isinstance(self._open, Block):
            is_service = first == "service" and self._open.kind == "service"
            known = first in _MEMBERS or first in ("description", "nat") or is_service
            return known or damage.resembles(first, *_GROUP_MEMBERS, "subnet")
        is_address = first in ("ip", "ipv6") and " ".join(words[1:2]).lower() == "address"
        in_policy = first in ("class", "inspect", "police", "set")
        return first in _IN_INTERFACES or is_address or in_policy

    def _global(self, command: Command, words: tuple[str, ...], negated: bool) -> None:
        first, found = words[0].lower(), self.found
        if first == "name" and len(words) > 2:
            found.names[words[2]] = words[1]
            if negated:
                del found.names[words[2]]
        elif cleared := _CLEAR.match(" ".join(words)):
            for name in [cleared[1]] if cleared[1] else list(found.acls):
                found.acls.pop(name, None)
        elif first == "hostname":
            if self._hostname and found.acls:
                line = self._hostname.place.line
                cause = f"this is a second configuration, after that of line {line}"
                raise ChainfoldError(command.place, cause, "give each a file of its own")
            self._hostname = command
        else:
            found.others.append(command)

    def _damage(self, command: Command, words: tuple[str, ...], acl: Block | None) -> None:
        """Keeps a misspelt or wrapped line from being passed over with the unrelated ones."""
        first, text = words[0].lower(), " ".join(words[:12])[:400]
        if acl and _is_rejection(words):
            _blame(acl, command, "the device refused the entry above", "correct or remove it")
        elif acl and _continues_an_entry(words):
            _blame(
                acl, command, "this looks like the rest of the entry above", "join the two lines"
            )
        elif self._object and (first in _GROUP_MEMBERS or first == "subnet"):
            cause = f"another command has cut this line off from {quoted(self._object.name)}"
            _blame(self._object, command, cause, "put it straight under its object or group")
        elif first not in _FOREIGN and (entry := _DAMAGED_ENTRY.search(text)):
            name = entry[1].removeprefix("access-list")
            block = self.found.acls.setdefault(name, Block(name, "acl", command.place))
            cause = f"{quoted(text)} seems meant for ACL {quoted(name)}"
            _blame(block, command, cause, "write 'access-list' and the name, with nothing before")


def _is_rejection(words: tuple[str, ...]) -> bool:
    return words[0] == "ERROR:"


def _continues_an_entry(words: tuple[str, ...]) -> bool:
    first = words[0].lower()
    if len(words) == 1 and not first.startswith(("cryptochecksum", ":", "[ok]")):
        return first not in _ONE_WORD_COMMANDS and after_shell_prompt(first) is None
    if first == "timeout":  # An option of an entry on IOS, but a command here.
        return False
    return first in _IN_ENTRIES or first[0] in "-(." or damage.continues_an_entry(first)


def _blame(block: Block, command: Command, cause: str, remedy: str) -> None:
    block.faults.append(ChainfoldError(command.place, cause, remedy))
