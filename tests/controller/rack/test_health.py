"""The health route and `status`. tests/chaos/ailing.py holds them against traffic, fault by fault."""

import json
import time
from ipaddress import IPv4Address

import pytest

from chainfold.controller.build.needs import needs_of
from chainfold.controller.rack.evidence import RewriterEvidence
from chainfold.controller.rack.health import sensors
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.topologies.runtime import processes
from chaos.traffic import Datagram
from chaos.witness import Answer, ask, disagreements
from support.carrier import X
from support.isolating import isolated
from support.packets import udp
from support.running import chainfold
from support.tenancy import chain_file, raw_rack

NAT = {"carrier_nat": {"subscribers": "100.64.0.0/10", "pool": "203.0.113.1"}}
FIREWALL = {"firewall": {"outbound": {"rules": ["deny udp any any eq 9", "permit ip any any"]}}}


def router(*routes, **more):
    interfaces = {"inside": {"address": "100.64.0.1/24"}, "outside": {"address": "192.0.2.2/24"}}
    return {"router": {"interfaces": interfaces | more, "routes": list(routes)}}


def written(folder, name, **functions):
    (path := folder / f"{name}.yaml").write_text(json.dumps({"functions": functions}))
    return path


def on(vlan):
    return {side: {"port": side, "vlan": vlan} for side in ("inside", "outside")}


def health(rack, *chain):
    return ask(rack.folder / "api.socket", *chain)


def needs(folder, **functions):
    chain = read_chain(written(folder, "chain", **functions))
    return needs_of(chain, compile_chain(chain, Options("ovs")))


def test_a_build_knows_its_uplink_and_what_lies_behind_each_gateway(tmp_path):
    routes = "default 192.0.2.1", "198.18.0.0/24 192.0.2.3", "100.65.0.0/16 100.64.0.9"
    found = needs(tmp_path, fw=FIREWALL, rt=router(*routes), nat=NAT)
    sides = {
        each.ports: (each.is_uplink, [(str(IPv4Address(a)), size) for a, size in each.gateways])
        for each in found.interfaces
    }
    assert found.rewriters
    assert sides == {
        ("fw.inside",): (False, [("100.64.0.9", 2**16)]),
        ("nat.outside",): (True, [("192.0.2.1", 2**32), ("192.0.2.3", 256)]),
    }


def test_a_build_knows_what_it_can_do_without(tmp_path):
    assert not needs(tmp_path, fw=FIREWALL).rewriters
    assert needs(tmp_path, nat={"napt": {"address": "203.0.113.1"}}).rewriters
    assert needs(tmp_path, fw=FIREWALL, ids={"opaque": {"worker": "w"}}).workers == ("w",)
    opening = {"opaque": {"worker": "w", "fail": "open"}}
    assert needs(tmp_path, fw=FIREWALL, ids=opening).workers == ()


@pytest.mark.parametrize(
    ("lost", "status", "is_wrong"),
    [
        ((0, 0), 200, False),
        ((0, 0), 503, True),
        ((8, 10), 200, False),  # It has yet to notice.
        ((8, 10), 503, False),
        ((4, 12), 200, True),
        ((2, 6), 503, True),  # The outage is long over.
    ],
)
def test_the_chaos_bed_knows_a_wrong_answer(lost, status, is_wrong):
    times = [n / 20 for n in range(240) for _ in range(4)]
    probes = [
        Datagram("", 7, False, at, answered=0 if lost[0] <= at < lost[1] else at + 0.01)
        for at in times
    ]
    assert any(disagreements([Answer(10, status, {})], probes, 4)) == is_wrong


@pytest.mark.slow
@isolated
def test_one_chains_fault_withdraws_only_its_own_pool(folder):
    """Nobody answers for the gateway, and no traffic has asked for it."""
    with raw_rack(folder, rewriters=1) as (rack, wires):
        assert health(rack).body["faults"] == ["no chain is live"]
        routed = written(folder, "routed", rt=router("default 192.0.2.1"), nat=NAT)
        rack.apply(routed, name="routed", ports=on(1))
        assert health(rack).status == 503
        rack.apply(chain_file(folder, "plain"), name="plain", ports=on(2))
        rack.apply(written(folder, "filter", fw=FIREWALL), name="filter", ports=on(3))
        statuses = [health(rack, name).status for name in ("routed", "plain", "filter", "none")]
        assert statuses == [503, 200, 200, 503]
        assert (health(rack).status, health(rack).reasons) == (200, {"chain_down"})
        assert health(rack, "plain").body["state"] == "healthy"
        assert "gateway 192.0.2.1 does not answer" in chainfold("status").stdout

        rack.stop("r1")
        rack.until(lambda status: status["chains"][1]["faults"])
        assert [health(rack, name).status for name in ("plain", "filter")] == [503, 200]
        wires.take()
        assert wires.through("inside", udp("100.64.0.2:4000", f"{X}:53"), 3)

        processes.run("ip", "link", "set", "outside", "down")
        rack.until(lambda status: status["faults"])
        assert "filter's fw.outside (port 2) is down" in health(rack).body["faults"]


@pytest.mark.slow
@isolated
def test_status_shows_what_has_run_out(folder):
    def small_tables(rack):
        rack.rewriter_options = "--flows", "4096"

    with raw_rack(folder, rewriters=1, prepare=small_tables) as (rack, wires):
        blocks = written(folder, "blocks", nat={"carrier_nat": NAT["carrier_nat"] | {"block": 256}})
        rack.apply(blocks, name="blocks", ports=on(1))
        shared = chain_file(folder, "shared", nat="napt")
        rack.apply(shared, name="shared", ports=on(2), share={"flows": 20})
        assert chainfold("status").stdout.startswith("healthy")
        for n in range(300):
            frame = udp(f"100.64.{n // 256}.{n % 256}:{4000 + n}", f"{X}:53")
            wires.put("inside", frame, 1)
            wires.put("inside", frame, 2)
            time.sleep(0.002)
        status = rack.until(lambda status: status["chains"][0]["pools"][0]["refused_lately"] == 48)
        concerns = {(concern["reason"], concern["chain"]) for concern in status["degraded"]}
        assert concerns == {("blocks_exhausted", "blocks"), ("table_full", "shared")}
        assert health(rack).status == 200
        said = chainfold("status").stdout
        assert said.startswith("degraded: table_full, blocks_exhausted")
        assert ["252/252", "100%", "48"] in [line.split()[-3:] for line in said.splitlines()]
        metrics = rack.client.fetch("GET", "metrics").decode()
        assert 'chainfold_degraded{reason="blocks_exhausted"} 1' in metrics
        assert 'chainfold_pool_refusals_total{chain="blocks",nat="nat"} 48' in metrics


def test_a_carrier_nats_refusals_are_remembered_as_long_as_the_drops_when_its_rewriter_restarts():
    def report(refused, running=True):
        program = {"chain": 1, "active": True, "nats": [{"name": "nat", "refused": refused}]}
        cores = [{"drops": {"no_free_port": refused}}]
        return {"cores": cores, "programs": [program] if running else []}

    seen = RewriterEvidence()
    for now, state in enumerate([report(0), report(1), report(0, running=False), report(0)]):
        sensors._note_counters(seen, state, now)
    # Drops beyond the carrier NATs' refusals are blamed on some other NAT.
    assert seen.drops["no_free_port"].rise_after(0) == seen.refusals[1, "nat"].rise_after(0) == 1
    sensors._note_counters(seen, report(0, running=False), 62)
    assert not seen.refusals
