"""Makes sure that an OpenFlow switch forwards by its tables, and by nothing else.

Any switch has its fragment mode checked. Open vSwitch also has its settings checked, and its flow
cache kept true.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

from chainfold.controller.openflow import encode as wire
from chainfold.controller.openflow import ovs_settings
from chainfold.controller.openflow.connection import OpenFlowLink
from chainfold.controller.openflow.ovs_cache import FlowCache
from chainfold.controller.openflow.ovs_sockets import Sockets
from chainfold.controller.switch.driver import Inspection, Reading
from chainfold.synthesizer.backends.entries import Key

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

    async def settle(self) -> None:
        """Returns once every frame that comes in meets all that has been written."""
        if self._cache:
            await self._cache.settle()

    async def await_cache_round(self) -> None:
        if self._cache and self._cache.bridge and self._sockets:
            await self._sockets.appctl("revalidator/wait", patient=True)

    async def set_apart(self, found: dict[Key, Reading]) -> dict[Key, Reading]:
        """A reading of the tables, without the entries that the safeguards keep there."""
        return await self._cache.set_apart(found) if self._cache else found
