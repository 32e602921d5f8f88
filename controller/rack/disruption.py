"""Finds what a change would do to a chain's live mappings, so that none ends unannounced."""

from typing import Any

from chainfold.controller.rack.flow_losses import Losses, assess
from chainfold.controller.rack.model import Rack
from chainfold.controller.store.state import Deployment, Version


async def losses_from(rack: Rack, name: str, placed: Deployment | None) -> Losses | None:
    """From putting `placed`, or nothing, in the chain's place. None if it has no state."""
    chain = rack.state.chains.get(name)
    if not chain:
        return None
    live = rack.build_at(chain.live)
    if live.program and not live.state_tables:
        return None
    return await assess(rack, name, rack.tenant(name, chain.id, placed) if placed else None)


def harm(losses: Losses | None, earlier: str, heritage: str) -> str | None:
    """Why the change is disruptive, if it is. The heritages are the live version's and the new one's."""
    if not losses:
        return None
    if losses.needless:
        mappings = "1 mapping" if losses.needless == 1 else f"{losses.needless:,} mappings"
        return f"the change would end {mappings} whose address and port stay valid"
    if losses.uncounted and earlier and heritage != earlier:
        who = ", ".join(losses.uncounted)
        return f"a carrier NAT changes, and {who} cannot say how many mappings that would end"
    return None


def described(losses: Losses | None) -> dict[str, Any] | None:
    """As the API has it."""
    if not losses:
        return None
    counts = {"live": losses.mappings, "ended": losses.ended, "needless": losses.needless}
    return counts | {"uncounted": list(losses.uncounted)}


def option_changes(old: Version, new: Version) -> list[str]:
    """What changes besides the chain's files."""
    before, after = old.attachments, new.attachments
    lines = [
        f"{port} moves from the rack's {before[port]} to its {at}"
        for port, at in after.items()
        if before.get(port, at) != at
    ]
    for key, was, now in zip(old.share._fields, old.share, new.share, strict=True):
        if was != now:
            lines.append(f"--{key} goes from {was or 'none'} to {now or 'none'}")
    if old.keep_rules != new.keep_rules:
        lines.append(f"--keep-rules is turned {'on' if new.keep_rules else 'off'}")
    return lines
