"""Takes a dead rewriter's shards away, and lets it back in once it has been well for a while.

The switch is the fence: it takes nothing but beacons from a fenced rewriter. So one that wakes up, still
believing that it has its shards, can send no packet. Rewriters hold no lease, and need no controller.
Nothing here waits for the store.
"""

import asyncio
import time
from collections.abc import Sequence

from chainfold.common.errors import ChainfoldError
from chainfold.controller.rack.model import Rack
from chainfold.controller.rewriter import cluster, shard_assignment
from chainfold.controller.rewriter.server import DEAD_S, Server, preferring_loggers
from chainfold.controller.store.state import RackState

TICK_S = 0.025
_STALL_S = 0.15  # If this loop is so late, the pulses have been waiting too.
_TRUST_S, _LONGEST_TRUST_S, _REMEMBERED_S = 1, 300, 600


def is_ready(rack: Rack, server: Server) -> bool:
    link = server.link
    programs = (tenant.program for tenant in rack.live if tenant.program.data)
    return link is not None and all(cluster.find(link, program) for program in programs)


def runs_every_chain(rack: Rack, server: Server) -> bool:
    """Also those whose builds are lost, which a rewriter has only if it has run since before that."""
    if not (link := server.link) or not is_ready(rack, server):
        return False
    loaded = {(program["chain"], program["generation"]) for program in cluster.loaded(link)}
    return all(tenant.program[:2] in loaded for tenant in rack.live)


def _is_useless(rack: Rack, server: Server) -> bool:
    """It has started again, and refuses the chains. So it has no state to lose."""
    refuses = "load" in server.refusals and rack.state.chains and server.name in rack.state.owners
    return bool(refuses and (link := server.link) and not cluster.loaded(link))


def has_earned_trust(server: Server, now: float) -> bool:
    """Each recent failure doubles the wait."""
    failures = sum(now - at < _REMEMBERED_S for at in server.failures)
    return server.vitals.alive_for(now) >= min(_LONGEST_TRUST_S, _TRUST_S << max(0, failures - 1))


async def watch(rack: Rack, chores: asyncio.TaskGroup) -> None:
    last = judging_from = time.monotonic()
    while True:
        await asyncio.sleep(TICK_S)
        now = time.monotonic()
        judging_from, last = now + _STALL_S if now - last > _STALL_S else judging_from, now
        if now >= judging_from:
            rack.catch_up()
            await _judge(rack, now, chores)


async def _judge(rack: Rack, now: float, chores: asyncio.TaskGroup) -> None:
    servers = [server for name, server in rack.servers.items() if name not in rack.state.fenced]
    dead = [server for server in servers if server.is_silent(now) or _is_useless(rack, server)]
    refused = [shard for server in servers for shard in server.refused_shards(rack.state.owners)]
    if not (dead or refused) or rack.has_unknown_chains:
        return
    for server in dead:
        if now - server.vitals.ran > 4 * DEAD_S and server.vitals.ran > server.known_since:
            server.hang_up()
    # If none has been heard throughout, the fault is more likely the switch's, or ours.
    alive = [s for s in servers if s.vitals.alive_for(now) >= DEAD_S and is_ready(rack, s)]
    if not (alive and rack.tables and rack.tables.can_steer):
        return
    willing = [server for server in alive if "shards" not in server.refusals]
    if dead:
        await _ask_for_news(alive, chores)
        await _fail_over(rack, dead, _best_survivors(rack, willing or alive), chores)
    elif willing:
        await _hand_on(rack, refused, _best_survivors(rack, willing))


async def _ask_for_news(servers: Sequence[Server], chores: asyncio.TaskGroup) -> None:
    """A disk may have filled since the last poll. One that is slow to answer is not waited for."""
    links = {server: link for server in servers if (link := server.link)}
    if len(links) > 1:
        asking = [chores.create_task(s.attempt("ask", link.state())) for s, link in links.items()]
        await asyncio.wait(asking, timeout=TICK_S)


def _best_survivors(rack: Rack, servers: Sequence[Server]) -> list[str]:
    """The best of them. One that is drained, or cannot write its log, is better than none."""
    servers = [server for server in servers if runs_every_chain(rack, server)] or servers
    servers = [server for server in servers if server.name not in rack.state.drained] or servers
    return preferring_loggers(servers)


async def _steer(rack: Rack) -> None:
    try:
        await rack.steer(fencing=True)
    except ChainfoldError as error:
        rack.report("repair", error)
    rack.dirty.set()


async def _hand_on(rack: Rack, shards: Sequence[int], survivors: Sequence[str]) -> None:
    """Their owner has refused these shards, so they have no state to lose."""

    def handed_on(state: RackState) -> RackState:
        owners = [None if n in shards else owner for n, owner in enumerate(state.owners)]
        return state._replace(
            owners=tuple(shard_assignment.filled(owners, survivors)), epoch=state.epoch + 1
        )

    rack.state_manager.commit_later(handed_on)
    await _steer(rack)
    rack.note(f"{len(shards)} shards that their owner refused went to {', '.join(survivors)}")


async def _fail_over(
    rack: Rack, dead: Sequence[Server], survivors: Sequence[str], chores: asyncio.TaskGroup
) -> None:
    names = [server.name for server in dead]
    lost = sum(owner in names for owner in rack.state.owners)

    def without_them(state: RackState) -> RackState:
        owners = shard_assignment.filled(
            [None if owner in names else owner for owner in state.owners], survivors
        )
        return state._replace(
            owners=tuple(owners), fenced=(*state.fenced, *names), epoch=state.epoch + 1
        )

    for server in dead:
        server.hang_up()
        server.failures += [time.monotonic()] * bool(lost)
    rack.state_manager.commit_later(without_them)
    await _steer(rack)
    rack.failovers += bool(lost)
    rack.note(
        f"{', '.join(names)} went out of service"
        + f"; {lost} shards went to {', '.join(survivors)}" * bool(lost)
    )
    if lost and any(tenant.build.pools for tenant in rack.live):
        chores.create_task(_rest(rack, dead, survivors))


async def _rest(rack: Rack, dead: Sequence[Server], survivors: Sequence[str]) -> None:
    """For the ports that the heirs were not given with their shards, as when a rewriter is of an
    earlier release. It comes afterwards, since reading logs takes longer than subscribers should wait."""
    ports = await cluster.ports_in_logs(
        dead, [rack.servers[n] for n in survivors if n in rack.servers]
    )
    for server in (rack.servers[name] for name in survivors if ports and name in rack.servers):
        try:
            if link := server.link:
                await link.rest(ports, [tenant.program for tenant in rack.live], at_once=True)
        except ChainfoldError as error:
            rack.note(str(error))


async def readmit(rack: Rack) -> None:
    """They lose their old shards first."""
    now = time.monotonic()
    well = [
        n
        for n, s in rack.servers.items()
        if n in rack.state.fenced and has_earned_trust(s, now) and is_ready(rack, s)
    ]
    if well:
        await rack.converge()
        rack.state_manager.commit_later(
            lambda s: s._replace(fenced=tuple(name for name in s.fenced if name not in well))
        )
        await rack.steer()
        rack.note(f"{', '.join(well)} joined")
        # The cache may still drop the flows that they sent before the fence. No shard moves yet.
        await rack.switch().driver.settle()
