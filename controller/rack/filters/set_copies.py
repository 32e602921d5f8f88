"""The copies of one chain's address sets that the rewriters and the switch hold.

There is a copy for each `set_space` in use. A version that lists other members takes the other space, so
that the running version's rules never meet them.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import Prefix
from chainfold.controller.rack.filters import set_bits
from chainfold.controller.rack.model import Rack, Tenant
from chainfold.controller.rewriter.tables import RewriterTable
from chainfold.synthesizer.backends.rewriter.linking import set_table_name
from chainfold.synthesizer.backends.runtime import PrefixKind, PrefixTable


class _Copy(NamedTuple):
    declared: tuple[Prefix, ...]  # The listed members, as the build has them.
    listed: frozenset[Prefix]
    table: RewriterTable


def switch_tables(tenant: Tenant) -> dict[PrefixTable, tuple[str, ...]]:
    """The version's tables in the switch, with the names of their sets."""
    pairs = zip(tenant.allocation.set_tables, tenant.build.sets, strict=True)
    return {table: names for table, names in pairs if names}


class SetCopies:
    """Hold `lock` for any method that changes something."""

    def __init__(self, rack: Rack, chain: int, added: Callable[[str], Collection[Prefix]]) -> None:
        """`added` gives a set's members other than the listed ones."""
        self.lock = asyncio.Lock()
        self.in_switch: dict[PrefixTable, tuple[int, tuple[str, ...]]] = {}  # A space, and names.
        self._rack = rack
        self._chain = chain
        self._added = added
        self._copies: dict[tuple[int, str], _Copy] = {}  # By space and name.
        self._filled: dict[PrefixTable, Mapping[Prefix, int]] = {}  # The copy that was filled.

    def knows(self, tenant: Tenant) -> bool:
        space = tenant.allocation.set_space
        tables = {table: (space, names) for table, names in switch_tables(tenant).items()}
        return tables.items() <= self.in_switch.items() and all(
            (space, name) in self._copies and self._copies[space, name].declared == listed
            for name, listed in tenant.build.listed.items()
        )

    async def learn(self, tenant: Tenant) -> None:
        """Makes the version's copies. No device has them yet."""
        if self.knows(tenant):
            return
        space = tenant.allocation.set_space
        for name, listed in tenant.build.listed.items():
            if (space, name) not in self._copies or self._copies[space, name].declared != listed:
                table = RewriterTable(self._chain, set_table_name(name, space))
                await table.edit((), dict.fromkeys([*listed, *self._added(name)], 1))
                self._copies[space, name] = _Copy(listed, frozenset(listed), table)
        for in_switch, names in switch_tables(tenant).items():
            self.in_switch[in_switch] = space, names
            self._filled.pop(in_switch, None)

    def has_others(self, tenant: Tenant) -> bool:
        own = len(tenant.build.listed), len(switch_tables(tenant))
        return (len(self._copies), len(self.in_switch)) != own

    def keep_only(self, tenant: Tenant) -> None:
        space, names, tables = (
            tenant.allocation.set_space,
            tenant.build.listed,
            switch_tables(tenant),
        )
        self._copies = {
            k: own for k, own in self._copies.items() if k[0] == space and k[1] in names
        }
        self.in_switch = {table: own for table, own in self.in_switch.items() if table in tables}
        self._filled = {table: own for table, own in self._filled.items() if table in tables}

    async def equip(self) -> None:
        """Gives the sets to each rewriter that lacks them. It needs no lock."""
        for copy in list(self._copies.values()):
            await copy.table.equip(self._rack.servers.values())

    async def is_filled(self, table: PrefixTable) -> bool:
        return self._filled.get(table) is await self._rack.switch().prefixes.held(table)

    async def fill(self, table: PrefixTable, span: Prefix = 0) -> None:
        """Makes a table of the switch right. If it was right before, only `span` has changed."""
        prefixes, (space, names) = self._rack.switch().prefixes, self.in_switch[table]
        held = await prefixes.held(table)
        if self._filled.pop(table, None) is not held:
            span = 0
        sets = [self._copies[space, name].table.entries for name in names]
        await prefixes.write(table, await asyncio.to_thread(set_bits.edits_for, sets, held, span))
        self._filled[table] = held

    async def room_needed(self, name: str, prefixes: Collection[Prefix]) -> Counter[PrefixKind]:
        needed = Counter[PrefixKind]()
        for table, (_, names) in self.in_switch.items():
            if name in names:
                held = await self._rack.switch().prefixes.held(table)
                needed[table.kind] += sum(prefix not in held for prefix in prefixes)
        return needed

    def require_on_owners(self, name: str) -> None:
        """Raises unless each rewriter that has shards holds the set as it is now."""
        for server in self._rack.owners:
            for (_, own), copy in self._copies.items():
                if own == name and not ((link := server.link) and copy.table.is_on(link)):
                    raise server.trouble()

    async def follow(self, name: str, prefixes: Collection[Prefix]) -> None:
        """Brings the devices up to date, after these prefixes may have joined the set or left it."""
        for (space, own), copy in self._copies.items():
            if own == name:
                await self._edit(space, name, self._edits(name, copy, prefixes))

    async def _edit(self, space: int, name: str, edits: dict[Prefix, int]) -> None:
        """Several tables cannot change at one instant. All of them gain before any loses, so a packet
        that both the old and the new contents would catch is caught throughout."""
        servers, table = self._rack.servers.values(), self._copies[space, name].table
        tables = [t for t, (own, names) in self.in_switch.items() if own == space and name in names]
        steps = [edits]
        if tables:
            steps = [{p: n for p, n in edits.items() if n == value} for value in (1, 0)]
        for step in filter(None, steps):
            await table.edit(servers, step)
            await table.equip(servers)
            for in_switch in tables:
                await self.fill(in_switch, set_bits.span_of(step))
            if tables:
                await self._rack.switch().driver.settle()

    async def recover(self, name: str, prefixes: Collection[Prefix]) -> None:
        """As `follow`, after that has failed. What the switch does not take is left to a repair."""
        for (_, own), copy in self._copies.items():
            if own == name and (edits := self._edits(name, copy, prefixes)):
                await copy.table.edit(self._rack.servers.values(), edits)
                self._filled.clear()
        try:
            for table in self.in_switch.keys() - self._filled.keys():
                await self.fill(table)
            await self._rack.switch().driver.settle()
        except ChainfoldError:
            self._rack.dirty.set()

    def _edits(self, name: str, copy: _Copy, prefixes: Collection[Prefix]) -> dict[Prefix, int]:
        added, held = self._added(name), copy.table.entries
        wanted = {prefix: int(prefix in added or prefix in copy.listed) for prefix in prefixes}
        return {prefix: value for prefix, value in wanted.items() if held.get(prefix, 0) != value}
