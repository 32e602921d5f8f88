"""What each route of the API does. A function here is named for its `operationId`.

It gets the controller, and as keyword arguments the parameters and body keys that the request has,
already checked against controller/api/openapi.json. It returns a JSON object, or else a whole response.
"""

import asyncio
from collections.abc import Mapping
from typing import Any

from aiohttp import web

from chainfold.common.errors import ChainfoldError, quoted
from chainfold.controller.api import status as views
from chainfold.controller.api.capture import capture_frames
from chainfold.controller.api.description import description
from chainfold.controller.api.metrics import exposition
from chainfold.controller.api.requests import parse_ipv4
from chainfold.controller.errors import BadRequest, Conflict, NotFound
from chainfold.controller.rack import rebalance
from chainfold.controller.rack.controller import Controller
from chainfold.controller.rack.health import verdict
from chainfold.controller.rack.install import ApplyOptions
from chainfold.controller.store.state import Attachment
from chainfold.synthesizer.frontends.bundle import Bundle

FORMAT = 1
Json = dict[str, Any]


def json_response(value: Json, status: int = 200) -> web.Response:
    return web.json_response({"format": FORMAT} | value, status=status)


async def describe(controller: Controller) -> web.Response:
    return web.json_response(description())


async def status(controller: Controller) -> Json:
    if leading := controller.in_charge:
        await verdict.await_evidence(leading.rack)
        return views.status(leading)
    leader, compiler = controller.store.leader, controller.recipe.compiler
    problems = [controller.problem] if controller.problem else []
    if leader and compiler not in leader:
        problems.append(
            "the controller in charge is of another release; "
            "this one will rebuild every chain if it takes over"
        )
    return {"role": "standby", "leader": leader, "compiler": compiler, "problems": problems}


async def metrics(controller: Controller) -> web.Response:
    text = exposition(await status(controller))
    return web.Response(body=text, content_type="text/plain", charset="utf-8")


async def health(controller: Controller) -> web.Response:
    return await chain_health(controller, name=None)


async def chain_health(controller: Controller, *, name: str | None) -> web.Response:
    rack = controller.leading().rack
    found = verdict.answer(rack, name, await verdict.await_evidence(rack))
    return json_response(found, 503 if found["faults"] else 200)


async def capacity(controller: Controller) -> Json:
    return await views.capacity(controller.leading())


async def reload(controller: Controller) -> Json:
    try:
        await asyncio.shield(controller.reload())
    except ChainfoldError as error:  # The fault is the rack file's, and not the request's.
        raise Conflict(error.place, error.cause, error.remedy) from None
    return {"rewriters": list(controller.file.rewriters)}


async def list_chains(controller: Controller) -> Json:
    leading = controller.leading()
    return {"chains": [views.chain(leading, tenant) for tenant in leading.rack.live]}


async def get_chain(controller: Controller, *, name: str) -> Json:
    leading = controller.leading()
    return views.chain(leading, leading.rack.tenant_named(name), detailed=True)


def _attachment(port: str, vlan: int = 0, last_vlan: int = 0) -> Attachment:
    if last_vlan and not 0 < vlan <= last_vlan:
        cause = f"{vlan} to {last_vlan} is no range of VLANs"
        raise BadRequest(None, cause, "give a 'vlan' from 1 to 'last_vlan'")
    return Attachment(port, vlan, 0 if last_vlan == vlan else last_vlan)


async def apply(
    controller: Controller,
    *,
    name: str,
    main: str,
    files: Mapping[str, str],
    defines: Mapping[str, str] | None = None,
    ports: Mapping[str, Json] | None = None,
    share: Mapping[str, int] | None = None,
    keep_rules: bool | None = None,
    dry_run: bool = False,
    confirm_within: float | None = None,
    disruptive: bool = False,
) -> Json:
    leading = controller.leading()
    bundle = Bundle(main, tuple(sorted(files.items())), tuple(sorted((defines or {}).items())))
    attachments = {port: _attachment(**at) for port, at in (ports or {}).items()}
    options = ApplyOptions(dry_run, confirm_within, disruptive)
    return await leading.finish(
        leading.changes.apply(name, bundle, keep_rules, attachments, share or {}, options)
    )


async def delete(
    controller: Controller, *, name: str, dry_run: bool = False, disruptive: bool = False
) -> Json:
    leading, options = controller.leading(), ApplyOptions(dry_run, disruptive=disruptive)
    return await leading.finish(leading.changes.delete(name, options))


delete_by_post = delete


async def confirm(controller: Controller, *, name: str) -> Json:
    leading = controller.leading()
    return await leading.finish(leading.changes.confirm(name))


async def roll_back(
    controller: Controller,
    *,
    name: str,
    to: int | None = None,
    dry_run: bool = False,
    confirm_within: float | None = None,
    disruptive: bool = False,
) -> Json:
    leading, options = controller.leading(), ApplyOptions(dry_run, confirm_within, disruptive)
    return await leading.finish(leading.changes.roll_back(name, to, options))


async def rebuild(
    controller: Controller, *, name: str, dry_run: bool = False, disruptive: bool = False
) -> Json:
    leading, options = controller.leading(), ApplyOptions(dry_run, disruptive=disruptive)
    return await leading.finish(leading.changes.rebuild(name, options))


async def hits(controller: Controller, *, name: str) -> Json:
    leading = controller.leading()
    return {"rules": await leading.finish(views.hits(leading.rack, name))}


async def drain(controller: Controller, *, rewriter: str, drained: bool) -> Json:
    leading = controller.leading()
    if not (server := leading.rack.servers.get(rewriter)):
        known = ", ".join(leading.rack.servers) or "none"
        raise NotFound(None, f"the rack has no rewriter {quoted(rewriter)}", f"it has {known}")
    await leading.finish(rebalance.drain(leading.rack, rewriter, drained))
    return views.rewriter(leading.rack, server)


async def capture(
    controller: Controller,
    *,
    subscriber: str,
    chain: str | None = None,
    seconds: float = 10,
    packets: int = 1000,
) -> web.Response:
    leading = controller.leading()
    address = parse_ipv4(subscriber, example="100.64.0.5")
    if chain:
        leading.rack.chain_named(chain)
    work = capture_frames(leading.rack, controller.capturing, address, seconds, packets, chain)
    data = await leading.finish(work)
    return web.Response(body=data, content_type="application/x-pcapng")
