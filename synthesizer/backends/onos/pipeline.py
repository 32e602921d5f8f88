"""Emits a placement as OpenFlow tables that write no metadata.

    0 entry ──> ingress ─> stages... ─> one of the shard tables ─> class
      └─> 1 return         └────────────── one bank ──────────────┘

The ingress table pushes a VLAN tag on every frame that it keeps, so a sender cannot supply one. Its
id names the list or the class that the frame goes to next, and the class table pops it.
"""

from collections.abc import Iterator
from functools import cached_property

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.backends.entries import Entry, TableInfo
from chainfold.synthesizer.backends.onos.dialect import OnosDialect
from chainfold.synthesizer.backends.onos.shards import Selector, as_prefixes, selectors_of
from chainfold.synthesizer.backends.openflow.flows import (
    DROP,
    FIRST_BANK,
    POP_VLAN,
    FlowInstructions,
    flow,
    push_vlan,
)
from chainfold.synthesizer.backends.openflow.pipeline import (
    BankEmitter,
    FilledTable,
    shard_choices,
    shard_count,
)
from chainfold.synthesizer.ir.placement import Placement
from chainfold.synthesizer.ir.plan import Decision, Drop, Node, Plan
from chainfold.synthesizer.passes.place.placement import place
from chainfold.synthesizer.passes.prune.decisions import Decisions

FIXED_TABLES = 2  # In each bank: ingress and class.
MOST_IDS = 4094  # 802.1Q reserves 0 and 4095.


def place_in_bank(
    plan: Plan, decisions: Decisions, dialect: OnosDialect, rewriters: int, bank_size: int
) -> Placement:
    """The stages get the tables that the shards leave. Only a placement tells how many that is."""
    room, shard_tables = bank_size - FIXED_TABLES, 0
    while shard_tables < room:
        placement = place(plan, decisions, dialect.capabilities(plan, room - shard_tables))
        shard_tables = len(set(selectors_of(placement, rewriters).values()))
        if len(placement.stages) + shard_tables <= room:
            return placement
    cause = f"the program is too large for the switch: choosing shards takes {shard_tables} tables"
    least = FIRST_BANK + 2 * (FIXED_TABLES + shard_tables + 1)
    raise ChainfoldError(None, cause, f"it needs --max-tables of at least {least}")


class VlanEmitter(BankEmitter):
    _unwrap = (POP_VLAN,)

    @cached_property
    def _selectors(self) -> dict[Node, Selector]:
        return selectors_of(self.placement, self.options.rewriters)

    @cached_property
    def _selector_tables(self) -> dict[Selector, int]:
        selectors = dict.fromkeys(self._selectors.values())
        return {selector: table for table, selector in enumerate(selectors, self._shard_table)}

    @cached_property
    def _ids(self) -> dict[tuple[str, Node], int]:
        """The VLAN id of each list and class. Each table numbers its own from 1."""
        leaves = tuple(dict.fromkeys(("", leaf) for _, leaf in self.placement.leaves))
        tables: list[tuple[tuple[str, Node], ...]] = [*self.placement.stages, leaves]
        if (most := max(map(len, tables))) > MOST_IDS:
            cause = f"the program is too large for ONOS: one table has {most:,} lists or classes"
            remedy = f"a VLAN tag tells {MOST_IDS:,} apart, so use another target"
            raise ChainfoldError(None, cause, remedy)
        return {key: number for table in tables for number, key in enumerate(table, 1)}

    def _shard_tables(self) -> list[FilledTable]:
        return [
            (TableInfo(table, f"shard_{n}", "shard"), self._shards(selector, table))
            for n, (selector, table) in enumerate(self._selector_tables.items(), 1)
        ]

    @property
    def _class_table(self) -> int:
        return self._shard_table + len(self._selector_tables)

    def _number(self, kind: str, node: Node) -> int:
        return self._ids[kind if isinstance(node, Decision) else "", node]

    def _onward(self, table: int, kind: str, node: Node) -> FlowInstructions:
        if isinstance(node, Drop):
            return DROP
        if isinstance(node, Decision):
            goto = self._stage_table(self.placement.levels[kind, node])
        else:
            selector = self._selectors.get(node)
            goto = self._selector_tables[selector] if selector else self._class_table
        push, set_id = push_vlan(self._number(kind, node))
        actions = (push, set_id) if table == self._ingress_table else (set_id,)
        return FlowInstructions(actions, goto=goto)

    def _shards(self, selector: Selector, table: int) -> Iterator[Entry]:
        groups = shard_count(self.options.rewriters, selector.tagged)
        for priority, match, shard in shard_choices(selector.key, groups, as_prefixes):
            yield flow(table, priority, match, self._to_shard(shard, selector.tagged))
