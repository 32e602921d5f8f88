"""The sections of a configuration that decide how an interface filters, and interfaces' names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from chainfold.common.errors import ChainfoldError, Place, Problems
from chainfold.synthesizer.frontends.acl.cisco.terminal import Command

MAX_RANGED = 200_000  # Interfaces named by ranges, in one file.

_INTERFACE = re.compile(
    r"int(?:e[a-z]*)? (?:preconfigure |range )?([a-z][a-z-]*[0-9]\S*|\S+)(.*)", re.I
)
_TEMPLATE = re.compile(r"(?:template|port-profile(?: type \S+)?|interface profile) (\S+)$", re.I)
_POLICY = re.compile(r"policy-map (?:type \S+ )?(?:match-first )?(\S+)$", re.I)
_GROUP = re.compile(r"group \S+$|interface range macro ", re.I)
# As in "Gi0/1-4", "Ethernet1/1-1/4" and "Gi0/1-Gi0/4".
_RANGE = re.compile(r"([a-z][a-z-]*)?((?:\d+[/.:])*)(\d{1,9})(?:-\1?\2?(\d{1,9}))?", re.I | re.A)


@dataclass
class Section:
    """Commands that belong together, and the damaged lines that put them in doubt."""

    commands: list[Command] = field(default_factory=list, kw_only=True)
    faults: list[ChainfoldError] = field(default_factory=list, kw_only=True)

    def problems(self) -> Problems:
        problems = Problems()
        for fault in self.faults:
            problems.add(fault)
        return problems


def split_name(name: str) -> tuple[str, str]:
    """An interface's type in lower case, and its number: "gi" and "0/1"."""
    letters, number = re.split(r"(?=[0-9])|$", "".join(name.split()).lower(), maxsplit=1)
    return letters, number


@dataclass
class Sections:
    # By the interface's number, each with the name as it was typed. One may have many sections.
    interfaces: dict[str, list[tuple[str, Section]]] = field(default_factory=dict)
    templates: dict[str, Section] = field(default_factory=dict)
    policies: dict[str, Section] = field(default_factory=dict)
    # IOS XR's groups and IOS's range macros, which may apply to any interface.
    groups: Section = field(default_factory=Section)
    vlan_filters: list[Command] = field(default_factory=list)
    _ranged: int = 0

    def open(self, command: Command) -> Section | None:
        """The section that this command starts, or None if it is not one that affects filtering."""
        verb = command.words[0].lower()
        removes = verb in ("no", "default")
        text = " ".join(command.words[1:] if removes else command.words)
        for pattern, known in (_TEMPLATE, self.templates), (_POLICY, self.policies):
            if found := pattern.match(text):
                section = known.setdefault(found[1], Section())
                return known.pop(found[1]) if removes else section
        if _GROUP.match(text):
            return self.groups
        if not (found := _INTERFACE.match(_closed_up(text))):
            return None
        rest, section = found[2].split(), Section()
        if rest:  # IOS XR's formal style repeats the header on every line.
            section.commands.append(command._replace(words=(verb, *rest) if removes else (*rest,)))
        for name in self._names(found[1], command.place):
            alike = self.interfaces.setdefault(split_name(name)[1], [])
            if removes and not rest:
                alike[:] = [pair for pair in alike if not same_type(pair[0], name)]
            else:
                alike.append((name, section))
        return section

    def _names(self, text: str, place: Place) -> Iterator[str]:
        letters = ""
        for part in text.split(","):
            if not (found := _RANGE.fullmatch(part)):
                yield part
                continue
            letters = found[1] or letters
            first, last = int(found[3]), int(found[4] or found[3])
            self._ranged += max(last - first, 0)
            if self._ranged > MAX_RANGED:
                cause = f"the ranges so far name over {MAX_RANGED:,} interfaces"
                raise ChainfoldError(place, cause, "give the output of 'show running-config'")
            yield from (f"{letters}{found[2]}{number}" for number in range(first, last + 1))


def same_type(one: str, other: str) -> bool:
    """Whether either name's type abbreviates the other's."""
    shorter, longer = sorted((split_name(one)[0], split_name(other)[0]), key=len)
    return bool(shorter) and longer.startswith(shorter)


def same_interface(one: str, other: str) -> bool:
    return split_name(one)[1] == split_name(other)[1] and same_type(one, other)


def _closed_up(header: str) -> str:
    """Makes one word of "Gi 0/1 - 4 , Gi 0/7"."""
    header = re.sub(r"(?<=[0-9]) ?([,-]) ?", r"\1", header)
    header = re.sub(r"(?i)([0-9][,-][a-z][a-z-]*) (?=[0-9])", r"\1", header)
    return re.sub(r"(?i)^(\S+ (?:preconfigure |range )?[a-z][a-z-]*) (?=[0-9])", r"\1", header)
