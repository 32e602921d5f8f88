"""Each form's checker passes what the compiler makes, and catches what a faulty pass would."""

from dataclasses import replace

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.ir import graph, plan, printers
from chainfold.synthesizer.ir.placement import check_placement
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.chain import Input, check_chain
from chainfold.synthesizer.model.match import Rule, equal
from chainfold.synthesizer.passes.lower.elements import lower
from support import trials
from support.running import ROOT

EDGE = """
nat :: IPRewriter(pattern 203.0.113.1 1024-1099 - - 0 1, drop);
FromDevice(lan) -> MarkIPHeader(14) -> DecIPTTL
    -> f :: IPFilter(1 src net 10.9.0.0/16, 0 tcp, 0 udp) => nat, ToDevice(dmz);
FromDevice(wan) -> MarkIPHeader(14) -> [1] nat => ToDevice(wan), ToDevice(lan);
"""


def checked(chain, options):
    """The text of every form, once each has passed its checker."""
    lowered, compiled = lower(chain), compile_chain(chain, options)
    check_chain(chain)
    graph.check_graph(lowered)
    plan.check_plan(compiled.plan)
    forms = [printers.show_chain(chain), printers.show_graph(lowered)]
    forms.append(printers.show_plan(compiled.plan))
    if compiled.placement:
        check_placement(compiled.placement, compiled.plan)
        forms.append(printers.show_placement(compiled.placement, compiled.plan.ports))
    return ["\n".join(lines) for lines in forms]


@pytest.fixture(scope="module")
def edge(tmp_path_factory):
    path = tmp_path_factory.mktemp("forms") / "edge.click"
    path.write_text(EDGE)
    return read_chain(path)


@pytest.fixture(scope="module")
def made(edge):
    return compile_chain(edge, Options("ovs"))


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("examples/*/chain.*")), ids=lambda p: p.parent.name
)
def test_the_examples_meet_every_invariant(path):
    assert all(checked(read_chain(path), Options("ovs")))


def test_random_chains_meet_every_invariant(tmp_path):
    passed = 0
    for trial in map(trials.Trial.of, range(26)):
        (folder := tmp_path / str(trial.seed)).mkdir()
        try:
            with trials.limits(trial.large, patient=False):
                passed += all(checked(read_chain(trial.draft.write(folder)), trial.options))
        except ChainfoldError:
            continue
    assert passed >= 18


def test_the_printers_show_rules_writes_and_lookups(edge):
    chain, lowered, planned, placed = checked(edge, Options("ovs"))
    assert "/f :: IPFilter" in chain and "edge.click:4" in lowered
    for text in lowered, planned, placed:
        assert "src=10.9.0.0..10.9.255.255 -> " in text
    assert "nat is sharded by dst" in planned and "create " in planned
    assert "in the switch, ttl-1 out " in placed and "in the rewriter, reply " in placed


def rewired(chain, to):
    name, element = next(item for item in chain.elements.items() if item[0].endswith("/f"))
    output = Input(name.replace("/f", to), 2)
    return replace(chain, elements=chain.elements | {name: replace(element, outputs=(output,))})


BROKEN_CHAINS = {
    "unknown element": lambda c: rewired(c, "/nowhere"),
    "unknown input": lambda c: rewired(c, "/nat"),
    "leads nowhere": lambda c: replace(c, ports=c.entries),
    "one way only": lambda c: replace(c, links={"a.out": "b.in"}),
    "no element reads": lambda c: replace(c, receivers={}),
}


@pytest.mark.parametrize("fault", BROKEN_CHAINS)
def test_a_broken_chain_is_caught(edge, fault):
    with pytest.raises(AssertionError, match=fault):
        check_chain(BROKEN_CHAINS[fault](edge))


BACKWARDS = equal(fields.DST, 1), equal(fields.SRC, 1)
BROKEN_NODES = {
    "must drop": graph.Exit(None),
    "leads to no node": graph.Decrement(10_000),
    "malformed match": graph.Test((Rule(BACKWARDS, 0),), 0),
    "too wide": graph.Write(fields.TTL, 256, 0),
    "copies a field": graph.Write(fields.SRC, fields.DST, 0),
}


@pytest.mark.parametrize("fault", BROKEN_NODES)
def test_a_broken_graph_is_caught(edge, fault):
    good = lower(edge)
    with pytest.raises(AssertionError, match=fault):
        graph.check_graph(replace(good, nodes=(*good.nodes[:-1], BROKEN_NODES[fault])))


def starting_with(good, node):
    """The plan, with one more entry."""
    return replace(good, segments=good.segments | {99: node}, entries=good.entries | {99: 99})


def reading(*match):
    return plan.Decision((Rule(match, plan.Emit(plan.Edit(), 0)),), plan.Drop())


def overwriting(good):
    nodes = plan.bottom_up(good.segments.values())
    lookup = next(n for n in nodes if isinstance(n, plan.Lookup) and n.create)
    emit = plan.Emit(plan.Edit(((fields.SRC, 1),)), 0)
    return starting_with(good, replace(lookup, hits=((lookup.hits[0][0], emit),)))


BROKEN_PLANS = {
    "missing or unused": lambda p: starting_with(p, plan.Apply(plan.Edit(), plan.Resume(98))),
    "reads an annotation": lambda p: starting_with(p, reading(equal(fields.NEXT_HOP, 1))),
    "not computed": lambda p: starting_with(p, reading(equal(fields.IP_VALID, 1))),
    "malformed match": lambda p: starting_with(p, reading(*BACKWARDS)),
    "unknown port": lambda p: starting_with(p, plan.Emit(plan.Edit(), 3)),
    "pinned plan has shards": lambda p: replace(p, pinned=True),
    "reply changes shard": lambda p: replace(p, shard_by=dict.fromkeys(p.shard_by, fields.SRC)),
    "overwrites a translation": overwriting,
}


@pytest.mark.parametrize("fault", BROKEN_PLANS)
def test_a_broken_plan_is_caught(made, fault):
    with pytest.raises(AssertionError, match=fault):
        plan.check_plan(BROKEN_PLANS[fault](made.plan))


def leading_sideways(good):
    """A new first decision, in the same stage as the one that it leads to."""
    start = next(s for s in good.starts if isinstance(s.node, plan.Decision))
    front = plan.Decision((Rule((equal(fields.TTL, 9),), start.node),), plan.Drop())
    stages = ((*good.stages[0], (start.kind, front)), *good.stages[1:])
    return replace(good, starts=(start._replace(node=front),), stages=stages)


BROKEN_PLACEMENTS = {
    "out of stage": leading_sideways,
    "not listed": lambda p: replace(p, leaves=p.leaves[1:]),
    "not distinct": lambda p: replace(p, numbers=dict.fromkeys(p.numbers, 1)),
    "no shard key": lambda p: replace(p, shard_fields={}),
}


@pytest.mark.parametrize("fault", BROKEN_PLACEMENTS)
def test_a_broken_placement_is_caught(made, fault):
    with pytest.raises(AssertionError, match=fault):
        check_placement(BROKEN_PLACEMENTS[fault](made.placement), made.plan)


def test_a_switch_may_not_send_to_a_ring(made):
    port = made.placement.sends[0].port
    with pytest.raises(AssertionError, match="sends to a ring"):
        check_placement(made.placement, replace(made.plan, rings=(((port,), None),)))
