"""The SNF paper's chains, against what FastClick made of the same input."""

import json
import subprocess
import sys

import pytest

from chainfold.synthesizer.frontends.load import read_chain
from chainfold.topologies.replay.captures import read_capture
from support import packets
from support.answers import CHAINS, assert_fastclicks_answers, chain_of
from support.running import (
    SLOW,
    STATE_VIAS,
    VIAS,
    chainfold,
    compile_to,
    corpus,
    replay,
    replay_files,
    slow_but,
)

LARGEST_LATER = [pytest.param(name, marks=[SLOW] * (name == "acl_8550")) for name in CHAINS]


def run(name, via, rewriters, engine):
    files = {read_chain(chain_of(name)).entries[0]: corpus("snf", name, "in.pcap")}
    env = {"CHAINFOLD_REWRITER_OPTIONS": f"--engine {engine}"} if engine else {}
    return replay_files(chain_of(name), via, files, "--rewriters", rewriters, env=env)


@pytest.mark.parametrize("rewriters", [pytest.param(1, marks=SLOW), 4])
@pytest.mark.parametrize("via", slow_but(VIAS, "ovs"))
@pytest.mark.parametrize("name", LARGEST_LATER)
def test_replay_gives_fastclicks_answers(name, via, rewriters):
    check_answers(name, via, rewriters, None)


@pytest.mark.parametrize("engine", ["portable", "general"])
@pytest.mark.parametrize("name", slow_but(CHAINS, "napt_fw_lb", "acl_251"))
def test_every_engine_gives_them(name, engine):
    check_answers(name, "software", 1, engine)


def check_answers(name, via, rewriters, engine):
    result = run(name, via, rewriters, engine)
    assert_fastclicks_answers(name, result)
    if via != "software":  # Only packets that need state reach a rewriter.
        needing = 0 if name == "routers_10" else len(result.frames) + result.drops("no_flow")
        needing += result.drops("ttl_expired") if via == "openflow13" else 0
        # And on OpenFlow those from port 0 to port 0, which might be fragments.
        sent = read_capture(chain_of(name).with_name("in.pcap"))
        zeros = sum(frame[34:38] == bytes(4) for _, frame in sent)
        doubtful = zeros if via != "bmv2" and name != "routers_10" else 0
        assert needing <= sum(result.packets) <= needing + doubtful
    if name == "acl_8550":
        assert min(result.packets) > 0.6 * sum(result.packets) / rewriters


@pytest.mark.slow
@pytest.mark.parametrize("via", STATE_VIAS)
def test_replies_return_through_eight_napts(via):
    requests = [
        ("nf1veth0", packets.udp(f"10.0.0.{n}:5000", f"8.8.8.{n % 5}:53", payload=bytes([n])))
        for n in range(2, 40)
    ]
    out = replay(chain_of("napts_8"), via, requests, "--rewriters", 4)["nf8veth1"]
    stray = packets.udp("8.8.8.9:53", "200.0.0.1:5000", payload=b"stray")
    inbound = [("nf8veth1", frame) for frame in [*map(packets.reply_to, out), stray]]
    back = replay(chain_of("napts_8"), via, requests + inbound, "--rewriters", 4)["nf1veth0"]
    expected = [packets.parse(packets.reply_to(frame, ttl=56)) for _, frame in requests]
    assert sorted(map(packets.parse, back)) == sorted(expected)
    assert all(map(packets.checksums_hold, back))


@pytest.mark.parametrize("target", slow_but(["ovs", "openflow13"], "ovs"))
@pytest.mark.parametrize(
    ("name", "rules"), [("acl_251", 251), ("acl_713", 713), ("acl_8550", 8550)]
)
def test_an_acl_costs_about_an_entry_a_rule(name, rules, target, tmp_path):
    report = compile_to(tmp_path, chain_of(name), target)
    assert sum(t["entries"] for t in report["tables"] if t["kind"] != "port-range") <= rules + 50
    assert sum(t["entries"] for t in report["tables"]) == len(
        (tmp_path / "flows.txt").read_text().splitlines()
    )
    assert report["tcus"] < 10


# A process starts with its parent's peak, so a small one stands between this and the compile.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


@SLOW
def test_the_longest_acl_compiles_in_a_gibibyte(tmp_path):
    command = [
        "-m",
        "chainfold",
        "compile",
        chain_of("acl_8550"),
        "--target",
        "ovs",
        "-o",
        tmp_path,
    ]
    kibibytes = subprocess.check_output(
        [sys.executable, "-c", PEAK, sys.executable, "-P", *command]
    )
    assert int(kibibytes) < 1 << 20


def test_ten_routers_need_no_rewriter_and_their_loops_are_reported(tmp_path):
    report = compile_to(tmp_path, chain_of("routers_10"), "ovs")
    assert not report["needs_rewriter"]
    assert sum("loop" in warning for warning in report["warnings"]) == 9


@pytest.mark.parametrize("name", slow_but(CHAINS, "napt_fw_lb", "routers_10"))
def test_bench_runs(name):
    port, traffic = read_chain(chain_of(name)).entries[0], corpus("snf", name, "bench.pcap")
    result = json.loads(
        chainfold(
            "bench", chain_of(name), "--in", f"{port}={traffic}", "--seconds", 0.2, "--json"
        ).stdout
    )
    assert result["sent"] > 0 and sum(result["drops"].values()) == result["dropped"]
    assert result["sent"] + result["dropped"] == pytest.approx(
        result["mpps"] * 1e6 * result["seconds"], rel=0.02
    )
