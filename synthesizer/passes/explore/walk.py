"""Derives the plan by walking the graph with sets of packets.

Packets that reach a node with the same pending rewrite go on together, so the walk never enumerates
paths. Each test is pulled back through the pending rewrite and becomes a decision on the original
header; outcomes that no packet reaches are left out. Segments are walked again until the keys that
the state tables can hold stop growing.

Throughout this folder, `reach` is the set of headers, as the segment starts, that get to a position.
"""

import heapq
from dataclasses import replace
from ipaddress import IPv4Address

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.ir import graph, plan
from chainfold.synthesizer.ir.graph import Graph
from chainfold.synthesizer.ir.headersets import HeaderSet
from chainfold.synthesizer.ir.plan import Drop, Emit, Leaf, Node, Plan
from chainfold.synthesizer.ir.shared_rules import LONG
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.chain import FlowTable
from chainfold.synthesizer.model.fields import DEPTH, DST, FIRST, LENGTH, SRC, TTL, Field
from chainfold.synthesizer.model.match import Rule, between, equal
from chainfold.synthesizer.passes.explore.calls import Calls
from chainfold.synthesizer.passes.explore.folding import CannotFold, Folding
from chainfold.synthesizer.passes.explore.loops import Arrival, LoopDetector
from chainfold.synthesizer.passes.explore.pullback import MATERIALISE, PullBack
from chainfold.synthesizer.passes.explore.rewrite import Choice, Rewrite, Value
from chainfold.synthesizer.passes.explore.segments import Fork, Position, Segment, Segments, Step
from chainfold.synthesizer.passes.explore.sharding import choose_shard_fields
from chainfold.synthesizer.passes.prune.decisions import Decisions

MAX_STEPS = 150_000
_IP_CHECKSUM = frozenset(fields.fields_at("frame", 24, 2))

_Visit = tuple[int, Position]  # With the number of times that a cycle has been closed.
_Walk = list[tuple[_Visit, HeaderSet, Step]]


def explore(source: Graph, ports: tuple[str, ...], decisions: Decisions) -> Plan:
    """Derive the traffic classes of a graph that meets `check_graph`.

    The plan treats each packet as the graph does, except that packets in an endless loop are dropped
    at once, and that a packet which is dropped leaves no flow behind in a folded translator.
    """
    pull_back = PullBack(source, decisions.headers)
    calls = (node for node in source.nodes if isinstance(node, graph.Call))
    unfolded = frozenset(table for call in calls for table, _ in call.action.patterns)
    while True:
        explorer = _Explorer(source, decisions, pull_back, unfolded)
        try:
            explorer.run()
            more = explorer.folding.keys.unfoldable() - unfolded
        except CannotFold as error:
            more = {error.table}
        if not more:
            return explorer.finish(ports)
        unfolded |= more


