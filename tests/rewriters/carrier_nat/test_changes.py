"""Mappings across changes of a carrier NAT's settings, on the real rewriter."""

import pytest

from support.carrier import A, X, Y, address, chain_text, port, segment, whois
from support.packets import ACK, parse, reply_to, udp

HOSTS = [f"100.64.0.{n}" for n in range(2, 66)]
SERVER = f"{X}:80"
GROWN = ["203.0.113.0/29", "203.0.113.64/26"]


def hold(nat, own_port=1000):
    """A TCP connection for each host: its inside end, by its public one."""
    return {nat.connect(f"{host}:{own_port}", SERVER): f"{host}:{own_port}" for host in HOSTS}


def alive(nat, held):
    """Those whose server still reaches them."""
    back = nat.back(*(segment(SERVER, public, ACK, 5001, 1001) for public in held))
    reached = {parse(frame).target for frame in back}
    return {public: inside for public, inside in held.items() if inside in reached}


@pytest.mark.parametrize(
    "versions",
    [
        [{}, {"pool": "203.0.113.0/29"}, {"pool": GROWN}, {"pool": GROWN[::-1]}],
        [{"shards": 32}, {"shards": 32, "pool": "203.0.113.0/29"}, {"pool": "203.0.113.0/28"}],
        [
            {"pool": ["203.0.113.1", "203.0.113.6"], "block": 64},
            {"pool": ["203.0.113.6", "192.0.2.9", "203.0.113.1"], "block": 64},
            {"pool": "203.0.113.0/29", "block": 64, "ports": "600-65535"},
        ],
        [{"ports": "20000-29999"}, {}],
        [{}, {"filtering": "address_dependent"}, {}],
        [{"deterministic": {"dynamic_factor": 1}, "subscribers": "100.64.0.0/25"} | more for more in ({}, {"filtering": "address_dependent"})],
    ],
    ids=["growing", "with shards", "with blocks", "wider ports", "filtering", "deterministic"],
)  # fmt: skip
def test_a_change_that_keeps_every_port_keeps_every_connection(edge, versions):
    nat = edge(cores=2, **versions[0])
    held = hold(nat)
    for number, settings in enumerate(versions[1:]):
        nat.load(chain_text(**settings))
        nat.at(10 * (number + 1))
        if "192.0.2.9" in str(versions[number]):  # That address has just left the pool.
            held = {public: own for public, own in held.items() if "192.0.2.9" not in public}
        assert alive(nat, held) == held
        more = hold(nat, 2000 + number)
        assert not more.keys() & held.keys()
        held |= more
    assert alive(nat, held) == held


def test_new_subscribers_get_the_new_addresses_and_whois_knows_both(edge):
    nat = edge(cores=2)
    old = nat.public(udp(f"{A}:1", SERVER))
    nat.at(5)
    nat.load(chain_text(pool=["192.0.2.8/31", "203.0.113.0/30", "192.0.2.77"]))
    sent = nat.out(*(udp(f"100.64.{n // 250 + 1}.{n % 250}:1", SERVER) for n in range(1000)))
    assert len({address(parse(frame).source) for frame in sent}) == 7
    assert len(nat.back(*map(reply_to, sent))) == 1000
    new = nat.public(udp("100.64.1.7:1", SERVER))
    nat.at(10)
    edge.stop()
    assert whois(nat.logs, old, 7)["holders"][0]["subscriber"] == A
    assert whois(nat.logs, new, 7)["holders"][0]["subscriber"] == "100.64.1.7"


@pytest.mark.parametrize("block", [{}, {"block": 64}], ids=["singly", "in blocks"])
@pytest.mark.parametrize(
    ("smaller", "stays"),
    [
        ({"pool": "203.0.113.0-203.0.113.6"}, lambda end: address(end) != "203.0.113.7"),
        ({"pool": "203.0.113.2/31"}, lambda end: address(end) in ("203.0.113.2", "203.0.113.3")),
        ({"ports": "4096-36863"}, lambda end: 4096 <= port(end) <= 36863),
    ],
    ids=["one address less", "a quarter of the pool", "narrower ports"],
)
def test_a_smaller_pool_ends_only_what_it_lacks(edge, block, smaller, stays):
    whole = {"pool": "203.0.113.0/29"} | block
    nat = edge(cores=2, **whole)
    held = hold(nat)
    nat.load(chain_text(**whole | smaller))
    nat.at(5)
    kept = {public: inside for public, inside in held.items() if stays(public)}
    assert 0 < len(kept) < len(held)
    assert alive(nat, held) == kept
    more = hold(nat, 2000)  # Everybody is still served.
    assert all(map(stays, more))
    nat.load(chain_text(**whole))
    nat.at(10)
    assert alive(nat, held | more) == kept | more


@pytest.mark.parametrize("block", [{}, {"block": 8}], ids=["singly", "in blocks"])
def test_ports_that_rest_outside_a_narrowed_range_take_none_of_its_room(edge, block):
    settings = {"pool": "203.0.113.1", "shards": 1, "quotas": {"ports": 200}} | block
    nat = edge(ports="1024-1151", **settings)
    sent = nat.out(*(udp(f"{A}:{n}", SERVER) for n in range(1, 65)))
    nat.load(chain_text(ports="1024-1087", **settings))
    nat.at(5)
    kept = sum(port(parse(frame).source) < 1088 for frame in sent)
    assert len(nat.out(*(udp(f"{A}:{n}", SERVER) for n in range(100, 200)))) == 64 - kept > 0


def test_new_filtering_judges_the_mappings_that_it_finds(edge):
    nat = edge()
    public = nat.public(udp(f"{A}:1", SERVER))
    nat.load(chain_text(filtering="address_dependent"))
    assert nat.public(udp(f"{A}:1", SERVER)) == public
    assert nat.back(udp(SERVER, public)) and not nat.back(udp(f"{Y}:1", public))
    nat.load(chain_text())
    assert nat.back(udp(f"{Y}:1", public))


def test_a_renamed_nat_keeps_its_mappings(edge):
    nat = edge()
    held = hold(nat)
    nat.load(chain_text().replace('"nat"', '"cgn"'))
    nat.at(5)
    assert alive(nat, held) == held
