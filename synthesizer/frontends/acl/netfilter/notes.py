"""Follows what rules note on a packet: its mark, and that it is not to be tracked.

No packet carries these, and none needs to. Which rules wrote a note depends only on the headers, so a
test of the note is a test of the headers. Where it depends on more, the note's value is unknown.
"""

from collections.abc import Sequence
from typing import TypeAlias

from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.frontends.acl.netfilter.rules import NoTrack, SetMark, UnknownMark
from chainfold.synthesizer.frontends.acl.netfilter.slots import Skip, Slot, Work
from chainfold.synthesizer.frontends.acl.regions import FilterRule, Region, assuming
from chainfold.synthesizer.model.conntrack import State
from chainfold.synthesizer.model.fields import Field

Value: TypeAlias = int | ChainfoldError  # An error says why the value is unknown.
UNTRACKED = 1 << State.UNTRACKED


class Note:
    """The values of one field, after the writes so far."""

    def __init__(self, field: Field, start: int, work: Work) -> None:
        self.field, self._work = field, work
        # The first region that holds a packet gives its value.
        self._values: list[tuple[Region, Value, Place]] = [(Region(), start, Place(""))]
        self._pending: list[tuple[Sequence[Slot], int]] = []

    def written(self, slots: Sequence[Slot]) -> None:
        """Notes that the last of `slots` is a write. That costs nothing until the field is read."""
        self._pending.append((slots, len(slots) - 1))

    def settle(self, region: Region, place: Place) -> list[tuple[Region, ChainfoldError | None]]:
        """Regions that do not read the field, and together hold the packets of `region`. One that
        comes with an error may hold more."""
        self._catch_up()
        found: list[tuple[Region, ChainfoldError | None]] = []
        for number, (packets, value, _) in enumerate(self._values):
            if isinstance(value, int):
                own, doubt = assuming(region, {self.field: value}), None
            else:
                own, doubt = (
                    Region(tuple(c for c in region.match if c.field is not self.field)),
                    value,
                )
            if own is None:
                continue
            others = tuple(r for r, other, _ in self._values[:number] if other != value)
            exact = Region(packets.match, packets.unless + others)
            if (both := self._work.intersect(own, exact, place)) is not None:
                found.append((both, doubt))
        return found

    def changed(self) -> list[FilterRule]:
        """Rules that permit the packets that have been written to. Raises if that is unknown."""
        self._catch_up()
        errors = [value for _, value, _ in self._values if not isinstance(value, int)]
        if errors:
            raise ChainfoldError(errors[0].place, errors[0].cause, errors[0].remedy, (*errors[1:],))
        return [FilterRule(region, 0, place) for region, _, place in reversed(self._values[:-1])]

    def _catch_up(self) -> None:
        for slots, index in self._pending:
            write = slots[index]
            packets, doubt = self._reaching(slots, index)
            if packets is None:
                continue
            does = write.does
            if isinstance(does, SetMark) and does.keep and not doubt:
                self._values[:0] = [
                    (
                        both,
                        old & does.keep ^ does.flip if isinstance(old, int) else old,
                        write.place,
                    )
                    for region, old, _ in self._values
                    if (both := self._work.intersect(packets, region, write.place)) is not None
                ]
            else:
                self._values.insert(0, (packets, doubt or _new_value(write), write.place))
        self._pending.clear()

    def _reaching(
        self, slots: Sequence[Slot], index: int
    ) -> tuple[Region | None, ChainfoldError | None]:
        """The packets that carry out a write. With an error, those that may."""
        write = slots[index]
        doubt, gone = _doubt(write, write), []
        self._work.spend(index // 16, write.place)
        for slot in slots[:index]:
            skips = isinstance(slot.does, Skip) and (slot.does.end is None or slot.does.end > index)
            leaves = skips or isinstance(slot.does, int)
            if not leaves or self._work.intersect(slot.region, write.region, write.place) is None:
                continue
            if own := _doubt(slot, write):
                doubt = doubt or own
            else:
                gone.append(slot.region)
        return self._work.intersect(write.region, Region((), tuple(gone)), write.place), doubt


def _doubt(slot: Slot, write: Slot) -> ChainfoldError | None:
    if slot.doubt or not slot.after_step:
        return slot.doubt
    what = "is tracked" if isinstance(write.does, NoTrack) else "gets this mark"
    cause = (
        f"whether a packet {what} depends on a limit or a recent list, and a later rule tests it"
    )
    return ChainfoldError(write.place, cause, "move the limit or the list to that later rule")


def _new_value(write: Slot) -> Value:
    if isinstance(write.does, UnknownMark):
        cause = f"this rule takes the mark from {write.does.source}, and a later rule tests it"
        return ChainfoldError(write.place, cause, "set the mark by each packet's own headers")
    return write.does.flip if isinstance(write.does, SetMark) else UNTRACKED
