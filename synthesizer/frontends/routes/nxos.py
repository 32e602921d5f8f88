"""Reads NX-OS's `show ip route`: a line for each prefix, and under it a line for each path."""

import re
from functools import lru_cache

from chainfold.synthesizer.frontends.routes.tables import GLOBAL, Tables, is_around_output
from chainfold.synthesizer.frontends.routes.words import (
    DOTTED,
    Hop,
    Verdict,
    in_another_vrf,
    leaving_by,
    not_a_line_of,
    read_gateway,
    read_prefix,
    unsupported,
)

SIGN = re.compile(r"ubest/mbest:|denotes best ucast", re.I)
_TABLE = re.compile(r'ip route table for (?:vrf|context) "(.+)"', re.I)
_PREFIX = re.compile(rf"({DOTTED})/([0-9]+), ubest/mbest: ([0-9]+)/[0-9]+(?:[ ,][ ,a-z()-]*)?")
_PATH = re.compile(
    r"(?P<best>\*{0,2})via (?P<first>[^ ,%]+)(?:%(?P<vrf>[^ ,]+))?(?:, (?P<interface>[a-z][^ ,]*))?"
    r", \[[0-9]+/[0-9]+\], [^ ,]+, (?P<source>[^ ,]+)(?P<notes>.*)"
)
_LEGEND = re.compile(r"'\S+' (?:in via output )?denotes .*|route not found")
# The sources of routes to the switch's own addresses.
_OWN = re.compile(r"local|broadcast|hsrp|glbp|vrrp.*")
_ENCAPSULATES = re.compile(r"segid|tunnelid|encap|mpls|evpn|label")


class NexusReader:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def read(self, number: int, line: str) -> None:
        text = line.lower()
        if found := _PATH.fullmatch(text):
            if found["best"] == "*":  # Two stars are for multicast, and none is for a spare.
                if _ENCAPSULATES.search(found["notes"]):
                    raise unsupported(found["notes"].strip(", "))
                self._tables.join(_path(*found.group("first", "vrf", "interface", "source")))
        elif found := _PREFIX.fullmatch(text):
            if found[3] != "0":
                self._tables.add(number, *read_prefix(found[1], found[2], "10.0.0.0/8"), Hop())
        elif found := _TABLE.fullmatch(line):
            self._tables.enter(GLOBAL if found[1].lower() == GLOBAL else found[1], number)
        elif not (_LEGEND.fullmatch(text) or is_around_output(text)):
            raise not_a_line_of("show ip route", line)


@lru_cache(maxsize=4096)
def _path(first: str, vrf: str | None, interface: str | None, source: str) -> Hop:
    if _OWN.fullmatch(source):
        return Hop(verdict=Verdict.RECEIVE)
    if first[0].isalpha() and ":" not in first:
        return leaving_by(first)
    if vrf and not interface:
        raise in_another_vrf(vrf)
    # A connected network is shown with the switch's own address as its next hop.
    return leaving_by(interface or "", 0 if source == "direct" else read_gateway(first))
