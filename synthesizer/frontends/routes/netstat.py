"""Reads the table that Linux's `route -n` and `netstat -rn` print."""

import re

from chainfold.common.errors import quoted
from chainfold.synthesizer.frontends.acl.words import as_address
from chainfold.synthesizer.frontends.routes.tables import Tables, is_around_output
from chainfold.synthesizer.frontends.routes.words import (
    Hop,
    LineError,
    Verdict,
    not_a_line_of,
    read_gateway,
    read_number,
    read_prefix,
)

# Most translations of the heading keep this word.
SIGN = re.compile(r"^\s?\S+ \S+ genmask ", re.I | re.M)
_TITLE = re.compile(r"\D*\bip\b\D*", re.I)  # Such as "Kernel IP routing table".


class NetstatReader:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._columns: list[str] = []

    def read(self, number: int, line: str) -> None:
        words = line.lower().split()
        if words[2:3] == ["genmask"]:
            self._columns = words
            self._tables.heading(number)
        elif len(words) == len(self._columns) >= 8 and as_address(words[2]) is not None:
            self._route(number, words)
        elif not (_TITLE.fullmatch(line) or is_around_output(line)):
            raise not_a_line_of("route -n", line)

    def _route(self, number: int, words: list[str]) -> None:
        base, gateway, mask, flags = words[:4]
        base = "0.0.0.0" if base == "default" else base
        gateway = "0.0.0.0" if gateway in ("*", "-") else gateway
        for word in base, gateway:
            if word[0].isalpha() or word[0] == "_":
                raise LineError(f"{quoted(word)} is a name", "list the routes with -n")
        interface = words[7]
        if "!" in flags:
            hop = Hop(verdict=Verdict.UNREACHABLE)
        elif interface == "*":
            hop = Hop(verdict=Verdict.BLACKHOLE)
        else:
            hop = Hop(read_gateway(gateway), interface)
        # `netstat` has no such column, but Linux lists the lowest metric first.
        metric = words[4] if self._columns[4].startswith("metri") else "0"
        # It prints a metric as a signed number.
        value = read_number(metric.removeprefix("-"), 0, 2**32 - 1, "a metric")
        hop = hop._replace(metric=2**32 - value if metric[0] == "-" else value, ordered=True)
        self._tables.add(number, *read_prefix(base, mask, "'route -n' does"), hop)
