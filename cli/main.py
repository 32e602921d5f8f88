"""Runs a command, and turns its errors into one line and an exit status."""

import gc
import io
import os
import sys
from collections.abc import Sequence

from chainfold.cli.arguments import parser
from chainfold.common.errors import ChainfoldError, printable


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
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
