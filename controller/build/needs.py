"""What a chain cannot forward without. Each build records it, for the rack's health checks."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from chainfold.synthesizer.driver import Compiled
from chainfold.synthesizer.ir.actions import ActionType
from chainfold.synthesizer.ir.plan import Emit, Invoke, Lookup, bottom_up
from chainfold.synthesizer.model.chain import Chain, Element, Routes, Send, device_name
from chainfold.synthesizer.model.opaque import Opaque
from chainfold.synthesizer.model.operations import LiveRoutes

_WATCHED_GATEWAYS = 16  # On each interface: those that lead to the most addresses.
_UPLINK_ADDRESSES = 1 << 28  # A /4, which is far more than all private ranges together.
_ESSENTIAL_ACTIONS = (
    ActionType.NEXT_HOP,
    ActionType.ARP_RESOLVE,
    ActionType.CARRIER_NAT_OUT,
    ActionType.CARRIER_NAT_IN,
    ActionType.TRACK,
    ActionType.COMMIT,
    ActionType.RATE_LIMIT,
    ActionType.RECENT,
    ActionType.CLAMP_MSS,
)


class Interface(NamedTuple):
    """The routes of one table that lead to the same ports. Addresses are counted route by route, overlaps and all."""

    router: str
    ports: tuple[str, ...]  # Names of the chain's ports.
    addresses: int  # How many are routed to it.
    gateways: tuple[tuple[int, int], ...]  # Each one's address, and how many are routed through it.

    @property
    def is_uplink(self) -> bool:
        return self.addresses >= _UPLINK_ADDRESSES


class Needs(NamedTuple):
    rewriters: bool  # False if the switch forwards ordinary packets by itself.
    interfaces: tuple[Interface, ...]
    # The opaque functions that all traffic must pass, and that pass none when they fail.
    workers: tuple[str, ...]  # On rings, by the worker's name.
    appliance_ports: tuple[str, ...]  # On switch ports.
    ends: tuple[str, ...]  # The ports that face no opaque function, and no routing daemon.


def needs_of(chain: Chain, compiled: Compiled) -> Needs:
    vital = [function for function in chain.opaque if _has_no_way_round(chain, function)]
    return Needs(
        _needs_rewriters(compiled),
        tuple(each for element in chain.elements.values() for each in _interfaces(chain, element)),
        tuple(f.ring.worker for f in vital if f.ring and not f.ring.fails_open),
        tuple(port for f in vital if not f.ring for port in f.ports),
        tuple(port for port in chain.ends(chain.ports) if port not in chain.twin_ports),
    )


def _needs_rewriters(compiled: Compiled) -> bool:
    plan, placement = compiled.plan, compiled.placement
    assert placement
    for node in bottom_up(plan.segments.values()):
        if isinstance(node, Lookup):
            return True
        if isinstance(node, Invoke) and node.action.op in _ESSENTIAL_ACTIONS:
            return True
    leaves = bottom_up(start.node for start in placement.starts if start.kind == "ipv4")
    return plan.pinned or not any(isinstance(leaf, Emit) for leaf in leaves)


def _interfaces(chain: Chain, element: Element) -> list[Interface]:
    if not isinstance(element.behaviour, Routes):
        return []
    by_output: dict[int, Counter[int]] = defaultdict(Counter)  # Addresses, by gateway.
    for route in element.behaviour.routes:
        by_output[route.output][route.gateway] += 2**32 - route.mask
    by_ports: dict[tuple[str, ...], Counter[int]] = defaultdict(Counter)
    own_tables = [element.name, *_live_tables(chain, element.function)]
    for output, wire in enumerate(element.outputs):
        if ports := _exits(chain, [wire.element], chain.opaque, own_tables):
            by_ports[tuple(sorted(ports))].update(by_output[output])
    for router in chain.live_routers:
        for interface in router.interfaces if router.name == element.function else ():
            # Routes come by it, so it is an uplink.
            if interface.twin and (interface.port,) in by_ports:
                by_ports[interface.port,][0] += _UPLINK_ADDRESSES
    found = []
    for own, sizes in by_ports.items():
        gateways = [(gateway, size) for gateway, size in sizes.most_common() if gateway]
        watched = tuple(gateways[:_WATCHED_GATEWAYS])
        found.append(Interface(element.name, own, sizes.total(), watched))
    shows_uplink = len(found) > 1 and any(interface.is_uplink for interface in found)
    return found if shows_uplink or any(interface.gateways for interface in found) else []


def _live_tables(chain: Chain, function: str) -> list[str]:
    own = (element for element in chain.elements.values() if element.function == function)
    return [element.name for element in own if isinstance(element.behaviour, LiveRoutes)]


def _has_no_way_round(chain: Chain, function: Opaque) -> bool:
    others = [other for other in chain.opaque if other is not function]
    entries = chain.ends(chain.entries)
    return all(_exits(chain, [chain.receivers[entry]], others) <= {entry} for entry in entries)


def _exits(
    chain: Chain, starts: Iterable[str], crossed: Iterable[Opaque], barred: Iterable[str] = ()
) -> set[str]:
    """The ends that wires lead to from the elements `starts`, without passing those `barred`."""
    links = chain.links | {port: f.across(port) for f in crossed for port in f.ports}
    waiting, seen, devices = list(starts), set(barred), set()
    while waiting:
        name = waiting.pop()
        if name in seen or name not in chain.elements:
            continue
        seen.add(name)
        element = chain.elements[name]
        waiting += [wire.element for wire in element.outputs]
        if isinstance(element.behaviour, Send):
            devices.add(device := device_name(name, element.behaviour.device))
            waiting.append(chain.receivers.get(links.get(device, ""), ""))
    return devices & set(chain.ends(chain.ports)) - set(chain.twin_ports)
