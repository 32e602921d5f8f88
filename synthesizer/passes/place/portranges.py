"""Codes for port ranges, so that a rule with ranges costs one entry instead of a product.

A range table gives each port a code, and a rule matches the code under a mask. Ranges that are
nested or disjoint form a tree and share one field of the code, where a range is a prefix. Ranges
that cross go to further fields.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from chainfold.synthesizer.model.match import blocks

PORTS = 1 << 16
MAX_UNCODED = 400  # Masks that stand in for the ranges which edits have added.
MAX_TREE_RANGES = 2000  # Sorting ranges into trees is quadratic.

Range: TypeAlias = tuple[int, int]
_Prefix: TypeAlias = tuple[int, int]  # A value, and its length in bits.


class Region(NamedTuple):
    low: int
    high: int
    code: int


@dataclass(frozen=True, eq=False)
class Coding:
    default: int  # The code of the most ports, left to the table miss.
    regions: tuple[Region, ...]  # The other ports.
    matches: dict[Range, list[tuple[int, int]]]  # Each range as (value, mask) alternatives.
    uses: tuple[tuple[int, int, int], ...]  # Each range that has a code, and its number of uses.


def encode(
    wanted: Iterable[Range], bits: int, running: Iterable[tuple[int, int, int]] | None = None
) -> Coding:
    """Code the ranges `wanted`, one for each use, in `bits` bits, of which there must be at least 16.

    `running` are the `uses` of a coding that is in the switch. A new code could change all the others, so
    that coding is kept while few ranges lack one. Their rules must then match the port under masks.
    """
    uses = Counter(wanted)
    if running is not None:
        coded = Counter({(low, high): count for low, high, count in running})
        masks = (count * len([*blocks(*r, 16)]) for r, count in uses.items() if r not in coded)
        if sum(masks) <= MAX_UNCODED:
            uses = coded
    return _coding(tuple((*r, count) for r, count in uses.items()), bits)


@lru_cache(16)
def _coding(counted: tuple[tuple[int, int, int], ...], bits: int) -> Coding:
    """Equal codings are one object, by which back ends remember the rules that they have encoded."""
    uses = Counter({(low, high): count for low, high, count in counted})
    ranges = sorted(uses, key=lambda r: (r[0] - r[1], r))
    edges = _edges(ranges)
    codes = [0] * (len(edges) - 1)
    matches: dict[Range, list[tuple[int, int]]] = {}
    if (prefixes := _as_trees(ranges, bits)) is None:
        prefixes, matches = _flags_and_numbers(uses, bits)
        coarse = _edges(matches)
        codes = [bisect_right(coarse, edge) - 1 for edge in edges[:-1]]
    for (low, high), (value, mask) in prefixes.items():
        matches[low, high] = [(value, mask)]
        for index in range(bisect_left(edges, low), bisect_left(edges, high + 1)):
            codes[index] |= value
    regions = [Region(edges[i], edges[i + 1] - 1, code) for i, code in enumerate(codes)]
    sizes: Counter[int] = Counter()
    for low, high, code in regions:
        sizes[code] += high - low + 1
    default = sizes.most_common(1)[0][0]
    return Coding(default, tuple(r for r in regions if r.code != default), matches, counted)


def _edges(ranges: Iterable[Range]) -> list[int]:
    return sorted({0, PORTS, *(edge for low, high in ranges for edge in (low, high + 1))})


def _flags_and_numbers(
    uses: Counter[Range], bits: int
) -> tuple[dict[Range, tuple[int, int]], dict[Range, list[tuple[int, int]]]]:
    """Code ranges that nest too deeply or cross too often to be trees.

    The low bits number the regions, and a range is a few blocks of numbers. Each bit that is left
    over is a flag for the range that would cost the most entries that way.
    """
    flags: dict[Range, tuple[int, int]] = {}
    while True:
        edges = _edges(r for r in uses if r not in flags)
        width = (len(edges) - 2).bit_length()
        ends = {edge: number for number, edge in enumerate(edges)} | {PORTS: 1 << width}
        numbered = {
            (low, high): list(blocks(ends[low], ends[high + 1] - 1, width))
            for low, high in uses
            if (low, high) not in flags
        }
        if not numbered or width + len(flags) >= bits:
            return flags, numbered
        flag = 1 << (bits - 1 - len(flags))
        flags[max(numbered, key=lambda r: (uses[r] * (len(numbered[r]) - 1), r))] = flag, flag


def _as_trees(ranges: list[Range], bits: int) -> dict[Range, tuple[int, int]] | None:
    """One (value, mask) for each of `ranges`, which come widest first, if they fit."""
    if len(ranges) > MAX_TREE_RANGES:
        return None
    trees: list[list[Range]] = []
    for low, high in ranges:
        fitting = (
            t for t in trees if all((a <= low and high <= b) or high < a or b < low for a, b in t)
        )
        if (tree := next(fitting, None)) is None:
            trees.append(tree := [])
        tree.append((low, high))
    result, used = {}, 0
    for tree in trees:
        prefixes = _prefixes(tree)
        used += max(length for _, length in prefixes.values())
        for r, (value, length) in prefixes.items():
            result[r] = value << (used - length), ((1 << length) - 1) << (used - length)
    return result if used <= bits else None


def _prefixes(tree: list[Range]) -> dict[Range, _Prefix]:
    """Number each range among its siblings from 1, after its parent's prefix."""
    children: dict[Range | None, list[Range]] = {}
    for index, (low, high) in enumerate(tree):
        around = (r for r in reversed(tree[:index]) if r[0] <= low and high <= r[1])
        children.setdefault(next(around, None), []).append((low, high))
    prefixes: dict[Range, _Prefix] = {}
    for parent, siblings in children.items():
        value, length = prefixes[parent] if parent else (0, 0)
        width = len(siblings).bit_length()
        for number, child in enumerate(siblings, 1):
            prefixes[child] = value << width | number, length + width
    return prefixes
