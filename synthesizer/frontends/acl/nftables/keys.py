"""What a rule can read from a packet, such as `ip saddr` or `ct state`. nft calls these keys in a set."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.frontends.acl.regions import (
    HAS_HEADER,
    LATER,
    Choice,
    Interval,
    test,
    within,
)
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.fields import Field
from chainfold.synthesizer.model.match import Condition, Match, blocks, masked

Kind = Literal["number", "flags", "address", "mac", "interface"]


@dataclass(frozen=True)
class Key:
    name: str
    bits: int = 32
    kind: Kind = "number"
    names: Mapping[str, int] = field(default_factory=dict)
    needs: Match | None = ()  # What a packet must be to have it. None if no packet has.
    mask: int = -1  # From `&`.
    # Its value is either made of fields, each with the place of its lowest bit in the value...
    parts: Sequence[tuple[Field, int]] = ()
    # ...or it is one of a few, and `select` tests for some of those.
    domain: Sequence[int] = ()
    select: Callable[[list[int]], Choice] = lambda values: [()] * len(values)
    interface: str | None = None  # Its name, for that kind.
    compared: dict[str, Place] = field(default_factory=dict)  # Gets the names that it meets.
    doubt: ChainfoldError | None = None  # Why it cannot be read.

    @property
    def full(self) -> int:
        return (1 << self.bits) - 1

    def among(self, spans: Sequence[Interval]) -> Choice:
        """The test that its value lies in one of `spans`."""
        if self.domain:
            values = [v for v in self.domain if any(a <= v & self.mask <= b for a, b in spans)]
            return self.select(values) if values else []
        if len(self.parts) == 1 and self.mask & self.full == self.full:
            own, shift = self.parts[0]
            if shift <= 0 and self.bits - shift == own.bits:
                return within(own, [(a << -shift, (b + 1 << -shift) - 1) for a, b in spans])
        pairs = (block for span in spans for block in blocks(*span, self.bits))
        return [self._match(v, m & self.mask) for v, m in pairs if not v & ~self.mask]

    def _match(self, value: int, mask: int) -> Match:
        found: list[Condition] = []
        for own, shift in self.parts:
            own_value, own_mask = (_shifted(n, shift) & own.full for n in (value, mask))
            # A switch cannot read the offset, but it does know a later fragment.
            if own is fields.FRAGMENT and own_value & fields.OFFSET_BITS:
                found.append(LATER)
            elif own is fields.FRAGMENT and own_mask & fields.OFFSET_BITS == fields.OFFSET_BITS:
                found.append(HAS_HEADER)
                own_mask &= fields.MORE_FRAGMENTS
            if own_mask:
                found += test(masked(own, own_value, own_mask))
        return tuple(found)


def _shifted(number: int, shift: int) -> int:
    return number >> shift if shift >= 0 else number << -shift


def parts_at(base: Literal["frame", "transport"], start: int, bits: int) -> list[tuple[Field, int]]:
    """The fields that hold these bits of a header."""
    end = start + bits
    around = fields.fields_at(base, start // 8, (end + 7) // 8 - start // 8)
    return [
        (f, end - f.start - f.bits) for f in around if f.start < end and start < f.start + f.bits
    ]
