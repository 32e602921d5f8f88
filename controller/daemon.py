"""Runs the controller until it is told to stop. The switch and the rewriters go on without it."""

import asyncio
import signal
import socket
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from chainfold.common.errors import ChainfoldError
from chainfold.common.paths import scratch_folder
from chainfold.controller.api import server
from chainfold.controller.build import recipes
from chainfold.controller.build.build import Recipe
from chainfold.controller.build.process import BuildProcess, BuildProcesses
from chainfold.controller.config.rackfile import RackFile, read_rack
from chainfold.controller.rack.build_cache import BuildCache
from chainfold.controller.rack.changes import ChangeManager
from chainfold.controller.rack.controller import Controller, Leader, prepare_switch
from chainfold.controller.rack.filters.part import Filters
from chainfold.controller.rack.model import Rack
from chainfold.controller.rack.ports.part import Ports
from chainfold.controller.rack.rebuilds import Rebuilder
from chainfold.controller.rack.routing.part import Routing
from chainfold.controller.rack.startup import open_rack
from chainfold.controller.rack.supervisor import Supervisor
from chainfold.controller.store.etcd import EtcdStore
from chainfold.controller.store.manager import Store
from chainfold.controller.store.sqlite import SqliteStore
from chainfold.controller.switch.driver import Superseded

_RETRY_S, _FINISH_S = 0.5, 8
_WARMED = 3  # Chains.


class _LeaseLost(ChainfoldError):
    pass


def serve(path: Path) -> None:
    file = read_rack(path)
    with scratch_folder() as folder:
        switch, recipe = prepare_switch(file.switch, folder)
        with suppress(asyncio.CancelledError):
            asyncio.run(_serve(replace(file, switch=switch), recipe, folder))


async def _serve(file: RackFile, recipe: Recipe, scratch: Path) -> None:
    own = f"{socket.gethostname()}, {file.api[-1]}, compiler {recipe.compiler}"
    if file.sqlite and not file.etcd:
        store: Store = SqliteStore(file.sqlite)
    else:
        fenced = file.switch.target != "onos"
        store = EtcdStore(file.etcd, file.prefix, file.identity, own, fenced)
    controller = Controller(file, recipe, store, scratch)
    processes = BuildProcesses(BuildProcess(), BuildProcess())
    task = asyncio.current_task()
    assert task
    loop, sighup = asyncio.get_running_loop(), asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, (sigterm := asyncio.Event()).set)
    loop.add_signal_handler(signal.SIGHUP, sighup.set)
    waiting = [
        asyncio.create_task(_reload_on(sighup, controller)),
        asyncio.create_task(_stop_on(sigterm, controller, task)),
    ]
    async with server.listening(controller):
        try:
            while True:
                await _lead(controller, processes)
                await asyncio.sleep(_RETRY_S)
        finally:
            for other in waiting:
                other.cancel()
            for process in processes:
                await process.stop()


async def _lead(controller: Controller, processes: BuildProcesses) -> None:
    """Waits to take charge, and runs until it loses that. With etcd it then becomes the standby."""
    try:
        try:
            async with controller.store.in_charge(), asyncio.TaskGroup() as tasks:
                tasks.create_task(_until_lost(controller.store))
                await _run(controller, processes, tasks)
        except* ChainfoldError as errors:
            first = errors.exceptions[0]
        else:
            return
        raise first
    except ChainfoldError as error:
        is_transient = isinstance(error, _LeaseLost | Superseded) or "etcd" in error.cause
        if not (controller.file.etcd and is_transient):
            raise
        if controller.problem != str(error):
            print(f"chainfold: {error}", file=sys.stderr, flush=True)
        controller.problem = str(error)
    finally:
        controller.in_charge = None


async def _until_lost(store: Store) -> None:
    await store.lost()
    raise _LeaseLost(None, "the lease in etcd has run out", "this controller is now a standby")


async def _run(controller: Controller, processes: BuildProcesses, tasks: asyncio.TaskGroup) -> None:
    await _reload(controller)  # The rack file may have changed while it stood by.
    rack = await open_rack(controller.file, controller.recipe, controller.store)
    cache = BuildCache(rack, processes.building)
    changes = ChangeManager(rack, cache, processes.comparing)
    await (filters := Filters(rack)).open()
    routing, ports = Routing(rack, filters.sets), Ports(rack)
    rack.runtime += routing, filters  # Routing fills a set that filters then hand out.
    rack.groundwork.append(ports)
    rack.checks.append(filters.check)
    supervisor = Supervisor(rack, changes, tasks)
    supervisor.start()
    controller.in_charge = Leader(rack, changes, supervisor, tasks, filters, routing, ports)
    controller.problem = ""
    rack.note(f"in charge, with the API at {', '.join(map(str, rack.file.api))}")
    rebuilder = Rebuilder(rack, changes, cache)
    for work in _warm_up(rack, processes), rebuilder.run(), rebuilder.watch_installed():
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


async def _reload_on(sighup: asyncio.Event, controller: Controller) -> None:
    while await sighup.wait():
        sighup.clear()
        await _reload(controller)


async def _stop_on(
    sigterm: asyncio.Event, controller: Controller, task: asyncio.Task[None]
) -> None:
    """A change or a move that is under way may finish first, so that no shard stays frozen."""
    await sigterm.wait()
    if controller.in_charge:
        controller.in_charge.rack.stopping = True
        with suppress(TimeoutError):
            await asyncio.wait_for(controller.in_charge.rack.change_lock.acquire(), _FINISH_S)
    task.cancel()


async def _warm_up(rack: Rack, processes: BuildProcesses) -> None:
    """Starts the build processes and has them read the largest chains, to speed the first edit."""
    with suppress(ChainfoldError):
        await processes.building.call("")
        for tenant in sorted(rack.live, key=lambda each: len(each.build.program))[-_WARMED:]:
            stored = await rack.store.read(tenant.build.id)
            options = recipes.options_for(rack.file.switch, bool(tenant.build.counted))
            await processes.building.call("warm_up", stored, options, rack.recipe)
            await processes.comparing.call("read", tenant.build.sources)
