"""A symbolic frame, and what may become of it."""

from functools import cache, cached_property
from typing import NamedTuple

import z3

from support.mutation.terms import all_of, any_of, between, both, equals, no, within, zero_unless

# In wire order.
HEADER = {
    "eth_dst": 48, "eth_src": 48, "eth_type": 16, "version": 4, "ihl": 4, "dscp": 6, "ecn": 2,
    "total": 16, "id": 16, "ip_flags": 2, "more": 1, "offset": 13, "ttl": 8, "proto": 8,
    "checksum": 16, "src": 32, "dst": 32,
}  # fmt: skip
# `effects` and `created` are digests: of writes that have no field here, and of flows made.
FIELDS = HEADER | {"sport": 16, "dport": 16, "length": 16, "sums": 1, "effects": 16, "created": 16}
TCP, UDP, ICMP = 6, 17, 1
LONGEST = 16384


def function(name, bits, *arguments):
    """An uninterpreted function: all that is known is that equal arguments give equal results."""
    return z3.Function(name, *(a.sort() for a in arguments), z3.BitVecSort(bits))(*arguments)


class Frame:
    """Frames with the same terms are one object, so they serve as keys."""

    _known = {}  # noqa: RUF012

    @classmethod
    def of(cls, values):
        key = tuple(values[name].get_id() for name in FIELDS)
        if key not in cls._known:
            cls._known[key] = frame = cls()
            vars(frame).update(values)
        return cls._known[key]

    def replace(self, **changes):
        for name, value in changes.items():
            if isinstance(value, int):
                changes[name] = z3.BitVecVal(value, FIELDS[name])
        return Frame.of({name: getattr(self, name) for name in FIELDS} | changes)

    @cached_property
    def transport(self):
        return 14 + 4 * z3.ZeroExt(12, self.ihl)

    @cached_property
    def is_ip(self):
        return both(
            equals(self.eth_type, 0x800),
            equals(self.version, 4),
            between(self.ihl, 5),
            z3.ULE(self.transport, self.length),
        )

    @cached_property
    def depth(self):
        """0 for what is not IPv4, 1 for a later fragment, or 2 plus the transport bytes."""
        return zero_unless(self.is_ip, z3.If(self.offset == 0, 2 + self.length - self.transport, 1))

    @cached_property
    def whole(self):
        """No header is cut short."""
        other = both(no(equals(self.proto, TCP)), between(self.depth, 10))
        return any_of([equals(self.depth, 1), between(self.depth, 22), other])

    @cached_property
    def sound(self):
        exact = z3.ZeroExt(1, self.total) + 14 == z3.ZeroExt(1, self.length)
        return both(self.is_ip, equals(self.sums, 1), exact)

    @cached_property
    def unfragmented(self):
        return both(equals(self.more, 0), equals(self.offset, 0))

    @cached_property
    def tuple(self):
        return z3.Concat(self.src, self.dst, self.sport, self.dport, self.proto)

    @cached_property
    def everything(self):
        return z3.Concat(*(getattr(self, name) for name in FIELDS))

    def transport_byte(self, at):
        if at < 4:
            return z3.Extract(31 - 8 * at, 24 - 8 * at, z3.Concat(self.sport, self.dport))
        return unnamed(f"transport{at}", 8)

    def byte(self, at):
        if at < 34:
            header = z3.Concat(*(getattr(self, name) for name in HEADER))
            return z3.simplify(z3.Extract(271 - 8 * at, 264 - 8 * at, header))
        aligned = both(equals(self.ihl, 5), between(self.depth, 2))
        return z3.If(aligned, self.transport_byte(at - 34), unnamed(f"byte{at}", 8))


VARIABLES = {}  # All that make up the frame that arrives.


def unnamed(name, bits):
    return VARIABLES.setdefault(name, z3.BitVec(name, bits))


ARRIVING = Frame.of({name: unnamed(name, bits) for name, bits in FIELDS.items()})
ENTRY = unnamed("entry", 8)  # The chain's port.


@cache
def considered(deviations, longest):
    """Every frame that is in none of `deviations`. Bytes that it lacks are zeros."""
    f = ARRIVING
    facts = [between(f.length, 14, LONGEST)]
    facts += [z3.Implies(z3.ULE(f.length, at), f.byte(at) == 0) for at in range(14, 34)]
    facts += [z3.Implies(z3.ULE(f.depth, 2 + at), f.transport_byte(at) == 0) for at in range(4)]
    headers = (
        f.transport
        - 14
        + zero_unless(f.offset == 0, z3.If(f.proto == TCP, z3.BitVecVal(20, 16), 8))
    )
    fits = both(f.whole, z3.ULE(f.total, f.length - 14), z3.UGE(f.total, headers))
    tagged = any_of([equals(f.eth_type, 0x8100), equals(f.eth_type, 0x88A8)])
    outside = {
        "malformed-frames": any_of(
            [
                both(equals(f.eth_type, 0x800), no(fits)),
                between(f.eth_type, 0, 0x5FF),
                both(tagged, between(f.length, 0, 17)),
            ]
        ),
        "ip-options": both(f.is_ip, between(f.ihl, 6)),
        "oversize-packets": both(f.is_ip, between(f.length, longest + 1)),
        "unchecked-headers": both(f.is_ip, no(f.sound)),
        "fragments": both(f.is_ip, no(f.unfragmented)),
    }
    return all_of([*facts, *(no(outside[name]) for name in deviations)])


def is_group(frame):
    return within(frame.eth_dst, 1 << 40, 1 << 40, 1 << 40)


DROPPED, SERVED, UNMODELLED = -1, -2, -3  # In place of a port. The last equals nothing.


class Sent(NamedTuple):
    """A frame that leaves a switch's port, or one of the chain's, under these tags."""

    port: int
    frame: Frame
    vid: int | None = None
    label: int | None = None


SHARD, EXIT, UNSORTED = 0x100, 0x400, 0x800


def without_shard(vid):
    """The shard in a tag picks a core, and each rewriter here has one."""
    return SHARD if vid & 0xF00 == SHARD else vid
