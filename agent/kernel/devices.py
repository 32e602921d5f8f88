"""The kernel's network devices, and which of them are twins.

A twin's alias says what it stands for. So the agent's parts need not tell each other, and a new
agent finds the twins without a controller.
"""

import socket
import struct
from typing import NamedTuple

from chainfold.agent.kernel.netlink import GET_LINK, Netlink, attributes, number

MAC, NAME, MTU, ALIAS, PROTOCOLS, CARRIER = 1, 3, 4, 20, 26, 33  # A link's attributes.
IPV4_SETTINGS = 1
IS_UP = 0x1
_MARK = "chainfold-twin"
_HEADER = struct.Struct("BxHiII")  # struct ifinfomsg


class Role(NamedTuple):
    vlan: int  # On the agent's link.
    chain: str
    router: str
    interface: str

    @property
    def alias(self) -> bytes:
        return " ".join([_MARK, *map(str, self)]).encode()


class Device(NamedTuple):
    number: int  # Its ifindex.
    name: str
    role: Role | None  # Only a twin has one.
    is_up: bool
    has_carrier: bool
    mac: bytes
    mtu: int
    ipv4_settings: tuple[int, ...]  # Those in net.ipv4.conf, by their numbers less one.


def link_header(index: int, flags: int = 0) -> bytes:
    """For a request about a device, which also turns `flags` on."""
    return _HEADER.pack(0, 0, index, flags, flags)


def _role(alias: bytes) -> Role | None:
    match alias.rstrip(b"\0").decode(errors="replace").split(" "):
        case [mark, vlan, chain, router, interface] if mark == _MARK and vlan.isdecimal():
            return Role(int(vlan), chain, router, interface)
    return None


def device_in(body: bytes) -> Device | None:
    """None for a bridge's message about its port, which has the same type."""
    family, _, index, flags, _ = _HEADER.unpack_from(body)
    if family != socket.AF_UNSPEC:
        return None
    found = attributes(body, _HEADER.size)
    ipv4 = attributes(attributes(found.get(PROTOCOLS, b"")).get(socket.AF_INET, b""))
    return Device(
        index,
        found[NAME].rstrip(b"\0").decode(errors="replace"),
        _role(found.get(ALIAS, b"")),
        bool(flags & IS_UP),
        found.get(CARRIER) == b"\1",
        found.get(MAC, b""),
        number(found.get(MTU)),
        tuple(memoryview(ipv4.get(IPV4_SETTINGS, b"")).cast("I")),
    )


def read_devices(kernel: Netlink) -> dict[int, Device]:
    found = (device_in(body) for _, _, body in kernel.dump(GET_LINK, link_header(0)))
    return {device.number: device for device in found if device}


def router_of(devices: dict[int, Device]) -> tuple[str, str] | None:
    """The chain and the router that have the twins. A rack has one such router at most."""
    roles = [device.role for _, device in sorted(devices.items()) if device.role]
    return (roles[-1].chain, roles[-1].router) if roles else None
