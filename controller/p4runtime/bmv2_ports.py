"""The link state of a BMv2 on this machine.

P4Runtime does not show links, and BMv2 has no other service that does. But its ports are Linux
interfaces, which its command line names. A switch that answers on loopback shares this process's
network namespace, so the kernel can be asked about them.
"""

import fcntl
import re
import socket
import struct
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from chainfold.controller.config.addresses import is_loopback

_DEFAULT_PORT = "9559"
_SEARCH_EVERY_S = 5
_SIOCGIFFLAGS, _IFF_RUNNING = 0x8913, 0x40
_REQUEST = struct.Struct("16sH22x")  # struct ifreq


def down(address: str) -> frozenset[int]:
    """The ports that have no link, on the switch at "HOST:PORT". None are known for any other switch."""
    host, _, port = address.rpartition(":")
    if not is_loopback(host.strip("[]")):
        return frozenset()
    interfaces = _interfaces(port, int(time.monotonic() / _SEARCH_EVERY_S))
    return frozenset(number for number, name in interfaces.items() if not _has_link(name))


@lru_cache(1)
def _interfaces(grpc_port: str, _period: int) -> dict[int, str]:
    """By port number. The search is made again in each period, since the switch may restart."""
    own_namespace = Path("/proc/self/net/dev").stat().st_ino
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            words = (process / "cmdline").read_text(errors="replace").split("\0")
            if not words[0].endswith("simple_switch_grpc"):
                continue
            line = " ".join(words)
            named = re.search(r"--grpc-server-addr[ =]\S*:(\d+)", line)
            port = named[1] if named else _DEFAULT_PORT
            if port == grpc_port and (process / "net/dev").stat().st_ino == own_namespace:
                found = re.findall(r" (?:-i ?|--interface[ =])(\d+)@(\S+)", line)
                return {int(number): name for number, name in found}
    return {}


def _has_link(interface: str) -> bool:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as asking:
        try:
            answer = fcntl.ioctl(asking, _SIOCGIFFLAGS, _REQUEST.pack(interface.encode(), 0))
        except OSError:  # It has been deleted.
            return False
    return bool(_REQUEST.unpack(answer)[1] & _IFF_RUNNING)
