"""What an ASA's configuration says beside its lists: where each is bound, and what is inspected."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place, Problems, quoted
from chainfold.synthesizer.frontends.acl.asa.config import Configuration, without_no
from chainfold.synthesizer.frontends.acl.cisco import damage
from chainfold.synthesizer.frontends.acl.cisco.sections import same_interface
from chainfold.synthesizer.frontends.acl.cisco.terminal import Command
from chainfold.synthesizer.frontends.acl.words import as_address, as_number, listed

GLOBAL = ""  # In place of an interface's name.

_BINDING = re.compile(
    r"access-group (\S+) (?:global|(in|out) int[a-z]* (\S+)( per-user-override| control-plane)?)$",
    re.I,
)
_POLICY = re.compile(r"service-policy (\S+) (?:global|interface (\S+))", re.I)
# What else can drop or divert an interface's packets. The pattern's group is the interface's name.
_FEATURES = {
    r"ip verify reverse-path interface (\S+)": "checks source addresses",
    r"crypto map \S+ interface (\S+)": "drops packets that should have been encrypted",
    r"wccp interface (\S+)": "diverts packets to a cache",
    r"ip audit interface (\S+)": "reads what packets carry",
    r"aaa auth\w+ (?:match|include) \S+ (\S+)": "depends on who has logged in",
    r"apply \((\S+)\)": "filters by an 'outbound' list",
    r"(?:conduit|established) ()": "admits connections that no list names",
}
_OWN_FEATURES = {
    "shutdown": "stops all traffic",
    "management-only": "stops all transit traffic",
    "policy-route": "routes or drops packets by a route map",
}
_ACL_ALONE = "remove the line, or set 'acl' instead of 'interface' to enforce the ACL alone"


class Binding(NamedTuple):
    acl: str
    place: Place


@dataclass
class Interface:
    hardware: str
    name: str = ""  # Its `nameif`, in lower case.
    level: int | None = None
    address: int | None = None
    place: Place | None = None


@dataclass
class Device:
    found: Configuration
    interfaces: dict[str, Interface] = field(default_factory=dict)  # By name.
    # By the interface's name, and "in" or "out".
    bindings: dict[tuple[str, str], Binding] = field(default_factory=dict)
    policies: dict[str, str] = field(default_factory=dict)  # By the interface's name.
    # By the interface's name, and the words with which `no` would remove each.
    refusals: dict[tuple[str, str], ChainfoldError] = field(default_factory=dict)
    fixups: dict[str, Place] = field(default_factory=dict)  # A PIX's inspections.
    same_levels_pass: bool = False

    def __post_init__(self) -> None:
        for hardware, section in self.found.interfaces.items():
            self._interface(Interface(hardware), section.commands)
        for command in self.found.others:
            self._global(command)

    def address_of(self, name: str) -> int | None:
        interface = self.interfaces.get(name.lower())
        return interface.address if interface else None

    def find(self, wanted: str, whole: Place) -> str:
        """The name of the interface that is called `wanted`, or whose hardware is."""
        known = dict.fromkeys([*self.interfaces, *(name for name, _ in self.bindings if name)])
        if wanted.lower() in known:
            return wanted.lower()
        fitting = [
            name for name, own in self.interfaces.items() if same_interface(own.hardware, wanted)
        ]
        if len(fitting) == 1:
            return fitting[0]
        cause = f"interface {quoted(wanted)} is {'ambiguous' if fitting else 'not in this file'}"
        remedy = f"name one of {listed(fitting or known)}" if known else "set 'acl' instead"
        raise ChainfoldError(whole, cause, remedy)

    def note_refusals(self, name: str, problems: Problems) -> None:
        for (where, _), error in self.refusals.items():
            if where in (name, GLOBAL):
                problems.add(error)

    def passes_by_level(self, name: str) -> bool | None:
        """Whether security levels let connections leave `name`, or None if that depends on where to."""
        own = self.interfaces[name].level if name in self.interfaces else None
        others = [each.level for each in self.interfaces.values() if each.name != name]
        if own is None or None in others:
            return None
        passes = {
            own > level or (own == level and self.same_levels_pass)
            for level in others
            if level is not None
        }
        return passes.pop() if len(passes) == 1 else None

    def inspections(self, names: list[str]) -> dict[str, Place]:
        """What is inspected on these interfaces, such as "icmp" and "ftp", each with its line.

        An inspection for a class of the operator's own is named with that class.
        """
        found = dict(self.fixups)
        for policy in filter(None, map(self.policies.get, [GLOBAL, *names])):
            section, only = self.found.policies.get(policy), ""
            for command in section.commands if section else ():
                words, negated = without_no(command)
                first, *rest = (word.lower() for word in words)
                if first == "class":
                    only = "" if rest == ["inspection_default"] else f" for {' '.join(words[:2])}"
                elif first == "inspect" and rest:
                    what = " ".join(rest[: 2 if rest[0] == "icmp" else 1]) + only
                    found[what] = command.place
                    if negated:
                        del found[what]
        return found

    def _interface(self, interface: Interface, commands: list[Command]) -> None:
        features: dict[str, Command] = {}
        for command in commands:
            words, negated = without_no(command)
            first, value = words[0].lower(), "" if negated else "".join(words[1:2])
            if first == "nameif":
                interface.name, interface.place = value.lower(), command.place
            elif first == "security-level":
                interface.level = as_number(value)
            elif first == "ip" and "".join(words[1:2]).lower() == "address":
                interface.address = None if negated else self._address("".join(words[2:3]))
            elif first in _OWN_FEATURES:
                features[first] = command
                if negated:
                    del features[first]
        if not interface.name:
            return
        if interface.level is None:
            interface.level = 100 if interface.name == "inside" else 0
        self.interfaces[interface.name] = interface
        for word, command in features.items():
            self._refuse(interface.name, command, _OWN_FEATURES[word])

    def _address(self, word: str) -> int | None:
        return as_address(self.found.names.get(word, word))

    def _global(self, command: Command) -> None:
        words, negated = without_no(command)
        text = " ".join(words[:12])
        lower = text.lower().split()
        if found := _BINDING.match(text):
            self._bind(command, found, negated)
        elif lower[0].startswith("ac") and damage.resembles(lower[0], "access-group"):
            cause = f"it is not clear what {quoted(text)} binds"
            remedy = "write it as 'access-group NAME in interface NAME'"
            self.refusals[GLOBAL, text] = ChainfoldError(command.place, cause, remedy)
        elif found := _POLICY.match(text):
            self.policies[(found[2] or GLOBAL).lower()] = "" if negated else found[1]
        elif lower == ["same-security-traffic", "permit", "inter-interface"]:
            self.same_levels_pass = not negated
        elif lower[:2] == ["fixup", "protocol"] and len(lower) > 2:
            what = " ".join(lower[2 : 4 if lower[2] == "icmp" else 3])
            self.fixups[what] = command.place
            if negated:
                del self.fixups[what]
        elif lower[0] == "nameif" and len(lower) == 4:  # A PIX's, with the hardware and the level.
            level = as_number(lower[3].removeprefix("security"))
            self.interfaces[lower[2]] = Interface(words[1], lower[2], level, place=command.place)
        elif lower[:2] == ["ip", "address"] and len(lower) > 3 and lower[2] in self.interfaces:
            self.interfaces[lower[2]].address = self._address(words[3])
        else:
            for pattern, why in _FEATURES.items():
                if found := re.match(pattern, text, re.I):
                    self._refuse(found[1].lower(), command, why)

    def _bind(self, command: Command, found: re.Match[str], negated: bool) -> None:
        name, option = (found[3] or GLOBAL).lower(), (found[4] or "").lower()
        if option == " control-plane":  # That list is for packets to the ASA itself.
            return
        if option:
            self._refuse(name, command, "depends on who has logged in")
        key = name, (found[2] or "in").lower()
        if not negated:
            self.bindings[key] = Binding(found[1], command.place)
        elif key in self.bindings and self.bindings[key].acl == found[1]:
            del self.bindings[key]

    def _refuse(self, name: str, command: Command, why: str) -> None:
        words, negated = without_no(command)
        text = " ".join(words)
        cause = f"{quoted(text)} cannot be compiled for an interface, because it {why}"
        self.refusals[name, text] = ChainfoldError(command.place, cause, _ACL_ALONE)
        if negated:
            del self.refusals[name, text]
