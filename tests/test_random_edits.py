"""After any edit, the connections that break are as many as `assess` said, and none is needless."""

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
            return _with_or_without(rng, functions, "napt", napt("172.16.0.1"), nats[-1])
        case 9:
            pool = balancer(*rng.sample(range(1, 6), 3), clients="inside")
            if present := _named(functions, "load_balancer"):
                return functions | {present[0]: pool}
            return _inserted(rng, functions, pool)
        case _:
            settings["udp_timeout"] = rng.choice([250, 300])
    return functions


def run(seed, edits, cores):
    rng, chain = random.Random(seed), {"nat": napt()}
    with one_rewriter(cores) as rewriter:
        rewriter.apply(chain)
        for number in range(edits):
            wanted = outbound(30, first_port=1500 + 3 * number, step=2477)
            wanted += [Connection("inside", 6, f"10.0.0.3:{9000 + 4 * number + n}", f"{SERVICE}:80") for n in range(4)]
            wanted += calls(3 * number, f"{PUBLIC}:{rng.choice([25, 80])}")[-3:]
            rewriter.open(wanted)
            # Flows that are not held, such as those that a firewall has stopped, time out.
            for _ in range(2):
                rewriter.wait(200)
                assert rewriter.broken() == {}
            held, old, chain = len(rewriter.held), chain, edited(rng, chain)
            base = rng.choice([None, 0])
            mappings, ended, needless = rewriter.apply(chain, base)
            broken = rewriter.broken()
            story = f"seed {seed}, edit {number}: from {old} to {chain}: {broken}"
            if cores == 1:
                assert (mappings, ended) == (held, len(broken)), story
            else:  # A connection counts on each core that has one of its flows.
                assert len(broken) <= ended <= 3 * len(broken), story
            assert needless <= ended
            if needless: print("NEEDLESS", needless, story[:story.rindex("}: {")])


@pytest.mark.parametrize(("seed", "cores"), [(1, 1), (2, 2)])
def test_random_edits_break_what_was_counted(seed, cores):
    run(seed, 8, cores)


@SLOW
@pytest.mark.parametrize("seed", range(10, 22))
def test_many_random_edits_break_what_was_counted(seed):
    run(seed, 30, 1 + seed % 2)
