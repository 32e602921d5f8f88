"""What the actions for a filter's steps may do to a frame. A test may come out either way."""

from collections.abc import Iterator

from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.change import Change, Effect, Ranges, anything, fixed
from chainfold.synthesizer.verify.symbolic.events import Action
from chainfold.synthesizer.verify.symbolic.space import Set, Space

REJECTING = ("TCP_RESET", "UNREACHABLE")
TESTING = ("RATE_LIMIT", "RECENT")
STEP_ACTIONS = {
    "TCP_RESET": "rejects it with a TCP reset",
    "UNREACHABLE": "rejects it with an ICMP error",
    "RATE_LIMIT": "tests a rate limit",
    "RECENT": "uses a list of recent addresses",
    "CLAMP_MSS": "lowers its maximum segment size",
}
_RST, _ACK = 4, 16
_QUERIES = (0, 8, 13, 14, 15, 16, 17, 18)  # The ICMP types that get an error.
_SET, _COMMAND, _INVERTED = 0, 2, 7  # RECENT's first command, and positions among its words.


def step_effects(space: Space, action: Action, new_packet: Ranges) -> Iterator[Effect]:
    """`new_packet` is what holds of any packet that a rewriter makes."""
    words = action.words
    if action.name == "RECENT" and words[_COMMAND] == _SET:
        yield Effect(words[_INVERTED], Change())
    elif action.name in TESTING:
        yield from (Effect(0, Change()), Effect(1, Change()))
    elif action.name == "CLAMP_MSS":
        yield Effect(0, Change(scrambles="all"))
        if words[1]:
            lengths = {v.DEPTH: (v.FIRST + 24, v.FIRST + 60), v.LENGTH: (58, 134)}
            grown = lengths | anything(v.TOTAL) | fixed({v.EXTENT: v.EXACT})
            yield Effect(0, Change(grown, scrambles="all"))
    elif action.name == "TCP_RESET":
        yield _reset(space, new_packet | fixed({v.TTL: 64}))
    else:
        yield _unreachable(space, new_packet | fixed({v.TTL: 64}), *words[:2])


def _may_be_answered(space: Space) -> Set:
    frames = space[v.DEPTH].between(v.FIRST)
    for address in space[v.SRC], space[v.DST]:
        frames &= address.between(1 << 24, (224 << 24) - 1) & ~address.masked(127 << 24, 255 << 24)
    return frames


def _answer(sets: Ranges, moves: dict[v.Var, v.Var], guard: Set, ensures: Set) -> Effect:
    sets = {var: ends for var, ends in sets.items() if var not in moves}
    return Effect(0, Change(sets, moves, scrambles="all", ensures=ensures), guard, makes=True)


def _to_one_station(space: Space) -> Set:
    return space[v.ETH_DST].masked(0, 1 << 40)


def _reset(space: Space, made: Ranges) -> Effect:
    made |= fixed({v.PROTO: v.TCP, v.IP_FLAGS: 1, v.DEPTH: v.FIRST + 20, v.LENGTH: 54, v.TOTAL: 40})
    guard = space[v.PROTO].equals(v.TCP) & space[v.DEPTH].between(v.FIRST + 20)
    guard &= space[v.TCP_FLAGS].masked(0, _RST) & _may_be_answered(space)
    ensures = space[v.TCP_FLAGS].among((_RST, _RST | _ACK)) & _to_one_station(space)
    return _answer(made, dict(v.OPPOSITE), guard, ensures)


def _unreachable(space: Space, made: Ranges, source: int, code: int) -> Effect:
    made |= fixed({v.PROTO: v.ICMP, v.SPORT: 3 << 8 | code, v.SRC: source})
    made |= {v.DSCP: (48, 55), v.ECN: (0, 2), v.DEPTH: (v.FIRST + 28, v.DEPTH.full)}
    moves = {v.DST: v.SRC} if source else {v.DST: v.SRC, v.SRC: v.DST}
    query = space.union(space[v.SPORT].masked(kind << 8, 0xFF00) for kind in _QUERIES)
    guard = _may_be_answered(space) & (~space[v.PROTO].equals(v.ICMP) | query)
    return _answer(made, moves, guard, _to_one_station(space))


def outcome_phrase(name: str, words: tuple[int, ...]) -> str:
    """What `diff` says of a test. Its words are followed by the output that the packet took."""
    if name == "RATE_LIMIT":
        _, _, packets, seconds, burst, *_, output = words
        limit = f"a limit of {packets:,} in {seconds:,} s with a burst of {burst:,}"
        return f"if {'over' if output else 'within'} {limit}"
    if words[_COMMAND] == _SET:
        return "noted in a recent list"
    return f"if a recent list {'does not match' if words[-1] else 'matches'}"
