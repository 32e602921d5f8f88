"""Lets the switch forward by one router's live routes, for as long as that is known to be right.

While the switch's copy is in doubt, the entries that lead to it are taken out, and the rewriters route
every packet.
"""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import REMOVE, Edits
from chainfold.controller.rack.model import Rack, Tenant
from chainfold.controller.rack.routing.groups import Path
from chainfold.controller.rack.routing.switch_routes import LEAST_ROOM, SwitchRoutes
from chainfold.controller.rack.routing.table import RouteTable
from chainfold.controller.switch.driver import Refused
from chainfold.synthesizer.backends.entries import Entries, RouteOffload
from chainfold.synthesizer.backends.runtime import Adjacency, PrefixTable
from chainfold.synthesizer.model.runtime import BLACKHOLE

MOST_GROUPS = 512  # In the switch. The routes of less used groups go to the rewriters.
_AFTER_REFUSAL = 0.9  # The share of what a full switch took that is asked of it afterwards.
_RETRY_S = 1


class Exits(NamedTuple):
    """What the switch needs to know of a version of the chain, to route for it."""

    table: PrefixTable
    by_interface: tuple[tuple[str, Adjacency], ...]  # With no gateway's MAC address yet.
    neighbours: tuple[tuple[Path, int], ...]  # Fixed MAC addresses.


def _offload_of(tenant: Tenant, router: str) -> RouteOffload | None:
    return next((each for each in tenant.build.route_offloads if each.router == router), None)


def exits_of(tenant: Tenant, router: str) -> Exits | None:
    if not (offload := _offload_of(tenant, router)):
        return None
    [interfaces] = (own.interfaces for own in tenant.build.live_routers if own.name == router)
    bindings = {name: tenant.allocation.bindings[port] for name, port in offload.exits}
    adjacencies = tuple(
        (own.name, Adjacency(binding.ports[0], binding.vlan, binding.bundled, own.mac, 0))
        for own in interfaces
        if (binding := bindings.get(own.name)) and not binding.last_vlan
    )
    fixed = tuple((Path(own.name, a), mac) for own in interfaces for a, mac in own.neighbours)
    # No other router has this slot, so it serves as the table's number.
    table = PrefixTable("routes", min(binding.slot for binding in bindings.values()))
    return Exits(table, adjacencies, fixed) if adjacencies else None


