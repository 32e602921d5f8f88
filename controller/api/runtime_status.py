"""The parts of the status that are about run-time contents: filters, live routes and bundles."""

from typing import Any

from chainfold.controller.rack.controller import Leader
from chainfold.controller.rack.filters.ledger import KINDS
from chainfold.controller.rack.model import Tenant
from chainfold.controller.rack.ports import views as port_views
from chainfold.controller.rack.prefix_room import free_prefixes
from chainfold.controller.rack.routing import views as routing_views

Json = dict[str, Any]


def of_chain(leader: Leader, tenant: Tenant) -> Json:
    routers = [routing_views.summary(router) for router in leader.routing.routers_of(tenant.name)]
    return {"filters": _filters(leader, tenant), "routers": routers}


def of_ports(leader: Leader) -> Json:
    return port_views.summary(leader.rack, leader.ports)


def _filters(leader: Leader, tenant: Tenant) -> Json:
    filters, chain = leader.filters, tenant.program.chain
    reasons = [verdict.reason for verdict in filters.flowspec.verdicts(chain).values()]
    return {
        "blocks": len(filters.blocks.deadlines(chain)),
        "flowspec": reasons.count(""),
        "flowspec_refused": len(reasons) - reasons.count(""),
        "sets": [of_set(leader, tenant, name) for name in filters.sets.of(tenant)],
        "refusals": {kind: filters.ledger.refusals[chain, kind] for kind in KINDS},
    }


def of_set(leader: Leader, tenant: Tenant, name: str) -> Json:
    sets, chain = leader.filters.sets, tenant.program.chain
    declared, additions = sets.of(tenant).get(name), len(sets.added(chain, name))
    return {
        "name": name,
        "members": sets.size(chain, declared) if declared else additions,
        "additions": additions,
        "limit": declared.limit if declared else None,
    }


async def room(leader: Leader) -> dict[str, int]:
    """What the switch has free."""
    rack = leader.rack
    sets = [await free_prefixes(rack, kind) for kind in ("source_sets", "destination_sets")]
    return {"blocks": await free_prefixes(rack, "blocks"), "set_members": min(sets)}
