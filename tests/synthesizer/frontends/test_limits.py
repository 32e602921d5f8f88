"""Input at ISP size compiles; input past a limit, or mangled, is refused."""

import random
import re
import resource
from ipaddress import IPv4Address, IPv4Network

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.passes.lower.elements import lower
from support.elements import BODIES, count_of
from support.packets import udp
from support.running import chainfold, compile_to, example, replay


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))


@pytest.mark.slow
def test_a_firewall_many_routes_and_a_napt_add_up_and_route_rightly(tmp_path):
    rng, routes = random.Random(1), {}
    while len(routes) < 22_000:
        prefix = IPv4Network(
            (rng.randrange(32 << 24, 36 << 24), rng.choice([16, 20, 22, 24, 24, 24])), strict=False
        )
        routes[prefix] = rng.choice(["a", "b", "outside"])
    (tmp_path / "routes").write_text(
        "".join(f"{prefix} {port}\n" for prefix, port in routes.items())
    )
    (tmp_path / "acl").write_text(
        "".join(f"deny udp host 10.0.{n // 200}.{n % 200} any eq {n + 1}\n" for n in range(1000))
        + "permit ip any any\n"
    )
    (tmp_path / "chain.yaml").write_text("""
        functions:
          fw: {firewall: {outbound: {file: acl}}}
          rt: {router: {interfaces: {inside: {}, outside: {}, a: {}, b: {}}, routes: {file: routes}}}
          nat: {napt: {address: 203.0.113.1}}
    """)
    tables = compile_to(tmp_path / "out", tmp_path / "chain.yaml", "ovs")["tables"]
    assert 15_000 < sum(table["entries"] for table in tables) <= 1.1 * 23_000

    def longest(address):
        found = (
            routes.get(IPv4Network((address, length), strict=False)) for length in (24, 22, 20, 16)
        )
        return next((port for port in found if port), None)

    targets = [rng.randrange(32 << 24, 37 << 24) for _ in range(3000)]
    result = replay(
        tmp_path / "chain.yaml",
        "software",
        [("fw.inside", udp("10.9.9.9:5", f"{IPv4Address(t)}:6")) for t in targets],
    )
    left = {
        int.from_bytes(frame[30:34]): port
        for port in ("a", "b", "outside")
        for frame in result[port]
    }
    assert left == {target: longest(target) for target in targets if longest(target)}


@pytest.mark.slow
def test_classes_that_multiply_are_refused(click, tmp_path):
    forks = "".join(
        f"n{n} -> c{n} :: Classifier({60 + n}/01, -) -> Paint(1, {4 + n}) -> n{n + 1} :: Null; c{n} [1] -> n{n + 1};"
        for n in range(40)
    )
    checks = " -> ".join(f"CheckPaint(1, {4 + n})" for n in range(40))
    chain = click(f"FromDevice(in) -> n0 :: Null; {forks} n40 -> {checks} -> ToDevice(out);")
    said = chainfold(
        "compile", chain, "--target", "ovs", "-o", tmp_path / "out", status=2, preexec_fn=capped
    ).stderr
    assert "too many distinct traffic classes" in said


@pytest.mark.parametrize("seed", range(4))
def test_mangled_click_is_read_or_refused(seed, click):
    rng = random.Random(seed)
    sources = [path.read_text() for path in sorted(example("router").parents[1].glob("*/*.click"))]
    sources += [
        "".join(f"o{n} :: ToDevice(o{n});" for n in range(count_of(b))) + f"FromDevice(in) -> {b};"
        for b in BODIES.values()
    ]
    pieces = [re.findall(r"[\w.:]+|\s+|.", source) for source in sources]
    odd = [
        "",
        "-1",
        "99999999999999999999",
        "0",
        '"',
        "(",
        "{",
        "$x",
        "/*",
        ",",
        "é",
        "0/0",
        "[9]",
        "-",
    ]
    outcomes = set()
    for _ in range(400):
        words = list(rng.choice(pieces))
        for _ in range(rng.randint(1, 3)):
            words[rng.randrange(len(words))] = rng.choice(
                rng.choice([odd, words, rng.choice(pieces)])
            )
        try:
            outcomes.add(bool(lower(read_chain(click("".join(words))))))
        except ChainfoldError:
            outcomes.add(False)
    assert outcomes == {True, False}
