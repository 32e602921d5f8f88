"""Moves a proof on to new variables, once a lookup or an action has changed the frame.

Afterwards the variables describe the changed frame, so a loop comes back to sets that it has had.
"""

from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Literal, NamedTuple

from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.frame import TRANSPORT_CHECKSUMS, Frame
from chainfold.synthesizer.verify.symbolic.space import Set, Space
from chainfold.synthesizer.verify.symbolic.variables import Term, Var

Ranges = dict[Var, tuple[int, int]]
_ADDRESSES = (v.SRC, v.DST)


def anything(*changed: Var) -> Ranges:
    return {var: (0, var.full) for var in changed}


def fixed(values: dict[Var, int]) -> Ranges:
    return {var: (value, value) for var, value in values.items()}


@dataclass(frozen=True)
class Change:
    """Writes that are made at once. A variable that is moved from must be set or moved to."""

    sets: Ranges = field(default_factory=dict)  # Each gets any value in its range.
    moves: dict[Var, Var] = field(default_factory=dict)  # Each key takes the other's value.
    ttl: int = 0
    # Which bytes with no name it may change: the IP checksum, whatever may be a checksum, a port or
    # an option, or all.
    scrambles: Literal["nothing", "header", "checksums", "all"] = "nothing"
    ensures: Set | None = None
    keeps: tuple[Var, ...] = ()  # A port among `sets` that a NAT keeps if it can.
    mends: bool = False  # It may put a wrong IP checksum right.

    def usual(self, space: Space) -> "Change":
        """The change as it is when a NAT can keep the packet's port."""
        kept = Change({var: self.sets[var] for var in self.keeps}, ensures=self.ensures)
        sets = {var: ends for var, ends in self.sets.items() if var not in self.keeps}
        return replace(self, sets=sets, ensures=kept._result(space), keeps=())

    def after(self, space: Space, frames: Set) -> Set:
        if self.ttl:
            ttl = space[v.TTL]
            frames = space.substitute(frames, {v.TTL: ttl.plus(self.ttl)})
        if self.mends:
            frames |= space.forget(frames, [v.SUMS]) & space[v.SUMS].equals(1)
        moves = self._moves(space)
        lost = {*self._set(space), *moves} - set(moves.values())
        renamed = {old: space[new] for new, old in moves.items()}
        return space.substitute(space.forget(frames, lost), renamed) & self._result(space)

    def before(self, space: Space, frames: Set) -> Set:
        """The frames that this change can turn into one of `frames`."""
        frames = space.forget(frames & self._result(space), self._set(space))
        if self.mends:
            frames |= space.forget(frames & space[v.SUMS].equals(1), [v.SUMS])
        words = {new: space[old] for new, old in self._moves(space).items()}
        if self.ttl:
            words[v.TTL] = space[v.TTL].plus(-self.ttl)
        return space.substitute(frames, words)

    def _result(self, space: Space) -> Set:
        result = space.all if self.ensures is None else self.ensures
        for var, (low, high) in self.sets.items():
            result &= space[var].between(low, high)
        return result

    def _moves(self, space: Space) -> dict[Var, Var]:
        """An address that moves takes with it the sets that it lies in."""
        along = {
            bits[new]: bits[old]
            for bits in space.members.values()
            for new, old in self.moves.items()
            if new in _ADDRESSES and old in _ADDRESSES
        }
        return self.moves | along

    def _set(self, space: Space) -> list[Var]:
        new = [a for a in _ADDRESSES if a in self.sets or self.moves.get(a, a) not in _ADDRESSES]
        named = [*self.sets, *(bits[address] for bits in space.members.values() for address in new)]
        if self.scrambles == "nothing":
            return named
        hit = [
            var
            for (base, at), var in space.bytes.items()
            if self.scrambles == "all"
            or (base == "frame" and (at < 34 or self.scrambles == "checksums"))
            or (at in TRANSPORT_CHECKSUMS and base == "transport" and self.scrambles == "checksums")
        ]
        disturbed = [var for var in space.spares.values() if var.bits == 8]
        return [*named, *hit, *disturbed]

    def keeping(self, space: Space, term: Term) -> tuple["Change", Term]:
        """The same change, and what to call the present value of `term` after it."""
        if isinstance(term, int) or (term not in self.sets and term not in self.moves):
            return self, term
        for new, old in self.moves.items():
            if old is term:
                return self, new
        kept = space.spare("annotation", term.bits)
        return replace(self, moves=self.moves | {kept: term}), kept


class TakenRoute(NamedTuple):
    """What a live route says."""

    router: int  # The identity of its table.
    way: int
    neighbour: int  # The next hop, or 0 for any.


class Effect(NamedTuple):
    """One thing that an action may do."""

    output: int
    change: Change
    guard: Set | None = None  # The frames that it can happen to.
    makes: bool = False  # The result is a new packet.
    restores: bool = False  # A carrier NAT's mapping lets it in, so it counts as a reply.
    route: TakenRoute | None = None  # The live route that it needs.


def commit(*frames: Frame) -> tuple[Change, list[Frame]]:
    """Makes real the writes that all of `frames` have had. Returns what is left of each."""
    ttl = min(frame.ttl for frame in frames)
    columns = zip(*(frame.stamps for frame in frames), strict=False)
    stamps = len(list(takewhile(lambda each: len(set(each)) == 1, columns)))
    shared = {
        var: term
        for var, term in frames[0].writes
        if isinstance(term, int) and all(frame.term(var) == term for frame in frames)
    }
    sets = fixed(shared)
    if shared.get(v.ETH_TYPE, v.IPV4) != v.IPV4:
        sets |= fixed({v.DEPTH: v.NOT_IP})
    change = Change(sets, {}, ttl, "header" if ttl else "nothing", mends=bool(stamps))
    if stamps or any(var in shared for var in v.TUPLE):
        change = replace(change, scrambles="checksums")
    left = (frame._replace(ttl=frame.ttl - ttl, stamps=frame.stamps[stamps:]) for frame in frames)
    return change, [frame.write({var: var for var in shared}) for frame in left]


def flush(frame: Frame) -> Change:
    """The change that makes all of a frame's writes real. A chosen port may then be any."""
    change, [left] = commit(frame)
    return replace(change, sets=change.sets | anything(*dict(left.writes)))
