"""Puts a proved build on the rack. A failure at any step leaves the old chain running."""

import time
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from chainfold.common.errors import ChainfoldError, Place
from chainfold.controller.errors import Conflict
from chainfold.controller.rack import admission, live_flows, reconciler
from chainfold.controller.rack.build_cache import (
    BuildCache,
    ProvedBuild,
    Unbuildable,
    encoded_sources,
    sources_name,
)
from chainfold.controller.rack.live_flows import Losses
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
_EQUIVALENT = "the two chains treat every packet alike"
_EVICTION = "it does not fit beside the running chain, whose traffic stops while it is replaced"


class NeedsDisruption(Conflict):
    """The change can be made, but only by stopping traffic for a while."""


class ApplyOptions(NamedTuple):
    dry_run: bool = False
    confirm_within: float | None = None  # Seconds.
    # Traffic may stop, to push a P4 program or to make room, and valid mappings may end.
    disruptive: bool = False
    automatic: bool = False  # A rollback at its deadline. It goes on even if it cannot be stored.


class Diff(NamedTuple):
    """How a chain's files change."""

    lines: list[str]
    is_equivalent: bool  # No packet is treated differently.


class _Outcome(NamedTuple):
    how: str
    warnings: list[str]
    losses: Losses | None = None


class Installer:
    """Whoever calls `install` holds the rack's `change_lock`."""

    def __init__(self, rack: Rack, cache: BuildCache) -> None:
        self._rack = rack
        self._cache = cache

    def check_pipeline(self, options: ApplyOptions) -> None:
        if self._rack.switch().driver.needs_pipeline and not (
            options.disruptive or options.dry_run
        ):
            remedy = "nothing was changed; give --disruptive to go ahead"
            raise NeedsDisruption(None, _NEW_PIPELINE, remedy)

    async def install(
        self,
        name: str,
        version: Version,
        proved: ProvedBuild,
        options: ApplyOptions,
        diff: Diff | None,
        rebuilds: bool = False,
    ) -> dict[str, Any]:
        """A rebuild keeps the live version's number. So does a version that asks for just the same."""
        rack, build = self._rack, proved.build
        if build.recipe != rack.recipe:
            cause = "the rack's settings changed while the chain was being compiled"
            raise Conflict(None, cause, "nothing was changed; try again")
        self.check_pipeline(options)
        pushes_pipeline, old = rack.switch().driver.needs_pipeline, rack.state.chains.get(name)
        if not (pushes_pipeline or options.dry_run):
            await reconciler.converge(rack)
        version = replace(
            version,
            build=build.id,
            sources=sources_name(build.sources),
            names=build.ports,
            heritage=build.heritage,
        )
        lines = _option_changes(old.live.version, version) if old else []
        if diff:
            lines += diff.lines
            if diff.is_equivalent and not lines:
                lines = [_EQUIVALENT]
        if old and not old.trial and version.asks_the_same(old.live.version):
            rebuilds = True
        if old and rebuilds:
            live, options = old.live.version, options._replace(confirm_within=None)
            version = replace(version, number=live.number, time=live.time, note=live.note)
        else:
            number = old.live.version.number + 1 if old else 1
            version = replace(version, number=number, time=time.time())
        how, warnings, losses = _Outcome("unchanged", [])
        if pushes_pipeline or not rebuilds or rack.why_stale(name):
            how, warnings, losses = await self._change(name, version, proved, options, rebuilds)
        return {
            "diff": lines if lines or diff else None,
            "chain": name,
            "version": version.number,
            "how": how,
            "rebuilt": rebuilds and how != "unchanged",
            "proof": proved.proof,
            "dry_run": options.dry_run,
            "entries": len(build.rows),
            "warnings": [*build.warnings, *warnings],
            "mappings": losses and losses._asdict(),
            "confirm_within": options.confirm_within,
        }

    async def _change(
        self,
        name: str,
        version: Version,
        proved: ProvedBuild,
        options: ApplyOptions,
        rebuilds: bool,
    ) -> _Outcome:
        rack, build = self._rack, proved.build
        pushes_pipeline = rack.switch().driver.needs_pipeline
        others: dict[str, ProvedBuild] = {}
        warnings = []
        if pushes_pipeline:
            others, unbuildable = await self._build_others(name)
            # Corrected files must get through, or two refused chains would each block the other.
            if unbuildable and rebuilds:
                error = unbuildable[0]
                cause = f"a new P4 program would stop another chain, since {error.cause}"
                raise Conflict(error.place, cause, f"{error.remedy} with --disruptive")
            warnings.append(_NEW_PIPELINE)
            warnings += [
                f"{e.cause}; its ports drop all until it is corrected" for e in unbuildable
            ]
        rack.builds[build.id] = build
        admission.check_ports(rack, name, build, version.ports)
        deployment, how = await self._find_room(name, version, options)
        admission.check_rewriters(rack, build)
        losses = await live_flows.count_losses(rack, name, deployment)
        if losses and (harm := losses.harm(await self._cache.heritage(name), build.heritage)):
            if not (options.disruptive or options.dry_run):
                remedy = "nothing was changed; see --dry-run, and give --disruptive to go ahead"
                raise NeedsDisruption(None, harm, remedy)
            if not options.disruptive:
                warnings.append(f"{harm}; it needs --disruptive")
        if evicts := how == "replaced":
            warnings.append(_EVICTION)
        if not options.dry_run:
            await self._go_live(name, deployment, proved, options, evicts)
            for other, own in others.items():
                with suppress(ChainfoldError):  # It stays stale, and the status will say why.
                    await self.rebuild(other, own, ApplyOptions())
        return _Outcome("pipeline" if pushes_pipeline else how, warnings, losses)

    async def rebuild(
        self, name: str, proved: ProvedBuild, options: ApplyOptions
    ) -> dict[str, Any]:
        """`proved` is a fresh build of the live version."""
        live = self._rack.state.chains[name].live.version
        version = replace(live, ports=admission.attach(self._rack, proved.build, live, {}))
        return await self.install(name, version, proved, options, None, rebuilds=True)

    async def _build_others(self, name: str) -> tuple[dict[str, ProvedBuild], list[Unbuildable]]:
        """A stale build cannot be written to a new P4 program, so the other chains need fresh ones."""
        rack, ready, unbuildable = self._rack, {}, []
        for other, chain in rack.state.chains.items():
            if other != name and rack.build_at(chain.live).is_outline:
                try:
                    ready[other] = await self._cache.of_version(other, chain.live.version)
                except Unbuildable as error:
                    unbuildable.append(error)
        return ready, unbuildable

    async def _find_room(
        self, name: str, version: Version, options: ApplyOptions
    ) -> tuple[Deployment, str]:
        """Returns where the version goes, and how it gets there."""
        rack, old = self._rack, self._rack.state.chains.get(name)
        number = old.id if old else rack.state.last_id + 1
        deployment, in_place = admission.place(rack, name, version)
        try:
            await admission.check_room(
                rack, rack.tenant(name, number, deployment), version, in_place
            )
        except admission.NoRoom as error:
            if not old:
                raise
            deployment = admission.beside(rack, old.live, version)
            await admission.check_room(
                rack, rack.tenant(name, number, deployment), version, None, True
            )
            if not options.disruptive:
                remedy = (
                    f"{error.remedy}, or give --disruptive to stop the chain while it is replaced"
                )
                raise NeedsDisruption(None, error.cause, remedy) from None
            return deployment, "replaced"
        if not old:
            return deployment, "new"
        return deployment, "beside" if in_place is None else "in place"

    async def _go_live(
        self,
        name: str,
        deployment: Deployment,
        proved: ProvedBuild,
        options: ApplyOptions,
        evicts: bool,
    ) -> None:
        rack, version = self._rack, deployment.version
        old = rack.state.chains.get(name)
        rebuilds = old is not None and old.live.version.number == version.number
        if old and rebuilds:
            chain = replace(old, live=deployment, history=(*old.history[:-1], version))
        elif old:
            chain = StoredChain(old.id, deployment, (*old.history, version)[-HISTORY:])
        else:
            chain = StoredChain(rack.state.last_id + 1, deployment, (version,))
        added = {version.build: proved.data, version.sources: encoded_sources(proved.build.sources)}
        if why := old and rack.why_stale(name):
            rack.rebuilding[name] = why
        try:
            await self._switch_to(
                rack.tenant(name, chain.id, deployment), chain, added, options, evicts
            )
        finally:
            rack.rebuilding.pop(name, None)
        rack.obstacles.pop(name, None)
        outcome = "is rebuilt" if rebuilds else f"is live ({version.note})"
        rack.note(f"version {version.number} of {name} {outcome}")

    async def _stage(self, tenant: Tenant, evicts: bool) -> None:
        """Does all that can precede the commit. No traffic stops until the rewriters have agreed."""
        rack, old = self._rack, self._rack.state.chains.get(tenant.name)
        if old and old.live.generation == tenant.allocation.generation:
            return  # It is changed in place, so there is nothing to put beside it.
        if evicts or rack.switch().driver.needs_pipeline:
            await reconciler.load_rewriters(rack, tenant)
        else:
            rack.staged = tenant
            await reconciler.prepare(rack)
        cluster.require_program(rack.owners, tenant.program)
        await live_flows.hand_over(rack, tenant)
        if old and evicts:
            await reconciler.evict(rack, rack.tenant_named(tenant.name))

    async def _switch_to(
        self,
        tenant: Tenant,
        chain: StoredChain,
        added: dict[str, bytes],
        options: ApplyOptions,
        evicts: bool,
    ) -> None:
        """The commit decides: if the controller dies after it, the next one finishes the change."""
        rack, name = self._rack, tenant.name
        tables, old = rack.switch(), rack.state.chains.get(name)
        builds, lost = dict(rack.builds), dict(rack.lost)
        # The commit drops these from the store, and undoing it must bring them back.
        dropped = rack.state.blobs - rack.state.with_chain(name, chain).blobs
        saved = {blob: data for blob in dropped if (data := await rack.store.read(blob))}
        try:
            await self._stage(tenant, evicts)
            rack.step = "storing the change"
            if options.confirm_within:
                fallback = 0
                if old:
                    fallback = old.trial.fallback if old.trial else old.live.version.number
                chain = replace(
                    chain, trial=PendingConfirm(rack.clock.now() + options.confirm_within, fallback)
                )
            await rack.commit(lambda state: state.with_chain(name, chain), added, options.automatic)
            rack.staged = None
            if tables.driver.needs_pipeline:
                await reconciler.push_pipeline(rack)
            await reconciler.converge(rack)
            cluster.require_program(rack.owners, tenant.program)
        except ChainfoldError as error:
            rack.staged, rack.builds, rack.lost = None, builds, lost
            if evicts and rack.state.chains.get(name) != old:
                with suppress(ChainfoldError):  # The old chain needs its room back.
                    await reconciler.evict(rack, tenant)
            outcome = await self._restore(name, old, saved)
            place = _place_of(error, tenant, rack)
            raise Conflict(place, error.cause, f"{outcome}; {error.remedy}") from None

    async def _restore(self, name: str, old: StoredChain | None, saved: dict[str, bytes]) -> str:
        """Puts the old chain back, and returns words that tell the operator what now runs."""
        rack = self._rack
        stored = rack.state.chains.get(name) != old
        await rack.commit(lambda state: state.with_chain(name, old), saved, force=True)
        rack.dirty.set()
        if rack.tables and rack.tables.driver.needs_pipeline:
            rack.step = ""
        else:
            try:
                await reconciler.converge(rack)
            except ChainfoldError:
                if stored:
                    return "the change is being undone, and either chain may run until then"
            if stored and old and rack.build_at(old.live).is_outline:
                return "the old build cannot be put back, so the chain's ports may drop all"
        return "the old chain still runs" if old else "nothing was changed"


def _option_changes(old: Version, new: Version) -> list[str]:
    """What changes besides the chain's files."""
    before, after = old.attachments, new.attachments
    lines = [
        f"{port} moves from the rack's {before[port]} to its {at}"
        for port, at in after.items()
        if before.get(port, at) != at
    ]
    for key, now in asdict(new.share).items():
        if (was := getattr(old.share, key)) != now:
            lines.append(f"--{key} goes from {was or 'none'} to {now or 'none'}")
    if old.keep_rules != new.keep_rules:
        lines.append(f"--keep-rules is turned {'on' if new.keep_rules else 'off'}")
    return lines


def _place_of(error: ChainfoldError, tenant: Tenant, rack: Rack) -> Place | None:
    """The source line of the entry that the switch refused, or else the error's own place."""
    if isinstance(error, Refused) and rack.tables:
        for key, _, note in rack.tables.layout.labelled(tenant.build, tenant.allocation):
            if key == error.key and isinstance(note, int):
                return Place(*tenant.build.lines[note])
    return error.place
