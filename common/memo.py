"""Keeps answers about single rules from one compile to the next. A rack compiles a list for each edit."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_MOST_ANSWERS = 1 << 15  # To one question.


@lru_cache(128)
def _answers(question: Hashable) -> dict[Any, Any]:
    return {}


def remembered(question: Hashable, work: Callable[[K], V]) -> Callable[[K], V]:
    """`work`, which must give the same answers wherever it is used with the same `question`."""
    known: dict[K, V] = _answers(question)
    if len(known) >= _MOST_ANSWERS:
        known.clear()

    def answer(key: K) -> V:
        if (found := known.get(key, known)) is not known:
            return found  # type: ignore[return-value]
        result = work(key)
        if len(known) < _MOST_ANSWERS:
            known[key] = result
        return result

    return answer
