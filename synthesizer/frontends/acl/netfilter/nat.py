"""Reads the translations of netfilter's nat chains, and finds the rules that come before them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.frontends.acl.netfilter.expand import expand, first_match
from chainfold.synthesizer.frontends.acl.netfilter.rules import (
    ACCEPT,
    MARK,
    Accept,
    BaseChain,
    Drop,
    Jump,
    Rule,
    SetMark,
    Test,
)
from chainfold.synthesizer.frontends.acl.regions import FilterRule, Region, assuming, fields_of
from chainfold.synthesizer.frontends.acl.stages import SNAT, STATE, Filter, Step
from chainfold.synthesizer.frontends.acl.translations import (
    Translate,
    TranslationList,
    TranslationRule,
    Translations,
)
from chainfold.synthesizer.model.conntrack import State
from chainfold.synthesizer.model.fields import Field
from chainfold.synthesizer.model.filter_steps import Reject

_FIRST_PACKET = {STATE: 1 << State.NEW, SNAT: 0}


@dataclass(frozen=True)
class Translating(Accept):
    """The verdict of a rule that translates. To a filter it is just an ACCEPT."""

    to: Translate | ChainfoldError = Translate()  # noqa: RUF009 (it is frozen)


def with_translations(
    rules: Filter,
    chains: Sequence[BaseChain],
    path: str,
    *,
    arrival: int,
    destination: int | None,
    source: int | None,
) -> Filter:
    """`rules` is the expansion of `chains`. The first `arrival` of those see a packet before any
    translation. `destination` and `source` are the numbers of the nat chains, if there are such."""
    translations = Translations(_list(chains, destination), _list(chains, source), path)
    later = chains[arrival if destination is None else destination + 1 :]
    on_arrival = partial(_on_arrival, rules, chains, arrival, later) if arrival else None
    return replace(rules, translations=translations, on_arrival=on_arrival)


def _list(chains: Sequence[BaseChain], number: int | None) -> TranslationList:
    if number is None:
        return TranslationList()
    numbers: dict[Translate, int] = {}

    def numbered(rule: Rule) -> Rule:
        if not isinstance(rule.verdict, Translating):
            return rule
        if isinstance(to := rule.verdict.to, ChainfoldError):
            return rule._replace(verdict=Accept(-1), doubt=to)
        return rule._replace(verdict=Accept(numbers.setdefault(to, len(numbers) + 1)))

    chain = chains[number]
    met = list(rules_in(chain))
    if not any(isinstance(rule.verdict, Translating) for rule in met):
        return TranslationList()
    earlier = chains[:number] if any(MARK in tested(rule) for rule in met) else ()
    try:
        found = first_match(_with_each(chain, numbered), earlier)
    except ChainfoldError as error:
        return TranslationList(problem=error)
    targets: dict[object, Translate] = {n: to for to, n in numbers.items()}
    settled = ((assuming(rule.region, _FIRST_PACKET), rule) for rule in found)
    return TranslationList(
        [TranslationRule(region, targets.get(r.output), r.place) for region, r in settled if region]
    )


def _on_arrival(
    rules: Filter,
    chains: Sequence[BaseChain],
    arrival: int,
    later: Sequence[BaseChain],
    changed: Collection[Field],
) -> tuple[list[FilterRule], Filter]:
    """Takes the drops out of each of the first chains that reads a field which is then `changed`.
    The `later` chains see the packet after that."""
    drops: list[FilterRule] = []
    rest = list(chains)
    for number, chain in enumerate(chains[:arrival]):
        met = list(rules_in(chain))
        reading = [rule for rule in met if _reads(rule, changed) and _matters(rule)]
        if not reading:
            continue
        if any(isinstance(part, SetMark) for rule in met for part in rule.parts):
            _refuse_marks(reading[0].place, later)
        if not chain.accepts or any(isinstance(rule.verdict, Drop | Reject) for rule in met):
            drops += _drops(expand([*map(_accepting, chains[:number]), chain]), reading[0].place)
            rest[number] = _accepting(chain)
    return drops, expand(rest) if rest != list(chains) else rules


def _matters(rule: Rule) -> bool:
    return bool(rule.verdict) or any(isinstance(part, SetMark) for part in rule.parts)


def _refuse_marks(place: Place, later: Sequence[BaseChain]) -> None:
    for chain in later:
        for rule in rules_in(chain):
            if MARK in tested(rule) and rule.verdict:
                cause = (
                    f"a mark depends on the destination before it is translated, and line"
                    f" {rule.place.line} tests that mark afterwards"
                )
                remedy = "have that line test '--ctstate DNAT', or the translated destination"
                raise ChainfoldError(place, cause, remedy)


def _drops(rules: Filter, place: Place) -> list[FilterRule]:
    """The rules that drop, each without the packets that an earlier rule accepts."""
    first = rules.stages[0]
    if isinstance(first, Step) or rules.reads_state or {r.output for r in first} - {0, None}:
        cause = (
            "this rule reads the destination before it is translated, in a chain that also tests"
            " a state, counts packets or rejects them"
        )
        raise ChainfoldError(
            place, cause, "move it to a chain without those, such as the raw table's"
        )
    accepted: list[Region] = []
    found = []
    for region, output, own in first:
        if output is None:
            found.append(FilterRule(Region(region.match, (*region.unless, *accepted)), None, own))
        else:
            accepted.append(region)
    return found


def _accepting(chain: BaseChain) -> BaseChain:
    """The chain with only its marks and other notes left to matter."""

    def accepting(rule: Rule) -> Rule:
        return rule._replace(verdict=ACCEPT) if isinstance(rule.verdict, Drop | Reject) else rule

    return _with_each(chain, accepting)._replace(accepts=True)


def _with_each(chain: BaseChain, change: Callable[[Rule], Rule]) -> BaseChain:
    return chain._replace(rules_of=lambda name: [change(rule) for rule in chain.rules_of(name)])


def rules_in(chain: BaseChain) -> Iterator[Rule]:
    """The rules of a base chain, and of each chain that it leads to."""
    reached = [chain.name]
    for name in reached:
        for rule in chain.rules_of(name):
            yield rule
            if isinstance(rule.verdict, Jump) and rule.verdict.chain not in reached:
                reached.append(rule.verdict.chain)


def tested(rule: Rule) -> set[Field]:
    tests = [part for part in rule.parts if isinstance(part, Test)]
    matches = (match for test in tests for choice in test.choices for match in choice)
    regions = (*map(Region, matches), *(region for test in tests for region in test.unless))
    return set[Field]().union(*map(fields_of, regions))


def _reads(rule: Rule, changed: Collection[Field]) -> bool:
    return any(field in changed or field.address in changed for field in tested(rule))
