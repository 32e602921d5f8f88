"""That the benchmarks measure what they say. Nothing here judges a time."""

import asyncio

import pytest

from benchmarks import checking, experiments, plots, tables, workloads
from benchmarks.contenders import Request
from chainfold.common.errors import ChainfoldError
from chainfold.common.paths import scratch_folder


@pytest.fixture
def lab(tools, monkeypatch):
    monkeypatch.setattr(experiments, "TURNS", 1)
    with scratch_folder() as folder:
        yield experiments.Laboratory(tools / "benchmarks", folder)


def test_every_contender_is_run_checked_and_reported(lab, tmp_path):
    row = asyncio.run(lab.compare(workloads.edge(lab.folder, 20)))
    names = ["chainfold", "tagged", *["FastClick"] * lab.has_fastclick]
    assert all(row[name] > 0 for name in ["floor", "tagged floor", *names])
    assert lab.checked == checking.SAMPLES * len(names)
    results = {"processor": "", "packets checked": 0, "chains": {"edge": row}, "rules": {"20": row}}
    plots.draw(results, tmp_path)
    assert f"| edge | {row['floor']:.1f} |" in tables.as_markdown(results)
    assert all(
        "chainfold" in (tmp_path / name).read_text() for name in ("chains.svg", "sweeps.svg")
    )


def test_varied_frames_each_open_a_flow_and_stay_sound(lab):
    workload = workloads.napts(lab.folder, 1)
    workload = workload.with_frames(workload.frames[:640])

    async def run():
        async with lab.arena() as arena:
            ours = await arena.chainfold(workload)
            await experiments.open_flows(ours, 640, 0, 7)
            await checking.check("chainfold", ours, workload.chain, Request(variants=7))
            return await ours.counter("created")

    assert asyncio.run(run()) == 640 * 7


def test_a_wrong_answer_ends_the_benchmark(lab):
    two, three = (workloads.routers(lab.folder, length) for length in (2, 3))

    async def run():
        async with lab.arena() as arena:
            await checking.check("chainfold", await arena.chainfold(two), three.chain, Request())

    with pytest.raises(ChainfoldError, match="wrong answer"):
        asyncio.run(run())
