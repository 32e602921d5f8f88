"""Offers a rewriter's Unix socket to a controller on another machine, over mutual TLS.

It serves one command itself: that for excerpts of this server's NAT logs, which `whois` needs even
while the rewriter is down.
"""

import asyncio
import json
from contextlib import closing, suppress
from pathlib import Path

from chainfold.controller.config.addresses import Address, Identity
from chainfold.controller.natlog import lookup


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


async def relay(
    listen: Address, rewriter: Address, identity: Identity, logs: Path | None = None
) -> None:
    async def take(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, ValueError):
            head = b""
            if logs:
                head = await reader.readexactly(lookup.SIZES.size)
                command_size, body_size = lookup.SIZES.unpack(head)
                command = await reader.readexactly(command_size)
                if command == lookup.COMMAND:
                    questions = json.loads(await reader.readexactly(body_size))
                    socket = str(Path(rewriter.host).absolute())
                    job = {"logs": str(logs), "socket": socket, "questions": questions}
                    writer.write(await lookup.in_process(job))
                    await writer.drain()
                    return
                head += command
            answers, commands = await rewriter.connect(None)
            commands.write(head)
            await asyncio.gather(_copy(reader, commands), _copy(answers, writer))

    await (await listen.serve(identity, take)).serve_forever()
