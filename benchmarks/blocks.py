"""How long the real commands `block` and `unblock` take on a large chain, start-up included.

`python -m benchmarks.blocks [BLOCKED]` prints the figures. With CHAINFOLD_CORPUS the chain is acl_8550.
"""

import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from benchmarks import workloads
from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import covers, prefix_of, prefix_text
from chainfold.synthesizer.driver import Options
from chainfold.topologies import paper
from chainfold.topologies.replay.captures import read_capture
from chainfold.topologies.runtime import processes
from chainfold.topologies.runtime.namespace import run_isolated
from chainfold.topologies.runtime.ovs import BRIDGE

BLOCKED = 100_000
_TURNS = 10
_PATIENCE_S = 0.25  # For a frame that must not come out. One that must gets longer.


def _chain(folder: Path) -> tuple[Path, Sequence[bytes]]:
    if corpus := os.environ.get("CHAINFOLD_CORPUS"):
        source = Path(corpus, "snf/acl_8550")
        own = shutil.copytree(source, folder / source.name, copy_function=shutil.copyfile)
        return own / "chain.prop", [frame for _, frame in read_capture(own / "in.pcap")]
    load = workloads.edge(folder, 8550)
    return load.path, load.frames


def _command(*words: object) -> float:
    start = time.monotonic()
    done = subprocess.run([*processes.CHAINFOLD, *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        raise ChainfoldError(None, f"`chainfold {words[0]}` failed", done.stderr.strip())
    return time.monotonic() - start


def _passes(bed: paper.PaperTestbed, frame: bytes, patience: float) -> bool:
    bed.arrived()
    next(bed.ways_in).send(frame)
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        if any(
            paper.unchanged_part(out) == paper.unchanged_part(frame) for _, out in bed.arrived()
        ):
            return True
        time.sleep(0.001)
    return False


def _turn(bed: paper.PaperTestbed, frame: bytes) -> tuple[float, float]:
    """The first frame that is sent after each command must show its effect."""
    address = IPv4Address(frame[30:34])
    blocking = _command("block", address)
    if _passes(bed, frame, _PATIENCE_S):
        raise ChainfoldError(None, "a frame passed after `block` had returned", "please report it")
    unblocking = _command("unblock", address)
    if not _passes(bed, frame, 5):
        raise ChainfoldError(
            None, "a frame was lost after `unblock` had returned", "please report it"
        )
    return blocking, unblocking


def _figures(turns: Sequence[tuple[float, float]]) -> dict[str, float]:
    found: dict[str, float] = {"turns": len(turns)}
    for name, times in zip(("block", "unblock"), zip(*turns, strict=True), strict=True):
        found |= {f"{name}, median s": statistics.median(times), f"{name}, longest s": max(times)}
    return found


def _entries() -> int:
    said = processes.run("ovs-ofctl", "-O", "OpenFlow13", "dump-aggregate", BRIDGE)
    return int(said.rpartition("flow_count=")[2])


def _block_list(count: int, frame: bytes) -> str:
    """Mostly hosts and some networks, as in published lists. None covers the frame."""
    draw, found = random.Random(1), set[int]()
    spared = [prefix_of(int.from_bytes(frame[at : at + 4])) for at in (26, 30)]
    while len(found) < count:
        [length] = draw.choices((32, 24, 22, 20), (90, 8, 1, 1))
        prefix = prefix_of(draw.randrange(1 << 24, 224 << 24), length)
        if not any(covers(prefix, address) for address in spared):
            found.add(prefix)
    return "\n".join(map(prefix_text, found))


def _add_rule(folder: Path) -> None:
    path = next(path for path in sorted(folder.glob("*.click")) if "IPFilter(" in path.read_text())
    rule = "IPFilter(\ndeny src host 192.0.2.99,"
    path.write_text(path.read_text().replace("IPFilter(", rule, 1))


def measure(folder: Path, blocked: int = BLOCKED) -> dict[str, Any]:
    """Call it inside `run_isolated`. It runs on Open vSwitch."""
    chain, frames = _chain(folder)
    with paper.testbed(folder, chain, Options("ovs", rewriters=1)) as bed:
        bed.start()
        bed.rack.apply(chain)
        frame = next(frame for frame in frames if _passes(bed, frame, _PATIENCE_S))
        found: dict[str, Any] = {"chain": chain.parent.name}
        found["with none blocked"] = _figures([_turn(bed, frame) for _ in range(_TURNS)])

        (path := folder / "blocked.txt").write_text(_block_list(blocked, frame))
        before = _entries()
        found |= {"blocked": blocked, "block --file, s": _command("block", "--file", path)}
        found["switch entries for each"] = (_entries() - before) / blocked
        found["blocks, s"] = _command("blocks")
        found["with all blocked"] = _figures([_turn(bed, frame) for _ in range(_TURNS)])

        _add_rule(chain.parent)
        with ThreadPoolExecutor() as pool:
            applying, turns = pool.submit(_command, "apply", chain), []
            while not applying.done():
                turns.append(_turn(bed, frame))
        found["during an apply"] = _figures(turns) | {"apply, s": applying.result()}
    return found


def _main(folder: Path) -> int:
    print(json.dumps(measure(folder, *map(int, sys.argv[1:2])), indent=1))
    return 0


if __name__ == "__main__":
    sys.exit(run_isolated(_main))
