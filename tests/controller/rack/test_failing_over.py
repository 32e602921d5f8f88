"""Nothing that is wrong with a disk, the store or a build keeps shards from following a failover."""

import asyncio
import json
import os
import signal
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from chainfold.controller.store import state as states
from chainfold.controller.store.manager import StateManager
from chainfold.controller.store.sqlite import SqliteStore
from chainfold.controller.store.state import RackState
from chaos import hindered
from chaos.bed import faulty, set_fault
from chaos.checks import shortfalls
from support.carrier import A, X
from support.isolating import isolated
from support.packets import reply_to, udp
from support.releases import in_state, until_stuck
from support.running import SLOW, chainfold
from support.tenancy import chain_file, raw_rack

P4 = pytest.mark.p4


@pytest.mark.parametrize(
    ("check", "target"),
    [
        pytest.param("full-heir", "ovs", marks=SLOW),
        pytest.param("healthy-heir", "ovs", marks=SLOW),
        pytest.param("state-reader", "ovs", marks=SLOW),
        pytest.param("etcd-stall", "ovs", marks=SLOW),
        pytest.param("unknown-rows", "p4", marks=[SLOW, P4]),
        pytest.param("lost-build", "ovs", marks=SLOW),
    ],
)
@isolated
def test_a_hindered_failover(folder, check, target):
    found, wanted = hindered.CHECKS[check](folder, target)
    assert not [key for key in shortfalls(found, wanted) if "seconds" not in key], found


@SLOW
@pytest.mark.parametrize("target", ["ovs", "openflow13"])
@isolated
def test_a_napt_whose_build_is_lost_keeps_its_flows_through_a_drain(folder, target):
    def open_flows(port):
        frames = (udp(f"{A}:{port}", f"198.51.100.{n}:{n}") for n in range(1, 33))
        return [reply_to(wires.through("inside", frame)) for frame in frames]

    with raw_rack(folder, target) as (rack, wires):
        rack.apply(chain_file(folder, "chain", nat="napt"))
        replies = open_flows(4000)
        rack.stop("controller")
        in_state(rack, "DELETE FROM builds")
        rack.start_controller()
        until_stuck(rack, "missing or damaged")
        assert all(rewriter["cores"][0]["flows"] for rewriter in rack.settle()["rewriters"])
        chainfold("drain", "r1")
        rack.stop("r1")
        assert all(wires.through("outside", reply) for reply in replies + open_flows(4001))


@SLOW
@isolated
def test_a_drain_goes_on_when_a_third_rewriter_fails_during_it(folder):
    with raw_rack(folder, "ovs", 3, faulty) as (rack, wires):
        rack.apply(chain_file(folder, "chain", nat="napt"))
        frames = (udp(f"{A}:4000", f"198.51.100.{n}:{n}") for n in range(1, 33))
        replies = [reply_to(wires.through("inside", frame)) for frame in frames]
        chainfold("drain", "r1")
        set_fault(rack, "slow move")
        os.kill(rack.daemons["r1"].pid, signal.SIGKILL)
        chainfold("drain", "r2")
        assert [rewriter["shards"] for rewriter in rack.status()["rewriters"]] == [0, 0, 64]
        assert all(wires.through("outside", reply) for reply in replies)


def test_a_decision_holds_while_a_reader_blocks_a_commit_and_both_are_stored(tmp_path):
    async def scenario():
        store = SqliteStore(tmp_path / "state.db")
        async with store.in_charge():
            manager = StateManager(store, RackState({}), lambda _: None)
            with closing(sqlite3.connect(tmp_path / "state.db")) as reader:
                reader.execute("BEGIN")
                reader.execute("SELECT * FROM state").fetchall()
                drain = manager.commit(lambda state: replace(state, drained=("r2",)), {}, False)
                committing = asyncio.create_task(drain)
                await asyncio.sleep(0)
                manager.commit_later(lambda state: replace(state, fenced=("r1",)))
                assert (manager.state.fenced, manager.state.drained) == (("r1",), ())
            await committing
            await manager.commit(lambda state: state, {}, False)
            return manager.state, states.decoded(await store.load())

    for state in asyncio.run(scenario()):
        assert (state.fenced, state.drained) == (("r1",), ("r2",))


# The controller, with the switch's answer to a push held back for longer than the time between pings.
_LATE_PUSH = """
import asyncio, sys
from finsy.proto import p4r_grpc
from chainfold.cli.main import main

class Stub(p4r_grpc.P4RuntimeStub):
    def __init__(self, channel):
        super().__init__(channel)
        push = self.SetForwardingPipelineConfig

        async def late(request):
            answer = await push(request)
            await asyncio.sleep(1.2)
            return answer

        self.SetForwardingPipelineConfig = late

p4r_grpc.P4RuntimeStub = Stub
sys.exit(main())
"""


@SLOW
@P4
@isolated
def test_a_late_answer_to_a_push_is_not_taken_for_a_restart(folder):
    def prepare(rack):
        (folder / "late.py").write_text(_LATE_PUSH)
        rack.serve = sys.executable, "-P", str(folder / "late.py"), "serve"

    with raw_rack(folder, "p4", 1, prepare) as (rack, wires):
        rack.apply(chain_file(folder, "chain", [1]))
        hindered.edit_p4_program(rack)
        rack.write_file()
        rack.client.ask("POST", "reload")
        rack.until(lambda status: "another P4 program" in str(status["problems"]))
        done = chainfold("apply", chain_file(folder, "chain", [2]), "--disruptive", "--json")
        assert json.loads(done.stdout)["how"] == "pipeline"
        assert wires.through("inside", udp(f"{A}:4000", f"{X}:1"))
        assert wires.drops("inside", udp(f"{A}:4000", f"{X}:2"))
        assert "restarted" not in str(rack.status()["events"])
