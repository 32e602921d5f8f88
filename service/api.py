"""The REST API. service/openapi.json describes it, and requests are checked against that."""

import asyncio
import hmac
import json
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cache
from importlib import resources
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

import jsonschema
from aiohttp import web

from chainfold.service import metrics, moves, views
from chainfold.service.addresses import Address, cannot_listen, is_loopback
from chainfold.service.capturing import Capturer
from chainfold.service.changes import Missing
from chainfold.service.controller import Controller, Standby
from chainfold.service.installing import Manner
from chainfold.service.rack import Conflict
from chainfold.service.recipes import Outdated
from chainfold.service.state import Attachment
from chainfold.synthesizer.bundles import Bundle
from chainfold.synthesizer.errors import ChainfoldError, quoted

FORMAT = 1
LARGEST_REQUEST = 256 << 20
_STATUSES = {Missing: 404, Conflict: 409, Outdated: 409, Standby: 421}
_OPEN = ("/v1/health", "/v1/openapi.json")
_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


@cache
def description() -> Any:
    return json.loads((resources.files(__package__) / "openapi.json").read_text(encoding="utf-8"))


def _check(value: object, name: str) -> None:
    schema = {"$ref": f"#/components/schemas/{name}", "components": description()["components"]}
    if error := jsonschema.exceptions.best_match(
        jsonschema.Draft202012Validator(schema).iter_errors(value)
    ):
        where = quoted("/".join(map(str, error.absolute_path)) or name)
        raise ChainfoldError(
            None,
            f"{where} is not as the API needs it: {error.message[-200:]}",
            "see /v1/openapi.json",
        )


def _no_constant(text: str) -> None:
    raise ValueError(text)


async def _body(request: web.Request, name: str) -> Any:
    try:
        value = json.loads(await request.read() or b"{}", parse_constant=_no_constant)
    except (ValueError, RecursionError):
        raise ChainfoldError(None, "the request is not JSON", "see /v1/openapi.json") from None
    _check(value, name)
    return value


def _answer(value: dict[str, Any], status: int = 200) -> web.Response:
    return web.json_response({"format": FORMAT} | value, status=status)


def _refusal(status: int, cause: str, remedy: str, place: object = None) -> web.Response:
    return _answer(
        {"error": {"place": place and str(place), "cause": cause, "remedy": remedy}}, status
    )


def _manner(body: dict[str, Any]) -> Manner:
    return Manner(**{key: body[key] for key in Manner._fields if key in body})


