"""Finds the packets of one walk that go round a loop until their TTL ends, or for ever."""

from collections.abc import Iterable

from chainfold.synthesizer.fields import TTL
from chainfold.synthesizer.headersets import Headers, HeaderSet
from chainfold.synthesizer.segments import Position


class Laps:
    """A lower TTL makes a lap differ from the last only for packets that a test sorts by it."""

    def __init__(self, headers: Headers) -> None:
        self._headers = headers
        self._earlier: dict[Position, HeaderSet] = {}  # With any TTL.
        self._with_ttl: dict[tuple[Position, int], HeaderSet] = {}
        self._sorted_by_ttl = headers.none

    def repeats(self, at: Position, reach: HeaderSet) -> bool:
        """Whether all these packets have been here before, unchanged in anything that is tested."""
        none = self._headers.none
        stamped = at.rewrite.gateways[:1]  # A test of option bytes waits for any gateway's write.
        key = at._replace(rewrite=at.rewrite._replace(ttl=0, gateways=stamped, opened=()))
        before = self._earlier.get(key, none)
        unchanged = self._with_ttl.get((key, at.rewrite.ttl), none)
        self._earlier[key] = before | reach
        self._with_ttl[key, at.rewrite.ttl] = unchanged | reach
        if self._earlier[key] != before:
            return False
        return not (reach & self._sorted_by_ttl & ~unchanged).satisfiable()

    def note_ttl_test(self, reach: HeaderSet, outcomes: Iterable[HeaderSet]) -> None:
        """The packets in `reach` meet a test that reads the TTL, and splits all headers thus."""
        for headers in outcomes:
            self._sorted_by_ttl |= reach & ~headers & self._headers.forget(headers, [TTL])

    def note_checksum_test(self, reach: HeaderSet) -> None:
        """The packets in `reach` meet a test that reads the IP checksum, which follows the TTL."""
        self._sorted_by_ttl |= reach
