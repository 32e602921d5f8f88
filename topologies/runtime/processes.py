"""Runs and ends the programs that a lab is made of."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from chainfold.common.errors import ChainfoldError
from chainfold.common.programs import find

T = TypeVar("T")

START_TIMEOUT_S = 60
CHAINFOLD = (sys.executable, "-P", "-m", "chainfold")  # The command, as this Python runs it.


def run(name: str, *arguments: str, stdin: str = "") -> str:
    """Run a short command, and return what it prints."""
    done = subprocess.run(
        [find(name), *arguments], input=stdin, capture_output=True, text=True, check=False
    )
    if done.returncode:
        cause = f"'{name} {' '.join(arguments)}' failed: {' '.join(done.stderr.split())}"
        raise ChainfoldError(None, cause, "check that this machine allows it")
    return done.stdout


class Daemon:
    """A program that runs until `stop`. What it prints goes to a log in `folder`."""

    def __init__(
        self, name: str, command: Sequence[str], folder: Path, env: Mapping[str, str]
    ) -> None:
        self.name = name
        self._log = folder / f"{name.replace(' ', '-')}.log"
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                command,
                cwd=folder,
                env={**os.environ, **env},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the command that started it.
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    def check(self) -> None:
        """Raise if the program has ended."""
        if self._process.poll() is not None:
            raise self._failure(f"ended with status {self._process.returncode}")

    async def when_ready(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat `attempt` until it raises no OSError."""
        deadline = asyncio.get_running_loop().time() + START_TIMEOUT_S
        while self._process.poll() is None and asyncio.get_running_loop().time() < deadline:
            try:
                return await attempt()
            except OSError:
                await asyncio.sleep(0.01)
        raise self._failure("did not start")

    def stop(self) -> None:
        self._process.terminate()
        try:
            self._process.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.communicate()

    def stop_cleanly(self) -> None:
        """Like `stop`, for a program that exits with 0 unless something has gone wrong."""
        self.stop()
        if self._process.returncode:
            raise self._failure(f"ended with status {self._process.returncode}")

    def _failure(self, what: str) -> ChainfoldError:
        said = " | ".join(self._log.read_text(errors="replace").splitlines()[-12:])
        return ChainfoldError(None, f"{self.name} {what}", f"it said: {said or 'nothing'}")
