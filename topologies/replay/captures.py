"""Reads and writes capture files."""

import io
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place

# Link types, as tcpdump.org numbers them. Linux's cooked frames are what `tcpdump -i any` records.
_ETHERNET, _COOKED, _COOKED_V2 = 1, 113, 276
_OTHER_LINKS = {
    0: "BSD loopback",
    9: "PPP",
    101: "raw IP",
    105: "802.11",
    127: "802.11 radio",
    228: "raw IPv4",
    229: "raw IPv6",
}
_BROADCAST, _MULTICAST = 1, 2  # Packet types in a cooked header.
_NETLINK = 824  # A device type whose cooked frames are kernel messages.
_LLC = 4  # The protocol of a cooked 802.3 frame, which has a length in place of an EtherType.
_LOWEST_ETHERTYPE = 0x0600
_UNKNOWN_HOST = bytes.fromhex("020000000000")
_END_OF_TIME = 1 << 32  # Replay writes pcap files, which count seconds in 32 bits.


class Record(NamedTuple):
    time: float
    frame: bytes


def read_capture(path: Path) -> list[Record]:
    """The frames of a pcap or pcapng file, as Ethernet frames, with times to the microsecond."""
    import pktcap  # It is slow to load, and most commands touch no capture.

    records: list[Record] = []
    try:
        for captured in pktcap.read_frames(path):
            if not 0 <= captured.time < _END_OF_TIME:
                raise _Unusable("is not dated between 1970 and 2106", "move it with editcap -t")
            frame = _as_ethernet(captured.linktype, captured.data)
            records.append(Record(round(captured.time, 6), frame))
    except _Unusable as error:
        cause, remedy = error.args
        raise ChainfoldError(
            Place(str(path)), f"frame {len(records) + 1} {cause}", remedy
        ) from None
    except pktcap.CaptureFormatError as error:
        cause = f"this is not a whole pcap or pcapng file: {error}"
        raise ChainfoldError(Place(str(path)), cause, "save it again, uncompressed") from None
    except OSError as error:
        cause = f"cannot read '{path}': {error.strerror}"
        raise ChainfoldError(None, cause, "check the path") from None
    return records


def is_cut_short(frame: bytes) -> bool:
    """Whether an IPv4 frame ends before its header says, as a small snapshot length makes it do."""
    return frame[12:14] == b"\x08\x00" and 14 + int.from_bytes(frame[16:18]) > len(frame)


def capture_bytes(records: Iterable[Record]) -> bytes:
    import dpkt

    file = io.BytesIO()
    dpkt.pcap.Writer(file, snaplen=65535).writepkts(records)
    return file.getvalue()


class _Unusable(Exception):
    """What is wrong with one frame, and the remedy."""


def _as_ethernet(link_type: int, data: bytes) -> bytes:
    if link_type == _ETHERNET:
        return data
    if link_type in (_COOKED, _COOKED_V2):
        return _from_cooked(link_type, data)
    name = f" ({_OTHER_LINKS[link_type]})" if link_type in _OTHER_LINKS else ""
    cause = f"has link type {link_type}{name}, not Ethernet"
    raise _Unusable(cause, "capture on an Ethernet interface, or on 'any'")


def _from_cooked(link_type: int, data: bytes) -> bytes:
    """A cooked header keeps the sender's address and the EtherType, but not the destination."""
    size = 16 if link_type == _COOKED else 20
    if len(data) < size:
        raise _Unusable("ends inside its Linux cooked header", "capture whole frames")
    if link_type == _COOKED:
        packet_type, device, address_length, address, protocol = struct.unpack_from("!HHH8sH", data)
    else:
        protocol, device, packet_type, address_length, address = struct.unpack_from(
            "!H6xHBB8s", data
        )
    payload = data[size:]
    if device == _NETLINK or (protocol < _LOWEST_ETHERTYPE and protocol != _LLC):
        cause = f"is a Linux cooked frame of protocol {protocol}, which Ethernet does not carry"
        raise _Unusable(cause, "filter it out, or capture on an Ethernet interface")
    source = address[:6] if address_length == 6 else _UNKNOWN_HOST
    ethertype = min(len(payload), 1500) if protocol == _LLC else protocol
    return _destination(packet_type, protocol, payload) + source + ethertype.to_bytes(2) + payload


def _destination(packet_type: int, protocol: int, payload: bytes) -> bytes:
    if packet_type not in (_BROADCAST, _MULTICAST):
        return _UNKNOWN_HOST
    if packet_type == _MULTICAST and protocol == 0x0800:  # RFC 1112, section 6.4.
        return (0x01005E000000 | int.from_bytes(payload[17:20]) & 0x7FFFFF).to_bytes(6)
    if packet_type == _MULTICAST and protocol == 0x86DD:  # RFC 2464, section 7.
        return (0x333300000000 | int.from_bytes(payload[36:40])).to_bytes(6)
    return b"\xff" * 6
