"""Keeps the switch's bundles, meters and stations as they should be.

`chainfold agent` speaks LACP and learns stations, and reports both here. While it is silent, its last
report stands.
"""

import asyncio
import math
import time
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import pack_edits
from chainfold.controller.config.rackfile import AGENT
from chainfold.controller.rack import buckets
from chainfold.controller.rack.model import Rack, Tenant
from chainfold.controller.switch.driver import Refused, Superseded
from chainfold.controller.switch.shadow import ShadowTables
from chainfold.synthesizer.backends.entries import Entries
from chainfold.synthesizer.backends.layout import Layout
from chainfold.synthesizer.backends.rack import PortBinding
from chainfold.synthesizer.backends.runtime import AgentPath, PortBundle

_SILENT_S = 3  # The agent reports several times a second.
_TICK_S, _IDLE_S = 0.025, 0.5
_AT_ONCE = 1000  # New stations that get their entries between two turns of the event loop.
_FIRST_REPORT_S = 2  # How long a controller that starts leaves the switch's ports as they are.

Stations = Mapping[int, int]  # Each MAC address's VLAN.


class Bundle(NamedTuple):
    name: str  # Of a rack's port, or of a rewriter.
    members: tuple[int, ...]
    lacp: bool
    in_use: tuple[int, ...]


def _bindings_of(tenants: Sequence[Tenant]) -> tuple[PortBinding, ...]:
    return tuple(dict.fromkeys(each for tenant in tenants for each in tenant.allocation.bindings))


