"""ESP and GRE through a carrier NAT, on the real rewriter."""

import json
import random
import socket
from ipaddress import IPv4Address

import pytest

from chainfold.controller.rewriter.client import ARRIVING, FROZEN
from chainfold.synthesizer.model.chain import find_port
from chainfold.synthesizer.reference.interpreter import Interpreter
from support.carrier import (
    START,
    A,
    B,
    X,
    Y,
    Z,
    address,
    chain_text,
    decoded,
    entries,
    error,
    fragments,
    waiting,
    whois,
)
from support.packets import ipv4, udp
from support.running import SLOW, chainfold, scenario

GRE, ESP = 47, 50
PUBLIC = "203.0.113.1"
HOSTS = [f"100.64.0.{n}" for n in range(2, 18)]  # Two in each of one address's eight lanes.


def esp(source, target, **more):
    return ipv4(ESP, source, target, **more)


def source_of(frame):
    return str(IPv4Address(frame[26:30]))


def test_one_subscriber_holds_a_triple_until_it_idles_whichever_cores_ask(edge):
    nat = edge(cores=2, pool=PUBLIC, timeouts={"tunnel": 100})
    assert not nat.back(esp(X, PUBLIC))
    assert nat.out(esp(B, X)) == [esp(PUBLIC, X)]
    rivals = [esp(host, X) for host in HOSTS if host != B]
    refusals = nat.send("inside", *rivals)
    assert set(refusals) == {"inside"}
    assert sorted(refusals["inside"])[0][34:36] == b"\3\1"
    assert sorted(frame[42:] for frame in refusals["inside"]) == sorted(r[14:] for r in rivals)
    assert nat.out(ipv4(GRE, A, X)) == [ipv4(GRE, PUBLIC, X)]
    assert nat.out(esp(A, Y)) == [esp(PUBLIC, Y)]
    nat.at(99)
    assert nat.back(esp(X, PUBLIC), ipv4(GRE, X, PUBLIC), esp(Y, PUBLIC), esp(Z, PUBLIC)) == [
        esp(X, B),
        ipv4(GRE, X, A),
        esp(Y, A),
    ]
    assert nat.out(esp(A, Y))
    nat.at(101)
    assert nat.back(esp(X, PUBLIC), esp(Y, PUBLIC)) == [esp(Y, A)]
    assert nat.out(esp(A, X)) and not nat.out(esp(B, X))
    assert nat.back(esp(X, PUBLIC)) == [esp(X, A)]
    assert nat.drops == {"tunnel_taken": 16, "no_flow": 3}
    for seconds in 300, 310, 320:
        nat.at(seconds)
    assert nat.count("records") == 0


@pytest.mark.parametrize(
    "settings",
    [
        {"pool": "203.0.113.0/24", "shards": 2},
        {"subscribers": "100.64.0.0/25", "deterministic": {"dynamic_factor": 1}},
        pytest.param({"pool": "203.0.113.0/24", "block": 64}, marks=SLOW),
    ],
)
def test_a_tunnel_and_its_subscribers_ports_share_an_address(edge, settings):
    nat = edge(cores=2, **settings)
    remotes = {host: f"198.51.100.{n}" for n, host in enumerate(HOSTS, 1)}
    early = {host: address(nat.public(udp(f"{host}:500", f"{X}:500"))) for host in HOSTS[:8]}
    tunnels = {host: source_of(*nat.out(esp(host, remote))) for host, remote in remotes.items()}
    nat.at(500)
    late = {host: address(nat.public(udp(f"{host}:500", f"{X}:500"))) for host in HOSTS}
    assert tunnels == late == tunnels | early
    for host, remote in remotes.items():
        assert nat.back(esp(remote, tunnels[host])) == [esp(remote, host)]


def test_the_quota_limits_each_subscriber_and_zero_turns_tunnels_off(edge):
    nat = edge(pool=PUBLIC, quotas={"tunnels": 2})
    assert len(nat.out(esp(A, X), esp(A, Y), esp(A, Z), esp(A, X))) == 3
    assert nat.out(esp(B, Z))
    nat.at(601)
    assert nat.out(ipv4(GRE, A, Z))
    nat.load(chain_text(pool=PUBLIC, quotas={"tunnels": 0}))
    assert not nat.out(ipv4(GRE, A, Z)) and not nat.back(ipv4(GRE, Z, PUBLIC))
    assert nat.drops == {"quota": 1, "other_protocol": 2}


