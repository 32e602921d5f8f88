"""A rewriter's run-time tables, against a naive model and against Linux."""

import asyncio
import random
import re
import struct
import subprocess
from ipaddress import IPv4Address

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.common.paths import scratch_folder
from chainfold.common.prefixes import (
    MASKS,
    address_of,
    covering,
    length_of,
    pack_edits,
    parse_prefix,
    prefix_of,
    prefix_text,
    unpack_edits,
)
from chainfold.controller.rewriter.client import RewriterClient
from chainfold.topologies.runtime.links import add_links
from chainfold.topologies.runtime.rewriters import Launch, control_socket, running_rewriter
from support.isolating import isolated

IDLE = Launch(["net_null0,no-rx=1"], ["--sleep", "--flows", "1024"])
TEN, HOST = parse_prefix("10.0.0.0/8"), parse_prefix("10.1.2.3")


def on_a_rewriter(talk):
    async def run(folder):
        async with running_rewriter("rewriter", folder, IDLE) as rewriter:
            return await talk(rewriter, folder)

    with scratch_folder() as folder:
        return asyncio.run(run(folder))


def nested_prefixes(chance, count, hosts):
    """Prefixes of every length around a few hosts, so that many lie inside one another."""
    near = (chance.choice(hosts) ^ chance.getrandbits(chance.randrange(20)) for _ in range(count))
    return [prefix_of(address, chance.randrange(33)) for address in near]


def edges_of(prefixes):
    ends = ((address_of(p), address_of(p) | ~MASKS[length_of(p)]) for p in prefixes)
    return [a % 2**32 for first, last in ends for a in (first - 1, first, last, last + 1)]


def value_in(model, address):
    return model.get(next(covering(address, model), None), 0)


def test_random_edits_give_the_lookups_and_the_copy_of_a_naive_table():
    chance, model = random.Random(1), {}
    hosts = [0, 2**32 - 1, *(chance.getrandbits(32) for _ in range(4))]

    async def talk(rewriter, _):
        for stamp in range(60):
            prefixes = nested_prefixes(chance, chance.choice((1, 5, 80)), hosts)
            edits = [(p, chance.choice((1, 2, 3, 0xFFFF, 0))) for p in prefixes]
            gone = len(model) if stamp % 25 == 24 else len(model) // 8
            edits += [(p, 0) for p in chance.sample(sorted(model), gone)]
            await rewriter.edit_table(1, "t", stamp, b"".join(pack_edits({p: v}) for p, v in edits))
            for prefix, value in edits:
                model[prefix] = value
                if not value:
                    del model[prefix]
            addresses = edges_of([*model, *prefixes])
            values = await rewriter.look_up(1, "t", addresses)
            assert values == [value_in(model, address) for address in addresses]
            copy = await rewriter.read_table(1, "t")
            assert (copy.stamp, unpack_edits(copy.edits)) == (stamp, model)

    on_a_rewriter(talk)


@isolated
def test_lookups_agree_with_linux(folder):
    chance = random.Random(2)
    hosts = [chance.randrange(1 << 24, 126 << 24) for _ in range(300)]
    table = {p: chance.randrange(1, 200) for p in nested_prefixes(chance, 8000, hosts)}
    table = {p: value for p, value in table.items() if length_of(p) > 8 or p == 0}
    addresses = [a for a in chance.sample(edges_of(table), 5000) if 1 << 24 <= a < 127 << 24]
    add_links([("near", "far")], 1500)
    lines = ["address add 192.0.2.254/24 dev near"]
    lines += [f"route add {prefix_text(p)} via 192.0.2.{value}" for p, value in table.items()]
    lines += [f"route get {IPv4Address(address)}" for address in addresses]
    said = subprocess.check_output(["ip", "-batch", "-"], input="\n".join(lines), text=True)

    async def talk(rewriter, _):
        await rewriter.edit_table(1, "t", 1, pack_edits(table))
        return await rewriter.look_up(1, "t", addresses)

    assert on_a_rewriter(talk) == [int(n) for n in re.findall(r"via 192\.0\.2\.(\d+)", said)]


