"""The experiments. Within each, the contenders take short turns, and a figure is their median."""

import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import traffic, workloads
from benchmarks.checking import check
from benchmarks.contenders import BURST, UNTIL_DONE, Arena, Contender, Request
from benchmarks.tagging import shard_of, tagged_frames, untagged
from benchmarks.workloads import Filter, Workload
from chainfold.topologies.runtime.processes import CHAINFOLD
from chainfold.topologies.runtime.rewriters import Launch, running_rewriter

Row = dict[str, float]  # A contender's name gives its ns for each packet.

TURNS = 21
FASTCLICK_MOST_FLOWS = 1_000_000
NEW_FLOWS, NEW_FLOW_TURNS = 150_000, 5  # In each turn.
EXPIRING, EXPIRY_S = 1_000_000, 4
# A child's peak memory counts its parent's, so the command is run by a small one.
_PEAK = (
    "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], capture_output=True, check=True);"
    "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
)


async def take_turns(entrants: Mapping[str, tuple[Contender, Request]]) -> Row:
    costs: dict[str, list[float]] = {name: [] for name in entrants}
    for _ in range(1 + TURNS):
        for name, (contender, request) in entrants.items():
            costs[name].append(await contender.cost(request))
    return {name: statistics.median(found[1:]) for name, found in costs.items()}


async def open_flows(contender: Contender, frames: int, first: int, variants: int) -> float:
    """Send each variant of each frame once. Returns the ns for each."""
    return await contender.cost(Request(UNTIL_DONE, frames * variants, first, variants, frames))


def regrouped(row: Row) -> dict[str, Row]:
    """Turns costs labelled "ROW NAME" into rows."""
    rows: dict[str, Row] = {}
    for label, cost in row.items():
        first, name = label.split()
        rows.setdefault(first, {})[name] = cost
    return rows


def percentiles(times: Sequence[int]) -> Row:
    ordered = sorted(times) or [0]
    return {f"p{p:g}": ordered[int(len(ordered) * p / 100)] for p in (50, 99, 99.9)}


