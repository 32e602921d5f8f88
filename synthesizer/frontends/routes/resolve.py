"""Makes a router's table: one route for each prefix, with its next hop resolved to an output."""

import gc
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Network
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place, Problems, quoted
from chainfold.synthesizer.frontends.acl.cisco.sections import same_interface
from chainfold.synthesizer.frontends.acl.words import listed
from chainfold.synthesizer.frontends.routes.words import MASKS, MAX_PATHS, Hop, Listing, Verdict
from chainfold.synthesizer.model.chain import Route

MAX_RECURSION = 8  # Routes that one next hop may be resolved through.
MAX_SPREADS = 256  # Different sets of next hops, among the multipath routes.
MAX_STEPS = 10_000  # Routes that all the paths of one route may be resolved through.
_LOOPBACK = re.compile(r"lo[0-9]*|loopback[0-9]+|lo0\.[0-9]+")


class Attached(NamedTuple):
    """An interface, as routes see it."""

    names: tuple[str, ...]
    address: IPv4Address | None
    networks: tuple[tuple[IPv4Network, Place], ...]
    place: Place


class Share(NamedTuple):
    """One path of a multipath route."""

    gateway: int
    output: int
    weight: int


Spread = tuple[Share, ...]


class Table(NamedTuple):
    routes: tuple[Route, ...]
    endings: tuple[Verdict | Spread, ...]  # The outputs that follow those of the interfaces.


def build_table(listing: Listing, interfaces: Sequence[Attached]) -> Table:
    """The router's own addresses and connected networks win over listed routes to the same prefix.

    Routes keep a gateway only on an interface with an address, since no other reads it.
    """
    listing = replace(listing, hops=listing.hops.copy())  # Routes of equal cost are merged in it.
    resolver = _Resolver(listing, interfaces)
    chosen = sorted(i for key, i in resolver.best.items() if key not in resolver.connected)
    file, hops, lines = listing.file, listing.hops, listing.lines
    firsts = {hops[index]: index for index in reversed(chosen)}
    targets, problems = {}, Problems()
    for hop, index in sorted(firsts.items(), key=lambda item: item[1]):
        with problems.noting():
            targets[hop] = resolver.target(hop, index)
    problems.check()
    resolver.best.clear()  # Free it first: it is as large as the table about to be built.
    addresses, lengths = listing.addresses, listing.lengths
    with _without_collection():
        routes = [
            Route(addresses[i], MASKS[lengths[i]], *targets[hops[i]], Place(file, lines[i]))
            for i in chosen
        ]
    return Table((*resolver.connected.values(), *routes), tuple(resolver.endings))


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
    """The index of the winning route for each prefix. It gets the paths of those that tie with it."""
    best: dict[int, int] = {}
    hops = listing.hops
    for index, key in enumerate(map(_key, listing.addresses, listing.lengths)):
        if (first := best.setdefault(key, index)) == index:
            continue
        old, new = hops[first], hops[index]
        if new.metric < old.metric:
            best[key] = index
        elif new.metric == old.metric and not (old.ordered or new.ordered):
            hops[first] = _merged(listing, first, index)
    return best


def _merged(listing: Listing, first: int, second: int) -> Hop:
    old, new = listing.hops[first], listing.hops[second]
    known = old.paths or (old,)
    added = [path for path in new.paths or (new,) if path not in known]
    if not added or Verdict.RECEIVE in (old.verdict, new.verdict):
        return new if new.verdict is Verdict.RECEIVE else old
    place = Place(listing.file, listing.lines[second])
    if old.verdict or new.verdict:  # Routers differ in what they make of this.
        cause = f"this route and line {listing.lines[first]} have equal cost, but one of them drops"
        raise ChainfoldError(place, cause, "remove one, or raise its metric or distance")
    if len(known) + len(added) > MAX_PATHS:
        raise _too_many_paths(place)
    return Hop(metric=old.metric, paths=(*known, *added))


def _too_many_paths(place: Place) -> ChainfoldError:
    return ChainfoldError(place, f"this route has over {MAX_PATHS} next hops", "remove some")


def _check_not_refused(name: str, listing: Listing) -> None:
    for refused, error in listing.refused.items():
        if same_interface(name, refused):
            raise error


