"""Applies, rebuilds, confirms, rolls back and deletes chains.

Each change first gets its build from the `BuildCache`, which gives no stale one, and only then takes the
rack's lock. So a long compile holds up no repair.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from chainfold.controller.build.process import BuildProcess
from chainfold.controller.errors import Conflict, NotFound
from chainfold.controller.rack import attachments, live_flows, reconciler
from chainfold.controller.rack.build_cache import BuildCache, Unbuildable, sources_name
from chainfold.controller.rack.install import ApplyOptions, Diff, Installation, check_pipeline
from chainfold.controller.rack.model import Rack
from chainfold.controller.store.state import HISTORY, Attachment, Quota, StoredChain, Version
from chainfold.synthesizer.frontends.bundle import Bundle

_SLOW_TO_READ = 20_000  # Characters.


class ChangeManager:
    def __init__(self, rack: Rack, cache: BuildCache, comparing: BuildProcess) -> None:
        self._rack = rack
        self._cache = cache
        self.comparing = comparing
        self._diffs: dict[tuple[str, str, bool], list[str]] = {}

    async def apply(
        self,
        name: str,
        bundle: Bundle,
        keep_rules: bool | None,
        ports: Mapping[str, Attachment],
        share: Mapping[str, int],
        options: ApplyOptions,
    ) -> dict[str, Any]:
        """`keep_rules`, `ports` and `share` stay as they were unless they are given."""
        rack = self._rack
        self._check_can_change(name, options)
        old = rack.state.chains.get(name)
        if keep_rules is None:
            keep_rules = bool(old and old.live.version.keep_rules)
        # The diff is worked out during the compile, and asked for again in case a change came since.
        proved, _ = await asyncio.gather(
            self._cache.of_sources(name, bundle, keep_rules),
            self._diff(name, bundle, quick=not options.dry_run),
            return_exceptions=True,
        )
        if isinstance(proved, BaseException):
            raise proved
        diff = await self._diff(name, bundle, quick=not options.dry_run)
        await self._check_fallback(name, options)
        async with rack.change_lock:
            self._check_can_change(name, options)
            await self._require_safe_switch()
            old = rack.state.chains.get(name)
            before = old.live.version if old else None
            limits = {key: limit or None for key, limit in share.items()}
            quota = replace(before.share if before else Quota(), **limits)
            attached = attachments.attach(rack, proved.build, before, ports)
            version = Version(0, "", 0, "apply", attached, quota, keep_rules=keep_rules)
            return await Installation(rack, self._cache, name, proved, options).run(version, diff)

    async def roll_back(
        self, name: str, number: int | None, options: ApplyOptions
    ) -> dict[str, Any]:
        """By default to the version before the live one, or before a change that awaits confirmation."""
        rack = self._rack
        chain = rack.chain_named(name)
        if chain.trial and number is None and not chain.trial.fallback:
            return await self.delete(name, options)
        number = number or (chain.trial.fallback if chain.trial else chain.live.version.number - 1)
        if not (version := chain.version(number)):
            known = ", ".join(str(v.number) for v in chain.history[:-1])
            remedy = f"there are {known}" if known else "it has had only one"
            raise NotFound(None, f"there is no version {number} of {name}", remedy)
        proved = await self._cache.of_version(name, version)
        # A rollback must not wait for a diff.
        diff = await self._diff(name, proved.build.sources) if options.dry_run else None
        await self._check_fallback(name, options)
        async with rack.change_lock:
            self._check_unchanged(name, chain)
            attached = attachments.attach(rack, proved.build, version, {})
            version = replace(version, note=f"rollback to {number}", ports=attached)
            return await Installation(rack, self._cache, name, proved, options).run(version, diff)

    async def rebuild(self, name: str, options: ApplyOptions) -> dict[str, Any]:
        """Gives the live version a fresh build. Its number, and any pending confirmation, stay."""
        rack = self._rack
        chain = rack.chain_named(name)
        proved = await self._cache.of_version(name, chain.live.version)
        async with rack.change_lock:
            now = rack.chain_named(name)
            if (now.id, now.live.version.number) != (chain.id, chain.live.version.number):
                raise Conflict(None, f"{name} has just been changed", "look at its status again")
            return await Installation(rack, self._cache, name, proved, options).rebuild()

    async def confirm(self, name: str) -> dict[str, Any]:
        rack = self._rack
        async with rack.change_lock:
            if not (chain := rack.chain_named(name)).trial:
                cause = f"no change of {name} awaits confirmation"
                raise Conflict(None, cause, f"its last change was '{chain.live.version.note}'")
            await rack.commit(lambda state: state.with_chain(name, replace(chain, trial=None)))
        rack.note(f"version {chain.live.version.number} of {name} is confirmed")
        return {"chain": name, "version": chain.live.version.number}

    async def delete(self, name: str, options: ApplyOptions) -> dict[str, Any]:
        rack = self._rack
        chain = rack.chain_named(name)
        async with rack.change_lock:
            self._check_unchanged(name, chain)
            losses = await live_flows.count_losses(rack, name, None)
            if not options.dry_run:
                check_pipeline(rack, options)
                await rack.commit(lambda s: s.with_chain(name, None), force=options.automatic)
                rack.note(f"{name} is deleted")
                await reconciler.converge(rack)
        return {
            "chain": name,
            "how": "deleted",
            "dry_run": options.dry_run,
            **live_flows.as_json(losses),
        }

    def _check_unchanged(self, name: str, chain: StoredChain) -> None:
        """Refuses if the chain has changed since `chain` was read. A rebuild is no change."""
        now = self._rack.state.chains.get(name)
        then = chain.id, chain.live.version.number, chain.trial
        if not now or (now.id, now.live.version.number, now.trial) != then:
            cause = f"{name} has just been changed or confirmed"
            raise Conflict(None, cause, "look at its status again")

    def _check_can_change(self, name: str, options: ApplyOptions) -> None:
        if (chain := self._rack.state.chains.get(name)) and chain.trial and not options.dry_run:
            cause = f"the last change of {name} awaits confirmation"
            raise Conflict(None, cause, "confirm it, or roll it back")
        check_pipeline(self._rack, options)

    async def _check_fallback(self, name: str, options: ApplyOptions) -> None:
        """A change that must be confirmed needs a version to fall back on that can still be built."""
        chain = self._rack.state.chains.get(name)
        if options.confirm_within and chain and (chain.trial or self._rack.why_stale(name)):
            try:
                await self._cache.of_version(name, chain.fallback or chain.live.version)
            except Unbuildable as error:
                cause = f"the change could not be undone, since {error.cause}"
                raise Conflict(error.place, cause, "leave out --confirm-within") from None

    async def _require_safe_switch(self) -> None:
        """Only `apply` is refused. Live chains keep their repairs, failovers and rollbacks."""
        tables = self._rack.switch()
        await reconciler.inspect_switch(self._rack, tables)
        for hazard in tables.hazards:
            raise Conflict(None, hazard.cause, f"nothing was changed; {hazard.remedy}")

    async def _diff(self, name: str, sources: Bundle, quick: bool = False) -> Diff | None:
        """How `sources` differ from the live version's. The last few answers are remembered."""
        if not (chain := self._rack.state.chains.get(name)):
            if sum(len(text) for _, text in sources.files) > _SLOW_TO_READ:
                await self.comparing.call("read", sources)  # For the first edit's diff.
            return None
        old = self._rack.build_at(chain.live).sources
        if old == sources:
            return Diff([], is_equivalent=not self._rack.why_stale(name))
        earlier = chain.live.version.heritage or ""
        pair = chain.live.version.sources + earlier, sources_name(sources), quick
        if (lines := self._diffs.pop(pair, None)) is None:
            lines = await self.comparing.call("changes", old, sources, earlier, quick)
        self._diffs = dict([*self._diffs.items(), (pair, lines)][-2 * HISTORY :])
        return Diff(lines, is_equivalent=not lines)
