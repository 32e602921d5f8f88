"""A chain as its files describe it: configured elements, their wires, and the ports.

Every input format is read into this form. The interpreter runs it as it stands, and `passes.lower`
turns it into primitives. In every behaviour, an output that is not wired drops.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.model.expressions import Expression
from chainfold.synthesizer.model.opaque import Opaque
from chainfold.synthesizer.model.operations import Operation, Related
from chainfold.synthesizer.model.runtime import AddressSet, LiveRouter


@dataclass(frozen=True)
class Receive:
    device: str
    notes_broadcasts: bool  # Whether DropBroadcasts can tell a group address from the others.
    marks_ip: bool = False


@dataclass(frozen=True)
class Send:
    device: str


@dataclass(frozen=True)
class Forward:
    """Passes every packet to output 0, unchanged."""

    paces: bool = False  # Click's element would also have delayed the packet.
    needs_frame: bool = False  # It does nothing only while the Ethernet header is not stripped.


@dataclass(frozen=True)
class Discard:
    """Swallows every packet, or sees none."""


@dataclass(frozen=True)
class DropBroadcasts:
    """Sends a frame that entered the chain for a group address to output 1."""


@dataclass(frozen=True)
class Shift:
    """Moves the start of data forward by `count` bytes, or back."""

    count: int


@dataclass(frozen=True)
class MarkIP:
    offset: int


@dataclass(frozen=True)
class Encapsulate:
    ethertype: int
    source: int
    destination: int


LONG_FILTER = 200  # Rules.
NO_LINE = Place(
    ""
)  # The place of a case that is a function's own doing, and no rule of its user's.


class Case(NamedTuple):
    condition: Expression
    output: int | None  # None drops.
    place: Place


@dataclass(frozen=True)
class Branch:
    """The first case that holds decides. If none does, the packet is dropped."""

    cases: tuple[Case, ...]
    needs_ip: bool


class Route(NamedTuple):
    address: int
    mask: int
    gateway: int  # 0 for none.
    output: int
    place: Place


@dataclass(frozen=True)
class Routes:
    """Longest prefix on the destination annotation. Of two equal prefixes the first wins."""

    routes: tuple[Route, ...]


@dataclass(frozen=True)
class GetAddress:
    """Sets the destination annotation from four bytes of the packet."""

    base: Literal["data", "ip"]
    offset: int


@dataclass(frozen=True)
class SetAddress:
    address: int


@dataclass(frozen=True)
class DecrementTTL:
    multicast: bool  # Whether multicast destinations are decremented too.


@dataclass(frozen=True)
class Gateway:
    """Fills in Record Route and Timestamp options. The first address is the one recorded."""

    addresses: tuple[int, ...]


@dataclass(frozen=True)
class Fragment:
    mtu: int
    honors_df: bool
    cuts: bool = True  # Otherwise every long packet goes to output 1, and `mtu` counts all data.


# Few flows come from these, and most keep their port, so even this narrow range can be sharded.
WELL_KNOWN_PORTS = 1, 1023


@dataclass(frozen=True)
class Pattern:
    """How a new flow is rewritten (None leaves a field), and where each direction leaves."""

    src: int | None
    sports: tuple[int, int] | None  # The lowest and highest port allowed.
    dst: int | None
    dport: int | None
    forward_output: int
    reply_output: int
    order: Literal["same", "random", "sequential"] = "same"
    by_source: bool = False  # Picked from its input's patterns by source address, not in turn.

    @property
    def allocates(self) -> bool:
        return self.sports is not None and self.sports[0] < self.sports[1]


# What a translator's input does on a miss: drop, pass to an output, or take patterns in turn.
MissAction: TypeAlias = int | tuple[Pattern, ...] | None


class Timeouts(NamedTuple):
    """Idle limits in seconds."""

    tcp_data: int = 86400
    tcp_no_data: int = 300
    tcp_done: int = 240
    udp: int = 300
    udp_streaming: int = 300


@dataclass(frozen=True)
class Translator:
    """A stateful NAT element, such as Click's IPRewriter."""

    specs: tuple[MissAction, ...]  # One for each input.
    timeouts: Timeouts
    capacity: int | None
    sets_annotation: bool
    # For pings, a pattern's source ports are identifiers. For addresses, they number a pool from 1.
    maps: Literal["flows", "pings", "addresses"] = "flows"
    protocols: tuple[int, ...] = (6, 17)  # Those whose flows it translates.
    # The percentage that one source address may hold of the ports towards a server, and of the table.
    host_share: int = 100
    shards_by_source: bool = False  # Where either address could pick the core of a flow.
    # If set, only the input that passes its misses to this output finds replies, and it finds
    # nothing else. In Click, every input finds both halves of every flow.
    no_reply_output: int | None = None

    def finds_replies(self, spec: MissAction) -> bool:
        return self.no_reply_output is None or spec == self.no_reply_output

    def finds_requests(self, spec: MissAction) -> bool:
        return self.no_reply_output is None or spec != self.no_reply_output

    @property
    def patterns(self) -> list[Pattern]:
        return [pattern for spec in self.specs if isinstance(spec, tuple) for pattern in spec]

    @property
    def output_count(self) -> int:
        named = [n for p in self.patterns for n in (p.forward_output, p.reply_output)]
        return 1 + max([0, *named, *(spec for spec in self.specs if isinstance(spec, int))])


@dataclass(frozen=True, eq=False)
class FlowTable:
    """One translator's state."""

    name: str
    settings: Translator = field(repr=False)


Behaviour: TypeAlias = (
    Receive | Send | Forward | Discard | DropBroadcasts | Shift | MarkIP | Encapsulate | Branch
    | Routes | GetAddress | SetAddress | DecrementTTL | Gateway | Fragment | Translator | Operation
)  # fmt: skip


