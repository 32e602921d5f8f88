"""The Mininet lab, with real programs as its hosts' traffic."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from support.running import BMV2, COMMAND, OPENFLOW13, chainfold, compile_to, example


def leftovers(folder):
    """Files in a lab's temporary folder, and processes that inherited its name."""
    found = list(folder.iterdir())
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            found += [process] * (
                f"TMPDIR={folder}\0".encode() in (process / "environ").read_bytes()
            )
    return found


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("t")


@pytest.mark.parametrize("switch", ["ovs", OPENFLOW13, BMV2])
def test_real_programs_work_through_the_demos_edge(switch, folder):
    said = chainfold("demo", "--switch", switch, env={**os.environ, "TMPDIR": str(folder)}).stdout
    assert said.count("  ok  ") == 9
    assert "segments of 1348 bytes" in said  # The clamped size, less TCP's timestamps.
    assert "whois says 100.64.0.2" in said
    assert leftovers(folder) == []


def test_the_prompt_runs_commands_on_hosts_that_have_no_route_out():
    script = "zone2 ip -brief address\nsh ip route\nzone1 echo hello > /dev/udp/198.51.100.2/9\nsh sleep 0.5\ncounters\n"
    said = chainfold("lab", example("two-zones"), input=script).stdout
    assert "10.0.0.2/32" in said
    assert "default" not in said
    assert "1 packets in, 1 out, 1 flows" in said


@pytest.mark.parametrize("target", ["ovs", "openflow13"])
def test_ovs_ofctl_loads_a_flow_for_each_line_of_flows_txt(target, tmp_path):
    compile_to(tmp_path, example("isp-edge"), target, "--rewriters", 2)
    ofctl, flows = "sh ovs-ofctl -O OpenFlow13", tmp_path / "flows.txt"
    dump = f"{ofctl} --no-stats dump-flows s1 > {tmp_path}/loaded"
    script = f"{ofctl} del-flows s1\n{ofctl} add-flows s1 {flows}\n{dump}\n"
    chainfold("lab", example("isp-edge"), "--switch", target, input=script)
    assert (tmp_path / "loaded").read_text().count("\n") == flows.read_text().count("\n") > 20


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_lab_leaves_nothing(number, folder):
    environment = {**os.environ, "TMPDIR": str(folder)}
    with subprocess.Popen(
        [COMMAND, "lab", example("isp-edge")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
    ) as lab:
        assert b"inside" in lab.stdout.readline()
        assert len(leftovers(folder)) > 5
        lab.send_signal(number)
        assert lab.wait(30) == 128 + number
    assert leftovers(folder) == []


def test_a_failed_start_leaves_nothing(folder):
    environment = {**os.environ, "TMPDIR": str(folder), "CHAINFOLD_REWRITER": "/bin/false"}
    assert (
        "rewriter 1 did not start"
        in chainfold("lab", example("isp-edge"), env=environment, input="", status=2).stderr
    )
    assert leftovers(folder) == []
