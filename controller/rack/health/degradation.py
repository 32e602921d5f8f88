"""What is wrong with a rack that forwards all the same. docs/health.md lists the reasons."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from chainfold.controller.openflow.ovs_cache import LONGEST_LAG_S
from chainfold.controller.rack.evidence import RECENT_S, RewriterEvidence
from chainfold.controller.rack.model import Rack, Tenant
from chainfold.controller.rewriter.client import RewriterState
from chainfold.controller.rewriter.server import Server

REASONS = (
    "chain_down",
    "shards_unserved",
    "port_down",
    "gateway_silent",
    "worker_detached",
    "blocks_exhausted",
    "ports_exhausted",
    "table_full",
    "log_failing",
    "switch_unreachable",
    "rewriter_unreachable",
    "rewriter_down",
    "rewriter_refuses",
    "stale_build",
    "other_p4_program",
    "switch_unsafe",
    "revalidators_stuck",
    "store_failing",
    "repair_failing",
    "filters_missing",
    "route_feed",
    "agent_silent",
    "controller_problem",
)
PROTOCOLS = ("tcp", "udp", "icmp")
_BY_TOPIC = {  # By the first word of a topic of `Rack.problems`.
    "log": "log_failing",
    "pipeline": "other_p4_program",
    "switch": "switch_unreachable",
    "safety": "switch_unsafe",
    "store": "store_failing",
    "repair": "repair_failing",
    "filters": "filters_missing",
    "routes": "route_feed",
    "agent": "agent_silent",
}
_SWITCH_TIMEOUT_S = 5  # A question may have to wait behind the reading of a large table.
_MOST_RECORDS_PER_FLOW = 6  # The most NAT records that one new flow can need.


class Degradation(NamedTuple):
    reason: str
    chain: str | None  # None if it affects the whole rack.
    text: str


def of_rack(rack: Rack) -> Iterator[Degradation]:
    if "switch" not in rack.problems and is_switch_unreachable(rack):
        yield Degradation("switch_unreachable", None, "the switch does not answer")
    for topic, text in rack.problems.items():
        yield Degradation(_BY_TOPIC.get(topic.split()[0], "controller_problem"), None, text)
    if time.monotonic() - rack.evidence.cache_asked > LONGEST_LAG_S:
        text = "Open vSwitch's revalidators are paused or stuck, so its cache follows no change"
        yield Degradation("revalidators_stuck", None, text)
    live = rack.live
    for server in rack.servers.values():
        seen = rack.evidence.rewriters[server.name]
        yield from _of_rewriter(rack, server, seen)
        if server.name in rack.state.owners:
            yield from _shortages(live, server.name, seen)
    for tenant in live:
        if why := rack.rebuilding.get(tenant.name) or rack.why_stale(tenant.name):
            yield Degradation("stale_build", tenant.name, f"{tenant.name} is stale: {why}")
        for pool in pools(rack, tenant):
            yield from _of_pool(tenant.name, pool)


def is_switch_unreachable(rack: Rack) -> bool:
    heard = max(rack.evidence.switch_heard, rack.evidence.began)
    return not rack.tables or time.monotonic() - heard > _SWITCH_TIMEOUT_S


def _of_rewriter(rack: Rack, server: Server, seen: RewriterEvidence) -> Iterator[Degradation]:
    name, state = server.name, rack.state
    if name in state.drained and name not in state.owners:
        return  # The operator has taken it out of service.
    if name in state.fenced:
        yield Degradation("rewriter_down", None, f"{name} is fenced off")
    elif seen.forwards is False:
        yield Degradation("rewriter_down", None, f"{name} is silent")
    if not server.link and seen.forwards is not False:
        yield Degradation("rewriter_unreachable", None, f"the control connection to {name} is lost")
    for error in server.refusals.values():
        yield Degradation("rewriter_refuses", None, error.cause)
    if seen.state and seen.forwards is not False and (log := seen.state["log"]):
        refused = _recent_drops(seen, "log_full")
        if refused or (log["error"] and f"log {name}" not in rack.problems):
            text = f"{name} cannot log: {log['error'] or 'its disk is too slow'}"
            yield Degradation("log_failing", None, text + _refusals(refused))


def _recent_drops(seen: RewriterEvidence, reason: str) -> int:
    return seen.drops[reason].rise_after(time.monotonic() - RECENT_S)


def _refusals(count: int) -> str:
    packets = "1 packet was" if count == 1 else f"{count:,} packets were"
    return f"; {packets} refused in the last minute" if count else ""


def _shortages(live: list[Tenant], name: str, seen: RewriterEvidence) -> Iterator[Degradation]:
    """Full tables and exhausted ports on one rewriter, other than a carrier NAT's pool."""
    if not (state := seen.state):
        return
    is_full = any(
        core["flows"] - core["mappings"] >= state["room"]
        or state["room"] - core["records"] < min(_MOST_RECORDS_PER_FLOW, core["records"])
        for core in state["cores"]
    )
    refused = _recent_drops(seen, "table_full")
    over_quota = [tenant.name for tenant in live if _has_used_its_quota(tenant, state)]
    for chain in over_quota:
        yield Degradation("table_full", chain, f"{chain} has used up its share of flows on {name}")
    if is_full or (refused and not over_quota):
        text = f"a table of flows or NAT records on {name} is full, or is reserved for other chains"
        yield Degradation("table_full", None, text + _refusals(refused))
    start = time.monotonic() - RECENT_S
    by_carrier_nats = sum(counter.rise_after(start) for counter in seen.refusals.values())
    if (refused := _recent_drops(seen, "no_free_port") - by_carrier_nats) > 0:
        text = f"a NAT on {name} has run out of ports"
        yield Degradation("ports_exhausted", None, text + _refusals(refused))


