"""Reads and writes the lines of flows.txt."""

from functools import cache
from ipaddress import IPv4Address
from typing import NamedTuple

MASKABLE = {
    "metadata": 64, "vlan_vid": 13, "eth_src": 48, "eth_dst": 48, "ip_src": 32, "ip_dst": 32,
    "tcp_src": 16, "tcp_dst": 16, "udp_src": 16, "udp_dst": 16, "tcp_flags": 8,
}  # fmt: skip
PORTS = ("tcp_src", "tcp_dst", "udp_src", "udp_dst")
_FRAGMENTS = {"no": (0, 1), "yes": (1, 1), "first": (1, 3), "later": (2, 2), "not_later": (0, 2)}


class Flow(NamedTuple):
    table: int
    priority: int
    match: tuple[tuple[str, int, int], ...]  # Name, value and mask.
    actions: str

    @property
    def key(self):
        return self.table, self.priority, frozenset(m for m in self.match if m[2])

    def __str__(self):
        match = "".join(f"{_field(*field)}," for field in self.match)
        return f"table={self.table},priority={self.priority},{match}actions={self.actions}"


def number(text):
    if ":" in text:
        return int(text.replace(":", ""), 16)
    return int(IPv4Address(text)) if "." in text else int(text, 0)


def full_mask(name):
    return (1 << MASKABLE.get(name, 32)) - 1


@cache
def read_flow(line):
    head, _, actions = line.partition(",actions=")
    (_, table), (_, priority), *fields = (part.split("=") for part in head.split(","))
    match = []
    for name, text in fields:
        if name == "ip_frag":
            match.append((name, *_FRAGMENTS[text]))
        else:
            value, _, mask = text.partition("/")
            match.append((name, number(value), number(mask) if mask else full_mask(name)))
    return Flow(int(table), int(priority), tuple(match), actions)


def _field(name, value, mask):
    def text(n):
        if name in ("eth_src", "eth_dst"):
            return n.to_bytes(6).hex(":")
        if name in ("ip_src", "ip_dst"):
            return str(IPv4Address(n))
        return hex(n) if name in ("metadata", "eth_type", "vlan_vid", "tcp_flags") else str(n)

    if name == "ip_frag":
        return f"{name}={next(k for k, v in _FRAGMENTS.items() if v == (value, mask))}"
    whole = mask == full_mask(name) and name != "tcp_flags"
    return f"{name}={text(value)}" + ("" if whole else f"/{text(mask)}")
