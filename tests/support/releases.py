"""Stand-ins for an upgrade: edited copies of the package, and the things that tests ask of a stale rack."""

import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import chainfold


def another_release(folder, name="release", module="synthesizer/ir/plan.py", code="# A fix.\n"):
    """The command that runs `serve` from a copy of the package, with `code` at the end of a module."""
    copy = shutil.copytree(Path(chainfold.__file__).parent, folder / name / "chainfold")
    with (copy / module).open("a") as file:
        file.write(code)
    return "env", f"PYTHONPATH={copy.parent}", sys.executable, "-P", "-m", "chainfold", "serve"


def restart(rack, serve=None):
    rack.stop("controller")
    rack.serve = serve or rack.serve
    rack.start_controller()


def chains(status):
    return {chain["name"]: chain for chain in status["chains"]}


def until_fresh(rack):
    return chains(rack.until(lambda status: not status["stale"] and not status["step"]))


def until_stuck(rack, words, name="default"):
    """Until a rebuild has failed for a cause with these words. Returns the obstacle."""

    def obstacle(status):
        found = (chains(status)[name]["stale"] or {}).get("obstacle")
        return found if found and words in found["cause"] else None

    return obstacle(rack.until(obstacle))


def history(rack, name="default"):
    return rack.client.ask("GET", "chains", name)["history"]


def in_state(rack, statement, *values):
    with closing(sqlite3.connect(rack.folder / "state/state.db")) as database, database:
        return database.execute(statement, values).fetchall()