def test_a_table_that_is_built_aside_replaces_the_old_one_at_its_end():
    addresses = [address_of(TEN), address_of(HOST)]

    async def talk(rewriter, folder):
        await rewriter.edit_table(1, "t", 1, pack_edits({TEN: 1}), {1: [(7, 8)]})
        await rewriter.edit_table(1, "t", 2, pack_edits({HOST: 2}), {2: [(5, 6)] * 64}, "begin")
        await rewriter.edit_table(1, "t", 3, pack_edits({TEN: 3}))
        assert await rewriter.look_up(1, "t", addresses) == [3, 3]
        await rewriter.edit_table(1, "t", 4, b"", {9: [(1, 0)]}, "end")
        groups = {2: [(5, 6)] * 64, 9: [(1, 0)]}
        assert await rewriter.read_table(1, "t") == (4, pack_edits({HOST: 2}), groups)
        assert await rewriter.look_up(1, "t", addresses) == [0, 2]
        assert await rewriter.look_up(2, "t", addresses) == [0, 0]

        other = await RewriterClient.connect("other", control_socket("rewriter", folder))
        await other.edit_table(1, "t", 5, pack_edits({TEN: 5}), step="begin")
        other.close()
        with pytest.raises(ChainfoldError, match="has not begun"):
            await rewriter.edit_table(1, "t", 5, b"", step="end")

        (emptied,) = (await rewriter.edit_table(1, "t", 6, pack_edits({HOST: 0})))["tables"]
        assert emptied.pop("bytes") < 1000
        assert emptied == {"chain": 1, "name": "t", "stamp": 6, "prefixes": 0}
        assert (await rewriter.drop_table(1, "t"))["tables"] == []
        assert await rewriter.read_table(1, "t") == (0, b"", {})

    on_a_rewriter(talk)


def test_a_refused_command_changes_nothing():
    good = pack_edits({HOST: 2})

    async def talk(rewriter, _):
        await rewriter.edit_table(1, "t", 1, pack_edits({TEN: 1}), {1: [(7, 8)]})
        for name, edits, groups, complaint in [
            ("t", good + pack_edits({33: 1}), {1: []}, "longer than 32"),
            ("t", good + pack_edits({1 << 8 | 24: 1}), {}, "beyond its length"),
            ("t", good + b"\1", {}, "table takes"),
            ("t", good, {1: [(1, 1)] * 65}, "at most 64 buckets"),
            ("t", good, {0: []}, "from 1 to 65535"),
            ("t" * 129, good, {}, "table takes"),
        ]:
            with pytest.raises(ChainfoldError, match=complaint):
                await rewriter.edit_table(1, name, 2, edits, groups)
        with pytest.raises(ChainfoldError, match="cut short"):
            await rewriter.command("table 1 2 0 8", b"t\0" + struct.pack("<2I", 1, 1))
        assert await rewriter.read_table(1, "t") == (1, pack_edits({TEN: 1}), {1: [(7, 8)]})
        assert len((await rewriter.state())["tables"]) == 1

    on_a_rewriter(talk)


def test_more_edits_than_one_command_takes_are_paged_and_take_little_memory():
    chance = random.Random(3)
    hosts = {prefix_of(chance.getrandbits(32)): 1 for _ in range(140_000)}

    async def talk(rewriter, _):
        await rewriter.edit_table(1, "t", 1, pack_edits({TEN: 2}), {2: [(7, 8)]})
        (table,) = (await rewriter.edit_table(1, "t", 2, pack_edits(hosts)))["tables"]
        assert table["bytes"] < 64 << 20
        stamp, edits, groups = await rewriter.read_table(1, "t")
        assert (stamp, unpack_edits(edits), groups) == (2, {TEN: 2, **hosts}, {2: [(7, 8)]})
        assert await rewriter.look_up(1, "t", [*map(address_of, hosts)]) == [1] * len(hosts)

    on_a_rewriter(talk)
