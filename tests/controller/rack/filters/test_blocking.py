"""Blocks and FlowSpec rules on a real rack, against connections that are open through a NAT."""

import os
import re
import signal
import time

import pytest

from chainfold.topologies.runtime import processes
from chaos.restarting import start_etcd
from support.asking import command
from support.carrier import A, X
from support.isolating import isolated
from support.packets import icmp, parse, reply_to, tcp, udp
from support.running import SLOW
from support.tenancy import chain_file, raw_rack

TARGETS = ["ovs", pytest.param("p4", marks=[pytest.mark.p4, SLOW])]
B, Y = "100.64.7.7", "192.0.32.8"
OPEN, SHUT = (True, True), (False, False)


def said(*words, status=0):
    done = command(*words)
    assert done.status == status, done
    return done.out + done.err


class Connection:
    def __init__(self, wires, inside, remote):
        self._wires, self._out = wires, udp(f"{inside}:4000", f"{remote}:53")
        self._back = reply_to(wires.through("inside", self._out))

    def expect(self, wanted):
        """Whether its packets get out, and whether the replies get in."""
        self._wires.put("inside", self._out)
        self._wires.put("outside", self._back)
        taken = self._wires.take(sum(wanted), 3) + self._wires.take(1, 0 if all(wanted) else 0.15)
        ports = [port for port, *_ in taken]
        assert ("outside" in ports, "inside" in ports) == wanted


def listed():
    return {block["prefix"]: block for block in command("blocks", "--json").json["blocks"]}


def either_end_can_be_blocked(rack, one, other):
    for address in X, A:
        assert said("block", address) == f"{address}/32 is blocked\n"
        one.expect(SHUT)
        other.expect(OPEN)
        # A busy Open vSwitch may credit a new entry with a cached flow's last packets.
        rack.until(lambda _, name=f"{address}/32": listed()[name]["packets"] >= 2)
        assert "is ended" in said("unblock", address)
        one.expect(OPEN)


def why_and_trace_name_the_block(one):
    said("block", "100.64.0.0/24")
    assert "cause: the block of 100.64.0.0/24 drops its packets" in said("why", A, status=1)
    traced = said("trace", "--live", "default", "inside", f"udp {A}:9 > {X}:53", "--reply")
    assert "dropped by the block of 100.64.0.0/24" in traced and "nothing came out" in traced
    said("unblock", "100.64.0.0/24")
    warned = said("block", "100.64.0.0/10", "--for", "1h30m", "203.0.113.0/24")
    assert "this blocks all subscribers of" in warned and "the whole pool of" in warned
    said("unblock", "100.64.0.0/10", "203.0.113.0/24")
    said("block", "203.0.113.1")
    one.expect(SHUT)
    words = "trace", "--live", "default", "inside", f"udp {A}:9 > {X}:53", "--json"
    assert command(*words).json["packets"][0]["filtered"]["at"] == "exit"
    said("unblock", "203.0.113.1")
    assert command(*words).json["packets"][0]["compiled"]["outputs"]


def odd_requests_get_sensible_answers(rack, folder):
    for words, answer in (
        ("0.0.0.0/0", "all of the chain's IPv4"),
        ("10.1.2.3/8", "write 10.0.0.0/8, or 10.1.2.3"),
        ("2001:db8::/32", "IPv6"),
        ("10.0.0.0/8 172.16.0.0/12", "172.16.9.0/24, which the rack file protects"),
        ("10.0.0.1 --name acme", "no chain 'acme'"),
        ("10.0.0.1 --for 0", "write it like 60s"),
        ("", "no prefix is given"),
    ):
        assert answer in said("block", *words.split(), status=2)
    assert not listed() and rack.status()["chains"][0]["filters"]["refusals"]["block"] == 2
    said("block", "10.0.0.0/8", "--for", "1h")
    assert "already blocked for longer" in said("block", "10.0.0.0/8", "--for", "1s")
    assert "now blocked with no end" in said("block", "10.0.0.0/8")
    (folder / "list.txt").write_bytes(
        b"\xef\xbb\xbf# Ours\r\n10.1.0.0/16 ; a note\r\n\r\n10.2.0.1\r\n"
    )
    assert "10.0.0.0/8 covers 10.1.0.0/16 too" in said("block", "--file", folder / "list.txt")
    assert "2 more, which --limit 0 lists" in said("blocks", "--limit", 1)
    assert "2 of them overlapping" in said("blocks", "10.1.2.3")
    assert "still blocked, by 10.0.0.0/8" in said("unblock", "10.9.9.9", status=1)
    assert "2 longer prefixes inside are still blocked" in said("unblock", "10.0.0.0/8")
    assert "still blocked" in said("unblock", "10.0.0.0/8", status=1)
    assert "2 blocks are ended" in said("unblock", "--file", folder / "list.txt")
    assert "has no block" in said("unblock", "10.0.0.0/8")


