"""The behaviours of the elements that answer, copy or reshape packets. `chain` has the others."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from chainfold.common.prefixes import Prefix
from chainfold.synthesizer.model.carrier_nat import CarrierNat
from chainfold.synthesizer.model.conntrack import Tracking
from chainfold.synthesizer.model.filter_steps import FilterStep

PAINT, FIX_SOURCE = 16, 19  # Bytes of the annotation area.
ERROR_TYPES = (3, 4, 5, 11, 12)  # The ICMP types that are errors.


@dataclass(frozen=True)
class Paint:
    byte: int
    colour: int


@dataclass(frozen=True)
class Distribute:
    """A copy to each of some outputs, in order. A byte of paint may say which."""

    otherwise: tuple[int, ...]
    byte: int | None = None
    by_colour: tuple[tuple[int, tuple[int, ...]], ...] = ()


@dataclass(frozen=True)
class HashSwitch:
    offset: int
    length: int
    count: int


@dataclass(frozen=True)
class RoundRobin:
    count: int


@dataclass(frozen=True)
class CheckIP:
    """Marks and trims a valid IP packet, and notes its destination. Others go to output 1."""

    offset: int
    checksum: bool
    bad_sources: tuple[int, ...]
    good_destinations: tuple[int, ...]  # Any source may reach these.


@dataclass(frozen=True)
class HostFilter:
    """Sends to output 1 what is from `mac`, or for another host. Notes group addresses."""

    mac: int
    drops_own: bool
    drops_others: bool


@dataclass(frozen=True)
class EnsureEthernet:
    """Exposes the Ethernet header in front of a marked IP header."""


@dataclass(frozen=True)
class SetEthernet:
    source: int | None
    destination: int | None


@dataclass(frozen=True)
class MirrorEthernet:
    pass


@dataclass(frozen=True)
class MirrorIP:
    """Swaps addresses, ports, and TCP's sequence and acknowledgement numbers."""

    sets_annotation: bool


@dataclass(frozen=True)
class Store:
    """Overwrites bytes, and patches no checksum. None stores the destination annotation."""

    offset: int
    data: bytes | None


@dataclass(frozen=True)
class StoreAddress:
    """Sets the source or destination, with checksums. None stores the destination annotation."""

    field: Literal["src", "dst"]
    address: int | None


@dataclass(frozen=True)
class FixSource:
    """Sets the source of a packet that `ReportError` has flagged."""

    address: int


@dataclass(frozen=True)
class SetDSCP:
    value: int


@dataclass(frozen=True)
class SetChecksum:
    layer: Literal["ip", "tcp", "udp"]


@dataclass(frozen=True)
class PushVLAN:
    """Adds no tag for the `native` id. A `tci` of None is the one that `PopVLAN` noted."""

    ethertype: int
    tci: int | None
    native: int


@dataclass(frozen=True)
class PopVLAN:
    ethertype: int
    notes: bool


@dataclass(frozen=True)
class ReportError:
    """Replaces a packet with an ICMP error about it."""

    source: int
    type: int
    code: int
    bad_addresses: tuple[int, ...]
    mtu: int
    next_hop_mtu: int
    flags_source: bool
    rate: int = 0  # The most in a second to one address, from each core. 0 is no limit.


@dataclass(frozen=True)
class AnswerPing:
    pass


class Owned(NamedTuple):
    address: int
    mask: int
    mac: int


@dataclass(frozen=True)
class AnswerARP:
    entries: tuple[Owned, ...]  # The first that covers the address asked for answers.


@dataclass(frozen=True)
class ResolveARP:
    """Input 0 is addressed to its destination annotation. Input 1 takes ARP replies."""

    address: int
    mac: int
    broadcast: int
    timeout: int  # In seconds; 0 is never.
    poll: int
    # Set for a YAML router's ARP table. Unlike Click's, cores share it, and it learns from requests
    # too, but only addresses that it has asked for.
    shared: bool = False


@dataclass(frozen=True)
class RewriteErrors:
    """Translates the packet that an ICMP error quotes, by the mappings of other elements."""

    rewriters: tuple[tuple[str, int | None], ...]  # Each with what to add to its output numbers.
    sets_annotation: bool


@dataclass(frozen=True)
class CarrierTranslate:
    """One direction of a carrier NAT. Output 1 takes the ICMP errors that it sends back."""

    nat: CarrierNat
    inbound: bool


@dataclass(frozen=True)
class AnswerPCP:
    nat: CarrierNat


@dataclass(frozen=True)
class Related:
    """Translates packets that belong to a translator's flows but show no ports: ICMP errors and later
    fragments, and with `pings` those too.

    Output 0 has what it translates, output 1 the errors and fragments of no flow, and output 2 all
    other packets. Input 1 takes what the translator passed untranslated, and sends it to output 1,
    where the rest of its datagram then follows.

    With `portless`, input 0 also translates the pings and the packets of other protocols that have a
    flow. Input 2 + n makes a flow for such a packet, by the pattern of the translator's input n.
    """

    rewriter: str  # The translator's full name.
    output: int  # The translator's output for packets from this side.
    address: int  # The function's own address, or 0 if it may have many.
    from_outside: bool  # Held fragments from outside cannot displace those from inside.
    pings: bool
    portless: bool = False  # All of its patterns must then pass `output` in one direction.


class Way(NamedTuple):
    """Where a live route can lead."""

    interface: str  # One of the router's, or one of `runtime.REFUSALS`.
    neighbour: int = 0  # Only for this next hop. 0 is any.


@dataclass(frozen=True)
class LiveRoutes:
    """Looks the destination up in a run-time route table, and picks one of the route's next hops.

    The packet leaves by output 1 + the index of the first of `ways` that fits, with the next hop as
    its destination annotation. It leaves untouched by output 0 if there is no route, if the route is
    no longer than one of `own` that covers the destination, or if no way fits.
    """

    router: str  # The table's name.
    own: tuple[Prefix, ...]  # The longest first.
    ways: tuple[Way, ...]


Operation: TypeAlias = (
    Paint | Distribute | HashSwitch | RoundRobin | CheckIP | HostFilter | EnsureEthernet
    | SetEthernet | MirrorEthernet | MirrorIP | Store | StoreAddress | FixSource | SetDSCP
    | SetChecksum | PushVLAN | PopVLAN | ReportError | AnswerPing | AnswerARP | ResolveARP
    | RewriteErrors | CarrierTranslate | AnswerPCP | Related | LiveRoutes | Tracking | FilterStep
)  # fmt: skip
