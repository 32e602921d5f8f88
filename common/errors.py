"""Source positions, the one exception that reaches users, and the wording of messages."""

from typing import NamedTuple


class Place(NamedTuple):
    """A position in a user's file. Line 0 means the whole file; column 0, the whole line."""

    file: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return ":".join(str(part) for part in self if part)


class ChainfoldError(Exception):
    """Bad input or a missing prerequisite: a place if there is one, a cause and a remedy."""

    def __init__(self, place: Place | None, cause: str, remedy: str) -> None:
        super().__init__(place, cause, remedy)
        self.place = place
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        prefix = f"{self.place}: " if self.place else ""
        return printable(f"{prefix}{self.cause}; {self.remedy}")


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
