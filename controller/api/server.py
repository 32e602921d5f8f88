"""Serves the REST API that controller/api/openapi.json describes.

To add a route, describe it there, and write a function named for its `operationId` in one of
`_ROUTE_MODULES`. controller/api/routes.py says what such a function takes and returns.
"""

import asyncio
import inspect
import os
import socket
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import cast

from aiohttp import web

from chainfold.common.errors import ChainfoldError, quoted
from chainfold.controller.api import (
    access,
    connections,
    diagnosis,
    filters,
    requests,
    routes,
    routing,
    subscribers,
    tracing,
)
from chainfold.controller.api.description import Operation, description, find
from chainfold.controller.build import process
from chainfold.controller.build.recipes import Outdated
from chainfold.controller.config.addresses import Address, cannot_listen
from chainfold.controller.errors import (
    BadRequest,
    Conflict,
    HttpError,
    InternalError,
    NotFound,
    Standby,
    as_json,
)
from chainfold.controller.rack.controller import Controller

_ROUTE_MODULES = (routes, filters, routing, tracing, subscribers, connections, diagnosis)
_STATUSES = {
    BadRequest: 400,
    process.CompileRefused: 400,
    NotFound: 404,
    Conflict: 409,
    Outdated: 409,
    Standby: 421,
    InternalError: 500,
}
# Any other error is that of something the controller relies on: the compiler's process, the store,
# a rewriter or the switch.
_UNAVAILABLE = 503
_Route = Callable[..., Awaitable[routes.Json | web.Response]]


def route_for(operation: Operation) -> _Route:
    named = (getattr(module, operation.id, None) for module in _ROUTE_MODULES)
    [route] = filter(inspect.iscoroutinefunction, named)
    return cast(_Route, route)


def _refusal(error: ChainfoldError) -> web.Response:
    body = {"error": as_json(error)}
    if isinstance(error, HttpError):
        response = routes.json_response(body, error.status)
        response.headers.update(error.headers)
        return response
    status = next((n for kind, n in _STATUSES.items() if isinstance(error, kind)), _UNAVAILABLE)
    return routes.json_response(body, status)


async def _answer(controller: Controller, request: web.BaseRequest) -> web.Response:
    try:
        operation, in_path = find(request.method, request.rel_url.raw_path)
        access.require_role(request, operation.role, controller.file.tokens)
        arguments = await requests.arguments_of(request, operation, in_path)
        found = await route_for(operation)(controller, **arguments)
        return found if isinstance(found, web.Response) else routes.json_response(found)
    except ChainfoldError as error:
        return _refusal(error)
    except Exception as error:
        traceback.print_exc()
        return _refusal(InternalError.of(error))


class _Connection(web.RequestHandler):
    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """aiohttp calls it for a request that it cannot parse, and would answer in plain text."""
        cause = f"the request cannot be read as HTTP: {quoted(message or repr(exc))}"
        response = _refusal(HttpError(status, cause, "check its first line and its headers"))
        response.force_close()
        return response


class _Server(web.Server):
    def __call__(self) -> web.RequestHandler:
        # `requests` decompresses bodies itself, so that it can say what is wrong with one.
        return _Connection(self, loop=asyncio.get_running_loop(), auto_decompress=False)


async def _bind(address: Address) -> socket.socket:
    """Makes a Unix socket for its owner and group only. One that a killed controller left is replaced."""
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
    cause = f"a controller already listens on {address}"
    raise ChainfoldError(None, cause, "stop it, or set 'api' in the rack file")


@asynccontextmanager
async def listening(controller: Controller) -> AsyncIterator[None]:
    description()  # Read now, before an upgrade can put another in its place.
    identity = controller.file.identity
    runner = web.ServerRunner(_Server(partial(_answer, controller)), shutdown_timeout=1)
    await runner.setup()
    try:
        for address in controller.file.api:
            context = None
            if identity and address.scheme == "tls":
                context = identity.context(serving=True, mutual=False)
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
