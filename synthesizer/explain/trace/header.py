"""Reads and writes the plan's fields in a real frame."""

from chainfold.synthesizer.ir.plan import Edit
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.fields import Field
from chainfold.synthesizer.model.match import Match
from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.field_values import NotModelled, ip_header, value_of


def matches(frame: bytes, match: Match, entry: int) -> bool:
    return all(c.holds(value_of(frame, c.field, entry)) for c in match)


def with_value(frame: bytes, field: Field, value: int) -> bytes:
    """`frame` with one field set, and its checksums still right."""
    if field in fields.TUPLE and (flow := frames.flow_of(frame)):
        return frames.translate(frame, flow._replace(**{field.name: value}))
    if field.base != "frame":
        raise NotModelled(f"a write of {field.name}")
    shift = 8 * len(frame) - field.start - field.bits
    frame = (int.from_bytes(frame) & ~(field.full << shift) | value << shift).to_bytes(len(frame))
    if field.start < 8 * frames.IP:
        return frame
    total = frames.number(frame, 24, 2) - int.from_bytes(ip_header(frame))
    return frame[:24] + (total % 0xFFFF).to_bytes(2) + frame[26:]


def edited(frame: bytes, edit: Edit) -> bytes | None:
    """`frame` after `edit`, or None if its TTL ends. A traced packet has no IP options to fill in."""
    if edit.ttl:
        if (ttl := value_of(frame, fields.TTL)) <= edit.ttl:
            return None
        frame = with_value(frame, fields.TTL, ttl - edit.ttl)
    for field, value in edit.values:
        frame = with_value(frame, field, value)
    return frame
