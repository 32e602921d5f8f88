"""`trace`, `check` and the report, for a chain with address sets and live routes."""

import random
from ipaddress import IPv4Address

import pytest

from chainfold.common.prefixes import parse_prefix
from chainfold.common.source_quote import Sources
from chainfold.synthesizer.driver import Options, compile_chain, plan_of
from chainfold.synthesizer.explain.lint.check import check
from chainfold.synthesizer.explain.trace.subscriber import follow
from chainfold.synthesizer.explain.trace.trace import Tracer, trace, trace_lines
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.model.runtime import BLACKHOLE, Contents, NextHop
from chainfold.synthesizer.report import report
from support import packets, random_chains, random_tables
from support.running import slow_but
from support.yaml_chains import LIVE

UP1, UP2 = (
    NextHop("up1", int(IPv4Address("192.0.2.1"))),
    NextHop("up2", int(IPv4Address("192.0.2.5"))),
)
ROUTES = {
    "8.8.0.0/16": (UP1, UP2._replace(weight=2)),
    "8.8.4.4": (NextHop(BLACKHOLE),),
    "172.0.0.0/8": (UP1,),
    "172.16.9.0/24": (UP1,),
}
CONTENTS = Contents(
    {"staff": {parse_prefix("10.0.0.0/28")}},
    {"rt": {parse_prefix(text): hops for text, hops in ROUTES.items()}},
)


def chain_of(folder, text):
    (folder / "chain.yaml").write_text(text)
    return read_chain(folder / "chain.yaml")


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    return chain_of(tmp_path_factory.mktemp("live"), LIVE)


@pytest.fixture(scope="module", params=["software", "ovs", "p4"])
def compiled(request, chain):
    return compile_chain(chain, Options(request.param))


@pytest.mark.parametrize(
    ("source", "target", "contents", "reason", "fate"),
    [
        ("198.19.0.1:1", "172.16.0.1:80", None, "is in the set bad, by 198.18.0.0/15", "dropped"),
        ("10.0.0.5:1", "172.16.0.1:22", CONTENTS, "is in the set staff, by 10.0.0.0/28", "out rt.up2"),
        ("10.0.0.5:1", "8.8.8.8:80", None, "no live route to 8.8.8.8", "dropped"),
        ("10.0.0.5:1", "8.8.8.8:80", CONTENTS, "8.8.0.0/16 via 192.0.2.1 on up1, or via 192.0.2.5 on up2 weight 2", "out rt.up1"),
        ("10.0.0.5:1", "8.8.4.4:80", CONTENTS, "live route 8.8.4.4/32 says blackhole", "dropped"),
        ("10.0.0.5:1", "172.16.9.1:80", CONTENTS, "live route 172.16.9.0/24", "out rt.up1"),
    ],
)  # fmt: skip
def test_a_trace_says_what_decided(chain, compiled, source, target, contents, reason, fate):
    found = trace(chain, compiled, "fw.inside", packets.tcp(source, target), False, False, contents)
    said = "\n".join(trace_lines(found, False))
    assert said.endswith("Both agree.")
    for way in said.split("As compiled"):
        assert reason in way
        assert f"\n  {fate}" in way


@pytest.mark.parametrize("seed", slow_but(range(12), 0))
def test_both_traces_agree_for_random_contents(seed, tmp_path):
    rng = random.Random(seed)
    chain = read_chain(random_tables.live_edge(rng).write(tmp_path))
    compiled = compile_chain(chain, Options(["ovs", "p4", "openflow13"][seed % 3]))
    verdicts = []
    for _ in range(60):
        tracer = Tracer(chain, compiled, random_tables.contents(rng, chain))
        journey = tracer.send(rng.choice(chain.entries), random_chains.packet(rng, odd=False))
        assert journey.agree is not False, journey
        verdicts.append(journey.agree)
    assert verdicts.count(True) > 30


def test_a_subscribers_way_names_its_live_route(chain):
    connection = follow(chain, packets.tcp("10.0.0.5:1", "8.8.4.4:22"), Sources(), CONTENTS)
    acl, route = connection.outbound.lines
    assert acl.text.endswith("(10.0.0.5 is in the set staff, by 10.0.0.0/28)")
    assert (route.kind, route.text, route.drops) == (
        "route",
        "live route 8.8.4.4/32 says blackhole",
        True,
    )


def test_check_finds_nothing_dead_for_a_table_being_empty(tmp_path):
    """The longer route repeats the shorter one, but it keeps out a live route of 172.16.0.0/14."""
    text = LIVE.replace("links:", "        - 172.16.0.0/16 192.0.2.5\nlinks:")
    shadowed = "          - permit udp set bad any\n"
    chain = chain_of(
        tmp_path, text.replace("          - permit tcp", f"{shadowed}          - permit tcp")
    )
    findings = check(chain, plan_of(chain), lambda _: None)["findings"]
    assert [(f["kind"], f["rule"]) for f in findings] == [("shadowed", shadowed.strip())]


def test_the_report_describes_sets_and_live_routes(chain, compiled):
    files = report.files("chain.yaml", chain, compiled)
    assert b"look up a live route of rt" in files["report.json"]
    page = files["report.html"].decode()
    for words in "in the set bad", "If it leads to up2 via 192.0.2.5", "up1 has the twin":
        assert words in page
    assert ("While the switch holds the live route" in page) == bool(compiled.placement)
