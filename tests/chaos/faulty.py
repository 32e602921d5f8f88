"""`chainfold`, with the fault that the file $CHAOS_FAULT names. Most act only within an apply or a rebuild.

`die N`: SIGKILL, after its Nth step. `blind`: the switch's sizes are not known.
`corrupt`: one entry is sent in a form that the switch must refuse.
`slow move`: the next move of shards takes two seconds.
"""

import asyncio
import os
import signal
import sys
from functools import wraps
from pathlib import Path

from chainfold.cli.main import main
from chainfold.controller.rack import admission
from chainfold.controller.rack.install import Installation
from chainfold.controller.rewriter.client import RewriterClient
from chainfold.controller.store.etcd import EtcdStore
from chainfold.controller.store.sqlite import SqliteStore
from chainfold.controller.switch.shadow import ShadowTables

FILE = Path(os.environ["CHAOS_FAULT"])
fault = []


def around(owner, name):
    def replace(wrapper):
        real = getattr(owner, name)
        setattr(owner, name, wraps(real)(lambda *arguments: wrapper(real, *arguments)))
        return wrapper

    return replace


def step(text):
    if fault[:1] == ["die"]:
        fault[1] = int(fault[1]) - 1
        if not fault[1]:
            FILE.write_text(f"died {text}")
            os.kill(os.getpid(), signal.SIGKILL)


@around(Installation, "_switch_to")
async def switch_to(real, *arguments):
    fault[:] = FILE.read_text().split() if FILE.exists() else []
    try:
        step("before anything")
        await real(*arguments)
    finally:
        fault.clear()


@around(admission, "check_room")
async def check_room(real, *arguments):
    if not (FILE.exists() and FILE.read_text() == "blind"):
        await real(*arguments)


@around(RewriterClient, "export")
async def export(real, *arguments):
    if FILE.exists() and FILE.read_text() == "slow move":
        FILE.unlink()
        await asyncio.sleep(2)
    return await real(*arguments)


@around(ShadowTables, "write")
async def write(real, tables, changes):
    items = list(changes.items())
    if fault == ["corrupt"] and items:
        (key, does), fault[:] = items[-1], []
        if isinstance(key.table, int):
            items[-1] = key, does._replace(goto=key.table)  # A goto must lead onwards.
        else:
            await tables.driver.write({key: does}, ())  # P4Runtime inserts nothing twice.
    for half in items[: len(items) // 2], items[len(items) // 2 :]:
        if half:
            await real(tables, dict(half))
            step(f"after {'adding' if half[0][1] else 'removing'} {len(half)} entries")


for owner, name in (
    *((RewriterClient, name) for name in ("stage", "activate", "unload")),
    *((store, "save") for store in (SqliteStore, EtcdStore)),
):

    @around(owner, name)
    async def counted(real, *arguments):
        result = await real(*arguments)
        step(f"after '{real.__name__}'")
        return result


if __name__ == "__main__":
    sys.exit(main())
