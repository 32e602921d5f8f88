"""Compares what a chain and a program do with flows.

The chain meets its translators one by one, while the program has one lookup for several: the chain's
`pending_hops` are compared with that lookup's mapping once they add up to it. A reply's hit leaves the
earlier hops in `pending_reverse`.
"""

from dataclasses import replace
from itertools import product

from chainfold.synthesizer.verify.compare.calls import read_in_turn
from chainfold.synthesizer.verify.compare.findings import Difference
from chainfold.synthesizer.verify.compare.search import forward_query
from chainfold.synthesizer.verify.compare.walk import (
    NOWHERE,
    FlowContext,
    Found,
    Pair,
    Passed,
    Walk,
)
from chainfold.synthesizer.verify.machines import rewriter
from chainfold.synthesizer.verify.machines.rack import SHARDS
from chainfold.synthesizer.verify.machines.rewriter import Asking
from chainfold.synthesizer.verify.readers.program_file import Hit, TableQuery
from chainfold.synthesizer.verify.source.site import AtElement
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.change import Change, commit, flush
from chainfold.synthesizer.verify.symbolic.events import DROPPED, Broken, Event, Reading
from chainfold.synthesizer.verify.symbolic.flows import Flows, Trail, translating
from chainfold.synthesizer.verify.symbolic.frame import Frame, read
from chainfold.synthesizer.verify.symbolic.mappings import MappingHop, mapping_of, written
from chainfold.synthesizer.verify.symbolic.space import Set

_UNWRITTEN: dict[v.Var, v.Term] = {var: var for var in v.TUPLE}


def arrive(walk: Walk, pair: Pair, frames: Set, trail: Trail) -> None:
    context, (at, settings) = pair.context, (pair.chain.at, pair.chain.settings)
    facts, known = dict(context.facts), context.known
    if context.pending_reverse and context.pending_reverse[-1].element == at.element:
        _retrace(walk, pair._replace(chain=at), context.pending_reverse, [], frames, trail)
        return
    if context.pending_hops or context.pending_reverse:
        if settings.finds_replies(settings.specs[at.input]):
            _check_no_reply(walk, pair, frames, trail)
    else:
        for query in pair.chain.queries(context.was_reply):
            if query not in facts:
                if context.fresh and isinstance(pair.rack, Reading):
                    read_in_turn(walk, pair, frames, trail)
                elif context.fresh and not _asks(pair.rack, query):
                    continue
                else:
                    walk.ask_table(query, pair, frames, trail)
                return
            if (known := facts[query]) and query.reply:
                walk.push(pair._replace(chain=Found(at, known)), frames, trail)
                return
    done, spec = len(context.pending_hops), settings.specs[at.input]
    ahead = known.hops[done:] if known and known.hops[:done] == context.pending_hops else ()
    if ahead and ahead[0].element == at.element:
        options = ahead[:1]
    elif isinstance(spec, tuple):
        options = tuple(MappingHop(at.element, settings, pattern) for pattern in spec)
    else:
        walk.go(pair._replace(chain=walk.source.site(at).out(spec)), frames, trail)
        return
    for hop in dict.fromkeys(options):
        terms, choice = _terms(written([hop]))
        moved, part, after = walk.rebase(choice, at, _translatable(walk, frames), trail)
        if pair.rack == DROPPED:
            # No lookup will be compared with earlier hops, and a loop would add them without end.
            opened = pair.recalling(pending_hops=(hop,), choices=(), known=None)
        else:
            hops, choices = (*context.pending_hops, hop), (*context.choices, options)
            opened = pair.recalling(pending_hops=hops, choices=choices, known=known)
        onward = walk.source.site(_translated(moved, hop, terms)).out(hop.pattern.forward_output)
        onward = Passed(onward) if isinstance(onward, AtElement) else onward
        walk.go(opened._replace(chain=onward), part, after._replace(start=trail.start))


def _translatable(walk: Walk, frames: Set) -> Set:
    """Click translates only the addresses of a TCP segment that ends before its checksum."""
    now = read(walk.space, Frame(True))
    return frames & (now.has("transport", 18) | now[v.PROTO].equals(v.UDP))


def _check_no_reply(walk: Walk, pair: Pair, frames: Set, trail: Trail) -> None:
    """A tuple between folded translators must be no reply, unless a port could be chosen so."""
    at = pair.chain.at
    constants = {var: term for var, term in at.frame.new_tuple if isinstance(term, int)}
    if len(constants) < len(at.frame.new_tuple):
        return
    for flows in walk.flows.values():
        if flows.hops[-1].element == at.element:
            replies = walk.space.forget(flows.replies(walk.space.exactly(constants)), constants)
            walk.differ(pair, frames & replies, trail, "state", "it may be a reply there")


