"""The API's routes about a carrier NAT's subscribers. controller/api/routes.py says how routes work."""

from collections.abc import Sequence
from typing import Any

from aiohttp import web

from chainfold.common.errors import ChainfoldError
from chainfold.controller.api.requests import parse_ipv4
from chainfold.controller.errors import Conflict
from chainfold.controller.natlog import lookup
from chainfold.controller.rack.controller import Controller
from chainfold.controller.rack.model import Rack
from chainfold.controller.rewriter import sessions

Json = dict[str, Any]


async def whois(
    controller: Controller, *, reports: Sequence[Json], slack: float = 1, chain: str | None = None
) -> web.Response:
    """It needs only the rack file, so a standby answers too."""
    file = controller.file
    job = {
        "reports": reports,
        "slack": slack,
        "chain": chain,
        "identity": file.identity and [str(path) for path in file.identity],
        "rewriters": [
            {"name": name, "address": member.address, "logs": member.logs and str(member.logs)}
            for name, member in file.rewriters.items()
        ],
    }
    async with controller.lookups:
        line = await lookup.in_process(job)
    lookup.raise_if_error(line)
    return web.Response(body=line, content_type="application/json")


async def list_sessions(
    controller: Controller, *, subscriber: str, chain: str | None = None
) -> Json:
    leading = controller.leading()
    return await leading.finish(_sessions(leading.rack, subscriber, chain, clear=False))


async def clear_sessions(
    controller: Controller, *, subscriber: str, chain: str | None = None
) -> Json:
    leading = controller.leading()
    return await leading.finish(_sessions(leading.rack, subscriber, chain, clear=True))


async def _sessions(rack: Rack, subscriber: str, chain: str | None, clear: bool) -> Json:
    address = parse_ipv4(subscriber)
    async with rack.change_lock:  # No shard moves meanwhile.
        if chain:
            rack.chain_named(chain)
        try:
            name = sessions.chain_to_ask([t.name for t in rack.live if t.build.pools], chain)
        except ChainfoldError as error:
            raise Conflict(None, error.cause, error.remedy) from None
        names, links = rack.state.owners, rack.links
        owners = [[links[own]] if own in links else [] for own in names]
        try:
            mappings = await sessions.from_owners(owners, address, name, clear)
        except sessions.NoOwner as error:
            silent = " or ".join(sorted({names[shard] or "no rewriter" for shard in error.shards}))
            cause = f"{address} belongs to {silent}, which cannot be asked, so nothing was done"
            raise Conflict(None, cause, "see `chainfold status`") from None
    if clear:
        rack.note(f"cleared a subscriber's {len(mappings):,} mappings in {name}")
    return {"cleared": clear, "mappings": mappings}
