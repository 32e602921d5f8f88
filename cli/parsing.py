"""The parser's frame, and the options that commands share. It imports nothing slow."""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from chainfold.cli.values import add_number

MOST_REWRITERS = 16
Command: TypeAlias = Callable[[argparse.Namespace], int]


def _input(text: str) -> tuple[str, Path]:
    port, _, file = text.partition("=")
    if not (port and file):
        raise argparse.ArgumentTypeError("write it as PORT=FILE.pcap")
    return port, Path(file)


def _define(text: str) -> tuple[str, str]:
    if not (found := re.fullmatch(r"\$?(\w+)=(.*)", text, re.ASCII | re.DOTALL)):
        raise argparse.ArgumentTypeError("write it as NAME=VALUE")
    return found[1], found[2]


class Commands:
    def __init__(self) -> None:
        self.parser = argparse.ArgumentParser(
            prog="chainfold",
            description="Fold a chain of network functions into one read and one write.",
        )
        self._subparsers = self.parser.add_subparsers(required=True, metavar="COMMAND")

    def __contains__(self, name: str) -> bool:
        return name in self._subparsers.choices

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        """The first word is one of the commands. Options may stand among a list of prefixes."""
        if words[0] in ("block", "unblock", "set"):
            sub: argparse.ArgumentParser = self._subparsers.choices[words[0]]
            return sub.parse_intermixed_args(words[1:])
        return self.parser.parse_args(words)

    def add(self, name: str, run: Command, *shared: str) -> argparse.ArgumentParser:
        """Adds a command, with the groups of common options that `shared` names."""
        sub = self._subparsers.add_parser(name, help=run.__doc__, description=run.__doc__)
        sub.set_defaults(run=run)
        if "chain" in shared:
            text = "a .yaml chain (see docs/yaml.md), a .prop chain file or a .click file"
            sub.add_argument("chain", type=Path, metavar="CHAIN", help=text)
            sub.add_argument(
                "-D",
                dest="defines",
                type=_define,
                action="append",
                default=[],
                metavar="NAME=VALUE",
                help="set a Click variable; repeat it for more. CHAINFOLD_PACING=drop accepts "
                "Click's shapers, which then limit nothing",
            )
        if "in" in shared:
            text = "frames that enter at PORT, such as NF_1.eth0; repeat it for more"
            sub.add_argument(
                "--in",
                dest="inputs",
                type=_input,
                action="extend",
                nargs="+",
                required=name != "replay",
                metavar="PORT=FILE",
                help=text,
            )
        if "rewriters" in shared:
            usual = "1, or as --compiled has" if "compiled" in shared else "%(default)s"
            add_number(
                sub,
                "--rewriters",
                (1, MOST_REWRITERS),
                1,
                f"spread state over N (default: {usual})",
            )
            sub.add_argument(
                "--exact",
                action="store_true",
                help="remove the target's harmless differences from Click, by sending the traffic "
                "concerned to the rewriters",
            )
            sub.add_argument(
                "--p4src", type=Path, metavar="DIR", help="an edited copy of the P4 program"
            )
        if "compiled" in shared:
            sub.set_defaults(rewriters=None)
            text = "take these files as they are; do not compile"
            sub.add_argument("--compiled", type=Path, metavar="DIR", help=text)
        if "logs" in shared:
            text = "keep a carrier NAT's logs here, and start as a rewriter does after those in it"
            sub.add_argument("--logs", type=Path, metavar="DIR", help=text)
        if "output" in shared:
            sub.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
        if "json" in shared:
            sub.add_argument("--json", action="store_true", help="print JSON instead of text")
        return sub
