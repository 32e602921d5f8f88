"""The results as Markdown tables. Times are in ns unless a heading says otherwise."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.experiments import Row

WIRE_OVERHEAD = 20  # Bytes of preamble and gap.
IMIX_BYTES = (7 * 64 + 4 * 594 + 1518) / 12
GIGABITS = (40, 100, 400)

_Columns = dict[str, Callable[[Row], str]]


def _value(name: str, digits: int = 1) -> Callable[[Row], str]:
    return lambda row: f"{row[name]:,.{digits}f}" if name in row else ""


def _ratio(above: str, below: str, digits: int = 1) -> Callable[[Row], str]:
    return lambda row: (
        f"{row[above] / row[below]:,.{digits}f}" if {above, below} <= row.keys() else ""
    )


def _pair(name: str, unit: int, digits: int) -> Callable[[Row], str]:
    """chainfold's figure, and then VPP's."""
    keys = f"chainfold {name}", f"VPP {name}"
    return lambda row: " / ".join(f"{row[key] / unit:,.{digits}f}" for key in keys if key in row)


_KNOWN: _Columns = {
    "Floor": _value("floor"),
    "chainfold": _value("chainfold"),
    "FastClick": _value("FastClick", 0),
    "Times FastClick": _ratio("FastClick", "chainfold"),
    "Tagged": _value("tagged"),
    "Its floor": _value("tagged floor"),
    "Its relay": _value("tagged relay"),
    "Tagged / floor": _ratio("tagged", "tagged floor"),
    "Tagged / relay": _ratio("tagged", "tagged relay"),
}
_AGAINST_VPP: _Columns = {
    "chainfold": _value("chainfold"),
    "VPP": _value("VPP"),
    "Times VPP": _ratio("VPP", "chainfold", 2),
}
_EDGES: _Columns = _AGAINST_VPP | {
    "Cycles": _pair("cycles", 1, 0),
    "p50, µs": _pair("latency p50", 1000, 1),
    "p99, µs": _pair("latency p99", 1000, 1),
    "p99.9, µs": _pair("latency p99.9", 1000, 0),
}
_TABLES: dict[str, tuple[str, _Columns]] = {
    "opening": (
        "New flows",
        _AGAINST_VPP
        | {"Opened for each packet": _value("created", 3), "Expired": _value("expired", 3)},
    ),
    "firewall": (
        "Stateful firewall",
        _AGAINST_VPP
        | {"NAT alone": _value("NAT alone"), "Times that": _ratio("chainfold", "NAT alone", 2)},
    ),
    "flood": (
        "SYN flood",
        {
            "chainfold": _value("chainfold"),
            "SYNs refused": _value("refused", 0),
            "Established packets": _value("established", 0),
            "Lost": _value("lost", 0),
        },
    ),
    "chains": ("Chain", _KNOWN),
    "new_flows": (
        "Chain",
        {
            "Known flow": _value("known"),
            "New flow": _value("chainfold"),
            "New / known": _ratio("chainfold", "known"),
            "FastClick, new flow": _value("FastClick", 0),
            "Share that opened a flow": _value("share that opened a flow", 2),
        },
    ),
    "refusals": (
        "Reason",
        {
            "Refusing none, Mpps": _value("refusing none"),
            "Refusing, Mpps": _value("refusing"),
            "Refusing / none": _ratio("refusing", "refusing none", 2),
            "Share refused": _value("share refused", 2),
        },
    ),
    "stateless": (
        "Rules",
        {
            "Floor": _value("floor"),
            "`rte_acl` loop": _value("rte_acl"),
            "chainfold": _value("chainfold"),
            "Times `rte_acl`": _ratio("rte_acl", "chainfold", 2),
        },
    ),
    "flows": (
        "Flows",
        {
            "Held": _value("flows", 0),
            "chainfold": _value("chainfold"),
            "FastClick": _value("FastClick", 0),
            "Table, bytes": _value("table bytes", 0),
        },
    ),
    "expiry": (
        "Burst time, ns",
        {name: _value(name, 0) for name in ("p50", "p99", "p99.9", "expired")},
    ),
    "cores": (
        "Mode",
        {
            "One core": _value("1"),
            "Two": _value("2"),
            "Gain": _ratio("1", "2", 2),
            "Two rewriters": _value("separate"),
            "Their gain": _ratio("1", "separate", 2),
            "Relay, one core": _value("relay1"),
            "Relay, two": _value("relay2"),
        },
    ),
    "carrier": (
        "Chain and mode",
        {
            "`napt`": _value("napt"),
            "`carrier_nat`": _value("carrier"),
            "Ratio": _ratio("carrier", "napt", 2),
        },
    ),
    "rush": (
        "Ports",
        {
            "Mappings": _value("mappings", 0),
            "Refused": _value("refused", 0),
            "Time, ms": _value("milliseconds"),
            "Millions a second": _value("millions a second"),
            "Busier core's share": _value("busier core's share", 3),
        },
    ),
    "churn": (
        "Flows opened",
        {
            "Expired": _value("expired", 0),
            "Records left": _value("records", 0),
            "Resident, MB": _value("megabytes"),
        },
    ),
    "routers": ("Routers", {"chainfold": _value("chainfold"), "FastClick": _value("FastClick", 0)}),
    "napts": ("NAPTs", {"chainfold": _value("chainfold"), "FastClick": _value("FastClick", 0)}),
    "rules": ("Rules", _KNOWN),
    "sizes": ("Frame bytes", _KNOWN),
    "bursts": ("Burst", _KNOWN),
    "compile": (
        "Rules",
        {
            "Compile, s": _value("seconds"),
            "Memory, MB": _value("megabytes", 0),
            "Rewriter ready, s": _value("load seconds", 2),
        },
    ),
}


def _table(first: str, columns: _Columns, rows: dict[str, Row]) -> Iterator[str]:
    yield f"| {' | '.join([first, *columns])} |"
    yield "|---|" + "--:|" * len(columns)
    for name, row in rows.items():
        label = name
        if name.isdigit():
            label = f"{int(name):,}"
        elif name.isidentifier() and "_" in name:
            label = f"`{name}`"
        yield f"| {' | '.join([label, *(cell(row) for cell in columns.values())])} |"
    yield ""


def _cores(gigabits: int, size: float, cost: str) -> Callable[[Row], str]:
    return lambda row: str(math.ceil(gigabits / (8 * (size + WIRE_OVERHEAD)) * row[cost]))


def _sizing(edges: dict[str, dict[str, Row]], carrier: dict[str, Row]) -> Iterator[str]:
    """Cores needed: for short frames in the costlier direction, and for IMIX in both."""
    costs = {
        name: {
            "64 B": max(edges[way][name]["chainfold"] for way in ("outbound", "inbound")),
            "IMIX": row["chainfold"],
        }
        for name, row in edges["mixed"].items()
    }
    if carrier:  # Only short frames are measured behind a switch.
        cost = carrier["edge,tagged"]["carrier"]
        costs["Carrier NAT behind a switch"] = {"64 B": cost, "IMIX": cost}
    columns = {
        f"{gigabits}G {mix}": _cores(gigabits, size, mix)
        for mix, size in (("64 B", 64), ("IMIX", IMIX_BYTES))
        for gigabits in GIGABITS
    }
    return _table("Cores (estimate)", columns, costs)


def as_markdown(results: dict[str, Any]) -> str:
    lines = [f"{results['processor']}; {results['packets checked']:,} packets checked", ""]
    for kind, rows in results.get("edges", {}).items():
        lines += [f"## edges, {kind}", "", *_table("Edge", _EDGES, rows)]
    for part, (first, columns) in _TABLES.items():
        if results.get(part):
            lines += [f"## {part}", "", *_table(first, columns, results[part])]
    if "edges" in results:
        lines += ["## sizing", "", *_sizing(results["edges"], results.get("carrier", {}))]
    return "\n".join(lines)