class _Explorer:
    def __init__(
        self,
        source: Graph,
        decisions: Decisions,
        pull_back: PullBack,
        unfolded: frozenset[FlowTable],
    ) -> None:
        self._graph = source
        self._decisions = decisions
        self._headers = headers = decisions.headers
        self._pull_back = pull_back
        self._ranks = graph.forward_order(source)
        self._segments = Segments(headers)
        self.folding = Folding(headers, self._segments, unfolded)
        self._calls = Calls(source, self._ranks, headers, self._segments)
        self._walks: dict[int, _Walk] = {}
        self._loops: dict[int, int] = {}  # For a node on each loop, a destination that goes round.
        self._steps = 0
        # An action that translates later fragments needs the first piece looked up at each translator
        # that they come to, so no lookup may then stay pending across a fragmenter.
        self._follows_fragments = any(
            isinstance(node, graph.Call) and node.action.follows for node in source.nodes
        )
        tests = (node for node in source.nodes if isinstance(node, graph.Test))
        self._read = {field for test in tests for field in test.reads}
        ipv4 = headers.of(between(LENGTH, 34), equal(fields.ETH_TYPE, fields.IPV4))
        possible = headers.of(equal(DEPTH, fields.NOT_IP)) | ipv4
        self._entries = {
            port: self._segments.resume(
                Position(node, Rewrite()), possible & headers.of(equal(fields.IN_PORT, port))
            ).segment
            for port, node in source.entries.items()
        }

    def run(self) -> None:
        versions = self.folding.keys.versions
        while stale := [
            segment
            for segment in self._segments.by_start.values()
            if segment.walked_with != segment.reach
            or any(versions[table] != seen for table, seen in segment.tables_seen.items())
        ]:
            for segment in stale:
                segment.walked_with, segment.tables_seen = segment.reach, {}
                self._walks[segment.number] = self._walk(segment)

    def finish(self, ports: tuple[str, ...]) -> Plan:
        segments = {number: self._build(walk) for number, walk in self._walks.items()}
        found = plan.reachable(segments, self._entries.values())
        used = {n.segment: segments[n.segment] for n in found if isinstance(n, plan.Resume)}
        shard_by = choose_shard_fields(found, self.folding.keys, self._headers)
        pins = [n.action for n in found if isinstance(n, plan.Invoke) and n.action.op.value.pins]
        warnings = (*self._graph.warnings, *self._warnings())
        if pins:
            shard_by = dict.fromkeys(shard_by)
            why = f"because they must {pins[0].name}"
            warnings += (f"all that the rewriters do stays on one core, {why}",)
        mtu, checks = min(self._graph.mtus, default=None), fields.IP_VALID in self._read
        whole = Plan(ports, used, self._entries, shard_by, mtu, warnings, checks, bool(pins))
        return replace(whole, reads_sets=any(field.address for field in self._read))

    def _warnings(self) -> tuple[str, ...]:
        examples = {address: node for node, address in sorted(self._loops.items())}
        return tuple(
            f"{self._graph.places[node]}: some packets, such as those to {IPv4Address(address)}, "
            "come back here in a loop; they are dropped"
            for address, node in sorted(examples.items())
        )

    def _walk(self, segment: Segment) -> _Walk:
        """Visit positions in an order in which everything that leads to one comes before it."""
        first = (0, segment.start)
        reaches = {first: segment.reach}
        queue = [((0, 0, 0), 0, first)]
        loops = LoopDetector(self._headers)
        walk: _Walk = []
        while queue:
            visit = heapq.heappop(queue)[2]
            at, reach = visit[1], reaches[visit]
            step = self._end_of_loop(at, reach, loops) or self._step(at, reach, segment)
            walk.append((visit, reach, step))
            for onward, packets in step.branches.values() if isinstance(step, Fork) else ():
                if isinstance(onward, Position):
                    cycles, _ = after = self._visit_after(visit, onward)
                    if after not in reaches:
                        order = cycles, self._ranks[onward.node], onward.phase
                        heapq.heappush(queue, (order, len(reaches), after))
                    reaches[after] = reaches.get(after, self._headers.none) | packets
        return walk

    def _visit_after(self, visit: _Visit, onward: Position) -> _Visit:
        cycles, at = visit
        ahead = (self._ranks[onward.node], onward.phase) > (self._ranks[at.node], at.phase)
        return cycles if ahead else cycles + 1, onward

    def _end_of_loop(self, at: Position, reach: HeaderSet, loops: LoopDetector) -> Leaf | None:
        """What becomes of packets that have come round to `at` again. None if the walk goes on."""
        if not isinstance(test := self._graph.nodes[at.node], graph.Test):
            return None
        arrival = loops.arrive(at, reach)
        if arrival is Arrival.ENDLESS:
            if self._headers.is_exact(reach):
                self._loops.setdefault(at.node, self._headers.example(reach, DST))
            return Drop()
        if arrival is Arrival.COUNTING and not at.deferred_call:
            # Following them would make a class for each TTL. Instead the rewriter writes the
            # packet and classifies it again from here, so the plan has the loop that the chain has.
            return self.folding.materialise(at, reach)
        if _IP_CHECKSUM.intersection(test.reads):
            loops.note_checksum_test(reach)
        elif TTL in test.reads:
            loops.note_ttl_test(reach, self._pull_back(at.node, at.rewrite).sets.values())
        return None

    def _step(self, at: Position, reach: HeaderSet, segment: Segment) -> Step:
        node, rewrite = self._graph.nodes[at.node], at.rewrite
        self._steps += 1
        if self._steps > MAX_STEPS:
            cause = "the chain has too many distinct traffic classes"
            place = self._graph.places[at.node]
            raise ChainfoldError(place, cause, "split it, or simplify its loops")
        step: Step | Position
        match node:
            case _ if at.deferred_call and self._calls.is_due(at):
                step = self._calls.make(at, reach)
            case graph.Test():
                step = self._test(at, reach)
            case graph.Write():
                step = self._writes(at.node, rewrite)
            case graph.Decrement():
                if rewrite.ttl + 1 == TTL.full:
                    return Drop()
                if not at.deferred_call:
                    reach &= self._headers.of(between(TTL, rewrite.ttl + 2))
                step = Position(node.next, rewrite._replace(ttl=rewrite.ttl + 1))
            case graph.FillOptions(addresses):
                gateways = *rewrite.gateways, addresses
                step = Position(node.next, rewrite._replace(gateways=gateways))
            case graph.FragmentTo():
                step = self._fragment(node, at, reach)
            case graph.Call() if rewrite.has_pending_hops:
                step = self.folding.materialise(at, reach)
            case graph.Call():
                step = self._calls.step(node, at, reach)
            case graph.FlowLookup(table):
                segment.tables_seen.setdefault(table, self.folding.keys.versions[table])
                step = self.folding.step(node, at, reach)
            case graph.Exit(port):
                step = Drop() if port is None else self._exit(port, at, reach)
        if isinstance(step, Position):
            step = Fork((), 0, {0: (step, reach)})
        if not isinstance(step, Fork):
            return step
        if at.deferred_call:
            step = self._calls.keep_deferred(at, step)
        taken = {t: branch for t, branch in step.branches.items() if branch[1].satisfiable()}
        return step._replace(branches=taken)

    def _writes(self, number: int, rewrite: Rewrite) -> Position:
        """Most nodes are writes, so a run of them is one step."""
        changes: dict[Field, Value] = {}
        rank = -1
        while isinstance(node := self._graph.nodes[number], graph.Write):
            if self._ranks[number] <= rank:
                break
            if isinstance(node.value, int):
                changes[node.field] = node.value
            else:
                changes[node.field] = changes.get(node.value, rewrite.value_of(node.value))
            rank, number = self._ranks[number], node.next
        return Position(number, rewrite.set(changes))

    def _test(self, at: Position, reach: HeaderSet) -> Fork:
        rules, default, sets = self._pull_back(at.node, at.rewrite)
        branches: dict[int, tuple[Position | Leaf, HeaderSet]] = {}
        for target, headers in sets.items():
            if (packets := reach & headers).satisfiable():
                force = self._calls.make if at.deferred_call else self.folding.materialise
                onward = (
                    force(at, packets) if target == MATERIALISE else Position(target, at.rewrite)
                )
                branches[target] = onward, packets
        return Fork(rules, default, branches)

    def _exit(self, port: int, at: Position, reach: HeaderSet) -> Leaf:
        rewrite = at.rewrite
        if rewrite.pending_flows:
            emit = Emit(rewrite.edit(with_tuple=False), port)
            return self.folding.bind(rewrite, reach, lambda _: emit)
        if rewrite.has_choice:
            return self.folding.materialise(at, reach)
        return Emit(rewrite.edit(with_tuple=True), port)

    def _fragment(self, node: graph.FragmentTo, at: Position, reach: HeaderSet) -> Leaf:
        """The first piece inherits the pending hops. The others need only their addresses."""
        pending = self._follows_fragments and at.rewrite.has_pending_hops
        if pending or any(isinstance(at.rewrite.value_of(field), Choice) for field in (SRC, DST)):
            return self.folding.materialise(at, reach)
        headers = self._headers
        edit, rewrite, reach = self._segments.flush(at.rewrite, reach)
        changed = (
            DEPTH, LENGTH, fields.IHL, fields.TOTAL_LENGTH, fields.IDENTIFICATION, fields.IP_FLAGS,
            fields.FRAGMENT, fields.IP_VALID,
        )  # fmt: skip
        fits = headers.of(between(LENGTH, 0, node.mtu + fields.ETHERNET_BYTES))
        first: plan.Next = Drop()
        if (whole := reach & headers.of(between(DEPTH, FIRST))).satisfiable():
            pieces = headers.forget(whole, changed) & fits & headers.of(between(DEPTH, FIRST + 20))
            first = self._segments.resume(Position(node.next, rewrite), pieces)
        ports = (fields.SPORT, fields.DPORT, fields.TCP_FLAGS)
        bare = rewrite.set({field: field for field in ports})
        bare = bare._replace(pending_flows=(), pending_reverse=())
        pieces = headers.forget(reach, changed + ports) & fits
        pieces &= headers.of(equal(DEPTH, fields.LATER_FRAGMENT))
        later = self._segments.resume(Position(node.next, bare), pieces)
        return plan.Split(edit, node.mtu, first, later)

    def _build(self, walk: _Walk) -> Node:
        built: dict[_Visit, Node] = {}
        for visit, reach, step in reversed(walk):
            if not isinstance(step, Fork):
                built[visit] = step
                continue
            targets = {
                target: built[self._visit_after(visit, onward)]
                if isinstance(onward, Position)
                else onward
                for target, (onward, _) in step.branches.items()
            }
            if len(step.rules) > LONG:
                built[visit] = self._decisions.make_long(step.rules, step.default, targets)
                continue
            rules = [Rule(m, targets[t], place) for m, t, place in step.rules if t in targets]
            default = targets.get(step.default, rules[-1].target if rules else Drop())
            built[visit] = self._decisions.make(rules, default, reach)
        return built[walk[0][0]]
