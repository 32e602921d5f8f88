"""Finds in the evidence what is broken on one chain's path, and whether that stops the chain."""

import time
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from ipaddress import IPv4Address
from typing import NamedTuple

from chainfold.controller.build.needs import Interface, Needs
from chainfold.controller.rack.evidence import GatewayEvidence
from chainfold.controller.rack.health import degradation
from chainfold.controller.rack.model import Rack, Tenant, uses_rewriters
from chainfold.synthesizer.ir.plan import SHARDS

_BUSY_S, _BUSY_FRAMES = 2, 10  # More than the chatter of a link that carries no traffic.


class Fault(NamedTuple):
    """What is wrong with one part of a chain's path."""

    reason: str
    text: str
    is_fatal: bool


def _needs(tenant: Tenant) -> Needs:
    """What a chain cannot forward without. For an earlier release's build, that is all it uses."""
    build = tenant.build
    if build.needs:
        return build.needs
    rewriters = not build.tables or uses_rewriters(build)
    ends = tuple(port for port in build.ports if port not in build.ring_ports)
    return Needs(rewriters, (), (), (), ends)


def gateways_of(tenant: Tenant) -> list[int]:
    interfaces = _needs(tenant).interfaces
    return list(dict.fromkeys(address for each in interfaces for address, _ in each.gateways))


def faults_of(rack: Rack, tenant: Tenant) -> Iterator[Fault]:
    needs = _needs(tenant)
    yield from _in_switch(rack, tenant)
    yield from _in_rewriters(rack, tenant, needs)
    yield from _in_workers(rack, tenant, needs)
    yield from _on_links(rack, tenant, needs)
    yield from _in_routes(rack, tenant, needs)


def _in_switch(rack: Rack, tenant: Tenant) -> Iterator[Fault]:
    tables = rack.tables
    if not tables:
        if _is_switch_down(rack):
            yield Fault("chain_down", "the switch neither answers nor returns beacons", True)
        return
    if tables.driver.needs_pipeline:
        return  # Its tables cannot be read. The beacons show whether it forwards.
    held = [key in tables.held for key in rack.ingress_entries(tenant)]
    is_stuck = "repair" in rack.problems
    # A change that moves some of a chain's ports stores them before it writes their entries.
    is_lacking = not any(held) if rack.step and not is_stuck else not all(held)
    if is_stuck and not is_lacking and not tenant.build.is_outline:
        wanted = rack.rules(tenant).keys()
        filled = {key.table for key in wanted & tables.held.keys()}
        is_lacking = any(key.table not in filled for key in wanted)
    if is_lacking:
        yield Fault("chain_down", f"the switch lacks {tenant.name}", True)


def _is_switch_down(rack: Rack) -> bool:
    seen = [rack.evidence.rewriters[name] for name in rack.servers]
    return any(each.is_deaf for each in seen) and not any(each.forwards for each in seen)


def _in_rewriters(rack: Rack, tenant: Tenant, needs: Needs) -> Iterator[Fault]:
    if not needs.rewriters and not uses_rewriters(tenant.build):
        return
    shards = rack.state.owners[: 1 if tenant.build.pinned else SHARDS]
    causes, lost = [], 0
    for owner, own in _by_owner(shards).items():
        if cause := _why_not_serving(rack, tenant, owner):
            causes.append(cause)
            lost += len(own)
        elif owner in rack.servers and (
            refused := own.intersection(rack.servers[owner].refused_shards(rack.state.owners))
        ):
            causes.append(f"{owner} has refused its shards")
            lost += len(refused)
    if lost == len(shards) and needs.rewriters:
        yield from (Fault("shards_unserved", cause, True) for cause in causes)
    elif lost:
        text = f"{lost} of {tenant.name}'s {len(shards)} shards are not served: {'; '.join(causes)}"
        yield Fault("shards_unserved", text, False)


@lru_cache(2)  # Every chain asks, many times a second.
def _by_owner(owners: tuple[str | None, ...]) -> dict[str | None, frozenset[int]]:
    return {
        owner: frozenset(shard for shard, own in enumerate(owners) if own == owner)
        for owner in dict.fromkeys(owners)
    }


def _why_not_serving(rack: Rack, tenant: Tenant, owner: str | None) -> str | None:
    if owner is None:
        return "no rewriter is in service"
    seen = rack.evidence.rewriters[owner]
    if seen.is_deaf:
        return f"{owner} has shards and gets no frames from the switch"
    if seen.forwards is False:
        return f"{owner} has shards and is silent"
    # A tag names only a chain and a generation, so an older build in the same place still forwards.
    place = tenant.program.chain, tenant.program.generation
    if seen.state and all((p["chain"], p["generation"]) != place for p in seen.state["programs"]):
        return f"{owner} has shards and no program for {tenant.name}"
    return None


def _in_workers(rack: Rack, tenant: Tenant, needs: Needs) -> Iterator[Fault]:
    attached: dict[str, dict[str, bool]] = {}  # By worker, then by rewriter.
    for server in rack.owners if tenant.build.ring_ports else ():
        state = rack.evidence.rewriters[server.name].state
        for worker in state["workers"] if state else ():
            if worker["chain"] == tenant.program.chain:
                attached.setdefault(worker["name"], {})[server.name] = worker["attached"]
    for name, own in attached.items():
        if missing := [rewriter for rewriter, is_attached in own.items() if not is_attached]:
            text = f"{tenant.name}'s worker {name} is not attached to {', '.join(missing)}"
            yield Fault("worker_detached", text, name in needs.workers and not any(own.values()))


