"""The routes that `chainfold agent` uses, and those that show what it has told the rack."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import pack_edits, unpack_edits
from chainfold.controller.api.requests import parse_ipv4
from chainfold.controller.api.routes import Json
from chainfold.controller.errors import BadRequest
from chainfold.controller.rack.controller import Controller
from chainfold.controller.rack.health import verdict
from chainfold.controller.rack.ports import views as port_views
from chainfold.controller.rack.routing import views
from chainfold.controller.rack.routing.groups import NextHops, Path
from chainfold.controller.rack.routing.table import Update
from chainfold.synthesizer.model.runtime import NextHop

_LONGEST_PROBLEM = 500


def _unpacked(text: str, key: str) -> dict[int, int]:
    try:
        data = base64.b64decode(text, validate=True)
        if len(data) % 8 == 0:
            return unpack_edits(data)
    except ValueError:
        pass
    raise BadRequest(None, f"'{key}' is not base64 of 64-bit words", "see /v1/openapi.json")


def _path(hop: Mapping[str, Any]) -> Path:
    gateway = hop.get("gateway")
    return Path(hop["interface"], int(parse_ipv4(gateway)) if gateway else 0)


def _next_hops(given: Sequence[Mapping[str, Any]]) -> NextHops:
    return tuple(sorted({NextHop(*_path(hop), int(hop.get("weight", 1))) for hop in given}))


async def feed_routes(
    controller: Controller,
    *,
    name: str,
    router: str,
    feed: str,
    step: Literal["begin", "more", "end", "edit"] = "edit",
    next_hops: Sequence[Sequence[Json]] = (),
    edits: str = "",
    down: Sequence[Json] = (),
    peers: Sequence[str] = (),
    problem: str = "",
) -> Json:
    leading = controller.leading()
    found = leading.routing.router(name, router)
    groups, dead = [*map(_next_hops, next_hops)], frozenset(map(_path, down))
    addresses = tuple(int(parse_ipv4(peer)) for peer in peers)
    update = Update(feed, step, groups, _unpacked(edits, "edits"), dead, problem[:_LONGEST_PROBLEM])
    table, before = found.table, found.table.refusal_count
    await leading.finish(found.take(update))
    leading.rack.bgp_peers[name] = addresses
    return {
        "routes": len(table.routes),
        "refused": table.refusal_count - before,
        "problems": table.problems(),
    }


async def show_routes(
    controller: Controller, *, name: str, router: str, address: str | None = None
) -> Json:
    found = controller.leading().routing.router(name, router)
    return views.details(found, None if address is None else int(parse_ipv4(address)))


async def list_twins(controller: Controller) -> Json:
    rack = controller.leading().rack
    faults, _ = await verdict.await_evidence(rack)
    if rack.lost or rack.evidence.has_unknown_chains:  # An empty answer would end the BGP sessions.
        cause = "the controller does not know all that the rack runs"
        raise ChainfoldError(None, cause, "see `chainfold status`")
    return views.twins(rack, {name for name, own in faults.items() if not own})


async def report_ports(
    controller: Controller,
    *,
    lacp: Sequence[int] | None = None,
    stations: Mapping[str, str] | None = None,
    wants_stations: bool = False,
) -> Json:
    leading = controller.leading()
    learned = {int(slot): _unpacked(text, "stations") for slot, text in (stations or {}).items()}
    await leading.finish(leading.ports.report(lacp, learned))
    found = port_views.for_agent(leading.rack, leading.ports)
    for each in found["ranges"] if wants_stations else ():
        known = pack_edits(leading.ports.stations.get(each["slot"], {}))
        each["stations"] = base64.b64encode(known).decode()
    return found
