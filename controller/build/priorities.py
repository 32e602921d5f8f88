"""Gives the entries of long lists priorities that an edit leaves alone.

A compile numbers a list's priorities with no gaps, so a new rule would move every entry above it. Here each
entry gets one of its own, with gaps between, and keeps the one that it has in the running build. The
order is unchanged, and the build is proved afterwards.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from chainfold.common.sequences import kept_items
from chainfold.controller.build.build import Build
from chainfold.synthesizer.backends.entries import Entry, Key
from chainfold.synthesizer.backends.openflow.flows import MAX_PRIORITY

_DEFAULTS = 1  # The priority of a list's default. A table's miss has 0.
_FEWEST = 100  # Entries. A shorter table is quickly written again.
_WIDEST_STEP = 64


def with_steady_priorities(build: Build, running: Build | None) -> Build:
    entries = list(build.entries)
    for table, _, kind in build.tables:
        own = _positions(entries, table) if kind in ("acl", "route") else []
        if not _FEWEST <= len(own) < MAX_PRIORITY - _DEFAULTS:
            continue
        old = (
            [running.entries[n].key for n in _positions(running.entries, table)] if running else []
        )
        if any(lower.priority >= upper.priority for upper, lower in pairwise(old)):
            old = []
        kept = kept_items([key.match for key in old], [entries[n].key.match for n in own])
        priorities = filled([old[kept[n]].priority if n in kept else 0 for n in range(len(own))])
        for n, priority in zip(own, priorities, strict=True):
            key, instructions, note = entries[n]
            entries[n] = Entry(Key(table, priority, key.match), instructions, note)
    return replace(build, entries=tuple(entries))


def _positions(entries: Sequence[Entry], table: Any) -> list[int]:
    """Those of the table's rules. A table's lists come one after another, each from the top down."""
    return [n for n, (key, _, _) in enumerate(entries) if key[0] == table and key[1] > _DEFAULTS]


def filled(falling: Sequence[int]) -> list[int]:
    """Strictly falling priorities, with one in place of each 0. Neighbours move only if they must."""
    found = [MAX_PRIORITY + 1, *falling, _DEFAULTS]
    for first in range(len(found)):
        if found[first]:
            continue
        above, below, reach = first - 1, first, 0
        while True:
            while not found[below]:
                below += 1
            gap = (found[above] - found[below]) // (below - above)
            # Once some have to move, enough move to leave room for the next edit.
            if gap > (2 if reach else 0) or (above, below) == (0, len(found) - 1):
                break
            reach = 2 * reach or 1
            above, below = max(0, above - reach), min(len(found) - 1, below + reach)
        count = below - above
        # A rule is most often added right above the last one, so the top keeps the spare room.
        step = min(gap, _WIDEST_STEP)
        if above == 0 and count == 2:
            step = min(step, 4)
        lowest = found[below] + (step if below == len(found) - 1 and gap > step else 0)
        found[above + 1 : below] = [lowest + step * n for n in range(count - 1, 0, -1)]
    return found[1:-1]
