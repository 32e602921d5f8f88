"""What the lab and replay need of a software switch."""

from contextlib import AsyncExitStack
from typing import NamedTuple, Protocol

from chainfold.topologies.loaders.artefacts import Artefacts
from chainfold.topologies.loaders.deploy import Switch


class Progress(NamedTuple):
    decided: int  # Frames taken in and decided on.
    forwarded: int | None  # Of those, how many it means to send. None if it has already sent them.


class SoftwareSwitch(Protocol):
    async def start(self, ports: dict[int, str], cleanup: AsyncExitStack) -> Switch:
        """Run on these interfaces, by port number, until `cleanup` closes."""
        ...

    async def launch(self, ports: dict[int, str], cleanup: AsyncExitStack) -> None:
        """Likewise, for another to connect to."""
        ...

    async def load(self, artefacts: Artefacts, counted: bool) -> None:
        """Replace all entries with a file's, between packets."""
        ...

    async def entry_packets(self, artefacts: Artefacts) -> list[int | None]:
        """The exact count for each line of a file that was loaded as `counted`."""
        ...

    async def progress(self) -> Progress: ...
