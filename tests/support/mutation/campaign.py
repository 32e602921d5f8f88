"""Runs many mutants and prints the tally. `make mutation` runs it."""

import argparse
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from support.mutation.cases import CASES
from support.mutation.mutators import KINDS

_VERDICTS = ("caught", "harmless", "outside", "failed")
_TESTS = Path(__file__).resolve().parents[2]


def judged(case, count, seed, kept):
    """The files of each mutant that fails are left in a folder under `kept`."""
    done = subprocess.run(
        [sys.executable, "-m", "support.mutation.one_case", *map(str, (case, count, seed, kept))],
        env={**os.environ, "PYTHONPATH": str(_TESTS)},
        stdout=subprocess.PIPE,
        text=True,
        timeout=120 + 20 * count,
    )
    results = [*map(json.loads, done.stdout.splitlines())]
    if done.returncode or len(results) < count:
        note = f"{case} ended with status {done.returncode} after {len(results)} of {count} mutants"
        results.append({"kind": None, "file": "none", "verdict": "failed", "note": note})
    return results


def tally(results):
    files = sorted({result["file"] for result in results})
    yield " / ".join(_VERDICTS)
    yield f"{'':14}" + "".join(f"{file:>24}" for file in (*files, "all"))
    for kind in (*KINDS, "all"):
        cells = (
            Counter(
                r["verdict"]
                for r in results
                if kind in ("all", r["kind"]) and file in ("all", r["file"])
            )
            for file in (*files, "all")
        )
        yield f"{kind:14}" + "".join(
            f"{' / '.join(str(c[v]) for v in _VERDICTS):>24}" for c in cells
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only", nargs="*", help="only the cases whose CHAIN:TARGET has one of these"
    )
    parser.add_argument("--count", type=int, default=28, help="for each case")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, default=Path("build/mutation"), help="for failures")
    arguments, results = parser.parse_args(), []
    for case in CASES:
        if any(part in str(case) for part in arguments.only or [""]):
            results += (found := judged(case, arguments.count, arguments.seed, arguments.keep))
            print(case, dict(Counter(result["verdict"] for result in found)), flush=True)
            for result in found:
                if result["verdict"] in ("outside", "failed"):
                    print(result["note"], flush=True)
    print("\n".join(tally(results)))
    return any(result["verdict"] == "failed" for result in results)


if __name__ == "__main__":
    sys.exit(main())
