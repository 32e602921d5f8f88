"""Logs, `whois` and `sessions`. docs/conformance.md lists the requirement behind each numbered test."""

import json
import os
import random
import resource
import signal
import socket
from ipaddress import IPv4Address
from pathlib import Path
from time import monotonic, sleep

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.controller.natlog.reader import read_runs
from chainfold.controller.natlog.whois import Question
from support.carrier import (
    START,
    A,
    B,
    C,
    X,
    Y,
    address,
    chain_text,
    decoded,
    entries,
    pcp,
    port,
    waiting,
    whois,
)
from support.nat_logs import look_up
from support.packets import icmp, parse, tcp, udp
from support.running import SLOW, chainfold, replay

FIXED = {"subscribers": "100.64.0.0/28", "pool": "192.0.2.1"}


def subscriber(*arguments):
    return whois(*arguments)["holders"][0]["subscriber"]


def eventually(condition):
    deadline = monotonic() + 20
    while not condition():
        assert monotonic() < deadline
        sleep(0.01)


def is_marked(nat, seconds):
    return read_runs([nat.logs])[0].parts[-1].marked == START + seconds


def test_28_overflow_blocks_and_changes_of_settings_are_recorded(edge):
    nat = edge(**FIXED, ports="1024-1535", deterministic={"dynamic_factor": 2}, block=8, shards=1)
    publics = [nat.public(udp(f"{A}:{n}", f"{X}:53")) for n in range(33)]
    nat.at(100)
    nat.load(chain_text(**FIXED, ports="1024-1535", deterministic={"dynamic_factor": 18}, shards=1))
    nat.at(500)
    edge.stop()
    assert [
        (e["event"], e["subscriber"]) for e in entries(nat.logs, "map", "block", "unblock")
    ] == [("block", A), ("unblock", A)]
    assert subscriber(nat.logs, publics[-1], 50) == A
    assert [subscriber(nat.logs, "192.0.2.1:1060", time) for time in (50, 150)] == [A, B]
    assert whois(nat.logs, "192.0.2.1:1060", 100, status=1)["answer"] == "ambiguous"


@pytest.mark.parametrize(
    "settings", [{}, {"block": 4}, {"deterministic": {"dynamic_factor": 8}, "block": 2}]
)
def test_29_each_translated_packet_traces_back_to_one_subscriber(edge, settings):
    nat = edge(
        cores=2,
        options=["--log-size", 1],
        subscribers="100.64.0.0/29",
        pool="192.0.2.1",
        ports="2000-2255",
        shards=2,
        quotas={"ports": 24, "icmp": 24},
        **settings,
    )
    chance, seen = random.Random(1), []
    for time in range(0, 3000, 50):
        nat.at(time)
        for _ in range(25):
            inside, (name, make) = (
                f"100.64.0.{chance.randint(1, 6)}",
                chance.choice([("udp", udp), ("tcp", tcp), ("icmp", icmp)]),
            )
            number = chance.randint(1, 300)
            for sent in nat.out(
                icmp(inside, X, identifier=number)
                if make is icmp
                else make(f"{inside}:{number}", f"{X}:80")
            ):
                seen.append(
                    (
                        inside,
                        name,
                        int.from_bytes(sent[38:40] if make is icmp else sent[34:36]),
                        time,
                    )
                )
    edge.stop()
    runs = read_runs([nat.logs])
    assert len(seen) > 1000
    assert len(runs[0].parts) > 1
    for inside, protocol, number, time in seen[::7]:
        found = look_up(runs, Question(IPv4Address("192.0.2.1"), number, protocol, START + time, 1))
        assert (found["answer"], found["holders"][0]["subscriber"]) == ("subscriber", inside)
    assert not any(X in path.read_text() for path in nat.logs.iterdir())


@pytest.fixture
def collector():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.setblocking(False)
        yield listener


