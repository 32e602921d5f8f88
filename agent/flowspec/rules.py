"""Reads BIRD's listing of FlowSpec routes into the rules that the API takes."""

import re
import struct
from ipaddress import IPv4Network
from typing import Any

from chainfold.agent.flowspec.conditions import bit_tests, ranges

_PREFIXES = {"dst": "destination", "src": "source"}
_NUMBERS = {
    "proto": ("protocols", 255),
    "port": ("ports", 65535),
    "dport": ("destination_ports", 65535),
    "sport": ("source_ports", 65535),
    "icmp type": ("icmp_types", 255),
    "icmp code": ("icmp_codes", 255),
    "length": ("lengths", 65535),
    "dscp": ("dscps", 63),
}
_BITS = {"tcp flags": ("tcp_flags", 0xFF), "fragment": ("fragments", 0xF)}
_COMPONENT = re.compile(f"({'|'.join([*_PREFIXES, *_NUMBERS, *_BITS])}) (.+)")
_ROUTE = re.compile(r"^(flow[46] \{.*?\}) +(\w*) *\[.*((?:\n\t.*)*)", re.MULTILINE)

# The types of the extended communities that are actions (RFC 8955, section 7).
_RATES, _TRAFFIC_ACTION, _SAMPLE = (0x8006, 0x800C), 0x8007, 0x2
_OTHER_ACTIONS = dict.fromkeys((0x8008, 0x8108, 0x8208, 0x0800, 0x010C), "redirect") | {
    0x8009: "traffic-marking"
}


def rules_in(listing: str) -> list[dict[str, Any]]:
    """A rule that cannot be read in full keeps its text, and gets a `problem` in place of its match."""
    rules = []
    for text, validity, attributes in _ROUTE.findall(listing):
        rule = {"text": text, "action": _action(attributes)}
        try:
            if validity:
                raise ValueError("BIRD found it invalid")
            if re.search(r"ext_community:.*(\n\t\t.*)*\.\.\.$", attributes, re.MULTILINE):
                raise ValueError("BIRD shows only some of its actions")
            rule |= _match(text)
        except ValueError as error:
            rule["problem"] = str(error)
        rules.append(rule)
    return sorted(rules, key=lambda rule: rule["text"])


def _match(text: str) -> dict[str, Any]:
    if text.startswith("flow6"):
        raise ValueError("it is for IPv6")
    *components, rest = text.removeprefix("flow4 { ").split("; ")
    if rest != "}":
        raise ValueError("it is too long for BIRD to show in full")
    found: dict[str, Any] = {}
    for component in components:
        try:
            key, value = _component(component)
        except ValueError:
            raise ValueError(f"'{component}' cannot be read") from None
        if not value:
            raise ValueError(f"no packet has '{component}'")
        if found.setdefault(key, value) is not value:
            raise ValueError(f"'{component}' repeats a part")
    return found


def _component(text: str) -> tuple[str, object]:
    if not (found := _COMPONENT.fullmatch(text)):
        raise ValueError(text)
    name, condition = found.groups()
    if name in _PREFIXES:
        return _PREFIXES[name], str(IPv4Network(condition, strict=False))
    if name in _NUMBERS:
        return _NUMBERS[name][0], ranges(condition, _NUMBERS[name][1])
    return _BITS[name][0], bit_tests(condition, _BITS[name][1])


def _action(attributes: str) -> str:
    names = set()
    for high, low in re.findall(r"\(generic, 0x([0-9a-f]{1,8}), 0x([0-9a-f]{1,8})\)", attributes):
        kind, value = int(high, 16) >> 16, int(low, 16)
        if kind in _RATES:
            [rate] = struct.unpack("!f", value.to_bytes(4))
            names.add("discard" if rate <= 0 else "rate-limit")
        elif kind == _TRAFFIC_ACTION and value & _SAMPLE:
            names.add("sample")
        elif kind in _OTHER_ACTIONS:
            names.add(_OTHER_ACTIONS[kind])
    return " and ".join(sorted(names)) or "accept"
