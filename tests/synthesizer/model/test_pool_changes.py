"""A carrier NAT's division across changes: what stays in the pool stays with its shard."""

import random
from collections import Counter
from ipaddress import IPv4Address, IPv4Network

import pytest

from chainfold.controller.build.heritage import Heritage
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.model import nat_history
from support.carrier import chain_text

BASE = int(IPv4Address("203.0.113.0"))


@pytest.fixture
def versions(tmp_path):
    """Gives each next version's NAT. Its heritage goes through text, as it does on a rack."""
    handed_on = [""]

    def follow(text=None, **settings):
        (tmp_path / "chain.yaml").write_text(text or chain_text(**settings))
        described = read_chain(tmp_path / "chain.yaml")
        chain, own = nat_history.apply_history(described, Heritage.of(handed_on[0]).nats)
        again, same = nat_history.apply_history(described, own)
        nats = nat_history.carrier_nats(chain)
        assert same == own
        assert [nat.words for nat in nat_history.carrier_nats(again)] == [nat.words for nat in nats]
        handed_on[0] = Heritage(own).text
        return nats[0] if len(nats) == 1 else nats

    return follow


def owners(nat, ports=range(1024, 65536, 997)):
    cut, allotment = nat.division, nat.layout
    return {
        (address, port): allotment.shard_at(address, port)
        for address, _ in allotment.grouped()
        for port in ports
        if cut.cuts[0] <= port < cut.cuts[-1]
    }


def subscribers(nat):
    return [nat.layout.shard_of(bits) for bits in range(64)]


def random_pool(rng):
    pool = []
    for _ in range(rng.randint(1, 5)):
        prefix = IPv4Network((BASE + rng.randrange(128), rng.randint(26, 32)), strict=False)
        pool += [prefix] * (not any(map(prefix.overlaps, pool)))
    return pool


@pytest.mark.parametrize("seed", range(20))
def test_no_change_of_the_pool_takes_an_address_that_stays_from_its_shard(versions, seed):
    rng, before = random.Random(seed), None
    for _ in range(6):
        nat = versions(pool=list(map(str, random_pool(rng))))
        now = owners(nat)
        assert set(subscribers(nat)) == set(now.values())  # Each shard has subscribers and ports.
        if before and (kept := now.keys() & owners(before).keys()):
            was = owners(before)
            assert {end: now[end] for end in kept} == {end: was[end] for end in kept}
            still_served = {was[end] for end in kept}
            for old, new in zip(subscribers(before), subscribers(nat), strict=True):
                assert new == old or old not in still_served
        before = nat


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("203.0.113.0/30", "203.0.113.0/29"),
        ("203.0.113.1", "203.0.113.0/28"),
        ("203.0.113.0/29", ["203.0.113.64/26", "203.0.113.0/29"]),
        ("203.0.113.0/30", ["203.0.113.0/30", *(f"192.0.2.{n}" for n in (1, 5, 9, 13))]),
    ],
)
def test_new_addresses_are_shared_evenly(versions, first, second):
    versions(pool=first)
    nat = versions(pool=second)
    assert len(set(Counter(group for _, group in nat.layout.grouped()).values())) == 1


def test_new_ports_are_shared_evenly_and_old_ones_stay(versions):
    ports = range(20_000, 30_000)
    before = owners(versions(pool="203.0.113.1", ports="20000-29999"), ports)
    nat = versions(pool="203.0.113.1", ports="1024-65535")
    assert owners(nat, ports) == before
    assert max(nat.division.widths.values()) < 1.5 * nat.division.narrowest


def test_what_comes_back_goes_to_the_shards_that_had_it(versions):
    pool = ["203.0.113.0/26", "192.0.2.7", "192.0.2.9"]
    before = owners(versions(pool=pool))
    versions(pool=pool[::2], ports="2000-60000")
    assert owners(versions(pool=pool[::-1])) == before


def test_asking_for_other_shards_divides_afresh(versions):
    versions(pool="203.0.113.1")
    assert versions(pool="203.0.113.0/26").division.shards == 8
    assert versions(pool="203.0.113.0/26", shards=8).division.lanes == 8
    assert versions(pool="203.0.113.0/26", shards=64).division[:2] == (64, 1)


def test_state_follows_the_pool_when_names_change(versions):
    def chain(**pools):
        nats = {
            name: {"carrier_nat": {"subscribers": inside, "pool": pool}}
            for name, (inside, pool) in pools.items()
        }
        return str({"functions": nats})

    inner, outer = ("10.0.0.0/8", "100.64.0.0/30"), ("100.64.0.0/10", "203.0.113.0/30")
    versions(chain(a=outer))
    assert versions(chain(b=outer)).state == "a"
    assert [nat.state for nat in versions(chain(a=inner, b=outer))] == ["a+", "a"]
    assert [nat.state for nat in versions(chain(b=inner, a=outer))] == ["a+", "a"]
