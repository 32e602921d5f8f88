"""Reads entries.txtpb or bfrt.json back, by the names that the P4Info gives to their ids."""

import json
import re
from collections.abc import Hashable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from finsy.proto import p4i, p4r
from google.protobuf import text_format

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.verify.machines.switch import Faults, Key, TableEntry

_KINDS = {
    p4i.MatchField.EXACT: "exact",
    p4i.MatchField.TERNARY: "ternary",
    p4i.MatchField.RANGE: "range",
}
_TEXT = re.compile(r'"(?:[^"\\]|\\.)*"')
_PART = re.compile(
    rf"match {{ field_id: \d+ \w+ {{(?: \w+: {_TEXT.pattern})+ }} }} |priority: \d+ "
)
_AGAIN = "compile the chain again"


class Call(NamedTuple):
    action: str
    parameters: tuple[tuple[str, int], ...]

    def given(self, name: str) -> int:
        return dict(self.parameters)[name]


class _Given(NamedTuple):
    """An entry as its file has it. Each key is a field, a kind, and one or two numbers."""

    table: Any
    priority: int
    keys: list[tuple[Any, str, int, int]]
    action: Any
    parameters: list[tuple[Any, int]]


class _Checked(NamedTuple):
    entry: TableEntry[Call]  # With no place.
    identity: Hashable  # No two entries may have the same.
    faults: list[str]


def _info(text: str, file: str) -> Any:
    try:
        return text_format.Parse(text, p4i.P4Info())
    except text_format.ParseError as error:
        cause = f"this is not a P4Info: {error}"
        raise ChainfoldError(Place(file), cause, "have p4c write it") from None


class _Names:
    """Finds the P4Info's things by id, or by name."""

    def __init__(self, info: Any) -> None:
        self._known: dict[tuple[int, int | str], Any] = {}
        for thing in (*info.tables, *info.actions):
            own = thing.preamble
            self._known[0, own.id] = self._known[0, own.name] = thing
            for part in getattr(thing, "match_fields", None) or getattr(thing, "params", ()):
                self._known[own.id, part.id] = self._known[own.id, part.name] = part

    def __call__(self, name: int | str, owner: Any = None) -> Any:
        try:
            return self._known[owner.preamble.id if owner else 0, name]
        except KeyError:
            raise ValueError(f"the P4Info has nothing called {quoted(str(name))} there") from None


