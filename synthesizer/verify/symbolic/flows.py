"""The flows that packets can open, and so the keys on which a lookup may hit."""

from dataclasses import dataclass, field
from typing import NamedTuple, Optional

from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.change import Change, TakenRoute, anything
from chainfold.synthesizer.verify.symbolic.mappings import FlowMapping, MappingHop
from chainfold.synthesizer.verify.symbolic.space import Set, Space
from chainfold.synthesizer.verify.symbolic.variables import Var

KEY = (v.PROTO, *v.TUPLE)
_LARGE = 20_000  # Nodes. Exchanging the addresses of a larger set can square it.


class Trail(NamedTuple):
    """How the frames of a search came to be what its variables now describe."""

    port: str
    start: object = None  # Where the compiled files went on from.
    before: Optional["Trail"] = None
    frames: Set | None = None  # The frames before `changes`.
    changes: tuple[Change, ...] = ()
    needs: Optional["Flows"] = None  # A flow that had to be there.
    reply: bool = False
    joins: tuple[tuple[Set, "Trail"], ...] = ()  # Or it joins these trails, each with its frames.
    turn: int = 0  # How many other flows must come first for a round robin to pick this pattern.
    route: TakenRoute | None = None  # A live route that had to be there.


def translating(mapping: FlowMapping) -> Change:
    """What a flow's entry does to a packet that goes forward."""
    keeps = (v.SPORT,) if mapping.allocates else ()
    return Change(dict(mapping.writes), scrambles="checksums", keeps=keeps)


@dataclass(eq=False)
class Flows:
    """All the flows that one sequence of hops opens for one entry port."""

    space: Space
    hops: tuple[MappingHop, ...]
    mapping: FlowMapping
    entry: str
    was_reply: bool
    shard: Var | None
    keys: Set
    openers: list[tuple[Set, Trail, int]] = field(default_factory=list)
    _mirrored: dict[tuple[Set, bool], Set] = field(default_factory=dict)

    def add(self, frames: Set, trail: Trail, turn: int) -> bool:
        """Note frames that open these flows. Returns whether any of them has a new key."""
        keys = self.keys | self.space.keep(frames, KEY)
        if grown := keys != self.keys:
            self.keys = keys
            self.openers.append((frames, trail, turn))
        return grown

    def replies(self, among: Set) -> Set:
        """Those of `among` that may be replies."""
        for var, (low, high) in self.mapping.writes:
            among &= self.space[v.OPPOSITE[var]].between(low, high)
        return among & self._mirror(restored=False) if among.satisfiable() else among

    def restoring(self) -> Change:
        """What a hit does to a reply."""
        changed = anything(*(v.OPPOSITE[var] for var, _ in self.mapping.writes))
        keeps = (v.DPORT,) if self.mapping.allocates else ()
        return Change(changed, {}, 0, "checksums", self._mirror(restored=True), keeps)

    def _mirror(self, restored: bool) -> Set:
        space = self.space
        if (self.keys, restored) not in self._mirrored:
            keys = space.forget(self.keys, () if restored else dict(self.mapping.writes))
            parts = [keys]
            if keys.node_count() > _LARGE:  # More replies are then proved than can occur.
                parts = [space.forget(keys, [address]) for address in (v.SRC, v.DST)]
            result = space.all
            for part in parts:
                result &= space.substitute(part, {var: space[to] for var, to in v.OPPOSITE.items()})
            self._mirrored[self.keys, restored] = result
        return self._mirrored[self.keys, restored]
