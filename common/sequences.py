"""What two versions of a long list have in common, in about linear time."""

from bisect import bisect_left
from collections.abc import Hashable, Mapping, Sequence


def rising(numbers: Mapping[int, int]) -> dict[int, int]:
    """The largest part of `numbers`, in their order, whose values strictly rise."""
    values = list(numbers.values())
    if all(map(int.__lt__, values, values[1:])):
        return dict(numbers)
    ends: list[int] = []  # The lowest value that ends a run of each length.
    last_keys: list[int] = []
    before: dict[int, int | None] = {}
    for key, value in numbers.items():
        length = bisect_left(ends, value)
        before[key] = last_keys[length - 1] if length else None
        ends[length : length + 1], last_keys[length : length + 1] = [value], [key]
    kept = [last_keys[-1]]
    while (earlier := before[kept[-1]]) is not None:
        kept.append(earlier)
    return {key: numbers[key] for key in reversed(kept)}


def kept_items(old: Sequence[Hashable], new: Sequence[Hashable]) -> dict[int, int]:
    """For each item of `new` that stays from `old`, and stays in order, its position in `old`."""
    shorter = min(len(old), len(new))
    head = next((n for n in range(shorter) if old[n] != new[n]), shorter)
    tail = next((n for n in range(shorter - head) if old[~n] != new[~n]), shorter - head)
    places: dict[Hashable, list[int]] = {}
    for n in reversed(range(head, len(old) - tail)):
        places.setdefault(old[n], []).append(n)
    middle = {n: own.pop() for n in range(head, len(new) - tail) if (own := places.get(new[n]))}
    shift = len(old) - len(new)
    ends = {n: n + shift for n in range(len(new) - tail, len(new))}
    return {n: n for n in range(head)} | rising(middle) | ends