def _has_used_its_quota(tenant: Tenant, state: RewriterState) -> bool:
    """Whether any core is at the chain's quota of flows. An earlier release does not say."""
    most = tenant.program.capacity * tenant.build.state_tables
    for program in state["programs"]:
        if most and (program["chain"], program["generation"]) == tenant.program[:2]:
            return any(sum(counts) >= most for counts in program.get("held", ()))
    return False


def _of_pool(chain: str, pool: dict[str, Any]) -> Iterator[Degradation]:
    """A subscriber can use only its own shard's part of a pool, so that part runs out first."""
    if pool["fullest_shard"] < 1 and not pool["refused_lately"]:
        return
    text = f"{chain}'s {pool['name']} has "
    if pool["blocks"]:
        reason = "blocks_exhausted"
        text += f"{pool['blocks_taken']:,} of {pool['blocks']:,} blocks taken"
    else:
        reason = "ports_exhausted"
        text += f"{max(pool[p] for p in PROTOCOLS):,} of {pool['ports']:,} ports taken"
    text += f", and {pool['fullest_shard']:.0%} in its fullest shard"
    yield Degradation(reason, chain, text + _refusals(pool["refused_lately"]))


def pools(rack: Rack, tenant: Tenant) -> list[dict[str, Any]]:
    """The use of each carrier NAT's pool, over all rewriters. An earlier release counts only ports."""
    found = []
    start, program = time.monotonic() - RECENT_S, tenant.program
    for name, size in tenant.build.pools:
        nats, lately = [], 0
        for seen in rack.evidence.rewriters.values():
            if not seen.state or seen.forwards is False:
                continue
            for loaded in seen.state["programs"]:
                if (loaded["chain"], loaded["generation"]) == program[:2]:
                    nats += [nat for nat in loaded["nats"] if nat["name"] == name]
            if counter := seen.refusals.get((program.chain, name)):
                lately += counter.rise_after(start)
        summed = (*PROTOCOLS, "blocks_taken", "refused")
        pool: dict[str, Any] = {"name": name, "ports": size, "refused_lately": lately}
        pool |= {key: sum(nat.get(key, 0) for nat in nats) for key in summed}
        for key in "blocks", "fullest_shard":
            pool[key] = max((nat.get(key, 0) for nat in nats), default=0)
        found.append(pool)
    return found
