"""Reads flows.json back, as the OpenFlow 1.3 entries that ONOS 2.7 would make of it.

Where ONOS would quietly install something other than what is written, the entry is what it would
install, and there is a fault that says why.
"""

import json
import re
from collections.abc import Iterator
from ipaddress import IPv4Network
from typing import Any

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.verify.machines.switch import Faults, Key, TableEntry
from chainfold.synthesizer.verify.readers.flows_file import (
    IN_PORT,
    REMEDY,
    WIDTHS,
    FlowAction,
    Instructions,
    entry_of,
)

# For each type of criterion: its field, the key of its value, and that of its mask.
_CRITERIA = {
    "IN_PORT": ("in_port", "port"),
    "METADATA": ("metadata", "metadata"),
    "ETH_TYPE": ("eth_type", "ethType"),
    "VLAN_VID": ("vlan_vid", "vlanId"),
    "MPLS_LABEL": ("mpls_label", "label"),
    "IP_DSCP": ("ip_dscp", "ipDscp"),
    "IP_ECN": ("ip_ecn", "ipEcn"),
    "IP_PROTO": ("ip_proto", "protocol"),
    "IPV4_SRC": ("ip_src", "ip"),
    "IPV4_DST": ("ip_dst", "ip"),
    "ICMPV4_TYPE": ("icmp_type", "icmpType"),
    "ICMPV4_CODE": ("icmp_code", "icmpCode"),
} | {
    f"{layer}_{end}".upper() + suffix: (f"{layer}_{end}", *keys[:count])
    for layer, *keys in (
        ("eth", "mac", "macMask"),
        ("tcp", "tcpPort", "tcpMask"),
        ("udp", "udpPort", "udpMask"),
    )
    for end in ("src", "dst")
    for suffix, count in (("", 1), ("_MASKED", 2))
}
_UNTRANSLATED = ("INNER_VLAN_VID", "INNER_VLAN_PCP")
_RULE_KEYS = ("deviceId", "tableId", "priority", "isPermanent", "selector", "treatment", "appId")
# The keys that ONOS's GET /flows adds to a rule.
_NOTES = (
    "id", "tableName", "timeout", "groupId", "state", "life", "liveType", "lastSeen", "packets", "bytes",
)  # fmt: skip
_PRESENT, _MPLS = 0x1000, 0x8847
_VLAN_TYPES = {"0x8100": 0x8100, "0x88a8": 0x88A8}
_BETWEEN = re.compile(r"[\s,:]*")


def read_rules(text: str, file: str) -> tuple[list[TableEntry[Instructions]], Faults]:
    """The entries, and what ONOS would silently widen of them, or a switch would refuse."""
    entries, faults, devices = [], [], set()
    for place, rule in _placed(text, file):
        reader = _Reader()
        try:
            entries.append(reader.rule(rule, place))
            devices.add(str(rule["deviceId"]))
        except KeyError as error:
            raise ChainfoldError(place, f"this rule lacks the key {error}", REMEDY) from None
        except ValueError as error:
            raise ChainfoldError(place, f"cannot read {quoted(str(error))}", REMEDY) from None
        if len(devices) > 1:
            cause = "this rule is for another device than those before it"
            raise ChainfoldError(place, cause, "give every rule the same deviceId")
        faults += [(place, fault) for fault in reader.faults]
    return entries, faults


def _placed(text: str, file: str) -> Iterator[tuple[Place, Any]]:
    """Each rule with the line that it starts on, and the column if another starts there too."""
    try:
        batch = json.loads(text)
    except json.JSONDecodeError as error:
        place = Place(file, error.lineno, error.colno)
        raise ChainfoldError(place, f"this is not JSON: {error.msg}", REMEDY) from None
    except (ValueError, RecursionError):
        batch = None
    has_flows = isinstance(batch, dict) and isinstance(batch.get("flows"), list)
    if not has_flows or batch.get("format", 1) != 1:
        cause = "this is not a batch of flows of format 1"
        raise ChainfoldError(Place(file), cause, "compile the chain again")
    # Of two keys with one name, the last counts.
    members = list(_items(text, text.index("{")))
    pairs = zip(members[::2], members[1::2], strict=True)
    start = {name: at for (_, name), (at, _) in pairs}["flows"]
    line, counted, shared = 1, 0, False
    for at, rule in _items(text, start):
        further = text.count("\n", counted, at)
        line, column = line + further, 0 if further or not shared else at - text.rfind("\n", 0, at)
        counted, shared = at, True
        yield Place(file, line, column), rule


