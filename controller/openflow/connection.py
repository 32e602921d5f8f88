"""A connection to an OpenFlow 1.3 switch. It has one request under way at a time."""

import asyncio
from collections.abc import Iterable
from itertools import count
from typing import Any, NamedTuple

from chainfold.common.errors import ChainfoldError
from chainfold.controller.openflow import encode as wire

TIMEOUT_S = 30
BULK = -1  # Stands for the index of any message that was sent ready encoded.


class Answer(NamedTuple):
    replies: list[wire.Message]  # Empty if the request itself was refused.
    errors: dict[int, wire.Message]  # By the index of the message sent. The request comes last.


class OpenFlowLink:
    def __init__(
        self, name: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.name = name
        self.tables = 0
        self.datapath_id = 0
        self._reader = reader
        self._writer = writer
        self._xids = count()
        self._turn = asyncio.Lock()

    async def shake_hands(self) -> None:
        """Exchange hellos and read the switch's features, whichever side made the connection."""
        answer = await self.ask(wire.features_request(), [wire.hello()])
        self.tables = wire.table_count(answer.replies[0])
        self.datapath_id = wire.datapath_id(answer.replies[0])

    async def set_fragment_mode(self, extended: bool) -> bool:
        """Set the mode that the tables need, and read it back. Returns whether it had to change."""
        mode = wire.FRAGMENTS_NX_MATCH if extended else wire.FRAGMENTS_NORMAL
        for before in [], [wire.set_fragment_mode(mode)]:
            replies, _ = await self.ask(wire.config_request(), before)
            if replies and wire.fragment_mode(replies[0]) == mode:
                return bool(before)
        cause = f"{self.name} does not take the fragment mode that this target needs"
        raise ChainfoldError(None, cause, "use --target openflow13 unless it is Open vSwitch")

    async def ask(self, request: Any, before: Iterable[Any] = (), bulk: bytes = b"") -> Answer:
        """Sends `before` and `bulk`, which have no replies, and then the request.

        `bulk` holds encoded messages, whose transaction is 0.
        """
        async with self._turn:
            return await self._ask(request, before, bulk)

    async def ask_together(self, *requests: Any) -> list[list[wire.Message]]:
        """The replies to each. No write comes between them, so they show the same tables."""
        async with self._turn:
            return [(await self._ask(request, (), b"")).replies for request in requests]

    async def _ask(self, request: Any, before: Iterable[Any], bulk: bytes) -> Answer:
        sent = {next(self._xids) % (2**32 - 1) + 1: message for message in (*before, request)}
        *first, last = (wire.encode(message, xid) for xid, message in sent.items())
        self._writer.write(b"".join((*first, bulk, last)))
        places = {xid: n for n, xid in enumerate(sent)} | ({0: BULK} if bulk else {})
        try:
            async with asyncio.timeout(TIMEOUT_S):
                return await self._answer(places, list(sent)[-1])
        except (OSError, ValueError, asyncio.IncompleteReadError):
            self._writer.close()
            raise ChainfoldError(
                None, f"{self.name} does not answer", "check that it is running"
            ) from None
        except asyncio.CancelledError:
            self._writer.close()  # Half a message may have been read.
            raise

    async def _answer(self, places: dict[int, int], last: int) -> Answer:
        answer = Answer([], {})
        while True:
            version, kind, xid, _ = message = await wire.receive(self._reader)
            if version < wire.VERSION or (kind == wire.ERROR and not self.tables):
                raise ChainfoldError(
                    None, f"{self.name} does not speak OpenFlow 1.3", "enable it there"
                )
            if kind == wire.ECHO_REQUEST:
                self._writer.write(wire.encode(wire.echo_reply(message.body), xid))
            elif kind == wire.ERROR and xid in places:
                answer.errors[places[xid]] = message
                if xid == last:
                    return answer
            elif kind != wire.HELLO and xid == last:
                answer.replies.append(message)
                if not wire.has_more(message):
                    return answer
