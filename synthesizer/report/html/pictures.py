"""The chain before and after, as boxes and wires. Neither picture grows past a fixed size."""

from collections import Counter
from pathlib import PurePath
from typing import Any

from chainfold.common.errors import counted
from chainfold.synthesizer.model import chain as behaviours
from chainfold.synthesizer.model.chain import Chain, Element
from chainfold.synthesizer.report.html.drawing import Box, Picture, Wire, lay_out

MOST_FUNCTIONS = 24
_MOST_LINES = 7  # In a box, under its title.
_MOST_IN_FULL = 5  # A chain with more functions than this gets shorter boxes.
_MOST_PORTS_APART = 3  # If a function has more ports than this, they share a box.
_PLUMBING = (
    behaviours.Receive | behaviours.Send | behaviours.Forward | behaviours.Discard
    | behaviours.Shift | behaviours.MarkIP | behaviours.GetAddress
)  # fmt: skip


def functions_of(chain: Chain) -> dict[str, list[Element]]:
    functions: dict[str, list[Element]] = {}
    for element in chain.elements.values():
        functions.setdefault(element.function, []).append(element)
    return functions


def before(chain: Chain) -> Picture:
    """The functions and their links, in rows by their distance from the last port."""
    functions = dict(list(functions_of(chain).items())[:MOST_FUNCTIONS])
    most = _MOST_LINES if len(functions) <= _MOST_IN_FULL else 2
    boxes = {name: _function(name, elements, most) for name, elements in functions.items()}
    for function in chain.opaque:
        if function.name in boxes:
            lines = [f"{function.name} · opaque", function.attachment]
            boxes[function.name] = Box(function.name, "port", lines)
    senders = {
        behaviours.device_name(element.name, element.behaviour.device)
        for elements in functions.values()
        for element in elements
        if isinstance(element.behaviour, behaviours.Send)
    }
    arrows = [
        (_owner(device), _owner(peer))
        for device, peer in chain.links.items()
        if device in senders and peer in chain.receivers and _owner(peer) in functions
    ]
    root, ends = list(functions)[-1], chain.ends(chain.ports)
    for name in functions:
        ports = [port for port in ends if _owner(port) == name]
        for group in [[port] for port in ports] if len(ports) <= _MOST_PORTS_APART else [ports]:
            boxes[group[0]] = _ports(group[0], group)
            if any(port in chain.entries for port in group):
                arrows.append((group[0], name))
            if any(port in chain.exits for port in group):
                arrows.append((name, group[0]))
            root = group[0] if ends[-1] in group else root
    rows = [[boxes[key] for key in row] for row in _rows(root, list(boxes), arrows)]
    return lay_out(rows, _wires(arrows))


def _owner(device: str) -> str:
    return device.partition(".")[0]


def _rows(root: str, keys: list[str], arrows: list[tuple[str, str]]) -> list[list[str]]:
    neighbours: dict[str, list[str]] = {key: [] for key in keys}
    for source, target in arrows:
        neighbours[source].append(target)
        neighbours[target].append(source)
    rows, seen = [], set()
    for start in (root, *keys):
        row = [start]
        while row := [key for key in dict.fromkeys(row) if key not in seen]:
            rows.append(row)
            seen.update(row)
            row = [other for key in row for other in neighbours[key]]
    return rows[::-1]


def _wires(arrows: list[tuple[str, str]]) -> list[Wire]:
    wires: dict[frozenset[str], Wire] = {}
    for source, target in arrows:
        wire = wires.setdefault(frozenset((source, target)), Wire(source, target))
        if wire.source != source:
            wires[frozenset((source, target))] = wire._replace(both_ways=True)
    return list(wires.values())


def _function(name: str, elements: list[Element], most_lines: int) -> Box:
    """A function's box lists the kinds of its elements, those with the longest lists first."""
    kinds: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    nouns: dict[str, str] = {}
    for element in elements:
        does = element.behaviour
        if not isinstance(does, _PLUMBING):
            kinds[element.kind] += 1
        if isinstance(does, behaviours.Branch):
            sizes[element.kind] += len(does.cases)
            nouns[element.kind] = "rule"
        elif isinstance(does, behaviours.Routes):
            sizes[element.kind] += len(does.routes)
            nouns[element.kind] = "route"
        elif isinstance(does, behaviours.Translator):
            sizes[element.kind] += sum(len(s) for s in does.specs if isinstance(s, tuple))
            nouns[element.kind] = "pattern"
    lines = [
        kind
        + (f" \N{MULTIPLICATION SIGN}{kinds[kind]:,}" if kinds[kind] > 1 else "")
        + (f": {counted(sizes[kind], nouns[kind])}" if kind in nouns else "")
        for kind in sorted(kinds, key=lambda kind: -sizes[kind])
    ]
    title = f"{name} · {PurePath(elements[-1].place.file).name}"
    return Box(name, "function", [title, *_few(lines, most_lines, " kinds of element")])


def _few(lines: list[str], most: int = _MOST_LINES, what: str = "") -> list[str]:
    if len(lines) <= most:
        return lines
    return [*lines[: most - 1], f"and {len(lines) - most + 1:,} more{what}"]


def _ports(key: str, names: list[str], title: str = "") -> Box:
    heading = [title or f"{len(names)} ports"] if title or len(names) > 1 else []
    return Box(key, "port", [*heading, *_few(names)])


def after(chain: Chain, report: dict[str, Any], state: list[str]) -> Picture:
    """The switch with its tables, and the rewriters with the `state` that they keep."""
    entries = _ports("in", [p for p in chain.entries if p not in chain.ring_ports], "in")
    wired_exits = [p for p in chain.exits if p not in chain.ring_ports]
    exits = _ports("out", wired_exits or ["nothing"], "out")
    rings = [f"ring of {function.name}" for function in chain.opaque if function.ring]
    title = counted(len(report["rewriter_ports"]) or 1, "rewriter")
    rewriter = Box("rewriter", "rewriter", [title, *_few(state + rings or ["no state"])])
    if not report["tables"]:
        wires = [Wire("in", "rewriter"), Wire("rewriter", "out")]
        return lay_out([[entries], [rewriter], [exits]], wires)
    tables = [f"{table['name']}: {table['entries']:,}" for table in report["tables"]]
    switch = Box("switch", "switch", [f"switch · {report['target']}", *_few(tables, 16)])
    last_row, wires = [exits], [Wire("in", "switch"), Wire("switch", "out")]
    if report["needs_rewriter"]:
        last_row.append(rewriter)
        wires.append(Wire("switch", "rewriter", both_ways=True))
    return lay_out([[entries], [switch], last_row], wires)
