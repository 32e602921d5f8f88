"""The chains and targets whose files are changed, and the seeded choice of changes."""

import json
import random
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.report import report
from support.mutation.mutators import KINDS, PROGRAM, READERS, mutate

_OWN = Path(__file__).with_name("chains")
_EXAMPLES = Path(__file__).resolve().parents[3] / "examples"
CHAINS = {path.stem: path for path in sorted(_OWN.iterdir())}
# The other examples are beyond the z3 model: it has no rings and no carrier NAT, and it does not
# finish on operator-files.
for _name in "isp-edge", "napt-fw-lb", "router", "two-zones":
    CHAINS[_name] = _EXAMPLES / _name / "chain.prop"
TARGETS = ("ovs", "openflow13", "p4", "software")
_TWO_REWRITERS = ("isp-edge", "napt-fw-lb", "balancer")
_DRAWS = 300


class Case(NamedTuple):
    chain: str
    target: str

    def __str__(self):
        return f"{self.chain}:{self.target}"

    def compiled(self):
        """The chain and its files."""
        path, spread = (
            CHAINS[self.chain],
            self.chain in _TWO_REWRITERS and self.target != "software",
        )
        chain = read_chain(path)
        files = report.files(
            path.name, chain, compile_chain(chain, Options(self.target, rewriters=1 + spread))
        )
        del files["report.html"]
        return chain, files


CASES = [Case(chain, target) for chain in CHAINS for target in TARGETS]


def mutants(case, files, count, seed):
    """`count` different (kind, mutant), with the kinds in turn. A shorter run is a longer one's start."""
    rng, found = random.Random(f"{seed} {case}"), json.loads(files["report.json"])
    switch = [name for name in READERS if name in files]
    choices = [*switch * 5, *[PROGRAM] * found["needs_rewriter"]]
    kinds, seen = cycle(rng.sample(KINDS, len(KINDS))), set()
    for _ in range(count * len(KINDS)):
        if len(seen) == count:
            return
        kind, file = next(kinds), rng.choice(choices)
        draws = (mutate(files, found, file, kind, rng) for _ in range(_DRAWS))
        if mutant := next((m for m in draws if m and m.content not in seen), None):
            seen.add(mutant.content)
            yield kind, mutant
