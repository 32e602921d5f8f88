"""Compares the shared ring with two one-way rings and with memif. Fails if it misses a target."""

import argparse
import json
import math
import os
import subprocess
import sys
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from chainfold.common.errors import ChainfoldError
from chainfold.common.paths import scratch_folder

FORMAT = 1
LEAST_RATIO = 1.3
SIZES = (60, 508, 1514)  # Without the frame check sequence.
CONTENDERS = {
    "shared": "Shared ring",
    "changed": "Every frame changed",
    "two": "Two rings",
    "memif": "memif",
}
IDLE_S = 1
MOST_LATE = 0.01  # The share of lone frames that the ring itself may make late.
DEVIATIONS = 4  # Chance seldom parts two like counts by so many standard deviations.


def run(program: Path, contender: str, size: int, seconds: float) -> Any:
    with scratch_folder() as folder:
        command = [str(word) for word in (program, contender, size, seconds, folder / "memif")]
        environment = {**os.environ, "RUNTIME_DIRECTORY": str(folder)}
        try:
            done = subprocess.run(command, capture_output=True, text=True, env=environment)
        except OSError as error:
            cause = f"cannot run '{program}': {error.strerror}"
            raise ChainfoldError(None, cause, "`make bench-ring` builds it") from None
    if done.returncode:
        cause = f"'{contender}' failed: {' '.join(done.stderr.split())}"
        raise ChainfoldError(None, cause, "nothing was measured")
    return json.loads(done.stdout)


def throughput(program: Path, size: int, rounds: int, seconds: float) -> dict[str, Any]:
    """The contenders take turns, and a ratio is of runs of one round, so that drift cancels."""
    runs = [
        {name: run(program, name, size, seconds)["mpps"] for name in CONTENDERS}
        for _ in range(rounds)
    ]
    return {
        "bytes": size + 4,
        "mpps": {name: median(each[name] for each in runs) for name in CONTENDERS},
        "over": {n: median(each["shared"] / each[n] for each in runs) for n in ("two", "memif")},
        "runs": runs,
    }


def summary(waits_us: list[float], timeout_us: float) -> dict[str, float]:
    return {
        "median_us": median(waits_us),
        "p99_us": quantiles(waits_us, n=100)[-1],
        "longest_us": max(waits_us),
        "late": sum(wait > timeout_us for wait in waits_us),
    }


def lone_frames(program: Path) -> dict[str, Any]:
    found = run(program, "lone", SIZES[0], IDLE_S)
    waits = found.pop("waits_us")
    control_waits = found.pop("control_waits_us")
    return {
        **found,
        "frames": len(waits),
        **summary(waits, found["timeout_us"]),
        "control": summary(control_waits, found["timeout_us"]),
    }


def late_allowed(lone: dict[str, Any]) -> int:
    """How many lone frames may be late, given how often the host made a bare wake-up late.

    Stalls hit frames and the control alike, but at random. Each count has a variance of at most
    its mean, so their difference has one of at most twice that.
    """
    stalls: int = lone["control"]["late"]
    frames: int = lone["frames"]
    chance = DEVIATIONS * math.sqrt(2 * stalls)
    return int(stalls + chance + MOST_LATE * frames)


def misses(results: dict[str, Any]) -> list[str]:
    lone = results["lone"]
    found = [
        f"at {row['bytes']} bytes it moves {row['over']['two']:.2f} times what two rings do, not {LEAST_RATIO}"
        for row in results["throughput"]
        if row["over"]["two"] < LEAST_RATIO
    ]
    if lone["lost_wake_ups"]:
        found.append(f"the worker slept on a frame; wake-ups lost: {lone['lost_wake_ups']}")
    if lone["late"] > late_allowed(lone):
        found.append(f"{lone['late']} lone frames are late, and only {late_allowed(lone)} may be")
    if lone["idle_cpu_us"] > 0:
        found.append("an idle worker uses the processor")
    return found


def waits_line(subject: str, waits: dict[str, float], count: int) -> str:
    return (
        f"{subject} is back in {waits['median_us']:.0f} us (median), {waits['p99_us']:.0f} us (99%), "
        f"{waits['longest_us']:.0f} us (longest); {waits['late']} of {count:,} were late."
    )


def lines(results: dict[str, Any]) -> list[str]:
    headings = ["Bytes", *CONTENDERS.values(), "Over two rings", "Over memif"]
    rows = [
        [
            f"{row['bytes']:,}",
            *(f"{mpps:.1f}" for mpps in row["mpps"].values()),
            *(f"{ratio:.2f}" for ratio in row["over"].values()),
        ]
        for row in results["throughput"]
    ]
    lone = results["lone"]
    return [
        "Millions of frames a second, there and back:",
        *(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows)),
        waits_line("A lone frame", lone, lone["frames"]),
        waits_line("The control, a bare wake-up,", lone["control"], lone["frames"]),
        f"Late means over {lone['timeout_us']} us, and {late_allowed(lone)} frames may be. "
        f"Wake-ups lost: {lone['lost_wake_ups']}.",
        f"An idle worker used {lone['idle_cpu_us']} us of processor time in {IDLE_S} s.",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rings", description=__doc__)
    parser.add_argument("--tools", type=Path, required=True, help="the folder that has `ring`")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a folder for rings.json")
    parser.add_argument("--rounds", type=int, default=7, choices=range(1, 100), metavar="N")
    arguments = parser.parse_args()
    program = arguments.tools / "ring"
    try:
        results: dict[str, Any] = {
            "format": FORMAT,
            "throughput": [throughput(program, size, arguments.rounds, 0.3) for size in SIZES],
            "lone": lone_frames(program),
        }
    except ChainfoldError as error:
        print(f"bench-ring: {error}", file=sys.stderr)
        return 2
    arguments.output.mkdir(parents=True, exist_ok=True)
    (arguments.output / "rings.json").write_text(json.dumps(results, indent=2) + "\n")
    print("\n".join([*lines(results), *(f"MISSED: {miss}" for miss in misses(results))]))
    if results["lone"]["control"]["late"] > MOST_LATE * results["lone"]["frames"]:
        print("This machine is busy, so the rates are low and their ratios vary from run to run.")
    return 1 if misses(results) else 0


if __name__ == "__main__":
    sys.exit(main())
