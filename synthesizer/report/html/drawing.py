"""Lays out rows of labelled boxes, and the wires between them, for picture.svg.j2 to draw."""

from collections.abc import Sequence
from typing import NamedTuple

from chainfold.common.errors import printable

_CHARACTER, _LINE = 7.3, 16  # In pixels, for the page's 12-pixel monospace font.
_PADDING, _ACROSS, _DOWN, _MARGIN = 10, 22, 40, 6
_LONGEST = 44  # Characters in a line.
_NARROWEST = 340


class Box(NamedTuple):
    key: str
    style: str  # Its CSS class.
    lines: Sequence[str]  # The first is its title.


class Wire(NamedTuple):
    source: str
    target: str
    both_ways: bool = False


class PlacedBox(NamedTuple):
    style: str
    left: int
    top: int
    width: int
    height: int
    lines: list[tuple[int, int, str]]  # Each with its x and y.

    @property
    def middle(self) -> int:
        return self.left + self.width // 2


class Picture(NamedTuple):
    width: int
    height: int
    boxes: list[PlacedBox]
    wires: list[tuple[str, bool]]  # Each one's SVG path, and whether it has a tip at both ends.


def shortened(text: str, longest: int) -> str:
    if len(text) <= longest:
        return text
    return f"{text[: longest // 2]}…{text[-((longest - 1) // 2) :]}"


def lay_out(rows: Sequence[Sequence[Box]], wires: Sequence[Wire]) -> Picture:
    """A wire joins boxes in the same row or in neighbouring ones."""
    widths = [sum(_width(box) + _ACROSS for box in row) - _ACROSS for row in rows]
    width, top = max([_NARROWEST, *widths]) + 2 * _MARGIN, _MARGIN
    placed: dict[str, PlacedBox] = {}
    for row, row_width in zip(rows, widths, strict=True):
        left = (width - row_width) // 2
        for box in row:
            lines = [
                (left + _PADDING, top + n * _LINE + 2, t) for n, t in enumerate(_lines(box), 1)
            ]
            height = len(lines) * _LINE + _PADDING + 2
            placed[box.key] = PlacedBox(box.style, left, top, _width(box), height, lines)
            left += _width(box) + _ACROSS
        top += max(placed[box.key].height for box in row) + _DOWN
    paths = [(_path(placed[wire.source], placed[wire.target]), wire.both_ways) for wire in wires]
    return Picture(width, top - _MARGIN, list(placed.values()), paths)


def _lines(box: Box) -> list[str]:
    return [shortened(printable(line), _LONGEST) for line in box.lines]


def _width(box: Box) -> int:
    return round(max(map(len, _lines(box))) * _CHARACTER) + 2 * _PADDING


def _path(source: PlacedBox, target: PlacedBox) -> str:
    def end(own: PlacedBox, other: PlacedBox) -> tuple[int, int, int]:
        """Where the wire meets `own`, on the side toward `other`, and where it heads from there."""
        lean = max(-own.width // 3, min(own.width // 3, (other.middle - own.middle) // 2))
        if other.top < own.top:
            return own.middle + lean, own.top, own.top - _DOWN * 2 // 3
        bottom = own.top + own.height
        return own.middle + lean, bottom, bottom + _DOWN * 2 // 3

    (x1, y1, bend1), (x2, y2, bend2) = end(source, target), end(target, source)
    if source == target:
        x1, x2 = source.left + _PADDING, source.left + 4 * _PADDING
    return f"M{x1} {y1}C{x1} {bend1} {x2} {bend2} {x2} {y2}"
