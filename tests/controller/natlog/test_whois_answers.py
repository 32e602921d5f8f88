"""`nobody` means that the logs prove it, wherever and however they are kept."""

import bz2
import gzip
import json
import lzma
import shutil
from ipaddress import IPv4Address

import pytest

from chainfold.controller.natlog import excerpts
from chainfold.controller.natlog.reader import read_runs
from chainfold.controller.natlog.whois import Question, answers, time_text
from support.asking import command
from support.carrier import START, A, B, X, chain_text
from support.packets import tcp, udp

TWO_PORTS = {"pool": "203.0.113.1", "ports": "2000-2001", "quotas": {"ports": 2}}
PUBLIC = "203.0.113.1:2000"


def who(logs, when, *more, public=PUBLIC):
    when = when if isinstance(when, str) else START + when
    found = command("whois", public, "--at", when, "--logs", logs, "--json", *more).json
    return found["answer"], *sorted({holder["subscriber"] for holder in found["holders"]})


def take_both_ports(nat, subscriber, make=udp):
    assert len(nat.out(*(make(f"{subscriber}:{n}", f"{X}:53") for n in (1, 2)))) == 2


def write_log(path, *lines):
    path.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))


@pytest.fixture
def logs(edge):
    """From 08:00. A has the port from 08:01:30 to 08:01:40, and B from 08:10:30. A second file starts at 08:05."""
    nat = edge(**TWO_PORTS)
    nat.at(90)
    take_both_ports(nat, A)
    nat.at(100)
    nat.ask("sessions", int(IPv4Address(A)), True)
    nat.at(300)
    nat.load(chain_text(**TWO_PORTS, rest={"seconds": 121}))
    nat.at(630)
    take_both_ports(nat, B)
    nat.at(750)
    edge.stop()
    return nat.logs


def test_a_time_stands_for_its_whole_minute_or_hour(logs):
    assert who(logs, "2027-01-15 08:01 UTC") == ("subscriber", A)
    assert who(logs, "2027-01-15 08:01:00 UTC") == ("nobody",)
    assert who(logs, "2027-01-15 08:03 UTC") == ("nobody",)
    assert who(logs, "2027-01-15T08Z") == ("ambiguous", A, B)
    # The log ends at 08:12:30.
    assert who(logs, "2027-01-15 08:12 UTC", "--protocol", "tcp") == ("unknown",)
    assert who(logs, "2027-01-15 08:12 UTC", "--protocol", "UDP") == ("subscriber", B)
    assert who(logs, f"{START + 95}000", "--protocol", "17") == ("subscriber", A)
    assert who(logs, 95, "--protocol", "6") == ("nobody",)
    # Over an hour, the port has time to rest and go to another.
    min(logs.glob("nat-*")).unlink()
    assert who(logs, "2027-01-15T08Z", "--protocol", "udp") == ("unknown",)


def test_an_address_in_no_pool_and_a_folder_with_no_logs_are_named(logs, tmp_path):
    said = command("whois", "192.0.2.1:2000", "--at", START + 95, "--logs", logs)
    assert (
        said.out == "unknown: 192.0.2.1 is in no pool that these logs had then (203.0.113.1/32)\n"
    )
    (empty := tmp_path / "empty").mkdir()
    (empty / "january.tar.gz").touch()
    said = command("whois", PUBLIC, "--at", "now", "--logs", empty)
    assert said.status == 2
    assert "found no log files" in said.err and "january.tar.gz' was not read" in said.err


