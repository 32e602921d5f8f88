"""Makes the switch and the rewriters follow the state. Every change, and every repair, goes this way."""

import asyncio
import sys
import time
import zlib
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, printable
from chainfold.controller.build.build import Build, Recipe
from chainfold.controller.build.packing import layout_for
from chainfold.controller.config.rackfile import RackFile
from chainfold.controller.errors import Conflict
from chainfold.controller.rack import connect, ownership
from chainfold.controller.rack.evidence import Evidence
from chainfold.controller.rewriter import cluster, shard_assignment
from chainfold.controller.rewriter.client import Program
from chainfold.controller.rewriter.cluster import Move
from chainfold.controller.rewriter.server import Server, preferring_loggers
from chainfold.controller.store.manager import Change, StateManager
from chainfold.controller.store.sqlite import Store
from chainfold.controller.store.state import Deployment, RackState
from chainfold.controller.switch.allocation import Allocation, PortBinding, Wiring
from chainfold.controller.switch.entries import Changes, Key, Rows, differences
from chainfold.controller.switch.layout import Layout
from chainfold.controller.switch.shadow import Tables

SETTLE_S = 0.1  # For a switch's queues to empty.
_EVENTS = 50
_other_layout = cache(layout_for)


@dataclass(frozen=True)
class Tenant:
    """A placed version of a chain, with all that follows from it."""

    name: str
    build: Build
    allocation: Allocation
    program: Program


class Event(NamedTuple):
    time: float
    text: str


