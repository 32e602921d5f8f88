"""What every back end reports about its output."""

from collections.abc import Sequence
from typing import NamedTuple

from chainfold.synthesizer.ir.plan import Decision
from chainfold.synthesizer.model.fields import DST


class TableUse(NamedTuple):
    name: str
    kind: str
    entries: int
    id: int


class Deviation(NamedTuple):
    """A difference from Click that gets no packet round a rule, and breaks no sound traffic."""

    name: str
    description: str


def stage_kind(stage: Sequence[tuple[str, Decision]]) -> str:
    """ "route" for a stage whose rules mostly read the destination alone, otherwise "acl"."""
    routes = [[c.field for c in rule.match] == [DST] for _, d in stage for rule in d.rules]
    return "route" if 2 * sum(routes) > len(routes) else "acl"


UNCHECKED = Deviation(
    "unchecked-headers",
    "The switch checks no IP checksum or total length for CheckIPHeader, and trims no padding.",
)
