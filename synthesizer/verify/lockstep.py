"""Runs the chain and its compiled files side by side, and notes where they part.

Each runs by itself to its next event. They must then leave by the same port with the same bytes, call
the same service on the same bytes, or use the same flow. The chain meets its rewriters one by one, while
the program has one lookup for several: the hops that the chain has `opened` are compared with that
lookup's mapping once they add up to it, and a reply's hit leaves the earlier ones `owed`.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

from chainfold.synthesizer.verify import rewriter, sharding
from chainfold.synthesizer.verify import variables as v
from chainfold.synthesizer.verify.change import Change, commit, flush
from chainfold.synthesizer.verify.effects import PINNED, effects
from chainfold.synthesizer.verify.events import DROPPED, Broken, Calling, Event, Leaves, Reading
from chainfold.synthesizer.verify.findings import Difference, Findings
from chainfold.synthesizer.verify.flows import Flows, Trail, translating
from chainfold.synthesizer.verify.frame import Frame, by_kind, differing, read, unequal
from chainfold.synthesizer.verify.mappings import Hop, identity, mapping_of, written
from chainfold.synthesizer.verify.program_file import Hit, Question
from chainfold.synthesizer.verify.rack import Rack
from chainfold.synthesizer.verify.rewriter import Asking
from chainfold.synthesizer.verify.search import Search, forward_question
from chainfold.synthesizer.verify.source import Source
from chainfold.synthesizer.verify.source_site import Arrival, At
from chainfold.synthesizer.verify.space import Set, divide, too_intricate

_MOST_STAMPS = 512
_UNWRITTEN: dict[v.Var, v.Term] = {var: var for var in v.TUPLE}


@dataclass(frozen=True)
class Passed(Event):
    """The chain is about to go on from `at`, with hops that a lookup may now account for."""

    at: At


@dataclass(frozen=True)
class Found(Event):
    """The chain's rewriter has found a reply."""

    at: At
    flows: Flows


class Memory(NamedTuple):
    turned: bool = False
    # Its port has just been chosen from a range, so it can be one that matches no entry ahead.
    fresh: bool = False
    opened: tuple[Hop, ...] = ()
    choices: tuple[tuple[Hop, ...], ...] = ()  # What each of `opened` could have been.
    known: Flows | None = None  # The flow that `opened` follows, if it is not new.
    owed: tuple[Hop, ...] = ()
    facts: tuple[tuple[Question, Flows | None], ...] = ()  # What the tables hold for this tuple.


class Pair(NamedTuple):
    chain: Any  # An event, or for `_go` a position.
    rack: Any
    memory: Memory = Memory()

    def knowing(self, question: Question, flows: Flows | None) -> "Pair":
        return self.recalling(facts=(*self.memory.facts, (question, flows)))

    def recalling(self, **changes: Any) -> "Pair":
        return self._replace(memory=self.memory._replace(**changes))


