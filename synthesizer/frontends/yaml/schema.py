"""The published JSON Schema, and its verdicts in a user's terms.

Messages come from the schema itself: a `title` says what a value must be, and `examples` show one.
"""

import difflib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jsonschema
import yaml

from chainfold.common.errors import ChainfoldError, Problems, quoted
from chainfold.synthesizer.frontends.yaml.document import Node, load

_QUOTES = "\"'\u2018\u2019\u201c\u201d"  # Plain quotes, and those of word processors.
_KINDS: dict[type, tuple[str, str]] = {
    int: ("integer", "a number"),
    list: ("array", "a list"),
    dict: ("object", "a mapping"),
}


def schema_text() -> str:
    return Path(__file__).with_name("chain.schema.json").read_text(encoding="utf-8")


def validate(root: Node, text: str = "", whole: str = "the chain") -> None:
    """Raise all of the ways in which `root` breaks a schema, by default a chain's."""
    validator = jsonschema.Draft202012Validator(json.loads(text or schema_text()))
    document: Any = root.plain()
    faults = [_locate(root, error, whole) for error in validator.iter_errors(document)]
    # A wrong version explains everything else.
    faults = [each for each in faults if list(each.error.absolute_path) == ["version"]] or faults
    telling: dict[object, _Fault] = {}  # One for each value or key.
    for fault in sorted(faults, key=_rank):
        key = fault.error.instance if isinstance(fault.error.instance, str) else None
        telling.setdefault((*fault.error.absolute_path, key), fault)
    problems = Problems()
    for fault in sorted(telling.values(), key=lambda each: each.node.place.line):
        for problem in _each_key(fault):
            problems.add(problem)
    problems.check()


class _Fault(NamedTuple):
    error: Any  # A jsonschema.ValidationError.
    node: Node
    owner: str  # The nearest key.


def _locate(root: Node, error: jsonschema.ValidationError, whole: str) -> _Fault:
    node, owner = root, whole
    for step in error.absolute_path:
        if isinstance(step, int):
            node = node.items()[step]
        else:
            node, owner = node[step], quoted(step)
    if isinstance(error.instance, str) and error.instance in node:  # The key is at fault.
        node = Node(error.instance, node[error.instance].place)
    return _Fault(error, node, owner)


def _rank(fault: _Fault) -> bool:
    """Orders the faults of one value: a misspelt key explains a missing one."""
    return fault.error.validator not in ("additionalProperties", "type")


def _each_key(fault: _Fault) -> Iterator[ChainfoldError]:
    error, node, owner = fault
    if error.validator == "additionalProperties":
        known = list(error.schema["properties"])
        unknown = (key for key in node.members if key not in known)
        yield from (_unknown_key(key, node[key], owner, known) for key in unknown)
    elif error.validator == "required":
        for key in error.validator_value:
            if key not in node:
                yield ChainfoldError(node.place, f"{owner} lacks '{key}'", _example(error.schema))
    else:
        yield _explain(fault)


def _explain(fault: _Fault) -> ChainfoldError:
    error, node, owner = fault
    schema, wanted, place = error.schema, error.validator_value, node.place
    if error.validator in ("type", "enum") and (meant := _without_quotes(node, schema)):
        cause = f"{owner} needs {meant}, and the quotes make {quoted(node.text)} text"
        return ChainfoldError(place, cause, "remove the quotes")
    match error.validator:
        case "dependentRequired":
            key, need = next(
                (k, n) for k in wanted if k in node for n in wanted[k] if n not in node
            )
            return ChainfoldError(node[key].place, f"'{key}' needs '{need}' beside it", "add that")
        case "oneOf":
            keys = " and ".join(f"'{choice['required'][0]}'" for choice in wanted)
            return ChainfoldError(place, f"{owner} needs exactly one of {keys}", _example(schema))
        case "enum":
            choices = " or ".join(map(str, wanted))
            return ChainfoldError(place, f"{owner} cannot be {_shown(node)}", f"write {choices}")
        case "maxProperties" | "maxItems":
            cause = f"{owner} has {len(error.instance):,} items here, and the most is {wanted}"
            return ChainfoldError(place, cause, _example(schema))
    cause = f"{owner} needs {schema['title']}, not {_shown(node)}"
    return ChainfoldError(place, cause, _example(schema))


def _without_quotes(node: Node, schema: dict[str, Any]) -> str | None:
    """The kind of value that `node` would be without its quotes, if the schema takes that kind."""
    bare = node.text.strip(_QUOTES)
    if not isinstance(node.value, str) or not (node.is_quoted or bare != node.value):
        return None
    try:
        value = load(bare, node.place.file).plain()
    except ChainfoldError:
        return None
    if type(value) not in _KINDS:
        return None
    kind, words = _KINDS[type(value)]
    return words if kind in schema.get("type", ()) or value in schema.get("enum", ()) else None


def _unknown_key(key: str, node: Node, owner: str, known: list[str]) -> ChainfoldError:
    close = difflib.get_close_matches(key[:100].lower(), known, n=1, cutoff=0.7)
    remedy = f"did you mean '{close[0]}'?" if close else f"its keys are {', '.join(known)}"
    if node.may_be_cut and not close:
        remedy = "YAML split the value before it at the comma, so put that whole value in quotes"
    if key.partition(":")[0] in known and ":" in key:
        remedy = "put a space after the colon"
    return ChainfoldError(node.place, f"{owner} has no key {quoted(key)}", remedy)


def _shown(node: Node) -> str:
    if isinstance(node.value, dict):
        return "a mapping" if node.value else "an empty mapping"
    if isinstance(node.value, list):
        return f"a list of {len(node.value)}"
    if isinstance(node.value, str):
        return f"the text {quoted(node.value)}"
    return "an empty value" if node.value is None else node.text


def _example(schema: dict[str, Any]) -> str:
    example = schema["examples"][:1]
    listed = yaml.safe_dump(example, default_flow_style=True, sort_keys=False, width=1000)
    return f"write it like {listed.strip()[1:-1]}"
