"""Answers `chainfold why`: gathers what the rack knows of one subscriber.

The chain's files say what should happen to the subscriber's connection. The rewriters add the
subscriber's use of the NAT, its drops, and what ARP has learned. `diagnosis_causes` judges it all.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator
from ipaddress import IPv4Address
from typing import Any, NamedTuple

from chainfold.common.errors import ChainfoldError
from chainfold.controller.api import status, tracing
from chainfold.controller.api.diagnosis_causes import causes, notes
from chainfold.controller.api.requests import parse_ipv4
from chainfold.controller.errors import Conflict
from chainfold.controller.rack.controller import Controller, Leader
from chainfold.controller.rack.health import verdict
from chainfold.controller.rack.model import Rack, Tenant
from chainfold.controller.rewriter.server import Server
from chainfold.synthesizer.explain.trace.subscriber import Connection, Leg
from chainfold.synthesizer.model.carrier_nat import CarrierNat
from chainfold.synthesizer.reference.packet_text import answer_to, parse_packet

Json = dict[str, Any]
# Where the connection goes unless the caller says. No packet is sent. An address that is set aside
# for documentation will not do, since many ACLs drop those. This one is IANA's.
DESTINATION = "192.0.32.8"
_SOURCE_PORT = 49152
_PATIENCE_S = 3  # For a rewriter's answer.
_ARP_PATIENCE_S = 1.5  # After which an ARP request counts as unanswered.


class _Seen(NamedTuple):
    """What the rewriters with shards know of one address."""

    items: list[Json]
    silent: list[str]  # The names of those that do not say.


async def diagnose_subscriber(
    controller: Controller,
    *,
    subscriber: str,
    chain: str | None = None,
    protocol: str = "tcp",
    destination: str = DESTINATION,
    port: int = 443,
) -> Json:
    leader, address = controller.leading(), parse_ipv4(subscriber)
    packet = f"{protocol} {address}:{_SOURCE_PORT} > {parse_ipv4(destination)}:{port}"
    if protocol == "icmp":
        packet = f"icmp {address} > {destination}"
    example = DESTINATION if destination == DESTINATION else None
    return await leader.finish(_diagnose(leader, address, chain, packet, example))


async def _diagnose(
    leader: Leader, address: IPv4Address, chain: str | None, packet: str, example: str | None
) -> Json:
    rack = leader.rack
    tenant, connection = await _find_chain(leader, chain, packet)
    if function := connection.address_of:
        cause = f"{address} is an address of {function} itself, in the chain {tenant.name}"
        remedy = "give a subscriber's inside address; `chainfold whois` finds it from a public one"
        raise Conflict(None, cause, remedy)
    legs = filter(None, [connection.outbound, connection.reply])
    addresses = list({address, *(IPv4Address(leg.next_hop) for leg in legs if leg.next_hop)})
    answers = await asyncio.gather(*(_ask_rewriters(rack, tenant, each) for each in addresses))
    seen = dict(zip(addresses, answers, strict=True))
    health = verdict.answer(rack, tenant.name)
    found = {
        "subscriber": str(address),
        "chain": tenant.name,
        "faults": health["faults"],
        "ports": [_port(rack, tenant, name) for name in connection.ports],
        "owner": _owner(rack, tenant, connection.nat, address),
        "outbound": _leg(rack, tenant, connection.outbound, seen),
        "reply": connection.reply and _leg(rack, tenant, connection.reply, seen),
        "nat": connection.nat and _nat(connection.nat, address, seen[address].items),
        "drops": _drops(seen[address].items),
        "unanswered": seen[address].silent,
    }
    foreign_nats = [] if connection.nat else connection.nat_names
    degraded = [each["text"] for each in health["degraded"]]
    return found | {
        "causes": [*_filters(leader, tenant, packet, found), *causes(found, foreign_nats, example)],
        "notes": [*notes(found), *degraded],
    }


def _filters(leader: Leader, tenant: Tenant, packet: str, found: Json) -> Iterator[str]:
    """The blocks and FlowSpec rules in the connection's way."""
    frame = parse_packet(packet)
    for what, each in ("its packets", frame), ("the replies", answer_to(frame)):
        if each and (by := tracing.dropper(leader, tenant, each)):
            yield f"{by} drops {what}"
            return
    public = found["nat"] and found["nat"]["public"]
    if public and (by := tracing.block_of(leader, tenant, int(IPv4Address(public)))):
        yield f"{by} covers its public address, {public}"


async def _find_chain(leader: Leader, name: str | None, packet: str) -> tuple[Tenant, Connection]:
    """Without a name, it is the chain whose carrier NAT has the address, or else the best fit."""
    rack = leader.rack
    tenants = [rack.tenant_named(name)] if name else rack.live
    if not tenants:
        raise Conflict(None, "no chain is live, so every port drops all", "apply one")
    found: dict[Tenant, Connection] = {}
    for tenant in tenants:
        found[tenant] = await tracing.follow(leader, tenant, packet, None)
    ranks = {
        tenant: (bool(each.nat), bool(each.address_of), *each.fit[:3])
        for tenant, each in found.items()
    }
    best = [tenant for tenant in tenants if ranks[tenant] == max(ranks.values())]
    if len(best) > 1:
        names = ", ".join(tenant.name for tenant in best)
        raise Conflict(None, "the address fits several chains", f"give --name with one of: {names}")
    return best[0], found[best[0]]


