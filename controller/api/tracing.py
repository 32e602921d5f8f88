"""Answers `chainfold trace --live`: follows a packet through a running chain and its tables' contents."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from chainfold.common.errors import ChainfoldError, quoted
from chainfold.common.prefixes import Prefix, covering, prefix_text
from chainfold.controller.build import recipes
from chainfold.controller.build.live_trace import Excerpt, Question, Tracing
from chainfold.controller.rack.controller import Controller, Leader
from chainfold.controller.rack.filters.flow_matches import matches_frame
from chainfold.controller.rack.model import Tenant
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.runtime import NextHop
from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.field_values import value_of

Json = dict[str, Any]
_MOST_ROUNDS = 16  # Each finds the addresses that the last one's lookups led to.


async def trace(
    controller: Controller,
    *,
    name: str,
    port: str,
    packet: str,
    reply: bool = False,
    all_steps: bool = False,
) -> Json:
    leader = controller.leading()
    tenant = leader.rack.tenant_named(name)
    options = recipes.options_for(leader.rack.file.switch, tenant.version.keep_rules)
    options = replace(options, rewriters=1)  # A rack's builds leave the rewriters open.
    asking = follow(leader, tenant, packet, Tracing(options, port, reply, all_steps))
    found: Json = await leader.finish(asking)
    for number, journey in enumerate(found["packets"]):
        _filter(leader, tenant, journey)
        if reply and number == 0 and journey["filtered"] and not journey["written"]["outputs"]:
            return found | {"packets": [journey], "no_reply": "nothing came out"}
    return found


async def follow(leader: Leader, tenant: Tenant, packet: str, tracing: Tracing | None) -> Any:
    """Has a build process answer a `Question`, with what the tables hold now."""
    build, addresses = tenant.build, frozenset[int]()
    for _ in range(_MOST_ROUNDS):
        question = Question(packet, tracing, _excerpt(leader, tenant, addresses))
        found, lacking = await leader.changes.comparing.call(
            "follow", build.sources, build.heritage, question
        )
        if not lacking:
            return found
        addresses |= lacking
    cause = "the packet takes on too many addresses to follow"
    raise ChainfoldError(None, cause, "look for a loop with `chainfold check`")


def _excerpt(leader: Leader, tenant: Tenant, addresses: frozenset[int]) -> Excerpt:
    def part(members: Collection[Prefix]) -> list[Prefix]:
        return [prefix for address in addresses for prefix in covering(address, members)]

    sets, chain = leader.filters.sets, tenant.program.chain
    routes: dict[str, dict[Prefix, tuple[NextHop, ...]]] = {}
    for router in tenant.build.live_routers:
        routes[router.name] = {}
        for address in addresses:
            routes[router.name] |= leader.routing.covering(chain, router.name, address)
    return Excerpt(
        addresses, {name: part(sets.added(chain, name)) for name in tenant.build.listed}, routes
    )


def block_of(leader: Leader, tenant: Tenant, address: int) -> str | None:
    """Words for the block that covers an address, if one is in effect."""
    blocks, chain = leader.filters.blocks, tenant.program.chain
    suspended = blocks.suspended(chain)
    found = (p for p in covering(address, blocks.deadlines(chain)) if p not in suspended)
    return next((f"the block of {prefix_text(prefix)}" for prefix in found), None)


def dropper(leader: Leader, tenant: Tenant, frame: bytes) -> str | None:
    """Words for the block or FlowSpec rule that drops a frame, if one does."""
    if not frames.is_ipv4(frame):
        return None
    for field in fields.SRC, fields.DST:
        if block := block_of(leader, tenant, value_of(frame, field)):
            return block
    for text, _, matches in leader.filters.flowspec.verdicts(tenant.program.chain).values():
        if any(matches_frame(match, frame) for match in matches):
            return f"the FlowSpec rule {quoted(text)}"
    return None


def _filter(leader: Leader, tenant: Tenant, journey: Json) -> None:
    """The switch filters a frame as it enters the chain, and again as it comes back from a rewriter."""
    ways, journey["filtered"] = (journey["written"], journey["compiled"]), None
    if by := dropper(leader, tenant, bytes.fromhex(journey["frame"])):
        for way in ways:
            way["steps"], way["outputs"] = [_step("on entry", by)], []
            way.pop("answers", None)
        journey.pop("opaque", None)
        journey["agree"], journey["filtered"] = True, {"at": "entry", "by": by}
    elif any(step["where"].startswith("rewriter") for step in journey["compiled"]["steps"]):
        for way in ways:
            for sent in way["outputs"] or [], way.get("answers", []):
                for output in list(sent):
                    if by := dropper(leader, tenant, bytes.fromhex(output["frame"])):
                        way["steps"].append(_step("on exit", f"{by}, as {output['packet']}"))
                        sent.remove(output)
                        journey["filtered"] = {"at": "exit", "by": by}


def _step(where: str, by: str) -> Json:
    return {"where": where, "does": f"dropped by {by}", "place": None, "rule": None}
