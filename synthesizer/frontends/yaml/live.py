"""What `live` adds to a router: the lookups in its run-time table, and its `LiveRouter`.

A destination under one of the router's own prefixes keeps its compiled route, so whatever follows
that route can still be decided in the switch. It is looked up only if the controller has put it in
the set `specifics`, because a longer live route may cover it.

    tables -> specifics (a live route that beats the own ones) -> routes
           -> own (every own route but the default) -> live (any live route) -> routes

Each arrow after `tables` is a miss. `own` has the outputs of `routes`, which has all own routes.
"""

from collections.abc import Mapping
from dataclasses import replace
from ipaddress import IPv4Network

from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import (
    MASKS,
    Prefix,
    address_of,
    covers,
    length_of,
    overlap,
    prefix_of,
    prefix_text,
)
from chainfold.synthesizer.frontends.routes.resolve import Table
from chainfold.synthesizer.frontends.routes.words import Verdict
from chainfold.synthesizer.frontends.yaml import values
from chainfold.synthesizer.frontends.yaml.building import Function, Request, Sketch
from chainfold.synthesizer.frontends.yaml.document import Node
from chainfold.synthesizer.frontends.yaml.interfaces import Interface
from chainfold.synthesizer.frontends.yaml.surroundings import far_end, pool_routes, public_prefixes
from chainfold.synthesizer.frontends.yaml.twins import twin_device
from chainfold.synthesizer.model import runtime
from chainfold.synthesizer.model.chain import Behaviour, Branch, Case, Chain, Route, Routes
from chainfold.synthesizer.model.expressions import TRUE, InSet
from chainfold.synthesizer.model.operations import LiveRoutes, Way
from chainfold.synthesizer.model.runtime import LiveRouter, RouterInterface

MAX_OWN = 1024
VERDICTS = {
    runtime.BLACKHOLE: Verdict.BLACKHOLE,
    runtime.UNREACHABLE: Verdict.UNREACHABLE,
    runtime.PROHIBIT: Verdict.PROHIBIT,
}
_LIMITS = {"max_routes": 1_500_000, "max_blackholes": 10_000, "max_flowspec": 1000}


class LiveTable:
    entry = "tables"  # The element that a packet goes to, to be routed.

    def __init__(self, request: Request, interfaces: list[Interface], listed: Table) -> None:
        self._settings = settings = request.settings["live"]
        announced = public_prefixes(request.root)
        if "announce" in settings:
            announced = tuple(map(values.network, settings.each("announce")))
        prefixes = tuple(dict.fromkeys(map(_prefix, announced)))
        _check_size(len(listed.routes) - 1, request)
        self.table = _completed(listed, request, interfaces, prefixes)
        own = [prefix_of(r.address, r.mask.bit_count()) for r in self.table.routes if r.mask]
        _check_size(len(own), request)
        self.router = LiveRouter(
            request.name,
            tuple(_described(request.name, interface) for interface in interfaces),
            tuple(sorted(own, key=length_of, reverse=True)),
            prefixes,
            *(values.number(settings, key, default) for key, default in _LIMITS.items()),
        )
        ways = [Way(i.name, address) for i in self.router.interfaces for address, _ in i.neighbours]
        ways += map(Way, [*(interface.name for interface in interfaces), *VERDICTS])
        self._outputs = {way: number for number, way in enumerate(ways, 1)}

    def declare(self, sketch: Sketch) -> dict[str, Behaviour]:
        """Adds the elements that come before `routes`. Returns what `Sketch.finish` must put in them."""
        router, ways, place = self.router, tuple(self._outputs), self._settings.place
        # An output that `routes` lacks.
        unowned = len(router.interfaces) + len(self.table.endings)
        for line in (
            "specifics :: Idle -> routes; live :: Idle -> routes",
            f"own :: RadixIPLookup; own [{unowned}] -> live",
            f"{self.entry} :: IPFilter => specifics, own",
        ):
            sketch.add(line, self._settings)
        cases = Case(InSet(router.specifics, "dst"), 0, place), Case(TRUE, 1, place)
        own = (route for route in self.table.routes if route.mask)
        return {
            self.entry: Branch(cases, needs_ip=True),
            "own": Routes((*own, Route(0, 0, 0, unowned, place))),
            "specifics": LiveRoutes(router.name, router.own, ways),
            "live": LiveRoutes(router.name, (), ways),
        }

    def outputs(self, way: Way) -> str:
        """Where the two lookups send the packets that take `way`, in Click's syntax."""
        return f"specifics [{self._outputs[way]}], live [{self._outputs[way]}]"


