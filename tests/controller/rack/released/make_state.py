"""Writes state.db beside this file. It must be run by the last release that wrote format 1:

    cd CHECKOUT_OF_d4ae06a && make build && sudo PYTHONPATH=.:tests .venv/bin/python THIS_FILE

Each chain is on a VLAN of both ports.

| Chain | VLAN | Versions |
|---|---|---|
| edge | 1 | With a NAPT. 1 denies UDP port 1 and has --keep-rules. 2 denies port 2. |
| trial | 2 | 1 denies port 1. 2 denies port 2, and was never confirmed. |
| shaped | 3 | 1 denies port 1 and 2 denies port 2. Both have a shaper, which later releases refuse. |

The last two also deny TCP port 23, which that release let through in a short first fragment.
"""

import shutil
import sys
from pathlib import Path

from chainfold.topologies.runtime.namespace import run_isolated
from support.tenancy import chain_file, raw_rack

CLICK = """FromDevice(inside) -> Classifier(12/0800) -> MarkIPHeader(14)
    -> IPFilter(deny udp dst port {port}, deny tcp dst port 23, allow all)
    -> Queue{shaper} -> ToDevice(outside);
"""


def make(folder):
    with raw_rack(folder, rewriters=1) as (rack, _):

        def apply(name, vlan, chain, **more):
            ports = {side: {"port": side, "vlan": vlan} for side in ("inside", "outside")}
            rack.apply(chain, name=name, ports=ports, **more)

        def click(port, shaper=""):
            (path := folder / "filter.click").write_text(CLICK.format(port=port, shaper=shaper))
            return path

        apply("edge", 1, chain_file(folder, "edge", [1], "napt"), keep_rules=True)
        apply("edge", 1, chain_file(folder, "edge", [2], "napt"))
        for port in 1, 2:
            apply("shaped", 3, click(port, " -> BandwidthShaper(1Mbps)"))
        apply("trial", 2, click(1))
        apply("trial", 2, click(2), confirm_within=60)
        rack.stop("controller")
        shutil.copy(folder / "state/state.db", Path(__file__).with_name("state.db"))
    return 0


if __name__ == "__main__":
    sys.exit(run_isolated(make))
