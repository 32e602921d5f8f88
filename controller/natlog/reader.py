"""Reads the logs of carrier NATs. docs/nat-logs.md describes them."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from ipaddress import IPv4Address, IPv4Network
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from chainfold.common.errors import ChainfoldError, Place
from chainfold.controller.natlog.clock_steps import Jump, Mark, is_beat, jump_between, jumps_among
from chainfold.controller.natlog.clock_steps import seconds as seconds
from chainfold.controller.natlog.files import blaming, chunks, find_logs
from chainfold.synthesizer.ir.plan import SHARDS
from chainfold.synthesizer.model.carrier_nat import Division, PoolLayout, ShardMap

FORMAT = 1
PROTOCOLS = {"tcp": 6, "udp": 17, "icmp": 1}
_MARK = re.compile(rb'","event":"(?:alive|stop)"}\n')
Entry = dict[str, Any]


class Nat(NamedTuple):
    name: str
    layout: PoolLayout
    rest: int
    static: list[dict[str, Any]]
    chain: str  # Its name on a rack, or empty.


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
    shards: int  # A bit for each that its rewriter owned.
    settings: dict[str, Any]  # That line, as it stands.
    nats: dict[int, Nat]
    epoch: int  # On a rack it rises with each failover. Elsewhere it is 0.
    stepped: float | None  # The sum of the clock's steps in this run. None if it does not log them.
    jumps: tuple[Jump, ...]  # Among its marks, and from the last mark of the file before.
    beats: bool  # Whether its last two marks are a second apart.
    boot: str  # Names one boot of one server. Empty if the log does not.
    uptime: float  # Seconds from that boot to `start`.

    def leads_to(self, later: "Part") -> bool:
        """Whether nothing is missing between the two."""
        return (later.number, later.after) == (self.number + 1, self.size)


class Run(NamedTuple):
    """The files of one process that are still there, in order."""

    parts: list[Part]


def lines_with(part: Part, pattern: re.Pattern[bytes]) -> Iterator[tuple[int, bytes]]:
    """The lines that match, each with its offset. Call it within `blaming`."""
    for offset, data in chunks(part.path):
        if offset >= part.size:  # It has grown since it was first read.
            return
        for found in pattern.finditer(data, 0, part.size - offset):
            start = data.rfind(b"\n", 0, found.start()) + 1
            yield offset + start, data[start : data.index(b"\n", found.start())]


def entry_of(line: bytes) -> Entry:
    """An allocation or its end, checked. Call it within `blaming`."""
    return _checked(json.loads(line), timed=True)


def entries_with(part: Part, pattern: bytes) -> list[Entry]:
    """The allocations and their ends that match."""
    with blaming(part.path):
        return [entry_of(line) for _, line in lines_with(part, re.compile(pattern))]


def _checked(entry: dict[str, Any], timed: bool = False) -> dict[str, Any]:
    """Raises unless it has all that readers use."""
    is_block = timed and "first_port" in entry
    for key in ("first_port", "last_port") if is_block else ("port", "inside_port"):
        range(entry[key])
    if not is_block and entry["protocol"] not in (*PROTOCOLS, "any"):
        raise ValueError
    for key in "subscriber", "public":
        IPv4Address(entry[key])
    if timed:
        for key in "nat", *entry.keys() & {"stepped", "since_stepped"}:
            range(entry[key])
        for text in entry["time"], entry.get("since", entry["time"]):
            seconds(text)
    return entry


def _nat(given: dict[str, Any]) -> Nat:
    numbers = {
        key: int(given[key]) for key in ("groups", "block", "range", "ranges", "skipped", "hosts")
    }
    low, high = map(int, given["ports"])
    cuts = tuple(map(int, given["cuts"]))
    division = Division(lanes=len(cuts) - 1, low=low, high=high, cuts=cuts, deal=None, **numbers)
    subscribers, pool = (tuple(map(IPv4Network, given[key])) for key in ("subscribers", "pool"))
    if "deal" in given:
        deal = ShardMap(**{key: tuple(map(int, own)) for key, own in given["deal"].items()})
        sizes = len(deal.turns), len(deal.groups), len(deal.lanes)
        if sizes != (len(pool), division.groups, division.lanes):
            raise ValueError
        division = division._replace(deal=deal)
    if not 0 < division.shards <= SHARDS:
        raise ValueError
    static = [*map(_checked, given["static"])]
    layout = PoolLayout(subscribers, pool, division)
    return Nat(given["name"], layout, int(given["rest"]), static, str(given.get("chain", "")))


def _marks(offset: int, data: bytes) -> Iterator[Mark]:
    for found in _MARK.finditer(data):
        start = data.rfind(b"\n", 0, found.start()) + 1
        yield Mark(offset + start, seconds(data[start + len('{"time":"') : found.start()].decode()))


def nats_of(settings: dict[str, Any]) -> dict[int, Nat]:
    return {int(given["nat"]): _nat(given) for given in settings["nats"]}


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
            settings,
            nats_of(settings),
            int(settings.get("epoch", 0)),
            stepped,
            tuple(jumps_among(path, marks, steps_are_logged=stepped is not None)),
            len(marks) > 1 and is_beat(marks[-2].time, marks[-1].time),
            str(header.get("boot", "")),
            header.get("uptime", 0) / 1000,
        )


def _joined(parts: list[Part]) -> Run:
    """Adds the jumps that fall between two files."""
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
    """Of several copies of one file, compressed or not, the longest is used."""
    parts = {(part.run, part.number): part for part in sorted(found, key=lambda part: part.size)}
    ordered = (parts[key] for key in sorted(parts))
    return [Run(list(own)) for _, own in groupby(ordered, key=lambda part: part.run)]


def runs_of(files: Sequence[Path]) -> list[Run]:
    return [_joined(run.parts) for run in grouped(filter(None, map(_part, files)))]


def read_runs(folders: Sequence[Path]) -> list[Run]:
    """Folders are searched to any depth, so each server's files may have one of their own."""
    return runs_of(find_logs(folders).files)