def bind_or_go_on(walk: Walk, pair: Pair, frames: Set, trail: Trail) -> None:
    at, rack, context = pair.chain.at, pair.rack, pair.context
    hops, known = context.pending_hops, context.known
    mapping = mapping_of(hops)
    asks = _asks(rack, forward_query(hops, context.was_reply))
    hit = rack.lookup.hit(mapping) if asks and (not known or known.hops == hops) else None
    if not hit:
        walk.go(pair._replace(chain=at), frames, trail)
        return
    _check_mapping(walk, pair, hit, frames, trail)
    turn = 0 if known or rack.lookup.by_source else rack.lookup.hits.index(hit)
    if known:
        _check_shards(walk, pair, known, frames, trail)
    else:
        walk.open(hops, context.was_reply, rack.lookup.shard, frames, trail, turn)
    change, (left, rack_frame) = commit(at.frame, rack.at.frame)
    at, frames, trail = walk.rebase([change, translating(mapping)], at, frames, trail)
    onward = at._replace(frame=left.write(_UNWRITTEN))
    start = rack.at._replace(link=hit.link, frame=rack_frame._replace(unwritten=True))
    trail = trail._replace(start=start, needs=known, turn=turn)
    walk.go(Pair(onward, start, FlowContext(context.was_reply, mapping.allocates)), frames, trail)


def _check_mapping(walk: Walk, pair: Pair, hit: Hit, frames: Set, trail: Trail) -> None:
    context, lookup = pair.context, pair.rack.lookup
    wanted = mapping_of(context.pending_hops)
    if hit.mapping.writes != wanted.writes:
        low, high = dict(wanted.writes).get(v.SPORT, (0, 0))
        kept = walk.space[v.SPORT].between(*dict(hit.mapping.writes).get(v.SPORT, (0, 0)))
        telling = frames & kept & ~walk.space[v.SPORT].between(low, high)
        why = "the flow gets other values than its pattern allows"
        if not walk.differ(pair, telling, trail, why=why):
            walk.differ(pair, frames, trail, why=why)
    elif hit.mapping != wanted:
        why = "the flow has other timeouts, limits or port order"
        walk.differ(pair, frames, trail, "state", why)
    hops, folds = tuple(mapping_of([hop]) for hop in context.pending_hops), walk.rack.program.folds
    if walk.rack.rewriter.followed.intersection(hops) and folds.get(wanted, (wanted,)) != hops:
        why = "the flow's ICMP errors and fragments would get other addresses"
        walk.differ(pair, frames, trail, "state", why)
    if context.known:
        return
    by_source = any(hop.pattern.by_source for hop in context.pending_hops)
    turns = [mapping_of(hops).identity for hops in product(*context.choices)]
    if [h.mapping.identity for h in lookup.hits] != turns or lookup.by_source != by_source:
        walk.differ(pair, frames, trail, "state", "new flows take other patterns in turn")
    # A core knows only its own flows, so those of two shards must differ once translated.
    if hit.mapping.allocates and not _keeps_shard(hit, lookup.shard):
        walk.differ(pair, frames, trail, "shard", "two shards may hand out the same port")


def _keeps_shard(hit: Hit, field: v.Var | None) -> bool:
    """Whether the low bits of `field`, which pick a flow's shard, are the same after translation."""
    allocated = field is v.SPORT and hit.mapping.allocates and hit.by_port
    return allocated or field not in dict(hit.mapping.writes)


def _check_shards(walk: Walk, pair: Pair, flows: Flows, frames: Set, trail: Trail) -> None:
    """Reports a packet that would look for its flow in another shard than the flow is in."""
    space, lookup = walk.space, pair.rack.lookup
    reply, hit = lookup.query.reply, lookup.hit(flows.mapping)
    home = v.OPPOSITE[flows.shard] if reply and flows.shard else flows.shard
    if hit and lookup.shard is home and (not reply or _keeps_shard(hit, flows.shard)):
        return
    why = "this packet's lookup is made in another shard than its flow is in"
    found = flows.restoring() if reply else Change(ensures=space.all)
    assert found.ensures is not None
    here, there = (space[field] if field else space.word(0, 16) for field in (lookup.shard, home))
    for shard in range(SHARDS):
        part = frames & here.masked(shard, SHARDS - 1)
        change = replace(found, ensures=found.ensures & ~there.masked(shard, SHARDS - 1))
        after = Trail(trail.port, None, trail, part, (change,), flows, reply)
        if walk.findings.add(
            Difference("shard", why, None, None, change.after(space, part), after)
        ):
            return


