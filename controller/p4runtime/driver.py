"""A rack's P4Runtime switch. It uses the protocol's own messages, since tables are read often.

While the switch runs another P4 program than the rack's, the driver goes by that program's P4Info, and
keeps to the tables that a failover needs and those outside the banks, as far as that program has them.
"""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Collection, Container, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import grpc
from finsy.proto import p4r, p4r_grpc, rpc_status

from chainfold.common.errors import ChainfoldError
from chainfold.controller.p4runtime import bmv2_ports
from chainfold.controller.p4runtime.decode import Decoder, refusal
from chainfold.controller.p4runtime.prefixes import P4Prefixes
from chainfold.controller.switch.driver import (
    Inspection,
    Ports,
    PrefixDriver,
    Reading,
    Superseded,
)
from chainfold.synthesizer.backends.entries import Changes, Entries, Entry, Key
from chainfold.synthesizer.backends.layout import Layout
from chainfold.synthesizer.backends.p4.entries import (
    EXITS,
    LIVE,
    PORTS,
    RETURNS,
    RUNTIME_TABLES,
    SESSIONS,
    SHARDS,
    TABLES,
)
from chainfold.synthesizer.backends.p4.layout import P4Layout
from chainfold.synthesizer.backends.p4.p4info import Schema

TIMEOUT_S = 30
_OPTIONS = [
    ("grpc.max_receive_message_length", 1 << 30),
    ("grpc.max_send_message_length", 1 << 30),
    ("grpc.max_metadata_size", 1 << 20),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
]
_Get = p4r.GetForwardingPipelineConfigRequest


@asynccontextmanager
async def connect(
    address: str,
    credentials: grpc.ChannelCredentials | None,
    device: int,
    term: int,
    pipeline: tuple[Path, Path],
) -> AsyncIterator["P4Driver"]:
    """`pipeline` is a P4Info and a configuration. It is pushed only to a switch that has none."""
    channel = (
        grpc.aio.secure_channel(address, credentials, _OPTIONS)
        if credentials
        else grpc.aio.insecure_channel(address, _OPTIONS)
    )
    async with channel:
        driver = P4Driver(p4r_grpc.P4RuntimeStub(channel), address, device, term, *pipeline)
        await driver.take_charge()
        yield driver


