"""The trial of one random chain: the interpreter judges the rewriter, and the verifier the tables."""

import random
import traceback
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from typing import NamedTuple
from unittest import mock

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.driver import TARGETS, Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.ir import headersets
from chainfold.synthesizer.passes.explore import walk
from chainfold.synthesizer.passes.prune import decisions
from chainfold.synthesizer.report import report
from chainfold.synthesizer.verify.compare import search
from chainfold.synthesizer.verify.proof import verify
from chainfold.synthesizer.verify.symbolic import events
from support import conversations, random_chains, random_tables
from support.filled import Filled
from support.oracle import Exchange, Oracle, UndecidedError
from support.stateful import chains as stateful

BLOCK = 20  # Successive seeds that share a rewriter. A block repeats exactly.
# A proof of a switch's tables costs twice what the rest of a trial does.
ROTATION = (*TARGETS, "ovs", *["software"] * 6)
CHECKS = ("packets", "proof")
# A Click chain that tests address sets, a live router in YAML, or stateful firewalls in YAML.
TABLES = ("sets", "routes", "connections")
# What the compiler and the verifier may spend on most chains. Tangled loops take far more.
FEW_STEPS = 2500
FEW_STATES = 1000
FEW_PATHS = 30_000


class Verdict(StrEnum):
    AGREED = "agreed"
    PASSED_OVER = "passed over as slow to compile"
    PROOF_PASSED_OVER = "passed over as slow to prove"
    REFUSED = "refused by the compiler"
    ORACLE_GAVE_UP = "too intricate for the oracle"
    VERIFIER_GAVE_UP = "too intricate for the verifier"
    DIFFERED = "differed from the interpreter"
    UNPROVED = "differed by the verifier"
    CRASHED = "crashed"

    @property
    def fails(self):
        return self in (Verdict.DIFFERED, Verdict.UNPROVED, Verdict.CRASHED)


class Outcome(NamedTuple):
    verdict: Verdict
    detail: str = ""
    packets: int = 0
    episode: tuple[Exchange, ...] = ()  # That differed...
    opening: str | None = None  # ...and its seed.


class Trial(NamedTuple):
    seed: int
    draft: random_chains.Draft
    options: Options
    large: bool = False  # Every list is treated as too long to work out.
    patient: bool = True  # The compiler has its real limit, not FEW_STEPS.
    checks: tuple[str, ...] = CHECKS
    tables: str | None = None  # One of TABLES.

    @classmethod
    def of(cls, seed, tables=None):
        rng = random.Random(seed)
        tables = tables or ("sets" if seed % 5 == 1 else "routes" if seed % 100 == 4 else None)
        tables = tables or ("connections" if seed % 50 == 22 else None)
        in_yaml = {"routes": random_tables.live_edge, "connections": stateful.draft}.get(tables)
        draft = in_yaml(rng) if in_yaml else random_chains.draft(rng, services=seed % 7 == 3)
        target = ROTATION[seed % len(ROTATION)]
        options = Options(target, exact=rng.random() < 0.4, rewriters=rng.randint(1, 3))
        return cls(
            seed,
            draft,
            options,
            seed % 11 == 5,
            seed % 31 == 30 or bool(in_yaml),
            tables=tables,
        )


def cores_for(seed):
    return 1 + seed // BLOCK % 3


@contextmanager
def limits(large, patient):
    with ExitStack() as stack:
        if large:
            stack.enter_context(mock.patch.object(headersets, "MAX_EXACT_RULES", 2))
            for module in (decisions, walk):
                stack.enter_context(mock.patch.object(module, "LONG", 2))
        if not patient:
            stack.enter_context(mock.patch.object(walk, "MAX_STEPS", FEW_STEPS))
        yield


def judge(chain, episodes, as_click=False):
    """`episodes` come with their seeds."""
    oracle, verdict, count = Oracle(chain, as_click), Verdict.AGREED, 0
    for opening, episode in episodes:
        count += len(episode)
        try:
            if not oracle.explains(episode):
                story = "\n".join(map(str, episode))
                return Outcome(Verdict.DIFFERED, story, count, tuple(episode), opening)
        except UndecidedError:
            verdict = Verdict.ORACLE_GAVE_UP
    return Outcome(verdict, packets=count)


def prove(chain, compiled):
    try:
        findings = verify(chain, report.artefacts(compiled)).findings
    except ChainfoldError as error:
        return Outcome(Verdict.VERIFIER_GAVE_UP, str(error))
    return Outcome(Verdict.UNPROVED if findings else Verdict.AGREED, "\n".join(map(str, findings)))


def run(trial, rewriter, folder, opening=None):
    """With `opening`, that is the only episode."""
    try:
        return _run(trial, rewriter, folder, opening)
    except Exception:
        return Outcome(Verdict.CRASHED, traceback.format_exc())


def _episodes(trial, chain, compiled, rewriter, opening):
    rewriter.load(compiled, timed=trial.tables in ("routes", "connections"))
    if trial.tables == "connections":
        if opening:
            return [(opening, stateful.episode(rewriter, chain, opening))]
        return stateful.episodes(rewriter, chain, trial.seed)
    rewriter = Filled(rewriter, chain) if trial.tables else rewriter
    if opening:
        return [(opening, conversations.episode(rewriter, chain, opening, odd=True))]
    return conversations.episodes(rewriter, chain, trial.seed, odd=True)


def _run(trial, rewriter, folder, opening):
    try:
        chain = read_chain(trial.draft.write(folder))
        chain = random_tables.with_sets(chain) if trial.tables == "sets" else chain
        with limits(trial.large, trial.patient):
            compiled = compile_chain(chain, trial.options)
    except ChainfoldError as error:
        slow = not trial.patient and "too many distinct traffic classes" in str(error)
        return Outcome(Verdict.PASSED_OVER if slow else Verdict.REFUSED, str(error))
    seen = Outcome(Verdict.AGREED)
    if "packets" in trial.checks:
        seen = judge(chain, _episodes(trial, chain, compiled, rewriter, opening))
        if opening:
            return seen
    if seen.verdict.fails or "proof" not in trial.checks:
        return seen
    # A router with addresses has many ways of its own, and so has a stateful firewall.
    more = 5 if trial.tables in ("routes", "connections") else 1
    with (
        mock.patch.object(search, "MOST_STEPS", more * FEW_STATES),
        mock.patch.object(events, "MOST_STEPS", more * FEW_PATHS),
    ):
        proved = prove(chain, compiled)
    if proved.verdict is Verdict.VERIFIER_GAVE_UP and "it has too many" in proved.detail:
        proved = Outcome(Verdict.PROOF_PASSED_OVER)
    return seen if proved.verdict is Verdict.AGREED else proved._replace(packets=seen.packets)