def flowspec_drops_just_its_traffic(rack, wires):
    def put(*rules):
        body = {"rules": [{"text": str(rule), "action": "discard"} | rule for rule in rules]}
        return rack.client.ask("PUT", "chains", "default", "flowspec", body=body)

    def passing():
        for frame in probes:
            wires.put("inside", frame)
        taken = wires.take(len(probes), 0.3)
        return {parse(frame).payload for port, _, frame in taken if port == "outside"}

    probes = [
        udp(f"{B}:123", f"{X}:5000", payload=b"from"),
        tcp(f"{B}:5000", f"{X}:124", flags=2, payload=b"to"),
        udp(f"{B}:5000", f"{X}:125", payload=b"other port"),
        udp(f"{B}:123", f"{Y}:5000", payload=b"other host"),
        icmp(B, X, payload=b"ping"),
    ]
    everything, ntp = passing(), {"destination": f"{X}/32", "ports": [[123, 124]]}
    assert len(everything) == len(probes)
    answer = put(ntp, {"action": "redirect"}, {"ports": [[179, 179]]})
    assert answer["installed"] == 1
    assert "'redirect'" in answer["refused"][0]["reason"] + answer["refused"][1]["reason"]
    assert passing() == everything - {b"from", b"to"}
    assert "it would cut BGP of 172.16.9.0/24" in said("blocks")
    traced = said("trace", "--live", "default", "inside", f"udp {B}:123 > {X}:53")
    assert "dropped by the FlowSpec rule" in traced
    events = rack.status()["events"]
    assert put(ntp, {"action": "redirect"}, {"ports": [[179, 179]]}) == answer
    assert rack.status()["events"] == events
    metrics = rack.client.fetch("GET", "metrics").decode()
    assert 'chainfold_flowspec_refused{chain="default"} 2' in metrics
    assert put()["installed"] == 0 and passing() == everything


def protect(rack):
    rack.file["protected"] = ["172.16.9.0/24"]


@pytest.mark.parametrize("target", TARGETS)
@isolated
def test_blocks_and_flowspec_rules_hold_at_once_on_open_connections(folder, target):
    with raw_rack(folder, target, rewriters=1, prepare=protect) as (rack, wires):
        rack.apply(chain_file(folder, "first"))
        one, other = Connection(wires, A, X), Connection(wires, B, Y)
        either_end_can_be_blocked(rack, one, other)
        why_and_trace_name_the_block(one)
        odd_requests_get_sensible_answers(rack, folder)
        flowspec_drops_just_its_traffic(rack, wires)

        start = time.monotonic()
        said("block", X, "--for", "1s")
        rack.until(lambda found: "has expired" in found["events"][-1]["text"])
        assert time.monotonic() - start >= 1
        rack.until(lambda _: wires.through("inside", udp(f"{A}:4000", f"{X}:53"), patience=0.1))


def crash(rack):
    os.kill(rack.daemons["controller"].pid, signal.SIGKILL)
    rack.stop("controller")
    rack.start_controller()
    rack.settle()


