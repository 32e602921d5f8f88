"""Runs a command in the test's own process, for tests that ask many short questions."""

import gc
import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

from chainfold.cli.main import main


class Said(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def command(*arguments):
    thresholds = gc.get_threshold()
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as refusal:
            status = refusal.code
        finally:
            gc.set_threshold(*thresholds)
    return Said(status, out.getvalue(), err.getvalue())
