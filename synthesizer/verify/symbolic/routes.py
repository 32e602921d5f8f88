"""A lookup of a live route. Its table may hold anything, so it may take any of its outputs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from chainfold.common.prefixes import address_of, length_of
from chainfold.synthesizer.model.operations import LiveRoutes
from chainfold.synthesizer.model.runtime import way_number
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.change import Change, Effect, TakenRoute, anything
from chainfold.synthesizer.verify.symbolic.events import Action
from chainfold.synthesizer.verify.symbolic.mappings import identity
from chainfold.synthesizer.verify.symbolic.space import Set, Space

ROUTE = "ROUTE"
# It leaves the frame alone, and notes a next hop of which nothing is known.
ROUTING = Change(anything(v.ROUTED))


class RouteWords(NamedTuple):
    own: list[tuple[int, int]]  # An address and a length. Only a longer live route is used.
    ways: list[tuple[int, int]]  # A way and a neighbour, for each output but the first.

    def output(self, way: int, next_hop: int) -> int:
        """The output for a route's way and next hop. The hop 0 is one that no output names."""
        fitting = (n for n, own in enumerate(self.ways, 1) if own in ((way, 0), (way, next_hop)))
        return next(fitting, 0)


def route_action(does: LiveRoutes) -> Action:
    own = (n for prefix in does.own for n in (address_of(prefix), length_of(prefix)))
    ways = (n for way in does.ways for n in (way_number(way.interface), way.neighbour))
    return Action(ROUTE, (len(does.own), *own, *ways), identity(does.router))


def route_words(words: Sequence[int]) -> RouteWords:
    pairs = list(zip(words[1::2], words[2::2], strict=False))
    count = words[0] if words else 0
    return RouteWords(pairs[:count], pairs[count:])


def open_to_routes(space: Space, action: Action) -> Set:
    """The frames that a live route can take. None is longer than an own route to a host."""
    own = route_words(action.words).own
    return ~space[v.DST].among(address for address, length in own if length == 32)


def route_effects(space: Space, action: Action) -> Iterator[Effect]:
    frames = open_to_routes(space, action)
    yield Effect(0, ROUTING)
    for output, way in enumerate(route_words(action.words).ways, 1):
        yield Effect(output, ROUTING, frames, route=TakenRoute(action.state, *way))
