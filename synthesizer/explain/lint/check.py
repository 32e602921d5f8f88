"""Looks for mistakes in a chain: dead rules, unreachable elements, loops and broken reply paths."""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterable
from typing import Any

from oxidd.util import DDMemoryError

from chainfold.common.bdd_memory import blame_memory
from chainfold.common.errors import Place, counted
from chainfold.common.source_quote import Sources, line_of
from chainfold.synthesizer.explain.lint.dead_routes import dead_routes
from chainfold.synthesizer.explain.lint.dead_rules import Dead, Verdicts, dead_cases
from chainfold.synthesizer.explain.lint.findings import LintFinding, listed
from chainfold.synthesizer.explain.lint.reach import unreachable
from chainfold.synthesizer.explain.lint.replies import broken_replies
from chainfold.synthesizer.ir.headersets import MAX_NODES, Headers
from chainfold.synthesizer.ir.plan import Plan
from chainfold.synthesizer.model.chain import NO_LINE, Branch, Case, Chain, Element, Route, Routes

FORMAT = 1
_MOST_SHOWN = 500  # Findings of each kind.
_WARNING = re.compile(r"(.*?):(\d+)(?::(\d+))?: (.*)", re.DOTALL)


def check(chain: Chain, plan: Plan, announce: Callable[[str], None]) -> dict[str, Any]:
    """What `chainfold check --json` prints. `announce` is told of each phase as it starts."""
    announce("looking for dead rules")
    sources, lists = Sources(), _Lists({router.name for router in chain.live_routers})
    findings = unreachable(chain, lists.examine)
    announce("following replies")
    findings += [*map(_from_warning, plan.warnings), *broken_replies(chain, plan)]
    announce("listing the findings")
    findings += lists.findings()
    return {
        "format": FORMAT,
        "findings": [
            {
                "kind": finding.kind,
                "place": finding.place and str(line_of(finding.place)),
                "element": finding.element,
                "rule": sources.text(finding.place) if finding.place and finding.is_rule else None,
                "covered_by": list(map(str, finding.covered_by)),
                "message": finding.message,
            }
            for finding in findings
        ],
        "lines": lists.count,
        "unexamined": lists.unexamined,
    }


def _from_warning(warning: str) -> LintFinding:
    kind = "loop" if "in a loop" in warning else "warning"
    if found := _WARNING.fullmatch(warning):
        return LintFinding(kind, Place(found[1], int(found[2]), int(found[3] or 0)), found[4])
    return LintFinding(kind, None, warning)


class _Lists:
    """One line of a file may be many cases, in many elements. It is dead only if all of them are."""

    def __init__(self, live_routers: Container[str]) -> None:
        self._live_routers = live_routers
        self._headers = Headers()
        self._known: dict[Branch | Routes, Verdicts] = {}
        self._live: set[Place] = set()
        self._dead: dict[Place, list[tuple[Element, tuple[Case | Route, ...], Dead]]] = {}
        self.unexamined: dict[str, int] = {}  # The number of unexamined cases, by element.

    @property
    def count(self) -> int:
        return len(self._live) + sum(place not in self._live for place in self._dead)

    def examine(self, element: Element) -> Iterable[int]:
        """Note the element's dead rules. Return the outputs that packets can take."""
        does = element.behaviour
        if not isinstance(does, Branch | Routes):
            return range(len(element.outputs))
        if not (verdicts := self._known.get(does)):
            verdicts = self._known[does] = self._verdicts(does)
        if isinstance(does, Routes) and element.function in self._live_routers:
            # A route that only repeats a shorter one still keeps out the live routes between them.
            needless = {n: dead for n, dead in verdicts.dead.items() if dead.kind != "redundant"}
            verdicts = Verdicts(needless)
        if verdicts.unexamined:
            self.unexamined[element.name] = verdicts.unexamined
        rules: tuple[Case | Route, ...] = does.cases if isinstance(does, Branch) else does.routes
        used = set()
        for index, rule in enumerate(rules):
            dead = verdicts.dead.get(index)
            if dead and rule.place != NO_LINE:
                self._dead.setdefault(line_of(rule.place), []).append((element, rules, dead))
            elif rule.place != NO_LINE:
                self._live.add(line_of(rule.place))
            if rule.output is not None and (not dead or dead.kind == "redundant"):
                used.add(rule.output)
        return sorted(used)

    def _verdicts(self, does: Branch | Routes) -> Verdicts:
        if isinstance(does, Routes):
            return dead_routes(does)
        try:
            return dead_cases(does, self._headers)
        except DDMemoryError:
            blame_memory(MAX_NODES)
            self._headers = Headers()
            return Verdicts({}, len(does.cases))

    def findings(self) -> list[LintFinding]:
        needs = {
            place: {line_of(rules[n].place) for _, rules, dead in parts for n in dead.needs_gone}
            for place, parts in self._dead.items()
            if place not in self._live
        }
        while stuck := [p for p, others in needs.items() if any(o not in needs for o in others)]:
            for place in stuck:
                del needs[place]
        return [self._finding(place, needs[place] - {place}) for place in sorted(needs)]

    def _finding(self, place: Place, needs_gone: set[Place]) -> LintFinding:
        parts = self._dead[place]
        element = parts[0][0]
        kinds = {dead.kind for *_, dead in parts}
        kind = next(k for k in ("redundant", "shadowed", "duplicate") if k in kinds)
        covering = {line_of(rules[n].place) for _, rules, dead in parts for n in dead.covers}
        covers = sorted(covering - {place, NO_LINE})
        names = self._names(covers, place)
        if kind == "duplicate":
            message = f"{names} has the same prefix, and wins"
        elif kind == "shadowed":
            message = f"all of its packets go to {names}" if covers else "no packet can match it"
        else:
            if any(dead.to_default for *_, dead in parts):
                names = f"{names} and the default drop" if names else "the default drop"
            message = f"{names} would treat its packets alike"
            if needs_gone:
                message += f", but only without {self._names(sorted(needs_gone), place)}"
        return LintFinding(kind, place, message, element.name, tuple(covers), is_rule=True)

    def _names(self, places: list[Place], beside: Place) -> str:
        names = list(map(str, places))
        if not places or any(place.file != beside.file for place in places):
            return listed(names)
        lines = [name.removeprefix(f"{beside.file}:") for name in names]
        return f"{'lines' if len(lines) > 1 else 'line'} {listed(lines)}"


def check_lines(found: dict[str, Any]) -> list[str]:
    lines = []
    counts: Counter[str] = Counter()
    for finding in found["findings"]:
        counts[finding["kind"]] += 1
        if counts[finding["kind"]] <= _MOST_SHOWN:
            rule = f"'{finding['rule']}'" if finding["rule"] else None
            parts = finding["place"], finding["kind"], rule, finding["message"]
            lines.append(": ".join(filter(None, parts)))
    lines += [
        f"and {count - _MOST_SHOWN:,} more {kind}, which --json lists"
        for kind, count in counts.items()
        if count > _MOST_SHOWN
    ]
    lines += [
        f"{name}: to bound the work, {count:,} of its rules went unexamined, and more may be dead"
        for name, count in found["unexamined"].items()
    ]
    total = ", ".join(f"{count:,} {kind}" for kind, count in counts.items()) or "nothing"
    return [*lines, f"{counted(found['lines'], 'line')} of rules checked; found {total}"]
