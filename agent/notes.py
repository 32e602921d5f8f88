"""How the agent's parts tell the feed what they know, and how they complain."""

import json
import logging
import socket
from contextlib import suppress
from typing import Any

log = logging.getLogger("chainfold.agent")


class Notes:
    """Make it before the parts start. Nobody waits on it, so a note can be lost: repeat each one."""

    def __init__(self) -> None:
        kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
        self._writer, self._reader = socket.socketpair(socket.AF_UNIX, kind)

    def fileno(self) -> int:
        return self._reader.fileno()

    def tell(self, **values: object) -> None:
        with suppress(BlockingIOError):
            self._writer.send(json.dumps(values).encode())

    def read(self) -> dict[str, Any]:
        """The latest value under each name that has been told since the last call."""
        found: dict[str, Any] = {}
        with suppress(BlockingIOError):
            while True:
                found |= json.loads(self._reader.recv(1 << 16))
        return found


class Complaint:
    """Logs a lasting problem once, and its end."""

    def __init__(self) -> None:
        self.text = ""

    def set(self, problem: object) -> None:
        if str(problem) != self.text:
            self.text = str(problem)
            log.warning("%s", problem)

    def clear(self) -> None:
        if self.text:
            log.info("working again")
            self.text = ""
