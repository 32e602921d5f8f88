"""The command that joins a rack to routing daemons, LACP partners and access VLANs."""

import gc
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from chainfold.cli.rack import client_for
from chainfold.cli.rack_arguments import add_api_options
from chainfold.cli.values import add_number


def _bird_name(text: str) -> str:
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]{0,63}", text):
        raise ArgumentTypeError("use up to 64 letters, digits and _")
    return text


def add_arguments(sub: ArgumentParser) -> None:
    text = "this server's interface that is wired to the rack file's agent port"
    sub.add_argument("interface", metavar="INTERFACE", help=text)
    add_api_options(sub)
    text = "the kernel's routing table that the daemons write (default: %(default)s, the main one)"
    add_number(sub, "--table", (1, 2**32 - 1), 254, text)
    text = "take FlowSpec rules from BIRD's control socket, such as /run/bird/bird.ctl"
    sub.add_argument("--bird", type=Path, metavar="SOCKET", help=text)
    text = "BIRD's flow4 table (default: %(default)s)"
    sub.add_argument("--bird-table", type=_bird_name, default="flowtab4", metavar="NAME", help=text)


def agent(arguments: Namespace) -> int:
    """Join a rack to routing daemons, LACP partners and access VLANs, until it is stopped."""
    from chainfold.agent.service import Settings, run

    gc.set_threshold(100_000)  # A daemon makes reference cycles, so collect more often.
    settings = Settings(arguments.interface, arguments.table, arguments.bird, arguments.bird_table)
    run(settings, client_for(arguments))
    return 0
