"""What a chain says about the links on its ports."""

from chainfold.synthesizer.model.chain import Chain, Element, Fragment, Send, device_name
from chainfold.synthesizer.model.expressions import Compare, Expression, InSet, Not


def enforces_mtu(element: Element) -> bool:
    """Whether it fits packets to a link. CheckLength is no such element: it is a filter."""
    return isinstance(element.behaviour, Fragment) and element.kind != "CheckLength"


def link_mtus(chain: Chain) -> dict[str, int]:
    """The MTU of each port that has a fragmenter to itself.

    A link has one MTU for both directions, so no valid packet that comes in by the port is longer.
    """
    mtus: dict[str, int] = {}
    for element in filter(enforces_mtu, chain.elements.values()):
        assert isinstance(element.behaviour, Fragment)
        exits = _exits_after(chain, element)
        if len(exits) == 1:
            port = exits.pop()
            mtus[port] = max(mtus.get(port, 0), element.behaviour.mtu)
    return mtus


def asserts_length(chain: Chain) -> bool:
    """Whether an assertion reads a packet's length. It may then rest on a fragmenter, which must
    therefore act even on a packet that is too long for the link that it came in by."""
    conditions = (c for a in chain.assertions for c in (a.entering, a.leaving) if c is not None)
    return any(map(_reads_length, conditions))


def _reads_length(condition: Expression) -> bool:
    if isinstance(condition, Compare):
        end = condition.offset + condition.size
        return condition.base == "ip" and condition.offset < 4 and end > 2
    if isinstance(condition, InSet):
        return False
    if isinstance(condition, Not):
        return _reads_length(condition.term)
    return any(map(_reads_length, condition.terms))


def _exits_after(chain: Chain, fragmenter: Element) -> set[str]:
    """The ports that a fragmenter's packets can reach without meeting another fragmenter."""
    devices, seen = set(), set()
    waiting = [onward.element for onward in fragmenter.outputs[:1]]
    while waiting:
        element = chain.elements[waiting.pop()]
        if element.name in seen or enforces_mtu(element):
            continue
        seen.add(element.name)
        waiting += [onward.element for onward in chain.inputs_after(element)]
        if isinstance(element.behaviour, Send):
            devices.add(device_name(element.name, element.behaviour.device))
    return devices - chain.links.keys()
