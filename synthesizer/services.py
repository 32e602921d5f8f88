"""What a rewriter does to a real frame where no rewrite could say it. rewriters/services.h agrees.

Before a service, everything pending is looked up and written. After it, the walk knows nothing of
the fields that it `changes`.
"""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from chainfold.synthesizer import fields
from chainfold.synthesizer.chain import Pattern, Table
from chainfold.synthesizer.fields import DEPTH, DPORT, DST, LENGTH, SOUND, SPORT, SRC, Field

_MACS = (fields.ETH_DST, fields.ETH_SRC)
_TRIMMED = (DEPTH, LENGTH, SOUND, SPORT, DPORT, fields.TCP_FLAGS)
_BEHIND_MACS = tuple(f for f in fields.NAMED if f not in (fields.IN_PORT, *_MACS))
_EVERYTHING = _MACS + _BEHIND_MACS


class Kind(NamedTuple):
    phrase: str
    changes: tuple[Field, ...] = ()  # Besides the bytes that have no name.
    pins: bool = False  # It has state that no shard key can split.


class Op(Enum):
    """In the order of their numbers in a program."""

    COPY = Kind("copy")
    HASH = Kind("choose by a hash")
    TURN = Kind("choose in turn")
    CHECK = Kind("check and trim the IP packet", _TRIMMED)
    OPTIONS = Kind("fill in IP options", (SOUND,))
    SPLICE = Kind("change the frame's header", _EVERYTHING)
    PUSH_VLAN = Kind("add a VLAN tag", _BEHIND_MACS)
    PUSH_NOTED = Kind("restore a VLAN tag", _BEHIND_MACS, pins=True)  # No tag could carry the note.
    POP_VLAN = Kind("remove a VLAN tag", _BEHIND_MACS)
    STORE = Kind("store bytes", _EVERYTHING)
    SET_SOURCE = Kind("set the source", (SRC,))
    SET_DESTINATION = Kind("set the destination", (DST,))
    FIX_SOURCE = Kind("set an error's source", (SRC, SOUND))
    DSCP = Kind("set the DSCP", (fields.DSCP,))
    CHECKSUM = Kind("compute a checksum", (SOUND,))
    MIRROR_ETHERNET = Kind("swap MAC addresses", _MACS)
    MIRROR_IP = Kind("swap addresses and ports", fields.TUPLE)
    ERROR = Kind("send an ICMP error", _EVERYTHING)
    ECHO = Kind("answer a ping", (*fields.TUPLE, fields.TTL, fields.IP_FLAGS, fields.FRAGMENT))
    ANSWER = Kind("answer ARP", _EVERYTHING)
    RESOLVE = Kind("find the next hop by ARP", _MACS, pins=True)
    LEARN = Kind("learn from ARP", _EVERYTHING, pins=True)
    PING_NAT = Kind("translate a ping", fields.TUPLE, pins=True)
    ADDRESS_NAT = Kind("translate an address", (SRC, DST), pins=True)
    ERROR_NAT = Kind("translate an ICMP error", (DST, DPORT), pins=True)


@dataclass(frozen=True)
class Service:
    op: Op
    words: tuple[int, ...] = ()
    state: str = ""  # The name of the element whose state it keeps.
    patterns: tuple[tuple[Table, Pattern], ...] = ()  # The mappings that it makes or reads.
    reads_next_hop: bool = False

    @property
    def name(self) -> str:
        return self.op.value.phrase


def mac_words(mac: int) -> tuple[int, int]:
    return mac >> 32, mac & 0xFFFFFFFF
