"""Runs the experiments, and writes results.json, results.md and the plots."""

import argparse
import asyncio
import json
import os
import platform
import random
import re
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from benchmarks import (
    carrier,
    hugepages,
    plots,
    refusals,
    stateful,
    tables,
    traffic,
    versus,
    workloads,
)
from benchmarks.experiments import Laboratory
from benchmarks.workloads import Workload
from chainfold.common.errors import ChainfoldError
from chainfold.common.paths import scratch_folder

FORMAT = 2
HUGE_MEGABYTES = 6144
LENGTHS = range(1, 11)
RULES = (10, 100, 1000, 10_000)
FLOWS = [1000, 17_000, 100_000, 1_000_000, 10_000_000]
SIZES = (64, 128, 256, 512, 1024, 1518)  # With the frame check sequence.
BURSTS = (1, 4, 8, 16, 32, 64)
COMPILED_RULES = (1000, 10_000, 100_000)
SWEPT_RULES = 250  # While the frame or burst size varies.

_Part = Callable[[], Awaitable[object]]


def _chains(folder: Path, corpus: Path | None) -> list[Workload]:
    if corpus is None:
        lines = [make(folder, n) for make in (workloads.routers, workloads.napts) for n in (1, 10)]
        return [*lines, *(workloads.edge(folder, rules) for rules in (250, 1000, 10_000))]
    return [
        workloads.from_corpus(corpus, "routers_10", "One router", "nf1.click"),
        workloads.from_corpus(corpus, "routers_10"),
        workloads.from_corpus(corpus, "napts_8", "One NAPT", "nf1.click"),
        *(
            workloads.from_corpus(corpus, name)
            for name in ("napts_8", "napt_fw_lb", "acl_251", "acl_713", "acl_8550")
        ),
    ]


def _parts(lab: Laboratory, corpus: Path | None) -> dict[str, _Part]:
    folder = lab.folder
    chains = _chains(folder, corpus)

    async def known() -> object:
        return {chain.name: await lab.compare(chain) for chain in chains}

    async def new() -> object:
        return {chain.name: row for chain in chains if (row := await lab.new_flows(chain))}

    async def stateless() -> object:
        if corpus:
            sets = {name: workloads.classbench(corpus, name) for name in ("acl1_10K", "fw1_10K")}
        else:
            filters, rng = workloads.random_filters(10_000), random.Random(1)
            frames = [
                traffic.frame_of(rule.example(rng)) for rule in rng.choices(filters, k=90_000)
            ]
            sets = {"filters-10000": (filters, frames)}
        return {name: await lab.stateless(name, *found) for name, found in sets.items()}

    async def cores() -> object:
        enough = len(os.sched_getaffinity(0)) > 1
        return await lab.two_cores(workloads.napts(folder, 1)) if enough else {}

    def sweep(values: Any, measure: Callable[[int], Awaitable[object]]) -> _Part:
        async def part() -> object:
            return {value: await measure(value) for value in values}

        return part

    return {
        "edges": lambda: versus.every_edge(lab),
        "opening": lambda: versus.new_flows(lab),
        "firewall": lambda: stateful.every_edge(lab),
        "flood": lambda: stateful.flood(lab),
        "chains": known,
        "new_flows": new,
        "stateless": stateless,
        "flows": lambda: lab.flow_counts(FLOWS),
        "expiry": lab.expiry,
        "refusals": lambda: refusals.refusals(folder),
        "cores": cores,
        "carrier": lambda: carrier.known_flows(lab),
        "rush": lambda: carrier.rush(lab),
        "churn": lambda: carrier.churn(lab),
        "routers": lambda: lab.lengths([workloads.routers(folder, n) for n in LENGTHS]),
        "napts": lambda: lab.lengths([workloads.napts(folder, n) for n in LENGTHS]),
        "rules": sweep(RULES, lambda n: lab.compare(workloads.edge(folder, n))),
        "sizes": sweep(SIZES, lambda n: lab.compare(workloads.edge(folder, SWEPT_RULES, n - 4))),
        "bursts": sweep(BURSTS, lambda n: lab.compare(workloads.edge(folder, SWEPT_RULES), n)),
        "compile": sweep(COMPILED_RULES, lab.compiling),
    }


def _processor() -> str:
    found = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else platform.machine()


async def _run(tools: Path, folder: Path, wanted: list[str]) -> dict[str, Any]:
    lab = Laboratory(tools, folder, hugepages=True)
    corpus = Path(name).resolve() if (name := os.environ.get("CHAINFOLD_CORPUS")) else None
    if not lab.has_fastclick:
        print("FastClick's click is not on PATH, so it is left out", file=sys.stderr)
    if not lab.has_vpp:
        print("vpp is not on PATH, so VPP is left out", file=sys.stderr)
    if not corpus:
        print("CHAINFOLD_CORPUS is not set, so every chain is generated", file=sys.stderr)
    parts = _parts(lab, corpus)
    if unknown := set(wanted) - parts.keys():
        raise ChainfoldError(None, f"there is no part '{min(unknown)}'", f"name {', '.join(parts)}")
    results: dict[str, Any] = {"format": FORMAT, "processor": _processor()}
    for name in wanted or parts:
        start = time.monotonic()
        results[name] = await parts[name]()
        print(f"{name}: {time.monotonic() - start:.0f} s", file=sys.stderr)
    return results | {"packets checked": lab.checked}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help="default: all")
    parser.add_argument("--tools", type=Path, required=True, help="holds libtap.so and yardstick")
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    try:
        with hugepages.reserved(HUGE_MEGABYTES), scratch_folder() as folder:
            results = asyncio.run(_run(arguments.tools.resolve(), folder, arguments.parts))
    except ChainfoldError as error:
        print(f"benchmarks: {error}", file=sys.stderr)
        return 2
    text = json.dumps(results, indent=1)
    arguments.output.mkdir(parents=True, exist_ok=True)
    (arguments.output / "results.json").write_text(text + "\n")
    results = json.loads(text)
    (arguments.output / "results.md").write_text(markdown := tables.as_markdown(results))
    plots.draw(results, arguments.output)
    print(markdown)
    return 0


if __name__ == "__main__":
    sys.exit(main())
