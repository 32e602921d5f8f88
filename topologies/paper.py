"""The SNF paper's hardware-assisted set-up: four switch ports in, and four rewriters.

python -m chainfold.topologies.paper CHAIN FILE.pcap sends a capture through it.
"""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import cycle
from pathlib import Path

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.driver import Options
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.reference.interpreter import Interpreter
from chainfold.topologies.lab.lab import MTU
from chainfold.topologies.lab.rack import RackLab
from chainfold.topologies.replay.captures import read_capture
from chainfold.topologies.runtime import links
from chainfold.topologies.runtime.namespace import run_isolated
from chainfold.topologies.runtime.testbed import switch_end

PORTS_IN = REWRITERS = 4
_WINDOW = 32  # Frames on their way. A software switch has short queues.
_QUIET_S = 0.5


class PaperTestbed:
    """The chain's first entry is the first four ports of the switch."""

    def __init__(self, rack: RackLab, chain: Chain, taps: dict[str, list[links.Tap]]) -> None:
        self.rack = rack
        self._chain, self._taps = chain, taps
        self._entry = next(iter(chain.entries))
        self.ways_in = cycle(taps[self._entry])

    def start(self) -> None:
        self.rack.start()
        self.arrived()  # Open vSwitch floods the rewriters' beacons until the controller secures it.

    def arrived(self) -> list[tuple[str, bytes]]:
        return [(p, frame) for p, taps in self._taps.items() for t in taps for frame in t.waiting()]

    def awaited(self, count: int) -> list[tuple[str, bytes]]:
        """Collect frames until so many have come out, or none has for a while."""
        found: list[tuple[str, bytes]] = []
        last = time.monotonic()
        while len(found) < count and time.monotonic() < last + _QUIET_S:
            time.sleep(0.001)
            if more := self.arrived():
                found, last = found + more, time.monotonic()
        return found

    def _through(self) -> list[int]:
        """How many frames each rewriter has sent."""
        time.sleep(1.5)  # The controller reads the counters each second.
        rewriters = self.rack.status()["rewriters"]
        return [sum(c["transmitted"] for c in r["cores"]) for r in rewriters]

    def send(self, frames: Sequence[bytes]) -> dict[str, object]:
        """Compare what leaves with the interpreter's output, in the fields that a NAT does not choose."""
        interpreter, before = Interpreter(self._chain), self._through()
        expected, seen = Counter[tuple[str, bytes]](), []
        for start in range(0, len(frames), _WINDOW):
            due = []
            for frame in frames[start : start + _WINDOW]:
                due += [_mark(o.port, o.frame) for o in interpreter.send(self._entry, frame)]
                next(self.ways_in).send(frame)
            expected.update(due)
            seen += self.awaited(len(due))
        left = Counter(_mark(*item) for item in seen + self.awaited(len(frames)))
        through = [now - then for now, then in zip(self._through(), before, strict=True)]
        return {
            "in": len(frames),
            "out": left.total(),
            "missing": (expected - left).total(),
            "unexpected": (left - expected).total(),
            "through each rewriter": through,
            "least through a rewriter": min(through),
        }


def unchanged_part(frame: bytes) -> bytes:
    """The length, identifier, protocol and destination, which a source NAT leaves alone."""
    return frame[16:20] + frame[23:24] + frame[30:34]


def _mark(port: str, frame: bytes) -> tuple[str, bytes]:
    return port, frame[:14] + frame[22:23] + unchanged_part(frame)


@contextmanager
def testbed(folder: Path, path: Path, options: Options) -> Iterator[PaperTestbed]:
    """Call it inside `run_isolated`. The rack is yet to be started."""
    chain = read_chain(path)
    first = next(iter(chain.entries))
    ports = {first: list(range(1, PORTS_IN + 1))}
    others = (port for port in chain.ports if port != first)
    ports |= {port: [number] for number, port in enumerate(others, PORTS_IN + 1)}
    links.add_links([(switch_end(n), f"host{n}") for own in ports.values() for n in own], MTU)
    with ExitStack() as stack:
        taps = {
            port: [stack.enter_context(closing(links.Tap(f"host{n}"))) for n in own]
            for port, own in ports.items()
        }
        yield PaperTestbed(stack.enter_context(RackLab(folder, options, ports)), chain, taps)


def main() -> int:
    parser = argparse.ArgumentParser(prog=f"python -m {__spec__.name}", description=__doc__)
    parser.add_argument("chain", type=Path, metavar="CHAIN")
    parser.add_argument("capture", type=Path, metavar="FILE.pcap")
    parser.add_argument("--switch", choices=["ovs", "bmv2"], default="ovs")
    arguments = parser.parse_args()
    options = Options("p4" if arguments.switch == "bmv2" else "ovs", rewriters=REWRITERS)

    def run(folder: Path) -> int:
        frames = [frame for _, frame in read_capture(arguments.capture)]
        if not all(14 <= len(frame) <= MTU + 14 for frame in frames):
            raise ChainfoldError(None, "a frame does not fit the links", f"keep to an MTU of {MTU}")
        with testbed(folder, arguments.chain, options) as bed:
            bed.start()
            bed.rack.apply(arguments.chain)
            found = bed.send(frames)
        print(*(f"{key}: {value}" for key, value in found.items()), sep="\n")
        return 1 if found["missing"] or found["unexpected"] else 0

    try:
        return run_isolated(run)
    except ChainfoldError as error:
        print(f"chainfold: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
