"""`chainfold why`, on a real rack."""

import json
import time
from unittest.mock import ANY

import pytest

from support.asking import command
from support.isolating import isolated
from support.packets import parse, udp
from support.running import SLOW
from support.tenancy import chain_file, raw_rack

EDGE = """\
functions:
  fw:
    firewall:
      outbound:
        rules:
          - deny ip host 100.64.0.9 any
          - permit ip 100.64.0.0 0.0.0.255 any
  rt:
    router:
      interfaces:
        inside: {address: 100.64.0.1/10}
        outside: {address: 192.0.2.2/30}
      routes:
        - 192.0.32.0/24 192.0.2.1
        - 198.51.100.0/24 192.0.2.1
        - 10.0.0.0/8 drop
  nat:
    carrier_nat: {subscribers: 100.64.0.0/10, pool: 203.0.113.1, block: 64, quotas: {ports: 3}}
"""
GATEWAY = bytes.fromhex("0200c0000201")


def why(*arguments):
    done = command("why", *arguments, "--json")
    assert done.status != 2, done.err
    assert done.status == (1 if done.json["causes"] else 0)
    return done.json


def through_gateway(wires, frame):
    """Answers ARP as the gateway until the frame comes out."""
    wires.put("inside", frame)
    for _ in range(20):
        for port, _, out in wires.take(1, 1):
            if port == "outside" and out[12:14] == b"\x08\x06":
                head = out[6:12] + GATEWAY + out[12:20] + b"\0\2"
                wires.put("outside", head + GATEWAY + out[38:42] + out[22:32])
            elif out[12:14] == b"\x08\0":
                return out
    raise AssertionError("nothing came out")


def until(condition):
    deadline = time.monotonic() + 20
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return found


@SLOW
@isolated
def test_it_names_each_cause_from_the_address_alone(folder):
    (folder / "edge.yaml").write_text(EDGE)
    with raw_rack(folder) as (rack, wires):
        assert "no chain is live" in command("why", "100.64.0.5").err
        rack.apply(folder / "edge.yaml")
        # On a busy machine the gateway may count as silent again before `why` has answered.
        for _ in range(10):
            first = parse(through_gateway(wires, udp("100.64.0.5:1", "198.51.100.7:53")))
            if not (found := why("100.64.0.5"))["causes"]:
                break
        assert found["causes"] == []
        assert found["ports"] == [{"name": "fw.inside", "port": "inside", "vlan": 0, "down": False}]
        assert found["owner"]["rewriter"] in ("r1", "r2")
        assert found["owner"]["rewriter"] != why("100.64.0.4")["owner"]["rewriter"]
        assert [line["place"] for line in found["outbound"]["lines"]] == [
            "edge.yaml:7",
            "edge.yaml:14",
        ]
        assert found["outbound"]["next_hop"]["mac"] == GATEWAY.hex(":")
        assert found["reply"]["next_hop"]["state"] == "unknown"
        assert found["nat"]["mappings"]["udp"] == {"live": 1, "resting": 0, "free": ANY, "quota": 3}
        [block] = found["nat"]["blocks"]
        low, high = map(int, block.removeprefix("203.0.113.1:").split("-"))
        assert high - low == 63
        assert low <= int(first.source.partition(":")[2]) <= high

        def lines(*arguments):
            return [cause for cause in why(*arguments)["causes"] if "edge.yaml" in cause]

        assert lines("100.64.0.9") == [
            "fw drops its packets, by edge.yaml:6: - deny ip host 100.64.0.9 any"
        ]
        assert "no line of the ACL" in lines("100.64.1.9")[0]
        assert (
            "edge.yaml:16"
            in lines("100.64.0.5", "--to", "10.1.1.1", "--to-port", "53", "--protocol", "udp")[0]
        )
        assert "rt has no route" in lines("100.64.0.5", "--to", "203.0.114.1")[0]

        assert why("100.64.0.5", "--protocol", "icmp")["reply"]["exit"]["name"] == "fw.inside"
        with_port = command("why", "100.64.0.5", "--protocol", "icmp", "--to-port", "25")
        assert with_port.status == 2 and "ICMP has no ports" in with_port.err
        [note, *_] = why("100.64.0.7")["notes"]
        assert "may be switched off" in note and "what the chain's rules drop" in note
        for address, function in ("203.0.113.1", "nat"), ("100.64.0.1", "rt"):
            assert f"is an address of {function} itself" in command("why", address).err

        for port in 2, 3:
            through_gateway(wires, udp(f"100.64.0.5:{port}", "198.51.100.7:53"))
        for port in 4, 5, 6:  # Over the quota.
            wires.put("inside", udp(f"100.64.0.5:{port}", "198.51.100.7:53"))
        until(lambda: sum(drop["packets"] for drop in why("100.64.0.5")["drops"]) >= 3)
        found = why("100.64.0.5")
        assert [(drop["reason"], drop["packets"]) for drop in found["drops"]] == [("quota", 3)]
        assert "it has its whole quota of 3 udp mappings" in found["causes"]
        assert why("100.64.0.7")["drops"] == []
        text = command("why", "100.64.0.5").out
        assert "udp       3 of 3 mappings, 0 resting" in text
        assert "drops     quota: 3 packets" in text

        # From here on nobody answers ARP: neither the subscriber, nor the gateway.
        wires.put("outside", udp("198.51.100.7:53", first.source))
        until(
            lambda: (
                "the replies go to 100.64.0.5, which does not answer ARP"
                in why("100.64.0.5")["causes"]
            )
        )
        until(lambda: why("100.64.0.7")["outbound"]["next_hop"]["state"] == "silent")

        owner = found["owner"]["rewriter"]
        rack.stop(owner)
        until(lambda: why("100.64.0.5")["owner"]["rewriter"] != owner)


