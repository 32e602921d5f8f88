"""The rules that a NIC is given, and what the rewriter reports of them."""

import asyncio

import pytest

from benchmarks import workloads
from chainfold.common.paths import scratch_folder
from chainfold.controller.rewriter.client import ELSEWHERE
from support.nics import on_nics, settled

ALTERNATING = [0, 1] * 32


@pytest.fixture
def folder():
    with scratch_folder() as path:
        yield path


def changes(path):
    """Each as its sign, queue, value, mask and any further items."""
    lines = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
    return [(sign, *(int(w, 16) for w in words[:3]), *words[3:]) for sign, *words in lines]


def rules_of(path):
    rules = set()
    for sign, *rule in changes(path):
        if sign == "+":
            rules.add(tuple(rule))
        else:
            rules.remove(tuple(rule))
    return rules


def by_tag(owners, queues=(0, 1)):
    return {(core, 0x100 + shard, 0xFFF) for shard, core in enumerate(owners) if core in queues}


def assigned(nics, owners, program=None):
    async def run():
        async with nics as rewriter:
            if program:
                await rewriter.load(0, program)
            return await rewriter.assign(owners)

    return asyncio.run(run())["devices"]


def frame_of(shard):
    tags = b"\x81\x00" + (0x100 + shard).to_bytes(2) + b"\x88\x47"
    return bytes(12) + tags + bytes(46)


@pytest.mark.parametrize("driver", ["net_ice", "mlx5_pci"])
def test_a_nic_is_asked_to_steer_each_local_shard_by_its_tag(folder, tools, driver):
    owners = [1, 0, ELSEWHERE, 1] * 16
    (device,) = assigned(on_nics(folder, tools, driver), owners)
    assert rules_of(folder / "rules0") == by_tag(owners)
    assert device["rules"] == 48


def test_without_a_switch_it_is_asked_to_steer_by_the_remote_address(folder, tools):
    nics = on_nics(folder, tools, "net_ice", devices=2, options=["--software"])
    assigned(nics, ALTERNATING, workloads.napts(folder, 1).program)
    assert rules_of(folder / "rules0") == {(s % 2, s, 63) for s in range(64)}
    assert rules_of(folder / "rules1") == {(s % 2, s << 32, 63 << 32) for s in range(64)}


def test_a_nic_that_refuses_queue_0_keeps_the_rules_of_the_other_queues(folder, tools):
    (device,) = assigned(on_nics(folder, tools, "net_bnxt", REFUSED_QUEUE="0"), ALTERNATING)
    assert rules_of(folder / "rules0") == by_tag(ALTERNATING, queues=[1])
    assert device["rules"] == 32


def test_i40e_gets_rules_and_hashes_for_what_it_sees_behind_the_label(folder, tools):
    assigned(on_nics(folder, tools, "net_i40e"), ALTERNATING)
    behind = ("ipv4", "tcp"), ("ipv4", "udp"), ("ipv4",)
    expected = {(*rule, *items) for rule in by_tag(ALTERNATING) for items in behind}
    assert rules_of(folder / "rules0") == expected
    assert (folder / "hashed").read_text().split() == ["ipv4", "tcp", "udp"]


def test_only_the_rules_of_a_shard_that_moves_are_changed(folder, tools):
    program = workloads.napts(folder, 1).program

    async def run():
        async with on_nics(folder, tools, "net_ice") as rewriter:
            await rewriter.load(0, program)
            await rewriter.load(1, program)
            await rewriter.assign(ALTERNATING)
            await rewriter.assign([1, ELSEWHERE, *ALTERNATING[2:]])

    asyncio.run(run())
    assert changes(folder / "rules0")[64:] == [
        ("-", 0, 0x100, 0xFFF),
        ("+", 1, 0x100, 0xFFF),
        ("-", 1, 0x101, 0xFFF),
    ]


@pytest.mark.parametrize(
    ("queue_of", "steers"),
    [(lambda shard: shard % 2, True), (lambda _: 0, False), (lambda shard: shard // 32, False)],
    ids=["by the rules", "all on queue 0", "by a hash"],
)
def test_a_nic_steers_only_if_frames_arrive_on_their_owners_queues(folder, tools, queue_of, steers):
    arriving = [[frame_of(s) for s in range(64) if queue_of(s) == q] * 32 for q in (0, 1)]

    async def run():
        async with on_nics(folder, tools, "net_ice", arriving=arriving) as rewriter:
            await rewriter.assign(ALTERNATING)
            return await settled(rewriter, 2048)

    (device,) = asyncio.run(run())["devices"]
    assert (device["rules"], device["steers"]) == (64, steers)


def test_rules_that_no_frame_has_met_are_not_reported_to_steer(folder, tools):
    (device,) = assigned(on_nics(folder, tools, "net_ice"), ALTERNATING)
    assert (device["rules"], device["steers"]) == (64, False)


@pytest.mark.parametrize(
    ("driver", "cores", "with_shards"),
    [("net_ixgbe", 3, {1, 2}), ("net_ixgbe", 2, {0, 1}), ("net_ice", 3, {0, 1, 2})],
)
def test_a_core_that_must_receive_every_frame_gets_no_shards(
    folder, tools, driver, cores, with_shards
):
    async def run():
        async with on_nics(folder, tools, driver, cores=cores) as rewriter:
            return await rewriter.assign((await rewriter.state())["shards"])

    state = asyncio.run(run())
    assert set(state["shards"]) == with_shards
    assert state["first_shard_core"] == min(with_shards)
    assert state["devices"][0]["rules"] == (0 if driver == "net_ixgbe" else 64)
