"""Rebuilds that something stands in the way of. The chain goes on forwarding through each."""

import json
import os
import re
import shutil
import signal
import time
from itertools import count

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.backends.p4.source import folder_or_bundled
from chaos.bed import faulty as obey_faults
from chaos.bed import running, set_fault, tables_of
from chaos.traffic import UNHARMED
from support.carrier import A, X
from support.isolating import isolated
from support.packets import reply_to, udp
from support.releases import (
    another_release,
    history,
    in_state,
    restart,
    until_fresh,
    until_stuck,
)
from support.running import SLOW, chainfold
from support.tenancy import chain_file, raw_rack

pytestmark = SLOW

# Has the rewriters refuse a generation, as they do a program of a format that they do not know.
REFUSING = """
_stage = RewriterClient.stage

async def _refusing(self, program):
    if Path({flag!r} + str(program.generation)).exists():
        program = program._replace(data=program.data[:4] + b"\\xff" + program.data[5:])
    return await _stage(self, program)

RewriterClient.stage = _refusing
"""


def to(port):
    return udp(f"{A}:4000", f"{X}:{port}")


def reload(rack, **settings):
    rack.file["switch"] |= settings
    rack.write_file()
    rack.client.ask("POST", "reload")


def unharmed(bed):
    found = bed.traffic.outcome(bed.start)
    assert {key: found[key] for key in UNHARMED} == UNHARMED


@isolated
def test_missing_and_damaged_builds_are_made_again(folder):
    with running(folder, "ovs") as bed:
        rack = bed.rack
        rack.apply(bed.b)
        builds = [version["build"] for version in history(rack)]
        for harm in "DELETE FROM builds", "UPDATE builds SET data = substr(data, 1, 99)":
            rack.stop("controller")
            in_state(rack, f"{harm} WHERE id NOT LIKE 'sources-%'")
            rack.start_controller()
            assert until_fresh(rack)["default"]["build"] == builds[1]
        assert rack.client.ask("POST", "chains", "default", "rollback")["proof"] == "whole"

        rack.stop("controller")  # A build has a copy of its sources.
        in_state(rack, "DELETE FROM builds WHERE id LIKE 'sources-%'")
        rack.file["switch"]["exact"] = "yes"
        rack.start_controller()
        assert until_fresh(rack)["default"]["build"] not in builds

        rack.stop("controller")
        in_state(rack, "DELETE FROM builds")
        before = tables_of(rack).dump()
        rack.start_controller()
        assert "apply them again" in until_stuck(rack, "missing or damaged")["remedy"]
        assert tables_of(rack).dump() == before
        rack.apply(bed.a)
        assert until_fresh(rack)["default"]["version"] == 3
        unharmed(bed)


@isolated
def test_a_rebuild_that_does_not_fit_waits_for_leave_to_stop_the_traffic(folder):
    chain = chain_file(folder, "chain", range(1, 200, 2))
    with raw_rack(folder, rewriters=1) as (rack, wires):
        rack.apply(chain)
        reply = reply_to(wires.through("inside", to(2)))
        held = sum(table["entries"] for table in rack.status()["switch"]["tables"])
        reload(rack, entries=held + 10, tables=100)
        assert "chainfold rebuild --disruptive" in until_stuck(rack, "has room")["remedy"]
        assert "give --disruptive" in chainfold("apply", chain, status=2).stderr
        assert "would be rebuilt" in chainfold("rebuild", "--disruptive", "--dry-run").stdout
        assert rack.status()["stale"] and wires.through("outside", reply)
        assert "version 1 of default is rebuilt" in chainfold("rebuild", "--disruptive").stdout
        assert not rack.status()["stale"]
        assert wires.through("outside", reply) and wires.drops("inside", to(1))
        assert "nothing was changed" in chainfold("rebuild").stdout


@pytest.mark.parametrize(("old", "new"), [("ovs", "openflow13"), ("openflow13", "ovs")])
@isolated
def test_a_build_for_the_other_openflow_target_denies_fragments_while_it_waits(folder, old, new):
    """The switch changes how it reads fragments as soon as the controller connects."""
    rules = ["deny udp any any eq 1", "permit ip any any"]
    functions = {"fw": {"firewall": {"outbound": {"rules": rules}}}}
    (chain := folder / "chain.yaml").write_text(json.dumps({"functions": functions}))
    denied, permitted = (udp(f"{A}:4000", f"{X}:{port}", fragment=0x2000) for port in (1, 2))
    with raw_rack(folder, old, rewriters=1) as (rack, wires):
        rack.apply(chain)
        reload(rack, target=new, entries=1)
        until_stuck(rack, "has room")
        assert wires.drops("inside", denied) and wires.through("inside", permitted)
        reload(rack, entries=10_000)
        until_fresh(rack)
        assert wires.drops("inside", denied) and wires.through("inside", permitted)


