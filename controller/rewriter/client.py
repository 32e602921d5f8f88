"""The client of a rewriter's control socket. docs/formats.md describes the protocol."""

import asyncio
import json
import struct
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, Self, TypedDict

from chainfold.common.errors import ChainfoldError
from chainfold.controller.rewriter.connection_filter import ConnectionFilter
from chainfold.controller.rewriter.table_commands import TableCommands, TableState

PROTOCOL = 1
ELSEWHERE = 255  # In place of a core: the shard is another server's.
FROZEN, ARRIVING = 64, 128  # Added to a core, while the shard moves.
TICKS_PER_SECOND = 8
TIMEOUT_S = 120
LONGEST_ANSWER = 1 << 28
HOLD_SIZE = 16  # The bytes of one run of held ports.
_FEED_SILENCE_S = 10
_SLOTS, _REWIRED, _PORT_GONE = 128, 128, 255  # Of a port map.


class Counters(TypedDict):
    """One core's counters."""

    received: int
    transmitted: int
    handed_in: int
    handed_out: int
    passed_on: int
    lent: int  # Frames offloaded to workers on rings.
    returned: int
    steered: int
    flows: int
    created: int
    expired: int
    table_bytes: int
    subscribers: int
    mappings: int
    sessions: int
    resting: int
    records: int
    connections: NotRequired[int]  # An earlier release has none.
    sent: list[int]
    drops: dict[str, int]


class Device(TypedDict):
    """An earlier release sends only `queues` and `steers`."""

    name: NotRequired[str]
    driver: NotRequired[str]
    link: NotRequired[bool]
    queues: int
    rules: NotRequired[int]  # The steering rules that it has accepted.
    steers: bool  # It is seen to put packets on their owners' queues, so no ring is needed.
    drops: NotRequired[dict[str, int]]  # By the names of DPDK's counters.


class Log(TypedDict):
    entries: int
    waiting: int
    ipfix_unsent: int
    error: str  # Empty while it can be written.


class HolddownPorts(NamedTuple):
    """Public ports that must stay in hold-down for so many seconds."""

    address: int
    protocol: int
    first: int
    last: int
    seconds: int
    chain: str  # Its name on a rack, or empty.


class HeldFrame(NamedTuple):
    """An update of the ports that a rewriter holds. Times are in its own ticks."""

    replaces: bool  # It replaces all earlier frames. Otherwise it adds to them.
    now: int
    rest: int
    runs: bytes


class Loaded(TypedDict):
    name: str
    chain: int
    generation: int
    mark: int
    active: bool
    entered: int  # Frames that the switch has tagged for it.
    flows: int  # Its flows and its NAT records.
    nats: list[dict[str, Any]]  # Each one's name, and its ports that are taken, by protocol.
    # An earlier release sends none of these.
    held: NotRequired[list[list[int]]]  # For each core: its flows, NAT records and connections.
    arrivals: NotRequired[dict[str, int]]  # `entered`, by slot.
    awaits_peers: NotRequired[bool]  # It filters by address where the active generation does not.
    connection_tables: NotRequired[list[dict[str, Any]]]  # Each core's use of each.


class Worker(TypedDict):
    """An opaque function on the rings, with counts of frames for all cores together."""

    chain: int
    name: str
    attached: bool
    lent: int
    passed: int
    changed: int
    answered: int
    dropped: int
    faults: int
    unjudged: int  # Dropped, or let through if it fails open.
    stalls: int


class ChainProgram(NamedTuple):
    """One chain's program, with its place among the programs of a rack."""

    chain: int
    generation: int
    mark: int  # Tells it from any other program in this generation.
    name: str
    data: bytes
    slots: tuple[int, ...]
    capacity: int  # Of each table, on each core.
    counts_rules: bool

    def numbers(self) -> str:
        counts = int(self.counts_rules)
        return _spaced(self.generation, self.chain, self.mark, self.capacity, counts, *self.slots)

    def body(self) -> bytes:
        return f"{self.name}\n".encode() + self.data


class NewPort(NamedTuple):
    slot: int
    rewired: bool = False  # The same wire now leads to another port of the chain.


Ports = Mapping[int, NewPort]  # By the old slot. One that is left out is gone.


