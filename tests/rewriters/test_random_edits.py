"""After any edit, the connections that break are as many as `assess` said."""

import copy
import random

import pytest

from support.editing import MAIL, PUBLIC, ROUTER, SERVICE, WEB, balancer, firewall, napt
from support.holding import Connection, calls, one_rewriter, outbound
from support.running import SLOW

RULES = [
    ["deny udp any any eq 19", "permit ip any any"],
    ["deny udp any any eq 53", "permit ip any any"],
    ["deny udp any eq 1111 any", "permit ip any any"],
    ["deny ip any host 198.51.100.3", "permit ip any any"],
    ["permit ip any 198.51.100.0 0.0.0.7"],
]
RANGES = ["1024-65535", "1024-40000", "30000-65535", "20000-22000"]
BRIEF = {"tcp_timeout": 300}
CARRIER_CHOICES = {
    "pool": [
        "203.0.113.0/30",
        "203.0.113.0/29",
        ["203.0.113.0/29", "203.0.113.128/26"],
        ["203.0.113.128/26", "203.0.113.0/29"],
        ["192.0.2.9", "203.0.113.2/31"],
    ],
    "ports": RANGES[:3],
    "block": [None, 64, 256],
    "filtering": ["address_dependent", "endpoint_independent"],
}


def _named(functions, kind):
    return [name for name, function in functions.items() if kind in function]


def _inserted(rng, functions, function, before=None):
    """At any place, or at any before the function of that name."""
    items = list(functions.items())
    last = list(functions).index(before) if before else len(items)
    items.insert(rng.randint(0, last), (f"f{rng.randrange(10**6)}", function))
    return dict(items)


def _with_or_without(rng, functions, kind, function, before=None):
    present = [name for name in _named(functions, kind) if name != before]
    if present:
        return {name: own for name, own in functions.items() if name != present[0]}
    return _inserted(rng, functions, function, before)


def edited(rng, functions):
    """The last `napt` has the public address, and always stays."""
    functions = copy.deepcopy(functions)
    nats = _named(functions, "napt")
    settings = functions[rng.choice(nats)]["napt"]
    match rng.randrange(11):
        case 0:
            old = rng.choice(list(functions))
            return {name + "x" * (name == old): own for name, own in functions.items()}
        case 1 | 2:
            settings["ports"] = rng.choice(RANGES)
        case 3:
            functions[nats[-1]]["napt"]["forwards"] = rng.sample([WEB, MAIL], rng.randint(1, 2))
        case 4:
            settings.pop("forwards", None)
        case 5:
            if not settings.pop("capacity", None):
                settings["capacity"] = 5000
        case 6:
            return _with_or_without(rng, functions, "firewall", firewall(*rng.choice(RULES)))
        case 7:
            return _with_or_without(rng, functions, "router", ROUTER, nats[0])
        case 8:
            return _with_or_without(rng, functions, "napt", napt("172.16.0.1", **BRIEF), nats[-1])
        case 9:
            pool = balancer(*rng.sample(range(1, 6), 3), clients="inside", **BRIEF)
            if present := _named(functions, "load_balancer"):
                return functions | {present[0]: pool}
            return _inserted(rng, functions, pool)
        case _:
            settings["udp_timeout"] = rng.choice([250, 300])
    return functions


def edited_carrier(rng, functions):
    [(name, function)] = [item for item in functions.items() if "carrier_nat" in item[1]]
    key = rng.choice([*CARRIER_CHOICES, "pool", "name", "router"])
    if key == "name":
        return {other + "x" * (other == name): own for other, own in functions.items()}
    if key == "router":
        return _with_or_without(rng, functions, "router", ROUTER, name)
    settings = function["carrier_nat"] | {key: rng.choice(CARRIER_CHOICES[key])}
    return functions | {name: {"carrier_nat": {k: v for k, v in settings.items() if v}}}


def newcomers(rng, number):
    own = range(9000 + 4 * number, 9004 + 4 * number)
    return [
        *outbound(30, first_port=1500 + 3 * number, step=2477),
        *(Connection("inside", 6, f"10.0.0.3:{port}", f"{SERVICE}:80") for port in own),
        *calls(3 * number + 3, f"{PUBLIC}:{rng.choice([25, 80])}")[-3:],
    ]


def run(kind, seed, edits, cores, folder):
    rng, (chain, edit) = random.Random(seed), KINDS[kind]
    with one_rewriter(cores, "--log", folder) as rewriter:
        rewriter.apply(chain)
        for number in range(edits):
            assert rewriter.open(newcomers(rng, number))
            # Flows that are not held, such as those that a firewall has stopped, time out.
            for _ in range(2):
                rewriter.wait(200)
                assert rewriter.broken() == {}
            held, old, chain = len(rewriter.held), chain, edit(rng, chain)
            mappings, ended, needless = rewriter.apply(chain, base=rng.choice([None, 0]))
            rewriter.wait(1)
            if "address_dependent" in str(chain) and "address_dependent" not in str(old):
                rewriter.speak()  # The NAT has yet to learn its UDP peers.
            broken = rewriter.broken()
            story = f"edit {number}, from {old} to {chain}, broke {broken}"
            if cores == 1 or kind == "carrier_nat":
                assert (mappings, ended) == (held, len(broken)), story
            else:  # A connection may count on each core that has one of its flows.
                assert ended >= len(broken), story
            if cores == 1 and kind == "napt":  # A new balancer takes over what went to its address.
                assert needless <= sum(c.target.startswith(SERVICE) for c in broken), story


KINDS = {
    "napt": ({"nat": napt(**BRIEF)}, edited),
    "carrier_nat": (
        {"nat": {"carrier_nat": {"subscribers": "10.0.0.0/8", "pool": "203.0.113.0/30"}}},
        edited_carrier,
    ),
}


@pytest.mark.parametrize(("kind", "cores"), [("napt", 1), ("carrier_nat", 2)])
def test_random_edits_break_what_was_counted(kind, cores, tmp_path):
    run(kind, 1, 8, cores, tmp_path)


@SLOW
@pytest.mark.parametrize("seed", range(10, 16))
@pytest.mark.parametrize("kind", KINDS)
def test_many_random_edits_break_what_was_counted(kind, seed, tmp_path):
    run(kind, seed, 30, 1 + seed % 2, tmp_path)
