"""Picks one table's `ip route` commands out of an IOS, NX-OS, EOS or FRR configuration."""

import re
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.frontends.acl.cisco.sections import same_interface
from chainfold.synthesizer.frontends.acl.cisco.terminal import banner_end
from chainfold.synthesizer.frontends.acl.words import as_address
from chainfold.synthesizer.frontends.routes.words import (
    LENGTHS,
    MASKS,
    Found,
    Hop,
    LineError,
    Listing,
    Verdict,
    read_gateway,
    read_number,
    read_prefix,
    unsupported,
)

# What may stand in place of an interface. The last two are FRR's.
_DISCARDS = dict.fromkeys(("null0", "nu0", "blackhole"), Verdict.BLACKHOLE)
_DISCARDS["reject"] = Verdict.UNREACHABLE
PAGER = "\f"  # Stands where `--More--` was, which hides how far the line was indented.

_PROMPT = r"[a-z][\w.:/-]{0,120}(?:\((?P<mode>[\w-]{1,60})\))?[#>][ \t]*"
_CONFIGURATION = re.compile(
    rf"^[ \t\f]*(?:(?:{_PROMPT})?ip[ \t]+route[ \t]+(?:vrf\b|[0-9])|hostname[ \t])", re.M | re.I
)
_PROMPTED = re.compile(_PROMPT, re.I)
_ROUTE = re.compile(r"(no\s+)?ip\s+route\s+(?!static\b|profile\b)(?:vrf\s+(\S+)\s+)?(.*)", re.I)
_DOTTED = r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}"
# A route in another format, or one with something in front of it.
_OTHER_FORM = re.compile(
    rf"[0-9.]{{7,15}}/[0-9.]+[ ,;]+(?!(?:le|ge|eq) )\w|{_DOTTED} (?!0\.|2[2-5][0-9]\.){_DOTTED}$"
    rf"|(?:default|{_DOTTED}) (?:via |dev |drop$)|default {_DOTTED}"
    rf"|(?:blackhole|unreachable|prohibit) (?:default|{_DOTTED})|(?:router static|route \S+) .*{_DOTTED}[ /]"
    r"|(?!description|remark|alias|(?:do )?sho?w? ).*\bip route (?:vrf \S+ )?[0-9]",
    re.I,
)
_ROUTE_FORM = re.compile(rf"(\S+(?: \S+)??) (?:vrf \S+ )?{_DOTTED}(?:/[0-9]+| {_DOTTED}) \S")
_VRF = re.compile(r"vrf (?:context )?(\S+)$", re.I)
_ENDS_A_SECTION = re.compile(
    r"(?:exit|exit-vrf|end)$|(?:interface|router|line|vlan|controller) ", re.I
)
_ONE_FORM = "write every route as ip route PREFIX MASK NEXT-HOP"


@dataclass
class _Vrf:
    """A `vrf context` section. Its routes are those indented under it."""

    name: str
    indent: int | None
    has_indented_lines: bool = False


@dataclass
class _Interface:
    name: str
    networks: list[tuple[int, int]] = field(default_factory=list)  # Address and mask.
    indent: int | None = None  # Of the header of its latest section.
    has_indented_lines: bool = False
    shut_at: int = 0  # Line numbers, or 0.
    policy_at: int = 0

    def reaches(self, address: int) -> bool:
        return any((address ^ own) & mask == 0 for own, mask in self.networks)


def is_configuration(text: str) -> bool:
    return _CONFIGURATION.search(text) is not None


