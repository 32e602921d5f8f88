"""Random stateful rule sets and conversations get the verdicts of Linux's iptables and nftables.

CHAINFOLD_SEEDS=FIRST:END replaces the seeds of the slow tests.
"""

import os
from contextlib import ExitStack
from functools import cache

import pytest

from support.resident import resident
from support.running import BMV2, SLOW
from support.stateful import firewalls, linux
from support.stateful.datagrams import number_of, reassembled

BLOCK = 6  # Three random rule sets, and the three that reveal the states of one traffic.
SEEDS = range(*map(int, os.environ.get("CHAINFOLD_SEEDS", "0:24").split(":")))
DIALECTS = ["iptables", "nftables"]
REWRITERS = {"fast path": (1,), "slow path": (1, "--engine", "general"), "two cores": (2,)}


@cache
def judged(seeds, dialect):
    jobs = [firewalls.random_job(seed, dialect) for seed in seeds]
    return list(zip(seeds, jobs, linux.run(jobs), strict=True))


def compare(name, seeds, dialect, folder):
    with ExitStack() as stack:
        if name in REWRITERS:
            rewriter = stack.enter_context(resident(*REWRITERS[name]))
            firewall = firewalls.InSoftware(rewriter, cores=REWRITERS[name][0])
        else:
            firewall = firewalls.interpreted if name == "interpreter" else firewalls.OnSwitch(name)
        for seed, job, answer in judged(seeds, dialect):
            difference = firewalls.difference(job, firewall(job, folder), answer.outputs)
            assert not difference, f"seed {seed}:\n{difference}"


def test_the_traffic_meets_both_fates():
    for _, job, answer in judged(range(2), "iptables"):
        sent = {number_of(each.frame) for each in job.traffic}
        assert 0.1 < len(reassembled(answer.outputs)) / len(sent) < 0.9


@pytest.mark.parametrize(
    ("dialect", "name"),
    [("iptables", "interpreter"), ("iptables", "fast path"), ("nftables", "interpreter")],
)
def test_a_few_seeds_agree_with_linux(dialect, name, tmp_path):
    compare(name, range(2) if dialect == "iptables" else range(3, 4), dialect, tmp_path)


@SLOW
@pytest.mark.parametrize("name", ["interpreter", *REWRITERS])
@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("first", SEEDS[::BLOCK])
def test_many_seeds_agree_with_linux(first, dialect, name, tmp_path):
    compare(name, range(first, first + BLOCK), dialect, tmp_path)


@SLOW
def test_legacy_iptables_agrees_too(tmp_path):
    compare("interpreter", range(BLOCK), "iptables-legacy", tmp_path)


@SLOW
@pytest.mark.parametrize("via", ["ovs", BMV2])
@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("first", SEEDS[:: 10 * BLOCK])
def test_a_switch_with_two_rewriters_agrees_with_linux(first, dialect, via, tmp_path):
    compare(via, range(first, first + BLOCK), dialect, tmp_path)
