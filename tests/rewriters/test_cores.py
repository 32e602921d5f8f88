"""Several cores in one rewriter: the tag picks the core, by the NIC or over a ring."""

import asyncio
import os
import re

import pytest

from benchmarks import tagging, workloads
from chainfold.common.paths import scratch_folder
from chainfold.controller.rewriter.client import RewriterClient
from chainfold.topologies.replay.captures import Record, capture_bytes, read_capture
from chainfold.topologies.runtime.rewriters import (
    REPEATABLE,
    Launch,
    running_rewriter,
    start_rewriter,
)
from support.running import compile_to, example


@pytest.fixture
def folder():
    with scratch_folder() as path:
        yield path


def test_a_tagged_frame_is_finished_by_the_core_that_its_tag_names(folder):
    workload = workloads.napts(folder, 1)
    frames = asyncio.run(
        tagging.tagged_frames(workload.with_frames(workload.frames[:2000]), folder)
    )
    (folder / "in").write_bytes(capture_bytes(Record(0, frame) for frame in frames))

    async def run(cores):
        device = "net_pcap0,rx_pcap=in" + "".join(f",tx_pcap=out{n}" for n in range(cores))
        launch = Launch([device], ["--stepped", "--sleep", *REPEATABLE], cores)
        async with running_rewriter("rewriter", folder, launch) as rewriter:
            await rewriter.load(0, workload.program)
            state = await rewriter.step(0, len(frames))
        return state["cores"], [
            [f for _, f in read_capture(folder / f"out{n}")] for n in range(cores)
        ]

    _, (alone,) = asyncio.run(run(1))
    counters, shared = asyncio.run(run(3))
    assert len(alone) == 2000
    for core, sent in enumerate(shared):
        assert sent == [frame for frame in alone if frame[37] % 64 % 3 == core]
    assert counters[0]["handed_out"] == len(shared[1]) + len(shared[2])


def test_the_switch_tags_the_whole_shard_even_for_one_rewriter(tmp_path):
    compile_to(tmp_path, example("isp-edge"), "ovs")
    vids = re.findall(r"set_field:(\w+)->vlan_vid", (tmp_path / "flows.txt").read_text())
    assert {int(vid, 0) & 0xFFF for vid in vids} >= set(range(0x100, 0x140))


def test_the_first_core_stays_on_its_processor_when_a_helper_thread_ends_at_once(folder, tools):
    """Without --log, the log's threads have nothing to do."""
    processors = os.sched_getaffinity(0)
    if len(processors) < 2:
        pytest.skip("there is only one processor")
    preloaded = {"LD_PRELOAD": f"{tools}/rewriters/libslow-threads.so"}
    launch = Launch(["net_null0,no-rx=1"], ["--sleep"], [max(processors)], environment=preloaded)

    async def run():
        daemon, socket = start_rewriter("rewriter", folder, launch)
        try:
            rewriter = await daemon.when_ready(lambda: RewriterClient.connect("rewriter", socket))
            await rewriter.state()
            rewriter.close()
            return os.sched_getaffinity(daemon.pid)
        finally:
            daemon.stop()

    assert asyncio.run(run()) == {max(processors)}