class P4Driver:
    def __init__(
        self, stub: Any, address: str, device: int, term: int, p4info: Path, config: Path
    ) -> None:
        self.layout: Layout = P4Layout()
        self.needs_pipeline = False
        self._stub = stub
        self._address = address
        # The term is the election id's high half, to outrank the small ids of interactive tools.
        self._who: dict[str, Any] = {"device_id": device, "election_id": p4r.Uint128(high=term)}
        self._own = Schema(p4info)
        self._prefixes = P4Prefixes(self, self._own)
        self.prefixes: PrefixDriver = self._prefixes
        self._config = config.read_bytes()
        self._cookie = int.from_bytes(
            hashlib.sha256(p4info.read_bytes() + self._config).digest()[:8]
        )
        self._expected_cookie = self._cookie
        self._stream: Any = None
        # The switch changes its cookie before it answers a push. A ping must not look in between.
        self._pushing = asyncio.Lock()
        self._use_schema(self._own, _table_names(self._own))

    def _use_schema(self, schema: Schema, tables: list[str]) -> None:
        """Takes up the ids of the program that the switch runs. Only `tables` are read."""
        self._schema = schema
        self._decoder = Decoder(schema, [*tables, SESSIONS])
        self._prefixes.follow(schema)

    @asynccontextmanager
    async def _asking(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(TIMEOUT_S):
                yield
        except (
            TimeoutError,
            asyncio.InvalidStateError,
            asyncio.CancelledError,
            grpc.aio.UsageError,
        ):
            if (task := asyncio.current_task()) and task.cancelling():
                raise  # Otherwise the channel has been closed under this call.
            raise ChainfoldError(
                None, "the switch does not answer", "check that it is running"
            ) from None
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.PERMISSION_DENIED:
                raise Superseded("the switch") from None
            cause = f"the switch failed: {error.details() or error.code().name}"
            raise ChainfoldError(None, cause, "check that it is running") from None

    async def take_charge(self) -> None:
        async with self._asking():
            self._stream = self._stub.StreamChannel()
            arbitration = p4r.MasterArbitrationUpdate(**self._who)
            await self._stream.write(p4r.StreamMessageRequest(arbitration=arbitration))
            answer = await self._stream.read()
        if answer is grpc.aio.EOF or answer.arbitration.status.code:
            raise Superseded("the switch")
        if (cookie := await self._running_cookie()) is None:
            await self.push_pipeline()
        elif cookie != self._cookie:
            await self._follow_other_program(cookie)

    async def _follow_other_program(self, cookie: int) -> None:
        request = _Get(device_id=self._who["device_id"], response_type=_Get.P4INFO_AND_COOKIE)
        async with self._asking():
            other = Schema((await self._stub.GetForwardingPipelineConfig(request)).config.p4info)
        names = PORTS, RETURNS, SHARDS, *RUNTIME_TABLES
        alike = [name for name in names if other.agrees(self._own, name)]
        self._use_schema(other, alike if RETURNS in alike and SHARDS in alike else [])
        self.needs_pipeline, self._expected_cookie = True, cookie

    async def _running_cookie(self) -> int | None:
        async with self._asking():
            request = _Get(device_id=self._who["device_id"], response_type=_Get.COOKIE_ONLY)
            try:
                config = (await self._stub.GetForwardingPipelineConfig(request)).config
                if config.HasField("cookie"):
                    return int(config.cookie.cookie)
                request.response_type = _Get.P4INFO_AND_COOKIE
                config = (await self._stub.GetForwardingPipelineConfig(request)).config
                return 0 if config.p4info.tables else None
            except grpc.aio.AioRpcError as error:
                if error.code() != grpc.StatusCode.FAILED_PRECONDITION:
                    raise
                return None

    async def ping(self) -> Inspection:
        async with self._pushing:
            if self._stream.done() or await self._running_cookie() != self._expected_cookie:
                raise ChainfoldError(
                    None, "the switch has restarted or changed its P4 program", "connecting again"
                )
        return Inspection([], [])

    async def await_cache_round(self) -> None:
        """A P4 switch has no flow cache."""

    async def collect_counts(self) -> None:
        """A P4 switch has no cache."""

    async def settle(self) -> None:
        """A write is in force once it has been acknowledged."""

    async def push_pipeline(self) -> None:
        if self.needs_pipeline:
            # After a push BMv2 would no longer list these, but would go on making their copies.
            sessions = await self.entities(self._decoder.requests[SESSIONS])
            await self.send([p4r.Update(type=p4r.Update.DELETE, entity=e) for e in sessions])
        config = p4r.ForwardingPipelineConfig(p4info=self._own.info, p4_device_config=self._config)
        config.cookie.cookie = self._cookie
        action = p4r.SetForwardingPipelineConfigRequest.VERIFY_AND_COMMIT
        async with self._pushing, self._asking():
            await self._stub.SetForwardingPipelineConfig(
                p4r.SetForwardingPipelineConfigRequest(**self._who, action=action, config=config)
            )
            self._use_schema(self._own, _table_names(self._own))
            self.needs_pipeline, self._expected_cookie = False, self._cookie

    async def sizes(self, wanted: Entries) -> dict[Any, int]:
        """The sizes in the rack's own program, which is the one that a chain's rules are written to."""
        return {name: self._own.table(name).size for name in _table_names(self._own)}

    async def read(self) -> dict[Key, Reading]:
        decoder, found = self._decoder, []
        for wanted in decoder.requests.values():  # One by one, since a reading holds up all writes.
            found += await self.entities(wanted)
        return await asyncio.to_thread(decoder.readings, found)

    async def ports(self, counted: Collection[int]) -> Ports:
        """P4Runtime shows no link's state. A rewriter's frames are counted by its entries in `returns`."""
        down = await asyncio.to_thread(bmv2_ports.down, self._address)
        if not counted or RETURNS not in self._decoder.requests:
            return Ports(down, {}, lag_s=1)
        received = dict.fromkeys(counted, 0)
        async with self._pushing:
            for entity in await self.entities(self._decoder.requests[RETURNS]):
                entry = entity.table_entry
                port = next(f.value for f in self.key(entry).match if f.name == "in_port")
                if port in received:
                    received[port] += entry.counter_data.packet_count
        return Ports(down, received, lag_s=1)

    async def entities(self, wanted: p4r.Entity) -> list[p4r.Entity]:
        return [entity for reply in await self.replies([wanted]) for entity in reply.entities]

    async def replies(self, wanted: Sequence[p4r.Entity]) -> list[p4r.ReadResponse]:
        request = p4r.ReadRequest(device_id=self._who["device_id"], entities=wanted)
        async with self._asking():
            return [reply async for reply in self._stub.Read(request)]

    def key(self, entry: p4r.TableEntry) -> Key:
        return self._decoder.key(entry)

    async def write(self, changes: Changes, held: Container[Key]) -> None:
        updates = self._schema.updates([Entry(*change) for change in changes.items()])
        for update, (key, action) in zip(updates, changes.items(), strict=True):
            if action and key in held:
                update.type = p4r.Update.MODIFY
        for index, error in (await self.send(updates)).items():
            raise refusal(list(changes)[index], error)

    async def send(self, updates: Sequence[p4r.Update]) -> dict[int, p4r.Error]:
        """Returns the errors, by the index of the update."""
        async with self._asking():
            try:
                await self._stub.Write(p4r.WriteRequest(**self._who, updates=updates))
            except grpc.aio.AioRpcError as error:
                if errors := {n: e for n, e in enumerate(_details(error)) if e.canonical_code}:
                    return errors
                raise
        return {}


def _table_names(schema: Schema) -> list[str]:
    names = PORTS, EXITS, *TABLES, *RUNTIME_TABLES
    return [name for name in names if name != LIVE and schema.table(name)]


def _details(error: grpc.aio.AioRpcError) -> list[p4r.Error]:
    """A status for each update of a write that failed."""
    data: Any = dict(iter(error.trailing_metadata() or ())).get("grpc-status-details-bin", b"")
    return [
        p4r.Error.FromString(detail.value) for detail in rpc_status.Status.FromString(data).details
    ]
