"""A step of a trace, and a frame on its way between a switch and a rewriter."""

from typing import NamedTuple

from chainfold.common.errors import Place


class Step(NamedTuple):
    where: str  # An element, a table, or the rewriter.
    does: str
    rule: Place | None = None  # The rule that decided.
    element: Place | None = None
    minor: bool = False  # The step neither decides nor changes anything.


class Sent(NamedTuple):
    """A frame that a switch sends, apart from the tags that it has pushed."""

    port: int
    frame: bytes
    vid: int = 0
    label: int | None = None
