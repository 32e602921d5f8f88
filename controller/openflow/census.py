"""Reads a switch's ordinary entries, however many prefixes lie among them.

Open vSwitch forwards no frame in userspace while it walks a table, but it finds the flows of one cookie
by an index. So ordinary entries have the cookie 0, and a table's prefixes are dealt among 256 cookies.
The switch's count of each table's flows then shows whether there are any others.
"""

import asyncio
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import Prefix
from chainfold.controller.openflow import decode
from chainfold.controller.openflow import encode as wire
from chainfold.controller.openflow.connection import OpenFlowLink
from chainfold.controller.switch.driver import Reading
from chainfold.synthesizer.backends.entries import Key
from chainfold.synthesizer.backends.openflow.flows import ENTRY

CHUNKS = 256
_PREFIX_COOKIE = 0x4346_5046_5800_0000  # Plus 256 times the table, plus the chunk.


def chunk_of(prefix: Prefix) -> int:
    return (prefix >> 8 ^ prefix >> 16 ^ prefix >> 24 ^ prefix >> 32) & CHUNKS - 1


def cookie_of(table: int, chunk: int) -> int:
    return _PREFIX_COOKIE | table << 8 | chunk


class Census:
    def __init__(self, link: OpenFlowLink) -> None:
        self._link = link
        # By table, the flows that have a prefix's cookie. A writer holds the lock, and keeps the count.
        self.prefix_flows: Counter[int] = Counter()
        self.locks: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.prefix_tables: tuple[int, ...] = ()

    @contextmanager
    def decoding(self) -> Iterator[None]:
        try:
            yield
        except (struct.error, IndexError):
            cause = f"{self._link.name} does not list its flows"
            raise ChainfoldError(None, cause, "check its log") from None

    async def read(self) -> dict[Key, Reading]:
        """All groups and meters, and all flows but the prefixes'."""
        found, surplus = await self._survey()
        for table, count in surplus.items():
            strays = await self._recount(table) if table in self.prefix_tables else count
            if strays > 0:
                found |= await self._strays(table, strays, found)
        return found

    async def _survey(self) -> tuple[dict[Key, Reading], dict[int, int]]:
        """What has our own cookies, and by how many flows each table differs from what is known of it."""
        ordinary, safeguards, counts, groups, meters = await self._link.ask_together(
            wire.flows_request(wire.ALL_TABLES),
            wire.flows_request(ENTRY, wire.SAFEGUARD),
            wire.table_counts_request(),
            wire.groups_request(),
            wire.meters_request(),
        )
        known = self.prefix_flows.copy()
        if not (ordinary and counts):
            raise ChainfoldError(
                None, f"{self._link.name} does not list its flows", "check its log"
            )
        found = await self._decoded(ordinary + safeguards)
        known.update([key.table for key in found])
        with self.decoding():
            found.update(pair for reply in groups for pair in decode.groups(reply.body))
            found.update(pair for reply in meters for pair in decode.meters(reply.body))
            held = [pair for reply in counts for pair in decode.table_counts(reply.body)]
        tables = range(self._link.tables)
        return found, {t: n - known[t] for t, n in held if t in tables and n != known[t]}

    async def _decoded(self, replies: list[wire.Message]) -> dict[Key, Reading]:
        """By its index, Open vSwitch also lists a table that it keeps for itself, after the last."""
        flows = (pair for reply in replies for pair in decode.flows(reply.body))
        with self.decoding():
            return await asyncio.to_thread(
                dict, (p for p in flows if p[0].table < self._link.tables)
            )

    async def _strays(self, table: int, count: int, seen: dict[Key, Reading]) -> dict[Key, Reading]:
        """The flows of a table that have someone else's cookie.

        No request can leave out just the prefixes. But another's cookie differs from theirs in some
        bit, and a request can name that bit.
        """
        if not self.prefix_flows[table]:
            return await self._decoded(
                (await self._link.ask(wire.flows_request(table, 0, 0))).replies
            )
        found: dict[Key, Reading] = {}
        own = cookie_of(table, 0)
        for bit in sorted((1 << n for n in range(8, 64)), key=lambda bit: (not own & bit, -bit)):
            replies, _ = await self._link.ask(wire.flows_request(table, ~own & bit, bit))
            found |= await self._decoded(replies)
            if len(found.keys() - seen.keys()) >= count:
                break
        return found

    async def _recount(self, table: int) -> int:
        """Counts a table's prefixes afresh, and returns how many flows have someone else's cookie."""
        async with self.locks[table]:
            others, total = await self.count_besides_ordinary(table), 0
            for chunk in range(CHUNKS) if others else ():
                request = wire.flow_count_request(table, cookie_of(table, chunk))
                replies, _ = await self._link.ask(request)
                total += sum(decode.flow_count(reply.body) for reply in replies)
            self.prefix_flows[table] = total
        return others - total

    async def count_besides_ordinary(self, table: int) -> int:
        """The prefixes' flows in a table, and any with someone else's cookie."""
        ordinary, counts = await self._link.ask_together(
            wire.flow_count_request(table, 0), wire.table_counts_request()
        )
        with self.decoding():
            held = dict(pair for reply in counts for pair in decode.table_counts(reply.body))
        return held.get(table, 0) - sum(decode.flow_count(reply.body) for reply in ordinary)