class Rack:
    """Whoever calls `converge` holds `change_lock`. A failover calls only `steer`, and so waits for no change."""

    def __init__(self, file: RackFile, recipe: Recipe, store: Store, state: RackState) -> None:
        self.file = file
        self.recipe = recipe
        self.store = store
        self.state_manager = StateManager(store, state, partial(self.report, "store"))
        self.clock = self.state_manager.clock
        self.builds: dict[str, Build] = {}  # The live ones, and those on their way.
        self.lost: dict[Deployment, Build] = {}  # Outlines of the live ones that the store lacked.
        self.rebuilding: dict[str, str] = {}  # Why each was stale, until its switch-over is done.
        self.obstacles: dict[str, ChainfoldError] = {}  # What keeps a chain from being rebuilt.
        self.servers: dict[str, Server] = {}
        self.tables: Tables | None = None
        self.staged: Tenant | None = None
        self.move: Move | None = None
        self.change_lock = asyncio.Lock()
        self.dirty = asyncio.Event()  # Something may need putting right.
        self.events: deque[Event] = deque(maxlen=_EVENTS)
        self.problems: dict[str, str] = {}
        self.evidence = Evidence()  # For `health`.
        self.step = ""
        self.stopping = False
        self.repairs = self.failovers = self.moved = 0
        self._gateways: dict[int, tuple[tuple[int, int], ...]] = {}  # By a program's mark.
        self._steering = asyncio.Lock()

    @property
    def state(self) -> RackState:
        return self.state_manager.state

    def note(self, text: str) -> None:
        self.events.append(Event(time.time(), text))
        print(f"chainfold: {printable(text)}", file=sys.stderr, flush=True)

    def report(self, topic: str, problem: object) -> None:
        """Each problem is noted once, and None ends it."""
        if problem is None:
            self.problems.pop(topic, None)
        elif self.problems.get(topic) != str(problem):
            self.problems[topic] = str(problem)
            self.note(str(problem))

    def enter(self, step: str) -> None:
        self.step = step

    async def commit(
        self, change: Change, added: Mapping[str, bytes] = {}, force: bool = False
    ) -> None:
        """`added` are builds and sources. With `force` it holds even if it cannot be stored yet."""
        try:
            await self.state_manager.commit(change, added, force)
        except ChainfoldError as error:
            raise Conflict(error.place, error.cause, error.remedy) from None

    def catch_up(self) -> None:
        """Takes up any failover that an earlier controller made, and could not store."""
        if (state := ownership.caught_up(self.state, self.servers.values())) is not self.state:
            self.state_manager.commit_later(lambda _: state)
            self.note("the rewriters have seen a later failover than the state, which now has it")

    def build_at(self, placed: Deployment) -> Build:
        """Only its outline, if it is lost or does not suit the switch as the rack file now has it.

        The switch's rules for an outline are left alone, so it forwards until it is rebuilt.
        """
        if self.lost and placed in self.lost:
            return self.lost[placed]
        build, switch = self.builds[placed.version.build], self.file.switch
        if build.recipe == self.recipe:
            return build
        pipelines = build.recipe.pipeline, build.also_runs_on
        if build.target != switch.target or self.recipe.pipeline not in pipelines:
            return build.outline()
        if switch.target != "p4":
            last = max(table for table, _, _ in build.tables) + placed.bank * build.bank_size
            if last >= switch.tables:
                return build.outline()
        return build

    def why_stale(self, name: str) -> str | None:
        """None if the chain runs the build that would be made of its sources now."""
        placed = self.state.chains[name].live
        if placed in self.lost:
            return "its stored build is missing or damaged"
        recipe = self.builds[placed.version.build].recipe
        if recipe.compiler != self.recipe.compiler:
            return "it was compiled by another release"
        if recipe.settings != self.recipe.settings:
            return "it was compiled for other settings of the switch"
        if recipe.pipeline != self.recipe.pipeline:
            return "it was compiled for another P4 program"
        return None

    def layout(self, build: Build) -> Layout:
        """The switch's own, unless the build is from before a change of `switch.tables`."""
        switch = self.file.switch
        if switch.target == "p4" or build.bank_size in (0, connect.bank_size(switch)):
            return self.switch().layout
        return _other_layout(switch.target, build.bank_size)

    def gates(self, tenant: Tenant) -> Rows:
        return self.layout(tenant.build).gates(tenant.build, tenant.allocation)

    def held_for(self, tenant: Tenant) -> set[Key]:
        """The rows that the switch holds in a tenant's bank."""
        return self._in_bank(tenant, self.switch().held)

    def _in_bank(self, tenant: Tenant, keys: Iterable[Key]) -> set[Key]:
        layout, allocation = self.layout(tenant.build), tenant.allocation
        places = {(allocation.bank, allocation.base + n) for n in range(allocation.size)}
        return {key for key in keys if layout.holder(key) in places}

    async def evict(self, tenant: Tenant) -> None:
        """Takes a tenant out of the switch, to make room. Its ports drop all from the first write."""
        tables = self.switch()
        await tables.refresh()
        await tables.write(dict.fromkeys(self.gates(tenant).keys() & tables.held.keys()))
        await asyncio.sleep(SETTLE_S)
        await tables.write(dict.fromkeys(sorted(self.held_for(tenant), key=lambda key: key[1])))

    def tenant(self, name: str, number: int, placed: Deployment) -> Tenant:
        version, build = placed.version, self.build_at(placed)
        sockets = (
            PortBinding(slot, () if at.on_ring else self.file.ports[at.port], at.vlan)
            for slot, at in zip(placed.slots, version.ports, strict=True)
        )
        allocation = Allocation(
            placed.base, placed.size, tuple(sockets), placed.bank, placed.generation
        )
        capacity = (
            version.share.flows // max(1, build.state_tables) if version.share.flows else 2**32 - 1
        )
        mark = zlib.crc32(
            repr((number, build.id, placed.generation, placed.slots, capacity)).encode()
        )
        counts = bool(build.outcomes)
        program = Program(
            number, placed.generation, mark, name, build.program, placed.slots, capacity, counts
        )
        return Tenant(name, build, allocation, program)

    @property
    def live(self) -> list[Tenant]:
        return [
            self.tenant(name, chain.id, chain.live) for name, chain in self.state.chains.items()
        ]

    def _in_banks(self) -> list[Tenant]:
        """A staged version that shares its bank with the live one has no rows of its own."""
        live, staged = self.live, self.staged
        shared = staged and any(
            t.name == staged.name and t.allocation.bank == staged.allocation.bank for t in live
        )
        return [*live, staged] if staged and not shared else live

    @property
    def wiring(self) -> Wiring:
        links = {name: member.port for name, member in self.file.rewriters.items()}
        fenced = frozenset(links[name] for name in self.state.fenced if name in links)
        return Wiring(
            tuple(links.values()), fenced, tuple(links.get(o or "") for o in self.state.owners)
        )

    @property
    def owners(self) -> list[Server]:
        return [server for name, server in self.servers.items() if name in self.state.owners]

    @property
    def has_unknown_chains(self) -> bool:
        """Whether chains run that this state, being empty, cannot know of. They are left alone."""
        if self.state.last_id:
            return False
        links = (link for server in self.servers.values() if (link := server.link))
        tables = self.tables
        return any(map(cluster.loaded, links)) or bool(
            tables and any(map(tables.layout.holder, tables.held))
        )

    def switch(self) -> Tables:
        if not self.tables:
            problem = self.problems.get("switch", "the switch has not connected yet")
            raise Conflict(None, problem.partition(";")[0], "nothing can change until it is back")
        return self.tables

    def rules(self, tenant: Tenant) -> Rows:
        gateways = self._gateways.get(tenant.program.mark)
        return self.layout(tenant.build).rules(
            tenant.build, tenant.allocation, *[gateways] if gateways else ()
        )

    def _steering_rows(self) -> Changes:
        tables, wiring, tenants = self.switch(), self.wiring, self._in_banks()
        if not tables.can_steer:
            return {}
        rows = tables.layout.returns(
            wiring, (socket for tenant in tenants for socket in tenant.allocation.sockets)
        )
        # Where no build says which rows pick a rewriter, those in the switch are redirected.
        if tables.driver.needs_pipeline:
            return rows | tables.layout.redirected(tables.held, wiring)
        for tenant in tenants:
            if tenant.build.is_outline:
                choices = tables.layout.redirected(tables.held, wiring)
                rows |= {key: choices[key] for key in self._in_bank(tenant, choices)}
            else:
                rows |= self.layout(tenant.build).choices(tenant.build, tenant.allocation, wiring)
        return rows

    async def steer(self, fencing: bool = False, letting_go: bool = True) -> None:
        """Each shard's owner has it before its packets are sent there, and the others let go after."""
        async with self._steering:
            self.catch_up()
            tables, state = self.switch(), self.state
            changes = differences(tables.held, self._steering_rows())
            if fencing:
                await tables.write({key: None for key, does in changes.items() if not does})
            gaining, losing = cluster.reassignments(self.servers.values(), state, self.move)
            await cluster.together(gaining)
            await tables.write(differences(tables.held, changes))
            if letting_go:
                await asyncio.sleep(SETTLE_S * bool(changes and losing))
                await cluster.together(losing)

    async def push_pipeline(self) -> None:
        """Replaces the switch's P4 program, which empties its tables. No failover writes meanwhile."""
        async with self._steering:
            tables = self.switch()
            await tables.driver.push_pipeline()
            await tables.read()

    async def watch_gateways(self) -> bool:
        """Returns whether any has come, changed or gone."""
        before = self._gateways
        self._gateways = {
            tenant.program.mark: await cluster.gateways(self.servers.values(), tenant.program)
            for tenant in self.live
            if tenant.build.shortcuts
        }
        return self._gateways != before

    async def _equip_rewriters(self) -> None:
        """Gives each its shards and the programs."""
        await self.switch().refresh()
        self.catch_up()
        out = (*self.state.fenced, *self.state.drained)
        ready = preferring_loggers(s for n, s in self.servers.items() if s.link and n not in out)
        self.state_manager.commit_later(
            lambda s: s._replace(owners=tuple(shard_assignment.filled(s.owners, ready)))
        )
        await self.steer()
        await self.load_rewriters()

    async def prepare(self) -> None:
        """All that is needed before frames can be let in to the live and the staged versions."""
        tables = self.switch()
        await self._equip_rewriters()
        await self.watch_gateways()
        self.enter("writing the switch's tables")
        steering = self._steering_rows()
        for tenant in self._in_banks():
            running = any(tables.held.get(k) == d for k, d in self.gates(tenant).items())
            await tables.bring(self.rules(tenant), tenant.allocation, running, steering)

    async def load_rewriters(self, *more: Tenant) -> None:
        self.enter("loading the rewriters")
        tenants = [*self.live, *filter(None, [self.staged]), *more]
        await cluster.load(
            self.servers.values(), [t.program for t in tenants], any(t.build.pools for t in tenants)
        )
        if self.staged or more:
            await cluster.rest_strays(self.servers.values())

    async def _converge_on_other_program(self) -> None:
        """No rule can be written. Shards still follow their owners, and a deleted chain's ports close."""
        tables = self.switch()
        await self._equip_rewriters()
        if tables.can_steer:
            gates = {key for tenant in self.live for key in self.gates(tenant)}
            held = {key for key in tables.held if key[0] == tables.layout.gate_table}
            await tables.write(dict.fromkeys(held - gates))
        self.enter("")

    async def converge(self) -> None:
        """Safe to repeat from any point, and it writes only what differs."""
        if self.switch().driver.needs_pipeline:
            await self._converge_on_other_program()
            return
        await self.prepare()
        tables, live = self.switch(), self.live
        self.enter("switching over")
        gates = {k: d for t in live if not t.build.is_outline for k, d in self.gates(t).items()}
        await tables.write(differences(tables.held, gates))
        programs = [tenant.program for tenant in live]
        await cluster.activate(self.servers.values(), programs)
        self.enter("removing the old chain")
        strays = tables.held.keys() - gates.keys() - self._steering_rows().keys()
        for tenant in live:
            strays.difference_update(self.rules(tenant))
            if tenant.build.is_outline:
                strays -= self.held_for(tenant) | self.gates(tenant).keys()
        await tables.write(
            dict.fromkeys(key for key in strays if key[0] == tables.layout.gate_table)
        )
        await tables.driver.settle()
        had_others = cluster.has_others(self.servers.values(), programs)
        if strays or had_others:
            await cluster.drain(self.servers.values(), programs, SETTLE_S)
            await tables.write(
                dict.fromkeys(sorted(strays & tables.held.keys(), key=lambda key: key[1]))
            )
            await tables.driver.settle()
        await cluster.unload(self.servers.values(), programs)
        if had_others:
            await cluster.rest_strays(self.servers.values())
        self.enter("")
        placed = [chain.live for chain in self.state.chains.values()]
        self.lost = {at: build for at, build in self.lost.items() if at in placed}
        kept = [at.version.build for at in placed if at not in self.lost]
        self.builds = {name: self.builds[name] for name in kept}
        tables.layout.keep_only(set(self.builds.values()))
