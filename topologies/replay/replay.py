"""Sends recorded frames through the real rewriter and switch, repeatably and without loss."""

import asyncio
import heapq
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from chainfold.controller.natlog.reader import read_runs
from chainfold.controller.rewriter.client import TICKS_PER_SECOND
from chainfold.controller.rewriter.holddown_logs import holddown_ports
from chainfold.synthesizer.driver import Compiled
from chainfold.synthesizer.model.opaque import Opaque
from chainfold.topologies.loaders.artefacts import Artefacts
from chainfold.topologies.replay.captures import Record
from chainfold.topologies.replay.schedule import Input, Replayed
from chainfold.topologies.replay.software import replay_in_software
from chainfold.topologies.replay.switch import replay_on_switch
from chainfold.topologies.runtime.rewriters import LOGS, Start

STATS_FORMAT = 1


def merged(captures: Sequence[tuple[int, Sequence[Record]]]) -> list[Input]:
    """By timestamp. Each capture keeps its own order, and ties go to the earlier capture."""
    each = ([Input(time, port, frame) for time, frame in records] for port, records in captures)
    return list(heapq.merge(*each, key=lambda item: item.time))


def replay(
    source: Compiled | Artefacts,
    inputs: Sequence[Input],
    folder: Path,
    entry_counters: bool = False,
    logs: Path | None = None,
    workers: Sequence[Opaque] = (),
) -> Replayed:
    """Replays `inputs`. For a target with a switch, call it inside `run_isolated`.

    `entry_counters` are by line of a switch's file, so they need `Artefacts`.

    With `logs`, the rewriters start as if after those that logged there, and their own logs join them.

    Frames go in many at a time. But one that is steered from core to core may be overtaken, which
    could change the port that a flow gets; if that happens, the replay is run again frame by frame.
    """
    first = inputs[0].time if inputs else 0
    start = Start(
        int(first * TICKS_PER_SECOND),
        holddown_ports(read_runs([logs] if logs else []), first),
        workers=workers,
    )
    for singly in (False, True):
        place = folder / f"run{singly:d}"
        place.mkdir()
        if source.options.target == "software":
            result = asyncio.run(replay_in_software(source, inputs, place, singly, start))
        else:
            result = asyncio.run(
                replay_on_switch(source, inputs, place, singly, entry_counters, start)
            )
        if not any(c["steered"] or c["handed_out"] > c["passed_on"] for c in result.counters):
            break
    if logs:
        shutil.copytree(place / LOGS, logs, dirs_exist_ok=True)
    return result


def statistics(
    source: Compiled | Artefacts, inputs: Sequence[Input], result: Replayed
) -> dict[str, Any]:
    ports = source.plan.ports if isinstance(source, Compiled) else source.ports
    return {
        "format": STATS_FORMAT,
        "input": len(inputs),
        "output": {name: len(records) for name, records in zip(ports, result.outputs, strict=True)},
        "rewriters": [
            {
                "packets": c["received"] + c["handed_in"] - c["passed_on"],
                "sent": sum(c["sent"]),
                "steered": c["steered"] + c["handed_out"] - c["passed_on"],
                "flows": c["flows"],
                "drops": {reason: count for reason, count in c["drops"].items() if count},
            }
            for c in result.counters
        ],
        **({} if result.entries is None else {"entries": result.entries}),
    }
