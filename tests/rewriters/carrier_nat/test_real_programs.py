"""Programs that we did not write, through the carrier edge with two rewriters. See the demo for more."""

import os
import subprocess
from pathlib import Path

import pytest

from support.carrier import A, B, X, address, decoded, port
from support.running import ROOT, SLOW, need, scenario

TARGETS = ["ovs", pytest.param("p4", marks=pytest.mark.p4)]


@pytest.fixture(scope="session")
def pcp_client():
    need("cargo")
    folder = ROOT / "build/pcp-client"
    subprocess.run(
        ["cargo", "build", "--quiet"],
        cwd=Path(__file__).with_name("pcp-client"),
        env={**os.environ, "CARGO_TARGET_DIR": str(folder)},
        check=True,
    )
    return folder / "debug/pcp-client"


@pytest.mark.parametrize("target", TARGETS)
def test_tracepath_large_datagrams_stun_and_ipfix(target, tmp_path):
    need("tracepath", "turnserver", "tshark")
    found = scenario("carrier_lab", "programs", target)
    assert found["echo"] == "True\n"
    assert "Resume: pmtu 1400 hops 2" in found["tracepath"]
    assert "NAT with Endpoint Independent Mapping" in found["discovery"]
    assert "NAT with Endpoint Independent Filtering" in found["discovery"]
    assert found["cleared"][0] > 2 and found["cleared"][1] == 0
    record, *_ = decoded(map(bytes.fromhex, found["ipfix"]), tmp_path)
    assert (record["nat_event"], record["srcaddr"]) == ("16", A)
    assert f"reflexive addr: {record['post_natsource_ipv4_address']}:" in found["discovery"]


@SLOW
@pytest.mark.parametrize("target", TARGETS)
def test_crab_nat_opens_a_port_that_the_outside_and_another_servers_subscriber_reach(
    target, pcp_client
):
    found = scenario("carrier_lab", "open_a_port", target, pcp_client)
    assert found["granted"] == port(found["public"])
    assert (found["open"], found["status"], found["closed"]) == (X, 0, "")
    assert found["hairpin"] == address(found[B]) != B
    assert found["mappings"] == [1, 1]


@SLOW
@pytest.mark.parametrize("target", TARGETS)
def test_traffic_that_stays_in_the_switch_follows_its_next_hop(target):
    assert scenario("carrier_lab", "gateway", target) == [True, True]
