"""What an OpenFlow switch can see and write, and how a match is encoded for it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product

from chainfold.common.memo import remembered
from chainfold.synthesizer.backends.openflow.blind_spots import UNPARSED, blind_spots
from chainfold.synthesizer.backends.openflow.errands import (
    CLASS_MASK,
    DESTINATION_SETS_SHIFT,
    SOURCE_SETS_SHIFT,
    TABLES_BEFORE_SETS_BANK,
)
from chainfold.synthesizer.backends.openflow.flows import IS_FRAGMENT, IS_LATER, Oxm
from chainfold.synthesizer.backends.runtime import NO_SETS, SET_BITS, SwitchSets
from chainfold.synthesizer.ir.plan import Edit, Plan
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.fields import (
    DEPTH,
    DPORT,
    ETH_TYPE,
    ICMP,
    PROTO,
    SPORT,
    TCP,
    UDP,
    Field,
)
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

CODE_SHIFTS = {SPORT: 24, DPORT: 44}  # In metadata.
_CODE_BITS = 20

TRANSPORTS = {TCP: "tcp", UDP: "udp"}
ADDRESSES = {
    fields.ETH_DST: "eth_dst",
    fields.ETH_SRC: "eth_src",
    fields.SRC: "ipv4_src",
    fields.DST: "ipv4_dst",
}
_UNMASKABLE = {
    PROTO: "ip_proto",
    fields.DSCP: "ip_dscp",
    fields.ECN: "ip_ecn",
    fields.TTL: "nw_ttl",
}
_VLAN_TYPES = (0x8100, 0x88A8)

_Options = list[tuple[Oxm, ...]]


@dataclass(frozen=True)
class Dialect:
    extended: bool  # Open vSwitch's fields: TTL, fragments, TCP flags and port masks.
    exact: bool  # Assume nothing about a frame that the switch cannot check.
    sets: SwitchSets = NO_SETS  # Those that the chain tests, once it has been placed.

    @property
    def code_bits(self) -> int:
        return _CODE_BITS - SET_BITS if any(self.sets) else _CODE_BITS

    def _set_bits(self, plan: Plan, stages: int) -> int:
        """A switch that has no tables to spare for sets leaves their tests to the rewriters."""
        has_room = stages > TABLES_BEFORE_SETS_BANK
        return SET_BITS if plan.reads_sets and has_room and not self.exact else 0

    @property
    def masks_ports(self) -> bool:
        return self.extended

    @property
    def sets_traffic_class(self) -> bool:
        """Whether the switch can be told to write the traffic class of an MPLS label."""
        return True

    def carrying(self, number: int) -> Oxm:
        """The match on packets that an earlier table sent to the node with this number."""
        return Oxm("metadata", number, CLASS_MASK)

    def capabilities(self, plan: Plan, stages: int) -> Capabilities:
        not_ip = equal(DEPTH, fields.NOT_IP)
        untagged = ((0, 0x07FF), (0x0801, 0x80FF), (0x8101, 0x88A7), (0x88A9, 0xFFFF))
        assumed = specialise.assumed_conditions(plan)
        if self.exact:
            ipv4 = FrameKind((specialise.IS_IPV4,))
        elif self.extended:
            later = (equal(DEPTH, fields.LATER_FRAGMENT),)
            ipv4 = FrameKind(assumed, (*specialise.WHOLE_HEADERS, later))
        else:
            ipv4 = FrameKind(assumed, specialise.WHOLE_HEADERS)
        kinds = {
            "ipv4": ipv4,
            "other": FrameKind((not_ip,), tuple((between(ETH_TYPE, *r),) for r in untagged)),
            "vlan": FrameKind((not_ip,), tuple((equal(ETH_TYPE, t),) for t in _VLAN_TYPES)),
        }
        if set_bits := self._set_bits(plan, stages):
            stages -= TABLES_BEFORE_SETS_BANK
        visible = {kind: remembered((self, kind), partial(self._visible, kind)) for kind in kinds}
        basic = Capabilities(
            kinds,
            lambda kind, match: visible[kind](match),
            self._writes,
            self._classifies,
            stages,
            sees_length=False,
            set_bits=set_bits,
        )
        if self.exact:
            return basic
        spots = blind_spots(
            assumed, sees_fragments=self.extended, trims_padding=plan.reads_ip_valid
        )
        return replace(basic, blind_spots=spots, unparsed=UNPARSED)

    def _classifies(self, kind: str) -> bool:
        return kind == "ipv4" and not self.exact

    def _writes(self, kind: str, edit: Edit) -> bool:
        only_macs = all(field in (fields.ETH_SRC, fields.ETH_DST) for field, _ in edit.values)
        # Open vSwitch takes IPv4 inside LLC/SNAP for IPv4, which --exact must not.
        return only_macs and (kind != "ipv4" or not self.exact or not edit.values)

    def _visible(self, kind: str, match: Match) -> Match:
        protocol = exact_value(match, PROTO)

        def count(condition: Condition) -> int | None:
            if condition.field is ETH_TYPE:
                seen = kind == "other" and not self.exact
            else:
                seen = condition.field in (fields.ETH_SRC, fields.ETH_DST) or self._classifies(kind)
            options = self._options(condition, protocol) if seen else None
            return None if options is None else len(options)

        return visible_part(match, count)

    def coded_range(self, condition: Condition, protocol: int | None) -> Range | None:
        """The port range of `condition`, if the range tables must give it a code."""
        if condition.field not in CODE_SHIFTS or protocol not in TRANSPORTS:
            return None
        needs_code = condition.is_range or (not self.masks_ports and condition.mask != 0xFFFF)
        return condition.interval() if needs_code else None

    def encode_match(
        self, match: Match, given: tuple[Oxm, ...], codings: dict[Field, Coding]
    ) -> Iterator[tuple[Oxm, ...]]:
        """The entries' matches for a visible `match`, each of which starts with `given`."""
        protocol = exact_value(match, PROTO)
        parts: list[_Options] = [[given]]
        for condition in sorted(match, key=lambda c: c.field is not PROTO):
            coded = self.coded_range(condition, protocol)
            if coded and coded not in codings[condition.field].matches:
                parts.append(_masks(_port_name(condition.field, protocol), condition))
            elif coded:
                shift, codes = CODE_SHIFTS[condition.field], codings[condition.field].matches[coded]
                parts.append([(Oxm("metadata", v << shift, m << shift),) for v, m in codes])
            elif condition.field.address:
                parts.append(self._membership(condition))
            else:
                parts.append(self._options(condition, protocol) or [])
        for combination in product(*parts):
            if (joined := _join(field for part in combination for field in part)) is not None:
                yield joined

    def _membership(self, condition: Condition) -> _Options:
        names, shift = self.sets.source, SOURCE_SETS_SHIFT
        if condition.field.address is fields.DST:
            names, shift = self.sets.destination, DESTINATION_SETS_SHIFT
        shift += names.index(condition.field.set_name)
        return [(Oxm("metadata", v << shift, m << shift),) for v, m in as_masks(condition)]

    def _options(self, condition: Condition, protocol: int | None) -> _Options | None:
        """The alternatives that together match `condition`, or None if the switch cannot see it."""
        field = condition.field
        if field in ADDRESSES:
            return _masks(ADDRESSES[field], condition)
        if field is ETH_TYPE:
            is_type = condition.mask == field.full and condition.value >= 0x600
            return _masks("eth_type", condition) if is_type else None
        if field in _UNMASKABLE and (self.extended or field is not fields.TTL):
            return _each_value(condition)
        if field in CODE_SHIFTS and protocol in TRANSPORTS:
            if self.coded_range(condition, protocol):
                return [()]
            encodable = self.masks_ports or condition.mask == field.full
            return _masks(_port_name(field, protocol), condition) if encodable else None
        if field is SPORT and protocol == ICMP:
            return _icmp(condition)
        if not self.extended:
            return None
        if field is fields.TCP_FLAGS and protocol == TCP:
            return [(Oxm("tcp_flags", value, mask),) for value, mask in as_masks(condition)]
        if test := specialise.fragment_test(condition, protocol):
            bit = IS_LATER if test[0] == "later" else IS_FRAGMENT
            return [(Oxm("ip_frag", bit if test[1] else 0, bit),)]
        return None


