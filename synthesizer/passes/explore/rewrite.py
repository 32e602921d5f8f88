"""What has happened to a packet so far, symbolically, and how a later test sees through it."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple, TypeAlias

from chainfold.synthesizer.ir.plan import Edit, NatRule, NatStep, written_by
from chainfold.synthesizer.model.chain import FlowTable, Pattern
from chainfold.synthesizer.model.fields import DST, MIRROR, NEXT_HOP, SPORT, TTL, TUPLE, Field
from chainfold.synthesizer.model.match import Condition, as_masks, condition


class Choice(NamedTuple):
    """A value that `origin` picks for each new flow, which only a lookup reveals."""

    origin: str
    ranges: tuple[tuple[int, int], ...]


class Unknown(Enum):
    PENDING = "depends on a lookup or a write that is still pending"
    LOST = "was copied from a field that has since been overwritten"


Value: TypeAlias = int | Field | Choice | Unknown


class PendingFlow(NamedTuple):
    """A translator that a packet has passed as a new flow, with the patterns that it may get."""

    table: FlowTable
    patterns: tuple[Pattern, ...]


class Rewrite(NamedTuple):
    """The changes since the segment began. A `Field` as a value is that field's value back then."""

    values: tuple[tuple[Field, Value], ...] = ()
    ttl: int = 0
    gateways: tuple[tuple[int, ...], ...] = ()
    pending_flows: tuple[PendingFlow, ...] = ()  # Their lookups are deferred, to be made as one.
    pending_reverse: tuple[NatStep, ...] = ()  # Folded hops left to retrace, the next one last.
    translated: bool = False  # A lookup has changed the tuple.
    unwritten: bool = False  # The packet's bytes do not show that translation yet.
    was_reply: bool = False

    def value_of(self, field: Field) -> Value:
        for known, value in self.values:
            if known is field:
                return value
        return 0 if field.base == "annotation" else field

    def set(self, changes: dict[Field, Value]) -> Rewrite:
        merged = dict(self.values) | changes
        kept = ((f, v) for f, v in merged.items() if v != (0 if f.base == "annotation" else f))
        return self._replace(values=tuple(sorted(kept, key=lambda item: item[0].rank)))

    def open(self, flow: PendingFlow) -> Rewrite:
        """Pass a translator as a new flow. Its patterns must all write the same fields."""
        each = [written_by(pattern) for pattern in flow.patterns]
        changes = {f: _one_of(flow.table, [written[f] for written in each]) for f in each[0]}
        result = self.set(changes)._replace(pending_flows=(*self.pending_flows, flow))
        return result.annotated(flow.table)

    def retrace(self, hops: tuple[NatStep, ...]) -> Rewrite:
        """Undo the last of `hops` on a reply, whose fully restored tuple is the segment's."""
        changes: dict[Field, Value] = {field: field for field in TUPLE}
        for table, pattern in hops[:-1]:
            changes |= {MIRROR[f]: _one_of(table, [r]) for f, r in written_by(pattern).items()}
        return self.set(changes)._replace(pending_reverse=hops[:-1]).annotated(hops[-1].table)

    def annotated(self, table: FlowTable) -> Rewrite:
        return self.set({NEXT_HOP: self.value_of(DST)}) if table.settings.sets_annotation else self

    def rebased(self, changed: list[Field]) -> Rewrite:
        """The same packet once the pending values of `changed` have become its real ones."""
        changes: dict[Field, Value] = {field: field for field in changed}
        for field, value in self.values:
            if field.base == "annotation" and not isinstance(value, int):
                holders = [f for f in changed if self.value_of(f) == value != f]
                if holders or isinstance(value, Choice) or value in changed:
                    changes[field] = holders[0] if holders else Unknown.LOST
        return self.set(changes)

    def overwritten(self, changed: list[Field]) -> Rewrite:
        """The same packet, with nothing pending, once an action has changed these fields."""
        return self.set({field: Unknown.LOST for field, value in self.values if value in changed})

    def constants(self, with_tuple: bool) -> dict[Field, int]:
        """The fields, other than annotations, that have been set to a known value."""
        known = ((f, v) for f, v in self.values if isinstance(v, int) and f.base != "annotation")
        return {field: value for field, value in known if with_tuple or field not in TUPLE}

    def edit(self, with_tuple: bool) -> Edit:
        """The constant part of the write."""
        constants = self.constants(with_tuple).items()
        values = tuple((f, value) for f, value in constants if f.base != "derived")
        return Edit(values, self.ttl, self.gateways)

    @property
    def has_pending_hops(self) -> bool:
        return bool(self.pending_flows or self.pending_reverse)

    @property
    def has_choice(self) -> bool:
        return any(isinstance(self.value_of(field), Choice) for field in TUPLE)

    @property
    def has_fresh_port(self) -> bool:
        return isinstance(self.value_of(SPORT), Choice)

    def preimage(self, test: Condition) -> Condition | bool | Unknown:
        """What `test`, made now, says about the packet at the start of the segment."""
        field = test.field
        if field.raw:
            return Unknown.PENDING if self.disturbs(field) else test
        if field.address:  # A set can be asked only about the address that the packet has.
            return test if self.value_of(field.address) is field.address else Unknown.PENDING
        value = self.value_of(field)
        if isinstance(value, int):
            return test.holds(value)
        if isinstance(value, Choice):
            return _across(test, value)
        if isinstance(value, Unknown):
            return value
        if field is TTL and self.ttl:
            if not (interval := test.interval()):
                return Unknown.PENDING
            return condition(TTL, 0, 0, interval[0] + self.ttl, interval[1] + self.ttl) or False
        return test if value is field else Condition(value, *test[1:])

    def disturbs(self, raw: Field) -> bool:
        """Whether an unnamed byte may be a checksum, an option or a port that is yet to be written."""
        moved = self.unwritten or self.has_pending_hops
        moved |= any(field in TUPLE for field, _ in self.values)  # A later fragment has no lookup.
        byte = raw.start // 8
        if raw.base == "transport":
            return moved and byte in (6, 7, 16, 17)
        return moved or bool(self.gateways) or (byte < 34 and self.ttl > 0)


def changed_by(rule: NatRule, reply: bool) -> list[Field]:
    return [MIRROR[field] if reply else field for field in rule.written]


def _one_of(table: FlowTable, ranges: list[tuple[int, int]]) -> Value:
    distinct = tuple(sorted(set(ranges)))
    lowest, highest = distinct[0][0], max(high for _, high in distinct)
    return lowest if lowest == highest else Choice(table.name, distinct)


def _across(test: Condition, choice: Choice) -> bool | Unknown:
    """True or False if `test` gives the same answer for everything that may be chosen."""
    total = passing = 0
    for low, high in choice.ranges:
        total += high - low + 1
        low, high = max(low, test.low), min(high, test.high)
        if both := condition(test.field, test.mask, test.value, low, high):
            passing += sum(1 << (test.field.bits - mask.bit_count()) for _, mask in as_masks(both))
    return passing > 0 if passing in (0, total) else Unknown.PENDING
