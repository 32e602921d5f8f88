"""Runs a frame through the plan's nodes, as rewriters/datapath/slow_path.c would."""

from collections.abc import Sequence
from ipaddress import IPv4Address

from chainfold.common.prefixes import prefix_of
from chainfold.synthesizer.backends import tags
from chainfold.synthesizer.driver import Compiled
from chainfold.synthesizer.explain.trace.filter_steps import outcome_words
from chainfold.synthesizer.explain.trace.header import edited, matches
from chainfold.synthesizer.explain.trace.related import Onward, RelatedActions
from chainfold.synthesizer.explain.trace.steps import Step
from chainfold.synthesizer.explain.trace.tables import Tables
from chainfold.synthesizer.explain.trace.tracking import TrackingActions
from chainfold.synthesizer.ir.actions import ActionType
from chainfold.synthesizer.ir.plan import (
    Apply,
    Decision,
    Drop,
    Emit,
    Invoke,
    Lookup,
    NatRule,
    Next,
    Node,
    Resume,
    Split,
)
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.carrier_nat import CarrierNat
from chainfold.synthesizer.model.fields import Field
from chainfold.synthesizer.model.match import Match
from chainfold.synthesizer.model.runtime import way_number
from chainfold.synthesizer.passes import specialise
from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.elements.carrier_nat import Translations
from chainfold.synthesizer.reference.elements.filter_steps import FilterSteps
from chainfold.synthesizer.reference.elements.operations import presumed_mac
from chainfold.synthesizer.reference.field_values import NotModelled, is_later_fragment, value_of
from chainfold.synthesizer.reference.frames import Flow
from chainfold.synthesizer.reference.packet_text import changes
from chainfold.synthesizer.report.report import describe
from chainfold.synthesizer.verify.symbolic.routes import route_words

MOST_LEAVES = 1024  # Ends a loop through lookups that no TTL ends.


def _is_followed(leaf: Emit | Apply | Split | Invoke) -> bool:
    followed = (
        ActionType.NEXT_HOP,
        ActionType.CARRIER_NAT_OUT,
        ActionType.CARRIER_NAT_IN,
        ActionType.MIRROR_ETHERNET,
        ActionType.ECHO_REPLY,
        ActionType.ROUTE,
    )
    if not isinstance(leaf, Invoke):
        return True
    action = leaf.action
    return action.op in followed or bool(action.related or action.step or action.connections)


def _own_or_first(options: Sequence[int], own: int | None) -> int:
    return own if own is not None and own in options else options[0]


