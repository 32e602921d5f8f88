"""Which frames may pass between a twin and the wire, and what BFD's frames say."""

import struct
from typing import NamedTuple

BGP_PORT, BFD_PORT = 179, 3784
_BFD_PORTS = (BFD_PORT, 3785, 4784)  # Control, echo and multihop.
_IPV4, _ARP = b"\x08\x00", b"\x08\x06"
_TCP, _UDP = 6, 17
_SYN, _ACK = 0x02, 0x10
_PORTS = struct.Struct("!HH")

ADMIN_DOWN, DOWN, INIT, UP = range(4)  # A BFD session's states (RFC 5880, section 4.1).


class Packet(NamedTuple):
    protocol: int
    source: bytes
    destination: bytes
    source_port: int
    destination_port: int
    segment: bytes  # From the TCP or UDP header on.


def packet_in(frame: bytes) -> Packet | None:
    """None for a fragment, and for what is too short to be BGP or BFD."""
    if frame[12:14] != _IPV4 or len(frame) < 34 or int.from_bytes(frame[20:22]) & 0x3FFF:
        return None
    header = 4 * (frame[14] & 0xF)
    segment = frame[14 + header :]
    if header < 20 or len(segment) < 20:
        return None
    source_port, destination_port = _PORTS.unpack_from(segment)
    return Packet(frame[23], frame[26:30], frame[30:34], source_port, destination_port, segment)


def is_arp(frame: bytes) -> bool:
    return frame[12:14] == _ARP


def is_routing(packet: Packet, is_inbound: bool) -> bool:
    """Whether it belongs to BGP or BFD. Nothing else of the server's may meet the wire."""
    if packet.protocol == _UDP:
        return packet.destination_port in _BFD_PORTS
    if packet.protocol != _TCP:
        return False
    if packet.destination_port == BGP_PORT:
        return True
    # Anyone can send from port 179. That must not open a connection to another service, such as SSH.
    opens = packet.segment[13] & (_SYN | _ACK) == _SYN
    return packet.source_port == BGP_PORT and not (is_inbound and opens)


def bfd_state(packet: Packet) -> int | None:
    """The sender's state, if this is a control packet of single-hop BFD."""
    if packet.protocol == _UDP and packet.destination_port == BFD_PORT:
        return packet.segment[9] >> 6
    return None
