"""The routes for blocks, address sets and FlowSpec rules. `routes` says how such functions are called."""

import asyncio
from collections.abc import Collection, Sequence
from typing import Any

from aiohttp import web

from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import Prefix, length_of, parse_prefix, prefix_text
from chainfold.controller.api.routes import json_response
from chainfold.controller.api.runtime_status import of_set
from chainfold.controller.errors import BadRequest
from chainfold.controller.rack.controller import Controller, Leader
from chainfold.controller.rack.filters.blocks import FOREVER
from chainfold.controller.rack.filters.flow_matches import Rule
from chainfold.controller.rack.filters.flowspec import Verdict
from chainfold.controller.rack.filters.searching import (
    MOST_NOTED,
    covered,
    inside,
    is_filled,
    named,
    overlapping,
)
from chainfold.controller.rack.filters.sets import How
from chainfold.controller.rack.model import Tenant

Json = dict[str, Any]


def _prefix(text: str) -> Prefix:
    try:
        return parse_prefix(text)
    except ChainfoldError as error:
        raise BadRequest(None, error.cause, error.remedy) from None


async def _prefixes(texts: Sequence[str]) -> dict[Prefix, None]:
    return await asyncio.to_thread(lambda: dict.fromkeys(map(_prefix, texts)))


async def block(
    controller: Controller, *, name: str, prefixes: Sequence[str], seconds: float | None = None
) -> Json:
    leader = controller.leading()
    with leader.filters.ledger.refusing(leader.rack.tenant_named(name), "block", "a block"):
        given = await _prefixes(prefixes)
    # Only now: while a long list was read, another chain may have taken this one's place in the switch.
    tenant, blocks = leader.rack.tenant_named(name), leader.filters.blocks
    done = await leader.finish(blocks.block(tenant, given, seconds))
    held = blocks.deadlines(tenant.program.chain)
    return {
        "chain": name,
        **done._asdict(),
        "total": len(held),
        "covered": covered(given, held),
        "cuts_off": await asyncio.to_thread(_cut_off, tenant, given),
    }


def _cut_off(tenant: Tenant, blocks: Collection[Prefix]) -> list[str]:
    return [
        f"{what} ({named(prefixes)})"
        for what, prefixes in tenant.build.nat_prefixes
        if all(is_filled(prefix, blocks) for prefix in prefixes)
    ]


async def unblock(controller: Controller, *, name: str, prefixes: Sequence[str]) -> Json:
    leader, given = controller.leading(), await _prefixes(prefixes)
    tenant, blocks = leader.rack.tenant_named(name), leader.filters.blocks
    removed = await leader.finish(blocks.unblock(tenant, given))
    held = blocks.deadlines(tenant.program.chain)
    ordered = sorted(held) if any(length_of(prefix) < 32 for prefix in given) else []
    return {
        "chain": name,
        "removed": removed,
        "absent": len(given) - removed,
        "total": len(held),
        "covered": covered(given, held),
        "inside": sum(len(inside(prefix, ordered)) for prefix in list(given)[:MOST_NOTED]),
    }


async def list_blocks(
    controller: Controller, *, name: str, prefix: str = "0.0.0.0/0", limit: int = 1000
) -> web.Response:
    leader = controller.leading()
    rack, filters, tenant = leader.rack, leader.filters, leader.rack.tenant_named(name)
    chain, now = tenant.program.chain, rack.clock.now()
    deadlines, suspended = dict(filters.blocks.deadlines(chain)), filters.blocks.suspended(chain)
    matching = await asyncio.to_thread(overlapping, _prefix(prefix), deadlines)
    packets = await leader.finish(_packets(leader, tenant, matching[:limit]))
    rules = [_rule(leader, tenant, *pair) for pair in filters.flowspec.verdicts(chain).items()]

    def answer() -> web.Response:
        blocks = [
            {
                "prefix": prefix_text(each),
                "seconds": None if deadlines[each] == FOREVER else max(0, deadlines[each] - now),
                "packets": packets.get(each),
                "suspended": suspended.get(each),
            }
            for each in matching[:limit]
        ]
        counts = {"total": len(deadlines), "matching": len(matching)}
        return json_response({"chain": name, **counts, "blocks": blocks, "flowspec": rules})

    return await asyncio.to_thread(answer)


