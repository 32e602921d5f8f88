"""Runs the bundled payload matcher for each worker to which a chain gives `patterns`."""

from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from chainfold.common.files import read_text
from chainfold.common.paths import PACKAGE
from chainfold.common.programs import find
from chainfold.controller.rewriter.client import RewriterClient, Worker
from chainfold.synthesizer.model.opaque import Opaque
from chainfold.topologies.runtime.processes import Daemon
from chainfold.topologies.runtime.rewriters import control_socket


def matcher() -> Path:
    return PACKAGE / "bin" / "chainfold-matcher"


def worker_socket(control: Path, worker: str, chain: str = "") -> Path:
    """Where the rewriter with this control socket listens. Only a rack's chains have names."""
    return Path(f"{control}.workers", chain, f"{worker}.sock")


def start_matcher(
    function: Opaque, rewriter: str, folder: Path, chain: str = "", processors: Sequence[int] = ()
) -> Daemon | None:
    """Start it beside the rewriter of this name in `folder`. None if the function names no patterns."""
    if not (function.ring and function.stand_in):
        return None
    read_text(*function.stand_in)  # It raises for a missing file, with the line that names it.
    socket = worker_socket(control_socket(rewriter, Path()), function.ring.worker, chain)
    command = [str(word) for word in (matcher(), function.stand_in.file.absolute(), socket)]
    if processors:
        command[:0] = find("taskset"), "--cpu-list", ",".join(map(str, processors))
    name = " ".join(filter(None, [chain, "worker", function.ring.worker, "of", rewriter]))
    return Daemon(name, command, folder, {})


async def _attached(rewriter: RewriterClient, name: str) -> None:
    if not any(w["attached"] for w in (await rewriter.state())["workers"] if w["name"] == name):
        raise ConnectionError


@asynccontextmanager
async def running_matchers(
    functions: Sequence[Opaque],
    rewriter: RewriterClient,
    folder: Path,
    processors: Sequence[int] = (),
) -> AsyncIterator[None]:
    """Run them, on any `processors`, for a rewriter in `folder` that has loaded their chain."""
    with ExitStack() as cleanup:
        for function in functions:
            if function.ring and (
                daemon := start_matcher(function, rewriter.name, folder, processors=processors)
            ):
                cleanup.callback(daemon.stop)
                await daemon.when_ready(partial(_attached, rewriter, function.ring.worker))
        yield


def worker_line(worker: Worker) -> str:
    verdicts = ("passed", "changed", "answered", "dropped", "faults", "unjudged", "stalls")
    counts = "".join(f", {n:,} {name}" for name, n in worker.items() if name in verdicts and n)
    state = "" if worker["attached"] else " (not attached)"
    return f"  worker {worker['name']}{state}: {worker['lent']:,} lent{counts}"
