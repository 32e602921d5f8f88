"""The keys of a filter that describe the Linux host for which its rules were written."""

import posixpath
from dataclasses import replace
from ipaddress import IPv4Interface

from chainfold.common.errors import ChainfoldError, Place, Problems
from chainfold.common.files import read_text
from chainfold.synthesizer.frontends.acl.netfilter.host import Route
from chainfold.synthesizer.frontends.acl.reader import Selection
from chainfold.synthesizer.frontends.acl.words import FULL, Line, numbered_lines, plain_text
from chainfold.synthesizer.frontends.routes.parse import read_routes
from chainfold.synthesizer.frontends.routes.words import Hop
from chainfold.synthesizer.frontends.yaml import values
from chainfold.synthesizer.frontends.yaml.building import Request
from chainfold.synthesizer.frontends.yaml.document import Node

MAX_ROUTES = 10_000


def with_host(selection: Selection, request: Request, node: Node, way: str) -> Selection:
    """`node` is the filter, and `way` tells it from the firewall's other one."""
    own = request.settings.members.get("address")
    return replace(
        selection,
        address=IPv4Interface(values.address(own)) if own else None,
        addresses=tuple(map(values.interface, node.each("addresses"))),
        routes=_routes(request, node["routes"]["file"]) if "routes" in node else (),
        mtu=values.number(node, "mtu", 0) or _path_mtu(request),
        ipsets=_lines(request, node["ipsets"]["file"]) if "ipsets" in node else (),
        origin=posixpath.normpath(node["file"].text) if "file" in node else f"rules {way}",
    )


def _path_mtu(request: Request) -> int | None:
    """The least MTU of the chain's routers, of those that every packet meets as it is routed."""
    functions = request.root["functions"].members.values()
    routers = [function["router"] for function in functions if "router" in function]
    links = [[values.number(own, "mtu", 0) for _, own in r.pairs("interfaces")] for r in routers]
    met = [mtu for own in links if len(own) == 2 or len(set(own)) == 1 for mtu in own if mtu]
    return min(met, default=None)


def _routes(request: Request, name: Node) -> tuple[Route, ...]:
    listing = read_routes(request.path(name), None, name.place)
    if len(listing.hops) > MAX_ROUTES:
        cause = f"a filter takes at most {MAX_ROUTES:,} routes"
        raise ChainfoldError(name.place, cause, "aggregate those that leave by one interface")
    best: dict[tuple[int, int], Hop] = {}
    problems = Problems()
    rows = zip(listing.addresses, listing.lengths, listing.hops, listing.lines, strict=True)
    for address, length, hop, line in rows:
        if not all(path.interface or path.verdict for path in hop.paths or (hop,)):
            place, remedy = Place(listing.file, line), "give the output of 'ip route'"
            problems.add(ChainfoldError(place, "this route names no interface", remedy))
        span = address, address | FULL >> length
        if span not in best or hop.metric < best[span].metric:
            best[span] = hop
    problems.check()
    return tuple(
        (*span, tuple(path.interface for path in hop.paths or (hop,) if not path.verdict))
        for span, hop in best.items()
    )


def _lines(request: Request, name: Node) -> tuple[Line, ...]:
    path = request.path(name)
    return tuple(numbered_lines(plain_text(read_text(path, name.place)), Place(str(path))))
