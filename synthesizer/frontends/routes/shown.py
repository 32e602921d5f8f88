"""Reads `show ip route` in the layout of IOS, which IOS XR, EOS, ASA and FRR share.

route = CODES PREFIX [path]        a further path has a line of its own
path  = [DISTANCE/METRIC] (via ADDRESS | is directly connected | is a summary | ...) {, field}
field = AGE | INTERFACE | weight N
"""

import re
from functools import lru_cache

from chainfold.common.errors import quoted
from chainfold.synthesizer.frontends.acl.words import as_address
from chainfold.synthesizer.frontends.routes.tables import GLOBAL, Tables, is_around_output
from chainfold.synthesizer.frontends.routes.words import (
    DOTTED,
    MASKS,
    Hop,
    LineError,
    Verdict,
    in_another_vrf,
    leaving_by,
    not_a_line_of,
    read_gateway,
    read_number,
    read_prefix,
    unsupported,
)

_CODES = r"[a-z%*>][a-z0-9*>+%&= ]{0,10}?[ *>]"
SIGN = re.compile(
    rf"^\s?(?:codes:|gateway of last resort|routing entry for"
    rf"|{_CODES}{DOTTED}(?:/[0-9]+| {DOTTED})? (?:\[[0-9]+/[0-9]+\]|is directly connected))",
    re.I | re.M,
)
_ROUTE = re.compile(rf"({_CODES})(?!255\.\S+ [^2])({DOTTED})(?:/([0-9]+)| ({DOTTED}))?(?: (.*))?")
_NAMED_ROUTE = re.compile(rf"{_CODES}([a-z]\S*) {DOTTED}(?: .*)?")
_PATH = re.compile(r"([*>=qrb ]{0,5})((?:\[[0-9]|via |is [a-z]|connected by |unreachable).*)")
_SUBNETS = re.compile(rf"({DOTTED})(?:/([0-9]+)| ({DOTTED}))? is (variably )?subnetted, .*")
_TABLE = re.compile(
    r"(?:routing table: |vrf(?: name)?: |routing table for vrf=)(\S+)|(?:ipv4 unicast )?vrf (\S+):",
    re.I,
)
_EMPTY = re.compile(r"% ?(?:network not in table|subnet not in table|no matching routes found)")
# FRR lists every protocol's route, and marks the one in use.
_MARKS_SELECTED = re.compile(r"selected route|^\s*[a-z] *\*?>\*?\s*[0-9]", re.I | re.M)
_COST = re.compile(r"\[[0-9]+/[0-9]+\]")
_AGE = re.compile(r", (?:[0-9]+:[0-9]{2}:[0-9]{2}|(?:[0-9]+[ywdhm])+)(?=[, ]|$)")
_WAY = re.compile(
    r"(?:\[[0-9]+/[0-9]+\] ?)?"
    r"(?:via (?P<gateway>[^ ,]+)|is directly connected|is a summary"
    r"|(?P<drop>unreachable(?: \([^)]*\))?)|)"
    r"(?: \((?:nexthop in vrf |vrf )?(?P<vrf>[^ )]+)\))?(?P<fields>,.*)?"
)
_FIELD = re.compile(r"([a-z][^ ]*)(?: (?:onlink|linkdown|\(vrf \S+\)|\(egress vrf \S+\)))*")
_NOTE = re.compile(r"(?:rmap)?src \S+|label implicit-null")
_DROPS = {
    **dict.fromkeys(("unreachable", "unreachable (blackhole)"), Verdict.BLACKHOLE),
    "unreachable (icmp unreachable)": Verdict.UNREACHABLE,
    "unreachable (icmp admin-prohibited)": Verdict.PROHIBIT,
}
# `show ip route PREFIX` describes each route at length.
_ENTRY = re.compile(rf"routing entry for ({DOTTED})(?:/([0-9]+)| ({DOTTED}))(?:, supernet)?")
_BLOCK = re.compile(
    rf"(?:\* )?(?:({DOTTED})|directly connected)(?:, from \S+)?(?:, \S+ ago)?(?:, via ([^ ,]+))?"
    r"(?:, bgp (?:external|multi path)|, protected)*"
)
_DETAIL = re.compile(
    r"known via |tag |installed |routing descriptor blocks|route metric is |no advertising protos"
    r"|redistributing via |advertised by |last update from |as hops |route tag |mpls label: none"
    r"|total delay is |reliability |loading "
)
_EXAMPLE = "the router does"


