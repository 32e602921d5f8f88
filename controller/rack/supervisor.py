"""What a controller does while nobody asks it anything: connect, audit, repair and rebalance."""

import asyncio
import time
from contextlib import suppress

from chainfold.common.errors import ChainfoldError, Place
from chainfold.controller.build.build import Recipe
from chainfold.controller.config.rackfile import RackFile
from chainfold.controller.errors import Conflict
from chainfold.controller.rack import (
    attachments,
    connect,
    failover,
    ownership,
    rebalance,
    reconciler,
    spare_logs,
)
from chainfold.controller.rack.build_cache import Unbuildable
from chainfold.controller.rack.changes import ChangeManager
from chainfold.controller.rack.health import sensors
from chainfold.controller.rack.install import ApplyOptions
from chainfold.controller.rack.model import Rack
from chainfold.controller.rack.startup import recognise_running
from chainfold.controller.rewriter.server import Server
from chainfold.controller.switch.driver import Superseded
from chainfold.controller.switch.shadow import ShadowTables

_PING_S, _RETRY_S, _POLL_S = 0.5, 0.2, 0.25
# Audits of the switch are at least 1 s apart, and take at most a twentieth of the time.
_AUDIT_S, _AUDIT_FACTOR = 1.0, 20
_MOVE_BACKOFF_S = 5  # After a move that failed.
_AT_DEADLINE = ApplyOptions(disruptive=True, automatic=True)  # Such a rollback is never refused.
_OTHER_PROGRAM = ChainfoldError(
    None,
    "the switch runs another P4 program",
    "run `chainfold rebuild --disruptive`, or apply a chain with --disruptive, to replace it",
)


