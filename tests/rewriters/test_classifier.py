"""Each way in which the rewriter searches a list must find a packet's first rule."""

import random
from ipaddress import IPv4Address, IPv4Network

import pytest

from support.engines import BUILDS, expected_from, outputs_of
from support.packets import icmp, tcp, udp
from support.running import replay, slow_but

PAYLOAD = bytes(18)  # With it a frame is long enough for the fast path.
OUTPUTS = ", ".join(f"ToDevice(o{n})" for n in range(4))


@pytest.mark.parametrize("count", slow_but([20, 300], 20))
def test_rules_that_read_the_ttl_keep_their_order(count, build, click):
    rng = random.Random(count)
    rules, frames = [], []
    for _ in range(count):
        port, ttl = rng.randrange(1, 40), rng.randrange(1, 255)
        rules.append(
            f"{rng.randrange(4)} tcp dst port > {port} && dst port < {port + 3}"
            f" && ip ttl {rng.choice(['<', '=', '>'])} {ttl}"
        )
        frames += [tcp("10.0.0.1:9", f"10.0.0.2:{port + 1}", ttl=ttl + n) for n in (-1, 0, 1)]
    chain = click(
        f"FromDevice(in) -> MarkIPHeader(14) -> IPFilter({','.join(rules)}) => {OUTPUTS};"
    )
    result = replay(chain, "software", [("in", frame) for frame in frames], env=build)
    assert outputs_of(result) == expected_from(chain, "in", frames) and len(result.frames) >= count


@pytest.mark.parametrize("build", slow_but(BUILDS, "fastest", "sanitized"), indirect=True)
def test_a_long_list_gives_each_packet_its_first_rule(build, click):
    rng = random.Random(2)
    rules, frames = [], []
    for _ in range(1500):
        src, dst = (IPv4Address(rng.randrange(1 << 12) << 20 | rng.randrange(4)) for _ in range(2))
        low = rng.randrange(60000)
        lengths = rng.choice(
            [(32, 32), (32, 0), (0, 32), (24, 24), (rng.randint(4, 32), rng.randint(4, 32))]
        )
        ports = rng.choice(
            [
                "",
                f"dst port {low}",
                f"dst port >= {low} && dst port <= {low + 700}",
                "src port > 1023",
            ]
        )
        rules.append(
            f"{rng.randrange(4)} src net {src}/{lengths[0]} && dst net {dst}/{lengths[1]} {ports and '&& tcp ' + ports}"
        )
        frames.append(
            tcp(f"{src}:{rng.choice([1023, 1024])}", f"{dst}:{low + rng.choice([0, 0, 700, 701])}")
        )
    chain = click(
        f"FromDevice(in) -> MarkIPHeader(14) -> IPFilter({','.join(rules)}) => {OUTPUTS};"
    )
    result = replay(chain, "software", [("in", frame) for frame in frames], env=build)
    assert outputs_of(result) == expected_from(chain, "in", frames) and len(result.frames) > 1000


def random_network(rng, lengths):
    """They crowd into two /14s, so that many lie inside others."""
    address = rng.choice([10, 200]) << 24 | rng.getrandbits(18)
    return IPv4Network((address, rng.choice(lengths)), strict=False)


def at_the_edges(network):
    first, last = int(network[0]), int(network[-1])
    return [IPv4Address(n % 2**32) for n in (first - 1, first, last, last + 1)]


def assert_same_as_interpreter(chain, frames, build):
    """The frames all come at once, so that they fill whole bursts."""
    result = replay(chain, "software", [("in", frame, 1) for frame in frames], env=build)
    assert outputs_of(result) == expected_from(chain, "in", frames)
    assert sum(bool(frames) for frames in result.records.values()) >= 3


@pytest.mark.parametrize("build", slow_but(BUILDS, "fastest", "portable"), indirect=True)
@pytest.mark.parametrize("has_default", slow_but([True, False], True))
def test_a_long_list_of_routes_gives_the_longest_prefix(has_default, build, click):
    """It has a table by destination, which cannot tell the hosts of a /24 apart."""
    rng = random.Random(3)
    lengths = [15, 16, 17, 20, 22, 23, 24, 24, 24, 24, 24, 25, 30, 32]
    networks = sorted({random_network(rng, lengths) for _ in range(600)})
    networks += [IPv4Network("0.0.0.0/0")] * has_default
    routes = ", ".join(f"{network} {rng.randrange(4)}" for network in networks)
    chain = click(
        "FromDevice(in) -> MarkIPHeader(14) -> GetIPAddress(30)"
        f" -> RadixIPLookup({routes}) => {OUTPUTS};"
    )
    addresses = [address for network in networks for address in at_the_edges(network)]
    rng.shuffle(addresses)
    frames = [udp("10.0.0.1:1", f"{address}:2", payload=PAYLOAD) for address in addresses]
    assert_same_as_interpreter(chain, frames, build)


@pytest.mark.parametrize("build", slow_but(BUILDS, "fastest", "portable"), indirect=True)
@pytest.mark.parametrize("seed", slow_but(range(8), 0, 1))
def test_a_short_list_of_shared_tests_gives_the_first_rule(seed, build, click):
    """It is searched by columns, where a test that no frame passes sets many rules aside."""
    rng = random.Random(seed)
    networks = [random_network(rng, [9, 16, 23, 31]) for _ in range(4)]
    tests = [
        *(f"{side} net {network}" for side in ("src", "dst") for network in networks[:3]),
        *("tcp", "udp", "icmp", "dst port 80", "src port > 1023", "ip ttl < 5", "tcp opt syn"),
    ]
    rules = [
        f"{n % 3} " + " && ".join(rng.choice(["", "", "not "]) + t for t in rng.sample(tests, 3))
        for n in range(6)
    ]
    chain = click(
        f"FromDevice(in) -> MarkIPHeader(14) -> IPFilter({', '.join(rules)}, 3 all) => {OUTPUTS};"
    )
    addresses = [address for network in networks for address in at_the_edges(network)]
    frames = []
    for _ in range(1500):
        source, destination = rng.choices(addresses, k=2)
        ends = f"{source}:{rng.choice([1023, 1024])}", f"{destination}:{rng.choice([79, 80, 81])}"
        more = {"ttl": rng.choice([4, 5, 64, 64]), "flags": rng.choice([2, 16]), "payload": PAYLOAD}
        frames.append(rng.choice([tcp, tcp, udp, icmp])(*ends, **more))
    assert_same_as_interpreter(chain, frames, build)


@pytest.mark.parametrize("burst", [1, 7, 33])
def test_any_size_of_burst_gives_the_same(burst, click):
    rules = ", ".join(f"{n} dst port {n}" for n in range(4))
    chain = click(f"FromDevice(in) -> MarkIPHeader(14) -> IPFilter({rules}) => {OUTPUTS};")
    frames = [udp(f"10.0.0.1:{n}", f"10.0.0.2:{n % 5}", payload=PAYLOAD) for n in range(200)]
    assert_same_as_interpreter(chain, frames, {"CHAINFOLD_REWRITER_OPTIONS": f"--burst {burst}"})
