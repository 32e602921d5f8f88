"""The command that joins a rack to routing daemons, LACP partners and access VLANs."""

import gc
from argparse import ArgumentParser, Namespace
from pathlib import Path

from chainfold.cli.rack import client_for
from chainfold.cli.rack_arguments import add_api_options
from chainfold.cli.values import add_number


def add_arguments(sub: ArgumentParser) -> None:
    text = "this server's interface that is wired to the rack file's agent port"
    sub.add_argument("interface", metavar="INTERFACE", help=text)
    add_api_options(sub)
    text = "the kernel's routing table that the daemons write (default: %(default)s, the main one)"
    add_number(sub, "--table", (1, 2**32 - 1), 254, text)
    daemon = sub.add_mutually_exclusive_group()
    text = "take FlowSpec rules from BIRD, such as /run/bird/bird.ctl"
    daemon.add_argument("--bird", type=Path, metavar="SOCKET", help=text)
    text = "take FlowSpec rules from FRR, such as /run/frr/bgpd.vty"
    daemon.add_argument("--frr", type=Path, metavar="SOCKET", help=text)


def agent(arguments: Namespace) -> int:
    """Join a rack to routing daemons, LACP partners and access VLANs, until it is stopped."""
    from chainfold.agent.service import Settings, run

    gc.set_threshold(100_000)  # A daemon makes reference cycles, so collect more often.
    settings = Settings(arguments.interface, arguments.table, arguments.bird, arguments.frr)
    run(settings, client_for(arguments))
    return 0
