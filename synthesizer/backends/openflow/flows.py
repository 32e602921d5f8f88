"""Flow entries as data, and their text in the form that `ovs-ofctl add-flows` reads."""

import dataclasses
from dataclasses import dataclass
from ipaddress import IPv4Address
from typing import Literal, NamedTuple

from chainfold.common.errors import Place
from chainfold.synthesizer.ir.plan import Node

IN_PORT = 0xFFFFFFF8  # The port that a packet came from. Naming it by number drops the packet.
VLAN_PRESENT = 0x1000
IS_FRAGMENT, IS_LATER = 1, 2  # Bits of ip_frag.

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


class Action(NamedTuple):
    name: Literal["output", "set_field", "dec_ttl", "push_vlan", "pop_vlan", "push_mpls"]
    value: int = 0
    field: str = ""


@dataclass(frozen=True, slots=True)
class Flow:
    table: int
    priority: int
    match: tuple[Oxm, ...] = ()
    apply: tuple[Action, ...] = ()
    clear: bool = False
    write: tuple[Action, ...] = ()
    metadata: tuple[int, int] | None = None  # Value and mask.
    goto: int | None = None
    place: Place | None = None  # The rule that it comes from.
    # The class that it finishes, or where its rule leads.
    leaf: Node | None = dataclasses.field(default=None, compare=False)

    def __str__(self) -> str:
        steps = [*map(_action, self.apply), *["clear_actions"] * self.clear]
        if self.write:
            steps.append(f"write_actions({','.join(map(_action, self.write))})")
        if self.metadata:
            steps.append(f"write_metadata:{self.metadata[0]:#x}/{self.metadata[1]:#x}")
        if self.goto is not None:
            steps.append(f"goto_table:{self.goto}")
        match = "".join(f"{_oxm(field)}," for field in self.match)
        return f"table={self.table},priority={self.priority},{match}actions={','.join(steps) or 'drop'}"


def field_text(name: str, value: int) -> str:
    if name in ("eth_src", "eth_dst"):
        return value.to_bytes(6).hex(":")
    if name in ("ipv4_src", "ipv4_dst"):
        return str(IPv4Address(value))
    return (
        f"{value:#x}" if name in ("metadata", "eth_type", "vlan_vid", "tcp_flags") else str(value)
    )


def _oxm(field: Oxm) -> str:
    name, value, mask = field
    if name == "ip_frag":
        return f"ip_frag={_FRAGMENT_NAMES[value, mask or IS_FRAGMENT | IS_LATER]}"
    text = f"{_TEXT_NAMES.get(name, name)}={field_text(name, value)}"
    return text if mask is None else f"{text}/{field_text(name, mask)}"


def _action(action: Action) -> str:
    name, value, field = action
    if name == "output":
        return "in_port" if value == IN_PORT else f"output:{value}"
    if name == "set_field":
        return f"set_field:{field_text(field, value)}->{field}"
    return f"{name}:{value:#x}" if value else name
