"""The agent's copy of the kernel's routes, held against what `ip route` shows."""

import json
import random
import select
import subprocess

from chainfold.agent.feed import table
from chainfold.agent.feed.mirror import Hop, Mirror
from chainfold.agent.feed.service import take_edits
from chainfold.agent.kernel.devices import Role
from chainfold.common.prefixes import prefix_text
from support.isolating import isolated

TWINS = {"up1": "192.0.2", "up2": "192.0.3"}
DEVICES = TWINS | {"lan": "192.0.4"}


def ip(*lines):
    """Lines that the kernel refuses are passed over."""
    subprocess.run(
        ["ip", "-force", "-batch", "-"], input="\n".join(lines).encode(), capture_output=True
    )


def make_devices():
    for name, network in DEVICES.items():
        ip(f"link add {name} type veth peer name {name}-far", f"link set {name}-far up")
        if name in TWINS:
            ip(f"link set {name} alias '{Role(1, 'default', 'border', name).alias.decode()}'")
        ip(f"link set {name} up", f"address add {network}.100/24 dev {name}")


def catch_up(mirror, held):
    """Applies to `held` the edits that a controller would get."""
    mirror.step()
    while mirror.is_reading or select.select([mirror], [], [], 0)[0]:
        mirror.step()
    while mirror.changed:
        edits, next_hops = take_edits(mirror)
        for prefix, value in edits.items():
            held.pop(prefix_text(prefix), None)
            if value:
                held[prefix_text(prefix)] = next_hops[value - 1]
    return held


def as_linux_shows():
    found = {}
    for route in json.loads(subprocess.check_output(["ip", "-json", "route"])):
        paths = [p for p in route.get("nexthops", [route]) if "dead" not in p["flags"]]
        hops = [
            Hop(p["dev"], p.get("gateway", "0.0.0.0"), p.get("weight", 1))
            for p in paths
            if p.get("dev") in TWINS
        ]
        if route.get("type") in ("blackhole", "unreachable", "prohibit"):
            hops = [Hop(f"({route['type']})")]
        if hops and route.get("protocol") != "kernel":
            prefix = route["dst"].replace("default", "0.0.0.0/0")
            found.setdefault(prefix if "/" in prefix else f"{prefix}/32", tuple(sorted(hops)))
    return found


def random_change(dice):
    def path():
        name = dice.choice([*DEVICES])
        return f"via {DEVICES[name]}.{dice.randint(1, 2)} dev {name}"

    name, verb = dice.choice([*DEVICES]), dice.choice(["add", "replace", "append", "prepend"])
    prefix = dice.choice(["default", "10.0.0.0/8", "10.1.0.0/16", "10.1.1.1/32"])
    route = f"{prefix} metric {dice.choice([0, 20])}"
    one, other = dice.sample(range(1, 4), 2)
    return dice.choice(
        [
            f"route {verb} {route} {path()}",
            f"route {verb} {route} dev {name}",
            f"route {verb} {route} nexthop {path()} weight {dice.randint(1, 9)} nexthop {path()}",
            f"route {verb} {dice.choice(['blackhole', 'unreachable', 'prohibit'])} {route}",
            f"route {verb} {route} nhid {dice.randint(1, 4)}",
            f"route {verb} {route} nhid 4",
            f"route {verb} {route} {path()} table 7",
            *[f"route delete {route}", f"route delete {prefix}"] * 2,
            *[f"nexthop replace id {one} {path()}"] * 3,
            f"nexthop replace id {one} blackhole",
            *[f"nexthop replace id 4 group {one},3/{other}"] * 2,
            f"nexthop delete id {dice.randint(1, 4)}",
            dice.choice([f"link set {name} down", f"address flush dev {name}"]),
            *[f"link set {name} up\naddress add {DEVICES[name]}.100/24 dev {name}"] * 3,
        ]
    )


@isolated
def test_the_feed_agrees_with_linux_through_random_changes(folder):
    make_devices()
    dice, mirror, held, seen = random.Random(1), Mirror(254), {}, set()
    for _ in range(150):
        ip(*(lines := [random_change(dice) for _ in range(dice.randint(1, 6))]))
        wanted = as_linux_shows()
        # Linux shows a group of one with no weight.
        found = {
            prefix: hops if len(hops) > 1 else (hops[0]._replace(weight=1),)
            for prefix, hops in catch_up(mirror, held).items()
        }
        wanted = {p: h if len(h) > 1 else (h[0]._replace(weight=1),) for p, h in wanted.items()}
        assert found == wanted, (lines, found, wanted)
        seen |= set(held.values())
    assert any(len(hops) > 1 for hops in seen) and (Hop("(prohibit)"),) in seen


@isolated
def test_lost_notifications_are_made_good_and_only_differences_are_sent(folder):
    make_devices()
    mirror = Mirror(254, buffer_size=4096)
    routes = [f"10.{n >> 8}.{n & 255}.0/24 via 192.0.2.1" for n in range(3000)]
    held = catch_up(mirror, {})
    ip(*(f"route add {route}" for route in routes))
    assert len(catch_up(mirror, held)) == 3000 and mirror.readings == 2
    ip(*(f"route replace {route[:-1]}2" for route in routes[:1000]), f"route delete {routes[-1]}")
    assert len(catch_up(mirror, dict(held))) == 2999 and mirror.readings == 3
    ip(*(f"route replace {route}" for route in routes[:1000]))
    assert len(catch_up(mirror, {})) == 1000


@isolated
def test_a_next_hop_object_that_is_made_during_a_reading_is_not_missed(folder):
    make_devices()
    ip(*(f"route add 10.{n >> 8}.{n & 255}.0/24 dev up1" for n in range(12_000)))
    mirror = Mirror(254)
    mirror.step()
    ip("nexthop add id 1 via 192.0.3.1 dev up2", "route add 11.0.0.0/8 nhid 1")
    while mirror.is_reading:
        mirror.step()
    mirror.changed.clear()  # As if they had been sent.
    assert catch_up(mirror, {}) == {"11.0.0.0/8": (Hop("up2", "192.0.3.1"),)}


@isolated
def test_a_next_hop_that_the_rack_cannot_use_is_named_and_a_flood_is_bounded(folder):
    make_devices()
    table.MOST_PREFIXES = 10
    mirror = Mirror(254)
    ip(
        "route add 10.0.0.0/8 via inet6 fe80::1 dev up1",
        *(f"route add 10.0.0.{n} dev up1" for n in range(20)),
    )
    held = catch_up(mirror, {})
    assert len(mirror.table.prefixes) == 10 and "over" in mirror.problem
    ip(*(f"route delete 10.0.0.{n}" for n in range(17)))
    assert catch_up(mirror, held) == as_linux_shows() | {
        prefix: (Hop("up1 with an IPv6 gateway or a tunnel"),) for prefix in held if "/8" in prefix
    }
    assert not mirror.problem
