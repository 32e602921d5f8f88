"""Sends recorded frames through the real rewriter and switch, repeatably and without loss."""

import asyncio
import heapq
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from chainfold.synthesizer.driver import Compiled
from chainfold.topologies.captures import Record
from chainfold.topologies.replay_software import replay_in_software
from chainfold.topologies.replay_switch import replay_on_switch
from chainfold.topologies.schedule import Input, Replayed

STATS_FORMAT = 1


def merged(captures: Sequence[tuple[int, Sequence[Record]]]) -> list[Input]:
    """By timestamp. Each capture keeps its own order, and ties go to the earlier capture."""
    each = ([Input(time, port, frame) for time, frame in records] for port, records in captures)
    return list(heapq.merge(*each, key=lambda item: item.time))


def replay(compiled: Compiled, inputs: Sequence[Input], folder: Path) -> Replayed:
    """For a target with a switch, call it inside `run_isolated`.

    Frames go in many at a time. But one that is steered from core to core may be overtaken, which
    could change the port that a flow gets; if that happens, the replay is run again frame by frame.
    """
    for singly in (False, True):
        place = folder / f"run{singly:d}"
        place.mkdir()
        if compiled.options.target == "software":
            result = asyncio.run(replay_in_software(compiled, inputs, place, singly))
        else:
            result = asyncio.run(replay_on_switch(compiled, inputs, place, singly))
        if not any(c["steered"] or c["handed_out"] > c["passed_on"] for c in result.counters):
            break
    return result


def statistics(compiled: Compiled, inputs: Sequence[Input], result: Replayed) -> dict[str, Any]:
    ports = compiled.plan.ports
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
    }
