"""A proof for chains with long filters, which is quick when few of their rules are new.

A long filter's set of frames is huge, and the whole proof carries it through every step. Here an unknown
stands for the filter's verdict, and another for that of each compiled list. How they are tied is proved
rule by rule, in `verdicts/`, and what is learnt of a rule is kept for the next proof.

This proof covers every frame and rests on no earlier one. It knows less than the whole proof, so it may
fail for files that are right, but never passes files that the whole proof would refuse.
"""

from collections.abc import Mapping
from pathlib import Path

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.verify.compare.findings import Difference, Findings
from chainfold.synthesizer.verify.compare.lockstep import Lockstep
from chainfold.synthesizer.verify.machines.rack import RackModel
from chainfold.synthesizer.verify.proof import p4info_in
from chainfold.synthesizer.verify.source.chain import Source
from chainfold.synthesizer.verify.symbolic.space import Space, bounded_memory
from chainfold.synthesizer.verify.verdicts.rules import KnownRules
from chainfold.synthesizer.verify.verdicts.verdicts import Verdicts

_MOST_KNOWN = 200_000  # Rules. Past it, all are forgotten, with those of long-gone chains.
_TYPICAL_RULES = 1000  # It sizes the cache of BDD operations.


class _Unproved(Exception):
    pass


class _FirstDoubt(Findings):
    """Gives up at any difference, since an example would need the verdicts' real values."""

    def add(self, difference: Difference) -> bool:
        if (difference.frames & self.witness.possible).satisfiable():
            raise _Unproved
        return False


class IncrementalProver:
    def __init__(self) -> None:
        self._known: KnownRules | None = None

    def proves(self, chain: Chain, files: Mapping[str, bytes], p4src: Path | None = None) -> bool:
        """False says nothing of the files: `proof.verify` must then decide."""
        if self._known is None or len(self._known) > _MOST_KNOWN:
            self._known = KnownRules(Space(_TYPICAL_RULES))
        space = self._known.space
        space.summaries = Verdicts(self._known, chain)
        try:
            with bounded_memory():
                rack = RackModel(chain, files, Path(), p4info_in(p4src), 0, space)
                findings = _FirstDoubt(chain, rack)
                Lockstep(Source(space, chain), rack, findings).run()
                findings.add_table_faults()
                findings.add_attachment_faults()
                return not findings.found
        except _Unproved:
            return False
        except ChainfoldError:
            self._known = None  # Its space may be full.
            return False
        finally:
            space.summaries = None
            space.memo.clear()

    def tidy(self) -> None:
        """Frees the sets that only past proofs needed. It is for when nobody is waiting."""
        if self._known is not None:
            self._known.space.collect_garbage()
