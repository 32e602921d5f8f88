"""Says how firewalls' connection tables change, and whose connections that ends on a rack."""

from collections.abc import Iterator

from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.model.conntrack import ConnectionTable
from chainfold.synthesizer.model.firewall_history import (
    connection_tables,
    stateful_firewalls,
    successors,
    with_tables,
)


def connection_changes(old: Chain, new: Chain) -> list[str]:
    functions = {element.function for element in new.elements.values()}
    lines: list[str] = []
    for was, now in _pairs(old, new).items():
        if not now:
            why = "no rule uses them any more" if was.firewall in functions else "it is removed"
            lines.append(f"{was.label}: its connections end, since {why}")
            continue
        said = list(_differences(was, now))
        if was.shard_by != now.shard_by:
            why = f"a change of the chain's NAT shares them among cores by their {now.shard_by} address"
            said.append(f"its connections end, since {why}")
        elif was.firewall != now.firewall:
            said.append(f"it keeps the connections of {was.label}")
        elif said:
            said.append("no connection ends")
        lines += (f"{now.label}: {text}" for text in said)
    return lines


def with_tables_of(new: Chain, old: Chain) -> Chain:
    """The old chain with the new one's tables, whose settings `connection_changes` has compared."""
    return with_tables(old, {was: now for was, now in _pairs(old, new).items() if now})


def _pairs(old: Chain, new: Chain) -> dict[ConnectionTable, ConnectionTable | None]:
    """Each old table, with the new one that continues it."""
    names = successors(stateful_firewalls(old), stateful_firewalls(new))
    after = {(table.firewall, table.part): table for table in connection_tables(new)}
    return {
        table: after.get((names.get(table.firewall, ""), table.part))
        for table in connection_tables(old)
    }


def _settings(table: ConnectionTable) -> dict[str, object]:
    return {
        "capacity": table.capacity or "the rewriter's",
        "host_share": table.host_share,
        "stray_acks": "new" if table.loose else "invalid",
        "windows": "liberal" if table.liberal else "strict",
        **{f"timeouts.{key}": value for key, value in table.timeouts._asdict().items()},
    }


def _differences(was: ConnectionTable, now: ConnectionTable) -> Iterator[str]:
    before = _settings(was)
    for key, value in _settings(now).items():
        if value != before[key]:
            yield f"connections.{key} goes from {before[key]} to {value}"
