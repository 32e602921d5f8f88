"""The carrier NAT's experiments: known flows, a rush of subscribers, and memory under churn."""

import json
import random
import re
from pathlib import Path

from benchmarks import traffic
from benchmarks.checking import check
from benchmarks.contenders import UNTIL_DONE, Contender, Request
from benchmarks.experiments import Laboratory, Row, open_flows, regrouped, take_turns
from benchmarks.tagging import shard_of, tagged_frames
from benchmarks.workloads import Workload
from chainfold.controller.rewriter.client import TICKS_PER_SECOND

SUBSCRIBERS, FLOWS_EACH = 40_000, 4
CHURNED = 10_000_000
_PAST_EVERY_TIMER_S = 1000
_FIRST_SUBSCRIBER = 0x64400002
_NATS = {
    "napt": {"napt": {"address": "203.0.113.1"}},
    "carrier": {"carrier_nat": {"subscribers": "10.0.0.0/16", "pool": "203.0.113.1"}},
}
_RULES = ["deny tcp any any eq smtp", "permit ip any any"]
_INTERFACES = {
    "inside": {"address": "10.0.0.1/16"},
    "outside": {"address": "192.0.2.2/30", "neighbours": {"192.0.2.1": "02:00:00:00:00:09"}},
}
_BEFORE: dict[str, dict[str, object]] = {
    "alone": {},
    "edge": {
        "fw": {"firewall": {"outbound": {"rules": _RULES}}},
        "rt": {"router": {"interfaces": _INTERFACES, "routes": ["default 192.0.2.1"]}},
    },
}


def _workload(folder: Path, name: str, functions: object, frames: list[bytes]) -> Workload:
    (folder / f"{name}.yaml").write_text(json.dumps({"functions": functions}))
    return Workload(name, folder / f"{name}.yaml", frames)


async def known_flows(lab: Laboratory) -> dict[str, Row]:
    """Both NATs in one contest: alone, and behind a firewall and a router."""
    frames = traffic.outbound()
    entrants: dict[str, tuple[Contender, Request]] = {}
    async with lab.arena() as arena:
        for setting, before in _BEFORE.items():
            for kind, nat in _NATS.items():
                workload = _workload(lab.folder, setting + kind, before | {"nat": nat}, frames)
                queue = traffic.repeated(await tagged_frames(workload, lab.folder), len(frames))
                for mode, contender in (
                    ("software", await arena.chainfold(workload)),
                    ("tagged", await arena.chainfold(workload, queues=[queue], tagged=True)),
                ):
                    await contender.run(Request(UNTIL_DONE, len(frames)))
                    lab.checked += await check(kind, contender, workload.chain, Request())
                    entrants[f"{setting},{mode} {kind}"] = contender, Request()
        return regrouped(await take_turns(entrants))


def _crowd(folder: Path, **settings: int) -> Workload:
    rng = random.Random(1)
    frames = [
        traffic.frame_of(
            traffic.Header(
                _FIRST_SUBSCRIBER + n,
                rng.randrange(32 << 24, 64 << 24),
                rng.randrange(2048, 65536),
                443,
                rng.choice((traffic.TCP, traffic.UDP)),
            )
        )
        for n in rng.sample(range(4 * SUBSCRIBERS), SUBSCRIBERS)
    ]
    nat = {"subscribers": "100.64.0.0/10", "pool": "198.18.0.0/22", **settings}
    return _workload(folder, "crowd", {"nat": {"carrier_nat": nat}}, frames)


async def rush(lab: Laboratory) -> dict[str, Row]:
    """Every subscriber opens its first flows at once, on two cores that the log's thread shares."""
    rows = {}
    for name, settings in ("Single ports", {}), ("Blocks of 256", {"block": 256}):
        workload = _crowd(lab.folder, **settings)
        tagged = await tagged_frames(workload, lab.folder)
        halves = [[f for f in tagged if shard_of(f) % 2 == core] for core in range(2)]
        queues = [traffic.repeated(half, max(map(len, halves))) for half in halves]
        async with lab.arena() as arena:
            ours = await arena.chainfold(workload, queues=queues, tagged=True)
            size = len(queues[0])
            runs = await ours.run(Request(UNTIL_DONE, size * FLOWS_EACH, 0, FLOWS_EACH, size))
            assert ours.rewriter
            cores = (await ours.rewriter.state())["cores"]
        mappings = [core["mappings"] for core in cores]
        seconds = max(run.nanoseconds for run in runs) / 1e9
        rows[name] = {
            "mappings": sum(mappings),
            "refused": sum(sum(c["drops"].values()) - c["drops"]["no_program"] for c in cores),
            "milliseconds": 1000 * seconds,
            "millions a second": sum(mappings) / seconds / 1e6,
            "busier core's share": max(mappings) / sum(mappings),
        }
    return rows


async def churn(lab: Laboratory) -> dict[str, Row]:
    """Rounds of new flows. Between them the clock jumps, so that all expire and finish resting."""
    workload = _crowd(lab.folder)
    rounds = -(-CHURNED // (SUBSCRIBERS * FLOWS_EACH))
    rows = {}
    async with lab.arena() as arena:
        ours = await arena.chainfold(workload, "--manual-clock")
        assert ours.rewriter
        for turn in range(1, rounds + 1):
            await open_flows(ours, SUBSCRIBERS, turn * FLOWS_EACH, FLOWS_EACH)
            for step in 2 * turn - 1, 2 * turn:
                await ours.rewriter.set_clock(step * _PAST_EVERY_TIMER_S * TICKS_PER_SECOND)
            for log in lab.folder.glob("*/logs/*"):
                log.unlink()
            if turn in (rounds // 10, rounds // 2, rounds):
                rows[str(await ours.counter("created"))] = {
                    "expired": await ours.counter("expired"),
                    "records": await ours.counter("records"),
                    "megabytes": _resident_megabytes(ours.pid),
                }
    return rows


def _resident_megabytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return sum(map(int, re.findall(r"VmRSS:\s*(\d+)", status))) / 1024
