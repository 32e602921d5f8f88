"""A rack on an OpenFlow switch. Chains share the two banks, and metadata says whose a frame is.

`errands.py` has a map of the tables that lie outside the banks.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.backends import tags
from chainfold.synthesizer.backends.entries import (
    Changes,
    Entries,
    Entry,
    Instructions,
    Key,
    Pipeline,
    RouteOffload,
)
from chainfold.synthesizer.backends.openflow import flowspec, ports, prefixes
from chainfold.synthesizer.backends.openflow.banks import BankedLayout, Match, tagged_entries
from chainfold.synthesizer.backends.openflow.errands import (
    DESTINATION_SETS,
    ERRAND_PRIORITY,
    SET_TABLES,
    SLOT_MASK,
    SLOT_SHIFT,
    SOURCE_SETS,
    Errand,
    Mark,
    mark_in,
    metadata_of,
)
from chainfold.synthesizer.backends.openflow.flows import (
    DROP,
    ENTRY,
    FIRST_BANK,
    GROUPS,
    IS_IPV4,
    METERS,
    POP_VLAN,
    RETURN,
    VLAN_PRESENT,
    FlowInstructions,
    Group,
    Oxm,
    canonical,
    group_key,
    meter_key,
    vlan_id,
)
from chainfold.synthesizer.backends.rack import Allocation, PortBinding, Wiring
from chainfold.synthesizer.backends.runtime import (
    Adjacency,
    AgentPath,
    Owner,
    PortBundle,
    PrefixTable,
)
from chainfold.synthesizer.model.match import blocks
from chainfold.synthesizer.model.runtime import FlowMatch

_ANY_METADATA = Oxm("metadata", 0, 0)
_OWNERS: dict[tuple[int, int], Owner] = {  # By table and priority.
    (ENTRY, ports.AGENT_PRIORITY): "ports",
    (RETURN, ports.UNKNOWN_STATION_PRIORITY): "ports",
    (RETURN, ports.STATION_PRIORITY): "ports",
    (RETURN, flowspec.FLOWSPEC_PRIORITY): "flowspec",
}
_ERRAND_OWNERS: dict[Errand, Owner] = {Errand.STATION: "ports", Errand.NEXT_HOP: "next_hops"}
# The second keeps a frame whose own tag looks like a rewriter's from the entries below, whatever is missing.
_ENTERING = {
    Key(RETURN, 9, (Mark(Errand.ENTERING).match,)): FlowInstructions(goto=FIRST_BANK),
    Key(RETURN, 8, (Mark(Errand.ENTERING, errands=2).match,)): DROP,
}


class OpenFlowLayout(BankedLayout):
    _slot_mask = SLOT_MASK

    def __init__(self, bank_size: int, extended: bool) -> None:
        """`extended` tells whether the switch has Open vSwitch's own fields."""
        super().__init__(bank_size)
        self.extended = extended

    def _confined(
        self, match: Match, entered: PortBinding | None, allocation: Allocation
    ) -> list[Match]:
        own = _ANY_METADATA
        if match and match[0].name == "metadata":
            own, match = match[0], match[1:]
        slot, size = (entered.slot, 1) if entered else (allocation.base, allocation.size)
        own = _in_slots(own, slot, size)
        return [(own, *match) if own.mask else match]

    def linked(self, pipeline: Pipeline, allocation: Allocation) -> Iterator[Entry]:
        if not pipeline.tables:  # Its build is lost, and the switch keeps what it holds.
            return
        has_range = any(binding.last_vlan for binding in allocation.bindings)
        if has_range and pipeline.tables[-1].id + self.bank_size >= self.last.stations:
            cause = "the chain takes all the switch's tables, and a range of VLANs needs one more"
            raise ChainfoldError(None, cause, "raise 'tables' under 'switch' in the rack file")
        yield from super().linked(pipeline, allocation)
        for table, errand, does in self._signposts(pipeline, allocation):
            own = _in_slots(
                Mark(errand, bank=allocation.bank).match, allocation.base, allocation.size
            )
            yield Entry(Key(table, ERRAND_PRIORITY, (own,)), does)
            if errand == Errand.ROUTES:  # Above all routes: a rewriter answers a TTL that runs out.
                for ttl in 0, 1:
                    expiring = own, IS_IPV4, Oxm("nw_ttl", ttl)
                    yield Entry(Key(table, ERRAND_PRIORITY + 0x100, expiring), does)

    def _signposts(
        self, pipeline: Pipeline, allocation: Allocation
    ) -> Iterator[tuple[int, Errand, FlowInstructions]]:
        """Where a chain's frames go from each table outside its bank, if no other entry there matches."""
        to_bank = FlowInstructions(goto=self.table_at(pipeline.tables[0].id, allocation))
        if any(pipeline.sets):
            mark = Mark(Errand.SETS, allocation.set_tables[0].number, detail=0)
            look_up = FlowInstructions(metadata=mark.bits, goto=SOURCE_SETS)
            yield FIRST_BANK, Errand.ENTERING, look_up
            for table in SOURCE_SETS, DESTINATION_SETS:
                yield table, Errand.SETS, FlowInstructions(goto=table + 1)
            if allocation.bank:
                yield DESTINATION_SETS + 1, Errand.SETS, to_bank
        elif allocation.bank:
            yield FIRST_BANK, Errand.ENTERING, to_bank
        if pipeline.route_offloads:
            # With no instruction, a frame does what its action set says: it goes to a rewriter.
            yield self.last.routes, Errand.ROUTES, FlowInstructions()
            yield self.last.next_hops, Errand.NEXT_HOP, FlowInstructions()

    def ingress_entries(self, allocation: Allocation) -> Entries:
        found: Entries = {}
        first = self.table_at(FIRST_BANK, allocation)
        for binding in allocation.bindings:
            errand = Errand.ENTERING_TAGGED if binding.last_vlan else Errand.ENTERING
            mark = Mark(errand, allocation.base, allocation.bank, first, binding.slot)
            enter = FlowInstructions(metadata=mark.bits, goto=RETURN)
            for port in binding.ports:
                if binding.last_vlan:
                    for value, mask in blocks(binding.vlan, binding.last_vlan, 12):
                        tag = vlan_id(value)._replace(mask=VLAN_PRESENT | mask)
                        found |= tagged_entries(canonical((Oxm("in_port", port), tag)), enter)
                elif binding.vlan:
                    match = Oxm("in_port", port), vlan_id(binding.vlan)
                    found |= tagged_entries(match, enter._replace(apply=(POP_VLAN,)))
                else:
                    found[Key(ENTRY, 1, (Oxm("in_port", port),))] = enter
        return found

    def returns(self, wiring: Wiring, bindings: Iterable[PortBinding]) -> Changes:
        """A finished frame is marked with its chain, so that it meets that chain's blocks."""
        wired = [binding for binding in bindings if binding.ports]
        found = _ENTERING | super().returns(wiring, wired)
        for binding in wired:
            mark = Mark(Errand.LEAVING, binding.base)
            marked = FlowInstructions(metadata=mark.bits, goto=RETURN)
            for link in wiring.links:
                for port in wiring.members(link):
                    match = Oxm("in_port", port), vlan_id(tags.EXIT | binding.slot)
                    found[Key(ENTRY, 2, match)] = None if link in wiring.fenced else marked
        return found

    def lets_in(self, key: Key, instructions: Instructions) -> bool:
        """A finished frame that found no entry to mark it would leave past its chain's blocks."""
        written = instructions.metadata if isinstance(instructions, FlowInstructions) else None
        mark = written and mark_in(*written)
        return key.table == ENTRY and not (mark and mark.errand == Errand.LEAVING)

    def route_offload_entries(
        self, offload: RouteOffload, allocation: Allocation, table: PrefixTable
    ) -> Entries:
        mark = Mark(Errand.ROUTES, table.number, allocation.bank)
        return {
            key: does._replace(metadata=mark.bits, goto=self.last.routes)
            for entry in offload.entries
            for key, does, _ in self._bind(entry, "class", allocation)
        }

    def next_hop_entries(
        self, table: PrefixTable, group: int, buckets: Sequence[Adjacency]
    ) -> Entries:
        return prefixes.next_hop_entries(table, group, buckets, self.last)

    def flowspec_entries(self, allocation: Allocation, match: FlowMatch) -> Entries:
        return flowspec.flowspec_entries(allocation.base, match, self.extended)

    def port_entries(
        self,
        bundles: Sequence[PortBundle],
        agent: AgentPath | None,
        bindings: Iterable[PortBinding],
    ) -> Entries:
        return ports.port_entries(bundles, agent, bindings, self.last.stations)

    def station_entries(self, binding: PortBinding, mac: int, vlan: int) -> Entries:
        return ports.station_entries(binding, mac, vlan, self.last.stations)

    def bank_tables(self, keys: Iterable[Key]) -> set[Any]:
        return {key.table for key in keys if not mark_in(*metadata_of(key))}

    def shared_tables(self) -> dict[Any, str]:
        last = {table: name for name, table in self.last._asdict().items()}
        first = {table.id: table.name for table in SET_TABLES}
        return super().shared_tables() | first | last | {GROUPS: "groups", METERS: "meters"}

    def bank_and_slot(self, key: Key) -> tuple[int, int] | None:
        if not (mark := mark_in(*metadata_of(key))):
            return super().bank_and_slot(key)
        return None if mark.bank is None else (mark.bank, mark.slot or 0)

    def owner(self, key: Key) -> Owner:
        if self.is_shared(key):
            return "next_hops" if _is_next_hop_group(key) else "ports"
        if key.table < FIRST_BANK:
            return _OWNERS.get(key[:2], "chains")
        mark = mark_in(*metadata_of(key))
        return _ERRAND_OWNERS.get(mark.errand, "chains") if mark and mark.bank is None else "chains"

    def rank(self, key: Key) -> int:
        return int(_is_next_hop_group(key)) if self.is_shared(key) else 2

    def is_shared(self, key: Key) -> bool:
        return key.table in (GROUPS, METERS)

    def uses(self, instructions: Instructions) -> Iterable[Key]:
        actions = []
        if isinstance(instructions, FlowInstructions):
            actions = [*instructions.apply, *instructions.write]
        elif isinstance(instructions, Group):
            actions = [action for bucket in instructions.buckets for action in bucket.actions]
        keys = {"group": group_key, "meter": meter_key}
        return [keys[name](number) for name, number, _ in actions if name in keys]

    def is_reached(self, key: Key, entry_table: Entries) -> bool:
        value, mask = metadata_of(key)
        if key.table < FIRST_BANK or self.is_shared(key) or mark_in(value, mask):
            return True
        bank, slot_bits = self._bank_of(key.table), SLOT_MASK & mask
        for _, _, _, metadata, goto in entry_table.values():
            written = metadata or (0, 0)
            mark = mark_in(*written)
            first = mark.detail if mark else goto  # An entry may also lead straight to a bank.
            if first and self._bank_of(first) == bank and not (written[0] ^ value) & slot_bits:
                return True
        return False


def _is_next_hop_group(key: Key) -> bool:
    return bool(key.table == GROUPS and key.match[0].value >= prefixes.FIRST_NEXT_HOP_GROUP)


@lru_cache(1 << 14)
def _in_slots(metadata: Oxm, first: int, count: int) -> Oxm:
    mask = (metadata.mask or 0) & ~SLOT_MASK | -count << SLOT_SHIFT & SLOT_MASK
    return Oxm("metadata", metadata.value | first << SLOT_SHIFT, mask)
