"""Takes a dead rewriter's shards away, and lets it back in once it has been well for a while.

The switch is the fence: it takes nothing but beacons from a fenced rewriter. So one that wakes up, still
believing that it has its shards, can send no packet. Rewriters hold no lease, and need no controller.
Nothing here waits for the store.
"""

import asyncio
import time
from collections.abc import Collection, Sequence
from dataclasses import replace

from chainfold.common.errors import ChainfoldError
from chainfold.controller.rack import ownership, reconciler
from chainfold.controller.rack.model import Rack
from chainfold.controller.rack.ownership import is_ready, runs_every_chain
from chainfold.controller.rewriter import cluster, shard_assignment
from chainfold.controller.rewriter.server import DEAD_S, Server, preferring_loggers

TICK_S = 0.025
_STALL_S = 0.15  # If `watch` wakes this late, heartbeats are waiting to be read too.
_STABLE_S, _LONGEST_STABLE_S, _REMEMBERED_S = 1, 300, 600


def _refuses_chains(rack: Rack, server: Server) -> bool:
    """Whether an owner has restarted and refuses the chains. It then has no state to lose."""
    refuses = "load" in server.refusals and rack.state.chains and server.name in rack.state.owners
    return bool(refuses and (link := server.link) and not cluster.loaded(link))


def _is_stable(server: Server, now: float) -> bool:
    """Whether a rewriter has been alive for long enough. Each recent failure doubles the wait."""
    failures = sum(now - at < _REMEMBERED_S for at in server.failures)
    return server.liveness.alive_for(now) >= min(
        _LONGEST_STABLE_S, _STABLE_S << max(0, failures - 1)
    )


async def watch(rack: Rack, tasks: asyncio.TaskGroup) -> None:
    last = judging_from = time.monotonic()
    while True:
        await asyncio.sleep(TICK_S)
        now = time.monotonic()
        if now - last > _STALL_S:
            judging_from = now + _STALL_S
        last = now
        if now >= judging_from:
            ownership.recover_failover(rack)
            await _check_rewriters(rack, now, tasks)


async def _check_rewriters(rack: Rack, now: float, tasks: asyncio.TaskGroup) -> None:
    for server in rack.servers.values():
        server.hang_up_if_frozen(now)
    servers = [server for name, server in rack.servers.items() if name not in rack.state.fenced]
    dead = [server for server in servers if server.is_silent(now) or _refuses_chains(rack, server)]
    refused = [shard for server in servers for shard in server.refused_shards(rack.state.owners)]
    if not (dead or refused) or rack.has_unknown_chains:
        return
    # If no rewriter has stayed alive, the fault is more likely the switch's or the controller's.
    alive = [s for s in servers if s.liveness.alive_for(now) >= DEAD_S and is_ready(rack, s)]
    if not (alive and rack.tables and rack.tables.can_steer):
        return
    willing = [server for server in alive if "shards" not in server.refusals]
    if dead:
        await _refresh_states(alive, tasks)
        await _fail_over(rack, dead, _best_survivors(rack, willing or alive), tasks)
    elif willing:
        survivors = _best_survivors(rack, willing)
        await _reassign(rack, refused, survivors)
        rack.note(f"{len(refused)} shards that their owner refused went to {', '.join(survivors)}")


async def _refresh_states(servers: Sequence[Server], tasks: asyncio.TaskGroup) -> None:
    """Learns whose log disk has filled since the last poll, without waiting for a slow rewriter."""
    links = {server: link for server in servers if (link := server.link)}
    if len(links) > 1:
        asking = [tasks.create_task(s.attempt("ask", link.state())) for s, link in links.items()]
        await asyncio.wait(asking, timeout=TICK_S)


def _best_survivors(rack: Rack, servers: Sequence[Server]) -> list[str]:
    """Those that should take shards. One that is drained or cannot log is better than none."""
    servers = [server for server in servers if runs_every_chain(rack, server)] or servers
    servers = [server for server in servers if server.name not in rack.state.drained] or servers
    return preferring_loggers(servers)


async def _reassign(
    rack: Rack, shards: Collection[int], survivors: Sequence[str], fence: Sequence[str] = ()
) -> None:
    """Gives shards to the survivors without their state, and shuts out the rewriters in `fence`."""
    state = rack.state
    kept = [None if shard in shards else owner for shard, owner in enumerate(state.owners)]
    owners = tuple(shard_assignment.filled(kept, survivors))
    new = replace(state, owners=owners, fenced=(*state.fenced, *fence), epoch=state.epoch + 1)
    rack.state_manager.commit_later(lambda _: new)
    try:
        await reconciler.steer(rack, fencing=True)
    except ChainfoldError as error:
        rack.report("repair", error)
    rack.dirty.set()


async def _fail_over(
    rack: Rack, dead: Sequence[Server], survivors: Sequence[str], tasks: asyncio.TaskGroup
) -> None:
    names = [server.name for server in dead]
    lost = [shard for shard, owner in enumerate(rack.state.owners) if owner in names]
    for server in dead:
        server.hang_up()
        if lost:
            server.failures.append(time.monotonic())
    await _reassign(rack, lost, survivors, fence=names)
    event = f"{', '.join(names)} went out of service"
    if lost:
        rack.failovers += 1
        event += f"; {len(lost)} shards went to {', '.join(survivors)}"
        if any(tenant.build.pools for tenant in rack.live):
            tasks.create_task(_hold_down_ports(rack, dead, survivors))
    rack.note(event)


async def _hold_down_ports(rack: Rack, dead: Sequence[Server], survivors: Sequence[str]) -> None:
    """Holds down the ports that the dead rewriters' logs show in use.

    This covers ports that the survivors did not get with the shards, as from an earlier release. It
    follows the failover, since reading logs takes longer than subscribers should wait.
    """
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
    """Lets fenced rewriters back in once they have stayed healthy for long enough."""
    now = time.monotonic()
    healthy = [
        name
        for name, server in rack.servers.items()
        if name in rack.state.fenced and _is_stable(server, now) and is_ready(rack, server)
    ]
    if healthy:
        await reconciler.converge(rack)  # This takes their old shards away while the fence holds.
        rack.state_manager.commit_later(
            lambda s: replace(s, fenced=tuple(name for name in s.fenced if name not in healthy))
        )
        await reconciler.steer(rack)
        rack.note(f"{', '.join(healthy)} joined")
        # The switch's flow cache may still drop their frames, so no shard moves until it settles.
        await rack.switch().driver.settle()
