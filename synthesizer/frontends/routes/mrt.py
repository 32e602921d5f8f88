"""Reads a BGP table from an MRT dump (RFC 6396, and RFC 8050 for several paths from one peer).

A dump has every peer's path to a prefix, and does not say which one the router used. So BGP's decision
process (RFC 4271, 9.1.2) is run again, without the steps that need the router's configuration.
"""

import struct
from collections.abc import Iterator
from functools import lru_cache
from io import BufferedIOBase
from ipaddress import IPv4Address
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.frontends.routes.tables import Tables
from chainfold.synthesizer.frontends.routes.words import (
    MASKS,
    Hop,
    LineError,
    Verdict,
    read_gateway,
)

MAX_UNPACKED = 1 << 30  # Bytes.
MAX_RECORD = 1 << 24
MAX_RECORDS = 8_000_000

_HEADER = struct.Struct("!IHHI")
_TABLE_DUMP, _TABLE_DUMP_V2, _UPDATES = 12, 13, (16, 17)
_PEER_INDEX, _IPV4, _IPV4_ADD_PATH, _GENERIC = 1, 2, 8, (6, 12)
_ORIGIN, _AS_PATH, _NEXT_HOP, _MED, _LOCAL_PREF, _MP_REACH = 1, 2, 3, 4, 5, 14
_AS_SET, _AS_SEQUENCE = 1, 2


class _Attributes(NamedTuple):
    rank: tuple[int, int, int]  # The lowest wins: by local preference, path length and origin.
    neighbour: bytes  # The AS that the path was learnt from.
    med: int
    next_hop: bytes


_Path = tuple[_Attributes, bytes]  # With the peer's identifier and address, which break a tie.


def is_mrt(start: bytes) -> bool:
    if len(start) < _HEADER.size:
        return False
    _, kind, subtype, _ = _HEADER.unpack_from(start)
    return kind in (_TABLE_DUMP, _TABLE_DUMP_V2, *_UPDATES) and subtype <= 12


def read_mrt(stream: BufferedIOBase, tables: Tables) -> None:
    reader = _Reader(tables)
    for number, kind, subtype, body in _records(stream, Place(tables.file)):
        try:
            reader.read(kind, subtype, body)
        except (struct.error, IndexError):
            tables.refuse(0, LineError(f"record {number:,} is damaged", "dump the table again"))
        except LineError as error:
            tables.refuse(0, LineError(f"in record {number:,}, {error.args[0]}", error.args[1]))
    try:
        reader.finish()
    except LineError as error:
        tables.refuse(0, error)


def _records(stream: BufferedIOBase, place: Place) -> Iterator[tuple[int, int, int, bytes]]:
    number = total = 0
    while header := stream.read(_HEADER.size):
        number += 1
        cut_short = "the dump ends within record {:,}", "copy the whole file, as binary"
        if len(header) < _HEADER.size:
            raise ChainfoldError(place, cut_short[0].format(number), cut_short[1])
        _, kind, subtype, size = _HEADER.unpack(header)
        total += _HEADER.size + size
        if kind not in (_TABLE_DUMP, _TABLE_DUMP_V2):
            what = "a BGP update" if kind in _UPDATES else f"of type {kind}"
            cause = f"record {number:,} is {what}, and no part of a table"
            raise ChainfoldError(place, cause, "give a dump of the RIB")
        if size > MAX_RECORD:
            cause = f"record {number:,} has over {MAX_RECORD >> 20} MiB"
            raise ChainfoldError(place, cause, "dump the table again")
        if total > MAX_UNPACKED or number > MAX_RECORDS:
            cause = f"the dump has over {MAX_UNPACKED >> 20:,} MiB or {MAX_RECORDS:,} records"
            raise ChainfoldError(place, cause, "dump only the best paths, or one peer's")
        if len(body := stream.read(size)) < size:
            raise ChainfoldError(place, cut_short[0].format(number), cut_short[1])
        yield number, kind, subtype, body


