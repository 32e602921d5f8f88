"""Makes sure that an OpenFlow switch forwards by its tables, and by nothing else.

Any switch has its fragment mode checked. Open vSwitch also has its settings checked, and its flow
cache kept true.
"""

import asyncio
from collections.abc import Container, Sequence
from itertools import groupby
from typing import Any

from chainfold.controller.openflow import encode as wire
from chainfold.controller.openflow import ovs_groups, ovs_settings
from chainfold.controller.openflow.connection import OpenFlowLink
from chainfold.controller.openflow.ovs_cache import FlowCache
from chainfold.controller.openflow.ovs_sockets import Sockets
from chainfold.controller.switch.driver import Inspection, Reading, Refused, Superseded
from chainfold.synthesizer.backends.entries import Changes, Key
from chainfold.synthesizer.backends.openflow.flows import Group

OPEN_VSWITCH = "Open vSwitch"  # The hardware that Open vSwitch names in its description.


class Safeguards:
    def __init__(self, link: OpenFlowLink, extended: bool, sockets: Sockets | None) -> None:
        """`extended` tells whether the tables use Open vSwitch's own fields."""
        self._link = link
        self._extended = extended
        self._sockets = sockets
        self._cache: FlowCache | None = None
        self._inspecting = asyncio.Lock()
        self._first_repairs: list[str] = []  # Made by `start`, for `inspect` to report.

    @property
    def is_open_vswitch(self) -> bool:
        return self._cache is not None

    async def start(self) -> None:
        """Call it on a fresh connection, before any write."""
        await self._link.set_fragment_mode(self._extended)
        replies, _ = await self._link.ask(wire.description_request())
        hardware, version = wire.description(replies[0]) if replies else ("", "")
        if hardware != OPEN_VSWITCH:
            return
        bridge, findings = await ovs_settings.secure(self._sockets, self._link.datapath_id)
        self._cache = FlowCache(self._link, version, bridge, self._sockets)
        await self._cache.start()
        self._first_repairs = findings.repairs

    async def inspect(self) -> Inspection:
        async with self._inspecting:
            findings = Inspection([], [])
            if self._cache:
                bridge, findings = await ovs_settings.secure(self._sockets, self._link.datapath_id)
                self._cache.bridge = bridge or self._cache.bridge
            if await self._link.set_fragment_mode(self._extended):
                findings.repairs.append("the controller has set the switch's fragment mode")
            if self._cache and findings.repairs:
                await self._cache.renew()
            earlier, self._first_repairs = self._first_repairs, []
            return Inspection(earlier + findings.repairs, findings.hazards)

    async def write(self, messages: Sequence[Any], live: bool) -> dict[int, wire.Message]:
        """Returns the errors, by message. Unless `live`, no frame can reach the entries concerned."""
        if self._cache and live:
            return await self._cache.write(messages)
        return (await self._link.ask(wire.barrier(), messages)).errors

    async def write_bulk(self, bulk: bytes) -> dict[int, wire.Message]:
        """For encoded flow-mods, which must be parts of a bundle if this `is_open_vswitch`."""
        if self._cache:
            return await self._cache.write((), bulk)
        return (await self._link.ask(wire.barrier(), (), bulk)).errors

    async def write_shared(self, changes: Changes, held: Container[Key]) -> None:
        """For groups and meters, which a bundle cannot hold. They are written in their order."""
        for are_groups, some in groupby(changes.items(), lambda pair: isinstance(pair[1], Group)):
            own = dict(some)
            errors = await self._write_groups(own, held) if are_groups else None
            if errors is None:
                messages = [wire.change_shared(key, new, key in held) for key, new in own.items()]
                errors = (await self._link.ask(wire.barrier(), messages)).errors
            if self._cache:
                await self._cache.renew()
            raise_for(errors, list(own), self._link)

    async def _write_groups(
        self, groups: dict[Key, Any], held: Container[Key]
    ) -> dict[int, wire.Message] | None:
        if not (self._cache and self._cache.bridge and self._sockets and self._sockets.folder):
            return None
        # The other connection has no role, so this finds a newer controller.
        await self._cache.renew()
        socket = self._sockets.folder / f"{self._cache.bridge.name}.mgmt"
        return await ovs_groups.write_groups(socket, groups, held)

    async def settle(self) -> None:
        """Returns once every frame that comes in meets all that has been written."""
        if self._cache:
            await self._cache.settle()

    async def collect_counts(self) -> None:
        if self._cache:
            await self._cache.collect_counts()

    async def await_cache_round(self) -> None:
        if self._cache and self._cache.bridge and self._sockets:
            await self._sockets.appctl("revalidator/wait", patient=True)

    async def set_apart(self, found: dict[Key, Reading]) -> dict[Key, Reading]:
        """A reading of the tables, without the entries that the safeguards keep there."""
        return await self._cache.set_apart(found) if self._cache else found


def raise_for(errors: dict[int, wire.Message], keys: Sequence[Key], link: OpenFlowLink) -> None:
    """`keys` are those of the messages that were written."""
    for place, error in errors.items():
        if wire.is_superseded(error):
            raise Superseded(link.name)
        key = keys[min(place, len(keys) - 1)]
        raise Refused(key, wire.error_text(error), wire.is_table_full(error))
