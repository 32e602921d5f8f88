"""How an interface filters: its ACLs, its IPv6 filters, and whatever else on it can drop a packet.

A firewall that stands for an interface must drop all that the interface would. So a feature that
drops or diverts packets, and that is no IPv4 ACL, makes the interface one that cannot be chosen.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place, Problems, quoted
from chainfold.synthesizer.frontends.acl.cisco.sections import (
    Section,
    Sections,
    same_type,
    split_name,
)
from chainfold.synthesizer.frontends.acl.cisco.terminal import Command
from chainfold.synthesizer.frontends.acl.words import listed

BOTH = ("in", "out")
BINDING = re.compile(
    r"(ip|ipv4|ipv6) (port )?(?:access(?:-g[a-z]*)?|traf[a-z]*(?:-f[a-z]*)?)(?= |$)", re.I
)

_WAYS = {"in": "in", "ingress": "in", "input": "in", "out": "out", "egress": "out", "output": "out"}
_AFTER_WAY = re.compile(r"(?: hardware-count| interface-statistics| compress(?: level \S+)?)+$")
_INHERITS = re.compile(r"(?:source template|inherit port-profile|profile) (\S+)$", re.I)
_POLICY = re.compile(r"service-policy (?:type (?:qos|queuing) )?(input|output) (\S+)", re.I)
_WAY = r"(?P<way>in|input|ingress|out|output|egress)\b"
# What each feature does, and the directions that it acts in unless the line names one.
_FEATURES = {
    r"shut(?:d[a-z]*)?\b": ("stops all traffic", BOTH),
    r"ip(?:v4)? verify \S+|ip source-guard": ("checks source addresses", ("in",)),
    r"ip policy\b": ("routes or drops packets by a route map", ("in",)),
    rf"ip wccp .*redirect {_WAY}": ("diverts packets to a cache", BOTH),
    r"zone-member|ip (?:inspect|ips|audit)\b": ("keeps state, and reads what packets carry", BOTH),
    r"ip (?:admission|auth-proxy)|\S+ port-control auto": ("depends on who has logged in", BOTH),
    r"switchport port-security$": ("depends on which hosts were seen first", ("in",)),
    r"crypto map\b": ("drops packets that should have been encrypted", BOTH),
    rf"rate-limit {_WAY}": ("depends on the packet rate", BOTH),
    rf"(?:service|traffic)-policy (?:type \S+ )?(?:{_WAY})?": ("may drop packets", BOTH),
    rf"(?:mac|ethernet-services) (?:port )?access-group(?: \S+ {_WAY})?": ("filters frames", BOTH),
    r"service instance \S+": ("filters each VLAN by itself", BOTH),
    r"channel-group \d+|bundle id \d+": ("puts it under the filters of a bundle", BOTH),
    r"apply-group": ("adds commands that may filter", BOTH),
}
_IPV6_FEATURES = {
    r"ipv6 (?:verify|policy|source-guard|nd raguard|dhcp guard)\b": ("in",),
    r"ipv6 inspect\b": BOTH,
}
# Lines that may name an ACL but filter no transit traffic, such as a description.
_NOT_FILTERS = re.compile(r"description |access-group mode |ip(?:v6)? (?:igmp|mld|pim) ", re.I)
_ACL_ALONE = "remove the line, or set 'acl' instead of 'interface' to enforce the ACL alone"


class Binding(NamedTuple):
    acls: tuple[str, ...]  # IOS XR can put a common ACL before the interface's own.
    place: Place


class _Feature(NamedTuple):
    ways: tuple[str, ...]
    error: ChainfoldError


@dataclass
class Interface:
    name: str
    # By "ip" or "ipv6", whether it is a port ACL, and "in" or "out".
    bindings: dict[tuple[str, bool, str], Binding] = field(default_factory=dict)
    # Each is keyed by the words with which `no` would remove it.
    features: dict[str, _Feature] = field(default_factory=dict)
    ipv6_features: dict[str, tuple[tuple[str, ...], Place]] = field(default_factory=dict)

    def bound(self, family: str, way: str) -> list[Binding]:
        keys = (family, False, way), (family, True, way)
        return [self.bindings[key] for key in keys if key in self.bindings]

    def ipv6_filter(self, way: str) -> Place | None:
        places = [binding.place for binding in self.bound("ipv6", way)]
        places += [place for ways, place in self.ipv6_features.values() if way in ways]
        return min(places, default=None)


def find(sections: Sections, wanted: str, whole: Place) -> Interface:
    letters, number = split_name(wanted)
    names = _full_names(sections, number)
    fitting = [name for name in names if split_name(name)[0] == letters] or [
        name for name in names if same_type(name, wanted)
    ]
    if len(fitting) == 1:
        return _Builder(sections, fitting[0]).build()
    filtered = fitting or [each.name for each in every(sections) if each.bindings]
    cause = f"interface {quoted(wanted)} is {'ambiguous' if fitting else 'not in this file'}"
    remedy = f"name one of {listed(filtered)}" if filtered else "set 'acl' instead"
    raise ChainfoldError(whole, cause, remedy)


def every(sections: Sections) -> Iterator[Interface]:
    for number in sections.interfaces:
        for name in _full_names(sections, number):
            yield _Builder(sections, name).build()


def only_filter(
    interface: Interface, direction: str | None, whole: Place, problems: Problems
) -> tuple[str, Binding]:
    """The direction that is meant, and its ACLs. Whatever else filters there is added to `problems`."""
    bound = {way: bindings for way in BOTH if (bindings := interface.bound("ip", way))}
    ways = [way for way in bound if direction in (None, way)]
    has = " and ".join(f"{quoted(' '.join(b[0].acls))} {way}" for way, b in bound.items())
    if len(ways) > 1:
        cause = f"{interface.name} has ACLs {has}"
        raise ChainfoldError(whole, cause, "set 'direction' to in or out")
    meant = ways[0] if ways else direction
    for feature in interface.features.values():
        if meant is None or meant in feature.ways:
            problems.add(feature.error)
    if not ways:
        problems.check()
        cause = f"{interface.name} has no {f'{direction}bound ' if direction else ''}ACL"
        raise ChainfoldError(whole, cause, f"it has {has}" if bound else "set 'acl' instead")
    routed, *port = bound[ways[0]]
    if port:
        cause = f"{interface.name} has this port ACL as well as the ACL of line {routed.place.line}"
        problems.add(
            ChainfoldError(port[0].place, cause, "give each a firewall of its own, by 'acl'")
        )
    return ways[0], routed


def _full_names(sections: Sections, number: str) -> list[str]:
    """The longest spelling of each interface that has this number."""
    spellings = {name.lower(): name for name, _ in sections.interfaces.get(number, [])}
    names: list[str] = []
    for name in sorted(spellings.values(), key=len, reverse=True):
        if not any(same_type(name, longer) for longer in names):
            names.append(name)
    return names


class _Builder:
    """Carries out an interface's commands in order, as the router would."""

    def __init__(self, sections: Sections, name: str) -> None:
        self._sections, self._interface = sections, Interface(name)
        self._vlans: str | None = None  # The VLANs whose ACLs apply, as in "10,20-29".

    def build(self) -> Interface:
        name = self._interface.name
        letters, number = split_name(name)
        if letters.startswith("vl"):
            self._vlans = number
        own = [s for typed, s in self._sections.interfaces[number] if same_type(typed, name)]
        for section in [*self._templates(own), *own]:
            for fault in section.faults:
                self._interface.features[str(fault.place)] = _Feature(BOTH, fault)
            for command in section.commands:
                self._command(command)
        for command in self._sections.groups.commands:
            self._in_group(command)
        for command in self._sections.vlan_filters:
            if self._vlans and _share_a_vlan(self._vlans, "".join(command.words[4:])):
                self._refuse(command, "vlan filter", BOTH, "filters a VLAN of this interface")
        return self._interface

    def _templates(self, own: list[Section]) -> list[Section]:
        """The templates that the sections inherit from, the most distant ancestor first."""
        reached, seen = list(own), set()
        for section in reached:
            for command in section.commands:
                if (found := _INHERITS.match(" ".join(command.words))) and found[1] not in seen:
                    seen.add(found[1])
                    if found[1] in self._sections.templates:
                        reached.append(self._sections.templates[found[1]])
                    else:
                        why = "adds commands that are not in this file"
                        self._refuse(command, found[0], BOTH, why)
        return list(reversed(reached[len(own) :]))

    def _command(self, command: Command) -> None:
        removes = command.words[0].lower() in ("no", "default")
        text = " ".join(command.words[1:] if removes else command.words)
        if found := BINDING.match(text):
            self._bind(command, found, removes)
        elif text.lower().startswith("switchport"):
            self._switchport(text.lower(), removes)
        if found or _NOT_FILTERS.match(text):
            return
        for pattern, ways in _IPV6_FEATURES.items():
            if found := re.match(pattern, text, re.I):
                self._interface.ipv6_features[found[0].lower()] = ways, command.place
                if removes:
                    del self._interface.ipv6_features[found[0].lower()]
        policy = _POLICY.match(text)
        if policy and not self._may_drop(policy[2]):
            return
        for pattern, (why, ways) in _FEATURES.items():
            if found := re.match(pattern, text, re.I):
                way = found.groupdict().get("way")
                self._refuse(command, found[0].lower(), (_WAYS[way.lower()],) if way else ways, why)
                if removes:
                    del self._interface.features[found[0].lower()]
                return
        if re.search(r"(?i)ac+es+.?gr|traf+ic.?fil", text):
            self._unclear(command, ipv6="v6" in text.lower())

    def _bind(self, command: Command, found: re.Match[str], removes: bool) -> None:
        """Binds or unbinds an ACL. The direction is read as the last word, so an ACL may have any name."""
        family = "ipv6" if found[1].lower() == "ipv6" else "ip"
        *acls, last = _AFTER_WAY.sub("", found.string[found.end() :]).split() or [""]
        chained = len(acls) > 1 and acls[0].lower() == "common"
        if last.lower() not in _WAYS or not (acls or removes):
            self._unclear(command, ipv6=family == "ipv6")
            return
        key, bindings = (family, bool(found[2]), _WAYS[last.lower()]), self._interface.bindings
        names, earlier = tuple(acls[1:] if chained else acls), bindings.get(key)
        if not removes:
            bindings[key] = Binding(names, command.place)
        elif earlier and names in ((), earlier.acls):
            del bindings[key]
        elif earlier:
            self._unclear(command, ipv6=family == "ipv6")

    def _switchport(self, text: str, removes: bool) -> None:
        if text == "switchport":
            self._vlans = None if removes else self._vlans or "1"
        elif re.match("switchport (?:mode trunk|trunk |voice )", text) and not removes:
            self._vlans = "all"
        elif self._vlans != "all" and not removes:
            access = re.match(r"switchport access vlan (\S+)", text)
            self._vlans = access[1] if access else self._vlans or "1"

    def _may_drop(self, policy: str) -> bool:
        """Whether a policy map, or one that it names, can drop. Queueing and marking cannot."""
        names = [policy]
        for name in names:
            if name not in self._sections.policies:
                return True
            for words, _, _ in self._sections.policies[name].commands:
                if words[0].lower() in ("drop", "police"):
                    return True
                if words[0].lower() == "service-policy" and words[-1] not in names:
                    names.append(words[-1])
        return False

    def _in_group(self, command: Command) -> None:
        if found := BINDING.match(" ".join(command.words)):
            if found[1].lower() == "ipv6":
                self._unclear(command, ipv6=True)
            else:
                self._refuse(command, "group", BOTH, "is in a group that may cover this interface")

    def _unclear(self, command: Command, ipv6: bool) -> None:
        if ipv6:
            self._interface.ipv6_features["unclear"] = BOTH, command.place
            return
        cause = f"it is not clear what {quoted(' '.join(command.words))} binds or removes"
        error = ChainfoldError(command.place, cause, "write it as 'ip access-group NAME in'")
        self._interface.features["unclear"] = _Feature(BOTH, error)

    def _refuse(self, command: Command, key: str, ways: tuple[str, ...], why: str) -> None:
        what = f"{quoted(' '.join(command.words))} cannot be compiled for {self._interface.name}"
        error = ChainfoldError(command.place, f"{what}, because it {why}", _ACL_ALONE)
        self._interface.features[key] = _Feature(ways, error)


def _share_a_vlan(own: str, filtered: str) -> bool:
    """Whether `own` (one VLAN, or "all") is among `filtered` (as in "10,20-29", or "all")."""
    spans = [re.fullmatch(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", part) for part in filtered.split(",")]
    if not re.fullmatch("[0-9]{1,4}", own):
        return True
    return any(not span or int(span[1]) <= int(own) <= int(span[2] or span[1]) for span in spans)