class TracedRewriter:
    """A rewriter that keeps its flows from one packet to the next. It has no clock, and its tables never fill."""

    def __init__(self, compiled: Compiled, tables: Tables) -> None:
        self._tables = tables
        self._routed_hop = 0  # What the last live route gave.
        self._placement = compiled.placement
        self._plan = compiled.plan
        self._program = compiled.program
        self._flows: dict[tuple[object, ...], tuple[NatRule, Flow]] = {}
        self._carriers: dict[CarrierNat, Translations] = {}
        self._tracking = TrackingActions()
        self._related = RelatedActions(_own_or_first)
        self._filter_steps = FilterSteps()
        self._steps: list[Step] = []
        self.ports: dict[range, list[int]] = {}  # What new flows took from each range.

    def run(
        self, entry: int, frame: bytes, label: int | None, steps: list[Step]
    ) -> list[tuple[int, bytes]]:
        """The exits and frames that come of `frame`. `label` is its class tag, if it has one."""
        self._steps = steps
        start: Node | Next = Resume(self._plan.entries[entry])
        if label is not None and self._takes_fast_path(frame, entry):
            number = label & (1 << tags.CLASS_BITS) - 1
            start = next(leaf for leaf, n in self._program.classes.items() if n == number)
        waiting, outputs = [(start, frame, 0)], []
        while waiting:
            node, frame, passed = waiting.pop()
            leaf = self._classify(node, frame, entry)
            onward: Onward = []
            if passed == MOST_LEAVES:
                self._note("drop", "a loop that nothing else ends")
            elif isinstance(leaf, Drop):
                self._note("drop", "the chain drops this class")
            elif isinstance(leaf, Lookup):
                onward = self._look_up(leaf, frame, entry)
            elif not isinstance(leaf, Emit | Apply | Split | Invoke) or not _is_followed(leaf):
                raise NotModelled(describe(self._plan, leaf))
            elif not (written := edited(frame, leaf.edit)):
                self._note("drop", f"the TTL ends within {leaf.edit.ttl} hops")
            else:
                self._note("write", changes(frame, written) or "nothing", minor=written == frame)
                if isinstance(leaf, Emit):
                    self._note("exit", self._plan.ports[leaf.port])
                    outputs.append((leaf.port, written))
                elif isinstance(leaf, Apply):
                    onward = [(leaf.next, written)]
                elif isinstance(leaf, Invoke):
                    onward = self._invoke(leaf, written, entry)
                else:
                    onward = self._split(leaf, written)
            onward += self._related.released()
            waiting += [(*item, passed + 1) for item in reversed(onward)]
        return outputs

    def _note(self, kind: str, does: str, minor: bool = False) -> None:
        self._steps.append(Step(f"rewriter {kind}", does, minor=minor))

    def _takes_fast_path(self, frame: bytes, entry: int) -> bool:
        always, either = specialise.fast_path_frames(self._plan)
        return matches(frame, always, entry) and any(matches(frame, m, entry) for m in either)

    def _classify(self, node: Node | Next, frame: bytes, entry: int) -> Node:
        if isinstance(node, Resume):
            view = (
                self._program.plain if self._takes_fast_path(frame, entry) else self._plan.segments
            )
            node = view[node.segment]
        while isinstance(node, Decision):
            numbered = enumerate(node.rules, 1)
            fitting = ((n, r) for n, r in numbered if self._meets(frame, r.match, entry))
            number, rule = next(fitting, (0, None))
            size = f"of {len(node.rules):,}"
            if rule:
                said = [f"rule {number} {size}"]
                said += [
                    self._tables.membership(c.field.set_name, value_of(frame, c.field.address))
                    for c in rule.match
                    if c.field.address
                ]
                self._steps.append(Step("rewriter list", "; ".join(said), rule.place))
            else:
                self._note("list", f"no rule {size} matches: the default")
            node = rule.target if rule else node.default
        return node

    def _meets(self, frame: bytes, match: Match, entry: int) -> bool:
        return all(c.holds(self._value(frame, c.field, entry)) for c in match)

    def _value(self, frame: bytes, field: Field, entry: int) -> int:
        if field.address:
            return self._tables.member(field.set_name, value_of(frame, field.address)) is not None
        return self._routed_hop if field is fields.ROUTED_HOP else value_of(frame, field, entry)

    def _route(self, leaf: Invoke, frame: bytes) -> Onward:
        action, destination = leaf.action, value_of(frame, fields.DST)
        words = route_words(action.words)
        hops, does = self._tables.route(
            action.state, (prefix_of(*p) for p in words.own), destination
        )
        self._note("service", f"{action.state}: {does}")
        if not hops:
            return [(leaf.next[0], frame)] if hops is None else []
        self._routed_hop = hops[0].gateway or destination
        placement = self._placement
        exits = (
            placement.route_exits[action.state] if placement and leaf in placement.routed else {}
        )
        if hops[0].gateway and hops[0].interface in exits:
            does = "on a rack, it may hold this route, and then does the rewriter's steps itself"
            self._steps.append(Step("switch", does))
        return [(leaf.next[words.output(way_number(hops[0].interface), self._routed_hop)], frame)]

    def _invoke(self, leaf: Invoke, frame: bytes, entry: int) -> Onward:
        action = leaf.action
        if action.op is ActionType.ROUTE:
            return self._route(leaf, frame)
        if step := action.step:
            output, result = self._filter_steps.on_frame(action.state, step, frame, serial=0)
            self._note("service", outcome_words(step, frame, output, result))
            return [] if output is None else [(leaf.next[output], result)]
        if action.connections:
            does, onward = self._tracking.run(leaf, frame, self._plan.ports[entry])
            self._note("service", f"{action.connections.name}: {does}")
            return onward
        if action.related:
            does, onward = self._related.run(leaf, frame, self._plan.ports[entry])
            self._note("service", f"{action.name}: {does}")
            return onward
        if action.nat:
            state = self._carriers.setdefault(action.nat, Translations(action.nat, _own_or_first))
            results = state.translate(frame, action.op is ActionType.CARRIER_NAT_IN)
            chosen = "" if action.op is ActionType.CARRIER_NAT_IN else "; a rewriter draws its own"
            does = f"{changes(frame, results[0])}{chosen}" if results else "no mapping admits it"
        elif action.op is ActionType.NEXT_HOP:
            given = leaf.next_hop
            hop = given if isinstance(given, int) else self._value(frame, given, entry)
            own = (action.words[1] << 32 | action.words[2]).to_bytes(6)
            results = [presumed_mac(hop) + own + frame[12:]]
            does = f"{IPv4Address(hop)}, presumed to be at {results[0][:6].hex(':')}"
        elif action.op is ActionType.ECHO_REPLY:
            results, does = [frames.echo_reply(frame)], "done"
        else:
            results, does = [frame[6:12] + frame[:6] + frame[12:]], "done"
        self._note("service", f"{action.name}: {does}")
        return [(leaf.next[0], result) for result in results]

    def _split(self, split: Split, frame: bytes) -> Onward:
        pieces = frames.fragment(frame, split.mtu)
        self._note("fragment", f"{len(pieces)} pieces of at most {split.mtu} bytes")
        return [(split.later if is_later_fragment(p) else split.first, p) for p in pieces]

    def _look_up(self, lookup: Lookup, frame: bytes, entry: int) -> Onward:
        if not (flow := frames.flow_of(frame)):
            raise NotModelled(describe(self._plan, lookup))
        if lookup.ttl and value_of(frame, fields.TTL) <= lookup.ttl:
            self._note("drop", f"the TTL ends within {lookup.ttl} hops")
            return []
        key = (
            (lookup.table, flow) if lookup.reply else (lookup.table, flow, entry, lookup.was_reply)
        )
        hits, found = dict(lookup.hits), self._flows.get(key)
        what = f"{'reply' if lookup.reply else 'flow'} in {lookup.table.name}"
        if found and found[0] in hits:
            translated = frames.translate(frame, found[1])
            self._related.passed(found[0], lookup.reply, frame, found[1], self._plan.ports[entry])
            self._note("lookup", f"a known {what}: {changes(frame, translated) or 'no change'}")
            return [(hits[found[0]], translated)]
        self._note("lookup", f"no such {what}")
        if not lookup.create:
            return [(lookup.miss, frame)]
        rule, onward = lookup.hits[0]
        new, notes = self._new_flow(rule, flow)
        self._flows[key] = rule, new
        self._flows[rule.table, new.reverse()] = rule, flow.reverse()
        self._related.passed(rule, False, frame, new, self._plan.ports[entry])
        translated = frames.translate(frame, new)
        if len(hits) > 1:
            notes.append(f"the first of {len(hits)} choices")
        if len(rule.hops) > 1:
            notes.append(f"{len(rule.hops)} rewriters in one entry")
        does = changes(frame, translated) or "no change"
        self._note("new flow", does + (f" ({'; '.join(notes)})" if notes else ""))
        return [(onward, translated)]

    def _new_flow(self, rule: NatRule, flow: Flow) -> tuple[Flow, list[str]]:
        """A port is kept if it may be. Where the rewriter would pick one at random, the lowest is taken."""
        new = flow._replace(**{field.name: low for field, (low, _) in rule.written.items()})
        if not rule.allocates:
            return new, []
        low, high = rule.written[fields.SPORT]
        ports = range(low, high + 1)
        order = [hop.pattern.order for hop in rule.hops if hop.pattern.sports][-1]
        own = [flow.sport] if order == "same" and flow.sport in ports else []
        options = (new._replace(sport=port) for port in (*own, *ports))
        new = next((o for o in options if (rule.table, o.reverse()) not in self._flows), new)
        self.ports.setdefault(ports, []).append(new.sport)
        is_random = order != "sequential" and [new.sport] != own
        return new, [f"or any free port from {low} to {high}"] if is_random else []
