"""Applies, rebuilds, confirms, rolls back and deletes chains.

A failure at any step leaves the old one running. Whatever is installed comes from the `Cache`, so no
change ever puts a stale build on the rack.
"""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from chainfold.controller.drivers.driver import Refused
from chainfold.service import fleet, placing, safety
from chainfold.service.cache import Cache, Proved, Unbuildable, encoded_sources, sources_name
from chainfold.service.rack import Conflict, Rack, Tenant
from chainfold.service.state import HISTORY, Attachment, Chain, Placed, Share, Trial, Version
from chainfold.service.worker import Worker
from chainfold.synthesizer.bundles import Bundle
from chainfold.synthesizer.errors import ChainfoldError, Place

_NEW_PIPELINE = (
    "the switch runs another P4 program, "
    "and pushing this one stops all traffic until its tables are filled again"
)
_EVICTION = "it does not fit beside the running chain, whose traffic stops while it is replaced"


class Missing(ChainfoldError):
    """There is nothing of that name."""


class NeedsDisruption(Conflict):
    """The change can be made, but only by stopping traffic for a while."""


class Manner(NamedTuple):
    dry_run: bool = False
    confirm_within: float | None = None  # Seconds.
    disruptive: bool = False  # Traffic may stop, to push a P4 program or to make room.


def chain_named(rack: Rack, name: str) -> Chain:
    if name not in rack.state.chains:
        known = ", ".join(rack.state.chains)
        raise Missing(
            None,
            f"the rack has no chain '{name}'",
            f"it has {known}" if known else "apply one first",
        )
    return rack.state.chains[name]


