"""What rules can ask about the Linux host that they were written for."""

from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Interface, IPv4Network
from typing import TypeAlias

from chainfold.synthesizer.frontends.acl.regions import Choice, Interval, gaps, within
from chainfold.synthesizer.model.fields import ETH_DST, GROUP_BIT, Field
from chainfold.synthesizer.model.match import equal, masked

# The other types of route have no address unless someone adds such a route by hand.
ADDRESS_TYPES = ("UNICAST", "LOCAL", "BROADCAST", "MULTICAST")
# A prefix's first and last address, and the interfaces of its route. A blackhole has none.
Route: TypeAlias = tuple[int, int, tuple[str, ...]]
PACKET_TYPES = ("unicast", "broadcast", "multicast")


@dataclass(frozen=True)
class Host:
    """What the chain's file says about the host that the rules were written for."""

    in_interface: str | None = None
    out_interface: str | None = None
    addresses: tuple[IPv4Interface, ...] = ()
    mtu: int | None = None
    sets: tuple[str, ...] = ()  # The chain's own address sets.
    routes: tuple[Route, ...] = ()
    origin: str = ""  # Filters of one origin share the buckets of their limits.
    address: IPv4Interface | None = None  # The firewall's own.

    @property
    def addresses_before_nat(self) -> tuple[IPv4Interface, ...]:
        """The host's addresses that a packet is known to be sent to, before DNAT."""
        return self.addresses or ((self.address,) if self.address else ())


def address_ranges(kind: str, addresses: Sequence[IPv4Interface]) -> list[Interval]:
    """The addresses of one of ADDRESS_TYPES, on a host that has `addresses` and a default route."""
    if kind == "MULTICAST":
        return [_span("224.0.0.0/4")]
    if kind == "LOCAL":
        first, last = _span("127.0.0.0/8")
        return [(first, last - 1), *((int(each.ip),) * 2 for each in addresses)]
    if kind == "BROADCAST":
        subnets = [each.network for each in addresses if each.network.prefixlen < 31]
        last_ones = [int(subnet.broadcast_address) for subnet in subnets]
        return [(n, n) for n in (0, _span("127.0.0.0/8")[1], 0xFFFFFFFF, *last_ones)]
    others = [span for other in ADDRESS_TYPES[1:] for span in address_ranges(other, addresses)]
    return gaps(others, 0xFFFFFFFF)


def of_type(field: Field, kinds: Sequence[str], addresses: Sequence[IPv4Interface]) -> Choice:
    """The test that the source or destination is of one of `kinds`."""
    spans = [span for kind in kinds for span in address_ranges(kind, addresses)]
    return within(field, gaps(gaps(spans, field.full), field.full))


def routed_by(routes: Sequence[Route], interface: str | None) -> list[Interval]:
    """The addresses whose longest route leads to `interface`, or to any if that is None."""
    found: list[Interval] = []
    around: list[tuple[int, bool]] = []  # The end of each route that holds `at`, and if it counts.
    at = 0
    for first, last, own in [*sorted(routes, key=lambda r: (r[0], -r[1])), (1 << 32, 1 << 32, ())]:
        while around and at < first:
            end, counts = around[-1]
            if counts and at <= end:
                found.append((at, min(end, first - 1)))
            at = max(at, min(end + 1, first))
            if end < first:
                around.pop()
        at = first
        around.append((last, bool(own) if interface is None else interface.lower() in own))
    return gaps(gaps(found, 0xFFFFFFFF), 0xFFFFFFFF)


def packet_type(kind: str) -> tuple[Choice, Choice]:
    """Matches for the frames of one of PACKET_TYPES, and for the exceptions to those."""
    everyone: Choice = [(equal(ETH_DST, ETH_DST.full),)]
    if kind == "broadcast":
        return everyone, []
    if kind == "multicast":
        return [(masked(ETH_DST, GROUP_BIT, GROUP_BIT),)], everyone
    return [(masked(ETH_DST, 0, GROUP_BIT),)], []


def _span(prefix: str) -> Interval:
    network = IPv4Network(prefix)
    return int(network[0]), int(network[-1])
