"""Judges what came out of a chain by the interpreter, allowing for the choices that it leaves open."""

from typing import NamedTuple

from chainfold.synthesizer.model.runtime import Contents
from chainfold.synthesizer.reference import frames
from support import packets
from support.allowed import Run

MOST_STEPS = 40_000  # Elements passed, in all the runs for one episode.
# Stand for a port that the outputs do not show: one on each side of every test that chains draw.
UNSEEN_PORTS = (50001, 50002, 1792, 1795, 2500, 4001)


class Exchange(NamedTuple):
    port: str
    frame: bytes
    outputs: list[tuple[str, bytes]]
    contents: Contents = Contents()  # Of the run-time tables, at the time.

    def __str__(self):
        said = [f"{port} {frame.hex()}" for port, frame in [(self.port, self.frame), *self.outputs]]
        return " -> ".join(said) + f" given {self.contents}" * (self.contents != Contents())


class UndecidedError(Exception):
    """There are too many choices to try."""


def _comparable(outputs):
    return sorted((port, packets.canonical(_unnumbered(frame))) for port, frame in outputs)


def _unnumbered(frame):
    """A router gives the ICMP errors that it makes any identification. No test's own has such a TTL."""
    if (
        len(frame) < 34
        or frame[12:14] != b"\x08\x00"
        or frame[23] != packets.ICMP
        or frame[22] < 190
    ):
        return frame
    return frame[:18] + bytes(2) + frame[20:24] + bytes(2) + frame[26:]


class Oracle:
    """Searches for choices of ports and back ends that explain an episode, from empty tables."""

    def __init__(self, chain, as_click=False):
        self._chain = chain
        self._as_click = as_click

    def explains(self, episode):
        self._steps, self._tried = 0, set()
        return self._explains(episode, {})

    def _explains(self, episode, entries):
        if not episode:
            return True
        state = len(episode), frozenset(entries.items())
        if state in self._tried:
            return False
        self._tried.add(state)
        return any(self._explains(episode[1:], after) for after in self._after(episode, entries))

    def _after(self, episode, before):
        """Each state of the tables in which the first exchange may end."""
        wanted = _comparable(episode[0].outputs)
        for run, produced in self._runs(before, episode[0], _ports_in(episode)):
            # Click copies for ever in an endless loop. A rewriter gives up at last.
            alike = set if run.endless else list
            if alike(_comparable(produced)) != alike(wanted) and not (run.may_drop and not wanted):
                continue
            if not wanted and not self._as_click:
                # A packet that is dropped need not create state, in the rewriters nearest its end.
                yield before
                new = [item for item in run.entries.items() if before.get(item[0]) != item[1]]
                if len(run.entries) == len(before) + len(new):
                    yield from (before | dict(new[:count]) for count in range(2, len(new), 2))
            yield run.entries

    def _runs(self, before, exchange, seen):
        """One run for each combination of choices, the likeliest first."""
        waiting = [()]
        for path in waiting:
            made = []

            def choose(options, own, path=path, made=made):
                if own is not None:
                    likely = dict.fromkeys([own, *seen, *UNSEEN_PORTS])
                    options = [p for p in likely if p in options] or options[:1]
                if len(made) >= len(path) and len(waiting) < MOST_STEPS:
                    waiting.extend((*made, n) for n in range(1, len(options)))
                made.append(path[len(made)] if len(made) < len(path) else 0)
                return options[made[-1]]

            run = Run(self._chain, choose, dict(before), self._as_click)
            run.contents, run.memory.presumes = exchange.contents, True
            produced = run.send(exchange.port, exchange.frame)
            self._steps += run.steps + len(run.entries)
            if self._steps > MOST_STEPS:
                raise UndecidedError
            if not (run.awaited and produced):
                yield run, produced


def _ports_in(episode):
    """With those that may be a ping's identifier, which a NAPT takes from its ports."""
    sent = [frame for exchange in episode for _, frame in exchange.outputs if len(frame) > 14]
    places = [(frame, n) for frame in sent for n in (0, 2)]
    places += [(frame, 4) for frame in sent if frames.number(frame, 23, 1) == packets.ICMP]
    return [frames.number(frame, packets.transport_at(frame) + n, 2) for frame, n in places]
