"""The command `why`: its arguments, and its answer as text."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

from chainfold.cli.output import say
from chainfold.cli.rack import client_for
from chainfold.cli.rack_screens import on_vlan
from chainfold.cli.values import add_number, add_subscriber, address
from chainfold.common.errors import ChainfoldError, counted

Json = dict[str, Any]
_BLOCKS_SHOWN = 8
_NO_LINE = {"acl": "no line matches", "route": "no route matches", "function": ""}


def add_arguments(sub: ArgumentParser) -> None:
    add_subscriber(sub)
    text = "follow a connection to this address (default: one on the Internet); nothing is sent"
    sub.add_argument("--to", type=address, metavar="ADDRESS", help=text)
    add_number(sub, "--to-port", (1, 65535), text="default: 443", metavar="PORT")
    sub.add_argument("--protocol", choices=["tcp", "udp", "icmp"], help="default: tcp")


def why(arguments: Namespace) -> int:
    """Say why a subscriber is offline: its port, rules, routes, quotas, drops and next hops."""
    if arguments.protocol == "icmp" and arguments.to_port:
        raise ChainfoldError(None, "ICMP has no ports", "leave out --to-port")
    given = {
        "chain": arguments.name,
        "protocol": arguments.protocol,
        "destination": arguments.to,
        "port": arguments.to_port,
    }
    query = {key: str(value) for key, value in given.items() if value is not None}
    path = "subscribers", str(arguments.subscriber), "diagnosis"
    found = client_for(arguments).ask("GET", *path, query=query)
    say([json.dumps(found)] if arguments.json else _lines(found))
    return 1 if found["causes"] else 0


def _lines(found: Json) -> Iterator[str]:
    if found["causes"]:
        yield from (f"cause: {cause}" for cause in found["causes"])
    else:
        yield f"nothing that the rack can see keeps {found['subscriber']} offline"
    yield from (f"note: {note}" for note in found["notes"])
    yield ""
    yield from (f"{label:<10}{text}" for label, text in _rows(found))


def _rows(found: Json) -> Iterator[tuple[str, str]]:
    yield "chain", found["chain"]
    yield "port", " or ".join(map(_port, found["ports"]))
    yield "owner", _owner(found["owner"])
    yield from _leg("outbound", found["outbound"])
    if found["reply"]:
        yield from _leg("reply", found["reply"])
    if found["nat"] and found["owner"]["rewriter"] not in found["unanswered"]:
        yield from _nat(found["nat"])
    for drop in found["drops"]:
        times = f"from {drop['first']:.0f} s ago to {drop['last']:.0f} s ago"
        yield "drops", f"{drop['reason']}: {counted(drop['packets'], 'packet')}, {times}"
    if not found["drops"] and not found["unanswered"]:
        yield "drops", "none in the last 5 minutes, beyond those that the chain asks for"


def _port(port: Json) -> str:
    text = f"{port['name']}, on the rack's port {on_vlan(port['port'], port)}"
    return f"{text}, which is down" if port["down"] else text


def _owner(owner: Json | None) -> str:
    if not owner:
        return "any rewriter; only a carrier NAT keeps a subscriber on one"
    if not owner["rewriter"]:
        return f"none, for shard {owner['shard']}"
    return f"{owner['rewriter']} ({owner['state']}), for shard {owner['shard']}"


def _leg(label: str, leg: Json) -> Iterator[tuple[str, str]]:
    yield label, leg["packet"]
    for line in leg["lines"]:
        verb = "routes" if line["kind"] == "route" else "permits"
        verb = "drops" if line["drops"] else verb
        text = line["text"] or _NO_LINE[line["kind"]]
        yield "", f"  {line['function']} {verb} it: {line['place']}  {text}"
    if leg["next_hop"]:
        yield "", f"  next hop {_next_hop(leg['next_hop'])}"
    if leg["exit"]:
        yield "", f"  out of {_port(leg['exit'])}"


def _next_hop(hop: Json) -> str:
    if hop["state"] == "resolved":
        return f"{hop['address']} is at {hop['mac']}, heard {hop['heard']:.0f} s ago"
    if hop["state"] == "silent":
        return f"{hop['address']} does not answer ARP"
    return f"{hop['address']} has no ARP entry yet"


def _nat(nat: Json) -> Iterator[tuple[str, str]]:
    yield "public", f"{nat['public'] or 'no address now'}, in {nat['name']}"
    for protocol, use in nat["mappings"].items():
        yield protocol, f"{use['live']:,} of {use['quota']:,} mappings, {use['resting']:,} resting"
    yield "sessions", f"{nat['sessions']['live']:,} of {nat['sessions']['quota']:,}"
    if nat["range"]:
        yield "range", nat["range"]
    if blocks := nat["blocks"]:
        more = f", and {len(blocks) - _BLOCKS_SHOWN:,} more" if len(blocks) > _BLOCKS_SHOWN else ""
        yield "blocks", ", ".join(blocks[:_BLOCKS_SHOWN]) + more
