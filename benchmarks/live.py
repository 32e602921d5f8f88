"""Times live routes and blocks on whole racks. Each part runs in namespaces of its own, as root."""

import argparse
import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from benchmarks import bgp, blocks, routes
from benchmarks.prefixes import internet_prefixes
from chainfold.topologies.runtime.namespace import run_isolated

MILLION = 1_000_000


def _through_bgp(folder: Path) -> Mapping[str, object]:
    return bgp.through_bgp(folder, "ovs", internet_prefixes(MILLION))._asdict()


PARTS: dict[str, Callable[[Path], Mapping[str, object]]] = {
    "rewriter": partial(routes.full_table, target="ovs", count=MILLION, in_switch=False),
    "ovs": partial(routes.full_table, target="ovs", count=MILLION, in_switch=True),
    "bmv2": partial(routes.full_table, target="p4", count=MILLION, in_switch=True),
    "bgp": _through_bgp,
    "blocks": blocks.measure,
}


def _run(name: str, folder: Path) -> int:
    print(json.dumps({name: PARTS[name](folder)}, indent=1), flush=True)
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.live", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; default: all")
    names = parser.parse_args().parts or list(PARTS)
    if unknown := set(names) - PARTS.keys():
        parser.error(f"there is no part '{min(unknown)}'")
    if "bmv2" in names and not shutil.which("simple_switch_grpc"):
        print("BMv2 is not on PATH, so it is left out", file=sys.stderr)
        names.remove("bmv2")
    if len(names) == 1:
        return run_isolated(partial(_run, names[0]))
    runs = [subprocess.run([sys.executable, "-m", "benchmarks.live", name]) for name in names]
    return int(any(run.returncode for run in runs))


if __name__ == "__main__":
    sys.exit(main())
