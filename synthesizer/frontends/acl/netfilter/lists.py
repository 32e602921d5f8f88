"""Makes a first-match list of the slots from some point on.

Each RETURN skips the rest of its chain. It is resolved in the cheaper of two ways: the rules after the
jump are copied for the returning packets, or the skipped rules get those packets as an exception.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from chainfold.common.errors import Place
from chainfold.synthesizer.frontends.acl.netfilter.rules import Effect
from chainfold.synthesizer.frontends.acl.netfilter.slots import Detour, Skip, Slot, Work
from chainfold.synthesizer.frontends.acl.regions import FilterRule, Outcome, Region, check_size

COPIES_PER_EXCEPTION = 16  # About what an exception costs once its negation is written out.


@dataclass
class _Entry:
    """Rules that decide, or a RETURN of the packets in `skips` to the entry numbered `end`."""

    rules: list[FilterRule]
    place: Place
    skips: Region | None = None
    end: int = 0


class Lister:
    def __init__(self, slots: Sequence[Slot], steps: Mapping[Detour, Outcome], work: Work) -> None:
        """`steps` has the way to each step that a list comes to."""
        self._slots, self._steps, self._work = slots, steps, work

    def rules(self, start: int = 0, known: Region | None = None) -> list[FilterRule]:
        """The list from slot `start` on. If its packets are `known`, it need be right only for them."""
        entries = self._entries(start, known)
        # By where they end, the entries that a RETURN skips, up to the nearest RETURN so far. Those
        # of its siblings are left out, since they treat the returning packets as it would.
        skipped: dict[int, tuple[int, list[_Entry]]] = {}
        for index in reversed(range(len(entries))):
            entry = entries[index]
            if entry.skips is not None:
                nearest, between = skipped.get(entry.end, (entry.end, []))
                between += entries[index + 1 : nearest]
                skipped[entry.end] = index, between
                self._resolve(entry, entry.skips, between, entries)
        rules = [rule for entry in entries for rule in entry.rules]
        check_size(len(rules), self._slots[-1].place)
        return rules

    def _entries(self, start: int, known: Region | None) -> list[_Entry]:
        entries: list[_Entry] = []
        waiting: dict[int, list[_Entry]] = {}  # The RETURNs so far, by the slot where they end.
        index = start
        while index < len(self._slots):
            for entry in waiting.pop(index, ()):
                entry.end = len(entries)
            region, does, place, doubt, _ = self._slots[index]
            index += 1
            if isinstance(does, Detour) and index == does.body:
                index = does.end
            if doubt or isinstance(
                does, Effect
            ):  # A doubt that makes a difference has been raised.
                continue
            takes_all = False
            if known is not None:
                if (both := self._work.intersect(known, region, place)) is None:
                    continue
                if takes_all := both == known:
                    region = Region()
            if isinstance(does, Skip):
                assert does.end is not None
                entries.append(_Entry([], place, region))
                waiting.setdefault(does.end, []).append(entries[-1])
            else:
                outcome = self._steps[does] if isinstance(does, Detour) else does
                entries.append(_Entry([FilterRule(region, outcome, place)], place))
            if takes_all and not waiting:
                break
            if takes_all:  # Only a packet that has returned gets further.
                index = min(waiting)
        return entries

    def _resolve(
        self, entry: _Entry, packets: Region, skipped: list[_Entry], entries: list[_Entry]
    ) -> None:
        work, place = self._work, entry.place
        work.spend(len(skipped) // 8, place)
        in_the_way = [
            (other, n)
            for other in skipped
            for n, rule in enumerate(other.rules)
            if work.intersect(Region(rule.region.match), packets, place) is not None
        ]
        if not in_the_way:
            return
        copies = self._copies(entry, packets, entries, COPIES_PER_EXCEPTION * len(in_the_way))
        if copies is not None:
            entry.rules = copies
            return
        for other, n in in_the_way:
            region = other.rules[n].region
            excepted = Region(region.match, (*region.unless, packets))
            other.rules[n] = other.rules[n]._replace(region=excepted)
            work.spend(len(excepted.unless) // 64, place)

    def _copies(
        self, entry: _Entry, packets: Region, entries: list[_Entry], most: int
    ) -> list[FilterRule] | None:
        """Copies of the rules after a RETURN, narrowed to its packets. None if there are over `most`."""
        copies = []
        for index in range(entry.end, len(entries)):
            if not entries[index].rules:
                self._work.spend(1, entry.place)
            for rule in entries[index].rules:
                if (region := self._work.intersect(packets, rule.region, entry.place)) is not None:
                    copies.append(rule._replace(region=region))
                    if len(copies) > most:
                        return None
                    if region == packets:
                        return copies
        return copies
