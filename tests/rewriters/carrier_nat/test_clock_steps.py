"""The real rewriter, while its wall clock is stepped."""

import json
import os
import time
from datetime import datetime

import pytest

from support.carrier import A, B, C, entries
from support.running import chainfold

SMALL = {"pool": "203.0.113.1", "ports": "2000-2015", "shards": 1, "quotas": {"ports": 16}}
DAY = 86400


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(("step", "block"), [(3600, {}), (-3600, {}), (-2 * DAY, {"block": 4})])
def test_the_log_records_a_step_and_whois_is_right_on_both_sides_of_it(machine, step, block):
    machine.step_clock(0)
    machine.start(**SMALL, **block, rest={"seconds": 0})
    [early], before = machine.open(A, 1), time.time()
    time.sleep(0.3)
    machine.step_clock(step)
    eventually(lambda: len([*machine.logs.glob("nat-*")]) == 2)
    [late], after = machine.open(B, 1), time.time() + step
    time.sleep(0.3)
    machine.nat.ask("sessions", 0x64400002, True)
    machine.stop()

    [noted] = entries(machine.logs, "clock_step")
    assert seconds(noted["time"]) - seconds(noted["from"]) == pytest.approx(step, abs=0.01)
    assert [header["part"] for header in entries(machine.logs, "file")] == [0, 1]
    [end] = entries(machine.logs, "unmap", "unblock")
    assert end["since"] == entries(machine.logs, "map", "block")[0]["time"]
    for public, at, subscriber in (early, before, A), (early, after, A), (late, after, B):
        asked = chainfold(
            "whois", public, "--at", at, "--protocol", "udp", "--logs", machine.logs, "--json"
        )
        assert json.loads(asked.stdout)["holders"][0]["subscriber"] == subscriber


def test_a_step_forwards_frees_no_port_early(machine):
    machine.step_clock(0)
    machine.start(**SMALL)
    first = machine.open(A, 4)
    machine.nat.ask("sessions", 0x64400002, True)
    machine.step_clock(3600)
    eventually(lambda: len([*machine.logs.glob("nat-*")]) == 2)
    second = machine.open(B, 4)
    machine.crash()
    machine.step_clock(7200)
    machine.start(**SMALL)
    third = machine.open(C, 16)
    assert (len(third), len(first | second | third)) == (8, 16)


def test_a_step_forwards_deletes_no_log_that_is_not_truly_old(machine):
    def plant(days):
        path = machine.logs / f"nat-20000101T000000Z-{days:02}-000000.jsonl"
        path.touch()
        os.utime(path, (time.time() - days * DAY,) * 2)
        return path

    machine.step_clock(0)
    machine.start("--log-days", 30, **SMALL)
    recent, old, own = plant(29), plant(31), min(machine.logs.glob("nat-2[0-9][1-9]*"))
    machine.step_clock(365 * DAY)
    eventually(lambda: not old.exists())
    machine.crash()
    old = plant(32)
    machine.step_clock(730 * DAY)
    machine.start("--log-days", 30, **SMALL)
    eventually(lambda: not old.exists())
    machine.stop()
    assert recent.exists()
    assert own.exists()
