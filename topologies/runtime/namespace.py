"""Runs a function in network, process and mount namespaces of its own.

The network has no route out. The function runs as the namespace's first process, so when it ends,
however it ends, the kernel removes every process, interface and file that it made.
"""

import ctypes
import os
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from chainfold.common import programs
from chainfold.common.errors import ChainfoldError
from chainfold.common.paths import scratch_folder
from chainfold.topologies.runtime import processes

_NEW_MOUNTS, _NEW_USERS, _NEW_PIDS, _NEW_NETWORK = 0x20000, 0x10000000, 0x20000000, 0x40000000
_PRIVATE_RECURSIVELY = 0x40000 | 0x4000
_SET_PARENT_DEATH_SIGNAL = 1
_PASSED_ON = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}

_libc = ctypes.CDLL(None, use_errno=True)


def run_isolated(body: Callable[[Path], int]) -> int:
    """Call `body` with a scratch folder, and return its exit status.

    The calling process must have no threads, and is left without a network.
    """
    with scratch_folder() as folder:
        user, group = os.geteuid(), os.getegid()
        if _libc.unshare(_NEW_PIDS | _NEW_NETWORK | (_NEW_USERS if user else 0)):
            cause = f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}"
            raise ChainfoldError(None, cause, "run this as root")
        if user:
            maps = {"setgroups": "deny", "uid_map": f"0 {user} 1", "gid_map": f"0 {group} 1"}
            for name, text in maps.items():
                try:
                    Path("/proc/self", name).write_text(text)
                except OSError:
                    raise ChainfoldError(
                        None, "user namespaces are restricted here", "run this as root"
                    ) from None
        sys.stdout.flush()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD})
        if (child := os.fork()) == 0:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            _first_process(body, folder)
        while True:
            received = signal.sigwaitinfo({*_PASSED_ON, signal.SIGCHLD})
            if received.si_signo != signal.SIGCHLD:
                if received.si_pid:  # What the terminal sends, the child gets by itself.
                    os.kill(child, received.si_signo)
            elif (ended := os.waitpid(child, os.WNOHANG))[0]:
                status = os.waitstatus_to_exitcode(ended[1])
                return status if status >= 0 else 128 - status


def _first_process(body: Callable[[Path], int], folder: Path) -> NoReturn:
    status = 1
    try:
        _libc.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda number, _: os._exit(128 + number))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        _prepare(folder)
        status = body(folder)
    except ChainfoldError as error:
        print(f"chainfold: {error}", file=sys.stderr)
        status = 2
    except KeyboardInterrupt:
        status = 130
    except BaseException:
        traceback.print_exc()
    finally:
        try:
            sys.stdout.flush()
        finally:
            os._exit(status)


def _prepare(folder: Path) -> None:
    failed = (
        _libc.unshare(_NEW_MOUNTS)
        or _libc.mount(None, b"/", None, _PRIVATE_RECURSIVELY, None)
        or _libc.mount(b"proc", b"/proc", b"proc", 0, None)
        or _libc.mount(b"tmpfs", bytes(folder), b"tmpfs", 0, b"mode=700")
    )
    if failed:
        cause = f"cannot mount in a private namespace: {os.strerror(ctypes.get_errno())}"
        raise ChainfoldError(None, cause, "run this as root, outside an unprivileged container")
    os.environ["PATH"] = programs.search_path()
    quiet = Path("/proc/sys/net/ipv6/conf/default/disable_ipv6")  # New links must send nothing.
    if quiet.exists():
        quiet.write_text("1")
    processes.run("ip", "link", "set", "lo", "up")
