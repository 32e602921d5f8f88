"""Runs the checks. Its arguments are the folder of `build-guest`, and the package `chainfold`."""

import sys
import time
from pathlib import Path

from chainfold.topologies.runtime.namespace import run_isolated
from nic.checks import CHECKS
from nic.rack import Rack


def main(folder):
    built, package = (Path(argument).absolute() for argument in sys.argv[1:])
    began = time.monotonic()
    rack = Rack(built, package, folder)
    try:
        rack.deploy_rewriter()
        rack.deploy_controller()
        took = time.monotonic() - began
        print(f"deployed on qemu {rack.guest.qemu_version} in {took:.0f} s", flush=True)
        for check in CHECKS:
            began = time.monotonic()
            found = check(rack)
            print(f"ok {check.__name__} ({time.monotonic() - began:.0f} s): {found}", flush=True)
        print(rack.chainfold("status"))
        print(f"all {len(CHECKS)} checks passed")
    except (AssertionError, OSError):  # A lost packet is a socket's timeout.
        print(rack.guest.run("journalctl -n 40 -u dpdk -u 'chainfold*'"), rack.chainfold("status"))
        raise
    return 0


sys.exit(run_isolated(main))
