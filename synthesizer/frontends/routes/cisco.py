"""Picks the static routes out of an IOS, IOS XR, NX-OS, EOS, ASA or FRR configuration."""

import re
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.frontends.acl.cisco.sections import same_interface
from chainfold.synthesizer.frontends.acl.cisco.terminal import banner_end
from chainfold.synthesizer.frontends.acl.words import as_address
from chainfold.synthesizer.frontends.routes import statics
from chainfold.synthesizer.frontends.routes.tables import GLOBAL, MAX_LINE, Tables, numbered_lines
from chainfold.synthesizer.frontends.routes.words import (
    DOTTED,
    LENGTHS,
    MASKS,
    PAGER,
    Hop,
    LineError,
    Listing,
    read_prefix,
)

_PROMPT = r"[a-z][\w.:/-]{0,120}(?:\((?P<mode>[\w-]{1,60})\))?[#>][ \t]*"
_LINE = rf"^[ \t\f]*(?:{_PROMPT})?"
_IP_ROUTE = r"ip[ \t]+route[ \t]+(?:vrf\b|[0-9])"
_CONFIGURATION = re.compile(
    rf"{_LINE}(?:{_IP_ROUTE}|{statics.XR_SIGN}|{statics.ASA_SIGN})|^[ \t\f]*hostname[ \t]+[^\s\"]",
    re.M | re.I,
)
_PROMPTED = re.compile(_PROMPT, re.I)
_ROUTE = re.compile(r"(no\s+)?ip\s+route\s+(?!static\b|profile\b)(?:vrf\s+(\S+)\s+)?(.*)", re.I)
# A route in another format, or one with something in front of it.
_OTHER_FORM = re.compile(
    rf"[0-9.]{{7,15}}/[0-9.]+[ ,;]+(?!(?:le|ge|eq) )\w|{DOTTED} (?!0\.|2[2-5][0-9]\.){DOTTED}$"
    rf"|(?:default|{DOTTED}) (?:via |dev |drop$)|default {DOTTED}"
    rf"|(?:blackhole|unreachable|prohibit) (?:default|{DOTTED})|(?:router static|route \S+) .*{DOTTED}[ /]"
    r"|(?!description|remark|alias|track |(?:do )?sho?w? ).*\bip route (?:vrf \S+ )?[0-9]",
    re.I,
)
_ROUTE_FORM = re.compile(rf"(\S+(?: \S+)??) (?:vrf \S+ )?{DOTTED}(?:/[0-9]+| {DOTTED}) \S")
_VRF = re.compile(r"vrf (?:context )?(\S+)$", re.I)
_ENDS_A_SECTION = re.compile(
    r"(?:exit|exit-vrf|end)$|(?:interface|router|line|vlan|controller) ", re.I
)
_ONE_FORM = "write every route as the router shows it in its configuration"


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


def read_configuration(text: str, tables: Tables, named_at: Place | None) -> Listing:
    dialect: statics.XrRoutes | statics.AsaRoutes | None = None
    if not re.search(_LINE + _IP_ROUTE, text, re.M | re.I):
        is_xr = re.search(_LINE + statics.XR_SIGN, text, re.M | re.I)
        dialect = statics.XrRoutes() if is_xr else statics.AsaRoutes()
    reader = _Reader(tables, dialect)
    tables.switch(GLOBAL)
    tables.read_lines(numbered_lines(text), reader.read)
    return reader.finish(named_at)


