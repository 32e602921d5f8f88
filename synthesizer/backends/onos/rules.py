"""Flow entries as the JSON of ONOS's REST API, and back.

ONOS ignores a key that it does not know, reads a hex string as 0 where it wants a number, keeps the
last of two criteria of one type, and leaves out a criterion that it cannot put in OpenFlow. Each
widens a match with no error. So a rule is made only of the forms listed here, with each field once.
"""

import json
from collections.abc import Callable, Iterable
from ipaddress import IPv4Address, IPv4Network
from typing import Any, NamedTuple, TypeAlias

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.backends.entries import Entry, Origin
from chainfold.synthesizer.backends.openflow.flows import (
    ANY_TAG,
    IN_PORT,
    UNTAGGED,
    VLAN_PRESENT,
    Action,
    FlowInstructions,
    Oxm,
    flow,
)

FORMAT = 1
DEVICE = "of:0000000000000001"

Json: TypeAlias = dict[str, Any]


class _Form(NamedTuple):
    """How a number is written in JSON, and read back."""

    write: Callable[[int], int | str]
    read: Callable[[Any], int]


class _Criterion(NamedTuple):
    type: str
    key: str
    bits: int
    form: _Form
    mask_key: str = ""  # With it, the type ends in _MASKED.


_NUMBER = _Form(int, int)
_HEX = _Form("{:#06x}".format, lambda text: int(text, 16))
_MAC = _Form(lambda n: n.to_bytes(6).hex(":"), lambda text: int(text.replace(":", ""), 16))
_CRITERIA = {
    "in_port": _Criterion("IN_PORT", "port", 32, _NUMBER),
    "eth_dst": _Criterion("ETH_DST", "mac", 48, _MAC, "macMask"),
    "eth_src": _Criterion("ETH_SRC", "mac", 48, _MAC, "macMask"),
    "eth_type": _Criterion("ETH_TYPE", "ethType", 16, _HEX),
    "ip_dscp": _Criterion("IP_DSCP", "ipDscp", 6, _NUMBER),
    "ip_ecn": _Criterion("IP_ECN", "ipEcn", 2, _NUMBER),
    "ip_proto": _Criterion("IP_PROTO", "protocol", 8, _NUMBER),
    "tcp_src": _Criterion("TCP_SRC", "tcpPort", 16, _NUMBER, "tcpMask"),
    "tcp_dst": _Criterion("TCP_DST", "tcpPort", 16, _NUMBER, "tcpMask"),
    "udp_src": _Criterion("UDP_SRC", "udpPort", 16, _NUMBER, "udpMask"),
    "udp_dst": _Criterion("UDP_DST", "udpPort", 16, _NUMBER, "udpMask"),
    "icmpv4_type": _Criterion("ICMPV4_TYPE", "icmpType", 8, _NUMBER),
    "icmpv4_code": _Criterion("ICMPV4_CODE", "icmpCode", 8, _NUMBER),
}
_PREFIXES = ("ipv4_src", "ipv4_dst")
_ADDRESS = (1 << 32) - 1
_VLAN_IDS = {UNTAGGED: -1, ANY_TAG: 4096}

_L2 = "L2MODIFICATION"
_FIXED: dict[Action, Json] = {
    Action("output", IN_PORT): {"type": "OUTPUT", "port": "IN_PORT"},
    Action("dec_ttl"): {"type": "L3MODIFICATION", "subtype": "DEC_TTL"},
    Action("pop_vlan"): {"type": _L2, "subtype": "VLAN_POP"},
    Action("push_vlan", 0x8100): {"type": _L2, "subtype": "VLAN_PUSH", "ethernetType": "0x8100"},
    Action("push_mpls", 0x8847): {"type": _L2, "subtype": "MPLS_PUSH"},
}
# ONOS takes no EtherType for MPLS_PUSH, but gives one back, as a signed 16-bit number.
_ECHOED_PUSH = {"type": _L2, "subtype": "MPLS_PUSH", "ethernetType": 0x8847 - (1 << 16)}
_TAG = _Form(lambda vid: vid ^ VLAN_PRESENT, lambda number: int(number) ^ VLAN_PRESENT)
_SETTERS = {  # A subtype, its key, its form, and the values allowed.
    "eth_dst": ("ETH_DST", "mac", _MAC, range(1 << 48)),
    "eth_src": ("ETH_SRC", "mac", _MAC, range(1 << 48)),
    "vlan_vid": ("VLAN_ID", "vlanId", _TAG, range(VLAN_PRESENT, 2 * VLAN_PRESENT)),
    "mpls_label": ("MPLS_LABEL", "label", _NUMBER, range(1 << 20)),
}
_SWITCH_PORTS = range(1, 0xFFFFFF01)
_TABLES, _PRIORITIES = range(255), range(1 << 16)


class _UnlistedError(ValueError):
    """The message names the form that is not among those listed here."""


def batch_of(entries: Iterable[Entry]) -> bytes:
    """The body of a POST to /onos/v1/flows, with a rule on each line."""
    rules = ",\n".join(json.dumps(rule_of(e, DEVICE), separators=(",", ":")) for e in entries)
    return f'{{"format":{FORMAT},"flows":[\n{rules}\n]}}\n'.encode()


def rule_of(entry: Entry, device: str) -> Json:
    """Raises ChainfoldError for an entry that ONOS might not install exactly as it is."""
    try:
        return _rule(entry) | {"deviceId": device, "isPermanent": True}
    except _UnlistedError as unlisted:
        cause = f"ONOS cannot be told {unlisted}, in an entry of table {entry.key.table}"
        place = entry.note.place if isinstance(entry.note, Origin) else None
        raise ChainfoldError(place, cause, "compile the chain with --target onos") from None