class ShownReader:
    def __init__(self, tables: Tables, start: str) -> None:
        self._tables = tables
        self._marks_selected = _MARKS_SELECTED.search(start) is not None
        self._in_legend = self._in_entry = False
        self._in_use = True  # Whether the route whose paths are being read counts.
        self._is_local = False
        self._subnets: tuple[int, str] | None = None  # A classful network, and its subnets' mask.

    def read(self, number: int, line: str) -> None:
        text = line.lower()
        if found := _PATH.fullmatch(text):
            self._path(found[1], found[2])
        elif self._in_entry and self._detail(text):
            return
        elif found := _ROUTE.fullmatch(text):
            self._route(number, found)
        elif found := _SUBNETS.fullmatch(text):
            address = as_address(found[1]) or 0
            self._subnets = None if found[4] else (_classful(address), found[2] or found[3] or "")
        elif found := _ENTRY.fullmatch(text):
            self._in_entry = True
            self._tables.add(number, *read_prefix(found[1], found[2] or found[3], _EXAMPLE), Hop())
        elif found := _TABLE.fullmatch(line):
            name = found[1] or found[2]
            self._tables.enter(GLOBAL if name.lower() in (GLOBAL, "0") else name, number)
        else:
            self._other(number, line, text)

    def _other(self, number: int, line: str, text: str) -> None:
        if text.startswith(("codes:", "source codes:", "warning: some of the routes")):
            self._in_legend = True
            self._tables.heading(number)
        elif text.startswith("gateway of last resort"):
            self._in_legend = False
            self._tables.enter(self._tables.name, number)
        elif text == "! ip routing not enabled":
            raise LineError("the device routes nothing in this table", "remove the line to use it")
        elif found := _NAMED_ROUTE.fullmatch(text):
            cause = f"{quoted(found[1])} is a name, and the listing does not give its address"
            raise LineError(cause, "run 'no names' on the ASA, and list the routes again")
        elif self._in_legend and not re.search(DOTTED, text):
            return
        elif not (is_around_output(text) or _EMPTY.fullmatch(text)):
            raise not_a_line_of("show ip route", line)

    def _route(self, number: int, found: re.Match[str]) -> None:
        codes, base, length, mask, path = found.groups()
        self._in_legend = self._in_entry = self._in_use = False
        if self._marks_selected and ">" not in codes:
            return
        if path and path.endswith(" tunneled"):  # An ASA uses it only for what leaves a VPN.
            return
        address, length = read_prefix(base, length or mask or self._mask_of(base), _EXAMPLE)
        self._tables.add(number, address, length, Hop())
        self._in_use, self._is_local = True, length == 32 and codes.strip(" *>+%&") == "l"
        if path:
            self._path(codes, path)

    def _mask_of(self, base: str) -> str:
        """The mask that the line "is subnetted" gave for all the subnets of a classful network."""
        if self._subnets and self._subnets[0] == _classful(as_address(base) or 0):
            return self._subnets[1]
        cause = f"{base} has no length, and no line 'is subnetted' above gives one"
        raise LineError(cause, "give the whole listing, with no filter")

    def _path(self, marks: str, text: str) -> None:
        if not self._in_use or (self._marks_selected and "*" not in marks):
            return
        if text.endswith("(!)") or "[rpr]" in text:  # A backup, for when another path fails.
            return
        if _COST.fullmatch(text):  # The paths follow on lines of their own.
            return
        path = _read_path(_AGE.sub("", text))
        self._tables.join(
            Hop(verdict=Verdict.RECEIVE) if self._is_local and not path.gateway else path
        )

    def _detail(self, text: str) -> bool:
        """Reads a line under "Routing entry for", if it is one."""
        if found := _BLOCK.fullmatch(text):
            gateway = read_gateway(found[1]) if found[1] else 0
            self._tables.join(
                Hop(verdict=Verdict.RECEIVE)
                if self._is_local
                else leaving_by(found[2] or "", gateway)
            )
        elif text.startswith("known via "):
            self._is_local = text.startswith('known via "local"')
        return bool(found or _DETAIL.match(text))


def _classful(address: int) -> int:
    first = address >> 24
    return address & MASKS[8 if first < 128 else 16 if first < 192 else 24]


@lru_cache(maxsize=4096)
def _read_path(text: str) -> Hop:
    if text.startswith("connected by vpn"):
        cause = "this route leads into a VPN, and its packets would leave unencrypted"
        raise LineError(cause, "route the prefix to the device that ends the VPN")
    # EOS says after a tunnel's name where the tunnel ends.
    found = _WAY.fullmatch(text.partition(", static interface gre tunnel")[0])
    if not found or (found["drop"] is not None and found["drop"] not in _DROPS):
        raise unsupported(text)
    interface, weight = "", 1
    for field in (found["fields"] or "").split(",")[1:]:
        field = field.strip()
        if field.startswith("weight "):
            weight = read_number(field[7:], 1, 65535, "a weight")
        elif not interface and (named := _FIELD.fullmatch(field)):
            interface = named[1]
        elif not _NOTE.fullmatch(field):
            raise unsupported(field)
    if found["drop"]:
        return Hop(verdict=_DROPS[found["drop"]])
    if found["vrf"] and not interface:
        raise in_another_vrf(found["vrf"])
    path = leaving_by(interface, read_gateway(found["gateway"]) if found["gateway"] else 0)
    if path.is_empty:
        raise LineError("this route has no next hop", "join it to the next line, if it was wrapped")
    return path._replace(weight=weight)
