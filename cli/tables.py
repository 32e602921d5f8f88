"""Lays text out in columns and paragraphs."""

from collections.abc import Iterable, Sequence


def table(heads: str, rows: Iterable[Sequence[object]]) -> list[str]:
    """Aligns the rows under the words of `heads`: text to the left, and numbers to the right."""
    if not (rows := list(rows)):
        return []
    numeric = [isinstance(value, int | float) for value in rows[0]]
    texts = [heads.split()]
    texts += [[f"{v:,.0f}" if isinstance(v, int | float) else str(v) for v in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    return [
        "  ".join(
            text.rjust(width) if right else text.ljust(width)
            for text, width, right in zip(row, widths, numeric, strict=True)
        ).rstrip()
        for row in texts
    ]


def joined(*parts: list[str]) -> list[str]:
    return [line for part in parts if part for line in ("", *part)][1:]