def entry_of(rule: Json) -> Entry | None:
    """The entry of a rule from `rule_of` or from GET /flows. None if `rule_of` makes no such rule.

    The device, and what ONOS adds to a rule, such as its id, state and counters, are not read.
    """
    try:
        selector, treatment = rule["selector"], rule["treatment"]
        steps = [step for step in treatment["instructions"] if step != {"type": "NOACTION"}]
        # NOACTION cancels its neighbours.
        cancelled = bool(steps) and len(steps) < len(treatment["instructions"])
        leads_on = (
            steps and steps[-1].keys() == {"type", "tableId"} and steps[-1]["type"] == "TABLE"
        )
        goto = int(steps.pop()["tableId"]) if leads_on else None
        instructions = FlowInstructions(
            tuple(map(_read_instruction, steps)),
            treatment.get("clearDeferred") is True,
            tuple(map(_read_instruction, treatment.get("deferred", ()))),
            goto=goto,
        )
        match = map(_read_criterion, selector["criteria"])
        entry = flow(int(rule["tableId"]), int(rule["priority"]), match, instructions)
        _check(entry)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
        return None
    return entry if rule.get("isPermanent") is True and not cancelled else None


def _check(entry: Entry) -> None:
    (table, priority, match), goto = entry.key, entry.instructions.goto
    if entry.instructions.metadata:
        raise _UnlistedError("to write metadata")
    if len({field.name for field in match}) < len(match):
        raise _UnlistedError("to match one field twice")
    if table not in _TABLES or priority not in _PRIORITIES:
        raise _UnlistedError(f"of table {table} and priority {priority}")
    if goto is not None and goto not in _TABLES[table + 1 :]:
        raise _UnlistedError(f"to go to table {goto}")


def _rule(entry: Entry) -> Json:
    _check(entry)
    apply, clear, write, _, goto = entry.instructions
    onward = [] if goto is None else [{"type": "TABLE", "tableId": goto}]
    treatment: Json = {"instructions": [*map(_instruction, apply), *onward]}
    if clear:
        treatment["clearDeferred"] = True
    if write:
        treatment["deferred"] = [*map(_instruction, write)]
    return {
        "tableId": entry.key.table,
        "priority": entry.key.priority,
        "selector": {"criteria": [*map(_criterion, entry.key.match)]},
        "treatment": treatment,
    }


def _criterion(field: Oxm) -> Json:
    name, value, mask = field
    if field in _VLAN_IDS:
        return {"type": "VLAN_VID", "vlanId": _VLAN_IDS[field]}
    if name == "vlan_vid" and mask is None and value >> 12 == 1:
        return {"type": "VLAN_VID", "vlanId": value ^ VLAN_PRESENT}
    if name in _PREFIXES and 0 <= value <= _ADDRESS and mask != _ADDRESS:
        free = 0 if mask is None else _ADDRESS ^ mask
        if not free & (free + 1 | value):
            return {"type": name.upper(), "ip": f"{IPv4Address(value)}/{32 - free.bit_length()}"}
    if (own := _CRITERIA.get(name)) and not (value | (mask or 0)) >> own.bits:
        if mask is None:
            return {"type": own.type, own.key: own.form.write(value)}
        if own.mask_key and not value & ~mask:
            spelled = {own.key: own.form.write(value), own.mask_key: own.form.write(mask)}
            return {"type": f"{own.type}_MASKED", **spelled}
    raise _UnlistedError(f"to match {name}={value:#x}" + ("" if mask is None else f"/{mask:#x}"))


def _read_criterion(criterion: Json) -> Oxm:
    name = criterion["type"].removesuffix("_MASKED").lower()
    if name == "vlan_vid":
        special = (field for field, number in _VLAN_IDS.items() if number == criterion["vlanId"])
        field = next(special, Oxm(name, _TAG.read(criterion["vlanId"])))
    elif name in _PREFIXES:
        prefix = IPv4Network(criterion["ip"])
        mask = int(prefix.netmask)
        field = Oxm(name, int(prefix.network_address), None if mask == _ADDRESS else mask)
    else:
        own = _CRITERIA[name]
        field = Oxm(name, own.form.read(criterion[own.key]))
        if own.mask_key in criterion:
            field = field._replace(mask=own.form.read(criterion[own.mask_key]))
    written = _criterion(field)
    if written.keys() != criterion.keys() or written["type"] != criterion["type"]:
        raise _UnlistedError(criterion)
    return field


def _instruction(action: Action) -> Json:
    name, value, field = action
    if action in _FIXED:
        return dict(_FIXED[action])
    if name == "output" and value in _SWITCH_PORTS:
        return {"type": "OUTPUT", "port": str(value)}
    if name == "set_field" and field in _SETTERS:
        subtype, key, form, allowed = _SETTERS[field]
        if value in allowed:
            return {"type": _L2, "subtype": subtype, key: form.write(value)}
    raise _UnlistedError(f"the action {name} {field or hex(value)}")


def _read_instruction(step: Json) -> Action:
    if step == _ECHOED_PUSH:
        return Action("push_mpls", 0x8847)
    if fixed := next((action for action, own in _FIXED.items() if own == step), None):
        return fixed
    if step["type"] == "OUTPUT":
        action = Action("output", int(step["port"]))
    else:
        [action] = (
            Action("set_field", form.read(step[key]), field)
            for field, (subtype, key, form, _) in _SETTERS.items()
            if (_L2, subtype) == (step["type"], step["subtype"])
        )
    if _instruction(action).keys() != step.keys():
        raise _UnlistedError(step)
    return action