def test_30_tshark_decodes_each_ipfix_event(edge, collector, tmp_path):
    options = ["--ipfix", f"127.0.0.1:{collector.getsockname()[1]}", "--flows", 32]
    nat = edge(options=options, pool="203.0.113.1", ports="2000-2002", quotas={"ports": 2})
    public = nat.public(udp(f"{A}:5000", f"{X}:53"))
    nat.out(udp(f"{A}:1", f"{X}:53"), udp(f"{A}:2", f"{X}:53"))  # Its quota.
    nat.out(udp(f"{B}:1", f"{X}:53"), udp(f"{B}:2", f"{X}:53"))  # The ports of its address.
    nat.out(udp(f"{C}:1", f"{X}:53"))  # Every address.
    nat.out(*(tcp(f"{A}:1", f"{X}:{n}") for n in range(40)))
    nat.at(500)
    nat.load(chain_text(pool="203.0.113.1", ports="2048-2303", block=256))
    nat.out(udp(f"{B}:1", f"{X}:53"))
    nat.at(1000)
    edge.stop()
    events = {}
    for record in decoded(waiting(collector), tmp_path):
        assert record.pop("observation_time_milliseconds").startswith("Jan 15, 2027 08:")
        events.setdefault(
            (int(record.pop("nat_event")), record.pop("nat_quota_exceeded_event", None)), record
        )
    binding = {
        "srcaddr": A,
        "post_natsource_ipv4_address": "203.0.113.1",
        "protocol": "17",
        "srcport": "5000",
        "post_naptsource_transport_port": str(port(public)),
    }
    block = {
        "srcaddr": B,
        "post_natsource_ipv4_address": "203.0.113.1",
        "port_range_start": "2048",
        "port_range_end": "2303",
    }
    assert events == {
        (8, None): binding,
        (9, None): binding,
        (16, None): block,
        (17, None): block,
        (3, None): {"nat_pool_id": events[3, None]["nat_pool_id"]},
        (12, None): {"post_natsource_ipv4_address": "203.0.113.1", "protocol": "17"},
        (13, "3"): {"max_entries_per_user": "2", "srcaddr": A},
        (13, "1"): {"max_session_entries": "32"},
    }


@pytest.mark.parametrize("listens", [True, False])
def test_a_collector_that_is_slow_or_absent_costs_no_packet_and_no_entry(edge, collector, listens):
    collector.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)  # And it never reads.
    where = f"127.0.0.1:{collector.getsockname()[1]}"
    if not listens:
        collector.connect(("127.0.0.1", collector.getsockname()[1]))  # So it refuses all others.
    nat = edge(options=["--ipfix", where])
    assert len(nat.out(*(udp(f"100.64.1.{n % 200}:{n}", f"{X}:53") for n in range(5000)))) == 5000
    eventually(lambda: nat.state()["log"]["entries"] == 5000)
    assert listens or nat.state()["log"]["ipfix_unsent"] > 0
    edge.stop()
    assert len(entries(nat.logs, "map")) == 5000


