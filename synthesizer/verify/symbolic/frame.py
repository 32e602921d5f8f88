"""A symbolic frame: the writes that it has had so far, and what a test of it then reads."""

from collections.abc import Hashable, Iterable, Mapping
from functools import cache, cached_property
from typing import NamedTuple, TypeAlias

from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.space import Set, Space, Word
from chainfold.synthesizer.verify.symbolic.variables import Base, Term, Var

Span: TypeAlias = tuple[Base, int, int]  # An offset and a size, in bytes.

IP_END = 34  # Of a header with no options.
IP_CHECKSUM, TRANSPORT_CHECKSUMS = (24, 25), (6, 7, 16, 17)


class Frame(NamedTuple):
    """A frame as the proof's variables describe it, with the writes that it has had since."""

    ip: bool
    writes: tuple[tuple[Var, Term], ...] = ()
    ttl: int = 0  # How much has been subtracted.
    # The gateways that have filled in its IP options, if it has any. Each drops malformed ones.
    stamps: tuple[tuple[int, ...], ...] = ()
    unwritten: bool = False  # In a rewriter: its bytes do not show the last lookup yet.

    def term(self, var: Var) -> Term:
        for written, term in self.writes:
            if written is var:
                return term
        return var

    def write(self, terms: Mapping[Var, Term]) -> "Frame":
        merged = {**dict(self.writes), **terms}
        kept = sorted(((f, t) for f, t in merged.items() if t is not f), key=lambda w: w[0].name)
        ip = self.ip and terms.get(v.ETH_TYPE, v.IPV4) in (v.IPV4, v.ETH_TYPE)
        return self._replace(ip=ip, writes=tuple(kept))

    @property
    def new_tuple(self) -> tuple[tuple[Var, Term], ...]:
        return tuple(write for write in self.writes if write[0] in v.TUPLE)

    def disturbance(self, base: Base, at: int) -> Hashable:
        """What has changed a byte that has no name, as a checksum or an option. None if nothing."""
        moved = (self.new_tuple, self.unwritten) if self.new_tuple or self.unwritten else None
        if base == "transport":
            return moved if at in TRANSPORT_CHECKSUMS else None
        ttl = self.ttl if at in IP_CHECKSUM else 0
        return (moved, ttl, self.stamps) if moved or ttl or self.stamps else None


@cache
def holders(base: Base, at: int) -> tuple[Var, ...]:
    """The named variables that share a byte, in the order of their bits."""
    found = (f for f in v.NAMED if f.base == base and 8 * at - f.bits < f.start < 8 * at + 8)
    return tuple(sorted(found, key=lambda var: var.start))


