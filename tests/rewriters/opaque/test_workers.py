"""Workers against the rewriter under ASan and UBSan. The scenarios hold the assertions."""

import pytest

from support.running import SLOW, scenario


@pytest.fixture
def run(sanitized, monkeypatch):
    monkeypatch.setenv("CHAINFOLD_REWRITER", str(sanitized / "chainfold-rewriter"))
    return lambda *arguments: scenario("ring_scenarios", *arguments)


def test_each_verdict_holds_and_nothing_else_that_a_worker_writes(run):
    run("verdicts")


@pytest.mark.parametrize("fail", ["closed", "open"])
def test_a_worker_that_is_absent_or_stalls_or_dies_fails_as_the_chain_says(run, fail):
    run("failures", fail)


def test_a_worker_that_keeps_every_frame_holds_up_no_other_traffic(run):
    run("hoarding")


def test_frames_come_back_to_their_own_chain_and_generation(run):
    run("changes")


@SLOW
def test_two_workers_cannot_keep_a_frame_going_round(run):
    run("circling")


def test_an_idle_worker_never_runs_and_a_lone_frame_wakes_it(run):
    run("idling")


def test_a_worker_that_scribbles_on_its_ring_trips_no_sanitizer(run):
    counts = run("scribbling", 1)
    assert all(counts[kind] for kind in ("passed", "changed", "answered", "faults", "stalls"))


@SLOW
@pytest.mark.parametrize("target", ["ovs", pytest.param("p4", marks=pytest.mark.p4)])
def test_each_chain_of_a_rack_has_its_own_worker_and_changes_without_loss(run, target):
    assert run("on_a_rack", target) == {"red": [], "blue": [[3, 1]]}
