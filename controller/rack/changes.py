"""Applies, rebuilds, confirms, rolls back and deletes chains.

Each change first gets its build from the `BuildCache`, which gives no stale one, and only then takes the
rack's lock. So a long compile holds up no repair.
"""

import asyncio
from collections.abc import Mapping
from typing import Any

from chainfold.controller.build.process import Worker
from chainfold.controller.errors import Conflict, NotFound
from chainfold.controller.rack import admission, disruption, safety
from chainfold.controller.rack.build_cache import BuildCache, Unbuildable, sources_name
from chainfold.controller.rack.install import ALIKE, ApplyOptions, Installer
from chainfold.controller.rack.model import Rack
from chainfold.controller.store.state import HISTORY, Attachment, Quota, StoredChain, Version
from chainfold.synthesizer.frontends.bundle import Bundle


def chain_named(rack: Rack, name: str) -> StoredChain:
    if name not in rack.state.chains:
        known = ", ".join(rack.state.chains)
        raise NotFound(
            None,
            f"the rack has no chain '{name}'",
            f"it has {known}" if known else "apply one first",
        )
    return rack.state.chains[name]


class ChangeManager:
    def __init__(self, rack: Rack, cache: BuildCache, comparing: Worker) -> None:
        self._rack = rack
        self._cache = cache
        self._installer = Installer(rack, cache)
        self._comparing = comparing
        self._diffs: dict[tuple[str, str], list[str]] = {}

    async def apply(
        self,
        name: str,
        bundle: Bundle,
        keep_rules: bool | None,
        ports: Mapping[str, Attachment],
        share: Mapping[str, int],
        manner: ApplyOptions,
    ) -> dict[str, Any]:
        """`keep_rules`, `ports` and `share` stay as they were unless they are given."""
        rack = self._rack
        self._check_can_change(name, manner)
        old = rack.state.chains.get(name)
        if keep_rules is None:
            keep_rules = bool(old and old.live.version.keep_rules)
        proved, _ = await asyncio.gather(
            self._cache.of_sources(name, bundle, keep_rules),
            self._diff(name, bundle),
            return_exceptions=True,
        )
        if isinstance(proved, BaseException):
            raise proved
        lines = await self._diff(name, bundle)
        await self._check_way_back(name, manner)
        async with rack.change_lock:
            self._check_can_change(name, manner)
            await safety.require_safe(rack)
            old = rack.state.chains.get(name)
            before = old.live.version if old else None
            own = (before.share if before else Quota())._replace(
                **{k: v or None for k, v in share.items()}
            )
            attached = admission.attach(rack, proved.build, before, ports)
            version = Version(0, "", 0, "apply", attached, own, keep_rules=keep_rules)
            return await self._installer.install(name, version, proved, manner, lines)

    async def roll_back(
        self, name: str, number: int | None, manner: ApplyOptions
    ) -> dict[str, Any]:
        """By default to the version before the live one, or before a change that awaits confirmation."""
        rack = self._rack
        chain = chain_named(rack, name)
        if chain.trial and number is None and not chain.trial.fallback:
            return await self.delete(name, manner)
        number = number or (chain.trial.fallback if chain.trial else chain.live.version.number - 1)
        if not (version := chain.version(number)):
            known = ", ".join(str(v.number) for v in chain.history[:-1])
            raise NotFound(
                None,
                f"there is no version {number} of {name}",
                f"there are {known}" if known else "it has had only one",
            )
        proved = await self._cache.of_version(name, version)
        # A rollback must not wait for a diff.
        lines = await self._diff(name, proved.build.sources) if manner.dry_run else None
        await self._check_way_back(name, manner)
        async with rack.change_lock:
            self._check_is_still(name, chain)
            attached = admission.attach(rack, proved.build, version, {})
            version = version._replace(note=f"rollback to {number}", ports=attached)
            return await self._installer.install(name, version, proved, manner, lines)

    async def rebuild(self, name: str, manner: ApplyOptions) -> dict[str, Any]:
        """Gives the live version a fresh build. Its number, and any trial that it is on, stay."""
        rack = self._rack
        chain = chain_named(rack, name)
        proved = await self._cache.of_version(name, chain.live.version)
        async with rack.change_lock:
            now = chain_named(rack, name)
            if (now.id, now.live.version.number) != (chain.id, chain.live.version.number):
                raise Conflict(None, f"{name} has just been changed", "look at its status again")
            return await self._installer.rebuild(name, proved, manner)

    async def confirm(self, name: str) -> dict[str, Any]:
        rack = self._rack
        async with rack.change_lock:
            if not (chain := chain_named(rack, name)).trial:
                cause = f"no change of {name} awaits confirmation"
                raise Conflict(None, cause, f"its last change was '{chain.live.version.note}'")
            await rack.commit(lambda state: state.with_chain(name, chain._replace(trial=None)))
        rack.note(f"version {chain.live.version.number} of {name} is confirmed")
        return {"chain": name, "version": chain.live.version.number}

    async def delete(self, name: str, manner: ApplyOptions) -> dict[str, Any]:
        rack = self._rack
        chain = chain_named(rack, name)
        async with rack.change_lock:
            self._check_is_still(name, chain)
            losses = await disruption.losses_from(rack, name, None)
            if not manner.dry_run:
                self._installer.check_pipeline(manner)
                await rack.commit(lambda s: s.with_chain(name, None), force=manner.automatic)
                rack.note(f"{name} is deleted")
                await rack.converge()
        return {
            "chain": name,
            "how": "deleted",
            "dry_run": manner.dry_run,
            "mappings": disruption.described(losses),
        }

    def _check_is_still(self, name: str, chain: StoredChain) -> None:
        """A rebuild that came meanwhile does not count."""
        now = self._rack.state.chains.get(name)
        then = chain.id, chain.live.version.number, chain.trial
        if not now or (now.id, now.live.version.number, now.trial) != then:
            cause = f"{name} has just been changed or confirmed"
            raise Conflict(None, cause, "look at its status again")

    def _check_can_change(self, name: str, manner: ApplyOptions) -> None:
        if (chain := self._rack.state.chains.get(name)) and chain.trial and not manner.dry_run:
            raise Conflict(
                None,
                f"the last change of {name} awaits confirmation",
                "confirm it, or roll it back",
            )
        self._installer.check_pipeline(manner)

    async def _check_way_back(self, name: str, manner: ApplyOptions) -> None:
        """A change on trial needs a version to fall back on that can still be built."""
        chain = self._rack.state.chains.get(name)
        if manner.confirm_within and chain and (chain.trial or self._rack.why_stale(name)):
            try:
                await self._cache.of_version(name, chain.fallback or chain.live.version)
            except Unbuildable as error:
                cause = f"the change could not be undone, since {error.cause}"
                raise Conflict(error.place, cause, "leave out --confirm-within") from None

    async def _diff(self, name: str, sources: Bundle) -> list[str] | None:
        if not (chain := self._rack.state.chains.get(name)):
            return None
        old = self._rack.build_at(chain.live).sources
        if old == sources:
            return [] if self._rack.why_stale(name) else [ALIKE]
        earlier = chain.live.version.heritage or ""
        pair = chain.live.version.sources + earlier, sources_name(sources)
        if not (lines := self._diffs.pop(pair, None)):
            lines = await self._comparing.call("changes", old, sources, earlier)
        self._diffs = dict([*self._diffs.items(), (pair, lines)][-2 * HISTORY :])
        return lines
