"""Says what is done to the packets of a class, step by step, and which state that uses."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from chainfold.synthesizer.driver import Compiled
from chainfold.synthesizer.ir.actions import ActionType
from chainfold.synthesizer.ir.plan import (
    Apply,
    Decision,
    Drop,
    Edit,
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
from chainfold.synthesizer.model.chain import FlowTable, Pattern
from chainfold.synthesizer.model.conntrack import State
from chainfold.synthesizer.model.filter_steps import FilterStep, RateLimit, Recent, Reject
from chainfold.synthesizer.report.classes.action_words import (
    MOST_CHOICES,
    action_words,
    either,
    route_cases,
)
from chainfold.synthesizer.report.classes.terms import field_label, value_text

MOST_STEPS = 24  # Of one class.


class Step(NamedTuple):
    text: str
    branches: tuple[tuple[str, list["Step"]], ...] = ()  # Each case, with what follows in it.
    segment: int | None = None  # Where the packet is classified again, if the page follows that.


class StateUse(NamedTuple):
    name: str  # Such as "flows of fw/napt".
    kind: str  # Such as "NAPT".
    element: str  # The element or the carrier NAT that keeps it.
    folded_into: str = ""  # The table whose entries stand for its own too.


class Treatment:
    """The steps from one leaf up to the packet's exit, or to its next classification.

    `ordinary` and `others` say whether the class has ordinary IPv4, and whether it has other frames.
    Only the former are followed into a later pass.
    """

    def __init__(self, compiled: Compiled, leaf: Node, ordinary: bool, others: bool) -> None:
        self._plan, self._plain = compiled.plan, compiled.program.plain
        self._ordinary = ordinary
        self._steps_left = MOST_STEPS
        self._outline: list[str] = []  # A few words for each main step, up to the first branch.
        self._has_branched = False
        self._followed: set[Resume] = set()
        self.state: dict[StateUse, None] = {}
        self.segments: list[int] = []  # Those that classify the packet again.
        self.steps = list(self._from(leaf, others))
        self.title = ", then ".join(self._outline)

    def _step(self, outline: str, text: str) -> Step:
        if not self._has_branched:
            self._outline.append(outline)
        return Step(text)

    def _cases(self, step: Step, cases: Sequence[tuple[str, Node | Next]], others: bool) -> Step:
        self._has_branched = True
        branches = [(case, list(self._from(node, others))) for case, node in cases[:MOST_CHOICES]]
        if len(cases) > MOST_CHOICES:
            branches.append((f"{len(cases) - MOST_CHOICES:,} more cases are not shown.", []))
        return step._replace(branches=tuple(branches))

    def _from(self, node: Node | Next, others: bool) -> Iterator[Step]:
        self._steps_left -= 1
        if self._steps_left < 0:
            yield self._step("more", "Goes on with steps that are not shown.")
            return
        self.state |= dict.fromkeys(state_of(node))
        if isinstance(node, Emit | Apply | Split | Invoke):
            yield from _writes(node.edit)
        match node:
            case Drop():
                yield self._step("drop", "Drops the packet.")
            case Emit(port=port) if port in self._plan.ring_ports:
                name = self._plan.ports[port]
                yield self._step(
                    f"out of {name}", f"Puts the packet on the worker's ring at {name}."
                )
            case Emit(port=port):
                name = self._plan.ports[port]
                yield self._step(f"out of {name}", f"Sends the packet out of {name}.")
            case Resume():
                yield from self._resume(node, others)
            case Lookup(create=True):
                yield from self._new_flow(node, others)
            case Lookup():
                yield from self._known_flow(node, others)
            case Apply() if _stays_ordinary(node.edit):
                yield from self._from(node.next, others)
            case Apply():
                yield self._step(
                    "write, then classify again", "Classifies the changed frame again."
                )
            case Split():
                text = f"Fragments it to {node.mtu:,} bytes, and classifies each piece again."
                yield self._step("fragment", text)
            case Invoke():
                yield from self._action(node, others)
            case _:
                text = "Classifies the packet from its entry port, and treats it as its class says."
                yield self._step("left for a rewriter to classify", text)

    def _resume(self, resume: Resume, others: bool) -> Iterator[Step]:
        node = (self._plan.segments if others else self._plain)[resume.segment]
        # A lookup within a case, or a loop, gets a class of its own so that the steps stay flat.
        is_nested = (self._has_branched and isinstance(node, Lookup)) or resume in self._followed
        if not isinstance(node, Decision) and (others or not is_nested):
            if isinstance(node, Invoke | Apply):
                self._followed.add(resume)
            yield from self._from(node, others)
        elif not others:
            self.segments.append(resume.segment)
            step = self._step("classify again", "Classifies the packet again")
            yield step._replace(segment=resume.segment)
        else:
            step = self._step("classify again", "Classifies the frame again.")
            yield self._cases(
                step, [("If it is ordinary IPv4", resume)] if self._ordinary else [], False
            )

    def _new_flow(self, lookup: Lookup, others: bool) -> Iterator[Step]:
        cases = _hits(lookup)
        if not all(
            isinstance(onward, Emit) and onward.edit.ttl >= lookup.ttl for _, onward in cases
        ):
            yield from _ttl_limit(lookup)
        outline = f"new or known flow ({_kinds(lookup)})"
        text = f"Finds the packet's flow in {lookup.table.name}, or starts a new one"
        if len(cases) > 1:
            step = self._step(outline, f"{text}, which takes one of these ways.")
            yield self._cases(step, [(f"It {does}", onward) for does, onward in cases], others)
            return
        [(does, onward)] = cases
        yield self._step(outline, f"{text}. It {does}.")
        yield from self._from(onward, others)

    def _known_flow(self, lookup: Lookup, others: bool) -> Iterator[Step]:
        yield from _ttl_limit(lookup)
        sought = "reply" if lookup.reply else "known flow"
        text = f"Looks the packet up in {lookup.table.name}."
        step = self._step(f"possible {sought} ({_kinds(lookup)})", text)
        found = [(f"If it is a {sought}, {does}", onward) for does, onward in _hits(lookup)]
        yield self._cases(step, [("If no flow has it", lookup.miss), *found], others)

    def _action(self, invoke: Invoke, others: bool) -> Iterator[Step]:
        kind, (outline, text) = invoke.action.op.value, action_words(invoke)
        # The second output of an action that `makes` packets is for those, not for this one.
        outputs = invoke.next[:1] if kind.makes else invoke.next
        if routes := invoke.action.routes:
            cases = list(zip(route_cases(routes), outputs, strict=True))
            yield self._cases(self._step(outline, text), cases, others)
        elif all(onward == Drop() for onward in outputs):
            yield self._step(outline, f"{text} The packet goes no further.")
        elif fields.FRAGMENT in kind.changes or not _stays_ordinary(invoke.edit):
            yield self._step(outline, f"{text} The resulting frame goes on through the chain.")
        elif len(outputs) == 1:
            yield self._step(outline, text)
            yield from self._from(outputs[0], others)
        else:
            labels = ["If it belongs to a flow", "Otherwise"] if invoke.action.related else []
            if table := invoke.action.connections:
                labels = [f"If it is {state.name}" for state in State][: len(outputs)]
                labels = ["If an entry matches", "Otherwise"] if table.is_reflexive else labels
            if isinstance(invoke.action.step, RateLimit | Recent):
                labels = ["If the test holds", "Otherwise"]
            labels += [f"On its output {n}" for n in range(len(labels), len(outputs))]
            cases = list(zip(labels, outputs, strict=False))
            yield self._cases(self._step(outline, text), cases, others)


def state_of(node: Node | Next) -> list[StateUse]:
    """The state that one node of a plan reads or keeps."""
    if isinstance(node, Lookup):
        return _flow_tables((*hop, rule.table) for rule, _ in node.hits for hop in rule.hops)
    if not isinstance(node, Invoke):
        return []
    action = node.action
    if nat := action.nat:
        return [StateUse(f"mappings of {nat.name}", "carrier NAT", nat.name)]
    if patterns := (*action.patterns, *action.follows):
        return _flow_tables((table, pattern, table) for table, pattern in patterns)
    if table := action.connections:
        function = table.name.partition("/")[0]
        return [StateUse(table.name, "connection tracking", function)]
    if action.step:
        return _step_state(action.step, action.state.partition("/")[0])
    if action.op is ActionType.ROUND_ROBIN:
        return [StateUse(f"turn of {action.state}", "round robin", action.state)]
    if action.routes:
        return [StateUse(f"live routes of {action.state}", "run-time table", "")]
    if action.state:
        return [StateUse(f"next hops of {action.state}", "ARP cache", "")]
    return []


def _step_state(step: FilterStep, function: str) -> list[StateUse]:
    if isinstance(step, RateLimit):
        return [StateUse(f"limit {step.name} of {function}", "rate limit", "")]
    if isinstance(step, Recent):
        return [StateUse(f"list {step.name} of {function}", "recent addresses", "")]
    if isinstance(step, Reject) and step.icmp_code is not None:
        return [StateUse(f"ICMP errors of {function}", "rate limit", "")]
    return []


def _flow_tables(uses: Iterable[tuple[FlowTable, Pattern, FlowTable]]) -> list[StateUse]:
    """Each use is a table, one of its patterns, and the table that holds the flow's entry."""
    kinds: dict[tuple[FlowTable, FlowTable], dict[str, None]] = {}
    for table, pattern, holder in uses:
        kinds.setdefault((table, holder), {}).update(dict.fromkeys(_kinds_of(table, pattern)))
    return [
        StateUse(
            f"flows of {table.name}",
            " and ".join(own) or "flow table",
            table.name,
            "" if holder is table else holder.name,
        )
        for (table, holder), own in kinds.items()
    ]


