"""BMv2's simple_switch_grpc, running the P4 program freshly compiled."""

import asyncio
import os
from contextlib import AsyncExitStack
from pathlib import Path

from finsy.proto import p4r

from chainfold.common import programs
from chainfold.common.errors import Place
from chainfold.controller.p4runtime.driver import P4Driver, connect
from chainfold.controller.p4runtime.p4c import compile_p4
from chainfold.synthesizer.backends.p4.p4info import Schema
from chainfold.synthesizer.backends.p4.source import V1MODEL
from chainfold.synthesizer.driver import Compiled
from chainfold.topologies.loaders import p4runtime
from chainfold.topologies.loaders.artefacts import Artefacts
from chainfold.topologies.runtime import processes
from chainfold.topologies.runtime.processes import Daemon
from chainfold.topologies.runtime.switch import Progress

# Inside the lab's own network namespace, which also confines a Thrift server, if the build has one.
HOST, PORT = "127.0.0.1", 9559
ADDRESS = f"{HOST}:{PORT}"


class BMv2:
    driver: P4Driver  # Set by `connect`.

    def __init__(self, folder: Path, p4src: Path) -> None:
        self._folder = folder
        self._source = p4src / V1MODEL
        os.environ.update(no_grpc_proxy=HOST)

    async def connect(self, source: Compiled | Artefacts, cleanup: AsyncExitStack) -> P4Driver:
        pipeline = compile_p4(self._source, self._folder)
        schema = Schema(pipeline[0], Place(str(self._source)))
        if isinstance(source, Compiled):
            schema.updates(source.entries)  # It names all that an edit of the P4 source broke.
        [outcomes] = (c.preamble.id for c in schema.info.counters if c.preamble.alias == "outcomes")
        self._outcomes = p4r.Entity(counter_entry=p4r.CounterEntry(counter_id=outcomes))
        self.driver = await cleanup.enter_async_context(connect(ADDRESS, None, 1, 1, pipeline))
        return self.driver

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
        await p4runtime.load(self.driver, artefacts)

    async def entry_packets(self, artefacts: Artefacts) -> list[int | None]:
        return await p4runtime.entry_packets(self.driver, artefacts)

    async def progress(self) -> Progress:
        cells = await self.driver.entities(self._outcomes)
        dropped, forwarded = (cell.counter_entry.data.packet_count for cell in cells)
        return Progress(dropped + forwarded, forwarded)
