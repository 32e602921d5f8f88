"""Finds the live routes that lie inside a router's own prefixes. See `LiveRouter.specifics`."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from chainfold.common.prefixes import REMOVE, Edits, Prefix, address_of, length_of, prefix_of

_MOST_LISTED = 1024  # Beyond this, an own prefix stands for all the routes inside it.


class Specifics:
    def __init__(self, own: Collection[Prefix]) -> None:
        self.own = frozenset(own)
        self._lengths = sorted({length_of(prefix) for prefix in own}, reverse=True)
        self._inside: dict[Prefix, set[Prefix]] = defaultdict(set)  # By the longest own prefix.
        # Nearly every route is ruled out by its first byte.
        self._first_bytes = {
            byte
            for prefix in own
            for byte in range(prefix >> 32, (prefix >> 32) + (256 >> length_of(prefix) or 1))
        }

    def edit(self, edits: Edits) -> bool:
        """Returns whether any of them lies inside an own prefix."""
        found = False
        for prefix in [p for p in edits if p >> 32 in self._first_bytes]:
            if (outer := self._around(prefix)) is not None:
                found = True
                if edits[prefix] == REMOVE:
                    self._inside[outer].discard(prefix)
                else:
                    self._inside[outer].add(prefix)
        return found

    def _around(self, prefix: Prefix) -> Prefix | None:
        shorter = (n for n in self._lengths if n < length_of(prefix))
        candidates = (prefix_of(address_of(prefix), length) for length in shorter)
        return next((outer for outer in candidates if outer in self.own), None)

    def members(self) -> set[Prefix]:
        found: set[Prefix] = set()
        for outer, inside in sorted(self._inside.items(), key=lambda item: len(item[1])):
            listed: Iterable[Prefix] = (
                inside if len(found) + len(inside) <= _MOST_LISTED else [outer]
            )
            found.update(listed)
        return found