@isolated
def test_status_says_when_a_changed_rack_file_is_not_in_force(folder):
    with raw_rack(folder, "ovs", rewriters=1) as (rack, _):
        for exact, refused in ("perhaps", True), ("true", False):
            rack.file["switch"]["exact"] = exact
            rack.write_file()
            os.kill(rack.daemons["controller"].pid, signal.SIGHUP)
            status = rack.until(lambda status, wanted=refused: bool(status["problems"]) == wanted)
            assert ("not in force" in "".join(status["problems"])) == refused


@isolated
def test_rewriters_that_refuse_the_new_program_or_the_old_one(folder):
    flag = folder / "refuse"
    release = another_release(
        folder, module="controller/rewriter/client.py", code=REFUSING.format(flag=str(flag))
    )
    chain = chain_file(folder, "chain", [1])
    with raw_rack(folder) as (rack, wires):
        rack.apply(chain)
        reply = reply_to(wires.through("inside", to(2)))
        (folder / "refuse1").touch()
        restart(rack, release)
        until_stuck(rack, "refused 'stage'")
        assert "refused 'stage'" in chainfold("apply", chain, status=2).stderr
        assert wires.through("outside", reply) and wires.drops("inside", to(1))

        # Upgraded rewriters that take only the new program.
        rack.stop("controller")
        (folder / "refuse1").rename(folder / "refuse0")
        for name in "r1", "r2":
            rack.stop(name)
            rack.start_rewriter(name)
        rack.start_controller()
        assert until_fresh(rack)["default"]["version"] == 1
        rack.settle()
        assert wires.through("inside", to(2)) and wires.drops("inside", to(1))


@isolated
def test_a_controller_killed_at_any_step_of_a_rebuild_finishes_it(folder):
    with running(folder, "ovs", prepare=obey_faults) as bed:
        rack, sizes = bed.rack, {}
        for kills, step in enumerate(count(1, 2)):
            tables = 254 if kills % 2 else 100
            set_fault(rack, "die", step)
            reload(rack, tables=tables)
            fault, controller = folder / "fault", rack.daemons.pop("controller")
            while not fault.read_text().startswith("died") and not is_rebuilt(rack):
                time.sleep(0.05)
            died = fault.read_text().startswith("died")
            set_fault(rack)
            controller.stop()
            rack.start_controller()
            rack.until(lambda status: status["switch"]["connected"] and not status["stale"])
            rack.client.ask("POST", "chains", "default", "rebuild")  # Waits for the repair.
            sizes.setdefault(tables, set()).add(len(tables_of(rack).dump()))
            if not died:
                break
        assert kills > 3 and all(len(own) == 1 for own in sizes.values()), sizes
        assert len(history(rack)) == 1 and len(in_state(rack, "SELECT id FROM builds")) == 2
        unharmed(bed)


def is_rebuilt(rack):
    try:
        return not rack.status()["stale"]
    except ChainfoldError:
        return False


@pytest.mark.p4
@isolated
def test_a_p4_program_is_known_by_its_text_and_a_new_one_waits_for_leave(folder):
    with raw_rack(folder, "p4") as (rack, wires):
        for vlan, name in (1, "default"), (2, "other"):
            ports = {side: {"port": side, "vlan": vlan} for side in ("inside", "outside")}
            rack.apply(chain_file(folder, name, [vlan]), name=name, ports=ports)
        replies = {vlan: reply_to(wires.through("inside", to(9), vlan)) for vlan in (1, 2)}
        source = shutil.copytree(folder_or_bundled(None), folder / "p4src")
        reload(rack, p4src=str(source))
        assert not rack.status()["stale"]

        # An edit that leaves the pipeline alone. Shards still move while the rebuild waits.
        with (source / "tna.p4").open("a") as file:
            file.write("// A comment.\n")
        reload(rack, entries=1)
        until_stuck(rack, "has room")
        chainfold("drain", "r1")
        assert all(wires.through("outside", reply, vlan) for vlan, reply in replies.items())
        reload(rack, entries=100_000)
        until_fresh(rack)

        sizes = source / "shared/sizes.p4"
        sizes.write_text(re.sub(r"(ACL_1_SIZE = \d+)", r"\g<1>0", sizes.read_text()))
        reload(rack)
        assert "rebuild --disruptive" in until_stuck(rack, "another P4 program")["remedy"]
        assert all(wires.through("outside", reply, vlan) for vlan, reply in replies.items())
        assert (
            json.loads(chainfold("rebuild", "--disruptive", "--json").stdout)["how"] == "pipeline"
        )
        assert not rack.status()["stale"]
        for vlan, reply in replies.items():
            assert wires.through("outside", reply, vlan) and wires.drops("inside", to(vlan), vlan)
