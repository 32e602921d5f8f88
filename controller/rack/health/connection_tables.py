"""How full each firewall's table of connections is, over all rewriters."""

from collections.abc import Iterator
from typing import Any

from chainfold.controller.rack.model import Rack, Tenant
from chainfold.controller.rewriter.client import ELSEWHERE, FROZEN

Json = dict[str, Any]
REFUSALS = ("table_full", "unconfirmed", "host_share")


def connection_tables(rack: Rack, tenant: Tenant) -> list[Json]:
    found = []
    for name, place in tenant.build.connection_tables:
        cores = list(_cores(rack, tenant, place))
        serving = [core for core, has_shards in cores if has_shards]
        found.append(
            {
                "name": name,
                "connections": sum(core["connections"] for core in serving),
                "capacity": sum(core["capacity"] for core in serving),
                "fullest_core": max(map(_fullness, serving), default=0),
                "refused": {
                    why: sum(core["refused"][why] for core, _ in cores) for why in REFUSALS
                },
            }
        )
    return found


def _cores(rack: Rack, tenant: Tenant, place: int) -> Iterator[tuple[Json, bool]]:
    """Each core's use of the table, and whether that core has any shard that the chain uses."""
    for seen in rack.evidence.rewriters.values():
        if not seen.state or seen.forwards is False:
            continue
        roles = seen.state["shards"][:1] if tenant.build.pinned else seen.state["shards"]
        owners = {role % FROZEN for role in roles if role != ELSEWHERE}
        tables = (
            table
            for loaded in seen.state["programs"]
            if (loaded["chain"], loaded["generation"], loaded["mark"]) == tenant.program[:3]
            for table in loaded.get("connection_tables", ())
            if table["table"] == place
        )
        for table in tables:
            yield from ((core, n in owners) for n, core in enumerate(table["cores"]))


def _fullness(core: Json) -> float:
    """How near the core is to refusing. Each side's unconfirmed connections may fill half of it."""
    if not (capacity := core["capacity"]):
        return 1
    shares = core["connections"] / capacity, max(core["unconfirmed"]) / ((capacity + 1) // 2)
    return float(min(1, max(shares)))
