"""What a rewriter does to a real frame where no rewrite could say it. rewriters/services.h agrees.

Before a service, everything pending is looked up and written. After it, the walk knows nothing of
the fields that it `changes`.
"""

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.carrier_nat import CarrierNat
from chainfold.synthesizer.model.chain import FlowTable, Pattern
from chainfold.synthesizer.model.fields import (
    DEPTH,
    DPORT,
    DST,
    IP_VALID,
    LENGTH,
    SPORT,
    SRC,
    Field,
)
from chainfold.synthesizer.model.match import Match
from chainfold.synthesizer.model.operations import Related

_MACS = (fields.ETH_DST, fields.ETH_SRC)
_TRIMMED = (DEPTH, LENGTH, IP_VALID, SPORT, DPORT, fields.TCP_FLAGS)
_BEHIND_MACS = tuple(f for f in fields.NAMED if f not in (fields.IN_PORT, *_MACS))
_EVERYTHING = _MACS + _BEHIND_MACS


class Kind(NamedTuple):
    phrase: str
    changes: tuple[Field, ...] = ()  # Besides the bytes that have no name.
    pins: bool = False  # It has state that no shard key can split.
    sharded: bool = False  # It steers each packet to its state, so a tag can name it.
    makes: bool = False  # What leaves by its second output is a new packet.


class Op(Enum):
    """In the order of their numbers in a program."""

    COPY = Kind("copy")
    HASH = Kind("choose by a hash")
    TURN = Kind("choose in turn")
    CHECK = Kind("check and trim the IP packet", _TRIMMED)
    OPTIONS = Kind("fill in IP options", (IP_VALID,))
    SPLICE = Kind("change the frame's header", _EVERYTHING)
    PUSH_VLAN = Kind("add a VLAN tag", _BEHIND_MACS)
    PUSH_NOTED = Kind("restore a VLAN tag", _BEHIND_MACS, pins=True)  # No tag could carry the note.
    POP_VLAN = Kind("remove a VLAN tag", _BEHIND_MACS)
    STORE = Kind("store bytes", _EVERYTHING)
    SET_SOURCE = Kind("set the source", (SRC,))
    SET_DESTINATION = Kind("set the destination", (DST,))
    FIX_SOURCE = Kind("set an error's source", (SRC, IP_VALID))
    DSCP = Kind("set the DSCP", (fields.DSCP,))
    CHECKSUM = Kind("compute a checksum", (IP_VALID,))
    MIRROR_ETHERNET = Kind("swap MAC addresses", _MACS)
    MIRROR_IP = Kind("swap addresses and ports", fields.TUPLE)
    ERROR = Kind("send an ICMP error", _EVERYTHING)
    ECHO = Kind("answer a ping", (*fields.TUPLE, fields.TTL, fields.IP_FLAGS, fields.FRAGMENT))
    ANSWER = Kind("answer ARP", _EVERYTHING)
    RESOLVE = Kind("find the next hop by ARP", _MACS, pins=True, makes=True)
    LEARN = Kind("learn from ARP", _EVERYTHING, pins=True)
    PING_NAT = Kind("translate a ping", fields.TUPLE, pins=True)
    ADDRESS_NAT = Kind("translate an address", (SRC, DST), pins=True)
    ERROR_NAT = Kind("translate an ICMP error", (DST, DPORT), pins=True)
    NEXT_HOP = Kind("address to the next hop", _MACS, sharded=True, makes=True)
    HEAR = Kind("hear from a next hop", _EVERYTHING, sharded=True)
    # ICMP has its checksum where a destination port is.
    CARRY_OUT = Kind(
        "translate going out", (SRC, SPORT, DPORT, fields.IDENTIFICATION), sharded=True, makes=True
    )
    CARRY_IN = Kind("translate coming in", (DST, DPORT), sharded=True, makes=True)
    PCP = Kind("answer PCP", _EVERYTHING, sharded=True)
    FLOW_PING = Kind("translate a ping as a flow", (SRC, DST, DPORT), sharded=True)
    FLOW_ERROR = Kind("translate an ICMP error by its flow", (SRC, DST, DPORT), sharded=True)
    FLOW_FRAGMENT = Kind("give a fragment its datagram's addresses", (SRC, DST), sharded=True)


@dataclass(frozen=True)
class Owners:
    """Matches, each with its shard, in tiers. A later tier overrides, and shard 0 has the rest."""

    tiers: tuple[tuple[tuple[Match, int], ...], ...]


@dataclass(frozen=True)
class Service:
    op: Op
    words: tuple[int, ...] = ()
    state: str = ""  # The name of the element whose state it keeps.
    patterns: tuple[tuple[FlowTable, Pattern], ...] = ()  # The mappings that it makes or reads.
    reads_next_hop: bool = False
    owners: Owners | None = field(default=None, hash=False)
    nat: CarrierNat | None = None  # What the words say.
    related: Related | None = None  # Likewise.
    # Mappings that it finds even where they are folded with others, unlike `patterns`.
    follows: tuple[tuple[FlowTable, Pattern], ...] = ()

    @property
    def name(self) -> str:
        return self.op.value.phrase + (f" through {self.nat.name}" if self.nat else "")


def changed_by(op: Op, output: int) -> tuple[Field, ...]:
    return _EVERYTHING if op.value.makes and output else op.value.changes


def mac_words(mac: int) -> tuple[int, int]:
    return mac >> 32, mac & 0xFFFFFFFF
