"""The parts of flows, groups and meters, and a flow's text in the form that `ovs-ofctl add-flows` reads."""

from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Address
from typing import Literal, NamedTuple, Self

from chainfold.synthesizer.backends.entries import Entry, Key, TableInfo

ENTRY, RETURN, FIRST_BANK = 0, 1, 2  # Tables.
SHARED_TABLES = TableInfo(ENTRY, "entry", "control"), TableInfo(RETURN, "return", "return")
GROUPS, METERS = 256, 257  # No switch has such tables. They stand for those in a `Key`.
MAX_PRIORITY = 65535
IN_PORT = 0xFFFFFFF8  # The port that a packet came from. Naming it by number drops the packet.
VLAN_PRESENT = 0x1000
IS_FRAGMENT, IS_LATER = 1, 2  # Bits of ip_frag.

_LEADING = ("in_port", "metadata", "eth_dst", "eth_src", "vlan_vid", "eth_type", "ip_proto")
_RANKS = {name: rank for rank, name in enumerate(_LEADING)}
_BITS = {
    "metadata": 64,
    "eth_dst": 48,
    "eth_src": 48,
    "vlan_vid": 13,
    "tcp_flags": 12,
    "ip_frag": 2,
}
_BITS |= dict.fromkeys(("ipv4_src", "ipv4_dst", "pkt_mark"), 32)  # Other masked fields have 16.
_FRAGMENT_NAMES = {
    (0, 1): "no",
    (1, 1): "yes",
    (1, 3): "first",
    (2, 2): "later",
    (0, 2): "not_later",
}
_TEXT_NAMES = {
    "ipv4_src": "ip_src",
    "ipv4_dst": "ip_dst",
    "icmpv4_type": "icmp_type",
    "icmpv4_code": "icmp_code",
}


class Oxm(NamedTuple):
    """One match field, by its name in the standard, or in Open vSwitch for an extension."""

    name: str
    value: int
    mask: int | None = None

    def __str__(self) -> str:
        name, value, mask = self
        if name == "ip_frag":
            return f"ip_frag={_FRAGMENT_NAMES[value, mask or IS_FRAGMENT | IS_LATER]}"
        text = f"{_TEXT_NAMES.get(name, name)}={field_text(name, value)}"
        return text if mask is None else f"{text}/{field_text(name, mask)}"


class Action(NamedTuple):
    """A meter is an instruction of its own in OpenFlow 1.3. Here it is the first action to apply."""

    name: Literal[
        "output",
        "set_field",
        "dec_ttl",
        "push_vlan",
        "pop_vlan",
        "push_mpls",
        "group",
        "meter",
        "unknown",
    ]
    value: int = 0
    field: str = ""

    def __str__(self) -> str:
        name, value, field = self
        if name == "output":
            return "in_port" if value == IN_PORT else f"output:{value}"
        if name in ("group", "meter"):
            return f"{name}:{value}"
        if name == "set_field":
            return f"set_field:{field_text(field, value)}->{field}"
        return f"{name}:{value:#x}" if value else name


class FlowInstructions(NamedTuple):
    apply: tuple[Action, ...] = ()
    clear: bool = False
    write: tuple[Action, ...] = ()
    metadata: tuple[int, int] | None = None  # Value and mask.
    goto: int | None = None

    def __str__(self) -> str:
        steps = [*map(str, self.apply)]
        if self.clear:
            steps.append("clear_actions")
        if self.write:
            steps.append(f"write_actions({','.join(map(str, self.write))})")
        if self.metadata:
            steps.append(f"write_metadata:{self.metadata[0]:#x}/{self.metadata[1]:#x}")
        if self.goto is not None:
            steps.append(f"goto_table:{self.goto}")
        return ",".join(steps) or "drop"


class Bucket(NamedTuple):
    actions: tuple[Action, ...]
    watched: Action | None  # The output or the group without which the switch passes it over.

    @classmethod
    def ending_in(cls, *actions: Action) -> Self:
        return cls(actions, actions[-1])


class Group(NamedTuple):
    """A flow's hash picks one of the buckets. With none, the group drops."""

    buckets: tuple[Bucket, ...]


class Meter(NamedTuple):
    """It drops what goes over its rate."""

    packets_per_s: int
    burst: int


IS_IPV4 = Oxm("eth_type", 0x0800)
UNTAGGED, ANY_TAG = Oxm("vlan_vid", 0), Oxm("vlan_vid", VLAN_PRESENT, VLAN_PRESENT)
DROP = FlowInstructions()
POP_VLAN = Action("pop_vlan")
UNKNOWN = Action("unknown")  # In an entry read from a switch: what chainfold never writes.


def flow(
    table: int,
    priority: int,
    match: Iterable[Oxm] = (),
    instructions: FlowInstructions = DROP,
    note: object = None,
) -> Entry:
    return Entry(Key(table, priority, canonical(match)), instructions, note)


def group_key(number: int) -> Key:
    return Key(GROUPS, 0, (Oxm("group", number),))


def meter_key(number: int) -> Key:
    return Key(METERS, 0, (Oxm("meter", number),))


def canonical(match: Iterable[Oxm]) -> tuple[Oxm, ...]:
    """Prerequisites first, and with no mask that is empty or full, as a switch reads a match back."""
    fields = [
        Oxm(field.name, field.value)
        if field.mask == (1 << _BITS.get(field.name, 16)) - 1
        else field
        for field in match
        if field.mask != 0
    ]
    return tuple(
        sorted(fields, key=lambda field: (_RANKS.get(field.name, len(_RANKS)), field.name))
    )


def vlan_id(vid: int) -> Oxm:
    return Oxm("vlan_vid", VLAN_PRESENT | vid)


def output(port: int) -> Action:
    return Action("output", port)


def push_vlan(vid: int) -> tuple[Action, ...]:
    return Action("push_vlan", 0x8100), Action("set_field", VLAN_PRESENT | vid, "vlan_vid")


def flow_text(entry: Entry) -> str:
    return _flow_text(entry.key, entry.instructions)


@lru_cache(1 << 15)
def _flow_text(key: Key, instructions: object) -> str:
    table, priority, match = key
    fields = "".join(f"{field}," for field in match)
    return f"table={table},priority={priority},{fields}actions={instructions}"


def field_text(name: str, value: int) -> str:
    if name in ("eth_src", "eth_dst"):
        return value.to_bytes(6).hex(":")
    if name in ("ipv4_src", "ipv4_dst"):
        return str(IPv4Address(value))
    return (
        f"{value:#x}" if name in ("metadata", "eth_type", "vlan_vid", "tcp_flags") else str(value)
    )
