"""The commands that run a rack, or ask its controller."""

import gc
import json
import os
import sys
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

from chainfold.cli import output, rack_screens
from chainfold.cli.change_screens import change_lines
from chainfold.cli.output import say, warn
from chainfold.cli.progress import Progress
from chainfold.cli.repeats import by_key
from chainfold.common.errors import ChainfoldError
from chainfold.controller.api.client import Client
from chainfold.controller.config.addresses import API, Address, Identity, parse_address

_HOME_AND_CLEAR = "\x1b[H\x1b[J"


def client_for(arguments: Namespace) -> Client:
    texts = (arguments.api or os.environ.get("CHAINFOLD_API") or API).split(",")
    ca = arguments.ca or os.environ.get("CHAINFOLD_CA")
    token = os.environ.get("CHAINFOLD_TOKEN", "").strip()
    return Client([parse_address(text.strip()) for text in texts], token, Path(ca) if ca else None)


def show(arguments: Namespace, found: dict[str, Any], lines: list[str]) -> int:
    warn(found.get("warnings", ()))
    say([json.dumps(found)] if arguments.json else lines)
    return 0


def _given(**values: object) -> dict[str, object]:
    return {key: value for key, value in values.items() if value is not None}


def _change_options(arguments: Namespace) -> dict[str, object]:
    return _given(
        dry_run=arguments.dry_run,
        confirm_within=arguments.confirm_within,
        disruptive=arguments.disruptive,
    )


def serve(arguments: Namespace) -> int:
    """Run the controller of the rack that a file describes, until it is stopped."""
    from chainfold.controller import daemon

    # A daemon makes reference cycles, so collect more often than a compile.
    # The middle generation is kept small, or one edit in a few would pay for all the others.
    gc.set_threshold(100_000, 0, 60)
    daemon.serve(arguments.rack)
    return 0


def relay(arguments: Namespace) -> int:
    """Offer a rewriter's control socket to a controller on another machine, over mutual TLS."""
    import asyncio

    from chainfold.controller.rewriter.relay import relay

    if (listen := parse_address(arguments.listen)).scheme != "tls":
        raise ChainfoldError(None, f"{listen} would ask for no certificate", "write tls:HOST:PORT")
    identity = Identity(arguments.ca, arguments.certificate, arguments.key)
    asyncio.run(relay(listen, Address("unix", str(arguments.socket)), identity, arguments.logs))
    return 0


def apply(arguments: Namespace) -> int:
    """Prove a chain, and put it on the rack in place of the running one, without losing a packet."""
    from chainfold.synthesizer.frontends.bundle import bundle_of

    ports, defines = by_key("--port", arguments.ports), by_key("-D", arguments.defines)
    client, bundle = client_for(arguments), bundle_of(arguments.chain, defines)
    settings = _given(
        ports=ports,
        share=_given(entries=arguments.entries, flows=arguments.flows),
        keep_rules=arguments.keep_rules,
    )
    body = _change_options(arguments) | bundle.as_request() | settings
    with Progress("applying"):
        found = client.ask("PUT", "chains", arguments.name, body=body)
    return show(arguments, found, change_lines(found))


def rollback(arguments: Namespace) -> int:
    """Go back to an earlier version of a chain."""
    body = _change_options(arguments) | _given(to=arguments.to)
    found = client_for(arguments).ask("POST", "chains", arguments.name, "rollback", body=body)
    return show(arguments, found, change_lines(found))


def rebuild(arguments: Namespace) -> int:
    """Rebuild a stale chain from its stored files now. The rack does so itself unless traffic must stop."""
    body = {"dry_run": arguments.dry_run, "disruptive": arguments.disruptive}
    with Progress("rebuilding"):
        found = client_for(arguments).ask("POST", "chains", arguments.name, "rebuild", body=body)
    return show(arguments, found, change_lines(found))


def confirm(arguments: Namespace) -> int:
    """Keep a change that was made with --confirm-within."""
    found = client_for(arguments).ask("POST", "chains", arguments.name, "confirm")
    return show(arguments, found, [f"version {found['version']} of {found['chain']} stays"])


def delete(arguments: Namespace) -> int:
    """Remove a chain, with its flows and its history. Its ports then drop all."""
    client = client_for(arguments)
    if arguments.dry_run or arguments.disruptive:
        # An older controller, or a proxy, would ignore the body of a DELETE and go ahead.
        body = {"dry_run": arguments.dry_run, "disruptive": arguments.disruptive}
        found = client.ask("POST", "chains", arguments.name, "delete", body=body)
    else:
        found = client.ask("DELETE", "chains", arguments.name)
    return show(arguments, found, change_lines(found))


def drain(arguments: Namespace) -> int:
    """Move a rewriter's shards, with their state, to the others."""
    body = {"drained": not arguments.undo}
    found = client_for(arguments).ask("PUT", "rewriters", arguments.rewriter, body=body)
    text = f"{found['name']} is {found['state']}, with {found['shards']} shards"
    return show(arguments, found, [text])


def status(arguments: Namespace) -> int:
    """Show the rack's switch, rewriters and chains, or one chain's history."""
    if arguments.name:
        found = client_for(arguments).ask("GET", "chains", arguments.name)
        return show(arguments, found, rack_screens.history_lines(found))
    found = client_for(arguments).ask("GET", "status")
    return show(arguments, found, rack_screens.status_lines(found))


def capacity(arguments: Namespace) -> int:
    """Show what the rack can do, and has free."""
    found = client_for(arguments).ask("GET", "capacity")
    return show(arguments, found, rack_screens.capacity_lines(found))


def hits(arguments: Namespace) -> int:
    """Show how many packets each line of each ACL has matched. It needs `apply --keep-rules`."""
    found = client_for(arguments).ask("GET", "chains", arguments.name, "hits")
    return show(arguments, found, rack_screens.hit_lines(found["rules"]))


def top(arguments: Namespace) -> int:
    """Show the rack's rates by core, class and drop reason, until Ctrl-C."""
    client, rates, shown = client_for(arguments), rack_screens.Rates(), 0
    rates.lines(client.ask("GET", "status"), time.monotonic())
    while shown != arguments.count:
        time.sleep(arguments.interval)
        lines = rates.lines(client.ask("GET", "status"), time.monotonic())
        if sys.stdout.isatty():
            width, height = os.get_terminal_size()
            lines = [line[: width or None] for line in lines[: height - 1 if height else None]]
            sys.stdout.write(_HOME_AND_CLEAR)
        say(lines if sys.stdout.isatty() else [*lines, ""])
        shown += 1
    return 0


def capture(arguments: Namespace) -> int:
    """Write a subscriber's frames, before and after translation and with drop reasons, as pcapng."""
    body = _given(
        subscriber=str(arguments.subscriber),
        chain=arguments.name,
        seconds=arguments.seconds,
        packets=arguments.packets,
    )
    file = arguments.output
    output.write_files(file.parent, {})  # Fail now if the folder cannot be written.
    with Progress("capturing"):
        data = client_for(arguments).fetch("POST", "v1", "captures", body=body)
    output.write_files(file.parent, {file.name: data})
    say([f"wrote {file}"])
    return 0
