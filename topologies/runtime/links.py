"""Virtual Ethernet links, and raw frames on them."""

import socket
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

from chainfold.topologies.runtime import processes

TAG_ROOM = 12  # Extra bytes on a rewriter's link: the tags, and a frame's own VLAN tag.
_ALL_PROTOCOLS = 3
_SOL_PACKET, _AUXDATA, _IGNORE_OUTGOING = 263, 8, 23
_HAS_VLAN = 0x10
_AUX = struct.Struct("IIIHHHH")


def add_links(pairs: Iterable[tuple[str, str]], mtu: int) -> None:
    lines = [
        line
        for one, other in pairs
        for line in (
            f"link add {one} mtu {mtu} type veth peer name {other} mtu {mtu}",
            f"link set {one} up",
            f"link set {other} up",
        )
    ]
    processes.run("ip", "-batch", "-", stdin="\n".join(lines))


def frames_sent() -> dict[str, int]:
    """By interface, as the kernel counts them."""
    rows = (line.split(":") for line in Path("/proc/net/dev").read_text().splitlines()[2:])
    return {name.strip(): int(counts.split()[9]) for name, counts in rows}


class Tap:
    """Sends and receives whole frames on an interface."""

    def __init__(self, interface: str) -> None:
        self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        self._socket.setsockopt(_SOL_PACKET, _AUXDATA, 1)
        self._socket.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 23)
        self._socket.bind((interface, _ALL_PROTOCOLS))

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def send(self, frame: bytes) -> None:
        self._socket.send(frame)

    def waiting(self) -> Iterator[bytes]:
        """The frames that have arrived, with the VLAN tag that the kernel takes off put back."""
        while True:
            try:
                frame, extra, _, _ = self._socket.recvmsg(1 << 16, 64, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return
            status, *_, tci, tpid = _AUX.unpack_from(extra[0][2])
            if status & _HAS_VLAN:
                frame = frame[:12] + struct.pack("!HH", tpid, tci) + frame[12:]
            yield frame
