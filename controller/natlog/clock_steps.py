"""Finds the steps of the wall clock that a log does not record, from its marks.

A running rewriter writes a mark every second. So a mark that is earlier than the one before it
shows a step back. A long gap between two marks is either a step forward or a stall, and the entries
that follow may tell which.
"""

import re
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from chainfold.controller.natlog.files import chunks

_BEAT_S = 1.0  # Between two marks.
_LATE_BEAT_S = 1.5
_SHORTEST_GAP_S = 3.0
_EVIDENCE_BYTES = 8 << 20  # How far after a gap to look for its cause.
_BEGUN = re.compile(rb'"time":"([^"]+)","event":"(?:map|block)"')
_SINCE = re.compile(rb'"since":"([^"]+)"')


class Mark(NamedTuple):
    offset: int  # Of its line, in the file.
    time: float


class Jump(NamedTuple):
    """Two marks in a row that are not a second apart. Lines between them may be by either clock."""

    before: Mark
    after: Mark
    step: float  # Seconds by which the clock was set forward. 0 if it may have been a stall.


def seconds(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def is_beat(earlier: float, later: float) -> bool:
    return _BEAT_S <= round(later - earlier, 3) <= _LATE_BEAT_S


def jumps_among(path: Path, marks: list[Mark], steps_are_logged: bool) -> list[Jump]:
    found = []
    for n in range(1, len(marks)):
        if 0 <= marks[n].time - marks[n - 1].time < _SHORTEST_GAP_S:
            continue
        around = [mark.time for mark in marks[max(0, n - 2) : n + 2]]
        # A replay's clock follows its packets, so its marks are seldom a second apart.
        beats = not steps_are_logged and any(map(is_beat, around, around[1:]))
        if jump := jump_between(path, marks[n - 1], marks[n], beats):
            found.append(jump)
    return found


def jump_between(path: Path, before: Mark, after: Mark, beats: bool) -> Jump | None:
    """The jump between two marks, if any. `beats` says that a mark was due every second."""
    # After a step the next mark is written at once, so on average half a beat has really passed.
    step = after.time - before.time - _BEAT_S / 2
    if after.time < before.time:
        return Jump(before, after, step)
    if not beats or after.time - before.time < _SHORTEST_GAP_S:
        return None

    def any_within(pattern: re.Pattern[bytes], data: bytes) -> bool:
        times = (seconds(text.decode()) for text in pattern.findall(data))
        return any(before.time + _LATE_BEAT_S < time < after.time - _LATE_BEAT_S for time in times)

    for offset, data in chunks(path, before.offset):
        if any_within(_BEGUN, data):
            return None  # Ports were handed out meanwhile, so the time did pass.
        # `since` is counted back from the clock as it is at the mapping's end.
        if any_within(_SINCE, data):
            return Jump(before, after, step)
        if offset > after.offset + _EVIDENCE_BYTES:
            break
    return Jump(before, after, 0)
