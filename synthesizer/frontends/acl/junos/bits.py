"""Expressions over flags, as in `tcp-flags "(syn & !ack) | rst"`.

    either = both, { ( "|" | "," ), both }
    both   = one, { ( "&" | "+" ), one }
    one    = "!", one | "(", either, ")" | name | number

Each is worked out as the set of a byte's values for which it holds.
"""

import re
from collections.abc import Mapping

from chainfold.common.errors import Place, quoted
from chainfold.synthesizer.frontends.acl.words import Words

MAX_TOKENS = 200

_BYTES = frozenset(range(256))


def values_of(text: str, flags: Mapping[str, int], place: Place) -> frozenset[int]:
    tokens = re.findall(r"[\w-]+|\S", text)
    words = Words(tokens, place)
    if len(tokens) > MAX_TOKENS:
        raise words.error(f"the flags have over {MAX_TOKENS} words and signs", "shorten them")

    def either() -> frozenset[int]:
        found = both()
        while words.accept("|", ","):
            found |= both()
        return found

    def both() -> frozenset[int]:
        found = one()
        while words.accept("&", "+"):
            found &= one()
        return found

    def one() -> frozenset[int]:
        if words.accept("!"):
            return _BYTES - one()
        if words.accept("("):
            found = either()
            if not words.accept(")"):
                raise words.error(f"{quoted(text)} lacks a ')'", "add it")
            return found
        bit = words.number("a flag", 255, flags)
        if bit not in flags.values():
            raise words.error(f"{bit:#x} is not one flag", "join the flags' names with & or |")
        return frozenset(value for value in _BYTES if value & bit)

    found = either()
    words.finish()
    return found
