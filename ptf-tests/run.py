"""Runs the PTF cases on one switch, in namespaces of their own.

usage: run.py ovs|bmv2 [--break KIND] [PTF's arguments]
--break leaves out the entries of the tables of that kind, to show that the cases notice.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from chainfold.topologies import links
from chainfold.topologies.namespace import run_isolated
from chainfold.topologies.testbed import switch_end

PORTS, MTU = 3, 1600


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("switch", choices=["ovs", "bmv2"])
    parser.add_argument("--break", dest="broken", default="")
    arguments, rest = parser.parse_known_args()

    def run(folder):
        links.add_links([(switch_end(port + 1), f"h{port}") for port in range(PORTS)], MTU)
        given = {
            "switch": arguments.switch,
            "broken": arguments.broken,
            "folder": str(folder),
            "mtu": MTU,
        }
        command = [
            Path(sys.executable).with_name("ptf"),
            "--test-dir",
            Path(__file__).resolve().with_name("cases"),
        ]
        command += [f"--interface={port}@h{port}" for port in range(PORTS)]
        command += ["--test-params", ";".join(f"{name}={value!r}" for name, value in given.items())]
        return subprocess.run(
            [*command, "--qlen", "10000", *rest], cwd=folder, check=False
        ).returncode

    return run_isolated(run)


if __name__ == "__main__":
    sys.exit(main())
