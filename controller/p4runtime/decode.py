"""Asks for a switch's entries, and turns what it answers back into named ones."""

from collections.abc import Iterable
from typing import Any

import grpc
from finsy.proto import p4r

from chainfold.controller.switch.driver import Reading, Refused
from chainfold.synthesizer.backends.entries import Instructions, Key
from chainfold.synthesizer.backends.p4.entries import (
    SESSIONS,
    ActionCall,
    Buckets,
    Copy,
    FieldMatch,
    Metered,
    call,
    exact_key,
    key_of,
)
from chainfold.synthesizer.backends.p4.p4info import Schema

_FULL = grpc.StatusCode.RESOURCE_EXHAUSTED.value[0]
_FOREIGN = call("(unknown)")  # What the controller never writes, so that an audit replaces it.


class Decoder:
    def __init__(self, schema: Schema, tables: Iterable[str]) -> None:
        info = schema.info
        self.requests = {name: _request(schema, name) for name in tables}
        self._names = {wanted.table_entry.table_id: name for name, wanted in self.requests.items()}
        self._fields = {(t.preamble.id, f.id): f for t in info.tables for f in t.match_fields}
        self._actions = {a.preamble.id: a for a in info.actions}
        self._decoded: dict[bytes, tuple[Key, Instructions]] = {}  # The last reading, by bytes.

    def readings(self, entities: Iterable[p4r.Entity]) -> dict[Key, Reading]:
        found, decoded = {}, {}
        for entity in entities:
            if not entity.HasField("table_entry"):
                session = entity.packet_replication_engine_entry.clone_session_entry
                found[exact_key(SESSIONS, session=session.session_id)] = Reading(_copy(session), 0)
                continue
            entry = entity.table_entry
            packets = entry.counter_data.packet_count
            entry.ClearField("counter_data")
            data = entry.SerializeToString()
            decoded[data] = self._decoded.get(data) or (self.key(entry), self._instructions(entry))
            found[decoded[data][0]] = Reading(decoded[data][1], packets)
        self._decoded = decoded
        return found

    def key(self, entry: p4r.TableEntry) -> Key:
        """The key's table is empty if the driver does not read that table."""
        fields = []
        for match in entry.match:
            kind: Any = match.WhichOneof("field_match_type")
            if kind == "range":
                ends = match.range.low, match.range.high
            else:
                ends = match.exact.value or match.ternary.value, match.ternary.mask
            field = self._fields[entry.table_id, match.field_id]
            first, second = map(int.from_bytes, ends)
            # BMv2 spells out a range that takes any value, if the field is not of whole bytes.
            if kind != "range" or (first, second) != (0, (1 << field.bitwidth) - 1):
                fields.append(FieldMatch(field.name, kind, first, second))
        return key_of(self._names.get(entry.table_id, ""), entry.priority, fields)

    def _instructions(self, entry: p4r.TableEntry) -> Instructions:
        if buckets := entry.action.action_profile_action_set.action_profile_actions:
            calls = (self._call(bucket.action) for bucket in buckets for _ in range(bucket.weight))
            return Buckets(tuple(calls))
        called = self._call(entry.action.action)
        if entry.HasField("meter_config"):
            return Metered(called, entry.meter_config.cir, entry.meter_config.cburst)
        return called

    def _call(self, message: p4r.Action) -> ActionCall:
        if not (action := self._actions.get(message.action_id)):
            return _FOREIGN
        names = {parameter.id: parameter.name for parameter in action.params}
        given = {names[p.param_id]: int.from_bytes(p.value) for p in message.params}
        return call(action.preamble.name.rpartition(".")[2], **given)


def refusal(key: Key, error: p4r.Error) -> Refused:
    is_full = error.canonical_code == _FULL or "full" in error.message.lower()
    return Refused(key, error.message, is_full)


def _request(schema: Schema, name: str) -> p4r.Entity:
    """For all of a table's entries, with their counters and any meters."""
    wanted = p4r.Entity()
    if name == SESSIONS:
        wanted.packet_replication_engine_entry.clone_session_entry.SetInParent()
        return wanted
    number = wanted.table_entry.table_id = schema.table(name).preamble.id
    wanted.table_entry.counter_data.SetInParent()
    if any(meter.direct_table_id == number for meter in schema.info.direct_meters):
        wanted.table_entry.meter_config.SetInParent()
    return wanted


def _copy(session: p4r.CloneSessionEntry) -> Instructions:
    if len(session.replicas) != 1 or session.packet_length_bytes:
        return _FOREIGN
    [replica] = session.replicas
    return Copy(replica.egress_port or int.from_bytes(replica.port), replica.instance)
