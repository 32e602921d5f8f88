"""What goes wrong around a rack does not spread."""

import json
import os
import signal
import time

import pytest

from chainfold.topologies.runtime import processes
from chaos.bed import tables_of
from chaos.refusing import full
from chaos.restarting import start_etcd
from support.carrier import A, X
from support.isolating import isolated
from support.packets import reply_to, udp
from support.running import SLOW, chainfold
from support.tenancy import chain_file, raw_rack


def open_flows(wires, count=16, vlan=0, port=4000):
    """Returns their replies."""
    frames = (udp(f"100.64.0.{2 + n}:{port}", f"{X}:53") for n in range(count))
    return [reply_to(wires.through("inside", frame, vlan)) for frame in frames]


def on(vlan):
    return {side: {"port": side, "vlan": vlan} for side in ("inside", "outside")}


@pytest.mark.slow
@isolated
def test_a_rewriter_that_cannot_log_holds_up_no_repair_and_no_change(folder):
    def prepare(rack):
        (rack.logs / "r2").mkdir(parents=True)
        processes.run("mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", str(rack.logs / "r2"))

    with raw_rack(folder, prepare=prepare) as (rack, wires):
        rack.apply(chain_file(folder, "first"))
        with full(rack.logs / "r2"):
            rack.stop("r2")
            rack.start_rewriter("r2")
            rack.until(lambda status: "r2 cannot write its log" in str(status["problems"]))
            tables_of(rack).wipe()
            rack.until(
                lambda status: (
                    status["counts"]["repairs"] and not status["step"] + "".join(status["faults"])
                )
            )
            rack.apply(chain_file(folder, "second", [1]))
            replies = open_flows(wires)
        rack.settle()
        assert all(wires.through("outside", reply) for reply in replies)


@pytest.mark.slow
@isolated
def test_chains_with_the_same_subscribers_are_kept_apart(folder):
    def prepare(rack):
        rack.file["switch"]["entries"] = 2000

    with raw_rack(folder, rewriters=1, prepare=prepare) as (rack, wires):
        for vlan, name, nat in (
            (1, "one", "carrier_nat"),
            (2, "two", "carrier_nat"),
            (3, "three", "napt"),
        ):
            rack.apply(chain_file(folder, name, nat=nat), name=name, ports=on(vlan))
            open_flows(wires, 2 + vlan, vlan)
        assert (
            "switch has room"
            in chainfold(
                "apply", folder / "one.yaml", "--name", "one", "--entries", 5000, status=2
            ).stderr
        )
        assert "one, two" in chainfold("sessions", A, "--clear", status=2).stderr
        [mapping] = json.loads(chainfold("sessions", A, "--name", "two", "--json").stdout)[
            "mappings"
        ]
        assert (
            " in two, by"
            in chainfold("whois", mapping["public"], "--at", "now", "--name", "two").stdout
        )

        def flows(status):
            return status["rewriters"][0]["cores"][0]["flows"]

        before = flows(rack.status())
        chainfold("delete", "three")
        assert flows(rack.status()) == before - 5
        rack.stop("r1")
        rack.start_rewriter("r1")
        rack.until(lambda s: s["rewriters"][0]["cores"] and not flows(s))
        rack.until(
            lambda s: [chain["pools"][0]["udp"] for chain in s["chains"]] == [3, 4] and not flows(s)
        )


@pytest.mark.slow
@isolated
def test_an_empty_state_removes_nothing_and_etcd_takes_over_from_sqlite(folder):
    with raw_rack(folder) as (rack, wires):
        rack.apply(chain_file(folder, "chain"))
        replies, state = open_flows(wires), rack.file["state"]
        rack.stop("controller")
        start_etcd(rack)
        rack.start_controller()
        rack.until(lambda status: "not in the state" in "".join(status["problems"]))
        rack.stop("controller")
        rack.file["state"] |= state | {"prefix": "/other/"}
        rack.start_controller()
        assert rack.settle()["chains"][0]["version"] == 1
        assert all(wires.through("outside", reply) for reply in replies)


@pytest.mark.slow
@isolated
def test_a_rollback_on_trial_falls_back_to_a_confirmed_version(folder):
    with raw_rack(folder, rewriters=1) as (rack, _):
        for port in 1, 2, 3:
            rack.apply(
                chain_file(folder, "chain", [port], "napt"),
                **{"confirm_within": 600} if port == 3 else {},
            )
        chainfold("rollback", "--to", 1, "--confirm-within", "0.1s")
        rack.until(lambda status: status["chains"][0]["version"] == 5)
        assert rack.client.ask("GET", "chains", "default")["history"][-1]["note"] == "rollback to 2"


@SLOW
@pytest.mark.p4
@pytest.mark.slow
@isolated
def test_repairs_go_on_after_a_p4_switch_has_hung(folder):
    with raw_rack(folder, "p4") as (rack, wires):
        rack.apply(chain_file(folder, "chain"))
        pid = int(
            processes.run("pgrep", "-f", "simple_switch_grpc")
        )  # In this test's own namespace.
        os.kill(pid, signal.SIGSTOP)
        rack.until(lambda status: not status["switch"]["connected"])
        time.sleep(2)
        os.kill(pid, signal.SIGCONT)
        rack.settle()
        tables_of(rack).wipe()
        rack.until(lambda status: status["counts"]["repairs"])
        rack.settle()
        assert open_flows(wires)
