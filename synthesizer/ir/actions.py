"""The table of actions: what a rewriter does to a frame where no header rewrite can express it.

Before an action, every pending flow is looked up and every pending edit is written. After it, the
compiler knows nothing of the fields that it `changes`. rewriters/actions/table.c is the rewriter's
side of the table, and a test holds the two to each other.
"""

from dataclasses import dataclass, field
from enum import Enum
from operator import rshift
from typing import NamedTuple

from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.carrier_nat import CarrierNat
from chainfold.synthesizer.model.chain import FlowTable, Pattern
from chainfold.synthesizer.model.conntrack import ConnectionTable
from chainfold.synthesizer.model.fields import DPORT, DST, IP_VALID, SPORT, SRC, Field
from chainfold.synthesizer.model.filter_steps import FilterStep
from chainfold.synthesizer.model.match import Match
from chainfold.synthesizer.model.operations import LiveRoutes, Related

_MACS = (fields.ETH_DST, fields.ETH_SRC)
_TRIMMED = (fields.DEPTH, fields.LENGTH, IP_VALID, SPORT, DPORT, fields.TCP_FLAGS)
_GROWN = (fields.DEPTH, fields.LENGTH, fields.TOTAL_LENGTH, IP_VALID)
_BEHIND_MACS = tuple(f for f in fields.NAMED if f not in (fields.IN_PORT, *_MACS))
_EVERYTHING = _MACS + _BEHIND_MACS


class Parameter(NamedTuple):
    name: str
    bits: int = 32  # A MAC address, with 48, takes two words: see mac_words.
    min_count: int | None = None  # If set, it is the last, and repeats at least this often.


class Descriptor(NamedTuple):
    number: int  # In program files. Stored programs use it, so it never changes.
    phrase: str
    changes: tuple[Field, ...] = ()  # Besides the bytes that have no name.
    parameters: tuple[Parameter, ...] = ()
    pins: bool = False  # It has state that no shard key can split, so all runs on one core.
    sharded: bool = False  # It steers each packet to its state, so a tag can name it.
    makes: bool = False  # What leaves by its second output is a new packet.


_ADDRESS, _MAC, _OFFSET = Parameter("address"), Parameter("mac", 48), Parameter("offset")
_ETHERTYPE, _LIFETIME = Parameter("ethertype", 16), Parameter("lifetime")
_OUTPUTS, _CONFIG = Parameter("outputs", min_count=0), Parameter("config", min_count=0)
_NAME = Parameter("name_low"), Parameter("name_high")  # A hash of a bucket's or a list's name.
_ARP = _ADDRESS, _MAC, Parameter("broadcast"), Parameter("poll")
_NAT = Parameter("first_rule"), Parameter("rule_count"), _OUTPUTS
_RELATED = Parameter("from_outside", 1), _ADDRESS, Parameter("is_reply", 1, min_count=1)

_TRACKING = Parameter("inbound", 1), _CONFIG