def reads_ttl(spans: Iterable[Span]) -> bool:
    """Whether `spans` include the TTL, or the IP checksum, which changes with it."""
    own = (v.TTL.start // 8, *IP_CHECKSUM)
    return any(b == "frame" and at <= n < at + size for b, at, size in spans for n in own)


def unnamed(spans: Iterable[Span]) -> list[tuple[Base, int]]:
    each = ((base, n) for base, at, size in spans for n in range(at, at + size))
    return [byte for byte in dict.fromkeys(each) if not holders(*byte)]


class Reader:
    """Reads one frame. Equal reads of any frames give the same `Word` object, which caches rely on."""

    def __init__(self, space: Space, frame: Frame) -> None:
        self.space = space
        self.frame = frame
        self._spans: dict[Span, Word] = {}

    def __getitem__(self, var: Var) -> Word:
        space, frame = self.space, self.frame
        if var is v.DEPTH and not frame.ip:
            return space.word(v.NOT_IP, var.bits)
        word = space.word(frame.term(var), var.bits)
        if var is v.TTL and frame.ttl:
            if (word, frame.ttl) not in space.memo:
                space.memo[word, frame.ttl] = word.plus(-frame.ttl)
            word = space.memo[word, frame.ttl]
        return word

    def has(self, base: Base, end: int) -> Set:
        if base == "transport":
            return self[v.DEPTH].between(v.FIRST + end)
        certain = IP_END if self.frame.ip else v.SHORTEST
        return self.space.all if end <= certain else self[v.LENGTH].between(end)

    def span(self, span: Span) -> Word:
        """The bytes of `span` as a number, which means nothing for a frame that lacks them."""
        if span not in self._spans:
            base, at, size = span
            parts = tuple(part for n in range(at, at + size) for part in self._byte(base, n))
            if parts not in self.space.memo:
                bits = [bit for word, first, end in parts for bit in word.bits[first:end]]
                self.space.memo[parts] = Word(self.space, bits)
            self._spans[span] = self.space.memo[parts]
        return self._spans[span]

    def _byte(self, base: Base, at: int) -> list[tuple[Word, int, int]]:
        if named := holders(base, at):
            return [(self[f], max(0, 8 * at - f.start), 8 * at + 8 - f.start) for f in named]
        cause = self.frame.disturbance(base, at)
        var = self.space.spare((base, at, cause), 8) if cause else self.space.byte(base, at)
        return [(self.space[var], 0, 8)]

    def member(self, name: str, side: str) -> Set:
        """Whether the set holds the "src" or "dst" address, which means nothing if there is none."""
        return self.space.member(name, self.frame.term(v.SRC if side == "src" else v.DST))

    def is_disturbed(self, unnamed_bytes: Iterable[tuple[Base, int]]) -> bool:
        return any(self.frame.disturbance(*byte) for byte in unnamed_bytes)

    @cached_property
    def later(self) -> Set:
        return self[v.DEPTH].equals(v.LATER)

    @cached_property
    def fragment(self) -> Set:
        return self.later | self[v.MORE].equals(1)

    @cached_property
    def whole(self) -> Set:
        """The frames whose transport header is all there."""
        tcp = self[v.PROTO].equals(v.TCP)
        return tcp.ite(self.has("transport", 20), self.has("transport", 8))

    @cached_property
    def ip_valid(self) -> Set:
        """The frames that CheckIPHeader would pass unchanged."""
        ip = self[v.DEPTH].between(v.LATER)
        return ip & self[v.EXTENT].equals(v.EXACT) & self[v.SUMS].equals(1)

    @cached_property
    def for_group(self) -> Set:
        return self[v.ETH_DST].bits[7]


def read(space: Space, frame: Frame) -> Reader:
    if frame not in space.memo:
        space.memo[frame] = Reader(space, frame)
    reader: Reader = space.memo[frame]
    return reader


def by_kind(space: Space) -> list[tuple[Frame, Set]]:
    """Unwritten frames, IPv4 and not, with the simplest of the facts that tie their variables."""
    if by_kind not in space.memo:
        depth, labelled = space[v.DEPTH], space[v.ETH_TYPE].equals(v.IPV4)
        header = labelled & space[v.VERSION].equals(4) & space[v.IHL].between(5)
        header &= space[v.LENGTH].between(IP_END)
        ip = header & space[v.OFFSET].equals(0).ite(depth.between(v.FIRST), depth.equals(v.LATER))
        sized = space[v.LENGTH].between(v.SHORTEST)
        space.memo[by_kind] = [(Frame(True), ip), (Frame(False), depth.equals(v.NOT_IP) & sized)]
    kinds: list[tuple[Frame, Set]] = space.memo[by_kind]
    return kinds


def arriving(space: Space) -> list[tuple[Frame, Set]]:
    """Every frame that can enter the chain."""
    noted = space[v.GROUP].bits[0].equiv(space[v.ETH_DST].bits[7])
    fits = noted & space[v.LENGTH].between(0, v.LONGEST)
    return [(frame, frames & fits) for frame, frames in by_kind(space)]


def differing(
    space: Space, frames: Set, one: Frame, other: Frame, compared: Iterable[Var] | None = None
) -> Iterable[Set]:
    """Sets that together hold those of `frames` for which the two are not the same bytes."""
    first, second = read(space, one), read(space, other)
    written = dict.fromkeys([*dict(one.writes), *dict(other.writes), v.TTL])
    for var in written if compared is None else compared:
        present = first.has("transport", var.start // 8 + 1) if var.base == "transport" else None
        yield from unequal(frames if present is None else frames & present, first[var], second[var])
    if one.stamps != other.stamps:
        yield frames & space[v.IHL].between(6)


def unequal(frames: Set, one: Word, other: Word) -> Iterable[Set]:
    """The frames in which two words differ, bit by bit: two addresses' equality has no small BDD."""
    if one is not other:
        yield from (frames & (a ^ b) for a, b in zip(one.bits[::-1], other.bits[::-1], strict=True))
