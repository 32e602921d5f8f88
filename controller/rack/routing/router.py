"""Carries one router's live routes from its feed to the rewriters and the switch."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from ipaddress import IPv4Address
from itertools import islice

from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import REMOVE, Edits, Prefix
from chainfold.controller.errors import Conflict
from chainfold.controller.rack.evidence import RouterEvidence
from chainfold.controller.rack.filters.sets import Sets
from chainfold.controller.rack.model import Rack, Tenant
from chainfold.controller.rack.routing.groups import NextHops, Path
from chainfold.controller.rack.routing.offload import MOST_GROUPS, Offload
from chainfold.controller.rack.routing.specifics import Specifics
from chainfold.controller.rack.routing.table import AT_ONCE, RouteTable, Update
from chainfold.synthesizer.model.runtime import REFUSALS, LiveRouter, way_number


def is_cut(rack: Rack, tenant: Tenant, port: str) -> bool:
    """Whether no frame can leave by one of a chain's ports, which may be "" for none."""
    return port in tenant.bindings and rack.is_cut(tenant.bindings[port])


def _in_parts(edits: Edits) -> Iterator[Edits]:
    waiting = iter(edits.items())
    while some := dict(islice(waiting, AT_ONCE)):
        yield some


class Router:
    def __init__(
        self,
        rack: Rack,
        sets: Sets,
        tenant: Tenant,
        declared: LiveRouter,
        write_groups: Callable[[], Awaitable[None]],
    ) -> None:
        """`write_groups` brings the switch's groups up to date, for all routers."""
        self.tenant = tenant
        self.table = RouteTable(tenant.program.chain, declared)
        self.offload = Offload(rack, self.table)
        # Held while routes change. A change of a group does not need it.
        self.lock = asyncio.Lock()
        self._rack = rack
        self._sets = sets
        self._write_groups = write_groups
        self._own: frozenset[Prefix] = frozenset(declared.own)  # Of all its versions.
        self._specifics: Specifics | None = None
        self._has_asked_for_macs = False

    @property
    def cut_interfaces(self) -> frozenset[str]:
        interfaces = self.table.router.interfaces
        return frozenset(
            own.name for own in interfaces if is_cut(self._rack, self.tenant, own.port)
        )

    @property
    def is_settled(self) -> bool:
        """Whether the controller knows enough, since it started, to change the switch's routes."""
        return self.table.is_known and self.offload.has_exits and self._has_asked_for_macs

    def follow(self, tenant: Tenant, declared: LiveRouter) -> None:
        """Takes up the version that is live."""
        if declared != self.table.router:
            self.table.feed = None  # It sends all again, since other routes may now be allowed.
        self.tenant, self.table.router = tenant, declared

    async def equip(self, versions: Sequence[LiveRouter]) -> None:
        self._own = frozenset(prefix for version in versions for prefix in version.own)
        if not (self.table.is_known and self._specifics and self._specifics.own == self._own):
            async with self.lock:
                await self._open()
        if self.table.is_known:
            await self.table.rewriters.equip(self._rack.servers.values())

    async def _open(self) -> None:
        if not self.table.is_known:
            await self._recover_routes()
        if self.table.is_known and not (self._specifics and self._specifics.own == self._own):
            specifics = Specifics(self._own)
            for part in _in_parts(self.table.routes):
                specifics.edit(part)
                await asyncio.sleep(0)
            self._specifics = specifics
            await self._write_specifics()

    async def _recover_routes(self) -> None:
        """Routes are not stored, since their feed has them. A controller that starts asks a rewriter."""
        table, owners = self.table, self._rack.owners
        for server in owners:
            if (link := server.link) and table.rewriters.stamp_on(link) is not None:
                with suppress(ChainfoldError):
                    await table.adopt(link)
                    return
        links = [server.link for server in owners]
        if links and all(link and table.rewriters.stamp_on(link) is None for link in links):
            table.is_known = True

    async def _begin(self, feed: str) -> None:
        """An empty table would replace the rewriters' own, so it waits for those that may yet answer."""
        await self._open()
        now = time.monotonic()
        awaited = [s.name for s in self._rack.owners if not (s.link or s.is_silent(now))]
        if awaited and not self.table.is_known:
            cause = f"the controller has yet to read the routes that {awaited[0]} has"
            raise Conflict(None, cause, "try again")
        self.table.begin(feed)
        await self._open()
        await self.table.rewriters.equip(self._rack.servers.values())

    async def _write_specifics(self) -> None:
        assert self._specifics
        chain, name = self.tenant.program.chain, self.table.router.specifics
        await self._sets.derive(chain, name, self._specifics.members())

    async def take(self, update: Update) -> None:
        """Returns once the devices have the update."""
        table = self.table
        self._check_feed(update)
        table.heard, table.down, table.feed_problem = time.monotonic(), update.down, update.problem
        await self.steer()
        if update.step == "edit" and not update.edits:
            return
        async with self.lock:
            self._check_feed(update)  # Another may have begun meanwhile.
            if update.step == "begin":
                await self._begin(update.feed)
            for part in _in_parts(update.edits):
                await self._edit(update.next_hops, part)
            stale = await table.end() if update.step == "end" else []
            for part in _in_parts(dict.fromkeys(stale, REMOVE)):
                await self._edit((), part)
            table.ask_again_if_roomy(has_swept=bool(stale))
            table.heard = time.monotonic()

    def _check_feed(self, update: Update) -> None:
        if update.step != "begin" and update.feed != self.table.feed:
            raise Conflict(None, "the router does not know this feed", "send the whole table again")

    async def _edit(self, next_hops: Sequence[NextHops], given: Edits) -> None:
        table, specifics = self.table, self._specifics
        assert specifics
        table.heard = time.monotonic()
        if not (edits := table.accept(next_hops, given)):
            await asyncio.sleep(0)
            return
        # A route is among the specifics for all of its life, and a little longer at each end.
        if specifics.edit({prefix: group for prefix, group in edits.items() if group != REMOVE}):
            await self._write_specifics()
        if await self._write_rewriters(edits):
            await self._write_groups()
        await self.offload.edit(edits)
        if specifics.edit({prefix: group for prefix, group in edits.items() if group == REMOVE}):
            await self._write_specifics()

    async def steer(self) -> None:
        """Moves flows off the next hops that have failed, and back. It is one write for each group."""
        if not self.table.groups.is_steered(self.cut_interfaces, self.table.down):
            # The first works out the buckets before the second starts.
            await asyncio.gather(self._write_rewriters({}), self._write_groups())

    async def _write_rewriters(self, edits: Edits) -> bool:
        """Returns whether a group has changed. Nothing is awaited between working the groups out and
        queueing them, or a later edit could overtake them."""
        groups = self.table.groups.steer(self.cut_interfaces, self.table.down)
        if edits or groups:
            await self.table.rewriters.edit(self._rack.servers.values(), edits, groups)
        return bool(groups)

    def note_evidence(self) -> None:
        """For the rack's health. A port that is down has a fault of its own."""
        table, rack = self.table, self._rack
        seen = rack.evidence.routers.setdefault(
            (self.tenant.program.chain, table.router.name), RouterEvidence()
        )
        for paths, how in (
            (table.down - seen.dead, "is down"),
            (seen.dead - table.down, "is no longer reported down"),
        ):
            for interface, gateway in sorted(paths):
                where = f"{IPv4Address(gateway)} on {interface}"
                rack.note(f"{self.tenant.name}'s next hop {where} {how}")
        seen.dead = table.down
        if table.is_known:
            groups = table.groups.groups.items()
            paths_used = (p for n, group in groups if table.groups.routes[n] for p in group.buckets)
            seen.has_route = any(
                p.interface not in REFUSALS and p not in table.down for p in paths_used
            )
            seen.has_had_route |= seen.has_route

    async def remove_unused_groups(self) -> None:
        if not self.lock.locked() and (unused := self.table.groups.remove_unused()):
            await self.table.rewriters.edit(
                self._rack.servers.values(), {}, dict.fromkeys(unused, ())
            )

    async def find_gateways(self) -> None:
        """Has the rewriters keep the MAC addresses of next hops at hand, of those that are down too."""
        was_known, groups = self.table.is_known, self.table.groups.most_used(MOST_GROUPS).values()
        paths = {
            (way_number(path.interface), path.gateway): path
            for group in groups
            for path in group.buckets
            if path.gateway and path.interface not in REFUSALS
        }
        macs: dict[Path, int] = {}
        program, name, is_answered = self.tenant.program, self.table.router.name, not paths
        for link in self._rack.links.values() if paths else ():
            with suppress(ChainfoldError):
                found = await link.next_hop_macs(program, name, list(paths))
                macs |= {paths[hop]: mac for hop, mac in found.items()}
                is_answered = True
        if is_answered:  # With no rewriter, the switch can still go on with what it has.
            self.offload.macs = macs
            self._has_asked_for_macs |= was_known
