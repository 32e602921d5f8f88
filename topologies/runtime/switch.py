"""What the lab and replay need of a software switch."""

from contextlib import AsyncExitStack
from typing import NamedTuple, Protocol

from chainfold.controller.switch.driver import Driver
from chainfold.synthesizer.driver import Compiled
from chainfold.topologies.loaders.artefacts import Artefacts


class Progress(NamedTuple):
    decided: int  # Frames taken in and decided on.
    forwarded: int | None  # Of those, how many it means to send. None if it has already sent them.


class SoftwareSwitch(Protocol):
    async def launch(self, ports: dict[int, str], cleanup: AsyncExitStack) -> None:
        """Run on these interfaces, by port number, until `cleanup` closes."""

    async def connect(self, source: Compiled | Artefacts, cleanup: AsyncExitStack) -> Driver:
        """Take charge of the switch with a rack's own driver, to run `source`."""

    async def load(self, artefacts: Artefacts, counted: bool) -> None:
        """Replace all entries with a file's, between packets."""

    async def entry_packets(self, artefacts: Artefacts) -> list[int | None]:
        """The exact count for each line of a file that was loaded as `counted`."""

    async def progress(self) -> Progress: ...
