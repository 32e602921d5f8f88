"""What is left to promise, once each chain's share of flows and of entries is set aside.

The rewriters themselves keep a share of flows from other chains. Here it is only checked that a share
can be kept when it is given.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from chainfold.controller.build.build import Build
from chainfold.controller.errors import Conflict
from chainfold.controller.rack.model import Rack, Tenant
from chainfold.controller.rewriter.client import State
from chainfold.controller.store.state import Quota

# A core's two stores, each of the same size, in the order in which a rewriter reports them.
_FLOWS, _RECORDS = 0, 1


def _share_of(rack: Rack, name: str) -> Quota:
    chain = rack.state.chains.get(name)
    return chain.live.version.share if chain else Quota()


def _free_on_cores(rack: Rack, state: State, but: str, stores: Sequence[int]) -> Iterator[int]:
    # A rewriter of an earlier release does not say what each chain holds.
    held = {p["name"]: p["held"] for p in state["programs"] if p["active"] and "held" in p}
    for number, core in enumerate(state["cores"]):
        in_use = core["flows"] - core["mappings"], core["records"]
        for store in stores:
            free = state["room"] - (in_use[store] if held else 0)
            for name in rack.state.chains:
                own = held[name][number][store] if name in held else 0
                if name == but:
                    free += own
                else:
                    free -= max(0, (_share_of(rack, name).flows or 0) - own)
            yield max(0, free)


def free_flows(rack: Rack, but: str = "", stores: Sequence[int] = (_FLOWS, _RECORDS)) -> int | None:
    """On the fullest core: the room that no chain `but` one holds or has been promised."""
    states = (link.last for s in rack.servers.values() if (link := s.link) and link.last)
    return min(
        (free for state in states for free in _free_on_cores(rack, state, but, stores)),
        default=None,
    )


def _stores_of(build: Build) -> list[int]:
    if not build.pools:
        return [_FLOWS]
    return [_FLOWS, _RECORDS] if build.state_tables > len(build.pools) else [_RECORDS]


async def check_flows(rack: Rack, tenant: Tenant, share: Quota) -> None:
    """A chain keeps the share that it has, however full the rewriters are."""
    if not share.flows or share.flows <= (_share_of(rack, tenant.name).flows or 0):
        return
    links = [server.link for server in rack.servers.values() if server.link]
    await asyncio.gather(*(link.state() for link in links), return_exceptions=True)
    free = free_flows(rack, tenant.name, _stores_of(tenant.build))
    if free is not None and share.flows > free:
        cause = f"only {free:,} flows on each core are not held by other chains or promised to them"
        remedy = "lower --flows, or give the other chains smaller shares and let their flows end"
        raise Conflict(None, cause, remedy)


def _unused_entries(rack: Rack, tenant: Tenant) -> int:
    return max(0, (_share_of(rack, tenant.name).entries or 0) - len(tenant.build.rows))


def promised_entries(rack: Rack, but: str = "") -> int:
    """Entries that other chains' shares keep for them, beyond those that they have."""
    return sum(_unused_entries(rack, tenant) for tenant in rack.live if tenant.name != but)


def _room_to_grow(rack: Rack, tenant: Tenant, unused: int) -> Counter[Any]:
    """The unused part of a share could go to any one of the chain's lists of rules or routes."""
    layout = rack.switch().layout
    lists = (table for table, _, kind in tenant.build.tables if kind in ("acl", "route"))
    return Counter({layout.table_at(table, tenant.allocation): unused for table in lists})


def promised_by_table(rack: Rack, but: str) -> Counter[Any]:
    """As `promised_entries`, for a switch whose tables each have a size of their own."""
    kept = Counter[Any]()
    for tenant in rack.live:
        if tenant.name != but:
            kept += _room_to_grow(rack, tenant, _unused_entries(rack, tenant))
    return kept


def check_entries(rack: Rack, tenant: Tenant, share: Quota, taken: Counter[Any]) -> None:
    """That a new share is there to be promised. `taken` is what other chains have or are promised."""
    if not share.entries or share.entries <= (_share_of(rack, tenant.name).entries or 0):
        return
    layout, sizes = rack.switch().layout, rack.switch().sizes
    own = Counter(layout.table_at(key[0], tenant.allocation) for key, _, _ in tenant.build.rows)
    unused = share.entries - len(tenant.build.rows)
    for table in _room_to_grow(rack, tenant, unused):
        if table in sizes and own[table] + unused > (free := sizes[table] - taken[table]):
            most = share.entries - (own[table] + unused - free)
            cause = f"the switch's tables have room for a share of {max(0, most):,} entries"
            raise Conflict(None, cause, "lower --entries")
