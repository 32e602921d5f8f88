"""An OpenFlow switch's longest-prefix tables.

The entries for one value differ only in a few bytes. So os-ken encodes one of them, and the others are
made by filling that in. They are read back in the same way.
"""

import struct
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container
from functools import lru_cache
from itertools import islice
from typing import NamedTuple, TypeAlias, get_args

from chainfold.common.prefixes import MASKS, REMOVE, Edits, Prefix, prefix_of
from chainfold.controller.openflow import decode
from chainfold.controller.openflow import encode as wire
from chainfold.controller.openflow.census import CHUNKS, Census, chunk_of, cookie_of
from chainfold.controller.openflow.connection import OpenFlowLink
from chainfold.controller.openflow.safeguards import Safeguards, raise_for
from chainfold.controller.switch.driver import DAMAGED
from chainfold.synthesizer.backends.entries import Key
from chainfold.synthesizer.backends.openflow.layout import OpenFlowLayout
from chainfold.synthesizer.backends.openflow.prefixes import (
    address_fields,
    prefix_entry,
    shortest_priority,
    table_and_value,
    table_for,
)
from chainfold.synthesizer.backends.runtime import PrefixKind, PrefixTable

_AT_ONCE = 500  # Edits. Open vSwitch forwards no frame in userspace while it commits a bundle.
_UNLIMITED = 1_000_000  # The size that Open vSwitch gives for a table that has no limit.
_MOST_IN_SOFTWARE = 2_000_000  # Each takes it over half a kilobyte.
_SAMPLE = prefix_of(0xC6336400, 24)
_SAMPLE_BYTES = struct.pack("!II", 0xC6336400, MASKS[24])
# Offsets in a flow-mod: of the cookie's last byte, and of the priority.
_CHUNK_AT, _PRIORITY_AT = 15, 30
# How the field of each address begins in a match, with a mask and without.
_FIELD_HEADS = {
    "ipv4_src": (bytes.fromhex("80001708"), bytes.fromhex("80001604")),
    "ipv4_dst": (bytes.fromhex("80001908"), bytes.fromhex("80001804")),
}

_Encoder: TypeAlias = Callable[[Prefix], bytes]


class _Flow(NamedTuple):
    table: PrefixTable
    prefix: Prefix
    value: int
    packets: int


