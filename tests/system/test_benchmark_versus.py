"""That the contest with VPP measures what it says. Nothing here judges a time."""

import asyncio
from dataclasses import replace

import pytest

from benchmarks import experiments, hugepages, plots, stateful, tables, versus
from benchmarks.edges import Edge
from chainfold.common.errors import ChainfoldError
from chainfold.common.paths import scratch_folder
from support.running import SLOW, need

EDGE = Edge("small", route_count=100, rule_count=20, has_nat=True, flow_count=2000)


@pytest.fixture
def lab(tools, monkeypatch):
    monkeypatch.setattr(experiments, "TURNS", 1)
    monkeypatch.setattr(versus, "SAMPLES", 8)
    with scratch_folder() as folder:
        yield experiments.Laboratory(tools / "benchmarks", folder, has_vpp=False)


@SLOW
def test_each_kind_of_traffic_is_run_checked_and_reported(lab, tmp_path):
    rows = asyncio.run(versus.known_flows(lab, EDGE))
    assert lab.checked == 64 * len(versus.KINDS)
    edges = {kind: {"small": rows[kind]} for kind in versus.KINDS}
    text = tables.as_markdown({"processor": "", "packets checked": 0, "edges": edges})
    assert all(f"| small | {row['chainfold']:.1f} |" in text for row in rows.values())
    plots.draw({"edges": edges}, tmp_path)
    assert "small: inbound" in (tmp_path / "edges.svg").read_text()


@SLOW
def test_vpp_runs_the_same_edge_and_is_checked_too(lab):
    need("vpp")
    with hugepages.reserved(3072):
        rows = asyncio.run(versus.known_flows(replace(lab, has_vpp=True, hugepages=True), EDGE))
    assert all(rows[kind]["VPP"] > 0 for kind in versus.KINDS)


def test_a_contender_that_takes_the_wrong_route_ends_the_benchmark(lab):
    contest = versus.contest_of(lab, Edge("routes", route_count=100, flow_count=2000))
    contest.workload = Edge("a default route alone").workload(lab.folder)

    async def run():
        async with lab.arena() as arena:
            (ours,) = await contest.start(arena)
            await contest.check(ours, versus.OUTBOUND)

    with pytest.raises(ChainfoldError, match="wrong answer"):
        asyncio.run(run())


@SLOW
def test_a_stateful_firewall_is_run_beside_its_nat_and_under_a_flood(lab):
    edge = Edge("firewall", is_stateful=True, flow_count=2000)
    rows = asyncio.run(stateful.known_connections(lab, replace(edge, has_nat=True)))
    assert all({"chainfold", "NAT alone"} <= rows[kind].keys() for kind in versus.KINDS)
    [row] = asyncio.run(stateful.flood(lab)).values()
    assert row["refused"] > 0
    assert row["lost"] == 0