def _kinds_of(table: FlowTable, pattern: Pattern) -> Iterator[str]:
    """Click has one element for NAPTs and load balancers, so the pattern tells which it is."""
    if table.settings.maps != "flows":
        yield f"NAT for {table.settings.maps}"
        return
    if pattern.sports or pattern.src is not None:
        yield "NAPT" if pattern.sports else "source NAT"
    if pattern.dst is not None or pattern.dport is not None:
        choices = (spec for spec in table.settings.specs if isinstance(spec, tuple))
        yield (
            "load balancer"
            if any(spec[1:] and pattern in spec for spec in choices)
            else "destination NAT"
        )


def _writes(edit: Edit) -> Iterator[Step]:
    if edit.ttl:
        yield Step(f"Lowers the TTL by {edit.ttl}, or drops the packet if none would be left.")
    if edit.values:
        each = (f"the {field_label(f)} to {value_text(f, value)}" for f, value in edit.values)
        yield Step(f"Sets {_listed(list(each))}.")


def _stays_ordinary(edit: Edit) -> bool:
    """Whether ordinary IPv4 is still that after `edit`. Only such packets are followed further."""
    values = dict(edit.values)
    is_ip = values.get(fields.ETH_TYPE, fields.IPV4) == fields.IPV4
    return is_ip and not values.get(fields.ETH_DST, 0) & fields.GROUP_BIT


