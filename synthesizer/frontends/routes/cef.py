"""Reads Cisco's forwarding tables: `show ip cef`, with or without `detail`, and `show forwarding`."""

import re
from functools import lru_cache

from chainfold.synthesizer.frontends.routes.tables import GLOBAL, Tables, is_around_output
from chainfold.synthesizer.frontends.routes.words import (
    DOTTED,
    Hop,
    Verdict,
    leaving_by,
    not_a_line_of,
    read_gateway,
    read_prefix,
    unsupported,
)

_HEADING = r"prefix[ |]+next.hop[ |]+interface"
SIGN = re.compile(
    rf"^\s?(?:{_HEADING}|{DOTTED}/[0-9]+ (?:receive|attached)\b|%ipv4 cef not running)", re.I | re.M
)
DETAIL_SIGN = re.compile(rf"^\s?{DOTTED}/[0-9]+, (?:version [0-9]+, )?epoch [0-9]", re.I | re.M)

_ROW = re.compile(rf"\*?({DOTTED})/([0-9]+)(?: (.*))?")
_TABLE = re.compile(r"ipv4 routes for table (\S+)/base|vrf ([^ :]+):?", re.I)
_NOTE = re.compile(r"[-+= ]+|slot [0-9]+|%ipv4 cef not running")
_ENDINGS = {
    **dict.fromkeys(("drop", "discard", "no route", "unresolved"), Verdict.BLACKHOLE),
    **dict.fromkeys(("receive", "broadcast", "multicast"), Verdict.RECEIVE),
}
_WAY = re.compile(rf"(?:({'|'.join(_ENDINGS)})|attached|({DOTTED})(?:/32)?)(?: (\S+))?(?: (.+))?")


def _enter(tables: Tables, found: re.Match[str], number: int) -> None:
    name = found[1] or found[2]
    tables.enter(GLOBAL if name.lower() == GLOBAL else name, number)


class CefReader:
    """Reads rows of `PREFIX NEXT-HOP INTERFACE`. A further path has no prefix."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def read(self, number: int, line: str) -> None:
        text = line.lower()
        row = _ROW.fullmatch(text)
        if row and row[3]:
            self._tables.add(number, *read_prefix(row[1], row[2], "10.0.0.0/8"), _path(row[3]))
        elif _WAY.fullmatch(text):
            if not text.endswith("(!)"):  # IOS XR's mark of a backup.
                self._tables.join(_path(text))
        elif found := _TABLE.fullmatch(line):
            _enter(self._tables, found, number)
        elif re.match(_HEADING, text):
            self._tables.heading(number)
        elif not (_NOTE.fullmatch(text) or is_around_output(text)):
            raise not_a_line_of("show ip cef", line)


@lru_cache(maxsize=4096)
def _path(text: str) -> Hop:
    found = _WAY.fullmatch(text)
    if not found or found[4]:
        raise unsupported(text)
    if found[1]:
        return Hop(verdict=_ENDINGS[found[1]])
    if text == "attached":  # NX-OS names no interface for some connected networks.
        return Hop(verdict=Verdict.UNSTATED)
    interface = "" if found[3] in (None, "<recursive>") else found[3]
    return leaving_by(interface, read_gateway(found[2]) if found[2] else 0)


_ENTRY = re.compile(rf"({DOTTED})/([0-9]+), (?:version [0-9]+, )?epoch [0-9]+(.*)")
_NEXT_HOP = re.compile(rf"next ?hop ({DOTTED})(?:,? ([^ ,]+))?(?: via {DOTTED}/[0-9]+)?(.*)")
_RECURSIVE = re.compile(rf"recursive via ({DOTTED})(/[0-9]+)?(.*)")
_ATTACHED = re.compile(r"attached to (\S+)|via ([a-z][^ ,]*), [0-9]+ dependenc.*")
_ENDING = re.compile(
    r"(drop|discard|no route|receive|multicast)(?: for \S+)?|valid (drop) adjacency"
)
_LABELLED = re.compile(r"tags imposed:? \{ ?[0-9]")


class CefDetailReader:
    """Reads an entry's paths, among the many lines about CEF's own bookkeeping.

    An entry in which no path is recognised is refused, as a route with no next hop.
    """

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._gateway = 0  # What the last "recursive via" gave.

    def read(self, number: int, line: str) -> None:
        text, tables = line.lower(), self._tables
        if found := _ENTRY.fullmatch(text):
            self._gateway = 0
            # Older releases say "receive" only here.
            receives = found[3].endswith(", receive") and "flags" not in found[3]
            hop = Hop(verdict=Verdict.RECEIVE) if receives else Hop()
            tables.add(number, *read_prefix(found[1], found[2], "10.0.0.0/8"), hop)
        elif re.match(rf"{DOTTED}/", text):
            raise not_a_line_of("show ip cef detail", line)
        elif found := _TABLE.fullmatch(line):
            _enter(tables, found, number)
        elif text.startswith(("ipv4 cef is ", "ip cef with ")):
            tables.heading(number)
        elif path := self._path(text):
            tables.join(path)

    def _path(self, text: str) -> Hop | None:
        if _LABELLED.search(text):
            raise unsupported(text)
        if found := _RECURSIVE.fullmatch(text) or _NEXT_HOP.fullmatch(text):
            if found[3]:
                raise unsupported(found[3])
            if found.re is _NEXT_HOP:
                path = leaving_by(found[2] or "", read_gateway(found[1]))
                return None if path.is_empty else path
            if not found[2]:  # With a length, it is the route that leads to the next hop.
                self._gateway = read_gateway(found[1])
        elif found := _ATTACHED.fullmatch(text):
            return leaving_by(found[1] or found[2], self._gateway)
        elif found := _ENDING.fullmatch(text):
            return Hop(verdict=_ENDINGS[found[1] or found[2]])
        return None
