"""Finds packets that hit each entry of a switch, and that lie on both sides of each range's edges."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from chainfold.common.errors import Place
from chainfold.synthesizer.verify.compare.witness import Packets, Witness, frame_of
from chainfold.synthesizer.verify.machines.rack import SHARDS
from chainfold.synthesizer.verify.machines.switch import Done, TableEntry
from chainfold.synthesizer.verify.proof import Proof
from chainfold.synthesizer.verify.readers.program_file import Lookup
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.flows import Trail
from chainfold.synthesizer.verify.symbolic.frame import Frame, arriving
from chainfold.synthesizer.verify.symbolic.space import Set, Space, Values
from chainfold.synthesizer.verify.symbolic.variables import Var

_RANGED = (v.SPORT, v.DPORT, v.TTL, v.LENGTH)
_MOST_INTERVALS = 8  # A match with more is a mask, such as a shard's, and not ranges.
_PORT_KEYS = ("tcp_src", "tcp_dst", "udp_src", "udp_dst", "sport", "dport")
_MOST_FRAGMENTED = 16  # Probes that are also sent as fragments.
_SHORTEST_SENT = 20  # Linux carries no frame that ends within a tag.


class Probe(NamedTuple):
    packets: Packets  # The last is the probe. The others open the flows that it needs.
    purpose: str
    deviates: bool = False  # A deviation covers it, so the chain does not decide its fate.


def _first_hits(space: Space, frames: Set, matches: Sequence[Set]) -> Iterator[tuple[int, Set]]:
    """For each match, those of `frames` that no earlier one takes. By halves, so it is not quadratic."""
    levels = [list(matches)]
    while len(levels[-1]) > 1:
        levels.append([space.union(levels[-1][n : n + 2]) for n in range(0, len(levels[-1]), 2)])
    waiting = [(len(levels) - 1, 0, frames)] if matches else []
    while waiting:
        level, n, offered = waiting.pop()
        if n < len(levels[level]) and (taken := offered & levels[level][n]).satisfiable():
            if level:
                left_over = taken & ~levels[level - 1][2 * n]
                waiting += [(level - 1, 2 * n + 1, left_over), (level - 1, 2 * n, taken)]
            else:
                yield n, taken


class Prober:
    def __init__(self, proof: Proof, ports: Sequence[str]) -> None:
        assert proof.rack.switch
        self._rack, self._switch, self._search = proof.rack, proof.rack.switch, proof.search
        self._space, self._ports = proof.rack.space, ports
        self._witness = Witness(self._space)
        self._edges: dict[tuple[Var, Set], list[tuple[int, int]]] = {}
        self._fragmented = 0
        self.hit: set[Place] = set()
        self.probes: dict[Hashable, Probe] = {}
        lookups = (node for node in self._rack.program.nodes if isinstance(node, Lookup))
        self._turns = max((len(node.hits) for node in lookups if node.create), default=1)

    def run(self) -> "Prober":
        """Use ordinary packets where they will do, and those of a deviation only where nothing else
        does."""
        space, witness = self._space, self._witness
        sendable = witness.possible & space[v.LENGTH].between(_SHORTEST_SENT, 9018)
        for pool, deviates in (witness.ordinary, False), (sendable, False), (sendable, True):
            for port in self._ports:
                for frame, frames in arriving(space):
                    apart = self._rack.deviating(frame)
                    chosen = frames & pool & (apart if deviates else ~apart)
                    self._enter(port, frame, chosen, deviates)
        for (port, server), (frame, frames, trail) in self._search.exits.items():
            starts = self._rack.returning(server, self._ports.index(port), frame)
            self._come_back(starts, frames, trail)
        for asking, frames, trail in self._search.steered:
            field = space[asking.lookup.shard] if asking.lookup.shard else space.word(0, 16)
            for shard in range(SHARDS):
                starts = self._rack.steering(asking.steered_by, shard, Frame(True))
                self._come_back(starts, frames & field.masked(shard, SHARDS - 1), trail)
        return self

    def _add(self, packets: Packets, purpose: str, deviates: bool = False) -> None:
        """A round robin's turn is unknown, so a probe that needs a flow is sent once for each turn."""
        for turn in range(self._turns if len(packets) > 1 else 1):
            self.probes.setdefault((*packets, turn), Probe(packets, purpose, deviates))

    def _come_back(self, starts: Any, frames: Set, trail: Trail) -> None:
        """Add a probe for the entries that frames from a rewriter meet."""
        if frames.satisfiable():
            usual = self._space.exactly(self._space.pick(self._witness.ordinary, {}))
            met = (entry.place for entry in self._switch.follow(starts, usual))
            places = [place for place in met if place not in self.hit]
            if places and (example := self._witness.example(frames, trail)):
                self.hit.update(places)
                self._add(example.packets, f"line {places[-1].line}")

    def _enter(self, port: str, frame: Frame, frames: Set, deviates: bool) -> None:
        switch, space = self._switch, self._space
        waiting = {state: [part & frames] for state, part in self._rack.starts(port, frame, frames)}
        while waiting:
            state = min(waiting, key=lambda state: state[0])
            reach = space.union(waiting.pop(state))
            if any(entry.place not in self.hit for entry in switch.entries_of(state)):
                matches = list(switch.matches(state))
                for n, hitting in _first_hits(space, reach, [match for _, match in matches]):
                    if matches[n][0].place not in self.hit:
                        self._aim(port, *matches[n], hitting, deviates)
            for onward, part in switch.branches(state):
                if not isinstance(onward, Done) and (both := reach & part).satisfiable():
                    waiting.setdefault(onward, []).append(both)

    def _aim(
        self, port: str, entry: TableEntry[Any], match: Set, hitting: Set, deviates: bool
    ) -> None:
        if not (values := self._witness.pick(hitting)):
            return
        self.hit.add(entry.place)
        self._add([(port, frame_of(values))], f"line {entry.place.line}", deviates)
        if values[v.PROTO] in (v.TCP, v.UDP) and values[v.DEPTH] >= v.FIRST + 24 and not deviates:
            self._add_fragments(port, entry, values)
        own = match & self._space.exactly({var: values[var] for var in (v.DEPTH, v.PROTO)})
        for var in _RANGED if values[v.DEPTH] and not deviates else ():
            for inside, outside in self._edges_of(var, self._space.keep(own, [var])):
                near = self._witness.pick(hitting & self._space[var].equals(inside)) or values
                for value in inside, outside:
                    if frame := self._with(near, var, value):
                        self._add([(port, frame)], f"line {entry.place.line} at {var} {value}")

    def _add_fragments(self, port: str, entry: TableEntry[Any], values: Values) -> None:
        """Fragments show whether a switch treats ports that it does not read as the tables expect."""
        reads_port = any(key.name in _PORT_KEYS and key.low for key in entry.keys)
        if not reads_port or self._fragmented >= _MOST_FRAGMENTED:
            return
        self._fragmented += 1
        # 18 bytes are too few for a switch to read TCP, but enough for a NAT to translate it.
        for name, size, offset in ("first", 24, 0), ("short first", 18, 0), ("later", 24, 3):
            total = 4 * values[v.IHL] + size
            depth = v.LATER if offset else v.FIRST + size
            shape = {v.MORE: 1, v.OFFSET: offset, v.DEPTH: depth}
            frame = frame_of(values | shape | {v.TOTAL: total, v.LENGTH: v.SHORTEST + total})
            self._add([(port, frame)], f"line {entry.place.line} as a {name} fragment")

    def _with(self, values: Values, var: Var, value: int) -> bytes | None:
        if var is not v.LENGTH:
            return frame_of(values | {var: value})
        grown = value - values[v.LENGTH]
        resized = values | {field: values[field] + grown for field in (v.LENGTH, v.TOTAL, v.DEPTH)}
        is_possible = 60 <= value <= v.LONGEST and values[v.DEPTH] >= v.FIRST
        return frame_of(resized) if is_possible else None

    def _edges_of(self, var: Var, values: Set) -> list[tuple[int, int]]:
        """Each last value of a range, with the one beyond it."""
        if (var, values) not in self._edges:
            space, found, left = self._space, list[tuple[int, int]](), values
            while left.satisfiable() and len(found) <= _MOST_INTERVALS:
                low = space.pick(left, {var: 0})[var]
                gaps = ~values & space[var].between(low)
                high = space.pick(gaps, {var: 0})[var] - 1 if gaps.satisfiable() else var.full
                found.append((low, high))
                left &= ~space[var].between(0, high)
            ranges = [(low, high) for low, high in found if low < high and not left.satisfiable()]
            pairs = [pair for low, high in ranges for pair in ((low, low - 1), (high, high + 1))]
            self._edges[var, values] = [pair for pair in pairs if 0 <= pair[1] <= var.full]
        return self._edges[var, values]
