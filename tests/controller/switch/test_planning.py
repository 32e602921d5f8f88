"""What the controller works out before it touches anything."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.controller.build import job, recipes
from chainfold.controller.build.build import decoded
from chainfold.controller.build.incremental import hides
from chainfold.controller.rewriter import shard_assignment
from chainfold.controller.rewriter.server import Liveness
from chainfold.controller.switch.updates import in_place, room_in_place
from chainfold.synthesizer.backends.entries import Key
from chainfold.synthesizer.backends.openflow.flows import Oxm
from chainfold.synthesizer.backends.p4.entries import FieldMatch
from chainfold.synthesizer.driver import Options
from chainfold.synthesizer.frontends.bundle import Bundle

OPTIONS = Options("ovs", rewriters=0)
RECIPE = recipes.recipe_for(OPTIONS)
FILTER = "FromDevice(in) -> MarkIPHeader(14) -> IPFilter({}) -> ToDevice(out)"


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
        for changes in in_place(0, old, new, 1):
            for key, does in rng.sample(list(changes.items()), len(changes)):
                held.update({key: does}) if does else held.pop(key)
                assert len(held) <= len(old) + room
                assert all(fate(held, p) <= fate(old, p) | fate(new, p) for p in range(8))
        assert held == new
    assert tried > 1000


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


def long_list(*first):
    rules = [
        f"{'allow' if n % 3 else 'deny'} dst host 10.{n % 7}.{n // 7}.1 and udp dst port {n}"
        for n in range(1, 900)
    ]
    return Bundle("list.click", (("list.click", FILTER.format(",\n".join([*first, *rules]))),))


@pytest.fixture(scope="module")
def running():
    return job.build(long_list(), OPTIONS, RECIPE, None)[1]


@pytest.mark.parametrize(
    ("rule", "narrowed"),
    [
        ("deny src net 192.0.2.0/24", True),
        ("deny dst net 10.3.0.0/16", True),
        ("allow src net 192.0.2.0/24", False),
    ],
)
def test_only_added_drops_have_a_narrowed_proof(running, rule, narrowed):
    assert job.build(long_list(rule), OPTIONS, RECIPE, running)[2] == narrowed


def test_a_narrowed_proof_never_rests_on_a_stale_or_damaged_build(running):
    earlier = RECIPE._replace(compiler="another")
    stale = replace(decoded(running), id=recipes.key(earlier, long_list(), False), recipe=earlier)
    assert job._fresh(running, OPTIONS, RECIPE)
    assert not job._fresh(running[:-9], OPTIONS, RECIPE)
    blocked = long_list("deny src net 192.0.2.0/24")
    assert not job.build(blocked, OPTIONS, RECIPE, stale.encoded())[2]


@pytest.mark.parametrize(
    "miscompiled",
    [(), ("deny src net 192.0.2.0/25",), ("deny src net 192.0.2.0/24", "deny dst net 10.3.0.0/16")],
)
def test_a_narrowed_proof_finds_a_wrong_compile_inside_the_prefix_or_outside_it(
    running, miscompiled, monkeypatch
):
    real, wrong = job.compile_chain, job._read(long_list(*miscompiled))
    monkeypatch.setattr(job, "compile_chain", lambda _, *rest, **more: real(wrong, *rest, **more))
    with pytest.raises(ChainfoldError, match="does not verify"):
        job.build(long_list("deny src net 192.0.2.0/24"), OPTIONS, RECIPE, running)


@pytest.mark.parametrize(
    ("upper", "priority", "lower", "hidden"),
    [
        (("metadata", 0x10, 0xF0), 1, ("metadata", 0x113, 0xFFF), True),
        (("metadata", 0x10, 0xF0), 1, ("metadata", 0x13, None), True),
        (("metadata", 0x10, 0xF0), 2, ("metadata", 0x10, 0xF0), False),
        (("metadata", 0x10, 0xF0), 1, ("metadata", 0x20, 0xF0), False),
        (("metadata", 0x10, 0xF0), 1, ("metadata", 0x10, 0x30), False),
        (("ip_proto", 6, None), 1, ("ip_proto", 17, None), False),
        (("ip_proto", 6, None), 1, ("metadata", 6, None), False),
        (("shape", "ternary", 1, 1), 1, ("shape", "ternary", 3, 3), True),
        (("list", "exact", 0, 0), 1, ("list", "exact", 2, 0), False),
        (("ttl", "range", 1, 1), 1, ("ttl", "range", 3, 3), False),
    ],
)
def test_a_narrowed_proof_leaves_out_only_rows_that_a_higher_one_hides(
    upper, priority, lower, hidden
):
    field = Oxm if len(upper) == 3 else FieldMatch
    above = Key(5, 2, (Oxm("ipv4_src", 0xC0000200, 0xFFFFFF00), field(*upper)))
    assert hides(above, Key(5, priority, (field(*lower),))) == hidden
    assert not hides(above, Key(6, priority, (field(*lower),)))
