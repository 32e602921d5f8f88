"""Makes one `Filter` of all the base chains that a packet passes. Each of them must accept it.

The first stage is the whole way of a packet that meets no step. After a step comes a list of just
the later rules that its packets can match.
"""

from collections.abc import Callable, Sequence

from chainfold.common.errors import ChainfoldError, Place, Problems
from chainfold.synthesizer.frontends.acl.netfilter.checks import acts, check_doubts, check_fields
from chainfold.synthesizer.frontends.acl.netfilter.inline import Inliner
from chainfold.synthesizer.frontends.acl.netfilter.lists import Lister
from chainfold.synthesizer.frontends.acl.netfilter.notes import Note
from chainfold.synthesizer.frontends.acl.netfilter.rules import MARK, BaseChain
from chainfold.synthesizer.frontends.acl.netfilter.slots import Detour, Slot, Work
from chainfold.synthesizer.frontends.acl.regions import (
    FilterRule,
    Goto,
    Outcome,
    Region,
    check_size,
)
from chainfold.synthesizer.frontends.acl.stages import MAX_STAGES, STATE, Filter, Stage, Step
from chainfold.synthesizer.frontends.acl.states import outcomes
from chainfold.synthesizer.model.conntrack import State


def expand(chains: Sequence[BaseChain]) -> Filter:
    """`chains` are in the order in which a packet meets them. There is at least one."""
    work = Work()
    rows, untracked = _written_out(chains, work)
    stages = _Stages(work)
    rules: list[FilterRule] = []
    filtering = [
        slots
        for base, slots in zip(chains, rows, strict=True)
        if not base.translates or any(map(acts, slots))
    ]
    for slots in reversed(filtering or rows):
        rules = stages.chain(slots, rules)
    check_size(len(rules), rules[-1].place)
    return Filter(stages.numbered(rules), untracked)


def first_match(chain: BaseChain, earlier: Sequence[BaseChain] = ()) -> list[FilterRule]:
    """One chain as a list that ends with its policy. Each `Accept` gives its own `output`, and the
    chain may have no step. The `earlier` chains count only for the marks that they set."""
    work = Work()
    slots = _written_out([*earlier, chain], work)[0][-1]
    for slot in slots:
        if isinstance(slot.does, Detour):
            cause = f"chain {chain.name} cannot have a limit, a recent list or a change of the MSS"
            raise ChainfoldError(slot.place, cause, "move that to a chain that filters")
    return Lister(slots, {}, work).rules()


def _written_out(
    chains: Sequence[BaseChain], work: Work
) -> tuple[list[list[Slot]], list[FilterRule]]:
    """Each chain's slots, and the rules for the packets that are not tracked."""
    mark, tracking = Note(MARK, 0, work), Note(STATE, 1 << State.INVALID, work)
    problems = Problems()
    rows, untracked = [], []
    with problems.noting():
        for base in chains:
            rows.append(Inliner(base, mark, tracking, work).slots())
            check_doubts(rows[-1], work, problems)
        check_fields(list(zip(chains, rows, strict=True)), problems)
        untracked = tracking.changed()
    problems.check()
    return rows, untracked


class _Stages:
    """Makes stages from the last to the first. Until `numbered`, a `Goto` counts in that order."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._made: dict[Stage, int] = {}

    def chain(self, slots: Sequence[Slot], later: list[FilterRule]) -> list[FilterRule]:
        """The first list of a base chain. What the chain accepts goes on to the list `later`."""
        steps: dict[Detour, Outcome] = {}
        lister = Lister(slots, steps, self._work)
        detours = dict.fromkeys(slot.does for slot in slots if isinstance(slot.does, Detour))
        accepted = self._way_to(later) if later and detours else 0
        for detour in reversed(detours):
            taken, passed = (
                self._after(detour, _accepting_to(lister.rules(start, detour.packets), accepted))
                for start in (detour.body, detour.end)
            )
            yes, no = (taken, passed) if detour.wanted else (passed, taken)
            steps[detour] = self._add(Step(detour.step, yes, no, detour.place), detour.place)
        return self._joined(lister.rules(), later)

    def _joined(self, first: list[FilterRule], later: list[FilterRule]) -> list[FilterRule]:
        if all(rule.output == 0 for rule in later):
            accepts_all = all(rule.output == 0 for rule in first)
            return later if accepts_all and len(later) > len(first) else first
        if len(first) <= len(later) or all(rule.output == 0 for rule in first):
            return self._not_accepted(first) + later
        if any(isinstance(rule.output, Goto) for rule in first + later):
            return _accepting_to(first, self._way_to(later))
        return [own for d in self._not_accepted(later) for own in self._denying(first, d)] + first

    def _not_accepted(self, rules: list[FilterRule]) -> list[FilterRule]:
        """The rules that do not accept, each without the packets that an earlier rule accepts."""
        accepted: list[Region] = []
        found = []
        for rule in rules:
            if rule.output == 0:
                accepted.append(rule.region)
            elif own := self._work.intersect(rule.region, Region((), (*accepted,)), rule.place):
                found.append(rule._replace(region=own))
        return found

    def _denying(self, first: list[FilterRule], denial: FilterRule) -> list[FilterRule]:
        """Rules for the packets of a later chain's `denial`. If `first` denies them in another way,
        as with an answer, that comes first."""
        found = []
        if any(rule.output not in (0, denial.output) for rule in first):
            for rule in first:
                if region := self._work.intersect(rule.region, denial.region, rule.place):
                    found.append((denial if rule.output == 0 else rule)._replace(region=region))
        while found and found[-1].output == denial.output:
            found.pop()
        return [*found, denial]

    def _after(self, detour: Detour, rules: list[FilterRule]) -> Outcome:
        """Other lines keep a list even if they all agree, or `check` would take them for dead."""
        if all(rule.place == detour.place for rule in rules):
            return self._way_to(rules)
        return self._add(tuple(rules), rules[0].place)

    def _way_to(self, rules: list[FilterRule]) -> Outcome:
        if len({rule.output for rule in rules}) == 1:
            return rules[0].output
        return self._add(tuple(rules), rules[0].place)

    def _add(self, stage: Stage, place: Place) -> Goto:
        number = self._made.setdefault(stage, len(self._made))
        if number >= MAX_STAGES:
            cause = f"the limits, recent lists and MSS changes make over {MAX_STAGES:,} stages"
            raise ChainfoldError(place, cause, "use fewer, as with one limit for each address")
        return Goto(number)

    def numbered(self, first: list[FilterRule]) -> tuple[Stage, ...]:
        """The stages that can be reached from `first`, in their final order."""
        stages: list[Stage] = []
        numbers: dict[Outcome, Outcome] = {}
        reached = set(outcomes(first))
        for stage, made in reversed(self._made.items()):
            if Goto(made) in reached:
                stages.append(stage)
                numbers[Goto(made)] = Goto(len(stages))
                reached.update(outcomes(stage))
        if not stages:
            return (first,)
        return tuple(_redirected(each, lambda to: numbers.get(to, to)) for each in (first, *stages))


def _accepting_to(rules: list[FilterRule], onward: Outcome) -> list[FilterRule]:
    return [rule._replace(output=onward) if rule.output == 0 else rule for rule in rules]


def _redirected(stage: Stage, new: Callable[[Outcome], Outcome]) -> Stage:
    if isinstance(stage, Step):
        return stage._replace(yes=new(stage.yes), no=new(stage.no))
    return [rule._replace(output=new(rule.output)) for rule in stage]