class _Reader:
    def __init__(
        self, tables: Tables, dialect: statics.XrRoutes | statics.AsaRoutes | None
    ) -> None:
        self._tables = tables
        self._dialect = dialect  # What finds the routes, if they are no `ip route` lines.
        self._banner_end = ""
        self._hops: dict[str, Hop] = {}
        self._vrf: _Vrf | None = None
        self._interfaces: dict[str, _Interface] = {}
        self._interface: _Interface | None = None  # The interface whose section is being read.
        self._last_route = self._hostnames = 0
        self._route_count = 0

    def read(self, number: int, line: str) -> None:
        text = line.strip()
        if self._banner_end:
            self._banner_end = "" if self._banner_end in text else self._banner_end
            return
        if text[0] in "!#":
            return
        found, in_vrf = _ROUTE.match(text), False
        if self._vrf or not found:  # Most lines of a large file need none of this.
            margin = line[: len(line) - len(line.lstrip())]
            indent, mode = None if PAGER in margin else len(margin.expandtabs()), None
            if prompt := _PROMPTED.match(text):
                text, indent, mode = text[prompt.end() :], None, prompt["mode"] or ""
            in_vrf = self._is_in_vrf(indent, mode)
            if not (found := _ROUTE.match(text)):
                self._not_ip_route(number, " ".join(text[:MAX_LINE].split()), indent)
                return
        negated, vrf, route = found.groups()
        if vrf is None and self._vrf:
            if not in_vrf:
                cause = f"it is not clear whether this route is in VRF {quoted(self._vrf.name)}"
                self._tables.switch(self._tables.vrf or GLOBAL)
                raise LineError(cause, "indent it under the VRF, or put 'exit' before it")
            vrf = self._vrf.name
        self._route(number, negated, vrf, route)

    def _not_ip_route(self, number: int, text: str, indent: int | None) -> None:
        self._tables.switch(self._tables.vrf or GLOBAL)  # Its problems count for any table.
        found = self._dialect.find(text, indent) if self._dialect and text else False
        if isinstance(found, tuple):
            self._route(number, *found)
        elif not found:
            self._other(number, text[:300], indent)

    def _route(self, number: int, negated: str | None, vrf: str | None, route: str) -> None:
        self._last_route, self._interface = number, None
        self._tables.switch(vrf or GLOBAL)
        if negated:
            raise LineError("'no' before a route edits a configuration", "give the resulting one")
        self._route_count += 1
        base, mask, tail = [*route.split(None, 2), "", "", ""][:3]
        if "/" in base:
            tail = f"{mask} {tail}"
            base, _, mask = base.partition("/")
        address, length = read_prefix(base, mask, "ip route 10.0.0.0 255.0.0.0 192.0.2.1")
        if (hop := self._hops.get(tail)) is None:
            hop = self._hops[tail] = statics.static_hop(tail.lower())
        if hop.metric < statics.NEVER_INSTALLED:
            self._tables.add(number, address, length, hop)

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
            raise LineError("this route is not in the form of the rest", _ONE_FORM)
        elif number == self._last_route + 1 > 1 and re.match(
            r"[0-9]|track (?!\S+ (?:ip|int|list))|name |tag ", text
        ):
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
        elif words[:2] == ["ip", "policy"] or words[:2] == ["policy-route", "route-map"]:
            interface.policy_at = line
        elif words[:1] == ["nameif"] and words[1:]:  # An ASA's routes call it by this name.
            interface.name = words[1]
        elif words[:2] in (["ip", "address"], ["ipv4", "address"]) and line:
            address, mask, *_ = [*" ".join(words[2:]).replace("/", " ").split(), "", ""]
            if (own := as_address(address)) is not None and mask in LENGTHS:
                interface.networks.append((own, MASKS[LENGTHS[mask]]))

    def finish(self, named_at: Place | None) -> Listing:
        if self._banner_end:
            cause = f"a banner is never closed by {quoted(self._banner_end)}"
            raise ChainfoldError(Place(self._tables.file), cause, "close it, or remove it")
        self._tables.switch(self._tables.vrf or GLOBAL)
        self._check_shut_interfaces(self._tables.listing)
        listing = self._tables.chosen(named_at, "static routes")
        for interface in self._interfaces.values():
            if interface.policy_at:
                cause = f"{quoted(interface.name)} routes by a route map, which cannot be honoured"
                where = Place(listing.file, interface.policy_at)
                listing.refused[interface.name] = ChainfoldError(where, cause, "remove the line")
        return listing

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
                    line = listing.lines[listing.hops.index(hop)]
                    cause = f"this route leaves by {quoted(down.name)}, which line {down.shut_at} shuts down"
                    remedy = "remove either the route or the 'shutdown'"
                    self._tables.refuse(line, LineError(cause, remedy))


def _is_misspelt_route(text: str) -> bool:
    found = _ROUTE_FORM.match(text)
    if not found or found[1] == "ip mroute":
        return False
    return SequenceMatcher(None, found[1], "ip route").ratio() >= 0.7
