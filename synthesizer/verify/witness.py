"""Turns a set of symbolic frames into real packets that lead to it."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from chainfold.synthesizer import frames as real
from chainfold.synthesizer.verify import variables as v
from chainfold.synthesizer.verify.flows import KEY, Flows, Trail
from chainfold.synthesizer.verify.frame import IP_END, Frame, by_kind, read
from chainfold.synthesizer.verify.space import Set, Space, Values
from chainfold.synthesizer.verify.variables import Var

Packets = list[tuple[str, bytes]]  # Each with the port that it enters by.

_LIKED = {
    v.ETH_DST: 0x02000000AA01, v.ETH_SRC: 0x02000000AA02, v.ETH_TYPE: v.IPV4, v.VERSION: 4, v.IHL: 5,
    v.ID: 1, v.TTL: 64, v.PROTO: v.TCP, v.SRC: 0x0A000005, v.DST: 0xC6336407, v.SPORT: 1234,
    v.DPORT: 443, v.TCP_FLAGS: 2, v.LENGTH: 78, v.TOTAL: 64, v.DEPTH: 46, v.SUMS: 1, v.CHOSEN: 1234,
}  # fmt: skip


class Witness:
    def __init__(self, space: Space) -> None:
        self._space = space
        self._liked = dict.fromkeys(v.NAMED, 0) | _LIKED
        self._cube = space.exactly(self._liked)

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
            whole = now.later | space[v.PROTO].equals(v.TCP).ite(total.between(size + 20), total.between(size + 8))
            named = exact.ite(extent.equals(v.EXACT), (padded & fits).ite(
                whole.ite(extent.equals(v.PADDED), extent.equals(v.CUT)), extent.equals(v.WRONG)
            ))  # fmt: skip
            deep = now.later | depth.same(length.plus(v.FIRST - v.SHORTEST - size))
            headed, shaped = headed | own, shaped | (own & named & deep)
        headed &= space[v.ETH_TYPE].equals(v.IPV4) & space[v.VERSION].equals(4)
        (_, ip), (_, other) = by_kind(space)
        return (ip & shaped) | (other & ~headed)

    @cached_property
    def _wishes(self) -> list[Set]:
        """What makes a packet easy to read and to send, the most important first."""
        space, now = self._space, read(self._space, Frame(True))
        size = space[v.LENGTH].equals(_LIKED[v.LENGTH])
        guesses = [space[var].equals(0) for var in space.spares.values()]
        return [
            space[v.DEPTH].between(v.LATER), space[v.BLIND].equals(0), now.sound, space[v.IHL].equals(5),
            now.whole, ~now.fragment, size, space[v.LENGTH].between(60, 1514), ~now.for_group,
            space[v.ETH_TYPE].between(0x600), space[v.TTL].equals(64), space[v.PROTO].equals(v.TCP),
            space[v.PROTO].equals(v.UDP), *guesses,
        ]  # fmt: skip

    @cached_property
    def ordinary(self) -> Set:
        result = self.possible
        for wish in self._wishes[:10]:
            result &= wish
        return result

    def pick(self, frames: Set, liked: Mapping[Var, int] | None = None) -> Values | None:
        """None if no real frame is among them."""
        if not (usual := frames & self.ordinary).satisfiable():
            usual = frames & self.possible
        while usual.satisfiable():
            chosen = usual
            for wish in self._wishes if not liked else self._wishes[:10]:
                chosen = both if (both := chosen & wish).satisfiable() else chosen
            values = self._pick(chosen, liked)
            if not values[v.DEPTH] or not self._space.bytes:
                return values
            if (agreed := self._agreeing(chosen, values[v.IHL])).satisfiable():
                return self._pick(agreed, liked)
            usual = (frames & self.possible if usual == chosen else usual) & ~chosen
            frames &= ~(chosen & self._space[v.IHL].equals(values[v.IHL]))
        return None

    def _pick(self, frames: Set, liked: Mapping[Var, int] | None) -> Values:
        if liked:
            return self._space.pick(frames, self._liked | dict(liked))
        return self._space.pick(frames, self._liked, self._cube)

    def _agreeing(self, frames: Set, words: int) -> Set:
        """A transport header's bytes are also bytes of the frame."""
        now = read(self._space, Frame(True))
        frames &= now[v.IHL].equals(words)
        for base, at in list(self._space.bytes):
            if base == "frame" and (offset := at - v.SHORTEST - 4 * words) >= 0:
                same = now.span((base, at, 1)).same(now.span(("transport", offset, 1)))
                frames &= same | ~now.has("transport", offset + 1)
        return frames

    def packets(self, values: Values, trail: Trail, depth: int = 0) -> tuple[Packets, Values]:
        """Those that open the flows which it needs, then the packet. Also its values as it entered."""
        space, earlier = self._space, []
        while trail.before and trail.frames is not None:
            later, frames = values, space.exactly(values)
            for change in reversed(trail.changes):
                frames = change.before(space, frames)
            values = self.pick(frames & trail.frames, later) or self._pick(trail.frames, later)
            if trail.needs and depth < 8:
                key = {var: later[v.OPPOSITE.get(var, var)] if trail.reply else values[var] for var in KEY}
                if trail.reply and not trail.changes:  # Nothing has been restored yet.
                    key = {v_: n for v_, n in key.items() if v_ not in dict(trail.needs.mapping.writes) or v_ is v.SPORT}
                earlier = self._opening(trail.needs, key, depth) + earlier
            trail = trail.before
        return [*earlier, (trail.port, frame_of(values))], values

    def _opening(self, flows: Flows, key: Values, depth: int) -> Packets:
        for wanted in key, {var: n for var, n in key.items() if var is not v.SPORT}, {}:
            for frames, trail in flows.openers:
                if values := self.pick(frames & self._space.exactly(wanted)):
                    return self.packets(values, trail, depth + 1)[0]
        return []


def after(values: Values, frame: Frame) -> Values:
    """The values once the writes of `frame` are made."""
    changed = {var: term if isinstance(term, int) else values[term] for var, term in frame.writes}
    depth = values[v.DEPTH] if frame.ip else v.NOT_IP
    return values | changed | {v.TTL: (values[v.TTL] - frame.ttl) % 256, v.DEPTH: depth}


def _placed(values: Values, base: v.Base) -> Iterator[tuple[Var, int]]:
    return ((var, value) for var, value in values.items() if var.base == base)


def frame_of(values: Values) -> bytes:
    """Bytes that were left free are filled as a host would fill them."""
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
        data[start + 12] = 0x50 * (proto == v.TCP)
    for var, value in _placed(values, "frame"):
        if value or var in v.NAMED:
            put(var, value, 0)
    for var, value in _placed(values, "transport") if first else ():
        if value or var in v.NAMED:
            put(var, value, start)
    if not values[v.DEPTH]:
        return bytes(data[:length])
    at = start + {v.TCP: 16, v.UDP: 6}.get(proto, 0)
    if first and start < at <= start + size - 2 and not any(data[at : at + 2]):
        pseudo = data[26:IP_END] + bytes([0, proto]) + size.to_bytes(2)
        data[at : at + 2] = real.checksum(bytes(pseudo + data[start : start + size]))
    # Where a rule has fixed the checksum, the identification makes it right.
    free = 18 if any(data[24:26]) else 24
    data[free : free + 2] = bytes(2)
    total = -real.folded_sum(data[v.SHORTEST : start]) + (not values[v.SUMS])
    data[free : free + 2] = (total % 0xFFFF).to_bytes(2)
    return bytes(data[:length])
