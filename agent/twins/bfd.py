"""Learns from a daemon's own BFD packets which next hops have failed.

A daemon takes seconds to rewrite a full table after a failure, but tells its peer at once that the
session is down. That one packet lets the rack take the next hop out of its groups.
"""

from typing import TypeAlias

from chainfold.agent.twins.frames import ADMIN_DOWN, DOWN, UP

Neighbour: TypeAlias = tuple[str, bytes]  # The router's interface, and an address on it.

# By then the daemon's routes tell the truth, even if it has stopped using BFD with that neighbour.
HOLD_S = 60


class BfdWatch:
    def __init__(self) -> None:
        self._up: set[Neighbour] = set()
        self._leaving: set[Neighbour] = set()
        self._failed_at: dict[Neighbour, float] = {}

    def sent(self, neighbour: Neighbour, state: int, now: float) -> None:
        if state == UP:
            self._up.add(neighbour)
            self._failed_at.pop(neighbour, None)
            return
        if state == DOWN and neighbour in self._up and neighbour not in self._leaving:
            self._failed_at[neighbour] = now
        self._up.discard(neighbour)
        self._leaving.discard(neighbour)

    def received(self, neighbour: Neighbour, state: int) -> None:
        """A neighbour that turns BFD off has not failed (RFC 5882, section 3.2)."""
        if state == ADMIN_DOWN and neighbour in self._up:
            self._leaving.add(neighbour)
        elif state == UP:
            self._leaving.discard(neighbour)

    def failed(self, now: float) -> list[Neighbour]:
        self._failed_at = {n: at for n, at in self._failed_at.items() if now < at + HOLD_S}
        return sorted(self._failed_at)
