"""Installs a program on an OpenFlow 1.3 switch."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

from chainfold.common.errors import ChainfoldError
from chainfold.controller.openflow import encode as wire
from chainfold.controller.openflow.connection import OpenFlowLink
from chainfold.controller.openflow.ovs_sockets import Sockets
from chainfold.controller.openflow.safeguards import Safeguards
from chainfold.synthesizer.backends.openflow.flows import Flow
from chainfold.synthesizer.backends.openflow.pipeline import ENTRY, FIRST_BANK, RETURN, Pipeline
from chainfold.synthesizer.driver import Compiled
from chainfold.synthesizer.ir.plan import Node

BATCH = 1000  # Messages between barriers. Their errors always fit in the socket's buffers.


class OpenFlowSwitch:
    def __init__(self, link: OpenFlowLink, sockets: Sockets | None) -> None:
        self.name = link.name
        self._link = link
        self._safeguards = Safeguards(link, sockets)
        self._outside_banks: set[Flow] = set()  # What the last program put there, without actions.

    @classmethod
    async def open(cls, link: OpenFlowLink, sockets: Sockets | None) -> Self:
        """On a fresh connection. When it returns, the switch forwards by its tables as they are."""
        await link.shake_hands()
        switch = cls(link, sockets)
        for hazard in (await switch._safeguards.start()).hazards:
            raise hazard
        await switch._safeguards.settle()
        return switch

    async def install(self, compiled: Compiled) -> None:
        """Fill the program's bank, then switch to it. Alternate the banks to lose nothing.

        If the switch refuses an entry, the bank is emptied again and traffic goes on as before.
        """
        pipeline = compiled.pipeline
        assert isinstance(pipeline, Pipeline)
        if (needed := FIRST_BANK + 2 * len(pipeline.bank)) > (tables := self._link.tables):
            cause = (
                f"the program is too large for {self.name}: it needs {needed} tables, not {tables}"
            )
            raise ChainfoldError(None, cause, f"compile with --max-tables {tables}")
        for hazard in (await self._safeguards.inspect(pipeline.extended)).hazards:
            raise hazard
        entry = [flow for flow in pipeline.flows if flow.table == ENTRY]
        banks = range(FIRST_BANK, FIRST_BANK + 2 * len(pipeline.bank))
        other = [table for table in banks if table not in pipeline.bank]
        # The other bank is live already, or is empty and drops. Half a program never runs.
        await self._add([replace(entry[-1], goto=other[0])], pipeline)
        await self._clear(pipeline.bank)
        try:
            await self._add(
                [flow for flow in pipeline.flows if flow.table in pipeline.bank], pipeline
            )
            await self._add([flow for flow in pipeline.flows if flow.table == RETURN], pipeline)
            await self._add(entry[:-1], pipeline)
            await self._add(entry[-1:], pipeline)  # The goto that chooses the bank.
        except ChainfoldError:
            await self._clear(pipeline.bank)
            raise
        await self._clear(other)
        wanted = {
            Flow(f.table, f.priority, f.match) for f in pipeline.flows if f.table < FIRST_BANK
        }
        await self._write(map(wire.delete_flow, self._outside_banks - wanted))
        self._outside_banks = wanted
        await self._safeguards.settle()

    async def shortcut(self, compiled: Compiled, leaf: Node, mac: int | None) -> None:
        pipeline = compiled.pipeline
        assert isinstance(pipeline, Pipeline)
        if mac is not None:
            await self._add(pipeline.shortcut(leaf, mac), pipeline)
        else:
            await self._write(map(wire.delete_flow, pipeline.shortcut(leaf, 0)))
        await self._safeguards.settle()

    async def table_packets(self, compiled: Compiled) -> dict[str, int]:
        return {
            table.name: wire.packet_count(
                (await self._link.ask(wire.totals_request(table.id))).replies[0]
            )
            for table in compiled.tables
        }

    async def _write(self, messages: Iterable[Any]) -> dict[int, wire.Message]:
        return await self._safeguards.write(list(messages), live=True)

    async def _clear(self, tables: Iterable[int]) -> None:
        await self._write(wire.clear_table(t) for t in tables if t < self._link.tables)

    async def _add(self, flows: Sequence[Flow], pipeline: Pipeline) -> None:
        for start in range(0, len(flows), BATCH):
            sent = flows[start : start + BATCH]
            errors = await self._write(map(wire.add_flow, sent))
            for place, error in errors.items():
                flow = sent[min(place, len(sent) - 1)]
                table = next(table for table in pipeline.tables if table.id == flow.table)
                if wire.is_table_full(error):
                    room = f"table {table.name} does not hold {table.entries:,} entries"
                    cause = f"the program is too large for {self.name}: {room}"
                else:
                    cause = f"{self.name} refused an entry of table {table.name} with {wire.error_text(error)}: {flow}"
                raise ChainfoldError(
                    flow.place,
                    cause,
                    "nothing was changed; shorten the chain's rules, or use another target",
                )
