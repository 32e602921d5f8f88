"""What the run-time tables must hold for an example to take its way."""

from collections.abc import Iterator
from dataclasses import replace
from ipaddress import IPv4Address
from typing import NamedTuple

from chainfold.common.prefixes import Prefix, covering, prefix_of, prefix_text
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.model.runtime import REFUSALS, Contents, NextHop, way_number
from chainfold.synthesizer.verify.symbolic.change import TakenRoute
from chainfold.synthesizer.verify.symbolic.mappings import identity
from chainfold.synthesizer.verify.symbolic.space import Space, Values


class Member(NamedTuple):
    name: str
    address: int
    holds: bool


class Routed(NamedTuple):
    route: TakenRoute
    destination: int
    next_hop: int


Needs = tuple[Member | Routed, ...]


def members_in(space: Space, values: Values) -> Iterator[Member]:
    for bit, (name, term) in space.member_bits.items():
        address = term if isinstance(term, int) else values.get(term, 0)
        yield Member(name, address, bool(values.get(bit)))


class Given(NamedTuple):
    """Tables that hold no more than an example needs."""

    chain: Chain  # It lists no members, since a proof takes none for granted.
    contents: Contents
    lines: list[str]
    taken_out: list[str]  # About listed members that would cover the example's addresses.


def given(chain: Chain, needs: Needs) -> Given:
    if not needs:
        return Given(chain, Contents(), [], [])
    sets: dict[str, set[Prefix]] = {}
    routes: dict[str, dict[Prefix, tuple[NextHop, ...]]] = {}
    listed = {own.name: frozenset(own.members) for own in chain.sets}
    lines, taken_out = [], []
    for need in dict.fromkeys(needs):
        if isinstance(need, Routed):
            for router, hop in _next_hops(chain, need):
                routes.setdefault(router, {})[prefix_of(need.destination)] = (hop,)
                lines.append(f"given {_route_text(router, need.destination, hop)}")
        elif need.holds:
            sets.setdefault(need.name, set()).add(prefix_of(need.address))
            if need.name in listed:
                lines.append(f"given {IPv4Address(need.address)} in the set {need.name}")
        elif need._replace(holds=True) not in needs:
            for prefix in covering(need.address, listed.get(need.name, ())):
                taken_out.append(f"given the set {need.name} without {prefix_text(prefix)}")
    unlisted = replace(chain, sets=tuple(own._replace(members=()) for own in chain.sets))
    return Given(unlisted, Contents(sets, routes), lines, list(dict.fromkeys(taken_out)))


def _next_hops(chain: Chain, need: Routed) -> Iterator[tuple[str, NextHop]]:
    """The router and the next hop that `need` stands for, if the chain has them."""
    state, way, neighbour = need.route
    for router in chain.live_routers:
        for name in (*(interface.name for interface in router.interfaces), *REFUSALS):
            if (identity(router.name), way_number(name)) == (state, way):
                yield router.name, NextHop(name, neighbour or need.next_hop)


def _route_text(router: str, destination: int, hop: NextHop) -> str:
    route = f"a live route of {router} to {IPv4Address(destination)}"
    if hop.interface in REFUSALS:
        return f"{route} that says {hop.interface.strip('()')}"
    return f"{route} via {IPv4Address(hop.gateway or destination)} on {hop.interface}"
