"""Moves shards, with their state, until the rewriters that should have them share them evenly.

A few shards at a time are frozen: their flows go on, but they open none. Their state is copied to the new
owner. From then until the old one lets go, either would translate a known flow alike.
"""

import asyncio
import time
from dataclasses import replace

from chainfold.common.errors import ChainfoldError
from chainfold.controller.errors import Conflict
from chainfold.controller.rack import reconciler, spare_logs
from chainfold.controller.rack.failover import TICK_S
from chainfold.controller.rack.model import Rack
from chainfold.controller.rack.ownership import is_ready, runs_every_chain
from chainfold.controller.rewriter import cluster, shard_assignment
from chainfold.controller.rewriter.cluster import Move
from chainfold.controller.rewriter.server import Server, preferring_loggers
from chainfold.controller.store.state import RackState

_SHARDS_AT_ONCE = 8
_RETURN_S = 5


def _eligible(rack: Rack) -> list[str]:
    """The rewriters that should have shards."""
    state, now = rack.state, time.monotonic()
    return [
        name
        for name, server in rack.servers.items()
        if name not in (*state.fenced, *state.drained)
        and (
            name in state.owners
            or (server.liveness.alive_for(now) >= 0 and runs_every_chain(rack, server))
        )
    ]


def next_move(rack: Rack) -> Move | None:
    """A rewriter that cannot write its log keeps its shards, and gains more only as a last resort."""
    wanted = _eligible(rack)
    if rack.stopping or not wanted or not rack.switch().can_steer:
        return None
    takers = preferring_loggers(rack.servers[name] for name in wanted)
    moves: dict[tuple[str, str], list[int]] = {}
    owners = rack.state.owners
    evened = shard_assignment.evened(owners, takers)
    for shard, (source, target) in enumerate(zip(owners, evened, strict=True)):
        if not source or not target or source == target:
            continue
        giver, taker = rack.servers[source], rack.servers[target]
        if source in wanted and (giver.log_error or taker.log_error):
            continue
        if is_ready(rack, giver) and runs_every_chain(rack, taker):
            moves.setdefault((source, target), []).append(shard)
    return next(
        (Move(tuple(shards[:_SHARDS_AT_ONCE]), *ends) for ends, shards in moves.items()), None
    )


async def move_shards(rack: Rack, move: Move) -> None:
    """Call it after `converge`. If it fails, the shards stay where they were."""
    ends = rack.servers[move.source], rack.servers[move.target]
    source, target, epoch = ends[0].link, ends[1].link, rack.state.epoch

    def moved(state: RackState) -> RackState:
        if state.epoch != epoch:
            cause = "a rewriter failed while shards were moving"
            raise Conflict(None, cause, "they will be moved again")
        owners = (
            move.target if n in move.shards else owner for n, owner in enumerate(state.owners)
        )
        return replace(state, owners=tuple(owners))

    if not (source and target):
        cause = f"{move.source} or {move.target} does not answer"
        raise Conflict(None, cause, "check that both run")
    rack.move = move
    try:
        rack.step = f"moving shards from {move.source} to {move.target}"
        await reconciler.steer(rack)
        cluster.require_roles(ends, rack.state, move)
        await target.adopt(await source.export(move.shards))
        if (ends[0].link, ends[1].link) != (source, target):
            cause = "a rewriter started again while shards were moving"
            raise Conflict(None, cause, "they will be moved again")
        await rack.commit(moved)
    except ChainfoldError:
        await reconciler.cancel_move(rack, ends)
        raise
    finally:
        rack.move = None
        rack.step = ""
    await reconciler.steer(rack, release=False)
    # This wait is outside `steer`, so that no failover waits for the switch's cache and queues.
    await rack.switch().driver.settle()
    await asyncio.sleep(reconciler.SETTLE_S)
    await reconciler.steer(rack)
    rack.moved += len(move.shards)


async def _move_all(rack: Rack) -> None:
    """Any failover undoes the move that is under way. It is made again if neither of its ends failed."""
    while move := next_move(rack):
        fenced_before = set(rack.state.fenced)
        try:
            await move_shards(rack, move)
        except ChainfoldError:
            failed = set(rack.state.fenced) - fenced_before
            if not failed or move.source in failed or move.target in failed:
                raise
            await reconciler.converge(rack)


async def _await_return(rack: Rack, server: Server) -> None:
    """Waits for a restarted rewriter. It may look healthy, and still be fenced for its silence."""
    deadline = time.monotonic() + _RETURN_S
    while (now := time.monotonic()) < deadline:
        is_healthy = server.liveness.alive_for(now) >= 0 and is_ready(rack, server)
        if is_healthy and server.name not in rack.state.fenced:
            return
        await asyncio.sleep(TICK_S)


async def drain(rack: Rack, name: str, drained: bool) -> None:
    """Returns once the shards have moved."""
    if not drained:
        await _await_return(rack, rack.servers[name])
    async with rack.change_lock:
        before = rack.state.drained
        await reconciler.converge(rack)
        if drained and not rack.switch().can_steer:
            cause = "no shard can move, since the switch's P4 program has other tables for them"
            raise Conflict(None, cause, "run `chainfold rebuild --disruptive` first")
        if drained and name in rack.state.owners and not set(_eligible(rack)) - {name}:
            cause = f"no other rewriter can take the shards of {name}"
            raise Conflict(None, cause, "start or undrain one first")
        others = tuple(other for other in before if other != name)
        after = (*others, name) if drained else others
        await rack.commit(lambda state: replace(state, drained=after))
        try:
            await _move_all(rack)
            if rack.stopping:
                raise Conflict(None, "the controller is stopping", "try again once it is back")
            if drained and name in rack.state.owners:
                raise rack.servers[name].trouble()
        except ChainfoldError:
            await rack.commit(lambda state: replace(state, drained=before), force=True)
            raise
        if drained:
            await spare_logs.await_safe(rack, rack.servers[name])
        rack.note(f"{name} is {'drained' if drained else 'no longer drained'}")
