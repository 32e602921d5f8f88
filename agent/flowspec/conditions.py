"""Turns the conditions of a FlowSpec rule, as BIRD prints them, into plain lists of alternatives.

Each function raises ValueError for any text that it does not know. `&&` binds tighter than `||`, and a
comma is short for `||` (RFC 8955, section 4.2.1).
"""

import re
from collections.abc import Callable, Iterator
from typing import TypeAlias

Pair: TypeAlias = tuple[int, int]

_MOST_ALTERNATIVES = 256
_FRAGMENT_BITS = {"dont_fragment": 1, "is_fragment": 2, "first_fragment": 4, "last_fragment": 8}


def _alternatives(
    text: str,
    anything: Pair,
    term: Callable[[str], list[Pair]],
    both: Callable[[Pair, Pair], Pair | None],
) -> list[Pair]:
    found: set[Pair] = set()
    for conjunction in re.split(r"\|\||,", text):
        own = {anything}
        for words in conjunction.split("&&"):
            others = term(words.strip())
            own = {pair for one in own for other in others if (pair := both(one, other))}
            if len(own) > _MOST_ALTERNATIVES:
                raise ValueError(text)
        found |= own
    return sorted(found)


def ranges(text: str, largest: int) -> list[Pair]:
    """The numbers from 0 to `largest` that pass, as the ends of ranges."""

    def term(words: str) -> list[Pair]:
        if between := re.fullmatch(r"(\d+)\.\.(\d+)", words, re.ASCII):
            return [(int(between[1]), int(between[2]))]
        if not (test := re.fullmatch(r"(?:(true|false|!=|[<>]=?) )?(\d+)", words, re.ASCII)):
            raise ValueError(words)
        value = int(test[2])
        below, above = (0, value - 1), (value + 1, largest)
        return {
            None: [(value, value)],
            "!=": [below, above],
            "<": [below],
            ">": [above],
            "<=": [(0, value)],
            ">=": [(value, largest)],
            "true": [(0, largest)],
            "false": [],
        }[test[1]]

    def both(one: Pair, other: Pair) -> Pair | None:
        low, high = max(one[0], other[0]), min(one[1], other[1])
        return (low, high) if low <= high else None

    return _alternatives(text, (0, largest), term, both)


def _bits(mask: int) -> Iterator[int]:
    return (1 << n for n in range(mask.bit_length()) if mask >> n & 1)


def bit_tests(text: str, known_bits: int) -> list[Pair]:
    """The bit patterns that pass, as values and masks."""

    def term(words: str) -> list[Pair]:
        plain = words.lstrip("!")
        is_negated = (len(words) - len(plain)) % 2  # BIRD prints "!!" for "any of".
        if plain in _FRAGMENT_BITS:
            value = mask = _FRAGMENT_BITS[plain]
        elif test := re.fullmatch("0x([0-9a-f]+)/0x([0-9a-f]+)", plain):
            value, mask = int(test[1], 16), int(test[2], 16)
        else:
            raise ValueError(words)
        if mask & ~known_bits or value & ~mask:
            raise ValueError(words)
        return [(~value & bit, bit) for bit in _bits(mask)] if is_negated else [(value, mask)]

    def both(one: Pair, other: Pair) -> Pair | None:
        if (one[0] ^ other[0]) & one[1] & other[1]:
            return None
        return one[0] | other[0], one[1] | other[1]

    return _alternatives(text, (0, 0), term, both)
