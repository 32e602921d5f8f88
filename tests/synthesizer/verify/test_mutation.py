"""A seeded few of the changes that `make mutation` makes, and checks of the z3 model itself."""

import pytest

from support.mutation.campaign import judged
from support.mutation.cases import Case
from support.mutation.equivalence import difference, satisfiable
from support.mutation.mutators import KINDS
from support.mutation.program_file import DECISION, LOOKUP, packed, read_program
from support.mutation.rack_model import Rack
from support.mutation.terms import any_of, no


@pytest.mark.parametrize(
    "case",
    [
        Case("isp-edge", "ovs"),
        pytest.param(Case("routes", "openflow13"), marks=pytest.mark.slow),
        pytest.param(Case("guarded-napt", "software"), marks=pytest.mark.slow),
        pytest.param(Case("balancer", "p4"), marks=pytest.mark.p4),
    ],
    ids=str,
)
def test_each_change_is_caught_or_harmless(case, tmp_path):
    results = judged(case, len(KINDS), 0, tmp_path)
    assert [r["note"] for r in results if r["verdict"] == "failed"] == []
    assert any(r["verdict"] == "caught" for r in results)


@pytest.mark.parametrize("target", ["ovs", "openflow13", "p4", "software"])
def test_the_model_gives_every_frame_a_fate_and_uses_every_exit(target):
    rack = Rack(Case("isp-edge", target).compiled()[1])
    assert satisfiable(rack.frames, no(any_of(rack.fates.values()))) is None
    for port in rack.ports:
        assert satisfiable(rack.frames, any_of(c for e, c in rack.fates.items() if e.port == port))


@pytest.mark.parametrize(("network", "differs"), [(0x0A07, False), (0x0A05, True)])
def test_the_model_knows_which_flows_can_exist(network, differs):
    """10.7.0.0/16 can open no flow, so a rule that drops replies to it changes nothing."""
    files = Case("guarded-napt", "software").compiled()[1]
    program = read_program(files["rewriter.program"])
    ((_, plain),) = next(n for n in program.nodes if n.kind == LOOKUP and n.reply).hits.values()
    node = program.nodes[plain]
    assert node.kind == DECISION
    drop = next(n for n, target in enumerate(node.targets) if not program.nodes[target].kind)
    lanes = [0xFFFF0000] * 8
    lanes[2] = network << 16 | network
    words, at = list(program.words), program.lists_at[node.list]
    words[at : at + 1] = [words[at] + 1, drop, *lanes, 0]
    found = difference(Rack(files), Rack(files | {"rewriter.program": packed(words)}))
    assert (found is not None) == differs
