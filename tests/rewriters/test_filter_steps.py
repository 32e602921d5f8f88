"""Rejecting, rate limits, recent lists and MSS clamping on the real rewriter, with two cores."""

import asyncio
import random
from ipaddress import IPv4Address

import pytest

from chainfold.common.paths import scratch_folder
from chainfold.controller.rewriter.client import ELSEWHERE, TICKS_PER_SECOND
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.reference.interpreter import Interpreter
from chainfold.topologies.replay.captures import Record, capture_bytes
from chainfold.topologies.runtime.rewriters import REPEATABLE, Launch, running_rewriter
from support import filter_steps as steps
from support import packets
from support.filter_steps import INSIDE, OUTSIDE, SERVER, chain_of
from support.packets import udp
from support.resident import resident

LIMIT = "-m limit --limit 2/s --limit-burst 5 -j ACCEPT"
BY_SOURCE = "-m hashlimit --hashlimit-upto 1/s --hashlimit-burst 2 --hashlimit-mode srcip"
BY_SOURCE += " --hashlimit-name each -j ACCEPT"
KNOCK = ["-p udp --dport 1 -m recent --set -j DROP", "-m recent --rcheck --seconds 10 -j ACCEPT"]


class Firewall:
    def __init__(self, running, folder):
        self.running, self._folder, self._seconds = running, folder, 0

    def load(self, rules, policy="DROP", **more):
        self.chain = chain_of(self._folder, rules, policy, **more)
        self.running.load(compile_chain(self.chain, Options("software")))

    def wait(self, seconds):
        self._seconds += seconds
        self.running.wait(self.running.rewriter.set_clock(int(self._seconds * TICKS_PER_SECOND)))

    def count(self, frames, port=OUTSIDE):
        """How many frames leave by `port`."""
        parts = (frames[at : at + 256] for at in range(0, len(frames), 256))
        return sum(left == port for part in parts for left, _ in self.running.send(INSIDE, *part))

    def matches_the_interpreter(self, frames, port=INSIDE):
        """Returns how many frames came out. Each core numbers its own ICMP errors."""

        def alike(outputs):
            return [(p, packets.canonical(steps.patched(f, 18, bytes(2)))) for p, f in outputs]

        interpreter, count = Interpreter(self.chain), 0
        for frame in frames:
            outputs = self.running.send(port, frame)
            assert alike(outputs) == alike(interpreter.send(port, frame)), frame.hex()
            count += len(outputs)
        return count


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with resident(2) as running:
        yield Firewall(running, tmp_path_factory.mktemp("steps"))


@pytest.fixture
def firewall(shared):
    """A chain without steps leaves no state of the last test's."""
    shared.load([])
    return shared


def sent_by(*hosts, port=80):
    return [udp(f"{IPv4Address(0x0A000000 + host)}:9", f"{SERVER}:{port}") for host in hosts]


@pytest.mark.parametrize("how", ["-p tcp -j REJECT --reject-with tcp-reset", "-j REJECT"])
def test_answers_are_the_interpreters(firewall, how):
    firewall.load([how])
    to_or_from_groups = [
        packets.tcp("10.9.9.9:9", f"{SERVER}:80", macs=macs)
        for macs in (b"\xff" * 6 + packets.MACS[6:], packets.MACS[:6] + b"\1" * 6)
    ]
    assert firewall.matches_the_interpreter(steps.rejected()) > 20
    assert firewall.matches_the_interpreter(to_or_from_groups) == 0


@pytest.mark.parametrize("size", [1400, 500])
def test_clamping_is_the_interpreters(firewall, size):
    firewall.load([f"-p tcp --tcp-flags SYN SYN -j TCPMSS --set-mss {size}"], "ACCEPT")
    assert firewall.matches_the_interpreter(steps.syns().values()) == len(steps.syns()) - 2


def test_lists_and_buckets_are_the_interpreters(firewall):
    firewall.load([*steps.RECENT_RULES, *steps.LIMIT_RULES], "ACCEPT")
    assert 50 < firewall.matches_the_interpreter(steps.among_few_hosts(random.Random(1), 300)) < 250


def test_a_limit_holds_for_all_cores_together_and_refills_up_to_its_burst(firewall):
    firewall.load([LIMIT])
    passed = []
    for seconds in 0, 0.25, 0.25, 1.5, 60:
        firewall.wait(seconds)
        passed.append(firewall.count(sent_by(*range(64))))
    assert passed == [5, 0, 1, 3, 5]


def test_each_source_has_its_own_bucket(firewall):
    firewall.load([BY_SOURCE])
    assert firewall.count(sent_by(*range(100)) * 3) == 200
    firewall.wait(1)
    assert firewall.count(sent_by(*range(100)) * 3) == 100


