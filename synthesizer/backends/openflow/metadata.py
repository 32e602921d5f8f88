"""Emits a bank for a switch whose tables can write metadata."""

from collections.abc import Iterator
from functools import cached_property

from chainfold.synthesizer.backends.entries import (
    Entry,
    TableInfo,
)
from chainfold.synthesizer.backends.openflow.dialect import (
    CODE_SHIFTS,
)
from chainfold.synthesizer.backends.openflow.errands import (
    CLASS_MASK,
    SHARD_KIND_MASK,
    SHARD_KIND_SHIFT,
    TABLES_BEFORE_SETS_BANK,
)
from chainfold.synthesizer.backends.openflow.flows import (
    DROP,
    FIRST_BANK,
    FlowInstructions,
    Oxm,
    flow,
)
from chainfold.synthesizer.backends.openflow.pipeline import (
    BankEmitter,
    FilledTable,
    on_field,
    shard_choices,
    shard_count,
)
from chainfold.synthesizer.ir.placement import ShardKey
from chainfold.synthesizer.ir.plan import (
    Decision,
    Drop,
    Emit,
    Node,
    has_class,
)
from chainfold.synthesizer.model.fields import DPORT, PROTO, SPORT, Field
from chainfold.synthesizer.model.match import Condition, blocks, exact_value
from chainfold.synthesizer.passes.place.portranges import Coding, encode


class MetadataEmitter(BankEmitter):
    """Metadata carries the class, the way to its shard, and the codes of the port ranges."""

    @property
    def _first_table(self) -> int:
        return FIRST_BANK + (TABLES_BEFORE_SETS_BANK if any(self.dialect.sets) else 0)

    @property
    def _ingress_table(self) -> int:
        return self._first_table + 2

    def _range_tables(self) -> list[FilledTable]:
        sides = enumerate(
            (("source_ports", SPORT), ("destination_ports", DPORT)), self._first_table
        )
        return [(TableInfo(n, name, "port-range"), self._ranges(n, f)) for n, (name, f) in sides]

    def _shard_tables(self) -> list[FilledTable]:
        table = TableInfo(self._shard_table, "shard", "shard")
        return [(table, self._shards())] if self._shard_kinds else []

    @property
    def _class_table(self) -> int:
        return self._shard_table + 1

    def _number(self, kind: str, node: Node) -> int:
        return self.placement.number(kind, node)

    @cached_property
    def _codings(self) -> dict[Field, Coding]:
        matches = [rule.match for _, decision in self.placement.levels for rule in decision.rules]
        coded = [
            (c.field, r)
            for match in matches
            for c in match
            if c.field in CODE_SHIFTS
            and (r := self.dialect.coded_range(c, exact_value(match, PROTO)))
        ]
        return {
            f: encode(
                (r for field, r in coded if field is f),
                self.dialect.code_bits,
                self.placement.running_codes(f) if self.dialect.masks_ports else None,
            )
            for f in CODE_SHIFTS
        }

    @cached_property
    def _shard_kinds(self) -> dict[tuple[ShardKey, bool], int]:
        """Each way to choose a rewriter: by which field, and whether the shard goes in the tag."""
        kinds = dict.fromkeys(map(self._shard_kind, self.placement.shard_fields))
        return {kind: number for number, kind in enumerate(kinds, 1)}

    def _shard_kind(self, leaf: Node) -> tuple[ShardKey, bool]:
        field, tagged = self.placement.shard_fields[leaf], has_class(leaf)
        # Where ports take no mask, the first rewriter steers the packet on.
        maskable = self.dialect.extended or field not in CODE_SHIFTS
        spread = maskable and shard_count(self.options.rewriters, tagged) > 1
        return (field if spread else None), tagged

    def _onward(self, table: int, kind: str, node: Node) -> FlowInstructions:
        if isinstance(node, Drop):
            return DROP
        value, goto = self._number(kind, node), self._class_table
        if isinstance(node, Decision):
            goto = self._stage_table(self.placement.levels[kind, node])
        elif not isinstance(node, Emit):
            value |= self._shard_kinds[self._shard_kind(node)] << SHARD_KIND_SHIFT
            goto = self._shard_table
        return FlowInstructions(metadata=(value, CLASS_MASK | SHARD_KIND_MASK), goto=goto)

    def _ranges(self, table: int, field: Field) -> Iterator[Entry]:
        coding, shift = self._codings[field], CODE_SHIFTS[field]
        mask = (1 << self.dialect.code_bits) - 1 << shift

        def write(code: int) -> FlowInstructions:
            return FlowInstructions(metadata=(code << shift, mask), goto=table + 1)

        for low, high, code in coding.regions:
            each = ((port, 0xFFFF) for port in range(low, high + 1))
            for value, bits in blocks(low, high, 16) if self.dialect.extended else each:
                for match in on_field(field, value, bits):
                    yield flow(table, 1, match, write(code))
        yield flow(table, 0, (), write(coding.default))

    def _shards(self) -> Iterator[Entry]:
        for (field, tagged), number in self._shard_kinds.items():
            groups = shard_count(self.options.rewriters, tagged)
            kind = Oxm("metadata", number << SHARD_KIND_SHIFT, SHARD_KIND_MASK)
            for rank, match, shard in shard_choices(field, groups, self._encode_owner):
                yield flow(
                    self._shard_table, rank + 1, (kind, *match), self._to_shard(shard, tagged)
                )
        yield flow(self._shard_table, 0)

    def _encode_owner(self, condition: Condition) -> list[tuple[Oxm, ...]]:
        """Where ports take no mask there is no entry, so the first rewriter steers the packet on."""
        field, value, mask = condition.field, condition.value, condition.mask
        unmaskable = field is DPORT and mask != DPORT.full and not self.dialect.extended
        return [] if unmaskable else on_field(field, value, mask)
