"""What the lab and replay need of a software switch."""

from contextlib import AsyncExitStack
from typing import NamedTuple, Protocol

from chainfold.controller.deploy import Switch


class Progress(NamedTuple):
    decided: int  # Frames taken in and decided on.
    forwarded: int | None  # Of those, how many it means to send. None if it has already sent them.


class SoftwareSwitch(Protocol):
    async def start(self, ports: dict[int, str], cleanup: AsyncExitStack) -> Switch:
        """Run on these interfaces, by port number, until `cleanup` closes."""
        ...

    async def progress(self) -> Progress: ...
