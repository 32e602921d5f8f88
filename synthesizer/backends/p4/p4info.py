"""Turns named entries into P4Runtime's, with the ids and widths that a P4Info gives."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from finsy.proto import p4i, p4r
from google.protobuf import text_format

from chainfold.common.errors import ChainfoldError, Place
from chainfold.common.files import read_text
from chainfold.synthesizer.backends.entries import Entry
from chainfold.synthesizer.backends.p4.entries import LIVE, SESSIONS, ActionCall, Buckets, Metered

_MOST_LINES = 1 << 16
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
            try:
                self.info, self._lines = _read(read_text(source))
            except text_format.ParseError as error:
                raise ChainfoldError(
                    self._place, f"this is not a P4Info: {error}", "have p4c write it again"
                ) from None
        else:
            self._place, self.info, self._lines = place, source, {}
        self._actions = {action.preamble.id: action for action in self.info.actions}

    def table(self, name: str) -> Any:
        return next(
            (t for t in self.info.tables if f".{t.preamble.name}".endswith(f".{name}")), None
        )

    def action(self, table: Any, name: str) -> Any:
        offered = (self._actions[reference.id] for reference in table.action_refs)
        return next((a for a in offered if a.preamble.name.rpartition(".")[2] == name), None)

    def agrees(self, other: "Schema", name: str) -> bool:
        """Whether both programs have this table, with the same keys."""
        tables = self.table(name), other.table(name)
        if not all(tables):
            return False
        own, theirs = ({(f.name, f.match_type) for f in table.match_fields} for table in tables)
        return own == theirs

    def updates(self, entries: Sequence[Entry]) -> list[p4r.Update]:
        """An insertion for each entry, or a deletion if it has no instructions.

        The error names every way in which the entries do not fit the P4Info.
        """
        mismatches: dict[str, None] = {}
        encoders: dict[str, _TableEncoder] = {}
        updates = []
        for entry in entries:
            if (table := entry.key.table) == SESSIONS:
                updates.append(_session_update(entry))
                continue
            if table not in encoders:
                encoders[table] = _TableEncoder(self, entry, mismatches)
            updates.append(encoders[table].update(entry))
        if mismatches:
            cause = f"the P4 program does not fit the entries: {'; '.join(mismatches)}"
            raise ChainfoldError(
                self._place, cause, "undo that edit, or change synthesizer/backends/p4 to match"
            )
        return updates

    def as_text(self, entries: Sequence[Entry]) -> bytes:
        """A WriteRequest in protobuf's text form, with an update on each line."""
        if len(self._lines) > _MOST_LINES:
            self._lines.clear()
        lines = [self._lines.get(entry[:2]) for entry in entries]
        new = [n for n, line in enumerate(lines) if line is None]
        for n, update in zip(new, self.updates([entries[n] for n in new]), strict=True):
            text = text_format.MessageToString(update, as_one_line=True, as_utf8=False)
            lines[n] = self._lines[entries[n][:2]] = f"updates {{ {text} }}\n"
        return "".join(filter(None, lines)).encode()


@lru_cache(4)
def _read(text: str) -> tuple[Any, dict[tuple[Any, ...], str]]:
    """A P4Info, and the lines that have been written for it. A rack writes most again for each edit."""
    return text_format.Parse(text, p4i.P4Info()), {}


def _session_update(entry: Entry) -> p4r.Update:
    key, copy, _ = entry
    update = p4r.Update(type=p4r.Update.INSERT if copy else p4r.Update.DELETE)
    session = update.entity.packet_replication_engine_entry.clone_session_entry
    session.session_id = key.match[0].value
    if copy:
        session.replicas.add(egress_port=copy.port, instance=copy.instance)
    return update


class _TableEncoder:
    """Makes the updates for one table, and notes how they do not fit it."""

    def __init__(self, schema: Schema, example: Entry, mismatches: dict[str, None]) -> None:
        self._schema = schema
        self._mismatches = mismatches
        self._name = example.key.table
        self._table = schema.table(self._name)
        self._actions: dict[str, tuple[int, dict[str, Any]]] = {}  # Each id, with the parameters.
        if not self._table:
            self._note("is missing")
            return
        self._fields = {field.name: field for field in self._table.match_fields}
        matched = {field.name for field in example.key.match}
        for name, field in self._fields.items():
            if field.match_type == p4i.MatchField.EXACT and name not in matched:
                self._note(f"has an unknown exact key {name}")

    def _look_up(self, example: ActionCall) -> tuple[int, dict[str, Any]]:
        if not (action := self._schema.action(self._table, example.action)):
            self._note(f"has no action {example.action}")
            return 0, {}
        parameters = {parameter.name: parameter for parameter in action.params}
        given = dict(example.parameters)
        for name in sorted(parameters.keys() ^ given.keys()):
            how = "without" if name in given else "with an unknown"
            self._note(f"has action {example.action} {how} parameter {name}")
        return action.preamble.id, parameters

    def _fill(self, message: p4r.Action, called: ActionCall) -> None:
        if called.action not in self._actions:
            self._actions[called.action] = self._look_up(called)
        message.action_id, parameters = self._actions[called.action]
        for name, value in called.parameters:
            if parameter := parameters.get(name):
                message.params.add(param_id=parameter.id, value=self._bytes(value, parameter))

    def _note(self, problem: str) -> None:
        self._mismatches[f"table {self._name} {problem}"] = None

    def _bytes(self, value: int, holder: Any) -> bytes:
        """The shortest big-endian string, as P4Runtime wants it."""
        if value >> holder.bitwidth:
            self._note(f"has too few bits in {holder.name}")
        return value.to_bytes((value.bit_length() + 7) // 8 or 1)

    def update(self, entry: Entry) -> p4r.Update:
        key, action, _ = entry
        update = p4r.Update(type=p4r.Update.INSERT if action else p4r.Update.DELETE)
        if not self._table:
            return update
        message = update.entity.table_entry
        message.table_id, message.priority = self._table.preamble.id, key.priority
        if key.table == LIVE:
            update.type, message.is_default_action = p4r.Update.MODIFY, True
        for name, kind, value, other in key.match:
            field = self._fields.get(name)
            if field is None or _KINDS.get(field.match_type) != kind:
                self._note(f"has no {kind} key {name}")
                continue
            match, first = message.match.add(field_id=field.id), self._bytes(value, field)
            if kind == "exact":
                match.exact.value = first
            elif kind == "ternary":
                match.ternary.value, match.ternary.mask = first, self._bytes(other, field)
            else:
                match.range.low, match.range.high = first, self._bytes(other, field)
        if isinstance(action, Buckets):
            buckets = message.action.action_profile_action_set.action_profile_actions
            for called in action.calls:
                self._fill(buckets.add(weight=1).action, called)
        elif isinstance(action, Metered):
            self._fill(message.action.action, action.call)
            meter = message.meter_config
            meter.cir = meter.pir = action.packets_per_s
            meter.cburst = meter.pburst = action.burst
        elif action:
            self._fill(message.action.action, action)
        return update
