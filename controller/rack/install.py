"""Puts a proved build on the rack. A failure at any step leaves the old chain running."""

import time
from contextlib import suppress
from typing import Any, NamedTuple

from chainfold.common.errors import ChainfoldError, Place
from chainfold.controller.errors import Conflict
from chainfold.controller.rack import admission, disruption, flow_handover
from chainfold.controller.rack.build_cache import (
    BuildCache,
    ProvedBuild,
    Unbuildable,
    encoded_sources,
    sources_name,
)
from chainfold.controller.rack.flow_losses import Losses
from chainfold.controller.rack.model import Rack, Tenant
from chainfold.controller.rewriter import cluster
from chainfold.controller.store.state import (
    HISTORY,
    Deployment,
    PendingConfirm,
    StoredChain,
    Version,
)
from chainfold.controller.switch.driver import Refused

_NEW_PIPELINE = (
    "the switch runs another P4 program, "
    "and pushing this one stops all traffic until its tables are filled again"
)
ALIKE = "the two chains treat every packet alike"
_EVICTION = "it does not fit beside the running chain, whose traffic stops while it is replaced"


class NeedsDisruption(Conflict):
    """The change can be made, but only by stopping traffic for a while."""


class ApplyOptions(NamedTuple):
    dry_run: bool = False
    confirm_within: float | None = None  # Seconds.
    # Traffic may stop, to push a P4 program or to make room, and valid mappings may end.
    disruptive: bool = False
    automatic: bool = False  # A rollback at its deadline. It goes on even if it cannot be stored.


class _Outcome(NamedTuple):
    how: str
    warnings: list[str]
    losses: Losses | None = None


