"""Which of a build's rows a narrowed proof must look at, and whether the others are as they were."""

from dataclasses import replace
from typing import Any

from chainfold.controller.build.build import Build
from chainfold.controller.switch import entries
from chainfold.controller.switch.entries import Key, Rows
from chainfold.synthesizer.verify.incremental import Box, Narrowing
from chainfold.synthesizer.verify.readers.program_file import Program

_ADDRESSES = {"ipv4_src": 32, "src": 32, "ipv4_dst": 0, "dst": 0}  # With their places in a `Box`.
_MOST_LIDS = 16  # For one box, so that a list with many rules for it takes no longer.


def alike_elsewhere(narrowing: Narrowing, old: Build, new: Build) -> bool:
    lists = _rule_tables(new)
    outside: list[dict[Any, Rows]] = [{}, {}]
    for build, tables in zip((old, new), outside, strict=True):
        for key, does, _ in build.rows:
            if key[0] not in lists or not narrowing.covers(_box(key)):
                tables.setdefault(key[0], {})[key] = does
    return (
        outside[0].keys() == outside[1].keys()
        and all(entries.in_same_order(own, outside[1][table]) for table, own in outside[0].items())
        and narrowing.alike_elsewhere(Program(old.program, ""), Program(new.program, ""))
    )


def shortened(narrowing: Narrowing, build: Build) -> Build:
    """Without the rules that no frame of the narrowing can reach."""
    lists = _rule_tables(build)
    boxes = {key: _box(key) for key, _, _ in build.rows if key[0] in lists}
    # The rows that take a whole box hide those below them, which is most of a long list.
    lids: dict[Box, list[Key]] = {box: [] for box in narrowing.boxes}
    for key, box in boxes.items():
        lids.get(box, []).append(key)

    def is_reached(key: Key) -> bool:
        return any(
            box.meets(boxes[key]) and not any(hides(lid, key) for lid in own[:_MOST_LIDS])
            for box, own in lids.items()
        )

    kept = (row for row in build.rows if row[0] not in boxes or is_reached(row[0]))
    return replace(build, rows=tuple(kept))


def hides(upper: Key, lower: Key) -> bool:
    """Whether no frame with `upper`'s addresses gets as far as `lower`."""
    if upper[0] != lower[0] or upper[1] <= lower[1]:
        return False
    parts = {part[0]: part for part in lower[2]}
    return all(
        part[0] in _ADDRESSES or (part[0] in parts and _includes(part, parts[part[0]]))
        for part in upper[2]
    )


def _includes(wide: tuple[Any, ...], narrow: tuple[Any, ...]) -> bool:
    """Two tests of one field: OpenFlow's name, value and mask, or P4's with a kind after the name."""
    if wide == narrow:
        return True
    if wide[1:-2] != narrow[1:-2] or wide[1:-2] not in ((), ("ternary",)) or wide[-1] is None:
        return False
    mask = wide[-1]
    return (narrow[-1] is None or narrow[-1] & mask == mask) and bool(narrow[-2] & mask == wide[-2])


def _box(key: Key) -> Box:
    value = mask = 0
    for part in key[2]:
        if (shift := _ADDRESSES.get(part[0])) is not None:
            value |= part[-2] << shift
            mask |= (0xFFFFFFFF if part[-1] is None else part[-1]) << shift
    return Box(value, mask)


def _rule_tables(build: Build) -> set[Any]:
    return {table for table, _, kind in build.tables if kind in ("acl", "route")}
