"""Judges what came out of a chain by the interpreter, allowing for the choices that it leaves open."""

import pickle
from dataclasses import replace
from typing import NamedTuple

from chainfold.synthesizer.model.conntrack import Track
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
        self._nats = {}  # The carrier NATs, by name.
        self._tracks = any(isinstance(e.behaviour, Track) for e in chain.elements.values())

    def explains(self, episode):
        self._steps, self._tried = 0, set()
        return self._explains(episode, {}, b"")

    def _explains(self, episode, entries, others):
        """`others` is the state beside the flows' entries, as `_saved` gives it."""
        if not episode:
            return True
        state = len(episode), frozenset(entries.items()), others
        if state in self._tried:
            return False
        self._tried.add(state)
        states = self._after(episode, entries, others)
        return any(self._explains(episode[1:], *after) for after in states)

    def _saved(self, run):
        """Only a chain with a stateful firewall has episodes in which this state matters."""
        if not self._tracks:
            return b""
        self._nats |= {nat.name: nat for nat in run.carriers}
        carriers = {n.name: replace(own, nat=None, choose=None) for n, own in run.carriers.items()}
        return pickle.dumps((run.connections, run.datagrams, carriers))

    def _restore(self, run, saved):
        run.connections, run.datagrams, carriers = pickle.loads(saved)
        for name, own in carriers.items():
            run.carriers[self._nats[name]] = replace(own, nat=self._nats[name], choose=run.choose)

    def _after(self, episode, before, others):
        """Each state of the tables in which the first exchange may end."""
        wanted, seen = _comparable(episode[0].outputs), _ports_in(episode)
        if self._tracks:  # A carrier NAT chooses a fragment's identification too.
            seen += [frames.number(f, 18, 2) for each in episode for _, f in each.outputs]
        for run, produced in self._runs(before, others, episode[0], seen):
            # Click copies for ever in an endless loop. A rewriter gives up at last.
            alike = set if run.endless else list
            if alike(_comparable(produced)) != alike(wanted) and not (run.may_drop and not wanted):
                continue
            after = self._saved(run)
            if not wanted and not self._as_click:
                # A packet that is dropped need not create state, in the rewriters nearest its end.
                yield before, after
                new = [item for item in run.entries.items() if before.get(item[0]) != item[1]]
                if len(run.entries) == len(before) + len(new):
                    yield from ((before | dict(new[:n]), after) for n in range(2, len(new), 2))
            yield run.entries, after

    def _runs(self, before, others, exchange, seen):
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
            if others:
                self._restore(run, others)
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