class ConfigurationReader:
    def __init__(self, vrf: str | None) -> None:
        self._wanted = None if vrf == "default" else vrf
        self._other_vrfs: set[str] = set()
        self._banner_end = ""
        self._hops: dict[str, Hop] = {}
        self._vrf: _Vrf | None = None
        self._interfaces: dict[str, _Interface] = {}
        self._interface: _Interface | None = None  # The interface whose section is being read.
        self._last_route = self._hostnames = 0
        self._route_count = 0

    def route(self, number: int, line: str) -> Found:
        text = line.strip()
        if self._banner_end:
            self._banner_end = "" if self._banner_end in text else self._banner_end
            return None
        if text[0] in "!#":
            return None
        found, in_vrf = _ROUTE.match(text), False
        if self._vrf or not found:  # Most lines of a large file need none of this.
            margin = line[: len(line) - len(line.lstrip())]
            indent, mode = None if PAGER in margin else len(margin), None
            if prompt := _PROMPTED.match(text):
                text, indent, mode = text[prompt.end() :], None, prompt["mode"] or ""
            in_vrf = self._is_in_vrf(indent, mode)
            if not (found := _ROUTE.match(text)):
                self._other(number, " ".join(text[:300].split()), indent)
                return None
        self._last_route, self._interface = number, None
        negated, vrf, route = found.groups()
        if vrf is None and self._vrf:
            if not in_vrf:
                cause = f"it is not clear whether this route is in VRF {quoted(self._vrf.name)}"
                raise LineError(cause, "indent it under the VRF, or put 'exit' before it")
            vrf = self._vrf.name
        if (None if vrf == "default" else vrf) != self._wanted:
            self._other_vrfs.add(vrf or "")
            return None
        if negated:
            raise LineError("'no ip route' edits a configuration", "give the resulting one")
        self._route_count += 1
        base, mask, tail = [*route.split(None, 2), "", "", ""][:3]
        if "/" in base:
            tail = f"{mask} {tail}"
            base, _, mask = base.partition("/")
        address, length = read_prefix(base, mask, "ip route 10.0.0.0 255.0.0.0 192.0.2.1")
        if (hop := self._hops.get(tail)) is None:
            hop = self._hops[tail] = _hop(tail.lower())
        return (address, length, hop) if hop.metric < 255 else None  # IOS never installs 255.

    def _is_in_vrf(self, indent: int | None, mode: str | None) -> bool:
        """Whether the line is surely in the open VRF. A line that is surely outside closes the VRF."""
        vrf = self._vrf
        if vrf and mode is not None:
            self._vrf = vrf if "vrf" in mode.lower() else None
            return bool(self._vrf)
        if not vrf or indent is None or vrf.indent is None:
            return False
        if indent > vrf.indent:
            vrf.has_indented_lines = True
            return True
        if vrf.has_indented_lines or indent < vrf.indent:
            self._vrf = None
        return False

    def _other(self, number: int, text: str, indent: int | None) -> None:
        """Reads a line that is no route. It may still say which routes count, or be a damaged route."""
        words = text.lower().split()
        if (end := banner_end(text)) is not None:
            self._banner_end = end
        elif _OTHER_FORM.match(text) or _is_misspelt_route(text.lower()):
            raise LineError("this route is not in the IOS form of the rest", _ONE_FORM)
        elif number == self._last_route + 1 > 1 and re.match(r"[0-9]|track |name |tag ", text):
            raise LineError("this looks like the rest of the route above", "join the two lines")
        elif words == ["no", "ip", "routing"] or words[:2] == ["ip", "default-network"]:
            cause = f"{quoted(text)} changes which routes are used, and cannot be honoured"
            raise LineError(cause, "remove it, and write each route with 'ip route'")
        elif words[:1] == ["hostname"] and len(words) == 2 and not indent:
            if self._hostnames and self._route_count:
                raise LineError("this is a second configuration", "give each a file of its own")
            self._hostnames += 1
        elif vrf := _VRF.match(text):
            self._vrf = _Vrf(vrf[1], indent)
        elif _ENDS_A_SECTION.match(text):
            self._vrf = self._interface = None
            if words[0] == "interface":
                name = "".join(words[1:3] if words[1].isalpha() else words[1:2])
                self._interface = self._interfaces.setdefault(name, _Interface(name))
                self._interface.indent = indent
        elif self._interface:
            self._in_interface(self._interface, number, words, indent)

    def _in_interface(
        self, interface: _Interface, number: int, words: list[str], indent: int | None
    ) -> None:
        if indent is not None and interface.indent is not None:
            if indent > interface.indent:
                interface.has_indented_lines = True
            elif interface.has_indented_lines:
                self._interface = None
                return
        line = 0 if words[:1] == ["no"] else number
        words = words if line else words[1:]
        if words[:1] in (["shutdown"], ["shut"]):
            interface.shut_at = line
        elif words[:2] == ["ip", "policy"]:
            interface.policy_at = line
        elif words[:2] == ["ip", "address"] and line:
            address, mask, *_ = [*" ".join(words[2:]).replace("/", " ").split(), "", ""]
            if (own := as_address(address)) is not None and mask in LENGTHS:
                interface.networks.append((own, MASKS[LENGTHS[mask]]))

    def finish(self, listing: Listing, place: Place) -> None:
        if self._banner_end:
            cause = f"a banner is never closed by {quoted(self._banner_end)}"
            raise ChainfoldError(Place(listing.file), cause, "close it, or remove it")
        if not listing.hops:
            wanted = self._wanted
            table = "global routes" if wanted is None else f"routes in VRF {quoted(wanted)}"
            others = ", ".join(sorted(filter(None, self._other_vrfs))[:20])
            remedy = f"set 'vrf' to one of {others}" if others else "only 'ip route' lines are read"
            raise ChainfoldError(place, f"'{listing.file}' has no static {table}", remedy)
        self._check_shut_interfaces(listing)
        for name, interface in self._interfaces.items():
            if interface.policy_at:
                cause = f"{quoted(name)} routes by a route map, which cannot be honoured"
                where = Place(listing.file, interface.policy_at)
                listing.refused[name] = ChainfoldError(where, cause, "remove the line")

    def _check_shut_interfaces(self, listing: Listing) -> None:
        """Refuses routes out of a shut interface: the router withdraws them, but here every
        interface is up."""
        interfaces = self._interfaces.values()
        shut = [interface for interface in interfaces if interface.shut_at]
        for hop in dict.fromkeys(listing.hops) if shut else ():
            for down in shut:
                if hop.interface:
                    leaves_by_it = same_interface(down.name, hop.interface)
                else:
                    leaves_by_it = down.reaches(hop.gateway) and not any(
                        up.reaches(hop.gateway) for up in interfaces if not up.shut_at
                    )
                if leaves_by_it:
                    place = Place(listing.file, listing.lines[listing.hops.index(hop)])
                    cause = f"this route leaves by {quoted(down.name)}, which line {down.shut_at} shuts down"
                    raise ChainfoldError(place, cause, "remove either the route or the 'shutdown'")


