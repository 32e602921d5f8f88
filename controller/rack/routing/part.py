"""All of a rack's live routers, as a part of its reconciler."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from chainfold.common.errors import ChainfoldError, quoted
from chainfold.common.prefixes import Prefix, covering
from chainfold.controller.errors import NotFound
from chainfold.controller.rack.filters.sets import Sets
from chainfold.controller.rack.model import Rack, Tenant
from chainfold.controller.rack.routing.groups import NextHops
from chainfold.controller.rack.routing.offload import exits_of
from chainfold.controller.rack.routing.router import Router
from chainfold.controller.switch.driver import Superseded
from chainfold.synthesizer.backends.entries import Entries
from chainfold.synthesizer.model.runtime import LiveRouter

_STEER_S, _UPKEEP_S, _AUDIT_S = 0.025, 0.5, 2
_TOPIC = "routes"

_Name = tuple[int, str]  # A chain's id, and the router's name.


def _declared(tenants: Iterable[Tenant]) -> Iterator[tuple[_Name, Tenant, LiveRouter]]:
    for tenant in tenants:
        for router in tenant.build.live_routers:
            yield (tenant.program.chain, router.name), tenant, router


class Routing:
    def __init__(self, rack: Rack, sets: Sets) -> None:
        self._rack = rack
        self._sets = sets
        self._routers: dict[_Name, Router] = {}
        self._writing_groups = asyncio.Lock()
        self._room = 0  # For all routers, in the switch.
        self._may_have_leftovers = True  # In the switch, of a router that has gone.
        self._follow_live()
        self._inherited = set(self._routers)  # An earlier controller may have written their routes.

    @property
    def _is_settled(self) -> bool:
        """Until it is, the switch's groups and routes stay as the last controller left them."""
        return all(self._routers[name].is_settled for name in self._inherited)

    def _router(self, name: _Name, tenant: Tenant, declared: LiveRouter) -> Router:
        if name not in self._routers:
            self._routers[name] = Router(
                self._rack, self._sets, tenant, declared, self._write_groups
            )
        return self._routers[name]

    def _follow_live(self) -> None:
        for name, tenant, declared in _declared(self._rack.live):
            self._router(name, tenant, declared).follow(tenant, declared)

    def routers_of(self, chain: str) -> list[Router]:
        tenant = self._rack.tenant_named(chain)
        return [self._router(*each) for each in _declared([tenant])]

    def router(self, chain: str, name: str) -> Router:
        routers = {router.table.router.name: router for router in self.routers_of(chain)}
        if name not in routers:
            remedy = f"it has {', '.join(routers)}" if routers else "give a router the key 'live'"
            raise NotFound(None, f"{chain} has no live router {quoted(name)}", remedy)
        return routers[name]

    def covering(self, chain: int, router: str, address: int) -> dict[Prefix, NextHops]:
        """The live routes that cover an address, each with the next hops that are in use."""
        table, found = self._routers[chain, router].table, {}
        for prefix in covering(address, table.routes):
            if group := table.groups.groups.get(table.routes[prefix]):
                in_use = [hop for hop in group.next_hops if hop[:2] in group.in_use]
                found[prefix] = tuple(in_use) or group.next_hops
        return found

    async def equip(self, tenants: Sequence[Tenant]) -> None:
        versions: dict[Router, list[LiveRouter]] = {}
        for name, tenant, declared in _declared(tenants):
            versions.setdefault(self._router(name, tenant, declared), []).append(declared)
        for router, own in versions.items():
            await router.equip(own)

    async def prepare(self, tenants: Sequence[Tenant]) -> None:
        routed: dict[int, Entries] = {}
        for name, tenant, declared in _declared(tenants):
            offload = self._router(name, tenant, declared).offload
            versions = [other for other in tenants if other.name == tenant.name]
            if entries := offload.entries_for(tenant, versions):
                routed.setdefault(tenant.program.mark, {}).update(entries)
        self._rack.routed = routed

    async def tidy(self) -> None:
        self._follow_live()
        live = {name for name, _, _ in _declared(self._rack.live)}
        for name in self._routers.keys() - live:
            self._report(self._routers.pop(name), [])
            self._inherited.discard(name)
            self._rack.evidence.routers.pop(name, None)
            self._may_have_leftovers = True
        for router in list(self._routers.values()):
            router.offload.forget_old_versions()
            exits = exits_of(router.tenant, router.table.router.name)
            if exits != router.offload.exits or not router.offload.has_exits:
                await router.offload.change_exits(exits)
                self._may_have_leftovers = True
        if self._routers:
            await self._write_groups()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_steering())
            tasks.create_task(self._keep_groups())
            tasks.create_task(self._keep_switch_filled())
            tasks.create_task(self._keep_cache_prompt())

    async def _keep_cache_prompt(self) -> None:
        """Left to itself, Open vSwitch may keep a flow on its old route for half a second. A feed does
        not wait for this, since that can take seconds."""
        while True:
            await asyncio.sleep(_STEER_S if self._routers else _UPKEEP_S)
            if self._routers and (tables := self._rack.tables):
                with suppress(ChainfoldError):  # Whoever holds the connection reports its failures.
                    await tables.driver.settle()

    async def _keep_steering(self) -> None:
        while True:
            await asyncio.sleep(_STEER_S if self._routers else _UPKEEP_S)
            for router in list(self._routers.values()):
                await router.steer()

    async def _keep_groups(self) -> None:
        while True:
            await asyncio.sleep(_UPKEEP_S)
            for router in list(self._routers.values()):
                self._report(router, [*router.table.problems(), router.offload.problem])
                router.note_evidence()
                await router.remove_unused_groups()
                await router.find_gateways()
            if self._routers:
                await self._write_groups()

    def _report(self, router: Router, problems: list[str]) -> None:
        whose = f"{router.tenant.name}'s router {router.table.router.name}"
        text = "; and ".join(filter(None, problems))
        self._rack.report(f"{_TOPIC} {whose}", f"{whose}: {text}" if text else None)

    async def _write_groups(self) -> None:
        """A group that cannot be written must not stay as it was, so its router stops using the switch."""
        async with self._writing_groups:
            tables, routers = self._rack.tables, list(self._routers.values())
            if not tables or not (self._is_settled or tables.driver.needs_pipeline):
                return
            wanted: Entries = {}
            try:
                for router in routers:
                    wanted |= router.offload.group_entries()
                await tables.hold("next_hops", wanted)
            except Superseded:
                raise
            except ChainfoldError as error:
                for router in routers:
                    await router.offload.fail(error)

    async def _keep_switch_filled(self) -> None:
        loop, audited = asyncio.get_running_loop(), 0.0
        while True:
            is_busy = False
            tables = self._rack.tables
            if tables and not tables.driver.needs_pipeline:
                with suppress(ChainfoldError):  # Whoever holds the connection reports its failures.
                    if self._routers and loop.time() - audited >= _AUDIT_S:
                        await self._audit()
                        audited = loop.time()
                    is_busy = await self._fill_switch()
            await asyncio.sleep(0 if is_busy else _UPKEEP_S / 5)

    async def _audit(self) -> None:
        rack, prefixes = self._rack, self._rack.switch().prefixes
        if not await prefixes.audit("routes"):
            rack.note("the switch's routes were not as they had been left; repairing")
        self._room = await prefixes.driver.room("routes")
        if rack.file.switch.routes is not None:
            self._room = min(self._room, rack.file.switch.routes)
        elif rack.file.switch.entries:  # The routes would take the chains' room.
            self._room = 0

    async def _fill_switch(self) -> bool:
        """Takes a step for each router. Returns whether there may be more to do."""
        routers = list(self._routers.values())
        if not self._is_settled:
            return False
        wanted = [exits.table for router in routers if (exits := router.offload.exits)]
        if self._may_have_leftovers and self._rack.state.last_id and not self._rack.lost:
            self._may_have_leftovers = False
            await self._write_groups()
            await self._rack.switch().prefixes.keep_only("routes", wanted)
        is_busy = False
        for router in [each for each in routers if each.is_settled]:
            async with router.lock:
                is_busy |= await router.offload.improve(self._room // max(1, len(wanted)))
        return is_busy
