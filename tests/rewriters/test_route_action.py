"""Packets through live routes and address sets, on the rewriter alone."""

import asyncio
import json
import random
from collections import Counter
from contextlib import asynccontextmanager
from ipaddress import IPv4Address

import pytest

from chainfold.common.paths import scratch_folder
from chainfold.common.prefixes import pack_edits, parse_prefix
from chainfold.controller.rewriter.client import ChainProgram
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.model.runtime import BLACKHOLE, UNREACHABLE, way_number
from chainfold.topologies.replay.captures import Record, capture_bytes, read_capture
from chainfold.topologies.runtime.rewriters import REPEATABLE, Launch, running_rewriter
from support.packets import MF, arp, udp

ROUTER = """
functions:
  rt:
    router:
      live: {}
      interfaces:
        lan: {address: 10.0.0.1/24, neighbours: {10.0.0.2: "02:00:00:00:00:02"}}
        up1: {address: 192.0.2.1/24, mtu: 600}
        up2: {address: 198.51.100.1/24, neighbours: {198.51.100.9: "02:00:00:00:00:09"}}
      routes: [default 198.51.100.9, 172.16.0.0/16 10.0.0.2]
"""
LAN, UP1, UP2 = range(3)


def hop(interface, gateway="0.0.0.0"):
    return way_number(interface), int(IPv4Address(gateway))


def edits(values):
    return pack_edits({parse_prefix(text): value for text, value in values.items()})


def mac(last):
    return bytes([2, 0, 0, 0, 0, last])


def to(address, port=1, **more):
    return udp(f"10.0.0.2:{port}", f"{address}:53", payload=bytes(30), **more)


def answer(address):
    return arp(2, address, "192.0.2.1", mac(IPv4Address(address).packed[3]))


GROUPS = {
    1: [hop("up1", "192.0.2.5")],
    2: [hop("up1", "192.0.2.5"), hop("up1", "192.0.2.6"), hop("up2", "198.51.100.9")],
    3: [hop(BLACKHOLE)],
    4: [hop(UNREACHABLE)],
    5: [hop("gone", "192.0.2.5")],
    6: [hop("up1")],
}
ROUTES = {
    "8.0.0.0/8": 1,
    "9.0.0.0/8": 2,
    "8.3.0.0/25": 3,
    "8.4.0.0/16": 4,
    "8.5.0.0/24": 5,
    "8.6.0.7": 6,
    "8.7.0.0/24": 7,
    "172.16.0.0/16": 1,
    "172.16.1.0/24": 1,
}


@pytest.fixture
def folder():
    with scratch_folder() as path:
        yield path


def program_of(text, folder):
    (folder / "chain.yaml").write_text(text)
    return compile_chain(read_chain(folder / "chain.yaml"), Options("software")).program.data


@asynccontextmanager
async def router(folder, arriving, cores=1, engine="portable"):
    """`arriving` has each port's frames, which come in when the rewriter is told to `step`."""
    devices = []
    for port in range(3):
        frames = (Record(0, frame) for frame in arriving.get(port, ()))
        (folder / f"in{port}").write_bytes(capture_bytes(frames))
        outputs = "".join(f",tx_pcap=out{port}.{core}" for core in range(cores))
        devices.append(f"net_pcap{port},rx_pcap=in{port}{outputs}")
    options = ["--software", "--stepped", "--sleep", "--flows", "1024", "--engine", engine]
    launch = Launch(devices, [*options, *REPEATABLE], cores)
    async with running_rewriter("rewriter", folder, launch) as rewriter:
        await rewriter.load(0, program_of(ROUTER, folder))
        await rewriter.edit_table(0, "rt", 1, edits(ROUTES), GROUPS)
        await rewriter.edit_table(0, "rt/specifics", 1, edits({"172.16.0.0/16": 1}))
        yield rewriter


def sent_by(port, folder):
    return [f for path in sorted(folder.glob(f"out{port}.*")) for _, f in read_capture(path)]


