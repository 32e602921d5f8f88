"""Cuts a replay's input into batches, each of which is drained before the next goes in."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from chainfold.controller.rewriter.client import TICKS_PER_SECOND, Counters
from chainfold.synthesizer.ir.plan import Invoke, Lookup, Plan, reachable
from chainfold.synthesizer.model.fields import DPORT, DST, PROTO, SPORT, SRC, Field
from chainfold.synthesizer.reference.frames import header_end
from chainfold.topologies.replay.captures import Record


class Input(NamedTuple):
    time: float
    port: int
    frame: bytes


class Batch(NamedTuple):
    port: int
    ticks: int  # The rewriters' clock. It never runs backwards.
    time: float  # Of the last frame. What comes out is stamped with it.
    frames: list[bytes]


class Replayed(NamedTuple):
    outputs: list[list[Record]]  # By port.
    counters: list[Counters]  # By rewriter.
    entries: list[int | None] | None = None  # Packets by line of the switch's file, if counted.


def ordering_key_for(plan: Plan) -> Callable[[bytes], bytes]:
    """Returns a function that is equal for any two frames whose order may change their treatment."""
    found = reachable(plan.segments, plan.entries.values())
    making = [node for node in found if isinstance(node, Lookup) and node.create]
    mappings = [mapping for lookup in making for mapping, _ in lookup.hits]
    in_turn = any(hop.pattern.order == "sequential" for m in mappings for hop in m.hops)
    in_turn |= any(isinstance(node, Invoke) and node.action.state for node in found)
    if in_turn or any(len(lookup.hits) > 1 for lookup in making):
        return lambda _: b""
    # Otherwise two flows meet only if they want the same reply key.
    lost = {field for m in mappings for field in m.written if field is not SPORT or not m.allocates}
    return lambda frame: b"".join(v for field, v in _tuple_of(frame).items() if field not in lost)


def _tuple_of(frame: bytes) -> dict[Field, bytes]:
    at = header_end(frame)
    ports = {SPORT: frame[at : at + 2], DPORT: frame[at + 2 : at + 4]}
    return {PROTO: frame[23:24], SRC: frame[26:30], DST: frame[30:34], **ports}


def batches(
    inputs: Sequence[Input],
    most_frames: int,
    most_bytes: int,
    ordering_key: Callable[[bytes], bytes] | None = None,
) -> Iterator[Batch]:
    """A batch has one port and one tick, at least one frame, and no two flows with one `ordering_key`."""
    frames: list[bytes] = []
    flows: dict[bytes, object] = {}
    size = port = ticks = 0
    latest = 0.0
    for item in inputs:
        now = max(ticks, int(item.time * TICKS_PER_SECOND))
        full = len(frames) == most_frames or size + len(item.frame) > most_bytes
        key, flow = (
            (ordering_key(item.frame), _tuple_of(item.frame)) if ordering_key else (b"", None)
        )
        if frames and (full or flows.get(key, flow) != flow or (item.port, now) != (port, ticks)):
            yield Batch(port, ticks, latest, frames)
            frames, flows, size = [], {}, 0
        flows[key] = flow
        frames.append(item.frame)
        size, port, ticks, latest = size + len(item.frame), item.port, now, max(latest, item.time)
    if frames:
        yield Batch(port, ticks, latest, frames)
