"""A fix, or a change of settings, reaches a running rack."""

import json
import shutil
import time

import pytest

from chainfold.common.errors import ChainfoldError
from chaos.bed import running
from chaos.restarting import start_etcd
from chaos.traffic import UNHARMED
from support.carrier import A, X
from support.isolating import isolated
from support.packets import checksum, tcp, udp
from support.releases import another_release, chains, history, restart, until_fresh, until_stuck
from support.running import ROOT, SLOW, chainfold
from support.tenancy import chain_file, raw_rack

CHECKED = """FromDevice(inside) -> Classifier(12/0800) -> CheckIPHeader(OFFSET 14)
    -> IPFilter(deny udp dst port {}, allow all) -> ToDevice(outside);"""

# Added to the rewriters' client, this leaves only the keys that an earlier rewriter sends.
WITHOUT_NIC_KEYS = """
async def _earlier(self, line, body=b"", command=RewriterClient.command):
    answer = await command(self, line, body)
    for state in answer, self.last:
        del state["first_shard_core"]
        state["devices"] = [{"queues": d["queues"], "steers": False} for d in state["devices"]]
    return answer

RewriterClient.command = _earlier
"""


def to(port):
    return udp(f"{A}:4000", f"{X}:{port}")


def short_first_fragment(port):
    """It has the ports of a TCP header, and no more of it than 8 bytes."""
    frame = tcp(f"{A}:4000", f"{X}:{port}", fragment=0x2000)
    header = frame[14:16] + (28).to_bytes(2) + frame[18:24] + bytes(2) + frame[26:34]
    return frame[:14] + header[:10] + checksum(header).to_bytes(2) + header[12:] + frame[34:42]


def denied(wires, vlan=0):
    """Which of UDP ports 1 and 2 the chain drops."""
    return [port for port in (1, 2) if not wires.through("inside", to(port), vlan, 0.5)]


def from_format_1(rack):
    """released/make_state.py says what is in it."""
    (rack.folder / "state").mkdir()
    shutil.copy(ROOT / "tests/controller/rack/released/state.db", rack.folder / "state")
    rack.settle = lambda: rack.until(lambda status: status["switch"]["connected"])


@isolated
def test_a_state_of_format_1_opens_whole_is_rebuilt_and_rolls_back(folder):
    with raw_rack(folder, rewriters=1, prepare=from_format_1) as (rack, wires):
        obstacle = until_stuck(rack, "no longer compiles", "shaped")
        status = rack.until(
            lambda s: (
                s["stale"] == ["shaped"] and chains(s)["trial"]["version"] == 3 and not s["step"]
            )
        )
        assert {name: chain["version"] for name, chain in chains(status).items()} == {
            "edge": 2,
            "shaped": 2,
            "trial": 3,
        }
        assert [denied(wires, vlan) for vlan in (1, 2, 3)] == [[2], [1], [2]]
        # Only the chain that could not be rebuilt still has the old compiler's leak.
        telnet = short_first_fragment(23)
        assert wires.drops("inside", telnet, 2) and wires.through("inside", telnet, 3)

        # The chain that is now refused goes on as it was, and every view says so.
        assert obstacle["place"].startswith("filter.click:3") and "Shaper" in obstacle["cause"]
        said = chainfold("status").stdout
        assert said.startswith("forwarding, but stale")
        assert "stale: shaped: it was compiled by another release, and it cannot be rebuilt" in said
        health = rack.client.ask("GET", "health")
        assert (health["faults"], health["stale"]) == ([], ["shaped"])
        metrics = rack.client.fetch("GET", "metrics").decode()
        assert 'chain_stale{chain="shaped"} 1.0' in metrics
        assert 'chain_stale{chain="edge"} 0.0' in metrics
        with pytest.raises(ChainfoldError, match="version 1 of shaped no longer compiles"):
            rack.client.ask("POST", "chains", "shaped", "rollback")
        (fixed := folder / "filter.click").write_text(CHECKED.format(1))
        with pytest.raises(ChainfoldError, match="could not be undone"):
            rack.apply(fixed, name="shaped", confirm_within=60)
        assert rack.apply(fixed, name="shaped")["version"] == 3

        # Version 1 was applied with --keep-rules, and version 2 without.
        first = history(rack, "edge")[0]["build"]
        assert rack.client.ask("POST", "chains", "edge", "rollback")["proof"] == "whole"
        assert [(v["number"], v["build"] == first) for v in history(rack, "edge")] == [
            (1, True),
            (2, False),
            (3, False),
        ]
        assert denied(wires, 1) == [1]
        assert rack.client.ask("GET", "chains", "edge", "hits")["rules"][0]["packets"] == 1

        before = {name: chain["build"] for name, chain in until_fresh(rack).items()}
        restart(rack)
        status = rack.until(bool)
        assert not status["stale"]
        assert {name: chain["build"] for name, chain in chains(status).items()} == before


