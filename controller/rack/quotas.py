"""How much room is left once each chain's quota of flows and of entries is set aside.

The rewriters enforce a quota of flows. This only checks that a quota can be honoured when it is given.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from chainfold.controller.build.build import Build
from chainfold.controller.errors import Conflict
from chainfold.controller.rack.model import Rack, Tenant
from chainfold.controller.rewriter.client import RewriterState
from chainfold.controller.store.state import Quota

# A core's stores, which have the same size, in the order in which a rewriter reports them.
_FLOWS, _RECORDS, _CONNECTIONS = _STORES = range(3)


def _quota_of(rack: Rack, name: str) -> Quota:
    chain = rack.state.chains.get(name)
    return chain.live.version.share if chain else Quota()


def _free_on_cores(
    rack: Rack, state: RewriterState, excluding: str, stores: Sequence[int]
) -> Iterator[int]:
    # A rewriter of an earlier release does not say what each chain holds, or has no connections.
    held = {p["name"]: p["held"] for p in state["programs"] if p["active"] and "held" in p}
    for number, core in enumerate(state["cores"]):
        in_use = core["flows"] - core["mappings"], core["records"], core.get("connections", 0)
        for store in stores:
            free = state["room"] - (in_use[store] if held else 0)
            for name in rack.state.chains:
                own = [*held[name][number], 0][store] if name in held else 0
                if name == excluding:
                    free += own
                else:
                    free -= max(0, (_quota_of(rack, name).flows or 0) - own)
            yield max(0, free)


def free_flows(rack: Rack, excluding: str = "", stores: Sequence[int] = _STORES) -> int | None:
    """The room on the fullest core that no chain holds or has reserved, `excluding` one."""
    states = (link.last for link in rack.links.values() if link.last)
    return min(
        (free for state in states for free in _free_on_cores(rack, state, excluding, stores)),
        default=None,
    )


def _stores_of(build: Build) -> list[int]:
    stores = [_RECORDS] if build.pools else []
    if not build.pools or build.state_tables > len(build.pools):
        stores.append(_FLOWS)
    return [*stores, _CONNECTIONS] if build.connection_tables else stores


async def check_flows(rack: Rack, tenant: Tenant) -> None:
    """A chain keeps the quota that it has, however full the rewriters are."""
    quota = tenant.version.share
    if not quota.flows or quota.flows <= (_quota_of(rack, tenant.name).flows or 0):
        return
    await asyncio.gather(*(link.state() for link in rack.links.values()), return_exceptions=True)
    free = free_flows(rack, tenant.name, _stores_of(tenant.build))
    if free is not None and quota.flows > free:
        cause = f"only {free:,} flows on each core are not held by other chains or promised to them"
        remedy = "lower --flows, or give the other chains smaller shares and let their flows end"
        raise Conflict(None, cause, remedy)


def _unused_entries(tenant: Tenant) -> int:
    return max(0, (tenant.version.share.entries or 0) - len(tenant.build.entries))


def reserved_entries(rack: Rack, excluding: str = "") -> int:
    """The entries that chains' quotas reserve and that they do not use yet."""
    return sum(_unused_entries(tenant) for tenant in rack.live if tenant.name != excluding)


def _room_to_grow(rack: Rack, tenant: Tenant, unused: int) -> Counter[Any]:
    """The unused part of a quota could go to any one of the chain's lists of rules or routes."""
    layout = rack.switch().layout
    lists = (table for table, _, kind in tenant.build.tables if kind in ("acl", "route"))
    return Counter({layout.table_at(table, tenant.allocation): unused for table in lists})


def reserved_by_table(rack: Rack, excluding: str) -> Counter[Any]:
    """As `reserved_entries`, for a switch whose tables each have a size of their own."""
    kept = Counter[Any]()
    for tenant in rack.live:
        if tenant.name != excluding:
            kept += _room_to_grow(rack, tenant, _unused_entries(tenant))
    return kept


def check_entries(rack: Rack, tenant: Tenant, taken: Counter[Any]) -> None:
    """Checks that a raised quota fits. `taken` is what other chains hold or have reserved."""
    quota = tenant.version.share
    if not quota.entries or quota.entries <= (_quota_of(rack, tenant.name).entries or 0):
        return
    layout, sizes = rack.switch().layout, rack.switch().sizes
    own = Counter(
        layout.table_at(key.table, tenant.allocation) for key, _, _ in tenant.build.entries
    )
    unused = quota.entries - len(tenant.build.entries)
    for table in _room_to_grow(rack, tenant, unused):
        if table in sizes and own[table] + unused > (free := sizes[table] - taken[table]):
            most = quota.entries - (own[table] + unused - free)
            cause = f"the switch's tables have room for a share of {max(0, most):,} entries"
            raise Conflict(None, cause, "lower --entries")