class RewriterState(TypedDict):
    seconds: float
    programs: list[Loaded]
    shards: list[int]
    epoch: int
    room: int  # The flows that each core can hold.
    attached: bytes
    cores: list[Counters]
    first_shard_core: NotRequired[int]  # The cores before it only hand frames out.
    devices: list[Device]
    workers: list[Worker]
    log: Log | None
    tables: NotRequired[list[TableState]]  # An earlier release has no run-time tables.
    found: list[dict[str, Any]]  # What the command asked for.


class RewriterClient(TableCommands):
    """A connection to one rewriter. A command returns once every core has taken it up."""

    def __init__(
        self, name: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.name = name
        self._reader = reader
        self._writer = writer
        self._lock = asyncio.Lock()
        # The latest reply, without what its command asked for.
        self.last: RewriterState | None = None

    @classmethod
    async def connect(cls, name: str, socket: Path) -> Self:
        return cls(name, *await asyncio.open_unix_connection(socket, limit=LONGEST_ANSWER))

    def close(self) -> None:
        """A command that is under way fails at once."""
        self._writer.transport.abort()

    @property
    def is_closed(self) -> bool:
        return self._writer.is_closing()

    async def state(self) -> RewriterState:
        return await self.command("stats")

    async def load(self, generation: int, program: bytes) -> RewriterState:
        """A program that is refused leaves the running ones as they were."""
        return await self.command(f"load {generation}", program)

    async def stage(self, program: ChainProgram) -> RewriterState:
        """Loads a program beside its chain's other generation, which stays the active one."""
        return await self.command(f"stage {program.numbers()}", program.body())

    async def assess(
        self, chain: int, program: ChainProgram | None, ports: Ports
    ) -> dict[str, int]:
        """Counts the `mappings`, `ended` and `needless`, were `program` or none to run the chain."""
        numbers, body = f"0 {chain}", b""
        if program:
            numbers = program._replace(chain=chain, counts_rules=False).numbers()
            body = _port_map(ports) + program.body()
        return (await self.command(f"assess {numbers}", body))["found"][0]

    async def migrate_flows(self, program: ChainProgram, ports: Ports) -> bytes:
        """Readies the flows for a staged program. Returns any that other rewriters must `adopt`."""
        try:
            line = f"bequeath {program.generation} {program.chain}"
            return (await self.command(line, _port_map(ports)))["attached"]
        except ChainfoldError as error:
            if "unknown command" in error.cause:  # The rewriter is of an earlier release.
                return b""
            raise

    async def activate(self, chain: int, generation: int) -> RewriterState:
        return await self.command(f"activate {generation} {chain}")

    async def unload(self, chain: int, generation: int) -> RewriterState:
        return await self.command(f"unload {generation} {chain}")

    async def assign(self, cores: Sequence[int], epoch: int | None = None) -> RewriterState:
        body = b"" if epoch is None else struct.pack("<I", epoch)
        return await self.command(_spaced("shards", *cores), body)

    async def export(self, shards: Sequence[int]) -> bytes:
        mask = sum(1 << shard for shard in shards)
        return (await self.command(f"export {mask % 2**32} {mask >> 32}"))["attached"]

    async def adopt(self, exported: bytes) -> RewriterState:
        return await self.command("import", exported)

    async def heartbeats(self) -> AsyncIterator[dict[str, Any]]:
        """Yields until the connection ends. The connection can be used for nothing else."""
        await self.command("pulse")
        with suppress(OSError, ValueError):
            while line := await self._reader.readline():
                yield json.loads(line)

    async def held_ports(self) -> AsyncIterator[HeldFrame]:
        """Yields until the connection ends or falls silent. It can be used for nothing else."""
        await self.command("held")
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                async with asyncio.timeout(_FEED_SILENCE_S):
                    head = await self._reader.readexactly(16)
                replaces, now, rest, count = struct.unpack("<4I", head)
                async with asyncio.timeout(TIMEOUT_S):
                    runs = await self._reader.readexactly(count * HOLD_SIZE)
                yield HeldFrame(bool(replaces), now, rest, runs)

    async def hold(self, now: int, rest: int, runs: bytes) -> RewriterState:
        """Holds down another rewriter's ports, in the shards that this one has or gains."""
        return await self.command(f"hold {now % 2**32} {rest}", runs)

    async def hits(self, chain: int, generation: int) -> list[dict[str, Any]]:
        return (await self.command(f"hits {generation} {chain}"))["found"]

    async def about_address(self, program: ChainProgram, address: int) -> list[dict[str, Any]]:
        """The address's recent drops, ARP entries and use of a carrier NAT, in one chain."""
        command = f"address {program.generation} {program.chain} {address}"
        return (await self.command(command))["found"]

    async def capture(self, address: int, frames: int) -> list[dict[str, Any]]:
        """Returns what the last capture saw, and starts another unless `frames` is 0."""
        return (await self.command(f"capture {address} {frames}"))["found"]

    async def set_clock(self, ticks: int) -> RewriterState:
        return await self.command(f"clock {ticks % 2**32} {ticks >> 32}")

    async def rest(
        self,
        ports: Sequence[HolddownPorts],
        programs: Sequence[ChainProgram] = (),
        at_once: bool = False,
    ) -> RewriterState:
        """Holds down ports that were found in logs: in their own chain if that is among `programs`, and
        otherwise in all. Without `at_once`, an earlier release waits for the next `load` or `assign`.
        """
        numbers = {program.name: program.chain for program in programs}
        runs = (struct.pack("<6I", *p[:5], numbers.get(p.chain, 2**32 - 1)) for p in ports)
        return await self.command("rest 1" if at_once else "rest", b"".join(runs))

    async def sessions(
        self, subscriber: int, clear: bool = False, chain: int = 0
    ) -> list[dict[str, Any]]:
        """Lists a subscriber's NAT records. Chain 0 stands for every chain."""
        line = _spaced("clear" if clear else "sessions", subscriber, chain)
        return (await self.command(line))["found"]

    async def connections(
        self, program: ChainProgram, wanted: ConnectionFilter, limit: int, end: bool = False
    ) -> tuple[list[dict[str, Any]], int]:
        """Lists at most `limit` of a chain's connections, and counts or ends all that match."""
        numbers = program.generation, program.chain, int(end), limit, *wanted.numbers()
        reply = await self.command(_spaced("connections", *numbers), wanted.state.encode())
        *listed, total = reply["found"]
        return listed, total["matched"]

    async def gateways(self, generation: int, chain: int = 0) -> dict[int, int]:
        """Asks for the gateways that are due. Returns the known MAC addresses, by class."""
        found = (await self.command(f"gateways {generation} {chain}"))["found"]
        return {item["class"]: int(item["mac"].replace(":", ""), 16) for item in found}

    async def probe_gateways(
        self, generation: int, chain: int, addresses: Sequence[int]
    ) -> list[dict[str, Any]]:
        """Probes gateways by ARP, once a second at most. Returns those whose shard it owns."""
        found = (await self.command(_spaced("gateways", generation, chain, *addresses)))["found"]
        return [item for item in found if "address" in item]  # An earlier release lists classes.

    async def step(self, device: int, count: int) -> RewriterState:
        return await self.command(f"step {device} {count}")

    async def command(self, line: str, body: bytes = b"") -> RewriterState:
        try:
            async with self._lock, asyncio.timeout(TIMEOUT_S):
                self._writer.write(struct.pack("<II", len(line), len(body)) + line.encode() + body)
                answer = json.loads(await self._reader.readuntil())
                attached = await self._reader.readexactly(answer.get("attached", 0))
        except asyncio.CancelledError:
            self.close()  # Or the next command would get this one's answer.
            raise
        except (OSError, ValueError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            self.close()
            raise ChainfoldError(
                None, f"{self.name} does not answer", "check that it is running"
            ) from None
        if "error" in answer:
            cause = f"{self.name} refused '{line.split()[0]}': {answer['error']}"
            raise ChainfoldError(None, cause, "it goes on as it was")
        if answer.pop("protocol", None) != PROTOCOL:
            raise ChainfoldError(
                None, f"{self.name} speaks another protocol", "use one version for both"
            )
        state: RewriterState = answer
        self.last = {**state, "attached": b"", "found": []}
        return {**state, "attached": attached}


def _spaced(*words: object) -> str:
    return " ".join(map(str, words))


def _port_map(ports: Ports) -> bytes:
    found = bytearray([_PORT_GONE] * _SLOTS)
    for old, (slot, rewired) in ports.items():
        found[old] = slot + _REWIRED if rewired else slot
    return bytes(found)