def next_hops(folder, key):
    """For the key of each IP packet that left: its port, and the last byte of its next hop's MAC."""
    frames = ((port, frame) for port in range(3) for frame in sent_by(port, folder))
    return [(key(f), port, f[5]) for port, f in frames if f[12:14] == b"\x08\x00"]


@pytest.mark.parametrize("engine", ["portable", "general"])
def test_each_kind_of_route_gives_its_fate_before_and_after_arp(engine, folder):
    fates = {
        "8.1.1.1": (UP1, 5),
        "8.3.0.128": (UP1, 5),
        "8.5.0.1": (UP2, 9),  # By an interface that the router lacks, so its own default applies.
        "8.6.0.7": (UP1, 7),
        "7.0.0.1": (UP2, 9),
        "172.16.0.1": (LAN, 2),
        "172.16.1.1": (UP1, 5),
    }
    frames = [to(address) for address in [*fates, "8.3.0.1", "8.4.0.1", "8.7.0.1"]]

    async def run():
        arriving = {LAN: frames * 2, UP1: [answer("192.0.2.5"), answer("8.6.0.7")]}
        async with router(folder, arriving, engine=engine) as rewriter:
            await rewriter.step(LAN, len(frames))
            await rewriter.step(UP1, 2)
            await rewriter.step(LAN, len(frames))
            return (await rewriter.set_clock(0))["cores"][0]["drops"]

    drops = asyncio.run(run())
    expected = [(address, *fate) for address, fate in fates.items()] + [("10.0.0.2", LAN, 2)]
    assert sorted(next_hops(folder, lambda f: str(IPv4Address(f[30:34])))) == sorted(expected * 2)
    assert {why: n for why, n in drops.items() if n} == {"chain": 2, "no_neighbour": 2}


def test_flows_spread_over_a_group_alike_on_every_path_and_core(folder):
    flows = [to("9.0.0.1", port) for port in range(150)]
    pieces = [to("9.0.0.1", 200 + n, fragment=MF * (n < 9) | 5 * n) for n in range(10)]
    long = [udp(f"10.0.0.2:{port}", "9.0.0.1:53", payload=bytes(1000)) for port in range(10)]
    arriving = {LAN: flows + pieces + long, UP1: [answer("192.0.2.5"), answer("192.0.2.6")]}
    program = ChainProgram(0, 0, 0, "", b"", (), 0, False)
    asked = [*GROUPS[2], *GROUPS[3], *GROUPS[5], hop("up1", "192.0.2.7")]

    async def run(engine, cores):
        async with router(folder, arriving, cores, engine) as rewriter:
            await rewriter.assign([cores - 1] * 64)  # Of two cores, the one that receives has none.
            assert await rewriter.next_hop_macs(program, "rt", asked) == {}
            await rewriter.step(UP1, 2)
            macs = await rewriter.next_hop_macs(program, "rt", asked)
            assert macs == {asked[n]: int.from_bytes(mac(5 + n)) for n in range(2)}
            await rewriter.step(LAN, len(arriving[LAN]))
        return sorted(next_hops(folder, lambda f: int.from_bytes(f[34:36])))

    chosen = asyncio.run(run("portable", 1))
    assert chosen == asyncio.run(run("general", 1)) == asyncio.run(run("portable", 2))
    whole = {(flow, *way) for flow, *way in chosen if 0 < flow < 150}
    assert len(whole) == 149
    shares = Counter(way[1:] for way in whole)
    assert shares.keys() == {(UP1, 5), (UP1, 6), (UP2, 9)} and min(shares.values()) > 30
    assert [way[0] for way in chosen if way[0] >= 200] == [*range(200, 210)]
    assert len({way[1:] for way in chosen if way[0] >= 200}) == 1
    long_ones = [way[1:] for way in whole if way[0] < 10 and way[1] == UP1]
    later_pieces = [way[1:] for way in chosen if way[0] == 0]
    assert long_ones and Counter(long_ones) <= Counter(later_pieces)


