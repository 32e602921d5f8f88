"""What a flow's entry does, worked out from the translators that the flow has passed."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from chainfold.synthesizer.model.chain import Pattern, Translator
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.variables import Var

_ORDERS = {"same": 0, "random": 1, "sequential": 2}
_LONGEST_TIMEOUT = 1 << 27


class MappingHop(NamedTuple):
    element: str
    settings: Translator
    pattern: Pattern

    def __hash__(self) -> int:
        return hash(self.element)


class TableId(NamedTuple):
    identity: int
    capacity: int | None


class FlowMapping(NamedTuple):
    """A flow entry's translation. Its identity only finds the hops to compare its values with."""

    identity: int
    table: TableId  # The table that holds the flow's reply key.
    writes: tuple[tuple[Var, tuple[int, int]], ...]  # Each field's lowest and highest new value.
    order: int
    timeouts: tuple[int, ...]
    host_share: int = 100

    @property
    def allocates(self) -> bool:
        return any(low < high for _, (low, high) in self.writes)


@lru_cache(4096)
def identity(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "little")


def written(hops: Sequence[MappingHop]) -> dict[Var, tuple[int, int]]:
    found: dict[Var, tuple[int, int]] = {}
    for _, _, pattern in hops:
        for var, value in (v.SRC, pattern.src), (v.DST, pattern.dst), (v.DPORT, pattern.dport):
            found |= {} if value is None else {var: (value, value)}
        found |= {v.SPORT: pattern.sports} if pattern.sports else {}
    return {var: found[var] for var in v.TUPLE if var in found}


def mapping_of(hops: Sequence[MappingHop]) -> FlowMapping:
    names = [
        f"{name} {p.src} {p.sports} {p.dst} {p.dport} {p.forward_output} {p.reply_output}"
        + ("" if p.order == "same" else f" {p.order}")
        for name, _, p in hops
    ]
    order = next((hop.pattern.order for hop in reversed(hops) if hop.pattern.sports), "same")
    timeouts = zip(*(hop.settings.timeouts for hop in hops), strict=True)
    return FlowMapping(
        identity(";".join(names)),
        TableId(identity(hops[-1].element), hops[-1].settings.capacity),
        tuple(written(hops).items()),
        _ORDERS[order],
        tuple(min(*each, _LONGEST_TIMEOUT) for each in timeouts),
        min(hop.settings.host_share for hop in hops),
    )
