"""The rewriter keeps each connection for as long as Linux does.

An ICMP error shows whether a connection is there: it is RELATED if so, and does not renew it.
"""

import random
import re
from collections import Counter

import pytest

from chainfold.synthesizer.model.conntrack import Timeouts
from support.packets import ICMP, TCP, UDP
from support.resident import resident
from support.running import SLOW
from support.stateful import firewalls, linux, rule_sets
from support.stateful.cases import TIMEOUTS, TIMEOUTS_IN_LINUX, Talk
from support.stateful.datagrams import End, error, icmp, number_of, other, udp
from support.stateful.traffic import traffic

RULES = rule_sets.revealing("RELATED").text("iptables")
LIMITS = sorted(set(Timeouts()))
MARGIN = 1  # Seconds on each side of a limit.


@pytest.fixture(scope="module")
def rewriter():
    with resident(cores=1) as running:
        yield running


def job_of(*datagrams):
    return linux.Job("iptables", RULES, [each.sent(n) for n, each in enumerate(datagrams, 1)])


def known(rewriter, openers):
    """The places in `openers` of the datagrams whose connections the rewriter has."""
    probes = [error(each.target, each).sent(n) for n, each in enumerate(openers)]
    return {number_of(f) for p in probes for _, f in rewriter.send(f"fw.{p.port}", p.frame)}


def lifetimes(rewriter, openers):
    """For each connection, the limit at which it ends, or the two times between which it does."""
    found, now, before = {}, 0, set(range(len(openers)))
    for time in [0, *(limit + side * MARGIN for limit in LIMITS for side in (-1, 1))]:
        rewriter.forget(time - now)
        left = known(rewriter, openers)
        found |= dict.fromkeys(
            before - left, now + MARGIN if now + MARGIN in LIMITS else (now, time)
        )
        now, before = time, left
    return [found.get(n) for n in range(len(openers))]


def listed(line):
    """The limit that a line of Linux's table counts down from, and a datagram of its connection."""
    protocol, left = map(int, line.split()[3:5])
    said = dict(reversed(re.findall(r"(\w+)=(\S+)", line)))
    ends = End(said["src"], int(said.get("sport", 0))), End(said["dst"], int(said.get("dport", 0)))
    if protocol == ICMP:
        datagram = icmp(*ends, *(int(said[name]) for name in ("type", "code", "id")))
    else:
        datagram = other(protocol, *ends, udp(*ends).data if protocol in (TCP, UDP) else bytes(8))
    return next(limit for limit in LIMITS if limit >= left), datagram


@pytest.fixture(scope="module")
def lasted(rewriter, tmp_path_factory):
    """By name: the lifetime in Linux, and that in the rewriter."""
    talks = [build(Talk(n)) for n, (_, build) in enumerate(TIMEOUTS.values(), 1)]
    job = job_of(*(datagram for talk in talks for datagram in talk))
    in_linux = {
        d.source.address: limit for limit, d in map(listed, linux.run([job])[0].connections)
    }
    firewalls.InSoftware(rewriter)(job, tmp_path_factory.mktemp("chain"))
    ours = lifetimes(rewriter, [talk[0] for talk in talks])
    both = [(in_linux[talk[0].source.address], own) for talk, own in zip(talks, ours, strict=True)]
    return dict(zip(TIMEOUTS, both, strict=True))


@pytest.mark.parametrize("name", TIMEOUTS)
def test_a_connection_lasts_for_its_documented_time(name, lasted):
    seconds = TIMEOUTS[name][0]
    assert lasted[name] == (TIMEOUTS_IN_LINUX.get(name, seconds), seconds)


def test_udp_that_goes_on_for_seconds_is_a_stream(rewriter, tmp_path):
    talk = Talk(1)
    firewalls.InSoftware(rewriter)(job_of(talk.question, talk.answer), tmp_path)
    rewriter.forget(3)
    rewriter.send("fw.inside", talk.question.sent(3).frame)
    assert lifetimes(rewriter, [talk.question]) == [120]


def test_a_repeated_syn_does_not_renew_its_connection(rewriter, tmp_path):
    talk = Talk(1)
    firewalls.InSoftware(rewriter)(job_of(talk.syn), tmp_path)
    rewriter.forget(60)
    rewriter.send("fw.inside", talk.syn.sent(2).frame)
    assert lifetimes(rewriter, [talk.syn]) == [60]


def few_repeats(everything):
    """At a fourth like ACK, Linux lowers the timeout, and chainfold does not."""
    counts, kept = Counter(), []
    for sent in everything:
        content = sent.frame[26 : 14 + int.from_bytes(sent.frame[16:18])]
        counts[content] += 1
        kept += [sent] * (counts[content] < 4)
    return kept


@SLOW
@pytest.mark.parametrize("seed", range(20))
def test_random_conversations_last_as_long_as_in_linux(seed, rewriter, tmp_path):
    job = linux.Job("iptables", RULES, few_repeats(traffic(random.Random(seed), conversations=40)))
    lines = [line for line in linux.run([job])[0].connections if " gre " not in line]
    limits, openers = zip(*map(listed, lines), strict=True)
    firewalls.InSoftware(rewriter)(job, tmp_path)
    found = zip(lines, limits, lifetimes(rewriter, openers), strict=True)
    assert [(line, ours) for line, limit, ours in found if ours != limit] == []
