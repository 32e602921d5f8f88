"""Which of a build's entries a narrowed proof must look at, and whether the others are as they were."""

from dataclasses import replace
from typing import Any

from chainfold.controller.build.build import Build
from chainfold.controller.switch.updates import in_same_order
from chainfold.synthesizer.backends.entries import Entries, Key
from chainfold.synthesizer.verify.incremental import AddedDrops, Box
from chainfold.synthesizer.verify.readers.program_file import ParsedProgram

_ADDRESSES = {"ipv4_src": 32, "src": 32, "ipv4_dst": 0, "dst": 0}  # With their places in a `Box`.
_MOST_COVERING = 16  # Entries tried for each box, which bounds the time for a long list.


def alike_elsewhere(narrowing: AddedDrops, old: Build, new: Build) -> bool:
    """Whether the builds treat alike all the frames that a narrowed proof leaves out."""
    lists = _rule_tables(new)
    outside: list[dict[Any, Entries]] = [{}, {}]
    for build, tables in zip((old, new), outside, strict=True):
        for key, instructions, _ in build.entries:
            if key.table not in lists or not narrowing.covers(_box(key)):
                tables.setdefault(key.table, {})[key] = instructions
    return (
        outside[0].keys() == outside[1].keys()
        and all(in_same_order(own, outside[1][table]) for table, own in outside[0].items())
        and narrowing.alike_elsewhere(
            ParsedProgram(old.program, ""), ParsedProgram(new.program, "")
        )
    )


def shortened(narrowing: AddedDrops, build: Build) -> Build:
    """The build without the rules that no frame of the narrowing can reach."""
    lists = _rule_tables(build)
    boxes = {key: _box(key) for key, _, _ in build.entries if key.table in lists}
    # The entries that cover a whole box hide those below them, which is most of a long list.
    covering: dict[Box, list[Key]] = {box: [] for box in narrowing.boxes}
    for key, box in boxes.items():
        covering.get(box, []).append(key)

    def is_reached(key: Key) -> bool:
        return any(
            box.meets(boxes[key]) and not any(hides(upper, key) for upper in own[:_MOST_COVERING])
            for box, own in covering.items()
        )

    kept = (entry for entry in build.entries if entry.key not in boxes or is_reached(entry.key))
    return replace(build, entries=tuple(kept))


def hides(upper: Key, lower: Key) -> bool:
    """Whether no frame with `upper`'s addresses gets as far as `lower`."""
    if upper.table != lower.table or upper.priority <= lower.priority:
        return False
    parts = {part.name: part for part in lower.match}
    return all(
        part.name in _ADDRESSES or (part.name in parts and _includes(part, parts[part.name]))
        for part in upper.match
    )


def _includes(wide: tuple[Any, ...], narrow: tuple[Any, ...]) -> bool:
    """Whether `wide` passes all that `narrow` passes. Both are an `Oxm`, or both a P4 `FieldMatch`."""
    if wide == narrow:
        return True
    if wide[1:-2] != narrow[1:-2] or wide[1:-2] not in ((), ("ternary",)) or wide[-1] is None:
        return False
    mask = wide[-1]
    return (narrow[-1] is None or narrow[-1] & mask == mask) and bool(narrow[-2] & mask == wide[-2])


def _box(key: Key) -> Box:
    value = mask = 0
    for part in key.match:
        if (shift := _ADDRESSES.get(part.name)) is not None:
            value |= part[-2] << shift
            mask |= (0xFFFFFFFF if part[-1] is None else part[-1]) << shift
    return Box(value, mask)


def _rule_tables(build: Build) -> set[Any]:
    return {table for table, _, kind in build.tables if kind in ("acl", "route")}
