"""A stateful firewall on a rack with two rewriters: its connections across changes, and `connections`."""

import json
import os

from support.asking import command
from support.carrier import X, Y, segment
from support.isolating import isolated
from support.packets import ACK, SYN, icmp, ipv4, udp
from support.running import SLOW
from support.tenancy import raw_rack

ESTABLISHED = "permit ip any any state established,related"
NEW = "permit ip any any state new"
HOST = "10.0.0.5"
# Their outside addresses put them in shards of both rewriters.
ENDS = [(f"{HOST}:{1000 + n}", f"198.51.100.{1 + 3 * n}:443") for n in range(20)]
READER, ADMIN = "r" * 16, "a" * 16


def firewall(folder, outbound=(ESTABLISHED, NEW), name="fw", others=None, **connections):
    rules = {"outbound": {"rules": outbound}, "inbound": {"rules": [ESTABLISHED]}}
    functions = {name: {"firewall": rules | {"connections": connections}}} | (others or {})
    (folder / "chain.yaml").write_text(json.dumps({"functions": functions}))
    return folder / "chain.yaml"


def connect(wires, inside, outside):
    assert wires.through("inside", segment(inside, outside, SYN, 1000), patience=10)
    assert wires.through("outside", segment(outside, inside, SYN | ACK, 5000, 1001), patience=10)
    assert wires.through("inside", segment(inside, outside, ACK, 1001, 5001), patience=10)


def replies(wires, ends, expected):
    """How many of the servers' packets get in. Only a known connection lets one."""
    for inside, outside in ends:
        wires.put("outside", segment(outside, inside, ACK, 5001, 1001))
    return len(wires.take(expected, 10) + wires.take(1, 0.3))


def ask(folder, *arguments):
    return command(*arguments, "--api", f"unix:{folder}/api.socket")


@SLOW
@isolated
def test_connections_outlive_moves_and_changes_unless_a_change_says_otherwise(folder):
    def tracked():
        found = rack.status()["rewriters"]
        return [sum(core["connections"] for core in each["cores"]) for each in found]

    with raw_rack(folder) as (rack, wires):
        rack.apply(firewall(folder))
        for ends in ENDS:
            connect(wires, *ends)
        rack.until(lambda _: sum(tracked()) == 20 and all(tracked()))
        for rewriter in "r1", "r2":
            for undo in (), ("--undo",):
                assert ask(folder, "drain", rewriter, *undo).status == 0
                assert replies(wires, ENDS, 20) == 20

        deny, sent = "deny tcp any any eq 443", segment(*ENDS[0], ACK, 1001, 5001)
        changed = rack.apply(firewall(folder, [ESTABLISHED, deny, NEW]))
        assert changed["connections"] == {"live": 20, "ended": 0, "uncounted": []}
        assert changed["mappings"] is None
        assert wires.through("inside", sent)
        assert wires.drops("inside", segment(f"{HOST}:7", ENDS[0][1], SYN))
        rack.apply(firewall(folder, [deny, ESTABLISHED, NEW]))
        assert wires.drops("inside", sent)

        rack.apply(firewall(folder))
        said = ask(folder, "apply", firewall(folder, name="edge")).out
        assert "edge: it keeps the connections of fw" in said
        assert "connections: 0 of 20 ended" in said
        rack.stop("controller")
        rack.start_controller()
        rack.settle()
        assert rack.apply(firewall(folder, name="edge", host_share=40))["connections"]["ended"] == 0
        assert replies(wires, ENDS, 20) == 20
        assert ask(folder, "connections", "--firewall", "edge", "--json").json["matched"] == 20

        nat = {"nat": {"carrier_nat": {"subscribers": "10.0.0.0/24", "pool": "203.0.113.1"}}}
        said = ask(folder, "apply", firewall(folder, name="edge", others=nat), "--dry-run").out
        assert "edge: its connections end, since a change of the chain's NAT" in said
        assert "connections: 20 of 20 would end" in said
        assert (
            "connections: 20 of 20 would end" in ask(folder, "delete", "default", "--dry-run").out
        )
        assert replies(wires, ENDS, 20) == 20
        assert "connections: 20 of 20 ended" in ask(folder, "delete", "default").out
        rack.until(lambda _: tracked() == [0, 0])
        rack.apply(firewall(folder))
        assert replies(wires, ENDS, 0) == 0


@SLOW
@isolated
def test_an_admin_lists_and_ends_connections_and_status_counts_them(folder):
    def prepare(rack):
        (folder / "tokens").write_text(f"read {READER}\nadmin {ADMIN}\n")
        rack.file["api"] = {"listen": ["unix:api.socket", "tcp:127.0.0.1:8640"], "tokens": "tokens"}

    def connections(*arguments, token=ADMIN):
        os.environ["CHAINFOLD_TOKEN"] = token
        return command("connections", *arguments, "--api", "tcp:127.0.0.1:8640")

    def count(*arguments):
        return connections(*arguments, "--json").json["matched"]

    with raw_rack(folder, prepare=prepare) as (rack, wires):
        rack.apply(firewall(folder, capacity=50, host_share=100))
        for ends in ENDS:
            connect(wires, *ends)
        for frame in (
            udp("10.0.1.1:53", f"{X}:5"),
            icmp("10.0.1.2:2048", Y),
            ipv4(50, "10.0.1.3", Y),
        ):
            assert wires.through("inside", frame)
        assert [count(), count("10.0.1.0/24"), count(Y, "10.0.0.0/8"), count(X, Y)] == [23, 3, 2, 0]
        assert [count("--port", n) for n in (443, 1003, 2048)] == [20, 1, 0]
        assert [count("--protocol", "esp"), count("--state", "unreplied")] == [1, 3]
        listed = rack.client.ask("GET", "chains", "default", "connections", query={"limit": 21})
        assert (listed["matched"], len(listed["connections"])) == (23, 21)
        head, row, _, total = connections("--port", 1000).out.splitlines()
        assert row.split()[:6] == ["fw", "tcp", *ENDS[0], "inside", "established"]
        assert head.startswith("FIREWALL") and total == "1 connection"

        for refused in (
            connections(token=READER),
            connections(HOST, "--end", token=READER),
            connections("--end"),
            connections("10.0.0.5/24", "--end"),
            connections("--end", "--firewall", "other"),
            connections("--end", "--protocol", "icmp", "--port", 1),
        ):
            assert refused.status == 2 and refused.err.count("\n") == 1
        said = connections("198.51.100.0/27", "--port", 443, "--end", "--limit", 2).out
        assert said.endswith("11 connections ended, 2 of them shown\n")
        assert replies(wires, ENDS[:11], 0) == 0 and replies(wires, ENDS[11:], 9) == 9
        assert count("--end", "--all") == 12 and count() == 0

        for n in range(30):  # Half of a core's 50 may be unconfirmed.
            wires.put("inside", segment(f"{HOST}:{n + 1}", f"{X}:80", SYN))
        status = rack.until(
            lambda s: s["chains"][0]["connection_tables"][0]["refused"]["unconfirmed"] == 5
        )
        [table] = status["chains"][0]["connection_tables"]
        assert (table["connections"], table["capacity"], table["fullest_core"]) == (25, 100, 1)
        assert "default fw 25 100 100% 5 unconfirmed" in " ".join(ask(folder, "status").out.split())
        metrics = rack.client.fetch("GET", "metrics").decode()
        assert 'chainfold_connections{chain="default",firewall="fw"} 25' in metrics
        assert 'refusals_total{chain="default",firewall="fw",reason="unconfirmed"} 5' in metrics
