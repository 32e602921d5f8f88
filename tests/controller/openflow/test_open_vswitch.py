"""Open vSwitch, as it ships, passes nothing that the chain denies."""

import json
import threading
import time
from contextlib import contextmanager

import pytest

from chainfold.controller.openflow.ovs_releases import may_ignore_tcp_flags, may_modify_wrong_flow
from chainfold.topologies.runtime import processes
from support.carrier import A, X
from support.isolating import isolated
from support.packets import ACK, SYN, ipv4, tcp, udp
from support.running import SLOW, chainfold
from support.tenancy import raw_rack

GRE = ipv4(47, A, X)
TO_7001, TO_7040 = (udp(f"{A}:4000", f"{X}:{port}") for port in (7001, 7040))


def firewall(folder, *denied):
    rules = [*(f"deny {rule}" for rule in denied), "permit ip any any"]
    functions = {"fw": {"firewall": {"outbound": {"rules": rules}}}}
    (path := folder / "chain.yaml").write_text(json.dumps({"functions": functions}))
    return path


def appctl(*words):
    return processes.run("ovs-appctl", *words)


def vsctl(command):
    return processes.run("ovs-vsctl", *command.split()).strip()


def ofctl(command, *words):
    return processes.run("ovs-ofctl", "-O", "OpenFlow13", command, "s1", *words)


def await_event(rack, text):
    rack.until(lambda status: any(text in event["text"] for event in status["events"]))
    rack.settle()


def restart_controller(rack, **switch):
    rack.stop("controller")
    rack.file["switch"] = {"target": "ovs"} | switch
    rack.start_controller()


@contextmanager
def flowing(wires, frames):
    """Sends the frames over and over, each followed by the time at which it was sent."""
    stop = threading.Event()

    def send():
        while not stop.wait(0.001):
            for frame in list(frames):
                wires.put("inside", frame + time.monotonic_ns().to_bytes(8))

    (sender := threading.Thread(target=send)).start()
    try:
        yield
    finally:
        stop.set()
        sender.join()


def passed_since(wires, start, awaited):
    """Which frames sent after `start` have come out by the time that 100 of each awaited one have."""
    found, deadline = [], time.monotonic() + 20
    while any(found.count(frame) < 100 for frame in awaited):
        assert time.monotonic() < deadline, "permitted traffic does not pass"
        found += [f[:-8] for *_, f in wires.take(1) if int.from_bytes(f[-8:]) > start]
    return set(found)


@pytest.mark.parametrize("target", ["ovs", pytest.param("openflow13", marks=SLOW)])
@isolated
def test_no_cached_flow_outlives_a_change(folder, target):
    """The second chain lets the switch cache all UDP as one flow, which overlaps that of port 7001."""
    with raw_rack(folder, target, rewriters=1) as (rack, wires):
        appctl("upcall/enable-megaflows")
        rack.apply(firewall(folder, "udp any any eq 7002"))
        with flowing(wires, frames := [GRE, TO_7001]):
            passed_since(wires, time.monotonic_ns(), frames)
            rack.apply(firewall(folder, "tcp any any eq 23"))
            frames.append(TO_7040)
            passed_since(wires, time.monotonic_ns(), frames)
            rack.apply(firewall(folder, "udp any any"))
            assert passed_since(wires, time.monotonic_ns(), [GRE]) == {GRE}
            rack.client.ask("POST", "chains", "default", "rollback", body={})
            passed_since(wires, time.monotonic_ns(), frames)
            rack.client.ask("DELETE", "chains", "default")
            deleted = time.monotonic_ns()
            time.sleep(0.1)
            assert not [f for *_, f in wires.take() if int.from_bytes(f[-8:]) > deleted]


@SLOW
@isolated
def test_apply_waits_for_a_large_cache(folder):
    """With every other port denied, each permitted one is a cached flow of its own."""
    ports = range(1, 1200, 2)
    with raw_rack(folder, rewriters=1) as (rack, wires):
        rack.apply(firewall(folder, *(f"udp any any eq {port + 1}" for port in ports)))
        frames = [udp(f"{A}:4000", f"{X}:{port}") for port in ports]
        with flowing(wires, [GRE, *frames]):
            while appctl("dpctl/dump-flows").count("udp(") < 500:
                wires.take()
            rack.apply(firewall(folder, "udp any any"))
            returned = time.monotonic_ns()
            cached = appctl("dpctl/dump-flows").splitlines()
        assert not [line for line in cached if "proto=17" in line and "actions:drop" not in line]
        assert {f[:-8] for *_, f in wires.take() if int.from_bytes(f[-8:]) > returned} <= {GRE}


