"""`chainfold check`: each kind of finding, and that removing what it calls dead changes nothing."""

import json
import random
from collections import Counter
from itertools import product

import pytest

from chainfold.synthesizer.driver import plan_of
from chainfold.synthesizer.explain.lint import dead_rules
from chainfold.synthesizer.explain.lint.check import check, check_lines
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.reference.interpreter import Interpreter
from support import packets
from support.running import chainfold, corpus, example


def checked(path):
    chain = read_chain(path)
    return check(chain, plan_of(chain), lambda _: None)


def line(place):
    return int(place.rpartition(":")[2])


def dead(found):
    return {
        line(f["place"]): (f["kind"], *map(line, f["covered_by"]))
        for f in found["findings"]
        if f["rule"]
    }


def messages(found, kind):
    return [f["message"] for f in found["findings"] if f["kind"] == kind]


def listing(kind, rules, outputs="ToDevice(b)"):
    """Rule n is on line n."""
    start = (
        f"FromDevice(a) -> Strip(14) -> MarkIPHeader -> GetIPAddress(16) -> Unstrip(14) -> {kind}("
    )
    return start + ",\n".join(rules) + f"\n) => {outputs};"


@pytest.mark.parametrize("name", ["isp-edge", "napt-fw-lb", "two-zones"])
def test_the_examples_are_clean(name):
    assert checked(example(name))["findings"] == []


def test_dead_rules_come_with_the_lines_that_cover_them(click):
    rules = [
        "deny src net 10.0.0.0/9",
        "deny src net 10.128.0.0/9",
        "allow tcp and src net 10.0.0.0/8",
        "allow tcp dst port 80",
        "deny udp dst port 53",
        "allow tcp dst port < 1024",
        "allow tcp and udp",
        "deny all",
    ]
    path = click(listing("IPFilter", rules))
    found = json.loads(chainfold("check", path, "--json").stdout)
    assert dead(found) == {3: ("shadowed", 1, 2), 4: ("redundant", 6), 5: ("redundant", 8), 7: ("shadowed",)}  # fmt: skip
    text = chainfold("check", path).stdout
    assert f"{path}:3: shadowed: '{rules[2]}': all of its packets go to lines 1 and 2\n" in text
    assert text.endswith("8 lines of rules checked; found 2 shadowed, 2 redundant\n")


def test_a_rule_that_hides_another_is_redundant_only_without_it(click):
    found = checked(click(listing("IPFilter", ["allow tcp", "deny tcp port 23", "allow all"])))
    assert messages(found, "redundant") == ["line 3 would treat its packets alike, but only without line 2"]  # fmt: skip


def test_a_rule_for_fragments_alone_is_not_dead(click):
    rules = ["deny tcp dst port < 1024", "deny tcp dst port >= 1024", "allow tcp"]
    assert dead(checked(click(listing("IPFilter", rules)))) == {}


def test_a_line_is_dead_only_if_all_of_it_is(click):
    assert dead(checked(click(listing("IPFilter", ["allow tcp", "deny tcp, allow udp"])))) == {}
    shared = """elementclass Guard { $first | input -> IPFilter(allow $first,
        allow udp
        ) -> output }
        FromDevice(a) -> MarkIPHeader(14) -> Guard(true) -> ToDevice(b);
        FromDevice(b) -> MarkIPHeader(14) -> Guard(%s) -> ToDevice(a);"""
    assert dead(checked(click(shared % "tcp"))) == {}
    assert dead(checked(click(shared % "true"))) == {2: ("shadowed", 1)}


def test_dead_routes(click):
    routes = [
        "0.0.0.0/0 0", "10.0.0.0/8 1", "10.0.0.0/8 0", "10.1.0.0/16 1", "10.2.0.0/16 10.0.0.1 1",
        "20.0.0.0/24 1", "20.0.0.0/25 0", "20.0.0.128/25 1",
    ]  # fmt: skip
    found = checked(click(listing("RadixIPLookup", routes, "ToDevice(b), ToDevice(c)")))
    assert dead(found) == {3: ("duplicate", 2), 4: ("redundant", 2), 6: ("shadowed", 7, 8)}


def _prefix(rng):
    length = rng.randint(0, 3)
    return f"10.0.0.{rng.randrange(8) >> 3 - length << 3 - length}/{29 + length}"


def _rule(rng):
    tests = [
        f"dst net {_prefix(rng)}",
        rng.choice(["tcp", "udp", "not tcp"]),
        f"dst port {rng.choice(['', '> ', '< ', '!= '])}{rng.randint(1, 3)}",
    ]
    joined = rng.choice([" and ", " and ", " or "]).join(rng.sample(tests, rng.randint(1, 3)))
    return f"{rng.choice(['0', '1', 'deny'])} {joined}"


@pytest.mark.parametrize("kind", ["IPFilter", "RadixIPLookup"])
def test_what_is_reported_can_go_and_no_other_filter_rule_can(click, kind):
    """The frames stand for every packet that these rules can tell apart."""
    frames = [
        packets.ipv4(proto, "1.1.1.1:9", f"10.0.0.{host}:{port}", fragment=offset)
        for proto, host, (port, offset) in product(
            (packets.TCP, packets.UDP, packets.ICMP),
            range(9),
            [*((p, 0) for p in range(5)), (0, 5)],
        )
    ]

    def written(rules):
        return click(listing(kind, rules, "ToDevice(b), ToDevice(c)"))

    def fates(rules, gone):
        interpreter = Interpreter(
            read_chain(written([r for n, r in enumerate(rules, 1) if n not in gone]))
        )
        return [interpreter.send("NF_1.a", frame) for frame in frames]

    kinds = Counter()
    for seed in range(12):
        rng = random.Random(seed)
        rules = [
            _rule(rng) if kind == "IPFilter" else f"{_prefix(rng)} {rng.randrange(2)}"
            for _ in range(8)
        ]
        found = checked(written(rules))
        gone, before = set(dead(found)), fates(rules, ())
        assert fates(rules, gone) == before, seed
        for finding in found["findings"]:
            if finding["rule"] and "only without" not in finding["message"]:
                assert fates(rules, {line(finding["place"])}) == before, (seed, finding)
        for number in set(range(1, 9)) - gone if kind == "IPFilter" else ():
            assert fates(rules, gone | {number}) != before, (seed, number)
        kinds.update(verdict[0] for verdict in dead(found).values())
    assert kinds["shadowed"] and kinds["redundant"]


