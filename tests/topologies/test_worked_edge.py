"""The worked edge, with real routing daemons. tests/chaos/edge.py holds it against traffic."""

import pytest

from chaos import edge
from chaos.checks import shortfalls
from support.isolating import isolated
from support.manual import blocks, page
from support.running import SLOW, chainfold, example, need


@SLOW
def test_the_manuals_session_works():
    need("vtysh", "bird", "gobgpd")
    section = page("routing").split("## The worked edge")[1].split("\n## ")[0]
    script = "".join(block.text for block in blocks(section)[1:])
    said = chainfold("edge", input=f"{script}cut up3\ninside ping -c 1 -W 1 198.51.100.8\n").stdout
    assert "active negotiated" in said
    assert "nexthop via 192.0.2.1 dev up1" in said and "nexthop via 192.0.2.5 dev up2" in said
    assert said.count("bytes from 198.51.100.7") >= 5
    assert "dst 198.51.100.7/32; proto 17; dport 53;" in said
    assert "there is no link 'up3'" in said
    assert "1 packets transmitted, 0 received" in said


@pytest.mark.slow
def test_a_copy_with_other_ports_is_refused(tmp_path):
    need("vtysh", "bird", "gobgpd")
    (tmp_path / "chain.yaml").write_text("functions: {fw: {firewall: {}}}")
    assert "needs the ports inside, up1 and up2" in chainfold("edge", tmp_path, status=2).stderr


@pytest.mark.slow
def test_the_lab_gives_a_served_chain_its_twins():
    script = [
        "agent until ip route add 198.51.100.0/24 via 192.0.2.5; do sleep 0.2; done",
        "up2 ip address add 198.51.100.7/32 dev lo",
        "inside ping -c 1 -w 20 198.51.100.7",
        "agent ip route",
    ]
    said = chainfold("lab", example("live-edge"), "--serve", input="\n".join(script)).stdout
    assert "bytes from 198.51.100.7" in said and "blackhole 203.0.113.0/30 proto 207" in said


@pytest.mark.slow
@pytest.mark.parametrize("target", ["ovs", pytest.param("p4", marks=pytest.mark.p4)])
@pytest.mark.parametrize("check", ["filters", "restarts"])
@isolated
def test_with_frr_on_our_side(folder, check, target):
    found, wanted = getattr(edge, check)(folder, target, "frr")
    untimed = {key: value for key, value in wanted.items() if "seconds" not in key}
    assert not shortfalls(found, untimed), found
