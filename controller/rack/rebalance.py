"""Moves shards, with their state, until the rewriters that should have them share them evenly.

A few shards at a time are frozen: their flows go on, but they open none. Their state is copied to the new
owner. From then until the old one lets go, either would translate a known flow alike.
"""

import asyncio
import time

from chainfold.common.errors import ChainfoldError
from chainfold.controller.errors import Conflict
from chainfold.controller.rack import spare_logs
from chainfold.controller.rack.failover import TICK_S, is_ready, runs_every_chain
from chainfold.controller.rack.model import SETTLE_S, Rack
from chainfold.controller.rewriter import cluster, shard_assignment
from chainfold.controller.rewriter.cluster import Move
from chainfold.controller.rewriter.server import Server, preferring_loggers
from chainfold.controller.store.state import RackState

AT_ONCE = 8
_RETURN_S = 5


def members(rack: Rack) -> list[str]:
    """Those that should have shards."""
    state, now = rack.state, time.monotonic()
    return [
        name
        for name, server in rack.servers.items()
        if name not in (*state.fenced, *state.drained)
        and (
            name in state.owners
            or (server.vitals.alive_for(now) >= 0 and runs_every_chain(rack, server))
        )
    ]


def next_move(rack: Rack) -> Move | None:
    """One that cannot write its log keeps the shards that it has, and gains some only as a last resort."""
    wanted = members(rack)
    if rack.stopping or not wanted or not rack.switch().can_steer:
        return None
    takers = preferring_loggers(rack.servers[name] for name in wanted)
    moves: dict[tuple[str, str], list[int]] = {}
    owners = rack.state.owners
    for shard, (source, target) in enumerate(
        zip(owners, shard_assignment.evened(owners, takers), strict=True)
    ):
        if not source or not target or source == target:
            continue
        giver, taker = rack.servers[source], rack.servers[target]
        if source in wanted and (giver.log_error or taker.log_error):
            continue
        if is_ready(rack, giver) and runs_every_chain(rack, taker):
            moves.setdefault((source, target), []).append(shard)
    return next((Move(tuple(shards[:AT_ONCE]), *ends) for ends, shards in moves.items()), None)


async def make(rack: Rack, move: Move) -> None:
    """Call it after `converge`. If it fails, the shards stay where they were."""
    source, target, epoch = (
        rack.servers[move.source].link,
        rack.servers[move.target].link,
        rack.state.epoch,
    )

    def moved(state: RackState) -> RackState:
        if state.epoch != epoch:
            raise Conflict(
                None, "a rewriter failed while shards were moving", "they will be moved again"
            )
        owners = (
            move.target if n in move.shards else owner for n, owner in enumerate(state.owners)
        )
        return state._replace(owners=tuple(owners))

    if not (source and target):
        raise Conflict(
            None, f"{move.source} or {move.target} does not answer", "check that both run"
        )
    ends = rack.servers[move.source], rack.servers[move.target]
    rack.move = move
    try:
        rack.enter(f"moving shards from {move.source} to {move.target}")
        await rack.steer()
        cluster.require_roles(ends, rack.state, move)
        await target.adopt(await source.export(move.shards))
        if (ends[0].link, ends[1].link) != (source, target):
            cause = "a rewriter started again while shards were moving"
            raise Conflict(None, cause, "they will be moved again")
        await rack.commit(moved)
    except ChainfoldError:
        rack.move = None
        gaining, losing = cluster.reassignments(ends, rack.state, None)
        await cluster.together(gaining + losing)
        raise
    finally:
        rack.move = None
        rack.enter("")
    await rack.steer(letting_go=False)
    # Between two calls, so that no failover waits for the switch's cache and queues.
    await rack.switch().driver.settle()
    await asyncio.sleep(SETTLE_S)
    await rack.steer()
    rack.moved += len(move.shards)


async def _await_return(rack: Rack, server: Server) -> None:
    """Just after a restart it may show as well, and yet be fenced for the gap in its pulse."""
    deadline = time.monotonic() + _RETURN_S
    while (now := time.monotonic()) < deadline:
        is_well = server.vitals.alive_for(now) >= 0 and is_ready(rack, server)
        if is_well and server.name not in rack.state.fenced:
            return
        await asyncio.sleep(TICK_S)


async def drain(rack: Rack, name: str, drained: bool) -> None:
    """Returns once the shards have moved."""
    if not drained:
        await _await_return(rack, rack.servers[name])
    async with rack.change_lock:
        before = rack.state.drained
        await rack.converge()
        if drained and not rack.switch().can_steer:
            cause = "no shard can move, since the switch's P4 program has other tables for them"
            raise Conflict(None, cause, "run `chainfold rebuild --disruptive` first")
        if drained and name in rack.state.owners and not set(members(rack)) - {name}:
            raise Conflict(
                None,
                f"no other rewriter can take the shards of {name}",
                "start or undrain one first",
            )
        others = tuple(other for other in before if other != name)
        await rack.commit(lambda state: state._replace(drained=others + (name,) * drained))
        try:
            while move := next_move(rack):
                await make(rack, move)
            if rack.stopping:
                raise Conflict(None, "the controller is stopping", "try again once it is back")
            if drained and name in rack.state.owners:
                raise rack.servers[name].trouble()
        except ChainfoldError:
            await rack.commit(lambda state: state._replace(drained=before), force=True)
            raise
        if drained:
            await spare_logs.secure(rack, rack.servers[name])
        rack.note(f"{name} is {'drained' if drained else 'no longer drained'}")
