"""Puts a proved build on the rack. A failure at any step leaves the old chain running."""

import time
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from chainfold.common.errors import ChainfoldError, Place
from chainfold.controller.errors import Conflict
from chainfold.controller.rack import admission, attachments, live_flows, reconciler
from chainfold.controller.rack.build_cache import (
    BuildCache,
    ProvedBuild,
    Unbuildable,
    encoded_sources,
    sources_name,
)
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


def check_pipeline(rack: Rack, options: ApplyOptions) -> None:
    if rack.switch().driver.needs_pipeline and not (options.disruptive or options.dry_run):
        remedy = "nothing was changed; give --disruptive to go ahead"
        raise NeedsDisruption(None, _NEW_PIPELINE, remedy)


class Installation:
    """One change of one chain. Its caller holds the rack's `change_lock` from first to last."""

    def __init__(
        self, rack: Rack, cache: BuildCache, name: str, proved: ProvedBuild, options: ApplyOptions
    ) -> None:
        self._rack = rack
        self._cache = cache
        self._name = name
        self._proved = proved
        self._options = options
        self._old = rack.state.chains.get(name)
        self._id = self._old.id if self._old else rack.state.last_id + 1
        self._is_rebuild = False  # The new build takes the live version's number.
        self._evicts = False  # The old version must leave the switch first.
        self._warnings = list(proved.build.warnings)
        self._losses: live_flows.Losses | None = None

    async def rebuild(self) -> dict[str, Any]:
        """Installs the build as a fresh one of the live version."""
        live, self._is_rebuild = self._rack.chain_named(self._name).live.version, True
        ports = attachments.attach(self._rack, self._proved.build, live, {})
        return await self.run(replace(live, ports=ports), None)

    async def run(self, version: Version, diff: Diff | None) -> dict[str, Any]:
        """Returns the API's answer. A version that asks for just what is live counts as a rebuild."""
        rack, build, old = self._rack, self._proved.build, self._old
        if build.recipe != rack.recipe:
            cause = "the rack's settings changed while the chain was being compiled"
            raise Conflict(None, cause, "nothing was changed; try again")
        check_pipeline(rack, self._options)
        pushes_pipeline = rack.switch().driver.needs_pipeline
        if not (pushes_pipeline or self._options.dry_run):
            await reconciler.converge(rack)
        sources = sources_name(build.sources)
        version = replace(
            version, build=build.id, sources=sources, names=build.ports, heritage=build.heritage
        )
        lines = _option_changes(old.live.version, version) if old else []
        if diff:
            lines += diff.lines
            if diff.is_equivalent and not lines:
                lines = [_EQUIVALENT]
        if old and not old.trial and version.asks_the_same(old.live.version):
            self._is_rebuild = True
        if old and self._is_rebuild:
            live, self._options = old.live.version, self._options._replace(confirm_within=None)
            version = replace(version, number=live.number, time=live.time, note=live.note)
        else:
            number = old.live.version.number + 1 if old else 1
            version = replace(version, number=number, time=time.time())
        how = "unchanged"
        if pushes_pipeline or not self._is_rebuild or rack.why_stale(self._name):
            how = await self._change(version)
        return {
            "diff": lines if lines or diff else None,
            "chain": self._name,
            "version": version.number,
            "how": how,
            "rebuilt": self._is_rebuild and how != "unchanged",
            "proof": self._proved.proof,
            "dry_run": self._options.dry_run,
            "entries": len(build.entries),
            "warnings": self._warnings,
            **live_flows.as_json(self._losses),
            "confirm_within": self._options.confirm_within,
        }

    async def _change(self, version: Version) -> str:
        """Makes every check and then, unless this is a dry run, the change. Returns how it is made."""
        rack, name, build, options = self._rack, self._name, self._proved.build, self._options
        pushes_pipeline = rack.switch().driver.needs_pipeline
        others = await self._build_others() if pushes_pipeline else {}
        rack.builds[build.id] = build
        attachments.check_ports(rack, name, build, version.ports)
        deployment, how = await self._find_room(version)
        admission.check_rewriters(rack, build)
        for check in () if options.automatic else rack.checks:
            self._warnings += await check(self._tenant(deployment))
        losses = self._losses = await live_flows.count_losses(rack, name, deployment)
        harm = losses and losses.harm(await self._cache.heritage(name), build.heritage)
        if harm and not options.disruptive:
            if not options.dry_run:
                remedy = "nothing was changed; see --dry-run, and give --disruptive to go ahead"
                raise NeedsDisruption(None, harm, remedy)
            self._warnings.append(f"{harm}; it needs --disruptive")
        if self._evicts:
            self._warnings.append(_EVICTION)
        if not options.dry_run:
            await self._go_live(deployment)
            for other, proved in others.items():
                with suppress(ChainfoldError):  # It stays stale, and the status will say why.
                    await Installation(rack, self._cache, other, proved, ApplyOptions()).rebuild()
        return "pipeline" if pushes_pipeline else how

    async def _build_others(self) -> dict[str, ProvedBuild]:
        """A stale build cannot be written to a new P4 program, so the other chains need fresh ones."""
        self._warnings.append(_NEW_PIPELINE)
        ready = {}
        for other, chain in self._rack.state.chains.items():
            if other == self._name or not self._rack.build_at(chain.live).is_outline:
                continue
            try:
                ready[other] = await self._cache.of_version(other, chain.live.version)
            except Unbuildable as error:
                # Corrected files must get through, or two refused chains would block each other.
                if self._is_rebuild:
                    cause = f"a new P4 program would stop another chain, since {error.cause}"
                    raise Conflict(
                        error.place, cause, f"{error.remedy} with --disruptive"
                    ) from None
                self._warnings.append(f"{error.cause}; its ports drop all until it is corrected")
        return ready

    async def _find_room(self, version: Version) -> tuple[Deployment, str]:
        """Returns where the version goes, and how it gets there."""
        rack = self._rack
        deployment, in_place = admission.place(rack, self._name, version)
        try:
            await admission.check_room(rack, self._tenant(deployment), in_place)
        except admission.NoRoom as error:
            if not self._old:
                raise
            deployment, self._evicts = admission.beside(rack, self._old.live, version), True
            await admission.check_room(rack, self._tenant(deployment), None, self._evicts)
            if not self._options.disruptive:
                remedy = "or give --disruptive to stop the chain while it is replaced"
                raise NeedsDisruption(None, error.cause, f"{error.remedy}, {remedy}") from None
            return deployment, "replaced"
        if not self._old:
            return deployment, "new"
        return deployment, "beside" if in_place is None else "in place"

    def _tenant(self, deployment: Deployment) -> Tenant:
        return self._rack.tenant(self._name, self._id, deployment)

    async def _go_live(self, deployment: Deployment) -> None:
        rack, name, old, version = self._rack, self._name, self._old, deployment.version
        history = old.history if old else ()
        if old and self._is_rebuild:
            chain = replace(old, live=deployment, history=(*history[:-1], version))
        else:
            chain = StoredChain(self._id, deployment, (*history, version)[-HISTORY:])
        if why := old and rack.why_stale(name):
            rack.rebuilding[name] = why
        try:
            await self._switch_to(chain)
        finally:
            rack.rebuilding.pop(name, None)
        rack.obstacles.pop(name, None)
        outcome = "is rebuilt" if self._is_rebuild else f"is live ({version.note})"
        rack.note(f"version {version.number} of {name} {outcome}")

    async def _switch_to(self, chain: StoredChain) -> None:
        """The commit decides: if the controller dies after it, the next one finishes the change."""
        rack, name, old, options = self._rack, self._name, self._old, self._options
        tables, tenant = rack.switch(), self._tenant(chain.live)
        builds, lost = dict(rack.builds), dict(rack.lost)
        added = {
            tenant.version.build: self._proved.data,
            tenant.version.sources: encoded_sources(self._proved.build.sources),
        }
        # The commit drops these from the store, and undoing it must bring them back.
        dropped = rack.state.blobs - rack.state.with_chain(name, chain).blobs
        saved = {blob: data for blob in dropped if (data := await rack.store.read(blob))}
        try:
            await self._stage(tenant)
            rack.step = "storing the change"
            if options.confirm_within:
                fallback = 0
                if old:
                    fallback = old.trial.fallback if old.trial else old.live.version.number
                deadline = rack.clock.now() + options.confirm_within
                chain = replace(chain, trial=PendingConfirm(deadline, fallback))
            await rack.commit(lambda state: state.with_chain(name, chain), added, options.automatic)
            rack.staged = None
            if tables.driver.needs_pipeline:
                await reconciler.push_pipeline(rack)
            await reconciler.converge(rack)
            cluster.require_program(rack.owners, tenant.program)
        except ChainfoldError as error:
            rack.staged, rack.builds, rack.lost = None, builds, lost
            if self._evicts and rack.state.chains.get(name) != old:
                with suppress(ChainfoldError):  # The old chain needs its room back.
                    await reconciler.evict(rack, tenant)
            outcome = await self._restore(saved)
            place = _place_of(error, tenant, rack)
            raise Conflict(place, error.cause, f"{outcome}; {error.remedy}") from None

    async def _stage(self, tenant: Tenant) -> None:
        """Does all that can precede the commit. No traffic stops until the rewriters have agreed."""
        rack = self._rack
        if self._old and self._old.live.generation == tenant.allocation.generation:
            return  # It is changed in place, so there is nothing to put beside it.
        if self._evicts or rack.switch().driver.needs_pipeline:
            await reconciler.load_rewriters(rack, tenant)
        else:
            rack.staged = tenant
            await reconciler.prepare(rack)
        cluster.require_program(rack.owners, tenant.program)
        await live_flows.hand_over(rack, tenant)
        if self._evicts:
            await reconciler.evict(rack, rack.tenant_named(tenant.name))

    async def _restore(self, saved: dict[str, bytes]) -> str:
        """Puts the old chain back, and returns words that tell the operator what now runs."""
        rack, name, old = self._rack, self._name, self._old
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
        for key, _, note in rack.tables.layout.linked(tenant.build, tenant.allocation):
            if key == error.key and isinstance(note, int):
                return Place(*tenant.build.lines[note])
    return error.place
