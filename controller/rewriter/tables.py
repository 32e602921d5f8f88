"""Keeps one run-time table the same on every rewriter."""

import asyncio
import random
from collections.abc import Collection, Iterable, Sequence

from chainfold.common.prefixes import REMOVE, Edits, Prefix, pack_edits, unpack_edits
from chainfold.controller.rewriter.client import RewriterClient
from chainfold.controller.rewriter.server import Server
from chainfold.controller.rewriter.table_commands import Groups

_AT_ONCE = 20_000  # Prefixes in a command, so that neither side is busy for long.
_WORK = "table"  # Starts the kind of work under which a server notes a refusal.
_NO_GROUPS: Groups = {}
_WORD = 8  # The bytes of one packed edit.


class RewriterTable:
    """A rewriter shows a stamp for each table, which changes with every edit. So one that has missed
    an edit is recognised, and is given the whole table."""

    def __init__(self, chain: int, name: str) -> None:
        self.chain = chain
        self.name = name
        self.entries: dict[Prefix, int] = {}  # Change these two only through the methods.
        self.groups: dict[int, Sequence[tuple[int, int]]] = {}
        self._work = f"{_WORK} {chain} {name}"
        self._stamp = _new_stamp()
        self._lock = asyncio.Lock()  # Held while the stamp changes, until the rewriters have it.
        self._equipping = asyncio.Lock()
        self._missed: set[Prefix] | None = None  # Those edited while `equip` sends the table.

    def stamp_on(self, link: RewriterClient) -> int | None:
        """None if the rewriter has no such table."""
        for table in link.last.get("tables", ()) if link.last else ():
            if (table["chain"], table["name"]) == (self.chain, self.name):
                return table["stamp"]
        return None

    def is_on(self, link: RewriterClient) -> bool:
        return self.stamp_on(link) == self._stamp

    async def edit(
        self, servers: Iterable[Server], edits: Edits, groups: Groups = _NO_GROUPS
    ) -> None:
        """Makes the edits at one instant on each rewriter that is in step. Others need `equip`.

        A group with no buckets is removed.
        """
        async with self._lock:
            links = {s: link for s in servers if (link := s.link) and self.is_on(link)}
            self._stamp = _new_stamp()
            if groups:
                self.groups = {n: own for n, own in {**self.groups, **groups}.items() if own}
            if self._missed is not None:
                self._missed.update(edits)
            self.entries.update(edits)
            for prefix in [prefix for prefix, value in edits.items() if value == REMOVE]:
                del self.entries[prefix]
            command = self.chain, self.name, self._stamp, pack_edits(edits), groups
            await asyncio.gather(
                *(s.attempt(self._work, link.edit_table(*command)) for s, link in links.items())
            )

    async def equip(self, servers: Iterable[Server]) -> None:
        """Gives the whole table to each rewriter that is not in step. It replaces its own at one instant.

        That takes seconds for a large table, so edits go on meanwhile, and are sent last.
        """
        if not (behind := [s for s in servers if (link := s.link) and not self.is_on(link)]):
            return
        async with self._equipping:
            async with self._lock:
                links = {s: link for s in behind if (link := s.link) and not self.is_on(link)}
                prefixes = list(self.entries) if links else []
                missed = self._missed = set()
            try:
                await asyncio.gather(
                    *(
                        server.attempt(self._work, self._send(link, prefixes, missed))
                        for server, link in links.items()
                    )
                )
            finally:
                self._missed = None

    async def _send(
        self, link: RewriterClient, prefixes: Sequence[Prefix], missed: Collection[Prefix]
    ) -> None:
        table = self.chain, self.name
        await link.edit_table(*table, self._stamp, b"", {}, "begin")
        for start in range(0, len(prefixes), _AT_ONCE):
            some = self._packed(prefixes[start : start + _AT_ONCE])
            await link.edit_table(*table, self._stamp, some, {}, "more")
        async with self._lock:
            await link.edit_table(*table, self._stamp, self._packed(missed), self.groups, "end")

    def _packed(self, prefixes: Iterable[Prefix]) -> bytes:
        """The edits that give these prefixes their present values."""
        return pack_edits({prefix: self.entries.get(prefix, REMOVE) for prefix in prefixes})

    async def adopt(self, link: RewriterClient) -> None:
        """Takes what a rewriter holds as the table, as a controller that has restarted must."""
        async with self._lock:
            stamp, packed, groups = await link.read_table(self.chain, self.name)
            entries: dict[Prefix, int] = {}
            for start in range(0, len(packed), _AT_ONCE * _WORD):
                entries.update(unpack_edits(packed[start : start + _AT_ONCE * _WORD]))
                await asyncio.sleep(0)
            self.entries, self.groups, self._stamp = entries, dict(groups), stamp


def _new_stamp() -> int:
    return random.getrandbits(32)


def refusals(server: Server) -> list[str]:
    """The keys of `server.refusals` that are about tables."""
    return [work for work in server.refusals if work.startswith(_WORK)]


async def drop_others(servers: Iterable[Server], wanted: Collection[tuple[int, str]]) -> None:
    """Removes every table but those `wanted`, which are named by a chain's id and their own name."""
    for server in servers:
        if (link := server.link) and link.last:
            for table in link.last.get("tables", ()):
                if (table["chain"], table["name"]) not in wanted:
                    await server.attempt("ask", link.drop_table(table["chain"], table["name"]))
