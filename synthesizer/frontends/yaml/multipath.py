"""Spreads a multipath route's packets over its next hops, by the low bits of their two addresses.

So all packets between two hosts take one path, fragments too. The choice is an ordinary list of
rules, which folds with the rest of the chain and fits a switch. A hash would need a rewriter.
"""

from bisect import bisect_right
from collections.abc import Sequence
from ipaddress import IPv4Address
from itertools import accumulate, product

from chainfold.synthesizer.frontends.routes.resolve import Spread
from chainfold.synthesizer.frontends.yaml.building import Sketch
from chainfold.synthesizer.frontends.yaml.document import Node
from chainfold.synthesizer.model.chain import Branch, Case
from chainfold.synthesizer.model.expressions import TRUE, All, Compare, Expression, any_of

_SOURCE, _DESTINATION = 12, 16  # Offsets in the IP header.


def add_spread(
    sketch: Sketch, name: str, spread: Spread, entries: Sequence[str], source: Node
) -> None:
    """Adds the element `name`. `entries` has the element that each of the table's outputs leads to."""
    conditions = _conditions([share.weight for share in spread])
    *tested, last = conditions
    cases = [Case(conditions[path], n, source.place) for n, path in enumerate(tested)]
    cases.append(Case(TRUE, len(tested), source.place))
    sketch.element(name, "Multipath", Branch(tuple(cases), needs_ip=True), source.place)
    for output, path in enumerate([*tested, last]):
        share, via = spread[path], ""
        if share.gateway:
            via = f"via@{name}@{output} :: SetIPAddress({IPv4Address(share.gateway)}) -> "
        sketch.add(f"{name} [{output}] -> {via}{entries[share.output]}", source)


def _conditions(weights: list[int]) -> dict[int, Expression]:
    """For each path, the packets that take it. A path with a tiny weight may get none.

    The pairs of a source's and a destination's low bits form a square. They are numbered so that
    every row and every column is spread evenly over the numbers, and each path gets a run of numbers.
    So the traffic of one source, such as a NAT, is spread too, as is that to one server.
    """
    total = sum(weights)
    side = total if total in (2, 4) else 8 if total <= 8 else 16 if len(weights) <= 16 else 32
    ends = [end * side * side for end in accumulate(weights)]
    pairs: dict[int, list[Expression]] = {}
    for source, destination in product(range(side), repeat=2):
        number = (source + destination) % side * side + source
        pair = _low_bits(_SOURCE, side, source), _low_bits(_DESTINATION, side, destination)
        pairs.setdefault(bisect_right(ends, number * total + total // 2), []).append(All(pair))
    return {path: any_of(pairs[path]) for path in sorted(pairs)}


def _low_bits(offset: int, side: int, value: int) -> Compare:
    return Compare("ip", offset, 4, side - 1, "==", value)
