"""A finding of `chainfold check`, and the wording that its parts share."""

from collections.abc import Sequence
from typing import NamedTuple

from chainfold.common.errors import Place

_MOST_LISTED = 6


class LintFinding(NamedTuple):
    kind: str
    place: Place | None
    message: str
    element: str | None = None
    covered_by: tuple[Place, ...] = ()
    is_rule: bool = False  # Whether the place is that of a rule, which is worth quoting.


def listed(names: Sequence[str]) -> str:
    """The names as in "a, b and c", shortened if there are many."""
    if len(names) > _MOST_LISTED:
        names = [*names[: _MOST_LISTED - 1], f"{len(names) - _MOST_LISTED + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
