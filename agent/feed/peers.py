"""Finds the BGP peers in the kernel's list of TCP connections, so that no block can cut them off."""

import socket
import struct
from pathlib import Path

from chainfold.agent.twins.frames import BGP_PORT

_ESTABLISHED, _CONNECTING = "01", "02"
_REMEMBER_S = 300  # Longer than a daemon waits between two tries to connect.


def _endpoint(text: str) -> tuple[str, int]:
    address, port = text.split(":")
    return socket.inet_ntoa(struct.pack("I", int(address, 16))), int(port, 16)


class Peers:
    def __init__(self) -> None:
        self._connections: set[tuple[str, str]] = set()
        self._seen_at: dict[str, float] = {}

    def look(self, own_addresses: set[str], now: float) -> list[str]:
        """Call it about once a second."""
        earlier, self._connections = self._connections, set()
        for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
            _, near, far, state, *_ = line.split()
            (own, own_port), (peer, peer_port) = _endpoint(near), _endpoint(far)
            if state not in (_ESTABLISHED, _CONNECTING) or own not in own_addresses:
                continue
            self._connections.add((near, far))
            # Anyone can connect to the daemon, but it hangs up at once on a stranger.
            if peer_port == BGP_PORT != own_port or (
                own_port == BGP_PORT and (near, far) in earlier
            ):
                self._seen_at[peer] = now
        self._seen_at = {p: at for p, at in self._seen_at.items() if now < at + _REMEMBER_S}
        return sorted(self._seen_at)
