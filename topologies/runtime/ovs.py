"""A private Open vSwitch, with the userspace datapath, so it needs no kernel module.

All else is as it ships: what makes it safe comes from the controller, as in production.
"""

import asyncio
import os
import re
from contextlib import AsyncExitStack
from pathlib import Path

from chainfold.common import programs
from chainfold.common.errors import ChainfoldError
from chainfold.controller.openflow.connection import OpenFlowLink
from chainfold.controller.openflow.ovs_sockets import Sockets
from chainfold.topologies.loaders.artefacts import Artefacts
from chainfold.topologies.loaders.ofctl import Ofctl
from chainfold.topologies.loaders.openflow import OpenFlowSwitch
from chainfold.topologies.runtime import processes
from chainfold.topologies.runtime.processes import Daemon
from chainfold.topologies.runtime.switch import Progress

BRIDGE = "s1"


async def _await_socket(daemon: Daemon, path: Path) -> None:
    _, writer = await daemon.when_ready(lambda: asyncio.open_unix_connection(path))
    writer.close()


class OpenVSwitch:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._is_configured = False
        self._sockets = Sockets.beside(folder / "db.sock")
        # In this process's environment too, so that ovs-ofctl works at the lab's prompt.
        os.environ.update(
            {f"OVS_{name}DIR": str(folder) for name in ("RUN", "DB", "LOG", "SYSCONF")}
        )

    async def start(self, ports: dict[int, str], cleanup: AsyncExitStack) -> OpenFlowSwitch:
        await self.launch(ports, cleanup)
        return await self._connect(cleanup)

    async def _connect(self, cleanup: AsyncExitStack) -> OpenFlowSwitch:
        try:
            streams = await asyncio.open_unix_connection(self._folder / f"{BRIDGE}.mgmt")
        except OSError:
            raise ChainfoldError(
                None, "Open vSwitch could not make a bridge", "it needs /dev/net/tun"
            ) from None
        cleanup.callback(streams[1].close)
        return await OpenFlowSwitch.open(OpenFlowLink("Open vSwitch", *streams), self._sockets)

    async def launch(self, ports: dict[int, str], cleanup: AsyncExitStack) -> None:
        """Run the switch, with no flows of a chain's. Its settings outlast a restart."""
        folder = self._folder
        if not self._is_configured:
            (folder / "conf.db").unlink(missing_ok=True)
            processes.run("ovsdb-tool", "create", str(folder / "conf.db"))
        database = self._daemon(cleanup, "ovsdb-server", "conf.db", "--remote=punix:db.sock")
        await _await_socket(database, folder / "db.sock")
        processes.run("ovs-vsctl", "--no-wait", "init")
        switch = self._daemon(cleanup, "ovs-vswitchd", "--disable-system")
        if self._is_configured:
            await _await_socket(switch, folder / f"{BRIDGE}.mgmt")
            return
        await _await_socket(switch, folder / f"ovs-vswitchd.{switch.pid}.ctl")
        command = ["add-br", BRIDGE, "--", "set", "bridge", BRIDGE, "datapath_type=netdev"]
        for number, name in ports.items():
            command += ["--", "add-port", BRIDGE, name]
            command += ["--", "set", "interface", name, f"ofport_request={number}"]
        processes.run("ovs-vsctl", "--timeout=30", *command)
        self._is_configured = True

    def _daemon(self, cleanup: AsyncExitStack, name: str, *arguments: str) -> Daemon:
        command = [programs.find(name), *arguments, "-vsyslog:off", "--pidfile"]
        daemon = Daemon(name, command, self._folder, {})
        cleanup.callback(daemon.stop)
        return daemon

    async def load(self, artefacts: Artefacts, counted: bool) -> None:
        Ofctl(programs.find("ovs-ofctl"), BRIDGE).load(artefacts, counted)
        await self._await_cache()

    async def entry_packets(self, artefacts: Artefacts) -> list[int | None]:
        await self._await_cache()
        return Ofctl(programs.find("ovs-ofctl"), BRIDGE).entry_packets(artefacts)

    async def progress(self) -> Progress:
        """One thread forwards packets and answers this, so what it has counted it has also sent."""
        answer = await self._sockets.appctl("dpif-netdev/pmd-stats-show")
        if answer is None:
            raise ChainfoldError(None, "Open vSwitch has stopped", "try again")
        return Progress(sum(map(int, re.findall(r"packets received: (\d+)", answer))), None)

    async def _await_cache(self) -> None:
        """Cached flows follow a change, and hand their counts over, only when they are revalidated.

        The controller waits for that whenever it connects.
        """
        async with AsyncExitStack() as cleanup:
            await self._connect(cleanup)
