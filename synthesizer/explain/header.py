"""Reads and writes the plan's fields in a real frame."""

from chainfold.synthesizer import fields, frames
from chainfold.synthesizer.fields import Field
from chainfold.synthesizer.match import Match
from chainfold.synthesizer.plan import Edit


class NotModelled(Exception):
    """The trace has met something whose effect only the real switch or rewriter knows."""


def value_of(frame: bytes, field: Field, entry: int = 0) -> int:
    """Bytes that the frame lacks read as 0. `entry` is the port at which it came in."""
    if field.base in ("frame", "transport"):
        data = frame
        if field.base == "transport":
            data = frames.transport(frame) if frames.is_ipv4(frame) else b""
        first, end = field.start // 8, field.start + field.bits
        size = (end + 7) // 8 - first
        number = int.from_bytes(data[first : first + size].ljust(size, b"\0"))
        return number >> -end % 8 & field.full
    match field:
        case fields.IN_PORT:
            return entry
        case fields.LENGTH:
            return len(frame)
        case fields.DEPTH:
            return _depth(frame)
        case fields.SOUND:
            return _is_sound(frame)
        case _:
            raise NotModelled(f"a test of {field.name}")


def _depth(frame: bytes) -> int:
    if not frames.is_ipv4(frame):
        return fields.NOT_IP
    if is_later_fragment(frame):
        return fields.LATER_FRAGMENT
    return fields.FIRST + len(frames.transport(frame))


def is_later_fragment(frame: bytes) -> bool:
    return bool(value_of(frame, fields.FRAGMENT) & fields.OFFSET_BITS)


def _ip_header(frame: bytes) -> bytes:
    return frame[frames.IP : frames.header_end(frame)]


def _is_sound(frame: bytes) -> bool:
    fits = value_of(frame, fields.TOTAL_LENGTH) == len(frame) - frames.IP
    return frames.is_ipv4(frame) and fits and frames.folded_sum(_ip_header(frame)) == 0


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
    total = frames.number(frame, 24, 2) - int.from_bytes(_ip_header(frame))
    return frame[:24] + (total % 0xFFFF).to_bytes(2) + frame[26:]


def edited(frame: bytes, edit: Edit) -> bytes | None:
    """None if the TTL ends. A traced packet has no IP options for a gateway to fill in."""
    if edit.ttl:
        if (ttl := value_of(frame, fields.TTL)) <= edit.ttl:
            return None
        frame = with_value(frame, fields.TTL, ttl - edit.ttl)
    for field, value in edit.values:
        frame = with_value(frame, field, value)
    return frame