def test_a_packet_that_changes_cores_sees_one_version_of_a_set(folder):
    """One firewall or the other drops every packet, unless it meets two versions."""
    firewall = '{firewall: {outbound: {rules: ["deny ip set bad any", "permit ip any any"]}}}'
    chain = f"""
    sets: {{bad: {{}}}}
    functions:
      before: {firewall}
      nat: {{napt: {{address: 203.0.113.1}}}}
      after: {firewall}
    """
    frames = (Record(0, to(f"8.8.8.{n}", 1024 + n)) for n in range(256))
    (folder / "in").write_bytes(capture_bytes(frames))
    devices = ["net_pcap0,rx_pcap=in,infinite_rx=1" + ",tx_pcap=out" * 2, "net_null0,no-rx=1"]
    versions = [edits({"10.0.0.2": n, "203.0.113.1": 1 - n}) for n in range(2)]

    async def run():
        launch = Launch(devices, ["--software", "--sleep", "--flows", "1024"], 2, 8192)
        async with running_rewriter("rewriter", folder, launch) as rewriter:
            await rewriter.edit_table(0, "bad", 0, versions[0])
            await rewriter.load(0, program_of(chain, folder))
            for stamp in range(40):
                state = await rewriter.edit_table(0, "bad", stamp, versions[stamp % 2])
            assert state["cores"][1]["handed_in"] > 0
            assert [core["transmitted"] for core in state["cores"]] == [0, 0]
            await rewriter.drop_table(0, "bad")
            while not (await rewriter.state())["cores"][1]["transmitted"]:
                await asyncio.sleep(0.01)

    asyncio.run(asyncio.wait_for(run(), 60))


@pytest.mark.parametrize("rule_count", [12, 400])
def test_the_fast_path_tests_many_sets_in_short_and_long_lists(rule_count, folder):
    chance = random.Random(rule_count)
    hosts = [f"10.0.0.{n}" for n in range(1, 21)]
    sets = {f"s{n}": chance.sample(hosts, 3) for n in range(7)}
    rules = [
        (chance.choice(("permit", "deny")), f"s{n % 7}", f"s{(n + 3) % 7}", n // 6)
        for n in range(rule_count)
    ]
    lines = [f"{does} udp set {src} set {dst} eq {port}" for does, src, dst, port in rules]
    firewall = {"firewall": {"outbound": {"rules": [*lines, "permit ip set s0 any"]}}}
    chain = {"sets": {name: {} for name in sets}, "functions": {"fw": firewall}}
    flows = [(*chance.choices(hosts, k=2), chance.choice(rules)[3]) for _ in range(2000)]

    def passes(src, dst, port):
        fits = (r[0] for r in rules if src in sets[r[1]] and dst in sets[r[2]] and port == r[3])
        return next(fits, "permit" if src in sets["s0"] else "deny") == "permit"

    def frame_of(src, dst, port):
        return udp(f"{src}:1", f"{dst}:{port}", payload=bytes(30))

    async def run():
        (folder / "in").write_bytes(capture_bytes(Record(0, frame_of(*flow)) for flow in flows))
        devices = ["net_pcap0,rx_pcap=in,tx_pcap=back", "net_pcap1,tx_pcap=out1.0"]
        launch = Launch(devices, ["--software", "--stepped", "--sleep", "--flows", "1024"])
        async with running_rewriter("rewriter", folder, launch) as rewriter:
            await rewriter.load(0, program_of(json.dumps(chain), folder))
            for name, members in sets.items():
                await rewriter.edit_table(0, name, 1, edits(dict.fromkeys(members, 1)))
            await rewriter.step(0, len(flows))

    asyncio.run(run())
    assert sorted(sent_by(1, folder)) == sorted(frame_of(*flow) for flow in flows if passes(*flow))
