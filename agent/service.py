"""Runs the agent's parts, each in a process of its own, and starts any of them again that ends.

A million routes keep a process busy for seconds, and BFD and LACP cannot wait for that.
"""

import ctypes
import logging
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

from chainfold.agent.link import Link
from chainfold.common.errors import ChainfoldError
from chainfold.controller.api.client import Client

_SET_PARENT_DEATH_SIGNAL = 1
_PAUSE_S = 1
_FORKING = multiprocessing.get_context("fork")

log = logging.getLogger("chainfold.agent")


class Settings(NamedTuple):
    interface: str
    table: int
    bird: Path | None
    frr: Path | None


def _parts(settings: Settings, client: Client) -> dict[str, Callable[[], None]]:
    from chainfold.agent.ports import service as ports

    return {"ports": partial(ports.run, settings.interface, client)}


def run(settings: Settings, client: Client) -> None:
    """Until SIGTERM. Twins and announcements stay in the kernel, for the next agent to take over."""
    Link(settings.interface, range(1, 2)).close()  # To fail at once if it cannot be used.
    logging.basicConfig(level=logging.INFO, format="%(processName)s: %(message)s")
    multiprocessing.current_process().name = "agent"
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    parts = _parts(settings, client)
    running = {name: _start(name, part, 0) for name, part in parts.items()}
    try:
        while True:
            wait([process.sentinel for process in running.values()])
            for name, process in running.items():
                if not process.is_alive():
                    log.error("%s ended with status %s; starting it again", name, process.exitcode)
                    running[name] = _start(name, parts[name], _PAUSE_S)
    finally:
        for process in running.values():
            process.kill()
            process.join()


def _start(name: str, part: Callable[[], None], pause_s: float) -> BaseProcess:
    process = _FORKING.Process(target=_run_part, args=(part, os.getpid(), pause_s), name=name)
    process.start()
    return process


def _run_part(part: Callable[[], None], parent: int, pause_s: float) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent.
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    if os.getppid() != parent:
        return
    time.sleep(pause_s)
    try:
        part()
    except ChainfoldError as error:
        log.error("%s", error)
        sys.exit(2)
