"""Reads and writes the lines of entries.txtpb, with the names that the P4Info gives."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from finsy.proto import p4i, p4r
from google.protobuf import text_format

_P4INFO = Path(__file__).resolve().parents[3] / "p4src/v1model.p4info.txt"
_INFO = text_format.Parse(_P4INFO.read_text(), p4i.P4Info())
_TABLES = {table.preamble.id: table for table in _INFO.tables}
_ACTIONS = {action.preamble.id: action for action in _INFO.actions}
_KINDS = {
    p4i.MatchField.EXACT: "exact",
    p4i.MatchField.TERNARY: "ternary",
    p4i.MatchField.RANGE: "range",
}


class Key(NamedTuple):
    name: str
    kind: str
    bits: int
    value: int  # Or a range's low end.
    other: int  # The mask, or the high end.

    @property
    def is_wild(self):
        ends = {"exact": None, "ternary": (0, 0), "range": (0, (1 << self.bits) - 1)}
        return (self.value, self.other) == ends[self.kind]


class Entry(NamedTuple):
    table_id: int
    priority: int
    match: tuple[Key, ...]  # Every key of the table, wild or not.
    action_id: int
    parameters: tuple[tuple[str, int], ...]

    @property
    def table(self):
        return _TABLES[self.table_id].preamble.name.partition(".fold.")[2]

    @property
    def action(self):
        return _ACTIONS[self.action_id].preamble.name.rpartition(".")[2]

    @property
    def key(self):
        return self.table_id, self.priority, self.match

    def __str__(self):
        update = p4r.Update(type=p4r.Update.INSERT if self.match else p4r.Update.MODIFY)
        row = update.entity.table_entry
        row.table_id, row.priority = self.table_id, self.priority
        row.is_default_action = not self.match
        for field, key in zip(_TABLES[self.table_id].match_fields, self.match, strict=True):
            if not key.is_wild:
                part = getattr(row.match.add(field_id=field.id), key.kind)
                for name, value in zip(_PARTS[key.kind], (key.value, key.other), strict=False):
                    setattr(part, name, _string(value))
        row.action.action.action_id = self.action_id
        ids = {p.name: p.id for p in _ACTIONS[self.action_id].params}
        for name, value in self.parameters:
            row.action.action.params.add(param_id=ids[name], value=_string(value))
        return (
            f"updates {{ {text_format.MessageToString(update, as_one_line=True, as_utf8=False)} }}"
        )


_PARTS = {"exact": ("value",), "ternary": ("value", "mask"), "range": ("low", "high")}


def _string(value):
    return value.to_bytes((value.bit_length() + 7) // 8 or 1)


@cache
def read_entry(line):
    row = text_format.Parse(line, p4r.WriteRequest()).updates[0].entity.table_entry
    given, match = {m.field_id: m for m in row.match}, []
    for field in _TABLES[row.table_id].match_fields:
        kind = _KINDS[field.match_type]
        values = [0, (1 << field.bitwidth) - 1 if kind == "range" else 0]
        for n, name in enumerate(_PARTS[kind] if field.id in given else ()):
            values[n] = int.from_bytes(getattr(getattr(given[field.id], kind), name))
        match.append(Key(field.name, kind, field.bitwidth, *values))
    action = row.action.action
    names = {p.id: p.name for p in _ACTIONS[action.action_id].params}
    parameters = tuple((names[p.param_id], int.from_bytes(p.value)) for p in action.params)
    return Entry(row.table_id, row.priority, tuple(match), action.action_id, parameters)
