"""Blocked prefixes. The switch drops what comes from them or goes to them, whatever the chain says.

The journal says what should be. An edit changes it, and then writes the prefixes concerned as the journal
has them at that moment. So edits may overtake one another, and one block never waits for a long list.
"""

import asyncio
import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, counted
from chainfold.common.prefixes import Prefix, prefix_text
from chainfold.controller.errors import BadRequest, Conflict
from chainfold.controller.rack.filters.ledger import Ledger
from chainfold.controller.rack.filters.protection import Protection
from chainfold.controller.rack.filters.searching import named
from chainfold.controller.rack.model import Tenant
from chainfold.controller.rack.prefix_room import require_room
from chainfold.controller.store.journal import Journal
from chainfold.controller.switch.driver import Refused
from chainfold.synthesizer.backends.runtime import PrefixTable

FOREVER = math.inf
_EVERYTHING: Prefix = 0
_AT_ONCE = 1000  # Prefixes in a write, which another block may have to wait for.
_GRACE_S = 0.5  # A block's time is counted from its request, and it takes a moment to hold.


class Blocked(NamedTuple):
    added: int
    extended: int
    unchanged: int  # They were already blocked for at least as long.


class Blocks:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._rack = ledger.rack
        self._editing = asyncio.Lock()
        # The chain of each table that frames may meet. A chain has two while it moves to other slots.
        self._tables: dict[PrefixTable, int] = {}
        # For a table that has been filled: its chain, and the copy of the switch's that was filled.
        self._filled: dict[PrefixTable, tuple[int, Mapping[Prefix, int]]] = {}
        self._protections: dict[int, Protection] = {}
        self._suspended: dict[int, dict[Prefix, str]] = {}
        self._next_deadline = -math.inf  # None is earlier.
        # For each request that is being written: its chain, and the edits that would take it back.
        self._undos: dict[object, tuple[int, dict[Prefix, float | None]]] = {}

    def _journal(self, chain: int) -> Journal[Prefix, float]:
        return self._ledger.journals.get(chain, "blocks")

    def deadlines(self, chain: int) -> Mapping[Prefix, float]:
        """When each block ends, on the rack's clock."""
        return self._journal(chain).entries

    def suspended(self, chain: int) -> dict[Prefix, str]:
        """The blocks that overlap something which has since become protected, and what that is."""
        deadlines = self.deadlines(chain)
        return {p: what for p, what in self._suspended.get(chain, {}).items() if p in deadlines}

    async def block(
        self, tenant: Tenant, prefixes: Collection[Prefix], seconds: float | None
    ) -> Blocked:
        """Returns once they are stored and in effect. No block is made shorter."""
        chain = tenant.program.chain
        with self._ledger.refusing(tenant, "block", "a block"):
            self._check_allowed(tenant, prefixes)
            await self._follow_protection(tenant)
            await self._rack.switch().driver.collect_counts()
            async with self._editing:
                held = self.deadlines(chain)
                deadline = self._rack.clock.now() + seconds if seconds else FOREVER
                edits = {p: deadline for p in prefixes if held.get(p, -math.inf) < deadline}
                before = {prefix: held.get(prefix) for prefix in edits}
                added = sum(old is None for old in before.values())
                await self._check_room(tenant, added)
                await self._journal(chain).edit(edits)
                self._next_deadline = min(self._next_deadline, deadline)
                # Something may have become protected while they were being stored.
                self._suspended[chain] |= self._protections[chain].against_blocks(edits)
            await self._enforce(chain, list(prefixes), before)
        if edits:
            lasting = f" for {seconds:,.0f} s" if seconds else ""
            self._rack.note(f"{tenant.name} blocks {named(edits)}{lasting}")
        return Blocked(added, len(edits) - added, len(prefixes) - len(edits))

    async def unblock(self, tenant: Tenant, prefixes: Collection[Prefix]) -> int:
        """Returns how many of them were blocked."""
        chain = tenant.program.chain
        with self._ledger.refusing(tenant, "block", "the end of a block"):
            await self._follow_protection(tenant)
            async with self._editing:
                held = self.deadlines(chain)
                before = {prefix: held[prefix] for prefix in prefixes if prefix in held}
                await self._journal(chain).edit(dict.fromkeys(before))
            await self._enforce(chain, list(prefixes), before)
        if before:
            self._rack.note(f"{tenant.name} no longer blocks {named(before)}")
        return len(before)

    def _check_allowed(self, tenant: Tenant, prefixes: Collection[Prefix]) -> None:
        if _EVERYTHING in prefixes:
            cause = "a block of 0.0.0.0/0 would drop all of the chain's IPv4"
            raise BadRequest(None, cause, "name a longer prefix, or use `chainfold delete`")
        for prefix, what in self._ledger.protection(tenant).against_blocks(prefixes).items():
            cause = f"a block of {prefix_text(prefix)} would cut off {what}"
            raise Conflict(None, cause, "nothing was blocked; name prefixes that leave it out")

    async def _check_room(self, tenant: Tenant, added: int) -> None:
        prefixes = self._rack.switch().prefixes
        await prefixes.held(tenant.allocation.blocks_table)  # So that `size` knows.
        chains = list(self._tables.values())
        promised = sum(len(self.deadlines(chain)) for chain in chains)
        unwritten = max(0, promised - prefixes.size("blocks"))
        copies = chains.count(tenant.program.chain)
        await require_room(self._rack, "blocks", added * copies, unwritten)

    async def _enforce(
        self, chain: int, prefixes: Sequence[Prefix], before: Mapping[Prefix, float | None]
    ) -> None:
        """Puts stored edits into effect, or else takes them back.

        A prefix that a later request names is no longer taken back, since that one relies on it.
        """
        for own, earlier in self._undos.values():
            for prefix in earlier.keys() & prefixes if own == chain else ():
                del earlier[prefix]
        request, undo = object(), dict(before)
        self._undos[request] = chain, undo
        try:
            await self._write(chain, prefixes)
            await self._rack.switch().driver.settle()
        except ChainfoldError as error:
            async with self._editing:
                await self._journal(chain).edit(undo, force=True)
                self._next_deadline = -math.inf
            with suppress(ChainfoldError):  # A repair has been asked for.
                await self._write(chain, prefixes)
            if isinstance(error, Refused):
                remedy = "nothing was changed; unblock some prefixes, or join them"
                raise Conflict(None, error.cause, remedy) from None
            raise
        finally:
            del self._undos[request]

    async def _write(self, chain: int, prefixes: Sequence[Prefix]) -> None:
        for table in [table for table, own in self._tables.items() if own == chain]:
            await self._write_table(table, chain, prefixes)

    async def _write_table(
        self, table: PrefixTable, chain: int, prefixes: Sequence[Prefix]
    ) -> None:
        try:
            for start in range(0, len(prefixes), _AT_ONCE):
                if self._tables.get(table) != chain:
                    return
                held, suspended = self.deadlines(chain), self._suspended.get(chain, {})
                some = prefixes[start : start + _AT_ONCE]
                # Writes are made in the order in which they are asked for, so the latest value wins.
                edits = {p: int(p in held and p not in suspended) for p in some}
                await self._rack.switch().prefixes.write(table, edits)
        except ChainfoldError:
            if self._filled.pop(table, None):
                self._rack.dirty.set()
            raise

    async def _follow_protection(self, tenant: Tenant) -> None:
        """Notes the tenant's table, and suspends or resumes blocks if other things are protected now."""
        self._rack.switch()  # It raises while the switch is away.
        chain, protection = tenant.program.chain, self._ledger.protection(tenant)
        self._tables[tenant.allocation.blocks_table] = chain
        if self._protections.get(chain) != protection:
            before, now = self.suspended(chain), protection.against_blocks(self.deadlines(chain))
            self._protections[chain], self._suspended[chain] = protection, now
            await self._write(chain, list(before.keys() ^ now.keys()))

    async def check(self, tenant: Tenant) -> list[str]:
        """Raises unless the switch has room for the blocks of a new version. Returns warnings."""
        deadlines = self.deadlines(tenant.program.chain)
        if deadlines and tenant.allocation.blocks_table not in self._tables:
            await require_room(self._rack, "blocks", len(deadlines))
        cutting = self._ledger.protection(tenant).against_blocks(deadlines) if deadlines else {}
        return [_suspension(tenant.name, cutting)] if cutting else []

    async def prepare(self, tenant: Tenant) -> None:
        await self._follow_protection(tenant)
        chain, table = tenant.program.chain, tenant.allocation.blocks_table
        held = await self._rack.switch().prefixes.held(table)
        filled_for, filled = self._filled.get(table, (None, None))
        if filled_for != chain or filled is not held:
            sound = {prefix for prefix, value in held.items() if value == 1}
            wanted = self.deadlines(chain).keys() - self._suspended[chain].keys()
            # Removals come first, since they may make the room.
            await self._write_table(table, chain, [*(held.keys() - wanted), *(wanted - sound)])
            self._filled[table] = chain, held

    async def tidy(self, live: Sequence[Tenant]) -> None:
        self._tables = {tenant.allocation.blocks_table: tenant.program.chain for tenant in live}
        self._filled = {table: own for table, own in self._filled.items() if table in self._tables}
        await self._rack.switch().prefixes.keep_only("blocks", self._tables)

    def problem(self, tenant: Tenant) -> str | None:
        suspended = self.suspended(tenant.program.chain)
        return _suspension(tenant.name, suspended) if suspended else None

    async def expire(self, live: Sequence[Tenant]) -> None:
        """A block ends even while the store or the switch fails. They are put right later."""
        now = self._rack.clock.now() - _GRACE_S
        self._rack.state_manager.has_other_deadlines = self._next_deadline < FOREVER
        if now < self._next_deadline:
            return
        ended: dict[Tenant, list[Prefix]] = {}
        async with self._editing:
            self._next_deadline = FOREVER
            for tenant in live:
                journal = self._journal(tenant.program.chain)
                ended[tenant] = [prefix for prefix, end in journal.entries.items() if end <= now]
                await journal.edit(dict.fromkeys(ended[tenant]), force=True)
                self._next_deadline = min([self._next_deadline, *journal.entries.values()])
        for tenant, prefixes in ended.items():
            if prefixes:
                self._rack.note(f"{tenant.name}'s block of {named(prefixes)} has expired")
                with suppress(ChainfoldError):  # A repair has been asked for.
                    await self._write(tenant.program.chain, prefixes)


def _suspension(name: str, suspended: Mapping[Prefix, str]) -> str:
    prefix, what = min(suspended.items())
    others = len(suspended) - 1
    more = f", like {counted(others, 'other')}" if others else ""
    return (
        f"{name}'s block of {prefix_text(prefix)} is suspended{more}, since it would cut off {what}"
    )
