"""Shows on stderr what a long command is doing. A short one shows nothing."""

import sys
import threading
import time
from typing import Self, TextIO

QUIET_S = 2.0
_TICK_S = 0.25
_LOG_EVERY_S = 15.0  # How often a log is told of a phase that goes on.


class Progress:
    """Call it with the name of each phase. A terminal gets one line, redrawn and then erased; a log
    gets a line for each phase that lasts, and more while it goes on."""

    def __init__(self, phase: str, stream: TextIO | None = None, quiet_s: float = QUIET_S) -> None:
        self._phase = phase
        self._stream = stream or sys.stderr
        self._quiet_s = quiet_s
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __call__(self, phase: str) -> None:
        self._phase = phase

    def __enter__(self) -> Self:
        self._start = time.monotonic()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _run(self) -> None:
        if self._done.wait(self._quiet_s):
            return
        try:
            if self._stream.isatty():
                self._redraw()
            else:
                self._log()
        except OSError:
            return  # Nobody is reading. The command's own work goes on.

    def _line(self) -> str:
        return f"[{time.monotonic() - self._start:3.0f} s] {self._phase}"

    def _redraw(self) -> None:
        width = 0
        while not self._done.is_set():
            line = self._line()
            width = max(width, len(line))
            print(f"\r{line:<{width}}", end="", file=self._stream, flush=True)
            self._done.wait(_TICK_S)
        print(f"\r{'':<{width}}\r", end="", file=self._stream, flush=True)

    def _log(self) -> None:
        said, said_at = "", 0.0
        while not self._done.is_set():
            if self._phase != said or time.monotonic() - said_at >= _LOG_EVERY_S:
                said, said_at = self._phase, time.monotonic()
                print(self._line(), file=self._stream, flush=True)
            self._done.wait(_TICK_S)
