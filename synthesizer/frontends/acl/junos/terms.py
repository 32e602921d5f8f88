"""Turns a list of filters into stages. The first term that matches and has a verdict decides."""

import re
from collections.abc import Sequence

from chainfold.common.errors import Place, Problems, quoted
from chainfold.synthesizer.frontends.acl.junos import names
from chainfold.synthesizer.frontends.acl.junos.config import Statement
from chainfold.synthesizer.frontends.acl.junos.matches import Setting, choices_of
from chainfold.synthesizer.frontends.acl.regions import (
    LATER,
    FilterRule,
    Goto,
    Outcome,
    Region,
    check_size,
    combine,
    intersect,
)
from chainfold.synthesizer.frontends.acl.stages import MAX_STAGES, Filter, Step
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.filter_steps import RateLimit, Reject
from chainfold.synthesizer.model.match import Match, equal, find

MAX_NESTING = 16

_SETTINGS = (
    "term", "interface-specific", "interface-shared", "physical-interface-filter", "enhanced-mode",
    "enhanced-mode-override", "fast-lookup-filter", "accounting-profile", "instance-shared",
    "promote",
)  # fmt: skip
_TCP = Region((equal(fields.PROTO, fields.TCP),))
_PROHIBITED = Reject(names.REJECTS["administratively-prohibited"])


def filter_named(name: Statement, system: Statement) -> Statement:
    found = [
        each
        for family in ((), ("family", "inet"))
        if (each := system.get("firewall", *family, "filter", name.word))
    ]
    if not found:
        cause = f"the IPv4 filter {quoted(name.word)} is not in this file, or is inactive"
        raise name.error(cause, "add it")
    if len(found) > 1:
        cause = f"the filter {quoted(name.word)} is also at line {found[0].place.line}"
        raise found[1].error(cause, "put all of it under 'family inet'")
    return found[0]


def read_terms(filters: Sequence[Statement], setting: Setting, problems: Problems) -> Filter:
    """A packet that no term of any of the `filters` decides is dropped."""
    reader = _Reader(setting, problems)
    for each in filters:
        reader.add_filter(each, ())
    problems.check()
    return Filter(
        (reader.rules, *reader.steps),
        warnings=tuple(reader.warnings),
        fragment_lines=tuple(reader.fragment_lines),
    )


class _Reader:
    def __init__(self, setting: Setting, problems: Problems) -> None:
        self._setting, self._problems = setting, problems
        self.rules: list[FilterRule] = []
        self.steps: list[Step] = []
        self.fragment_lines: list[Place] = []
        self.warnings: dict[tuple[Place, str], None] = {}

    def add_filter(self, own: Statement, around: tuple[str, ...]) -> None:
        with self._problems.noting():
            own.finish(*_SETTINGS)
        if not own.each("term"):
            cause = f"the filter {quoted(own.word)} has no active term"
            self._problems.add(own.error(cause, "add one"))
        for term in own.each("term"):
            with self._problems.noting():
                term.finish("from", "then", "filter")
            if nested := term.value("filter"):
                self._add_nested(term, nested, (*around, own.word))
            else:
                self._add_term(term, own.word)
            check_size(len(self.rules), term.place)

    def _add_nested(self, term: Statement, name: Statement, around: tuple[str, ...]) -> None:
        inner = None
        with self._problems.noting():
            if term.each("from") or term.each("then"):
                cause = "a term that names a filter cannot have 'from' or 'then'"
                raise term.error(cause, "give those a term of their own")
            if name.word in around or len(around) > MAX_NESTING:
                cause = (
                    f"the filter {quoted(name.word)} is inside itself, or over {MAX_NESTING} deep"
                )
                raise name.error(cause, "remove this term")
            inner = filter_named(name, self._setting.system)
        if inner:
            self.add_filter(inner, around)

    def _add_term(self, term: Statement, filter_name: str) -> None:
        ways: list[tuple[Region, Outcome]] | None = None
        with self._problems.noting():
            ways = self._ways(term, filter_name)
        if ways == []:  # It decides nothing, so it may have any match condition.
            return
        with self._problems.noting():
            matches = combine(choices_of(term, self._setting), term.place)
            self._warn(term, matches)
            if any(LATER in match or find(match, fields.FRAGMENT) for match in matches):
                self.fragment_lines.append(term.place)
            for packets, outcome in ways or ():
                regions = (intersect(Region(match), packets) for match in matches)
                self.rules += [FilterRule(each, outcome, term.place) for each in regions if each]

    def _warn(self, term: Statement, matches: list[Match]) -> None:
        def has_no_protocol(match: Match) -> bool:
            reads = any(condition.field.base == "transport" for condition in match)
            return reads and not find(match, fields.PROTO)

        if any(map(has_no_protocol, matches)):
            text = (
                "has no 'protocol', so it reads ports, flags or types from packets of any protocol"
            )
        elif not matches and not (
            term.get("from", "interface") or term.get("from", "interface-set")
        ):
            text = "matches no packet; a list of 'except' needs 0.0.0.0/0 beside it"
        else:
            return
        self.warnings[term.place, f"term {quoted(term.word)} {text}"] = None

    def _ways(self, term: Statement, filter_name: str) -> list[tuple[Region, Outcome]]:
        """What becomes of the term's packets. There is no way if they go on to the next term."""
        actions = term.each("then")
        for action in actions:
            with self._problems.noting():
                _check_action(action)
        verdicts = [action for action in actions if action.word in names.VERDICTS]
        verdicts += [each for each in actions if each.word in names.DIVERSIONS and each.values()]
        goes_on = term.get("then", "next", "term")
        if goes_on and verdicts:
            cause = f"a term cannot have both 'next term' and '{verdicts[0].word}'"
            raise goes_on.error(cause, "remove one")
        policer = term.value("then", "policer")
        limit = policer and _rate_limit(policer, self._setting.system, filter_name, term.word)
        if goes_on and limit:
            raise goes_on.error("'next term' follows a policer", "write 'accept' if that will do")
        if goes_on:
            return []
        then = term.get("then")
        ways: list[tuple[Region, Outcome]] = [(Region(), 0)]
        if diversions := [each for each in verdicts if each.word in names.DIVERSIONS]:
            ways = [(Region(), self._diverted(diversions[0], verdicts))]
        elif then and verdicts:
            ways = _verdict(then.latest(verdicts))
        if not limit:
            return ways
        if len(self.steps) >= MAX_STAGES - 2:
            raise term.error(f"there are over {MAX_STAGES:,} policers", "use fewer")
        first = len(self.steps) + 1
        self.steps += [Step(limit, outcome, None, term.place) for _, outcome in ways]
        return [(packets, Goto(number)) for number, (packets, _) in enumerate(ways, first)]

    def _diverted(self, action: Statement, verdicts: list[Statement]) -> int | None:
        if other := next((v for v in verdicts if v.word not in (action.word, "accept")), None):
            raise other.error(
                f"a term cannot have both '{action.word}' and '{other.word}'", "remove one"
            )
        target = action.latest(action.values()).word.removesuffix("/32").removesuffix("/128")
        if target not in self._setting.diversions:
            cause = f"'{action.word}' sends packets another way, to {quoted(target)}"
            remedy = f"say under 'diversions' which exit that is, as in {quoted(target)}: permit"
            raise action.error(cause, remedy)
        return self._setting.diversions[target]


