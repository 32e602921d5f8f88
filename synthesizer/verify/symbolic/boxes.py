"""Says a set of packets as a few rules that a person can read."""

from ipaddress import IPv4Address
from typing import NamedTuple

from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.space import Set, Space, Values
from chainfold.synthesizer.verify.symbolic.variables import Var

FIELDS = (v.DSCP, v.TCP_FLAGS, v.SPORT, v.DPORT, v.SRC, v.DST, v.PROTO)  # In the order widened.
MOST_RULES = 6
_LIKED = {v.PROTO: v.TCP, v.SRC: 0x0A000005, v.DST: 0xC6336407, v.SPORT: 40000, v.DPORT: 40000}
_MASKED = (v.TCP_FLAGS, v.SRC, v.DST)
_PROTOCOLS = {v.ICMP: "icmp", v.TCP: "tcp", v.UDP: "udp"}

Box = dict[Var, tuple[int, int]]  # A value and a mask for those in _MASKED, otherwise a range.


class Rule(NamedTuple):
    text: str
    frames: Set  # Those that it stands for.


def value_text(var: Var, low: int, high: int) -> str:
    def one(value: int) -> str:
        if var.bits == 48:
            return value.to_bytes(6).hex(":")
        return str(IPv4Address(value)) if var.bits == 32 else str(value)

    return one(low) + (f"-{one(high)}" if high > low else "")


def rules(space: Space, frames: Set, avoided: Set, care: Set) -> list[Rule]:
    """Covers `frames`, and as little of `avoided` as it can. A rule that stands for only a part of
    what it says of `care` is marked so."""
    wanted = space.keep(frames, FIELDS)
    barred = space.keep(avoided, FIELDS) & ~wanted
    parts = _cover(space, wanted, barred, MOST_RULES)
    if len(parts) > 1:  # One rule with a few exceptions may say it better.
        holes = _cover(space, barred & _about(space, wanted)[1], wanted, len(parts) + 1)
        named = [_about(space, hole) for hole in holes]
        excepted = space.union(frames for _, frames in named)
        if len(holes) <= len(parts) and not (excepted & wanted).satisfiable():
            text, said = _about(space, wanted)
            partly = (said & ~excepted & care & ~frames).satisfiable()
            exceptions = f", except {' and '.join(t for t, _ in named)}" * bool(named)
            return [Rule("part of " * partly + text + exceptions, frames)]
    found = []
    for part in parts:
        text, said = _about(space, part)
        found.append(Rule("part of " * (said & care & ~frames).satisfiable() + text, part & frames))
    return found


def _cover(space: Space, left: Set, barred: Set, most: int) -> list[Set]:
    """Divides `left` among boxes that avoid `barred`. The last part takes whatever remains."""
    parts: list[Set] = []
    while left.satisfiable():
        part = left
        if len(parts) < most - 1:
            box = _widened(space, space.pick(left, _LIKED), barred)
            ported = _set(space, box | {v.PROTO: (0, v.PROTO.full)}) & _ported(space)
            alike = box.get(v.PROTO) == (v.TCP, v.TCP) and not (ported & barred).satisfiable()
            part &= ported if alike else _set(space, box)
        parts.append(part)
        left &= ~part
    return parts


def _ported(space: Space) -> Set:
    return space[v.PROTO].among((v.TCP, v.UDP))


def _about(space: Space, frames: Set) -> tuple[str, Set]:
    """The narrowest rule that takes in all of `frames`, and all that it takes in."""
    hull = _hull(space, frames)
    protocols = space.keep(frames, [v.PROTO])
    if not (protocols & ~space[v.PROTO].among(_PROTOCOLS)).satisfiable():
        names = (
            name
            for number, name in _PROTOCOLS.items()
            if (protocols & space[v.PROTO].equals(number)).satisfiable()
        )
        return _text(hull, "/".join(names)), _set(space, hull) & protocols
    return _text(hull), _set(space, hull)


def _one(space: Space, var: Var, ends: tuple[int, int]) -> Set:
    return space[var].masked(*ends) if var in _MASKED else space[var].between(*ends)


def _set(space: Space, box: Box) -> Set:
    result = space.all
    for var, ends in box.items():
        result &= _one(space, var, ends)
    return result


def _widened(space: Space, point: Values, outside: Set) -> Box:
    box = {var: (point[var], var.full if var in _MASKED else point[var]) for var in FIELDS}
    for var in FIELDS:  # First leave out every field that does not matter.
        if not (
            _set(space, {f: e for f, e in box.items() if f is not var}) & outside
        ).satisfiable():
            del box[var]
    for var in list(box):
        barred = space.keep(
            _set(space, {f: e for f, e in box.items() if f is not var}) & outside, [var]
        )
        value, mask = point[var], var.full
        if var not in _MASKED:
            below, above = (
                barred & space[var].between(*r) for r in ((0, value), (value, var.full))
            )
            box[var] = (
                _extreme(space, below, var, highest=True) + 1 if below.satisfiable() else 0,
                _extreme(space, above, var, highest=False) - 1 if above.satisfiable() else var.full,
            )
            continue
        for bit in (1 << n for n in range(var.bits)):
            if not (barred & space[var].masked(value & (mask ^ bit), mask ^ bit)).satisfiable():
                mask ^= bit
            elif var is not v.TCP_FLAGS:
                break
        box[var] = value & mask, mask
    return box


def _extreme(space: Space, values: Set, var: Var, highest: bool) -> int:
    return space.pick(values, {var: var.full * highest})[var]


def _hull(space: Space, frames: Set) -> Box:
    box = {}
    for var in FIELDS:
        values = space.keep(frames, [var])
        low, high = (_extreme(space, values, var, highest) for highest in (False, True))
        mask = var.full >> (low ^ high).bit_length() << (low ^ high).bit_length()
        if mask if var in _MASKED else high - low < var.full:
            box[var] = (low & mask, mask) if var in _MASKED else (low, high)
    return box


def _text(box: Box, protocols: str = "") -> str:
    low, high = box.get(v.PROTO, (0, v.PROTO.full))
    kind = _PROTOCOLS.get(low) if low == high else protocols
    words = [kind or (f"proto {value_text(v.PROTO, low, high)}" if v.PROTO in box else "ip")]
    for address, port in (v.SRC, v.SPORT), (v.DST, v.DPORT):
        value, mask = box.get(address, (0, 0))
        end = f"{IPv4Address(value)}/{mask.bit_count()}".removesuffix("/32") if mask else "any"
        words += [
            end + (f":{value_text(port, *box[port])}" if port in box and kind != "icmp" else ""),
            ">",
        ]
    words.pop()
    if kind == "icmp" and v.SPORT in box:
        (first, code), (last, last_code) = (divmod(end, 256) for end in box[v.SPORT])
        words += [f"type={value_text(v.PROTO, first, last)}"]
        words += [f"code={value_text(v.PROTO, code, last_code)}"] * (
            first == last and last_code - code < 255
        )
    if v.TCP_FLAGS in box:
        words += ["flags={:#04x}/{:#04x}".format(*box[v.TCP_FLAGS])]
    if v.DSCP in box:
        words += [f"dscp={value_text(v.DSCP, *box[v.DSCP])}"]
    return " ".join(words)
