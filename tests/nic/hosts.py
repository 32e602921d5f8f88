"""Linux hosts on the switch's ports, each in a network namespace, and the traffic between them."""

import ctypes
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from chainfold.topologies.runtime.links import add_links
from chainfold.topologies.runtime.processes import run

_NETWORK_NAMESPACE = 0x40000000
_MTU_DISCOVERY, _NEVER_FRAGMENT = 10, 2
_TIMEOUT_S = 60


class Host:
    """The switch's end of its link has the host's name."""

    def __init__(self, name, addresses, gateway, mtu):
        self.name = name
        add_links([(name, "wire")], mtu)
        run("ip", "netns", "add", name)
        run("ip", "link", "set", "wire", "netns", name)
        lines = [f"address add {address} dev wire" for address in addresses]
        lines += ["link set wire up", f"route add default via {gateway}"]
        run("ip", "-n", name, "-batch", "-", stdin="\n".join(lines))
        # Open vSwitch's userspace datapath would not fill in the checksums.
        run("ip", "netns", "exec", name, "ethtool", "-K", "wire", "tx", "off")

    def socket(self, kind, address):
        """A socket of this host, bound to one of its addresses. It never sends fragments."""

        def make():
            with Path("/run/netns", self.name).open() as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), _NETWORK_NAMESPACE) == 0
            return socket.socket(socket.AF_INET, kind)

        with ThreadPoolExecutor(1) as thread:  # Only that thread changes its namespace.
            made = thread.submit(make).result()
        made.setsockopt(socket.IPPROTO_IP, _MTU_DISCOVERY, _NEVER_FRAGMENT)
        made.settimeout(_TIMEOUT_S)
        made.bind((address, 0))
        return made


def transfer(sender, receiver, size):
    """Sends random bytes over a TCP connection, and checks that the same arrive."""
    sent, received = os.urandom(size), bytearray()
    sender.settimeout(10 * _TIMEOUT_S)  # This one is for all of the bytes.
    receiver.settimeout(_TIMEOUT_S)
    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(sender.sendall, sent)
        while len(received) < size and (piece := receiver.recv(size - len(received))):
            received += piece
        sending.result()
    assert received == sent, "the bytes have changed on the way"


def echo(client, server, size, count):
    """Sends datagrams to the server and back, and returns the address that it sees them from."""
    sent = [os.urandom(size) for _ in range(count)]
    for payload in sent:
        client.sendto(payload, server.getsockname())
    for payload in sent:
        received, source = server.recvfrom(1 << 16)
        assert received == payload, "a datagram to the server was lost, changed or overtaken"
        server.sendto(received, source)
    for payload in sent:
        assert client.recv(1 << 16) == payload, "a reply was lost, changed or overtaken"
    return source
