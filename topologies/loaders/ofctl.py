"""Loads a flows.txt into Open vSwitch with its own `ovs-ofctl`, and reads each line's counter."""

import re
import subprocess

from chainfold.common import programs
from chainfold.common.errors import ChainfoldError, Place
from chainfold.topologies.loaders.artefacts import Artefacts

TIMEOUT_S = 600
_ACTIONS = re.compile(rb"^([^#]*?)(?=\bactions?=)")
_COUNTED = re.compile(r"cookie=(0x[0-9a-f]+),.*? n_packets=(\d+)")


def load(bridge: str, artefacts: Artefacts, counted: bool) -> None:
    """Replace all flows. To be `counted`, each takes its line's number as its cookie."""
    lines = _lines(artefacts)
    if counted:
        lines = [_ACTIONS.sub(rb"\1 cookie=%d " % n, line) for n, line in enumerate(lines, 1)]
    _run("del-flows", bridge)
    try:
        _run("add-flows", bridge, "-", stdin=b"".join(line + b"\n" for line in lines))
    except ChainfoldError as error:
        found = re.search(r"-:(\d+): (.*)", error.cause)
        place = Place(artefacts.entry_file, int(found[1]) if found else 0)
        cause = f"Open vSwitch refused it: {found[2] if found else error.cause}"
        raise ChainfoldError(place, cause, "correct it, or compile the chain again") from None


def entry_packets(bridge: str, artefacts: Artefacts) -> list[int | None]:
    """By line, as far as the datapath has reported. None if a line left no flow in the switch."""
    found = _COUNTED.findall(_run("dump-flows", bridge))
    counts = {int(cookie, 16): int(packets) for cookie, packets in found}
    return [counts.get(n) for n in range(1, len(_lines(artefacts)) + 1)]


def _run(*arguments: str, stdin: bytes = b"") -> str:
    command = [programs.find("ovs-ofctl"), "-O", "OpenFlow13", "--no-names", *arguments]
    try:
        done = subprocess.run(
            command, input=stdin, capture_output=True, timeout=TIMEOUT_S, check=False
        )
    except subprocess.TimeoutExpired:
        raise ChainfoldError(None, "Open vSwitch does not answer", "try again") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise ChainfoldError(None, said[:400], "check that Open vSwitch is running")
    return done.stdout.decode(errors="replace")


def _lines(artefacts: Artefacts) -> list[bytes]:
    return artefacts.entries.removesuffix(b"\n").split(b"\n") if artefacts.entries else []
