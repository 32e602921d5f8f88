"""Reads the logs of carrier NATs. docs/nat-logs.md describes them."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from ipaddress import IPv4Address, IPv4Network
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import msgspec

from chainfold.common.errors import ChainfoldError, Place
from chainfold.controller.natlog.clock_steps import (
    Jump,
    Mark,
    is_beat,
    jump_between,
    jumps_among,
    seconds,
)
from chainfold.controller.natlog.files import blaming, chunks, find_logs
from chainfold.synthesizer.ir.plan import SHARDS
from chainfold.synthesizer.model.carrier_nat import TUNNEL_PROTOCOLS, Division, PoolLayout, ShardMap

FORMAT = 1
PROTOCOLS = {"tcp": 6, "udp": 17, "icmp": 1} | TUNNEL_PROTOCOLS
_MARK = re.compile(rb'","event":"(?:alive|stop)"}\n')
T = TypeVar("T")
Protocol = Literal["tcp", "udp", "icmp", "gre", "esp", "any"]


class _Addresses(msgspec.Struct):
    subscriber: str
    public: str

    def __post_init__(self) -> None:
        for text in self.subscriber, self.public:
            IPv4Address(text)


class Static(_Addresses):
    """A forward, or with ports of 0 a one-to-one mapping."""

    protocol: Protocol
    inside_port: int
    port: int


class LogEntry(_Addresses):
    """The start of a mapping, a block or a tunnel or, if it has `since`, its end."""

    time: str
    nat: int
    protocol: Protocol | None = None  # A mapping has this and the next two.
    inside_port: int | None = None
    port: int | None = None
    first_port: int | None = None  # A block has this and the next.
    last_port: int | None = None
    remote: str | None = None  # A tunnel has this and a protocol.
    since: str | None = None
    stepped: int | None = None
    since_stepped: int | None = None

    @staticmethod
    def of(line: bytes) -> "LogEntry":
        return msgspec.json.decode(line, type=LogEntry)

    @property
    def kind(self) -> str:
        if self.remote is not None:
            return "tunnel"
        return "mapping" if self.first_port is None else "block"

    def __post_init__(self) -> None:
        super().__post_init__()
        mapping = self.protocol, self.inside_port, self.port
        if self.remote is not None and self.protocol in TUNNEL_PROTOCOLS:
            IPv4Address(self.remote)
        elif None in (mapping if self.first_port is None else [self.last_port]):
            raise ValueError("it is neither a mapping nor a block")
        for text in self.time, self.time if self.since is None else self.since:
            seconds(text)


class Nat(msgspec.Struct, dict=True):
    """One carrier NAT in a `settings` line."""

    nat: int  # The number by which entries name it.
    ports: tuple[int, int]
    block: int
    range: int
    ranges: int
    skipped: int
    hosts: int
    rest: int  # The hold-down of a freed port, in seconds.
    groups: int
    cuts: tuple[int, ...]
    subscribers: tuple[IPv4Network, ...]
    pool: tuple[IPv4Network, ...]
    static: list[Static]
    deal: dict[str, tuple[int, ...]] | None = None
    chain: str = ""  # Its chain's name on a rack.

    @cached_property
    def layout(self) -> PoolLayout:
        ranges = self.block, self.range, self.ranges, self.skipped, self.hosts
        deal = None if self.deal is None else ShardMap(**self.deal)
        division = Division(self.groups, len(self.cuts) - 1, *self.ports, *ranges, self.cuts, deal)
        return PoolLayout(self.subscribers, self.pool, division)

    def __post_init__(self) -> None:
        division = self.layout.division
        if deal := division.deal:
            sizes = len(deal.turns), len(deal.groups), len(deal.lanes)
            if sizes != (len(self.pool), division.groups, division.lanes):
                raise ValueError("the shard map does not fit the pool")
        if not 0 < division.shards <= SHARDS:
            raise ValueError("there are too many shards")


def typed(given: object, kind: type[T]) -> T:
    """Checks parsed JSON against a type. Prefixes and paths are made from their text."""
    return msgspec.convert(given, kind, str_keys=True, dec_hook=lambda made, text: made(text))


@dataclass(frozen=True)
class Part:
    """One file. Times are Unix seconds, as they were written."""

    path: Path
    run: str
    number: int
    size: int  # Up to any stretch that a crash or a failing disk left blank.
    after: int  # The size that the file before it had.
    start: float
    marked: float  # The time of its last mark.
    shards: int  # A bit for each shard that its rewriter owned.
    nats: dict[int, Nat]
    epoch: int  # On a rack it rises with each failover. Elsewhere it is 0.
    stepped: float | None  # The sum of the clock's steps in this run. None if it does not log them.
    jumps: tuple[Jump, ...]  # Among its marks, and from the last mark of the file before.
    beats: bool  # Whether its last two marks are a second apart.
    boot: str  # Names one boot of one server. Empty if the log does not.
    uptime: float  # Seconds from that boot to `start`.

    def leads_to(self, later: "Part") -> bool:
        """Whether `later` is the next file, with nothing missing between the two."""
        return (later.number, later.after) == (self.number + 1, self.size)


class Run(NamedTuple):
    """The files of one process that are still there, in order."""

    parts: list[Part]


def lines_with(part: Part, pattern: re.Pattern[bytes]) -> Iterator[tuple[int, bytes]]:
    """The lines that match, each with its offset. Call it within `blaming`."""
    for offset, data in chunks(part.path):
        if offset >= part.size:  # The file has grown since it was first read.
            return
        for found in pattern.finditer(data, 0, part.size - offset):
            start = data.rfind(b"\n", 0, found.start()) + 1
            yield offset + start, data[start : data.index(b"\n", found.start())]


def _marks(offset: int, data: bytes) -> Iterator[Mark]:
    for found in _MARK.finditer(data):
        start = data.rfind(b"\n", 0, found.start()) + 1
        yield Mark(offset + start, seconds(data[start + len('{"time":"') : found.start()].decode()))


def _part(path: Path) -> Part | None:
    """None for a file that a crash left before its settings were whole. It holds nothing."""
    with blaming(path):
        pieces, head = chunks(path), b""
        while head.count(b"\n") < 2 and (piece := next(pieces, None)):
            head += piece[1]
        first_lines = head.split(b"\n", 2)[:-1]
        if first_lines and json.loads(first_lines[0])["format"] != FORMAT:
            raise ChainfoldError(
                Place(str(path)), f"its format is not {FORMAT}", "use a newer chainfold"
            )
        if len(first_lines) < 2:
            return None
        header, settings = map(json.loads, first_lines)
        marks, size = [Mark(0, seconds(header["time"]))], 0
        for offset, data in chain([(0, head)], pieces):
            marks += _marks(offset, data)
            size = offset + len(data)
        stepped = header["stepped"] / 1000 if "stepped" in header else None
        return Part(
            path,
            str(header["run"]),
            int(header["part"]),
            size,
            int(header["after"]),
            marks[0].time,
            marks[-1].time,
            int(settings["shards"], 16),
            {nat.nat: nat for nat in typed(settings["nats"], list[Nat])},
            int(settings.get("epoch", 0)),
            stepped,
            tuple(jumps_among(path, marks, steps_are_logged=stepped is not None)),
            len(marks) > 1 and is_beat(marks[-2].time, marks[-1].time),
            str(header.get("boot", "")),
            header.get("uptime", 0) / 1000,
        )


def _joined(parts: list[Part]) -> Run:
    """Makes a run of its files, and adds the clock's jumps that fall between two of them."""
    joined = parts[:1]
    for earlier, part in pairwise(parts):
        jump = None
        if part.stepped is None:
            beats = earlier.beats and earlier.leads_to(part)
            with blaming(part.path):
                jump = jump_between(part.path, Mark(0, earlier.marked), Mark(0, part.start), beats)
        joined.append(replace(part, jumps=(jump, *part.jumps)) if jump else part)
    return Run(joined)


def grouped(found: Iterable[Part]) -> list[Run]:
    """Groups files into runs. Of several copies of one file, compressed or not, the longest is used."""
    parts = {(part.run, part.number): part for part in sorted(found, key=lambda part: part.size)}
    ordered = (parts[key] for key in sorted(parts))
    return [Run(list(own)) for _, own in groupby(ordered, key=lambda part: part.run)]


def runs_of(files: Sequence[Path]) -> list[Run]:
    return [_joined(run.parts) for run in grouped(filter(None, map(_part, files)))]


def read_runs(folders: Sequence[Path]) -> list[Run]:
    """Folders are searched to any depth, so each server's files may have one of their own."""
    return runs_of(find_logs(folders).files)
