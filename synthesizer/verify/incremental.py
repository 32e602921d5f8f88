"""Shortens the proof of a chain that only adds drop rules to one that has been proved.

The new rules name some addresses. For frames that arrive with others, the two chains' lists are the same,
and so must their compiled lists be; then the earlier proof holds. What is left is proved as usual, with
only the rules that those frames can meet.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, NamedTuple

from chainfold.common.errors import Place
from chainfold.synthesizer.model import chain as c
from chainfold.synthesizer.model.chain import Branch, Case, Chain
from chainfold.synthesizer.model.expressions import All, Compare, Expression
from chainfold.synthesizer.model.operations import CheckIP, HostFilter, Paint
from chainfold.synthesizer.verify.readers.program_file import (
    Decision,
    Lookup,
    ParsedProgram,
    ProgramRule,
    Write,
    has_shards,
)
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.space import Set, Space

_LEAVE_ADDRESSES = (
    c.Receive, c.Send, c.Forward, c.Shift, c.MarkIP, c.Branch, c.DropBroadcasts, c.Routes, c.GetAddress,
    c.SetAddress, c.DecrementTTL, CheckIP, HostFilter, Paint,
)  # fmt: skip
_MOST_BOXES = 256


class Box(NamedTuple):
    """A value and a mask for both addresses, with the source above the destination."""

    value: int = 0
    mask: int = 0

    def meets(self, other: "Box") -> bool:
        return not (self.value ^ other.value) & self.mask & other.mask


@dataclass(frozen=True)
class AddedDrops:
    """The addresses that the new drop rules name, and so the scope of the incremental proof."""

    element: str  # The filter that has the new rules.
    boxes: tuple[Box, ...]

    def meets(self, box: Box) -> bool:
        return any(map(box.meets, self.boxes))

    def covers(self, box: Box) -> bool:
        return any(box.mask & m == m and box.value & m == value for value, m in self.boxes)

    def frames(self, space: Space) -> Set:
        return space.union(
            space[v.SRC].masked(value >> 32, mask >> 32)
            & space[v.DST].masked(value % 2**32, mask % 2**32)
            for value, mask in self.boxes
        )

    def chain(self, chain: Chain) -> Chain:
        """`chain` without the filter's rules that no frame in scope can match."""
        element = chain.elements[self.element]
        assert isinstance(element.behaviour, Branch)
        cases = (case for case in element.behaviour.cases if self.meets(_box_of(case.condition)))
        shorter = replace(element, behaviour=replace(element.behaviour, cases=tuple(cases)))
        return replace(chain, elements=chain.elements | {self.element: shorter})

    def shorten(self, program: ParsedProgram) -> None:
        """Remove the program's rules that no frame in scope can match."""
        visits = _walk(program, _entries(program), lambda _: True)[1]
        nodes = ((program.nodes[at], front) for at, front in visits)
        lists = [(node.rules, front) for node, front in nodes if isinstance(node, Decision)]
        for number in {n for n, _ in lists} - {n for n, front in lists if not front}:
            program.lists[number] = [r for r in program.lists[number] if self.meets(_lanes_box(r))]

    def alike_elsewhere(self, old: ParsedProgram, new: ParsedProgram) -> bool:
        """Whether the two programs are the same for all frames that the new rules do not name."""
        one, other = (
            _walk(p, _entries(p), lambda r: not self.covers(_lanes_box(r)))[0] for p in (old, new)
        )
        return one == other and tagged_digest(old) == tagged_digest(new)


def added_drops(old: Chain, new: Chain) -> AddedDrops | None:
    """The drop rules that `new` adds, if that is the only change and is in one filter that sees
    addresses as they arrive."""
    outer = [_bare(replace(chain, elements={}, hosts={})) for chain in (old, new)]
    if outer[0] != outer[1] or old.elements.keys() != new.elements.keys():
        return None
    changed = [n for n, e in new.elements.items() if not _alike(old.elements[n], e)]
    if len(changed) != 1 or not _sees_arrivals(new, changed[0]):
        return None
    before, after = (chain.elements[changed[0]] for chain in (old, new))
    if not (isinstance(before.behaviour, Branch) and isinstance(after.behaviour, Branch)):
        return None
    both_need_ip = before.behaviour.needs_ip and after.behaviour.needs_ip
    if before.outputs != after.outputs or not both_need_ip:
        return None
    added = _inserted(before.behaviour.cases, after.behaviour.cases)
    if not added or len(added) > _MOST_BOXES or any(case.output is not None for case in added):
        return None
    return AddedDrops(changed[0], tuple({_box_of(case.condition) for case in added}))


