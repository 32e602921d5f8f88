"""Sorts a configuration's commands into ACLs, object groups and interfaces.

A doubtful line is filed with its ACL, and is an error only if that is read. Only what puts every
ACL in doubt is refused at once: another dialect, or a second configuration.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.frontends.acl.cisco import damage
from chainfold.synthesizer.frontends.acl.cisco.interfaces import BINDING
from chainfold.synthesizer.frontends.acl.cisco.sections import Section, Sections
from chainfold.synthesizer.frontends.acl.cisco.terminal import Command
from chainfold.synthesizer.frontends.acl.words import as_number

T = TypeVar("T")
# "nxos" is a list whose header names no type, as on NX-OS and EOS.
Kind = Literal["standard", "extended", "nxos", "xr", "bare", "network", "service", "port"]

# These patterns match a command's words, joined by single spaces. IOS takes abbreviations.
_ACL = r"acc(?:e(?:s(?:s(?:-(?:l(?:i(?:st?)?)?)?)?)?)?)?"
_LISTS: dict[str, Kind] = {
    rf"ip {_ACL} s(?:t[a-z]*)? (\S+)$": "standard",
    rf"ip {_ACL} e(?:x[a-z]*)? (\S+)$": "extended",
    r"ip access-list (?!(?:persistent|match-local-traffic)$)(\S+)$": "nxos",
    r"ipv4 access-list (?!log-update |maximum |icmp-off$)(\S+)": "xr",
    r"standard ip access list (\S+).*": "standard",
    r"extended ip access list (\S+).*": "extended",
    r"ip access list (\S+).*": "nxos",
}
_GROUPS: dict[str, Kind] = {
    r"object-group (?:network(?: ipv4)?|ip address) (\S+)(?<! ipv6)": "network",
    r"object-group service (\S+)": "service",
    r"object-group (?:ip )?port (\S+)": "port",
    r"network object group (\S+)": "network",
    r"service object group (\S+)": "service",
    r"ipv4 address object-group (\S+)": "network",
    r"protocol port object-group (\S+)": "port",
}
_HEADERS = [(re.compile(p + "(?= |$)", re.I), kind) for p, kind in (_LISTS | _GROUPS).items()]
_CONFIGURES = re.compile(
    r"object-group |\S+ acc(?!ess list )", re.I
)  # Other headers are of `show`.
_NUMBERED = re.compile(rf"{_ACL} (\S+)", re.I)
_RESEQUENCE = re.compile(
    rf"(?:ip {_ACL} res[a-z]*|resequence access-list ipv4|resequence ip access-list) (\S+)", re.I
)
_REFLEXIVE_TIMEOUT = re.compile(r"ip ref[a-z-]* t[a-z]*\b", re.I)
# Sections that do not affect filtering. Those of `_NESTING` may have `interface` lines inside.
_NESTING = re.compile(r"(?:router|mpls|l2vpn|multicast-routing|rsvp|evpn|control-plane)\b", re.I)
_OTHER_SECTION = re.compile(
    r"(?:line|management|system control-plane|class-map|route-map|vlan|monitor|controller)\b"
    r"|(?:ipv6|mac) access-list",
    re.I,
)
_OTHER_LIST = re.compile(r"\w.*[ -]list\b", re.I)  # IPv6, MAC, prefix and community lists.
_ACTIONS = {"permit"[:n]: "permit" for n in range(3, 7)} | {"den": "deny", "deny": "deny"}
_IN_LISTS = {
    *_ACTIONS, "remark", "evaluate", "dynamic", "statistics", "counters", "fragment-rules", "ignore",
    "fragments",
}  # fmt: skip
_IN_GROUPS = {
    "host", "host-info", "any", "range", "group-object", "description", "eq", "neq", "lt", "gt",
    "tcp", "udp", "tcp-udp", "icmp", "gre", "esp", "ahp", "ospf", "eigrp", "pim", "igmp",
    "network-object", "port-object", "service-object", "ipinip", "nos", "pcp", "sctp",
}  # fmt: skip


@dataclass
class Block(Section):
    """An ACL or an object group, with the commands that build it, in order."""

    name: str
    kind: Kind
    place: Place


@dataclass
class Configuration:
    loose: Block  # Every command outside a block. It is the ACL where the text has no other.
    acls: dict[str, Block] = field(default_factory=dict)
    groups: dict[tuple[Kind, str], Block] = field(default_factory=dict)
    sections: Sections = field(default_factory=Sections)
    orphans: list[Command] = field(default_factory=list)  # Entries that are in no list.
    reflexive_timeout: Command | None = None


def action_of(word: str) -> str | None:
    return _ACTIONS.get(word.lower())


def is_entry(words: tuple[str, ...]) -> bool:
    """Whether the words, after any sequence number, are a `permit`, `deny` or `evaluate` entry."""
    first = words[:2] if words[0].isdigit() else words[:1]
    return any(action_of(word) or word.lower() == "evaluate" for word in first)


def by_name(name: str, known: Mapping[str, T]) -> T | None:
    """Looks a name up. Letter case matters only where it tells two names apart."""
    if name in known:
        return known[name]
    alike = [value for key, value in known.items() if key.lower() == name.lower()]
    return alike[0] if len(alike) == 1 else None


def scan(commands: Iterable[Command], whole: Place) -> Configuration:
    scanner = _Scanner(Configuration(Block("", "bare", whole)))
    for command in damage.with_time_ranges_joined(commands):
        scanner.read(command)
    for name, fault in scanner.meant_for:
        if block := by_name(name.lstrip("0"), scanner.found.acls):
            block.faults.append(fault)
    return scanner.found


class _Scanner:
    def __init__(self, found: Configuration) -> None:
        self.found = found
        self.meant_for: list[tuple[str, ChainfoldError]] = []  # Damaged lines, by their ACL's name.
        self._block: Block | None = None
        self._section: Section | None = None
        self._indent: int | None = None  # Of the line that opened the current block or section.
        self._indented = False  # Whether the lines under that header are indented further.
        self._nest: int | None = None  # The indentation of the open section of `_NESTING`.
        # What was open before a line that is not understood, and that line.
        self._interrupted: tuple[Section, Command] | None = None
        self._after_comment = False
        self._numbered_acl: Block | None = None  # The ACL that the last command added to.
        self._heading: Command | None = None  # The stray line that further entries would be under.
        self._hostname: Command | None = None

    def read(self, command: Command) -> None:
        if not command.words:
            self._interrupted, self._after_comment = None, True
            return
        negated = command.words[0].lower() == "no" and len(command.words) > 1
        words = command.words[1:] if negated else command.words
        inside = self._is_inside(command)
        self._indented |= inside
        if self._nest is not None and (command.indent or 0) <= self._nest:
            self._nest = None
        damage.check_dialect(command)
        if self._block and self._belongs(self._block, words):
            self._block.commands.append(command)
        elif words[0].lower() in ("exit", "end", "root"):
            self._open(command)
        elif words[0].lower() in ("commit", "do") or self._header(command, words, negated):
            pass
        elif self._block and (inside or self._is_meant_for(self._block, words)):
            self._block.commands.append(command)
        else:
            self._note(command, inside)
            if self._section and self._is_in_section(command, words):
                self._section.commands.append(command)
            else:
                self._stray(command, words)
        self._after_comment = False

    def _is_inside(self, command: Command) -> bool:
        return self._indent is not None and (command.indent or 0) > self._indent

    def _belongs(self, block: Block, words: tuple[str, ...]) -> bool:
        first = words[0].lower()
        if block.kind in _LISTS.values():
            return first in _IN_LISTS or first.isdigit()
        nested = first == "object-group" and len(words) == 2
        is_ip = len(words) == 1 and first == "ip"
        return first in _IN_GROUPS or first[0].isdigit() or nested or is_ip

    def _is_meant_for(self, block: Block, words: tuple[str, ...]) -> bool:
        if block.kind in _GROUPS.values() and damage.looks_like_a_member(words):
            return True
        return damage.looks_like_an_entry(words)

    def _is_in_section(self, command: Command, words: tuple[str, ...]) -> bool:
        text = " ".join(words)
        if is_entry(words):
            return False
        if self._is_inside(command) or BINDING.match(text):
            return True
        indentation_tells = self._indented and command.indent is not None
        return not (indentation_tells or _NESTING.match(text) or _OTHER_SECTION.match(text))

    def _open(self, command: Command, block: Block | None = None) -> None:
        self._block, self._section, self._interrupted = block, None, None
        self._numbered_acl = self._heading = None
        self._indent, self._indented = command.indent, False

    def _header(self, command: Command, words: tuple[str, ...], negated: bool) -> bool:
        """Act on a command that names an ACL, a group or a section, if this is one."""
        text, acls = " ".join(words), self.found.acls
        if found := _NUMBERED.match(text):
            self._open(command)
            self._numbered(found[1], command._replace(words=words[2:]), negated)
        elif found := _RESEQUENCE.match(text):
            self._open(command)
            if found[1] in acls:
                steps = ("resequence", *text[found.end() :].split())
                acls[found[1]].commands.append(command._replace(words=steps))
        elif _REFLEXIVE_TIMEOUT.match(text):
            self._open(command)
            self.found.reflexive_timeout = None if negated else command
        elif section := self._new_section(command):
            self._open(command)
            self._section = section
        else:
            for pattern, kind in _HEADERS:
                if found := pattern.match(text):
                    self._named(found, kind, command, negated)
                    return True
            return False
        return True

    def _new_section(self, command: Command) -> Section | None:
        if self._is_inside(command) or self._nest is not None:
            return None
        return self.found.sections.open(command)

    def _named(self, found: re.Match[str], kind: Kind, command: Command, negated: bool) -> None:
        name, rest = found[1], found.string[found.end() :].split()
        acls, groups = self.found.acls, self.found.groups
        # `show` prints all of a list, so it replaces what came before.
        afresh = (negated and not rest) or not _CONFIGURES.match(found.string)
        is_group = kind in _GROUPS.values()
        if afresh and is_group:
            groups.pop((kind, name), None)
        elif afresh:
            acls.pop(name, None)
        if negated and not rest:
            self._open(command)
            return
        block = Block(name, kind, command.place)
        block = groups.setdefault((kind, name), block) if is_group else acls.setdefault(name, block)
        self._open(command, block)
        if rest:  # IOS XR's formal style repeats the header on every line.
            block.commands.append(command._replace(words=("no", *rest) if negated else (*rest,)))

    def _numbered(self, name: str, entry: Command, negated: bool) -> None:
        number, acls = as_number(name), self.found.acls
        if negated:  # Whatever follows the number, IOS removes the whole list.
            acls.pop(name, None)
        elif number is None and (digits := re.match("[0-9]+", name)):
            fault = ChainfoldError(entry.place, f"{quoted(name)} is not a number", "correct it")
            self.meant_for.append((digits[0], fault))
            acls.setdefault(digits[0].lstrip("0"), Block(name, "extended", entry.place))
        elif number is None or damage.is_asa_entry(entry.words):
            if name.lower() != "rate-limit" and any(map(action_of, entry.words[:4])):
                block = acls.setdefault(name, Block(name, "extended", entry.place))
                block.faults = block.faults or [damage.asa_syntax(entry)]
        # Other numbers are not IPv4 ACLs.
        elif entry.words and (0 < number < 200 or 1300 <= number < 2700):
            kind: Kind = "standard" if number < 100 or 1300 <= number < 2000 else "extended"
            self._numbered_acl = acls.setdefault(name, Block(name, kind, entry.place))
            self._numbered_acl.commands.append(entry)

    def _note(self, command: Command, inside: bool) -> None:
        """Records what a command outside any ACL or group says about them, such as a binding."""
        words, sections = command.words, self.found.sections
        keywords = [word.lower() for word in words[:3]]
        if keywords[:2] == ["vlan", "filter"]:
            sections.vlan_filters.append(command)
        elif keywords == ["no", "vlan", "filter"]:
            sections.vlan_filters = [c for c in sections.vlan_filters if c.words != words[1:]]
        elif keywords[0] == "hostname" and len(words) == 2 and not inside and self._nest is None:
            if self._hostname and self.found.acls and command.indent == self._hostname.indent:
                cause = f"this is a second configuration, after that of line {self._hostname.place.line}"
                raise ChainfoldError(command.place, cause, "give each a file of its own")
            self._hostname = command
        elif name := damage.misspelt_entry(words):
            cause = f"{quoted(' '.join(words))} seems meant for ACL {quoted(name)}"
            remedy = "write 'access-list' and the number, with nothing before them"
            self.meant_for.append((name, ChainfoldError(command.place, cause, remedy)))

    def _stray(self, command: Command, words: tuple[str, ...]) -> None:
        """Skips an unrelated command, unless it shows that an ACL or a group has lost lines."""
        self.found.loose.commands.append(command)
        acl, earlier, heading = self._block or self._numbered_acl, self._interrupted, self._heading
        section = None if self._after_comment else self._section
        cut = (acl, command) if acl else earlier
        self._open(command)
        self._indent, text = None, " ".join(words[:4])
        if acl and _ends_with_an_entry(acl) and damage.continues_an_entry(words[0]):
            cause = "this looks like the rest of the entry above, or a setting for the whole list"
            acl.faults.append(
                ChainfoldError(command.place, cause, "join the two lines, or write an entry")
            )
        elif is_entry(words):
            self._orphan(command, heading, cut)
        elif cut and damage.is_rejection(words):
            _blame_interruption(*cut)
        elif earlier and _resumes(earlier[0], words):
            if not isinstance(earlier[0], Block):
                earlier[0].commands.append(command)  # So that an IPv6 filter is not overlooked.
            _blame_interruption(*earlier)
            self._interrupted = earlier
        elif _NESTING.match(text):
            self._nest = command.indent if self._nest is None else self._nest
        else:
            self._heading = heading if heading and words[0].lower() in _IN_LISTS else command
            if not (_OTHER_LIST.match(text) or _OTHER_SECTION.match(text)):
                was_open = acl or section
                self._interrupted = (was_open, command) if was_open else earlier

    def _orphan(
        self, entry: Command, heading: Command | None, cut: tuple[Section, Command] | None
    ) -> None:
        """Handles an entry outside any IPv4 ACL. That is an error unless it is in another kind of list."""
        self._heading = heading
        if not (heading and damage.is_foreign(heading.words)):
            self.found.orphans.append(entry)
        if cut and cut[1] is entry:
            cause = "this entry lacks the 'access-list' and the number of the one above"
            cut[0].faults.append(ChainfoldError(entry.place, cause, "add them"))
        elif cut and isinstance(cut[0], Block):
            _blame_interruption(*cut)
        if heading and (name := damage.misspelt_header(heading.words)):
            cause = f"{quoted(' '.join(heading.words))} seems meant for ACL {quoted(name)}"
            remedy = "write it as 'ip access-list extended NAME'"
            self.meant_for.append((name, ChainfoldError(heading.place, cause, remedy)))


def _ends_with_an_entry(acl: Block) -> bool:
    return bool(acl.commands) and is_entry(acl.commands[-1].words)


def _resumes(interrupted: Section, words: tuple[str, ...]) -> bool:
    if not isinstance(interrupted, Block):
        return BINDING.match(" ".join(words)) is not None
    return interrupted.kind in _GROUPS.values() and damage.looks_like_a_member(words)


def _blame_interruption(interrupted: Section, line: Command) -> None:
    what = "an interface"
    if isinstance(interrupted, Block):
        kind = "object group" if interrupted.kind in _GROUPS.values() else "ACL"
        what = f"{kind} {quoted(interrupted.name)}"
    cause = f"{quoted(' '.join(line.words))} interrupts {what}"
    remedy = "remove the line, and any that the router did not take"
    interrupted.faults.append(ChainfoldError(line.place, cause, remedy))
