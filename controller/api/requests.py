"""Turns an HTTP request into the arguments of its route.

Nothing that a client sends is ignored. Whatever the description does not give that route is refused,
since an overlooked `dry_run` would make a real change.
"""

import asyncio
import json
import math
import re
import zlib
from collections.abc import Iterable
from ipaddress import IPv4Address
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError, HttpVersion11

from chainfold.common.errors import quoted
from chainfold.controller.api.description import SEE_DESCRIPTION, Operation, Schema, check
from chainfold.controller.errors import BadRequest, HttpError

LARGEST_BODY = 256 << 20  # Bytes, both as sent and once it is decompressed.
_BODY_TIMEOUT_S = 30  # For the next bytes of a body.
_LARGEST_NUMBER = 2**53  # Above it, JSON's readers disagree on a number's value (RFC 8259, 6).
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")


async def arguments_of(
    request: web.BaseRequest, operation: Operation, in_path: dict[str, str]
) -> dict[str, Any]:
    """The path's parameters, the query's, and the body's keys, each checked against its schema."""
    for name, text in in_path.items():
        check(text, operation.path[name], quoted(name))
    query = _query(request.query.items(), operation)
    data = await _receive(request)
    if not data:
        check({}, operation.body, "the body")
        return in_path | query
    # In a thread, so that checking a large body does not hold up a failover.
    return in_path | query | await asyncio.to_thread(_body, data, request, operation)


def parse_ipv4(text: str, example: str = "192.0.2.5") -> IPv4Address:
    try:
        return IPv4Address(text)
    except ValueError:
        cause = f"{quoted(text)} is no address"
        raise BadRequest(None, cause, f"write it like {example}") from None


def _query(pairs: Iterable[tuple[str, str]], operation: Operation) -> dict[str, Any]:
    texts, schemas = _without_repeats(pairs), operation.query["properties"]
    _refuse_unknown(texts, "query", operation.query, "body", operation.body)
    query = {name: _typed(text, schemas[name]) for name, text in texts.items()}
    check(query, operation.query, "the query")
    return query


def _typed(text: str, schema: Schema) -> object:
    """A query has only text. Text that is not of the schema's type is left for `check` to refuse."""
    if schema["type"] == "boolean" and text in ("true", "false"):
        return text == "true"
    if schema["type"] in ("integer", "number") and _NUMBER.fullmatch(text):
        return _number(text)
    return text


def _refuse_unknown(
    keys: Iterable[str], part: str, schema: Schema, other_part: str, other_schema: Schema
) -> None:
    """`part` is the body or the query, and `other_part` is where a key may belong instead."""
    for key in keys:
        if key in schema["properties"]:
            continue
        if key in other_schema["properties"]:
            remedy = f"put it in the {other_part}"
        else:
            remedy = f"this route's {part} takes {', '.join(schema['properties']) or 'no keys'}"
        cause = f"the {part} is not as the API needs it: it has {quoted(key)}"
        raise BadRequest(None, cause, remedy)


def _without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for key, value in pairs:
        if key in found:
            raise BadRequest(None, f"the request has {quoted(key)} twice", "give it once")
        found[key] = value
    return found


def _number(text: str) -> float:
    """A whole number becomes an int however it is spelled, since JSON Schema takes 2.0 for 2."""
    value = float(text)
    if math.isnan(value) or abs(value) >= _LARGEST_NUMBER:
        raise BadRequest(None, f"the number {quoted(text)} is out of range", SEE_DESCRIPTION)
    return int(value) if value.is_integer() else value


def _too_large() -> HttpError:
    return HttpError(413, f"the body is over {LARGEST_BODY >> 20} MiB", "send less")


async def _receive(request: web.BaseRequest) -> bytes:
    if (request.content_length or 0) > LARGEST_BODY:
        raise _too_large()
    data = bytearray()
    try:
        # curl asks before it sends a large body.
        expects = request.headers.get("Expect", "").lower() == "100-continue"
        if expects and request.version == HttpVersion11 and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while chunk := await asyncio.wait_for(request.content.readany(), _BODY_TIMEOUT_S):
            data += chunk
            if len(data) > LARGEST_BODY:
                raise _too_large()
    except TimeoutError:
        cause = f"the rest of the body did not come within {_BODY_TIMEOUT_S} s"
        raise HttpError(408, cause, "check its Content-Length, and send it again") from None
    except (OSError, HttpProcessingError, web.RequestPayloadError):
        raise BadRequest(None, "the body was cut off", "send it again") from None
    return bytes(data)


def _decompressed(data: bytes, encoding: str) -> bytes:
    if encoding in ("", "identity"):
        return data
    if encoding not in _WINDOW_BITS:
        cause = f"the body's Content-Encoding is {quoted(encoding)}"
        known = {"Accept-Encoding": ", ".join(_WINDOW_BITS)}
        raise HttpError(415, cause, "send it plain, or as gzip or deflate", known)
    cause = f"the body is marked as {encoding}, and is not one whole {encoding} stream"
    mislabelled = BadRequest(None, cause, "compress it, or leave out Content-Encoding")
    stream = zlib.decompressobj(_WINDOW_BITS[encoding])
    try:
        plain = stream.decompress(data, LARGEST_BODY + 1)
    except zlib.error:
        raise mislabelled from None
    if len(plain) > LARGEST_BODY:
        raise _too_large()
    if not stream.eof or stream.unused_data:
        raise mislabelled
    return plain


def _body(data: bytes, request: web.BaseRequest, operation: Operation) -> dict[str, Any]:
    """JSON is taken whatever its Content-Type, since `curl -d` calls everything a form."""
    encoding = ", ".join(request.headers.getall("Content-Encoding", ())).lower()
    try:
        body: dict[str, Any] = json.loads(
            _decompressed(data, encoding),
            object_pairs_hook=_without_repeats,
            parse_int=_number,
            parse_float=_number,
            parse_constant=_number,
        )
        json.dumps(body, ensure_ascii=False).encode()  # Fails on a lone surrogate.
    except UnicodeEncodeError:
        cause = "a string in the body has half of a surrogate pair, which is no character"
        raise BadRequest(None, cause, "check how its text was decoded") from None
    except RecursionError:
        raise BadRequest(None, "the body is nested too deeply", SEE_DESCRIPTION) from None
    except ValueError as error:
        status = 400 if request.content_type == "application/json" else 415
        cause = f"the body is not JSON: {error}"
        raise HttpError(status, cause, "send application/json, in UTF-8") from None
    if isinstance(body, dict):
        _refuse_unknown(body, "body", operation.body, "query", operation.query)
    check(body, operation.body, "the body")
    return body
