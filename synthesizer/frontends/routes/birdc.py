"""Reads `birdc show route`, with or without `all`, of BIRD 1, 2 and 3."""

import re
from functools import lru_cache

from chainfold.synthesizer.frontends.routes.tables import GLOBAL, Tables, is_around_output
from chainfold.synthesizer.frontends.routes.words import (
    DOTTED,
    Hop,
    LineError,
    Verdict,
    not_a_line_of,
    read_gateway,
    read_number,
    read_prefix,
    unsupported,
)

_SOURCE = r"\[[^\]]{1,200}\]"  # The protocol and the time.
SIGN = re.compile(
    rf"^\s?(?:bird v?[0-9]\S* ready|{DOTTED}/[0-9]+ [a-z][^\n\[]{{2,80}} {_SOURCE} [*!(])",
    re.I | re.M,
)
_ROUTE = re.compile(
    rf"(?:(?P<base>[0-9a-f.:]+)/(?P<length>[0-9]+) )?(?P<way>[a-z][^\[]*) {_SOURCE}"
    r"(?P<best> [*!])?(?: [a-z][a-z0-9-]*)? \([0-9].*"
)
_PATH = re.compile(r"(?:via (\S+) on|dev) (\S+)(?: onlink)?(?: weight (\S+))?")
_TABLE = re.compile(r"table (\S+):", re.I)
# An attribute, the rest of a long one, the greeting, or the count at the end.
_NOTE = re.compile(
    r"[a-z][\w. ]{0,40}(?: \[t\])?:(?: .*)?|\(.*|[0-9 {}]+|bird \S+ ready\.|access restricted"
    r"|(?:total: )?[0-9]+ of [0-9]+ routes for .*"
)
DROPS = {
    **dict.fromkeys(("blackhole", "drop"), Verdict.BLACKHOLE),
    **dict.fromkeys(("unreachable", "reject"), Verdict.UNREACHABLE),
    **dict.fromkeys(("prohibit", "prohibited"), Verdict.PROHIBIT),
}


def table_name(name: str) -> str:
    return GLOBAL if name.lower() in ("master", "master4") else name


class BirdcReader:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._is_ipv4 = True
        self._in_use = False  # Whether the route whose paths are being read is its prefix's best.

    def read(self, number: int, line: str) -> None:
        text = line.lower()
        if found := _ROUTE.fullmatch(text):
            self._route(number, found)
        elif text.startswith(("via ", "dev ")):
            if self._in_use:
                self._tables.join(_path(text))
        elif found := _TABLE.fullmatch(line):
            self._tables.enter(table_name(found[1]), number)
        elif not (_NOTE.fullmatch(text) or is_around_output(text)):
            raise not_a_line_of("birdc show route", line)

    def _route(self, number: int, found: re.Match[str]) -> None:
        self._in_use = False
        if base := found["base"]:
            self._is_ipv4 = ":" not in base
            if self._is_ipv4:
                self._tables.add(number, *read_prefix(base, found["length"], "10.0.0.0/8"), Hop())
                if not found["best"]:  # BIRD lists the best route first.
                    cause = "the listing does not have the route that BIRD uses for this prefix"
                    raise LineError(cause, "give the output of 'show route primary'")
        self._in_use = self._is_ipv4 and bool(base)
        if self._in_use and found["way"] not in ("unicast", "multipath"):
            verdict = DROPS.get(found["way"])
            self._tables.join(Hop(verdict=verdict) if verdict else _path(found["way"]))


@lru_cache(maxsize=4096)
def _path(text: str) -> Hop:
    if not (found := _PATH.fullmatch(text)):
        raise unsupported(text)
    weight = read_number(found[3] or "1", 1, 256, "a weight")
    return Hop(read_gateway(found[1]) if found[1] else 0, found[2], weight=weight)