class ActionType(Enum):
    # fmt: off
    COPY = Descriptor(0, "copy")
    HASH = Descriptor(1, "choose by a hash", (), (_OFFSET, Parameter("length")))
    ROUND_ROBIN = Descriptor(2, "choose in turn")
    CHECK_IP = Descriptor(3, "check and trim the IP packet", _TRIMMED, (Parameter("checksum", 1),))
    IP_OPTIONS = Descriptor(4, "fill in IP options", (IP_VALID,), (Parameter("addresses", 32, 1),))
    REPLACE_HEADER = Descriptor(5, "change the frame's header", _EVERYTHING,
                                (Parameter("cut"), Parameter("header", 8, min_count=14)))
    PUSH_VLAN = Descriptor(6, "add a VLAN tag", _BEHIND_MACS, (_ETHERTYPE, Parameter("tci", 16)))
    # Pinned, because no tag could carry the saved VLAN tag to another core.
    RESTORE_VLAN = Descriptor(7, "restore a VLAN tag", _BEHIND_MACS,
                              (_ETHERTYPE, Parameter("native_vlan")), pins=True)
    POP_VLAN = Descriptor(8, "remove a VLAN tag", _BEHIND_MACS, (Parameter("save_tci", 1),))
    STORE = Descriptor(9, "store bytes", _EVERYTHING, (_OFFSET, Parameter("data", 8, min_count=0)))
    SET_SOURCE = Descriptor(10, "set the source", (SRC,), (_ADDRESS,))
    SET_DESTINATION = Descriptor(11, "set the destination", (DST,), (_ADDRESS,))
    FIX_SOURCE = Descriptor(12, "set an error's source", (SRC, IP_VALID), (_ADDRESS,))
    DSCP = Descriptor(13, "set the DSCP", (fields.DSCP,), (Parameter("dscp", 6),))
    CHECKSUM = Descriptor(14, "compute a checksum", (IP_VALID,), (Parameter("protocol", 8),))
    MIRROR_ETHERNET = Descriptor(15, "swap MAC addresses", _MACS)
    MIRROR_IP = Descriptor(16, "swap addresses and ports", fields.TUPLE)
    ICMP_ERROR = Descriptor(17, "send an ICMP error", _EVERYTHING, (
        Parameter("source"), Parameter("type", 8), Parameter("code", 8), Parameter("max_length", 16),
        Parameter("next_hop_mtu", 16), Parameter("rate", min_count=0)))
    ECHO_REPLY = Descriptor(18, "answer a ping",
                            (*fields.TUPLE, fields.TTL, fields.IP_FLAGS, fields.FRAGMENT))
    ARP_REPLY = Descriptor(19, "answer ARP", _EVERYTHING, (_MAC,))
    ARP_RESOLVE = Descriptor(20, "find the next hop by ARP", _MACS, _ARP, pins=True, makes=True)
    ARP_LEARN = Descriptor(21, "learn from ARP", _EVERYTHING, (_LIFETIME,), pins=True)
    PING_NAT = Descriptor(22, "translate a ping", fields.TUPLE, _NAT, pins=True)
    ADDRESS_NAT = Descriptor(23, "translate an address", (SRC, DST), _NAT, pins=True)
    ERROR_NAT = Descriptor(24, "translate an ICMP error", (DST, DPORT), (_OUTPUTS,), pins=True)
    NEXT_HOP = Descriptor(25, "address to the next hop", _MACS, (*_ARP, _LIFETIME),
                          sharded=True, makes=True)
    NEIGHBOUR_LEARN = Descriptor(26, "hear from a next hop", _EVERYTHING, (_LIFETIME,), sharded=True)
    # Translating ICMP changes DPORT, because its checksum lies where a destination port does.
    CARRIER_NAT_OUT = Descriptor(27, "translate going out", (SRC, SPORT, DPORT, fields.IDENTIFICATION),
                                 (_CONFIG,), sharded=True, makes=True)
    CARRIER_NAT_IN = Descriptor(28, "translate coming in", (DST, DPORT), (_CONFIG,),
                                sharded=True, makes=True)
    PCP = Descriptor(29, "answer PCP", _EVERYTHING, (_CONFIG,), sharded=True)
    FLOW_PING = Descriptor(30, "translate a ping as a flow", (SRC, DST, DPORT), _RELATED, sharded=True)
    FLOW_ERROR = Descriptor(31, "translate an ICMP error by its flow", (SRC, DST, DPORT), _RELATED,
                            sharded=True)
    FLOW_FRAGMENT = Descriptor(32, "give a fragment its datagram's addresses", (SRC, DST), _RELATED,
                               sharded=True)
    # The address and length of each own prefix, then the way and neighbour of each output but the first.
    ROUTE = Descriptor(33, "look up a live route", (), (Parameter("own_count"), _CONFIG), sharded=True)
    # Its outputs are the states. Connections are in shards by one of their addresses.
    TRACK = Descriptor(34, "find the connection's state", (), _TRACKING, sharded=True)
    COMMIT = Descriptor(35, "make the connection", (), _TRACKING, sharded=True)
    GATHER_FRAGMENTS = Descriptor(36, "wait for the whole datagram", (), _TRACKING, sharded=True)
    RELEASE_FRAGMENTS = Descriptor(37, "send the datagram's other fragments", (), _TRACKING,
                                   sharded=True, makes=True)
    TCP_RESET = Descriptor(38, "reject with a TCP reset", _EVERYTHING)
    UNREACHABLE = Descriptor(39, "reject with an ICMP error", _EVERYTHING,
                             (Parameter("source"), Parameter("code", 8)), sharded=True)
    # These two are tests. Their first output is for the packets for which they hold.
    RATE_LIMIT = Descriptor(40, "test a rate limit", (), (
        *_NAME, Parameter("packets"), Parameter("seconds"), Parameter("burst"),
        Parameter("source_mask"), Parameter("destination_mask")), sharded=True)
    RECENT = Descriptor(41, "use a list of recent addresses", (), (
        *_NAME, Parameter("command", 8), Parameter("by_destination", 1), Parameter("mask"),
        Parameter("seconds"), Parameter("hit_count", 8), Parameter("inverted", 1)), sharded=True)
    CLAMP_MSS = Descriptor(42, "lower the maximum segment size", _GROWN,
                           (Parameter("mss", 16), Parameter("adds_option", 1)))
    FIND_PORTLESS = Descriptor(43, "find the flow of a packet with no ports", (SRC, DST, DPORT),
                               _RELATED, sharded=True)
    OPEN_PORTLESS = Descriptor(44, "make a flow for a packet with no ports", (SRC, DST, DPORT),
                               _RELATED, sharded=True)
    NO_NEW_FLOW = Descriptor(45, "drop a packet that would open a flow")
    # fmt: on


