"""What a carrier NAT's actions may do to a frame, by the words that they are called with."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.change import Change, Effect, Ranges, anything, fixed
from chainfold.synthesizer.verify.symbolic.events import Action
from chainfold.synthesizer.verify.symbolic.space import Set, Space
from chainfold.synthesizer.verify.symbolic.variables import Var

_LANES, _ANSWERS_SYN, _FIXED_WORDS = 1, 10, 24  # Positions among the action's words.
_TUNNELS_FOLLOW, _GRE, _ESP = 0xFFFFFFFF, 47, 50
_Spans = list[tuple[int, int]]


class _Static(NamedTuple):
    protocol: int  # 0 for a one-to-one mapping.
    inside: int
    inside_port: int
    public: int
    public_port: int


def _read(words: Sequence[int]) -> tuple[_Spans, _Spans, list[_Static], bool]:
    """The subscribers, the pool, the static mappings, and whether tunnels are carried."""
    rest = iter(words[_FIXED_WORDS + sum(words[_LANES : _LANES + 1]) + 1 :])

    def rows(width: int) -> list[tuple[int, ...]]:
        return [tuple(next(rest, 0) for _ in range(width)) for _ in words[: next(rest, 0)]]

    subscribers, pool = ([(at, at + n - 1) for at, n in rows(2)] for _ in range(2))
    statics, _name = [_Static(*row) for row in rows(5)], rows(1)
    return subscribers, pool, statics, next(rest, 0) != _TUNNELS_FOLLOW or next(rest, 0) > 0


def _to(space: Space, protocol: int, address: int, port: int) -> Set:
    return space.exactly({v.PROTO: protocol, v.DST: address, v.DPORT: port})


def _into(space: Space, var: Var, spans: _Spans, also: Ranges, port: Var | None = None) -> Change:
    hull = min(low for low, _ in spans), max(high for _, high in spans)
    among = space.union(space[var].between(*ends) for ends in spans)
    return Change({var: hull, **also}, {}, 0, "all", among, (port,) if port else ())


def carrier_effects(space: Space, action: Action, made: Ranges) -> Iterator[Effect]:
    """`made` holds the ranges of the fields of any packet that the rewriter makes."""
    if action.name == "PCP":
        swapped = {var: v.OPPOSITE[var] for var in v.TUPLE}
        values = made | fixed({v.IP_FLAGS: 1, v.TTL: 64, v.PROTO: v.UDP})
        sets = {var: ends for var, ends in values.items() if var not in swapped}
        yield Effect(0, Change(sets, swapped, scrambles="all"), makes=True)
        return
    subscribers, pool, statics, has_tunnels = _read(action.words)
    if not (subscribers and pool):  # No rewriter would load it.
        return
    inbound, proto = action.name == "CARRIER_NAT_IN", space[v.PROTO]
    whole = [static for static in statics if not static.protocol]
    own, port = (v.DST, v.DPORT) if inbound else (v.SRC, v.SPORT)
    mapped = space[own].among(s.public if inbound else s.inside for s in whole)
    icmp, transport = proto.equals(v.ICMP), proto.among((v.TCP, v.UDP)) & ~mapped
    number = {} if inbound else anything(v.ID)
    spans = subscribers if inbound else [*pool, *((s.public, s.public) for s in whole)]
    shared = subscribers if inbound else pool
    translated = _into(space, own, shared, anything(port) | number, port)
    yield Effect(0, translated, transport, restores=inbound)
    tunnelled = proto.among((_GRE, _ESP) if has_tunnels else ()) & ~mapped
    if has_tunnels:
        yield Effect(0, _into(space, own, shared, {}), tunnelled, restores=inbound)
    # An error goes by what it quotes, whoever sent it. Its checksum is where a port would be.
    yield Effect(0, _into(space, own, spans, anything(v.DPORT) | number), icmp, restores=inbound)
    if whole:
        others = [(s.inside, s.inside) if inbound else (s.public, s.public) for s in whole]
        yield Effect(0, _into(space, own, others, {}), mapped & ~icmp)
        yield Effect(0, _into(space, own, others, anything(v.DPORT)), mapped & icmp)
    if inbound and (forwards := [static for static in statics if static.protocol]):
        before = space.union(_to(space, s.protocol, s.public, s.public_port) for s in forwards)
        after = space.union(_to(space, s.protocol, s.inside, s.inside_port) for s in forwards)
        yield Effect(0, Change(anything(v.DST, v.DPORT), scrambles="all", ensures=after), before)
    if not inbound or action.words[_ANSWERS_SYN]:
        values = made | fixed({v.TTL: 200, v.PROTO: v.ICMP, v.SPORT: 0x303 if inbound else 0x301})
        values |= {v.SRC: (min(pool)[0], max(pool)[1]) if inbound else (pool[0][0], pool[0][0])}
        del values[v.DST]
        refused = proto.equals(v.TCP) & transport if inbound else transport | icmp | tunnelled
        yield Effect(1, Change(values, {v.DST: v.SRC}, scrambles="all"), refused, makes=True)