async def _packets(
    leader: Leader, tenant: Tenant, prefixes: Collection[Prefix]
) -> dict[Prefix, int]:
    """The list is given without counts while the switch cannot be asked."""
    if not (prefixes and (tables := leader.rack.tables)):
        return {}
    try:
        return await tables.prefixes.driver.packets(tenant.allocation.blocks_table, prefixes)
    except ChainfoldError:
        return {}


def _rule(leader: Leader, tenant: Tenant, rule: str, verdict: Verdict) -> Json:
    flowspec, tables = leader.filters.flowspec, leader.rack.tables
    text, reason, _ = verdict
    keys = () if reason else flowspec.entries(tenant, rule)
    return {
        "text": text,
        "refused": reason or None,
        "entries": len(keys),
        "packets": sum(tables.packets.get(key, 0) for key in keys) if tables else None,
    }


async def replace_flowspec(controller: Controller, *, name: str, rules: Sequence[Rule]) -> Json:
    leader = controller.leading()
    tenant = leader.rack.tenant_named(name)
    verdicts = await leader.finish(leader.filters.flowspec.replace(tenant, rules))
    refused = [{"text": text, "reason": reason} for text, reason, _ in verdicts if reason]
    return {"installed": len(verdicts) - len(refused), "refused": refused}


async def show_set(
    controller: Controller,
    *,
    name: str,
    address_set: str,
    prefix: str = "0.0.0.0/0",
    limit: int = 1000,
) -> web.Response:
    leader = controller.leading()
    tenant, sets = leader.rack.tenant_named(name), leader.filters.sets
    declared, span = sets.named(tenant, address_set), _prefix(prefix)
    added = set(sets.added(tenant.program.chain, address_set))
    about = {"chain": name, **of_set(leader, tenant, address_set)}

    def answer() -> web.Response:
        listed = set(declared.members if declared else ())
        matching = overlapping(span, listed | added)
        shown = [{"prefix": prefix_text(p), "listed": p in listed} for p in matching[:limit]]
        return json_response(about | {"matching": len(matching), "prefixes": shown})

    return await asyncio.to_thread(answer)


async def _edit_set(
    controller: Controller, name: str, address_set: str, how: How, texts: Sequence[str]
) -> Json:
    leader = controller.leading()
    tenant, sets = leader.rack.tenant_named(name), leader.filters.sets
    declared = sets.named(tenant, address_set)
    with leader.filters.ledger.refusing(tenant, "set", f"an edit of the set {address_set}"):
        given = await _prefixes(texts)
    done = await leader.finish(sets.edit(tenant, address_set, how, set(given)))
    still_in: list[dict[str, str]] = []
    listed = 0
    if how != "remove" and declared:
        listed = sum(member in given for member in declared.members)
    if how == "remove":
        added = sets.added(tenant.program.chain, address_set)
        still_in = covered(given, {*added, *(declared.members if declared else ())})
    return {
        "chain": name,
        **of_set(leader, tenant, address_set),
        **done._asdict(),
        "covered": still_in,
        "listed": listed,
    }


async def load_set(
    controller: Controller, *, name: str, address_set: str, prefixes: Sequence[str]
) -> Json:
    return await _edit_set(controller, name, address_set, "replace", prefixes)


async def add_to_set(
    controller: Controller, *, name: str, address_set: str, prefixes: Sequence[str]
) -> Json:
    return await _edit_set(controller, name, address_set, "add", prefixes)


async def remove_from_set(
    controller: Controller, *, name: str, address_set: str, prefixes: Sequence[str]
) -> Json:
    return await _edit_set(controller, name, address_set, "remove", prefixes)
