"""One host of a `napt` cannot take every port towards a server, nor all of the table."""

import json

import pytest

from chainfold.synthesizer.reference.interpreter import Interpreter
from support.carrier import A, B, X, Y
from support.packets import icmp, tcp, udp
from support.running import chainfold, compile_to

BALANCER = {"load_balancer": {"address": X, "port": 53, "backends": ["192.0.2.5:80"]}}


def napt(after=None, **settings):
    nat = {"napt": {"address": "203.0.113.1", "ports": "2000-2099", **settings}}
    return json.dumps({"functions": {"nat": nat} | ({"after": after} if after else {})})


def flows(source, count=120, server=X, first=1, make=udp):
    return [make(f"{source}:{first + n}", f"{server}:53") for n in range(count)]


def test_by_default_a_host_gets_half_of_the_ports_towards_a_server(edge):
    nat = edge(text=napt())
    pings = [icmp(A, X, identifier=n) for n in range(120)]
    for frames in flows(A), flows(A, server=Y), flows(A, make=tcp), pings:
        assert len(nat.out(*frames)) == 50
    assert nat.drops == {"host_share": 4 * 70}
    assert len(nat.out(*flows(B, 50))) == 50
    assert len(nat.out(*flows(A))) == 50  # Those that it has go on.


@pytest.mark.parametrize(("share", "ports"), [(1, 1), (33, 33), (100, 100)])
def test_the_interpreter_and_the_rewriter_keep_to_the_setting(edge, share, ports):
    nat = edge(text=napt(host_share=share))
    interpreter, frames = Interpreter(nat.chain), flows(A) + flows(A, server=Y)
    assert len(nat.out(*frames)) == 2 * ports
    assert sum(len(interpreter.send("nat.inside", frame)) for frame in frames) == 2 * ports


@pytest.mark.parametrize(("settings", "options"), [({"capacity": 80}, []), ({}, ["--flows", 80])])
def test_a_host_gets_half_of_the_table(edge, settings, options):
    nat = edge(text=napt(**settings), options=options)
    scan = [udp(f"{A}:9", f"{X}:{n + 1}") for n in range(100)]
    assert len(nat.out(*scan)) == 40
    assert nat.drops == {"host_share": 60}
    assert len(nat.out(*flows(B, 40))) == 40


def test_flows_that_expire_are_the_hosts_to_make_again(edge):
    nat = edge(text=napt(udp_timeout=10))
    for turn in range(3):
        nat.at(100 * turn)
        assert len(nat.out(*flows(A, first=1000 * turn + 1))) == 50
    nat.at(208)
    assert len(nat.out(*flows(A, 20, first=2001))) == 20
    nat.at(215)
    assert len(nat.out(*flows(A, first=5000))) == 30


def test_flows_from_before_the_limit_count_and_go_on(edge):
    nat = edge(text=napt(host_share=100))
    assert len(nat.out(*flows(A, 60))) == 60
    for seconds, share, more in (2, 50, 0), (4, 70, 10), (6, 100, 30):
        nat.load(napt(host_share=share))
        nat.at(seconds)
        assert len(nat.out(*flows(A, 60))) == 60
        assert len(nat.out(*flows(A, first=1000 * seconds))) == more


def test_the_count_moves_with_a_shard(edge):
    nat = edge(text=napt(), cores=2)
    nat.ask("assign", [0] * 64)
    assert len(nat.out(*flows(A, 30))) == 30
    state = nat.ask("export", range(64))
    nat.ask("assign", [128 + 1] * 64)
    nat.ask("adopt", state)
    nat.ask("assign", [1] * 64)
    assert len(nat.out(*flows(A, first=1000))) == 20
    nat.ask("assign", [0] * 64)  # Without its state.
    assert len(nat.out(*flows(A, first=2000))) == 50


@pytest.mark.parametrize("cores", [1, 2])
def test_a_host_whose_flows_are_spread_over_cores_gets_no_more(edge, cores):
    """Before a load balancer, the flows are sharded by their source port."""
    nat = edge(text=napt(BALANCER, ports="1024-9215", host_share=10), cores=cores)
    assert len(nat.out(*flows(A, 1000))) in (818, 819)
    assert all(core["flows"] for core in nat.state()["cores"])


def test_diff_shows_a_changed_share(click):
    old, new = click(napt(), "old.yaml"), click(napt(host_share=10), "new.yaml")
    assert "one host's share goes from 50% to 10%" in chainfold("diff", old, new, status=1).stdout


def test_the_verifier_checks_the_share(write, tmp_path):
    compile_to(tmp_path / "out", write(napt(host_share=60)), "software")
    assert (
        "proved"
        in chainfold("verify", tmp_path / "chain.yaml", "--compiled", tmp_path / "out").stdout
    )
    said = chainfold("verify", write(napt()), "--compiled", tmp_path / "out", status=1).stdout
    assert "other timeouts, limits or port order" in said