class OpenFlowPrefixes:
    def __init__(
        self, link: OpenFlowLink, layout: OpenFlowLayout, safeguards: Safeguards, census: Census
    ) -> None:
        self._link = link
        self._layout = layout
        self._safeguards = safeguards
        self._census = census
        self._tables = {kind: table_for(kind, layout.last) for kind in get_args(PrefixKind)}
        self._sizes: dict[int, int] = {}
        self._encoders = lru_cache(1 << 12)(self._make_encoders)
        # By what is left of a flow without its prefix: the table and the value, if it is one of ours.
        self._shapes: dict[tuple[object, ...], tuple[PrefixTable, int] | None] = {}
        census.prefix_tables = tuple(self._tables.values())

    async def room(self, kind: PrefixKind) -> int:
        layout, at = self._layout, self._tables[kind]
        if kind == "routes" and not layout.extended:
            return 0  # A standard switch cannot pick out fragments, or a TTL that runs out.
        if not self._sizes:
            replies, _ = await self._link.ask(wire.table_features_request())
            with self._census.decoding():
                self._sizes = {
                    t: f.size for m in replies for t, f in decode.features(m.body, set())
                }
        size = self._sizes.get(at, _UNLIMITED)
        if size == _UNLIMITED and self._safeguards.is_open_vswitch:
            return _MOST_IN_SOFTWARE // len(address_fields(kind))
        replies, _ = await self._link.ask(wire.flow_count_request(at, 0))
        ordinary = sum(decode.flow_count(reply.body) for reply in replies)
        return max(0, size - ordinary) // len(address_fields(kind))

    async def count(self, kind: PrefixKind) -> int | None:
        flows = await self._census.count_besides_ordinary(self._tables[kind])
        count, odd = divmod(flows, len(address_fields(kind)))
        return DAMAGED if odd else count

    async def write(self, table: PrefixTable, edits: Edits, held: Container[Prefix]) -> None:
        at, waiting = self._tables[table.kind], iter(edits.items())
        while some := list(islice(waiting, _AT_ONCE)):
            bulk = [encode(p) for p, value in some for encode in self._encoders(table, value)]
            added = sum([(value != REMOVE) - (prefix in held) for prefix, value in some])
            async with self._census.locks[at]:
                errors = await self._safeguards.write_bulk(b"".join(bulk))
                raise_for(errors, [Key(at, 0, ())], self._link)
                self._census.prefix_flows[at] += added * len(address_fields(table.kind))

    def _make_encoders(self, table: PrefixTable, value: int) -> list[_Encoder]:
        return [self._encoder(table, field, value) for field in address_fields(table.kind)]

    def _encoder(self, table: PrefixTable, field: str, value: int) -> _Encoder:
        key, does = prefix_entry(table, field, _SAMPLE, value, self._layout.last)
        cookie = cookie_of(key.table, 0)
        message = wire.delete_flow(key) if value == REMOVE else wire.add_flow(key, does, cookie)
        data = plain = wire.encode(message, 0)
        if self._safeguards.is_open_vswitch:
            data = wire.encode(wire.in_bundle(message), 0)
        start, address_at = data.index(plain), data.rindex(_SAMPLE_BYTES)
        head = data[: start + _CHUNK_AT]
        before_priority = data[start + _CHUNK_AT + 1 : start + _PRIORITY_AT]
        before_address = data[start + _PRIORITY_AT + 2 : address_at]
        tail = data[address_at + len(_SAMPLE_BYTES) :]
        sizes = map(len, (head, before_priority, before_address, tail))
        pack = struct.Struct("!{}sB{}sH{}sII{}s".format(*sizes)).pack
        shortest = shortest_priority(field)

        def encode(prefix: Prefix) -> bytes:
            length = prefix & 0xFF
            return pack(
                head, chunk_of(prefix), before_priority, shortest + length,
                before_address, prefix >> 8, MASKS[length], tail,
            )  # fmt: skip

        return encode

    async def read(self, kind: PrefixKind) -> dict[PrefixTable, dict[Prefix, int]]:
        found: dict[PrefixTable, dict[Prefix, int]] = defaultdict(dict)
        at, total = self._tables[kind], 0
        async with self._census.locks[at]:
            for chunk in range(CHUNKS) if await self.count(kind) else ():
                flows = await self._read_chunk(kind, chunk)
                total += len(flows)
                for table, prefix, value, _ in flows:
                    found[table][prefix] = value
                if kind == "blocks":
                    for (table, prefix), sides in Counter([own[:2] for own in flows]).items():
                        found[table][prefix] = 1 if sides == 2 else DAMAGED
            self._census.prefix_flows[at] = total
        return dict(found)

    async def packets(self, table: PrefixTable, prefixes: Collection[Prefix]) -> dict[Prefix, int]:
        found = dict.fromkeys(prefixes, 0)
        for chunk in set(map(chunk_of, prefixes)):
            for own in await self._read_chunk(table.kind, chunk):
                if own.table == table and own.prefix in found:
                    found[own.prefix] += own.packets
        return found

    async def _read_chunk(self, kind: PrefixKind, chunk: int) -> list[_Flow]:
        """It deletes any flow that has the chunk's cookie, and is not as `write` leaves it."""
        at = self._tables[kind]
        replies, _ = await self._link.ask(wire.flows_request(at, cookie_of(at, chunk)))
        sound, damaged = [], []
        with self._census.decoding():
            for raw in (raw for reply in replies for raw in decode.raw_flows(reply.body)):
                if own := self._recognised(kind, raw):
                    sound.append(own)
                else:
                    damaged.append(decode.flow_of(raw)[0])
        if damaged:
            errors = await self._safeguards.write([*map(wire.delete_flow, damaged)], live=True)
            raise_for(errors, damaged, self._link)
        return sound

    def _recognised(self, kind: PrefixKind, raw: decode.RawFlow) -> _Flow | None:
        _, priority, match, instructions, expires, packets = raw
        for field in address_fields(kind):
            if 0 <= (length := priority - shortest_priority(field)) < len(MASKS):
                break
        else:
            return None
        address, rest = _without_prefix(match, field, length)
        prefix, shape = address << 8 | length, (kind, field, rest, instructions, expires)
        if rest is None:
            return None
        if shape not in self._shapes:
            key, (does, _) = decode.flow_of(raw)
            table, value = table_and_value(kind, key, does)
            is_ours = value and (key, does) == prefix_entry(
                table, field, prefix, value, self._layout.last
            )
            self._shapes[shape] = (table, value) if is_ours else None
        known = self._shapes[shape]
        return _Flow(known[0], prefix, known[1], packets) if known else None


def _without_prefix(match: bytes, field: str, length: int) -> tuple[int, bytes | None]:
    """The address in a match, and the match's other fields. None if it has no prefix of this length."""
    if not length:
        return 0, match
    masked, exact = _FIELD_HEADS[field]
    if (at := match.find(masked)) >= 0:
        address, mask = struct.unpack_from("!II", match, at + 4)
        return address, match[:at] + match[at + 12 :] if mask == MASKS[length] else None
    if (at := match.find(exact)) >= 0 and length == 32:
        return int.from_bytes(match[at + 4 : at + 8]), match[:at] + match[at + 8 :]
    return 0, None
