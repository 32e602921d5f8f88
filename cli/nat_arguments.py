"""The arguments of the commands in `nat`."""

import argparse
from collections.abc import Callable
from datetime import tzinfo
from pathlib import Path
from typing import TypeVar

from chainfold.cli import nat
from chainfold.cli.rack_arguments import add_api_options
from chainfold.cli.repeats import refuse_repeats
from chainfold.cli.values import LOGS, add_number, add_subscriber
from chainfold.common.errors import ChainfoldError
from chainfold.controller.natlog.abuse_reports import read_protocol, read_remote
from chainfold.controller.natlog.times import zone_named

T = TypeVar("T")
_Parser = argparse.ArgumentParser


def _as_type(read: Callable[[str], T]) -> Callable[[str], T]:
    def convert(text: str) -> T:
        try:
            return read(text)
        except ChainfoldError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def _zone(text: str) -> tzinfo:
    if not (zone := zone_named(text)):
        raise argparse.ArgumentTypeError("write it like UTC, +01:00 or Europe/Berlin")
    return zone


def _add_whois(sub: _Parser) -> None:
    text = "public; for ICMP, the identifier; for ESP and GRE, the address alone"
    sub.add_argument("endpoint", nargs="?", metavar="ADDRESS:PORT", help=text)
    text = "with its zone, such as 2026-03-01T14:05:09Z or a mail's date; or Unix time, or now"
    sub.add_argument("--at", metavar="TIME", help=text)
    text = "answer each report in a CSV or text file, in place of ADDRESS:PORT and --at"
    sub.add_argument("--reports", type=Path, metavar="FILE", help=text)
    text = "tcp, udp, icmp, gre, esp or the number of one (default: any)"
    sub.add_argument("--protocol", type=_as_type(read_protocol), help=text)
    text = "for ESP and GRE: the other end of the tunnel (default: any)"
    sub.add_argument("--remote", type=_as_type(read_remote), metavar="ADDRESS", help=text)
    text = "of times that name none, such as UTC, +01:00 or Europe/Berlin"
    sub.add_argument("--zone", type=_zone, help=text)
    sub.add_argument("--dates", choices=["dmy", "mdy"], help="the order of a date like 01/02/2026")
    sub.add_argument("--name", help="only in this chain of a rack")
    text = "how far off TIME may be"
    add_number(sub, "--slack", (0.0, 86400), 1, text, metavar="SECONDS")
    text = f"a folder of logs; repeat it for more (default: $CHAINFOLD_LOGS or {LOGS})"
    sub.add_argument("--logs", type=Path, action="append", default=[], metavar="DIR", help=text)


def _add_sessions(sub: _Parser) -> None:
    add_subscriber(sub)
    sub.add_argument("--clear", action="store_true", help="end them too")
    sub.add_argument("--name", help="its chain, on a rack that has several")
    text = f"a control socket, or a folder of them; repeatable (default: $CHAINFOLD_SOCKETS or {nat.SOCKETS})"
    sub.add_argument(
        "--rewriter",
        dest="sockets",
        type=Path,
        action="append",
        default=[],
        metavar="SOCKET",
        help=text,
    )


def add_commands(command: Callable[..., _Parser]) -> None:
    for run, add in (nat.whois, _add_whois), (nat.sessions, _add_sessions):
        sub = command(run.__name__, run, "json")
        refuse_repeats(sub)
        add(sub)
        add_api_options(sub)
