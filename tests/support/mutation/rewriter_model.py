"""What the rewriter's slow path does with a program, from one node as far as the next lookup or its end.

Any service but CheckIPHeader's, ICMPError's, FixIPSrc's and EtherMirror's ends the model: two frames
fare alike there if they reach the same one with the same bytes.
"""

from functools import cache, lru_cache
from typing import NamedTuple
from zlib import crc32

import z3

from support.mutation import program_file as kinds
from support.mutation.frames import (
    DROPPED,
    FIELDS,
    SERVED,
    Frame,
    Sent,
    function,
    is_group,
    unnamed,
)
from support.mutation.terms import (
    all_of,
    any_of,
    between,
    bit,
    both,
    equals,
    gathered,
    no,
    then,
    winners,
    within,
    zero_unless,
)

_FRAME, _TRANSPORT, _LANE, _LENGTH, _SOUND = range(5)
_CHECKSUMS = {(_FRAME, 24), (_FRAME, 25), *((_TRANSPORT, at) for at in (6, 7, 16, 17))}


class AtLookup(NamedTuple):
    node: int
    frame: Frame


@cache
def _lanes(f):
    halves = (z3.Extract(top, top - 15, address) for address in (f.src, f.dst) for top in (31, 15))
    return *halves, f.sport, f.dport, f.proto, f.depth


@cache
def _check_holds(check, frame):
    base, offset, size, *test = check
    if base in (_LANE, _LENGTH, _SOUND):
        read = {_LANE: _lanes(frame)[offset % 8], _LENGTH: frame.length, _SOUND: bit(frame.sound)}
        return within(read[base], *test)
    places = range(offset, offset + size)
    assert not _CHECKSUMS & {(base, at) for at in places}, "checksums are not modelled"
    if base == _FRAME:
        present, parts = between(frame.length, offset + size), [*map(frame.byte, places)]
    else:
        present, parts = (
            between(frame.depth, 2 + offset + size),
            [*map(frame.transport_byte, places)],
        )
    return both(present, within(z3.Concat(*parts) if size > 1 else parts[0], *test))


@cache
def _rule_holds(rule, frame):
    ranges = zip(_lanes(frame), rule.lanes, strict=True)
    lanes = [between(lane, word & 0xFFFF, word >> 16) for lane, word in ranges]
    return all_of([*lanes, *(_check_holds(check, frame) for check in rule.checks)])


@lru_cache(maxsize=4096)
def _outcomes(rules, frame):
    return winners(((-n, _rule_holds(r, frame), r.outcome) for n, r in enumerate(rules)), 0)


@cache
def _plain(f, longest, sound):
    usual = both(f.whole, equals(f.ihl, 5), f.unfragmented, no(is_group(f)))
    return both(usual, between(f.length, 0, longest), f.sound if sound else True)


def _noted(frame, what):
    return function(f"effect{crc32(repr(what).encode())}", 16, frame.everything)


@cache
def _edited(edit, frame):
    """The frame after `edit`, and when it survives."""
    changes = {}
    for name, value in edit.values:
        own, new = getattr(frame, name), z3.BitVecVal(value, FIELDS[name])
        changes[name] = new if name.startswith("eth") else z3.If(frame.is_ip, new, own)
    if edit.ttl:
        changes["ttl"] = z3.If(frame.is_ip, frame.ttl - edit.ttl, frame.ttl)
    if edit.gateways:
        stamped = function(f"stamps{edit.gateways}", 16, frame.effects)
        changes["effects"] = z3.If(both(frame.is_ip, between(frame.ihl, 6)), stamped, frame.effects)
    expires = both(frame.is_ip, between(frame.ttl, 0, edit.ttl)) if edit.ttl else False
    return frame.replace(**changes), no(expires)


@cache
def _checked(f, with_checksum):
    """The frame without its padding, and when it passes."""
    end = f.total + 14
    header = both(z3.UGE(end, f.transport), equals(f.sums, 1) if with_checksum else True)
    fits = both(z3.ULE(f.total, f.length - 14), any_of([no(f.is_ip), header]))
    depth = f.replace(length=end).depth

    def kept(term, count, first):
        """Of a field that starts at byte `first`, what lies within `count` bytes."""
        tops = range(term.size() - 1, 0, -8)
        parts = [
            zero_unless(z3.UGT(count, first + n), z3.Extract(top, top - 7, term))
            for n, top in enumerate(tops)
        ]
        return z3.If(end == f.length, term, z3.Concat(*parts) if parts[1:] else parts[0])

    starts = {
        "proto": (end, 23),
        "src": (end, 26),
        "dst": (end, 30),
        "sport": (depth, 2),
        "dport": (depth, 4),
    }
    return f.replace(length=end, **{n: kept(getattr(f, n), *at) for n, at in starts.items()}), fits


