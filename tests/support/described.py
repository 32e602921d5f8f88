"""Holds the API's real answers to its description."""

import json
from functools import cache

import jsonschema

from chainfold.controller.api.client import Client
from chainfold.controller.api.description import description, find, resolved


def _closed(value):
    if isinstance(value, list):
        return [_closed(item) for item in value]
    if not isinstance(value, dict):
        return value
    closed = {key: item if key == "if" else _closed(item) for key, item in value.items()}
    if "type" in value and "properties" in value:
        closed.setdefault("additionalProperties", False)
    return closed


@cache
def closed_description():
    """Clients must allow for keys that a later release adds. This release's are all described."""
    return _closed(description())


def check_answer(method, path, status, data):
    """Fails unless the description gives the route that status, and that JSON if it gives any."""
    operation, _ = find(method, path.partition("?")[0])
    assert str(status) in operation.responses, f"{method} {path} is not described with {status}"
    content = resolved(operation.responses[str(status)])["content"]
    if "application/json" in content:
        schema = _closed(content["application/json"]["schema"])
        schema["components"] = closed_description()["components"]
        jsonschema.Draft202012Validator(schema).validate(json.loads(data))


class CheckingClient(Client):
    def exchange(self, connection, method, path, body):
        status, data = super().exchange(connection, method, path, body)
        check_answer(method, path, status, data)
        return status, data
