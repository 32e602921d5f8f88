"""Flows keep their paths while next hops come and go."""

from collections import Counter
from itertools import combinations

from chainfold.common.prefixes import REMOVE, parse_prefix
from chainfold.controller.rack.buckets import BUCKETS, dealt, surviving
from chainfold.controller.rack.routing.specifics import Specifics


def test_buckets_follow_the_weights():
    assert Counter(dealt({"a": 3, "b": 1})) == {"a": 12, "b": 4}
    assert sorted(Counter(dealt(dict.fromkeys("abc", 1))).values()) == [5, 5, 6]
    assert dealt({"a": 7}) == ("a",)


def test_a_withdrawn_next_hop_moves_only_its_own_buckets():
    before = dealt(dict.fromkeys("abcde", 1))
    for gone in "abcde":
        after = dealt({member: 1 for member in "abcde" if member != gone}, before)
        assert [old for old, new in zip(before, after, strict=True) if old != new] == [gone] * (
            before.count(gone)
        )
        assert set(Counter(after).values()) == {BUCKETS // 4}


def test_each_failure_moves_only_the_failed_members_buckets():
    whole = dealt(dict.fromkeys("abcd", 1))
    for alive in (set(some) for size in (4, 3, 2) for some in combinations("abcd", size)):
        before = surviving(whole, alive)
        for gone in alive:
            after = surviving(whole, alive - {gone})
            assert all(
                (old == gone) == (old != new) for old, new in zip(before, after, strict=True)
            )
    assert surviving(whole, set()) == ()


def test_specifics_cover_every_route_inside_an_own_prefix():
    own, inner, outside = map(parse_prefix, ("10.0.0.0/7", "11.1.0.0/16", "12.0.0.0/8"))
    specifics = Specifics([own])
    assert not specifics.edit({own: 1, outside: 1})
    assert specifics.edit({inner: 1})
    assert specifics.members() == {inner}
    hosts = dict.fromkeys((parse_prefix("10.0.0.0") + (n << 8) for n in range(2000)), 1)
    specifics.edit(hosts)
    assert specifics.members() == {own}
    specifics.edit(dict.fromkeys([*hosts, inner], REMOVE))
    assert specifics.members() == set()
