"""The command `routes`."""

from argparse import ArgumentParser, Namespace
from ipaddress import IPv4Address
from typing import Any

from chainfold.cli.rack import client_for, show
from chainfold.cli.route_screens import routes_lines
from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import address_of, parse_prefix


def add_arguments(sub: ArgumentParser) -> None:
    text = "show the live route for this address, or for the first address of this prefix"
    sub.add_argument("address", nargs="?", metavar="PREFIX", help=text)
    sub.add_argument("--router", help="its name in the chain (default: every live router)")


def routes(arguments: Namespace) -> int:
    """Show a chain's live routes by their next hops, or the one for an address."""
    address = None
    if arguments.address is not None:
        address = str(IPv4Address(address_of(parse_prefix(arguments.address))))
    client, name = client_for(arguments), arguments.name
    routers = [arguments.router]
    if not arguments.router:
        chains = {chain["name"]: chain for chain in client.ask("GET", "chains")["chains"]}
        chain = chains.get(name) or client.ask("GET", "chains", name)  # That says what there is.
        routers = [router["router"] for router in chain.get("routers", ())]
    if not routers:
        raise ChainfoldError(None, f"{name} has no live router", "give its router 'live: {}'")
    query = {"address": address} if address else None
    found: list[dict[str, Any]] = [
        client.ask("GET", "chains", name, "routes", router, query=query) for router in routers
    ]
    lines = routes_lines(found, address)
    return show(arguments, {"format": 1, "routers": found}, lines)
