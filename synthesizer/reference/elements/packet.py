"""A frame with its annotations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias


@dataclass(frozen=True)
class Packet:
    frame: bytes
    origin: tuple[str, bool]  # Its entry port, and whether it has been a reply.
    start: int = 0
    destination: int = 0
    for_group: bool = False
    readdressed: bool = False  # The chain has set the destination MAC, to reach the next function.
    paints: tuple[tuple[int, int], ...] = ()
    tci: int = 0
    fault: int = 0  # The offset of a malformed option.
    gathered: tuple["Packet", ...] = ()  # The later fragments that a firewall holds behind it.
    is_answer: bool = False  # A filter has made it, in place of a packet that it rejected.

    def colour(self, byte: int) -> int:
        return dict(self.paints).get(byte, 0)

    def painted(self, byte: int, colour: int) -> Self:
        return replace(self, paints=tuple((dict(self.paints) | {byte: colour}).items()))

    def with_bytes(self, at: int, data: bytes) -> Self:
        return replace(self, frame=self.frame[:at] + data + self.frame[at + len(data) :])

    def child(self, frame: bytes) -> "Packet":
        return Packet(frame, self.origin, readdressed=True)


Result: TypeAlias = tuple[int | None, Packet]  # An output, or None for a drop.
Choose: TypeAlias = Callable[[Sequence[int], int | None], int]  # See `Interpreter`.
