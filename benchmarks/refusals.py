"""What it costs a NAPT to refuse flows. A tenth of each capture's packets ask for one in vain.

`python -m benchmarks.refusals FOLDER` writes the chains and captures, for `chainfold bench`.
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks import traffic
from benchmarks.experiments import Row
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.model.chain import find_port
from chainfold.topologies.bench import measure
from chainfold.topologies.replay.captures import Record, capture_bytes

PORTS = 64_512  # A NAPT's default range.
_FIRST_HOST, _SERVER = 0x0A000002, 0xC6336407
_SECONDS, _TURNS = 0.5, 3


class Case(NamedTuple):
    settings: dict[str, int]
    hosts: int
    admitted: int  # Flows, all towards one server.


CASES = {
    "no_free_port": Case({}, 250, PORTS),
    "host_share": Case({}, 1, PORTS // 2),
    "table_full": Case({"capacity": PORTS // 2}, 250, PORTS // 2),
}


def chain_of(case: Case) -> str:
    return json.dumps({"functions": {"nat": {"napt": {"address": "203.0.113.1", **case.settings}}}})


def capture_of(case: Case, refusing: bool) -> list[Record]:
    """The flows that fit, and a ninth as many packets again: of more flows, or of the same."""
    first = case.admitted if refusing else 0
    flows = [*range(case.admitted), *range(first, first + case.admitted // 9)]
    headers = (
        traffic.Header(_FIRST_HOST + n % case.hosts, _SERVER, 1024 + n // case.hosts, 53, 17)
        for n in flows
    )
    return [Record(0, traffic.frame_of(header)) for header in headers]


async def refusals(folder: Path) -> dict[str, Row]:
    """By the reason for the drops. Rates are the best of a few turns."""
    rows = {}
    for reason, case in CASES.items():
        (path := folder / f"{reason}.yaml").write_text(chain_of(case))
        chain = read_chain(path)
        compiled = compile_chain(chain, Options("software"))
        inside = chain.ports.index(find_port("inside", chain.ports, "port"))
        captures = [{inside: capture_of(case, refusing)} for refusing in (False, True)]
        turns = [
            [await measure(compiled, capture, _SECONDS, folder) for capture in captures]
            for _ in range(_TURNS)
        ]
        calm, refusing = (max(runs) for runs in zip(*turns, strict=True))
        rows[reason] = {
            "refusing none": calm.mpps,
            "refusing": refusing.mpps,
            "share refused": refusing.dropped / (refusing.dropped + refusing.sent),
        }
    return rows


def _write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for reason, case in CASES.items():
        (folder / f"{reason}.yaml").write_text(chain_of(case))
        for name, refusing in ("none", False), ("tenth", True):
            (folder / f"{reason}-{name}.pcap").write_bytes(
                capture_bytes(capture_of(case, refusing))
            )


if __name__ == "__main__":
    _write(Path(sys.argv[1]))