@cache
def _error_about(f, words):
    source, kind, code, mtu, *_ = words
    total = z3.If(z3.ULE(f.length, mtu - 14), f.length + 14, mtu)
    zeros = ("eth_dst", "eth_src", "dscp", "ecn", "ip_flags", "more", "offset")
    return f.replace(
        **dict.fromkeys(zeros, 0), ihl=5, ttl=200, proto=1, src=source, dst=f.src, sums=1,
        total=total, length=total + 14, sport=kind << 8 | code,
        dport=_noted(f, ("checksum", words)), effects=_noted(f, ("error", words)),
    )  # fmt: skip


@cache
def _piece(f, mtu):
    """Any one fragment, which stands for all, and when the frame can be cut."""
    offset = unnamed("piece_offset", 13)
    is_first = z3.ULE(offset, f.offset)
    room = (mtu + 14 - f.transport) & 0xFFF8
    size = z3.If(is_first, room, z3.ZeroExt(2, unnamed("piece_size", 14)))
    piece = f.replace(
        effects=_noted(f, ("cut", mtu)),
        length=f.transport + size,
        total=f.transport + size - 14,
        ip_flags=f.ip_flags & 2,
        more=bit(is_first) | unnamed("piece_more", 1),
        offset=z3.If(is_first, f.offset, offset),
        sport=zero_unless(is_first, f.sport),
        dport=zero_unless(is_first, f.dport),
        sums=1,
    )
    return piece, both(f.is_ip, between(f.length, 15 + mtu), z3.ULE(f.total, f.length - 14))


class Rewriter:
    def __init__(self, program):
        self.program = program
        self.run = cache(self._run)

    def is_plain(self, frame):
        return _plain(frame, self.program.longest, self.program.sound)

    def follow(self, link, frame):
        """The conditions for each `Sent` and `AtLookup`."""
        if link[0] == kinds.NONE:
            return {Sent(DROPPED, frame): True}
        plain = self.is_plain(frame)
        ways = {link[0]: True} if link[0] == link[1] else {link[0]: no(plain), link[1]: plain}
        return then(ways, lambda number: self.run(number, frame))

    def _run(self, number, frame):
        node = self.program.nodes[number]
        if node.kind == kinds.DROP:
            return {Sent(DROPPED, frame): True}
        if node.kind == kinds.LOOKUP:
            return {AtLookup(number, frame): True}
        if node.kind == kinds.DECISION:
            outcomes = _outcomes(self.program.lists[node.list], frame)
            return then(outcomes, lambda outcome: self.run(node.targets[outcome], frame))
        written, survives = _edited(node.edit, frame)
        onward = self._after_edit(number, node, written)
        return gathered(
            [
                (Sent(DROPPED, frame), no(survives)),
                *((k, both(survives, c)) for k, c in onward.items()),
            ]
        )

    def _after_edit(self, number, node, frame):
        if node.kind == kinds.EMIT:
            return {Sent(node.port, frame): True}
        if node.kind == kinds.APPLY:
            return self.follow(node.links[0], frame)
        if node.kind == kinds.SERVE and node.op == kinds.CHECK:
            trimmed, passes = _checked(frame, node.words[0])
            ways = {(0, trimmed): passes, (1, frame): no(passes)}
            return then(ways, lambda way: self.follow(node.links[way[0]], way[1]))
        is_error = z3.is_bv_value(frame.proto)
        if node.kind == kinds.SERVE and node.op == kinds.ERROR and not is_error:
            return self.follow(node.links[0], _error_about(frame, tuple(node.words)))
        if node.kind == kinds.SERVE and node.op == kinds.FIX_SOURCE:
            return self.follow(node.links[0], frame.replace(src=node.words[0], sums=1))
        if node.kind == kinds.SERVE and node.op == kinds.MIRROR_ETHERNET:
            swapped = frame.replace(eth_dst=frame.eth_src, eth_src=frame.eth_dst)
            return self.follow(node.links[0], swapped)
        if node.kind == kinds.SERVE:
            return {Sent(SERVED, frame.replace(effects=_noted(frame, number))): True}
        piece, cut = _piece(frame, node.mtu)
        first = between(piece.depth, 2)
        ways = {0: both(cut, first), 1: both(cut, no(first)), None: no(cut)}
        return then(
            ways,
            lambda n: (
                {Sent(DROPPED, frame): True} if n is None else self.run(node.links[n][0], piece)
            ),
        )
