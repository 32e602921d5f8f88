"""Asks a controller's API. It uses the standard library alone, so that a command starts quickly."""

import http.client
import json
import socket
import ssl
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from chainfold.common.errors import ChainfoldError, Place
from chainfold.controller.config.addresses import Address

_CONNECT_S, _ANSWER_S = 5, 3600
_STANDBY = 421


class Refusal(ChainfoldError):
    """What a controller answered in place of doing as it was asked."""

    status = 0


class Client:
    """Tries each address in turn, until it finds the controller in charge."""

    def __init__(
        self, addresses: Sequence[Address], token: str = "", ca: Path | None = None
    ) -> None:
        self._addresses = addresses
        self._ca = ca
        self.answer_s = _ANSWER_S
        if not (token.isascii() and token.isprintable()):
            cause = "the token has a character that none can"
            raise ChainfoldError(None, cause, "check CHAINFOLD_TOKEN")
        self._headers = {"Content-Type": "application/json"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"

    def _connect(self, address: Address) -> http.client.HTTPConnection:
        if address.scheme == "unix":
            connection = http.client.HTTPConnection("localhost")
            connection.sock = socket.socket(socket.AF_UNIX)
            try:
                connection.sock.connect(address.host)
            except OSError:
                connection.close()
                raise
            return connection
        connection = http.client.HTTPConnection(address.host, address.port, _CONNECT_S)
        if address.scheme == "tls":
            context = ssl.create_default_context(cafile=self._ca)
            connection = http.client.HTTPSConnection(
                address.host, address.port, timeout=_CONNECT_S, context=context
            )
        connection.connect()
        return connection

    def exchange(
        self, connection: http.client.HTTPConnection, method: str, path: str, body: object
    ) -> tuple[int, bytes]:
        """Sends one request, and returns the answer's status and body."""
        connection.sock.settimeout(self.answer_s)
        connection.request(method, path, None if body is None else json.dumps(body), self._headers)
        response = connection.getresponse()
        return response.status, response.read()

    def fetch(
        self,
        method: str,
        *parts: str,
        body: object = None,
        query: Mapping[str, object] | None = None,
    ) -> bytes:
        path = "/".join(["", *(quote(part, safe="", errors="replace") for part in parts)])
        if query:
            texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in query.items()}
            path += f"?{urlencode(texts, errors='replace')}"
        failures = []
        for address in self._addresses:
            try:
                connection = self._connect(address)
            except OSError as error:
                cause = f"cannot reach a controller at {address}: {error.strerror or error}"
                failures.append(
                    ChainfoldError(None, cause, "start `chainfold serve`, or give --api")
                )
                continue
            try:
                with closing(connection):
                    status, data = self.exchange(connection, method, path, body)
            except (OSError, http.client.HTTPException):
                cause = f"the controller at {address} hung up without an answer"
                raise ChainfoldError(
                    None, cause, "see `chainfold status` once it is back"
                ) from None
            standing_by = (
                data.startswith(b'{"format": 1, "role": "standby"')
                and address is not self._addresses[-1]
            )
            if status == 200 and not standing_by:
                return data
            if status == _STANDBY:
                failures.append(_error(status, data))
            elif status != 200:
                raise _error(status, data)
        raise failures[-1]

    def ask(
        self,
        method: str,
        *parts: str,
        body: object = None,
        query: Mapping[str, object] | None = None,
    ) -> Any:
        try:
            return json.loads(self.fetch(method, "v1", *parts, body=body, query=query))
        except ValueError:
            raise _error(200, b"") from None


def _error(status: int, data: bytes) -> ChainfoldError:
    try:
        found = json.loads(data)["error"]
        refusal = Refusal(found["place"] and Place(found["place"]), found["cause"], found["remedy"])
        refusal.status = status
        return refusal
    except (ValueError, LookupError, TypeError):
        return ChainfoldError(
            None, f"the answer, of status {status}, is not chainfold's", "check --api"
        )
