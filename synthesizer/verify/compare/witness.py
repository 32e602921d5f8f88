"""Turns a set of symbolic frames into real packets that lead to it."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from chainfold.synthesizer.reference import frames as real
from chainfold.synthesizer.verify.compare.contents import Member, Needs, Routed, members_in
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.flows import KEY, Flows, Trail
from chainfold.synthesizer.verify.symbolic.frame import IP_END, Frame, by_kind, read
from chainfold.synthesizer.verify.symbolic.space import Set, Space, Values
from chainfold.synthesizer.verify.symbolic.variables import Var

Packets = list[tuple[str, bytes]]  # Each with the port that it enters by.

_MOST_NESTED = 8  # Flows whose first packet needs another flow.
_ORDINARY = 15  # The first so many of `_preferences` are about a frame's shape.
_LIKED = {
    v.ETH_DST: 0x02000000AA01, v.ETH_SRC: 0x02000000AA02, v.ETH_TYPE: v.IPV4, v.VERSION: 4, v.IHL: 5,
    v.ID: 1, v.TTL: 64, v.PROTO: v.TCP, v.SRC: 0x0A000005, v.DST: 0xC6336407, v.SPORT: 1234,
    v.DPORT: 443, v.TCP_FLAGS: 2, v.LENGTH: 78, v.TOTAL: 64, v.DEPTH: 46, v.SUMS: 1, v.CHOSEN: 1234,
    v.BLIND: 1, v.ROUTED: 0xC00002FE,
}  # fmt: skip


class Example(NamedTuple):
    packets: Packets  # The last is the example. The others open the flows that it needs.
    entered: Values
    last: Values  # The example as it is at the end of its trail.
    start: object  # The position of the compiled files that `last` describes.
    # The carrier NAT mappings that the example needs, each as the packet before and after it.
    # No earlier packet could make them, since the NAT picks its ports at random.
    mapped: tuple[tuple[Values, Values], ...] = ()
    needs: Needs = ()  # What the run-time tables must hold for all of the packets.

    @property
    def is_one_sided(self) -> bool:
        """A flow and its reply enter by the same port, which is possible but makes a poor example."""
        return len(self.packets) > 1 and len(dict(self.packets)) == 1


class Witness:
    def __init__(self, space: Space) -> None:
        self._space = space
        self._liked = dict.fromkeys(v.NAMED, 0) | _LIKED

    @cached_property
    def possible(self) -> Set:
        """The values of the derived variables that some frame really has."""
        space, now = self._space, read(self._space, Frame(True))
        length, depth, extent = space[v.LENGTH], space[v.DEPTH], space[v.EXTENT]
        end = space[v.TOTAL].plus(v.SHORTEST)
        exact = end.same(length) & space[v.TOTAL].between(0, v.LONGEST)
        padded = end.below(length) & space[v.TOTAL].between(0, v.LONGEST)
        headed = shaped = space.none
        for words in range(5, 16):
            size = 4 * words
            own = space[v.IHL].equals(words) & length.between(v.SHORTEST + size)
            fits, total = space[v.TOTAL].between(size), space[v.TOTAL]
            whole = now.later | space[v.PROTO].equals(v.TCP).ite(
                total.between(size + 20), total.between(size + 8)
            )
            named = exact.ite(extent.equals(v.EXACT), (padded & fits).ite(
                whole.ite(extent.equals(v.PADDED), extent.equals(v.CUT)), extent.equals(v.WRONG)
            ))  # fmt: skip
            deep = now.later | depth.same(length.plus(v.FIRST - v.SHORTEST - size))
            headed, shaped = headed | own, shaped | (own & named & deep)
        headed &= space[v.ETH_TYPE].equals(v.IPV4) & space[v.VERSION].equals(4)
        (_, ip), (_, other) = by_kind(space)
        return (ip & shaped) | (other & ~headed)

    @cached_property
    def _preferences(self) -> list[Set]:
        """What makes a packet easy to read and to send, the most important first."""
        space, now = self._space, read(self._space, Frame(True))
        size = space[v.LENGTH].equals(_LIKED[v.LENGTH])
        guesses = [space[var].equals(0) for var in space.spares.values()]
        return [
            space[v.DEPTH].between(v.LATER), space[v.BLIND].equals(1), space[v.BAD_OFFSET].equals(0),
            now.whole | now.fragment, now.ip_valid, space[v.SUMS].equals(1),
            *(space[v.EXTENT].between(0, most) for most in (v.CUT, v.PADDED)), space[v.IHL].equals(5),
            now.whole, ~now.fragment, size, space[v.LENGTH].between(60, 1514), ~now.for_group,
            space[v.ETH_TYPE].between(0x600), space[v.TTL].equals(64), space[v.PROTO].equals(v.TCP),
            space[v.PROTO].equals(v.UDP), *guesses,
        ]  # fmt: skip

    @cached_property
    def ordinary(self) -> Set:
        result = self.possible
        for preference in self._preferences[:_ORDINARY]:
            result &= preference
        return result

    def pick(self, frames: Set, liked: Mapping[Var, int] | None = None) -> Values | None:
        """The values of one real frame among `frames`, or None if there is none."""
        space = self._space
        for pool in self.ordinary, self.possible:
            left = frames & pool
            while left.satisfiable():
                words = space.pick(self._preferred(left, liked), self._liked)[v.IHL]
                alike = space[v.IHL].equals(words)
                if values := self._pick_with(left & alike, words, liked):
                    return values
                left &= ~alike
        return None

    def _preferred(self, frames: Set, liked: Mapping[Var, int] | None) -> Set:
        for preference in self._preferences[:_ORDINARY] if liked else self._preferences:
            frames = both if (both := frames & preference).satisfiable() else frames
        return frames

    def _pick_with(self, frames: Set, words: int, liked: Mapping[Var, int] | None) -> Values | None:
        """Pick a frame whose IP header has `words` words. Each byte behind that header has two
        variables, one in the frame and one in the transport header, which must agree."""
        space, now, start = self._space, read(self._space, Frame(True)), v.SHORTEST + 4 * words
        twice = {
            var: now.span(("transport", at - start, 1))
            for (base, at), var in list(space.bytes.items())
            if base == "frame" and at >= start
        }
        first = space[v.DEPTH].between(v.FIRST)
        frames = first.ite(space.substitute(frames & first, twice), frames)
        if not frames.satisfiable():
            return None
        frames = self._preferred(frames, liked)
        values = space.pick(frames, self._liked | dict(liked or {}))
        if values[v.DEPTH] >= v.FIRST:
            frame = frame_of(values | dict.fromkeys(twice, 0)).ljust(v.LONGEST, b"\0")
            values |= {var: frame[var.start // 8] for var in twice}
        return values

    def example(self, frames: Set, trail: Trail, depth: int = 0) -> Example | None:
        """Packets that lead to one of `frames`. None if no real frame is among them."""
        if not (frames & self.possible).satisfiable():
            return None
        frames, trail = self._single(frames & self.possible, trail)
        for pool in self.ordinary, self.possible:
            reach, narrowed = self._usual(trail, pool)
            if values := self.pick(frames & reach):
                return self._traced(values, narrowed, depth)
        values = self.pick(frames)
        return self._traced(values, trail, depth) if values else None

    def _single(self, frames: Set, trail: Trail) -> tuple[Set, Trail]:
        """One way through the joins of `trail`, and those of `frames` that came by it."""
        links: list[Trail] = []
        wanted = frames
        while trail.joins or trail.before:
            if trail.joins:
                ways = (
                    (wanted & part & pool, own)
                    for pool in (self.ordinary, self._space.all)
                    for part, own in trail.joins
                )
                taken = (way for way in ways if way[0].satisfiable())
                wanted, trail = next(taken, (wanted, trail.joins[0][1]))
                if links:
                    links[-1] = links[-1]._replace(frames=wanted)
                else:
                    frames = wanted
            elif trail.before and trail.frames is not None:
                for change in reversed(trail.changes):
                    wanted = change.before(self._space, wanted)
                links.append(trail)
                wanted, trail = wanted & trail.frames, trail.before
        for link in reversed(links):
            trail = link._replace(before=trail)
        reach = self._space.all
        for link in reversed(links):
            assert link.frames is not None
            reach &= link.frames
            for change in link.changes:
                reach = change.after(self._space, reach)
        return (both if (both := frames & reach).satisfiable() else frames), trail

    def _usual(self, trail: Trail, pool: Set) -> tuple[Set, Trail]:
        """What frames of `pool` become on `trail` if NATs keep their ports, and that narrower trail."""
        links = [trail]
        while links[-1].before:
            links.append(links[-1].before)
        reach, narrowed = pool, links.pop()
        for link in reversed(links):
            assert link.frames is not None
            reach &= link.frames & self.possible
            changes = tuple(change.usual(self._space) for change in link.changes)
            narrowed = link._replace(before=narrowed, frames=reach, changes=changes)
            for change in changes:
                reach = change.after(self._space, reach)
        return reach, narrowed

    def _traced(self, last: Values, trail: Trail, depth: int) -> Example:
        space, values, earlier, start = self._space, last, list[Example](), trail.start
        mapped = []
        needs: list[Member | Routed] = [*members_in(space, last)]
        while trail.before and trail.frames is not None:
            later, frames = values, space.exactly(values)
            for change in reversed(trail.changes):
                frames = change.before(space, frames)
            liked = later | dict.fromkeys(space.member_bits, 0)
            values = self.pick(frames & trail.frames, liked) or space.pick(trail.frames, liked)
            needs += members_in(space, values)
            if trail.route:
                needs.append(Routed(trail.route, later[v.DST], later[v.ROUTED]))
            if trail.reply and not trail.needs:
                mapped.append((values, later))
            if depth < _MOST_NESTED:
                earlier[:0] = self._others(values, trail.frames, trail.before, trail.turn, depth)
                if trail.needs:
                    mirrored = {var: later[v.OPPOSITE.get(var, var)] for var in KEY}
                    key = mirrored if trail.reply else {var: values[var] for var in KEY}
                    if trail.reply and not trail.changes:  # The reply is yet to be restored.
                        lost = dict(trail.needs.mapping.writes).keys() - {v.SPORT}
                        key = {var: n for var, n in key.items() if var not in lost}
                    earlier[:0] = self._opening(trail.needs, key, depth)
            trail = trail.before
        packets = [*(p for each in earlier for p in each.packets), (trail.port, frame_of(values))]
        needs += (need for each in earlier for need in each.needs)
        return Example(packets, values, last, start, tuple(mapped), tuple(needs))

    def _opening(self, flows: Flows, key: Values, depth: int) -> list[Example]:
        for wanted in key, {var: n for var, n in key.items() if var is not v.SPORT}, {}:
            for frames, trail, turn in flows.openers:
                if found := self.example(frames & self._space.exactly(wanted), trail, depth + 1):
                    return [*self._others(found.last, frames, trail, turn, depth), found]
        return []

    def _others(
        self, like: Values, frames: Set, trail: Trail, count: int, depth: int
    ) -> list[Example]:
        """Opens `count` other flows in the same shard, to move a round robin on."""
        space, others = self._space, list[Example]()
        for var in v.TUPLE if count else ():
            frames &= space[var].masked(like[var] % 64, 63)
        for _ in range(count):
            frames &= ~space.exactly({var: like[var] for var in v.TUPLE})
            if found := self.example(frames, trail, depth + 1):
                others, like = [*others, found], found.last
        return others


def after(values: Values, frame: Frame) -> Values:
    """The values once the writes of `frame` are made."""
    changed = {var: term if isinstance(term, int) else values[term] for var, term in frame.writes}
    depth = values[v.DEPTH] if frame.ip else v.NOT_IP
    return values | changed | {v.TTL: (values[v.TTL] - frame.ttl) % 256, v.DEPTH: depth}


def frame_of(values: Values) -> bytes:
    """The frame with these values. Bytes that were left free are filled as a host would fill them."""
    data, length = bytearray(max(values[v.LENGTH], 128)), values[v.LENGTH]
    start, proto = v.SHORTEST + 4 * values[v.IHL], values[v.PROTO]
    first = values[v.DEPTH] >= v.FIRST

    def put(var: Var, value: int, offset: int) -> None:
        at, end = offset + var.start // 8, offset + (var.start + var.bits + 7) // 8
        shift = -(var.start + var.bits) % 8
        if end <= len(data):
            old = int.from_bytes(data[at:end]) & ~(var.full << shift)
            data[at:end] = (old | value << shift).to_bytes(end - at)

    size = max(0, min(length, v.SHORTEST + values[v.TOTAL]) - start)
    if first:
        data[start + 4 : start + 6] = (size if proto == v.UDP else 0).to_bytes(2)
        data[start + 12] = 0x50 if proto == v.TCP and not values[v.BAD_OFFSET] else 0
    for base, offset in [("frame", 0), ("transport", start)] if first else [("frame", 0)]:
        for var, value in values.items():
            if var.base == base and (value or var in v.NAMED):
                put(var, value, offset)
    if not values[v.DEPTH]:
        return bytes(data[:length])
    at = start + {v.TCP: 16, v.UDP: 6}.get(proto, 0)
    if first and start < at <= start + size - 2 and not any(data[at : at + 2]):
        pseudo = data[26:IP_END] + bytes([0, proto]) + size.to_bytes(2)
        data[at : at + 2] = real.checksum(bytes(pseudo + data[start : start + size]))
    # Where a rule has fixed the checksum, the identification makes it right.
    free = 18 if any(data[24:26]) else 24
    data[free : free + 2] = bytes(2)
    total = -real.folded_sum(data[v.SHORTEST : start]) + (0 if values[v.SUMS] else 1)
    data[free : free + 2] = (total % 0xFFFF).to_bytes(2)
    return bytes(data[:length])