class Supervisor:
    def __init__(self, rack: Rack, changes: ChangeManager, tasks: asyncio.TaskGroup) -> None:
        self._rack = rack
        self._changes = changes
        self._tasks = tasks
        self._connections: dict[str, asyncio.Task[None]] = {}
        self._audited = self._next_move = 0.0

    def start(self) -> None:
        self._connect_rewriters()
        self._switch_task = self._tasks.create_task(self._keep_switch_connected())
        for work in (
            self._reconcile_loop(),
            self._undo_unconfirmed(),
            self._rack.state_manager.run(),
            sensors.watch(self._rack),
            spare_logs.watch(self._rack),
            failover.watch(self._rack, self._tasks),
            *(part.run() for part in (*self._rack.runtime, *self._rack.groundwork)),
        ):
            self._tasks.create_task(work)

    def _connect_rewriters(self) -> None:
        rack = self._rack
        for name in [n for n, s in rack.servers.items() if rack.file.rewriters.get(n) != s.config]:
            del rack.servers[name]
            self._connections.pop(name).cancel()
        for name, config in rack.file.rewriters.items():
            if name not in rack.servers:
                server = rack.servers[name] = Server(name, config)
                work = server.stay_connected(rack.file.identity, rack.state.term, rack.dirty.set)
                self._connections[name] = self._tasks.create_task(work)

    async def reload(self, file: RackFile, recipe: Recipe) -> None:
        rack, place = self._rack, Place(str(file.path))
        async with rack.change_lock:
            for name in sorted(filter(None, set(rack.state.owners))):
                if file.rewriters.get(name) != rack.file.rewriters[name]:
                    cause = f"{name} is changed or gone, and still has shards"
                    raise Conflict(place, cause, "drain it first")
            attachments.check_fits(rack, file)
            # Only the compiler reads `exact`. Any other change needs a new connection.
            before = rack.file.switch._replace(exact=file.switch.exact), rack.recipe.pipeline
            if (file.switch, recipe.pipeline) != before:
                self._switch_task.cancel()
                await asyncio.wait([self._switch_task])
                self._switch_task = self._tasks.create_task(self._keep_switch_connected())
            rack.file, rack.recipe = file, recipe
            self._connect_rewriters()
            rack.dirty.set()
        rack.report("reload", None)
        rack.note("the rack file has been read again")

    async def _keep_switch_connected(self) -> None:
        rack = self._rack
        while True:
            try:
                async with connect.connected(rack.file, rack.state.term) as driver:
                    tables = ShadowTables(driver, rack.file.switch.entries)
                    await reconciler.inspect_switch(rack, tables)
                    await tables.read()
                    await recognise_running(rack, tables)
                    tables.sizes = await driver.sizes({})
                    rack.tables, self._audited = tables, time.monotonic()
                    rack.report("switch", None)
                    rack.dirty.set()
                    while True:
                        await asyncio.sleep(_PING_S)
                        await reconciler.inspect_switch(rack, tables)
            except Superseded:
                raise
            except ChainfoldError as error:
                rack.report("switch", error)
            finally:
                rack.tables = None
            await asyncio.sleep(_RETRY_S)

    async def _reconcile_loop(self) -> None:
        rack = self._rack
        await self._await_rewriters()
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(rack.dirty.wait(), _POLL_S)
            try:
                async with rack.change_lock:
                    await self._reconcile()
            except Superseded:
                raise
            except ChainfoldError as error:
                rack.report("repair", error)
                rack.step = ""
                await asyncio.sleep(_POLL_S)

    async def _await_rewriters(self) -> None:
        """Waits briefly for the rewriters, so that the first repair knows what they hold."""
        deadline = time.monotonic() + 2 * _POLL_S
        while time.monotonic() < deadline and len(self._rack.links) < len(self._rack.servers):
            await asyncio.sleep(failover.TICK_S)

    async def _reconcile(self) -> None:
        rack, now = self._rack, time.monotonic()
        dirty = rack.dirty.is_set() or "repair" in rack.problems
        rack.dirty.clear()
        if not (tables := rack.tables):
            return
        rack.report("pipeline", _OTHER_PROGRAM if tables.driver.needs_pipeline else None)
        if rack.has_unknown_chains:
            await self._audit(tables)
            remedy = "restore the state, or apply a chain to replace them"
            raise Conflict(None, "the rack runs chains that are not in the state", remedy)
        interval = max(_AUDIT_S, _AUDIT_FACTOR * tables.reading_s)
        if rack.links and all(server.is_silent(now) for server in rack.servers.values()):
            interval = _AUDIT_S  # The rewriters run but get no frames, so the switch is suspect.
        due = now - self._audited >= interval
        if due and (changed := await self._audit(tables)):
            rack.note(
                f"{changed:,} of the switch's entries were not as they had been left; repairing"
            )
            rack.repairs += changed
            dirty = True
        # A rewriter that has refused something is tried again only as often as the switch is audited.
        behind = any(
            due if server.refusals else not ownership.is_ready(rack, server)
            for server in rack.servers.values()
            if server.link
        )
        if await reconciler.refresh_gateways(rack) or dirty or behind:
            await reconciler.converge(rack)
        rack.report("repair", None)
        await failover.readmit(rack)
        if now >= self._next_move and (move := rebalance.next_move(rack)):
            try:
                await rebalance.move_shards(rack, move)
                rack.report("move", None)
                rack.dirty.set()
            except ChainfoldError as error:
                rack.report("move", error)
                self._next_move = time.monotonic() + _MOVE_BACKOFF_S

    async def _audit(self, tables: ShadowTables) -> int:
        """Returns how many of the switch's entries someone else has changed."""
        before, written = dict(tables.held), tables.written
        await tables.read()
        self._audited = time.monotonic()
        if before == tables.held:
            return 0
        if tables.written != written:  # The controller's own writes cannot be told from others'.
            self._rack.dirty.set()
            return 0
        return len({key for key, _ in before.items() ^ tables.held.items()})

    async def _undo_unconfirmed(self) -> None:
        rack = self._rack
        while True:
            await asyncio.sleep(_POLL_S)
            for name in list(rack.state.chains):
                chain = rack.state.chains.get(name)
                if chain and chain.trial and chain.trial.deadline <= rack.clock.now():
                    try:
                        await self._changes.roll_back(name, None, _AT_DEADLINE)
                        rack.note(f"the change of {name} was not confirmed in time, and is undone")
                    except Unbuildable as error:
                        cause = f"the change of {name} cannot be undone, since {error.cause}"
                        remedy = "confirm it, or roll back to another version with --to"
                        rack.report("trial", ChainfoldError(error.place, cause, remedy))
                    except ChainfoldError as error:
                        rack.report("trial", error)
            if not any(chain.trial for chain in rack.state.chains.values()):
                rack.report("trial", None)
