"""Checks that break a rewriter, or only seem to."""

import os
import signal
import subprocess
import sys
import time

from chainfold.topologies.runtime import processes
from chainfold.topologies.runtime.testbed import switch_end
from chaos.bed import SUBSCRIBERS, judge_whois, running, subscribers_of
from chaos.traffic import SERVER, UNHARMED

_FLOOD = """
import socket, sys, time
own, end, sent = socket.socket(type=socket.SOCK_DGRAM), time.monotonic() + float(sys.argv[3]), 0
own.bind((sys.argv[1], 0))
while time.monotonic() < end:
    for _ in range(100):
        own.sendto(bytes(200), (sys.argv[2], 7))
    sent += 100
print(sent)
"""


def _shape(rack, *words):
    """Both directions of r1's link."""
    for end in switch_end(rack.links["r1"]), "r1-eth0":
        processes.run("tc", "qdisc", words[0], "dev", end, "root", *words[1:])


def _link(rack, state):
    processes.run(
        "ip", "link", "set", "r1-eth0", state
    )  # At the switch's end it would stall all of BMv2.


def _signal(number):
    return lambda rack: os.kill(rack.daemons["r1"].pid, number)


def _kill(rack):
    _signal(signal.SIGKILL)(rack)
    rack.stop("r1")


_FAULTS = {
    "kill": (_kill, lambda rack: rack.start_rewriter("r1")),
    "stop": (_signal(signal.SIGSTOP), _signal(signal.SIGCONT)),
    "cut": (lambda rack: _link(rack, "down"), lambda rack: _link(rack, "up")),
    # The link stays up, and carries nothing.
    "blackhole": (
        lambda rack: _shape(rack, "add", "pfifo", "limit", "0"),
        lambda rack: _shape(rack, "del"),
    ),
}


def failover(folder, target, fault):
    harm, mend = _FAULTS[fault]
    with running(folder, target) as bed:
        rack, traffic = bed.rack, bed.traffic
        hit, traffic.opening = subscribers_of(rack, "r1"), True
        time.sleep(1.5)
        struck = time.time()
        harm(rack)
        rack.until(lambda status: status["counts"]["failovers"])
        traffic.await_answers(time.time())
        time.sleep(2)
        fresh = traffic.between(struck + 0.05, fresh=True)
        first = [min(d.answered for d in fresh if d.subscriber == s and d.answered) for s in hit]
        others = set(SUBSCRIBERS) - hit
        found = {
            "its subscribers": len(hit),
            "seconds until each had opened a new flow": max(first) - struck,
            "others' new flows refused": sum(
                d.subscriber in others and not d.answered
                for d in fresh
                if d.sent < time.time() - 0.5
            ),
        } | traffic.outcome(bed.start, others)
        # It comes back believing that it still has its shards.
        mended = time.time()
        mend(rack)
        rack.until(lambda status: status["rewriters"][0]["shards"])
        status, traffic.opening = rack.settle(), False
        after = (
            traffic.outcome(mended, others),
            [d for d in traffic.between(mended) if d.subscriber in hit],
        )
        found |= {
            "shards once it is back": [r["shards"] for r in status["rewriters"]],
            "lost while it came back": after[0]["lost"]
            + sum(not d.answered for d in after[1][: -2 * len(hit)]),
            "seconds that an answer took at most meanwhile": max(
                d.answered - d.sent for d in traffic.between(mended)
            ),
            "flows with a second owner's port": len(
                {(d.subscriber, d.public) for d in after[1] if d.public}
            )
            - len(hit),
            "failovers": status["counts"]["failovers"],
        } | judge_whois(rack, traffic.datagrams)
    return found, UNHARMED | {
        "its subscribers": (1, len(SUBSCRIBERS) - 1),
        "seconds until each had opened a new flow": (0, 1),
        "others' new flows refused": 0,
        "shards once it is back": [32, 32],
        "lost while it came back": 0,
        "seconds that an answer took at most meanwhile": (0, 0.35),
        "flows with a second owner's port": 0,
        "failovers": 1,
        "whois wrong": 0,
    }


def overload(folder, target, seconds=8):
    """First the switch and the processors are swamped, then one rewriter's link too."""
    with running(folder, target) as bed:
        rack, sent = bed.rack, 0
        sources = sorted(subscribers_of(rack, "r1"))[:2]
        before = sum(core["received"] for r in rack.status()["rewriters"] for core in r["cores"])
        for narrow in False, True:
            if narrow:
                _shape(rack, "add", "tbf", "rate", "1mbit", "burst", "4k", "limit", "8k")
            floods = [
                bed.network["inside"].popen(
                    [sys.executable, "-c", _FLOOD, source, SERVER, str(seconds)],
                    stdout=subprocess.PIPE,
                )
                for source in sources
            ]
            sent += sum(int(flood.communicate()[0]) for flood in floods)
        _shape(rack, "del")
        bed.traffic.await_answers(time.time())
        time.sleep(1.5)
        status = rack.status()
        taken = sum(core["received"] for r in status["rewriters"] for core in r["cores"]) - before
        found = {
            "offered": sent,
            "share that reached a rewriter": taken / sent,
            "failovers": status["counts"]["failovers"],
        }
    return found, {"share that reached a rewriter": (0, 0.9), "failovers": 0}
