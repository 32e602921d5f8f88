"""A rack's OpenFlow switch."""

import asyncio
import struct
from collections.abc import Collection, Container
from typing import Any, Self

from chainfold.common.errors import ChainfoldError
from chainfold.controller.openflow import decode as stats
from chainfold.controller.openflow import encode as wire
from chainfold.controller.openflow.connection import OpenFlowLink
from chainfold.controller.openflow.layout import OpenFlowLayout, flow_of
from chainfold.controller.openflow.ovs_sockets import Sockets
from chainfold.controller.openflow.safeguards import Safeguards
from chainfold.controller.switch.driver import Findings, Ports, Reading, Refused, Superseded
from chainfold.controller.switch.entries import Changes, Does, Key, Rows
from chainfold.controller.switch.layout import Layout
from chainfold.synthesizer.backends.openflow.pipeline import ENTRY, FIRST_BANK

_COUNTER_LAG_S = 5  # A hardware switch may copy its chip's counters only every few seconds.


class OpenFlowDriver:
    needs_pipeline = False

    def __init__(
        self, link: OpenFlowLink, layout: OpenFlowLayout, extended: bool, sockets: Sockets | None
    ) -> None:
        self.layout: Layout = layout
        self._is_reached = layout.is_reached
        self._link = link
        self._extended = extended
        self._safeguards = Safeguards(link, sockets)
        self._first_repairs: list[str] = []  # Made on connecting, for `ping` to report.
        self._entry_rows: Rows = {}

    @classmethod
    async def open(
        cls,
        link: OpenFlowLink,
        layout: OpenFlowLayout,
        extended: bool,
        term: int,
        sockets: Sockets | None,
    ) -> Self:
        """A switch that knows of roles then takes no write from a controller with a lower term."""
        await link.shake_hands()
        if (needed := FIRST_BANK + 2 * layout.bank_size) > link.tables:
            cause = f"{link.name} has {link.tables} tables, and the rack file expects {needed}"
            raise ChainfoldError(None, cause, f"write 'tables: {link.tables}' under 'switch'")
        if any(map(wire.is_superseded, (await link.ask(wire.become_master(term))).errors.values())):
            raise Superseded(link.name)
        driver = cls(link, layout, extended, sockets)
        driver._first_repairs = (await driver._safeguards.start(extended)).repairs
        return driver

    async def ping(self) -> Findings:
        repairs, hazards = await self._safeguards.inspect(self._extended)
        earlier, self._first_repairs = self._first_repairs, []
        return Findings(earlier + repairs, hazards)

    async def ports(self, counted: Collection[int]) -> Ports:
        described, _ = await self._link.ask(wire.ports_request())
        counters = (await self._link.ask(wire.port_counters_request())).replies if counted else []
        try:
            links = dict(pair for reply in described for pair in stats.links(reply.body))
            counts = dict(pair for reply in counters for pair in stats.frames_received(reply.body))
        except struct.error:
            cause = f"{self._link.name} does not list its ports"
            raise ChainfoldError(None, cause, "check its log") from None
        down = frozenset(port for port, is_up in links.items() if not is_up)
        lag_s = 1 if self._safeguards.is_open_vswitch else _COUNTER_LAG_S
        return Ports(down, counts, lag_s, frozenset(links))

    async def await_cache_round(self) -> None:
        await self._safeguards.await_cache_round()

    async def settle(self) -> None:
        await self._safeguards.settle()

    async def push_pipeline(self) -> None:
        await self._link.ask(wire.barrier(), [wire.clear_table(wire.ALL_TABLES)])

    async def read(self) -> dict[Key, Reading]:
        found = await self._safeguards.set_apart(await self._read_all())
        self._entry_rows = {key: row.does for key, row in found.items() if key[0] == ENTRY}
        return found

    async def _read_all(self) -> dict[Key, Reading]:
        replies, _ = await self._link.ask(wire.flows_request())
        try:
            if replies:
                return await asyncio.to_thread(
                    lambda: dict(r for m in replies for r in stats.flows(m.body))
                )
        except (struct.error, IndexError):
            pass
        raise ChainfoldError(None, f"{self._link.name} does not list its flows", "check its log")

    async def write(self, changes: Changes, held: Container[Key]) -> None:
        live = any(self._is_reached(key, self._entry_rows) for key in changes)
        errors = await self._safeguards.write([*map(_message, changes.items())], live)
        for place, error in errors.items():
            if wire.is_superseded(error):
                raise Superseded(self._link.name)
            key = list(changes)[min(place, len(changes) - 1)]
            raise Refused(key, wire.error_text(error), wire.is_table_full(error))
        for key, does in changes.items():
            if key[0] == ENTRY and does:
                self._entry_rows[key] = does
            else:
                self._entry_rows.pop(key, None)

    async def sizes(self, wanted: Rows) -> dict[Any, int]:
        needs: dict[int, tuple[set[str], set[Does]]] = {}
        for (table, _, match), does in wanted.items():
            names, doings = needs.setdefault(table, (set(), set()))
            names.update([part[0] for part in match])
            doings.add(does)
        replies, _ = await self._link.ask(wire.table_features_request())
        tables = dict(item for reply in replies for item in stats.features(reply.body, set(needs)))
        for table, (names, doings) in needs.items() if tables else ():
            has = tables.get(table, stats.Features(0, 0, frozenset()))
            for apply, clear, write, metadata, goto in doings:
                names.update(
                    [a[0] for a in apply + write], ["clear"] * clear, ["goto"] * bool(goto)
                )
                names.update(["writable metadata"] * bool(metadata and metadata[1] & ~has.metadata))
            if lacking := sorted(names - has.abilities):
                cause = f"table {table} of {self._link.name} lacks {', '.join(lacking)}"
                raise ChainfoldError(None, cause, "use a target that it can run")
        return {table: has.size for table, has in tables.items()}


def _message(change: tuple[Key, Does | None]) -> Any:
    (table, priority, match), does = change
    if match and match[0][0] == stats.RAW:
        return wire.delete_raw_flow(table, priority, match[0][1])
    return wire.add_flow(flow_of(*change)) if does else wire.delete_flow(flow_of(*change))