def _on_links(rack: Rack, tenant: Tenant, needs: Needs) -> Iterator[Fault]:
    """Links and gateways are judged together: either may be what cuts off one side of the chain."""
    found, cut_ports = [], set()
    for port, binding in tenant.bindings.items():
        for number in rack.unusable(binding):
            how = "is down" if number in rack.evidence.ports_down else "has no LACP partner"
            if not _is_back_up(rack, tenant, port):
                which = f"a member of {tenant.name}'s" if binding.bundled else f"{tenant.name}'s"
                found.append(("port_down", f"{which} {port} (port {number}) {how}"))
                if rack.is_cut(binding):
                    cut_ports.add(port)
    cut_interfaces = set()
    for interface in needs.interfaces:
        silent = _silent_gateways(rack, tenant, interface)
        for address in silent:
            text = f"{tenant.name}'s gateway {IPv4Address(address)} does not answer ARP"
            found.append(("gateway_silent", text))
        if cut_ports >= set(interface.ports) or _is_unreachable(rack, tenant, interface, silent):
            cut_interfaces.add(interface)
    is_fatal = bool(found) and _is_cut_off(needs, cut_ports, cut_interfaces)
    return (Fault(reason, text, is_fatal) for reason, text in dict.fromkeys(found))


def _in_routes(rack: Rack, tenant: Tenant, needs: Needs) -> Iterator[Fault]:
    """A router with twins expects routes. It is cut off once it has lost them all, unless its own
    routes lead out too. While it waits for the first, the pool is announced and the sessions can come up."""
    for router in tenant.build.live_routers:
        if not (seen := rack.evidence.routers.get((tenant.program.chain, router.name))):
            continue
        for interface, gateway in sorted(seen.dead):
            text = f"{tenant.name}'s next hop {IPv4Address(gateway)} on {interface} is down"
            yield Fault("gateway_silent", text, False)
        if seen.has_route is False and any(own.twin for own in router.interfaces):
            own_ways = (i for i in needs.interfaces if i.router.partition("/")[0] == router.name)
            has_own_way = any(interface.is_uplink and interface.gateways for interface in own_ways)
            text = (
                f"{tenant.name}'s router {router.name} has no live route to a next hop that is up"
            )
            yield Fault("route_feed", text, seen.has_had_route and not has_own_way)


def _silent_gateways(rack: Rack, tenant: Tenant, interface: Interface) -> dict[int, int]:
    """The gateways that do not answer, each with the number of addresses routed through it."""
    gateways, number = rack.evidence.gateways, tenant.program.chain
    return {
        address: size
        for address, size in interface.gateways
        if gateways.get((number, address), GatewayEvidence()).answers is False
    }


def _is_unreachable(
    rack: Rack, tenant: Tenant, interface: Interface, silent: Mapping[int, int]
) -> bool:
    """Whether most of what is routed to an interface lies behind gateways that are gone.

    A busy router may ignore ARP and forward all the same. So a gateway is given the benefit of the
    doubt while its MAC address is still held and traffic comes in from its side.
    """
    gateways, number = rack.evidence.gateways, tenant.program.chain
    if silent and _is_busy(rack, tenant, interface.ports):
        silent = {a: size for a, size in silent.items() if not gateways[number, a].has_address}
    return 2 * sum(silent.values()) > interface.addresses


def _is_back_up(rack: Rack, tenant: Tenant, port: str) -> bool:
    """While the switch cannot be asked, traffic overrules what it last said."""
    return degradation.is_switch_unreachable(rack) and _is_busy(rack, tenant, [port], fewest=1)


def _is_busy(rack: Rack, tenant: Tenant, ports: Sequence[str], fewest: int = _BUSY_FRAMES) -> bool:
    slots = [tenant.bindings[port].slot for port in ports]
    start, frames = time.monotonic() - _BUSY_S, 0
    for seen in rack.evidence.rewriters.values():
        for slot in slots:
            if counter := seen.arrivals.get((tenant.program.chain, slot)):
                frames += counter.rise_after(start)
    return frames >= fewest


def _is_cut_off(needs: Needs, ports: set[str], interfaces: set[Interface]) -> bool:
    """With these ports and interfaces cut, whether no access side is left, or no uplink."""
    if ports & set(needs.appliance_ports):
        return True
    sides: list[list[bool]] = []  # For each side of the chain, whether each way to it is cut.
    for router in {interface.router for interface in needs.interfaces}:
        own = [interface for interface in needs.interfaces if interface.router == router]
        sides.append([each in interfaces for each in own if each.is_uplink])
        sides.append([each in interfaces for each in own if not each.is_uplink])
        if len(own) > 1 and sum(each not in interfaces for each in own) < 2:
            return True
    outside = [port for port in needs.ends if port.endswith(".outside")]
    if outside and not needs.interfaces:
        sides.append([port in ports for port in outside])
        sides.append([port in ports for port in needs.ends if port not in outside])
    if len(set(needs.ends) - ports) < min(2, len(needs.ends)):
        return True
    return any(side and all(side) for side in sides)
