"""The controller's answers about blocks, address sets and FlowSpec rules, as text."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from chainfold.cli.tables import joined, table
from chainfold.common.errors import counted

Json = dict[str, Any]
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def _span(seconds: float) -> str:
    """In its two largest units, such as 2h5m."""
    left, parts = math.ceil(seconds), list[str]()
    for unit, size in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def block_lines(found: Json, prefixes: Sequence[str], seconds: float | None) -> list[str]:
    lasting = f" for {_span(seconds)}" if seconds else ""
    longer = " for longer" if seconds else ""
    if len(prefixes) != 1:
        line = f"{counted(found['added'] + found['extended'], 'prefix is', 'prefixes are')} blocked"
        line += lasting + (
            f"; {found['unchanged']:,} already were{longer}" * bool(found["unchanged"])
        )
    elif found["unchanged"]:
        line = f"{prefixes[0]} is already blocked{longer}"
    else:
        line = f"{prefixes[0]} is {'now ' * found['extended']}blocked{lasting}"
        line += " with no end" if found["extended"] and not seconds else ""
    return [line, *(f"the block of {c['by']} covers {c['prefix']} too" for c in found["covered"])]


def unblock_lines(found: Json, prefixes: Sequence[str]) -> list[str]:
    if len(prefixes) != 1:
        absent = f"; {found['absent']:,} had none" if found["absent"] else ""
        return [f"{counted(found['removed'], 'block is', 'blocks are')} ended{absent}"]
    if found["removed"]:
        return [f"the block of {prefixes[0]} is ended"]
    return [
        f"{prefixes[0]} has no block{' of its own' * bool(found['covered'] or found['inside'])}"
    ]


def still_blocked(found: Json) -> Iterator[str]:
    yield from (f"{c['prefix']} is still blocked, by {c['by']}" for c in found["covered"])
    if found["inside"]:
        longer = counted(found["inside"], "longer prefix inside is", "longer prefixes inside are")
        yield f"{longer} still blocked; `chainfold blocks PREFIX` lists them"


def _more(matching: int, shown: int) -> list[str]:
    hidden = matching - shown
    return [f"... {hidden:,} more, which --limit 0 lists"] if hidden else []


def _count(packets: int | None) -> int | str:
    return "-" if packets is None else packets


def blocks_lines(found: Json, limit: int | None) -> list[str]:
    rules, shown = found["flowspec"], found["blocks"]
    head = f"{found['chain']} has {counted(found['total'], 'block')}"
    if found["matching"] != found["total"]:
        head += f", {found['matching']:,} of them overlapping that prefix"
    head += f", and {counted(len(rules), 'FlowSpec rule')}" if rules else ""
    blocks = (
        (
            each["prefix"],
            "never" if each["seconds"] is None else f"in {_span(each['seconds'])}",
            _count(each["packets"]),
        )
        for each in shown
    )
    taken = [rule for rule in rules if not rule["refused"]]
    rows = ((_count(rule["packets"]), rule["entries"], rule["text"]) for rule in taken[:limit])
    refused = [f"refused: {r['text']}: {r['refused']}" for r in rules if r["refused"]]
    return joined(
        [head],
        table("PREFIX ENDS PACKETS", blocks) + _more(found["matching"], len(shown)),
        [
            f"suspended: {b['prefix']} would cut off {b['suspended']}"
            for b in shown
            if b["suspended"]
        ],
        table("PACKETS ENTRIES FLOWSPEC", rows) + _more(len(taken), len(taken[:limit])),
        refused[:limit] + _more(len(refused), len(refused[:limit])),
    )


def _size(found: Json) -> str:
    if found["limit"] is None:
        return (
            f"{counted(found['additions'], 'addition')}, and the live version does not declare it"
        )
    return f"{counted(found['members'], 'member')}, of {found['limit']:,} at most"


def set_change(found: Json) -> str:
    change = f"{found['added']:,} added, {found['removed']:,} removed"
    if listed := found.get("listed"):
        change += f"; the chain already lists {listed:,} of those given"
    return f"{change}; {found['name']} has {_size(found)}"


def set_lines(found: Json) -> list[str]:
    shown = found["prefixes"]
    rows = ((each["prefix"], "the chain" if each["listed"] else "added") for each in shown)
    listing = table("PREFIX FROM", rows) + _more(found["matching"], len(shown))
    return joined([f"{found['name']} has {_size(found)}"], listing)


def status_lines(chains: Sequence[Json]) -> list[str]:
    """For `chainfold status`. A controller of an earlier release says nothing of filters."""
    own = [(chain["name"], chain["filters"]) for chain in chains if "filters" in chain]
    counts = ((name, f["blocks"], f["flowspec"], f["flowspec_refused"]) for name, f in own)
    sets = (
        (name, each["name"], each["members"], each["additions"], each["limit"] or "undeclared")
        for name, filters in own
        for each in filters["sets"]
    )
    return joined(
        table("CHAIN BLOCKED FLOWSPEC FLOWSPEC-REFUSED", (row for row in counts if any(row[1:]))),
        table("CHAIN SET MEMBERS ADDED LIMIT", sets),
    )
