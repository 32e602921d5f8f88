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
from chainfold.controller.openflow.driver import OpenFlowDriver
from chainfold.controller.openflow.ovs_sockets import Sockets
from chainfold.synthesizer.backends.openflow.banks import BankedLayout, OneChainLayout
from chainfold.synthesizer.backends.openflow.errands import MOST_NUMBERS
from chainfold.synthesizer.backends.openflow.layout import OpenFlowLayout
from chainfold.synthesizer.backends.openflow.pipeline import bank_size_for
from chainfold.synthesizer.driver import Compiled
from chainfold.topologies.loaders import ofctl
from chainfold.topologies.loaders.artefacts import Artefacts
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

    async def connect(
        self, source: Compiled | Artefacts, cleanup: AsyncExitStack
    ) -> OpenFlowDriver:
        """When it returns, the switch forwards by its tables as they are, and by nothing else."""
        try:
            streams = await asyncio.open_unix_connection(self._folder / f"{BRIDGE}.mgmt")
        except OSError:
            raise ChainfoldError(
                None, "Open vSwitch could not make a bridge", "it needs /dev/net/tun"
            ) from None
        cleanup.callback(streams[1].close)
        extended = source.options.target == "ovs"
        layout: BankedLayout = OpenFlowLayout(bank_size_for(source.options.max_tables), extended)
        placement = source.placement if isinstance(source, Compiled) else None
        if placement and len(placement.numbers) > MOST_NUMBERS:  # Metadata has no room for a slot.
            layout = OneChainLayout(layout.bank_size)
        link = OpenFlowLink("Open vSwitch", *streams)
        driver = await OpenFlowDriver.open(link, layout, extended, 1, self._sockets)
        for hazard in (await driver.ping()).hazards:
            raise hazard
        await driver.settle()
        return driver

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
        ofctl.load(BRIDGE, artefacts, counted)
        await self._await_cache(artefacts)

    async def entry_packets(self, artefacts: Artefacts) -> list[int | None]:
        await self._await_cache(artefacts)
        return ofctl.entry_packets(BRIDGE, artefacts)

    async def progress(self) -> Progress:
        """One thread forwards packets and answers this, so what it has counted it has also sent."""
        answer = await self._sockets.appctl("dpif-netdev/pmd-stats-show")
        if answer is None:
            raise ChainfoldError(None, "Open vSwitch has stopped", "try again")
        return Progress(sum(map(int, re.findall(r"packets received: (\d+)", answer))), None)

    async def _await_cache(self, artefacts: Artefacts) -> None:
        """Cached flows follow a change, and hand their counts over, only when they are revalidated.

        A fresh connection waits for that.
        """
        async with AsyncExitStack() as cleanup:
            await self.connect(artefacts, cleanup)
