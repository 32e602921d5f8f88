"""Turns named entries into P4Runtime's, with the ids and widths that a P4Info gives."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from finsy.proto import p4i, p4r
from google.protobuf import text_format

from chainfold.common.errors import ChainfoldError, Place
from chainfold.common.files import read_text
from chainfold.synthesizer.backends.p4.entries import LIVE, Entry

_KINDS = {
    p4i.MatchField.EXACT: "exact",
    p4i.MatchField.TERNARY: "ternary",
    p4i.MatchField.RANGE: "range",
}


class Schema:
    """Tables and actions are found by the ends of their names, so the controls around them may change."""

    def __init__(self, source: Path | p4i.P4Info, place: Place | None = None) -> None:
        """`source` is p4c's file, or what a switch says that it runs."""
        if isinstance(source, Path):
            self._place: Place | None = place or Place(str(source))
            self.info = p4i.P4Info()
            try:
                text_format.Parse(read_text(source), self.info)
            except text_format.ParseError as error:
                raise ChainfoldError(
                    self._place, f"this is not a P4Info: {error}", "have p4c write it again"
                ) from None
        else:
            self._place, self.info = place, source
        self._actions = {action.preamble.id: action for action in self.info.actions}

    def table(self, name: str) -> Any:
        return next(
            (t for t in self.info.tables if f".{t.preamble.name}".endswith(f".{name}")), None
        )

    def action(self, table: Any, name: str) -> Any:
        offered = (self._actions[reference.id] for reference in table.action_refs)
        return next((a for a in offered if a.preamble.name.rpartition(".")[2] == name), None)

    def updates(self, entries: Sequence[Entry]) -> list[p4r.Update]:
        """One for each entry. Every way in which they do not fit the P4Info is named at once."""
        mismatches: dict[str, None] = {}
        shapes: dict[tuple[str, str], _Shape] = {}
        updates = []
        for entry in entries:
            if (entry.table, entry.action) not in shapes:
                shapes[entry.table, entry.action] = _Shape(self, entry, mismatches)
            updates.append(shapes[entry.table, entry.action].update(entry))
        if mismatches:
            cause = f"the P4 program does not fit the entries: {'; '.join(mismatches)}"
            raise ChainfoldError(
                self._place, cause, "undo that edit, or change synthesizer/p4 to match"
            )
        return updates

    def as_text(self, entries: Sequence[Entry]) -> bytes:
        """A WriteRequest in protobuf's text form, with an update on each line."""
        lines = (
            f"updates {{ {text_format.MessageToString(u, as_one_line=True, as_utf8=False)} }}\n"
            for u in self.updates(entries)
        )
        return "".join(lines).encode()


class _Shape:
    """One table with one of its actions."""

    def __init__(self, schema: Schema, example: Entry, mismatches: dict[str, None]) -> None:
        self._mismatches = mismatches
        self._table = schema.table(example.table)
        self._action = self._table and schema.action(self._table, example.action)
        self._name = example.table
        self._fields = (
            {field.name: field for field in self._table.match_fields} if self._table else {}
        )
        if self._table and not example.action:  # It only names a row, to delete it.
            return
        if not self._action:
            self._note(f"has no action {example.action}" if self._table else "is missing")
            return
        self._parameters = {parameter.name: parameter for parameter in self._action.params}
        given = dict(example.parameters)
        for name in sorted(self._parameters.keys() ^ given.keys()):
            self._note(
                f"has action {example.action} {'without' if name in given else 'with an unknown'} parameter {name}"
            )
        for name, field in self._fields.items():
            if field.match_type == p4i.MatchField.EXACT and all(
                key.name != name for key in example.keys
            ):
                self._note(f"has an unknown exact key {name}")

    def _note(self, problem: str) -> None:
        self._mismatches[f"table {self._name} {problem}"] = None

    def _bytes(self, value: int, holder: Any) -> bytes:
        """The shortest big-endian string, as P4Runtime wants it."""
        if value >> holder.bitwidth:
            self._note(f"has too few bits in {holder.name}")
        return value.to_bytes((value.bit_length() + 7) // 8 or 1)

    def update(self, entry: Entry) -> p4r.Update:
        update = p4r.Update(type=p4r.Update.MODIFY if entry.table == LIVE else p4r.Update.INSERT)
        if not self._table or (entry.action and not self._action):
            return update
        row = update.entity.table_entry
        row.table_id, row.priority, row.is_default_action = (
            self._table.preamble.id,
            entry.priority,
            entry.table == LIVE,
        )
        for name, kind, value, other in entry.keys:
            field = self._fields.get(name)
            if field is None or _KINDS.get(field.match_type) != kind:
                self._note(f"has no {kind} key {name}")
                continue
            match, first = row.match.add(field_id=field.id), self._bytes(value, field)
            if kind == "exact":
                match.exact.value = first
            elif kind == "ternary":
                match.ternary.value, match.ternary.mask = first, self._bytes(other, field)
            else:
                match.range.low, match.range.high = first, self._bytes(other, field)
        if entry.action:
            row.action.action.action_id = self._action.preamble.id
        for name, value in entry.parameters:
            if parameter := self._parameters.get(name):
                row.action.action.params.add(
                    param_id=parameter.id, value=self._bytes(value, parameter)
                )
        return update