class Changer:
    def __init__(self, rack: Rack, cache: Cache, comparing: Worker) -> None:
        self._rack = rack
        self._cache = cache
        self._comparing = comparing
        self._diffs: dict[tuple[str, str], list[str]] = {}

    async def apply(
        self,
        name: str,
        bundle: Bundle,
        keep_rules: bool,
        ports: Mapping[str, Attachment],
        share: Mapping[str, int],
        manner: Manner,
    ) -> dict[str, Any]:
        rack = self._rack
        self._check_can_change(name, manner)
        old = rack.state.chains.get(name)
        running = rack.build_at(old.live) if old else None
        proved, _ = await asyncio.gather(
            self._cache.of_sources(bundle, keep_rules, running),
            self._diff(name, bundle),
            return_exceptions=True,
        )
        if isinstance(proved, BaseException):
            raise proved
        lines = await self._diff(name, bundle)
        await self._check_way_back(name, manner)
        async with rack.changing:
            self._check_can_change(name, manner)
            await safety.require_safe(rack)
            old = rack.state.chains.get(name)
            before = old.live.version if old else None
            own = (before.share if before else Share())._replace(
                **{k: v or None for k, v in share.items()}
            )
            attached = placing.attach(rack, proved.build, before, ports)
            version = Version(0, "", 0, "apply", attached, own, keep_rules=keep_rules)
            return {"diff": lines} | await self._install(name, version, proved, manner)

    async def roll_back(self, name: str, number: int | None, manner: Manner) -> dict[str, Any]:
        """By default to the version before the live one, or before a change that awaits confirmation."""
        rack = self._rack
        chain = chain_named(rack, name)
        if chain.trial and number is None and not chain.trial.fallback:
            return await self.delete(name, manner)
        number = number or (chain.trial.fallback if chain.trial else chain.live.version.number - 1)
        if not (version := chain.version(number)):
            known = ", ".join(str(v.number) for v in chain.history[:-1])
            raise Missing(
                None,
                f"there is no version {number} of {name}",
                f"there are {known}" if known else "it has had only one",
            )
        proved = await self._cache.of_version(name, version)
        # A rollback must not wait for a diff.
        lines = await self._diff(name, proved.build.sources) if manner.dry_run else None
        await self._check_way_back(name, manner)
        async with rack.changing:
            self._check_is_still(name, chain)
            attached = placing.attach(rack, proved.build, version, {})
            version = version._replace(note=f"rollback to {number}", ports=attached)
            return {"diff": lines} | await self._install(name, version, proved, manner)

    async def rebuild(self, name: str, manner: Manner) -> dict[str, Any]:
        """Gives the live version a fresh build. Its number, and any trial that it is on, stay."""
        rack = self._rack
        version = chain_named(rack, name).live.version
        proved = await self._cache.of_version(name, version)
        async with rack.changing:
            if chain_named(rack, name).live.version.time != version.time:
                raise Conflict(None, f"{name} has just been changed", "look at its status again")
            version = version._replace(ports=placing.attach(rack, proved.build, version, {}))
            return {"diff": None} | await self._install(name, version, proved, manner, True)

    async def confirm(self, name: str) -> dict[str, Any]:
        rack = self._rack
        async with rack.changing:
            if not (chain := chain_named(rack, name)).trial:
                cause = f"no change of {name} awaits confirmation"
                raise Conflict(None, cause, f"its last change was '{chain.live.version.note}'")
            await rack.commit(lambda state: state.with_chain(name, chain._replace(trial=None)))
        rack.note(f"version {chain.live.version.number} of {name} is confirmed")
        return {"chain": name, "version": chain.live.version.number}

    async def delete(self, name: str, manner: Manner) -> dict[str, Any]:
        rack = self._rack
        chain = chain_named(rack, name)
        async with rack.changing:
            self._check_is_still(name, chain)
            if not manner.dry_run:
                self._check_can_change("", manner)
                await rack.commit(lambda state: state.with_chain(name, None))
                rack.note(f"{name} is deleted")
                await rack.converge()
        return {"chain": name, "how": "deleted", "dry_run": manner.dry_run}

    def _check_is_still(self, name: str, chain: Chain) -> None:
        """A rebuild that came meanwhile does not count."""
        now = self._rack.state.chains.get(name)
        then = chain.id, chain.live.version.number, chain.trial
        if not now or (now.id, now.live.version.number, now.trial) != then:
            cause = f"{name} has just been changed or confirmed"
            raise Conflict(None, cause, "look at its status again")

    def _check_can_change(self, name: str, manner: Manner) -> None:
        if (chain := self._rack.state.chains.get(name)) and chain.trial and not manner.dry_run:
            raise Conflict(
                None,
                f"the last change of {name} awaits confirmation",
                "confirm it, or roll it back",
            )
        if self._rack.switch().driver.needs_pipeline and not (manner.disruptive or manner.dry_run):
            raise NeedsDisruption(
                None, _NEW_PIPELINE, "nothing was changed; give --disruptive to go ahead"
            )

    async def _check_way_back(self, name: str, manner: Manner) -> None:
        """A change on trial needs a version to fall back on that can still be built."""
        chain = self._rack.state.chains.get(name)
        if manner.confirm_within and chain and (chain.trial or self._rack.why_stale(name)):
            try:
                await self._cache.of_version(name, chain.fallback or chain.live.version)
            except Unbuildable as error:
                cause = f"the change could not be undone, since {error.cause}"
                raise Conflict(error.place, cause, "leave out --confirm-within") from None

    async def _others_on_new_pipeline(
        self, name: str
    ) -> tuple[dict[str, Proved], list[Unbuildable]]:
        """A stale build cannot be written to a new P4 program, so the other chains need fresh ones."""
        rack, ready, stranded = self._rack, {}, []
        for other, chain in rack.state.chains.items():
            if other != name and rack.build_at(chain.live).is_outline:
                try:
                    ready[other] = await self._cache.of_version(other, chain.live.version)
                except Unbuildable as error:
                    stranded.append(error)
        return ready, stranded

    async def _diff(self, name: str, sources: Bundle) -> list[str] | None:
        if not (chain := self._rack.state.chains.get(name)):
            return None
        old = self._rack.build_at(chain.live).sources
        if old == sources:
            return [] if self._rack.why_stale(name) else ["the two chains treat every packet alike"]
        pair = chain.live.version.sources, sources_name(sources)
        if not (lines := self._diffs.pop(pair, None)):
            lines = await self._comparing.call("changes", old, sources)
        self._diffs = dict([*self._diffs.items(), (pair, lines)][-2 * HISTORY :])
        return lines

    async def _install(
        self, name: str, version: Version, proved: Proved, manner: Manner, rebuilds: bool = False
    ) -> dict[str, Any]:
        """If the version asks for just what the live one does, that one is rebuilt or left alone."""
        rack, build = self._rack, proved.build
        if build.recipe != rack.recipe:
            cause = "the rack's settings changed while the chain was being compiled"
            raise Conflict(None, cause, "nothing was changed; try again")
        tables, old = rack.switch(), rack.state.chains.get(name)
        pushes = tables.driver.needs_pipeline
        if pushes and not manner.dry_run:
            self._check_can_change("", manner)
        if not (pushes or manner.dry_run):
            await rack.converge()
        version = version._replace(
            build=build.id, sources=sources_name(build.sources), names=build.ports
        )
        if old and not old.trial and version.asks_the_same(old.live.version):
            rebuilds = True
        if old and rebuilds:
            live, manner = old.live.version, manner._replace(confirm_within=None)
            version = version._replace(number=live.number, time=live.time, note=live.note)
        else:
            number = old.live.version.number + 1 if old else 1
            version = version._replace(number=number, time=time.time())
        result = {
            "chain": name,
            "version": version.number,
            "how": "unchanged",
            "rebuilt": False,
            "proof": proved.proof,
            "dry_run": manner.dry_run,
            "entries": len(build.rows),
            "warnings": [*build.warnings],
            "confirm_within": manner.confirm_within,
        }
        if rebuilds and not (pushes or rack.why_stale(name)):
            return result
        others, stranded = await self._others_on_new_pipeline(name) if pushes else ({}, [])
        if stranded and rebuilds:
            cause = f"a new P4 program would stop another chain for good, since {stranded[0].cause}"
            raise Conflict(stranded[0].place, cause, f"{stranded[0].remedy} with --disruptive")
        rack.builds[build.id] = build
        placing.check_ports(rack, name, build, version.ports)
        placed, how = await self._find_room(name, version, manner)
        placing.check_rewriters(rack, build)
        warnings = [*build.warnings, *[_NEW_PIPELINE] * pushes, *[_EVICTION] * (how == "replaced")]
        warnings += [
            f"{error.cause}; its ports drop all until that is put right" for error in stranded
        ]
        if not manner.dry_run:
            await self._go_live(name, placed, proved, manner, how == "replaced")
            for other, own in others.items():
                live = rack.state.chains[other].live.version
                with suppress(ChainfoldError):  # It stays stale, and the status will say why.
                    live = live._replace(ports=placing.attach(rack, own.build, live, {}))
                    await self._install(other, live, own, Manner(), rebuilds=True)
        how = "pipeline" if pushes else how
        return result | {"how": how, "rebuilt": rebuilds, "warnings": warnings}

    async def _find_room(self, name: str, version: Version, manner: Manner) -> tuple[Placed, str]:
        """Returns where the version goes, and how it gets there."""
        rack, old = self._rack, self._rack.state.chains.get(name)
        number = old.id if old else rack.state.last_id + 1
        placed, in_place = placing.place(rack, name, version)
        try:
            await placing.check_room(rack, rack.tenant(name, number, placed), version, in_place)
        except placing.NoRoom as error:
            if not old:
                raise
            placed = placing.beside(rack, old.live, version)
            await placing.check_room(rack, rack.tenant(name, number, placed), version, None, True)
            if not manner.disruptive:
                remedy = (
                    f"{error.remedy}, or give --disruptive to stop the chain while it is replaced"
                )
                raise NeedsDisruption(None, error.cause, remedy) from None
            return placed, "replaced"
        if not old:
            return placed, "new"
        return placed, "beside" if in_place is None else "in place"

    async def _go_live(
        self, name: str, placed: Placed, proved: Proved, manner: Manner, evicts: bool
    ) -> None:
        rack, version = self._rack, placed.version
        old = rack.state.chains.get(name)
        rebuilds = old is not None and old.live.version.number == version.number
        if old and rebuilds:
            chain = old._replace(live=placed, history=(*old.history[:-1], version))
        elif old:
            chain = Chain(old.id, placed, (*old.history, version)[-HISTORY:])
        else:
            chain = Chain(rack.state.last_id + 1, placed, (version,))
        added = {version.build: proved.data, version.sources: encoded_sources(proved.build.sources)}
        if why := old and rack.why_stale(name):
            rack.rebuilding[name] = why
        try:
            await self._switch_to(rack.tenant(name, chain.id, placed), chain, added, manner, evicts)
        finally:
            rack.rebuilding.pop(name, None)
        rack.obstacles.pop(name, None)
        outcome = "is rebuilt" if rebuilds else f"is live ({version.note})"
        rack.note(f"version {version.number} of {name} {outcome}")

    async def _switch_to(
        self, tenant: Tenant, chain: Chain, added: dict[str, bytes], manner: Manner, evicts: bool
    ) -> None:
        """The commit decides: a controller that starts after it finishes the change, and before it undoes it."""
        rack, name = self._rack, tenant.name
        tables, old = rack.switch(), rack.state.chains.get(name)
        builds, lost = dict(rack.builds), dict(rack.lost)
        # The commit drops these from the store, and undoing it must bring them back.
        dropped = rack.state.blobs - rack.state.with_chain(name, chain).blobs
        saved = {blob: data for blob in dropped if (data := await rack.store.read(blob))}
        try:
            if old and evicts:
                await rack.load_rewriters(tenant)
                fleet.require_program(rack.owners, tenant.program)
                await rack.evict(rack.tenant(name, old.id, old.live))
            elif not tables.driver.needs_pipeline and not (
                old and old.live.generation == chain.live.generation
            ):
                rack.staged = tenant
                await rack.prepare()
                fleet.require_program(rack.owners, tenant.program)
            elif old and old.live.generation != chain.live.generation:
                # Before a new P4 program stops the traffic, the rewriters must have taken theirs.
                await rack.load_rewriters(tenant)
                fleet.require_program(rack.owners, tenant.program)
            rack.enter("storing the change")
            if manner.confirm_within:
                fallback = (
                    (old.trial.fallback if old.trial else old.live.version.number) if old else 0
                )
                chain = chain._replace(trial=Trial(time.time() + manner.confirm_within, fallback))
            await rack.commit(lambda state: state.with_chain(name, chain), added)
            rack.staged = None
            if tables.driver.needs_pipeline:
                await tables.driver.push_pipeline()
                await tables.read()
            await rack.converge()
            fleet.require_program(rack.owners, tenant.program)
        except ChainfoldError as error:
            rack.staged, rack.builds, rack.lost = None, builds, lost
            if evicts and rack.state.chains.get(name) != old:
                with suppress(ChainfoldError):  # The old chain needs its room back.
                    await rack.evict(tenant)
            outcome = await self._restore(name, old, saved)
            place = _place(error, tenant, rack)
            raise Conflict(place, error.cause, f"{outcome}; {error.remedy}") from None

    async def _restore(self, name: str, old: Chain | None, saved: dict[str, bytes]) -> str:
        """Returns how things stand."""
        rack = self._rack
        stored = rack.state.chains.get(name) != old
        await rack.commit(lambda state: state.with_chain(name, old), saved, insist=True)
        rack.stirred.set()
        if rack.tables and rack.tables.driver.needs_pipeline:
            rack.enter("")
        else:
            try:
                await rack.converge()
            except ChainfoldError:
                if stored:
                    return "the change is being undone, and either chain may run until then"
        return "the old chain still runs" if old else "nothing was changed"


def _place(error: ChainfoldError, tenant: Tenant, rack: Rack) -> Place | None:
    """The rule whose entry was refused."""
    if isinstance(error, Refused) and rack.tables:
        for key, _, note in rack.tables.layout.labelled(tenant.build, tenant.berth):
            if key == error.key and isinstance(note, int):
                return Place(*tenant.build.lines[note])
    return error.place
