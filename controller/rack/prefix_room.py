"""How many more blocks, or members of sets, the switch can take."""

from chainfold.common.errors import counted
from chainfold.controller.errors import Conflict
from chainfold.controller.rack import quotas
from chainfold.controller.rack.model import Rack
from chainfold.synthesizer.backends.runtime import PrefixKind

# The switch's entries for each prefix.
ENTRIES: dict[PrefixKind, int] = {"blocks": 2, "source_sets": 1, "destination_sets": 1}


def prefix_entries(rack: Rack) -> int:
    """The switch's entries that blocks and sets take."""
    return sum(rack.switch().prefixes.size(kind) * each for kind, each in ENTRIES.items())


def free_entries(rack: Rack) -> int | None:
    """What is left of the total that the rack file gives the switch, if it gives one."""
    tables = rack.switch()
    if not tables.most_entries:
        return None
    taken = len(tables.held) + prefix_entries(rack) + quotas.reserved_entries(rack)
    return max(0, tables.most_entries - taken)


async def free_prefixes(rack: Rack, kind: PrefixKind, unwritten: int = 0, others: int = 0) -> int:
    """So many `unwritten` prefixes of this kind, and so many entries of `others`, are promised a place."""
    prefixes = rack.switch().prefixes
    free = await prefixes.driver.room(kind) - prefixes.size(kind)
    if (entries := free_entries(rack)) is not None:
        free = min(free, (entries - others) // ENTRIES[kind])
    return max(0, free - unwritten)


async def require_room(
    rack: Rack, kind: PrefixKind, needed: int, unwritten: int = 0, others: int = 0
) -> None:
    if needed > 0 and needed > (free := await free_prefixes(rack, kind, unwritten, others)):
        what = "blocks" if kind == "blocks" else f"members of {kind.replace('_', ' ')}"
        cause = f"the switch has room for {free:,} more {what}"
        cause += f", and {counted(needed, 'prefix is', 'prefixes are')} to be added"
        raise Conflict(
            None, cause, "nothing was changed; remove some, or join them into shorter ones"
        )
