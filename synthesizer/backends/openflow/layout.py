"""A rack on an OpenFlow switch. Chains share the two banks, and metadata says whose a frame is."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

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
from chainfold.synthesizer.backends.openflow.dialect import CLASS_MASK
from chainfold.synthesizer.backends.openflow.flows import (
    DROP,
    ENTRY,
    FIRST_BANK,
    IN_PORT,
    POP_VLAN,
    RETURN,
    VLAN_PRESENT,
    Action,
    FlowInstructions,
    Oxm,
    output,
    push_vlan,
    vlan_id,
)
from chainfold.synthesizer.backends.rack import Allocation, PortBinding, Wiring, shard_groups

SLOT_SHIFT = 13  # The top of the class's bits in metadata holds the slot.
MOST_NUMBERS = (1 << SLOT_SHIFT) - 1  # Of classes and lists, in the bits that the slot leaves.

_SLOT_MASK = CLASS_MASK & ~MOST_NUMBERS
_ANY_METADATA = Oxm("metadata", 0, 0)
_Match = tuple[Oxm, ...]


class OpenFlowLayout(Layout):
    entry_table = ENTRY
    stored_entries = list[StoredEntry[Oxm, FlowInstructions]]
    _slot_mask = _SLOT_MASK

    def __init__(self, bank_size: int) -> None:
        super().__init__()
        self.bank_size = bank_size

    def table_at(self, table: Any, allocation: Allocation) -> Any:
        return table + allocation.bank * self.bank_size

    def _bind(self, entry: Entry, kind: str, allocation: Allocation) -> list[Entry]:
        (table, priority, match), instructions, note = entry
        entered, shift = None, allocation.bank * self.bank_size
        if match and match[0].name == "in_port":
            entered, match = binding_of(match[0].value, allocation), match[1:]
        bound = _in_bank(instructions, shift, self._slot_mask)
        if kind == "class":
            actions = (a for own in bound.apply for a in _bound_action(own, entered, allocation))
            bound = bound._replace(apply=tuple(actions))
        matches = self._confined(match, entered, allocation)
        return [Entry(Key(table + shift, priority, own), bound, note) for own in matches]

    def _confined(
        self, match: _Match, entered: PortBinding | None, allocation: Allocation
    ) -> list[_Match]:
        """`match`, for this chain's frames only, or for those that came in by one of its ports."""
        own = _ANY_METADATA
        if match and match[0].name == "metadata":
            own, match = match[0], match[1:]
        slot, size = (entered.slot, 1) if entered else (allocation.base, allocation.size)
        own = _in_slots(own, slot, size)
        return [(own, *match) if own.mask else match]

    def _output(self, instructions: FlowInstructions) -> int | None:
        write = instructions.write
        return write[-1].value if write and write[-1].name == "output" else None

    def _with_output(self, instructions: FlowInstructions, port: int) -> FlowInstructions:
        return instructions._replace(write=(*instructions.write[:-1], output(port)))

    def _with_gateway(self, instructions: FlowInstructions, mac: int) -> FlowInstructions:
        actions = (a._replace(value=mac) if a.field == "eth_dst" else a for a in instructions.apply)
        return instructions._replace(apply=tuple(actions))

    def ingress_entries(self, allocation: Allocation) -> Entries:
        found: Entries = {}
        first = self.table_at(FIRST_BANK, allocation)
        for slot, ports, vlan, *_ in allocation.bindings:
            metadata = (slot << SLOT_SHIFT, self._slot_mask) if self._slot_mask else None
            enter = FlowInstructions(metadata=metadata, goto=first)
            for port in ports:
                if not vlan:
                    found[Key(ENTRY, 1, (Oxm("in_port", port),))] = enter
                    continue
                match = Oxm("in_port", port), vlan_id(vlan)
                found[Key(ENTRY, 1, match)] = enter._replace(apply=(POP_VLAN,))
                # A switch that parses one tag would take a second for an unknown EtherType.
                for tag_type in 0x8100, 0x88A8:
                    found[Key(ENTRY, 2, (*match, Oxm("eth_type", tag_type)))] = DROP
        return found

    def returns(self, wiring: Wiring, bindings: Iterable[PortBinding]) -> Changes:
        found: Changes = {Key(ENTRY, 0, ()): DROP, Key(RETURN, 0, ()): DROP}
        for link in wiring.links:
            found[_beacon(link)] = FlowInstructions((output(IN_PORT),))
            back = None if link in wiring.fenced else FlowInstructions(goto=RETURN)
            found[Key(ENTRY, 1, (Oxm("in_port", link),))] = back
        for slot, ports, vlan, *_ in bindings:
            if ports:
                leave = FlowInstructions((POP_VLAN, *_send(ports[0], vlan)))
                found[Key(RETURN, 1, (vlan_id(tags.EXIT | slot),))] = leave
        for shard, tag in enumerate(self._shard_tags(wiring)):
            owner = wiring.owners[shard]
            steer = None if owner is None else FlowInstructions((output(owner),))
            found[Key(RETURN, 1, (tag,))] = steer
        return found

    def _shard_tags(self, wiring: Wiring) -> list[Oxm]:
        """From shard 0 up, the matches on frames that one rewriter hands on to another."""
        return [vlan_id(tags.SHARD | shard) for shard in range(len(wiring.owners))]

    def redirected(self, held: Entries, wiring: Wiring) -> Entries:
        found: Entries = {}
        for key, instructions in held.items():
            if self._output(instructions) is not None:
                owner = _owner_for(key.match, instructions.write, wiring)
                found[key] = (
                    instructions if owner is None else self._with_output(instructions, owner)
                )
        return found

    def bank_and_slot(self, key: Key) -> tuple[int, int] | None:
        table, _, match = key
        value = match[0].value if match and match[0].name == "metadata" else 0
        slot = (value & self._slot_mask) >> SLOT_SHIFT
        return ((table - FIRST_BANK) // self.bank_size, slot) if table >= FIRST_BANK else None

    def is_reached(self, key: Key, entry_table: Entries) -> bool:
        """Whether a frame can come to an entry, while table 0 holds `entry_table`."""
        table, _, match = key
        if table < FIRST_BANK:
            return True
        _, value, mask = next((field for field in match if field.name == "metadata"), ("", 0, 0))
        slot_bits = self._slot_mask if mask is None else self._slot_mask & mask
        bank = (table - FIRST_BANK) // self.bank_size
        for _, _, _, metadata, goto in entry_table.values():
            written = metadata[0] if metadata else 0
            leads_to_bank = goto and (goto - FIRST_BANK) // self.bank_size == bank
            if leads_to_bank and written & slot_bits == value & slot_bits:
                return True
        return False


class OneChainLayout(OpenFlowLayout):
    """It writes no slot into metadata, as ONOS cannot. So there is room for one chain, on whole ports."""

    most_chains = 1
    _slot_mask = 0

    def _confined(
        self, match: _Match, entered: PortBinding | None, allocation: Allocation
    ) -> list[_Match]:
        return [(Oxm("in_port", port), *match) for port in entered.ports] if entered else [match]


class StandaloneLayout(OneChainLayout):
    """For a compiled file. One entry leads every port to the chain. No controller asks for beacons
    or moves a shard, so the shards of one rewriter may share a masked entry."""

    def __init__(self, bank_size: int, masks: bool = True) -> None:
        super().__init__(bank_size)
        self._masks_tags = masks

    def whole(self, pipeline: Pipeline, allocation: Allocation, wiring: Wiring) -> list[Entry]:
        """People read the file, so it goes table by table, with each one's miss entry last."""
        entries = super().whole(pipeline, allocation, wiring)
        return sorted(entries, key=lambda entry: (entry.key.table, entry.key.priority == 0))

    def ingress_entries(self, allocation: Allocation) -> Entries:
        return {Key(ENTRY, 0, ()): FlowInstructions(goto=self.table_at(FIRST_BANK, allocation))}

    def returns(self, wiring: Wiring, bindings: Iterable[PortBinding]) -> Changes:
        if not wiring.links:
            return {}
        unwanted = Key(ENTRY, 0, ()), *map(_beacon, wiring.links)
        return super().returns(wiring, bindings) | dict.fromkeys(unwanted)

    def _shard_tags(self, wiring: Wiring) -> list[Oxm]:
        if (groups := shard_groups(len(wiring.links))) == 1:
            return []
        if not self._masks_tags:
            return super()._shard_tags(wiring)
        mask = VLAN_PRESENT | tags.KIND_MASK | groups - 1
        return [vlan_id(tags.SHARD | shard)._replace(mask=mask) for shard in range(groups)]


@lru_cache(1 << 14)  # The rules of a long list share a few, and so do their linked entries.
def _in_bank(instructions: FlowInstructions, shift: int, slot_mask: int) -> FlowInstructions:
    apply, clear, write, metadata, goto = instructions
    metadata = metadata and (metadata[0], metadata[1] & ~slot_mask)
    return FlowInstructions(apply, clear, write, metadata, goto and goto + shift)


@lru_cache(1 << 14)
def _in_slots(metadata: Oxm, first: int, count: int) -> Oxm:
    mask = (metadata.mask or 0) & ~_SLOT_MASK | -count << SLOT_SHIFT & _SLOT_MASK
    return Oxm("metadata", metadata.value | first << SLOT_SHIFT, mask)


def _beacon(link: int) -> Key:
    return Key(ENTRY, 2, (Oxm("in_port", link), vlan_id(tags.BEACON)))


def _send(port: int, vlan: int) -> tuple[Action, ...]:
    return (*push_vlan(vlan), output(port)) if vlan else (output(port),)


def _bound_action(
    action: Action, entered: PortBinding | None, allocation: Allocation
) -> tuple[Action, ...]:
    """For an entry of the class table, which always matches on the port that a frame `entered` by."""
    name, value, field = action
    if field == "mpls_label":
        return (Action(name, bound_label(value, allocation), field),)
    if field == "vlan_vid":
        return (Action(name, VLAN_PRESENT | bound_unclassified(value, allocation), field),)
    if name != "output":
        return (action,)
    assert entered
    _, ports, vlan, *_ = entered if value == IN_PORT else binding_of(value, allocation)
    return _send(IN_PORT if ports[0] in entered.ports else ports[0], vlan)


def _owner_for(match: _Match, write: tuple[Action, ...], wiring: Wiring) -> int | None:
    """The link that an entry of a shard table should lead to."""
    shards = len(wiring.owners)
    for _, value, field in write:
        if field == "vlan_vid":
            return wiring.owners[value % shards]
    for _, value, mask in match:
        if mask == shards - 1:
            return wiring.owners[value]
    # The entry does not name its shard. Any rewriter in service passes such a packet on to its owner.
    link = write[-1].value
    return link if link in wiring.owners else wiring.owners[0]
