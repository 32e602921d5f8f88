"""Draws rows of labelled boxes, and the wires between them, as SVG."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from chainfold.common.errors import printable

_CHARACTER, _LINE = 7.3, 16  # In pixels, for the page's 12-pixel monospace font.
_PADDING, _ACROSS, _DOWN, _MARGIN = 10, 22, 40, 6
_LONGEST = 44  # Characters in a line.
_NARROWEST = 460


class Box(NamedTuple):
    key: str
    style: str  # Its CSS class.
    lines: Sequence[str]  # The first is its title.


class Wire(NamedTuple):
    source: str
    target: str
    both_ways: bool = False


class _Frame(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    row: int

    @property
    def middle(self) -> int:
        return self.left + self.width // 2


def text(words: object, longest: int = 600) -> str:
    """A user's words, shortened in the middle if need be, and safe in HTML or SVG."""
    whole = str(words)
    if len(whole) > longest:
        whole = f"{whole[: longest // 2]}…{whole[-((longest - 1) // 2) :]}"
    return escape(printable(whole))


def draw(name: str, rows: Sequence[Sequence[Box]], wires: Sequence[Wire]) -> str:
    """A wire joins boxes in the same row or in neighbouring ones. `name` is unique in the page."""
    sizes = [[_size(box) for box in row] for row in rows]
    widths = [sum(width + _ACROSS for width, _ in row) - _ACROSS for row in sizes]
    width, top = max([_NARROWEST, *widths]) + 2 * _MARGIN, _MARGIN
    frames: dict[str, _Frame] = {}
    for number, row in enumerate(rows):
        left = (width - widths[number]) // 2
        for box, size in zip(row, sizes[number], strict=True):
            frames[box.key] = _Frame(left, top, *size, number)
            left += size[0] + _ACROSS
        top += max(height for _, height in sizes[number]) + _DOWN
    parts = [
        f'<svg viewBox="0 0 {width} {top - _MARGIN}" width="{width}" role="img" aria-label="The chain {name}">',
        f'<marker id="{name}-tip" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6"'
        ' orient="auto-start-reverse"><path d="M0 0L8 4L0 8z" class="tip"/></marker>',
    ]
    for source, target, both_ways in wires:
        ends = ("start", "end") if both_ways else ("end",)
        tips = "".join(f' marker-{end}="url(#{name}-tip)"' for end in ends)
        parts.append(f'<path class="wire" d="{_path(frames[source], frames[target])}"{tips}/>')
    parts += [_box(box, frames[box.key]) for row in rows for box in row]
    return "\n".join([*parts, "</svg>"])


def _size(box: Box) -> tuple[int, int]:
    characters = min(max(len(printable(line[:_LONGEST])) for line in box.lines), _LONGEST)
    return round(characters * _CHARACTER) + 2 * _PADDING, len(box.lines) * _LINE + _PADDING + 2


def _path(source: _Frame, target: _Frame) -> str:
    def end(own: _Frame, other: _Frame) -> tuple[int, int, int]:
        """Where the wire meets `own`, on the side toward `other`, and where it heads from there."""
        lean = max(-own.width // 3, min(own.width // 3, (other.middle - own.middle) // 2))
        if other.row < own.row:
            return own.middle + lean, own.top, own.top - _DOWN * 2 // 3
        bottom = own.top + own.height
        return own.middle + lean, bottom, bottom + _DOWN * 2 // 3

    (x1, y1, bend1), (x2, y2, bend2) = end(source, target), end(target, source)
    if source == target:
        x1, x2 = source.left + _PADDING, source.left + 4 * _PADDING
    return f"M{x1} {y1}C{x1} {bend1} {x2} {bend2} {x2} {y2}"


def _box(box: Box, at: _Frame) -> str:
    lines = "".join(
        f'<text x="{at.left + _PADDING}" y="{at.top + (n + 1) * _LINE + 2}">'
        f"{text(printable(line), _LONGEST)}</text>"
        for n, line in enumerate(box.lines)
    )
    shape = f'<rect x="{at.left}" y="{at.top}" width="{at.width}" height="{at.height}" rx="7"/>'
    return f'<g class="{box.style}">{shape}{lines}</g>'
