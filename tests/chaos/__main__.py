"""Runs each check on each switch, in namespaces of its own, and fails if any figure falls short."""

import argparse
import json
import shutil
import subprocess
import sys
import time

from chainfold.topologies.runtime.namespace import run_isolated
from chaos.checks import CHECKS, TARGETS, shortfalls


def one(name, switch, *more):
    def run(folder):
        found, wanted = CHECKS[name](folder, TARGETS[switch], *more)
        print(json.dumps({"figures": found, "short": shortfalls(found, wanted)}))
        return 0

    return run_isolated(run)


def main():
    if sys.argv[1:2] == ["--one"]:
        return one(*sys.argv[2:])
    parser = argparse.ArgumentParser(prog="python -m chaos", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"of {', '.join([*TARGETS, *CHECKS])}; default: all"
    )
    names = set(parser.parse_args().names)
    if unknown := names - {*TARGETS, *CHECKS}:
        parser.error(f"there is no check or switch '{min(unknown)}'")
    failed = []
    for switch in [name for name in TARGETS if name in names] or TARGETS:
        if switch == "bmv2" and not (
            shutil.which("simple_switch_grpc") and shutil.which("p4c-bm2-ss")
        ):
            failed.append("all on bmv2: it or p4c is not on PATH")
            continue
        for name in [name for name in CHECKS if name in names] or CHECKS:
            start, command = (
                time.monotonic(),
                [sys.executable, "-P", "-m", "chaos", "--one", name, switch],
            )
            done = subprocess.run(command, stdout=subprocess.PIPE)
            found = (
                {"figures": {}, "short": ["did not finish"]}
                if done.returncode
                else json.loads(done.stdout)
            )
            print(f"{name} on {switch} ({time.monotonic() - start:.0f} s)")
            for key, value in found["figures"].items():
                text = (
                    f"{value:.2f}"
                    if isinstance(value, float)
                    else f"{value:,}"
                    if isinstance(value, int)
                    else value
                )
                print(f"  {'SHORT' if key in found['short'] else '':<6}{key}: {text}", flush=True)
            failed += [f"{name} on {switch}: {key}" for key in found["short"]]
    print("\n  ".join(["fell short:", *failed]) if failed else "every check passed")
    return int(bool(failed))


sys.exit(main())
