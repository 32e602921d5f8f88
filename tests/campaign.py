"""Tries many random chains, and shrinks those that fail. Run it again to go on where it stopped."""

import argparse
import gc
import json
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import groupby
from multiprocessing import get_context
from pathlib import Path

from chainfold.common.paths import scratch_folder
from support import shrinking, trials
from support.resident import resident
from support.trials import Trial, Verdict

BLOCKS_PER_WORKER = 25


def run_block(seeds, out, checks=trials.CHECKS, tables=None):
    results, failed = [], []
    cores = trials.cores_for(seeds[0])
    with scratch_folder() as folder, resident(cores) as rewriter:
        for trial in (Trial.of(seed, tables)._replace(checks=checks) for seed in seeds):
            start = time.process_time()
            outcome = trials.run(trial, rewriter, folder)
            seconds = round(time.process_time() - start, 3)
            results.append(
                {
                    "seed": trial.seed,
                    "verdict": outcome.verdict,
                    "packets": outcome.packets,
                    "seconds": seconds,
                }
            )
            if outcome.verdict.fails:
                shrinking.keep(trial, outcome, out / str(trial.seed) / "whole")
                failed.append((trial, outcome))
            elif outcome.verdict is not Verdict.PASSED_OVER and outcome.detail:
                results[-1]["why"] = outcome.detail
    for trial, outcome in failed:
        with scratch_folder() as folder, resident(cores) as rewriter:
            shrunk = shrinking.shrink_trial(trial, outcome, rewriter, folder)
        shrinking.keep(*shrunk, out / str(trial.seed))
    return results


def in_workers(work, blocks, count):
    """Workers are renewed now and then, and collect garbage seldom, as the command does."""
    share = BLOCKS_PER_WORKER * count
    for start in range(0, len(blocks), share):
        with ProcessPoolExecutor(count, get_context("spawn"), gc.set_threshold, (200_000,)) as pool:
            yield from pool.map(work, blocks[start : start + share])


def summary(results):
    counts = Counter(result["verdict"] for result in results)
    parts = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in Verdict if counts[verdict])
    return f"{len(results):,} chains, {sum(r['packets'] for r in results):,} packets: {parts}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", metavar="FIRST:END")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("-o", dest="out", type=Path, required=True, help="for results and failures")
    parser.add_argument("--only", choices=trials.CHECKS)
    parser.add_argument("--tables", choices=trials.TABLES, help="give every chain such tables")
    arguments = parser.parse_args()
    checks = (arguments.only,) if arguments.only else trials.CHECKS
    seeds, out = range(*map(int, arguments.seeds.split(":"))), arguments.out
    out.mkdir(parents=True, exist_ok=True)
    with (out / "results.jsonl").open("a+") as log:
        log.seek(0)
        results = [result for result in map(json.loads, log) if result["seed"] in seeds]
        left = sorted(set(seeds) - {result["seed"] for result in results})
        blocks = [list(block) for _, block in groupby(left, lambda seed: seed // trials.BLOCK)]
        work = partial(run_block, out=out, checks=checks, tables=arguments.tables)
        for block in in_workers(work, blocks, arguments.workers):
            results += block
            log.writelines(json.dumps(result) + "\n" for result in block)
            log.flush()
            print(summary(results), flush=True)
    failures = [result for result in results if Verdict(result["verdict"]).fails]
    for result in failures:
        print(f"{out / str(result['seed'])}: {result['verdict']}")
    print(f"In all, {summary(results)}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