class _Resolver:
    def __init__(self, listing: Listing, interfaces: Sequence[Attached]) -> None:
        self._listing = listing
        self._interfaces = interfaces
        self._outputs: dict[str, int] = {}
        self._missing: dict[str | int, Place] = {}  # Where each interface or hop was first missed.
        self._steps = self._spreads = 0
        self.endings: dict[Verdict | Spread, int] = {}  # With their outputs.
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

    def _output_for(self, ending: Verdict | Spread) -> int:
        return self.endings.setdefault(ending, len(self._interfaces) + len(self.endings))

    def target(self, hop: Hop, index: int) -> tuple[int, int]:
        """The gateway and output for `hop`, which the listing's route number `index` uses."""
        listing = self._listing
        place = Place(listing.file, listing.lines[index])
        if hop.verdict is Verdict.UNSTATED:
            prefix = f"{IPv4Address(listing.addresses[index])}/{listing.lengths[index]}"
            cause = f"the file does not say where {prefix} leads"
            raise ChainfoldError(place, cause, "add it to an interface's 'networks'")
        self._steps = 0
        parts: dict[tuple[int, int], Fraction] = {}
        for way, part in self._ways(hop, Fraction(1), (), place):
            parts[way] = parts.get(way, 0) + part
        if len(parts) == 1:
            return next(iter(parts))
        if len(parts) > MAX_PATHS:
            raise _too_many_paths(place)
        unit = math.lcm(*(part.denominator for part in parts.values()))
        spread = tuple(Share(*way, int(part * unit)) for way, part in sorted(parts.items()))
        self._spreads += spread not in self.endings
        if self._spreads > MAX_SPREADS:
            cause = f"the multipath routes have over {MAX_SPREADS} different sets of next hops"
            first = self._missing.setdefault("", place)
            raise ChainfoldError(first, cause, "give the routes to a live router instead")
        return 0, self._output_for(spread)

    def _ways(
        self, hop: Hop, part: Fraction, gateways: tuple[int, ...], place: Place
    ) -> Iterator[tuple[tuple[int, int], Fraction]]:
        """Each gateway and output that `hop` leads to, with its part of the traffic.

        `gateways` are the next hops whose lookups have led to `hop`.
        """
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise _too_many_paths(place)
        if hop.paths:
            total = sum(path.weight for path in hop.paths)
            for path in hop.paths:
                yield from self._ways(path, part * path.weight / total, gateways, place)
            return
        gateways += (hop.gateway,) if hop.gateway else ()
        verdict = hop.verdict
        if hop.interface not in self._outputs and _LOOPBACK.fullmatch(hop.interface):
            verdict = Verdict.RECEIVE
        if verdict and verdict is not Verdict.UNSTATED:
            yield (0, self._output_for(verdict)), part
            return
        gateway = gateways[-1] if gateways else 0
        if any(i.address == IPv4Address(gateway) for i in self._interfaces):
            cause = f"the next hop {IPv4Address(gateway)} is this router"
            first = self._missing.setdefault(gateway, place)
            raise ChainfoldError(first, cause, "give a neighbour's address")
        onward: int | Hop | None = None
        if hop.interface:
            onward = self._named(hop.interface, place)
        elif hop.gateway and len(gateways) <= MAX_RECURSION + 1:
            onward = self._towards(gateway)
        if onward is None:
            asked = gateways[0] if gateways else 0
            cause = f"no interface leads to the next hop {IPv4Address(asked)}"
            remedy = "give an interface an 'address' or 'networks' that covers it"
            raise ChainfoldError(self._missing.setdefault(asked, place), cause, remedy)
        if isinstance(onward, int):
            yield (gateway if self._interfaces[onward].address else 0, onward), part
        else:
            yield from self._ways(onward, part, gateways, place)

    def _named(self, name: str, place: Place) -> int:
        if name not in self._outputs:
            known = listed(interface.names[0] for interface in self._interfaces)
            remedy = f"add it to 'interfaces', or to the 'aliases' of one of {known}"
            first = self._missing.setdefault(name, place)
            raise ChainfoldError(first, f"the router has no interface {quoted(name)}", remedy)
        return self._outputs[name]

    def _towards(self, gateway: int) -> int | Hop | None:
        """The interface that `gateway` is on, or else the route to it. The default does not count."""
        keys = [_key(gateway & MASKS[length], length) for length in range(32, -1, -1)]
        for key in keys:
            if key in self.connected:
                return self.connected[key].output
        return next((self._listing.hops[self.best[k]] for k in keys[:-1] if k in self.best), None)
