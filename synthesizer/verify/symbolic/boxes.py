"""Says a set of packets as a few rules that a person can read."""

from ipaddress import IPv4Address
from typing import NamedTuple

from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.space import Set, Space, Values
from chainfold.synthesizer.verify.symbolic.variables import Term, Var

FIELDS = (v.DSCP, v.TCP_FLAGS, v.SPORT, v.DPORT, v.SRC, v.DST, v.PROTO)  # In the order widened.
MOST_RULES = 6
_LIKED = {v.PROTO: v.TCP, v.SRC: 0x0A000005, v.DST: 0xC6336407, v.SPORT: 40000, v.DPORT: 40000}
_MASKED = (v.TCP_FLAGS, v.SRC, v.DST)
_PROTOCOLS = {v.ICMP: "icmp", v.TCP: "tcp", v.UDP: "udp"}

Box = dict[Var, tuple[int, int]]  # A value and a mask for those in _MASKED, otherwise a range.


class Summary(NamedTuple):
    text: str
    frames: Set  # The frames that the text stands for.


def value_text(var: Var, low: int, high: int) -> str:
    def one(value: int) -> str:
        if var.bits == 48:
            return value.to_bytes(6).hex(":")
        return str(IPv4Address(value)) if var.bits == 32 else str(value)

    return one(low) + (f"-{one(high)}" if high > low else "")


def fields_of(space: Space) -> tuple[Var, ...]:
    """What a rule may speak of: the header's fields, and the sets that its addresses lie in."""
    return *space.member_bits, *FIELDS


def rules(space: Space, frames: Set, avoided: Set, care: Set) -> list[Summary]:
    """Rules that cover `frames`, and as little of `avoided` as they can. A rule says "part of" if
    it also takes in frames of `care` that are not among `frames`."""
    wanted = space.keep(frames, fields_of(space))
    barred = space.keep(avoided, fields_of(space)) & ~wanted
    parts = _cover(space, wanted, barred, MOST_RULES)

    def marked(text: str, said: Set) -> str:
        return f"part of {text}" if (said & care & ~frames).satisfiable() else text

    if len(parts) > 1:  # One rule with a few exceptions may say it better.
        text, said = _about(space, wanted)
        holes = [
            _about(space, hole) for hole in _cover(space, barred & said, wanted, len(parts) + 1)
        ]
        excepted = space.union(hole for _, hole in holes)
        if len(holes) <= len(parts) and not (excepted & wanted).satisfiable():
            if holes:
                text += f", except {' and '.join(name for name, _ in holes)}"
            return [Summary(marked(text, said & ~excepted), frames)]
    return [Summary(marked(*_about(space, part)), part & frames) for part in parts]


def _cover(space: Space, left: Set, barred: Set, most: int) -> list[Set]:
    """Divides `left` among boxes that avoid `barred`. The last part takes whatever remains."""
    parts: list[Set] = []
    while left.satisfiable():
        part = left
        if len(parts) < most - 1:
            box = _widened(space, space.pick(left, _LIKED), barred)
            ported = _without(space, box, v.PROTO) & space[v.PROTO].among((v.TCP, v.UDP))
            alike = box.get(v.PROTO) == (v.TCP, v.TCP) and not (ported & barred).satisfiable()
            part &= ported if alike else _set(space, box)
        parts.append(part)
        left &= ~part
    return parts


def _about(space: Space, frames: Set) -> tuple[str, Set]:
    """The narrowest rule that takes in all of `frames`, and all that it takes in."""
    hull = _hull(space, frames)
    protocols = space.keep(frames, [v.PROTO])
    if not (protocols & ~space[v.PROTO].among(_PROTOCOLS)).satisfiable():
        present = (n for n in _PROTOCOLS if (protocols & space[v.PROTO].equals(n)).satisfiable())
        names = (_PROTOCOLS[number] for number in present)
        return _text(space, hull, "/".join(names)), _set(space, hull) & protocols
    return _text(space, hull), _set(space, hull)


def _set(space: Space, box: Box) -> Set:
    result = space.all
    for var, ends in box.items():
        result &= space[var].masked(*ends) if var in _MASKED else space[var].between(*ends)
    return result


def _without(space: Space, box: Box, free: Var) -> Set:
    return _set(space, {var: ends for var, ends in box.items() if var is not free})


def _widened(space: Space, point: Values, outside: Set) -> Box:
    every = fields_of(space)
    box = {var: (point[var], var.full if var in _MASKED else point[var]) for var in every}
    for var in every:  # First leave out every field that does not matter.
        if not (_without(space, box, var) & outside).satisfiable():
            del box[var]
    for var in list(box):
        barred = space.keep(_without(space, box, var) & outside, [var])
        value, mask = point[var], var.full
        if var not in _MASKED:
            below, above = barred & space[var].between(0, value), barred & space[var].between(value)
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
    return space.pick(values, {var: var.full if highest else 0})[var]


def _hull(space: Space, frames: Set) -> Box:
    box = {}
    for var in fields_of(space):
        values = space.keep(frames, [var])
        low, high = (_extreme(space, values, var, highest) for highest in (False, True))
        mask = var.full >> (low ^ high).bit_length() << (low ^ high).bit_length()
        if mask if var in _MASKED else high - low < var.full:
            box[var] = (low & mask, mask) if var in _MASKED else (low, high)
    return box


def _text(space: Space, box: Box, protocols: str = "") -> str:
    low, high = box.get(v.PROTO, (0, v.PROTO.full))
    kind = _PROTOCOLS.get(low) if low == high else protocols
    ends = []
    for address, port in (v.SRC, v.SPORT), (v.DST, v.DPORT):
        value, mask = box.get(address, (0, 0))
        ends.append(
            f"{IPv4Address(value)}/{mask.bit_count()}".removesuffix("/32") if mask else "any"
        )
        if port in box and kind != "icmp":
            ends[-1] += f":{value_text(port, *box[port])}"
    numbered = f"proto {value_text(v.PROTO, low, high)}" if v.PROTO in box else "ip"
    words = [kind or numbered, " > ".join(ends)]
    if kind == "icmp" and v.SPORT in box:
        (first, code), (last, last_code) = (divmod(end, 256) for end in box[v.SPORT])
        words += [f"type={value_text(v.PROTO, first, last)}"]
        if first == last and last_code - code < 255:
            words += [f"code={value_text(v.PROTO, code, last_code)}"]
    if v.TCP_FLAGS in box:
        words += ["flags={:#04x}/{:#04x}".format(*box[v.TCP_FLAGS])]
    if v.DSCP in box:
        words += [f"dscp={value_text(v.DSCP, *box[v.DSCP])}"]
    words += [
        _member_text(*own, box[bit][0]) for bit, own in space.member_bits.items() if bit in box
    ]
    return " ".join(words)


def _member_text(name: str, address: Term, holds: int) -> str:
    which = IPv4Address(address) if isinstance(address, int) else address
    router, is_hint, _ = name.partition("/")  # Only a router's `specifics` has such a name.
    if is_hint:
        return f"[{which} has {'a' if holds else 'no'} live route in {router}]"
    return f"[{which} {'in' if holds else 'not in'} {name}]"
