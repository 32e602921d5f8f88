"""Asks the rewriters how many live mappings a change of a chain would end."""

import asyncio
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError
from chainfold.controller.rack.flow_handover import port_changes
from chainfold.controller.rack.model import Rack, Tenant
from chainfold.controller.rewriter import flow_migration
from chainfold.controller.rewriter.server import Server


class Losses(NamedTuple):
    """Counts of a chain's live state: its flows, and its carrier NATs' mappings."""

    mappings: int = 0
    ended: int = 0
    needless: int = 0  # Of the ended: their public address and port would still be valid.
    uncounted: tuple[str, ...] = ()  # Owners that are dead, or of an earlier release.


async def assess(rack: Rack, name: str, tenant: Tenant | None) -> Losses:
    """What putting `tenant`, or nothing, in place of a chain's live version would end.

    The counts are partial if some owners are `uncounted`.
    """
    chain = rack.state.chains[name].id
    program = tenant.program if tenant else None
    ports = port_changes(rack, tenant) if tenant else {}

    async def ask(server: Server) -> dict[str, int] | None:
        if not (link := server.link):
            return None
        try:
            return await flow_migration.assess(link, chain, program, ports)
        except ChainfoldError:
            return None

    owners = rack.owners
    answers = await asyncio.gather(*map(ask, owners))
    counts = [answer for answer in answers if answer]
    return Losses(
        mappings=sum(count["mappings"] for count in counts),
        ended=sum(count["ended"] for count in counts),
        needless=sum(count["needless"] for count in counts),
        uncounted=tuple(s.name for s, answer in zip(owners, answers, strict=True) if not answer),
    )
