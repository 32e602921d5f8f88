"""Reads flows.txt back: what `compile` writes, and the usual other spellings of `ovs-ofctl`."""

import re
from functools import lru_cache
from ipaddress import IPv4Address
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.verify.machines.switch import Faults, Key, TableEntry
from chainfold.synthesizer.verify.symbolic.variables import ICMP, IPV4, TCP, UDP

WIDTHS = {
    "in_port": 32, "metadata": 64, "eth_dst": 48, "eth_src": 48, "eth_type": 16, "vlan_vid": 13,
    "mpls_label": 20, "ip_dscp": 6, "ip_ecn": 2, "nw_ttl": 8, "ip_frag": 2, "ip_proto": 8,
    "ip_src": 32, "ip_dst": 32, "tcp_src": 16, "tcp_dst": 16, "udp_src": 16, "udp_dst": 16,
    "tp_src": 16, "tp_dst": 16, "tcp_flags": 12, "icmp_type": 8, "icmp_code": 8,
}  # fmt: skip
_ALIASES = {
    "dl_dst": "eth_dst", "dl_src": "eth_src", "dl_type": "eth_type", "nw_proto": "ip_proto",
    "nw_src": "ip_src", "nw_dst": "ip_dst", "ipv4_src": "ip_src", "ipv4_dst": "ip_dst",
    "nw_ecn": "ip_ecn", "nw_frag": "ip_frag", "icmpv4_type": "icmp_type", "icmpv4_code": "icmp_code",
}  # fmt: skip
_MASKLESS = (
    "table", "priority", "in_port", "eth_type", "ip_proto", "ip_dscp", "ip_ecn", "nw_ttl",
    "icmp_type", "icmp_code",
)  # fmt: skip
_PROTOCOLS = {"tcp": (TCP,), "udp": (UDP,), "icmp": (ICMP,), "tp": (TCP, UDP)}
_SHORTHANDS = {"ip": "eth_type=0x800", "arp": "eth_type=0x806", "ipv6": "eth_type=0x86dd"} | {
    name: f"eth_type=0x800,ip_proto={_PROTOCOLS[name][0]}" for name in ("tcp", "udp", "icmp")
}
_FRAGMENTS = {"no": "0/1", "yes": "1/1", "first": "1/3", "later": "2/2", "not_later": "0/2"}
_SETTABLE = ("eth_dst", "eth_src", "vlan_vid", "mpls_label", "ip_src", "ip_dst")
_PUSHED = {"push_vlan": (0x8100, 0x88A8), "push_mpls": (0x8847, 0x8848)}
_STEP = re.compile(r"write_actions\([^()]*\)|[^,\s]+")
IN_PORT = -1  # As an output: the port that the frame came in by.
REMEDY = "write it as `compile` does; nothing else can be proved"


class FlowAction(NamedTuple):
    name: str  # An action with a field's name sets that field.
    value: int = 0


class Instructions(NamedTuple):
    apply: tuple[FlowAction, ...] = ()
    clear: bool = False
    write: tuple[FlowAction, ...] = ()
    metadata: tuple[int, int] = (0, 0)  # A value and a mask.
    goto: int | None = None


def read_flows(text: str, file: str) -> tuple[list[TableEntry[Instructions]], Faults]:
    """The entries, and what a switch would refuse of them or would silently widen."""
    entries, faults = [], []
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.partition("#")[0].strip():
            place = Place(file, number)
            try:
                entry, lacking = _flow(line)
            except ValueError as error:
                raise ChainfoldError(place, f"cannot read {quoted(str(error))}", REMEDY) from None
            entries.append(TableEntry(*entry[:4], place))
            faults += [(place, fault) for fault in lacking]
    return entries, faults


@lru_cache(1 << 15)
def _flow(line: str) -> tuple[TableEntry[Instructions], list[str]]:
    """The entry has no place. It is cached, since a rack proves most lines again after each edit."""
    match, found, steps = line.partition("actions=")
    if not found:
        raise ValueError(line)
    keys = {key.name: key for word in match.replace(",", " ").split() for key in _keys(word)}
    for end in "src", "dst":  # Open vSwitch takes the last of two names for one port.
        if sum(f"{layer}_{end}" in keys for layer in _PROTOCOLS) > 1:
            raise ValueError(match)
    table = keys.pop("table").low if "table" in keys else 0
    priority = keys.pop("priority").low if "priority" in keys else 32768
    return entry_of(table, priority, keys, _instructions(steps), Place(""))


