"""The command `connections`: its arguments, and its answer as text."""

import json
from argparse import ArgumentParser, Namespace
from typing import Any

from chainfold.cli.output import say, warn
from chainfold.cli.rack import client_for
from chainfold.cli.tables import joined, table
from chainfold.cli.values import add_number
from chainfold.common.errors import ChainfoldError, counted

Json = dict[str, Any]
STATES = (
    "syn_sent",
    "syn_received",
    "established",
    "fin_wait",
    "close_wait",
    "last_ack",
    "time_wait",
    "close",
    "unreplied",
)
_FILTERS = ("address", "peer", "firewall", "protocol", "port", "state")


def add_arguments(sub: ArgumentParser) -> None:
    text = "an address or a prefix that has either end"
    sub.add_argument("address", nargs="?", metavar="PREFIX", help=text)
    sub.add_argument("peer", nargs="?", metavar="PEER", help="one that has the other end")
    sub.add_argument("--firewall", metavar="FUNCTION", help="default: all of the chain's")
    sub.add_argument("--protocol", help="a name such as tcp or esp, or a number")
    add_number(sub, "--port", (0, 65535), text="of either end", metavar="PORT")
    sub.add_argument("--state", choices=STATES, metavar="STATE", help=", ".join(STATES))
    add_number(sub, "--limit", (0, 100_000), 100, "list so many at most; all are counted")
    sub.add_argument("--end", action="store_true", help="end all that match, listed or not")
    sub.add_argument("--all", action="store_true", help="with --end, in place of a filter")


def connections(arguments: Namespace) -> int:
    """List the connections that a running chain's stateful firewalls track, or end them."""
    filters = {key: value for key in _FILTERS if (value := getattr(arguments, key)) is not None}
    if arguments.all and filters:
        raise ChainfoldError(None, "--all rules out a filter", "leave one out")
    if arguments.end and not (filters or arguments.all):
        remedy = "give a prefix or another filter, or --all for every connection"
        raise ChainfoldError(None, "--end needs to know which connections", remedy)
    client, path = client_for(arguments), ("chains", arguments.name, "connections")
    asked = filters | {"limit": arguments.limit}
    if arguments.end:
        found = client.ask("POST", *path, "end", body=asked | {"all": arguments.all})
    else:
        found = client.ask("GET", *path, query=asked)
    missed = "ended" if arguments.end else "counted"
    warn(
        [
            f"{name} does not answer, so its connections were not {missed}"
            for name in found["unanswered"]
        ]
    )
    say([json.dumps(found)] if arguments.json else _lines(found))
    return 1 if found["unanswered"] else 0


def _end(connection: Json, side: str) -> str:
    if f"{side}_port" in connection:
        return f"{connection[side]}:{connection[f'{side}_port']}"
    if "identifier" in connection and side == connection["opened_from"]:
        return f"{connection[side]} id {connection['identifier']}"
    return str(connection[side])


def _lines(found: Json) -> list[str]:
    rows = [
        (
            each["table"],
            each["protocol"],
            _end(each, "inside"),
            _end(each, "outside"),
            *(each[key] for key in ("opened_from", "state", "seconds")),
        )
        for each in found["connections"]
    ]
    total = counted(found["matched"], "connection") + (" ended" if found["ended"] else "")
    if len(rows) < found["matched"]:
        total += f", {len(rows):,} of them shown"
    return joined(
        table("FIREWALL PROTOCOL INSIDE OUTSIDE OPENED-FROM STATE SECONDS", rows), [total]
    )