def whole_bursts(frames: list[bytes]) -> list[bytes]:
    return frames[: len(frames) // BURST * BURST]


@dataclass
class Laboratory:
    tools: Path
    folder: Path
    has_fastclick: bool = shutil.which("click") is not None
    has_vpp: bool = shutil.which("vpp") is not None
    hugepages: bool = False
    checked: int = 0  # Packets whose fate was compared with the interpreter's.

    def arena(self, burst: int = BURST) -> Arena:
        return Arena(self.tools, self.folder, burst, self.hugepages)

    async def _rivals(self, arena: Arena, workload: Workload) -> dict[str, Contender]:
        rivals = {"chainfold": await arena.chainfold(workload)}
        if self.has_fastclick:
            rivals["FastClick"] = await arena.fastclick(workload)
        return rivals

    async def _check(
        self, rivals: Mapping[str, Contender], workload: Workload, request: Request
    ) -> None:
        for name, contender in rivals.items():
            self.checked += await check(name, contender, workload.chain, request)

    async def compare(self, workload: Workload, burst: int = BURST) -> Row:
        """Cost and latency on known flows."""
        tagged = await tagged_frames(workload, self.folder)
        async with self.arena(burst) as arena:
            rivals = await self._rivals(arena, workload)
            floors = {"floor": await arena.floor(workload.frames)}
            if tagged:
                queue = traffic.repeated(tagged, len(workload.frames))
                rivals["tagged"] = await arena.chainfold(workload, queues=[queue], tagged=True)
                floors["tagged floor"] = await arena.floor(queue)
                floors["tagged relay"] = await arena.relay([queue], 1)
            everyone = floors | rivals
            for contender in rivals.values():
                await contender.run(Request(UNTIL_DONE, len(workload.frames)))
            row = await take_turns({name: (c, Request()) for name, c in everyone.items()})
            row |= await self._latencies(rivals, Request())
            await self._check(rivals, workload, Request())
        return row

    async def lengths(self, chains: list[Workload]) -> dict[str, Row]:
        """Chains of 1, 2, 3... functions, all in one contest so that their costs can be compared."""
        entrants: dict[str, tuple[Contender, Request]] = {}
        rows = {}
        async with self.arena() as arena:
            for length, workload in enumerate(chains, 1):
                rivals = await self._rivals(arena, workload)
                for contender in rivals.values():
                    await contender.run(Request(UNTIL_DONE, len(workload.frames)))
                rows[str(length)] = await self._latencies(rivals, Request())
                await self._check(rivals, workload, Request())
                rivals["floor"] = (
                    entrants["1 floor"][0] if entrants else await arena.floor(workload.frames)
                )
                entrants |= {f"{length} {name}": (c, Request()) for name, c in rivals.items()}
            costs = regrouped(await take_turns(entrants))
        return {length: row | costs[length] for length, row in rows.items()}

    async def _latencies(self, rivals: Mapping[str, Contender], request: Request) -> Row:
        row: Row = {}
        for name, contender in rivals.items():
            (run,) = await contender.run(request._replace(timed=True))
            row |= {f"{name} latency {p}": t for p, t in percentiles(run.latencies).items()}
        return row

    async def new_flows(self, workload: Workload) -> Row:
        """Only frames that reach state, each with a source port that it has not had before."""
        stateful = list(map(untagged, await tagged_frames(workload, self.folder)))
        if not stateful:
            return {}
        each = NEW_FLOWS // len(whole_bursts(traffic.variable(stateful, 1024))) + 1
        known = Request(variants=max(1, round(each * traffic.FLOWS / NEW_FLOWS)))
        frames = whole_bursts(traffic.variable(stateful, each * (NEW_FLOW_TURNS + 1)))
        workload = workload.with_frames(frames)
        async with self.arena() as arena:
            rivals = await self._rivals(arena, workload)
            ours = rivals["chainfold"]
            await open_flows(ours, len(frames), 0, known.variants)
            row = await take_turns({"known": (ours, known)})
            before = [await ours.counter(name) for name in ("created", "received")]
            costs: dict[str, list[float]] = {name: [] for name in rivals}
            for turn in range(1, NEW_FLOW_TURNS + 1):
                for name, contender in rivals.items():
                    costs[name].append(await open_flows(contender, len(frames), turn * each, each))
            after = [await ours.counter(name) for name in ("created", "received")]
            await self._check(rivals, workload, known)
        row["share that opened a flow"] = (after[0] - before[0]) / (after[1] - before[1])
        return row | {name: statistics.median(found) for name, found in costs.items()}

    async def flow_counts(self, counts: list[int]) -> dict[int, Row]:
        """One NAPT. Every packet picks one of the flows at random."""
        workload = workloads.napts(self.folder, 1)
        entrants: dict[str, tuple[Contender, Request]] = {}
        rows: dict[int, Row] = {}
        async with self.arena() as arena:
            for count in counts:
                frames = whole_bursts(traffic.outbound(count=min(count, traffic.FLOWS)))
                variants, looped = round(count / len(frames)), workload.with_frames(frames)
                room = max(1 << 20, len(frames) * variants)
                rivals = {"chainfold": await arena.chainfold(looped, "--flows", str(room))}
                if self.has_fastclick and count <= FASTCLICK_MOST_FLOWS:
                    rivals["FastClick"] = await arena.fastclick(looped)
                for name, contender in rivals.items():
                    await open_flows(contender, len(frames), 0, variants)
                    entrants[f"{count} {name}"] = contender, Request(variants=variants)
                rows[count] = await self._latencies(rivals, Request(variants=variants))
                rows[count]["flows"] = await rivals["chainfold"].counter("flows")
                rows[count]["table bytes"] = await rivals["chainfold"].counter("table_bytes")
                await self._check(rivals, looped, Request(variants=variants))
            costs = regrouped(await take_turns(entrants))
        return {count: row | costs[str(count)] for count, row in rows.items()}

    async def expiry(self) -> dict[str, Row]:
        """The whole loop's time for a burst, on 17,000 busy flows beside a million idle ones."""
        timeouts = f", TCP_NODATA_TIMEOUT {EXPIRY_S}, UDP_TIMEOUT {EXPIRY_S}"
        frames = whole_bursts(traffic.outbound())
        workload = workloads.napts(self.folder, 1, timeouts).with_frames(frames)
        # Many short runs, so that those in which flows expire can be told from the others.
        times: dict[str, list[int]] = {"quiet": [], "expiring": []}
        async with self.arena() as arena:
            ours = await arena.chainfold(workload)
            await open_flows(ours, len(frames), 0, EXPIRING // len(frames) + 2)
            expired, deadline = 0, time.monotonic() + 5 * EXPIRY_S
            while expired < EXPIRING and time.monotonic() < deadline:
                (run,) = await ours.run(Request(20_000_000, timed=True))
                before, expired = expired, await ours.counter("expired")
                times["expiring" if expired > before else "quiet"] += run.burst_times
        rows = {name: percentiles(found) for name, found in times.items()}
        return rows | {"expiring": rows["expiring"] | {"expired": expired}}

    async def two_cores(self, workload: Workload) -> dict[str, Row]:
        """Each core's queue holds the frames of its own shards, as a NIC would deliver them.

        Two separate rewriters, each with one of the queues, show what the machine itself allows.
        A relay shows what the devices lose when two cores share them.
        """
        tagged = await tagged_frames(workload, self.folder)
        halves = [[f for f in tagged if shard_of(f) % 2 == core] for core in range(2)]
        entrants: dict[str, Contender] = {}
        controls = {}
        async with self.arena() as arena:
            for mode, form in (("software", untagged), ("tagged", bytes)):
                queues = [traffic.repeated([*map(form, half)], len(tagged)) for half in halves]
                for cores in (1, 2):
                    entrants[f"{mode} {cores}"] = await arena.chainfold(
                        workload, queues=queues[:cores], tagged=mode == "tagged"
                    )
                    devices = 1 if mode == "tagged" else 2
                    controls[f"{mode} relay{cores}"] = await arena.relay(queues[:cores], devices)
                other = await arena.chainfold(
                    workload, queues=queues[1:], tagged=mode == "tagged", first_core=1
                )
                controls[f"{mode} separate"] = entrants[f"{mode} 1"].beside(other)
            everyone = entrants | controls
            row = await take_turns({name: (c, Request()) for name, c in everyone.items()})
            await self._check(entrants, workload, Request())
        return regrouped(row)

    async def stateless(self, name: str, filters: list[Filter], frames: list[bytes]) -> Row:
        workload = workloads.sorter(self.folder, name, filters, frames)
        async with self.arena() as arena:
            ours = await arena.chainfold(workload)
            everyone = {
                "floor": await arena.floor(frames),
                "rte_acl": await arena.floor(frames, filters),
                "chainfold": ours,
            }
            row = await take_turns({name: (c, Request()) for name, c in everyone.items()})
            await self._check({"chainfold": ours}, workload, Request())
        return row

    async def compiling(self, rules: int) -> Row:
        """The command as users run it, then the rewriter's time to take up its program."""
        output = self.folder / "compiled"
        command = [*CHAINFOLD, "compile", "--target", "ovs"]
        command += [str(workloads.edge(self.folder, rules).path), "-o", str(output)]
        start = time.monotonic()
        peak = subprocess.check_output([sys.executable, "-c", _PEAK, *command])
        row = {"seconds": time.monotonic() - start, "megabytes": int(peak) / 1024}
        launch = Launch(["net_null0,no-rx=1"], ["--sleep"])
        async with running_rewriter("the rewriter", output, launch) as rewriter:
            await rewriter.state()
            start = time.monotonic()
            await rewriter.load(0, (output / "rewriter.program").read_bytes())
            return row | {"load seconds": time.monotonic() - start}
