"""A routing netlink socket, and its messages. See rtnetlink(7).

A general library decodes every attribute of every message, which is far too slow for a full table.
"""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Self, TypeAlias

NEW_LINK, DELETE_LINK, GET_LINK, SET_LINK = 16, 17, 18, 19
NEW_ADDRESS, DELETE_ADDRESS, GET_ADDRESS = 20, 21, 22
NEW_ROUTE, DELETE_ROUTE, GET_ROUTE = 24, 25, 26
NEW_NEXT_HOP, DELETE_NEXT_HOP, GET_NEXT_HOP = 104, 105, 106

REPLACE, EXCLUSIVE, CREATE, APPEND = 0x100, 0x200, 0x400, 0x800
LINKS, ADDRESSES, ROUTES, NEXT_HOPS = 0x1, 0x10, 0x40, 0x80000000  # Groups of notifications.

_ERROR, _DONE = 2, 3
_REQUEST, _ACKNOWLEDGE, _DUMP = 0x1, 0x4, 0x300
_SOL_NETLINK, _STRICT_CHECK, _FORCE_RECEIVE_BUFFER = 270, 12, 33
_HEADER = struct.Struct("IHH8x")
_ATTRIBUTE = struct.Struct("HH")
_LOOPBACK = 1
_LONGEST_READ = 1 << 16

Message: TypeAlias = tuple[int, int, bytes]  # Its type, its flags and its body.


def attribute(kind: int, value: bytes) -> bytes:
    return _ATTRIBUTE.pack(4 + len(value), kind) + value + bytes(-len(value) % 4)


def attributes(data: bytes, offset: int = 0) -> dict[int, bytes]:
    found = {}
    while offset < len(data):
        length, kind = _ATTRIBUTE.unpack_from(data, offset)
        found[kind & 0x3FFF] = data[offset + 4 : offset + length]
        offset += length + 3 & ~3
    return found


def word(value: int) -> bytes:
    return struct.pack("I", value)


def number(value: bytes | None) -> int:
    """A 32-bit attribute's value, or 0 if it is missing."""
    return int(struct.unpack("I", value)[0]) if value else 0


def _messages(data: bytes) -> Iterator[Message]:
    offset = 0
    while offset < len(data):
        length, kind, flags = _HEADER.unpack_from(data, offset)
        yield kind, flags, data[offset + 16 : offset + length]
        offset += length + 3 & ~3


class Netlink:
    """Use one for requests, and another for notifications."""

    def __init__(self, groups: int = 0, buffer_size: int = 1 << 20) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
        self._socket.setsockopt(_SOL_NETLINK, _STRICT_CHECK, 1)  # The kernel then filters dumps.
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, buffer_size)
        with suppress(PermissionError):
            self._socket.setsockopt(socket.SOL_SOCKET, _FORCE_RECEIVE_BUFFER, buffer_size)
        self._socket.bind((0, groups))
        self._socket.setblocking(not groups)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

    def fileno(self) -> int:
        return self._socket.fileno()

    def change(self, kind: int, body: bytes, flags: int = 0) -> None:
        """Raises OSError if the kernel refuses."""
        for _ in self._ask(kind, _ACKNOWLEDGE | flags, body):
            pass

    def wait_for_changes(self) -> None:
        """Returns once any change that is under way is complete, by asking for one that does nothing."""
        self.change(SET_LINK, struct.pack("4xi8x", _LOOPBACK))

    def dump(self, kind: int, body: bytes) -> Iterator[Message]:
        """Read it to its end before the next request."""
        return self._ask(kind, _DUMP, body)

    def _ask(self, kind: int, flags: int, body: bytes) -> Iterator[Message]:
        self._socket.send(_HEADER.pack(16 + len(body), kind, _REQUEST | flags) + body)
        while True:
            for message in _messages(self._socket.recv(_LONGEST_READ)):
                if message[0] in (_ERROR, _DONE):
                    if code := -struct.unpack_from("i", message[2])[0]:
                        raise OSError(code, os.strerror(code))
                    return
                yield message

    def notifications(self, most: int) -> Iterator[Message]:
        """Those that are waiting. Raises OSError with ENOBUFS if some were lost."""
        for _ in range(most):
            try:
                yield from _messages(self._socket.recv(_LONGEST_READ))
            except BlockingIOError:
                return
