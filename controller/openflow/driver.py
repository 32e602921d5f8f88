"""A rack's OpenFlow switch."""

import struct
from collections import defaultdict
from collections.abc import Collection, Container, Iterator
from typing import Any, Self

from chainfold.common.errors import ChainfoldError
from chainfold.controller.openflow import decode
from chainfold.controller.openflow import encode as wire
from chainfold.controller.openflow.census import Census
from chainfold.controller.openflow.connection import OpenFlowLink
from chainfold.controller.openflow.ovs_sockets import Sockets
from chainfold.controller.openflow.prefixes import OpenFlowPrefixes
from chainfold.controller.openflow.safeguards import Safeguards, raise_for
from chainfold.controller.switch.driver import (
    Inspection,
    NoPrefixes,
    Ports,
    PrefixDriver,
    Reading,
    Superseded,
)
from chainfold.synthesizer.backends.entries import Changes, Entries, Key
from chainfold.synthesizer.backends.layout import Layout
from chainfold.synthesizer.backends.openflow.banks import BankedLayout
from chainfold.synthesizer.backends.openflow.errands import metadata_of
from chainfold.synthesizer.backends.openflow.flows import (
    ENTRY,
    FIRST_BANK,
    GROUPS,
    FlowInstructions,
)
from chainfold.synthesizer.backends.openflow.layout import OpenFlowLayout

_COUNTER_LAG_S = 5  # A hardware switch may copy its chip's counters only every few seconds.


class OpenFlowDriver:
    needs_pipeline = False

    def __init__(self, link: OpenFlowLink, layout: BankedLayout, safeguards: Safeguards) -> None:
        self.layout: Layout = layout
        self._census = Census(link)
        self.prefixes: PrefixDriver = NoPrefixes()
        if isinstance(layout, OpenFlowLayout):
            self.prefixes = OpenFlowPrefixes(link, layout, safeguards, self._census)
        self._is_reached = layout.is_reached
        self._link = link
        self._safeguards = safeguards
        self._entry_table: Entries = {}  # What table 0 holds.

    @classmethod
    async def open(
        cls,
        link: OpenFlowLink,
        layout: BankedLayout,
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
        safeguards = Safeguards(link, extended, sockets)
        await safeguards.start()
        return cls(link, layout, safeguards)

    async def ping(self) -> Inspection:
        return await self._safeguards.inspect()

    async def ports(self, counted: Collection[int]) -> Ports:
        described, _ = await self._link.ask(wire.ports_request())
        counters = (await self._link.ask(wire.port_counters_request())).replies if counted else []
        try:
            links = dict(pair for reply in described for pair in decode.links(reply.body))
            counts = dict(pair for reply in counters for pair in decode.frames_received(reply.body))
        except struct.error:
            cause = f"{self._link.name} does not list its ports"
            raise ChainfoldError(None, cause, "check its log") from None
        down = frozenset(port for port, is_up in links.items() if not is_up)
        lag_s = 1 if self._safeguards.is_open_vswitch else _COUNTER_LAG_S
        return Ports(down, counts, lag_s, frozenset(links))

    async def await_cache_round(self) -> None:
        await self._safeguards.await_cache_round()

    async def collect_counts(self) -> None:
        await self._safeguards.collect_counts()

    async def settle(self) -> None:
        await self._safeguards.settle()

    async def push_pipeline(self) -> None:
        """An OpenFlow switch has no P4 program."""

    async def read(self) -> dict[Key, Reading]:
        found = await self._safeguards.set_apart(await self._census.read())
        self._entry_table = {
            k: reading.instructions for k, reading in found.items() if self._leads_to_chains(k)
        }
        return found

    def _leads_to_chains(self, key: Key) -> bool:
        return key.table == ENTRY and self.layout.owner(key) == "chains"

    async def write(self, changes: Changes, held: Container[Key]) -> None:
        """Groups and meters are written before the flows, and deleted after them."""
        shared = {key: new for key, new in changes.items() if key.table >= GROUPS}
        await self._safeguards.write_shared({key: new for key, new in shared.items() if new}, held)
        await self._write_flows({key: new for key, new in changes.items() if key not in shared})
        await self._safeguards.write_shared(
            {key: None for key, new in shared.items() if not new}, held
        )

    async def _write_flows(self, changes: Changes) -> None:
        if not changes:
            return
        kinds = {(key.table, metadata_of(key)): key for key in changes}
        live = any(self._is_reached(key, self._entry_table) for key in kinds.values())
        messages = [
            wire.add_flow(k, new) if new else wire.delete_flow(k) for k, new in changes.items()
        ]
        raise_for(await self._safeguards.write(messages, live), list(changes), self._link)
        for key, instructions in changes.items():
            if instructions and self._leads_to_chains(key):
                self._entry_table[key] = instructions
            else:
                self._entry_table.pop(key, None)

    async def sizes(self, wanted: Entries) -> dict[Any, int]:
        fields: dict[int, set[str]] = defaultdict(set)
        used: dict[int, set[FlowInstructions]] = defaultdict(set)
        for (table, _, match), instructions in wanted.items():
            if table < GROUPS:
                fields[table].update([field.name for field in match])
                used[table].add(instructions)
        replies, _ = await self._link.ask(wire.table_features_request())
        tables = dict(item for reply in replies for item in decode.features(reply.body, set(used)))
        if not tables:  # The switch does not describe its tables.
            return {}
        for table, names in fields.items():
            has = tables.get(table, decode.Features(0, 0, frozenset()))
            names.update(name for each in used[table] for name in _needs(each, has.metadata))
            if lacking := sorted(names - has.supported):
                cause = f"table {table} of {self._link.name} lacks {', '.join(lacking)}"
                raise ChainfoldError(None, cause, "use a target that it can run")
        return {table: has.size for table, has in tables.items()}


def _needs(instructions: FlowInstructions, writable_metadata: int) -> Iterator[str]:
    yield from (action.name for action in instructions.apply + instructions.write)
    if instructions.clear:
        yield "clear"
    if instructions.goto:
        yield "goto"
    if instructions.metadata and instructions.metadata[1] & ~writable_metadata:
        yield "writable metadata"
