"""What every protocol's driver does."""

from collections.abc import Collection, Container
from typing import Any, NamedTuple, Protocol

from chainfold.common.errors import ChainfoldError
from chainfold.controller.switch.entries import Changes, Does, Key, Rows
from chainfold.controller.switch.layout import Layout

BATCH = 250  # Changes in a write. Few enough that a failover does not wait behind one.


class Refused(ChainfoldError):
    """The switch is there, and would not take a row. Others of the same write may have been taken."""

    def __init__(self, key: Key, reason: str, full: bool) -> None:
        cause = (
            f"the switch's table {key[0]} is full"
            if full
            else f"the switch refused an entry of table {key[0]}: {reason}"
        )
        remedy = "shorten the rules" if full else "check that it has room, and suits the target"
        super().__init__(None, cause, remedy)
        self.key = key


class Superseded(ChainfoldError):
    def __init__(self, whose: str) -> None:
        super().__init__(None, f"a newer controller is in charge of {whose}", "stop one of the two")


class Unchecked(ChainfoldError):
    """The switch may well be safe, but that cannot be established."""


class Reading(NamedTuple):
    does: Does
    packets: int


class Findings(NamedTuple):
    """Of an inspection of the switch's settings."""

    repairs: list[str]  # What was unsafe, and has been put right.
    hazards: list[ChainfoldError]  # What is unsafe still, or `Unchecked`.


class Ports(NamedTuple):
    down: frozenset[int]  # Those that are known to have no link.
    received: dict[int, int]  # Frames, by port.
    lag_s: float  # A count that has stood still for this long shows that no frames come.
    listed: frozenset[int] = frozenset()  # All that it has, if it says.


class Driver(Protocol):
    layout: Layout
    # It runs another P4 program than the rack's, so no row can be read or written.
    needs_pipeline: bool

    async def read(self) -> dict[Key, Reading]: ...

    async def write(self, changes: Changes, held: Container[Key]) -> None:
        """Returns once all are in the tables. There may be `BATCH` at most."""
        ...

    async def settle(self) -> None:
        """Returns once the switch's cache, if it has one, has followed all that was written."""
        ...

    async def sizes(self, wanted: Rows) -> dict[Any, int]:
        """How many rows each table holds, where the switch says. Raises if it lacks a feature for these."""
        ...

    async def ping(self) -> Findings:
        """Keeps the connection alive, and puts right any setting that someone has changed."""
        ...

    async def ports(self, counted: Collection[int]) -> Ports:
        """The state of its links, and the frames that it has received by at least those `counted`."""
        ...

    async def await_cache_round(self) -> None:
        """Returns once the switch has next gone over its cache, or at once if that cannot be seen."""
        ...

    async def push_pipeline(self) -> None:
        """It empties every table."""
        ...
