"""Reads Junos's `show route`: the active route of each prefix, by the next hop that `>` marks."""

import re

from chainfold.synthesizer.frontends.routes.tables import GLOBAL, Tables, is_around_output
from chainfold.synthesizer.frontends.routes.words import (
    DOTTED,
    Hop,
    Verdict,
    not_a_line_of,
    read_gateway,
    read_prefix,
    unsupported,
)

SIGN = re.compile(r"^\S+: [0-9]+ destinations, [0-9]+ routes", re.I | re.M)
_IPV4_TABLE = re.compile(r"(?:(\S+)\.)?inet\.0:", re.I)
_ROUTE = re.compile(rf"(?:({DOTTED})/([0-9]+) ?)?(?:([*+@#-]?) ?\[[\w-]+/[0-9/]+\] .*)?")
_PATH = re.compile(r"> ?(?:to (\S+) )?via ([^ ,]+)")
_ENDINGS = {
    "discard": Verdict.BLACKHOLE,
    "reject": Verdict.UNREACHABLE,
    **dict.fromkeys(("local", "receive", "multirecv"), Verdict.RECEIVE),
}
_NOTE = re.compile(
    r"[+@] = .*|as path: .*|restart (?:complete|pending.*)|\{\w+(?::\w+)?\}|(?:to \S+ )?via .*"
)


class JunosShownReader:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._is_ipv4 = True  # Whether this is a table of IPv4 unicast routes.
        self._prefix: tuple[int, int] | None = None
        self._in_use = False

    def read(self, number: int, line: str) -> None:
        text = line.lower()
        if SIGN.match(text):
            found = _IPV4_TABLE.match(line)
            self._is_ipv4, self._prefix, self._in_use = bool(found), None, False
            if found:
                self._tables.enter(found[1] or GLOBAL, number)
        elif not self._is_ipv4:
            return
        elif found := _ROUTE.fullmatch(text):
            self._in_use = False
            if found[1]:
                self._prefix = read_prefix(found[1], found[2], "10.0.0.0/8")
            # "#" marks the route that forwards, where another one is used for routing.
            if self._prefix and found[3] in ("*", "+", "#"):
                self._tables.add(number, *self._prefix, Hop())
                self._in_use = True
        elif text.startswith((">", "to table ")) or text.split()[0] in _ENDINGS:
            if self._in_use:
                self._tables.join(_path(text))
        elif not (_NOTE.fullmatch(text) or is_around_output(text)):
            raise not_a_line_of("show route", line)


def _path(text: str) -> Hop:
    if verdict := _ENDINGS.get(text.split()[0]):
        return Hop(verdict=verdict)
    if not (found := _PATH.fullmatch(text)):
        raise unsupported(text.lstrip("> "))
    return Hop(read_gateway(found[1]) if found[1] else 0, found[2])
