"""Builds one direction of a firewall out of elements.

A stateless filter is an element for each of its stages. A stateful one has this shape:

    screen -> Track -> the stages, for each state -> Commit, if NEW -> ReleaseFragments
      ^  v
    GatherFragments

The screen drops what the rules deny in every state. It comes before the first stateful element, so a
switch can hold it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from chainfold.common.errors import Place
from chainfold.synthesizer.frontends.acl import states
from chainfold.synthesizer.frontends.acl.cases import to_cases
from chainfold.synthesizer.frontends.acl.regions import FilterRule, Goto, Outcome, Region
from chainfold.synthesizer.frontends.acl.screens import MAY_PASS, screens
from chainfold.synthesizer.frontends.acl.stages import Evaluate, Filter, Reflect, Step
from chainfold.synthesizer.frontends.yaml.building import ANY_FRAME, ARP, Sketch
from chainfold.synthesizer.frontends.yaml.document import Node
from chainfold.synthesizer.frontends.yaml.nat_elements import KIND, Kind
from chainfold.synthesizer.model import conntrack
from chainfold.synthesizer.model.chain import NO_LINE, Behaviour, Branch, Case, Forward, MarkIP
from chainfold.synthesizer.model.conntrack import TRACKED_STATES, ConnectionTable, State
from chainfold.synthesizer.model.expressions import FALSE, TRUE, Compare
from chainfold.synthesizer.model.fields import ETHERNET_BYTES, MORE_FRAGMENTS, OFFSET_BITS
from chainfold.synthesizer.model.filter_steps import Reject
from chainfold.synthesizer.model.operations import PAINT, Distribute, Paint

_FRAGMENT = Compare("ip", 6, 2, MORE_FRAGMENTS | OFFSET_BITS, "!=", 0)
_LATER_FRAGMENT = Compare("ip", 6, 2, OFFSET_BITS, "!=", 0)


class Direction(NamedTuple):
    name: str  # "outbound" or "inbound".
    node: Node
    filter: Filter | None  # None passes everything.
    sources: list[str]  # The devices that its packets come from...
    targets: list[str]  # ...and those that they leave by, in the order of the rules' outputs.
    address: int  # The source of the ICMP errors that it sends, or 0.
    translates: bool = False  # Whether `nat_elements` has put its elements around the filter.


def add_direction(
    sketch: Sketch,
    direction: Direction,
    table: ConnectionTable | None,
    reflexive: dict[Reflect, ConnectionTable],
) -> None:
    """`table` is None if neither direction's rules test a state. `reflexive` has Cisco's lists."""
    sources, targets = direction.sources, direction.targets
    if not direction.filter and not table and not direction.translates:
        for device in sources:
            sketch.add(f"from@{device} -> to@{targets[0]}")
        return
    builder = _Builder(sketch, direction, table, reflexive)
    first = builder.stateful(table) if table else builder.stateless()
    builder.connect()
    if direction.translates:
        sketch.element(f"filter@{direction.name}", "Null", Forward(), direction.node.place)
        sketch.add(f"filter@{direction.name} -> {first}", direction.node)
        first = f"arrive@{direction.name}"
    sketch.bump(
        sources[0], targets[0], first, direction.node, ARP if direction.filter else ANY_FRAME
    )
    for number, device in enumerate(sources[1:], 1):
        paint = f" -> side@{device} :: Paint({number})" if builder.answers else ""
        sketch.add(f"from@{device}{paint} -> kind@{sources[0]}", direction.node)


class _Builder:
    """Each method that adds elements returns the name of the one to start at, or None for a drop."""

    def __init__(
        self,
        sketch: Sketch,
        direction: Direction,
        table: ConnectionTable | None,
        reflexive: dict[Reflect, ConnectionTable],
    ) -> None:
        self._sketch, self._direction = sketch, direction
        self._table, self._reflexive = table, reflexive
        self._inbound = direction.name == "inbound"
        self._place = direction.node.place
        self._filter = direction.filter or Filter(([FilterRule(Region(), 0, NO_LINE)],))
        first_rule = next(self._filter.rules(), None)
        self._whole = Place((first_rule.place if first_rule else self._place).file)
        self._names: dict[tuple[Behaviour, tuple[str | None, ...]], str] = {}
        self._wires: dict[str, Sequence[str | None]] = {}
        # Whether some packets are answered, by the device that they came from.
        self.answers = False

    def stateless(self) -> str:
        return self._stages(self._filter, None, self._direction.name)

    def stateful(self, table: ConnectionTable) -> str:
        way, inbound = self._direction.name, self._inbound
        parts = states.divide(self._filter)
        by_state = [self._in_state(parts.rest, state) for state in TRACKED_STATES]
        onward = self._add(f"track@{way}", "Track", conntrack.Track(table, inbound), by_state)
        onward = self._screen(parts.rest, onward)
        if self._filter.untracked:
            untracked = self._in_state(parts.rest, State.UNTRACKED)
            rules = [*states.whole(self._filter.untracked), FilterRule(Region(), None, NO_LINE)]
            tracked = onward
            ways = [(rule, tracked if rule.output is None else untracked) for rule in rules]
            onward = self._list(f"untracked@{way}", ways)
            onward = self._by_kind(f"untranslated@{way}", Kind.PLAIN, onward, tracked)
        onward = self._denying(f"screen@{way}", parts.other_denies, [], [onward])
        gather = conntrack.GatherFragments(table, inbound)
        gathering = self._add(f"gather@{way}", "GatherFragments", gather, [onward])
        # A line that no state has stays as a case that never holds, so that `check` reports it.
        unmet = map(self._filter.source_of, states.never_met(parts.rest))
        more = [*(Case(FALSE, None, place) for place in unmet), Case(_FRAGMENT, 1, NO_LINE)]
        return self._denying(way, parts.address_denies, more, [onward, gathering])

    def connect(self) -> None:
        for name, outputs in self._wires.items():
            for number, onward in enumerate(outputs):
                to = onward or f"dropped@{name}@{number} :: Discard"
                self._sketch.add(f"{name} [{number}] -> {to}", self._direction.node)

    def _denying(
        self, name: str, denies: Sequence[FilterRule], more: list[Case], outputs: list[str]
    ) -> str:
        if not denies and not more:
            return outputs[0]
        cases = *self._cases(denies), *more, Case(TRUE, 0, NO_LINE)
        return self._add(name, "IPFilter", Branch(cases, needs_ip=True), outputs)

    def _screen(self, rules: Filter, track: str) -> str:
        """Sends to `track` what some state's rules do not drop. Only the drops of the last screen are
        final, so the other rules do not count for their lines."""
        denied: str | None = None  # Where a packet goes that this screen drops.
        for number, screen in reversed(list(enumerate(screens(rules)))):
            targets: dict[Outcome, str | None] = {None: denied, MAY_PASS: track}
            for stage, own in reversed(screen.items()):
                ways = [
                    (rule._replace(place=NO_LINE), to)
                    if (to := targets[rule.output])
                    else (rule, None)
                    for rule in own
                ]
                if denied:
                    ways.append((FilterRule(Region(), None, NO_LINE), denied))
                name = f"screen@{self._direction.name}@{number}@{stage}"
                targets[Goto(stage)] = self._list(name, ways)
            denied = targets[Goto(0)]
        return denied or track

    def _in_state(self, rules: Filter, state: State) -> str:
        name = f"{self._direction.name}@{state.name.lower()}"
        plain = self._stages(states.in_state(rules, state), state, name)
        if state is State.INVALID:  # Linux would not have translated it, and so not forwarded it.
            return self._by_kind(f"untranslated@{name}", Kind.PLAIN, plain, None)
        if state is State.NEW and self._direction.translates:
            dnat = self._stages(states.in_state(rules, state, is_dnat=True), state, f"{name}@dnat")
            return self._by_kind(f"kind@{name}", Kind.DNAT, dnat, plain)
        return plain

    def _by_kind(self, name: str, kind: Kind, yes: str, no: str | None) -> str:
        """Where there are translations, tells the packets of one kind from the others."""
        if not self._direction.translates or yes == no:
            return yes
        return self._add(name, "PaintSwitch", Distribute((1,), KIND, ((kind, (0,)),)), [yes, no])

    def _stages(self, rules: Filter, state: State | None, name: str) -> str:
        starts: dict[int, str] = {}

        def target(outcome: Outcome) -> str | None:
            if isinstance(outcome, Goto):
                return starts[outcome.stage]
            if isinstance(outcome, Reject):
                return self._reject(outcome)
            return None if outcome is None else self._accept(outcome, state)

        for number in sorted(states.reachable(rules), reverse=True):
            stage, own = rules.stages[number], f"{name}@{number}" if number else name
            if isinstance(stage, Step):
                starts[number] = self._step(own, stage, target(stage.yes), target(stage.no))
            else:
                # A stateless firewall's outputs are in the order of its exits, used or not.
                exits = range(len(self._direction.targets) if state is None else 0)
                targets = {
                    outcome: target(outcome) for outcome in (*exits, *states.outcomes(stage))
                }
                ways = [(rule, targets[rule.output]) for rule in stage]
                starts[number] = self._list(own, ways, [targets[n] for n in exits])
        return starts[0]

    def _list(
        self,
        name: str,
        ways: Sequence[tuple[FilterRule, str | None]],
        first_outputs: Sequence[str | None] = (),
    ) -> str:
        """An element that sends the packets of each rule to the element beside it."""
        outputs = list(dict.fromkeys([*first_outputs, *(to for _, to in ways if to)]))
        numbers = {None: None} | {to: number for number, to in enumerate(outputs)}
        rules = [FilterRule(rule.region, numbers[to], rule.place) for rule, to in ways]
        return self._add(name, "IPFilter", Branch(self._cases(rules), True), outputs)

    def _cases(self, rules: Sequence[FilterRule]) -> tuple[Case, ...]:
        source_of = self._filter.source_of
        cases = to_cases(rules, self._whole)
        return tuple(c._replace(place=source_of(c.place)) if c.place.file else c for c in cases)

    def _step(self, name: str, step: Step, yes: str | None, no: str | None) -> str:
        does, kind = step.does, type(step.does).__name__
        place = self._filter.source_of(step.place)
        if isinstance(does, Reflect):
            reflect = conntrack.Commit(self._reflexive[does], self._inbound)
            return self._add(name, kind, reflect, [yes], place)
        if isinstance(does, Evaluate):
            first, *others = (own for by, own in self._reflexive.items() if by.name == does.name)
            for table in others:
                evaluate, seconds = conntrack.Track(table, self._inbound), table.timeouts.other
                no = self._add(f"{name}@{seconds}s", kind, evaluate, [yes, no], place)
            return self._add(name, kind, conntrack.Track(first, self._inbound), [yes, no], place)
        return self._add(name, kind, does, [yes, no], place)

    def _accept(self, output: int, state: State | None) -> str:
        device = self._direction.targets[output]
        onward = f"to@{device}"
        if self._direction.translates and state not in (State.INVALID, State.UNTRACKED):
            onward, device = f"leave@{self._direction.name}", f"{device}@translated"
        if not self._table:
            return onward
        cases = (Case(_LATER_FRAGMENT, 0, NO_LINE),)
        later = self._add(f"later@{device}", "IPFilter", Branch(cases, True), [onward])
        later = self._add(f"marked@{device}", "MarkIPHeader", MarkIP(ETHERNET_BYTES), [later])
        release = conntrack.ReleaseFragments(self._table, self._inbound)
        releasing = self._add(f"release@{device}", "ReleaseFragments", release, [onward, later])
        kinds = Branch((Case(_FRAGMENT, 1, NO_LINE), Case(TRUE, 0, NO_LINE)), True)
        onward = self._add(f"accepted@{device}", "IPFilter", kinds, [onward, releasing])
        if state is not State.NEW:
            return onward
        commit = conntrack.Commit(self._table, self._inbound)
        return self._add(f"commit@{device}", "Commit", commit, [onward])

    def _reject(self, reject: Reject) -> str:
        self.answers = True
        way, back = self._direction.name, [f"to@{device}" for device in self._direction.sources]
        if len(back) > 1:
            by_side = Distribute((), PAINT, tuple((n, (n,)) for n in range(len(back))))
            back = [self._add(f"back@{way}", "PaintSwitch", by_side, back)]
        code = "reset" if reject.icmp_code is None else reject.icmp_code
        reject = replace(reject, source=reject.source or self._direction.address)
        name = f"reject@{way}@{code}"
        if not self._direction.translates:
            return self._add(name, "Reject", reject, back)
        # The answer to a reply leaves as its request did. Any other answer meets no SNAT rule.
        leave = f"leave@{'outbound' if self._inbound else 'inbound'}"
        answer = self._add(f"answer@{way}", "Paint", Paint(KIND, Kind.ANSWER), [leave])
        of_reply = self._add(f"{name}@reply", "Reject", reject, [leave])
        of_others = self._add(name, "Reject", reject, [answer])
        return self._by_kind(f"kind@{name}", Kind.SNAT_REPLY, of_reply, of_others)

    def _add(
        self,
        name: str,
        kind: str,
        behaviour: Behaviour,
        outputs: Sequence[str | None],
        place: Place | None = None,
    ) -> str:
        """Adds an element, unless there is one that does the same and leads to the same places."""
        key = behaviour, tuple(outputs)
        if key not in self._names:
            self._names[key] = name
            self._wires[name] = outputs
            self._sketch.element(name, kind, behaviour, place or self._place)
        return self._names[key]
