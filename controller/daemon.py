"""Runs the controller until it is told to stop. The switch and the rewriters go on without it."""

import asyncio
import signal
import socket
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from chainfold.common.errors import ChainfoldError
from chainfold.common.paths import scratch_folder
from chainfold.controller.api import server
from chainfold.controller.build import recipes
from chainfold.controller.build.build import Recipe
from chainfold.controller.build.process import Worker, Workers
from chainfold.controller.config.rackfile import RackFile, read_rack
from chainfold.controller.rack.build_cache import BuildCache
from chainfold.controller.rack.changes import ChangeManager
from chainfold.controller.rack.controller import Controller, Leader, prepared
from chainfold.controller.rack.model import Rack
from chainfold.controller.rack.rebuilds import Rebuilder
from chainfold.controller.rack.startup import open_chains
from chainfold.controller.rack.supervisor import Supervisor, check_fits
from chainfold.controller.store import state as states
from chainfold.controller.store.etcd import EtcdStore
from chainfold.controller.store.sqlite import SqliteStore, Store
from chainfold.controller.store.state import RackState
from chainfold.controller.switch.driver import Superseded

_RETRY_S, _FINISH_S = 0.5, 8


class _LeaseLost(ChainfoldError):
    pass


def serve(path: Path) -> None:
    file = read_rack(path)
    with scratch_folder() as folder:
        switch, recipe = prepared(file.switch, folder)
        with suppress(asyncio.CancelledError):
            asyncio.run(_serve(replace(file, switch=switch), recipe, folder))


async def _serve(file: RackFile, recipe: Recipe, scratch: Path) -> None:
    own = f"{socket.gethostname()}, {file.api[-1]}, compiler {recipe.compiler}"
    store: Store = (
        SqliteStore(file.sqlite)
        if file.sqlite and not file.etcd
        else EtcdStore(
            file.etcd, file.prefix, file.identity, own, fenced=file.switch.target != "onos"
        )
    )
    controller, workers = Controller(file, recipe, store, scratch), Workers(Worker(), Worker())
    task = asyncio.current_task()
    assert task
    loop, hung_up = asyncio.get_running_loop(), asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, (ended := asyncio.Event()).set)
    loop.add_signal_handler(signal.SIGHUP, hung_up.set)
    waiting = [
        asyncio.create_task(_reload_at(hung_up, controller)),
        asyncio.create_task(_stop_at(ended, controller, task)),
    ]
    async with server.listening(controller):
        try:
            while True:
                await _take_a_turn(controller, workers)
                await asyncio.sleep(_RETRY_S)
        finally:
            for other in waiting:
                other.cancel()
            for worker in workers:
                await worker.stop()


async def _take_a_turn(controller: Controller, workers: Workers) -> None:
    """With etcd, a controller that loses its place becomes the standby."""
    try:
        try:
            async with controller.store.in_charge(), asyncio.TaskGroup() as tasks:
                tasks.create_task(_until_lost(controller.store))
                await _run(controller, workers, tasks)
        except* ChainfoldError as errors:
            first = errors.exceptions[0]
        else:
            return
        raise first
    except ChainfoldError as error:
        passing = isinstance(error, _LeaseLost | Superseded) or "etcd" in error.cause
        if not (controller.file.etcd and passing):
            raise
        if controller.problem != str(error):
            print(f"chainfold: {error}", file=sys.stderr, flush=True)
        controller.problem = str(error)
    finally:
        controller.in_charge = None


async def _until_lost(store: Store) -> None:
    await store.lost()
    raise _LeaseLost(None, "the lease in etcd has run out", "this controller is now a standby")


async def _run(controller: Controller, workers: Workers, tasks: asyncio.TaskGroup) -> None:
    await _reload(controller)  # It may have stood by for months.
    state = await _stored_state(controller)
    rack = Rack(controller.file, controller.recipe, controller.store, state)
    check_fits(rack, rack.file)
    await open_chains(rack)
    for name in sorted(filter(None, set(rack.state.owners) - rack.file.rewriters.keys())):
        rack.note(f"{name} had shards and is not in the rack file, so its flows are lost")
    await rack.commit(lambda state: _taking_over(state, rack.file), force=True)
    cache = BuildCache(rack, workers.building)
    changer = ChangeManager(rack, cache, workers.comparing)
    supervisor = Supervisor(rack, changer, tasks)
    supervisor.start()
    controller.in_charge, controller.problem = Leader(rack, changer, supervisor, tasks), ""
    rack.note(f"in charge, with the API at {', '.join(map(str, rack.file.api))}")
    rebuilder = Rebuilder(rack, changer, cache)
    for work in _warm_up(rack, workers), rebuilder.run(), rebuilder.watch_disk():
        tasks.create_task(work)
    await asyncio.Future()


async def _reload(controller: Controller) -> None:
    try:
        await controller.reload()
    except ChainfoldError as error:
        problem = f"the rack file's changes are not in force: {error}"
        if controller.in_charge:
            controller.in_charge.rack.report("reload", problem)
        else:
            print(f"chainfold: {problem}", file=sys.stderr, flush=True)


async def _reload_at(hung_up: asyncio.Event, controller: Controller) -> None:
    while await hung_up.wait():
        hung_up.clear()
        await _reload(controller)


async def _stop_at(ended: asyncio.Event, controller: Controller, task: asyncio.Task[None]) -> None:
    """A change or a move that is under way may finish first, so that no shard stays frozen."""
    await ended.wait()
    if controller.in_charge:
        controller.in_charge.rack.stopping = True
        with suppress(TimeoutError):
            await asyncio.wait_for(controller.in_charge.rack.change_lock.acquire(), _FINISH_S)
    task.cancel()


async def _stored_state(controller: Controller) -> RackState:
    """An empty etcd takes over what SQLite holds."""
    file, store = controller.file, controller.store
    data = await store.load()
    if not data and file.etcd and file.sqlite and file.sqlite.exists():
        async with (old := SqliteStore(file.sqlite)).in_charge():
            if data := await old.load():
                names = states.decoded(data).blobs
                await store.save(data, {name: await old.read(name) or b"" for name in names}, ())
    return states.decoded(data)


def _taking_over(state: RackState, file: RackFile) -> RackState:
    # From the clock too, so that they still rise after the state has been lost or restored.
    now = int(time.time())
    owners = tuple(owner if owner in file.rewriters else None for owner in state.owners)
    epoch = (state.epoch or now) + (owners != state.owners)
    return state._replace(term=max(state.term + 1, now), epoch=epoch, owners=owners)


async def _warm_up(rack: Rack, workers: Workers) -> None:
    with suppress(ChainfoldError):
        await workers.building.call("")
        for tenant in sorted(rack.live, key=lambda tenant: len(tenant.build.rows))[-1:]:
            stored = await rack.store.read(tenant.build.id)
            options = recipes.options_for(rack.file.switch, bool(tenant.build.counted))
            await workers.building.call("warm_up", stored, options, rack.recipe)
            await workers.comparing.call("read", tenant.build.sources)
