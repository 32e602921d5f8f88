"""Covers a set of a small field's values with masks."""

from collections.abc import Set


def masks_of(values: Set[int], bits: int) -> list[tuple[int, int]]:
    """Pairs of a value and a mask that together hold just `values`. A bit that makes no difference
    is left out of the masks."""
    if not values:
        return []
    if len(values) == 1 << bits:
        return [(0, 0)]
    top = 1 << bits - 1
    clear = {value for value in values if value < top}
    set_ = {value - top for value in values if value >= top}
    found = masks_of(clear & set_, bits - 1)
    for half, bit in (clear, 0), (set_, top):
        if half != clear & set_:
            own = (pair for pair in masks_of(half, bits - 1) if pair not in found)
            found = found + [(value | bit, mask | top) for value, mask in own]
    return found