class _Api:
    """Each method that is named like an `operationId` serves it."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._capturer = Capturer()

    @web.middleware
    async def guard(self, request: web.Request, handler: _Handler) -> web.StreamResponse:
        try:
            return self._forbid(request) or await handler(request)
        except ChainfoldError as error:
            status = next((n for kind, n in _STATUSES.items() if isinstance(error, kind)), 400)
            return _refusal(status, error.cause, error.remedy, error.place)
        except web.HTTPException as error:
            return _refusal(error.status, error.reason.lower(), "see /v1/openapi.json")

    def _forbid(self, request: web.Request) -> web.Response | None:
        """A Unix socket is guarded by its file's mode."""
        own, tokens = request.get_extra_info("socket"), self._controller.file.tokens
        if (own and own.family == socket.AF_UNIX) or request.path in _OPEN:
            return None
        if not tokens:  # Then it is on loopback, where a web page could still make a browser ask.
            if "Origin" in request.headers or not is_loopback(
                request.host.rpartition(":")[0].strip("[]")
            ):
                return _refusal(
                    403, "this request may come from a web page", "ask 127.0.0.1, or set 'tokens'"
                )
            return None
        given = (
            request.headers.get("Authorization", "")
            .removeprefix("Bearer ")
            .encode(errors="replace")
        )
        roles = [
            role for token, role in tokens.items() if hmac.compare_digest(token.encode(), given)
        ]
        if not roles:
            return _refusal(401, "the token is missing or wrong", "set CHAINFOLD_TOKEN")
        if request.method != "GET" and "admin" not in roles:
            return _refusal(403, "that token may only read", "use an admin's")
        return None

    def _name(self, request: web.Request) -> str:
        _check(name := request.match_info["name"], "ChainName")
        return name

    def _status(self) -> dict[str, Any]:
        controller = self._controller
        if controller.in_charge:
            return views.status(controller.in_charge.rack)
        leader, compiler = controller.store.leader, controller.recipe.compiler
        problems = [*filter(None, [controller.problem])]
        if leader and compiler not in leader:
            problems.append(
                "the controller in charge is of another release; "
                "this one will rebuild every chain if it takes over"
            )
        return {"role": "standby", "leader": leader, "compiler": compiler, "problems": problems}

    async def describe(self, _request: web.Request) -> web.Response:
        return web.json_response(description())

    async def status(self, _request: web.Request) -> web.Response:
        return _answer(self._status())

    async def metrics(self, _request: web.Request) -> web.Response:
        return web.Response(
            body=metrics.exposition(self._status()), content_type="text/plain", charset="utf-8"
        )

    async def health(self, _request: web.Request) -> web.Response:
        rack = self._controller.leading().rack
        faults = views.faults(rack)
        return _answer({"faults": faults, "stale": views.stale(rack)}, 503 if faults else 200)

    async def capacity(self, _request: web.Request) -> web.Response:
        return _answer(views.capacity(self._controller.leading().rack))

    async def reload(self, _request: web.Request) -> web.Response:
        await asyncio.shield(self._controller.reload())
        return _answer({"rewriters": list(self._controller.file.rewriters)})

    async def list_chains(self, _request: web.Request) -> web.Response:
        rack = self._controller.leading().rack
        return _answer({"chains": [views.chain(rack, tenant) for tenant in rack.live]})

    async def get_chain(self, request: web.Request) -> web.Response:
        rack = self._controller.leading().rack
        return _answer(
            views.chain(rack, views.tenant_named(rack, self._name(request)), detailed=True)
        )

    async def apply(self, request: web.Request) -> web.Response:
        name, body = self._name(request), await _body(request, "Apply")
        files, defines = (tuple(sorted(body.get(key, {}).items())) for key in ("files", "defines"))
        ports = {
            port: Attachment(at["port"], int(at.get("vlan", 0)))
            for port, at in body.get("ports", {}).items()
        }
        share = {key: int(number) for key, number in body.get("share", {}).items()}
        leading, bundle = self._controller.leading(), Bundle(body["main"], files, defines)
        work = leading.changer.apply(
            name, bundle, body.get("keep_rules", False), ports, share, _manner(body)
        )
        return _answer(await leading.finish(work))

    async def delete(self, request: web.Request) -> web.Response:
        name, leading = self._name(request), self._controller.leading()
        return _answer(await leading.finish(leading.changer.delete(name, Manner())))

    async def confirm(self, request: web.Request) -> web.Response:
        name, leading = self._name(request), self._controller.leading()
        return _answer(await leading.finish(leading.changer.confirm(name)))

    async def roll_back(self, request: web.Request) -> web.Response:
        name, body = self._name(request), await _body(request, "Rollback")
        leading = self._controller.leading()
        return _answer(
            await leading.finish(leading.changer.roll_back(name, body.get("to"), _manner(body)))
        )

    async def rebuild(self, request: web.Request) -> web.Response:
        name, body = self._name(request), await _body(request, "Rebuild")
        leading = self._controller.leading()
        return _answer(await leading.finish(leading.changer.rebuild(name, _manner(body))))

    async def hits(self, request: web.Request) -> web.Response:
        name, leading = self._name(request), self._controller.leading()
        return _answer({"rules": await leading.finish(views.hits(leading.rack, name))})

    async def drain(self, request: web.Request) -> web.Response:
        body, name = await _body(request, "Drain"), request.match_info["rewriter"]
        leading = self._controller.leading()
        if not (server := leading.rack.servers.get(name)):
            raise Missing(
                None,
                f"the rack has no rewriter {quoted(name)}",
                f"it has {', '.join(leading.rack.servers) or 'none'}",
            )
        await leading.finish(moves.drain(leading.rack, name, body["drained"]))
        return _answer(views.rewriter(leading.rack, server))

    async def capture(self, request: web.Request) -> web.Response:
        body, leading = await _body(request, "Capture"), self._controller.leading()
        try:
            subscriber = IPv4Address(body["subscriber"])
        except ValueError:
            raise ChainfoldError(
                None, f"{quoted(body['subscriber'])} is no address", "write it like 100.64.0.5"
            ) from None
        if "chain" in body:
            views.tenant_named(leading.rack, body["chain"])
        limits = body.get("seconds", 10), int(body.get("packets", 1000))
        data = await leading.finish(
            self._capturer.capture(leading.rack, subscriber, *limits, body.get("chain"))
        )
        return web.Response(body=data, content_type="application/x-pcapng")


async def _bind(address: Address) -> socket.socket:
    """For its owner and group only. A socket that a killed controller left is replaced."""
    try:
        (await address.connect(None))[1].close()
    except OSError:
        path, own = Path(address.host), socket.socket(socket.AF_UNIX)
        path.parent.mkdir(0o750, parents=True, exist_ok=True)
        if path.is_socket():
            path.unlink()
        mask = os.umask(0o117)
        try:
            own.bind(address.host)
        finally:
            os.umask(mask)
        return own
    raise ChainfoldError(
        None, f"a controller already listens on {address}", "stop it, or set 'api' in the rack file"
    )


@asynccontextmanager
async def listening(controller: Controller) -> AsyncIterator[None]:
    api, identity = _Api(controller), controller.file.identity
    application = web.Application(middlewares=[api.guard], client_max_size=LARGEST_REQUEST)
    for path, item in description()["paths"].items():
        for method in item.keys() - {"parameters"}:
            application.router.add_route(method, path, getattr(api, item[method]["operationId"]))
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        for address in controller.file.api:
            context = (
                identity.context(serving=True, mutual=False)
                if identity and address.scheme == "tls"
                else None
            )
            try:
                if address.scheme == "unix":
                    await web.SockSite(runner, await _bind(address)).start()
                else:
                    await web.TCPSite(
                        runner, address.host, address.port, ssl_context=context
                    ).start()
            except OSError as error:
                raise cannot_listen(address, error) from None
        yield
    finally:
        await asyncio.shield(runner.cleanup())
