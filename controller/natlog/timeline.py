"""Puts one run's log on a steady time, whatever steps its wall clock took.

Steady time is what the clock would have shown had it never been stepped. A `Clock` is the stretch
between two steps. On it, the log's written time is the steady time plus that clock's `shift`.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from chainfold.controller.natlog.clock_steps import seconds
from chainfold.controller.natlog.question import Question, Stretch, time_text
from chainfold.controller.natlog.reader import LogEntry, Part, Run


class Clock(NamedTuple):
    shift: float
    start: float  # In steady time, as `end` is.
    end: float

    def show(self, start: float, end: float) -> Stretch | None:
        """The part of a steady stretch that is on this clock, as this clock showed it."""
        start, end = max(start, self.start), min(end, self.end)
        return (start + self.shift, end + self.shift) if start <= end else None


class Span(NamedTuple):
    """A file, and the steady time for which its log is complete."""

    part: Part
    shift: float  # Of the clock that its first line is by.
    start: float
    end: float
    whole: bool  # No earlier file, which might have begun a mapping, is missing or cut short.
    continued: bool  # The next file follows it with nothing missing.


class Timeline:
    def __init__(self, run: Run) -> None:
        self.run = run.parts[0].run
        self.spans: list[Span] = []
        self.silences: list[Stretch] = []  # Gaps in the marks that may be steps forward.
        self.clocks = [Clock(run.parts[0].stepped or 0, -math.inf, math.inf)]
        for earlier, part in zip([None, *run.parts], run.parts, strict=False):
            self._add(part, follows=bool(earlier and earlier.leads_to(part)))
        self.start, self.end = self.spans[0].start, self.spans[-1].end

    def _add(self, part: Part, follows: bool) -> None:
        if self.spans and (step := (part.stepped or 0) - (self.spans[-1].part.stepped or 0)):
            self._step(part.start - self.clocks[-1].shift - step, step)
        shift = self.clocks[-1].shift
        for jump in part.jumps:
            before, after = (m.time - self.clocks[-1].shift for m in (jump.before, jump.after))
            if jump.step:
                self._step(after - jump.step, jump.step)
            else:
                self.silences.append((before, after))
            if not jump.after.offset:  # It lies between this file and the one before.
                shift = self.clocks[-1].shift
        start, end = part.start - shift, part.marked - self.clocks[-1].shift
        if follows:
            self.spans[-1] = self.spans[-1]._replace(end=start, continued=True)
        whole = follows and self.spans[-1].whole if self.spans else part.number == 0
        self.spans.append(Span(part, shift, start, end, whole, continued=False))

    def _step(self, at: float, size: float) -> None:
        last = self.clocks.pop()
        self.clocks += [last._replace(end=at), Clock(last.shift + size, at, math.inf)]

    def meets(self, question: Question) -> bool:
        """Whether the run lasts into the question's time, by any of its clocks."""
        return any(question.meets(self.start + c.shift, self.end + c.shift) for c in self.clocks)

    def as_written(self, start: float, end: float) -> Iterator[tuple[Clock, Stretch]]:
        """A steady stretch as the log gives it, in a piece for each clock."""
        return ((clock, shown) for clock in self.clocks if (shown := clock.show(start, end)))

    def steady_times(self, written: float) -> list[float]:
        """The steady times at which the clock showed `written`. If it never did, when each clock
        would have."""
        times = [(clock, written - clock.shift) for clock in self.clocks]
        shown = [time for clock, time in times if clock.start <= time <= clock.end]
        return shown or [time for _, time in times]

    def clocks_showing(self, question: Question) -> list[Clock]:
        """The clocks that showed the question's time: several after a step back, none if it was skipped."""
        return [c for c, shown in self.as_written(self.start, self.end) if question.meets(*shown)]

    def other_readings(self, question: Question) -> list[Clock]:
        """How the log reads if its clock was wrong when it was written.

        A step is meant to correct the clock, so all that came before is also read by the last one.
        Around a time that was skipped, what came after is also read by the clock before the step.
        """
        last = self.clocks[-1]
        readings = [Clock(last.shift, -math.inf, last.start)] if len(self.clocks) > 1 else []
        for before, after in pairwise(self.clocks):
            if _skips(before, after, question):
                readings.append(Clock(before.shift, after.start, math.inf))
        return readings

    def explain(self, question: Question) -> Iterator[str]:
        """A sentence for each step that skipped or repeated the question's time."""
        for before, after in pairwise(self.clocks):
            old, new = after.start + before.shift, after.start + after.shift
            step = f"a rewriter's clock was stepped from {time_text(old)} to {time_text(new)}"
            if _skips(before, after, question):
                yield f"{step}, which skipped that time"
            elif new < old and question.meets(new, old):
                yield f"{step}, so that time may have come twice"
        for silence in self.silences:
            for _, (start, end) in self.as_written(*silence):
                if question.meets(start, end):
                    yield (
                        f"a log has no mark from {time_text(start)} to {time_text(end)}, "
                        "so its clock may have skipped that time"
                    )

    def last_step(self) -> str:
        before, after = self.clocks[-2:]
        at = time_text(after.start + after.shift)
        return f"a rewriter's clock was stepped by {after.shift - before.shift:+.1f} s at {at}"


def _skips(before: Clock, after: Clock, question: Question) -> bool:
    old, new = after.start + before.shift, after.start + after.shift
    return old < new and question.meets(old, new)


def steady_times_of(entry: LogEntry, offset: int, span: Span) -> Stretch:
    """The entry's start and its end in steady time. Both are its `time` unless it has a `since`."""
    time, shift = seconds(entry.time), span.shift
    for before, after, step in span.part.jumps:
        is_nearer = abs(time - after.time) < abs(time - before.time)
        if after.offset and (offset > after.offset or (offset > before.offset and is_nearer)):
            shift += step

    def steady(text: str, stepped_ms: int | None) -> float:
        """An entry gives its own sum of the clock's steps if that is not its file's."""
        own = 0 if stepped_ms is None else stepped_ms / 1000 - (span.part.stepped or 0)
        return seconds(text) - shift - own

    end = steady(entry.time, entry.stepped)
    return steady(entry.since, entry.since_stepped) if entry.since else end, end