def _port_name(field: Field, protocol: int | None) -> str:
    return TRANSPORTS[protocol or 0] + ("_src" if field is SPORT else "_dst")


@lru_cache(1 << 10)
def _each_value(condition: Condition) -> _Options:
    name = _UNMASKABLE[condition.field]
    return [(Oxm(name, n),) for n in range(condition.field.full + 1) if condition.holds(n)]


@lru_cache(1 << 16)
def _masks(name: str, condition: Condition) -> _Options:
    full = condition.field.full
    return [
        (Oxm(name, value, None if mask == full else mask),) for value, mask in as_masks(condition)
    ]


def _icmp(condition: Condition) -> _Options | None:
    """Type and code are the two bytes of `SPORT`. Neither takes a mask."""
    options: _Options = []
    for value, mask in as_masks(condition):
        if mask & 0xFF not in (0, 0xFF):
            return None
        code = (Oxm("icmpv4_code", value & 0xFF),) if mask & 0xFF else ()
        types = [(Oxm("icmpv4_type", t),) for t in range(256) if t & mask >> 8 == value >> 8]
        options += [(*kind, *code) for kind in (types if mask >> 8 else [()])]
    return options


def _join(parts: Iterator[Oxm]) -> tuple[Oxm, ...] | None:
    """Metadata and ip_frag may each be constrained twice. None if no packet can match."""
    joined: dict[str, Oxm] = {}
    for name, value, mask in parts:
        if name in joined:
            value, mask = value | joined[name].value, (mask or 0) | (joined[name].mask or 0)
        if name == "ip_frag" and mask == IS_FRAGMENT | IS_LATER:
            if value == IS_LATER:
                return None
            mask = {0: IS_FRAGMENT, IS_FRAGMENT: mask}.get(value, IS_LATER)
            value &= mask
        joined[name] = Oxm(name, value, mask)
    return tuple(joined.values())