def test_bounded_work_is_owned_up_to(click, monkeypatch):
    monkeypatch.setattr(dead_rules, "MAX_WORK", 10)
    found = checked(click(listing("IPFilter", ["allow tcp"] * 20)))
    (left,) = found["unexamined"].values()
    assert 0 < len(dead(found)) == 20 - left < 19
    assert f"{left} of its rules went unexamined" in check_lines(found)[-2]


@pytest.mark.parametrize(("name", "rules", "needed"), [("acl_251", 251, 72), ("acl_713", 713, 514)])
def test_the_papers_filters_keep_the_rules_that_they_need(name, rules, needed):
    found = checked(corpus("snf", name, "chain.prop"))
    gone = [f for f in found["findings"] if f["rule"] and f["element"].startswith("NF_1/")]
    assert rules - len(gone) == needed + 1  # The last one spells out the default.
    assert not found["unexamined"]


def test_unreachable_elements_are_reported_where_their_branch_starts(click):
    found = checked(
        click("""AddressInfo(me 10.0.0.1);
        FromDevice(a) -> MarkIPHeader(14) -> sort :: IPClassifier(tcp, tcp port 80, -);
        sort [0], sort [2] -> ToDevice(b);
        sort [1] -> web :: Counter -> hop :: DecIPTTL -> out :: ToDevice(c);
        Idle -> spare :: Counter -> Discard;""")
    )
    first, second = messages(found, "unreachable")
    assert first == "no packet reaches Counter NF_1/web, since none takes output 1 of NF_1/sort; behind it are NF_1/hop and NF_1/out"  # fmt: skip
    assert second.startswith("no packet reaches Counter NF_1/spare")


def test_a_routing_loop_is_reported_with_an_address(click):
    found = checked(
        click("""FromDevice(a) -> Strip(14) -> MarkIPHeader -> GetIPAddress(16)
        -> routes :: RadixIPLookup(10.1.0.0/16 0, 0.0.0.0/0 1);
        routes [0] -> DecIPTTL -> routes; routes [1] -> Unstrip(14) -> ToDevice(b);""")
    )
    (message,) = messages(found, "loop")
    assert "those to 10.1." in message


NAT = """nat :: IPRewriter(pattern 203.0.113.1 1024-65535 - - 0 1, drop);
    in :: ToDevice(inside); out :: ToDevice(outside); Idle -> in;
    FromDevice(inside) -> MarkIPHeader(14) -> IPFilter(allow src net 10.0.0.0/8 and dst net 198.51.100.0/24) -> nat -> out;
    """
BACK = "FromDevice(outside) -> MarkIPHeader(14)"


@pytest.mark.parametrize(
    ("rest", "fate"),
    [
        (f"{BACK} -> [1] nat [1] -> in", None),
        (f"{BACK} -> [1] nat [1] -> IPFilter(deny dst host 10.0.0.9, allow all) -> in", None),
        ("Idle -> [1] nat [1] -> in", "can never come back: the flows leave by NF_1.outside, where no traffic enters"),
        (f"{BACK} -> in; nat [1] -> in", "can never come back: none that enters at NF_1.outside reaches it"),
        (f"{BACK} -> IPFilter(allow dst net 10.0.0.0/8) -> [1] nat [1] -> in", "can never come back: none that enters at NF_1.outside reaches it"),
        (f"{BACK} -> [1] nat [1] -> IPFilter(allow dst host 203.0.113.1) -> in", "are all dropped after it has found their flow"),
        (f"{BACK} -> [1] nat [1] -> out", "leave by NF_1.outside instead"),
    ],
)  # fmt: skip
def test_reply_paths_that_cannot_work(click, rest, fate):
    start = "replies to the flows that NF_1/nat takes from NF_1.inside"
    assert messages(checked(click(NAT + rest)), "reply") == [f"{start} {fate}"] * bool(fate)


def test_one_broken_back_end_is_not_blamed_on_all(click):
    found = checked(
        click("""ends :: RoundRobinIPMapper(- - 172.16.0.11 - 0 1, - - 172.16.0.12 - 0 1);
        FromDevice(clients) -> MarkIPHeader(14) -> lb :: IPRewriter(ends, drop) -> ToDevice(servers);
        FromDevice(servers) -> MarkIPHeader(14) -> IPFilter(allow src host 172.16.0.11)
        -> [1] lb [1] -> ToDevice(clients);""")
    )
    (message,) = messages(found, "reply")
    assert message.startswith(
        "replies to some flows that NF_1/lb takes from NF_1.clients can never"
    )


def test_only_bad_input_fails_and_users_text_stays_text(click):
    path = click(listing("IPFilter", ["allow tcp", "allow tcp /* \x1b[2J */"]))
    text = chainfold("check", path).stdout
    assert "\\x1b[2J" in text and "\x1b" not in text
    assert (
        "unknown element class"
        in chainfold("check", click("Nonsense;Nonsense(1)"), status=2).stderr
    )