def _check_action(action: Statement) -> None:
    word = action.word
    if word in (*names.IDLE_WITH_VALUE, "policer"):
        for value in action.values():
            value.finish()
    elif word == "next":
        action.values()
        action.finish("term")
    elif word == "reject":
        action.finish("tcp-reset", *names.REJECTS)
    elif word == "discard":
        action.finish("accounting")
    elif word in ("accept", *names.IDLE):
        action.finish()
    elif word not in names.DIVERSIONS:
        cause = f"the action {quoted(word)} is not supported"
        raise action.error(cause, "remove it, or deactivate the term")


def _verdict(action: Statement) -> list[tuple[Region, Outcome]]:
    if action.word != "reject":
        return [(Region(), 0 if action.word == "accept" else None)]
    message = action.latest(action.each()).word if action.each() else ""
    if message == "tcp-reset":
        return [(_TCP, Reject(None)), (Region(), _PROHIBITED)]
    return [(Region(), Reject(names.REJECTS[message]) if message in names.REJECTS else _PROHIBITED)]


def _rate_limit(
    name: Statement, system: Statement, filter_name: str, term: str
) -> RateLimit | None:
    """None for a policer that only marks packets for the router's own queues."""
    policer = system.get("firewall", "policer", name.word)
    if policer is None:
        raise name.error(f"the policer {quoted(name.word)} is not in this file", "add it")
    actions = {action.word for action in policer.each("then")}
    if actions and actions <= {"loss-priority", "forwarding-class"}:
        return None
    rate = policer.value("if-exceeding-pps", "pps-limit")
    burst = policer.value("if-exceeding-pps", "packet-burst")
    if not rate or not burst or "discard" not in actions:
        cause = f"the policer {quoted(name.word)} does not discard by a rate of packets"
        remedy = "a firewall cannot count bytes, so give it 'if-exceeding-pps', or remove it here"
        raise name.error(cause, remedy)
    shared_by = filter_name if policer.get("filter-specific") else f"{filter_name}:{term}"
    return RateLimit(f"{name.word}:{shared_by}", _amount(rate), 1, _amount(burst))


def _amount(value: Statement) -> int:
    if not (found := re.fullmatch(r"([1-9][0-9]{0,8})([km]?)", value.word)):
        raise value.error(f"{quoted(value.word)} is not a count", "write it as 500, 2k or 1m")
    return min(int(found[1]) * {"": 1, "k": 1000, "m": 1_000_000}[found[2]], 1_000_000_000)
