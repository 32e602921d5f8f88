"""Reads controller/api/openapi.json, which decides what routes there are, who may ask, and with what."""

import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import jsonschema

from chainfold.common.errors import quoted
from chainfold.controller.errors import BadRequest, HttpError

SEE_DESCRIPTION = "see /v1/openapi.json"
Schema = dict[str, Any]
_NO_KEYS: Schema = {"type": "object", "properties": {}, "additionalProperties": False}


class Operation(NamedTuple):
    """One method of one path."""

    id: str  # Also the name of the function that serves it.
    role: str | None  # What a token must allow: "read", "admin", or None if no token is needed.
    path: dict[str, Schema]  # The parameters in the path, by name.
    query: Schema  # All the query's parameters, as one object.
    body: Schema
    responses: dict[str, Any]  # By status.


@cache
def description() -> Any:
    return json.loads(Path(__file__).with_name("openapi.json").read_text(encoding="utf-8"))


def resolved(item: dict[str, Any]) -> dict[str, Any]:
    """What a `$ref` leads to. Any other item is returned as it is."""
    if "$ref" not in item:
        return item
    found = description()
    for key in item["$ref"].split("/")[1:]:
        found = found[key]
    return resolved(found)


def _operation(item: dict[str, Any], method: str) -> Operation:
    # HEAD is served as GET is, and only its answers differ.
    entry = item["get" if method == "head" else method]
    parameters = [resolved(p) for p in (*item.get("parameters", ()), *entry.get("parameters", ()))]
    in_query = [p for p in parameters if p["in"] == "query"]
    query = _NO_KEYS | {
        "properties": {p["name"]: resolved(p["schema"]) for p in in_query},
        "required": [p["name"] for p in in_query if p.get("required")],
    }
    body = _NO_KEYS
    if "requestBody" in entry:
        body = resolved(entry["requestBody"]["content"]["application/json"]["schema"])
    role = entry.get("x-role", "read" if method in ("get", "head") else "admin")
    return Operation(
        entry["operationId"],
        None if entry.get("security") == [] else role,
        {p["name"]: p["schema"] for p in parameters if p["in"] == "path"},
        query,
        body,
        item[method]["responses"],
    )


@cache
def operations() -> dict[str, dict[str, Operation]]:
    """By path, such as /v1/chains/{name}, and then by method."""
    return {
        path: {
            method.upper(): _operation(item, method) for method in item if method != "parameters"
        }
        for path, item in description()["paths"].items()
    }


def _match(template: str, raw_path: str) -> dict[str, str] | None:
    """The path's parameters, if it has the template's form."""
    expected, given = template.split("/"), [unquote(part) for part in raw_path.split("/")]
    if len(expected) != len(given):
        return None
    parameters = {}
    for pattern, part in zip(expected, given, strict=True):
        if pattern.startswith("{") and part:
            parameters[pattern.strip("{}")] = part
        elif pattern != part:
            return None
    return parameters


def find(method: str, raw_path: str) -> tuple[Operation, dict[str, str]]:
    """The operation that a request asks for, and the parameters in its path."""
    for template, methods in operations().items():
        if (parameters := _match(template, raw_path)) is None:
            continue
        if method not in methods:
            allowed = ", ".join(sorted(methods))
            cause = f"{template} does not take {method}"
            raise HttpError(405, cause, f"it takes {allowed}", {"Allow": allowed})
        return methods[method], parameters
    raise HttpError(404, f"there is no route {quoted(raw_path)}", SEE_DESCRIPTION)


def check(value: object, schema: Schema, what: str) -> None:
    """Raises BadRequest unless the value fits the schema. `what` names the value in the message."""
    validator = jsonschema.Draft202012Validator(
        schema | {"components": description()["components"]}
    )
    if error := next(validator.iter_errors(value), None):
        where = quoted("/".join(map(str, error.absolute_path))) if error.absolute_path else what
        cause = f"{where} is not as the API needs it: {error.message[-200:]}"
        raise BadRequest(None, cause, SEE_DESCRIPTION)