class Installer:
    """Whoever calls `install` holds the rack's `change_lock`."""

    def __init__(self, rack: Rack, cache: BuildCache) -> None:
        self._rack = rack
        self._cache = cache

    def check_pipeline(self, manner: ApplyOptions) -> None:
        if self._rack.switch().driver.needs_pipeline and not (manner.disruptive or manner.dry_run):
            remedy = "nothing was changed; give --disruptive to go ahead"
            raise NeedsDisruption(None, _NEW_PIPELINE, remedy)

    async def install(
        self,
        name: str,
        version: Version,
        proved: ProvedBuild,
        manner: ApplyOptions,
        diff: list[str] | None,
        rebuilds: bool = False,
    ) -> dict[str, Any]:
        """A rebuild keeps the live version's number. So does a version that asks for just the same.

        `diff` is how the chain's files change, if that has been worked out.
        """
        rack, build = self._rack, proved.build
        if build.recipe != rack.recipe:
            cause = "the rack's settings changed while the chain was being compiled"
            raise Conflict(None, cause, "nothing was changed; try again")
        self.check_pipeline(manner)
        pushes, old = rack.switch().driver.needs_pipeline, rack.state.chains.get(name)
        if not (pushes or manner.dry_run):
            await rack.converge()
        version = version._replace(
            build=build.id,
            sources=sources_name(build.sources),
            names=build.ports,
            heritage=build.heritage,
        )
        if old and (options := disruption.option_changes(old.live.version, version)):
            diff = [*options, *(line for line in diff or () if line != ALIKE)]
        if old and not old.trial and version.asks_the_same(old.live.version):
            rebuilds = True
        if old and rebuilds:
            live, manner = old.live.version, manner._replace(confirm_within=None)
            version = version._replace(number=live.number, time=live.time, note=live.note)
        else:
            number = old.live.version.number + 1 if old else 1
            version = version._replace(number=number, time=time.time())
        how, warnings, losses = _Outcome("unchanged", [])
        if pushes or not rebuilds or rack.why_stale(name):
            how, warnings, losses = await self._change(name, version, proved, manner, rebuilds)
        return {
            "diff": diff,
            "chain": name,
            "version": version.number,
            "how": how,
            "rebuilt": rebuilds and how != "unchanged",
            "proof": proved.proof,
            "dry_run": manner.dry_run,
            "entries": len(build.rows),
            "warnings": [*build.warnings, *warnings],
            "mappings": disruption.described(losses),
            "confirm_within": manner.confirm_within,
        }

    async def _change(
        self, name: str, version: Version, proved: ProvedBuild, manner: ApplyOptions, rebuilds: bool
    ) -> _Outcome:
        rack, build = self._rack, proved.build
        pushes = rack.switch().driver.needs_pipeline
        others: dict[str, ProvedBuild] = {}
        warnings = []
        if pushes:
            others, stranded = await self._build_others(name)
            # Corrected files must get through, or two refused chains would each block the other.
            if stranded and rebuilds:
                error = stranded[0]
                cause = f"a new P4 program would stop another chain, since {error.cause}"
                raise Conflict(error.place, cause, f"{error.remedy} with --disruptive")
            warnings.append(_NEW_PIPELINE)
            warnings += [f"{e.cause}; its ports drop all until it is corrected" for e in stranded]
        rack.builds[build.id] = build
        admission.check_ports(rack, name, build, version.ports)
        placed, how = await self._find_room(name, version, manner)
        admission.check_rewriters(rack, build)
        losses = await disruption.losses_from(rack, name, placed)
        if harm := disruption.harm(losses, await self._cache.heritage(name), build.heritage):
            if not (manner.disruptive or manner.dry_run):
                remedy = "nothing was changed; see --dry-run, and give --disruptive to go ahead"
                raise NeedsDisruption(None, harm, remedy)
            warnings += [f"{harm}; it needs --disruptive"] * (not manner.disruptive)
        if evicts := how == "replaced":
            warnings.append(_EVICTION)
        if not manner.dry_run:
            await self._go_live(name, placed, proved, manner, evicts)
            for other, own in others.items():
                with suppress(ChainfoldError):  # It stays stale, and the status will say why.
                    await self.rebuild(other, own, ApplyOptions())
        return _Outcome("pipeline" if pushes else how, warnings, losses)

    async def rebuild(self, name: str, proved: ProvedBuild, manner: ApplyOptions) -> dict[str, Any]:
        """`proved` is a fresh build of the live version."""
        live = self._rack.state.chains[name].live.version
        version = live._replace(ports=admission.attach(self._rack, proved.build, live, {}))
        return await self.install(name, version, proved, manner, None, rebuilds=True)

    async def _build_others(self, name: str) -> tuple[dict[str, ProvedBuild], list[Unbuildable]]:
        """A stale build cannot be written to a new P4 program, so the other chains need fresh ones."""
        rack, ready, stranded = self._rack, {}, []
        for other, chain in rack.state.chains.items():
            if other != name and rack.build_at(chain.live).is_outline:
                try:
                    ready[other] = await self._cache.of_version(other, chain.live.version)
                except Unbuildable as error:
                    stranded.append(error)
        return ready, stranded

    async def _find_room(
        self, name: str, version: Version, manner: ApplyOptions
    ) -> tuple[Deployment, str]:
        """Returns where the version goes, and how it gets there."""
        rack, old = self._rack, self._rack.state.chains.get(name)
        number = old.id if old else rack.state.last_id + 1
        placed, in_place = admission.place(rack, name, version)
        try:
            await admission.check_room(rack, rack.tenant(name, number, placed), version, in_place)
        except admission.NoRoom as error:
            if not old:
                raise
            placed = admission.beside(rack, old.live, version)
            await admission.check_room(rack, rack.tenant(name, number, placed), version, None, True)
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
        self, name: str, placed: Deployment, proved: ProvedBuild, manner: ApplyOptions, evicts: bool
    ) -> None:
        rack, version = self._rack, placed.version
        old = rack.state.chains.get(name)
        rebuilds = old is not None and old.live.version.number == version.number
        if old and rebuilds:
            chain = old._replace(live=placed, history=(*old.history[:-1], version))
        elif old:
            chain = StoredChain(old.id, placed, (*old.history, version)[-HISTORY:])
        else:
            chain = StoredChain(rack.state.last_id + 1, placed, (version,))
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

    async def _stage(self, tenant: Tenant, evicts: bool) -> None:
        """All that can be done before the commit. No traffic stops until the rewriters have agreed."""
        rack, old = self._rack, self._rack.state.chains.get(tenant.name)
        if old and old.live.generation == tenant.allocation.generation:
            return  # It is changed in place, so there is nothing to put beside it.
        if evicts or rack.switch().driver.needs_pipeline:
            await rack.load_rewriters(tenant)
        else:
            rack.staged = tenant
            await rack.prepare()
        cluster.require_program(rack.owners, tenant.program)
        await flow_handover.hand_over(rack, tenant)
        if old and evicts:
            await rack.evict(rack.tenant(tenant.name, old.id, old.live))

    async def _switch_to(
        self,
        tenant: Tenant,
        chain: StoredChain,
        added: dict[str, bytes],
        manner: ApplyOptions,
        evicts: bool,
    ) -> None:
        """The commit decides: a controller that starts after it finishes the change, and before it undoes it."""
        rack, name = self._rack, tenant.name
        tables, old = rack.switch(), rack.state.chains.get(name)
        builds, lost = dict(rack.builds), dict(rack.lost)
        # The commit drops these from the store, and undoing it must bring them back.
        dropped = rack.state.blobs - rack.state.with_chain(name, chain).blobs
        saved = {blob: data for blob in dropped if (data := await rack.store.read(blob))}
        try:
            await self._stage(tenant, evicts)
            rack.enter("storing the change")
            if manner.confirm_within:
                fallback = (
                    (old.trial.fallback if old.trial else old.live.version.number) if old else 0
                )
                chain = chain._replace(
                    trial=PendingConfirm(rack.clock.now() + manner.confirm_within, fallback)
                )
            await rack.commit(lambda state: state.with_chain(name, chain), added, manner.automatic)
            rack.staged = None
            if tables.driver.needs_pipeline:
                await rack.push_pipeline()
            await rack.converge()
            cluster.require_program(rack.owners, tenant.program)
        except ChainfoldError as error:
            rack.staged, rack.builds, rack.lost = None, builds, lost
            if evicts and rack.state.chains.get(name) != old:
                with suppress(ChainfoldError):  # The old chain needs its room back.
                    await rack.evict(tenant)
            outcome = await self._restore(name, old, saved)
            place = _place(error, tenant, rack)
            raise Conflict(place, error.cause, f"{outcome}; {error.remedy}") from None

    async def _restore(self, name: str, old: StoredChain | None, saved: dict[str, bytes]) -> str:
        """Returns how things stand."""
        rack = self._rack
        stored = rack.state.chains.get(name) != old
        await rack.commit(lambda state: state.with_chain(name, old), saved, force=True)
        rack.dirty.set()
        if rack.tables and rack.tables.driver.needs_pipeline:
            rack.enter("")
        else:
            try:
                await rack.converge()
            except ChainfoldError:
                if stored:
                    return "the change is being undone, and either chain may run until then"
            if stored and old and rack.build_at(old.live).is_outline:
                return "the old build cannot be put back, so the chain's ports may drop all"
        return "the old chain still runs" if old else "nothing was changed"


def _place(error: ChainfoldError, tenant: Tenant, rack: Rack) -> Place | None:
    """The rule whose entry was refused."""
    if isinstance(error, Refused) and rack.tables:
        for key, _, note in rack.tables.layout.labelled(tenant.build, tenant.allocation):
            if key == error.key and isinstance(note, int):
                return Place(*tenant.build.lines[note])
    return error.place