class _Reader:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._peers: list[bytes] = []
        self._is_second_dump = False
        self._prefix = 0, 0  # Its paths may be spread over records that follow each other.
        self._paths: list[_Path] = []

    def read(self, kind: int, subtype: int, body: bytes) -> None:
        """Reads one record. Those of IPv6 and of multicast are passed over."""
        if kind == _TABLE_DUMP:
            if subtype == 1:
                address, length, peer, size = struct.unpack_from("!4xIB5x4s2xH", body)
                self._add(address, length, [(_attributes(_cut(body, 22, size), 2), peer)])
        elif subtype == _PEER_INDEX:
            self._is_second_dump = bool(self._paths or self._tables.listing.hops)
            self._peers = _peers(body)
        elif subtype in (_IPV4, _IPV4_ADD_PATH):
            self._entries(body, 8 if subtype == _IPV4_ADD_PATH else 4)
        elif subtype in _GENERIC and body[4:7] == b"\0\1\1":
            raise LineError("an IPv4 route is in the generic form", "dump it as RIB_IPV4_UNICAST")

    def _entries(self, body: bytes, skipped: int) -> None:
        """`skipped` bytes lie between a path's peer and its attributes: a time, and perhaps an id."""
        if self._is_second_dump:
            self._is_second_dump = False
            raise LineError("a second dump of IPv4 routes starts", "give each dump its own file")
        length = body[4]
        at = 5 + (length + 7) // 8
        address = int.from_bytes(body[5:at].ljust(4, b"\0")[:4])
        (count,) = struct.unpack_from("!H", body, at)
        at, paths, entry = at + 2, [], f"!H{skipped}xH"
        for _ in range(count):
            peer, size = struct.unpack_from(entry, body, at)
            at += 4 + skipped
            paths.append((_attributes(_cut(body, at, size), 4), self._peers[peer]))
            at += size
        if at != len(body):
            raise IndexError
        self._add(address, length, paths)

    def _add(self, address: int, length: int, paths: list[_Path]) -> None:
        prefix = address & MASKS[length], length  # The bits after the length may be anything.
        try:
            if prefix != self._prefix:
                self.finish()
        finally:
            self._prefix = prefix
            self._paths += paths

    def finish(self) -> None:
        """Adds the route to the prefix whose paths have been gathered."""
        paths, self._paths = self._paths, []
        if not paths:
            return
        next_hop = _best(paths).next_hop
        if len(next_hop) not in (0, 4):
            prefix = f"{IPv4Address(self._prefix[0])}/{self._prefix[1]}"
            raise LineError(f"the next hop of {prefix} is no IPv4 address", "leave that route out")
        self._tables.add(0, *self._prefix, _hop(next_hop))


def _cut(data: bytes, at: int, size: int) -> bytes:
    if at + size > len(data):
        raise IndexError
    return data[at : at + size]


def _peers(body: bytes) -> list[bytes]:
    at = 6 + struct.unpack_from("!H", body, 4)[0]  # After the name of the view.
    (count,) = struct.unpack_from("!H", body, at)
    at, peers = at + 2, []
    for _ in range(count):
        size = 4 + (16 if body[at] & 1 else 4)
        peers.append(_cut(body, at + 1, size))
        at += 1 + size + (4 if body[at] & 2 else 2)
    return peers


@lru_cache(maxsize=1 << 14)
def _attributes(data: bytes, as_size: int) -> _Attributes:
    values, at = {}, 0
    while at < len(data):
        start = at + (4 if data[at] & 0x10 else 3)
        size = int.from_bytes(data[at + 2 : start])
        values[data[at + 1]] = _cut(data, start, size)
        at = start + size
    path, at, length, neighbour = values.get(_AS_PATH, b""), 0, 0, b""
    while at < len(path):
        kind, count = path[at], path[at + 1]
        if kind == _AS_SEQUENCE and not length:
            neighbour = path[at + 2 : at + 2 + as_size]
        # A set counts as one AS, and a confederation's own as none.
        length += count if kind == _AS_SEQUENCE else kind == _AS_SET
        at += 2 + count * as_size
    next_hop = values.get(_NEXT_HOP, b"")
    if reach := values.get(_MP_REACH):
        # The RFC keeps only the next hop of this attribute, but some daemons write all of it.
        at = 0 if reach[0] == len(reach) - 1 else 3
        next_hop = _cut(reach, at + 1, reach[at])
    preference = int.from_bytes(values.get(_LOCAL_PREF, b"\x64"))
    rank = -preference, length, int.from_bytes(values.get(_ORIGIN, b""))
    return _Attributes(rank, neighbour, int.from_bytes(values.get(_MED, b"")), next_hop)


def _best(paths: list[_Path]) -> _Attributes:
    if len(paths) == 1:
        return paths[0][0]
    rank = min(attributes.rank for attributes, _ in paths)
    paths = [path for path in paths if path[0].rank == rank]
    lowest: dict[bytes, int] = {}  # MEDs are compared only among paths from one AS.
    for attributes, _ in paths:
        lowest[attributes.neighbour] = min(attributes.med, lowest.get(attributes.neighbour, 2**32))
    paths = [path for path in paths if path[0].med <= lowest[path[0].neighbour]] or paths
    return min(paths, key=lambda path: path[1])[0]


@lru_cache(maxsize=4096)
def _hop(next_hop: bytes) -> Hop:
    if not any(next_hop):  # The router's own announcement. BGP does not know where it leads.
        return Hop(verdict=Verdict.UNSTATED)
    return Hop(read_gateway(str(IPv4Address(next_hop))), ordered=True)