def test_while_the_log_cannot_be_written_no_allocation_goes_unrecorded(edge):
    nat = edge(options=["--flows", 400000], pool="203.0.113.0/26")
    known = nat.public(udp(f"{A}:1", f"{X}:53"))
    limits = resource.prlimit(nat.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(nat.pid, resource.RLIMIT_FSIZE, (1, limits[1]))  # Its captures stop too.
    template = udp("100.65.0.0:0", f"{X}:53")
    nat.flood(
        "inside",
        (
            template[:28]
            + (n >> 8).to_bytes(2)
            + template[30:35]
            + bytes([n & 255])
            + template[36:]
            for n in range(280000)
        ),
    )
    assert nat.state()["log"]["error"] == "File too large"
    refused, made = nat.drops["log_full"], nat.count("created")
    assert refused > 10000
    assert made + refused == 280001
    before = nat.state()["cores"][0]["sent"]
    nat.flood("outside", [udp(f"{X}:53", known)])
    assert sum(nat.state()["cores"][0]["sent"]) == sum(before) + 1
    with pytest.raises(ChainfoldError, match="the log cannot be written: File too large"):
        nat.load(chain_text())

    resource.prlimit(nat.pid, resource.RLIMIT_FSIZE, limits)
    eventually(
        lambda: (
            nat.state()["log"] == {"entries": made, "waiting": 0, "ipfix_unsent": 0, "error": ""}
        )
    )
    edge.stop()
    assert sum(path.read_bytes().count(b'"event":"map"') for path in nat.logs.iterdir()) == made


def test_whois_says_that_it_does_not_know_after_a_crash(edge):
    nat = edge(pool="203.0.113.1", ports="2000-2001", quotas={"ports": 2})
    public = nat.public(udp(f"{A}:5000", f"{X}:53"))
    nat.at(50)
    eventually(lambda: is_marked(nat, 50))
    os.kill(nat.pid, signal.SIGKILL)
    with pytest.raises(ChainfoldError, match="ended with status -9"):
        edge.stop()
    with next(nat.logs.iterdir()).open("a") as file:
        file.write('{"time":"2027-01-15T08:00:51.000Z","event":"unmap","nat":0,"subscriber":"100.6')
    nat = edge(pool="203.0.113.1", ports="2000-2001", quotas={"ports": 2}, time=200)
    nat.at(210)
    assert public in [nat.public(udp(f"{B}:{n}", f"{X}:53")) for n in (1, 2)]
    nat.at(220)
    edge.stop()
    assert [subscriber(nat.logs, public, time) for time in (0, 49, 215)] == [A, A, B]
    answers = [whois(nat.logs, public, time, status=1)["answer"] for time in (-10, 60, 205, 300)]
    assert answers == ["unknown", "unknown", "nobody", "unknown"]


@SLOW
def test_whois_stays_right_after_the_pool_changes(edge):
    nat = edge(
        pool="203.0.113.1",
        forwards=[{"public": "203.0.113.1:80", "to": B}],
        one_to_one={C: "192.0.2.9"},
    )
    old = nat.public(udp(f"{A}:5000", f"{X}:53"))
    nat.at(100)
    nat.load(chain_text(pool="192.0.2.8/30"))
    new = nat.public(udp(f"{A}:5000", f"{X}:53"))
    nat.at(200)
    edge.stop()
    assert [
        subscriber(nat.logs, public, 50) for public in (old, "203.0.113.1:80", "192.0.2.9:22")
    ] == [A, B, C]
    assert subscriber(nat.logs, new, 150) == A
    for public, time in (old, 150), ("203.0.113.1:80", 150), ("192.0.2.9:22", 150):
        assert whois(nat.logs, public, time, status=1)["answer"] == "nobody"
    said = chainfold(
        "whois",
        old,
        "--at",
        "2027-01-15T09:00:50+01:00",
        env={**os.environ, "CHAINFOLD_LOGS": str(nat.logs)},
    ).stdout
    assert (
        said
        == f"{A}\n  {A}:5000 (udp), by mapping, from 2027-01-15T08:00:00.000Z to 2027-01-15T08:01:40.000Z\n"
    )


def test_whois_asks_for_the_protocol_when_that_decides(edge):
    nat = edge(pool="203.0.113.1", ports="2000-2001", quotas={"ports": 2})
    nat.out(
        *(make(f"{inside}:{n}", f"{X}:53") for inside, make in ((A, udp), (B, tcp)) for n in (1, 2))
    )
    nat.at(10)
    edge.stop()
    assert whois(nat.logs, "203.0.113.1:2000", 5, status=1)["answer"] == "ambiguous"
    assert subscriber(nat.logs, "203.0.113.1:2000", 5, "--protocol", "tcp") == B


def test_logs_rotate_and_whois_knows_what_deleted_files_took_with_them(edge, tmp_path):
    (tmp_path / "logs").mkdir()
    ancient, other = (
        tmp_path / "logs" / name for name in ("nat-20000101T000000Z-00-000000.jsonl", "notes")
    )
    for path in ancient, other:
        path.touch()
        os.utime(path, (0, 0))
    nat = edge(options=["--log-days", 30])
    assert (ancient.exists(), other.exists()) == (False, True)
    ended, lasting = (nat.public(udp(f"{A}:{n}", f"{X}:53")) for n in (1, 2))
    for time in range(0, 86400, 250):
        nat.at(time)
        nat.out(udp(f"{A}:2", f"{X}:53"), *[udp(f"{A}:1", f"{X}:53")] * (time < 80000))
    edge.stop()
    first, second = sorted(nat.logs.glob("nat-*"))
    assert second.name.startswith("nat-20270116T")
    assert subscriber(nat.logs, lasting, 70000) == A
    first.unlink()
    assert subscriber(nat.logs, ended, 70000, "--protocol", "udp") == A
    found = whois(nat.logs, lasting, 70000, status=1)
    assert (found["answer"], found["why"]) == (
        "unknown",
        "earlier files of that rewriter's log are missing",
    )


def test_whois_does_not_know_of_a_server_whose_logs_it_lacks(write, tmp_path):
    inputs = [
        ("inside", udp(f"{inside}:1", f"{X}:53"), START + time)
        for time in (0, 9)
        for inside in (A, B)
    ]
    sent = replay(
        write(chain_text()), "ovs", inputs, "--rewriters", 2, "--logs", tmp_path / "logs"
    )["outside"]
    publics = {parse(frame).source for frame in sent}
    assert {subscriber(tmp_path / "logs", public, 5) for public in publics} == {A, B}
    for path in (tmp_path / "logs").iterdir():
        if A in path.read_text():
            path.unlink()
    runs = read_runs([tmp_path / "logs"])
    questions = (Question(IPv4Address(address(p)), port(p), None, START + 5, 1) for p in publics)
    assert sorted(look_up(runs, question)["answer"] for question in questions) == [
        "subscriber",
        "unknown",
    ]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["whois", "203.0.113.1", "--at", "now"], "many subscribers share the address"),
        (["whois", "203.0.113.1:70000", "--at", "now"], "write it like"),
        (["whois", "203.0.113.1:1", "--at", "2026-01-01 10:00"], "with its zone"),
        (["whois", "203.0.113.1:1", "--at", "9" * 30], "with its zone"),
        (["whois", "203.0.113.1:1", "--at", "0", "--logs", "absent"], "'absent' is not a folder"),
        (
            ["whois", "203.0.113.1:1", "--at", "0", "--logs", "damaged"],
            "nat-1.jsonl: this log is damaged",
        ),
        (["whois", "203.0.113.1:1", "--at", "0", "--logs", "newer"], "its format is not 1"),
        (["sessions", "nobody"], "write it like"),
        (["sessions", A, "--rewriter", "damaged"], "there is no rewriter at damaged"),
    ],
)
def test_bad_questions_get_clear_errors(arguments, complaint, tmp_path):
    for name, text in ("damaged", "[]\n{\n"), ("newer", '{"format": 2}\n'):
        (tmp_path / name).mkdir()
        (tmp_path / name / "nat-1.jsonl").write_text(text.replace("[]", "[1]"))
    assert complaint in chainfold(*arguments, status=2, cwd=tmp_path).stderr


