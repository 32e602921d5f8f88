"""Follows the ports that a rewriter holds, so that survivors can hold them down after a failover.

Each rewriter feeds the controller its ports as it hands them out. One on this server also leaves them in
files beside its socket, which outlive both of them. docs/formats.md describes the bytes; the runs of
ports in them are passed on unread.
"""

import asyncio
import struct
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError
from chainfold.controller.config.addresses import Address
from chainfold.controller.rewriter.client import HOLD_SIZE, TICKS_PER_SECOND, RewriterClient
from chainfold.controller.store.clock import boot_id

_HEADER = struct.Struct("<4sI40s5I60x")
_SLOTS_FILLED = struct.Struct("<8xI4x")
_GRACE = TICKS_PER_SECOND  # For how long a rewriter may have gone on after its last sign of life.
_RETRY_S, _RETRY_REFUSED_S = 0.1, 1


class Held(NamedTuple):
    """The arguments of a rewriter's `hold` command."""

    now: int  # The tick that the clock of `runs` shows.
    rest: int  # For how many more ticks the ports that were in use are held down.
    runs: bytes


def _read_port_file(path: Path) -> Held | None:
    """None unless the file is whole, and was written since this server booted."""
    try:
        with path.open("rb") as file:
            magic, version, boot, beat, rest, complete, sections, slots = _HEADER.unpack(
                file.read(_HEADER.size)
            )
            this_boot = boot_id().encode()
            if (magic, version, boot.rstrip(b"\0"), complete) != (b"CFHP", 1, this_boot, 1):
                return None
            runs = []
            for section in range(sections):
                file.seek(_HEADER.size + section * slots * HOLD_SIZE)
                [filled] = _SLOTS_FILLED.unpack(file.read(HOLD_SIZE))
                runs.append(file.read(filled * HOLD_SIZE))
    except (OSError, struct.error):
        return None
    now = int(time.clock_gettime(time.CLOCK_BOOTTIME) * TICKS_PER_SECOND)
    return Held(now, max(0, beat + _GRACE + rest - now) if rest else 0, b"".join(runs))


class Holds:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._fed: list[bytes] | None = None  # The last whole list, and what has been added to it.
        self._tick = self._rest = 0  # As the last frame gave them.
        self._heard = 0.0
        self._fenced: float | None = None
        self._is_earlier_release = False

    async def follow(self, connect: Callable[[], Awaitable[RewriterClient]]) -> None:
        """Follows the feed until it is cancelled. What it has heard is kept when the connection fails."""
        while True:
            try:
                with closing(await connect()) as link:
                    await self._listen(link)
            except OSError:
                pass
            except ChainfoldError as error:
                if "refused" in error.cause:
                    self._fed, self._is_earlier_release = None, True
                    await asyncio.sleep(_RETRY_REFUSED_S)
            await asyncio.sleep(_RETRY_S)

    async def _listen(self, link: RewriterClient) -> None:
        async for frame in link.held_ports():
            if frame.replaces or self._fed is None:
                self._fed = []
            self._fed.append(frame.runs)
            self._tick, self._rest, self._heard = frame.now, frame.rest, time.monotonic()
            self._fenced, self._is_earlier_release = None, False

    def for_survivors(self) -> list[Held] | None:
        """What survivors must hold down, now that the rewriter is fenced. None if only its logs can
        tell."""
        if self._is_earlier_release:
            return None
        if self._address.scheme == "unix":
            # In this order, since a new process copies from the first to the second.
            found = [_read_port_file(Path(self._address.host + end)) for end in (".ports", ".held")]
            if all(found):
                return list(filter(None, found))
        if self._fed is None:
            return None
        now = time.monotonic()
        self._fenced = self._fenced or now  # It may have forwarded, unheard, until it was fenced.
        rest = self._rest + _GRACE - int((now - self._fenced) * TICKS_PER_SECOND)
        tick = self._tick + int((now - self._heard) * TICKS_PER_SECOND)
        return [Held(tick, max(0, rest) if self._rest else 0, b"".join(self._fed))]


async def takes_holds(link: RewriterClient) -> bool:
    """Whether it knows `hold`. An earlier release does not, and has no port files either."""
    try:
        await link.hold(0, 0, b"")
    except ChainfoldError:
        return False
    return True