async def _ask_rewriters(rack: Rack, tenant: Tenant, address: IPv4Address) -> _Seen:
    async def ask(server: Server) -> list[Json] | None:
        if not (link := server.link):
            return None
        # Shielded, since a command that is cancelled closes the rewriter's connection.
        asking = asyncio.ensure_future(link.about_address(tenant.program, int(address)))
        asking.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            return await asyncio.wait_for(asyncio.shield(asking), _PATIENCE_S)
        except (ChainfoldError, TimeoutError):
            return None

    owners = rack.owners
    answers = dict(zip(owners, await asyncio.gather(*map(ask, owners)), strict=True))
    items = [item for answer in answers.values() for item in answer or ()]
    return _Seen(items, [server.name for server, answer in answers.items() if answer is None])


def _port(rack: Rack, tenant: Tenant, name: str) -> Json:
    at = tenant.version.attachments[name]
    numbers = rack.file.ports.get(at.port, ())
    is_down = bool(numbers) and rack.evidence.ports_down.issuperset(numbers)
    return {"name": name, "port": at.port, **status.vlans(at), "down": is_down}


def _owner(rack: Rack, tenant: Tenant, nat: CarrierNat | None, address: IPv4Address) -> Json | None:
    """Only a carrier NAT keeps all of a subscriber's state on one rewriter."""
    if not nat:
        return None
    shard = 0 if tenant.build.pinned else nat.layout.shard_of(int(address))
    server = rack.servers.get(rack.state.owners[shard] or "")
    if not server:
        return {"shard": shard, "rewriter": None, "state": None}
    return {
        "shard": shard,
        "rewriter": server.name,
        "state": status.rewriter(rack, server)["state"],
    }


def _leg(rack: Rack, tenant: Tenant, leg: Leg, seen: dict[IPv4Address, _Seen]) -> Json:
    return {
        "packet": leg.packet,
        "lines": [line._asdict() for line in leg.lines],
        "next_hop": leg.next_hop and _next_hop(rack, tenant, IPv4Address(leg.next_hop), seen),
        "exit": leg.exit and _port(rack, tenant, leg.exit),
    }


def _next_hop(
    rack: Rack, tenant: Tenant, address: IPv4Address, seen: dict[IPv4Address, _Seen]
) -> Json:
    entries = [item for item in seen[address].items if item["kind"] == "neighbour"]
    known = min((e for e in entries if e["mac"]), key=lambda entry: entry["heard"], default=None)
    # The health check probes a gateway, and so sees it fall silent before its ARP entry expires.
    gateway = rack.evidence.gateways.get((tenant.program.chain, int(address)))
    if gateway and gateway.answers is False:
        state = "silent"
    elif known:
        is_gone = known["unanswered"] and known["asked"] >= _ARP_PATIENCE_S
        state = "silent" if is_gone else "resolved"
    elif any(entry["unanswered"] and entry["heard"] >= _ARP_PATIENCE_S for entry in entries):
        state = "silent"
    else:
        state = "unknown"
    return {
        "address": str(address),
        "state": state,
        "mac": known and known["mac"],
        "heard": known and known["heard"],
    }


def _nat(nat: CarrierNat, address: IPv4Address, seen: list[Json]) -> Json:
    uses = [item for item in seen if item["kind"] == "subscriber" and item["nat"] == nat.name]
    use: Json = uses[0] if uses else {}
    limits = {"tcp": nat.quotas.ports, "udp": nat.quotas.ports, "icmp": nat.quotas.icmp}
    fixed = nat.layout.range_of(int(address))
    return {
        "name": nat.name,
        "public": use.get("public"),
        "mappings": {
            protocol: {"live": 0, "resting": 0, "free": None}
            | use.get(protocol, {})
            | {"quota": limit}
            for protocol, limit in limits.items()
        },
        "sessions": {"live": use.get("sessions", 0), "quota": nat.quotas.sessions},
        "blocks": use.get("blocks", []),
        "range": fixed and f"{IPv4Address(fixed[0])}:{fixed[1][0]}-{fixed[1][-1]}",
    }


def _drops(seen: list[Json]) -> list[Json]:
    items = [item for item in seen if item["kind"] == "drops"]
    packets = Counter[str]()
    for item in items:
        packets[item["reason"]] += item["packets"]
    return [
        {
            "reason": reason,
            "packets": count,
            "first": max(item["first"] for item in items if item["reason"] == reason),
            "last": min(item["last"] for item in items if item["reason"] == reason),
        }
        for reason, count in packets.most_common()
    ]
