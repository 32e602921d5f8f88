"""No step of the date moves the deadline of a change that awaits confirmation."""

import json
import time
from dataclasses import replace
from pathlib import Path

import pytest

from chainfold.controller.store import clock
from chainfold.controller.store.clock import RackClock
from chaos.hindered import kill, reading_state
from support.isolating import isolated
from support.releases import in_state
from support.running import SLOW
from support.tenancy import chain_file, raw_rack

FAKETIME = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)


class Machine:
    """Stands in for the `time` module."""

    def __init__(self, date, uptime):
        self.date, self.uptime = date, uptime

    def time(self):
        return self.date

    def monotonic(self):
        return self.uptime


def test_the_clock_counts_a_restart_and_goes_on_from_its_reading_after_a_reboot(monkeypatch):
    monkeypatch.setattr(clock, "time", machine := Machine(date=5000, uptime=100))
    first = RackClock(None)
    assert first.now() == 5000  # Earlier releases stored deadlines in Unix time.
    machine.date, machine.uptime = 1400, 110
    reading = first.reading()
    assert reading.seconds == 5010
    machine.date, machine.uptime = 90000, 130
    assert RackClock(reading).now() == 5030
    assert RackClock(replace(reading, boot="another")).now() == 5010


def steppable(rack):
    """The controller's date is off by what the file `step` says."""
    (rack.folder / "step").write_text("+0")
    rack.serve = (
        "env",
        f"LD_PRELOAD={FAKETIME}",
        f"FAKETIME_TIMESTAMP_FILE={rack.folder / 'step'}",
        "FAKETIME_NO_CACHE=1",
        "FAKETIME_DONT_FAKE_MONOTONIC=1",
        "NO_FAKE_STAT=1",
        *rack.serve,
    )


def step(rack, seconds):
    (rack.folder / "next").write_text(f"{seconds:+}")
    (rack.folder / "next").rename(rack.folder / "step")


def seconds_left(rack):
    return rack.until(bool)["chains"][0]["confirm_within"]


@SLOW
@pytest.mark.skipif(not FAKETIME, reason="needs libfaketime")
@isolated
def test_a_deadline_holds_across_steps_restarts_and_reboots(folder):
    with raw_rack(folder, rewriters=1, prepare=steppable) as (rack, _):
        rack.apply(chain_file(folder, "chain", [1], "napt"))
        rack.apply(chain_file(folder, "chain", [2], "napt"), confirm_within=600)
        step(rack, 3600)
        time.sleep(3)
        assert 500 < (before := seconds_left(rack)) <= 597

        kill(rack, "controller")
        rack.start_controller()
        assert 500 < seconds_left(rack) < before

        kill(rack, "controller")
        state = json.loads(in_state(rack, "SELECT data FROM state")[0][0])
        state["clock"] |= {"boot": "an earlier one", "monotonic": 1e9}
        in_state(rack, "UPDATE state SET data = ?", json.dumps(state).encode())
        step(rack, 7200)
        rack.start_controller()
        assert 500 < seconds_left(rack) < 599

        rack.settle()
        rack.client.ask("POST", "chains", "default", "confirm")
        rack.apply(chain_file(folder, "chain", [3], "napt"), confirm_within=2)
        step(rack, -3600)
        rack.until(lambda status: status["chains"][0]["version"] == 4)


@SLOW
@isolated
def test_neither_a_backup_nor_a_lack_of_room_stops_the_rollback_at_a_deadline(folder):
    with raw_rack(folder, rewriters=1) as (rack, _):
        rack.apply(chain_file(folder, "chain", range(1, 200, 2), "napt"))
        held = sum(table["entries"] for table in rack.status()["switch"]["tables"])
        rack.file["switch"]["entries"] = held + 20
        rack.write_file()
        rack.client.ask("POST", "reload")
        rack.settle()
        other = chain_file(folder, "chain", range(1, 200, 2))
        assert rack.apply(other, confirm_within=2, disruptive=True)["how"] == "replaced"
        with reading_state(rack):
            rack.until(lambda status: status["chains"][0]["version"] == 3)
