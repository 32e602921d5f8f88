"""Compares a chain and a program where a frame's real bytes count: in an action, or a raw read."""

from dataclasses import replace
from typing import Any

from chainfold.synthesizer.verify.compare.walk import NOWHERE, FlowContext, Pair, Passed, Walk
from chainfold.synthesizer.verify.machines import rewriter
from chainfold.synthesizer.verify.machines.effects import PINNED, SHARDED, WAITING, effects
from chainfold.synthesizer.verify.machines.filter_effects import REJECTING
from chainfold.synthesizer.verify.source.site import AtElement
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.change import Change, commit, flush
from chainfold.synthesizer.verify.symbolic.events import DROPPED, Calling, Event, Reading
from chainfold.synthesizer.verify.symbolic.flows import Trail
from chainfold.synthesizer.verify.symbolic.frame import Frame, by_kind, differing, unequal
from chainfold.synthesizer.verify.symbolic.routes import ROUTE
from chainfold.synthesizer.verify.symbolic.space import Set, Space, too_intricate

_MOST_STAMPS = 512


def read_in_turn(walk: Walk, pair: Pair, frames: Set, trail: Trail) -> None:
    """The side with fewer writes reads raw bytes first. If they are level, the writes are made real."""
    sides = [side.at if isinstance(side, Reading) else None for side in pair[:2]]
    chain, rack = sides
    disturbances = {side.frame._replace(writes=side.frame.new_tuple) for side in sides if side}
    if chain and rack and len(disturbances) == 1:
        change, left = commit(chain.frame, rack.frame)
        chain, frames, trail = walk.rebase([change], chain, frames, trail)
        chain = chain._replace(frame=left[0], cleared=True)
        rack = rack._replace(frame=left[1], cleared=True)
        walk.go(Pair(chain, rack, pair.context), frames, trail._replace(start=rack))
    elif chain and pair.rack == DROPPED and _may_flush(walk.space, chain.frame, frames):
        chain, frames, trail = walk.rebase([flush(chain.frame)], chain, frames, trail)
        walk.go(pair._replace(chain=chain._replace(frame=Frame(chain.frame.ip))), frames, trail)
    elif rack and pair.chain == DROPPED:
        _, frames, trail = walk.rebase([flush(rack.frame)], NOWHERE, frames, trail)
        rack = rack._replace(frame=Frame(rack.frame.ip))
        walk.go(pair._replace(rack=rack), frames, trail._replace(start=rack))
    elif any(side and len(side.frame.stamps) > _MOST_STAMPS for side in sides):
        raise too_intricate("it reads IP options in a loop that no TTL ends")
    elif chain and (not rack or _progress(chain.frame) <= _progress(rack.frame)):
        walk.go(pair._replace(chain=chain._replace(cleared=True)), frames, trail)
    elif rack:
        walk.go(pair._replace(rack=rack._replace(cleared=True)), frames, trail)


def _may_flush(space: Space, frame: Frame, frames: Set) -> bool:
    """False if the program has dropped `frames` for a byte that the chain has yet to read."""
    own = (
        var
        for purpose, var in space.spares.items()
        if isinstance(purpose, tuple) and purpose[2] == frame.disturbance(*purpose[:2])
    )
    return not frame.new_tuple and space.forget(frames, own) == frames


def check_alone(walk: Walk, pair: Pair, side: int, frames: Set, trail: Trail) -> None:
    """A check of the header that changes nothing is only a test, so one side may make it alone."""
    call: Calling[Any] = pair.rack if side else pair.chain
    for effect in effects(walk.space, call):
        if effect.change == Change() and effect.guard is not None:
            onward = call.outputs[effect.output] if effect.output < len(call.outputs) else None
            onward = onward._replace(frame=call.frame) if onward else DROPPED
            moved = pair._replace(rack=onward) if side else pair._replace(chain=onward)
            walk.go(moved, frames & effect.guard, trail)
            frames &= ~effect.guard
    if frames.satisfiable():
        make_call(walk, pair, frames, trail)


