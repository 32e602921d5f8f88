"""What every protocol's driver does."""

from collections.abc import Collection, Container
from typing import Any, NamedTuple, Protocol

from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import Edits, Prefix
from chainfold.synthesizer.backends.entries import Changes, Entries, Instructions, Key
from chainfold.synthesizer.backends.layout import Layout
from chainfold.synthesizer.backends.runtime import PrefixKind, PrefixTable

BATCH = 250  # Changes in a write. Few enough that a failover does not wait behind one.
PREFIX_BATCH = 2000
DAMAGED = -1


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


class PrefixDriver(Protocol):
    """The switch's longest-prefix tables. They may be huge, so no call holds up the event loop, or a
    write of other entries, for long. `Driver.read` leaves their entries out."""

    async def room(self, kind: PrefixKind) -> int:
        """How many prefixes all tables of this kind can hold together. 0 if the switch has none."""

    async def read(self, kind: PrefixKind) -> dict[PrefixTable, dict[Prefix, int]]:
        """An entry that is not as `write` leaves it has the value `DAMAGED`, or is deleted."""

    async def count(self, kind: PrefixKind) -> int | None:
        """How many prefixes the tables of this kind hold, if that can be found without reading them."""

    async def write(self, table: PrefixTable, edits: Edits, held: Container[Prefix]) -> None:
        """Makes the edits, of which there are `PREFIX_BATCH` at most, in their order or at one instant."""

    async def packets(self, table: PrefixTable, prefixes: Collection[Prefix]) -> dict[Prefix, int]:
        """How many packets each of some blocks has dropped."""


class NoPrefixes:
    """The `PrefixDriver` of a switch that has no such tables."""

    async def room(self, kind: PrefixKind) -> int:
        return 0

    async def read(self, kind: PrefixKind) -> dict[PrefixTable, dict[Prefix, int]]:
        return {}

    async def count(self, kind: PrefixKind) -> int | None:
        return 0

    async def write(self, table: PrefixTable, edits: Edits, held: Container[Prefix]) -> None:
        cause = f"the switch has no table of {table.kind.replace('_', ' ')}"
        raise ChainfoldError(None, cause, "see `chainfold status`")

    async def packets(self, table: PrefixTable, prefixes: Collection[Prefix]) -> dict[Prefix, int]:
        return {}


class Driver(Protocol):
    prefixes: PrefixDriver
    layout: Layout
    # The switch runs another P4 program than the rack's, so no chain's rules can be read or written.
    needs_pipeline: bool

    async def read(self) -> dict[Key, Reading]: ...

    async def write(self, changes: Changes, held: Container[Key]) -> None:
        """Returns once all the changes are in the tables. There may be `BATCH` at most."""

    async def collect_counts(self) -> None:
        """Has the switch count the packets that its cache has passed, lest a new entry get them."""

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
