"""Runs a command, and turns its errors into one line and an exit status."""

import gc
import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from chainfold.cli import rack_arguments
from chainfold.cli.parsing import Commands
from chainfold.common.errors import ChainfoldError, printable


def _parse(words: Sequence[str]) -> Namespace:
    """A rack's commands must start quickly, so they do without the others, which import the compiler."""
    commands = Commands()
    rack_arguments.add_commands(commands.add)
    if words and words[0] in commands:
        return commands.parse(words)
    from chainfold.cli.arguments import parser

    return parser().parse_args(words)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A user's text may not fit the locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(1_000_000)  # A long list is millions of small objects, and none is in a cycle.
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except ChainfoldError as error:
        print(f"chainfold: {error}", file=sys.stderr)
        return 2
    except MemoryError:
        print("chainfold: out of memory; raise `ulimit -v`, or free some", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        print(f"chainfold: {printable(str(error))}", file=sys.stderr)
        return 2
    return status