class Lockstep(Search[Pair]):
    def __init__(self, source: Source, rack: Rack, findings: Findings) -> None:
        super().__init__(source.space)
        self._source, self._rack, self._findings = source, rack, findings
        self.exits: dict[tuple[str, int], tuple[Frame, Set, Trail]] = {}  # By port and rewriter.
        self.steered: list[tuple[Asking, Set, Trail]] = []
        for port in source.chain.ports:
            for frame, start, frames in rack.entering(port):
                self._go(Pair(source.entry(port, frame), start), frames, Trail(port, start))

    def is_over(self) -> bool:
        return self._findings.are_enough

    def _go(self, pair: Pair, frames: Set, trail: Trail) -> None:
        if not frames.satisfiable() or pair.chain == pair.rack == DROPPED:
            return
        for rack, some in divide(frames, self._rack.rewriter.outcomes(pair.rack)):
            if isinstance(rack, Asking) and rack.steered_by != rack.at.server:
                self.steered.append((rack, some, trail))
                rack = replace(rack, steered_by=rack.at.server)
            for chain, part in divide(some, self._source.outcomes(pair.chain)):
                if isinstance(chain, Passed):
                    self.step(Pair(chain, rack, pair.memory), part, trail)
                elif chain != DROPPED or rack != DROPPED:
                    self.push(Pair(chain, rack, pair.memory), part, trail)

    def _differ(
        self, pair: Pair, frames: Set, trail: Trail, kind: str = "fate", why: str = ""
    ) -> bool:
        chain = pair.chain
        if isinstance(chain, Found):
            trail = Trail(trail.port, trail.start, trail, frames, (), chain.flows, True)
        elif pair.memory.known:
            trail = Trail(trail.port, trail.start, trail, frames, (), pair.memory.known)
        if isinstance(chain, Found | Passed | Arrival):
            hop = pair.memory.opened[-1].element if isinstance(chain, Passed) else chain.at.element
            chain = Broken(
                f"{'finds a reply' if isinstance(chain, Found) else 'translates it'} in {hop}"
            )
        return self._findings.add(Difference(kind, why, chain, pair.rack, frames, trail))

    def found(self, at: Pair, question: Question, flows: Flows, frames: Set, trail: Trail) -> None:
        self.push(at.knowing(question, flows), frames, trail)

    def _ask(self, question: Question, pair: Pair, frames: Set, trail: Trail) -> None:
        self.step(pair.knowing(question, None), frames, trail)
        self.ask(question, trail.port, pair, frames, trail)

    def step(self, at: Pair, frames: Set, trail: Trail) -> None:
        chain, rack, memory = at
        facts = dict(memory.facts)
        asked = rack.lookup.question if isinstance(rack, Asking) else None
        flows = facts.get(asked) if asked else None
        hit = rack.lookup.hit(flows.mapping) if flows else None
        if isinstance(rack, Broken) and rack.lost:
            if self._differ(
                at._replace(chain=None), frames, trail, "state", "a packet goes astray"
            ):
                self._go(at._replace(rack=DROPPED), frames, trail)
        elif asked and rack.at.frame.new_tuple:
            self._differ(at, frames, trail, why="the tuple is changed before its lookup")
        elif asked in facts and not hit and not rack.lookup.create:
            self._go(at._replace(rack=rack.at._replace(link=rack.lookup.miss)), frames, trail)
        elif isinstance(chain, Arrival):
            self._arrive(at, frames, trail)
        elif isinstance(chain, Reading) or isinstance(rack, Reading):
            self._read(at, frames, trail)
        elif isinstance(chain, Passed):
            self._bind_or_go_on(at, frames, trail)
        elif asked and asked not in facts and not rack.lookup.create:
            self._ask(asked, at, frames, trail)
        elif (checks := [_checks(side) for side in (chain, rack)]).count(True) == 1:
            self._check_alone(at, checks.index(True), frames, trail)
        elif isinstance(chain, Found) and (rack == DROPPED or (hit and flows is chain.flows)):
            self._reply(at, hit, frames, trail)
        elif asked and chain == DROPPED:
            self._look_up_alone(at, flows if hit else None, frames, trail)
        elif isinstance(chain, Calling) or isinstance(rack, Calling):
            self._call(at, frames, trail)
        elif isinstance(chain, Leaves) and isinstance(rack, Leaves) and chain.port == rack.port:
            if rack.server is not None:
                self.exits.setdefault((rack.port, rack.server), (rack.frame, frames, trail))
            parts = differing(self.space, frames, chain.frame, rack.frame)
            if not any(self._differ(at, part, trail) for part in parts) and memory.opened:
                self._differ(
                    at, frames, trail, "state", "the chain opens a flow, and the program none"
                )
        else:
            self._differ(at, frames, trail)

    def _read(self, pair: Pair, frames: Set, trail: Trail) -> None:
        """Whichever is behind reads first. When neither is, their writes are made real."""
        sides = [side.at if isinstance(side, Reading) else None for side in pair[:2]]
        chain, rack = sides
        if (
            chain
            and rack
            and chain.frame._replace(writes=chain.frame.new_tuple)
            == rack.frame._replace(writes=rack.frame.new_tuple)
        ):
            change, left = commit(chain.frame, rack.frame)
            chain, frames, trail = self.rebase([change], chain, frames, trail)
            chain, rack = (
                at._replace(frame=f, cleared=True)
                for at, f in zip((chain, rack), left, strict=True)
            )
            self._go(Pair(chain, rack, pair.memory), frames, trail._replace(start=rack))
        elif chain and pair.rack == DROPPED and not chain.frame.new_tuple:
            chain, frames, trail = self.rebase([flush(chain.frame)], chain, frames, trail)
            self._go(
                pair._replace(chain=chain._replace(frame=Frame(chain.frame.ip))), frames, trail
            )
        elif rack and pair.chain == DROPPED:
            _, frames, trail = self.rebase([flush(rack.frame)], _NOWHERE, frames, trail)
            rack = rack._replace(frame=Frame(rack.frame.ip))
            self._go(pair._replace(rack=rack), frames, trail._replace(start=rack))
        elif any(side and len(side.frame.stamps) > _MOST_STAMPS for side in sides):
            raise too_intricate("it reads IP options in a loop that no TTL ends")
        elif chain and (not rack or _progress(chain.frame) <= _progress(rack.frame)):
            self._go(pair._replace(chain=chain._replace(cleared=True)), frames, trail)
        elif rack:
            self._go(pair._replace(rack=rack._replace(cleared=True)), frames, trail)

    def _arrive(self, pair: Pair, frames: Set, trail: Trail) -> None:
        memory, (at, settings) = pair.memory, (pair.chain.at, pair.chain.settings)
        table, facts, known = identity(at.element), dict(memory.facts), memory.known
        if memory.owed and memory.owed[-1].element == at.element:
            self._retrace(pair._replace(chain=at), memory.owed, [], frames, trail)
            return
        if memory.opened or memory.owed:
            self._check_no_reply(pair, frames, trail)
        else:
            for question in Question(table, True), Question(table, False, memory.turned):
                if question not in facts:
                    if memory.fresh and isinstance(pair.rack, Reading):
                        self._read(pair, frames, trail)
                    elif memory.fresh and not _asks(pair.rack, question):
                        continue
                    else:
                        self._ask(question, pair, frames, trail)
                    return
                if (known := facts[question]) and question.reply:
                    self.push(pair._replace(chain=Found(at, known)), frames, trail)
                    return
        done, spec = len(memory.opened), settings.specs[at.input]
        ahead = known.hops[done:] if known and known.hops[:done] == memory.opened else ()
        if ahead and ahead[0].element == at.element:
            options = ahead[:1]
        elif isinstance(spec, tuple):
            options = tuple(Hop(at.element, settings, pattern) for pattern in spec)
        else:
            self._go(pair._replace(chain=self._source.site(at).out(spec)), frames, trail)
            return
        for hop in dict.fromkeys(options):
            terms, choice = _terms(written([hop]))
            moved, part, after = self.rebase(choice, at, self._translatable(frames), trail)
            opened = pair.recalling(
                opened=(*memory.opened, hop), choices=(*memory.choices, options), known=known
            )
            if (
                pair.rack == DROPPED
            ):  # No lookup will be compared with them, and a loop adds no end of them.
                opened = pair.recalling(opened=(hop,), choices=(), known=None)
            onward = self._source.site(_translated(moved, hop, terms)).out(
                hop.pattern.forward_output
            )
            onward = Passed(onward) if isinstance(onward, At) else onward
            self._go(opened._replace(chain=onward), part, after._replace(start=trail.start))

    def _translatable(self, frames: Set) -> Set:
        """Click translates only the addresses of a TCP segment that ends before its checksum."""
        now = read(self.space, Frame(True))
        return frames & (now.has("transport", 18) | now[v.PROTO].equals(v.UDP))

    def _check_no_reply(self, pair: Pair, frames: Set, trail: Trail) -> None:
        """A tuple between folded rewriters must be no reply, unless a port could be chosen so."""
        at = pair.chain.at
        constants = {var: term for var, term in at.frame.new_tuple if isinstance(term, int)}
        if len(constants) < len(at.frame.new_tuple):
            return
        for flows in self.flows.values():
            if flows.hops[-1].element == at.element:
                replies = self.space.forget(flows.replies(self.space.exactly(constants)), constants)
                self._differ(pair, frames & replies, trail, "state", "it may be a reply there")

    def _bind_or_go_on(self, pair: Pair, frames: Set, trail: Trail) -> None:
        at, rack, memory = pair.chain.at, pair.rack, pair.memory
        hops, known = memory.opened, memory.known
        mapping = mapping_of(hops)
        asks = _asks(rack, forward_question(hops, memory.turned))
        hit = rack.lookup.hit(mapping) if asks and (not known or known.hops == hops) else None
        if not hit:
            self._go(pair._replace(chain=at), frames, trail)
            return
        self._check_mapping(pair, hit, frames, trail)
        turn = 0 if known or rack.lookup.by_source else rack.lookup.hits.index(hit)
        if known:
            self._check_shards(pair, known, frames, trail)
        else:
            self.open(hops, memory.turned, rack.lookup.shard, frames, trail, turn)
        change, (left, rack_frame) = commit(at.frame, rack.at.frame)
        at, frames, trail = self.rebase([change, translating(mapping)], at, frames, trail)
        onward = at._replace(frame=left.write(_UNWRITTEN))
        start = rack.at._replace(link=hit.link, frame=rack_frame._replace(unwritten=True))
        self._go(
            Pair(onward, start, Memory(memory.turned, mapping.allocates)),
            frames,
            trail._replace(start=start, needs=known, turn=turn),
        )

    def _check_mapping(self, pair: Pair, hit: Hit, frames: Set, trail: Trail) -> None:
        memory, lookup = pair.memory, pair.rack.lookup
        wanted = mapping_of(memory.opened)
        if hit.mapping.writes != wanted.writes:
            low, high = dict(wanted.writes).get(v.SPORT, (0, 0))
            kept = self.space[v.SPORT].between(*dict(hit.mapping.writes).get(v.SPORT, (0, 0)))
            telling = frames & kept & ~self.space[v.SPORT].between(low, high)
            why = "the flow gets other values than its pattern allows"
            any(self._differ(pair, part, trail, why=why) for part in (telling, frames))
        elif hit.mapping != wanted:
            self._differ(
                pair, frames, trail, "state", "the flow has other timeouts, limits or port order"
            )
        if memory.known:
            return
        by_source = any(hop.pattern.by_source for hop in memory.opened)
        turns = [mapping_of(hops).identity for hops in product(*memory.choices)]
        if [h.mapping.identity for h in lookup.hits] != turns or lookup.by_source != by_source:
            self._differ(pair, frames, trail, "state", "new flows take other patterns in turn")
        if not sharding.allocates_alone(hit, lookup.shard):
            self._differ(pair, frames, trail, "shard", "two shards may hand out the same port")

    def _check_shards(self, pair: Pair, flows: Flows, frames: Set, trail: Trail) -> None:
        why = "this packet's lookup is made in another shard than its flow is in"
        lookup = pair.rack.lookup
        for part, change in sharding.strays(flows, lookup, frames):
            after = Trail(trail.port, None, trail, part, (change,), flows, lookup.question.reply)
            strays = change.after(self.space, part)
            if self._findings.add(Difference("shard", why, None, None, strays, after)):
                return

    def _reply(self, pair: Pair, hit: Hit | None, frames: Set, trail: Trail) -> None:
        at, flows, rack = pair.chain.at, pair.chain.flows, pair.rack
        if hit:
            self._check_shards(pair, flows, frames, trail)
            change, (left, rack_frame) = commit(at.frame, rack.at.frame)
            rack = rack.at._replace(link=hit.link, frame=rack_frame._replace(unwritten=True))
            self._check_short(rack, flows, change, frames & ~self._translatable(frames), trail)
        else:
            change, [left] = commit(at.frame)
        frames = self._translatable(frames)
        onward = Pair(at._replace(frame=left), rack, Memory(turned=True))
        self._retrace(onward, flows.hops, [change, flows.restoring()], frames, trail, flows)

    def _check_short(
        self, start: rewriter.At, flows: Flows, change: Change, frames: Set, trail: Trail
    ) -> None:
        """A short reply keeps the ports that it came with, so no rule may pass it by restored ones."""
        ports = [v.OPPOSITE[var] for var, _ in flows.mapping.writes if var in (v.SPORT, v.DPORT)]
        if not ports or not frames.satisfiable():
            return
        _, frames, trail = self.rebase([change, flows.restoring()], _NOWHERE, frames, trail)
        trail = trail._replace(start=start, needs=flows, reply=True)
        for part in self._rack.rewriter.passing(start, frames):
            swayed = part & self.space.forget(frames & ~part, ports)
            why = "a short TCP segment is passed by ports that it does not carry"
            self._differ(Pair(None, Broken("passes it")), swayed, trail, why=why)

    def _retrace(
        self,
        pair: Pair,
        hops: tuple[Hop, ...],
        changes: list[Change],
        frames: Set,
        trail: Trail,
        needs: Flows | None = None,
    ) -> None:
        """Undoes the last of `hops`. The variables hold the tuple with all of them undone."""
        terms, choice = _terms({v.OPPOSITE[var]: ends for var, ends in written(hops[:-1]).items()})
        at = pair.chain._replace(renewed=hops[-1].settings.sets_annotation)
        at, frames, after = self.rebase(changes + choice, at, frames, trail)
        at = _translated(at, hops[-1], _UNWRITTEN | terms)
        onward = pair._replace(chain=self._source.site(at).out(hops[-1].pattern.reply_output))
        after = after._replace(start=pair.rack if needs else trail.start, needs=needs, reply=True)
        self._go(onward.recalling(owed=hops[:-1]), frames, after)

    def _look_up_alone(self, pair: Pair, flows: Flows | None, frames: Set, trail: Trail) -> None:
        """The chain has dropped the packet, so the program must too, in the end."""
        rack, lookup = pair.rack, pair.rack.lookup
        if not flows and not self._differ(
            pair, frames, trail, "state", "a dropped packet opens a flow"
        ):
            return
        hit = lookup.hit(flows.mapping) if flows else lookup.hits[0]
        reply = lookup.question.reply
        translate = flows.restoring() if flows and reply else translating(hit.mapping)
        _, frames, trail = self.rebase([flush(rack.at.frame), translate], _NOWHERE, frames, trail)
        start = rack.at._replace(link=hit.link, frame=Frame(True, unwritten=True))
        self._go(
            Pair(DROPPED, start), frames, trail._replace(start=start, needs=flows, reply=reply)
        )

    def _check_alone(self, pair: Pair, side: int, frames: Set, trail: Trail) -> None:
        """A check of the header that changes nothing is only a test, so one side may make it alone."""
        call: Calling[Any] = pair.rack if side else pair.chain
        for effect in effects(self.space, call):
            if effect.change == Change() and effect.guard is not None:
                [onward] = call.outputs[effect.output :][:1] or [None]
                onward = onward._replace(frame=call.frame) if onward else DROPPED
                self._go(
                    pair._replace(rack=onward) if side else pair._replace(chain=onward),
                    frames & effect.guard,
                    trail,
                )
                frames &= ~effect.guard
        if frames.satisfiable():
            self._call(pair, frames, trail)

    def _call(self, pair: Pair, frames: Set, trail: Trail) -> None:
        calls: list[Calling[Any]] = [side for side in pair[:2] if isinstance(side, Calling)]
        first, last = calls[0], calls[-1]
        splits = first.service.name == "FRAGMENT"
        if len(calls) == 1 and DROPPED in pair[:2]:
            if first.service.name in PINNED:
                long = self.space[v.LENGTH].between(42 * (first.service.name == "LEARN"))
                self._differ(
                    pair, frames & long, trail, "state", "only one of them keeps state for it"
                )
        elif (
            len(calls) == 1
            or _request(first) != _request(last)
            or (pair.memory.opened and not splits)
        ):
            self._differ(pair, frames, trail)
            return
        else:
            parts = [
                *differing(self.space, frames, first.frame, last.frame, () if splits else None)
            ]
            hops = (self.space.word(call.next_hop or 0, 32) for call in calls)
            if any(self._differ(pair, part, trail) for part in (*parts, *unequal(frames, *hops))):
                return
        alike = last.frame._replace(stamps=first.frame.stamps)  # They differ only on bare headers.
        change, left = commit(first.frame, alike) if splits else (flush(first.frame), [])
        for effect in effects(self.space, first):
            chain, rack = (
                side.outputs[effect.output]
                if isinstance(side, Calling) and effect.output < len(side.outputs)
                else None
                for side in pair[:2]
            )
            guarded = replace(change, ensures=effect.guard)
            at, part, after = self.rebase(
                [guarded, effect.change], chain or _NOWHERE, frames, trail
            )
            memory = pair.memory if splits and not effect.output else Memory(pair.memory.turned)
            for fresh, kind in by_kind(self.space):
                bare = {v.SPORT: v.SPORT, v.DPORT: v.DPORT} if effect.output else {}
                one, other = (frame.write(bare) for frame in left) if splits else (fresh, fresh)
                start: rewriter.At | Event = rack._replace(frame=other) if rack else DROPPED
                onward = at._replace(frame=one) if chain else DROPPED
                passed = Passed(onward) if memory.opened and isinstance(onward, At) else onward
                self._go(Pair(passed, start, memory), part & kind, after._replace(start=start))


_NOWHERE = At("", 0, Frame(True))


def _asks(event: Event, question: Question) -> bool:
    return isinstance(event, Asking) and event.lookup.question == question


def _checks(event: Event) -> bool:
    return isinstance(event, Calling) and event.service.name == "CHECK" and event.frame.ip


def _request(call: Calling[Any]) -> tuple[object, ...]:
    return call.service, len(call.outputs), call.next_hop is None


def _progress(frame: Frame) -> tuple[int, int]:
    return frame.ttl, len(frame.stamps)


def _terms(ranges: dict[v.Var, tuple[int, int]]) -> tuple[dict[v.Var, v.Term], list[Change]]:
    """What a rewriter writes, and the choice of a port if it has one to make."""
    terms: dict[v.Var, v.Term] = {
        var: low if low == high else v.CHOSEN for var, (low, high) in ranges.items()
    }
    return terms, [
        Change({v.CHOSEN: ranges[var]}) for var, term in terms.items() if term is v.CHOSEN
    ]


def _translated(at: At, hop: Hop, terms: dict[v.Var, v.Term]) -> At:
    frame = at.frame.write(terms)
    return at._replace(
        frame=frame, next_hop=frame.term(v.DST) if hop.settings.sets_annotation else at.next_hop
    )
