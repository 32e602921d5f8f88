"""`whois` across a step of the wall clock, which the log may or may not record.

stepped-logs/ holds what rewriters wrote in `live_through_a_step`: one that records steps, and an
earlier one that does not.
"""

import shutil
import time
from functools import partial
from ipaddress import IPv4Address
from pathlib import Path

import pytest

from chainfold.controller.natlog.reader import read_runs, seconds
from chainfold.controller.natlog.whois import Question
from chainfold.topologies.runtime.rewriters import Launch
from support import resident
from support.carrier import A, B, C, Edge, X, chain_text, entries
from support.nat_logs import look_up
from support.packets import tcp, udp

STORED = Path(__file__).parent / "stepped-logs"
HOUR = 3600


def live_through_a_step(folder, monkeypatch, step):
    """A has both UDP ports before the step, and B after it. C has a TCP port across it."""
    if not (library := next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)):
        pytest.skip("libfaketime is not installed")
    (offset := folder / "offset").write_text("+0")
    faked = {
        "LD_PRELOAD": str(library),
        "FAKETIME_TIMESTAMP_FILE": str(offset),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }
    monkeypatch.setattr(resident, "REPEATABLE", ())
    monkeypatch.setattr(resident, "Launch", partial(Launch, environment=faked))
    with resident.resident(1, "--log", folder / "logs") as running:
        nat = Edge(running, folder)
        nat.load(
            chain_text(
                pool="203.0.113.1", ports="2000-2001", quotas={"ports": 2}, rest={"seconds": 1}
            )
        )
        assert len(nat.out(udp(f"{A}:1", f"{X}:53"), udp(f"{A}:2", f"{X}:53"))) == 2
        assert nat.out(tcp(f"{C}:1", f"{X}:80"))
        time.sleep(2.5)
        nat.ask("sessions", int(IPv4Address(A)), True)
        time.sleep(2.5)
        (folder / "next").write_text(f"{step:+}")
        (folder / "next").replace(offset)
        time.sleep(1.5)
        assert len(nat.out(udp(f"{B}:1", f"{X}:53"), udp(f"{B}:2", f"{X}:53"))) == 2
        time.sleep(2)
        nat.ask("sessions", int(IPv4Address(C)), True)
        time.sleep(1)
    return folder / "logs"


class Story:
    def __init__(self, logs):
        self.logs = logs
        begun = {entry["subscriber"]: entry for entry in entries(logs, "map")}
        self.began = {name: seconds(entry["time"]) for name, entry in begun.items()}
        self.tcp_port = begun[C]["port"]

    def ask(self, protocol, when, port=None):
        port = port or (self.tcp_port if protocol == "tcp" else 2000)
        question = Question(IPv4Address("203.0.113.1"), port, protocol, when, 0)
        return look_up(read_runs([self.logs]), question)

    def who(self, *question):
        found = self.ask(*question)
        return found["answer"], *sorted({holder["subscriber"] for holder in found["holders"]})


@pytest.fixture(params=["unrecorded", "recorded", pytest.param("live", marks=pytest.mark.slow)])
def story(request, tmp_path, monkeypatch):
    def with_step(step):
        if request.param == "live":
            return Story(live_through_a_step(tmp_path, monkeypatch, step))
        return Story(
            STORED / request.param / {HOUR: "forward", -HOUR: "back", -6: "back-a-little"}[step]
        )

    return with_step


def check_an_hours_step(logs, step):
    before, after = logs.began[A] + 1, logs.began[B] + 1
    assert [logs.who("udp", when) for when in (before, after)] == [
        ("subscriber", A),
        ("subscriber", B),
    ]
    assert [logs.who("tcp", when) for when in (before, after)] == [("subscriber", C)] * 2
    assert logs.who("udp", after - 1.4) == ("nobody",)
    assert logs.who("tcp", before, logs.tcp_port ^ 1) == ("nobody",)
    # The reporter's clock was right all along, and the rewriter's only since the step.
    corrected = logs.ask("udp", before + step)
    assert (corrected["answer"], corrected["holders"][0]["subscriber"]) == ("subscriber", A)
    assert "was stepped by" in corrected["notes"][-1]
    assert logs.who("tcp", before + step / 2) == ("unknown",)


def test_a_step_back_loses_no_mapping(story):
    check_an_hours_step(story(-HOUR), -HOUR)


def test_a_step_forward_loses_no_mapping_and_explains_the_skipped_time(story):
    logs = story(HOUR)
    check_an_hours_step(logs, HOUR)
    assert "which skipped that time" in logs.ask("udp", logs.began[A] + HOUR / 2)["why"]
    # It may have been the clock before the step that was right.
    assert logs.who("udp", logs.began[B] + 1 - HOUR) == ("subscriber", B)


def test_a_time_that_came_twice_names_both_holders(story):
    logs = story(-6)
    when = max(logs.began[A], logs.began[B]) + 0.5
    assert logs.who("udp", when) == ("ambiguous", A, B)
    assert "may have come twice" in logs.ask("udp", when)["notes"][0]
    assert logs.who("tcp", when) == ("subscriber", C)


def test_a_gap_in_the_marks_that_nothing_explains_proves_nothing(tmp_path):
    """Without C's end, a step forward looks like a stall."""
    for path in shutil.copytree(STORED / "unrecorded/forward", tmp_path / "logs").iterdir():
        lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join(line for line in lines if not (C in line and "unmap" in line)))
    logs = Story(tmp_path / "logs")
    found = logs.ask("udp", logs.began[A] + HOUR / 2)
    assert found["answer"] == "unknown" and "may have skipped that time" in found["why"]
    assert [logs.who("udp", logs.began[name] + 1)[1] for name in (A, B)] == [A, B]
