"""Gathers the evidence for `verdict`. None of it depends on subscribers' traffic, so a rack whose pool
has been withdrawn is seen to recover.

Each source has a task of its own, since a connection that is cut may hang for a long time.
"""

import asyncio
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar

from chainfold.common.errors import ChainfoldError
from chainfold.controller.rack.evidence import (
    RECENT_S,
    GatewayEvidence,
    RecentCount,
    RewriterEvidence,
)
from chainfold.controller.rack.health import verdict
from chainfold.controller.rack.health.faults import gateways_of
from chainfold.controller.rack.model import Rack, Tenant
from chainfold.controller.rewriter.client import RewriterClient, RewriterState
from chainfold.controller.rewriter.server import DEAD_S, Server
from chainfold.synthesizer.ir.plan import SHARDS

K = TypeVar("K")
_TICK_S, _GATEWAYS_S, _CACHE_S = 0.2, 0.5, 2
_MISSED_HEARTBEATS_S = 0.2  # Heartbeats come 25 times a second.
_FEWEST_FRAMES = 3  # A live rewriter sends 25 beacons a second. Its server's kernel may send a few.
_UNANSWERED_PROBES = 3
_MOST_ADDRESSES = 128  # In one command.
_DROPS = ("table_full", "no_free_port", "log_full")


async def watch(rack: Rack) -> None:
    async with asyncio.TaskGroup() as tasks:
        for work in _watch_rewriters, _watch_switch, _watch_cache, _watch_gateways:
            tasks.create_task(work(rack))


async def _watch_rewriters(rack: Rack) -> None:
    evidence = rack.evidence
    while True:
        now = time.monotonic()
        for name in evidence.rewriters.keys() - rack.servers.keys():
            del evidence.rewriters[name]
        for name, link in rack.links.items():
            if link.last:
                _note_counters(evidence.rewriters[name], link.last, now)
        verdict.judge(rack)  # So that a fault's age is known when someone asks.
        await asyncio.sleep(_TICK_S)


def _note_counters(seen: RewriterEvidence, state: RewriterState, now: float) -> None:
    for reason in _DROPS:
        seen.drops[reason].note(sum(core["drops"].get(reason, 0) for core in state["cores"]), now)
    active: list[Mapping[str, Any]] = [each for each in state["programs"] if each["active"]]
    arrivals = {
        (program["chain"], int(slot)): count
        for program in active
        for slot, count in program.get("arrivals", {}).items()  # An earlier release has none.
    }
    refusals = {
        (program["chain"], nat["name"]): nat.get("refused", 0)
        for program in active
        for nat in program["nats"]
    }
    _note_all(seen.arrivals, arrivals, now)
    _note_all(seen.refusals, refusals, now)


def _note_all(counters: dict[K, RecentCount], counts: Mapping[K, int], now: float) -> None:
    """A counter outlives its program while it has a recent rise, as the rewriter's drops do."""
    for key in counters.keys() - counts.keys():
        if not counters[key].rise_after(now - RECENT_S):
            del counters[key]
    for key, count in counts.items():
        counters[key].note(count, now)


async def _watch_switch(rack: Rack) -> None:
    while True:
        with suppress(ChainfoldError):  # Whoever holds the connection reports its failures.
            await _read_ports(rack)
        await asyncio.sleep(_TICK_S if rack.tables else _TICK_S / 4)


async def _read_ports(rack: Rack) -> None:
    """Without heartbeats, a rewriter is dead or its control connection is cut. A live one goes on sending
    beacons, so the switch's count of its frames tells which."""
    evidence, asked = rack.evidence, time.monotonic()
    quiet: list[Server] = []
    for server in rack.servers.values():
        is_quiet = asked - server.liveness.ran > _MISSED_HEARTBEATS_S
        if rack.tables and is_quiet and server.name not in rack.state.fenced:
            quiet.append(server)
        else:
            evidence.rewriters[server.name].frames = RecentCount()
    if not rack.tables:
        return
    ports = await rack.tables.driver.ports(
        [port for server in quiet for port in server.config.ports]
    )
    now = evidence.switch_heard = time.monotonic()
    wired = {number for numbers in rack.file.ports.values() for number in numbers}
    wired |= {port for config in rack.file.rewriters.values() for port in config.ports}
    evidence.ports_down = ports.down | (wired - ports.listed if ports.listed else set())
    received = dict.fromkeys(evidence.ports_down, 0) | ports.received
    for server in quiet:
        seen = evidence.rewriters[server.name]
        counts = [received[port] for port in server.config.ports if port in received]
        if not counts or now - server.liveness.ran < DEAD_S:
            continue
        seen.frames.note(sum(counts), now)
        if seen.frames.rise_after(asked - ports.lag_s) >= _FEWEST_FRAMES:
            seen.forwards, seen.is_deaf = True, False
        elif asked - seen.frames.began >= ports.lag_s:
            seen.forwards, seen.is_deaf = False, False


async def _watch_cache(rack: Rack) -> None:
    while True:
        await asyncio.sleep(_CACHE_S)
        if rack.tables:
            rack.evidence.cache_asked = time.monotonic()
            await rack.tables.driver.await_cache_round()
            rack.evidence.cache_asked = math.inf


async def _watch_gateways(rack: Rack) -> None:
    evidence = rack.evidence
    while True:
        evidence.wanted.clear()
        watched = [(tenant, gateways_of(tenant)) for tenant in rack.live]
        keys = [(t.program.chain, address) for t, addresses in watched for address in addresses]
        evidence.gateways = {key: evidence.gateways.get(key, GatewayEvidence()) for key in keys}
        await asyncio.gather(*(_probe_from(rack, server, watched) for server in rack.owners))
        with suppress(TimeoutError):
            await asyncio.wait_for(evidence.wanted.wait(), _GATEWAYS_S)


async def _probe_from(rack: Rack, server: Server, watched: list[tuple[Tenant, list[int]]]) -> None:
    """Only the owner of an address's home shard asks for it on the wire."""
    for tenant, addresses in watched:
        own = [
            address
            for address in addresses
            if rack.state.owners[0 if tenant.build.pinned else address % SHARDS] == server.name
        ]
        if own and (link := server.link):
            with suppress(ChainfoldError):
                await _probe(rack, link, tenant, own[:_MOST_ADDRESSES])


async def _probe(rack: Rack, link: RewriterClient, tenant: Tenant, addresses: list[int]) -> None:
    program = tenant.program
    for item in await link.probe_gateways(program.generation, program.chain, addresses):
        gateway = rack.evidence.gateways[program.chain, item["address"]]
        gateway.has_address = item["known"]
        if item["answered"]:
            gateway.answers = True
        elif item["probes"] >= _UNANSWERED_PROBES:
            gateway.answers = False
