"""Takes from the logs all that bears on some questions, in one pass however many they are.

An excerpt is small, so a relay can send its server's to the controller.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from chainfold.controller.natlog.files import blaming
from chainfold.controller.natlog.question import NO_PORT, Question
from chainfold.controller.natlog.reader import LogEntry, Part, Run, grouped, lines_with, typed
from chainfold.controller.natlog.timeline import Timeline

_PORTS = re.compile(
    rb'"public":"([^"]+)","(?:port":(\d+)|first_port":(\d+),"last_port":(\d+)|remote)',
)


class LocatedEntry(NamedTuple):
    """An entry, with its place in the run's log."""

    part: int  # Its file's number.
    offset: int
    entry: LogEntry


class Excerpt(NamedTuple):
    run: Run
    entries: dict[str, list[LocatedEntry]]  # By `endpoint_of` a question, in the log's order.


def endpoint_of(question: Question) -> str:
    return f"{question.address}:{question.port}"


def excerpt_of(run: Run, questions: Sequence[Question], more_elsewhere: bool = False) -> Excerpt:
    """The run's entries on the questions' ports. `more_elsewhere` says that other servers may have
    more of its files, so that no question is ruled out by its time."""
    asked = defaultdict(set)
    for question in questions if more_elsewhere else filter(Timeline(run).meets, questions):
        asked[str(question.address)].add(question.port)
    if not asked:
        return Excerpt(run, {})
    ports = {address: sorted(own) for address, own in asked.items()}
    pattern, entries = _pattern_for(ports), defaultdict(list)
    for part in run.parts:
        with blaming(part.path):
            for offset, line in lines_with(part, pattern):
                for endpoint in _endpoints_in(line, ports):
                    entries[endpoint].append(LocatedEntry(part.number, offset, LogEntry.of(line)))
    return Excerpt(run, dict(entries))


def _pattern_for(ports: dict[str, list[int]]) -> re.Pattern[bytes]:
    """A pattern for the mappings of those ports, and for every block of their addresses. For NO_PORT,
    it finds the address's tunnels."""
    choices = (
        rf'{re.escape(address)}","(?:port":(?:{"|".join(map(str, own))})(?:}}\n|,"since)|first_port'
        + ("|remote)" if NO_PORT in own else ")")
        for address, own in ports.items()
    )
    return re.compile(f'"public":"(?:{"|".join(choices)})'.encode())


def _endpoints_in(line: bytes, ports: dict[str, list[int]]) -> list[str]:
    """The asked endpoints that a line covers. Most blocks cover none, and this is quicker than parsing."""
    [(public, port, first, last)] = _PORTS.findall(line)
    address = public.decode()
    if not (port or first):
        return [f"{address}:{NO_PORT}"]
    own = ports[address]
    within = own[bisect_left(own, int(port or first)) : bisect_right(own, int(port or last))]
    return [f"{address}:{number}" for number in within]


def merged(excerpts: Sequence[Excerpt]) -> list[Excerpt]:
    """One excerpt for each run. A rewriter whose disk is full has some of its files kept by another."""
    longest: dict[tuple[str, int], tuple[Part, Excerpt]] = {}
    copies = ((part, excerpt) for excerpt in excerpts for part in excerpt.run.parts)
    for part, excerpt in sorted(copies, key=lambda copy: copy[0].size):
        longest[part.run, part.number] = part, excerpt
    entries: dict[str, dict[str, list[LocatedEntry]]] = defaultdict(lambda: defaultdict(list))
    for excerpt in excerpts:
        run = excerpt.run.parts[0].run
        for endpoint, own in excerpt.entries.items():
            entries[run][endpoint] += (s for s in own if longest[run, s.part][1] is excerpt)
    for of_run in entries.values():
        for own in of_run.values():
            own.sort(key=lambda each: (each.part, each.offset))
    runs = grouped([part for part, _ in longest.values()])
    return [Excerpt(run, dict(entries[run.parts[0].run])) for run in runs]


def as_json(excerpt: Excerpt) -> object:
    return msgspec.to_builtins(excerpt, str_keys=True, enc_hook=str)


def from_json(given: object) -> Excerpt:
    return typed(given, Excerpt)
