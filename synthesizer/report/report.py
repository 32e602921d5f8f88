"""What a compile leaves for people and for tools: the report, the summary and the files."""

import json
from ipaddress import IPv4Address
from itertools import pairwise
from typing import Any

from chainfold.synthesizer.driver import Compiled
from chainfold.synthesizer.ir.actions import ActionType
from chainfold.synthesizer.ir.plan import (
    Decision,
    Drop,
    Emit,
    Invoke,
    Lookup,
    NatRule,
    Node,
    Plan,
    Resume,
    Unclassified,
    bottom_up,
)
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.carrier_nat import CarrierNat, size_of
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.model.fields import Field
from chainfold.synthesizer.model.opaque import Opaque

FORMAT = 1
PROGRAM_FILE = "rewriter.program"
# Every file that a compile may write.
FILES = (
    "report.json",
    "report.html",
    PROGRAM_FILE,
    "flows.txt",
    "flows.json",
    "entries.txtpb",
    "bfrt.json",
)
_SHOWN_CLASSES = 12


def files(name: str, chain: Chain, compiled: Compiled) -> dict[str, bytes]:
    """All the files of a compile. `name` is that of the chain's file."""
    from chainfold.synthesizer.report.html.page import page  # Jinja2 is slow to import.

    result = artefacts(compiled)
    found = json.loads(result["report.json"])
    return result | {"report.html": page(name, chain, compiled, found, _class_leaves(compiled))}


def artefacts(compiled: Compiled) -> dict[str, bytes]:
    """The files that programs read."""
    found = report(compiled) | compiled.target_report()
    text = json.dumps(found, indent=2).encode() + b"\n"
    return {PROGRAM_FILE: compiled.program.data, **compiled.files(), "report.json": text}


def _class_leaves(compiled: Compiled) -> list[Node]:
    """The classes of ordinary IPv4 as it enters, and any others that the switch tells apart."""
    roots = [compiled.program.plain[segment] for segment in compiled.plan.entries.values()]
    leaves: list[Node] = [node for node in bottom_up(roots) if not isinstance(node, Decision)]
    if compiled.placement:
        leaves += [leaf for _, leaf in compiled.placement.leaves]
    return list(dict.fromkeys(leaves))


def report(compiled: Compiled) -> dict[str, Any]:
    plan, placement, rack = compiled.plan, compiled.placement, compiled.rack
    leaves, stays = _class_leaves(compiled), set[Node]()
    if placement:
        stays = {Drop(), *(leaf for _, leaf in placement.leaves if isinstance(leaf, Emit))}
    classes = [
        {"does": describe(plan, leaf), "in": "switch" if leaf in stays else "rewriter"}
        for leaf in leaves
    ]
    needs_rewriter = not placement or bool(placement.shard_fields)
    warnings = [*plan.warnings, *compiled.warnings]
    warnings += [
        f"{table.name}: nothing that both directions show can split this table, so it stays on one core"
        for table, field in plan.shard_by.items()
        if field is None and not plan.pinned
    ]
    actions = (n.action for n in bottom_up(plan.segments.values()) if isinstance(n, Invoke))
    nats = list(dict.fromkeys(action.nat for action in actions if action.nat))
    warnings += [
        f"{nat.name} has {nat.division.shards} shards, so some rewriters get none; raise its 'shards'"
        for nat in nats
        if nat.division.shards < len(rack.rewriters)
    ]
    return {
        "format": FORMAT,
        "target": compiled.options.target,
        "exact": compiled.options.exact,
        "tcus": sum(leaf != Unclassified() for leaf in leaves),
        "classes": classes,
        "tables": [table._asdict() for table in compiled.tables],
        "ports": dict(zip(plan.ports, rack.ports, strict=True)),
        "rewriter_ports": list(rack.rewriters) if placement and needs_rewriter else [],
        "needs_rewriter": needs_rewriter,
        "state_tables": [
            {"name": t.name, "shard_by": f and f.name} for t, f in plan.shard_by.items()
        ],
        "carrier_nats": [_carrier(nat) for nat in nats],
        "ipv6": dict(compiled.ipv6),
        **({"opaque": list(map(_opaque, compiled.opaque))} if compiled.opaque else {}),
        **_run_time(compiled),
        "deviations": [deviation._asdict() for deviation in compiled.deviations],
        "warnings": warnings,
    }


def _run_time(compiled: Compiled) -> dict[str, Any]:
    """What the switch's entries assume of the tables that a controller fills."""
    found: dict[str, Any] = {}
    if (pipeline := compiled.pipeline) and any(pipeline.sets):
        found["switch_sets"] = {side: list(own) for side, own in pipeline.sets._asdict().items()}
    if pipeline and pipeline.route_offloads and (placement := compiled.placement):
        numbers, ports = compiled.program.classes, compiled.plan.ports
        found["route_offloads"] = [
            {
                "router": router,
                "classes": [
                    numbers[leaf] for leaf, own in placement.routed.items() if own == router
                ],
                "exits": {interface: ports[port] for interface, port in exits},
            }
            for router, exits, _ in pipeline.route_offloads
        ]
    return found


