"""Says who had a public port at a given time, or that the logs cannot tell.

An answer may go to the police. So a subscriber is named only if no reading of the logs names
another, and `nobody` is said only if the logs of the port's owner cover all of that time.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from ipaddress import collapse_addresses
from typing import Any, NamedTuple

from chainfold.controller.natlog.coverage import Cover, Fence, covers_of, fences_of, fills
from chainfold.controller.natlog.excerpts import Excerpt, LocatedEntry, endpoint_of
from chainfold.controller.natlog.holders import (
    Holder,
    by_entries,
    by_settings,
    nats_with,
    owns_port,
)
from chainfold.controller.natlog.question import TICK_S, Question, Stretch, time_text
from chainfold.controller.natlog.reader import Part
from chainfold.controller.natlog.timeline import Clock, Timeline

FORMAT = 1
_UNCOVERED = "no log of that port's rewriter covers that time"
_POOLS_SHOWN = 4
_MARK_DELAY_S = 2.5  # A running rewriter marks its log every second.
_LONGEST_WAIT_S = 6
Answer = dict[str, Any]  # What `chainfold whois --json` prints.


class _Verdict(NamedTuple):
    answer: str
    why: str
    holders: Sequence[Holder] = ()


def answers(
    excerpts: Sequence[Excerpt], questions: Sequence[Question], lacking: Sequence[str] = ()
) -> list[Answer]:
    """Answers each question. `lacking` has a sentence for each place whose logs could not be read."""
    logs = {Timeline(excerpt.run): excerpt.entries for excerpt in excerpts}
    return [_Evidence(logs, question).answer(lacking) for question in questions]


def answer_patiently(
    read: Callable[[], tuple[list[Excerpt], list[str]]], questions: Sequence[Question]
) -> list[Answer]:
    """A question about the present waits until the logs have caught up with it."""
    began, (excerpts, lacking) = time.time(), read()
    found = answers(excerpts, questions, lacking)
    unknown = (q for q, each in zip(questions, found, strict=True) if each["answer"] == "unknown")
    marked_by = (question.window[1] + _MARK_DELAY_S for question in unknown)
    if soon := [when for when in marked_by if began < when <= began + _LONGEST_WAIT_S]:
        time.sleep(min(_LONGEST_WAIT_S, max(0, max(soon) - time.time())))
        excerpts, lacking = read()
        found = answers(excerpts, questions, lacking)
    return found


class _Evidence:
    """All that the logs say on one question, in the time that they were written in."""

    def __init__(
        self, logs: dict[Timeline, dict[str, list[LocatedEntry]]], question: Question
    ) -> None:
        self._question = question
        chains = (n.chain for each in logs for s in each.spans for n in s.part.nats.values())
        self._knows_chain = question.chain is None or question.chain in chains
        self._all_timelines = list(logs)
        self._timelines = [timeline for timeline in logs if timeline.meets(question)]
        self._parts: list[Part] = []  # The files that were being written then.
        self._covers: list[Cover] = []
        self._holders: list[Holder] = []
        self._reread: list[Holder] = []  # Holders if a clock was wrong.
        self._fenced: list[Holder] = []  # Holders that a fenced rewriter logged.
        self._steps: list[str] = []  # The clock steps that `_reread` depends on.
        for timeline in self._timelines:
            fences = fences_of(timeline, self._all_timelines, question)
            self._read(timeline, logs[timeline].get(endpoint_of(question), []), fences)
        if any(nats_with(part, question) for part in self._parts):
            # While the address is in any pool, only the port's owner can speak for it.
            owners = {part.run for part in self._parts if owns_port(part, question)}
            self._covers = [cover for cover in self._covers if cover.timeline.run in owners]

    def _read(self, timeline: Timeline, entries: list[LocatedEntry], fences: list[Fence]) -> None:
        question = self._question
        self._covers += covers_of(timeline, fences, question)
        self._parts += (
            span.part
            for span in timeline.spans
            if any(question.meets(*shown) for _, shown in timeline.as_written(span.start, span.end))
        )
        holders, fenced = [], []
        for holder in (*by_settings(timeline, question), *by_entries(timeline, entries)):
            if kept := _unfenced(holder, fences):
                holders.append(kept)
            else:
                fenced.append(holder)
        self._holders += self._seen_by(timeline.clocks, holders)
        self._fenced += self._seen_by(timeline.clocks, fenced)
        if reread := self._seen_by(timeline.other_readings(question), holders):
            self._reread += reread
            self._steps.append(timeline.last_step())

    def _seen_by(self, clocks: Sequence[Clock], holders: Sequence[Holder]) -> list[Holder]:
        """The holders that had the port at the question's time, as those clocks show it."""
        question = self._question
        found = [
            holder._replace(since=shown[0], until=shown[1])
            for holder in holders
            if question.chain in (None, holder.chain)
            and (holder.protocol == "any" or question.protocol in (None, holder.protocol))
            and (holder.remote is None or question.remote in (None, holder.remote))
            for clock in clocks
            if (shown := clock.show(holder.since, holder.until)) and question.meets(*shown)
        ]
        forwards = [
            (h.since, h.until + TICK_S)
            for h in found
            if h.by == "forward" and h.protocol == question.protocol
        ]
        if fills(forwards, (question.window[0], question.time + question.span)):
            return [h for h in found if h.by != "block"]  # A block never hands that port out.
        return found

    def answer(self, lacking: Sequence[str]) -> Answer:
        question, verdict = self._question, self._verdict()
        # A step may have skipped that time, though the run does not reach it by any clock.
        timelines = self._all_timelines if verdict.answer == "unknown" else self._timelines
        notes = [text for timeline in timelines for text in timeline.explain(question)]
        if verdict.answer == "subscriber" and not self._holders:
            notes.append(f"{self._steps[0]}, and this is by the other side of that step")
        elif verdict.answer == "subscriber" and question.span > 1 and self._gap(slack=0):
            notes.append("the logs cover only part of that time, but a port rests between holders")
        if not verdict.holders:
            notes += (
                f"a rewriter logged it for {holder.subscriber} after a failover had cut it off, "
                "which is void unless its clock was ahead of its heir's"
                for holder in self._fenced
            )
        if verdict.answer == "nobody" and lacking and self._may_have_failed_over():
            verdict = _Verdict("unknown", "another rewriter may have taken that port over")
        notes += lacking
        why = verdict.why
        if verdict.answer == "unknown":
            why, notes = "; ".join(dict.fromkeys([why, *notes])), []
        return {
            "format": FORMAT,
            "answer": verdict.answer,
            "why": why,
            "holders": [_as_json(holder) for holder in dict.fromkeys(verdict.holders)],
            "notes": list(dict.fromkeys(notes)),
            "from": time_text(question.time),
            "to": time_text(question.time + question.span),
        }

    def _may_have_failed_over(self) -> bool:
        """A rewriter that has been cut off logs on as if it had its shards, until it is told."""
        return any(part.epoch for part in self._parts)

    def _verdict(self) -> _Verdict:
        if not self._knows_chain:
            return _Verdict("unknown", f"no log names the chain '{self._question.chain}'")
        holders, gap = self._holders, self._gap(self._question.slack)
        if len(_subscribers(holders)) > 1:
            chain = "the chain, " if len({holder.chain for holder in holders}) > 1 else ""
            remote = "the remote address, " if len({h.remote for h in holders}) > 1 else ""
            why = f"give {chain}{remote}the protocol, or a more exact time"
            return _Verdict("ambiguous", why, holders)
        if not holders and gap == _UNCOVERED and len(_subscribers(self._reread)) == 1:
            holders = self._reread  # As written, the logs have nothing on that time.
        if rivals := _others(self._reread, holders):
            why = f"{self._steps[0]}, and it depends on which time was right"
            return _Verdict("ambiguous", why, [*holders, *rivals])
        if holders and (rivals := _others(self._fenced, holders)):
            why = "two rewriters logged it: one had been cut off, or their clocks differed"
            return _Verdict("ambiguous", why, [*holders, *rivals])
        if gap and not self._suffice(holders):
            return _Verdict("unknown", self._outside_pools() or gap)
        sure = [h for h in holders if h.protocol in (self._question.protocol, "any")]
        if not self._suffice(sure) and (gap := self._gap(slack=0, lenient=True)):
            return _Verdict("unknown", f"{gap}, so another may have had it; give the protocol")
        if holders:
            return _Verdict("subscriber", "", holders)
        if self._outside_pools():
            return _Verdict("nobody", f"{self._question.address} had been taken out of the pool")
        return _Verdict("nobody", "no subscriber had it then")

    def _suffice(self, holders: Sequence[Holder]) -> bool:
        """Whether these holders leave no room for another in the span that the time stands for."""
        question = self._question._replace(slack=0)
        present = [holder for holder in holders if question.meets(holder.since, holder.until)]
        flawed = any(cover.flaw for cover in self._covers)
        if not present or (flawed and self._repeats()):
            return False
        if question.is_about_tunnels and not question.remote:
            # Others may have had tunnels from the same address, of which the logs have lost track.
            present = [holder for holder in present if holder.by != "tunnel"]
        # A port rests between two holders, unless a failover or a missing file hides otherwise.
        margin = 1.0
        one_epoch = len({part.epoch for part in self._parts}) == 1
        if one_epoch and not (flawed or question.is_about_tunnels):
            rests = (nat.rest for part in self._parts for nat in nats_with(part, question))
            margin = max(margin, min(rests, default=0))
        held = [(h.since - margin - TICK_S, h.until + margin + TICK_S) for h in present]
        return fills([*held, *_proven(self._covers)], question.window)

    def _repeats(self) -> list[tuple[Timeline, Clock]]:
        """Each occurrence of the question's time in a run where it came more than once."""
        found = []
        for timeline in self._timelines:
            clocks = timeline.clocks_showing(self._question)
            if len(clocks) > 1 and clocks[-1].shift < clocks[0].shift:
                found += [(timeline, clock) for clock in clocks]
        return found

    def _gap(self, slack: float, lenient: bool = False) -> str:
        """Why the lack of an entry proves nothing. Empty if it does.

        If `lenient`, any part of the second that a time stands for will do.
        """
        question = self._question._replace(slack=slack)
        covers, grace = self._covers, min(question.span, 1) if lenient else 0
        choices = [
            [cover for cover in covers if cover.timeline is not timeline or cover.clock == clock]
            for timeline, clock in self._repeats()
        ]
        for chosen in choices or [covers]:
            proven = [(start - grace, end + grace) for start, end in _proven(chosen)]
            if not fills(proven, question.window):
                return next((cover.flaw for cover in chosen if cover.flaw), _UNCOVERED)
        return ""

    def _outside_pools(self) -> str:
        """A reason if there are logs of that time and the address is in none of their pools, or empty."""
        question = self._question
        if not self._parts or self._holders or any(nats_with(p, question) for p in self._parts):
            return ""
        nats = (
            n for p in self._parts for n in p.nats.values() if question.chain in (None, n.chain)
        )
        pools = [*map(str, collapse_addresses(each for n in nats for each in n.pool))]
        shown = ", ".join([*pools[:_POOLS_SHOWN], "..."] if len(pools) > _POOLS_SHOWN else pools)
        return f"{question.address} is in no pool that these logs had then ({shown or 'none'})"


def _as_json(holder: Holder) -> dict[str, Any]:
    found = holder._asdict() | {"since": time_text(holder.since), "until": time_text(holder.until)}
    return {key: value for key, value in found.items() if key != "remote" or value}


def _proven(covers: Iterable[Cover]) -> list[Stretch]:
    return [(cover.start, cover.end) for cover in covers if not cover.flaw]


def _subscribers(holders: Iterable[Holder]) -> set[tuple[str, str]]:
    return {(holder.chain, holder.subscriber) for holder in holders}


def _others(candidates: Sequence[Holder], holders: Sequence[Holder]) -> list[Holder]:
    known = _subscribers(holders)
    return [each for each in candidates if (each.chain, each.subscriber) not in known]


def _unfenced(holder: Holder, fences: Sequence[Fence]) -> Holder | None:
    """Cuts a holder short at a fence: the switch takes nothing from a fenced rewriter, whatever it logs."""
    if holder.by in ("forward", "one-to-one"):
        return holder
    for start, end, is_dated in fences:
        if is_dated and start < holder.since < end:
            return None
        if is_dated and holder.since <= start:
            holder = holder._replace(until=min(holder.until, start))
    return holder
