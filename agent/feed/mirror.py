"""Follows the kernel's routes, and says where each prefix leads in the router's terms.

Linux announces most changes. But when a device goes down, or an address or a next-hop object goes,
it drops routes without a word. The table is then read again, as it is when announcements are lost.
"""

import errno
import socket
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from chainfold.agent.feed.table import MOST_PREFIXES, Candidates, Table
from chainfold.agent.kernel import netlink, routes
from chainfold.agent.kernel.devices import Device, device_in, read_devices
from chainfold.agent.kernel.routes import NextHopObject, Path, Route
from chainfold.agent.notes import log
from chainfold.common.prefixes import Prefix
from chainfold.synthesizer.model import runtime

_GROUPS = netlink.LINKS | netlink.ADDRESSES | netlink.ROUTES | netlink.NEXT_HOPS
_BUFFER = 64 << 20  # Room for about 150,000 announcements.
_STEP = 10_000  # Messages to read before the caller gets its turn.
_REFUSALS = {
    routes.BLACKHOLE: runtime.BLACKHOLE,
    routes.UNREACHABLE: runtime.UNREACHABLE,
    routes.PROHIBIT: runtime.PROHIBIT,
}


class Hop(NamedTuple):
    interface: str
    gateway: str = "0.0.0.0"
    weight: int = 1


class Mirror:
    def __init__(self, table: int, buffer_size: int = _BUFFER) -> None:
        self.table = Table(table)
        self.devices: dict[int, Device] = {}
        self.changed: dict[Prefix, None] = {}  # Oldest first. The caller removes what it has sent.
        self.readings = 0  # How often the whole table has been read.
        self._number = table
        self._buffer_size = buffer_size
        self._objects: dict[int, NextHopObject] = {}
        self._awaited: set[int] = set()  # Objects that were made while the routes were being read.
        self._kernel = netlink.Netlink()
        self._changes = netlink.Netlink(_GROUPS, buffer_size)
        self._reading: Iterator[None] | None = self._read()

    def fileno(self) -> int:
        return self._changes.fileno()

    @property
    def is_reading(self) -> bool:
        """Then `step` has work to do, whether or not `fileno` is ready."""
        return self._reading is not None

    @property
    def problem(self) -> str:
        if self.table.has_overflowed:
            return f"the kernel's table has over {MOST_PREFIXES:,} prefixes; the rest are left out"
        return ""

    def step(self) -> None:
        """Does a few hundredths of a second of work at most, and does not wait."""
        if self._reading:
            try:
                next(self._reading)
            except StopIteration:
                self._reading = None
            return
        try:
            is_in_step = self._follow()
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
            log.info("routes changed faster than they could be read; reading them all again")
            is_in_step = False
        if not is_in_step:
            self._reading = self._read()

    def _read(self) -> Iterator[None]:
        self._changes.close()  # What waits there is older than what will be read.
        self._changes = netlink.Netlink(_GROUPS, self._buffer_size)
        self._kernel.wait_for_changes()  # Linux says that a device is down before it drops routes.
        devices, objects = read_devices(self._kernel), routes.read_next_hops(self._kernel)
        table, dump = (
            Table(self._number, self.table),
            routes.dump_routes(self._kernel, self._number),
        )
        while some := list(islice(dump, _STEP)):
            for kind, _, body in some:
                table.take(kind, netlink.APPEND, body)
            yield
        self.changed |= dict.fromkeys(table.differences(self.table))
        self.table = table
        self._reinterpret(devices, objects)
        self._awaited = {route.next_hop for route in self._routes()} - objects.keys()
        self.readings += 1

    def _follow(self) -> bool:
        """Returns whether the copy is still true."""
        take, changed = self.table.take, self.changed
        for kind, flags, body in self._changes.notifications(_STEP):
            if kind == netlink.NEW_ROUTE or kind == netlink.DELETE_ROUTE:
                if (prefix := take(kind, flags, body)) is not None:
                    changed[prefix] = None
            elif not self._take_other(kind, body):
                return False
        # Once there is room again, the prefixes that were left out can be had.
        return not (self.table.has_overflowed and len(self.table.prefixes) < 0.9 * MOST_PREFIXES)

    def _take_other(self, kind: int, body: bytes) -> bool:
        if kind in (netlink.NEW_NEXT_HOP, netlink.DELETE_NEXT_HOP):
            return self._take_object(kind, body)
        if kind in (netlink.NEW_LINK, netlink.DELETE_LINK) and (device := device_in(body)):
            return self._take_device(kind, device)
        return kind not in (netlink.NEW_ADDRESS, netlink.DELETE_ADDRESS)

    def _take_object(self, kind: int, body: bytes) -> bool:
        number, next_hop = routes.next_hop_in(body)
        if kind == netlink.DELETE_NEXT_HOP:
            self._reinterpret(self.devices, {n: o for n, o in self._objects.items() if n != number})
            return all(route.next_hop != number for route in self._routes())
        if number not in self._objects and number not in self._awaited:
            self._objects[number] = next_hop
        elif self._objects.get(number) != next_hop:
            self._reinterpret(self.devices, self._objects | {number: next_hop})
        return True

    def _take_device(self, kind: int, device: Device) -> bool:
        old = self.devices.get(device.number)
        if (old and old.role) != device.role:
            return False
        is_same = old and (old.is_up, old.has_carrier) == (device.is_up, device.has_carrier)
        if is_same and kind == netlink.NEW_LINK:
            return True
        self.devices[device.number] = device
        if kind == netlink.DELETE_LINK:
            del self.devices[device.number]
        paths = [path for route in self._routes() for path in route.paths]
        paths += [own.path for own in self._objects.values() if own.path]
        return not device.role and all(path.device != device.number for path in paths)

    def _routes(self) -> Iterator[Route]:
        return (route for candidates in self.table.in_use() for route in candidates.routes)

    def _reinterpret(self, devices: dict[int, Device], objects: dict[int, NextHopObject]) -> None:
        """The same routes may lead elsewhere now."""
        before = {candidates: self.hops(candidates) for candidates in self.table.in_use()}
        self.devices, self._objects = devices, objects
        if moved := {
            candidates for candidates, old in before.items() if self.hops(candidates) != old
        }:
            self.changed |= {p: None for p, own in self.table.prefixes.items() if own in moved}

    def hops(self, candidates: Candidates | None) -> tuple[Hop, ...]:
        """Those of the best route that concerns the router. The server's own routes are passed over."""
        for route in candidates.routes if candidates else ():
            if route.protocol not in (routes.CONNECTED, routes.ANNOUNCED) and (
                hops := self._hops_of(route)
            ):
                return hops
        return ()

    def _hops_of(self, route: Route) -> tuple[Hop, ...]:
        if route.kind != routes.UNICAST:
            return (Hop(_REFUSALS[route.kind]),) if route.kind in _REFUSALS else ()
        paths = list(route.paths)
        if named := self._objects.get(route.next_hop):
            for number, weight in named.members or [(route.next_hop, 1)]:
                if member := self._objects.get(number):
                    if not member.path:
                        return (Hop(runtime.BLACKHOLE),)
                    paths.append(member.path._replace(weight=weight))
        return tuple(sorted(hop for path in paths if (hop := self._hop(path))))

    def _hop(self, path: Path) -> Hop | None:
        device = self.devices.get(path.device)
        if not (device and device.role):
            return None
        if not path.is_plain:
            # The router has no such interface, so the controller refuses the route under this name.
            return Hop(f"{device.role.interface} with an IPv6 gateway or a tunnel")
        return Hop(device.role.interface, socket.inet_ntoa(path.gateway or bytes(4)), path.weight)
