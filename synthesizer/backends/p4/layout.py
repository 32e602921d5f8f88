"""A rack on the P4 pipeline. Each chain has two values of the generation key, one for each bank.

Entries name a bundle by its first member. Only the pipeline's last step knows of the others.
"""

from collections.abc import Iterable, Sequence

from chainfold.synthesizer.backends import tags
from chainfold.synthesizer.backends.entries import (
    Changes,
    Entries,
    Entry,
    Key,
    Pipeline,
    RouteOffload,
    StoredEntry,
)
from chainfold.synthesizer.backends.layout import (
    Layout,
    binding_of,
    bound_label,
    bound_unclassified,
)
from chainfold.synthesizer.backends.p4 import ports, runtime
from chainfold.synthesizer.backends.p4.entries import (
    EXITS,
    LIVE,
    PORTS,
    RETURNS,
    RUNTIME_TABLES,
    SHARDS,
    TABLES,
    ActionCall,
    FieldMatch,
    call,
    exact,
    exact_key,
    key_of,
    ternary,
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

_NO_CHAIN = exact("generation", 0)  # That of the frames from rewriters, and of an unlinked entry.
_VID_BITS = 12


class P4Layout(Layout):
    entry_table = PORTS
    stored_entries = list[StoredEntry[FieldMatch, ActionCall]]
    _first_generation = 2  # 0 and 1 are left to a compiled file.

    def _generation(self, allocation: Allocation) -> int:
        return self._first_generation + 2 * allocation.base + allocation.bank

    def _bind(self, entry: Entry, kind: str, allocation: Allocation) -> list[Entry]:
        """A match keeps a port's symbol, which the port's entry writes into the frame's metadata."""
        (table, priority, match), action, note = entry
        own = exact("generation", self._generation(allocation))
        match = tuple([own if field == _NO_CHAIN else field for field in match])
        if kind == "class":
            action = _bound_action(action.action, dict(action.parameters), allocation)
        elif action.action == "begin_with_sets":
            action = _with(action, tables=allocation.set_tables[0].number)
        return [Entry(Key(table, priority, match), action, note)]

    def _output(self, instructions: ActionCall) -> int:
        return dict(instructions.parameters)["port"]

    def _with_output(self, instructions: ActionCall, port: int) -> ActionCall:
        return _with(instructions, port=port)

    def _with_gateway(self, instructions: ActionCall, mac: int) -> ActionCall:
        return _with(instructions, eth_dst=mac)

    def ingress_entries(self, allocation: Allocation) -> Entries:
        """With them go those that name the chain of a frame that leaves, for its blocks and FlowSpec."""
        generation = self._generation(allocation)
        found: Entries = {
            exact_key(EXITS, vid=tags.EXIT | binding.slot): call("leave", generation=generation)
            for binding in allocation.bindings
            if binding.ports
        }
        for symbol, binding in enumerate(allocation.bindings, 1):
            given = {"generation": generation, "entry": symbol}
            if binding.last_vlan:
                action = call("enter_from_station", **given, slot=binding.slot)
                vlans = list(blocks(binding.vlan, binding.last_vlan, _VID_BITS))
            elif binding.vlan:
                action, vlans = call("untag_and_enter", **given), [(binding.vlan, 0xFFF)]
            else:
                action, vlans = call("enter", **given), [(0, 0)]
            for port in binding.ports:
                for vid, mask in vlans:
                    match = exact("in_port", port), *ternary("vid", vid, mask)
                    found[key_of(PORTS, 1, match)] = action
        return found

    def returns(self, wiring: Wiring, bindings: Iterable[PortBinding]) -> Changes:
        by_tag: dict[int, ActionCall | None] = {
            tags.EXIT | binding.slot: _exit(binding) for binding in bindings if binding.ports
        }
        found: Changes = {}
        for link in wiring.links:
            for shard, owner in enumerate(wiring.owners):
                stays = owner is None or owner == link
                by_tag[tags.SHARD | shard] = None if stays else call("pass_on", port=owner or 0)
            for port in wiring.members(link):
                for vid, action in by_tag.items():
                    found[_from_link(port, vid)] = None if link in wiring.fenced else action
                found[_from_link(port, tags.BEACON)] = call("pass_on", port=port)
        return found

    def redirected(self, held: Entries, wiring: Wiring) -> Entries:
        found: Entries = {}
        for key, action in held.items():
            if key.table == SHARDS and {"port", "vid"} <= (given := dict(action.parameters)).keys():
                owner = wiring.owners[given["vid"] % len(wiring.owners)]
                found[key] = action if owner is None else self._with_output(action, owner)
        return found

    def bank_and_slot(self, key: Key) -> tuple[int, int] | None:
        generation = next((field.value for field in key.match if field.name == "generation"), 0)
        slot, bank = divmod(generation - self._first_generation, 2)
        return (bank, slot) if slot >= 0 else None

    def owner(self, key: Key) -> Owner:
        return RUNTIME_TABLES.get(key.table, "chains")

    def route_offload_entries(
        self, offload: RouteOffload, allocation: Allocation, table: PrefixTable
    ) -> Entries:
        bound = (own for entry in offload.entries for own in self._bind(entry, "class", allocation))
        return {key: _with(action, routes=table.number) for key, action, _ in bound}

    def flowspec_entries(self, allocation: Allocation, match: FlowMatch) -> Entries:
        return runtime.flowspec_entries(allocation.blocks_table, match)

    def next_hop_entries(
        self, table: PrefixTable, group: int, buckets: Sequence[Adjacency]
    ) -> Entries:
        return runtime.next_hop_entries(table, group, buckets)

    def port_entries(
        self,
        bundles: Sequence[PortBundle],
        agent: AgentPath | None,
        bindings: Iterable[PortBinding],
    ) -> Entries:
        found = ports.bundle_entries(bundles)
        if agent:
            found |= ports.agent_entries(agent, bindings)
        return found

    def station_entries(self, binding: PortBinding, mac: int, vlan: int) -> Entries:
        return ports.station_entries(binding, mac, vlan)


class StandaloneP4Layout(P4Layout):
    """For a compiled file. One entry of `live` leads every port to the chain, which is all that
    Tofino's program allows, and no controller asks for beacons."""

    _first_generation = 0

    def whole(self, pipeline: Pipeline, allocation: Allocation, wiring: Wiring) -> list[Entry]:
        """People read the file, so it goes table by table. The last entry makes the others live."""
        *entries, live = super().whole(pipeline, allocation, wiring)
        ranks = {table: rank for rank, table in enumerate(TABLES)}
        return [*sorted(entries, key=lambda entry: ranks[entry.key.table]), live]

    def ingress_entries(self, allocation: Allocation) -> Entries:
        return {Key(LIVE, 0, ()): call("use", generation=self._generation(allocation))}

    def returns(self, wiring: Wiring, bindings: Iterable[PortBinding]) -> Changes:
        beacons = (_from_link(link, tags.BEACON) for link in wiring.links)
        return super().returns(wiring, bindings) | dict.fromkeys(beacons)


def _from_link(link: int, vid: int) -> Key:
    return key_of(RETURNS, 0, (_NO_CHAIN, exact("in_port", link), exact("vid", vid)))


def _with(action: ActionCall, **parameters: int) -> ActionCall:
    return call(action.action, **dict(action.parameters) | parameters)


def _exit(binding: PortBinding) -> ActionCall:
    """For a frame that a rewriter has finished."""
    if binding.last_vlan:
        return call("untag_for_station", slot=binding.slot)
    if binding.vlan:
        return call("retag_and_send", port=binding.ports[0], vid=binding.vlan)
    return call("untag_and_send", port=binding.ports[0])


def _bound_action(action: str, given: dict[str, int], allocation: Allocation) -> ActionCall:
    """For an entry of the class table."""
    if action in ("tag_with_class", "tag_and_route"):
        return call(action, **given | {"label": bound_label(given["label"], allocation)})
    if action == "tag_unsorted":
        return call(action, vid=bound_unclassified(given["vid"], allocation))
    binding = binding_of(given.pop("port"), allocation)
    if binding.last_vlan:
        return call(f"{action}_to_station", **given, slot=binding.slot)
    if binding.vlan:
        return call(f"{action}_tagged", **given, port=binding.ports[0], vid=binding.vlan)
    return call(action, **given, port=binding.ports[0])
