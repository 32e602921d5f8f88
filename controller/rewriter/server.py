"""One rewriter of the rack: the connections to it, and whether it is alive."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field

from chainfold.common.errors import ChainfoldError
from chainfold.controller.config.addresses import Identity
from chainfold.controller.config.rackfile import RewriterConfig
from chainfold.controller.rewriter.client import ARRIVING, LONGEST_ANSWER, Rewriter
from chainfold.controller.rewriter.holddown import Holds
from chainfold.controller.switch.driver import Superseded

DEAD_S = 0.45  # Of silence.
_GAP_S = 0.25  # A silence after which it must earn trust again.
_UNECHOED_S = 5
_RETRY_S, _POLL_S = 0.1, 1


@dataclass
class Vitals:
    """A rewriter is alive while all of its cores run and its link brings it something.

    On a quiet link that is its own beacons, which the switch sends back. Overload may crowd those out,
    so their absence counts only while every core has time to spare.
    """

    counts: dict[str, int] = field(default_factory=dict)
    ran: float = -math.inf
    heard: float = -math.inf
    excused: float = -math.inf  # A beacon came back, or it was too busy to take one.
    since: float = math.inf  # Alive without a gap.

    def note(self, pulse: dict[str, int], now: float) -> None:
        moved = {name for name, count in pulse.items() if self.counts.get(name, count) != count}
        before, self.counts = self.last_sign, pulse
        self.ran = now if "beats" in moved else self.ran
        self.heard = now if "received" in moved else self.heard
        self.excused = (
            now
            if "echoes" in moved or {"received", "idle"} & moved == {"received"}
            else self.excused
        )
        self.since = now if self.last_sign - before > _GAP_S else self.since

    @property
    def last_sign(self) -> float:
        return min(self.ran, self.heard, self.excused + _UNECHOED_S)

    def alive_for(self, now: float) -> float:
        return now - self.since if now - self.last_sign < _GAP_S else -math.inf


class Server:
    def __init__(self, name: str, member: RewriterConfig) -> None:
        self.name = name
        self.member = member
        self.vitals = Vitals()
        self.holds = Holds(member.address)
        self.known_since = time.monotonic()
        self.failures: list[float] = []
        self.problem = "not yet connected"
        self.refusals: dict[str, ChainfoldError] = {}  # By the kind of work, until that succeeds.
        # The sizes of the files in its spare log folder that another rewriter has copies of.
        self.copied: dict[str, int] = {}
        self.copying = asyncio.Lock()
        self._link: Rewriter | None = None

    @property
    def link(self) -> Rewriter | None:
        """None unless it can be expected to answer."""
        runs = time.monotonic() - self.vitals.ran < 4 * DEAD_S
        return self._link if runs and self._link and not self._link.is_closed else None

    @property
    def log_error(self) -> str:
        """Why its log folder cannot be written, if it cannot."""
        log = link.last["log"] if (link := self.link) and link.last else None
        return log["error"] if log else ""

    def refused_shards(self, owners: Sequence[str | None]) -> list[int]:
        """The shards that `owners` gives it, and that it has declined to take."""
        if "shards" not in self.refusals or not ((link := self.link) and link.last):
            return []
        roles = link.last["shards"]
        return [n for n, owner in enumerate(owners) if owner == self.name and roles[n] >= ARRIVING]

    async def attempt(self, kind: str, work: Awaitable[object]) -> None:
        """One rewriter's trouble must not hold up the others, or the switch."""
        try:
            await work
            self.refusals.pop(kind, None)
        except ChainfoldError as error:
            if self.link:  # Otherwise it is the connection that has failed.
                self.refusals[kind] = error

    def trouble(self) -> ChainfoldError:
        """Why it does not hold what it should."""
        silent = ChainfoldError(None, f"{self.name} does not answer", "check that it runs")
        return next(iter(self.refusals.values()), silent) if self.link else silent

    def hang_up(self) -> None:
        if self._link:
            self._link.close()

    def is_silent(self, now: float) -> bool:
        return now - max(self.vitals.last_sign, self.known_since + 2 * DEAD_S) > DEAD_S

    async def stay_connected(
        self, identity: Identity | None, term: int, changed: Callable[[], None]
    ) -> None:
        following = asyncio.create_task(self.holds.follow(lambda: self._connect(identity)))
        try:
            await self._keep_link(identity, term, changed)
        finally:
            following.cancel()

    async def _keep_link(
        self, identity: Identity | None, term: int, changed: Callable[[], None]
    ) -> None:
        while True:
            try:
                with ExitStack() as stack:
                    link, pulses = [
                        stack.enter_context(closing(await self._connect(identity)))
                        for _ in range(2)
                    ]
                    await self._attend(link, pulses, term, changed)
            except OSError as error:
                self.problem = (
                    f"cannot reach {self.member.address}: {error.strerror or 'it does not answer'}"
                )
            except ChainfoldError as error:
                if "newer controller" in error.cause:
                    raise Superseded(self.name) from None
                self.problem = error.cause
            self._link, self.refusals = None, {}
            await asyncio.sleep(_RETRY_S)

    async def _connect(self, identity: Identity | None) -> Rewriter:
        return Rewriter(self.name, *await self.member.address.connect(identity, LONGEST_ANSWER))

    async def _attend(
        self, link: Rewriter, pulses: Rewriter, term: int, changed: Callable[[], None]
    ) -> None:
        async def listen() -> None:
            with suppress(ChainfoldError):
                async for pulse in pulses.pulses():
                    was_usable = self.link
                    self.vitals.note(pulse, time.monotonic())
                    if self.link and not was_usable:
                        changed()
            link.close()

        self._link = None
        await link.take_charge(term)
        self._link, self.problem, self.vitals.counts = link, "", {}
        changed()
        listening = asyncio.create_task(listen())
        try:
            while True:
                await asyncio.wait([listening], timeout=_POLL_S)
                await link.state()
        finally:
            listening.cancel()


def preferring_loggers(servers: Iterable[Server]) -> list[str]:
    """The names of those that can write their logs, or of all if none can."""
    errors = {server.name: server.log_error for server in servers}
    return [name for name, error in errors.items() if not error] or list(errors)