def _prefix(network: IPv4Network) -> Prefix:
    return prefix_of(int(network.network_address), network.prefixlen)


def _check_size(count: int, request: Request) -> None:
    if count > MAX_OWN:
        cause = f"a live router may have {MAX_OWN:,} prefixes of its own, and this one has more"
        place = request.settings.members.get("routes", request.settings).place
        raise ChainfoldError(place, cause, "give the routes to a routing daemon instead")


def _completed(
    listed: Table, request: Request, interfaces: list[Interface], announced: tuple[Prefix, ...]
) -> Table:
    """The table with a route for all that is announced, whose traffic would otherwise follow a
    live route back to where it came from. A pool goes to its NAT, and anything else is dropped."""
    place = request.settings["live"].place
    endings = tuple(dict.fromkeys([*listed.endings, *VERDICTS.values()]))
    routes = {prefix_of(r.address, r.mask.bit_count()): r for r in listed.routes}

    def add(prefix: Prefix, gateway: int, output: int) -> None:
        route = Route(address_of(prefix), MASKS[length_of(prefix)], gateway, output, place)
        routes.setdefault(prefix, route)

    def has_route(prefix: Prefix) -> bool:
        return any(length_of(own) and covers(own, prefix) for own in routes)

    for output, interface in enumerate(interfaces):
        assert interface.own
        for pool, gateway in pool_routes(request, interface.name, interface.own.network):
            add(_prefix(pool), gateway, output)
    for public in map(_prefix, public_prefixes(request.root)):
        if not has_route(public) and any(overlap(public, prefix) for prefix in announced):
            cause = f"the router announces the pool {prefix_text(public)}, but has no route to it"
            raise ChainfoldError(place, cause, "add one to 'routes', or list others in 'announce'")
    for prefix in announced:
        if length_of(prefix) and not has_route(prefix):
            add(prefix, 0, len(interfaces) + endings.index(Verdict.BLACKHOLE))
    return Table(tuple(routes.values()), endings)


def _described(router: str, interface: Interface) -> RouterInterface:
    name, settings, own, *_ = interface
    assert own
    twin = settings.text_of("twin") or ""
    return RouterInterface(
        name,
        int(own.ip),
        own.network.prefixlen,
        int.from_bytes(interface.mac),
        values.number(settings, "mtu", 0),
        tuple((int(a), int.from_bytes(values.mac(node))) for a, node in interface.neighbours),
        "",
        twin,
        twin and f"{router}.{twin_device(name)}",
    )


def with_live_routers(
    chain: Chain, root: Node, functions: Mapping[str, Function], names: Mapping[str, str]
) -> Chain:
    """Lists the live routers, with their interfaces' ports. `names` maps renamed devices."""

    def port_of(device: str) -> str:
        end = far_end(root, chain.links, device)
        return names.get(end, end)

    routers = []
    for router in (function.live for function in functions.values() if function.live):
        placed = (i._replace(port=port_of(f"{router.name}.{i.name}")) for i in router.interfaces)
        routers.append(router._replace(interfaces=tuple(placed)))
    twinned = [r.name for r in routers if any(interface.twin for interface in r.interfaces)]
    if len(twinned) > 1:
        cause = f"{twinned[0]} and {twinned[1]} both have twins, but the daemons have one table"
        raise ChainfoldError(root["functions"][twinned[1]].place, cause, "give twins to one router")
    return replace(chain, live_routers=tuple(routers))
