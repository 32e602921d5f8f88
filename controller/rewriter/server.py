"""One rewriter of the rack: the connections to it, and whether it is alive."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field

from chainfold.common.errors import ChainfoldError
from chainfold.controller.config.addresses import Identity
from chainfold.controller.config.rackfile import RewriterConfig
from chainfold.controller.rewriter.client import ARRIVING, LONGEST_ANSWER, RewriterClient
from chainfold.controller.rewriter.holddown import Holds
from chainfold.controller.switch.driver import Superseded

DEAD_S = 0.45  # After so long a silence, a rewriter counts as dead.
_GAP_S = 0.25  # A longer silence starts `alive_for` again.
_UNECHOED_S = 5  # For how long its beacons may fail to come back.
_RETRY_S, _POLL_S = 0.1, 1


@dataclass
class Liveness:
    """A rewriter is alive while all of its cores run and its link brings it something.

    On a quiet link that is its own beacons, which the switch sends back. Overload may crowd those out,
    so their absence counts only while every core has time to spare.
    """

    counts: dict[str, int] = field(default_factory=dict)
    ran: float = -math.inf  # When all of its cores were last seen to run.
    heard: float = -math.inf  # When its link last brought it a frame.
    excused: float = -math.inf  # When a beacon last came back, or it was too busy to take one.
    since: float = math.inf  # It has been alive without a gap since then.

    def note(self, heartbeat: dict[str, int], now: float) -> None:
        moved = {name for name, count in heartbeat.items() if self.counts.get(name, count) != count}
        before, self.counts = self.last_sign, heartbeat
        if "beats" in moved:
            self.ran = now
        if "received" in moved:
            self.heard = now
        if "echoes" in moved or ("received" in moved and "idle" not in moved):
            self.excused = now
        if self.last_sign - before > _GAP_S:
            self.since = now

    @property
    def last_sign(self) -> float:
        return min(self.ran, self.heard, self.excused + _UNECHOED_S)

    def alive_for(self, now: float) -> float:
        return now - self.since if now - self.last_sign < _GAP_S else -math.inf


class Server:
    def __init__(self, name: str, config: RewriterConfig) -> None:
        self.name = name
        self.config = config
        self.liveness = Liveness()
        # For each of its devices, by its last heartbeat. Empty until it has sent one that tells.
        self.links_in_use: tuple[bool, ...] = ()
        self.holds = Holds(config.address)
        self.known_since = time.monotonic()
        self.failures: list[float] = []
        self.problem = "not yet connected"
        self.refusals: dict[str, ChainfoldError] = {}  # By the kind of work, until that succeeds.
        # The sizes of the files in its spare log folder that another rewriter has copies of.
        self.copied: dict[str, int] = {}
        self.copying = asyncio.Lock()
        self._link: RewriterClient | None = None
        self._linked_at = -math.inf

    @property
    def link(self) -> RewriterClient | None:
        """The connection for commands, or None unless the rewriter can be expected to answer."""
        runs = time.monotonic() - self.liveness.ran < 4 * DEAD_S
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
        """Awaits `work` and notes a refusal, so that one rewriter's trouble holds up no other, nor
        the switch."""
        try:
            await work
            self.refusals.pop(kind, None)
        except ChainfoldError as error:
            if self.link:  # Otherwise it is the connection that has failed.
                self.refusals[kind] = error

    def trouble(self) -> ChainfoldError:
        """Why the rewriter lacks the programs or the shards that it should have."""
        silent = ChainfoldError(None, f"{self.name} does not answer", "check that it runs")
        return next(iter(self.refusals.values()), silent) if self.link else silent

    def hang_up(self) -> None:
        if self._link:
            self._link.close()

    def hang_up_if_frozen(self, now: float) -> None:
        """Ends the commands that wait for it. A new connection gets time for its first heartbeats."""
        has_run = self.liveness.ran > self.known_since
        if has_run and now - max(self.liveness.ran, self._linked_at) > 4 * DEAD_S:
            self.hang_up()

    def is_silent(self, now: float) -> bool:
        return now - max(self.liveness.last_sign, self.known_since + 2 * DEAD_S) > DEAD_S

    async def stay_connected(
        self, identity: Identity | None, term: int, changed: Callable[[], None]
    ) -> None:
        following = asyncio.create_task(self.holds.follow(lambda: self._connect(identity)))
        try:
            while True:
                await self._use_link(identity, term, changed)
                self._link, self.refusals = None, {}
                await asyncio.sleep(_RETRY_S)
        finally:
            following.cancel()

    async def _use_link(
        self, identity: Identity | None, term: int, changed: Callable[[], None]
    ) -> None:
        """Returns when the connection fails, with the reason in `problem`."""
        try:
            with (
                closing(await self._connect(identity)) as link,
                closing(await self._connect(identity)) as heartbeats,
            ):
                await self._poll(link, heartbeats, term, changed)
        except OSError as error:
            cause = error.strerror or "it does not answer"
            self.problem = f"cannot reach {self.config.address}: {cause}"
        except ChainfoldError as error:
            if "newer controller" in error.cause:
                raise Superseded(self.name) from None
            self.problem = error.cause

    async def _connect(self, identity: Identity | None) -> RewriterClient:
        return RewriterClient(
            self.name, *await self.config.address.connect(identity, LONGEST_ANSWER)
        )

    async def _poll(
        self,
        link: RewriterClient,
        heartbeats: RewriterClient,
        term: int,
        changed: Callable[[], None],
    ) -> None:
        async def listen() -> None:
            with suppress(ChainfoldError):
                async for heartbeat in heartbeats.heartbeats():
                    was_usable, links_before = self.link, self.links_in_use
                    self.links_in_use = tuple(heartbeat.pop("links", ()))
                    self.liveness.note(heartbeat, time.monotonic())
                    if (self.link and not was_usable) or self.links_in_use != links_before:
                        changed()
            link.close()

        self._link = None
        await link.command(f"term {term}")
        self._link, self.problem, self.liveness.counts = link, "", {}
        self._linked_at = time.monotonic()
        changed()
        listening = asyncio.create_task(listen())
        try:
            while True:
                await asyncio.wait([listening], timeout=_POLL_S)
                await link.state()
        finally:
            listening.cancel()


def preferring_loggers(servers: Iterable[Server]) -> list[str]:
    """The names of the servers that can write their logs, or of all if none can."""
    errors = {server.name: server.log_error for server in servers}
    return [name for name, error in errors.items() if not error] or list(errors)
