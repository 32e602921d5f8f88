"""Turns the output of `iptables -L -n -v` for one table into commands."""

import re
from collections.abc import Iterator

from chainfold.common.errors import ChainfoldError, Place, Problems, quoted
from chainfold.synthesizer.frontends.acl.iptables.rows import rule_words
from chainfold.synthesizer.frontends.acl.words import MAX_LINE, Line

CHAIN = re.compile(
    r"Chain\s+(?P<name>\S+)\s+\((?:policy\s+(?P<policy>\w+)(?:\s[^)]*)?|(?:[0-9]+|ERROR)\s[a-z ]+)\)"
)
_HEADING = re.compile(
    r"(?P<numbered>num\s+)?(?P<verbose>pkts\s+bytes\s+)?target\s+prot\s+opt\s+"
    r"(?(verbose)in\s+out\s+)source\s+destination"
)
_IPV6 = re.compile(r"\s(?:::/0|[0-9a-f]{1,4}(?::[0-9a-f]{1,4}){0,6}::[0-9a-f:]{0,30}/[0-9]+)\s")
_LIST_AGAIN = "give the output of iptables-save, or of 'iptables -L -n -v'"


class Listing:
    def __init__(self, table: str | None, ipv6: bool) -> None:
        """`table` and `ipv6` are what the command above the listing says, if there is one."""
        self._table, self.ipv6 = table, ipv6
        self._chains: dict[str, tuple[Line, str | None, list[Line]]] = {}
        self._lines: list[Line] = []  # Those of the last chain.

    def is_ended_by(self, chain: str) -> bool:
        """Whether a chain of this name must be one of the next table."""
        before = {"PREROUTING": set(), "INPUT": {"PREROUTING"}}.get(chain, self._chains.keys())
        return chain in self._chains or not self._chains.keys() <= before

    def add(self, line: Line) -> None:
        if chain := CHAIN.fullmatch(line.text):
            self._lines = []
            self._chains[chain["name"]] = line, chain["policy"], self._lines
        else:
            self._lines.append(line)
            self.ipv6 = self.ipv6 or bool(_IPV6.search(line.text[:120] + " "))

    def table(self) -> str:
        """A listing does not name its table, but each has other built-in chains."""
        has = self._chains.keys() & {"PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"}
        if self._table or not has & {"PREROUTING", "POSTROUTING"}:
            return self._table or "filter"
        if has == {"PREROUTING", "OUTPUT"}:
            return "raw"
        if has >= {"PREROUTING", "OUTPUT", "POSTROUTING"}:
            return "mangle" if "FORWARD" in has else "nat"
        place = next(iter(self._chains.values()))[0].place
        raise ChainfoldError(place, "nothing shows which table this listing is of", _LIST_AGAIN)

    def commands(self, problems: Problems) -> Iterator[tuple[list[str], Place]]:
        is_terse = False
        for name, (first, policy, lines) in self._chains.items():
            yield [":", name, policy or "-"], first.place
            heading = _HEADING.fullmatch(lines[0].text) if lines else None
            if not heading:
                cause = f"chain {quoted(name)} has no line of column names, so it may be cut short"
                problems.add(ChainfoldError(first.place, cause, _LIST_AGAIN))
            elif heading["verbose"]:
                yield from self._rules(name, lines[1:], bool(heading["numbered"]), problems)
            elif lines[1:] and not is_terse:
                is_terse = True
                cause = "this listing was made without -v, so it hides each rule's interfaces"
                problems.add(ChainfoldError(lines[0].place, cause, _LIST_AGAIN))

    def _rules(
        self, chain: str, rows: list[Line], numbered: bool, problems: Problems
    ) -> Iterator[tuple[list[str], Place]]:
        expected = 1
        for text, place in rows:
            try:
                if len(text) > MAX_LINE:
                    cause = f"the line has over {MAX_LINE:,} characters"
                    raise ChainfoldError(place, cause, _LIST_AGAIN)
                words = rule_words(Line(text, place), numbered, self.ipv6)
            except ChainfoldError as error:
                problems.add(error)
                continue
            number = int(text.split(maxsplit=1)[0]) if numbered else expected
            if number != expected:
                cause = (
                    f"rule {expected} of chain {quoted(chain)} should be here, not rule {number}"
                )
                problems.add(ChainfoldError(place, cause, "give the whole listing"))
            expected = number + 1
            yield ["-A", chain, *words], place
