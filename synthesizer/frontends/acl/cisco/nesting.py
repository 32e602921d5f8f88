"""Expands object groups that name each other: each once, and within limits."""

from collections.abc import Callable, Hashable

from chainfold.common.errors import ChainfoldError, quoted
from chainfold.synthesizer.frontends.acl.regions import Choice
from chainfold.synthesizer.frontends.acl.words import Words

MAX_NESTING = 16
MAX_MEMBERS = 2_000_000  # Over all groups, counting a nested group's each time it is named.


class Nesting:
    def __init__(self) -> None:
        self._known: dict[Hashable, Choice | ChainfoldError] = {}
        self._open: list[Hashable] = []
        self._members = 0

    def expand(self, words: Words, name: str, key: Hashable, read: Callable[[], Choice]) -> Choice:
        """The members of the group `name`, which the line of `words` names. `key` tells groups apart."""
        if isinstance(known := self._known.get(key), ChainfoldError):
            raise ChainfoldError(known.place, known.cause, known.remedy)
        if known is not None:
            return known
        if key in self._open:
            raise words.error(f"object group {quoted(name)} contains itself", "remove this line")
        if len(self._open) == MAX_NESTING:
            raise words.error(f"object groups nest over {MAX_NESTING} deep", "flatten them")
        self._open.append(key)
        try:
            members = self._known[key] = read()
        except ChainfoldError as error:
            self._known[key] = error
            raise
        finally:
            self._open.pop()
        return members

    def count(self, words: Words, members: int) -> None:
        self._members += members
        if self._members > MAX_MEMBERS:
            cause = f"the object groups have over {MAX_MEMBERS:,} members, with nested ones"
            raise words.error(cause, "nest fewer large groups")
