"""Interprets the tests of address sets, and the lookups of live routes."""

from dataclasses import replace

from chainfold.common.prefixes import covering, length_of
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.model.expressions import InSet
from chainfold.synthesizer.model.operations import LiveRoutes
from chainfold.synthesizer.model.runtime import Contents
from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.elements.packet import Choose, Packet, Result

_OFFSETS = {"src": 26, "dst": 30}


class RunTimeTables:
    def __init__(self, chain: Chain) -> None:
        self._listed = {each.name: frozenset(each.members) for each in chain.sets}
        self._routers = {router.specifics: router.name for router in chain.live_routers}

    def has(self, contents: Contents, test: InSet, packet: Packet) -> bool:
        """A router's `specifics` may hold too much, so here it holds all of its live routes. A fate
        then never rests on that set, and a rack that fills it wrongly disagrees."""
        address = frames.number(packet.frame, _OFFSETS[test.side], 4)
        tables = [self._listed.get(test.name, ()), contents.sets.get(test.name, ())]
        if test.name in self._routers:
            tables.append(contents.routes.get(self._routers[test.name], {}))
        return any(True for table in tables for _ in covering(address, table))

    def route(self, contents: Contents, does: LiveRoutes, packet: Packet, choose: Choose) -> Result:
        destination = frames.number(packet.frame, _OFFSETS["dst"], 4)
        routes = contents.routes.get(does.router, {})
        live, own = (next(covering(destination, table), None) for table in (routes, does.own))
        if live is None or (own is not None and length_of(own) >= length_of(live)):
            return 0, packet
        hops = routes[live]
        if not hops:
            return None, packet
        hop = hops[choose(range(len(hops)), None) if len(hops) > 1 else 0]
        next_hop = hop.gateway or destination
        for output, way in enumerate(does.ways, 1):
            if way.interface == hop.interface and way.neighbour in (0, next_hop):
                return output, replace(packet, destination=next_hop)
        return 0, packet
