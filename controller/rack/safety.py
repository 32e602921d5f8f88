"""Keeps the rack told whether its switch is safe, and refuses new chains on one that is not."""

from chainfold.controller.errors import Conflict
from chainfold.controller.rack.model import Rack
from chainfold.controller.switch.shadow import Tables


async def inspect(rack: Rack, tables: Tables) -> None:
    for repair in await tables.inspect():
        rack.note(repair)
        rack.dirty.set()
    rack.report("safety", "; and ".join(map(str, tables.hazards)) or None)


async def require_safe(rack: Rack) -> None:
    """The chains that are live go on meanwhile, with their repairs, failovers and rollbacks."""
    tables = rack.switch()
    await inspect(rack, tables)
    for hazard in tables.hazards:
        raise Conflict(None, hazard.cause, f"nothing was changed; {hazard.remedy}")
