"""The controller's answers about live routes, bundles and ranges of VLANs, as text."""

from collections.abc import Iterator, Sequence
from typing import Any

from chainfold.cli.tables import joined, table
from chainfold.common.errors import counted

Json = dict[str, Any]


def _feed(router: Json) -> str:
    if router["feed"] == "silent" and router["silent_seconds"] is not None:
        return f"silent for {router['silent_seconds']:,.0f} s"
    return str(router["feed"])


def _hop(hop: Json, is_alone: bool) -> str:
    text = hop["interface"].strip("()")
    text = f"{hop['gateway']} on {text}" if hop["gateway"] else text
    if not hop["up"]:
        return f"{text} (down)"
    return text if is_alone else f"{text} ({hop['share']:.0%})"


def _hops(hops: Sequence[Json]) -> str:
    return ", ".join(_hop(hop, len(hops) == 1) for hop in hops)


def _route(router: Json, address: str) -> list[str]:
    if not (route := router["route"]):
        return [f"{router['router']}: no live route covers {address}, so its own routes decide"]
    where = f"looked up in the {route['where']}"
    return [f"{router['router']}: {route['prefix']} via {_hops(route['next_hops'])}; {where}"]


def _groups(router: Json) -> list[str]:
    head = (
        f"{router['router']}: {counted(router['routes'], 'live route')}, "
        f"{router['in_switch']:,} held by the switch, {counted(router['blackholes'], 'blackhole')}, "
        f"{router['refused']:,} refused; feed: {_feed(router)}"
    )
    rows = [
        (
            group["routes"],
            "switch" if group["in_switch"] else "rewriters",
            _hops(group["next_hops"]),
        )
        for group in router["groups"]
    ]
    hidden = router["group_count"] - len(rows)
    more = [f"... {counted(hidden, 'less used group')}"] if hidden > 0 else []
    return joined([head], table("ROUTES HANDLED-BY NEXT-HOPS", rows) + more)


def routes_lines(routers: Sequence[Json], address: str | None) -> list[str]:
    return joined(*(_route(each, address) if address else _groups(each) for each in routers))


def _members(bundle: Json) -> Iterator[str]:
    for member in bundle["members"]:
        state = "in use" if member["in_use"] else "not in use" if member["up"] else "down"
        yield f"{member['port']} {state}"


def status_lines(found: Json) -> list[str]:
    """For `chainfold status`. A controller of an earlier release says nothing of these."""
    counts = "routes", "in_switch", "blackholes", "refused"
    routers = (
        (chain["name"], router["router"], *(router[key] for key in counts), _feed(router))
        for chain in found["chains"]
        for router in chain.get("routers", ())
    )
    ports = found.get("ports", {"bundles": (), "ranges": ()})
    bundles = (
        (bundle["name"], "yes" if bundle["lacp"] else "no", ", ".join(_members(bundle)))
        for bundle in ports["bundles"]
    )
    ranges = ((r["chain"], r["port"], r["vlans"], r["stations"]) for r in ports["ranges"])
    return joined(
        table("CHAIN ROUTER ROUTES IN-SWITCH BLACKHOLES REFUSED FEED", routers),
        table("BUNDLE LACP MEMBERS", bundles),
        table("CHAIN PORT VLANS STATIONS", ranges),
    )
