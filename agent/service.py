"""Runs the agent's parts, each in a process of its own, and starts any of them again that ends.

A million routes keep a process busy for seconds, and BFD and LACP cannot wait for that.
"""

import ctypes
import logging
import multiprocessing
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

from chainfold.agent.feed import service as feed
from chainfold.agent.flowspec import service as flowspec
from chainfold.agent.kernel.netlink import Netlink
from chainfold.agent.link import Link
from chainfold.agent.notes import Notes, log
from chainfold.agent.ports import service as ports
from chainfold.agent.twins import pump
from chainfold.agent.twins import service as twins
from chainfold.common.errors import ChainfoldError
from chainfold.controller.api.client import Client

_SET_PARENT_DEATH_SIGNAL = 1
_PAUSE_S = 1
_PATIENCE_S = 60  # For the controller's answer.
_FORKING = multiprocessing.get_context("fork")


class Settings(NamedTuple):
    interface: str
    table: int
    bird: Path | None
    bird_table: str


def _parts(settings: Settings, client: Client) -> dict[str, Callable[[], None]]:
    notes = Notes()
    parts: dict[str, Callable[[], None]] = {
        "pump": partial(pump.run, settings.interface, notes),
        "twins": partial(twins.run, settings.table, client, notes),
        "feed": partial(feed.run, settings.table, client, notes),
        "ports": partial(ports.run, settings.interface, client),
    }
    if settings.bird:
        parts["flowspec"] = partial(flowspec.run, settings.bird, settings.bird_table, client, notes)
    return parts


def _check(settings: Settings) -> None:
    """Fails at once for what every part would meet later."""
    Link(settings.interface, range(1, 2)).close()
    try:
        with Netlink() as kernel:
            kernel.wait_for_changes()
    except PermissionError:
        cause = "the agent may not change this server's network"
        raise ChainfoldError(None, cause, "run it as root, or with CAP_NET_ADMIN") from None


def _claim() -> socket.socket:
    """Two agents would undo each other's work. The claim holds within one network namespace."""
    claim = socket.socket(socket.AF_UNIX)
    try:
        claim.bind("\0chainfold-agent")
    except OSError:
        claim.close()
        cause = "another agent is running on this server"
        raise ChainfoldError(None, cause, "stop it, or give each a network namespace") from None
    return claim


def run(settings: Settings, client: Client) -> None:
    """Until SIGTERM. Twins and announcements stay in the kernel, for the next agent to take over."""
    _check(settings)
    claim = _claim()
    client.answer_s = _PATIENCE_S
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
        claim.close()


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