@pytest.mark.slow
@isolated
def test_it_finds_the_chain_and_keeps_tenants_apart(folder):
    def tenant(name, subscribers, vlan):
        nat = {"subscribers": subscribers, "pool": "203.0.113.1", "quotas": {"ports": 1}}
        (folder / f"{name}.yaml").write_text(
            json.dumps({"functions": {"nat": {"carrier_nat": nat}}})
        )
        ports = "--port", f"inside=inside@{vlan}", "--port", f"outside=outside@{vlan}"
        done = command("apply", folder / f"{name}.yaml", "--name", name, *ports)
        assert done.status == 0, done.err

    with raw_rack(folder, rewriters=1) as (rack, wires):
        rack.apply(chain_file(folder, "napt", nat="napt"))
        found = why("10.0.0.5")
        assert (found["owner"], found["nat"], found["causes"]) == (None, None, [])
        assert command("delete", "default").status == 0
        tenant("acme", "100.64.0.0/16", 10)
        tenant("beta", "100.64.0.0/15", 20)
        assert (why("100.65.0.5")["chain"], why("100.65.0.5")["ports"][0]["vlan"]) == ("beta", 20)
        assert "give --name with one of: acme, beta" in command("why", "100.64.0.5").err
        for port in 1, 2:
            assert wires.through("inside", udp(f"100.64.0.5:{port}", "198.51.100.7:53"), vlan=10)
        assert why("100.64.0.5", "--name", "acme")["drops"][0]["reason"] == "quota"
        other = why("100.64.0.5", "--name", "beta")
        assert (other["drops"], other["nat"]["public"], other["causes"]) == ([], None, [])
        assert (
            "not among that NAT's `subscribers`" in why("100.99.0.1", "--name", "acme")["causes"][0]
        )
        assert command("why", "100.64.0.5", "--name", "none").status == 2


@pytest.mark.slow
@isolated
def test_it_sees_a_full_pool_before_any_drop_and_a_missing_way_back(folder):
    nat = {
        "subscribers": "100.64.0.0/10",
        "pool": "203.0.113.1",
        "ports": "1024-1535",
        "block": 256,
        "shards": 1,
    }
    (folder / "small.yaml").write_text(json.dumps({"functions": {"nat": {"carrier_nat": nat}}}))
    interfaces = {"inside": {"address": "10.0.0.1/24"}, "outside": {"address": "192.0.2.2/30"}}
    router = {"interfaces": interfaces, "routes": ["default 192.0.2.1"]}
    functions = {"rt": {"router": router}, "nat": {"napt": {"address": "203.0.113.1"}}}
    (folder / "routed.yaml").write_text(json.dumps({"functions": functions}))
    with raw_rack(folder, rewriters=1) as (rack, wires):
        rack.apply(folder / "small.yaml")
        assert wires.through("inside", udp("100.64.0.2:1", "198.51.100.7:53"))
        assert why("100.64.0.4")["nat"]["mappings"]["udp"]["free"] == 256
        assert wires.through("inside", udp("100.64.0.3:1", "198.51.100.7:53"))
        assert why("100.64.0.4")["causes"] == ["the pool has no free port for it (tcp, udp, icmp)"]
        holder = why("100.64.0.2")
        assert (holder["causes"], holder["nat"]["mappings"]["udp"]["free"]) == ([], 255)
        assert command("delete", "default", "--disruptive").status == 0
        rack.apply(folder / "routed.yaml")
        assert (
            "the replies leave by nat.outside, since no route leads back to it"
            in why("10.1.1.1")["causes"]
        )
        assert not [cause for cause in why("10.0.0.5")["causes"] if "no route" in cause]
        rack.stop("r1")
        assert why("10.0.0.5")["notes"][0].startswith("r1 gave no counts")
