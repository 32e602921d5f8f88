"""Opens a stored state whole, whichever release wrote it and whatever has become of its builds."""

import asyncio
import time
from dataclasses import replace

from chainfold.controller.build.build import Build, Recipe
from chainfold.controller.config.rackfile import RackFile
from chainfold.controller.rack import attachments
from chainfold.controller.rack.build_cache import (
    encoded_sources,
    sources_name,
    stored_build,
    stored_sources,
)
from chainfold.controller.rack.model import Rack
from chainfold.controller.store.manager import Store
from chainfold.controller.store.sqlite import SqliteStore
from chainfold.controller.store.state import RackState, Version, decoded
from chainfold.controller.switch.shadow import ShadowTables
from chainfold.synthesizer.frontends.bundle import Bundle


async def open_rack(file: RackFile, recipe: Recipe, store: Store) -> Rack:
    """Loads the state and its builds, and stores the new term in which this controller has charge."""
    rack = Rack(file, recipe, store, await _stored_state(file, store))
    attachments.check_fits(rack, file)
    await _open_chains(rack)
    for name in sorted(filter(None, set(rack.state.owners) - file.rewriters.keys())):
        rack.note(f"{name} had shards and is not in the rack file, so its flows are lost")
    await rack.commit(lambda state: _taking_over(state, file), force=True)
    return rack


async def _stored_state(file: RackFile, store: Store) -> RackState:
    """An empty etcd takes over what SQLite holds."""
    data = await store.load()
    if not data and file.etcd and file.sqlite and file.sqlite.exists():
        async with (old := SqliteStore(file.sqlite)).in_charge():
            if data := await old.load():
                for journal, records in (await old.journals()).items():
                    for number, record in records.items():
                        await store.append(journal, number, record)
                names = decoded(data).blobs
                await store.save(data, {name: await old.read(name) or b"" for name in names}, ())
    return decoded(data)


def _taking_over(state: RackState, file: RackFile) -> RackState:
    # The term and the epoch start from the date, so they still rise if the state is lost or restored.
    now = int(time.time())
    owners = tuple(owner if owner in file.rewriters else None for owner in state.owners)
    epoch = state.epoch or now
    if owners != state.owners:
        epoch += 1
    return replace(state, term=max(state.term + 1, now), epoch=epoch, owners=owners)


async def _open_chains(rack: Rack) -> None:
    """Loads the live builds, and sees to it that each version's sources are stored by themselves."""
    added: dict[str, bytes] = {}
    chains = {}
    for name, chain in rack.state.chains.items():
        history = []
        for version in chain.history:
            is_live = version.number == chain.live.version.number
            if is_live or not version.sources:
                found = await stored_build(rack.store, version.build)
                if found:
                    version = _completed(version, found.build)
                    added[version.sources] = encoded_sources(found.build.sources)
                if found and is_live:
                    rack.builds[version.build] = found.build
            history.append(version)
        live = replace(chain.live, version=history[-1])
        chains[name] = replace(chain, live=live, history=tuple(history))
        if live.version.build not in rack.builds:
            bundle = await stored_sources(rack.store, live.version) or Bundle("", ())
            ports = live.version.names or tuple(map(str, live.version.ports))
            rack.lost[live] = Build.lost(live.version.build, bundle, ports)
    await rack.commit(lambda state: replace(state, chains=chains), added, force=True)


async def recognise_running(rack: Rack, tables: ShadowTables) -> None:
    """Notes which stale P4 builds suit the rack's pipeline after all, since the switch runs them on it.

    Not every edit of the P4 source changes the pipeline, and format 1 does not say what a build was
    made for. Such a chain is then repaired and follows its shards until it can be rebuilt.
    """
    if rack.file.switch.target != "p4" or tables.driver.needs_pipeline:
        return
    added = {}
    for tenant in rack.live:
        if tenant.build.is_outline and tenant.build.target == "p4":
            ingress = tables.layout.ingress_entries(tenant.allocation)
            if ingress.items() <= tables.held.items() and (old := rack.builds.get(tenant.build.id)):
                build = rack.builds[old.id] = replace(old, also_runs_on=rack.recipe.pipeline)
                added[build.id] = await asyncio.to_thread(build.encoded)
    if added:
        await rack.commit(lambda state: state, added, force=True)


def _completed(version: Version, build: Build) -> Version:
    """A state of format 1 has a version's sources and options only in its build."""
    keep_rules = version.keep_rules if version.sources else bool(build.counted)
    return replace(
        version, sources=sources_name(build.sources), keep_rules=keep_rules, names=build.ports
    )
