"""Several cores in one rewriter: the tag picks the core, by the NIC or over a ring."""

import asyncio
import re

import pytest

from benchmarks import tagging, workloads
from chainfold.common.paths import scratch_folder
from chainfold.controller.rewriter.client import ELSEWHERE
from chainfold.topologies.replay.captures import Record, capture_bytes, read_capture
from chainfold.topologies.runtime.rewriters import REPEATABLE, Launch, running_rewriter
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


def steering(folder, devices, options, owners, environment):
    workload = workloads.napts(folder, 1)
    (folder / "none").write_bytes(capture_bytes([]))
    queues = ",rx_pcap=none" * 2 + ",tx_pcap=out" * 2
    launch = Launch(
        [f"net_pcap{n}{queues}" for n in range(devices)],
        ["--sleep", *options],
        2,
        environment=environment,
    )

    async def run():
        async with running_rewriter("rewriter", folder, launch) as rewriter:
            await rewriter.load(0, workload.program)
            return await rewriter.assign(owners)

    return [device["steers"] for device in asyncio.run(run())["devices"]]


def rules_of(path):
    return [tuple(int(word, 16) for word in line.split()) for line in path.read_text().splitlines()]


def test_a_nic_is_asked_to_steer_each_local_shard_by_its_tag(folder, tools):
    recorder = {"LD_PRELOAD": str(tools / "rewriters/libflow-recorder.so")}
    owners = [1, 0, ELSEWHERE, 1] * 16
    assert steering(folder, 1, [], owners, recorder) == [True]
    expected = [(core, 0x100 + shard, 0xFFF) for shard, core in enumerate(owners) if core < 2]
    assert rules_of(folder / "rules0") == expected


def test_without_a_switch_it_is_asked_to_steer_by_the_remote_address(folder, tools):
    recorder = {"LD_PRELOAD": str(tools / "rewriters/libflow-recorder.so")}
    assert steering(folder, 2, ["--software"], [0, 1] * 32, recorder) == [True, True]
    assert rules_of(folder / "rules0") == [(s % 2, s, 63) for s in range(64)]
    assert rules_of(folder / "rules1") == [(s % 2, s << 32, 63 << 32) for s in range(64)]


def test_a_device_that_refuses_the_rules_is_left_to_the_rings(folder):
    assert steering(folder, 1, [], [0, 1] * 32, {}) == [False]


def test_the_switch_tags_the_whole_shard_even_for_one_rewriter(tmp_path):
    compile_to(tmp_path, example("isp-edge"), "ovs")
    vids = re.findall(r"set_field:(\w+)->vlan_vid", (tmp_path / "flows.txt").read_text())
    assert {int(vid, 0) & 0xFFF for vid in vids} >= set(range(0x100, 0x140))
