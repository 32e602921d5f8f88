"""Runs the PTF cases on one switch, in namespaces of their own.

usage: run.py ovs|bmv2 [--break KIND | --probes DIR] [PTF's arguments]
--break deletes the entries of the tables of that kind, to show that the cases notice.
--probes runs the output of `chainfold probe` in place of the cases.
"""

import argparse
import asyncio
import subprocess
import sys
from pathlib import Path

from chainfold.topologies.loaders.artefacts import read_artefacts
from chainfold.topologies.runtime import links
from chainfold.topologies.runtime.namespace import run_isolated
from chainfold.topologies.runtime.rewriters import REPEATABLE
from chainfold.topologies.runtime.testbed import running_testbed, switch_end

PORTS, MTU, JUMBO_MTU = 3, 1600, 9100


def ptf(tests, interfaces, given, rest, folder):
    command = [Path(sys.executable).with_name("ptf"), "--qlen", "10000"]
    command += ["--test-dir", Path(__file__).resolve().with_name(tests)]
    command += [f"--interface={port}@h{port}" for port in interfaces]
    command += ["--test-params", ";".join(f"{name}={value!r}" for name, value in given.items())]
    return subprocess.run([*command, *rest], cwd=folder, check=False).returncode


def run_cases(arguments, rest, folder):
    links.add_links([(switch_end(port + 1), f"h{port}") for port in range(PORTS)], MTU)
    given = {
        "switch": arguments.switch,
        "broken": arguments.broken,
        "folder": str(folder),
        "mtu": MTU,
    }
    return ptf("cases", range(PORTS), given, rest, folder)


async def run_probes(artefacts, rest, folder):
    ports = artefacts.rack.ports
    links.add_links([(switch_end(port), f"h{port}") for port in ports], JUMBO_MTU)
    async with running_testbed(artefacts, folder, JUMBO_MTU, REPEATABLE):
        sockets = [f"{folder}/rewriter-{n + 1}.sock" for n in range(len(artefacts.rack.rewriters))]
        given = {"probes": str(artefacts.folder), "rewriters": sockets}
        return await asyncio.to_thread(ptf, "probes", ports, given, rest, folder)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("switch", choices=["ovs", "bmv2"])
    parser.add_argument("--break", dest="broken", default="")
    parser.add_argument("--probes", type=Path)
    arguments, rest = parser.parse_known_args()
    if not arguments.probes:
        return run_isolated(lambda folder: run_cases(arguments, rest, folder))
    artefacts = read_artefacts(arguments.probes.resolve())
    if (artefacts.options.target == "p4") != (arguments.switch == "bmv2"):
        parser.error(f"the probes are for target {artefacts.options.target}")
    return run_isolated(lambda folder: asyncio.run(run_probes(artefacts, rest, folder)))


if __name__ == "__main__":
    sys.exit(main())
