"""Gets the log of a rewriter whose disk is full onto a healthy rewriter's disk.

Such a rewriter goes on logging in a spare folder, which a reboot would empty. Its files there are copied
each second, so that `whois` finds them and the server can be taken out of service. They are dropped only
when that folder is filling up: otherwise the rewriter moves them into its own log once it has room.
"""

import asyncio

from chainfold.common.errors import ChainfoldError
from chainfold.controller.errors import Conflict
from chainfold.controller.rack.model import Rack
from chainfold.controller.rewriter.client import RewriterClient
from chainfold.controller.rewriter.server import Server

_POLL_S = 1
_TRIES, _PAUSE_S = 25, 0.2
_CROWDED_BYTES = 16 << 20  # A quarter of what a spare folder may hold.


async def watch(rack: Rack) -> None:
    topics: set[str] = set()
    while True:
        await asyncio.sleep(_POLL_S)
        failing = {f"log {name}": s for name, s in rack.servers.items() if s.log_error}
        for topic in topics - failing.keys():
            rack.report(topic, None)
        topics = set(failing)
        for topic, server in failing.items():
            cause = f"{server.name} cannot write its log: {server.log_error}"
            try:
                backup = await _copy(rack, server)
                advice = (
                    f"its entries are being copied to {backup}; "
                    f"make room, or run `chainfold drain {server.name}` before you stop it"
                )
            except ChainfoldError as error:
                advice = _unsafe_log_advice(error)
            rack.report(topic, f"{cause}; {advice}")


async def await_safe(rack: Rack, server: Server) -> None:
    """Returns once all that a drained rewriter has logged is on some disk."""
    if not (link := server.link):
        return
    try:
        for _ in range(_TRIES):
            log = (await link.state())["log"]
            if not log or not log["error"]:
                return
            # Copying also makes room in the spare folder for the entries that wait.
            await _copy(rack, server)
            if not log["waiting"]:
                return
            await asyncio.sleep(_PAUSE_S)
        raise ChainfoldError(None, "its spare folder takes no more", "")
    except ChainfoldError as error:
        cause = f"{server.name} has no shards left, but its log is not safe"
        raise Conflict(None, cause, _unsafe_log_advice(error)) from None


def _unsafe_log_advice(error: ChainfoldError) -> str:
    return (
        f"its entries are only in its memory, since {error.cause}; "
        "make room before you stop it or its server"
    )


async def _copy(rack: Rack, server: Server) -> str:
    """Returns the name of the rewriter that has the copies."""
    async with server.copying:
        candidates = [s for s in rack.servers.values() if s is not server and _can_take_copies(s)]
        # One whose logs the controller can read comes first, so that `whois` finds the copies.
        backup = min(candidates, key=lambda s: not s.config.logs, default=None)
        source, target = server.link, backup.link if backup else None
        if not source:
            raise server.trouble()
        if not (backup and target):
            raise ChainfoldError(None, "no other rewriter can store them", "")
        files = await _spare_files(source)
        is_crowded = sum(files.values()) > _CROWDED_BYTES
        server.copied = {name: size for name, size in server.copied.items() if name in files}
        for name, size in sorted(files.items()):
            if server.copied.get(name, 0) < size:
                text = (await source.command("fetch", name.encode()))["attached"]
                await target.command("keep", f"{name}\n".encode() + text)
                server.copied[name] = len(text)
            if is_crowded:
                await source.command(f"drop {server.copied.get(name, 0)}", name.encode())
        return backup.name


def _can_take_copies(server: Server) -> bool:
    link = server.link
    return bool(link and link.last and link.last["log"]) and not server.log_error


async def _spare_files(link: RewriterClient) -> dict[str, int]:
    """The size of each file in a rewriter's spare folder, by name."""
    try:
        return {item["name"]: item["size"] for item in (await link.command("spare"))["found"]}
    except ChainfoldError as error:
        if "unknown command" in error.cause:
            raise ChainfoldError(None, "it is of an earlier release", "") from None
        raise
