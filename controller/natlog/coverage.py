"""For which times one run's log speaks for a port: where its silence proves that nobody had it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from chainfold.controller.natlog.holders import nats_with, owns_port, shards_of
from chainfold.controller.natlog.question import Question, Stretch
from chainfold.controller.natlog.reader import Part
from chainfold.controller.natlog.timeline import Clock, Timeline


class Fence(NamedTuple):
    """Steady time in which a rewriter believed that it had a shard that a failover had taken."""

    start: float
    end: float
    is_dated: bool  # False without the new owner's log: it began at some time after `start`.


class Cover(NamedTuple):
    """A stretch of written time in which a rewriter owned the port, and logged."""

    timeline: Timeline
    clock: Clock
    start: float
    end: float
    flaw: str  # Why its silence proves nothing after all, or empty.


def fences_of(timeline: Timeline, others: Sequence[Timeline], question: Question) -> list[Fence]:
    def has_shard(part: Part) -> bool:
        return any(part.shards >> shard & 1 for shard in shards_of(part, question))

    fences = []
    epochs = [list(own) for _, own in groupby(timeline.spans, key=lambda span: span.part.epoch)]
    for spans, later in zip(epochs, [*epochs[1:], None], strict=True):
        epoch, end = spans[0].part.epoch, later[0].start if later else math.inf
        if not epoch or not has_shard(spans[-1].part) or (later and has_shard(later[0].part)):
            continue
        parts = (span.part for other in others if other is not timeline for span in other.spans)
        takeovers = []
        for part in (part for part in parts if part.epoch > epoch and has_shard(part)):
            # Where a step leaves it in doubt, the latest time disregards the least.
            time = max(timeline.steady_times(part.start))
            if part.boot and part.boot == spans[0].part.boot:
                # On one server, uptime shows a step that fell between the two runs.
                time = max(time, spans[0].start + part.uptime - spans[0].part.uptime)
            if spans[0].start <= time < end:
                takeovers.append(time)
        if takeovers:
            fences.append(Fence(min(takeovers), end, is_dated=True))
        elif later and spans[-1].continued and nats_with(later[0].part, question):
            fences.append(Fence(spans[0].start, end, is_dated=False))
    return fences


def covers_of(timeline: Timeline, fences: Sequence[Fence], question: Question) -> Iterator[Cover]:
    had_address = False
    for span in timeline.spans:
        had_address = had_address or bool(nats_with(span.part, question))
        end, flaw = span.end, ""
        if not any(question.meets(*shown) for _, shown in timeline.as_written(span.start, end)):
            continue
        # A rewriter also knows that an address which it once had is no longer in the pool.
        given_up = had_address and not nats_with(span.part, question)
        if not (owns_port(span.part, question) or given_up):
            continue
        for fence in (fence for fence in fences if span.start < fence.end):
            if fence.is_dated:
                end = min(end, fence.start)
            elif fence.start <= span.start:
                flaw = "the log of the rewriter that took that port over in a failover is missing"
        if not span.whole:
            flaw = "earlier files of that rewriter's log are missing"
        for stretch in _without((span.start, end), timeline.silences):
            for clock, shown in timeline.as_written(*stretch):
                yield Cover(timeline, clock, *shown, flaw)


def _without(stretch: Stretch, holes: Sequence[Stretch]) -> Iterator[Stretch]:
    start, end = stretch
    for hole_start, hole_end in holes:
        if start <= hole_start < end:
            yield start, hole_start
            start = hole_end
    if start <= end:
        yield start, end


def fills(stretches: Iterable[Stretch], window: Stretch) -> bool:
    """Whether the stretches leave no part of the window out."""
    reached, last = window
    for start, end in sorted(stretches):
        if start <= reached <= end:
            if end >= last:
                return True
            reached = end
    return False
