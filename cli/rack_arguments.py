"""The arguments of the commands in `rack`."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path

from chainfold.cli import connections, filters, rack, routes, why
from chainfold.cli.repeats import refuse_repeats
from chainfold.cli.values import CHAIN_NAME, LOGS, add_number, add_subscriber, duration
from chainfold.controller.config.addresses import API

_WEEK = 604800
_Parser = argparse.ArgumentParser


def _attachment(text: str) -> tuple[str, dict[str, object]]:
    found = re.fullmatch(r"([^=]+)=([^@]+)(?:@([0-9]{1,4})(?:-([0-9]{1,4}))?)?", text)
    if not found or not 0 < int(found[3] or 1) <= int(found[4] or found[3] or 1) < 4095:
        raise argparse.ArgumentTypeError(
            "write PORT=NAME or PORT=NAME@VLAN, with a VLAN from 1 to 4094 "
            "or a range such as 100-199"
        )
    last = {"last_vlan": int(found[4])} if found[4] else {}
    return found[1], {"port": found[2], "vlan": int(found[3] or 0), **last}


def _name(text: str) -> str:
    if not re.fullmatch(CHAIN_NAME, text):
        raise argparse.ArgumentTypeError("use up to 64 small letters, digits, _ and -")
    return text


def _add_change_options(sub: _Parser, confirmable: bool = True) -> None:
    sub.add_argument("--dry-run", action="store_true", help="check everything, and change nothing")
    if confirmable:
        text = "roll back unless `confirm` is run within this time, such as 60s"
        sub.add_argument(
            "--confirm-within", type=duration(_WEEK, "a week"), metavar="TIME", help=text
        )
    text = (
        "go ahead even if that ends mappings which could have stayed, or stops traffic "
        "to push a new P4 program or to make room in the switch"
    )
    sub.add_argument("--disruptive", action="store_true", help=text)


def _add_apply(sub: _Parser) -> None:
    _add_change_options(sub)
    text = "put the chain's PORT on the rack's port NAME, or on its VLANs, such as 7 or 100-199; repeat it for more"
    sub.add_argument(
        "--port",
        dest="ports",
        type=_attachment,
        action="append",
        default=[],
        metavar="PORT=NAME[@VLAN]",
        help=text,
    )
    keeping = sub.add_mutually_exclusive_group()
    text = "keep redundant rules, and count each rule's hits (default: as it was)"
    keeping.add_argument("--keep-rules", action="store_true", default=None, help=text)
    text = "stop keeping and counting them"
    keeping.add_argument(
        "--no-keep-rules", dest="keep_rules", action="store_false", default=None, help=text
    )
    for option, what in ("--entries", "the switch's entries"), ("--flows", "each core's flows"):
        text = f"its share of {what}; 0 is no limit (default: as it was)"
        add_number(sub, option, (0, 2**31), text=text)


def _add_capture(sub: _Parser) -> None:
    add_subscriber(sub)
    sub.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("capture.pcapng"),
        metavar="FILE",
        help="default: %(default)s",
    )
    sub.add_argument("--name", type=_name, help="only in this chain")
    add_number(sub, "--seconds", (0.1, 600), 10)
    add_number(sub, "--packets", (1, 100_000), 1000)


def _add_relay(sub: _Parser) -> None:
    refuse_repeats(sub)
    sub.add_argument("socket", type=Path, metavar="SOCKET", help="the rewriter's")
    sub.add_argument("listen", metavar="tls:HOST:PORT")
    for option, text in (
        ("--ca", "who signs the controller's certificate"),
        ("--certificate", "this server's"),
        ("--key", "that certificate's"),
    ):
        sub.add_argument(option, type=Path, required=True, metavar="FILE", help=text)
    text = "this server's NAT logs, for `whois` through the API (default: %(default)s)"
    sub.add_argument("--logs", type=Path, default=Path(LOGS), metavar="DIR", help=text)


def add_api_options(sub: _Parser) -> None:
    """Adds the options that `rack.client_for` reads."""
    text = f"the controller, or several with commas between (default: $CHAINFOLD_API or {API})"
    sub.add_argument("--api", metavar="ADDRESS", help=text)
    text = "who signs a tls: controller's certificate (default: $CHAINFOLD_CA)"
    sub.add_argument("--ca", metavar="FILE", help=text)


def add_commands(command: Callable[..., _Parser]) -> None:
    def asking(run: Callable[[argparse.Namespace], int], *shared: str, name: str = "") -> _Parser:
        sub = command(name or run.__name__, run, *shared)
        refuse_repeats(sub)
        add_api_options(sub)
        if "name" in shared:
            sub.add_argument(
                "--name",
                type=_name,
                default="default",
                help="the chain's on the rack (default: %(default)s)",
            )
        return sub

    command("serve", rack.serve).add_argument(
        "rack", type=Path, metavar="RACK", help="see docs/rack.md"
    )
    _add_apply(asking(rack.apply, "chain", "name", "json"))
    asking(rack.confirm, "name", "json")
    _add_change_options(back := asking(rack.rollback, "name", "json"))
    add_number(back, "--to", (1, 2**31), text="default: the last", metavar="VERSION")
    _add_change_options(asking(rack.rebuild, "name", "json"), confirmable=False)
    _add_change_options(deleting := asking(rack.delete, "json"), confirmable=False)
    deleting.add_argument("name", type=_name, metavar="NAME")
    filters.add_block(asking(filters.block, "name", "json"))
    filters.add_prefixes(asking(filters.unblock, "name", "json"))
    filters.add_listing(asking(filters.blocks, "name", "json"))
    filters.add_set(asking(filters.address_set, "name", "json", name="set"))
    draining = asking(rack.drain, "json")
    draining.add_argument("rewriter", metavar="REWRITER", help="its name in the rack file")
    draining.add_argument("--undo", action="store_true", help="give it shards again")
    asking(rack.status, "json").add_argument("--name", type=_name, help="show this chain's history")
    routes.add_arguments(asking(routes.routes, "name", "json"))
    connections.add_arguments(asking(connections.connections, "name", "json"))
    asking(rack.capacity, "json")
    asking(rack.hits, "name", "json")
    watching = asking(rack.top)
    add_number(watching, "--interval", (0.1, 3600), 1, metavar="SECONDS")
    add_number(watching, "--count", (1, 2**31), text="end after N screens")
    why.add_arguments(diagnosing := asking(why.why, "json"))
    diagnosing.add_argument("--name", type=_name, help="its chain, if the address fits several")
    _add_capture(asking(rack.capture))
    _add_relay(command("relay", rack.relay))