def test_fragments_and_errors_reach_only_the_holder(edge):
    nat = edge(cores=2, pool=PUBLIC)
    large = {"payload": bytes(2500)}
    assert nat.out(*fragments(esp(B, X, **large))[::-1]) == fragments(esp(PUBLIC, X, **large))[::-1]
    assert (
        nat.back(*fragments(esp(X, PUBLIC, **large))[::-1]) == fragments(esp(X, B, **large))[::-1]
    )
    assert not nat.out(fragments(esp(A, X, **large))[1])

    def too_big(source, about):
        return error(source, about, code=4, mtu=1400, quoted=28)

    assert nat.back(too_big(Y, esp(PUBLIC, X))) == [too_big(Y, esp(B, X))]
    assert nat.out(too_big(B, esp(X, B))) == [too_big(PUBLIC, esp(X, PUBLIC))]
    assert not nat.back(too_big(Y, esp(PUBLIC, Z)))
    assert nat.send("inside", too_big(A, esp(X, A)), too_big(B, esp(Z, B))) == {}
    nat.at(599)
    assert nat.out(too_big(B, esp(X, B)))
    nat.at(601)
    assert not nat.back(esp(X, PUBLIC))


def test_tunnels_and_their_quotas_move_with_shards_and_outlive_a_larger_pool(edge):
    settings = {"pool": PUBLIC, "quotas": {"tunnels": 1}}
    nat = edge(**settings)
    assert nat.out(esp(B, X))
    nat.ask("assign", [FROZEN] * 64)
    state = nat.ask("export", range(64))
    nat = edge(cores=2, **settings)
    nat.ask("assign", [ARRIVING + shard % 2 for shard in range(64)])
    nat.ask("adopt", state)
    nat.ask("assign", [shard % 2 for shard in range(64)])
    assert not nat.out(esp(A, X), esp(B, Y))
    assert nat.drops == {"tunnel_taken": 1, "quota": 1}
    nat.load(chain_text(pool=[PUBLIC, "203.0.113.64/26"]))
    nat.at(10)
    assert nat.back(esp(X, PUBLIC)) == [esp(X, B)]
    assert nat.out(esp(B, X)) == [esp(PUBLIC, X)]
    moved = {host: source_of(*nat.out(esp(host, f"198.18.0.{n}"))) for n, host in enumerate(HOSTS)}
    assert len(set(moved.values())) > 4
    for n, (host, public) in enumerate(moved.items()):
        assert nat.back(esp(f"198.18.0.{n}", public)) == [esp(f"198.18.0.{n}", host)]
    nat.load(chain_text(pool="203.0.113.64/26"))
    assert source_of(*nat.out(esp(B, X))) != PUBLIC


