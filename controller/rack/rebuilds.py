"""Replaces each stale build with a fresh one, without being asked.

A rebuild is a change like any other, so it is proved first and loses no packet. If it cannot be made
that way, the stale build goes on running, `Rack.obstacles` says why, and it is tried again later.
"""

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError
from chainfold.controller.build import recipes
from chainfold.controller.rack.build_cache import BuildCache, Unbuildable
from chainfold.controller.rack.changes import ChangeManager
from chainfold.controller.rack.install import ApplyOptions, NeedsDisruption
from chainfold.controller.rack.model import Rack
from chainfold.controller.store.state import Version
from chainfold.controller.switch.driver import Superseded

_POLL_S = 0.25
_FIRST_WAIT_S, _LONGEST_WAIT_S = 2, 600
_CHECK_INSTALLED_S = 30


class _Failure(NamedTuple):
    circumstances: object
    wait_s: float
    retry_at: float


class Rebuilder:
    def __init__(self, rack: Rack, changes: ChangeManager, cache: BuildCache) -> None:
        self._rack = rack
        self._changes = changes
        self._cache = cache
        self._failures: dict[str, _Failure] = {}

    async def run(self) -> None:
        rack = self._rack
        while not rack.stopping:
            for name in list(rack.state.chains):
                if name in rack.state.chains and rack.why_stale(name) and self._is_due(name):
                    await self._rebuild(name)
            stale = [name for name in rack.state.chains if rack.why_stale(name)]
            for name in self._failures.keys() - stale:
                del self._failures[name]
                rack.obstacles.pop(name, None)
            fallbacks = await self._prepare_fallbacks()
            waiting = [chain.live.version for n, chain in rack.state.chains.items() if n in stale]
            self._cache.keep_only([*waiting, *fallbacks])
            await asyncio.sleep(_POLL_S)

    async def watch_installed(self) -> None:
        """An upgrade of the package restarts nothing, so say when one is waiting for a restart."""
        rack = self._rack
        while True:
            await asyncio.sleep(_CHECK_INSTALLED_S)
            options = recipes.options_for(rack.file.switch)
            try:
                await asyncio.to_thread(recipes.require_installed, rack.recipe, options)
                rack.report("installed", None)
            except ChainfoldError as error:
                rack.report("installed", error)

    def _circumstances(self) -> object:
        """When any of this changes, a rebuild that failed may succeed, and is tried at once."""
        rack = self._rack
        return (
            rack.recipe,
            rack.tables,
            rack.tables and rack.tables.driver.needs_pipeline,
            [server.link for server in rack.servers.values()],
            set(rack.state.owners),
            [chain.live for chain in rack.state.chains.values()],
        )

    def _is_due(self, name: str) -> bool:
        failure = self._failures.get(name)
        if not failure or failure.circumstances != self._circumstances():
            return True
        return time.monotonic() >= failure.retry_at

    async def _rebuild(self, name: str) -> None:
        rack, circumstances = self._rack, self._circumstances()
        try:
            await self._changes.rebuild(name, ApplyOptions())
            return
        except Superseded:
            raise
        except NeedsDisruption as error:
            command = "chainfold rebuild --disruptive"
            if name != "default":
                command += f" --name {name}"
            obstacle = ChainfoldError(None, error.cause, f"run `{command}` when traffic can stop")
        except Unbuildable as error:
            obstacle = error
        except ChainfoldError as error:
            remedy = f"{error.remedy}; the controller will try again"
            obstacle = ChainfoldError(error.place, error.cause, remedy)
        except Exception as error:
            rack.recover_from_bug()
            obstacle = ChainfoldError(None, f"the controller failed: {error!r}", "please report it")
        last = self._failures.get(name)
        wait_s = min(2 * last.wait_s, _LONGEST_WAIT_S) if last else _FIRST_WAIT_S
        self._failures[name] = _Failure(circumstances, wait_s, time.monotonic() + wait_s)
        if name not in rack.state.chains or not rack.why_stale(name):
            return  # An apply or a delete came first.
        if str(rack.obstacles.get(name)) != str(obstacle):
            rack.note(f"{name} cannot be rebuilt: {obstacle}")
        rack.obstacles[name] = obstacle

    async def _prepare_fallbacks(self) -> list[Version]:
        """Compiles what each unconfirmed change would go back to, so that its deadline can be kept."""
        rack, fallbacks = self._rack, []
        for name, chain in rack.state.chains.items():
            if version := chain.fallback:
                fallbacks.append(version)
                with suppress(ChainfoldError):  # The rollback itself will say why.
                    await self._cache.of_version(name, version)
        return fallbacks
