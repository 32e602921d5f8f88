"""The agent's link to the switch. Each frame on it has an outer VLAN tag that says what it is for."""

import ctypes
import errno
import socket
import struct
from collections.abc import Iterator

from chainfold.common.errors import ChainfoldError, quoted

_ALL_PROTOCOLS = 3
_SOL_PACKET, _ADD_MEMBERSHIP, _AUXDATA, _IGNORE_OUTGOING = 263, 1, 8, 23
_PROMISCUOUS = 1
_ATTACH_FILTER = 26
_AUX = struct.Struct("IIIHHHH")  # struct tpacket_auxdata
_TAG = struct.Struct("!HH")
_BURST = 64
# What a link that is down, full or too narrow says. As on a wire, the frame is then lost.
_LOSSES = (errno.ENETDOWN, errno.ENOBUFS, errno.EAGAIN, errno.EMSGSIZE)


def _only_vlans(vlans: range) -> bytes:
    """A classic BPF program. Linux has already moved the outer tag from the frame to its metadata."""
    load, mask, if_equal, if_above, if_at_least, accept = 0x20, 0x54, 0x15, 0x25, 0x35, 0x06
    tag, has_tag = 0xFFFFF000 + 44, 0xFFFFF000 + 48
    program = [  # The operation, how many lines to skip if true and if false, and the operand.
        (load, 0, 0, has_tag),
        (if_equal, 5, 0, 0),
        (load, 0, 0, tag),
        (mask, 0, 0, 0xFFF),
        (if_at_least, 0, 2, vlans[0]),
        (if_above, 1, 0, vlans[-1]),
        (accept, 0, 0, 1 << 16),
        (accept, 0, 0, 0),
    ]
    return b"".join(struct.pack("HBBI", *line) for line in program)


class Link:
    """Sends and receives frames by their outer VLAN id. It never blocks: wait on it with `select`."""

    def __init__(self, interface: str, vlans: range) -> None:
        """It receives only the frames of `vlans`, whatever their MAC addresses."""
        self._interface = interface
        try:
            self._index = socket.if_nametoindex(interface)
        except (OSError, ValueError):
            cause = f"there is no interface {quoted(interface)}"
            raise ChainfoldError(None, cause, "name the one that is wired to the switch") from None
        try:
            self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        except PermissionError:
            cause = f"the agent may not read frames from {interface}"
            raise ChainfoldError(None, cause, "run it as root, or with CAP_NET_RAW") from None
        program = ctypes.create_string_buffer(code := _only_vlans(vlans))
        where = struct.pack("HP", len(code) // 8, ctypes.addressof(program))
        self._socket.setsockopt(socket.SOL_SOCKET, _ATTACH_FILTER, where)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        self._socket.setsockopt(_SOL_PACKET, _AUXDATA, 1)
        self._socket.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)
        membership = struct.pack("iHH8x", self._index, _PROMISCUOUS, 0)
        self._socket.setsockopt(_SOL_PACKET, _ADD_MEMBERSHIP, membership)
        self._socket.setblocking(False)
        self._socket.bind((interface, _ALL_PROTOCOLS))

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def send(self, vlan: int, frame: bytes) -> None:
        """Adds an outer tag to `frame`, which may have a tag of its own."""
        try:
            self._socket.send(frame[:12] + _TAG.pack(0x8100, vlan) + frame[12:])
        except OSError as error:
            if error.errno not in _LOSSES:
                raise self._failure(error) from None

    def waiting(self) -> Iterator[tuple[int, bytes]]:
        """A burst of the frames that have arrived: each one's outer VLAN id, and the frame without it."""
        for _ in range(_BURST):
            try:
                frame, extra, _, _ = self._socket.recvmsg(1 << 16, 64)
            except OSError as error:
                if error.errno in _LOSSES:
                    return
                raise self._failure(error) from None
            yield _AUX.unpack_from(extra[0][2])[5] & 0xFFF, frame

    def _failure(self, error: OSError) -> ChainfoldError:
        cause = f"the link {self._interface} failed: {error.strerror}"
        return ChainfoldError(None, cause, "check that the interface is still there")
