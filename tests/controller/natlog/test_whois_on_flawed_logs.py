"""With logs that are short, doubled or damaged, `whois` is right or says that it does not know."""

import json
import shutil

import pytest

from chainfold.controller.natlog.whois import time_text
from support.carrier import START, A, B, X, chain_text, whois
from support.packets import tcp, udp
from support.running import chainfold

TWO_PORTS = {"pool": "203.0.113.1", "ports": "2000-2001", "quotas": {"ports": 2}}


def take_both_ports(nat):
    assert len(nat.out(udp(f"{B}:1", f"{X}:53"), udp(f"{B}:2", f"{X}:53"))) == 2


def subscribers(*arguments):
    return [holder["subscriber"] for holder in whois(*arguments)["holders"]]


def test_a_short_copy_or_a_hole_never_names_the_earlier_holder(edge, tmp_path):
    nat = edge(**TWO_PORTS)
    public = nat.public(udp(f"{A}:1", f"{X}:53"))
    nat.at(500)
    take_both_ports(nat)
    nat.at(600)
    nat.load(chain_text(**TWO_PORTS, rest={"seconds": 121}))
    nat.at(700)
    edge.stop()
    first = min(nat.logs.iterdir())
    data = first.read_bytes()
    start, end = data.rfind(b"\n", 0, data.find(b'"unmap"')) + 1, data.rfind(b'"event":"map"')
    shutil.copytree(nat.logs, nat.logs / "z")
    (nat.logs / "z" / first.name).write_bytes(data[:start])
    assert subscribers(nat.logs, public, 550) == [B]
    for flawed in data[:start], data[:start] + bytes(end - start) + data[end:]:
        first.write_bytes(flawed)
        assert whois(nat.logs, public, 550, status=1)["answer"] == "unknown"


def test_with_a_file_gone_one_protocols_holder_does_not_speak_for_the_others(edge):
    nat = edge(**TWO_PORTS)
    take_both_ports(nat)
    nat.at(10)
    nat.load(chain_text(**TWO_PORTS, rest={"seconds": 121}))
    public = nat.public(tcp(f"{A}:1", f"{X}:80"))
    nat.at(60)
    edge.stop()
    min(nat.logs.iterdir()).unlink()
    assert whois(nat.logs, public, 40, status=1)["answer"] == "unknown"
    assert subscribers(nat.logs, public, 40, "--protocol", "tcp") == [A]


def test_a_block_that_is_taken_again_after_a_change_is_held_both_times(edge):
    nat = edge(block=256)
    publics = {10: nat.public(udp(f"{A}:1", f"{X}:53"))}
    nat.at(20)
    nat.load(chain_text(block=256, filtering="address_dependent"))
    for seconds in range(21, 700, 100):
        nat.at(seconds)
        publics[500] = nat.public(udp(f"{A}:1", f"{X}:53"))
    edge.stop()
    assert [subscribers(nat.logs, public, at) for at, public in publics.items()] == [[A], [A]]


def test_a_forward_inside_a_block_belongs_to_its_target(edge):
    forward = {"protocol": "tcp", "public": "203.0.113.1:8080", "to": B}
    nat = edge(pool="203.0.113.1", ports="8000-8255", block=256, forwards=[forward])
    nat.out(udp(f"{A}:1", f"{X}:53"))
    nat.at(20)
    edge.stop()
    found = [subscribers(nat.logs, forward["public"], 10, "--protocol", p) for p in ("tcp", "udp")]
    assert found == [[B], [A]]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"groups":4', '"groups":0'),
        ('"inside_port":80,"public"', '"inside_port":80,"pubXic"'),
        ('"protocol":"udp","public"', '"protocol":"udX","public"'),
    ],
)
def test_a_damaged_log_is_named(old, new, edge):
    nat = edge(forwards=[{"public": "203.0.113.1:80", "to": B}])
    public = nat.public(udp(f"{A}:1", f"{X}:53"))
    nat.at(10)
    edge.stop()
    [file] = nat.logs.iterdir()
    file.write_text(file.read_text().replace(old, new))
    said = chainfold("whois", public, "--at", START + 5, "--logs", nat.logs, status=2).stderr
    assert f"{file}: this log is damaged" in said


def test_what_a_fenced_rewriter_goes_on_to_log_names_nobody(edge, tmp_path):
    """Its heir's log is a copy of its first lines, from a later epoch and another process."""
    nat = edge()
    nat.ask("assign", [0] * 64, 7)
    before = nat.public(udp(f"{A}:1", f"{X}:53"))
    nat.at(30)
    after = nat.public(udp(f"{B}:1", f"{X}:53"))
    nat.at(60)
    edge.stop()
    assert subscribers(nat.logs, before, 40) + subscribers(nat.logs, after, 40) == [A, B]
    header, settings = map(json.loads, max(nat.logs.iterdir()).read_text().splitlines()[:2])
    lines = (
        header | {"run": "heir", "part": 0, "after": 0, "time": time_text(START + 20)},
        settings | {"epoch": 8},
        {"time": time_text(START + 60), "event": "alive"},
    )
    (nat.logs / "nat-heir.jsonl").write_text(
        "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    )
    assert subscribers(nat.logs, before, 10) == [A]
    assert [whois(nat.logs, public, 40, status=1)["answer"] for public in (before, after)] == [
        "nobody"
    ] * 2
