"""Address sets on a real rack: edits under traffic, limits, and what outlasts a change of the chain."""

import json
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address, IPv4Network

import pytest

from support.asking import command
from support.isolating import isolated
from support.packets import parse, reply_to, udp
from support.running import SLOW
from support.tenancy import raw_rack

TARGETS = ["ovs", pytest.param("p4", marks=[pytest.mark.p4, SLOW])]
INSIDE, REMOTE = IPv4Address("100.64.0.0"), IPv4Address("198.51.100.0")
PAIRS = [(INSIDE + n, REMOTE + n * 7 % 16) for n in range(16)]
RULES = [
    "permit ip set good any",
    "deny ip set bad any",
    "deny ip any set bad",
    "permit ip any any",
]


def said(*words, status=0):
    done = command(*words)
    assert done.status == status, done
    return done.out + done.err


def chain_file(folder, sets, outbound=RULES, inbound=("permit ip any any",)):
    firewall = {"outbound": {"rules": outbound}, "inbound": {"rules": inbound}}
    nat = {"subscribers": "100.64.0.0/10", "pool": "203.0.113.1"}
    functions = {"fw": {"firewall": firewall}, "nat": {"carrier_nat": nat}}
    (path := folder / "chain.yaml").write_text(json.dumps({"sets": sets, "functions": functions}))
    return path


def frames_of(pairs):
    return [udp(f"{a}:4000", f"{b}:53", payload=bytes([n])) for n, (a, b) in enumerate(pairs)]


def through(wires, port, frames, expected):
    """The numbers of the frames that come out. It waits for so many, and a moment for more."""
    for frame in frames:
        wires.put(port, frame)
    taken = wires.take(expected, 3) + wires.take(1, 0.02)
    return {parse(frame).payload[0] for *_, frame in taken}


def has(prefixes, address):
    return any(address in IPv4Network(prefix) for prefix in prefixes)


def permitted(sets):
    return {
        n
        for n, (source, target) in enumerate(PAIRS)
        if has(sets["good"], source) or not (has(sets["bad"], source) or has(sets["bad"], target))
    }


def some_prefixes(draw):
    starts = (draw.choice([INSIDE, REMOTE]) + draw.randrange(16) for _ in range(draw.randint(0, 6)))
    return sorted({str(IPv4Network((at, draw.randint(29, 32)), strict=False)) for at in starts})


def edit_at_random(rack, wires, rounds):
    """The inbound rule reads the translated address, so a rewriter judges the replies."""
    draw, frames, sets = random.Random(3), frames_of(PAIRS), {"good": [], "bad": []}
    replies = [
        reply_to(wires.through("inside", f), payload=bytes([n])) for n, f in enumerate(frames)
    ]
    for _ in range(rounds):
        old, name = permitted(sets), draw.choice(["good", "bad", "bad"])
        sets[name] = some_prefixes(draw)
        new, sent = permitted(sets), 0
        with ThreadPoolExecutor() as pool:
            path, body = ("chains", "default", "sets", name), {"prefixes": sets[name]}
            editing, taken = pool.submit(rack.client.ask, "PUT", *path, body=body), []
            while not editing.done():
                for frame in frames:
                    wires.put("inside", frame)
                taken, sent = taken + wires.take(len(frames), 0.004), sent + 1
        editing.result()
        while more := wires.take(1, 0.05):
            taken += more
        numbers = [parse(frame).payload[0] for *_, frame in taken]
        assert set(numbers) <= old | new
        assert {n: numbers.count(n) for n in old & new} == dict.fromkeys(old & new, sent)
        assert through(wires, "inside", frames, len(new)) == new
        let_in = {n for n, (inside, _) in enumerate(PAIRS) if not has(sets["bad"], inside)}
        assert through(wires, "outside", replies, len(let_in)) == let_in