def _inserted(old: Sequence[Case], new: Sequence[Case]) -> list[Case] | None:
    added, at = [], 0
    for case in new:
        if at < len(old) and case[:2] == old[at][:2]:
            at += 1
        else:
            added.append(case)
    return added if at == len(old) else None


def _alike(one: c.Element, other: c.Element) -> bool:
    first, second = one.behaviour, other.behaviour
    lengths = {len(does.cases) for does in (first, second) if isinstance(does, Branch)}
    return len(lengths) < 2 and bool(_bare(one) == _bare(other))


def _bare(value: Any) -> Any:
    """`value` without its source places, in a form that can be compared."""
    if isinstance(value, Place | Case):
        return value[:2] if isinstance(value, Case) else None
    if is_dataclass(value):
        return type(value), *(_bare(getattr(value, field.name)) for field in fields(value))
    return tuple(map(_bare, value)) if isinstance(value, tuple) else value


def _sees_arrivals(chain: Chain, name: str) -> bool:
    before: dict[str, list[str]] = {}
    for element in chain.elements.values():
        for onward in chain.inputs_after(element):
            before.setdefault(onward.element, []).append(element.name)
    found = [name]
    for known in found:
        found += [earlier for earlier in before.get(known, []) if earlier not in found]
    return all(isinstance(chain.elements[n].behaviour, _LEAVE_ADDRESSES) for n in found)


def _box_of(condition: Expression) -> Box:
    """A box that holds every frame that meets the condition."""
    if isinstance(condition, All):
        value = mask = 0
        for part in map(_box_of, condition.terms):
            value, mask = value | part.value & ~mask, mask | part.mask
        return Box(value, mask)
    if isinstance(condition, Compare) and (condition.base, condition.operator) == ("ip", "=="):
        shift = 8 * (20 - condition.offset - condition.size)
        if condition.offset >= 12 and shift >= 0:
            return Box((condition.value & condition.mask) << shift, condition.mask << shift)
    return Box()


def _lanes_box(rule: ProgramRule) -> Box:
    value = mask = 0
    for lane in rule.lanes[:4]:
        low = lane & 0xFFFF
        fixed = 0xFFFF << (low ^ lane >> 16).bit_length() & 0xFFFF
        value, mask = value << 16 | low & fixed, mask << 16 | fixed
    return Box(value, mask)


def _entries(program: ParsedProgram) -> list[tuple[int, bool]]:
    return [(node, True) for link in program.entries for node in link or ()]


def _walk(
    program: ParsedProgram, roots: Iterable[tuple[int, bool]], keeps: Callable[[ProgramRule], bool]
) -> tuple[list[Any], list[tuple[int, bool]]]:
    """What can be reached, however the nodes are numbered. With each node goes whether frames are still
    as they arrived, and there only the rules that `keeps` takes are looked at."""
    numbers: dict[tuple[int, bool], int] = {}
    visits: list[tuple[int, bool]] = []

    def number(node: int, front: bool = False) -> int:
        visit = node, front and program.nodes[node] is not None
        if visit not in numbers:
            numbers[visit] = len(visits)
            visits.append(visit)
        return numbers[visit]

    shapes: list[Any] = [[number(*root) for root in roots]]
    for at, front in visits:
        match node := program.nodes[at]:
            case Decision():
                rules = [rule for rule in program.lists[node.rules] if not front or keeps(rule)]
                default = number(node.targets[0], front)
                listed = [(*r[1:], number(node.targets[r.outcome], front)) for r in rules]
                shapes.append((default, listed))
            case Write():
                name = node.action and node.action.name
                checks = name == "CHECK_IP" and not node.edit.values
                links = [[number(n, front and checks) for n in link] for link in node.links]
                shapes.append((node._replace(links=()), links))
            case Lookup():
                hits = [(*hit[:2], [*map(number, hit.link)]) for hit in node.hits]
                shapes.append((*node[:5], [*map(number, node.miss)], hits))
            case None:
                shapes.append(None)
    return shapes, visits


def before_state(program: ParsedProgram) -> set[int]:
    """The nodes that only frames which are as they arrived can reach."""
    visits = _walk(program, _entries(program), bool)[1]
    return {node for node, _ in visits} - {node for node, front in visits if not front}


def tagged_digest(program: ParsedProgram) -> str:
    """A digest that two programs share if they give each class the same number and treatment."""
    classes = [(n, False) for n, node in enumerate(program.nodes) if has_shards(node)]
    found = (
        program.longest,
        program.ip_valid,
        program.pinned,
        classes,
        _walk(program, classes, bool)[0],
    )
    return hashlib.sha256(repr(found).encode()).hexdigest()
