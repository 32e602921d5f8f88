"""Makes a router's table: one route for each prefix, with its next hop resolved to an output."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ipaddress import IPv4Address, IPv4Network
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.frontends.acl.cisco.sections import same_interface
from chainfold.synthesizer.frontends.routes.words import MASKS, Hop, Listing, Verdict
from chainfold.synthesizer.model.chain import Route

MAX_RECURSION = 8  # Routes that one next hop may be resolved through.


class Attached(NamedTuple):
    """An interface, as routes see it."""

    names: tuple[str, ...]
    address: IPv4Address | None
    networks: tuple[tuple[IPv4Network, Place], ...]
    place: Place


class Table(NamedTuple):
    routes: tuple[Route, ...]
    verdicts: tuple[Verdict, ...]  # The outputs that follow those of the interfaces.


def build_table(listing: Listing, interfaces: Sequence[Attached]) -> Table:
    """The router's own addresses and connected networks win over listed routes to the same prefix.

    Routes keep a gateway only on an interface with an address, since no other reads it.
    """
    resolver = _Resolver(listing, interfaces)
    chosen = sorted(i for key, i in resolver.best.items() if key not in resolver.connected)
    file, hops, lines = listing.file, listing.hops, listing.lines
    first_lines = {hops[index]: lines[index] for index in reversed(chosen)}
    targets = {
        hop: resolver.target(hop, Place(file, line))
        for hop, line in sorted(first_lines.items(), key=lambda item: item[1])
    }
    resolver.best.clear()  # Free it first: it is as large as the table about to be built.
    addresses, lengths = listing.addresses, listing.lengths
    with _without_collection():
        routes = [
            Route(addresses[i], MASKS[lengths[i]], *targets[hops[i]], Place(file, lines[i]))
            for i in chosen
        ]
    return Table((*resolver.connected.values(), *routes), tuple(resolver.verdicts))


@contextmanager
def _without_collection() -> Iterator[None]:
    """Pauses the garbage collector, which takes a third of the time of a large table and frees nothing."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _key(address: int, length: int) -> int:
    return length << 32 | address


def _choose(listing: Listing) -> dict[int, int]:
    """The index of the winning route for each prefix."""
    best: dict[int, int] = {}
    rivals: dict[int, int] = {}
    for index, key in enumerate(map(_key, listing.addresses, listing.lengths)):
        if (first := best.setdefault(key, index)) == index:
            continue
        old, new = listing.hops[first], listing.hops[index]
        if new.metric < old.metric:
            best[key] = index
            rivals.pop(key, None)
        elif new.metric == old.metric and new != old and not (old.ordered or new.ordered):
            rivals.setdefault(key, index)
    for key, index in rivals.items():
        cause = f"line {listing.lines[best[key]]} gives this prefix another next hop of equal cost"
        remedy = "remove one, or raise its metric or distance: only live routes may have several"
        raise ChainfoldError(Place(listing.file, listing.lines[index]), cause, remedy)
    return best


def _check_not_refused(name: str, listing: Listing) -> None:
    for refused, error in listing.refused.items():
        if same_interface(name, refused):
            raise error


class _Resolver:
    def __init__(self, listing: Listing, interfaces: Sequence[Attached]) -> None:
        self._listing = listing
        self._interfaces = interfaces
        self._outputs: dict[str, int] = {}
        self.verdicts: list[Verdict] = []
        self.best = _choose(listing)
        self.connected: dict[int, Route] = {}
        for output, interface in enumerate(interfaces):
            for name in interface.names:
                _check_not_refused(name, listing)
                if self._outputs.setdefault(name.lower(), output) != output:
                    cause = f"two interfaces are called {quoted(name)}"
                    raise ChainfoldError(interface.place, cause, "rename one")
            own = IPv4Network(interface.address) if interface.address else None
            for network, place in interface.networks:
                if network != own:
                    self._connect(network, output, place)
            if own:
                self._connect(own, self._output_for(Verdict.LOCAL), interface.place)

    def _connect(self, network: IPv4Network, output: int, place: Place) -> None:
        route = Route(int(network.network_address), MASKS[network.prefixlen], 0, output, place)
        first = self.connected.setdefault(_key(route.address, network.prefixlen), route)
        if first.output != output:
            cause = f"{network} is already on the interface of line {first.place.line}"
            raise ChainfoldError(place, cause, "give each interface a network of its own")

    def _output_for(self, verdict: Verdict) -> int:
        if verdict not in self.verdicts:
            self.verdicts.append(verdict)
        return len(self._interfaces) + self.verdicts.index(verdict)

    def target(self, hop: Hop, place: Place) -> tuple[int, int]:
        """The gateway and output for `hop`, which the route at `place` uses."""
        gateway, asked = 0, IPv4Address(hop.gateway)
        for _ in range(MAX_RECURSION + 1):
            if hop.verdict:
                return 0, self._output_for(hop.verdict)
            gateway = hop.gateway or gateway
            if any(i.address == IPv4Address(gateway) for i in self._interfaces):
                cause = f"the next hop {IPv4Address(gateway)} is this router"
                raise ChainfoldError(place, cause, "give a neighbour's address")
            onward = self._named(hop.interface, place) if hop.interface else self._towards(gateway)
            if isinstance(onward, int):
                return gateway if self._interfaces[onward].address else 0, onward
            if onward is None:
                break
            hop = onward
        remedy = "give an interface an 'address' or 'networks' that covers it"
        raise ChainfoldError(place, f"no interface leads to the next hop {asked}", remedy)

    def _named(self, name: str, place: Place) -> int:
        if name not in self._outputs:
            known = ", ".join(interface.names[0] for interface in self._interfaces)
            remedy = f"add it to 'interfaces', or to the 'aliases' of one of {known}"
            raise ChainfoldError(place, f"the router has no interface {quoted(name)}", remedy)
        return self._outputs[name]

    def _towards(self, gateway: int) -> int | Hop | None:
        """The interface that `gateway` is on, or else the route to it. The default does not count."""
        keys = [_key(gateway & MASKS[length], length) for length in range(32, -1, -1)]
        for key in keys:
            if key in self.connected:
                return self.connected[key].output
        return next((self._listing.hops[self.best[k]] for k in keys[:-1] if k in self.best), None)
