"""What a rewriter's program does, however its nodes are numbered."""

import hashlib
from collections.abc import Iterable
from typing import Any

from chainfold.synthesizer.verify.readers.program_file import (
    Decision,
    Lookup,
    ParsedProgram,
    Write,
    has_shards,
)


def _walk(
    program: ParsedProgram, roots: Iterable[tuple[int, bool]]
) -> tuple[list[Any], list[tuple[int, bool]]]:
    """What can be reached, however the nodes are numbered. With each node goes whether frames are still
    as they arrived."""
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
                rules = program.lists[node.rules]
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
    entries = [(node, True) for link in program.entries for node in link or ()]
    visits = _walk(program, entries)[1]
    return {node for node, _ in visits} - {node for node, front in visits if not front}


def tagged_digest(program: ParsedProgram) -> str:
    """A digest that two programs share if they give each class the same number and treatment."""
    classes = [(n, False) for n, node in enumerate(program.nodes) if has_shards(node)]
    found = (
        program.longest,
        program.ip_valid,
        program.pinned,
        classes,
        _walk(program, classes)[0],
    )
    return hashlib.sha256(repr(found).encode()).hexdigest()
