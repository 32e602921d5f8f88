"""Routes and a set are edited at random under traffic. Each packet must get an old fate or a new one."""

import bisect
import json
import random
import threading
import time

from benchmarks.routed_rack import ADDRESSES, BLACKHOLE, GATEWAYS, routed_rack
from chainfold.common.prefixes import covering, parse_prefix, prefix_of, prefix_text

OWN_PREFIX, OWN_GATEWAY = "21.1.0.0/16", "10.0.0.9"
_UPSTREAMS = [gateway for gateway in GATEWAYS if gateway != OWN_GATEWAY]
_IN_FLIGHT_S = (
    0.3  # The switch's cache, and packets that are on their way, follow an edit this late.
)
_PORTS = (5000, 5001)


def _write_chain(folder):
    """From the first port, a packet passes whether or not it is in the set. So it is dropped only if
    it sees two versions of the set."""
    rules = [
        f"permit udp any eq {_PORTS[0]} set listed",
        "deny ip any set listed",
        "permit ip any any",
    ]
    interfaces = {name: {"address": address} for name, address in ADDRESSES.items()}
    router = {"interfaces": interfaces, "live": {}, "routes": [f"{OWN_PREFIX} {OWN_GATEWAY}"]}
    functions = {"fw": {"firewall": {"outbound": {"rules": rules}}}, "rt": {"router": router}}
    chain = {"sets": {"listed": {}}, "functions": functions, "links": [["fw.outside", "rt.inside"]]}
    (path := folder / "chain.yaml").write_text(json.dumps(chain))
    return path


def _fates(routes, listed, address, port):
    if port != _PORTS[0] and any(covering(address, listed)):
        return {None}
    table = routes | {parse_prefix(OWN_PREFIX): (OWN_GATEWAY,)}
    gateways = next((table[prefix] for prefix in covering(address, table)), BLACKHOLE)
    return {None} if gateways == BLACKHOLE else set(gateways)


def edits(folder, target, rounds=120, room=None):
    rng = random.Random(1)
    addresses = [rng.choice([20, 21]) << 24 | rng.getrandbits(24) & 0x018101 for _ in range(24)]
    prefixes = sorted({prefix_of(a, n) for a in addresses for n in (0, 7, 8, 15, 16, 17, 24, 32)})
    choices = [(), (), BLACKHOLE, tuple(_UPSTREAMS[1:]), *((gateway,) for gateway in _UPSTREAMS)]
    routes, listed, sent = {}, set(), []
    history = [(0, 0, {}, set())]  # When each edit began and ended, and what it left.
    more = {} if room is None else {"routes": room}
    with routed_rack(folder, target, rewriters=2, **more) as bed:
        bed.rack.apply(_write_chain(folder))
        warm = {prefix_of(30 + n << 24, 8): (gateway,) for n, gateway in enumerate(GATEWAYS)}
        bed.load(warm)
        time.sleep(2)  # Every gateway is found by ARP.
        bed.fates([(prefix >> 8, 5000) for prefix in warm])
        before, is_over = bed.rewriter_packets(), threading.Event()

        def traffic():
            own = random.Random(2)
            while not is_over.wait(0.002):
                flow = own.choice(addresses), own.choice(_PORTS)
                sent.append((time.monotonic(), bed.send(*flow), flow))

        (sender := threading.Thread(target=traffic)).start()
        for _ in range(rounds):
            start = time.monotonic()
            if rng.random() < 0.7:
                some = {p: rng.choice(choices) for p in rng.sample(prefixes, rng.choice([1, 1, 8]))}
                bed.post(some)
                routes = {prefix: each for prefix, each in (routes | some).items() if each}
            else:
                prefix = rng.choice([*listed] * 8 + [p for p in prefixes if p & 0xFF > 16])
                how, body = (
                    "remove" if prefix in listed else "add",
                    {"prefixes": [prefix_text(prefix)]},
                )
                bed.rack.client.ask("POST", "chains", "default", "sets", "listed", how, body=body)
                listed = listed ^ {prefix}
            history.append((start, time.monotonic(), routes, listed))
            time.sleep(_IN_FLIGHT_S + 0.05)
        is_over.set()
        sender.join()
        time.sleep(1.5)
        slow = bed.rewriter_packets() - before
    starts, third, changed = [start for start, *_ in history], [], 0
    for at, number, flow in sent:
        seen = bed.seen.get(number)
        last = bisect.bisect(starts, seen.at if seen else at + 0.04) - 1
        first = bisect.bisect(starts, at) - 1
        if first and at < history[first][1] + _IN_FLIGHT_S:
            first -= 1
        allowed = [_fates(*state[2:], *flow) for state in history[first : last + 1]]
        changed += allowed[0] != allowed[-1]
        if (seen and seen.gateway) not in set().union(*allowed):
            third.append((flow, seen, allowed))
    found = {
        "edits": rounds,
        "packets": len(sent),
        "sent while their fate changed": changed,
        "through the rewriters": slow,
        "with a third fate": len(third),
        "such as": str(third[:3]),
    }
    return found, {"with a third fate": 0, "sent while their fate changed": (1, None)}
