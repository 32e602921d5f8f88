"""Connects to a rack's switch, in its own protocol."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from chainfold.common.errors import ChainfoldError, Place
from chainfold.controller.config.addresses import is_loopback
from chainfold.controller.config.rackfile import RackFile, SwitchConfig
from chainfold.controller.openflow.ovs_sockets import Sockets
from chainfold.controller.p4runtime.p4c import compile_p4
from chainfold.controller.switch.driver import Driver
from chainfold.synthesizer.backends.openflow.banks import OneChainLayout
from chainfold.synthesizer.backends.openflow.layout import OpenFlowLayout
from chainfold.synthesizer.backends.openflow.pipeline import bank_size_for
from chainfold.synthesizer.backends.p4.source import V1MODEL, folder_or_bundled

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def bank_size(switch: SwitchConfig) -> int:
    return 0 if switch.target == "p4" else bank_size_for(switch.tables)


def with_pipeline(switch: SwitchConfig, folder: Path) -> SwitchConfig:
    """Compiles the P4 program into `folder`, unless the rack file names a compiled one."""
    if switch.target != "p4":
        return switch
    pipeline = switch.pipeline or compile_p4(folder_or_bundled(switch.p4src) / V1MODEL, folder)
    for path in pipeline:
        if not path.is_file():
            raise ChainfoldError(
                Place(str(path)), "there is no such file", "compile the P4 program with p4c"
            )
    return switch._replace(pipeline=pipeline)


def _ovs_sockets(rack: RackFile) -> Sockets | None:
    """Where to look if the switch turns out to be Open vSwitch."""
    database, switch = rack.switch.database, rack.switch.address
    if database and database.scheme == "unix":
        return Sockets.beside(Path(database.host))
    if database:
        return Sockets(str(database), lambda: database.connect(rack.identity), None)
    if switch.scheme == "unix":
        folder = str(Path(switch.host).parent)
    elif is_loopback(switch.host):
        folder = "/run/openvswitch"
    else:
        return None
    return Sockets.beside(Path(os.environ.get("OVS_RUNDIR", folder), "db.sock"))


async def _streams(rack: RackFile) -> Streams:
    address = rack.switch.address
    if not rack.switch.listens:
        try:
            return await address.connect(rack.identity)
        except OSError as error:
            cause = (
                f"cannot reach the switch at {address}: {error.strerror or 'it does not answer'}"
            )
            raise ChainfoldError(None, cause, "check that it is running") from None
    callers: asyncio.Queue[Streams] = asyncio.Queue()
    with closing(await address.serve(rack.identity, lambda *streams: callers.put_nowait(streams))):
        return await callers.get()


@asynccontextmanager
async def connected(rack: RackFile, term: int) -> AsyncIterator[Driver]:
    """Only the driver that is needed is imported, since gRPC and os-ken are slow to load."""
    switch, identity = rack.switch, rack.identity
    if switch.target == "p4":
        import grpc

        from chainfold.controller.p4runtime import driver as p4runtime

        assert switch.pipeline
        credentials = None
        if identity and switch.address.scheme == "tls":
            ca, certificate, key = (path.read_bytes() for path in identity)
            credentials = grpc.ssl_channel_credentials(ca, key, certificate)
        async with p4runtime.connect(
            switch.address.authority, credentials, int(switch.device), term, switch.pipeline
        ) as driver:
            yield driver
    elif switch.target == "onos":
        from chainfold.controller.onos import driver as onos

        context, layout = switch.address.client_context(identity), OneChainLayout(bank_size(switch))
        async with onos.connect(
            switch.address.url, context, switch.login, switch.device, layout, _ovs_sockets(rack)
        ) as other:
            yield other
    else:
        from chainfold.controller.openflow.connection import OpenFlowLink
        from chainfold.controller.openflow.driver import OpenFlowDriver

        reader, writer = await _streams(rack)
        with closing(writer):
            link = OpenFlowLink("the switch", reader, writer)
            yield await OpenFlowDriver.open(
                link,
                OpenFlowLayout(bank_size(switch), switch.target == "ovs"),
                switch.target == "ovs",
                term,
                _ovs_sockets(rack),
            )
