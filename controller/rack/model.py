"""The rack as the controller knows it: the wanted state, the devices, and what follows from the two.

Nothing here writes to a device. That is the job of `reconciler`.
"""

import asyncio
import operator
import sys
import time
import traceback
import zlib
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

from chainfold.common.errors import ChainfoldError, printable
from chainfold.controller.build.build import Build, Recipe
from chainfold.controller.config.rackfile import AGENT, RackFile
from chainfold.controller.errors import Conflict, NotFound
from chainfold.controller.rack import connect
from chainfold.controller.rack.evidence import Evidence
from chainfold.controller.rewriter import cluster
from chainfold.controller.rewriter.client import ChainProgram, RewriterClient
from chainfold.controller.rewriter.cluster import Move
from chainfold.controller.rewriter.server import Server
from chainfold.controller.store.manager import Change, StateManager, Store
from chainfold.controller.store.state import Attachment, Deployment, RackState, StoredChain, Version
from chainfold.controller.switch.shadow import ShadowTables
from chainfold.synthesizer.backends.entries import Entries, Key
from chainfold.synthesizer.backends.layout import Layout
from chainfold.synthesizer.backends.rack import Allocation, PortBinding, Wiring
from chainfold.synthesizer.backends.rewriter.linking import in_set_space, set_table_name
from chainfold.synthesizer.backends.targets import layout_for

_EVENTS = 50
_UNLIMITED_FLOWS = 2**32 - 1


@dataclass(frozen=True)
class Tenant:
    """A deployed version of a chain, with its place in the switch and its program for the rewriters."""

    name: str
    version: Version
    build: Build
    allocation: Allocation
    program: ChainProgram

    @property
    def bindings(self) -> dict[str, PortBinding]:
        """By the name of the chain's port."""
        return dict(zip(self.build.ports, self.allocation.bindings, strict=True))

    @property
    def table_names(self) -> list[str]:
        """What the rewriters call the run-time tables that its program reads."""
        sets = (set_table_name(name, self.allocation.set_space) for name in self.build.listed)
        return [*sets, *(router.name for router in self.build.live_routers)]


class SwitchPart(Protocol):
    """Keeps one kind of run-time contents in the switch.

    It has its own locks, so its edits never wait for a change of a chain. `reconciler` calls all but
    `run` whenever it converges, so they must be quick if nothing differs.
    """

    async def prepare(self, tenants: Sequence[Tenant]) -> None:
        """Writes what these versions need in the switch. Their own entries are written next."""

    async def tidy(self) -> None:
        """Removes from the switch what no live version needs. All others have gone by now."""

    async def run(self) -> None:
        """Does the work that nobody asks for, such as audits, while the controller is in charge."""


class RuntimePart(SwitchPart, Protocol):
    """One whose contents, such as sets or routes, the rewriters need too."""

    async def equip(self, tenants: Sequence[Tenant]) -> None:
        """Gives the rewriters the tables of these versions. Their programs are loaded next."""


class Event(NamedTuple):
    time: float
    text: str


def uses_rewriters(build: Build) -> bool:
    return any(kind == "shard" for *_, kind in build.tables)


