"""Works out the lists of rules that a firewall's translations need besides the file's own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.frontends.acl import states
from chainfold.synthesizer.frontends.acl.regions import (
    HAS_HEADER,
    FilterRule,
    Region,
    assuming,
    fields_of,
    intersect,
)
from chainfold.synthesizer.frontends.acl.stages import DNAT, STATE, Filter, Step
from chainfold.synthesizer.frontends.acl.translations import Translate
from chainfold.synthesizer.frontends.yaml.nat_choice import NatRule, Untranslated
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.conntrack import State
from chainfold.synthesizer.model.fields import DEPTH, DPORT, DST, MIRROR, PROTO, SPORT, SRC, Field
from chainfold.synthesizer.model.match import Condition, equal, masked, match_of

_OF_A_FLOW = {DNAT, DEPTH, PROTO, *fields.TUPLE}  # What all requests of a flow share.
_WITH_PORTS = equal(PROTO, fields.TCP), equal(PROTO, fields.UDP)


def has_ports(match: Sequence[Condition]) -> bool:
    """Whether it holds only for TCP, or only for UDP."""
    return any(condition in match for condition in _WITH_PORTS)


def reads_only_flows(regions: Sequence[Region]) -> bool:
    return all(fields_of(region) <= _OF_A_FLOW for region in regions)


def settled(rules: Sequence[NatRule], is_dnat: bool) -> list[NatRule]:
    """The rules as they apply to whole datagrams, whose destination was translated or was not."""
    known = {DNAT: is_dnat, DEPTH: HAS_HEADER.low, fields.FRAGMENT: 0}
    found = ((assuming(rule.region, known), rule) for rule in rules)
    return [rule._replace(region=region) for region, rule in found if region]


def untracked(rules: Filter | None) -> list[Region]:
    """The packets that are kept away from connection tracking, and so from translation."""
    found, tracked = [], []
    for region, output, _ in states.whole(rules.untracked if rules else ()):
        if output is None:
            tracked.append(region)
        elif own := intersect(region, Region((HAS_HEADER,), tuple(tracked))):
            found.append(own)
    return found


def with_matching_replies(rules: Sequence[NatRule]) -> list[tuple[Region, bool]]:
    """A first-match list that holds at least for the packets whose replies `rules` would not exempt."""
    found = []
    for region, to, _ in rules:
        if to is not Untranslated.EXEMPT:
            found.append((_exact_mirror(region) or Region(_mirrored(region.match)), True))
        elif mirror := _exact_mirror(region):
            found.append((mirror, False))
    return list(dict.fromkeys(found))


def _mirrored(match: Sequence[Condition], with_ports: bool = False) -> tuple[Condition, ...]:
    """The conditions of `match` that a packet's reply meets too, for the packet. ICMP's type lies
    where a port does, and is not among them."""
    with_ports = with_ports or has_ports(match)
    kept = {PROTO, DEPTH, SRC, DST, *((SPORT, DPORT) if with_ports else ())}
    swapped = [c._replace(field=MIRROR.get(c.field, c.field)) for c in match if c.field in kept]
    return match_of(swapped) or ()


def _exact_mirror(region: Region, with_ports: bool = False) -> Region | None:
    with_ports = with_ports or has_ports(region.match)
    match = _mirrored(region.match, with_ports)
    unless = [mirror for each in region.unless if (mirror := _exact_mirror(each, with_ports))]
    is_whole = len(match) == len(region.match) and len(unless) == len(region.unless)
    return Region(match, tuple(unless)) if is_whole else None


def by_address(to: Translate, is_source: bool) -> Iterator[tuple[Region, int | None]]:
    """Each address of `to`, with the packets that get it. A sender always gets the same of a range."""
    if not to.addresses:
        yield Region(), None
        return
    low, high = to.addresses
    mask = (1 << (high - low).bit_length()) - 1
    field = DST if to.keeps_host and not is_source else SRC
    for bits in range(mask + 1):
        yield Region((masked(field, bits, mask),) if mask else ()), low + bits % (high - low + 1)


def forwarded_ports(rules: Sequence[NatRule], address: int) -> Iterator[Region]:
    """Packets that would get a port of `address` which `rules` forward to another host."""
    for region, to, _ in rules:
        if isinstance(to, Translate) and (own := assuming(Region(region.match), {DST: address})):
            match = _mirrored(own.match)
            if any(c.field is SPORT for c in match):
                low, high = to.addresses or (0, 1)
                yield Region(match, (Region((equal(SRC, low),)),) if low == high else ())


def first_verdicts(
    rules: Filter, state: State | None, within: Region, known: dict[Field, int], is_dnat: bool
) -> list[FilterRule]:
    """What the filter's first list will do to a packet in `within`, once its fields have the `known`
    values. It ends early where that cannot be told. `state` is None if nothing is tracked."""
    if state is not None:
        rules = states.in_state(rules, state, is_dnat)
    first, found = rules.stages[0], list[FilterRule]()
    assert not isinstance(first, Step)
    unchanged = Region(tuple(c for c in within.match if c.field not in (*known, DEPTH)))
    for rule in first:
        region = assuming(rule.region, known | {DEPTH: HAS_HEADER.low})
        if region is None or not (common := intersect(Region(region.match), unchanged)):
            continue
        if any(field.address in known for field in fields_of(region)):
            return [*found, FilterRule(Region(), 0, rule.place)]
        if common == unchanged and not region.unless:
            return [*found, rule._replace(region=Region())]
        found.append(rule._replace(region=region))
    return found


def check_translated_states(rules: Filter, translated: set[Field]) -> None:
    """Only a connection's first packets show a firewall whether it is translated. So no verdict on a
    later one may depend on those of DNAT and SNAT that are among `translated`."""
    for state in State.ESTABLISHED, State.RELATED:
        own = replace(rules, stages=tuple(_in_state(stage, state) for stage in rules.stages))
        for number in states.reachable(own):
            stage = own.stages[number]
            if isinstance(stage, Step):
                continue
            asks = (n for n, rule in enumerate(stage) if fields_of(rule.region) & translated)
            if (first := next(asks, None)) is None:
                continue
            ends = {rule.output for rule in stage[first:]}
            if stage[-1].region != Region():
                ends.add(None)
            if len(ends) > 1:
                cause = (
                    f"this rule asks whether {state.name} packets are translated, which a firewall"
                    " knows only of NEW ones"
                )
                remedy = "accept ESTABLISHED and RELATED packets before it"
                raise ChainfoldError(stage[first].place, cause, remedy)


def _in_state(stage: Sequence[FilterRule] | Step, state: State) -> Sequence[FilterRule] | Step:
    """The stage up to its first rule that takes every packet, with DNAT and SNAT left open."""
    if isinstance(stage, Step):
        return stage
    found = []
    for rule in stage:
        if (region := assuming(rule.region, {STATE: 1 << state})) is not None:
            found.append(rule._replace(region=region))
            if region == Region():
                break
    return found
