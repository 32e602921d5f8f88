"""Finds room in the switch for a new version of a chain, or says why there is none."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from chainfold.controller.build.build import Build
from chainfold.controller.errors import Conflict
from chainfold.controller.rack import quotas
from chainfold.controller.rack.model import Rack, Tenant, uses_rewriters
from chainfold.controller.rack.prefix_room import prefix_entries
from chainfold.controller.store.state import Attachment, Deployment, Version
from chainfold.controller.switch.updates import room_in_place
from chainfold.synthesizer.backends.entries import Entries
from chainfold.synthesizer.backends.rack import SLOTS


class NoRoom(Conflict):
    """The switch's tables cannot take the chain."""


def _slots(
    rack: Rack, old: Deployment | None, ports: Sequence[Attachment]
) -> tuple[int, int, tuple[int, ...]]:
    """Returns a base, a size and each port's slot. A port keeps its slot, since flows record it."""
    if old:
        kept = dict(zip(old.version.ports, old.slots, strict=True))
        free = [n for n in range(old.base, min(SLOTS, old.base + old.size)) if n not in old.slots]
        if len(set(ports) - kept.keys()) <= len(free):
            slots = tuple(kept[at] if at in kept else free.pop(0) for at in ports)
            return old.base, old.size, slots
    size = 1 << (len(ports) - 1).bit_length()
    taken = [(chain.live.base, chain.live.size) for chain in rack.state.chains.values()]
    for base in range(0, SLOTS - len(ports) + 1, size):
        if all(base + size <= start or start + count <= base for start, count in taken):
            return base, size, tuple(range(base, base + len(ports)))
    raise Conflict(None, f"the rack has no room for {len(ports)} more ports", "delete a chain")


def _by_table(build: Build) -> dict[Any, Entries]:
    tables: dict[Any, Entries] = {}
    for key, instructions, _ in build.entries:
        tables.setdefault(key.table, {})[key] = instructions
    return tables


def beside(rack: Rack, old: Deployment, version: Version) -> Deployment:
    """In the bank and the generation that the running version does not use."""
    has_same_sets = rack.build_at(old).has_sets_of(rack.builds[version.build])
    set_space = old.set_space if has_same_sets else 1 - old.set_space
    slots = _slots(rack, old, version.ports)
    return Deployment(version, *slots, 1 - old.bank, 1 - old.generation, set_space)


def place(rack: Rack, name: str, version: Version) -> tuple[Deployment, dict[Any, int] | None]:
    """Returns where a version goes and, if it is changed in place, the room that each table needs.

    A change in place is safe if a packet meets only one thing that changes: one list in the switch,
    or else its tag.
    """
    old = chain.live if (chain := rack.state.chains.get(name)) else None
    base, size, slots = _slots(rack, old, version.ports)
    if not old:
        return Deployment(version, base, size, slots, 0, 0), None
    before, after = rack.build_at(old), rack.builds[version.build]
    if before.is_outline or before.bank_size != after.bank_size or not before.has_sets_of(after):
        return beside(rack, old, version), None
    if (old.slots, old.version.ports, before.tables) == (slots, version.ports, after.tables):
        one, other = _by_table(before), _by_table(after)
        changed = [(table, kind) for table, _, kind in after.tables if one[table] != other[table]]
        if not changed:
            return replace(old, version=version, generation=1 - old.generation), {}
        (table, kind), *more = changed
        one_list = not more and kind in ("acl", "route") and before.tagged == after.tagged
        # A frame on a ring must come back to the same program.
        is_safe = one_list and not after.ring_ports
        if is_safe and (room := room_in_place(one[table], other[table])) is not None:
            return replace(old, version=version), {table: room}
    return beside(rack, old, version), None


def _entries_of(rack: Rack, tenant: Tenant) -> Entries:
    layout = rack.switch().layout
    return layout.rules(tenant.build, tenant.allocation) | layout.shard_entries(
        tenant.build, tenant.allocation, rack.wiring
    )


def _check_banks_apart(rack: Rack, old: Tenant, new: Tenant) -> None:
    """After a change of `switch.tables`, the idle bank may begin or end within the running one."""
    if old.build.bank_size != new.build.bank_size:
        tables_of = rack.switch().layout.bank_tables
        if tables_of(rack.held_for(old)) & tables_of(_entries_of(rack, new)):
            cause = "with the new number of 'tables', the chain needs some that it is running in"
            raise NoRoom(None, cause, "nothing was changed; put that number back")


async def check_room(
    rack: Rack, tenant: Tenant, in_place: dict[Any, int] | None, evicting: bool = False
) -> None:
    """With `evicting`, the chain's running version will be taken out of the switch first."""
    tables, quota, build = rack.switch(), tenant.version.share, tenant.build
    if quota.entries and len(build.entries) > quota.entries:
        cause = (
            f"the chain needs {len(build.entries):,} entries, and its share is {quota.entries:,}"
        )
        raise Conflict(None, cause, "shorten its rules, or raise --entries")
    await quotas.check_flows(rack, tenant)
    entries = _entries_of(rack, tenant) | tables.layout.ingress_entries(tenant.allocation)
    tables.sizes = await tables.driver.sizes(entries)
    counts = tables.counts()
    old = next((t for t in rack.live if t.name == tenant.name), None)
    freed = rack.held_for(old) if old and evicting else set()
    counts.subtract(key.table for key in freed)
    staying = None if evicting else old
    if staying:
        _check_banks_apart(rack, staying, tenant)
    placed = {t: tables.layout.table_at(t, tenant.allocation) for t, _, _ in build.tables}
    if in_place is None:
        needs = Counter(key.table for key in entries if key not in tables.held or key in freed)
    else:
        needs = Counter({placed[table]: room for table, room in in_place.items()})
    where, remedy = "", "nothing was changed; shorten the rules"
    if staying and in_place is None:
        where, remedy = "beside the running chain ", f"{remedy}, or change one list at a time"

    def require(what: str, needed: int, left: int) -> None:
        if needed > left:
            cause = (
                f"{what} has room {where}for {max(0, left):,} more entries, and needs {needed:,}"
            )
            raise NoRoom(None, cause, remedy)

    taken = counts + quotas.reserved_by_table(rack, tenant.name)
    names = {placed[table]: name for table, name, _ in build.tables}
    for table, needed in needs.items():
        if (size := tables.sizes.get(table)) is not None:
            require(f"table {names.get(table, table)}", needed, size - taken[table])
    if tables.most_entries:
        held = len(staying.build.entries) if staying else 0
        left = tables.most_entries - counts.total() - quotas.reserved_entries(rack, tenant.name)
        left -= prefix_entries(rack)
        require("the switch", max(needs.total(), (quota.entries or 0) - held), left)
    if staying:
        taken -= Counter(key.table for key in rack.held_for(staying))
    quotas.check_entries(rack, tenant, taken)


def check_rewriters(rack: Rack, build: Build) -> None:
    for server in rack.owners:
        if not server.link:
            cause = f"{server.name} has shards and does not answer"
            raise Conflict(None, cause, "nothing was changed; check that it runs")
    if (
        None in rack.state.owners
        and uses_rewriters(build)
        and (build.state_tables or build.connection_tables)
    ):
        cause = "the chain keeps state, and the rack has no rewriter in service"
        raise Conflict(None, cause, "start one")