@dataclass(frozen=True)
class Owners:
    """Matches, each with its shard, in tiers. A later tier overrides, and shard 0 has the rest."""

    tiers: tuple[tuple[tuple[Match, int], ...], ...]


@dataclass(frozen=True)
class Action:
    """One use of an action. Its arguments are checked against the descriptor."""

    op: ActionType
    words: tuple[int, ...] = ()  # The arguments, as a program file holds them.
    state: str = ""  # The name of the element whose state it keeps.
    patterns: tuple[tuple[FlowTable, Pattern], ...] = ()  # The NAT rules that it makes or reads.
    reads_next_hop: bool = False
    owners: Owners | None = field(default=None, hash=False)
    nat: CarrierNat | None = None  # For a carrier NAT: the settings that `words` encodes.
    related: Related | None = None  # For a flow's related packets: what `words` encodes.
    connections: ConnectionTable | None = None  # For connection tracking: what `words` encodes.
    routes: LiveRoutes | None = None  # For a lookup of live routes: what `words` encodes.
    step: FilterStep | None = None  # For a step of a filter: what `words` encodes.
    # NAT rules that it finds even where they are folded with others, unlike `patterns`.
    follows: tuple[tuple[FlowTable, Pattern], ...] = ()

    def __post_init__(self) -> None:
        widths: list[int] = []
        for _, bits, min_count in self.op.value.parameters:
            if min_count is not None:
                widths += [bits] * max(min_count, len(self.words) - len(widths))
            else:
                widths += [bits - 32, 32] if bits > 32 else [bits]
        if len(widths) != len(self.words) or any(map(rshift, self.words, widths)):
            raise ValueError(f"{self.op.name} cannot take the arguments {self.words}")

    @property
    def name(self) -> str:
        if self.routes:
            return f"{self.op.value.phrase} of {self.routes.router}"
        return self.op.value.phrase + (f" through {self.nat.name}" if self.nat else "")


def changed_by(op: ActionType, output: int) -> tuple[Field, ...]:
    return _EVERYTHING if op.value.makes and output else op.value.changes


def mac_words(mac: int) -> tuple[int, int]:
    return mac >> 32, mac & 0xFFFFFFFF
