"""A chain as it runs without a rack, where nothing can fill a run-time table."""

from dataclasses import replace
from functools import cache

from chainfold.common.prefixes import MASKS, address_of, length_of
from chainfold.synthesizer.model.chain import Branch, Chain, Element, Forward
from chainfold.synthesizer.model.expressions import Any, Compare, Expression, InSet, Not
from chainfold.synthesizer.model.operations import LiveRoutes

_OFFSETS = {"src": 12, "dst": 16}


def freeze(chain: Chain) -> Chain:
    """The chain with each set's listed members as plain rules, and with no live route. Its ports and
    elements keep their names. A chain with no run-time table is returned as it is."""
    if not chain.sets and not chain.live_routers:
        return chain
    members = {each.name: each.members for each in chain.sets}

    @cache
    def listed(test: InSet) -> Expression:
        at, prefixes = _OFFSETS[test.side], members.get(test.name, ())
        tests = (Compare("ip", at, 4, MASKS[length_of(p)], "==", address_of(p)) for p in prefixes)
        return Any(tuple(tests))

    def plain(condition: Expression) -> Expression:
        if isinstance(condition, Compare):
            return condition
        if isinstance(condition, InSet):
            return listed(condition)
        if isinstance(condition, Not):
            return Not(plain(condition.term))
        return type(condition)(tuple(map(plain, condition.terms)))

    def frozen(element: Element) -> Element:
        does = element.behaviour
        if isinstance(does, LiveRoutes):
            return replace(element, behaviour=Forward(), outputs=element.outputs[:1])
        if isinstance(does, Branch):
            cases = tuple(case._replace(condition=plain(case.condition)) for case in does.cases)
            return replace(element, behaviour=replace(does, cases=cases))
        return element

    elements = {name: frozen(element) for name, element in chain.elements.items()}
    return replace(chain, elements=elements, sets=(), live_routers=())