class Input(NamedTuple):
    element: str
    number: int


@dataclass(frozen=True)
class Element:
    name: str  # "FUNCTION/element".
    kind: str
    behaviour: Behaviour
    outputs: tuple[Input, ...]
    place: Place
    is_derived: bool = False  # A firewall has made it of its rules, perhaps as one of many copies.

    @property
    def function(self) -> str:
        return self.name.partition("/")[0]


class Assertion(NamedTuple):
    """Nothing that comes in by one of `entries` as `entering` makes a packet leave by one of `exits` as
    `leaving`. A condition of None holds for every frame."""

    name: str
    place: Place
    entries: tuple[str, ...]
    exits: tuple[str, ...]
    entering: Expression | None
    leaving: Expression | None
    replies: bool  # Whether it holds for replies to a translator's flows too.


@dataclass(frozen=True)
class Chain:
    """Devices are named "FUNCTION.device". Those that face the outside are its `ports`."""

    elements: dict[str, Element]
    receivers: dict[str, str]  # Device to the element that reads it.
    links: dict[str, str]  # Device to its peer, both ways.
    ports: tuple[str, ...]
    entries: tuple[str, ...]
    exits: tuple[str, ...]
    hosts: dict[str, tuple[int, ...]] = field(default_factory=dict)  # Lab addresses by port.
    assertions: tuple[Assertion, ...] = ()
    # Where IPv6 goes from each entry, with None for a drop. Empty if its functions decide.
    ipv6: tuple[tuple[str, str | None], ...] = ()
    opaque: tuple[Opaque, ...] = ()
    sets: tuple[AddressSet, ...] = ()  # Those that it declares, without any router's `specifics`.
    live_routers: tuple[LiveRouter, ...] = ()
    warnings: tuple[str, ...] = ()  # About its files, each as "PLACE: text".

    def inputs_after(self, element: Element) -> tuple[Input, ...]:
        """Where each output of `element` leads. A Send's one output is the far end of its link."""
        if not isinstance(element.behaviour, Send):
            return element.outputs
        peer = self.links.get(device_name(element.name, element.behaviour.device))
        return (Input(self.receivers[peer], 0),) if peer in self.receivers else ()

    @property
    def links_through_opaque(self) -> dict[str, str]:
        """The links as they would be if each opaque function were a wire."""
        return self.links | {port: f.across(port) for f in self.opaque for port in f.ports}

    def faced_by(self, port: str) -> Opaque | None:
        return next((function for function in self.opaque if port in function.ports), None)

    def ends(self, ports: tuple[str, ...]) -> tuple[str, ...]:
        """Those of `ports` that face no opaque function."""
        return tuple(port for port in ports if not self.faced_by(port))

    @property
    def long_filters(self) -> list[Branch]:
        """A rack compiles and proves a chain that has any in a way that makes edits of them quick."""
        behaviours = (element.behaviour for element in self.elements.values())
        return [b for b in behaviours if isinstance(b, Branch) and len(b.cases) >= LONG_FILTER]

    @property
    def twin_ports(self) -> tuple[str, ...]:
        """The ports that lead to routing daemons."""
        return tuple(i.twin_port for r in self.live_routers for i in r.interfaces if i.twin)

    @property
    def ring_ports(self) -> tuple[str, ...]:
        return tuple(port for function in self.opaque if function.ring for port in function.ports)


def check_chain(chain: Chain) -> None:
    """Assert what every front end must ensure, and the passes and the interpreter rely on."""
    for name, element in chain.elements.items():
        does = element.behaviour
        for to in element.outputs:
            assert to.element in chain.elements, f"{name} is wired to an unknown element"
            if isinstance(target := chain.elements[to.element].behaviour, Translator):
                assert to.number < len(target.specs), f"{name} is wired to an unknown input"
        if isinstance(does, Send):
            device = device_name(name, does.device)
            assert device in chain.links or device in chain.ports, f"{device} leads nowhere"
        elif isinstance(does, Routes):
            assert not any(r.address & ~r.mask for r in does.routes), f"{name} has host bits set"
        elif isinstance(does, Related):
            named = chain.elements.get(does.rewriter)
            assert named and isinstance(named.behaviour, Translator), f"{name} has no translator"
    for device, peer in chain.links.items():
        assert chain.links.get(peer) == device, f"the link from {device} goes one way only"
        assert device not in chain.ports, f"{device} is both linked and a port"
    assert {*chain.entries, *chain.exits} <= set(chain.ports), "an entry or exit is not a port"
    for port in chain.entries:
        assert chain.receivers.get(port) in chain.elements, f"no element reads {port}"


def find_renames(old: Mapping[str, object], new: Mapping[str, object]) -> dict[str, str]:
    """The new name of each function or port that was renamed, given each name's signature.

    A name that has gone became one that has come if no other such name has their signature.
    """
    gone = {name: signature for name, signature in old.items() if name not in new}
    found = {}
    for name, signature in gone.items():
        alike = [other for other in new if other not in old and new[other] == signature]
        if len(alike) == list(gone.values()).count(signature) == 1:
            found[name] = alike[0]
    return found


def device_name(element: str, device: str) -> str:
    return f"{element.partition('/')[0]}.{device}"


def find_port(name: str, ports: tuple[str, ...], role: str, place: Place | None = None) -> str:
    """Resolve "FUNCTION.device", or a device alone where that is unique among `ports`."""
    found = [name] if name in ports else [p for p in ports if p.partition(".")[2] == name]
    if len(found) == 1:
        return found[0]
    cause = f"{quoted(name)} is ambiguous" if found else f"the chain has no {role} {quoted(name)}"
    raise ChainfoldError(place, cause, f"name one of {', '.join(found or ports)}")