def entry_of(
    table: int, priority: int, keys: dict[str, Key], does: Instructions, place: Place
) -> tuple[TableEntry[Instructions], list[str]]:
    """The entry without the keys that lack their prerequisites, and a fault for each lack."""
    if does.goto is not None and does.goto <= table:
        raise ValueError(f"goto_table:{does.goto}")
    ipv4 = "eth_type" in keys and keys["eth_type"].low == IPV4
    protocol = keys["ip_proto"].low if ipv4 and "ip_proto" in keys else None

    def lacks(name: str) -> bool:
        layer = name.partition("_")[0]
        if layer in _PROTOCOLS:
            return protocol not in _PROTOCOLS[layer]
        return not ipv4 and (layer in ("ip", "nw") or name == "dec_ttl")

    lacking = [name for name in (*keys, *(a.name for a in does.apply + does.write)) if lacks(name)]
    kept = tuple(key for key in keys.values() if key.name not in lacking)
    faults = [f"{name} lacks its prerequisite" for name in lacking]
    return TableEntry(table, priority, kept, does, place), faults


@lru_cache(1 << 16)
def _keys(word: str) -> tuple[Key, ...]:
    if word in _SHORTHANDS:
        return tuple(key for part in _SHORTHANDS[word].split(",") for key in _keys(part))
    name, _, text = word.partition("=")
    name = _ALIASES.get(name, name)
    bits = {"table": 8, "priority": 16, "cookie": 64}.get(name) or WIDTHS.get(name)
    if not bits or ("/" in text and name in _MASKLESS):
        raise ValueError(word)
    value, mask = _masked(_FRAGMENTS.get(text, "") if name == "ip_frag" else text, bits, word)
    return () if name == "cookie" else (Key(name, value, value, mask),)


def _masked(text: str, bits: int, word: str) -> tuple[int, int]:
    first, slash, second = text.partition("/")
    full = (1 << bits) - 1
    try:
        value, mask = _number(first), _number(second) if slash else full
        if slash and "." in first and "." not in second:
            mask = full << bits - mask & full
    except ValueError:
        raise ValueError(word) from None
    if not (0 <= value <= full and 0 <= mask <= full):
        raise ValueError(word)
    return value & mask, mask


def _number(text: str) -> int:
    if re.fullmatch(r"\w\w?(:\w\w?){5}", text):
        return int.from_bytes(bytes(int(part, 16) for part in text.split(":")))
    return int(IPv4Address(text)) if "." in text else int(text, 0)


@lru_cache(1 << 12)
def _instructions(text: str) -> Instructions:
    does = Instructions()
    for word in _STEP.findall(text):
        name, _, rest = word.partition(":")
        if word.startswith("write_actions(") and word.endswith(")"):
            does = does._replace(write=tuple(map(_action, _STEP.findall(word[14:-1]))))
        elif word == "clear_actions":
            does = does._replace(clear=True)
        elif name == "write_metadata":
            does = does._replace(metadata=_masked(rest, 64, word))
        elif name == "goto_table":
            does = does._replace(goto=_masked(rest, 8, word)[0])
        elif word != "drop":
            does = does._replace(apply=(*does.apply, _action(word)))
    return does


def _action(word: str) -> FlowAction:
    name, _, rest = word.partition(":")
    value, _, field = rest.partition("->")
    field = _ALIASES.get(field, field)
    if word in ("dec_ttl", "pop_vlan", "strip_vlan"):
        return FlowAction(word.replace("strip", "pop"))
    if word.lower() in ("in_port", "output:in_port"):
        return FlowAction("output", IN_PORT)
    if name == "output" or word.isdecimal():
        return FlowAction("output", _masked(rest or word, 32, word)[0])
    if name in _PUSHED and (kind := _masked(rest, 16, word)[0]) in _PUSHED[name]:
        return FlowAction(name, kind)
    if name == "set_field" and field in _SETTABLE and "/" not in value:
        return FlowAction(field, _masked(value, WIDTHS[field], word)[0])
    if name == "set_field" and field == "mpls_tc" and "/" not in value:
        return FlowAction(field, _masked(value, 3, word)[0])
    raise ValueError(word)
