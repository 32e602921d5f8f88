"""The IPv4 addresses of the kernel's devices."""

import socket
import struct
from collections import defaultdict
from ipaddress import IPv4Interface

from chainfold.agent.kernel.netlink import GET_ADDRESS, Netlink, attribute, attributes

_LOCAL = 2
_HEADER = struct.Struct("BBxxI")  # struct ifaddrmsg


def address_message(index: int, address: IPv4Interface) -> bytes:
    header = _HEADER.pack(socket.AF_INET, address.network.prefixlen, index)
    return header + attribute(_LOCAL, address.ip.packed)


def device_number_in(body: bytes) -> int:
    return int(_HEADER.unpack_from(body)[2])


def read_addresses(kernel: Netlink) -> dict[int, set[IPv4Interface]]:
    found = defaultdict(set)
    for _, _, body in kernel.dump(GET_ADDRESS, _HEADER.pack(socket.AF_INET, 0, 0)):
        _, length, index = _HEADER.unpack_from(body)
        found[index].add(IPv4Interface((attributes(body, _HEADER.size)[_LOCAL], length)))
    return found
