"""The status, in Prometheus's format."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from chainfold.controller.rack.health.degradation import PROTOCOLS, REASONS

_COUNTERS = {
    "class_packets": ("Packets that the switch gave each class", "chain", "class"),
    "chain_packets": ("Frames that rewriters took in for the live version", "chain"),
    "port_packets": ("Frames that rewriters sent to a chain's port", "chain", "port"),
    "core_packets": ("Frames that a core took in", "rewriter", "core"),
    "core_new_flows": ("Flows and mappings that a core made", "rewriter", "core"),
    "drops": ("Frames that a core dropped", "rewriter", "core", "reason"),
    "device_drops": ("Losses that a rewriter's NIC counted", "rewriter", "device", "reason"),
    "worker_packets": ("Frames for a worker, by fate", "chain", "worker", "rewriter", "fate"),
    "pool_refusals": ("Packets that found no port, block or address in a pool", "chain", "nat"),
    "connection_refusals": ("Packets that could open no connection", "chain", "firewall", "reason"),
    "filter_refusals": ("Blocks, edits of sets and FlowSpec rules refused", "chain", "kind"),
    "route_edits": ("Live routes that the feed has added, changed or withdrawn", "chain", "router"),
    "route_refusals": ("Live routes refused", "chain", "router"),
    "failovers": ("Times that a rewriter lost its shards",),
    "repaired_entries": ("Switch entries that were found changed",),
    "moved_shards": ("Shards that moved with their state",),
}
_GAUGES = {
    "leader": ("Whether this controller is in charge",),
    "healthy": ("Whether the rack should be sent traffic",),
    "degraded": ("Things that are wrong though the rack forwards", "reason"),
    "chain_healthy": ("Whether a chain should be sent traffic", "chain"),
    "switch_connected": ("Whether the switch answers",),
    "chain_version": ("The live version", "chain"),
    "chain_stale": ("Whether it runs a build that is due to be made again", "chain"),
    "chain_flows": ("Flows and NAT records that a chain holds", "chain"),
    "chain_entries": ("Switch entries that a chain takes", "chain"),
    "blocked_prefixes": ("Prefixes that a chain blocks", "chain"),
    "flowspec_rules": ("FlowSpec rules in force", "chain"),
    "flowspec_refused": ("FlowSpec rules that are offered and not in force", "chain"),
    "set_members": ("Prefixes in an address set", "chain", "set"),
    "set_limit": ("The most that it may hold", "chain", "set"),
    "routes": ("Live routes", "chain", "router"),
    "routes_limit": ("The most that it may have", "chain", "router"),
    "routes_in_switch": ("Those that the switch looks up", "chain", "router"),
    "routes_refused": ("Prefixes whose latest route is refused", "chain", "router"),
    "blackhole_routes": ("Live routes that drop", "chain", "router"),
    "route_feed_up": ("Whether a router's feed is heard", "chain", "router"),
    "bundle_member_in_use": ("Whether a member of a bundle carries traffic", "bundle", "port"),
    "stations": ("MAC addresses known on a range of VLANs", "chain", "port"),
    "pool_ports": ("Ports in a pool, for each protocol", "chain", "nat"),
    "pool_ports_taken": ("Those in use or resting", "chain", "nat", "protocol"),
    "pool_blocks": ("Blocks of ports in a pool; 0 if it hands out single ports", "chain", "nat"),
    "pool_blocks_taken": ("Those in use or resting", "chain", "nat"),
    "pool_fullest_shard_ratio": (
        "How much of its part the fullest shard has taken",
        "chain",
        "nat",
    ),
    "connections": ("Connections that a firewall tracks", "chain", "firewall"),
    "connections_capacity": ("The most that it may track, on all cores", "chain", "firewall"),
    "connections_fullest_core_ratio": ("How near any core is to refusing one", "chain", "firewall"),
    "worker_attached": ("Whether a worker is on its rings", "chain", "worker", "rewriter"),
    "table_entries": ("Entries in a switch table", "table", "name"),
    "table_size": ("Entries that it can hold", "table", "name"),
    "rewriter_up": ("Whether a rewriter is alive and not fenced", "rewriter"),
    "rewriter_shards": ("Shards that it owns", "rewriter"),
    "rewriter_log_waiting": ("Log entries that it has yet to write", "rewriter"),
    "device_link_up": ("Whether a rewriter's NIC has a link", "rewriter", "device"),
    "device_steers": ("Whether it puts frames on their own cores' queues", "rewriter", "device"),
    "core_flows": ("Flows and mappings that a core holds", "rewriter", "core"),
    "core_table_ratio": ("How full the fullest of its tables is", "rewriter", "core"),
}
_Sample = tuple[str, tuple[str, ...], float]


def _of_chain(chain: dict[str, Any]) -> Iterator[_Sample]:
    own = (chain["name"],)
    yield "chain_version", own, chain["version"]
    yield "chain_flows", own, chain["flows"]
    yield "chain_entries", own, chain["entries"]
    yield "chain_packets", own, chain["tagged"]
    yield "chain_healthy", own, not chain["faults"]
    yield "chain_stale", own, bool(chain["stale"])
    yield from (("class_packets", (*own, text), count) for text, count in chain["classes"].items())
    yield from (("port_packets", (*own, port), count) for port, count in chain["sent"].items())
    yield from _of_filters(own, chain["filters"])
    for router in chain["routers"]:
        yield from _of_router((*own, router["router"]), router)
    for worker in chain["workers"]:
        labels = (*own, worker["name"], worker["rewriter"])
        yield "worker_attached", labels, worker["attached"]
        for fate in "passed", "changed", "answered", "dropped", "faults", "unjudged":
            yield "worker_packets", (*labels, fate), worker[fate]
    for tracked in chain["connection_tables"]:
        yield from _of_connections((*own, tracked["name"]), tracked)
    for pool in chain["pools"]:
        nat = (*own, pool["name"])
        yield "pool_ports", nat, pool["ports"]
        yield "pool_blocks", nat, pool["blocks"]
        yield "pool_blocks_taken", nat, pool["blocks_taken"]
        yield "pool_fullest_shard_ratio", nat, pool["fullest_shard"]
        yield "pool_refusals", nat, pool["refused"]
        yield from (("pool_ports_taken", (*nat, p), pool[p]) for p in PROTOCOLS)


def _of_connections(own: tuple[str, str], table: dict[str, Any]) -> Iterator[_Sample]:
    yield "connections", own, table["connections"]
    yield "connections_capacity", own, table["capacity"]
    yield "connections_fullest_core_ratio", own, table["fullest_core"]
    yield from (("connection_refusals", (*own, why), n) for why, n in table["refused"].items())


def _of_filters(own: tuple[str], filters: dict[str, Any]) -> Iterator[_Sample]:
    yield "blocked_prefixes", own, filters["blocks"]
    yield "flowspec_rules", own, filters["flowspec"]
    yield "flowspec_refused", own, filters["flowspec_refused"]
    yield from (("filter_refusals", (*own, kind), n) for kind, n in filters["refusals"].items())
    for each in filters["sets"]:
        yield "set_members", (*own, each["name"]), each["members"]
        if each["limit"]:
            yield "set_limit", (*own, each["name"]), each["limit"]


def _of_router(own: tuple[str, str], router: dict[str, Any]) -> Iterator[_Sample]:
    yield "routes", own, router["routes"]
    yield "routes_limit", own, router["max_routes"]
    yield "routes_in_switch", own, router["in_switch"]
    yield "routes_refused", own, router["refused"]
    yield "blackhole_routes", own, router["blackholes"]
    yield "route_edits", own, router["edits"]
    yield "route_refusals", own, router["refusals"]
    yield "route_feed_up", own, router["feed"] in ("loading", "live")


def _of_ports(ports: dict[str, Any]) -> Iterator[_Sample]:
    for bundle in ports["bundles"]:
        for member in bundle["members"]:
            yield "bundle_member_in_use", (bundle["name"], str(member["port"])), member["in_use"]
    yield from (("stations", (r["chain"], r["port"]), r["stations"]) for r in ports["ranges"])


def _of_rewriter(rewriter: dict[str, Any]) -> Iterator[_Sample]:
    own = (rewriter["name"],)
    yield "rewriter_up", own, rewriter["state"] in ("up", "drained")
    yield "rewriter_shards", own, rewriter["shards"]
    if rewriter["log"]:
        yield "rewriter_log_waiting", own, rewriter["log"]["waiting"]
    for device in rewriter["devices"]:
        nic = (*own, device["name"])
        yield "device_link_up", nic, device["link"]
        yield "device_steers", nic, device["steers"]
        yield from (("device_drops", (*nic, why), count) for why, count in device["drops"].items())
    for number, core in enumerate(rewriter["cores"]):
        labels = (*own, str(number))
        yield "core_packets", labels, core["received"]
        yield "core_new_flows", labels, core["created"]
        yield "core_flows", labels, core["flows"]
        most = max(core["flows"], core["records"], core.get("connections", 0))
        yield "core_table_ratio", labels, most / rewriter["room"]
        yield from (("drops", (*labels, reason), count) for reason, count in core["drops"].items())


def _samples(status: dict[str, Any]) -> Iterator[_Sample]:
    yield "leader", (), status["role"] == "leader"
    if status["role"] != "leader":
        return
    yield "healthy", (), not status["faults"]
    reasons = [item["reason"] for item in status["degraded"]]
    yield from (("degraded", (reason,), reasons.count(reason)) for reason in REASONS)
    yield "switch_connected", (), status["switch"]["connected"]
    yield "failovers", (), status["counts"]["failovers"]
    yield "repaired_entries", (), status["counts"]["repairs"]
    yield "moved_shards", (), status["counts"]["moved"]
    for table in status["switch"]["tables"]:
        yield "table_entries", (table["table"], table["name"]), table["entries"]
        if table["size"]:
            yield "table_size", (table["table"], table["name"]), table["size"]
    yield from _of_ports(status["ports"])
    yield from (sample for chain in status["chains"] for sample in _of_chain(chain))
    yield from (sample for rewriter in status["rewriters"] for sample in _of_rewriter(rewriter))


class _Status(Collector):
    def __init__(self, status: dict[str, Any]) -> None:
        self._status = status

    def collect(self) -> list[Metric]:
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for name, (text, *labels) in (_COUNTERS | _GAUGES).items():
            kind = CounterMetricFamily if name in _COUNTERS else GaugeMetricFamily
            families[name] = kind(f"chainfold_{name}", text, labels=labels)
        for name, values, number in _samples(self._status):
            families[name].add_metric(values, number)
        return list(families.values())


def exposition(status: dict[str, Any]) -> bytes:
    return generate_latest(_Status(status))
