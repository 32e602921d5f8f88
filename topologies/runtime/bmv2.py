"""BMv2's simple_switch_grpc, running the P4 program freshly compiled."""

import asyncio
import os
from contextlib import AsyncExitStack
from pathlib import Path

from chainfold.common import programs
from chainfold.common.errors import Place
from chainfold.controller.p4runtime.p4c import compile_p4
from chainfold.synthesizer.backends.p4.p4info import Schema
from chainfold.synthesizer.backends.p4.source import V1MODEL
from chainfold.topologies.loaders import p4runtime
from chainfold.topologies.loaders.artefacts import Artefacts
from chainfold.topologies.runtime import processes
from chainfold.topologies.runtime.processes import Daemon
from chainfold.topologies.runtime.switch import Progress

# Inside the lab's own network namespace, which also confines a Thrift server, if the build has one.
HOST, PORT = "127.0.0.1", 9559
ADDRESS = f"{HOST}:{PORT}"


class BMv2:
    def __init__(self, folder: Path, p4src: Path) -> None:
        self._folder = folder
        self._source = p4src / V1MODEL
        self._switch: p4runtime.P4Switch | None = None
        os.environ.update(no_grpc_proxy=HOST)

    async def start(self, ports: dict[int, str], cleanup: AsyncExitStack) -> p4runtime.P4Switch:
        p4info, config = compile_p4(self._source, self._folder)
        await self.launch(ports, cleanup)
        schema = Schema(p4info, Place(str(self._source)))
        connection = p4runtime.connect("BMv2", ADDRESS, schema, p4info, config)
        self._switch = await cleanup.enter_async_context(connection)
        return self._switch

    async def launch(self, ports: dict[int, str], cleanup: AsyncExitStack) -> None:
        """Run the switch, with no pipeline yet."""
        command = [programs.find("simple_switch_grpc"), "--no-p4", "--device-id", "1"]
        for number, name in ports.items():
            # With offloads on, libpcap sizes its ring for 64 KiB frames, and it then holds only 32.
            processes.run(
                "ethtool", "-K", name, "tx", "off", "sg", "off", "gso", "off", "gro", "off"
            )
            command += ["--interface", f"{number}@{name}"]
        daemon = Daemon("BMv2", [*command, "--", "--grpc-server-addr", ADDRESS], self._folder, {})
        cleanup.callback(daemon.stop)
        (await daemon.when_ready(lambda: asyncio.open_connection(HOST, PORT)))[1].close()

    async def load(self, artefacts: Artefacts, counted: bool) -> None:
        assert self._switch
        await self._switch.load(artefacts)

    async def entry_packets(self, artefacts: Artefacts) -> list[int | None]:
        assert self._switch
        return await self._switch.entry_packets(artefacts)

    async def progress(self) -> Progress:
        assert self._switch
        dropped, forwarded = await self._switch.counter("outcomes")
        return Progress(dropped + forwarded, forwarded)
