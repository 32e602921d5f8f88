"""Draws the results."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullLocator, StrMethodFormatter

from benchmarks.experiments import Row

# Told apart by shape as well as by colour.
_STYLES = {
    "FastClick": ("#d55e00", "s", "FastClick"),
    "VPP": ("#cc79a7", "D", "VPP"),
    "chainfold": ("#0072b2", "o", "chainfold, software-only"),
    "tagged": ("#009e73", "^", "chainfold, tagged by the switch"),
    "floor": ("#777777", "", "receive and free"),
}
_SWEEPS = {
    "routers": "routers in the chain",
    "napts": "NAPTs in the chain",
    "rules": "firewall rules",
    "flows": "flows",
    "sizes": "frame bytes",
    "bursts": "packets in a burst",
}
_PLAIN = StrMethodFormatter("{x:,g}")


def draw(results: dict[str, Any], folder: Path) -> None:
    matplotlib.rcParams.update(
        {
            "svg.fonttype": "none",
            "svg.hashsalt": "chainfold",
            "font.size": 9,
            "axes.spines.top": False,
            "axes.spines.right": False,
        }
    )
    if "edges" in results:
        _against_vpp(results["edges"]).savefig(folder / "edges.svg", metadata={"Date": None})
    if "chains" in results:
        figure = _against("FastClick", results["chains"], 3.6)
        figure.savefig(folder / "chains.svg", metadata={"Date": None})
    if sweeps := {name: results[name] for name in _SWEEPS if name in results}:
        _sweeps(sweeps).savefig(folder / "sweeps.svg", metadata={"Date": None})


def _against_vpp(edges: dict[str, dict[str, Row]]) -> Figure:
    rows = {f"{name}: {kind}": edges[kind][name] for name in edges["outbound"] for kind in edges}
    return _against("VPP", rows, 5.4)


def _against(rival: str, chains: dict[str, Row], inches_high: float) -> Figure:
    figure = Figure((7.5, inches_high), layout="constrained")
    axes = figure.subplots()
    for place, row in enumerate(chains.values()):
        if rival in row:
            axes.hlines(place, row["chainfold"], row[rival], "#cccccc", zorder=0)
            text = f"{row[rival] / row['chainfold']:,.1f} times"
            end = max(row[rival], row["chainfold"])
            axes.annotate(text, (end, place), (8, -3), textcoords="offset points")
    for name in ("floor", "chainfold", rival):
        colour, marker, label = _STYLES[name]
        if costs := [row[name] for row in chains.values() if name in row]:
            axes.plot(costs, range(len(costs)), marker or "|", color=colour, label=label, ms=8)
    axes.set_yticks(range(len(chains)), list(chains))
    axes.invert_yaxis()
    axes.set(xscale="log", xlabel="ns for each packet on one core, input included")
    axes.margins(x=0.18)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter(_PLAIN)
    axes.xaxis.set_minor_locator(NullLocator())
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def _sweeps(sweeps: dict[str, dict[str, Row]]) -> Figure:
    figure = Figure((7.5, 0.5 + 1.9 * len(sweeps)), layout="constrained")
    grid = figure.subplots(len(sweeps), 2, squeeze=False)
    for (name, rows), (cost, latency) in zip(sweeps.items(), grid, strict=True):
        _lines(cost, name, rows, "", 1)
        _lines(latency, name, rows, " latency p50", 1000)
        cost.set_ylabel("ns for each packet")
        latency.set_ylabel("median latency, µs")
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.legend(
        lines.values(), map(str, lines), loc="outside upper center", ncols=4, frameon=False
    )
    return figure


def _lines(axes: Axes, sweep: str, rows: dict[str, Row], suffix: str, unit: int) -> None:
    for name, (colour, marker, label) in _STYLES.items():
        key = name + suffix
        if points := {int(x): row[key] / unit for x, row in rows.items() if row.get(key)}:
            axes.plot(
                list(points), list(points.values()), color=colour, marker=marker, label=label, ms=4
            )
    scale = "linear" if sweep in ("routers", "napts") else "log"
    axes.set(xscale=scale, yscale="log", xlabel=_SWEEPS[sweep])
    axes.set_xticks([int(x) for x in rows if (sweep, x) != ("sizes", "1024")])  # Too near 1,518.
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if sweep in ("rules", "flows") else _PLAIN)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.yaxis.set_major_formatter(_PLAIN)
    axes.yaxis.set_minor_locator(NullLocator())
    axes.grid(axis="y", color="#eeeeee")
