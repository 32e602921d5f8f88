"""Edits of a long filter. The whole proof, which shows a build equal to its chain, is the oracle."""

import random
from dataclasses import replace
from itertools import pairwise

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.common.sequences import kept_items
from chainfold.controller.build import job, recipes
from chainfold.controller.build.priorities import filled
from chainfold.synthesizer.backends.entries import Entry
from chainfold.synthesizer.driver import Options
from support import long_filters


def build(shape, lines, target="ovs", running=None, keep_rules=False):
    options = Options(target, rewriters=0, keep_rules=keep_rules)
    return job.build(
        long_filters.bundle(shape, lines), options, recipes.recipe_for(options), running
    )


@pytest.fixture
def answers(monkeypatch):
    """For each build, whether the incremental proof passes it, and whether the whole proof does."""
    found, incremental = [], job._prover.proves

    def both(*arguments):
        try:
            whole = job._require_proof(*arguments)
        except ChainfoldError:
            whole = False
        found.append((incremental(*arguments), whole))
        return True

    monkeypatch.setattr(job._prover, "proves", both)
    return found


def cases(quick):
    every = [(shape, target) for shape in long_filters.SHAPES for target in ("ovs", "p4")]
    return [pytest.param(*own, marks=() if own in quick else pytest.mark.slow) for own in every]


@pytest.mark.parametrize(("shape", "target"), cases([("before a NAT", "ovs")]))
def test_a_series_of_random_edits_gives_builds_that_both_proofs_pass(shape, target, answers):
    rng = random.Random(f"{shape} {target}")
    lines, data = long_filters.rules(rng, shape), None
    for _ in range(4):
        data = build(shape, lines, target, data)[1]
        lines = long_filters.edited(rng, shape, lines)
    assert answers == [(True, True)] * 4


def wrong_entry(rng, made):
    """One entry of the longest table is lost, moved to the top, or does what another does."""
    entries = list(made.entries)
    listed = [n for n, entry in enumerate(entries) if isinstance(entry.note, int)]
    at, other = rng.choice(listed), entries[rng.choice(listed)]
    key, does, note = entries[at]
    entries[at : at + 1] = rng.choice((
        [],
        [Entry(key._replace(priority=60_000), does, note)],
        [Entry(key._replace(priority=other.key.priority), does, note)],
        [Entry(key, other.instructions, note)],
        [Entry(key._replace(match=key.match[:-1]), does, note)],
    ))  # fmt: skip
    return replace(made, entries=tuple(entries))


def wrong_program(rng, made):
    """One bit of the program, which is nearly all rules."""
    program = bytearray(made.program)
    program[rng.randrange(200, len(program))] ^= 1 << rng.randrange(8)
    return replace(made, program=bytes(program))


@pytest.mark.parametrize(("shape", "target"), cases([("exits", "ovs")]))
def test_a_damaged_build_passes_only_if_the_whole_proof_passes_it(
    shape, target, answers, monkeypatch
):
    rng, prove = random.Random(f"{shape} {target}"), job._prove
    lines = long_filters.rules(rng, shape)

    def damaged(chain, compiled, made, prover):
        in_switch = any(isinstance(entry.note, int) for entry in made.entries)
        damage = rng.choice((wrong_entry, wrong_program)) if in_switch else wrong_program
        return prove(chain, compiled, damage(rng, made), prover)

    monkeypatch.setattr(job, "_prove", damaged)
    for _ in range(8):
        build(shape, lines, target)
    assert (True, False) not in answers
    assert (False, False) in answers


@pytest.mark.parametrize("miscompiled", [[], ["deny src net 192.0.2.0/25"], ["deny tcp"]])
def test_a_wrong_compile_of_an_edit_is_refused_with_the_whole_proofs_finding(
    miscompiled, monkeypatch
):
    lines = [*long_filters.rules(random.Random(1), "exits"), "allow all"]
    real, wrong = job.compile_chain, job._read(long_filters.bundle("exits", miscompiled + lines))
    monkeypatch.setattr(job, "compile_chain", lambda _, *rest, **more: real(wrong, *rest, **more))
    with pytest.raises(ChainfoldError, match="does not verify: a packet has two fates"):
        build("exits", ["deny src net 192.0.2.0/24", *lines])


@pytest.mark.parametrize(("target", "keep_rules"), [("ovs", False), ("p4", True)])
def test_a_new_line_changes_only_its_own_entries(target, keep_rules):
    lines = long_filters.rules(random.Random(2), "before a NAT")
    old, data, _ = build("before a NAT", lines, target, None, keep_rules)
    for at, rule, entries in (
        (0, "1 src host 192.0.2.1", 1),
        (0, "allow src host 192.0.2.2", 1),
        (100, "deny src host 192.0.2.3 && dst host 192.0.2.4", 1),
        (150, "allow src host 192.0.2.5 && tcp && dst port > 4999 && dst port < 5024", 2),
    ):
        lines.insert(at, rule if "dst host" in rule else f"{rule} && dst host 192.0.2.9")
        new, data, proof = build("before a NAT", lines, target, data, keep_rules)
        before, after = ({entry[:2] for entry in own.entries} for own in (old, new))
        assert (len(after - before), len(before - after)) == (entries, 0), rule
        assert (proof, new.tagged) == ("narrowed", old.tagged)
        old = new


def test_an_edit_that_bears_on_many_rules_is_quoted_and_any_other_is_worked_out():
    lines = [f"allow tcp && dst host 10.0.{n}.1" for n in range(210)]
    old = long_filters.bundle("exits", lines)
    narrow, wide = (
        long_filters.bundle("exits", [rule, *lines])
        for rule in ("deny dst net 10.0.7.0/24", "deny tcp dst port 23")
    )
    assert job.changes(old, narrow, quick=True)[1] == "  tcp any > 10.0.7.1"
    assert "added chain.click:1: " in job.changes(old, wide, quick=True)[1]
    assert job.changes(old, wide)[0].startswith("newly dropped")


def test_priorities_keep_their_order_and_few_move_when_a_gap_is_used_up():
    rng, priorities, moved = random.Random(1), filled([0] * 8000), 0
    for _ in range(300):
        at = rng.choice((0, 4000, len(priorities), rng.randrange(len(priorities))))
        wanted = [*priorities[:at], 0, *priorities[at:]]
        priorities = filled(wanted)
        assert all(a > b for a, b in pairwise([1 << 16, *priorities, 1]))
        moved += sum(a != b for a, b in zip(wanted, priorities, strict=True)) - 1
    assert moved < 300 * 20


def test_the_items_that_two_lists_share_are_found_in_order():
    rng = random.Random(1)
    for _ in range(300):
        old = [rng.randrange(12) for _ in range(rng.randrange(20))]
        new = [n for n in old if rng.random() < 0.8]
        new.insert(rng.randint(0, len(new)), rng.randrange(12))
        kept = kept_items(old, new)
        assert all(new[n] == old[m] for n, m in kept.items())
        assert all(a < b for side in (kept, kept.values()) for a, b in pairwise(side))
    assert kept_items("abcdef", "xbcdayf") == {1: 1, 2: 2, 3: 3, 6: 5}
