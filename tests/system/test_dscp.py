"""A sender's DSCP never reaches the marks that rewriters keep in the MPLS label.

Open vSwitch copies the DSCP's low three bits into the traffic class of a label that it pushes.
"""

import json

import pytest

from support import onos
from support.carrier import GATEWAY_MAC, A, X, chain_text
from support.packets import DF, checksums_hold, icmp, parse, reply_to, tcp, udp
from support.running import SLOW, STATE_VIAS, chainfold, compile_to, replay

HANDED_ON = "with a label that marks it as handed on"


@pytest.mark.parametrize("via", STATE_VIAS)
def test_every_dscp_is_routed_and_translated(via, write):
    chain = write(chain_text(routed=True))
    sent, too_long = [], []
    for tos in range(0, 256, 4):
        sent += [make(f"{A}:5000", f"{X}:53", tos=tos) for make in (udp, tcp)]
        sent.append(icmp(A, X, tos=tos))
        too_long.append(udp(f"{A}:5000", f"{X}:53", tos=tos, fragment=DF, payload=bytes(1450)))
    # The rewriter's seed is fixed, so the first flow gets the same public port in both runs.
    [opened] = replay(chain, "software", [("inside", sent[0])])["outside"]
    replies = [reply_to(opened, tos=tos) for tos in range(0, 256, 4)]
    inputs = [("inside", f) for f in sent + too_long] + [("outside", f) for f in replies]
    result = replay(chain, via, inputs)

    left = result["outside"]
    assert sorted((f[15], f[23]) for f in left) == sorted((f[15], f[23]) for f in sent)
    assert {(f[:6].hex(":"), f[22]) for f in left} == {(GATEWAY_MAC, 63)}
    assert all(parse(f).source.startswith("203.0.113.") and checksums_hold(f) for f in left)
    back = [f for f in result["inside"] if f[23] == 17]
    assert sorted(f[15] for f in back) == [*range(0, 256, 4)]
    assert {(parse(f).target, f[22]) for f in back} == {(f"{A}:5000", 63)}


@SLOW
def test_so_it_is_behind_onos_which_cannot_set_a_traffic_class(write, tmp_path):
    chain = write(chain_text())
    compile_to(tmp_path / "out", chain, "onos")
    given = "--compiled", onos.as_installed(tmp_path / "out")
    sent = [udp(f"{A}:5000", f"{X}:53", tos=tos) for tos in range(0, 256, 4)]
    left = replay(chain, "openflow13", [("inside", frame) for frame in sent], *given)["outside"]
    assert sorted(f[15] for f in left) == [f[15] for f in sent]


def findings_in(chain, folder):
    return chainfold("verify", chain, "--compiled", folder, status=1).stdout


@pytest.mark.parametrize("instead", ["", ",set_field:4->mpls_tc"])
def test_verify_refuses_a_traffic_class_that_is_not_cleared(instead, write, tmp_path):
    chain, flows = write(chain_text()), tmp_path / "out/flows.txt"
    compile_to(flows.parent, chain, "ovs")
    flows.write_text(flows.read_text().replace(",set_field:0->mpls_tc", instead))
    assert HANDED_ON in findings_in(chain, flows.parent)


def test_verify_refuses_rules_for_onos_that_label_one_such_dscp(write, tmp_path):
    chain, flows = write(chain_text()), tmp_path / "out/flows.json"
    compile_to(flows.parent, chain, "onos")
    batch = json.loads(flows.read_text())
    expedited = {"type": "IP_DSCP", "ipDscp": 46}
    batch["flows"] = [f for f in batch["flows"] if expedited not in f["selector"]["criteria"]]
    flows.write_text(json.dumps(batch))
    said = findings_in(chain, flows.parent)
    assert HANDED_ON in said and "dscp=46" in said
