"""The command `routes`."""

from argparse import ArgumentParser, Namespace
from typing import Any

from chainfold.cli.rack import client_for, show
from chainfold.cli.route_screens import routes_lines
from chainfold.cli.values import address
from chainfold.common.errors import ChainfoldError


def add_arguments(sub: ArgumentParser) -> None:
    text = "show the live route for this destination"
    sub.add_argument("address", type=address, nargs="?", metavar="ADDRESS", help=text)
    sub.add_argument("--router", help="its name in the chain (default: every live router)")


def routes(arguments: Namespace) -> int:
    """Show a chain's live routes by their next hops, or the one for an address."""
    client, name = client_for(arguments), arguments.name
    routers = [arguments.router]
    if not arguments.router:
        chains = {chain["name"]: chain for chain in client.ask("GET", "chains")["chains"]}
        chain = chains.get(name) or client.ask("GET", "chains", name)  # That says what there is.
        routers = [router["router"] for router in chain.get("routers", ())]
    if not routers:
        raise ChainfoldError(None, f"{name} has no live router", "give its router 'live: {}'")
    query = {"address": str(arguments.address)} if arguments.address else None
    found: list[dict[str, Any]] = [
        client.ask("GET", "chains", name, "routes", router, query=query) for router in routers
    ]
    lines = routes_lines(found, arguments.address and str(arguments.address))
    return show(arguments, {"format": 1, "routers": found}, lines)