class Offload:
    def __init__(self, rack: Rack, table: RouteTable) -> None:
        self._rack = rack
        self._table = table
        self.exits: Exits | None = None  # Those of the only version that gets frames.
        self.has_exits = False  # Whether `exits` has been set since the controller started.
        self.copy: SwitchRoutes | None = None  # Set while the switch's routes are right.
        self.macs: Mapping[Path, int] = {}  # Of gateways, as the rewriters have learned them.
        self.served: set[int] = set()
        self.problem = ""
        self._found_room: int | None = None  # What the switch took, if it refused more.
        self._next_try = 0.0
        self._leading: Entries = {}  # All that may lead to its routes.
        self._has_stopped = False  # Since the last copy was made, so the switch may be behind.

    def entries_for(self, tenant: Tenant, versions: Sequence[Tenant]) -> Entries:
        """The entries that lead a version's packets to the switch's routes, or none if they must not."""
        name, tables = self._table.router.name, self._rack.switch()
        exits, offload = exits_of(tenant, name), _offload_of(tenant, name)
        # The groups are the same for both banks, so they must suit every version.
        if not (exits and offload) or any(exits_of(other, name) != exits for other in versions):
            return {}
        layout = self._rack.layout(tenant.build)
        entries = layout.route_offload_entries(offload, tenant.allocation, exits.table)
        # A controller that has restarted or reconnected lets the switch go on as it was.
        is_in_use = not self._has_stopped and entries.items() <= tables.held.items()
        is_right = self.copy and self.copy.prefixes is tables.prefixes and self.exits == exits
        if not (is_right or (is_in_use and (self.exits == exits or not self.has_exits))):
            return {}
        self._leading |= entries
        return entries

    def forget_old_versions(self) -> None:
        """Call it once they have left the switch. A later version may use their keys for its own rules."""
        held = self._rack.switch().held
        self._leading = {key: does for key, does in self._leading.items() if key in held}

    async def change_exits(self, exits: Exits | None) -> None:
        """Call it once only the version that has them gets frames, and write the groups next."""
        if not self.has_exits:
            self.has_exits = True
        elif not (exits and self.exits and exits.table == self.exits.table):
            await self.stop()
        self.exits = exits
        self._rack.dirty.set()

    def group_entries(self) -> Entries:
        """For the groups that the switch can serve by itself, which it notes in `served`."""
        found: Entries = {}
        self.served = set()
        # On another P4 program its routes are not kept up. With no groups, they lead to the rewriters.
        if not self.exits or self._rack.switch().driver.needs_pipeline:
            return found
        exits, macs = dict(self.exits.by_interface), {**self.macs, **dict(self.exits.neighbours)}
        layout = self._rack.switch().layout
        for number, group in self._table.groups.most_used(MOST_GROUPS).items():
            paths = [path for path in group.in_use if path.interface != BLACKHOLE]
            if group.in_use and all(
                p.interface in exits and p.gateway and p in macs for p in paths
            ):
                buckets = [exits[p.interface]._replace(gateway_mac=macs[p]) for p in paths]
                found |= layout.next_hop_entries(self.exits.table, number, buckets)
                self.served.add(number)
        return found

    async def edit(self, edits: Edits) -> None:
        """Call it once the table has these edits. If the switch cannot take them, it stops routing."""
        try:
            if self.copy and await self._is_current(self.copy):
                await self.copy.edit(edits)
            else:
                await self.stop()
        except ChainfoldError as error:
            await self._fail_to_copy(error)

    async def improve(self, room: int) -> bool:
        """Takes one step towards a full copy in the switch. Returns whether there may be more to take."""
        room = min(room, self._found_room or room)
        try:
            if not self.exits:
                await self.stop()
            elif room < LEAST_ROOM:
                await self.stop()
                prefixes, table = self._rack.switch().prefixes, self.exits.table
                await prefixes.write(table, dict.fromkeys(await prefixes.held(table), REMOVE))
            elif self.copy and self.copy.room == room and await self._is_current(self.copy):
                return await self.copy.improve()
            elif time.monotonic() >= self._next_try:
                await self._start(self.exits, room)
                return True
        except ChainfoldError as error:
            await self._fail_to_copy(error)
        return False

    async def _is_current(self, copy: SwitchRoutes) -> bool:
        return copy.prefixes is self._rack.switch().prefixes and await copy.is_current()

    async def _start(self, exits: Exits, room: int) -> None:
        if self.copy and self.copy.prefixes is self._rack.switch().prefixes:
            await self.stop()  # Someone has changed its routes, or its room has changed.
        copy = SwitchRoutes(self._rack.switch().prefixes, exits.table, self._table.routes, room)
        await copy.start()
        if self.exits == exits:
            self.copy, self.problem, self._has_stopped = copy, "", False
            self._rack.dirty.set()

    async def _fail_to_copy(self, error: ChainfoldError) -> None:
        if isinstance(error, Refused) and self.copy:
            self._found_room = max(1, int(_AFTER_REFUSAL * self.copy.held))
        await self.fail(error)

    async def fail(self, error: ChainfoldError) -> None:
        self.problem = f"the rewriters do all of its routing, since {error.cause}"
        self._next_try = time.monotonic() + _RETRY_S
        # If the switch has gone, the repair that follows its return takes the entries out.
        with suppress(ChainfoldError):
            await self.stop()

    async def stop(self) -> None:
        """Takes out the entries that lead to the switch's routes, without waiting for a repair."""
        rack, keys = self._rack, self._leading.keys()
        self.copy, self._has_stopped = None, True
        if keys:
            rack.routed = {
                mark: {key: value for key, value in entries.items() if key not in keys}
                for mark, entries in rack.routed.items()
            }
            self._leading = {}
            rack.dirty.set()
            await rack.switch().write(dict.fromkeys(keys & rack.switch().held.keys()))