def _items(text: str, opening: int) -> Iterator[tuple[int, Any]]:
    """What the well-formed array or object at `opening` holds, keys included, by offset."""
    decoder, end = json.JSONDecoder(), opening + 1
    while (gap := _BETWEEN.match(text, end)) and text[gap.end()] not in "]}":
        value, end = decoder.raw_decode(text, gap.end())
        yield gap.end(), value


def _unreadable(value: object) -> ValueError:
    return ValueError(json.dumps(value))


def _objects(value: Any) -> list[dict[str, Any]]:
    if not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        raise _unreadable(value)
    return value


def _mac(value: Any) -> int:
    if not (isinstance(value, str) and re.fullmatch(r"([0-9a-f]{2}:){5}[0-9a-f]{2}", value, re.I)):
        raise _unreadable(value)
    return int(value.replace(":", ""), 16)


class _Reader:
    """Reads one rule."""

    def __init__(self) -> None:
        self.faults: list[str] = []

    def rule(self, rule: Any, place: Place) -> TableEntry[Instructions]:
        self._only(rule, *_RULE_KEYS, *_NOTES)
        if rule["isPermanent"] is not True:
            raise _unreadable({"isPermanent": rule["isPermanent"]})
        table = rule.get("tableId", 0)
        if not re.fullmatch("[0-9]{1,3}", str(table)) or int(table) > 254:
            raise _unreadable({"tableId": table})
        priority = self._number(rule, "priority", 1 << 16)
        keys = self._selector(rule.get("selector", {}))
        does = self._treatment(rule.get("treatment", {}))
        entry, lacking = entry_of(int(table), priority, keys, does, place)
        self.faults += lacking
        return entry

    def _only(self, found: Any, *keys: str) -> None:
        if not isinstance(found, dict):
            raise _unreadable(found)
        self.faults += [f"ONOS ignores the key {quoted(key)}" for key in found if key not in keys]

    def _number(self, found: dict[str, Any], key: str, end: int, least: int = 0) -> int:
        value = found[key]
        if isinstance(value, str) and re.fullmatch("-?[0-9]{1,18}", value):
            value = int(value)
        elif isinstance(value, str) and re.fullmatch("0x[0-9a-f]+|[a-z_]+", value, re.I):
            self.faults.append(f"ONOS reads the {key} {quoted(value)} as 0")
            value = 0
        if type(value) is not int or not least <= value < end:
            raise _unreadable({key: value})
        return value

    def _selector(self, selector: Any) -> dict[str, Key]:
        self._only(selector, "criteria")
        by_type: dict[str, Key] = {}
        for criterion in _objects(selector.get("criteria", [])):
            kind = str(criterion["type"])
            if kind in _UNTRANSLATED:
                self.faults.append(f"ONOS leaves {kind} out of the match that it sends")
                continue
            if kind in by_type:
                self.faults.append(f"ONOS keeps only the last {kind}")
            by_type[kind] = self._key(kind, criterion)
        keys: dict[str, Key] = {}
        for _, key in sorted(by_type.items()):  # ONOS sends a masked type after the exact one.
            if key.name in keys:
                self.faults.append(f"ONOS keeps only one of the two matches on {key.name}")
            keys[key.name] = key
        return keys

    def _key(self, kind: str, criterion: dict[str, Any]) -> Key:
        if kind not in _CRITERIA:
            raise _unreadable(criterion)
        name, *keys = _CRITERIA[kind]
        self._only(criterion, "type", *keys)
        given, full = criterion[keys[0]], (1 << WIDTHS[name]) - 1
        if name == "vlan_vid":
            vid = self._number(criterion, "vlanId", _PRESENT + 1, least=-1)
            numbers = {-1: [0], _PRESENT: [_PRESENT, _PRESENT]}.get(vid, [_PRESENT | vid])
        elif name in ("ip_src", "ip_dst"):
            if not (isinstance(given, str) and re.fullmatch("[0-9.]+/[0-9]+", given)):
                raise _unreadable(criterion)
            prefix = IPv4Network(given, strict=False)
            numbers = [int(prefix.network_address), int(prefix.netmask)]
        elif name in ("eth_src", "eth_dst"):
            numbers = [_mac(criterion[key]) for key in keys]
        elif name == "eth_type" and isinstance(given, str):
            if not re.fullmatch("0x[0-9a-fA-F]{1,4}", given):
                raise _unreadable(criterion)
            numbers = [int(given, 16)]
        else:
            numbers = [self._number(criterion, key, full + 1) for key in keys]
        value, mask, *_ = *numbers, full
        if mask and value & ~mask:
            self.faults.append(f"{kind} has bits outside its mask")
        return Key(name, value & mask, value & mask, mask)

    def _treatment(self, treatment: Any) -> Instructions:
        self._only(treatment, "instructions", "deferred", "clearDeferred")
        steps, goto = _objects(treatment.get("instructions", [])), None
        for step in steps:
            if step["type"] == "TABLE":
                self._only(step, "type", "tableId")
                goto = self._number(step, "tableId", 255)
        if not isinstance(clear := treatment.get("clearDeferred", False), bool):
            raise _unreadable({"clearDeferred": clear})
        applied = self._actions([step for step in steps if step["type"] != "TABLE"])
        deferred = self._actions(_objects(treatment.get("deferred", [])))
        return Instructions(applied, clear, deferred, goto=goto)

    def _actions(self, steps: list[dict[str, Any]]) -> tuple[FlowAction, ...]:
        actions = tuple(self._action(step) for step in steps if step["type"] != "NOACTION")
        if 0 < len(actions) < len(steps):
            self.faults.append("ONOS leaves out every action beside a NOACTION")
            return ()
        return actions

    def _action(self, step: dict[str, Any]) -> FlowAction:
        kind, keys = (step["type"], step.get("subtype")), ["subtype"]
        ether_type = step.get("ethernetType")
        match kind:
            case "OUTPUT", None:
                port, keys = step["port"], ["port"]
                if not re.fullmatch("IN_PORT|[1-9][0-9]{0,8}", str(port)):
                    raise _unreadable(step)
                action = FlowAction("output", IN_PORT if port == "IN_PORT" else int(port))
            case "L3MODIFICATION", "DEC_TTL":
                action = FlowAction("dec_ttl")
            case "L2MODIFICATION", "VLAN_POP":
                action = FlowAction("pop_vlan")
            case "L2MODIFICATION", "VLAN_PUSH" if ether_type in (None, *_VLAN_TYPES):
                action = FlowAction("push_vlan", _VLAN_TYPES[ether_type or "0x8100"])
                keys.append("ethernetType")
            case "L2MODIFICATION", "MPLS_PUSH":
                action = FlowAction("push_mpls", _MPLS)
                if ether_type in ("0x8847", _MPLS, _MPLS - (1 << 16)):
                    keys.append("ethernetType")
            case "L2MODIFICATION", "VLAN_ID":
                action = FlowAction("vlan_vid", _PRESENT | self._number(step, "vlanId", _PRESENT))
                keys.append("vlanId")
            case "L2MODIFICATION", "MPLS_LABEL":
                action = FlowAction("mpls_label", self._number(step, "label", 1 << 20))
                keys.append("label")
            case "L2MODIFICATION", "ETH_SRC" | "ETH_DST":
                action = FlowAction(step["subtype"].lower(), _mac(step["mac"]))
                keys.append("mac")
            case _:
                raise _unreadable(step)
        self._only(step, "type", *keys)
        return action