class Rack:
    def __init__(self, file: RackFile, recipe: Recipe, store: Store, state: RackState) -> None:
        self.file = file
        self.recipe = recipe
        self.store = store
        self.state_manager = StateManager(store, state, partial(self.report, "store"))
        self.clock = self.state_manager.clock
        self.builds: dict[str, Build] = {}  # By id: those that are live or being installed.
        self.lost: dict[Deployment, Build] = {}  # Outlines of live builds that the store lacked.
        self.rebuilding: dict[str, str] = {}  # Why a chain was stale, until it has switched over.
        self.obstacles: dict[str, ChainfoldError] = {}  # What keeps a chain from being rebuilt.
        self.servers: dict[str, Server] = {}
        self.tables: ShadowTables | None = None  # None while the switch is not connected.
        self.staged: Tenant | None = None  # A version that is being installed beside the live one.
        self.move: Move | None = None
        self.gateways: dict[int, tuple[tuple[int, int], ...]] = {}  # By a program's mark.
        # By a mark too: the entries that lead to the switch's live routes.
        self.routed: dict[int, Entries] = {}
        self.runtime: list[RuntimePart] = []
        # Each raises if a new version cannot have its chain's run-time contents, or returns warnings.
        self.checks: list[Callable[[Tenant], Awaitable[list[str]]]] = []
        self.groundwork: list[SwitchPart] = []  # What even the entries that steer depend on.
        self.bgp_peers: dict[str, tuple[int, ...]] = {}  # By chain, once its feed has said.
        self.unusable_ports: frozenset[int] = frozenset()  # Up, but left out of their bundles.
        self.change_lock = asyncio.Lock()  # Held for a change or a repair, but not for a failover.
        self.steer_lock = asyncio.Lock()  # Held while shards are being pointed at their owners.
        self.dirty = asyncio.Event()  # Asks the supervisor to reconcile.
        self.events: deque[Event] = deque(maxlen=_EVENTS)
        self.problems: dict[str, str] = {}  # By topic.
        self.evidence = Evidence()
        self.step = ""  # What the controller is busy with, as the status shows it.
        self.stopping = False
        self._tenants: dict[str, tuple[tuple[object, ...], Tenant]] = {}
        self.repairs = self.failovers = self.moved = 0

    @property
    def state(self) -> RackState:
        return self.state_manager.state

    def note(self, text: str) -> None:
        self.events.append(Event(time.time(), text))
        print(f"chainfold: {printable(text)}", file=sys.stderr, flush=True)

    def report(self, topic: str, problem: object) -> None:
        """Sets a topic's problem, or clears it with None. A problem is logged only when it is new."""
        if problem is None:
            self.problems.pop(topic, None)
        elif self.problems.get(topic) != str(problem):
            self.problems[topic] = str(problem)
            self.note(str(problem))

    def recover_from_bug(self) -> None:
        """Logs the exception being handled, and abandons the change, so that the controller lives on."""
        traceback.print_exc()
        self.staged = None
        self.dirty.set()

    async def commit(
        self, change: Change, added: Mapping[str, bytes] = {}, force: bool = False
    ) -> None:
        """As `StateManager.commit`, but a failure of the store is a `Conflict`."""
        try:
            await self.state_manager.commit(change, added, force)
        except ChainfoldError as error:
            raise Conflict(error.place, error.cause, error.remedy) from None

    def chain_named(self, name: str) -> StoredChain:
        if name not in self.state.chains:
            known = ", ".join(self.state.chains)
            remedy = f"it has {known}" if known else "apply one first"
            raise NotFound(None, f"the rack has no chain '{name}'", remedy)
        return self.state.chains[name]

    def build_at(self, deployment: Deployment) -> Build:
        """The build, or only its outline if it is lost or does not suit the switch's present settings.

        The switch's entries for an outline are left alone, so the chain forwards until it is rebuilt.
        """
        if self.lost and deployment in self.lost:
            return self.lost[deployment]
        build, switch = self.builds[deployment.version.build], self.file.switch
        if build.recipe == self.recipe:
            return build
        pipelines = build.recipe.pipeline, build.also_runs_on
        if build.target != switch.target or self.recipe.pipeline not in pipelines:
            return build.outline()
        if switch.target != "p4":
            last = max(table for table, _, _ in build.tables) + deployment.bank * build.bank_size
            if last >= switch.tables:
                return build.outline()
        return build

    def why_stale(self, name: str) -> str | None:
        """None if the chain runs the build that would be made of its sources now."""
        live = self.state.chains[name].live
        if live in self.lost:
            return "its stored build is missing or damaged"
        recipe = self.builds[live.version.build].recipe
        if recipe.compiler != self.recipe.compiler:
            return "it was compiled by another release"
        if recipe.settings != self.recipe.settings:
            return "it was compiled for other settings of the switch"
        if recipe.pipeline != self.recipe.pipeline:
            return "it was compiled for another P4 program"
        return None

    def tenant(self, name: str, chain_id: int, deployment: Deployment) -> Tenant:
        version, build = deployment.version, self.build_at(deployment)
        slots, generation = deployment.slots, deployment.generation
        base, size, bank = deployment.base, deployment.size, deployment.bank
        attached = zip(slots, version.ports, strict=True)
        bindings = tuple(self._binding(*pair)._replace(base=base) for pair in attached)
        allocation = Allocation(base, size, bindings, bank, generation, deployment.set_space)
        capacity = _UNLIMITED_FLOWS
        if version.share.flows:
            # NATs and firewalls have separate stores, and the share is of each.
            tables = max(1, build.state_tables, len(build.connection_tables))
            capacity = version.share.flows // tables
        identity = chain_id, build.id, generation, slots, capacity
        mark = zlib.crc32(repr(identity).encode(), deployment.set_space)
        data = in_set_space(build.program, deployment.set_space)
        program = ChainProgram(
            chain_id, generation, mark, name, data, slots, capacity, bool(build.outcomes)
        )
        return Tenant(name, version, build, allocation, program)

    def _binding(self, slot: int, at: Attachment) -> PortBinding:
        if at.on_ring:
            return PortBinding(slot, ())
        ports, bundled = self.file.ports[at.port], at.port in self.file.bundles
        return PortBinding(slot, ports, at.vlan, at.last_vlan, bundled, metered=at.port == AGENT)

    def unusable(self, binding: PortBinding) -> list[int]:
        down = self.evidence.ports_down
        return [port for port in binding.ports if port in down or port in self.unusable_ports]

    def is_cut(self, binding: PortBinding) -> bool:
        """Whether no frame can leave by it. Of a list of ports that is no bundle, only the first sends."""
        ways_out = binding.ports if binding.bundled else binding.ports[:1]
        return bool(ways_out) and set(ways_out) <= set(self.unusable(binding))

    def peers(self, name: str) -> tuple[int, ...]:
        """The addresses with which a chain's routing daemons have BGP sessions."""
        return self.bgp_peers.get(name, ())

    def tenant_named(self, name: str) -> Tenant:
        """One change asks for every chain a hundred times, so the last answer is kept while it holds."""
        chain = self.chain_named(name)
        made_of = chain, self.file, self.build_at(chain.live)
        known = self._tenants.get(name)
        if not known or not all(map(operator.is_, known[0], made_of)):
            known = self._tenants[name] = made_of, self.tenant(name, chain.id, chain.live)
        return known[1]

    @property
    def live(self) -> list[Tenant]:
        return [self.tenant_named(name) for name in self.state.chains]

    @property
    def links(self) -> dict[str, RewriterClient]:
        """The control connections of the rewriters that can be expected to answer, by name."""
        return {name: link for name, server in self.servers.items() if (link := server.link)}

    @property
    def owners(self) -> list[Server]:
        return [server for name, server in self.servers.items() if name in self.state.owners]

    @property
    def wiring(self) -> Wiring:
        ports = {name: rewriter.port for name, rewriter in self.file.rewriters.items()}
        fenced = frozenset(ports[name] for name in self.state.fenced if name in ports)
        owners = tuple(ports.get(owner or "") for owner in self.state.owners)
        bundles = tuple(r.ports for r in self.file.rewriters.values() if len(r.ports) > 1)
        return Wiring(tuple(ports.values()), fenced, owners, bundles)

    @property
    def has_unknown_chains(self) -> bool:
        """Whether the devices run chains though the state is empty, as when it has been lost."""
        if self.state.last_id:
            return False
        if any(map(cluster.loaded, self.links.values())):
            return True
        return bool(self.tables and any(map(self.tables.layout.bank_and_slot, self.tables.held)))

    def switch(self) -> ShadowTables:
        if not self.tables:
            problem = self.problems.get("switch", "the switch has not connected yet")
            raise Conflict(None, problem.partition(";")[0], "nothing can change until it is back")
        return self.tables

    def layout(self, build: Build) -> Layout:
        """The switch's own layout, unless the build is from before a change of `switch.tables`."""
        switch = self.file.switch
        if switch.target == "p4" or build.bank_size in (0, connect.bank_size(switch)):
            return self.switch().layout
        return layout_for(switch.target, build.bank_size)

    def ingress_entries(self, tenant: Tenant) -> Entries:
        """The entries that send frames from the tenant's ports into its tables."""
        return self.layout(tenant.build).ingress_entries(tenant.allocation)

    def rules(self, tenant: Tenant) -> Entries:
        rules = self.layout(tenant.build).rules
        if gateways := self.gateways.get(tenant.program.mark):
            found = rules(tenant.build, tenant.allocation, gateways)
        else:  # `rules` is cached by its arguments, and its other callers give just these two.
            found = rules(tenant.build, tenant.allocation)
        routed = self.routed.get(tenant.program.mark)
        return found | routed if routed else found

    def keys_in_bank(self, tenant: Tenant, keys: Iterable[Key]) -> set[Key]:
        layout, allocation = self.layout(tenant.build), tenant.allocation
        places = {(allocation.bank, allocation.base + n) for n in range(allocation.size)}
        return {key for key in keys if layout.bank_and_slot(key) in places}

    def held_for(self, tenant: Tenant) -> set[Key]:
        """The keys of the entries that the switch holds in a tenant's bank."""
        return self.keys_in_bank(tenant, self.switch().held)

    def drop_unused_builds(self) -> None:
        live = [chain.live for chain in self.state.chains.values()]
        self._tenants = {
            name: own for name, own in self._tenants.items() if name in self.state.chains
        }
        self.lost = {at: build for at, build in self.lost.items() if at in live}
        kept = [at.version.build for at in live if at not in self.lost]
        self.builds = {name: self.builds[name] for name in kept}
        self.switch().layout.keep_only(set(self.builds.values()))
