"""Makes the kernel's twins what the controller says that they should be."""

import os
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from ipaddress import IPv4Interface
from typing import Any, NamedTuple

from chainfold.agent.kernel import devices, netlink
from chainfold.agent.kernel.addresses import address_message, read_addresses
from chainfold.agent.kernel.devices import Device, Role, link_header, read_devices
from chainfold.agent.kernel.netlink import Netlink, attribute, word
from chainfold.agent.notes import log
from chainfold.agent.twins.tap import make_persistent, open_tap

# By their numbers in linux/ip.h. A twin speaks only for its own address, and passes nothing on.
_IPV4_SETTINGS = {
    1: 0,  # forwarding
    3: 0,  # proxy_arp
    4: 0,  # accept_redirects
    6: 0,  # send_redirects
    18: 2,  # arp_announce
    19: 1,  # arp_ignore
}


class Twin(NamedTuple):
    name: str
    role: Role
    mac: bytes
    address: IPv4Interface
    mtu: int
    has_carrier: bool


def twin_of(given: Mapping[str, Any]) -> Twin:
    """From an answer to GET /v1/twins."""
    return Twin(
        given["device"],
        Role(given["vlan"], given["chain"], given["router"], given["interface"]),
        bytes.fromhex(given["mac"].replace(":", "")),
        IPv4Interface(given["address"]),
        given["mtu"] or 1500,
        given["up"],
    )


def set_up(kernel: Netlink, twins: Sequence[Twin]) -> list[str]:
    """Changes only what differs, and touches no device but a twin. Returns the problems.

    A new twin takes three calls: it is made, it is brought up, and it gets its address.
    """
    present = {device.name: device for device in read_devices(kernel).values()}
    addresses = read_addresses(kernel)
    for name, device in present.items():
        if device.role and name not in (twin.name for twin in twins):
            log.info("removing the twin %s", name)
            kernel.change(netlink.DELETE_LINK, link_header(device.number))
    problems = []
    for twin in twins:
        if twin.name in present and not present[twin.name].role:
            problems.append(
                f"the server already has a device {twin.name}; give the twin another name"
            )
            continue
        try:
            device = present.get(twin.name) or _make(kernel, twin)
            # Not in the call that makes it: FRR loses an address that comes too soon after its device.
            if device.is_up:
                _set_address(kernel, device, twin.address, addresses[device.number])
            _set_link(kernel, device, twin)
        except OSError as error:
            remedy = "the agent needs CAP_NET_ADMIN and /dev/net/tun"
            problems.append(f"cannot set up the twin {twin.name}: {error.strerror}; {remedy}")
    return problems


def _make(kernel: Netlink, twin: Twin) -> Device:
    descriptor = open_tap(twin.name, is_new=True)
    try:
        number = socket.if_nametoindex(twin.name)
        marking = attribute(devices.ALIAS, twin.role.alias)
        kernel.change(netlink.SET_LINK, link_header(number) + marking)
        make_persistent(descriptor)  # Last, so that a crash leaves no unmarked device in the way.
    finally:
        os.close(descriptor)
    log.info("made the twin %s", twin.name)
    return read_devices(kernel)[number]


def _set_address(
    kernel: Netlink, device: Device, wanted: IPv4Interface, held: set[IPv4Interface]
) -> None:
    for address in held - {wanted}:
        kernel.change(netlink.DELETE_ADDRESS, address_message(device.number, address))
    if held != {wanted}:
        message = address_message(device.number, wanted)
        kernel.change(netlink.NEW_ADDRESS, message, netlink.CREATE | netlink.REPLACE)


def _set_link(kernel: Netlink, device: Device, twin: Twin) -> None:
    def change(attributes: bytes, flags: int = 0) -> None:
        kernel.change(netlink.SET_LINK, link_header(device.number, flags) + attributes)

    if any(device.ipv4_settings[n - 1] != value for n, value in _IPV4_SETTINGS.items()):
        values = b"".join(attribute(n, word(value)) for n, value in _IPV4_SETTINGS.items())
        ipv4 = attribute(socket.AF_INET, attribute(devices.IPV4_SETTINGS, values))
        change(attribute(devices.PROTOCOLS, ipv4))
    if device.role != twin.role:
        change(attribute(devices.ALIAS, twin.role.alias))
    if device.mac != twin.mac:
        change(attribute(devices.MAC, twin.mac))
    if device.mtu != twin.mtu:
        change(attribute(devices.MTU, word(twin.mtu)))
    # A device that comes up without a carrier seems to run for a moment, which misleads FRR.
    if not device.is_up and device.has_carrier and twin.has_carrier:
        change(b"", devices.IS_UP)
    if device.has_carrier != twin.has_carrier:
        with suppress(PermissionError):  # It can have no carrier until the pump has opened it.
            change(attribute(devices.CARRIER, bytes([twin.has_carrier])))