@SLOW
@pytest.mark.parametrize("how", ["reload", "restart"])
@isolated
def test_exact_reaches_the_running_chain_and_no_rollback_undoes_it(folder, how):
    sound, chain = to(53), folder / "checked.click"
    unsound = sound[:24] + bytes([sound[24] ^ 0xFF]) + sound[25:]  # A wrong IP checksum.
    with raw_rack(folder, rewriters=1) as (rack, wires):
        for port in 1, 2:
            chain.write_text(CHECKED.format(port))
            rack.apply(chain)
        assert wires.through("inside", unsound)

        rack.file["switch"]["exact"] = "yes"
        if how == "restart":
            restart(rack)
        else:
            rack.write_file()
            rack.client.ask("POST", "reload")
        assert until_fresh(rack)["default"]["version"] == 2
        assert wires.drops("inside", unsound) and wires.through("inside", sound)
        assert rack.apply(chain)["how"] == "unchanged"

        chainfold("rollback")
        assert denied(wires) == [1] and wires.drops("inside", unsound)
        assert [v["note"] for v in history(rack)] == ["apply", "apply", "rollback to 1"]


@SLOW
@pytest.mark.parametrize("target", ["ovs", pytest.param("p4", marks=pytest.mark.p4)])
@isolated
def test_an_upgrade_and_changes_of_settings_lose_nothing(folder, target):
    changes = [{"exact": "yes"}, {"exact": "no"}]
    if target == "ovs":
        changes += [{"tables": 100}, {"tables": 254}, {"target": "openflow13"}, {"target": "ovs"}]
    with running(folder, target) as bed:
        rack = bed.rack
        builds = [until_fresh(rack)["default"]["build"]]
        restart(rack, another_release(folder))
        builds.append(until_fresh(rack)["default"]["build"])
        for change in changes:
            rack.file["switch"] |= change
            rack.write_file()
            rack.client.ask("POST", "reload")
            builds.append(until_fresh(rack)["default"]["build"])
            bed.traffic.await_answers(time.time())
        found = bed.traffic.outcome(bed.start)
        assert {key: found[key] for key in UNHARMED} == UNHARMED
        assert all(map(str.__ne__, builds, builds[1:])) and len(history(rack)) == 1


@SLOW
@isolated
def test_a_controller_runs_rewriters_that_say_nothing_of_their_nics(folder):
    def prepare(rack):
        module = "controller/rewriter/client.py"
        rack.serve = another_release(folder, module=module, code=WITHOUT_NIC_KEYS)

    with raw_rack(folder, prepare=prepare) as (rack, wires):
        rack.apply(chain_file(folder, "chain", [1]))
        assert denied(wires) == [1]
        assert "r1 is drained" in chainfold("drain", "r1").stdout
        assert denied(wires) == [1]
        assert [rewriter["devices"] for rewriter in rack.status()["rewriters"]] == [[], []]
        assert chainfold("status").stdout.startswith("healthy")
        metrics = rack.client.fetch("GET", "metrics").decode()
        assert "core_packets_total{" in metrics and "device_link_up{" not in metrics


@SLOW
@isolated
def test_a_release_installed_under_a_running_controller_compiles_nothing(folder):
    def prepare(rack):
        rack.serve = another_release(folder)

    with raw_rack(folder, rewriters=1, prepare=prepare) as (rack, wires):
        rack.apply(chain_file(folder, "chain", [1]))
        with (folder / "release/chainfold/synthesizer/ir/plan.py").open("a") as file:
            file.write("# Another fix.\n")
        second = chain_file(folder, "chain", [2])
        assert "restart the controller" in chainfold("apply", second, status=2).stderr
        restart(rack)
        rack.until(lambda status: status["switch"]["connected"] and not status["faults"])
        rack.apply(second)  # It races the rebuild of version 1.
        assert until_fresh(rack)["default"]["version"] == 2 and denied(wires) == [2]


@SLOW
@isolated
def test_a_standby_of_another_release_says_so_and_rebuilds_when_it_takes_over(folder):
    with raw_rack(folder, rewriters=1, prepare=start_etcd) as (rack, wires):
        rack.apply(chain_file(folder, "chain", [1]))
        rack.apply(chain_file(folder, "chain", [2]), confirm_within=3600)
        before = until_fresh(rack)["default"]["build"]
        rack.file["api"]["listen"] = "unix:second.socket"
        rack.serve = another_release(folder)
        rack.start_controller("second")
        api = "--api", f"unix:{folder}/second.socket"
        rack.until(lambda _: (folder / "second.socket").exists())
        rack.until(lambda _: "of another release" in chainfold("status", *api).stdout)
        rack.stop("controller")
        (folder / "api.socket").unlink(missing_ok=True)
        (folder / "api.socket").symlink_to("second.socket")
        after = until_fresh(rack)["default"]
        assert after["build"] != before and after["version"] == 2 and after["confirm_within"]
        assert json.loads(chainfold("rollback", "--json").stdout)["version"] == 3
        assert denied(wires) == [1] and not rack.status()["stale"]
