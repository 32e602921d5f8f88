"""Open vSwitch's two JSON-RPC sockets: its database's (RFC 7047), and the one that ovs-appctl uses."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

from chainfold.common.errors import ChainfoldError

_Connect: TypeAlias = Callable[[], Awaitable[tuple[asyncio.StreamReader, asyncio.StreamWriter]]]
_DATABASE_S, _APPCTL_S = 3, 30
_LONGEST_REPLY = 1 << 24


class Sockets(NamedTuple):
    address: str  # The database's, for messages.
    connect: _Connect  # To the database.
    folder: Path | None  # Where ovs-vswitchd has its socket, if it runs on this machine.

    @classmethod
    def beside(cls, database: Path) -> Self:
        return cls(
            f"unix:{database}", lambda: asyncio.open_unix_connection(database), database.parent
        )

    async def transact(self, *operations: dict[str, Any]) -> list[dict[str, Any]]:
        """Returns the result of each operation. Either all of them take effect, or none."""
        try:
            async with asyncio.timeout(_DATABASE_S):
                results = await _call(self.connect, "transact", ["Open_vSwitch", *operations])
        except OSError as error:
            raise self.failure(error.strerror or "it does not answer") from None
        if not isinstance(results, list):
            raise self.failure("it is not Open vSwitch's")
        for result in filter(None, results):
            if "error" in result:
                raise self.failure(result.get("details", result["error"]))
        return results

    def failure(self, reason: str) -> ChainfoldError:
        return no_database(f"its database at {self.address} cannot be used: {reason}")

    async def appctl(self, command: str, *arguments: str, patient: bool = False) -> str | None:
        """Returns None if ovs-vswitchd is out of reach, or refuses the command. A `patient` caller
        waits for as long as it takes."""
        if not self.folder:
            return None
        path = self.folder / "ovs-vswitchd.ctl"
        with suppress(OSError, ValueError):
            pid = int((self.folder / "ovs-vswitchd.pid").read_bytes())
            path = self.folder / f"ovs-vswitchd.{pid}.ctl"
        try:
            async with asyncio.timeout(None if patient else _APPCTL_S):
                result = await _call(lambda: asyncio.open_unix_connection(path), command, arguments)
        except TimeoutError:
            cause = f"Open vSwitch does not answer '{command}'"
            raise ChainfoldError(None, cause, "check the log of ovs-vswitchd") from None
        except OSError:
            return None
        return result if isinstance(result, str) else None


def no_database(reason: str) -> ChainfoldError:
    cause = f"Open vSwitch may have a fail_mode that forwards everything, and {reason}"
    remedy = "give the address of its ovsdb-server as 'database', under 'switch' in the rack file"
    return ChainfoldError(None, cause, remedy)


async def _call(connect: _Connect, method: str, parameters: Sequence[Any]) -> Any:
    """Returns the result, which is None for an error. Raises OSError."""
    reader, writer = await connect()
    with closing(writer):
        writer.write(json.dumps({"method": method, "params": parameters, "id": 0}).encode())
        data = b""
        # Nothing marks the end of a reply, except that it is then valid JSON.
        while len(data) < _LONGEST_REPLY and (more := await reader.read(1 << 16)):
            data += more
            with suppress(ValueError):
                reply = json.loads(data)
                return reply.get("result") if isinstance(reply, dict) else None
    raise ConnectionError
