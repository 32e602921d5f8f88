"""What the P4 pipeline can see and write, and how a match becomes table keys."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product

from chainfold.synthesizer.backends.p4.entries import STAGES, FieldMatch, ternary
from chainfold.synthesizer.ir.placement import Placement
from chainfold.synthesizer.ir.plan import Edit, Plan
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.fields import DEPTH, DPORT, ETH_DST, PROTO, SPORT, TCP, Field
from chainfold.synthesizer.model.match import (
    Condition,
    Match,
    as_masks,
    between,
    equal,
    exact_value,
)
from chainfold.synthesizer.passes import specialise
from chainfold.synthesizer.passes.place.placement import Capabilities, visible_part
from chainfold.synthesizer.passes.place.portranges import Coding, Range
from chainfold.synthesizer.passes.specialise import FrameKind

CODE_BITS = 16
# These keys have their fields' names.
_SAME_NAME = (
    fields.IHL, fields.DSCP, fields.ECN, fields.IP_FLAGS, fields.TTL, PROTO, fields.SRC, fields.DST,
    SPORT, DPORT,
)  # fmt: skip

_Options = list[tuple[FieldMatch, ...]]


def capabilities(plan: Plan, knows_length: bool, set_bits: int) -> Capabilities:
    """A frame of IPv4's EtherType that is not "ipv4" is an "exception", which only a rewriter tests."""
    skipped = () if specialise.reads_options(plan) else (equal(fields.IHL, 5),)
    usual = tuple(c for c in specialise.ordinary(plan) if c not in skipped)
    later = (equal(DEPTH, fields.LATER_FRAGMENT),)
    other_types = (
        (between(fields.ETH_TYPE, 0, fields.IPV4 - 1),),
        (between(fields.ETH_TYPE, fields.IPV4 + 1),),
    )
    kinds = {
        "exception": FrameKind((specialise.IS_IPV4,)),
        "ipv4": FrameKind(usual, (*specialise.WHOLE_HEADERS, later)),
        "other": FrameKind((equal(DEPTH, fields.NOT_IP),), other_types),
    }
    if (plan.mtu is not None or plan.reads_ip_valid) and not knows_length:
        del kinds["ipv4"]
    return Capabilities(
        kinds,
        _visible,
        _writes,
        lambda kind: kind == "ipv4",
        STAGES,
        knows_length,
        set_bits=set_bits,
    )


def _writes(kind: str, edit: Edit) -> bool:
    written = {field for field, _ in edit.values}
    touches_ip = bool(edit.ttl or edit.gateways)
    return written in (set(), {fields.ETH_SRC, ETH_DST}) and (kind == "ipv4" or not touches_ip)


@lru_cache(1 << 15)
def _visible(kind: str, match: Match) -> Match:
    protocol = exact_value(match, PROTO)

    def count(condition: Condition) -> int | None:
        seen = kind == "ipv4" or condition.field in (ETH_DST, fields.ETH_TYPE)
        options = _options(condition, protocol) if seen else None
        if options is None:
            return None
        return 1 if coded_range(condition) else len(options)

    return visible_part(match, count)


def coded_range(condition: Condition) -> Range | None:
    is_port = condition.field in (SPORT, DPORT)
    return condition.interval() if is_port and condition.is_range else None


def encode_match(
    match: Match, codings: dict[Field, Coding], placement: Placement
) -> Iterator[tuple[FieldMatch, ...]]:
    """The entries' keys for a visible `match`."""
    protocol = exact_value(match, PROTO)
    parts: list[_Options] = [[_set_keys(match, placement)]]
    for condition in match:
        if condition.field.address:
            continue
        if (coded := coded_range(condition)) and coded in codings[condition.field].matches:
            codes = codings[condition.field].matches[coded]
            parts.append(
                [(FieldMatch(f"{condition.field}_code", "ternary", v, m),) for v, m in codes]
            )
        else:
            parts.append(_options(condition, protocol) or [])
    for combination in product(*parts):
        yield tuple(key for part in combination for key in part if key.other)


def _set_keys(match: Match, placement: Placement) -> tuple[FieldMatch, ...]:
    """All the tests of one address's sets make one key."""
    found: tuple[FieldMatch, ...] = ()
    for address in fields.SRC, fields.DST:
        value = mask = 0
        for condition in match:
            if condition.field.address is address:
                bit = placement.set_bit(condition.field)
                value |= condition.value << bit
                mask |= 1 << bit
        found += ternary(f"{address.name}_sets", value, mask)
    return found


def _options(condition: Condition, protocol: int | None) -> _Options | None:
    field = condition.field
    if (
        field in _SAME_NAME
        or field is fields.ETH_TYPE
        or (field is fields.TCP_FLAGS and protocol == TCP)
    ):
        return [
            (FieldMatch(field.name, "ternary", value, mask),) for value, mask in as_masks(condition)
        ]
    if field is ETH_DST and condition.mask == fields.GROUP_BIT:
        return [(FieldMatch("group", "ternary", int(condition.value > 0), 1),)]
    if test := specialise.fragment_test(condition, protocol):
        return [(FieldMatch(test[0], "ternary", test[1], 1),)]
    return None
