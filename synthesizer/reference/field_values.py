"""Reads fields from a real frame."""

from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.fields import Field
from chainfold.synthesizer.reference import frames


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
        case fields.IP_VALID:
            return _is_valid_ip(frame)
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


def ip_header(frame: bytes) -> bytes:
    return frame[frames.IP : frames.header_end(frame)]


def _is_valid_ip(frame: bytes) -> bool:
    fits = value_of(frame, fields.TOTAL_LENGTH) == len(frame) - frames.IP
    return frames.is_ipv4(frame) and fits and frames.folded_sum(ip_header(frame)) == 0
