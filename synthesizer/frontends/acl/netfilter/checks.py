"""Finds the rules that cannot be compiled and would make a difference."""

from collections.abc import Iterator, Sequence

from chainfold.common.errors import ChainfoldError, Place, Problems
from chainfold.synthesizer.frontends.acl.netfilter.rules import BaseChain, Changes, Effect
from chainfold.synthesizer.frontends.acl.netfilter.slots import Skip, Slot, Work
from chainfold.synthesizer.frontends.acl.regions import Region
from chainfold.synthesizer.model.fields import TTL, Field


def acts(slot: Slot) -> bool:
    """Whether the slot does something other than to let packets go on."""
    return slot.does != 0 and not isinstance(slot.does, Skip | Effect)


def check_doubts(slots: Sequence[Slot], work: Work, problems: Problems) -> None:
    """An ACCEPT or a RETURN need be understood only if a later rule acts on some of its packets."""
    later: list[Region] = []
    found = []
    for slot in reversed(slots):
        if slot.doubt and not isinstance(slot.does, Effect):
            met = (work.intersect(slot.region, region, slot.place) for region in later)
            if acts(slot) or any(region is not None for region in met):
                found.append(slot.doubt)
        if acts(slot):
            later.append(slot.region)
    for doubt in sorted(dict.fromkeys(found), key=lambda error: error.place or Place("")):
        problems.add(doubt)


def check_fields(chains: Sequence[tuple[BaseChain, Sequence[Slot]]], problems: Problems) -> None:
    """Refuses rules that would not all see the same header, since a firewall sees only one."""
    changed: dict[Field, Place] = {}
    ttl_tests: dict[bool, Place] = {}
    for base, slots in chains:
        last_act = max((n for n, slot in enumerate(slots) if acts(slot)), default=-1)
        for number, slot in enumerate(slots):
            if isinstance(slot.does, Changes):
                changed = dict.fromkeys(slot.does.fields, slot.place) | changed
            elif number <= last_act or isinstance(slot.does, Effect):
                for field in _tested(slot.region):
                    if field is TTL:
                        ttl_tests[base.before_routing] = slot.place
                    if place := changed.pop(field, None):
                        problems.add(_changed_and_tested(field, place, slot.place))
    if len(ttl_tests) == 2:
        cause = f"this rule tests the TTL before the hop, and line {ttl_tests[False].line} after it"
        remedy = "move it to the forward chain, with a TTL that is one lower"
        problems.add(ChainfoldError(ttl_tests[True], cause, remedy))


def _changed_and_tested(field: Field, changed: Place, tested: Place) -> ChainfoldError:
    cause = f"this rule rewrites the field '{field}', which line {tested.line} then tests"
    remedy = "a firewall does not make this change, so remove one of the two rules"
    return ChainfoldError(changed, cause, remedy)


def _tested(region: Region) -> Iterator[Field]:
    yield from (c.field for c in region.match if c.mask or c.is_range)
    for exception in region.unless:
        yield from _tested(exception)


def each_key_once(error: ChainfoldError) -> Iterator[ChainfoldError]:
    """The problems, with only the first of those that one missing key causes."""
    remedies = set()
    for each in error, *error.others:
        if not each.remedy.startswith("set '") or each.remedy not in remedies:
            yield ChainfoldError(each.place, each.cause, each.remedy)
        remedies.add(each.remedy)