def limits_and_mistakes_change_nothing(rack, folder):
    said("set", "bad", "clear")
    assert "1 added, 0 removed; bad has 2 members" in said("set", "bad", "add", "10.1.0.0/16")
    (folder / "long.txt").write_text("".join(f"10.2.0.{n}\n" for n in range(20)))
    (folder / "empty.txt").write_text("# Nothing today\n")
    (folder / "page.txt").write_text("10.3.0.0/16\n<html>\n")
    for words, answer in (
        (("load", folder / "long.txt"), "would have 21 members, and its limit is 20"),
        (("load", folder / "empty.txt"), "the file has no prefix"),
        (("load", folder / "page.txt"), "page.txt:2: '<html>' is not"),
        (("remove", "10.0.0.0/8"), "the chain's own files list 10.0.0.0/8"),
    ):
        assert answer in said("set", "bad", *words, status=2)
    assert "has no set 'ugly'" in said("set", "ugly", "show", status=2)
    shown = command("set", "bad", "show", "--json").json["prefixes"]
    assert [tuple(p.values()) for p in shown] == [("10.0.0.0/8", True), ("10.1.0.0/16", False)]
    assert "refuses an edit of the set bad" in rack.status()["events"][-1]["text"]
    metrics = rack.client.fetch("GET", "metrics").decode()
    assert 'chainfold_filter_refusals_total{chain="default",kind="set"} 2' in metrics
    assert 'chainfold_set_members{chain="default",set="bad"} 2' in metrics
    assert "10.0.0.0/8 still covers 10.1.0.0/16" in said("set", "bad", "remove", "10.1.0.0/16")


def run_edits(folder, target, rounds):
    sets = {"good": {}, "bad": {"members": ["10.0.0.0/8"], "limit": 20}}
    inbound = ["deny ip any set bad", "permit ip any any"]
    with raw_rack(folder, target, rewriters=1) as (rack, wires):
        rack.apply(chain_file(folder, sets, inbound=inbound))
        edit_at_random(rack, wires, rounds)
        limits_and_mistakes_change_nothing(rack, folder)
        said("set", "good", "clear")
        said("set", "bad", "add", "100.64.0.0/29")
        assert "100.64.0.5 is in the set bad, by 100.64.0.0/29" in said(
            "why", "100.64.0.5", status=1
        )
        packet = "udp 100.64.0.9:9 > 198.51.100.1:53"
        found = command("trace", "--live", "default", "inside", packet, "--reply", "--json").json
        assert [bool(each["compiled"]["outputs"]) for each in found["packets"]] == [True, True]


@pytest.mark.parametrize(
    ("target", "rounds"),
    [
        ("ovs", 6),
        pytest.param("ovs", 100, marks=SLOW),
        pytest.param("p4", 20, marks=[pytest.mark.p4, SLOW]),
    ],
)
@isolated
def test_random_edits_under_traffic_give_each_packet_its_old_fate_or_its_new_one(
    folder, target, rounds
):
    run_edits(folder, target, rounds)


@SLOW
@pytest.mark.parametrize("target", TARGETS)
@isolated
def test_additions_outlast_changes_and_restarts_and_listed_members_change_with_the_rules(
    folder, target
):
    frames = frames_of(PAIRS[:4])
    first, second, third = (str(inside) for inside, _ in PAIRS[:3])

    def expect(numbers):
        rack.settle()
        rack.until(lambda _: through(wires, "inside", frames, len(numbers)))
        assert through(wires, "inside", frames, len(numbers)) == numbers

    with raw_rack(folder, target, rewriters=1) as (rack, wires):
        denying = ["deny ip set own any", "permit ip any any"]
        rack.apply(chain_file(folder, {"own": {"members": [first]}}, denying))
        said("set", "own", "add", third)
        expect({1, 3})

        # Both versions drop the first subscriber. The old rules with the new members would not.
        permitting = chain_file(folder, {"own": {"members": [second]}}, ["permit ip set own any"])
        with ThreadPoolExecutor() as pool:
            applying = pool.submit(rack.apply, permitting)
            while not applying.done():
                assert through(wires, "inside", frames[:2], 1) == {1}
        applying.result()
        expect({1, 2})

        small = chain_file(folder, {"own": {"members": [second], "limit": 1}}, denying)
        assert "its limit is 1" in said("apply", small, "--dry-run", status=2)
        without = chain_file(folder, {}, ["permit ip any any"])
        assert "the set own is gone, and keeps its 1 addition" in said("apply", without)
        expect({0, 1, 2, 3})
        assert "does not declare" in said("set", "own", "add", first, status=2)
        said("rollback")
        expect({1, 2})

        os.kill(rack.daemons["controller"].pid, signal.SIGKILL)
        for name in "controller", "r1":
            rack.stop(name)
        rack.stop_switch()
        rack.start()
        expect({1, 2})
        said("set", "own", "remove", third)
        expect({1})
