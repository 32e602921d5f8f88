"""A rack's switch, through the REST API of the ONOS that controls it."""

import asyncio
import base64
import re
import ssl
from collections.abc import AsyncIterator, Collection, Container
from contextlib import asynccontextmanager
from typing import Any

import aiohttp

from chainfold.common.errors import ChainfoldError
from chainfold.controller.onos.blocks import OnosBlocks, block_of
from chainfold.controller.openflow import ovs_settings
from chainfold.controller.openflow.ovs_cache import LONGEST_LAG_S
from chainfold.controller.openflow.ovs_releases import may_modify_wrong_flow
from chainfold.controller.openflow.ovs_sockets import Sockets
from chainfold.controller.openflow.safeguards import OPEN_VSWITCH
from chainfold.controller.switch.driver import (
    Inspection,
    Ports,
    PrefixDriver,
    Reading,
    Refused,
)
from chainfold.synthesizer.backends.entries import Changes, Entries, Entry, Key
from chainfold.synthesizer.backends.layout import Layout
from chainfold.synthesizer.backends.onos import rules
from chainfold.synthesizer.backends.openflow.flows import UNKNOWN, FlowInstructions, Oxm

APPLICATION = "chainfold"
TIMEOUT_S = 60
_POLL_S = 0.05
_COUNTER_LAG_S = 12  # ONOS reads a switch's port counters every 5 s.
_GOING = ("PENDING_REMOVE", "REMOVED")


