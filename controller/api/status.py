"""What the rack is doing, as the API gives it. controller/api/openapi.json describes each value."""

import math
import time
from collections import Counter
from dataclasses import asdict
from typing import Any

from chainfold.controller.api import runtime_status
from chainfold.controller.errors import Conflict, as_json
from chainfold.controller.rack import quotas
from chainfold.controller.rack.controller import Leader
from chainfold.controller.rack.health import degradation, verdict
from chainfold.controller.rack.health.connection_tables import connection_tables
from chainfold.controller.rack.model import Rack, Tenant
from chainfold.controller.rack.prefix_room import free_entries
from chainfold.controller.rewriter import cluster
from chainfold.controller.rewriter.server import Server
from chainfold.controller.store.state import Attachment
from chainfold.synthesizer.backends.rack import SLOTS
from chainfold.synthesizer.frontends.yaml.kinds import KINDS

_OFFLOAD_PRIORITY = 3  # On OpenFlow, the priority at which a class goes straight to its gateway.
_NO_LINE = "what no rule matches"
_CORE_COUNTERS = (
    "received",
    "transmitted",
    "steered",
    "flows",
    "connections",
    "created",
    "expired",
    "subscribers",
    "records",
)


def vlans(at: Attachment) -> dict[str, int]:
    return {"vlan": at.vlan} | ({"last_vlan": at.last_vlan} if at.last_vlan else {})


def staleness(rack: Rack, name: str) -> dict[str, Any] | None:
    """Why a chain's build is stale, and what keeps it from being rebuilt, if anything does."""
    if not (why := rack.rebuilding.get(name) or rack.why_stale(name)):
        return None
    error = rack.obstacles.get(name)
    return {"why": why, "obstacle": as_json(error) if error else None}


def rewriter(rack: Rack, server: Server) -> dict[str, Any]:
    name, link = server.name, server.link
    state, last = rack.state, link.last if link else None
    if name in state.fenced:
        condition = "fenced"
    elif server.is_silent(time.monotonic()):
        condition = "silent"
    else:
        condition = "drained" if name in state.drained else "up"
    return {
        "name": name,
        "port": server.config.port,
        "state": condition,
        "drained": name in state.drained,
        "problem": server.problem or "; ".join(error.cause for error in server.refusals.values()),
        "shards": state.owners.count(name) - len(server.refused_shards(state.owners)),
        "room": last and last["room"],
        "seconds": last and last["seconds"],
        "log": last and last["log"],
        "cores": [
            {key: value for key, value in core.items() if key in (*_CORE_COUNTERS, "drops")}
            for core in (last["cores"] if last else ())
        ],
        # A rewriter of an earlier release does not name its devices, nor read their counters.
        "devices": [device for device in (last["devices"] if last else ()) if "name" in device],
    }


def chain(leader: Leader, tenant: Tenant, detailed: bool = False) -> dict[str, Any]:
    judged = verdict.answer(leader.rack, tenant.name)["chains"][tenant.name]
    found = _chain(leader.rack, tenant, detailed) | runtime_status.of_chain(leader, tenant)
    return found | dict(judged)


def _chain(rack: Rack, tenant: Tenant, detailed: bool = False) -> dict[str, Any]:
    own, build = rack.state.chains[tenant.name], tenant.build
    version, links = tenant.version, rack.links.values()
    loaded = [item for link in links if (item := cluster.find(link, tenant.program))]
    cores = [core for link in links if link.last for core in link.last["cores"]]
    found = {
        "name": tenant.name,
        "version": version.number,
        "build": build.id,
        "stale": staleness(rack, tenant.name),
        "keep_rules": version.keep_rules,
        "file": build.sources.main,
        "ports": {
            port: {"port": at.port, **vlans(at)}
            for port, at in zip(build.ports, version.ports, strict=True)
        },
        "share": asdict(version.share),
        "entries": len(build.entries),
        "confirm_within": own.trial and max(0, own.trial.deadline - rack.clock.now()),
        "tagged": sum(program["entered"] for program in loaded),
        "flows": sum(program["flows"] for program in loaded),
        "sent": {
            port: sum(core["sent"][slot] for core in cores if slot < len(core["sent"]))
            for port, slot in zip(build.ports, own.live.slots, strict=True)
        },
        "pools": degradation.pools(rack, tenant),
        "connection_tables": connection_tables(rack, tenant),
        "workers": [
            {"rewriter": name} | {key: value for key, value in worker.items() if key != "chain"}
            for name, link in rack.links.items()
            if link.last
            for worker in link.last["workers"]
            if worker["chain"] == own.id
        ],
    }
    if not detailed:
        return found
    history = [
        {key: getattr(v, key) for key in ("number", "build", "time", "note")} for v in own.history
    ]
    files = {"files": dict(build.sources.files), "defines": dict(build.sources.defines)}
    return found | files | {"history": history, "warnings": build.warnings}


