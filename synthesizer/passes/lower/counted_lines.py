"""Which of a chain's lines can have their hits counted."""

from chainfold.common.errors import Place
from chainfold.synthesizer.model.chain import NO_LINE, Branch, Chain
from chainfold.synthesizer.model.operations import CarrierTranslate
from chainfold.synthesizer.passes.lower.predicates import negates


def counted_places(chain: Chain) -> frozenset[Place]:
    """The lines of the user's filter rules. A negated rule is several tests, and has no count."""
    elements = chain.elements.values()
    nats = {e.function for e in elements if isinstance(e.behaviour, CarrierTranslate)}
    filters = (e.behaviour for e in elements if e.kind == "IPFilter" and e.function not in nats)
    cases = [case for does in filters if isinstance(does, Branch) for case in does.cases]
    negated = {case.place for case in cases if negates(case.condition)}
    return frozenset(case.place for case in cases) - negated - {NO_LINE}