class Ports:
    def __init__(self, rack: Rack) -> None:
        self._rack = rack
        self.stations: dict[int, Stations] = {}  # By slot.
        self.digests: dict[int, int] = {}  # The agent works out the same, to see what it need send.
        self._agreed: frozenset[int] | None = None  # The members that LACP lets carry traffic.
        self._began, self._heard = time.monotonic(), -math.inf
        self._bindings = _bindings_of(rack.live)
        self._writing = asyncio.Lock()
        self._written_for: object = None
        self._station_entries: dict[tuple[PortBinding, int, int], Entries] = {}

    @property
    def ranges(self) -> list[PortBinding]:
        return [binding for binding in self._bindings if binding.last_vlan]

    @property
    def lacp_members(self) -> tuple[int, ...]:
        file = self._rack.file
        return tuple(
            port for name, lacp in file.bundles.items() if lacp for port in file.ports[name]
        )

    @property
    def agent_state(self) -> str:
        now = time.monotonic()
        if now - self._heard <= _SILENT_S:
            return "up"
        is_needed = self.lacp_members or self.ranges
        return "silent" if is_needed and now - self._began > _SILENT_S else "none"

    def bundles(self) -> Iterator[Bundle]:
        rack, down = self._rack, self._rack.evidence.ports_down
        for name, lacp in rack.file.bundles.items():
            in_use = [port for port in rack.file.ports[name] if port not in down]
            if lacp and self._agreed is not None:
                in_use = [port for port in in_use if port in self._agreed]
            yield Bundle(name, rack.file.ports[name], lacp, tuple(in_use))
        for name, config in rack.file.rewriters.items():
            if len(config.ports) > 1:
                in_use = [port for port in config.ports if port not in down]
                works = rack.servers[name].links_in_use if name in rack.servers else ()
                if len(works) == len(config.ports):
                    in_use = [port for port in in_use if works[config.ports.index(port)]] or in_use
                yield Bundle(name, config.ports, False, tuple(in_use))

    async def report(
        self, agreed: Collection[int] | None, stations: Mapping[int, Stations]
    ) -> None:
        """From the agent. It leaves out `agreed` until its partners have had time to answer."""
        self._heard = time.monotonic()
        if agreed is not None:
            self._agreed = frozenset(agreed)
        for slot in stations.keys() & {binding.slot for binding in self.ranges}:
            self.stations[slot] = stations[slot]
            self.digests[slot] = zlib.crc32(pack_edits(stations[slot]))
        await self._follow()

    async def prepare(self, tenants: Sequence[Tenant]) -> None:
        self._bindings = _bindings_of(tenants)
        await self._write(self._rack.switch())

    async def tidy(self) -> None:
        if _bindings_of(self._rack.live) != self._bindings:
            await self.prepare(self._rack.live)
        for slot in self.stations.keys() - {binding.slot for binding in self.ranges}:
            del self.stations[slot], self.digests[slot]

    async def run(self) -> None:
        while True:
            is_busy = self.ranges or any(self.bundles())
            await asyncio.sleep(_TICK_S if is_busy else _IDLE_S)
            silence = "the agent is silent, so LACP and the learning of VLANs have stopped"
            self._rack.report("agent", silence if self.agent_state == "silent" else None)
            await self._follow()

    async def _follow(self) -> None:
        """Writes the switch's entries if anything that they depend on has changed."""
        rack, bundles = self._rack, list(self.bundles())
        members = {port for bundle in bundles for port in bundle.members}
        rack.unusable_ports = frozenset(members.difference(*(each.in_use for each in bundles)))
        if not (tables := rack.tables) or self._written_for == self._inputs:
            return
        if tables.driver.needs_pipeline:
            # No repair comes here then. An edited P4 program may still have the tables for ports.
            self._written_for = self._inputs
            if "ports" not in map(tables.layout.owner, tables.held):
                return
        elif self._written_for is None:
            return
        try:
            await self._write(tables)
        except Superseded:
            raise
        except ChainfoldError:
            if not tables.driver.needs_pipeline:
                self._written_for = None
                rack.dirty.set()  # The repair tries again, and reports it.

    @property
    def _inputs(self) -> tuple[object, ...]:
        return list(self.bundles()), dict(self.digests), self._is_starting

    @property
    def _is_starting(self) -> bool:
        """Whether the switch may still know the bundles better than this controller does."""
        has_evidence = self._rack.evidence.switch_heard > self._began
        has_lacp = self._agreed is not None or not self.lacp_members
        return time.monotonic() - self._began < _FIRST_REPORT_S and not (has_evidence and has_lacp)

    async def _write(self, tables: ShadowTables) -> None:
        async with self._writing:
            inputs, needed = self._inputs, self._port_entries(tables.layout)
            stations, problem = await self._entries_of_stations(tables.layout), None
            try:
                await self._hold(tables, needed | stations)
            except Refused as error:
                if not stations:
                    raise
                # Subscribers decide how many stations there are, so those must not hold up a repair.
                await tables.refresh()
                taken = {k: does for k, does in stations.items() if tables.held.get(k) == does}
                await self._hold(tables, needed | taken)
                problem = f"the agent forwards for some stations, since {error.cause}"
            self._rack.report("stations", problem)
            self._written_for = inputs

    async def _hold(self, tables: ShadowTables, wanted: Entries) -> None:
        """Keeps what the last controller wrote, until this one knows better."""
        awaits_stations = self.ranges and not self.stations
        if wanted and (self._is_starting or awaits_stations):
            owner = tables.layout.owner
            held = {key: each for key, each in tables.held.items() if owner(key) == "ports"}
            wanted = wanted | held if self._is_starting else held | wanted
        await tables.hold("ports", wanted)

    def _port_entries(self, layout: Layout) -> Entries:
        file = self._rack.file
        groups = [
            PortBundle(members, buckets.surviving(_evenly(members), in_use))
            for _, members, _, in_use in self.bundles()
        ]
        agent = AgentPath(file.ports[AGENT][0], self.lacp_members) if AGENT in file.ports else None
        return layout.port_entries(groups, agent, self._bindings)

    async def _entries_of_stations(self, layout: Layout) -> Entries:
        stations = [
            (binding, mac, vlan)
            for binding in self.ranges
            for mac, vlan in self.stations.get(binding.slot, {}).items()
            if binding.vlan <= vlan <= binding.last_vlan
        ]
        made = self._station_entries
        for count, station in enumerate([s for s in stations if s not in made], 1):
            made[station] = layout.station_entries(*station)
            if count % _AT_ONCE == 0:
                await asyncio.sleep(0)
        self._station_entries = {station: made[station] for station in stations}
        found: Entries = {}
        for entries in self._station_entries.values():
            found |= entries
        return found


def _evenly(members: Sequence[int]) -> list[int]:
    return [members[bucket % len(members)] for bucket in range(buckets.BUCKETS)]
