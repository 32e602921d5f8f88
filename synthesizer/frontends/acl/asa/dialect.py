"""Tells an ASA's text from a router's. Their masks are opposites, and only an ASA keeps state."""

import re

from chainfold.common.errors import ChainfoldError, Place

_START = r"(?im)^[ \t]*+(?:[\w./()-]{1,100}+#[ \t]*+)?"  # A line may start with a prompt.
_ASA = (
    r"(?:PIX|ASA|FWSM) Version [0-9]|nameif \S|security-level [0-9]|clear configure access-list"
    r"|access-group \S++ (?:(?:in|out) interface \S|global\b)|access-list [^\s;]++; [0-9]++ elem"
    r"|access-list \S++ (?:line [0-9]|(?:extended|standard|advanced) (?:permit|deny|trust))"
    r"|access-list [a-z_]\S*+ (?:permit|deny) "
)
_IOS = r"ip(?:v4)? access-(?:list|group) |(?:standard |extended )?ip access list "


def is_asa(text: str, place: Place) -> bool:
    if (asa := _first(_ASA, text, place)) is None:
        return False
    if ios := _first(_IOS, text, place):
        cause = f"this is ASA syntax, but line {ios.line} is IOS's, whose masks mean the opposite"
        raise ChainfoldError(asa, cause, "set 'format' to asa or cisco")
    return True


def _first(signs: str, text: str, place: Place) -> Place | None:
    spaced = signs.replace(" ", r"[ \t]++")
    if not (found := re.search(f"{_START}(?:{spaced})", text)):
        return None
    return Place(place.file, (place.line or 1) + text.count("\n", 0, found.start()))