@SLOW
@pytest.mark.parametrize("target", [*TARGETS, "openflow13"])
@isolated
def test_blocks_outlast_changes_and_restarts_and_go_with_their_chain(folder, target):
    rule = {"text": "dns", "action": "discard", "destination": "192.0.32.9/32", "ports": [[53, 53]]}
    first = chain_file(folder, "first")
    with raw_rack(folder, target, rewriters=1) as (rack, wires):
        rack.apply(first)
        blocked, free, ruled = (Connection(wires, A, to) for to in (X, Y, "192.0.32.9"))
        said("block", X, "--for", "1h")
        rack.client.ask("PUT", "chains", "default", "flowspec", body={"rules": [rule]})

        def still_hold():
            rack.settle()
            rack.until(lambda _: wires.through("inside", udp(f"{B}:1", f"{Y}:1"), patience=0.2))
            wires.take(9, 0.2)
            free.expect(OPEN)
            blocked.expect(SHUT)
            ruled.expect((False, True))
            assert 3300 < listed()[f"{X}/32"]["seconds"] < 3600

        rack.apply(chain_file(folder, "second", [7]))
        still_hold()
        said("rollback")
        still_hold()
        crash(rack)
        still_hold()
        rack.stop_switch()
        rack.until(lambda found: not found["switch"]["connected"])
        assert "nothing can change" in said("block", Y, status=2)
        assert listed()[f"{X}/32"]["packets"] is None
        rack.start_switch()
        still_hold()

        rack.file["protected"] = [X]
        rack.write_file()
        rack.client.ask("POST", "reload")
        rack.until(lambda found: "filters_missing" in str(found["degraded"]))
        rack.until(lambda _: wires.through("inside", udp(f"{A}:4000", f"{X}:53"), patience=0.1))
        assert f"suspended: {X}/32 would cut off" in said("blocks")
        del rack.file["protected"]
        rack.write_file()
        crash(rack)
        still_hold()

        said("delete", "default")
        rack.apply(first)
        for remote in X, "192.0.32.9":
            Connection(wires, A, remote).expect(OPEN)
        assert not listed()


@SLOW
@isolated
def test_a_full_switch_refuses_a_block_and_a_stray_edit_is_repaired(folder):
    def limit(rack):
        rack.file["switch"]["entries"] = 2000

    many = [f"10.0.{n >> 8}.{n & 255}" for n in range(1000)]
    with raw_rack(folder, rewriters=1, prepare=limit) as (rack, wires):
        rack.apply(chain_file(folder, "first"))
        connection = Connection(wires, A, X)
        assert "the switch has room for" in said("block", *many, status=2)
        said("block", X)
        flows = processes.run("ovs-ofctl", "-O", "OpenFlow13", "dump-flows", "s1")
        own = [line for line in flows.splitlines() if X in line]
        assert len(own) == 2
        table = re.search(r"table=(\d+)", own[0])[1]

        processes.run(
            "ovs-ofctl", "-O", "OpenFlow13", "del-flows", "s1", f"table={table},ip,nw_dst={X}"
        )
        rack.until(lambda found: found["counts"]["repairs"] and not found["step"])
        rack.until(lambda _: wires.drops("inside", udp(f"{A}:4000", f"{X}:53")))

        count = sum(f"table={table}," in line for line in flows.splitlines())
        made = f"--id=@t create flow_table flow_limit={count + 20} overflow_policy=refuse"
        processes.run(
            "ovs-vsctl", "--", *made.split(), "--", "set", "bridge", "s1", f"flow_tables:{table}=@t"
        )
        assert "nothing was changed" in said("block", *many[:50], status=2)
        crash(rack)
        assert list(listed()) == [f"{X}/32"]
        connection.expect(SHUT)
        assert "=10.0.0." not in processes.run("ovs-ofctl", "-O", "OpenFlow13", "dump-flows", "s1")


@SLOW
@isolated
def test_a_standby_takes_over_blocks_that_began_in_sqlite(folder):
    many = [f"10.{n >> 16}.{n >> 8 & 255}.{n & 255}" for n in range(0, 7000, 7)]
    with raw_rack(folder, rewriters=1) as (rack, wires):
        rack.apply(chain_file(folder, "first"))
        one, other = Connection(wires, A, X), Connection(wires, B, Y)
        said("block", X, *many)
        rack.stop("controller")
        start_etcd(rack)
        rack.file["state"]["sqlite"] = "state/state.db"
        rack.start_controller()
        rack.settle()
        said("block", Y, "--for", "1h")
        said("unblock", X)
        crash(rack)
        assert command("blocks", "--json").json["total"] == len(many) + 1
        one.expect(OPEN)
        other.expect(SHUT)
