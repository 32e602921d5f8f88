"""The client of a rewriter's control socket. docs/formats.md describes the protocol."""

import asyncio
import json
import struct
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, Self, TypedDict

from chainfold.common.errors import ChainfoldError

PROTOCOL = 1
ELSEWHERE = 255  # In place of a core: the shard is another server's.
FROZEN, ARRIVING = 64, 128  # Added to a core, while the shard moves.
TICKS_PER_SECOND = 8
TIMEOUT_S = 120
LONGEST_ANSWER = 1 << 28
HOLD_SIZE = 16  # The bytes of one run of held ports.
_FEED_SILENCE_S = 10


class Counters(TypedDict):
    """One core's."""

    received: int
    transmitted: int
    handed_in: int
    handed_out: int
    passed_on: int
    lent: int  # To workers on rings.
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
    sent: list[int]
    drops: dict[str, int]


class Device(TypedDict):
    queues: int
    steers: bool  # It puts each packet on its owner's queue, so no ring is needed.


class Log(TypedDict):
    entries: int
    waiting: int
    ipfix_unsent: int
    error: str  # Empty while it can be written.


class Resting(NamedTuple):
    """Public ports that must stay unused for so many seconds."""

    address: int
    protocol: int
    first: int
    last: int
    seconds: int
    chain: str  # Its name on a rack, or empty.


class HeldFrame(NamedTuple):
    """News of the ports that a rewriter holds. Times are in its own ticks."""

    replaces: bool  # All earlier frames. Otherwise it adds to them.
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
    flows: int  # And NAT records.
    nats: list[dict[str, Any]]  # Each one's name, and its ports that are taken, by protocol.
    held: NotRequired[list[list[int]]]  # For each core: its flows, and its NAT records.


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


class Program(NamedTuple):
    """One chain's, among those of a rack."""

    chain: int
    generation: int
    mark: int  # Tells it from any other that could be in its place.
    name: str
    data: bytes
    slots: tuple[int, ...]
    capacity: int  # Of each table, on each core.
    counts_rules: bool


class State(TypedDict):
    seconds: float
    programs: list[Loaded]
    shards: list[int]
    epoch: int
    room: int  # For flows, on each core.
    attached: bytes
    cores: list[Counters]
    devices: list[Device]
    workers: list[Worker]
    log: Log | None
    found: list[dict[str, Any]]  # What the command asked for.


