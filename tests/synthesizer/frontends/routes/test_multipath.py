"""Routes with several next hops: how traffic is shared, and that every stage agrees on it."""

from collections import Counter

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.reference.interpreter import Interpreter
from support.packets import tcp, udp
from support.route_files import fates
from support.running import SLOW, VIAS, chainfold, compile_to, replay

NEIGHBOURS = ", ".join(f'192.0.2.{n}: "02:00:00:00:02:{n:02x}"' for n in range(2, 34))
CHAIN = f"""\
functions:
  rt:
    router:
      interfaces:
        inside: {{address: 10.0.0.1/16}}
        outside: {{address: 192.0.2.1/24, neighbours: {{{NEIGHBOURS}}}}}
      routes: {{file: routes.txt}}
"""
NAT = "  nat: {napt: {address: 203.0.113.1}}\n"


def route(*weights):
    paths = (f" nexthop via 192.0.2.{n} dev outside weight {w}\n" for n, w in enumerate(weights, 2))
    return "default\n" + "".join(paths)


@pytest.fixture
def chain(click, write):
    def make(routes, text=CHAIN):
        click(routes, "routes.txt")
        return write(text)

    return make


def chooser(path):
    """Gives the last byte of the next hop that a frame goes to."""
    interpreter = Interpreter(read_chain(path))
    return lambda frame: interpreter.send("rt.inside", frame)[0].frame[5]


def packet(source, destination):
    return udp(f"10.0.1.{source}:1", f"8.8.8.{destination}:2")


@pytest.mark.parametrize(
    "weights",
    [(1, 1), (1, 1, 1), (3, 1), *(pytest.param(w, marks=SLOW) for w in [(5, 2, 6), (1,) * 32])],
    ids=str,
)
def test_each_path_gets_its_share_of_all_traffic_and_some_of_each_hosts(weights, chain):
    path_of, hosts = chooser(chain(route(*weights))), range(8 if sum(weights) < 8 else 32)
    paths = {(s, d): path_of(packet(s, d)) for s in hosts for d in hosts}
    counts = Counter(paths.values())
    for hop, weight in enumerate(weights, 2):
        assert counts[hop] / len(paths) == pytest.approx(weight / sum(weights), abs=0.02)
    for host in hosts:
        assert {paths[host, d] for d in hosts} == {paths[s, host] for s in hosts} == set(counts)


def test_all_packets_between_two_hosts_take_one_path(chain):
    path_of = chooser(chain(route(1, 1, 1)))
    for host in range(8):
        ends = f"10.0.1.{host}:{1000 + host}", "8.8.8.8:443"
        frames = tcp(*ends), tcp(*ends, fragment=3), udp(*ends, ttl=9), packet(host, 8)
        assert len(set(map(path_of, frames))) == 1


def test_a_next_hop_that_has_several_paths_divides_its_share(click):
    text = "8.0.0.0/8 9.0.0.1\n8.0.0.0/8 10.0.0.9\n9.0.0.0/8 192.0.2.2\n9.0.0.0/8 192.0.2.3\n"
    assert fates(click(text), ["8.8.8.8"]) == {"8.8.8.8": "10.0.0.9 10.0.0.9 192.0.2.2 192.0.2.3"}


def test_too_many_sets_of_next_hops_are_refused(click):
    text = "".join(
        f"8.{a}.{b}.0/24 10.0.0.{a}\n8.{a}.{b}.0/24 192.0.2.{b}\n"
        for a in range(2, 19)
        for b in range(2, 19)
    )
    with pytest.raises(ChainfoldError, match="over 256 different sets") as raised:
        fates(click(text), [])
    assert not raised.value.others


def test_a_live_routers_own_route_may_have_several_paths(chain):
    path_of = chooser(
        chain(route(1, 1).replace("default", "8.0.0.0/8"), CHAIN + "      live: {}\n")
    )
    assert {path_of(packet(1, n)) for n in range(2)} == {2, 3}


@SLOW
@pytest.mark.parametrize("via", VIAS)
def test_the_rack_chooses_as_the_interpreter_does(via, chain):
    path = chain(route(2, 1, 1))
    frames = [packet(s, d) for s in range(4) for d in range(4)]
    result, path_of = replay(path, via, [("inside", frame) for frame in frames]), chooser(path)
    assert {f[26:34]: f[5] for f in result["outside"]} == {f[26:34]: path_of(f) for f in frames}


@SLOW
@pytest.mark.parametrize("target", ["ovs", "p4", "openflow13", "software"])
@pytest.mark.parametrize("text", [CHAIN, CHAIN + NAT], ids=["alone", "before a nat"])
def test_the_tables_are_proved(target, text, chain):
    chainfold("verify", chain(route(1, 1, 1), text), "--target", target)


@SLOW
def test_routes_that_share_their_next_hops_share_the_choice(chain, tmp_path):
    def entries(paths):
        text = "".join(f"8.{n}.{n}.0/24 192.0.2.{hop}\n" for n in range(200) for hop in paths)
        compile_to(tmp_path / str(len(paths)), chain(text), "ovs")
        return sum(
            len(f.read_text().splitlines()) for f in (tmp_path / str(len(paths))).glob("*flows*")
        )

    assert 200 < entries([2]) < entries([2, 3, 4]) < entries([2]) + 150
