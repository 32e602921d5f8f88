"""Runs probes through a real switch, and judges what comes out and what its counters say."""

from pathlib import Path
from typing import Any

from chainfold.synthesizer.reference.expectations import Probes
from chainfold.synthesizer.reference.packet_text import packet_text
from chainfold.topologies.loaders.artefacts import Artefacts
from chainfold.topologies.replay.replay import replay
from chainfold.topologies.replay.schedule import Input

FORMAT = 1


def run_probes(artefacts: Artefacts, probes: Probes, folder: Path) -> dict[str, Any]:
    """Call it inside `run_isolated`. Each case starts once the flows of the one before have expired."""
    ports, inputs, ends = artefacts.ports, list[Input](), []
    for case in probes.cases:
        start = inputs[-1].time + probes.apart if inputs else 0
        inputs += [
            Input(start + n / 4, ports.index(p), frame) for n, (p, frame) in enumerate(case.packets)
        ]
        ends.append(inputs[-1].time)
    result = replay(artefacts, inputs, folder, entry_counters=True)
    outputs: dict[float, list[tuple[str, bytes]]] = {}
    for port, records in zip(ports, result.outputs, strict=True):
        for time, frame in records:
            outputs.setdefault(time, []).append((port, frame))
    failures = [
        {
            "probe": number,
            "purpose": case.purpose,
            "sent": f"into {case.packets[-1][0]}, {packet_text(case.packets[-1][1])}",
            "expected": [
                f"out of {e.port}, {packet_text(e.frame)}" for e in (case.outcomes or [[]])[0]
            ],
            "seen": [
                f"out of {port}, {packet_text(frame)}" for port, frame in outputs.get(end, [])
            ],
        }
        for number, (case, end) in enumerate(zip(probes.cases, ends, strict=True))
        if not case.accepts(outputs.get(end, []))
    ]
    counts = dict(enumerate(result.entries or [], 1))
    missed = [line for line in probes.lines if counts.get(line, 0) == 0]
    return {
        "format": FORMAT,
        "passed": not failures and not missed,
        "probes": len(probes.cases),
        "failures": failures,
        "entries": sum(count is not None for count in counts.values()),
        "hit": sum(bool(count) for count in counts.values()),
        "missed_lines": missed,
    }


def result_lines(found: dict[str, Any]) -> list[str]:
    failures, missed = found["failures"], found["missed_lines"]
    lines = [
        f"{found['probes'] - len(failures):,} of {found['probes']:,} probes gave what the chain says",
        f"{found['hit']:,} of {found['entries']:,} entries were hit, by the switch's counters",
    ]
    for failure in failures[:10]:
        lines.append(f"probe {failure['probe']}, for {failure['purpose']}: {failure['sent']}")
        lines += [
            f"  {word}: {'; '.join(failure[word]) or 'nothing'}" for word in ("expected", "seen")
        ]
    if missed:
        lines.append(
            f"{len(missed):,} reachable entries were not, such as line {', '.join(map(str, missed[:10]))}"
        )
    return lines
