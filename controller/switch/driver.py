"""What every protocol's driver does."""

from collections.abc import Collection, Container
from typing import Any, NamedTuple, Protocol

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.backends.entries import Changes, Entries, Instructions, Key
from chainfold.synthesizer.backends.layout import Layout

BATCH = 250  # Changes in a write. Few enough that a failover does not wait behind one.


class Refused(ChainfoldError):
    """The switch is there, and would not take an entry. Other entries of the same write may have been taken."""

    def __init__(self, key: Key, reason: str, full: bool) -> None:
        cause = (
            f"the switch's table {key.table} is full"
            if full
            else f"the switch refused an entry of table {key.table}: {reason}"
        )
        remedy = "shorten the rules" if full else "check that it has room, and suits the target"
        super().__init__(None, cause, remedy)
        self.key = key


class Superseded(ChainfoldError):
    def __init__(self, whose: str) -> None:
        super().__init__(None, f"a newer controller is in charge of {whose}", "stop one of the two")


class Reading(NamedTuple):
    instructions: Instructions
    packets: int


class Inspection(NamedTuple):
    """The result of an inspection of the switch's settings."""

    repairs: list[str]  # What was unsafe, and has been put right.
    hazards: list[ChainfoldError]  # What is unsafe still, or could not be checked.


class Ports(NamedTuple):
    down: frozenset[int]  # Those that are known to have no link.
    received: dict[int, int]  # Frames, by port.
    lag_s: float  # A count that has stood still for this long shows that no frames come.
    listed: frozenset[int] = frozenset()  # Every port that the switch has, if it lists them.


class Driver(Protocol):
    layout: Layout
    # The switch runs another P4 program than the rack's, so no chain's rules can be read or written.
    needs_pipeline: bool

    async def read(self) -> dict[Key, Reading]: ...

    async def write(self, changes: Changes, held: Container[Key]) -> None:
        """Returns once all the changes are in the tables. There may be `BATCH` at most."""

    async def settle(self) -> None:
        """Returns once the switch's cache, if it has one, has followed all that was written."""

    async def sizes(self, wanted: Entries) -> dict[Any, int]:
        """Each table's size, where the switch says. Raises if it lacks a feature that `wanted` needs."""

    async def ping(self) -> Inspection:
        """Keeps the connection alive, and puts right any setting that someone has changed."""

    async def ports(self, counted: Collection[int]) -> Ports:
        """The state of the switch's links, and the frames received by at least the ports `counted`."""

    async def await_cache_round(self) -> None:
        """Returns once the switch has next gone over its cache, or at once if that cannot be seen."""

    async def push_pipeline(self) -> None:
        """Called only if `needs_pipeline`. Pushes the rack's P4 program, which empties every table."""
