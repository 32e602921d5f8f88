"""Lays a placement out as OpenFlow tables that write no metadata.

    0 entry ──> ingress ─> stages... ─> one of the shard tables ─> class
      └─> 1 return         └────────────── one bank ──────────────┘

The ingress table pushes a VLAN tag on every frame that it keeps, so a sender cannot supply one. Its
id names the list or the class that the frame goes to next, and the class table pops it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.backends import tags
from chainfold.synthesizer.backends.onos.dialect import OnosDialect
from chainfold.synthesizer.backends.onos.shards import Way, choices, ways_of
from chainfold.synthesizer.backends.openflow.flows import VLAN_PRESENT, Action, Flow, Oxm
from chainfold.synthesizer.backends.openflow.pipeline import (
    FIRST_BANK,
    BankLayout,
    Table,
    push_vlan,
)
from chainfold.synthesizer.backends.rack import Rack
from chainfold.synthesizer.ir.plan import SHARDS, Decision, Drop, Node, Plan
from chainfold.synthesizer.passes.place.placement import Placement, place
from chainfold.synthesizer.passes.prune.decisions import Decisions

FIXED_TABLES = 2  # In each bank: ingress and class.
MOST_IDS = 4094  # 802.1Q reserves 0 and 4095.


def place_in_bank(
    plan: Plan, decisions: Decisions, speech: OnosDialect, rack: Rack, bank_size: int
) -> Placement:
    """The stages get the tables that the shards leave. Only a placement tells how many that is."""
    room, shard_tables = bank_size - FIXED_TABLES, 0
    while shard_tables < room:
        placement = place(plan, decisions, speech.capabilities(plan, room - shard_tables))
        shard_tables = len(set(ways_of(placement, rack).values()))
        if len(placement.stages) + shard_tables <= room:
            return placement
    cause = f"the program is too large for the switch: choosing shards takes {shard_tables} tables"
    least = FIRST_BANK + 2 * (FIXED_TABLES + shard_tables + 1)
    raise ChainfoldError(None, cause, f"it needs --max-tables of at least {least}")


@dataclass(frozen=True)
class Layout(BankLayout):
    @cached_property
    def _ways(self) -> dict[Node, Way]:
        return ways_of(self.placement, self.rack)

    @cached_property
    def _way_tables(self) -> dict[Way, int]:
        ways = dict.fromkeys(self._ways.values())
        return {way: table for table, way in enumerate(ways, self._shard_table)}

    @cached_property
    def _ids(self) -> dict[tuple[str, Node], int]:
        """Each table counts its own from 1."""
        leaves = tuple(dict.fromkeys(("", leaf) for _, leaf in self.placement.leaves))
        tables: list[tuple[tuple[str, Node], ...]] = [*self.placement.stages, leaves]
        if (most := max(map(len, tables))) > MOST_IDS:
            cause = f"the program is too large for ONOS: one table has {most:,} lists or classes"
            remedy = f"a VLAN tag tells {MOST_IDS:,} apart, so use another target"
            raise ChainfoldError(None, cause, remedy)
        return {key: number for table in tables for number, key in enumerate(table, 1)}

    def _before_ingress(self) -> list[Table]:
        return []

    def _shard_tables(self) -> list[Table]:
        return [
            Table(table, f"shard_{n}", "shard", self._shards(way, table))
            for n, (way, table) in enumerate(self._way_tables.items(), 1)
        ]

    @property
    def _ingress_table(self) -> int:
        return self._first

    @property
    def _class_table(self) -> int:
        return self._shard_table + len(self._way_tables)

    @property
    def _unloading(self) -> tuple[Action, ...]:
        return (Action("pop_vlan"),)

    def _number(self, kind: str, node: Node) -> int:
        return self._ids[kind if isinstance(node, Decision) else "", node]

    def _onward(self, flow: Flow, kind: str, node: Node) -> Flow:
        if isinstance(node, Drop):
            return flow
        if isinstance(node, Decision):
            table = self._stage_table(self._levels[kind, node])
        else:
            way = self._ways.get(node)
            table = self._way_tables[way] if way else self._class_table
        push, name = push_vlan(self._number(kind, node))
        actions = (push, name) if flow.table == self._ingress_table else (name,)
        return replace(flow, apply=actions, goto=table)

    def _steered(self) -> Iterator[tuple[int, Oxm]]:
        return ((n, Oxm("vlan_vid", VLAN_PRESENT | tags.SHARD | n)) for n in range(SHARDS))

    def _stage(self, level: int) -> Iterator[Flow]:
        """Neighbours whose ranges overlap can share a mask, and ONOS would keep one entry for both."""
        seen = set()
        for flow in super()._stage(level):
            if (key := (flow.priority, flow.match)) not in seen:
                seen.add(key)
                yield flow

    def _shards(self, way: Way, table: int) -> Iterator[Flow]:
        for priority, match, shard in choices(way, self.rack):
            actions = self._to_shard(shard, way.tagged)
            yield Flow(table, priority, match, write=actions, goto=self._class_table)
