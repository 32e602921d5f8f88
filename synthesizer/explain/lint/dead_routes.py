"""Finds the routes of a table that decide nothing."""

from collections import Counter

from chainfold.synthesizer.explain.lint.dead_rules import Dead, Verdicts
from chainfold.synthesizer.model.chain import Routes

_ADDRESSES = 1 << 32


def dead_routes(table: Routes) -> Verdicts:
    """Each dead route can be removed whether or not the others are."""
    routes = table.routes
    dead: dict[int, Dead] = {}
    # The first route of each prefix. A prefix sorts before those in it.
    firsts: dict[int, int] = {}
    for index, route in enumerate(routes):
        if (first := firsts.setdefault(route.address << 32 | route.mask, index)) != index:
            dead[index] = Dead("duplicate", (first,))
    repeated = {verdict.covers[0] for verdict in dead.values()}

    children: dict[int, list[int]] = {}
    taken: Counter[int] = Counter()  # How many of a route's addresses its children have.
    around: list[int] = []
    for key in sorted(firsts):
        route = routes[firsts[key]]
        while around and route.address & routes[around[-1]].mask != routes[around[-1]].address:
            around.pop()
        if around:
            children.setdefault(around[-1], []).append(firsts[key])
            taken[around[-1]] += _ADDRESSES - route.mask
        around.append(firsts[key])

    for index, inner in children.items():  # A parent comes before its children.
        route = routes[index]
        if taken[index] == _ADDRESSES - route.mask:
            dead[index] = Dead("shadowed", tuple(sorted(inner)))
            continue
        for child in inner:
            alike = (routes[child].gateway, routes[child].output) == (route.gateway, route.output)
            if alike and child not in repeated:
                dead[child] = Dead("redundant", (index,))
    return Verdicts(dead)
