"""Checks a sample of a contender's output against the interpreter of the unsynthesized chain."""

from collections.abc import Iterator, Sequence

from benchmarks.contenders import UNTIL_DONE, Contender, Request
from benchmarks.tagging import untagged
from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.reference.interpreter import Interpreter

SAMPLES = 64
MOST_PATTERNS = 4  # Of one load balancer.

_Outputs = Sequence[tuple[str, bytes]]


async def check(name: str, contender: Contender, chain: Chain, request: Request) -> int:
    """Returns how many packets were checked. The run goes on a little, to flush the sampled ones."""
    sampling = request._replace(nanoseconds=UNTIL_DONE, packets=1024, samples=SAMPLES)
    runs = await contender.run(sampling)
    for run in runs:
        outputs = run.outputs
        if contender.tagged:
            outputs = [(frame[15], frame[:12] + frame[16:]) for _, frame in outputs]
        for frame in map(untagged, run.inputs) if contender.tagged else run.inputs:
            seen = [(chain.ports[port], out) for port, out in outputs if out[18:20] == frame[18:20]]
            if canonical(seen) not in map(canonical, _allowed(chain, frame, seen)):
                cause = f"{name} gave a wrong answer for the frame {frame.hex()}"
                raise ChainfoldError(None, cause, "its figures would mean nothing")
    return sum(len(run.inputs) for run in runs)


def _allowed(chain: Chain, frame: bytes, seen: _Outputs) -> Iterator[_Outputs]:
    """What the chain may do with `frame`, given the source port that the contender chose."""
    port = int.from_bytes(seen[0][1][34:36]) if seen else -1
    for pattern in range(MOST_PATTERNS):

        def choose(options: Sequence[int], own: int | None, pattern: int = pattern) -> int:
            if own is None:
                return options[pattern % len(options)]
            return port if port in options else options[0]

        yield [*Interpreter(chain, choose).send(chain.entries[0], frame)]


def canonical(outputs: _Outputs) -> list[tuple[str, bytes, int, int]]:
    """Checksums are compared as numbers in ones' complement, which has two zeros."""
    result = []
    for port, frame in outputs:
        at = 50 if frame[23] == 6 else 40
        header, transport = (int.from_bytes(frame[n : n + 2]) % 0xFFFF for n in (24, at))
        result.append((port, frame[:24] + frame[26:at] + frame[at + 2 :], header, transport))
    return result
