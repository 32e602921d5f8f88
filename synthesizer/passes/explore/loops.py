"""Finds the packets of one walk that go round a loop until their TTL ends, or for ever."""

from collections.abc import Iterable
from enum import Enum, auto

from chainfold.synthesizer.ir.headersets import Headers, HeaderSet
from chainfold.synthesizer.model.fields import TTL
from chainfold.synthesizer.passes.explore.segments import Position


class Arrival(Enum):
    """What is known of the packets that arrive at a test."""

    NEW = auto()  # Some of them have not been here before.
    ENDLESS = auto()  # All are back, and nothing that was tested has changed. None will ever leave.
    COUNTING = auto()  # All are back with only a lower TTL, and a test on the way reads that.


class LoopDetector:
    """A lower TTL makes one time round differ from the last only for packets that a test sorts by it."""

    def __init__(self, headers: Headers) -> None:
        self._headers = headers
        self._earlier: dict[Position, HeaderSet] = {}  # What has been there, with any TTL.
        self._with_ttl: dict[tuple[Position, int], HeaderSet] = {}
        self._sorted_by_ttl = headers.none

    def arrive(self, at: Position, reach: HeaderSet) -> Arrival:
        """Note that the packets `reach` are at a test, and compare them with its earlier visitors."""
        none = self._headers.none
        # A test of option bytes forces a pending gateway's write, however many are pending.
        stamped = at.rewrite.gateways[:1]
        key = at._replace(rewrite=at.rewrite._replace(ttl=0, gateways=stamped, pending_flows=()))
        before = self._earlier.get(key, none)
        unchanged = self._with_ttl.get((key, at.rewrite.ttl), none)
        self._earlier[key] = before | reach
        self._with_ttl[key, at.rewrite.ttl] = unchanged | reach
        if self._earlier[key] != before:
            return Arrival.NEW
        if (reach & self._sorted_by_ttl & ~unchanged).satisfiable():
            return Arrival.COUNTING
        return Arrival.ENDLESS

    def note_ttl_test(self, reach: HeaderSet, outcomes: Iterable[HeaderSet]) -> None:
        """The packets in `reach` meet a test that reads the TTL, and has these `outcomes`."""
        for headers in outcomes:
            self._sorted_by_ttl |= reach & ~headers & self._headers.forget(headers, [TTL])

    def note_checksum_test(self, reach: HeaderSet) -> None:
        """The packets in `reach` meet a test that reads the IP checksum, which follows the TTL."""
        self._sorted_by_ttl |= reach
