"""Held ports across crashes, restarts, reboots and changes, on the real rewriter."""

import asyncio
import json
import shutil
import time
from contextlib import closing

import pytest

from chainfold.common.paths import scratch_folder
from chainfold.controller.config.addresses import Address
from chainfold.controller.rewriter.client import RewriterClient
from chainfold.controller.rewriter.holddown import Holds
from support.carrier import A, B, C, X, chain_text
from support.live import Machine, settings_line, write_released_log
from support.packets import udp

SMALL = {"pool": "203.0.113.1", "ports": "2000-2015", "shards": 1, "quotas": {"ports": 16}}
ALL = {f"203.0.113.1:{port}" for port in range(2000, 2016)}


def until_open(machine, subscriber, count):
    deadline = time.monotonic() + 20
    while not (opened := machine.open(subscriber, count)):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return opened


@pytest.mark.parametrize("block", [{}, {"block": 4}])
def test_ports_given_out_just_before_each_of_two_crashes_rest_without_any_log(machine, block):
    taken = []
    for subscriber, count in (A, 4), (B, 4), (C, 16):
        machine.start(**SMALL, **block)
        taken.append(machine.open(subscriber, count))
        machine.crash()
        shutil.rmtree(machine.logs)
    assert [len(own) for own in taken] == [4, 4, 8]
    assert set().union(*taken) == ALL


def test_after_a_clean_stop_ports_rest_for_their_time_and_no_longer(machine):
    settings = SMALL | {"rest": {"seconds": 2}}
    machine.start(**settings)
    assert machine.open(A, 16) == ALL
    stopped = time.monotonic()
    machine.stop()
    machine.start(**settings)
    until_open(machine, B, 16)
    assert time.monotonic() - stopped >= 2


@pytest.mark.parametrize(("block", "step"), [({}, 3600), ({"block": 4}, -3600)])
def test_without_ledgers_the_logs_say_which_ports_rest_despite_a_step(machine, block, step):
    machine.step_clock(0)
    machine.start(**SMALL, **block)
    before = machine.open(A, 4)
    machine.reboot()
    machine.step_clock(step)
    machine.start(**SMALL, **block)
    assert until_open(machine, B, 16) == ALL - before


@pytest.mark.parametrize("damage", [b"", b"CFHP" + bytes(200)])
def test_a_damaged_ledger_is_made_up_for_by_the_logs(machine, damage):
    machine.start(**SMALL)
    before = machine.open(A, 4)
    machine.stop()
    (machine.folder / "r.sock.ports").write_bytes(damage)
    machine.start(**SMALL)
    assert until_open(machine, B, 16) == ALL - before


@pytest.mark.parametrize(("age", "rests"), [(5, True), (200, False)])
def test_a_released_log_is_read_from_its_first_file_if_it_ended_lately(machine, age, rests):
    machine.start(**SMALL)
    machine.stop()
    lasting, ended = set(sorted(ALL)[:5]), sorted(ALL)[5:]
    settings = settings_line(machine.logs)
    write_released_log(machine.logs, settings, time.time() - age, lasting, 65, ended)
    machine.start(**SMALL)
    assert until_open(machine, B, 16) == (ALL - lasting if rests else ALL)


@pytest.mark.slow
def test_after_a_reboot_a_checkpoint_stands_for_the_log_before_it(machine):
    settings = {"pool": "203.0.113.0/30", "shards": 1, "quotas": {"ports": 60000, "rate": 65535}}
    options = "--flows", 300000, "--log-size", 1024
    machine.start(*options, **settings)
    for host in range(4):
        machine.nat.flood("inside", (udp(f"100.64.1.{host}:{n}", f"{X}:53") for n in range(55000)))
    made = machine.nat.ask("state")["cores"][0]["created"]
    deadline = time.monotonic() + 20
    while not (machine.logs / ".held-ports").exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    machine.reboot()
    for path in sorted(machine.logs.glob("nat-*"))[:20]:
        path.unlink()
    machine.start(*options, **settings)
    until_open(machine, A, 1)
    time.sleep(0.1)
    assert machine.nat.ask("state")["cores"][0]["resting"] == made > 200000


@pytest.mark.parametrize("remote", [False, True])
def test_an_heir_rests_the_ports_that_a_controller_knew_of(machine, tmp_path, remote):
    """Of a remote rewriter it knows only what it was fed. Of a local one it needs no feed."""
    machine.start(**SMALL, block=4)
    holds = Holds(Address("tcp", "r", 1) if remote else Address("unix", str(machine.socket)))

    async def follow():
        following = asyncio.create_task(
            holds.follow(lambda: RewriterClient.connect("r", machine.socket))
        )
        await asyncio.sleep(0)
        return following

    async def hear_of(count):
        async with asyncio.timeout(20):
            while sum(len(held.runs) for held in holds.for_survivors() or ()) < 16 * count:
                await asyncio.sleep(0.01)

    before = machine.open(A, 4)
    if remote:
        following = machine.wait(follow())
        machine.wait(hear_of(1))
    before |= machine.open(B, 4)
    if remote:
        machine.wait(hear_of(2))
        following.cancel()
    machine.crash()
    with scratch_folder() as folder, closing(Machine(folder, tmp_path / "own")) as heir:
        heir.start(**SMALL, block=4)
        for held in holds.for_survivors():
            heir.nat.ask("hold", *held)
        assert heir.open(C, 16) == ALL - before


def test_ports_rest_though_a_change_gives_them_to_another_core(machine):
    machine.start(cores=2, **SMALL)
    before = machine.open(A, 10)
    machine.nat.load(chain_text(**SMALL | {"shards": 2, "quotas": {"ports": 8}}))
    assert machine.open("100.64.0.4", 8) | machine.open("100.64.0.5", 8) == ALL - before


def test_ports_rest_though_their_nat_is_removed_and_put_back(machine):
    machine.start(**SMALL)
    before = machine.open(A, 10)
    machine.nat.load(json.dumps({"functions": {"n": {"napt": {"address": "192.0.2.2"}}}}))
    machine.nat.load(chain_text(**SMALL))
    assert machine.open(B, 16) == ALL - before