@isolated
def test_settings_that_go_round_the_chain_are_put_right(folder):
    with raw_rack(folder, rewriters=1) as (rack, wires):
        assert vsctl("get-fail-mode s1") == "secure"
        assert wires.drops("inside", TO_7001)
        rack.apply(firewall(folder, "udp any any eq 7001"))

        vsctl("del-fail-mode s1 -- set Open_vSwitch . other_config:vlan-limit=2")
        await_event(rack, "has set Open_vSwitch . other_config:vlan-limit=1")
        ofctl("set-frags", "normal")
        await_event(rack, "fragment mode")
        assert vsctl("get-fail-mode s1") == "secure"
        assert vsctl("get Open_vSwitch . other_config:vlan-limit") == '"1"'
        assert ofctl("get-frags").strip() == "nx-match"
        wires.take()  # Beacons that the switch flooded meanwhile.
        assert wires.through("inside", TO_7040) and wires.drops("inside", TO_7001)

        rack.stop("controller")
        rack.stop_switch()
        rack.start_switch()
        assert wires.drops("inside", TO_7001)


@SLOW
@isolated
def test_a_switch_that_calls_the_controller_loses_its_hidden_flows(folder):
    """As with the packaged rack file. Those flows forward any TCP from the controller's port."""
    from_controller = tcp("127.0.0.1:6653", f"{X}:23")
    with raw_rack(folder, rewriters=1) as (rack, wires):
        rack.stop("controller")
        vsctl("del-fail-mode s1 -- set-controller s1 tcp:127.0.0.1:6653")
        assert wires.through("inside", from_controller)
        rack.file["switch"] = {"target": "openflow13", "listen": "tcp:127.0.0.1:6653"}
        rack.start_controller()
        rack.settle()
        rack.apply(firewall(folder, "tcp any any eq 23"))
        wires.take()
        assert vsctl("get-fail-mode s1") == "secure"
        assert wires.through("inside", TO_7001) and wires.drops("inside", from_controller)


@SLOW
@isolated
def test_a_switch_that_cannot_be_made_safe_takes_no_new_chain(folder):
    with raw_rack(folder, rewriters=1) as (rack, wires):
        rack.apply(firewall(folder, "udp any any eq 7001"))
        other = firewall(folder, "udp any any eq 7040")

        vsctl("add-br s2 -- set bridge s2 datapath_type=netdev")
        vsctl("set Open_vSwitch . other_config:vlan-limit=2")
        remedy = "nothing was changed; run 'ovs-vsctl set Open_vSwitch . other_config:vlan-limit=1'"
        assert remedy in chainfold("apply", other, status=2).stderr
        [concern] = rack.status()["degraded"]
        assert concern["reason"] == "switch_unsafe" and "vlan-limit=2" in concern["text"]
        vsctl("remove Open_vSwitch . other_config vlan-limit")
        assert not rack.settle()["degraded"]

        restart_controller(rack, connect="unix:s1.mgmt", database="unix:absent.sock")
        rack.until(lambda status: status["switch"]["connected"])
        assert "absent.sock cannot be used" in chainfold("apply", other, status=2).stderr
        assert "fail_mode" in rack.status()["problems"][0]
        assert wires.through("inside", TO_7040) and wires.drops("inside", TO_7001)


@SLOW
@isolated
def test_a_switch_known_only_by_its_database_is_guarded_against_cve_2023_5366(folder):
    """Only a trace can tell that Debian's 3.1.0 is patched, and a remote switch gives none."""
    syn, ack = (tcp(f"{A}:4000", f"{X}:22", flags=flags) for flags in (SYN, ACK))
    with raw_rack(folder, rewriters=1) as (rack, wires):
        appctl("-t", "ovsdb-server", "ovsdb-server/add-remote", "ptcp:6640:127.0.0.1")
        restart_controller(rack, connect="unix:s1.mgmt", database="tcp:127.0.0.1:6640")
        rack.settle()
        rack.apply(firewall(folder, "tcp any any eq 22 established"))
        assert wires.through("inside", syn) and wires.drops("inside", ack)
        if may_ignore_tcp_flags(appctl("version").split()[3]):
            # No rule of the chain would have the switch read the flags of this one.
            assert (
                "tcp_flags" in appctl("ofproto/trace", "s1", "in_port=2,tcp").split("Megaflow")[1]
            )
            ofctl("del-flows", "table=0,tcp")
            rack.until(lambda _: "tcp_flags" in ofctl("dump-flows", "table=0"))


@pytest.mark.parametrize(
    ("version", "wrong_flow", "ignores_flags"),
    [
        ("2.12.3", True, True),
        ("2.16.7", True, False),
        ("2.17.8", False, False),
        ("3.0.3", True, True),
        ("3.1.0", True, True),
        ("3.1.2", True, False),
        ("3.1.3", False, False),
        ("3.2.0", True, False),
        ("3.2.1", False, False),
        ("3.10.0-1.el9", False, False),
        ("unknown", True, True),
    ],
)
def test_a_release_is_known_by_its_flaws(version, wrong_flow, ignores_flags):
    assert may_modify_wrong_flow(version, in_kernel=False) == wrong_flow
    assert not may_modify_wrong_flow(version, in_kernel=True)
    assert may_ignore_tcp_flags(version) == ignores_flags