def make_call(walk: Walk, pair: Pair, frames: Set, trail: Trail) -> None:
    calls: list[Calling[Any]] = [side for side in pair[:2] if isinstance(side, Calling)]
    first, last = calls[0], calls[-1]
    splits = first.action.name == "FRAGMENT"
    # An ICMP error is a real frame even if its cause was none, so impossible causes go first.
    if len(calls) == 1 or first.action.name in ("ICMP_ERROR", *REJECTING):
        frames &= walk.findings.witness.possible
    is_early = pair.context.pending_hops and not splits  # The program owes a lookup first.
    spared = pair.rack == DROPPED and first.action.name in WAITING
    if len(calls) == 1 and DROPPED in pair[:2]:
        if first.action.name in (*PINNED, *SHARDED) and not spared:
            # A rewriter learns only from a whole ARP packet.
            learns = first.action.name in ("ARP_LEARN", "NEIGHBOUR_LEARN")
            long = walk.space[v.LENGTH].between(42 if learns else 0)
            walk.differ(pair, frames & long, trail, "state", "only one of them keeps state for it")
    elif len(calls) == 1 or _request(first) != _request(last) or is_early:
        both_route = len(calls) == 2 and first.action.name == last.action.name == ROUTE
        why = "the two take a live route with other tables, own prefixes or ways out"
        walk.differ(pair, frames, trail, why=why if both_route and not is_early else "")
        return
    else:
        parts = [*differing(walk.space, frames, first.frame, last.frame, () if splits else None)]
        hops = (walk.space.word(call.next_hop or 0, 32) for call in calls)
        parts += unequal(frames, *hops)
        telling = (part & _going_on(walk, first) for part in parts)
        if any(walk.differ(pair, part, trail) for part in (*telling, *parts)):
            return
    alike = last.frame._replace(stamps=first.frame.stamps)  # Stamps matter only with IP options.
    change, left = commit(first.frame, alike) if splits else (flush(first.frame), [])
    for effect in walk.source.effects(first):
        if spared and effect.makes:  # With no state made, nothing is asked or refused.
            continue
        chain, rack = (
            side.outputs[effect.output]
            if isinstance(side, Calling) and effect.output < len(side.outputs)
            else None
            for side in pair[:2]
        )
        guarded = replace(change, ensures=effect.guard)
        at, part, after = walk.rebase([guarded, effect.change], chain or NOWHERE, frames, trail)
        after = after._replace(reply=effect.restores, route=effect.route)
        is_first_piece = splits and not effect.output
        context = pair.context if is_first_piece else FlowContext(pair.context.was_reply)
        for fresh, kind in by_kind(walk.space):
            bare = {v.SPORT: v.SPORT, v.DPORT: v.DPORT} if effect.output else {}
            one, other = (frame.write(bare) for frame in left) if splits else (fresh, fresh)
            start: rewriter.AtNode | Event = rack._replace(frame=other) if rack else DROPPED
            onward: AtElement | Event = at._replace(frame=one) if chain else DROPPED
            if context.pending_hops and isinstance(onward, AtElement):
                onward = Passed(onward)
            walk.go(Pair(onward, start, context), part & kind, after._replace(start=start))


def _going_on(walk: Walk, call: Calling[AtElement]) -> Set:
    """Frames that the chain does not just drop after a check, and so make the better examples."""
    if call.action.name != "CHECK_IP" or not (onward := call.outputs[0]):
        return walk.space.all
    outcomes = walk.source.outcomes(onward._replace(frame=call.frame))
    return ~outcomes.get(DROPPED, walk.space.none)


def _request(call: Calling[Any]) -> tuple[object, ...]:
    return call.action, len(call.outputs), call.next_hop is None


def _progress(frame: Frame) -> tuple[int, int]:
    return frame.ttl, len(frame.stamps)
