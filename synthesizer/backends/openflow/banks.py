"""Links a pipeline to one of an OpenFlow switch's two banks. These layouts have room for one chain,
and `layout.py` extends them to a whole rack."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, TypeAlias

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.backends import tags
from chainfold.synthesizer.backends.entries import (
    Changes,
    Entries,
    Entry,
    Instructions,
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
from chainfold.synthesizer.backends.openflow.errands import SLOT_SHIFT, LastTables, metadata_of
from chainfold.synthesizer.backends.openflow.flows import (
    DROP,
    ENTRY,
    FIRST_BANK,
    GROUPS,
    IN_PORT,
    POP_VLAN,
    RETURN,
    SHARED_TABLES,
    VLAN_PRESENT,
    Action,
    FlowInstructions,
    Oxm,
    flow,
    output,
    vlan_id,
)
from chainfold.synthesizer.backends.openflow.ports import leaving, out_by
from chainfold.synthesizer.backends.rack import Allocation, PortBinding, Wiring, shard_groups

Match: TypeAlias = tuple[Oxm, ...]


class BankedLayout(Layout):
    """What is the same whether or not metadata says whose a frame is."""

    entry_table = ENTRY
    stored_entries = list[StoredEntry[Oxm, FlowInstructions]]
    _slot_mask = 0

    def __init__(self, bank_size: int) -> None:
        super().__init__()
        self.bank_size = bank_size
        self.last = LastTables.of(bank_size)

    def table_at(self, table: Any, allocation: Allocation) -> Any:
        return table + allocation.bank * self.bank_size

    def shared_tables(self) -> dict[Any, str]:
        return {table.id: table.name for table in SHARED_TABLES}

    def _bank_of(self, table: int) -> int:
        return (table - FIRST_BANK) // self.bank_size

    def _bind(self, entry: Entry, kind: str, allocation: Allocation) -> list[Entry]:
        (table, priority, match), instructions, note = entry
        entered, shift = None, allocation.bank * self.bank_size
        if match and match[0].name == "in_port":
            entered, match = binding_of(match[0].value, allocation), match[1:]
        bound = _in_bank(instructions, shift, self._slot_mask)
        matches = self._confined(match, entered, allocation)
        if kind != "class" or not entered:
            return [Entry(Key(table + shift, priority, own), bound, note) for own in matches]
        keys = (Key(table + shift, priority, own) for own in matches)
        finished = (self._finished(key, bound, entered, allocation) for key in keys)
        return [Entry(key, does, note) for entries in finished for key, does in entries.items()]

    def _finished(
        self, key: Key, does: FlowInstructions, entered: PortBinding, allocation: Allocation
    ) -> Entries:
        """Binds the tags and the port of an entry of the class table."""
        apply, write = (
            tuple(_bound_tag(action, allocation) for action in actions)
            for actions in (does.apply, does.write)
        )
        if not apply or apply[-1].name != "output":
            return {key: does._replace(apply=apply, write=write)}
        symbol = apply[-1].value
        way = entered if symbol == IN_PORT else binding_of(symbol, allocation)
        back = way.ports[0] in entered.ports
        return leaving(key, does._replace(apply=apply[:-1]), way, back, self.last.stations)

    def _confined(
        self, match: Match, entered: PortBinding | None, allocation: Allocation
    ) -> list[Match]:
        """`match`, for this chain's frames only, or for those that came in by one of its ports."""
        return [(Oxm("in_port", port), *match) for port in entered.ports] if entered else [match]

    def _output(self, instructions: Instructions) -> int | None:
        if not isinstance(instructions, FlowInstructions):
            return None
        _, _, write, metadata, goto = instructions
        if metadata or not goto:  # It is on its way out by one of the chain's ports.
            return None
        return write[-1].value if write and write[-1].name in ("output", "group") else None

    def _with_output(self, instructions: FlowInstructions, port: int) -> FlowInstructions:
        return instructions._replace(write=(*instructions.write[:-1], output(port)))

    def _to_link(self, instructions: FlowInstructions, link: int, wiring: Wiring) -> Instructions:
        return instructions._replace(write=(*instructions.write[:-1], _out_to(link, wiring)))

    def _with_gateway(self, instructions: FlowInstructions, mac: int) -> FlowInstructions:
        actions = (a._replace(value=mac) if a.field == "eth_dst" else a for a in instructions.apply)
        return instructions._replace(apply=tuple(actions))

    def returns(self, wiring: Wiring, bindings: Iterable[PortBinding]) -> Changes:
        found: Changes = {Key(ENTRY, 0, ()): DROP, Key(RETURN, 0, ()): DROP}
        for link in wiring.links:
            back = None if link in wiring.fenced else FlowInstructions(goto=RETURN)
            for port in wiring.members(link):
                found[_beacon(port)] = FlowInstructions((output(IN_PORT),))
                found[Key(ENTRY, 1, (Oxm("in_port", port),))] = back
        for binding in bindings:
            if binding.ports:
                key = Key(RETURN, 1, (vlan_id(tags.EXIT | binding.slot),))
                untag = FlowInstructions((POP_VLAN,))
                found |= leaving(key, untag, binding, False, self.last.stations)
        for shard, tag in enumerate(self._shard_tags(wiring)):
            owner = wiring.owners[shard]
            steer = None if owner is None else FlowInstructions((_out_to(owner, wiring),))
            found[Key(RETURN, 1, (tag,))] = steer
            # A frame must not return to the rewriter that handed it on, even by another member.
            for members in wiring.bundles:
                for port in members:
                    circling = Key(RETURN, 2, (Oxm("in_port", port), tag))
                    found[circling] = DROP if owner == members[0] else None
        return found

    def _shard_tags(self, wiring: Wiring) -> list[Oxm]:
        """From shard 0 up, the matches on frames that one rewriter hands on to another."""
        return [vlan_id(tags.SHARD | shard) for shard in range(len(wiring.owners))]

    def redirected(self, held: Entries, wiring: Wiring) -> Entries:
        found: Entries = {}
        for key, does in held.items():
            if self._output(does) is not None:
                owner = _owner_for(key.match, does.write, wiring)
                found[key] = does if owner is None else self._to_link(does, owner, wiring)
        return found

    def bank_and_slot(self, key: Key) -> tuple[int, int] | None:
        slot = (metadata_of(key)[0] & self._slot_mask) >> SLOT_SHIFT
        return (self._bank_of(key.table), slot) if FIRST_BANK <= key.table < GROUPS else None

    def is_reached(self, key: Key, entry_table: Entries) -> bool:
        """Whether a frame can come to an entry, while table 0 holds `entry_table`."""
        entered = {self._bank_of(does.goto) for does in entry_table.values() if does.goto}
        return not self.bank_and_slot(key) or self._bank_of(key.table) in entered


