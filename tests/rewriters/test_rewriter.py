"""Awkward and fuzzed frames on the rewriter, also under ASan and UBSan."""

import asyncio
import random
import subprocess

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.common.paths import scratch_folder
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.topologies.runtime.rewriters import Launch, running_rewriter
from support import packets, random_chains
from support.elements import BODIES, count_of
from support.engines import expected_from, outputs_of
from support.packets import tcp, udp
from support.running import ROOT, VIAS, example, replay, slow_but

GATEWAY = """
    nat :: IPRewriter(pattern 203.0.113.1 1024-65535 - - 0 1, drop);
    out :: EtherEncap(0x0800, 2:0:0:0:0:1, 2:0:0:0:0:2) -> Queue -> ToDevice(out);
    FromDevice(in) -> kind :: Classifier(12/0800, -) -> Strip(14) -> MarkIPHeader
        -> IPGWOptions(10.0.0.1) -> DecIPTTL -> size :: IPClassifier(dst port 1030, -)
        -> IPFragmenter(576) -> out;
    size [1] -> [0] nat [0] -> IPFragmenter(9000) -> out;
    kind [1] -> Queue -> ToDevice(other);
    FromDevice(out) -> Strip(14) -> MarkIPHeader -> [1] nat [1] -> Unstrip(14) -> ToDevice(in);
"""


FUZZED_FILES = {name: example(name) for name in ("isp-edge", "two-zones", "router")} | {
    path.stem: path for path in sorted(ROOT.glob("tests/**/fuzzed/*.yaml"))
}
FUZZED = {
    "services": "".join(
        f"{{ {''.join(f'o{k} :: ToDevice(o{k});' for k in range(count_of(body)))} FromDevice(in{n}) -> {body} }};"
        for n, body in enumerate(BODIES.values())
    ),
    "gateway": GATEWAY,
    "evicting": """
        pool :: RoundRobinIPMapper(203.0.113.1 - 198.51.100.2 - 0 1, 203.0.113.1 - 10.0.0.3 - 2 1);
        FromDevice(in) -> MarkIPHeader(14) -> nat :: IPRewriter(pool) -> DecIPTTL -> ToDevice(out);
        nat [1] -> IPFilter(allow src port 1024) -> ToDevice(in);
        nat [2] -> ToDevice(other);
    """,
}


def awkward_frames():
    rng = random.Random(1)
    ports = iter(range(2000, 9000))

    def make(kind, port=80, **more):
        return kind(f"10.0.0.2:{next(ports)}", f"198.51.100.2:{port}", **more)

    frames = [make(kind)[:size] for kind in (tcp, udp) for size in range(1, 58)]
    frames += [make(udp, options=random_chains.RECORD_ROUTE)[:size] for size in range(30, 58)]
    for size in (548, 549, 2100, 8972, 8973, 12000):  # Over 2048 bytes a frame arrives in segments.
        for port in (1030, 80):
            frames += [
                make(udp, port, payload=rng.randbytes(size), fragment=f)
                for f in (0, packets.DF, packets.MF, 9)
            ]
    full_stamp = bytes([68, 4, 5, 0x10])
    for options in (
        random_chains.RECORD_ROUTE,
        b"\x07\x03\x04\0",
        b"\x07\x01\0\0",
        b"\x01\x01\x94\x02",
        full_stamp,
    ):
        frames += [make(udp, 1030, options=options, payload=bytes(size)) for size in (4, 1400)]
    sound = make(udp)
    frames += [sound[:14] + bytes([first]) + sound[15:] for first in (0x44, 0x65, 0x4F, 0)]
    frames += [
        packets.with_vlan(sound, 7),
        packets.with_vlan(packets.with_vlan(sound, 7), 0x400, 0x88A8),
    ]
    return [
        *frames,
        sound[:40] + b"\0\0" + sound[42:],
        make(tcp)[:50] + b"\x12\x34" + make(tcp)[52:],
    ]


def test_awkward_frames_are_handled_or_counted(build, click):
    chain, frames = click(GATEWAY), awkward_frames()
    result = replay(
        chain, "software", [("in", f) for f in [*frames, bytes(20000)]], "--rewriters", 2, env=build
    )
    assert outputs_of(result) == expected_from(chain, "in", frames)
    assert result.drops("too_long") == 1
    assert result.drops("malformed") > 13
    assert result.drops("bad_options") == 2


@pytest.mark.parametrize("via", VIAS[1:])
def test_with_exact_a_switch_changes_nothing_for_awkward_frames(via, click):
    chain, frames = click(GATEWAY), awkward_frames()
    result = replay(chain, via, [("in", frame) for frame in frames], "--exact", "--rewriters", 2)
    assert outputs_of(result) == expected_from(chain, "in", frames)


@pytest.mark.parametrize("via", VIAS[1:])
def test_a_frames_own_tags_survive_the_trip_to_a_rewriter(via, click):
    chain = click("FromDevice(in) -> Classifier(59/01, -) => ToDevice(one), ToDevice(other);")
    plain = udp("10.0.0.1:1", "10.0.0.2:2", payload=b"\1" * 30)
    frames = [
        plain,
        packets.with_vlan(plain, 0x6401),
        packets.with_vlan(packets.with_vlan(plain, 7), 0x100, 0x88A8),
    ]
    result = replay(chain, via, [("in", frame) for frame in frames])
    assert (result["one"], result.packets) == (frames, [3])


@pytest.mark.parametrize(
    "name",
    slow_but(
        [*FUZZED_FILES, *FUZZED],
        "router",
        "scarce",
        "isp-edge",
        "folded",
        "tracked-napt",
        "live",
    ),
)
def test_fuzzed_frames_tags_and_programs_trip_no_sanitizer(name, sanitized, click, tmp_path):
    chain = read_chain(click(FUZZED[name]) if name in FUZZED else FUZZED_FILES[name])
    (tmp_path / "program").write_bytes(compile_chain(chain, Options("software")).program.data)
    done = subprocess.run(
        [sanitized / "fuzz-engine", tmp_path / "program", "400", "1"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    counts = {name: int(count) for name, count in map(str.split, done.stdout.splitlines())}
    assert counts["left"] == counts["differences"] == 0
    assert all(counts[name] for name in ("sent", "refused", "bad_tag", "malformed"))


def test_a_refused_command_leaves_the_running_program():
    program = compile_chain(read_chain(example("isp-edge")), Options("software")).program.data

    async def talk(folder):
        launch = Launch(["net_null0,no-rx=1", "net_null1,no-rx=1"], ["--software", "--sleep"])
        async with running_rewriter("rewriter", folder, launch) as rewriter:
            await rewriter.load(0, program)
            for data, complaint in [
                (program[:-8], "cut short"),
                (b"CFPG\3\0\0\0", "format"),
                (b"text", "not a"),
            ]:
                with pytest.raises(ChainfoldError, match=complaint):
                    await rewriter.load(0, data)
            with pytest.raises(ChainfoldError, match="64 cores"):
                await rewriter.assign([1] * 64)
            return await rewriter.state()

    with scratch_folder() as folder:
        assert asyncio.run(talk(folder))["cores"][0]["sent"] == [0, 0]


def test_it_runs_on_memif():
    async def start(folder):
        launch = Launch(
            [f"net_memif0,role=server,socket={folder}/memif,socket-abstract=no"], ["--sleep"]
        )
        async with running_rewriter("rewriter", folder, launch) as rewriter:
            return (folder / "memif").is_socket(), await rewriter.state()

    with scratch_folder() as folder:
        listening, state = asyncio.run(start(folder))
    assert listening and len(state["cores"]) == 1
