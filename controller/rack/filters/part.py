"""Keeps every chain's blocks, sets and FlowSpec rules on the devices, as one `RuntimePart`."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from chainfold.common.errors import ChainfoldError
from chainfold.controller.rack.filters.blocks import Blocks
from chainfold.controller.rack.filters.flowspec import FlowSpec
from chainfold.controller.rack.filters.ledger import Ledger
from chainfold.controller.rack.filters.sets import Sets
from chainfold.controller.rack.model import Rack, Tenant
from chainfold.controller.rack.prefix_room import ENTRIES
from chainfold.controller.switch.driver import Refused
from chainfold.synthesizer.backends.runtime import PrefixKind

_TICK_S = 0.25
# Audits are at least 2 s apart, and take at most a fiftieth of the time.
_AUDIT_S, _AUDIT_FACTOR = 2.0, 50
_RETRY_S = 30  # After the switch has refused blocks or rules that it should hold.
_MISSING = "filters missing"


class Filters:
    def __init__(self, rack: Rack) -> None:
        self._rack = rack
        self.ledger = Ledger(rack)
        self.blocks = Blocks(self.ledger)
        self.sets = Sets(self.ledger)
        self.flowspec = FlowSpec(self.ledger)
        self._prepared_at = 0.0

    async def open(self) -> None:
        """Reads what is stored. Call it before any other method."""

        def complain(chain: int, journal: str) -> None:
            for name in (name for name, own in self._rack.state.chains.items() if own.id == chain):
                cause = f"some stored edits of {name}'s {journal} are damaged, and are lost"
                remedy = "make them again, and restart the controller to end this message"
                self._rack.report(f"filters {name} {journal}", ChainfoldError(None, cause, remedy))

        await self.ledger.journals.open(complain)

    async def check(self, tenant: Tenant) -> list[str]:
        """Raises if a new version cannot have the chain's blocks or sets. Returns warnings."""
        if self._rack.switch().driver.needs_pipeline:
            return []  # Its tables cannot be read, and will be emptied.
        return await self.blocks.check(tenant) + await self.sets.check(tenant)

    async def equip(self, tenants: Sequence[Tenant]) -> None:
        for tenant in tenants:
            await self.sets.equip(tenant)

    async def prepare(self, tenants: Sequence[Tenant]) -> None:
        """If blocks no longer fit the switch, a live chain forwards all the same, and is degraded."""
        missing = None
        self._prepared_at = time.monotonic()
        # Whatever removed a chain's entries may have removed these too, and they must be back first.
        for kind in filter(self._rack.switch().prefixes.size, ENTRIES):
            await self._audit_kind(kind)
        for tenant in tenants:
            await self.sets.prepare(tenant)
            try:
                await self.blocks.prepare(tenant)
            except Refused as error:
                if tenant is self._rack.staged:
                    raise
                missing = f"some blocks of {tenant.name} are not in effect: {error.cause}"
        try:
            await self.flowspec.prepare()
        except Refused as error:
            missing = f"some FlowSpec rules are not in effect: {error.cause}"
        self._rack.report(_MISSING, missing)

    async def tidy(self) -> None:
        live = self._rack.live
        self.ledger.journals.keep_only({tenant.program.chain for tenant in live})
        for part in self.blocks, self.sets, self.flowspec:
            await part.tidy(live)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_stored())
            tasks.create_task(self._audit())
            while True:
                await self.blocks.expire(self._rack.live)
                self._watch()
                await asyncio.sleep(_TICK_S)

    def _watch(self) -> None:
        """Says which blocks are suspended, and now and then tries again what the switch has refused."""
        rack = self._rack
        problems = filter(None, map(self.blocks.problem, rack.live))
        rack.report("filters suspended", "; and ".join(problems) or None)
        if _MISSING in rack.problems and time.monotonic() - self._prepared_at > _RETRY_S:
            self._prepared_at = time.monotonic()
            rack.dirty.set()

    async def _keep_stored(self) -> None:
        while True:
            await asyncio.sleep(_TICK_S)
            try:
                await self.ledger.follow_peers(self._rack.live)
                await self.ledger.journals.upkeep()
                self._rack.report("store journals", None)
            except ChainfoldError as error:
                self._rack.report("store journals", error)

    async def _audit(self) -> None:
        rack, took = self._rack, 0.0
        while True:
            await asyncio.sleep(max(_AUDIT_S, _AUDIT_FACTOR * took))
            with suppress(ChainfoldError):  # The supervisor reports a device's trouble.
                await self.sets.equip_all()
                if rack.switch().driver.needs_pipeline:  # The reconciler then prepares nothing.
                    for tenant in rack.live:
                        await self.blocks.prepare(tenant)
                for kind in ENTRIES:
                    prefixes, start = rack.switch().prefixes, time.monotonic()
                    written = prefixes.written
                    await self._audit_kind(kind)
                    has_waited = prefixes.written != written
                    if kind == "blocks" and not has_waited:
                        took = min(1.0, time.monotonic() - start)

    async def _audit_kind(self, kind: PrefixKind) -> None:
        rack = self._rack
        if not await rack.switch().prefixes.audit(kind):
            what = kind.replace("_", " ")
            rack.note(f"the switch's {what} were not as they had been left; repairing")
            rack.repairs += 1
            rack.dirty.set()
