"""Which of a chain's lines can have their hits counted."""

from chainfold.common.errors import Place
from chainfold.synthesizer.model.chain import Branch, Chain
from chainfold.synthesizer.model.operations import CarrierTranslate
from chainfold.synthesizer.passes.lower.predicates import negates


def counted_places(chain: Chain) -> frozenset[Place]:
    """Those of its filters' rules. One with a negation is several tests, and has no count of its own."""
    nats = {
        name.partition("/")[0]
        for name, e in chain.elements.items()
        if isinstance(e.behaviour, CarrierTranslate)
    }
    cases = [
        case
        for name, element in chain.elements.items()
        if element.kind == "IPFilter" and name.partition("/")[0] not in nats
        for case in (element.behaviour.cases if isinstance(element.behaviour, Branch) else ())
    ]
    return frozenset(case.place for case in cases) - {
        c.place for c in cases if negates(c.condition)
    }