def classes(rack: Rack, tenant: Tenant) -> Counter[str]:
    """The packets of each class, by the switch's counters at their last reading."""
    found = Counter[str]()
    if tables := rack.tables:
        for key, text in rack.layout(tenant.build).notes(tenant.build, tenant.allocation, str):
            found[text] += sum(
                tables.packets.get(key._replace(priority=n), 0)
                for n in {key.priority, _OFFLOAD_PRIORITY}
            )
    return found


def tables(rack: Rack) -> list[dict[str, Any]]:
    if not rack.tables:
        return []
    names = {0: "entry", 1: "return"} | rack.tables.layout.shared_tables()
    for tenant in (tenant for tenant in rack.live if not tenant.build.is_outline):
        layout = rack.layout(tenant.build)
        names |= {
            layout.table_at(table, tenant.allocation): name
            for table, name, _ in tenant.build.tables
        }
    return [
        {
            "table": str(table),
            "name": names.get(table, str(table)),
            "entries": count,
            "size": rack.tables.sizes.get(table),
        }
        for table, count in sorted(rack.tables.counts().items())
    ]


def status(leader: Leader) -> dict[str, Any]:
    rack = leader.rack
    switch, judged = rack.file.switch, verdict.answer(rack)
    return {
        "role": "leader",
        **{key: judged[key] for key in ("state", "faults", "degraded", "stale")},
        "compiler": rack.recipe.compiler,
        "problems": list(rack.problems.values()),
        "step": rack.step,
        "switch": {
            "target": switch.target,
            "address": str(switch.address),
            "connected": bool(rack.tables),
            "read": rack.tables and rack.tables.read_at,
            "tables": tables(rack),
        },
        "ports": runtime_status.of_ports(leader),
        "rewriters": [rewriter(rack, server) for server in rack.servers.values()],
        "chains": [
            _chain(rack, tenant)
            | runtime_status.of_chain(leader, tenant)
            | judged["chains"][tenant.name]
            | {"classes": classes(rack, tenant)}
            for tenant in rack.live
        ],
        "counts": {
            "repairs": rack.repairs,
            "failovers": rack.failovers,
            "moved": rack.moved,
            "written": rack.tables.written + rack.tables.prefixes.written if rack.tables else 0,
        },
        "events": [event._asdict() for event in rack.events],
    }


async def capacity(leader: Leader) -> dict[str, Any]:
    rack, room = leader.rack, await runtime_status.room(leader)
    file, held = rack.file, rack.switch()
    taken = [(at, name) for name, own in rack.state.chains.items() for at in own.live.version.ports]
    return {
        "target": file.switch.target,
        "functions": [*KINDS],
        "vlans": held.layout.most_chains > 1,
        "ports": [
            {
                "name": name,
                "numbers": numbers,
                "users": [{"chain": who, **vlans(at)} for at, who in taken if at.port == name],
            }
            for name, numbers in file.ports.items()
        ],
        "tables": tables(rack),
        "free": {
            "chains": held.layout.most_chains - len(rack.state.chains),
            "chain_ports": SLOTS
            - sum(min(own.live.size, SLOTS - own.live.base) for own in rack.state.chains.values()),
            "entries": free_entries(rack),
            "flows": quotas.free_flows(rack),
            **room,
        },
    }


async def hits(rack: Rack, name: str) -> list[dict[str, Any]]:
    """Each counted rule's packets since the version went live, in switch and rewriters together."""
    async with rack.change_lock:
        tenant, held = rack.tenant_named(name), rack.switch()
        build, counts = tenant.build, Counter[int]()
        if build.is_outline:
            raise Conflict(None, f"{name} has no counts until it is rebuilt", "see its status")
        if not build.counted:
            cause = f"{name} has no rule that is counted"
            raise Conflict(None, cause, "apply it with --keep-rules")
        readings = await held.driver.read()
        for key, line in rack.layout(build).notes(build, tenant.allocation, int):
            counts[line] += readings[key].packets if key in readings else 0
        lines = {(node, outcome): line for node, outcome, line in build.outcomes}
        for link in rack.links.values():
            if cluster.find(link, tenant.program):
                for item in await link.hits(*tenant.program[:2]):
                    counts[lines.get((item["node"], item["outcome"]), -1)] += item["packets"]
    texts = {file: text.split("\n") for file, text in build.sources.files}
    found = []
    for n in sorted(
        build.counted, key=lambda n: (build.lines[n][0], build.lines[n][1] or math.inf)
    ):
        file, line = build.lines[n]
        rule = " ".join("".join(texts.get(file, [])[line - 1 : line]).split()) if line else _NO_LINE
        found.append({"file": file, "line": line, "rule": rule, "packets": counts[n]})
    return found
