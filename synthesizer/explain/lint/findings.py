"""What every part of a check reports."""

from collections.abc import Sequence
from typing import NamedTuple

from chainfold.common.errors import Place

_MOST_LISTED = 6


class Finding(NamedTuple):
    kind: str
    place: Place | None
    message: str
    element: str | None = None
    covered_by: tuple[Place, ...] = ()
    is_rule: bool = False  # Whether the place is that of a rule, which is worth quoting.


def listed(names: Sequence[str]) -> str:
    """ "a, b and c", shortened if there are many."""
    if len(names) > _MOST_LISTED:
        names = [*names[: _MOST_LISTED - 1], f"{len(names) - _MOST_LISTED + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
