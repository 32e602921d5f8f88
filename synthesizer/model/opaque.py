"""Functions whose insides are unknown. Each cuts its chain, which gains two ports that face it.

Packets that leave by those ports go to the function. Nothing is assumed of those that come back.
"""

from pathlib import Path
from typing import NamedTuple

from chainfold.common.errors import Place

INNER, OUTER = "inner", "outer"  # The devices that face its inside and its outside.


class Ring(NamedTuple):
    """The settings of a worker on the rewriters' shared rings. The fields are named as in YAML."""

    worker: str
    fails_open: bool = False
    threshold: int = 32
    timeout_us: int = 200
    stall_ms: int = 250
    growth: int = 0


class StandIn(NamedTuple):
    """What the lab runs in place of an opaque function. Only the lab reads the file."""

    file: Path  # For Click on switch ports, and for the matcher on a ring.
    place: Place


class Opaque(NamedTuple):
    name: str
    place: Place
    ring: Ring | None  # None if it is on switch ports.
    stand_in: StandIn | None = None
    interfaces: tuple[str, str] = ("eth0", "eth1")  # Of its host in the lab.

    @property
    def ports(self) -> tuple[str, str]:
        return f"{self.name}.{INNER}", f"{self.name}.{OUTER}"

    def across(self, port: str) -> str:
        inner, outer = self.ports
        return outer if port == inner else inner

    @property
    def attachment(self) -> str:
        return attached(self.ring)


def attached(ring: Ring | None) -> str:
    """How a function is attached, in a phrase that leaves out default settings."""
    if not ring:
        return "on switch ports"
    terms = list(zip(Ring._fields, ring, Ring(ring.worker), strict=True))[2:]
    numbers = "".join(f", {name} {own}" for name, own, usual in terms if own != usual)
    return f"worker {ring.worker}, fails {'open' if ring.fails_open else 'closed'}{numbers}"