@asynccontextmanager
async def connect(
    url: str,
    context: ssl.SSLContext | None,
    login: str,
    device: str,
    layout: Layout,
    sockets: Sockets | None,
) -> AsyncIterator["OnosDriver"]:
    """`login` is "USER:PASSWORD"."""
    headers = (
        {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"} if login else {}
    )
    connector, timeout = aiohttp.TCPConnector(ssl=context or True), aiohttp.ClientTimeout(TIMEOUT_S)
    async with aiohttp.ClientSession(
        url, connector=connector, headers=headers, timeout=timeout
    ) as session:
        yield OnosDriver(session, device, layout, sockets)


class OnosDriver:
    """The driver leaves other applications' flows alone."""

    needs_pipeline = False

    def __init__(
        self, session: aiohttp.ClientSession, device: str, layout: Layout, sockets: Sockets | None
    ) -> None:
        self.layout = layout
        self.prefixes: PrefixDriver = OnosBlocks(self._read_all, self.write)
        self._session = session
        self._device = device
        self._sockets = sockets
        self._has_cache = False
        self._written_at = 0.0
        self._ids: dict[Key, list[str]] = {}

    async def _ask(self, method: str, path: str, body: object = None) -> Any:
        if self._session.closed:
            raise ChainfoldError(None, "the connection to ONOS was lost", "check ONOS")
        try:
            async with self._session.request(
                method, f"/onos/v1/{path}", json=body, allow_redirects=False
            ) as response:
                if response.status in (200, 204) or (
                    response.status == 404 and path.startswith("flows/")
                ):
                    return await response.json(content_type=None) if response.status == 200 else {}
                cause = f"ONOS answered {response.status}: {(await response.text(errors='replace'))[:200]}"
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            cause = f"ONOS does not answer: {error}"
        raise ChainfoldError(None, cause, "check ONOS, and the rack file's 'device' and 'login'")

    async def ping(self) -> Inspection:
        """The REST API can not write the entry that evicts stale flows from Open vSwitch's cache."""
        device = await self._ask("GET", f"devices/{self._device}")
        if not device.get("available"):
            raise ChainfoldError(
                None, f"ONOS has no connection to {self._device}", "check the switch"
            )
        self._has_cache = device.get("hw") == OPEN_VSWITCH
        if not self._has_cache:
            return Inspection([], [])
        if not (named := re.fullmatch("of:([0-9a-f]{16})", self._device)):
            cause = f"{self._device} is not an OpenFlow device"
            raise ChainfoldError(None, cause, "correct the rack file's 'device'")
        bridge, findings = await ovs_settings.secure(self._sockets, int(named[1], 16))
        version = str(device.get("sw"))
        if bridge and may_modify_wrong_flow(version, bridge.in_kernel):
            cause = f"behind ONOS, the cache of Open vSwitch {version} can keep an old chain"
            remedy = "upgrade it to 3.1.3, 3.2.1 or later, or control it directly with target ovs"
            findings.hazards.append(ChainfoldError(None, cause, remedy))
        return findings

    async def ports(self, counted: Collection[int]) -> Ports:
        listed = (await self._ask("GET", f"devices/{self._device}/ports")).get("ports", [])
        numbers = (str(port.get("port")) for port in listed if port.get("isEnabled") is False)
        found = await self._ask("GET", f"statistics/ports/{self._device}") if counted else {}
        received = {
            port["port"]: port["packetsReceived"]
            for device in found.get("statistics", [])
            for port in device.get("ports", [])
            if "packetsReceived" in port
        }
        return Ports(frozenset(int(n) for n in numbers if n.isdecimal()), received, _COUNTER_LAG_S)

    async def await_cache_round(self) -> None:
        if self._has_cache and self._sockets:
            await self._sockets.appctl("revalidator/wait", patient=True)

    async def collect_counts(self) -> None:
        """Nothing that ONOS offers makes the switch go over its cache at once."""

    async def settle(self) -> None:
        if self._has_cache:
            await asyncio.sleep(
                self._written_at + LONGEST_LAG_S - asyncio.get_running_loop().time()
            )

    async def push_pipeline(self) -> None:
        """An OpenFlow switch has no P4 program."""

    async def sizes(self, wanted: Entries) -> dict[Any, int]:
        """ONOS does not pass on the sizes of a switch's tables."""
        return {}

    async def _listed(self) -> dict[Key, tuple[Reading, str]]:
        """Each entry, with its state in ONOS."""
        found: dict[Key, tuple[Reading, str]] = {}
        ids: dict[Key, list[str]] = {}
        for rule in (await self._ask("GET", f"flows/{self._device}")).get("flows", []):
            if rule.get("appId") == APPLICATION and rule.get("state") != "REMOVED":
                key, instructions, _ = rules.entry_of(rule) or _foreign(rule["id"])
                ids.setdefault(key, []).append(rule["id"])
                found[key] = Reading(instructions, rule.get("packets", 0)), rule.get("state", "")
        self._ids = ids
        return found

    async def read(self) -> dict[Key, Reading]:
        found = await self._read_all()
        return {key: reading for key, reading in found.items() if not block_of(key)}

    async def _read_all(self) -> dict[Key, Reading]:
        return {
            key: reading
            for key, (reading, state) in (await self._listed()).items()
            if state not in _GOING
        }

    async def write(self, changes: Changes, held: Container[Key]) -> None:
        """ONOS answers before the switch has the flows, so their states are watched."""
        added = [rules.rule_of(Entry(*c), self._device) for c in changes.items() if c[1]]
        removed = [n for key in changes if not changes[key] for n in self._ids.get(key, ())]
        if added:
            await self._ask("POST", f"flows?appId={APPLICATION}", {"flows": added})
        if removed:
            await self._ask(
                "DELETE",
                "flows",
                {"flows": [{"deviceId": self._device, "flowId": int(n)} for n in removed]},
            )
        deadline = asyncio.get_running_loop().time() + TIMEOUT_S
        while True:
            listed = {
                key: (reading.instructions, state)
                for key, (reading, state) in (await self._listed()).items()
            }
            waiting = [
                key
                for key, instructions in changes.items()
                if listed.get(key) != (instructions and (instructions, "ADDED"))
            ]
            for key in waiting:
                if key in listed and listed[key][1] == "FAILED":
                    raise Refused(key, "ONOS reports it as FAILED", full=False)
            if not waiting:
                self._written_at = asyncio.get_running_loop().time()
                return
            if asyncio.get_running_loop().time() > deadline:
                raise Refused(waiting[0], f"ONOS has not installed it in {TIMEOUT_S} s", full=False)
            await asyncio.sleep(_POLL_S)


def _foreign(rule_id: str) -> Entry:
    """Stands for a rule that chainfold would never write, so that the rule gets deleted."""
    return Entry(Key(0, 0, (Oxm(f"id {rule_id}", 0),)), FlowInstructions((UNKNOWN,)))
