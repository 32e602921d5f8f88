"""A rack on the P4 pipeline. Each chain has two values of the generation key, one for each bank."""

from collections.abc import Iterable

from chainfold.synthesizer.backends import tags
from chainfold.synthesizer.backends.entries import (
    Changes,
    Entries,
    Entry,
    Key,
    Pipeline,
    StoredEntry,
)
from chainfold.synthesizer.backends.layout import (
    Layout,
    binding_of,
    bound_label,
    bound_unclassified,
)
from chainfold.synthesizer.backends.p4.entries import (
    LIVE,
    PORTS,
    RETURNS,
    SHARDS,
    TABLES,
    ActionCall,
    FieldMatch,
    call,
    exact,
    key_of,
)
from chainfold.synthesizer.backends.rack import Allocation, PortBinding, Wiring

_NO_CHAIN = exact("generation", 0)  # That of the frames from rewriters, and of an unlinked entry.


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
        return [Entry(Key(table, priority, match), action, note)]

    def _output(self, instructions: ActionCall) -> int:
        return dict(instructions.parameters)["port"]

    def _with_output(self, instructions: ActionCall, port: int) -> ActionCall:
        return call(instructions.action, **dict(instructions.parameters, port=port))

    def _with_gateway(self, instructions: ActionCall, mac: int) -> ActionCall:
        return call(instructions.action, **dict(instructions.parameters, eth_dst=mac))

    def ingress_entries(self, allocation: Allocation) -> Entries:
        found: Entries = {}
        for symbol, (_, ports, vlan, *_) in enumerate(allocation.bindings, 1):
            action = "untag_and_enter" if vlan else "enter"
            tag = [FieldMatch("vid", "ternary", vlan, 0xFFF)] if vlan else []
            for port in ports:
                key = key_of(PORTS, 1, (exact("in_port", port), *tag))
                found[key] = call(action, generation=self._generation(allocation), entry=symbol)
        return found

    def returns(self, wiring: Wiring, bindings: Iterable[PortBinding]) -> Changes:
        by_tag: dict[int, ActionCall | None] = {}
        for slot, ports, vlan, *_ in bindings:
            if ports and vlan:
                by_tag[tags.EXIT | slot] = call("retag_and_send", port=ports[0], vid=vlan)
            elif ports:
                by_tag[tags.EXIT | slot] = call("untag_and_send", port=ports[0])
        found: Changes = {}
        for link in wiring.links:
            for shard, owner in enumerate(wiring.owners):
                stays = owner is None or owner == link
                by_tag[tags.SHARD | shard] = None if stays else call("pass_on", port=owner or 0)
            for vid, action in by_tag.items():
                found[_from_link(link, vid)] = None if link in wiring.fenced else action
            found[_from_link(link, tags.BEACON)] = call("pass_on", port=link)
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


def _bound_action(action: str, given: dict[str, int], allocation: Allocation) -> ActionCall:
    """For an entry of the class table."""
    if action == "tag_with_class":
        return call(action, label=bound_label(given["label"], allocation))
    if action == "tag_unsorted":
        return call(action, vid=bound_unclassified(given["vid"], allocation))
    _, ports, vlan, *_ = binding_of(given["port"], allocation)
    given["port"] = ports[0]
    return call(f"{action}_tagged", **given, vid=vlan) if vlan else call(action, **given)