def _ttl_limit(lookup: Lookup) -> Iterator[Step]:
    if lookup.ttl:
        yield Step(f"Drops the packet if its TTL is {lookup.ttl} or less.")


def _kinds(lookup: Lookup) -> str:
    return " and ".join(dict.fromkeys(use.kind for use in state_of(lookup)))


def _hits(lookup: Lookup) -> list[tuple[str, Next]]:
    """Each way on from `lookup`, with the translations that lead there in words."""
    by_onward: dict[Next, list[NatRule]] = {}
    for rule, onward in lookup.hits:
        by_onward.setdefault(onward, []).append(rule)
    return [(_translation(rules, lookup.reply), onward) for onward, rules in by_onward.items()]


def _translation(rules: Sequence[NatRule], reply: bool) -> str:
    """What a flow of one of `rules` does to a packet. What they all do is said once."""
    each = [[_setting(field, *span, reply) for field, span in r.written.items()] for r in rules]
    common = [setting for setting in each[0] if all(setting in other for other in each)]
    rest = dict.fromkeys(
        _listed([s for s in own if s not in common]) or "nothing more" for own in each
    )
    if len(rest) > 1:
        common.append(f"either {either(list(rest))}")
    if not common:
        return "leaves the addresses and ports alone"
    return f"{'restores' if reply else 'sets'} {_listed(common)}"


def _setting(field: fields.Field, low: int, high: int, reply: bool) -> str:
    if reply:
        return f"the {field_label(fields.MIRROR[field])}"
    value = value_text(field, low) if low == high else f"one of {low}-{high}"
    return f"the {field_label(field)} to {value}"


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