def read_entries(
    text: str, file: str, info: tuple[str, str]
) -> tuple[list[TableEntry[Call]], Faults]:
    """The entries, and what a switch would refuse of them. `info` is the P4Info's text and file."""
    names, entries, faults, seen = _names(*info), [], [], set()
    as_json = file.endswith(".json")
    for number, line in _json_lines(text, file) if as_json else enumerate(text.split("\n"), 1):
        place = Place(file, number)
        try:
            found = [_checked(_from_json(line, names), True)] if as_json else _line(line, names)
        except (text_format.ParseError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise ChainfoldError(place, f"cannot read this entry: {error}", _AGAIN) from None
        for entry, own, wrong in found:
            if own in seen:
                faults.append((place, "an earlier entry has the same key and priority"))
            faults += [(place, fault) for fault in wrong]
            seen.add(own)
            entries.append(TableEntry(*entry[:4], place))
    return entries, faults


@lru_cache(4)
def _names(text: str, file: str) -> _Names:
    return _Names(_info(text, file))


@lru_cache(1 << 15)
def _line(line: str, names: _Names) -> list[_Checked]:
    """It is cached, since a rack proves most lines again after each edit."""
    return [_checked(given, False) for given in _from_text(line, names)]


def _checked(given: _Given, as_json: bool) -> _Checked:
    entry = _entry(given)
    own = entry.table, entry.priority, frozenset(entry.keys)
    return _Checked(entry, own, list(_faults(given, as_json)))


def _json_lines(text: str, file: str) -> Iterator[tuple[int, Any]]:
    """The entries with their line numbers, which are right if each has a line of its own."""
    try:
        whole = json.loads(text)
        if whole["format"] == 1:
            return enumerate(list(whole["entries"]), 2)
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise ChainfoldError(Place(file), "this is not a bfrt.json of format 1", _AGAIN)


def _from_json(row: Any, names: _Names) -> _Given:
    table, action = names(row["table_name"].removeprefix("pipe.")), names(row["action_name"])
    keys, priority = [], 0
    for name, key in row.get("key", {}).items():
        if name == "$MATCH_PRIORITY":
            priority = -int(key["value"])
        elif "low" in key:
            keys.append((names(name, table), "range", int(key["low"]), int(key["high"])))
        else:
            kind = "ternary" if "mask" in key else "exact"
            keys.append((names(name, table), kind, int(key["value"]), int(key.get("mask", 0))))
    data = [(names(name, action), int(value)) for name, value in row["data"].items()]
    return _Given(table, priority, keys, action, data)


@lru_cache(1 << 16)
def _parsed(text: str, kind: Any) -> bytes:
    return bytes(text_format.Parse(text, kind()).SerializeToString())


def _from_text(line: str, names: _Names) -> Iterator[_Given]:
    """Parsing is slow, and lines have most of their parts in common, so each part is cached."""
    is_simple = line.count("updates") == 1 and "#" not in _TEXT.sub("", line)
    parts = _PART.findall(line) if is_simple else []
    rest = _PART.sub("", line) if parts else line
    for update in p4r.WriteRequest.FromString(_parsed(rest, p4r.WriteRequest)).updates:
        row = update.entity.table_entry
        row.MergeFromString(b"".join(_parsed(part, p4r.TableEntry) for part in parts))
        table, action = names(row.table_id), names(row.action.action.action_id)
        wanted = (p4r.Update.INSERT, False) if table.match_fields else (p4r.Update.MODIFY, True)
        if (update.type, row.is_default_action) != wanted:
            raise ValueError("it is not an insertion, or a keyless table's default")
        keys = []
        for match in row.match:
            kind = match.WhichOneof("field_match_type")
            part = getattr(match, kind)
            ends = ("low", "high") if kind == "range" else ("value", "mask")
            first, second = (int.from_bytes(getattr(part, end, b"")) for end in ends)
            keys.append((names(match.field_id, table), kind, first, second))
        parameters = row.action.action.params
        data = [(names(p.param_id, action), int.from_bytes(p.value)) for p in parameters]
        yield _Given(table, row.priority, keys, action, data)


def _entry(given: _Given) -> TableEntry[Call]:
    keys = []
    for field, kind, first, second in given.keys:
        high, mask = second if kind == "range" else first, second if kind == "ternary" else -1
        keys.append(Key(field.name, first, high, mask))
    if len(given.parameters) != len(given.action.params):
        raise ValueError("its action lacks a parameter")
    parameters = tuple(sorted((parameter.name, value) for parameter, value in given.parameters))
    call = Call(given.action.preamble.name.rpartition(".")[2], parameters)
    parts = given.table.preamble.name.split(".")
    table = ".".join(parts[-2:]) if parts[-1] in ("ranges", "acl", "routes") else parts[-1]
    return TableEntry(table, given.priority, tuple(keys), call, Place(""))


def _faults(given: _Given, as_json: bool) -> Iterator[str]:
    fields = given.table.match_fields
    named = {field.name for field, *_ in given.keys}
    exact = [field.name for field in fields if field.match_type == p4i.MatchField.EXACT]
    if not as_json and (given.priority > 0) != (len(exact) < len(fields)):
        yield "its priority does not suit its table"
    if given.action.preamble.id not in [reference.id for reference in given.table.action_refs]:
        yield "its table has no such action"
    yield from (f"it lacks the exact key {name}" for name in exact if name not in named)
    for field, kind, first, second in given.keys:
        bad_mask = kind == "ternary" and (first & ~second or not second)
        empty = bad_mask or (kind == "range" and first > second)
        if empty or kind != _KINDS.get(field.match_type) or (first | second) >> field.bitwidth:
            yield f"its key {field.name} is not valid"
    yield from (f"{p.name} is too large" for p, value in given.parameters if value >> p.bitwidth)