class Rewriter:
    """Every command returns once all cores have taken it up, with their counters."""

    def __init__(
        self, name: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.name = name
        self._reader = reader
        self._writer = writer
        self._turn = asyncio.Lock()
        self.last: State | None = None

    @classmethod
    async def connect(cls, name: str, socket: Path) -> Self:
        return cls(name, *await asyncio.open_unix_connection(socket, limit=LONGEST_ANSWER))

    def close(self) -> None:
        """A command that is under way fails at once."""
        self._writer.transport.abort()

    @property
    def is_closed(self) -> bool:
        return self._writer.is_closing()

    async def state(self) -> State:
        return await self._ask("stats")

    async def load(self, generation: int, program: bytes) -> State:
        """A program that is refused leaves the running ones as they were."""
        return await self._ask(f"load {generation}", program)

    async def stage(self, program: Program) -> State:
        """Loads it beside its chain's other generation, which stays the active one."""
        numbers = (
            program.generation,
            program.chain,
            program.mark,
            program.capacity,
            int(program.counts_rules),
        )
        command = " ".join(map(str, ["stage", *numbers, *program.slots]))
        return await self._ask(command, f"{program.name}\n".encode() + program.data)

    async def activate(self, chain: int, generation: int) -> State:
        return await self._ask(f"activate {generation} {chain}")

    async def unload(self, chain: int, generation: int) -> State:
        return await self._ask(f"unload {generation} {chain}")

    async def assign(self, cores: Sequence[int], epoch: int | None = None) -> State:
        body = b"" if epoch is None else struct.pack("<I", epoch)
        return await self._ask(" ".join(["shards", *map(str, cores)]), body)

    async def export(self, shards: Sequence[int]) -> bytes:
        mask = sum(1 << shard for shard in shards)
        return (await self._ask(f"export {mask % 2**32} {mask >> 32}"))["attached"]

    async def adopt(self, exported: bytes) -> State:
        return await self._ask("import", exported)

    async def take_charge(self, term: int) -> State:
        return await self._ask(f"term {term}")

    async def pulses(self) -> AsyncIterator[dict[str, int]]:
        """Until the connection ends. It can then be used for nothing else."""
        await self._ask("pulse")
        with suppress(OSError, ValueError):
            while line := await self._reader.readline():
                yield json.loads(line)

    async def held_ports(self) -> AsyncIterator[HeldFrame]:
        """Until the connection ends or falls silent. It can then be used for nothing else."""
        await self._ask("held")
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                async with asyncio.timeout(_FEED_SILENCE_S):
                    head = await self._reader.readexactly(16)
                replaces, now, rest, count = struct.unpack("<4I", head)
                async with asyncio.timeout(TIMEOUT_S):
                    runs = await self._reader.readexactly(count * HOLD_SIZE)
                yield HeldFrame(bool(replaces), now, rest, runs)

    async def hold(self, now: int, rest: int, runs: bytes) -> State:
        """Has it rest another rewriter's ports, in the shards that it has or gains."""
        return await self._ask(f"hold {now % 2**32} {rest}", runs)

    async def hits(self, chain: int, generation: int) -> list[dict[str, Any]]:
        return (await self._ask(f"hits {generation} {chain}"))["found"]

    async def capture(self, address: int, frames: int) -> list[dict[str, Any]]:
        """Returns what the last capture saw, and starts another unless `frames` is 0."""
        return (await self._ask(f"capture {address} {frames}"))["found"]

    async def set_clock(self, ticks: int) -> State:
        return await self._ask(
            f"clock {ticks % 2**32} {ticks >> 32}" if ticks >> 32 else f"clock {ticks}"
        )

    async def rest(
        self, ports: Sequence[Resting], programs: Sequence[Program] = (), at_once: bool = False
    ) -> State:
        """An earlier release waits for the next `load` or `assign`, unless it is `at_once`.

        A port rests in its own chain if that is among `programs`, and otherwise in all.
        """
        numbers = {program.name: program.chain for program in programs}
        runs = (struct.pack("<6I", *p[:5], numbers.get(p.chain, 2**32 - 1)) for p in ports)
        return await self._ask("rest 1" if at_once else "rest", b"".join(runs))

    async def sessions(
        self, subscriber: int, clear: bool = False, chain: int = 0
    ) -> list[dict[str, Any]]:
        """In every chain, unless one's number is given."""
        command = f"{'clear' if clear else 'sessions'} {subscriber}" + f" {chain}" * bool(chain)
        return (await self._ask(command))["found"]

    async def gateways(self, generation: int, chain: int = 0) -> dict[int, int]:
        """Asks for the gateways that are due. Returns the known MAC addresses, by class."""
        found = (await self._ask(f"gateways {generation} {chain}"))["found"]
        return {item["class"]: int(item["mac"].replace(":", ""), 16) for item in found}

    async def probe_gateways(
        self, generation: int, chain: int, addresses: Sequence[int]
    ) -> list[dict[str, Any]]:
        """Asks for these by ARP, once a second at most. Returns what it knows of those that it is home to."""
        command = " ".join(map(str, ["gateways", generation, chain, *addresses]))
        return [item for item in (await self._ask(command))["found"] if "address" in item]

    async def command(self, line: str, body: bytes = b"") -> State:
        """For the commands that other modules spell out."""
        return await self._ask(line, body)

    async def step(self, device: int, count: int) -> State:
        return await self._ask(f"step {device} {count}")

    async def _ask(self, command: str, body: bytes = b"") -> State:
        try:
            async with self._turn, asyncio.timeout(TIMEOUT_S):
                self._writer.write(
                    struct.pack("<II", len(command), len(body)) + command.encode() + body
                )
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
            cause = f"{self.name} refused '{command.split()[0]}': {answer['error']}"
            raise ChainfoldError(None, cause, "it goes on as it was")
        if answer.get("protocol") != PROTOCOL:
            raise ChainfoldError(
                None, f"{self.name} speaks another protocol", "use one version for both"
            )
        state = State(
            seconds=answer["seconds"],
            programs=answer["programs"],
            shards=answer["shards"],
            epoch=answer["epoch"],
            room=answer["room"],
            attached=b"",
            cores=answer["cores"],
            devices=answer["devices"],
            workers=answer.get("workers", []),
            log=answer["log"],
            found=[],
        )
        self.last = state
        return {**state, "attached": attached, "found": answer["found"]}
