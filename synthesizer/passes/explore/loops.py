"""Finds the packets of one walk that go round a loop until their TTL ends, or for ever."""

from collections.abc import Iterable
from enum import Enum, auto

from chainfold.synthesizer.ir.headersets import Headers, HeaderSet
from chainfold.synthesizer.model.fields import TTL
from chainfold.synthesizer.passes.explore.segments import Position


class Lap(Enum):
    """What is known of the packets that arrive at a test."""

    NEW = auto()  # Some of them have not been here before.
    ENDLESS = auto()  # All are back, and nothing that was tested has changed. None will ever leave.
    COUNTING = auto()  # All are back with only a lower TTL, and a test on the way reads that.


class Laps:
    """A lower TTL makes a lap differ from the last only for packets that a test sorts by it."""

    def __init__(self, headers: Headers) -> None:
        self._headers = headers
        self._earlier: dict[Position, HeaderSet] = {}  # With any TTL.
        self._with_ttl: dict[tuple[Position, int], HeaderSet] = {}
        self._sorted_by_ttl = headers.none

    def arrive(self, at: Position, reach: HeaderSet) -> Lap:
        """Note that the packets `reach` are at a test, and compare them with its earlier visitors."""
        none = self._headers.none
        stamped = at.rewrite.gateways[:1]  # A test of option bytes waits for any gateway's write.
        key = at._replace(rewrite=at.rewrite._replace(ttl=0, gateways=stamped, opened=()))
        before = self._earlier.get(key, none)
        unchanged = self._with_ttl.get((key, at.rewrite.ttl), none)
        self._earlier[key] = before | reach
        self._with_ttl[key, at.rewrite.ttl] = unchanged | reach
        if self._earlier[key] != before:
            return Lap.NEW
        if (reach & self._sorted_by_ttl & ~unchanged).satisfiable():
            return Lap.COUNTING
        return Lap.ENDLESS

    def note_ttl_test(self, reach: HeaderSet, outcomes: Iterable[HeaderSet]) -> None:
        """The packets in `reach` meet a test that reads the TTL, and splits all headers thus."""
        for headers in outcomes:
            self._sorted_by_ttl |= reach & ~headers & self._headers.forget(headers, [TTL])

    def note_checksum_test(self, reach: HeaderSet) -> None:
        """The packets in `reach` meet a test that reads the IP checksum, which follows the TTL."""
        self._sorted_by_ttl |= reach