def test_compressed_logs_are_read_and_copies_count_once(logs):
    first, second = sorted(logs.glob("nat-*"))
    plain = first.read_bytes()
    first.with_suffix(".jsonl.gz").write_bytes(packed := gzip.compress(plain))
    assert len(command("whois", PUBLIC, "--at", START + 95, "--logs", logs).out.splitlines()) == 2
    first.unlink()
    for suffix, module in (".1.gz", gzip), ("-20270116.xz", lzma), (".bz2", bz2):
        (logs / f"{second.name}{suffix}").write_bytes(module.compress(second.read_bytes()))
    second.unlink()
    assert [who(logs, when) for when in (95, 400, 700)] == [
        ("subscriber", A),
        ("nobody",),
        ("subscriber", B),
    ]
    first.with_suffix(".jsonl.gz").write_bytes(packed[: len(packed) // 2])
    assert who(logs, 95) == ("unknown",)
    first.with_suffix(".jsonl.gz").write_bytes(packed[:-8] + bytes(8))
    assert "is damaged" in command("whois", PUBLIC, "--at", START, "--logs", logs).err


def test_links_are_followed_once(logs, tmp_path):
    (top := tmp_path / "top").mkdir()
    for name, target in ("r1", logs), ("again", logs), ("loop", top), ("r2", tmp_path / "gone"):
        (top / name).symlink_to(target)
    (logs / "up").symlink_to(top)
    lines = command("whois", PUBLIC, "--at", START + 95, "--logs", top).out.splitlines()
    assert (lines[0], len(lines)) == (A, 3)
    assert lines[2] == f"  note: cannot read '{top / 'r2'}': No such file or directory"


def test_a_run_whose_files_lie_on_two_servers_is_read_as_one(logs, tmp_path):
    """The mapping begins in the first file. The second, which covers the time, does not name it."""
    first, second = sorted(logs.glob("nat-*"))
    ends = [line for line in first.read_text().splitlines(keepends=True) if "unmap" in line]
    size = first.stat().st_size
    first.write_text(first.read_text().replace("".join(ends), ""))
    second.write_text(
        second.read_text().replace(f'"after":{size}', f'"after":{first.stat().st_size}')
    )
    (other := tmp_path / "other").mkdir()
    shutil.move(second, other)
    questions = [Question(IPv4Address("203.0.113.1"), 2000, "udp", START + 400, 1)]
    pieces = [
        excerpts.excerpt_of(run, questions, more_elsewhere=True)
        for folder in (other, logs, logs)
        for run in read_runs([folder])
    ]
    sent = [excerpts.from_json(json.loads(json.dumps(excerpts.as_json(each)))) for each in pieces]
    [found] = answers(excerpts.merged(sent), questions)
    assert [holder["subscriber"] for holder in found["holders"]] == [A]


def test_a_mapping_that_outlives_its_nats_name_and_pool_has_one_answer(edge):
    nat = edge(pool="203.0.113.0/30")
    public = nat.public(udp(f"{A}:1", f"{X}:53"))
    nat.at(50)
    nat.load(chain_text(pool="203.0.113.0/30").replace('"nat":', '"renamed":'))
    nat.at(100)
    nat.ask("sessions", int(IPv4Address(A)), True)
    nat.at(200)
    edge.stop()
    found = command("whois", public, "--at", START + 25, "--logs", nat.logs, "--json").json
    assert [(h["subscriber"], h["since"]) for h in found["holders"]] == [(A, time_text(START))]
    assert who(nat.logs, 150, public=public) == ("nobody",)


def test_a_nats_number_may_pass_to_another_chain(logs):
    first, second = sorted(logs.glob("nat-*"))
    size = first.stat().st_size
    first.write_text(first.read_text().replace('"chain":""', '"chain":"old"'))
    text = second.read_text().replace('"chain":""', '"chain":"new"')
    second.write_text(text.replace(f'"after":{size}', f'"after":{first.stat().st_size}'))
    assert who(logs, 95, "--name", "old") == ("subscriber", A)
    assert who(logs, 95, "--name", "new") == ("unknown",)
    assert who(logs, 700, "--name", "new") == ("subscriber", B)


def test_a_rewriter_that_lost_its_shards_at_an_unknown_time_proves_nothing(edge):
    """It learns of the failover late, and its heir's log is missing."""
    nat = edge(**TWO_PORTS)
    nat.ask("assign", [0] * 64, 7)
    take_both_ports(nat, A, tcp)
    nat.at(60)
    nat.ask("assign", [0] * 64, 8)
    nat.at(70)
    edge.stop()
    last = max(nat.logs.glob("nat-*"))
    last.write_text(last.read_text().replace("f" * 16, "0" * 16))
    said = command("whois", PUBLIC, "--at", START + 30, "--protocol", "udp", "--logs", nat.logs)
    assert said.out.startswith("unknown: the log of the rewriter that took that port over")


def test_a_clock_set_back_between_two_runs_is_no_early_failover(edge):
    """The second run starts at 08:00:20 by the clock, and 100 s after the first by its uptime."""
    nat = edge(**TWO_PORTS)
    nat.ask("assign", [0] * 64, 7)
    nat.at(30)
    take_both_ports(nat, A)
    nat.at(60)
    edge.stop()
    last = max(nat.logs.glob("nat-*"))
    header, settings, *rest = map(json.loads, last.read_text().splitlines())
    header |= {"boot": "one", "uptime": 5000}
    write_log(last, header, settings, *rest)
    later = {"run": "next", "part": 0, "after": 0, "uptime": 105_000, "time": time_text(START + 20)}
    alive = {"time": time_text(START + 60), "event": "alive"}
    write_log(nat.logs / "nat-next.jsonl", header | later, settings | {"epoch": 8}, alive)
    assert who(nat.logs, 40) == ("subscriber", A)
