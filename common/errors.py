"""Source positions, the one exception that reaches users, and the wording of messages."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

MOST_PROBLEMS = 100  # Reading stops at this many, so a file of the wrong kind is refused quickly.


class Place(NamedTuple):
    """A position in a user's file. Line 0 means the whole file; column 0, the whole line."""

    file: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return ":".join(str(part) for part in self if part)


class ChainfoldError(Exception):
    """Bad input or a missing prerequisite: a place if there is one, a cause and a remedy.

    `others` are further problems that were found in the same run. Each is printed on a line.
    """

    def __init__(
        self,
        place: Place | None,
        cause: str,
        remedy: str,
        others: tuple["ChainfoldError", ...] = (),
    ) -> None:
        super().__init__(place, cause, remedy, others)
        self.others = others
        self.place = place
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        prefix = f"{self.place}: " if self.place else ""
        own = printable(f"{prefix}{self.cause}; {self.remedy}")
        return "\n".join([own, *map(str, self.others)])

    def moved(self, new_place: Callable[[Place | None], Place | None]) -> "ChainfoldError":
        """The same problems, each at another place."""
        others = tuple(other.moved(new_place) for other in self.others)
        return ChainfoldError(new_place(self.place), self.cause, self.remedy, others)


class Problems:
    """Gathers a file's problems, so that one run reports them all."""

    def __init__(self) -> None:
        self._found: dict[tuple[Place | None, str], ChainfoldError] = {}

    def __bool__(self) -> bool:
        return bool(self._found)

    def add(self, error: ChainfoldError) -> None:
        """Notes each problem of `error` once. At MOST_PROBLEMS, it raises them."""
        for each in error, *error.others:
            alone = ChainfoldError(each.place, each.cause, each.remedy)
            self._found.setdefault((each.place, each.cause), alone)
        if len(self._found) >= MOST_PROBLEMS:
            self.check()

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Notes an error of the block, and goes on after the block."""
        try:
            yield
        except ChainfoldError as error:
            self.add(error)

    def check(self) -> None:
        """Raises all that have been noted, in the order in which they were found."""
        if self._found:
            first, *others = list(self._found.values())[:MOST_PROBLEMS]
            raise ChainfoldError(first.place, first.cause, first.remedy, tuple(others)) from None


def printable(text: str) -> str:
    """Escape control characters, so that a user's text cannot drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quoted(text: str) -> str:
    """Quote a user's text for a message, shortened if it is long."""
    text = " ".join(text.split())
    return f"'{text}'" if len(text) <= 60 else f"'{text[:57]}...'"


def counted(count: int, noun: str, plural: str = "") -> str:
    """Such as "1 mapping" or "2,000 mappings"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"