class OneChainLayout(BankedLayout):
    """It writes no slot into metadata, as ONOS cannot. So there is room for one chain, on whole ports."""

    most_chains = 1

    def ingress_entries(self, allocation: Allocation) -> Entries:
        found: Entries = {}
        enter = FlowInstructions(goto=self.table_at(FIRST_BANK, allocation))
        for binding in allocation.bindings:
            if binding.vlan or binding.bundled:
                cause = "behind ONOS, a chain cannot have VLANs, twins or bundles"
                raise ChainfoldError(
                    None, cause, "control the switch directly, with another target"
                )
            found |= {Key(ENTRY, 1, (Oxm("in_port", port),)): enter for port in binding.ports}
        return found


class StandaloneLayout(OneChainLayout):
    """For a compiled file. One entry leads every port to the chain. No controller asks for beacons
    or moves a shard, so the shards of one rewriter may share a masked entry."""

    def __init__(self, bank_size: int, masks: bool = True) -> None:
        super().__init__(bank_size)
        self._masks_tags = masks

    def linked(self, pipeline: Pipeline, allocation: Allocation) -> Iterator[Entry]:
        """The tables of sets are empty."""
        if any(pipeline.sets):
            for table in range(FIRST_BANK, pipeline.tables[0].id):
                yield flow(table, 0, (), FlowInstructions(goto=table + 1))
        yield from super().linked(pipeline, allocation)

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


def tagged_entries(match: Match, enter: FlowInstructions) -> Entries:
    """For the entry table. A switch that parses one tag would take a second for an unknown EtherType."""
    doubles = (Key(ENTRY, 2, (*match, Oxm("eth_type", kind))) for kind in (0x8100, 0x88A8))
    return {Key(ENTRY, 1, match): enter} | dict.fromkeys(doubles, DROP)


@lru_cache(1 << 14)  # The rules of a long list share a few, and so do their linked entries.
def _in_bank(instructions: FlowInstructions, shift: int, slot_mask: int) -> FlowInstructions:
    apply, clear, write, metadata, goto = instructions
    metadata = metadata and (metadata[0], metadata[1] & ~slot_mask)
    return FlowInstructions(apply, clear, write, metadata, goto and goto + shift)


def _beacon(port: int) -> Key:
    return Key(ENTRY, 2, (Oxm("in_port", port), vlan_id(tags.BEACON)))


def _out_to(link: int, wiring: Wiring) -> Action:
    return out_by(link, len(wiring.members(link)) > 1)


def _bound_tag(action: Action, allocation: Allocation) -> Action:
    name, value, field = action
    if field == "mpls_label":
        return Action(name, bound_label(value, allocation), field)
    if field == "vlan_vid":
        return Action(name, VLAN_PRESENT | bound_unclassified(value, allocation), field)
    return action


def _owner_for(match: Match, write: tuple[Action, ...], wiring: Wiring) -> int | None:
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
