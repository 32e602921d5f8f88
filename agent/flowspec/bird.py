"""Asks BIRD for a table's routes, over its control socket."""

import re
import socket
from pathlib import Path

from chainfold.common.errors import ChainfoldError

_PATIENCE_S = 10
_LONGEST_ANSWER = 8 << 20  # Some 20,000 rules.
# A line starts with a code and "-", or with a space if it has the code before. The last has no "-".
_LAST_LINE = re.compile(rb"^(\d{4}) (.*)\n\Z", re.MULTILINE)
_CODE = re.compile(r"^(\d{4}[- ]| )", re.MULTILINE)


class Bird:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._socket: socket.socket | None = None

    def routes(self, table: str) -> str:
        """The best route for each rule, with its attributes, as `birdc` would show them."""
        try:
            if not self._socket:
                self._socket = socket.socket(socket.AF_UNIX)
                self._socket.settimeout(_PATIENCE_S)
                self._socket.connect(str(self._path))
                self._answer(self._socket)  # Its greeting.
            self._socket.sendall(f"show route table {table} primary all\n".encode())
            return self._answer(self._socket)
        except (OSError, ValueError) as error:
            if self._socket:
                self._socket.close()
            self._socket = None
            why = getattr(error, "strerror", None) or error
            cause = f"cannot read FlowSpec from BIRD's table {table} at {self._path}: {why}"
            remedy = "the last rules stay; check BIRD, --bird and --bird-table"
            raise ChainfoldError(None, cause, remedy) from None

    @staticmethod
    def _answer(connection: socket.socket) -> str:
        data = bytearray()
        while not (last := _LAST_LINE.search(data, data.rfind(b"\n", 0, -1) + 1)):
            if len(data) > _LONGEST_ANSWER:
                raise ValueError("it is too large")
            if not (more := connection.recv(1 << 16)):
                raise ValueError("BIRD hung up")
            data += more
        if last[1][0] in b"89":
            raise ValueError(last[2].decode(errors="replace"))
        return _CODE.sub("", data.decode(errors="replace"))
