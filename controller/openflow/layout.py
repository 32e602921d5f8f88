"""A rack on an OpenFlow switch. Chains share the two banks, and metadata says whose a frame is.

A match is `Oxm`s in a fixed order. A `Does` is a flow's apply, clear, write, metadata and goto.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from chainfold.controller.build.build import Build
from chainfold.controller.switch.allocation import Allocation, PortBinding, Wiring
from chainfold.controller.switch.entries import Changes, Does, Key, Rows
from chainfold.controller.switch.layout import Layout, label_at, link_of, unsorted_at
from chainfold.synthesizer.backends import tags
from chainfold.synthesizer.backends.openflow.dialect import CLASS_MASK
from chainfold.synthesizer.backends.openflow.flows import IN_PORT, VLAN_PRESENT, Action, Flow, Oxm
from chainfold.synthesizer.backends.openflow.pipeline import ENTRY, FIRST_BANK, RETURN

SLOT_SHIFT = 13  # The top of the class's bits in metadata holds the slot.
NUMBER_MASK, _SLOT_MASK = (1 << SLOT_SHIFT) - 1, 0x7F << SLOT_SHIFT
_FIRST = ("in_port", "metadata", "eth_dst", "eth_src", "vlan_vid", "eth_type", "ip_proto")
_RANKS = {name: rank for rank, name in enumerate(_FIRST)}
_BITS = {
    "eth_dst": 48,
    "eth_src": 48,
    "metadata": 64,
    "vlan_vid": 13,
    "ip_frag": 2,
    "tcp_flags": 12,
}
_BITS |= dict.fromkeys(("ipv4_src", "ipv4_dst", "pkt_mark"), 32)
_POP = ("pop_vlan", 0, "")
_DROP: Does = ((), False, (), None, None)


def normal(match: Iterable[Any]) -> tuple[Any, ...]:
    """Prerequisites first, and with no mask that is empty or full. A switch reads it back so."""
    parts = [
        (name, value, None if mask == (1 << _BITS.get(name, 16)) - 1 else mask)
        for name, value, mask in match
        if mask != 0
    ]
    return tuple(sorted(parts, key=lambda part: (_RANKS.get(part[0], len(_RANKS)), part[0])))


def row_of(flow: Flow) -> tuple[Key, Does]:
    apply, write = (tuple(map(tuple, actions)) for actions in (flow.apply, flow.write))
    does = apply, flow.clear, write, flow.metadata, flow.goto
    return (flow.table, flow.priority, normal(flow.match)), does


def flow_of(key: Key, does: Does | None) -> Flow:
    apply, clear, write, metadata, goto = does or _DROP
    first, second = (tuple(Action(*action) for action in actions) for actions in (apply, write))
    return Flow(
        key[0], key[1], tuple(Oxm(*part) for part in key[2]), first, clear, second, metadata, goto
    )


def _vid(vid: int) -> tuple[str, int, None]:
    return "vlan_vid", VLAN_PRESENT | vid, None


def _out(socket: PortBinding, port: int) -> tuple[Any, ...]:
    tag = ("push_vlan", 0x8100, ""), ("set_field", VLAN_PRESENT | socket.vlan, "vlan_vid")
    return *(tag if socket.vlan else ()), ("output", port, "")


def _doing(*actions: Any) -> Does:
    return actions, False, (), None, None


def _owner_for(match: tuple[Any, ...], write: tuple[Any, ...], wiring: Wiring) -> int | None:
    """The link that a row of the shard table should lead to."""
    shards = len(wiring.owners)
    for _, value, field in write:
        if field == "vlan_vid":
            return wiring.owners[int(value) % shards]
    for _, value, mask in match:
        if mask == shards - 1:
            return wiring.owners[int(value)]
    # The row does not name its shard. Any rewriter in service passes such a packet on to its owner.
    link: int = write[-1][1]
    return link if link in wiring.owners else wiring.owners[0]


class OpenFlowLayout(Layout):
    gate_table = ENTRY

    def __init__(self, bank_size: int) -> None:
        super().__init__()
        self.bank_size = bank_size

    def table_at(self, table: Any, allocation: Allocation) -> Any:
        return table + allocation.bank * self.bank_size

    def place(
        self,
        key: Key,
        does: Does,
        kind: str,
        build: Build,
        allocation: Allocation,
        wiring: Wiring | None,
    ) -> Iterator[tuple[Key, Does]]:
        (table, priority, match), (apply, clear, write, metadata, goto) = key, does
        entry = allocation.sockets[match[0][1] - 1] if match and match[0][0] == "in_port" else None
        if kind == "class":
            apply = tuple(a for action in apply for a in self._finishing(action, entry, allocation))
        if write and write[-1][0] == "output":
            if (link := link_of(write[-1][1], build, wiring)) is None:
                return
            write = *write[:-1], ("output", link, "")
        shift = allocation.bank * self.bank_size
        metadata = metadata and (metadata[0], metadata[1] & ~_SLOT_MASK)
        placed = apply, clear, write, metadata, goto and goto + shift
        for own in self._owned(match[1:] if entry else match, entry, allocation):
            yield (table + shift, priority, own), placed

    def _owned(
        self, match: tuple[Any, ...], entry: PortBinding | None, allocation: Allocation
    ) -> list[tuple[Any, ...]]:
        """The match, for this chain's frames only, or for those of one of its ports."""
        value = mask = 0
        if match and match[0][0] == "metadata":
            (_, value, mask), match = match[0], match[1:]
        slot, size = (entry.slot, 1) if entry else (allocation.base, allocation.size)
        mask = mask & ~_SLOT_MASK | -size << SLOT_SHIFT & CLASS_MASK
        return [(("metadata", value | slot << SLOT_SHIFT, mask), *match) if mask else match]

    def _finishing(
        self, action: Any, entry: PortBinding | None, allocation: Allocation
    ) -> tuple[Any, ...]:
        name, value, field = action
        if field == "mpls_label":
            return ((name, label_at(value, allocation), field),)
        if field == "vlan_vid":
            return ((name, VLAN_PRESENT | unsorted_at(value, allocation), field),)
        if name != "output":
            return (action,)
        assert entry
        socket = entry if value == IN_PORT else allocation.sockets[value - 1]
        return _out(socket, IN_PORT if socket.ports[0] in entry.ports else socket.ports[0])

    def _entering(self, socket: PortBinding) -> tuple[int, int] | None:
        return socket.slot << SLOT_SHIFT, _SLOT_MASK

    def gates(self, build: Build, allocation: Allocation) -> Rows:
        rows: Rows = {}
        first = FIRST_BANK + allocation.bank * self.bank_size
        for socket in allocation.sockets:
            does = (_POP,) * bool(socket.vlan), False, (), self._entering(socket), first
            for port in socket.ports:
                match = ("in_port", port, None), *[_vid(socket.vlan)] * bool(socket.vlan)
                rows[ENTRY, 1, match] = does
                # A switch that parses one tag would take a second for an unknown EtherType.
                for kind in (0x8100, 0x88A8) if socket.vlan else ():
                    rows[ENTRY, 2, (*match, ("eth_type", kind, None))] = _DROP
        return rows

    def returns(self, wiring: Wiring, sockets: Iterable[PortBinding]) -> Changes:
        rows: Changes = {(ENTRY, 0, ()): _DROP, (RETURN, 0, ()): _DROP}
        for link in wiring.links:
            own = "in_port", link, None
            rows[ENTRY, 2, (own, _vid(tags.BEACON))] = _doing(("output", IN_PORT, ""))
            rows[ENTRY, 1, (own,)] = None if link in wiring.fenced else (*_DROP[:-1], RETURN)
        for socket in (socket for socket in sockets if socket.ports):
            key = RETURN, 1, (_vid(tags.EXIT | socket.slot),)
            rows[key] = _doing(_POP, *_out(socket, socket.ports[0]))
        for shard, owner in enumerate(wiring.owners):
            key = RETURN, 1, (_vid(tags.SHARD | shard),)
            rows[key] = None if owner is None else _doing(("output", owner, ""))
        return rows

    def redirected(self, held: Rows, wiring: Wiring) -> Rows:
        rows: Rows = {}
        for key, does in held.items():
            write = does[2]
            if write and write[-1][0] == "output":
                owner = _owner_for(key[2], write, wiring)
                if owner is not None:
                    write = *write[:-1], ("output", owner, "")
                rows[key] = *does[:2], write, *does[3:]
        return rows

    def holder(self, key: Key) -> tuple[int, int] | None:
        table, _, match = key
        value = match[0][1] if match and match[0][0] == "metadata" else 0
        slot = (value & _SLOT_MASK) >> SLOT_SHIFT
        return ((table - FIRST_BANK) // self.bank_size, slot) if table >= FIRST_BANK else None

    def is_reached(self, key: Key, entry_rows: Rows) -> bool:
        """Whether a frame can come to a row, while the entry table holds these."""
        table, _, match = key
        if table < FIRST_BANK:
            return True
        _, value, mask = next((part for part in match if part[0] == "metadata"), ("", 0, 0))
        slot_bits = _SLOT_MASK if mask is None else _SLOT_MASK & mask
        bank = (table - FIRST_BANK) // self.bank_size
        for _, _, _, metadata, goto, *_ in entry_rows.values():
            written = metadata[0] if metadata else 0
            leads_to_bank = goto and (goto - FIRST_BANK) // self.bank_size == bank
            if leads_to_bank and written & slot_bits == value & slot_bits:
                return True
        return False

    def towards(self, does: Does, mac: int) -> Does:
        actions = (("set_field", mac, a[2]) if a[2] == "eth_dst" else a for a in does[0])
        return tuple(actions), *does[1:]


class OnosLayout(OpenFlowLayout):
    """With no metadata, there is room for one chain, on whole ports."""

    most_chains = 1

    def _owned(
        self, match: tuple[Any, ...], entry: PortBinding | None, allocation: Allocation
    ) -> list[tuple[Any, ...]]:
        return [(("in_port", port, None), *match) for port in entry.ports] if entry else [match]

    def _entering(self, socket: PortBinding) -> None:
        return None
