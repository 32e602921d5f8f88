"""Opens TAP devices."""

import fcntl
import os
import struct

_SET_INTERFACE, _SET_PERSISTENT = 0x400454CA, 0x400454CB
_TAP, _NO_PACKET_INFORMATION, _MUST_BE_NEW = 0x2, 0x1000, 0x8000


def open_tap(name: str, is_new: bool = False) -> int:
    """A descriptor that reads and writes whole frames, and never blocks."""
    descriptor = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    flags = _TAP | _NO_PACKET_INFORMATION | (_MUST_BE_NEW if is_new else 0)
    try:
        fcntl.ioctl(descriptor, _SET_INTERFACE, struct.pack("16sH22x", name.encode(), flags))
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def make_persistent(descriptor: int) -> None:
    """The device then outlives the descriptor, without a carrier until it is opened again."""
    fcntl.ioctl(descriptor, _SET_PERSISTENT, 1)
