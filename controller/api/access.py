"""Decides who may ask the API what."""

import hmac
import socket
from collections.abc import Mapping

from aiohttp import web

from chainfold.controller.config.addresses import is_loopback
from chainfold.controller.errors import HttpError


def require_role(request: web.BaseRequest, role: str | None, tokens: Mapping[str, str]) -> None:
    """Raises unless the client has the role. `tokens` gives the role of each secret."""
    own = request.get_extra_info("socket")
    if not role or (own and own.family == socket.AF_UNIX):  # A Unix socket's mode guards it.
        return
    if not tokens:  # The API is then on loopback, where a web page could still make a browser ask.
        host = request.host.rpartition(":")[0].strip("[]")
        if "Origin" in request.headers or not is_loopback(host):
            cause = "this request may come from a web page"
            raise HttpError(403, cause, "ask 127.0.0.1, or set 'tokens'")
        return
    header = request.headers.get("Authorization", "")
    given = header.removeprefix("Bearer ").encode(errors="replace")
    held = [own for token, own in tokens.items() if hmac.compare_digest(token.encode(), given)]
    if not held:
        challenge = {"WWW-Authenticate": "Bearer"}
        raise HttpError(401, "the token is missing or wrong", "set CHAINFOLD_TOKEN", challenge)
    if role == "admin" and "admin" not in held:
        raise HttpError(403, "that token may only read", "use an admin's")
