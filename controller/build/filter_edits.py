"""Finds the lines in which two chains differ, if they differ only in the rules of long filters."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import lru_cache, reduce
from typing import Any, NamedTuple

from chainfold.common.errors import Place
from chainfold.common.sequences import kept_items
from chainfold.common.source_quote import Sources, line_of
from chainfold.synthesizer.model.chain import NO_LINE, Branch, Case, Chain
from chainfold.synthesizer.model.expressions import All, Compare, Expression
from chainfold.synthesizer.model.expressions import Any as Either

_MOST_EDITED = 256  # Rules.
_MOST_QUOTED = 10
_ENDS = {"ip": 20, "transport": 24}  # A `Box` is a number of these 20 and 4 bytes.

Box = tuple[int, int]  # A value and a mask.


class FilterEdit(NamedTuple):
    element: str
    removed: list[Case]
    added: list[Case]


def filter_edits(old: Chain, new: Chain) -> list[FilterEdit]:
    """Empty if anything else differs, but for the places of lines, or if many rules do."""
    if not new.long_filters or old.elements.keys() != new.elements.keys():
        return []
    if _bare(replace(old, elements={}, hosts={})) != _bare(replace(new, elements={}, hosts={})):
        return []
    edits = []
    for name, after in new.elements.items():
        before = old.elements[name]
        one, other = before.behaviour, after.behaviour
        if isinstance(one, Branch) and isinstance(other, Branch):
            kept = kept_items([c[:2] for c in one.cases], [c[:2] for c in other.cases])
            staying = set(kept.values())
            removed = [case for n, case in enumerate(one.cases) if n not in staying]
            added = [case for n, case in enumerate(other.cases) if n not in kept]
            if removed or added:
                edits.append(FilterEdit(name, removed, added))
            before = replace(before, behaviour=replace(one, cases=()))
            after = replace(after, behaviour=replace(other, cases=()))
        if _bare(before) != _bare(after):
            return []
    return edits if sum(len(e.removed) + len(e.added) for e in edits) <= _MOST_EDITED else []


def only_add_drops(edits: Sequence[FilterEdit]) -> bool:
    return bool(edits) and all(
        not edit.removed and all(case.output is None for case in edit.added) for edit in edits
    )


def shortened(chain: Chain, edits: Sequence[FilterEdit]) -> Chain:
    """Each edited filter has only the rules that a packet which meets an edited one can meet."""
    elements = dict(chain.elements)
    for name, removed, added in edits:
        does = elements[name].behaviour
        assert isinstance(does, Branch)
        boxes = {_box_of(case.condition) for case in (*removed, *added)}
        cases = tuple(case for case in does.cases if _meets(_box_of(case.condition), boxes))
        elements[name] = replace(elements[name], behaviour=replace(does, cases=cases))
    return replace(chain, elements=elements)


def edited_lines(edits: Sequence[FilterEdit], old: Sources, new: Sources) -> Iterator[str]:
    for name, removed, added in edits:
        yield f"the rules of {name} change"
        for word, cases, sources in ("removed", removed, old), ("added", added, new):
            places = list(
                dict.fromkeys(line_of(case.place) for case in cases if case.place != NO_LINE)
            )
            yield from (f"  {word} {p}: {sources.text(p)}" for p in places[:_MOST_QUOTED])
            if places[_MOST_QUOTED:]:
                yield f"  and {len(places) - _MOST_QUOTED} more {word}"


def _bare(value: Any) -> Any:
    """`value` without its source places, in a form that can be compared."""
    if isinstance(value, Place):
        return None
    if is_dataclass(value):
        return type(value), *(_bare(getattr(value, field.name)) for field in fields(value))
    return tuple(map(_bare, value)) if isinstance(value, tuple) else value


def _meets(box: Box, others: set[Box]) -> bool:
    return any(not (box[0] ^ value) & box[1] & mask for value, mask in others)


@lru_cache(1 << 16)
def _box_of(condition: Expression) -> Box:
    """It holds every frame that meets the condition."""
    if isinstance(condition, All):
        return reduce(_both, map(_box_of, condition.terms), (0, 0))
    if isinstance(condition, Either) and condition.terms:
        return reduce(_either, map(_box_of, condition.terms))
    if isinstance(condition, Compare) and condition.operator == "==" and condition.base in _ENDS:
        end = condition.offset + condition.size + (20 if condition.base == "transport" else 0)
        if end <= _ENDS[condition.base]:
            shift = 8 * (_ENDS["transport"] - end)
            return (condition.value & condition.mask) << shift, condition.mask << shift
    return 0, 0


def _both(one: Box, other: Box) -> Box:
    return one[0] | other[0] & ~one[1], one[1] | other[1]


def _either(one: Box, other: Box) -> Box:
    mask = one[1] & other[1] & ~(one[0] ^ other[0])
    return one[0] & mask, mask