def _opaque(function: Opaque) -> dict[str, Any]:
    return {
        "name": function.name,
        "ports": list(function.ports),
        "ring": function.ring and function.ring._asdict(),
        "attachment": function.attachment,
    }


def _carrier(nat: CarrierNat) -> dict[str, Any]:
    cut = nat.division
    return {
        "name": nat.name,
        "addresses": size_of(nat.pool),
        "shards": cut.shards,
        "lanes": [[start, end - 1] for start, end in pairwise(cut.cuts) if start < end],
        "block": cut.block,
        "range": cut.range,
        "quotas": nat.quotas._asdict(),
    }


def summary(found: dict[str, Any]) -> list[str]:
    """A few lines about a `report`."""
    classes = found["classes"]
    lines = [f"{found['tcus']} traffic classes, for target {found['target']}"]
    lines += [f"  {c['in']:<9} {c['does']}" for c in classes[:_SHOWN_CLASSES]]
    if len(classes) > _SHOWN_CLASSES:
        lines.append(f"  and {len(classes) - _SHOWN_CLASSES} more in report.json")
    if tables := found["tables"]:
        lines.append(f"{sum(t['entries'] for t in tables):,} entries in {len(tables)} tables")
        lines += [f"  {t['entries']:>9,} {t['name']} ({t['kind']})" for t in tables]
        rings = [port for f in found.get("opaque", []) if f["ring"] for port in f["ports"]]
        ports = [f"{number} {name}" for name, number in found["ports"].items() if name not in rings]
        ports += [f"{number} rewriter" for number in found["rewriter_ports"]]
        lines.append(f"switch ports: {', '.join(ports)}")
    lines += [f"{f['name']} is opaque: {f['attachment']}" for f in found.get("opaque", [])]
    for nat in found["carrier_nats"]:
        line = f"{nat['name']}: {nat['addresses']:,} public addresses in {nat['shards']} shards"
        if nat["range"]:
            line += f", {nat['range']:,} fixed ports for each subscriber"
        lines.append(line)
    if policy := found["ipv6"]:
        ways = (
            f"from {a} " + (f"passes unfiltered to {b}" if b else "is dropped")
            for a, b in policy.items()
        )
        lines.append(f"IPv6 {', '.join(ways)}")
    if chip := found.get("tofino"):
        stages = f"{chip['stages']} of {chip['most_stages']} stages"
        blocks = f"{chip['tcam_blocks']} of {chip['most_tcam_blocks']} TCAM blocks"
        lines.append(f"estimate: {stages}, {blocks}")
    if not found["needs_rewriter"]:
        lines.append("no rewriter is needed")
    if found["deviations"]:
        lines.append(f"deviations from Click: {', '.join(d['name'] for d in found['deviations'])}")
    return lines


def describe(plan: Plan, leaf: Node) -> str:
    """What a traffic class does, in a phrase."""
    match leaf:
        case Drop():
            return "drop"
        case Emit(edit, port):
            writes = [f"ttl-{edit.ttl}"] if edit.ttl else []
            writes += [_setting(field, value, value) for field, value in edit.values]
            return f"out {plan.ports[port]}" + (f" with {' '.join(writes)}" if writes else "")
        case Lookup(create=True):
            rule, onward = leaf.hits[0]
            then = describe(plan, onward) if isinstance(onward, Emit) else "classify again"
            return f"translate {_translation(rule, len(leaf.hits))}, then {then}"
        case Lookup():
            half = "reply" if leaf.reply else "known flow"
            return f"look for a {half} in {leaf.table.name}, then classify again"
        case Invoke(action=action) if action.op is ActionType.ROUTE:
            return f"look up a live route of {action.state}, then go on by its next hop"
        case Invoke(action=action) if action.step:
            return f"{action.name}, then classify again"
        case Invoke(action=action, next=(Resume(segment), *_)) if action.op.value.sharded:
            later = plan.segments[segment]
            direct = isinstance(later, Emit) or (
                isinstance(later, Invoke) and later.action.nat and not action.nat
            )
            hop = leaf.next_hop
            address = f" {IPv4Address(hop)}" if hop and isinstance(hop, int) else ""
            then = describe(plan, later) if direct else "classify again"
            return f"{action.name}{address}, then {then}"
        case Invoke() if all(onward == Drop() for onward in leaf.next):
            return leaf.action.name
        case Invoke():
            return f"{leaf.action.name}, then classify again"
        case Unclassified():
            rings = ", or what is for a ring" if plan.rings else ""
            return f"classify what the switch cannot{rings}"
        case _:
            return "write or fragment, then classify again"


def _translation(rule: NatRule, choices: int) -> str:
    text = " ".join(_setting(field, *values) for field, values in rule.written.items())
    notes = [f"one of {choices}"] if choices > 1 else []
    if len(rule.hops) > 1:
        notes.append(f"{len(rule.hops)} rewriters in one lookup")
    return (text or "nothing") + (f" ({'; '.join(notes)})" if notes else "")


def _setting(field: Field, low: int, high: int) -> str:
    if field in (fields.SRC, fields.DST):
        return f"{field}={IPv4Address(low)}"
    if field in (fields.ETH_SRC, fields.ETH_DST):
        return f"{field}={low.to_bytes(6).hex(':')}"
    return f"{field}={low}" + (f"-{high}" if high > low else "")
