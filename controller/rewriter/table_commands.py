"""The commands of a rewriter's control socket that are about run-time tables."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import chain as concatenated
from types import MappingProxyType
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias, TypedDict

if TYPE_CHECKING:
    from chainfold.controller.rewriter.client import ChainProgram, RewriterState

Hop: TypeAlias = tuple[int, int]  # A way and a gateway.
Groups: TypeAlias = Mapping[int, Sequence[Hop]]  # Each one's buckets.
Step: TypeAlias = Literal["edit", "begin", "more", "end"]

_STEPS = ("edit", "begin", "more", "end")
_EDIT_BYTES = 8
# A rewriter takes no more in one command, so that none keeps it from the next for long.
_MOST_EDITS = 1 << 17
_MOST_HOPS = 4096


class TableState(TypedDict):
    chain: int
    name: str
    stamp: int
    prefixes: int
    bytes: int


class TableCopy(NamedTuple):
    stamp: int
    edits: bytes  # As `pack_edits` makes them.
    groups: dict[int, list[Hop]]  # Those that have a bucket.


class TableCommands(ABC):
    """A table is named by a chain's id and its own name. One that does not exist is empty."""

    @abstractmethod
    async def command(self, line: str, body: bytes = b"") -> "RewriterState": ...

    async def edit_table(
        self,
        chain: int,
        name: str,
        stamp: int,
        edits: bytes,
        groups: Groups = MappingProxyType({}),
        step: Step = "edit",
    ) -> "RewriterState":
        """Replaces the buckets of `groups` and makes the packed `edits`, all at one instant.

        The steps from "begin" to "end" build a whole new table aside, which replaces the old one at
        "end". They must use one connection. If one of them is refused, begin again.
        """
        most = _MOST_EDITS * _EDIT_BYTES
        if len(edits) <= most:
            words = _pack_groups(groups)
            line = f"table {chain} {stamp} {_STEPS.index(step)} {len(words)}"
            return await self.command(line, _named(name, words + edits))
        if step == "edit":  # Only a whole new table can take so many at one instant.
            old = await self.read_table(chain, name)
            edits, groups = old.edits + edits, {**old.groups, **groups}
        first: Step = "begin" if step in ("edit", "begin") else "more"
        state = await self.edit_table(chain, name, stamp, b"", groups, first)
        for at in range(0, len(edits), most):
            state = await self.edit_table(chain, name, stamp, edits[at : at + most], {}, "more")
        if step in ("edit", "end"):
            state = await self.edit_table(chain, name, stamp, b"", {}, "end")
        return state

    async def read_table(self, chain: int, name: str) -> TableCopy:
        """Reads a page at a time, and starts again if the table changes meanwhile."""
        edits, groups, version = bytearray(), b"", None
        while True:
            start = len(edits) // _EDIT_BYTES
            page = await self.command(f"page {chain} {start}", _named(name))
            about, attached = page["found"][0], page["attached"]
            if start == 0:
                groups, version = attached[: about["group_bytes"]], about["version"]
            if about["version"] != version:
                edits.clear()
                continue
            edits += attached[about["group_bytes"] :]
            if len(edits) == about["prefixes"] * _EDIT_BYTES:
                return TableCopy(about["stamp"], bytes(edits), _unpack_groups(groups))

    async def drop_table(self, chain: int, name: str) -> "RewriterState":
        return await self.command(f"forget {chain}", _named(name))

    async def look_up(self, chain: int, name: str, addresses: Sequence[int]) -> list[int]:
        """The value of each address's longest prefix, or 0, by the lookup that packets use."""
        values: list[int] = []
        for at in range(0, len(addresses), _MOST_EDITS):
            some = addresses[at : at + _MOST_EDITS]
            answer = await self.command(f"lookup {chain}", _named(name, _pack_words(some)))
            values += struct.unpack(f"<{len(some)}H", answer["attached"])
        return values

    async def next_hop_macs(
        self, program: "ChainProgram", router: str, hops: Sequence[Hop]
    ) -> dict[Hop, int]:
        """Asks by ARP for those that are due. Returns the known MAC addresses of the gateways whose
        shards this rewriter owns."""
        line = f"hops {program.generation} {program.chain}"
        macs = {}
        for at in range(0, len(hops), _MOST_HOPS):
            body = _named(router, _pack_words(list(concatenated(*hops[at : at + _MOST_HOPS]))))
            for item in (await self.command(line, body))["found"]:
                macs[item["way"], item["gateway"]] = int(item["mac"].replace(":", ""), 16)
        return macs


def _named(name: str, body: bytes = b"") -> bytes:
    return name.encode() + b"\0" + body


def _pack_words(words: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(words)}I", *words)


def _pack_groups(groups: Groups) -> bytes:
    words: list[int] = []
    for number, buckets in groups.items():
        words += number, len(buckets), *concatenated(*buckets)
    return _pack_words(words)


def _unpack_groups(data: bytes) -> dict[int, list[Hop]]:
    pairs = struct.iter_unpack("<2I", data)
    return {number: [next(pairs) for _ in range(count)] for number, count in pairs}