def reply(walk: Walk, pair: Pair, hit: Hit | None, frames: Set, trail: Trail) -> None:
    at, flows, rack = pair.chain.at, pair.chain.flows, pair.rack
    if hit:
        _check_shards(walk, pair, flows, frames, trail)
        change, (left, rack_frame) = commit(at.frame, rack.at.frame)
        rack = rack.at._replace(link=hit.link, frame=rack_frame._replace(unwritten=True))
        _check_short(walk, rack, flows, change, frames & ~_translatable(walk, frames), trail)
    else:
        change, [left] = commit(at.frame)
    frames = _translatable(walk, frames)
    onward = Pair(at._replace(frame=left), rack, FlowContext(was_reply=True))
    _retrace(walk, onward, flows.hops, [change, flows.restoring()], frames, trail, flows)


def _check_short(
    walk: Walk, start: rewriter.AtNode, flows: Flows, change: Change, frames: Set, trail: Trail
) -> None:
    """A short reply keeps the ports that it came with, so no rule may pass it by restored ones."""
    ports = [v.OPPOSITE[var] for var, _ in flows.mapping.writes if var in (v.SPORT, v.DPORT)]
    if not ports or not frames.satisfiable():
        return
    _, frames, trail = walk.rebase([change, flows.restoring()], NOWHERE, frames, trail)
    trail = trail._replace(start=start, needs=flows, reply=True)
    for part in walk.rack.rewriter.passing(start, frames):
        swayed = part & walk.space.forget(frames & ~part, ports)
        why = "a short TCP segment is passed by ports that it does not carry"
        walk.differ(Pair(None, Broken("passes it")), swayed, trail, why=why)


def _retrace(
    walk: Walk,
    pair: Pair,
    hops: tuple[MappingHop, ...],
    changes: list[Change],
    frames: Set,
    trail: Trail,
    needs: Flows | None = None,
) -> None:
    """Undoes the last of `hops`. The variables hold the tuple with all of them undone."""
    terms, choice = _terms({v.OPPOSITE[var]: ends for var, ends in written(hops[:-1]).items()})
    at = pair.chain._replace(renewed=hops[-1].settings.sets_annotation)
    at, frames, after = walk.rebase(changes + choice, at, frames, trail)
    at = _translated(at, hops[-1], _UNWRITTEN | terms)
    onward = pair._replace(chain=walk.source.site(at).out(hops[-1].pattern.reply_output))
    after = after._replace(start=pair.rack if needs else trail.start, needs=needs, reply=True)
    walk.go(onward.recalling(pending_reverse=hops[:-1]), frames, after)


def look_up_alone(walk: Walk, pair: Pair, flows: Flows | None, frames: Set, trail: Trail) -> None:
    """The chain has dropped the packet, so the program must too, in the end."""
    rack, lookup = pair.rack, pair.rack.lookup
    if not flows and not walk.differ(pair, frames, trail, "state", "a dropped packet opens a flow"):
        return
    hit = lookup.hit(flows.mapping) if flows else lookup.hits[0]
    reply = lookup.query.reply
    translate = flows.restoring() if flows and reply else translating(hit.mapping)
    _, frames, trail = walk.rebase([flush(rack.at.frame), translate], NOWHERE, frames, trail)
    start = rack.at._replace(link=hit.link, frame=Frame(True, unwritten=True))
    walk.go(Pair(DROPPED, start), frames, trail._replace(start=start, needs=flows, reply=reply))


def _asks(event: Event, query: TableQuery) -> bool:
    return isinstance(event, Asking) and event.lookup.query == query


def _terms(ranges: dict[v.Var, tuple[int, int]]) -> tuple[dict[v.Var, v.Term], list[Change]]:
    """What a hop writes, and the change that chooses a port if the hop has a range."""
    terms: dict[v.Var, v.Term] = {
        var: lo if lo == hi else v.CHOSEN for var, (lo, hi) in ranges.items()
    }
    return terms, [Change({v.CHOSEN: (low, high)}) for low, high in ranges.values() if low != high]


def _translated(at: AtElement, hop: MappingHop, terms: dict[v.Var, v.Term]) -> AtElement:
    frame = at.frame.write(terms)
    next_hop = frame.term(v.DST) if hop.settings.sets_annotation else at.next_hop
    return at._replace(frame=frame, next_hop=next_hop)