@SLOW
def test_whois_and_ipfix_name_each_tunnels_subscriber(edge, tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as collector:
        collector.bind(("127.0.0.1", 0))
        nat = edge(
            cores=2, pool=PUBLIC, options=["--ipfix", "{}:{}".format(*collector.getsockname())]
        )
        nat.at(10)
        assert len(nat.out(esp(A, X), esp(B, Y), udp(f"{B}:1", f"{X}:1"))) == 3
        nat.at(700)
        assert nat.out(esp(B, X))
        nat.at(800)
        edge.stop()
        sessions = [r for r in decoded(list(waiting(collector)), tmp_path) if "dstaddr" in r]
    assert {("4", A, X), ("5", A, X)} < {
        (r["nat_event"], r["srcaddr"], r["dstaddr"]) for r in sessions
    }
    assert len(entries(nat.logs, "tunnel")) == 3

    def ask(seconds, *more, status=0):
        found = whois(nat.logs, PUBLIC, seconds, "--protocol", *more, status=status)
        return found["answer"], [(each["subscriber"], each["remote"]) for each in found["holders"]]

    assert ask(300, "esp", "--remote", X) == ("subscriber", [(A, X)])
    assert ask(300, "50", status=1) == ("ambiguous", [(A, X), (B, Y)])
    assert ask(650, "esp", status=1) == ask(300, "gre", status=1) == ("nobody", [])
    assert ask(750, "esp") == ("subscriber", [(B, X)])
    (tmp_path / "reports").write_text(f"src_ip,dst_ip,proto,time\n{PUBLIC},{Y},ESP,{START + 300}\n")
    said = chainfold("whois", "--reports", tmp_path / "reports", "--logs", nat.logs, "--json")
    assert json.loads(said.stdout)["reports"][0]["holders"][0]["subscriber"] == B


def test_the_rewriter_agrees_with_the_interpreter(edge):
    nat, draw = edge(cores=2, pool=PUBLIC), random.Random(1)
    interpreter = Interpreter(nat.chain)
    for _ in range(150):
        protocol, remote = draw.choice([ESP, GRE, 51]), draw.choice([X, Y, Z, PUBLIC])
        side, own = draw.choice([("inside", A), ("inside", B), ("outside", PUBLIC)])
        ends = (own, remote) if side == "inside" else (remote, own)
        sent, came = ipv4(protocol, *ends), ipv4(protocol, *ends[::-1])
        damaged = sent[:24] + bytes([sent[24] ^ (side == "inside")]) + sent[25:]
        frame = draw.choice([sent, sent, fragments(sent, 8)[-1], error(ends[0], came), damaged])
        expected = interpreter.send(find_port(side, nat.chain.ports, "port"), frame)
        found = [each for own in nat.send(side, frame).values() for each in own]
        refusals = [each for each in found if each[23] == 1 and each[34:36] == b"\3\1"]
        assert [each for each in found if each not in refusals] == [o.frame for o in expected]


@SLOW
def test_trace_and_assertions_know_tunnels(write, tmp_path):
    said = chainfold("trace", write(chain_text(pool=PUBLIC)), "inside", f"esp {A} > {X}", "--reply")
    assert said.stdout.count(f"out nat.outside: esp {PUBLIC} > {X}") == 2
    assert said.stdout.count(f"out nat.inside: esp {X} > {A}") == 2
    for tunnels, side, status in (0, "outside", 0), (16, "outside", 2), (3, "inside", 2):
        never = {"assertions": {"no_gre": {"never": {"to": side, "leaving": "ip proto 47"}}}}
        text = json.dumps(json.loads(chain_text(quotas={"tunnels": tunnels})) | never)
        chainfold("compile", write(text), "--target", "ovs", "-o", tmp_path / "out", status=status)


@SLOW
@pytest.mark.parametrize("target", ["ovs", pytest.param("p4", marks=pytest.mark.p4)])
def test_linux_hosts_tunnel_through_two_rewriters(target):
    found = scenario("tunnel_lab", target)
    assert found["answers"] == {B: [100, 4000], A: []}
    assert found["seen"] == [PUBLIC]
    assert found["listed"] == {B: [""], A: ["refused"]}
    assert found["after_clear"] == [100]


@SLOW
def test_tunnels_cross_a_stateful_firewall_and_the_nat_together(edge):
    established = "permit ip any any state established,related"
    rules = {
        "outbound": {"rules": [established, "permit ip any any state new"]},
        "inbound": {"rules": [established]},
    }
    nat = json.loads(chain_text(pool=PUBLIC))["functions"]
    box = edge(cores=2, text=json.dumps({"functions": {"fw": {"firewall": rules}} | nat}))
    for protocol in GRE, ESP:
        for _ in range(2):
            assert box.out(ipv4(protocol, B, X)) == [ipv4(protocol, PUBLIC, X)]
            assert box.back(ipv4(protocol, X, PUBLIC)) == [ipv4(protocol, X, B)]
        [refusal] = box.send("inside", ipv4(protocol, A, X))["inside"]
        assert refusal[34:36] == b"\3\1"
        too_big = error(Z, ipv4(protocol, PUBLIC, X), code=4, mtu=1400)
        assert box.back(too_big) == [error(Z, ipv4(protocol, B, X), code=4, mtu=1400)]