def test_a_flood_of_sources_refills_nobodys_bucket_and_spares_other_rules(firewall):
    other = BY_SOURCE.replace("each", "other")
    firewall.load([f"-p udp --dport 80 {BY_SOURCE}", f"-p udp --dport 81 {other}"])
    assert firewall.count(sent_by(0, 0, 0)) == 2
    assert 950 < firewall.count(sent_by(*range(64, 64 * 1500, 64))) < 1024
    assert firewall.count(sent_by(0)) == 0
    assert firewall.count(sent_by(64 * 1500, port=81)) == 1
    firewall.wait(1)
    assert firewall.count(sent_by(*range(64 * 2000, 64 * 2100, 64))) == 100


def test_icmp_errors_are_limited_for_each_address_and_in_all(firewall):
    firewall.load(["-j REJECT"])
    assert firewall.count(sent_by(1, 2) * 20, INSIDE) == 12
    firewall.wait(2)
    assert firewall.count(sent_by(1, 2) * 20, INSIDE) == 4
    assert firewall.count(sent_by(*range(64, 64 * 300, 64)), INSIDE) == 10_000 // 64


def test_hits_count_only_while_they_are_recent(firewall):
    firewall.load(["-m recent --set", "-m recent --rcheck --seconds 10 --hitcount 3 -j ACCEPT"])
    passed = []
    for seconds in 0, 6, 4, 6.125, 1:
        firewall.wait(seconds)
        passed.append(firewall.count(sent_by(1)))
    assert passed == [0, 0, 1, 0, 1]


def test_the_largest_hit_count_is_counted(firewall):
    firewall.load(["-m recent --set", "-m recent --rcheck --seconds 10 --hitcount 255 -j ACCEPT"])
    assert firewall.count(sent_by(1) * 300) == 46


def test_a_full_list_forgets_the_address_that_was_seen_longest_ago(firewall):
    firewall.load(KNOCK)
    firewall.count(sent_by(*range(0, 64 * 128, 64), 0, 64 * 128, port=1))
    assert [firewall.count(sent_by(host)) for host in (0, 64, 128, 64 * 128)] == [1, 0, 1, 1]


def test_state_outlives_a_change_that_keeps_its_rule_and_no_other(firewall):
    rules = [f"-p udp --dport 53 {LIMIT}", "-p udp --dport 53 -j DROP", *KNOCK]

    def passed():
        return firewall.count(sent_by(1, port=53) * 9), firewall.count(sent_by(1))

    firewall.load(rules)
    firewall.count(sent_by(1, port=1))
    assert passed() == (5, 1)
    firewall.load(["-p tcp -j ACCEPT", *rules])
    assert passed() == (0, 1)
    firewall.load([])
    firewall.load(rules)
    assert passed() == (5, 0)


def test_a_shard_keeps_its_state_on_another_core(firewall):
    firewall.load([f"-p udp --dport 53 {BY_SOURCE}", "-p udp --dport 53 -j DROP", *KNOCK])
    assert firewall.count(sent_by(1, 2, port=1) + sent_by(1, 2, port=53) * 3) == 4
    firewall.running.wait(firewall.running.rewriter.assign([1, 0] * 32))
    assert (firewall.count(sent_by(1, 2)), firewall.count(sent_by(1, 2, port=53))) == (2, 0)


def test_a_shard_that_comes_back_from_another_server_remembers_nothing(tmp_path):
    chain = chain_of(tmp_path, KNOCK, "DROP")
    program = compile_chain(chain, Options("ovs")).program.data
    entry = 0x800 | chain.ports.index(INSIDE)
    frames = [packets.with_vlan(f, entry) for f in sent_by(1, 2, port=1) + sent_by(1, 2, 1, 2)]

    async def run(folder):
        (folder / "in").write_bytes(capture_bytes(Record(0, frame) for frame in frames))
        launch = Launch(["net_pcap0,rx_pcap=in,tx_pcap=out"], ["--stepped", "--sleep", *REPEATABLE])
        async with running_rewriter("rewriter", folder, launch) as rewriter:
            await rewriter.load(0, program)
            await rewriter.assign([0] * 64)
            before = await rewriter.step(0, 4)
            await rewriter.assign([0, ELSEWHERE] * 32)
            await rewriter.assign([0] * 64)
            return [sum(state["cores"][0]["sent"]) for state in (before, await rewriter.step(0, 2))]

    with scratch_folder() as folder:
        assert asyncio.run(run(folder)) == [2, 3]