def test_sessions_lists_and_clears_one_subscribers_mappings(edge):
    nat = edge(cores=2)
    web, name, other = (
        nat.connect(f"{A}:1", f"{X}:80"),
        nat.public(udp(f"{A}:2", f"{Y}:53")),
        nat.public(udp(f"{C}:2", f"{Y}:53")),
    )
    nat.send("inside", pcp(A, 3))
    nat.at(40)
    where = "--rewriter", Path(f"/proc/{nat.pid}/cwd").resolve()
    lines = chainfold("sessions", A, *where).stdout.splitlines()
    assert [line.split() for line in lines[:3]] == [
        ["tcp", f"{A}:1", "as", web, "by", "traffic,", "7400", "s", "left"],
        ["with", f"{X}:80", "established,", "7400", "s", "left"],
        ["udp", f"{A}:2", "as", name, "by", "traffic,", "260", "s", "left"],
    ]
    assert (lines[3].split()[-4:], lines[4]) == (["pcp,", "560", "s", "left"], "3 mappings")
    assert (
        len(json.loads(chainfold("sessions", A, "--clear", "--json", *where).stdout)["mappings"])
        == 3
    )
    assert chainfold("sessions", A, *where).stdout == "0 mappings\n"
    assert not nat.back(tcp(f"{X}:80", web), udp(f"{Y}:53", name))
    assert nat.back(udp(f"{Y}:53", other))
    edge.stop()
    assert [entry["subscriber"] for entry in entries(nat.logs, "unmap")] == [A] * 3