def _is_misspelt_route(text: str) -> bool:
    found = _ROUTE_FORM.match(text)
    if not found or found[1] == "ip mroute":
        return False
    return SequenceMatcher(None, found[1], "ip route").ratio() >= 0.7


def _hop(tail: str) -> Hop:
    words = re.sub(r'"[^"]*"', "text", tail).partition(" !")[0].rstrip("!").split(None, 100)
    hop = Hop(metric=1)
    if words and words[0][0].isalpha() and words[0] not in ("dhcp", "name", "tag", "track"):
        name = words.pop(0)
        split = name not in _DISCARDS and not name[-1].isdigit()  # As in "Null 0".
        if words and split and as_address(words[0]) is None:
            name += words.pop(0)
        verdict = _DISCARDS.get(name)
        hop = hop._replace(verdict=verdict) if verdict else hop._replace(interface=name)
    if words and "." in words[0]:
        hop = hop._replace(gateway=read_gateway(words.pop(0)))
    rest = iter(words)
    for word in rest:
        if word[0].isdigit():
            hop = hop._replace(metric=read_number(word, 1, 255, "a distance"))
        elif word != "permanent" and not (word in ("name", "tag") and next(rest, "")):
            raise unsupported(word)
    if not (hop.gateway or hop.interface or hop.verdict):
        raise LineError("this route has no next hop", "give it an address or an interface")
    return hop
