"""Takes from the logs all that bears on some questions, in one pass however many they are.

An excerpt is small, so a relay can send its server's to the controller.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from chainfold.controller.natlog.clock_steps import Jump, Mark
from chainfold.controller.natlog.files import blaming
from chainfold.controller.natlog.question import Question
from chainfold.controller.natlog.reader import (
    Entry,
    Part,
    Run,
    entry_of,
    grouped,
    lines_with,
    nats_of,
)
from chainfold.controller.natlog.timeline import Timeline

_PORTS = re.compile(
    rb'"public":"([^"]+)","(?:port":(\d+)|first_port":(\d+),"last_port":(\d+))',
)


class Sighting(NamedTuple):
    """An entry, and where it stands."""

    part: int  # Its file's number.
    offset: int
    entry: Entry


class Excerpt(NamedTuple):
    run: Run
    sightings: dict[str, list[Sighting]]  # By `endpoint_of` a question, in the log's order.


def endpoint_of(question: Question) -> str:
    return f"{question.address}:{question.port}"


def excerpt_of(run: Run, questions: Sequence[Question], more_elsewhere: bool = False) -> Excerpt:
    """With `more_elsewhere`, other files of the run may make it last into any question's time."""
    asked = defaultdict(set)
    for question in questions if more_elsewhere else filter(Timeline(run).meets, questions):
        asked[str(question.address)].add(question.port)
    if not asked:
        return Excerpt(run, {})
    ports = {address: sorted(own) for address, own in asked.items()}
    pattern, sightings = _pattern_for(ports), defaultdict(list)
    for part in run.parts:
        with blaming(part.path):
            for offset, line in lines_with(part, pattern):
                for endpoint in _endpoints_in(line, ports):
                    sightings[endpoint].append(Sighting(part.number, offset, entry_of(line)))
    return Excerpt(run, dict(sightings))


def _pattern_for(ports: dict[str, list[int]]) -> re.Pattern[bytes]:
    """It matches the mappings of those ports, and every block of their addresses."""
    choices = (
        rf'{re.escape(address)}","(?:port":(?:{"|".join(map(str, own))})(?:}}\n|,"since)|first_port)'
        for address, own in ports.items()
    )
    return re.compile(f'"public":"(?:{"|".join(choices)})'.encode())


def _endpoints_in(line: bytes, ports: dict[str, list[int]]) -> list[str]:
    """Most blocks hold no port that is asked for, and this is quicker than parsing them."""
    [(public, port, first, last)] = _PORTS.findall(line)
    address = public.decode()
    own = ports[address]
    within = own[bisect_left(own, int(port or first)) : bisect_right(own, int(port or last))]
    return [f"{address}:{number}" for number in within]


def merged(excerpts: Sequence[Excerpt]) -> list[Excerpt]:
    """One for each run. A rewriter whose disk is full has some of its files kept by another."""
    longest: dict[tuple[str, int], tuple[Part, Excerpt]] = {}
    copies = ((part, excerpt) for excerpt in excerpts for part in excerpt.run.parts)
    for part, excerpt in sorted(copies, key=lambda copy: copy[0].size):
        longest[part.run, part.number] = part, excerpt
    sightings: dict[str, dict[str, list[Sighting]]] = defaultdict(lambda: defaultdict(list))
    for excerpt in excerpts:
        run = excerpt.run.parts[0].run
        for endpoint, own in excerpt.sightings.items():
            sightings[run][endpoint] += (s for s in own if longest[run, s.part][1] is excerpt)
    for of_run in sightings.values():
        for own in of_run.values():
            own.sort(key=lambda sighting: (sighting.part, sighting.offset))
    runs = grouped([part for part, _ in longest.values()])
    return [Excerpt(run, dict(sightings[run.parts[0].run])) for run in runs]


def as_json(excerpt: Excerpt) -> dict[str, Any]:
    names = {field.name for field in fields(Part)} - {"nats"}
    parts = [
        {name: getattr(part, name) for name in names} | {"path": str(part.path)}
        for part in excerpt.run.parts
    ]
    return {"parts": parts, "sightings": excerpt.sightings}


def from_json(given: dict[str, Any]) -> Excerpt:
    parts = []
    for part in given["parts"]:
        jumps = tuple(Jump(Mark(*old), Mark(*new), step) for old, new, step in part["jumps"])
        typed = {"path": Path(part["path"]), "nats": nats_of(part["settings"]), "jumps": jumps}
        parts.append(Part(**part | typed))
    sightings = {key: [Sighting(*each) for each in own] for key, own in given["sightings"].items()}
    return Excerpt(Run(parts), sightings)
