"""The API's routes about firewalls' connections. controller/api/routes.py says how routes work."""

import asyncio
from ipaddress import IPv4Address, IPv4Network
from typing import Any, NamedTuple

from chainfold.common.errors import ChainfoldError, counted, quoted
from chainfold.common.protocol_names import PROTOCOLS
from chainfold.controller.errors import BadRequest, Conflict, NotFound
from chainfold.controller.rack.controller import Controller
from chainfold.controller.rack.model import Rack, Tenant
from chainfold.controller.rewriter import cluster
from chainfold.controller.rewriter.connection_filter import ANYWHERE, ConnectionFilter
from chainfold.controller.rewriter.server import Server

Json = dict[str, Any]
_LIMIT = 100
_NUMBERS = {name: number for name, number in PROTOCOLS.items() if number < 256}
_NAMES = {number: name for name, number in _NUMBERS.items()}


class _Filters(NamedTuple):
    address: str | None
    peer: str | None
    firewall: str | None
    protocol: str | None
    port: int | None
    state: str | None


async def list_connections(
    controller: Controller,
    *,
    name: str,
    address: str | None = None,
    peer: str | None = None,
    firewall: str | None = None,
    protocol: str | None = None,
    port: int | None = None,
    state: str | None = None,
    limit: int = _LIMIT,
) -> Json:
    filters = _Filters(address, peer, firewall, protocol, port, state)
    leading = controller.leading()
    return await leading.finish(_connections(leading.rack, name, filters, limit, end=False))


async def end_connections(
    controller: Controller,
    *,
    name: str,
    address: str | None = None,
    peer: str | None = None,
    firewall: str | None = None,
    protocol: str | None = None,
    port: int | None = None,
    state: str | None = None,
    limit: int = _LIMIT,
    all: bool = False,
) -> Json:
    filters = _Filters(address, peer, firewall, protocol, port, state)
    if all == any(value is not None for value in filters):
        cause = "ending connections takes either a filter, or `all`"
        raise BadRequest(None, cause, "give one of the two; nothing was ended")
    leading = controller.leading()
    return await leading.finish(_connections(leading.rack, name, filters, limit, end=True))


async def _connections(rack: Rack, name: str, filters: _Filters, limit: int, end: bool) -> Json:
    async with rack.change_lock:  # No shard moves meanwhile.
        tenant = rack.tenant_named(name)
        wanted = _filter(tenant, filters)

        async def ask(server: Server) -> tuple[list[Json], int] | None:
            if not (link := server.link) or not cluster.find(link, tenant.program):
                return None
            try:
                return await link.connections(tenant.program, wanted, limit, end)
            except ChainfoldError:
                return None

        owners = rack.owners
        answers = await asyncio.gather(*map(ask, owners))
    names = {place: table for table, place in tenant.build.connection_tables}
    listed = sorted((each for answer in answers if answer for each in answer[0]), key=_order)
    matched = sum(answer[1] for answer in answers if answer)
    if end:
        rack.note(f"ended {counted(matched, 'connection')} in {name}")
    return {
        "ended": end,
        "matched": matched,
        "connections": [
            each
            | {"table": names[each["table"]]}
            | {"protocol": _NAMES.get(each["protocol"], str(each["protocol"]))}
            for each in listed[:limit]
        ],
        "unanswered": [s.name for s, answer in zip(owners, answers, strict=True) if not answer],
    }


def _order(connection: Json) -> tuple[object, ...]:
    ends = (
        (IPv4Address(connection[side]), connection.get(f"{side}_port", 0))
        for side in ("inside", "outside")
    )
    return connection["table"], *ends, connection["protocol"]


def _filter(tenant: Tenant, given: _Filters) -> ConnectionFilter:
    protocol = None if given.protocol is None else _protocol(given.protocol)
    if given.port is not None and protocol not in (None, _NUMBERS["tcp"], _NUMBERS["udp"]):
        cause = f"connections of the protocol {given.protocol} have no ports"
        raise BadRequest(None, cause, "leave the port out")
    address, peer = (ANYWHERE if text is None else _prefix(text) for text in given[:2])
    tables = _tables(tenant, given.firewall)
    return ConnectionFilter(tables, address, peer, protocol, given.port, given.state or "")


def _tables(tenant: Tenant, firewall: str | None) -> tuple[int, ...]:
    """A firewall's name stands for its reflexive lists too."""
    if not (tables := tenant.build.connection_tables):
        remedy = "for a carrier NAT's mappings, use `chainfold sessions`"
        raise Conflict(None, f"no firewall of {tenant.name} keeps connections", remedy)
    places = [n for name, n in tables if firewall in (None, name, name.partition("@")[0])]
    if not places:
        cause = f"{tenant.name} has no stateful firewall {quoted(firewall or '')}"
        raise NotFound(None, cause, f"name one of {', '.join(name for name, _ in tables)}")
    return tuple(places)


def _protocol(text: str) -> int:
    if text.lower() in _NUMBERS:
        return _NUMBERS[text.lower()]
    if text.isascii() and text.isdecimal() and int(text) < 256:
        return int(text)
    remedy = "give a name such as tcp, udp, icmp, gre or esp, or a number up to 255"
    raise BadRequest(None, f"{quoted(text)} is no IP protocol", remedy)


def _prefix(text: str) -> IPv4Network:
    try:
        return IPv4Network(text)
    except ValueError:
        remedy = "write it like 10.0.0.5 or 10.0.0.0/24, with no bit set after the prefix"
        raise BadRequest(None, f"{quoted(text)} is no IPv4 address or prefix", remedy) from None
