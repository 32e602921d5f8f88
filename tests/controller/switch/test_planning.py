"""What the controller works out before it touches anything."""

import random
from collections import Counter

from chainfold.controller.rewriter import shard_assignment
from chainfold.controller.rewriter.server import Liveness
from chainfold.controller.switch.updates import in_place, room_in_place
from chainfold.synthesizer.backends.entries import Key


def fate(rows, packet):
    """A match is a set of packets. Of rows with one priority, any may win."""
    hits = sorted((key[1], does) for key, does in rows.items() if packet in key[2])
    return {does for priority, does in hits if priority == hits[-1][0]} or {None}


def table_of(rules, rng):
    rows, priority = {}, 0
    for place, (match, does) in enumerate(rules):
        priority += rng.choice((0, 1, 3) if place and rules[place - 1][1] == does else (1, 1, 2))
        rows[Key(0, priority, match)] = does
    return rows


def test_a_table_changed_in_place_gives_each_packet_its_old_fate_or_its_new_one():
    rng, tried = random.Random(1), 0
    for _ in range(1500):
        matches = {tuple(sorted(rng.sample(range(8), rng.randint(1, 4)))) for _ in range(9)}
        rules = [(match, (rng.randrange(3),)) for match in matches]
        old = table_of([rule for rule in rules if rng.random() < 0.8], rng)
        new = table_of(
            [(m, does if rng.random() < 0.9 else (7,)) for m, does in rules if rng.random() < 0.8],
            rng,
        )
        if (room := room_in_place(old, new)) is None:
            continue
        held, tried = dict(old), tried + 1
        room = rng.choice((room, 20))
        for changes in in_place(0, old, new, room):
            for key, does in rng.sample(list(changes.items()), len(changes)):
                held.update({key: does}) if does else held.pop(key)
                assert len(held) <= len(old) + room
                assert all(fate(held, p) <= fate(old, p) | fate(new, p) for p in range(8))
        assert held == new
    assert tried > 1000


def test_a_table_with_room_for_both_orders_is_reordered_with_no_third_fate():
    rng = random.Random(2)
    for _ in range(300):
        matches = {tuple(sorted(rng.sample(range(8), rng.randint(1, 4)))) for _ in range(9)}
        rules = [(match, (rng.randrange(3),)) for match in matches]
        old, new = (table_of(rng.sample(rules, len(rules) - 1), rng) for _ in range(2))
        held = dict(old)
        for changes in in_place(0, old, new, len(new)):
            for key, does in rng.sample(list(changes.items()), len(changes)):
                held.update({key: does}) if does else held.pop(key)
                assert all(fate(held, p) <= fate(old, p) | fate(new, p) for p in range(8))
        assert held == new


def test_shards_are_even_after_a_server_joins_or_leaves_and_few_move():
    rng, members, owners = random.Random(1), ["s0"], ["s0"] * 64
    for number in range(1, 200):
        joins = len(members) == 1 or (len(members) < 16 and rng.random() < 0.55)
        members = [*members, f"s{number}"] if joins else rng.sample(members, len(members) - 1)
        before, owners = owners, shard_assignment.evened(owners, members)
        for used in 2, 4, 8, 16, 32, 64:  # A carrier NAT may use only the first few.
            counts = Counter(owners[:used])
            assert max(counts.values()) - min(counts[m] for m in members) <= 1
        assert shard_assignment.evened(owners, members) == owners
        assert sum(a != b for a, b in zip(before, owners, strict=True)) <= 64 / len(members) + 8


def pulses(liveness, seconds, **moving):
    start = max(0, liveness.ran)
    for tick in range(1, int(seconds * 25) + 1):
        counts = liveness.counts or dict.fromkeys(("beats", "received", "echoes", "idle"), 0)
        liveness.note(
            {key: count + moving.get(key, 0) for key, count in counts.items()}, start + tick / 25
        )
    return liveness.alive_for(start + seconds) > 0


def test_a_rewriter_too_busy_for_its_beacons_is_alive_and_an_idle_one_that_hears_none_is_not():
    assert pulses(liveness := Liveness(), 1, beats=1, received=1, echoes=1, idle=1)
    assert pulses(liveness, 60, beats=1, received=1000)
    assert not pulses(liveness, 6, beats=1, received=1, idle=1)
