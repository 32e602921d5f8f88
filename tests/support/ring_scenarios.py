"""A rewriter on Linux links, with workers that behave and misbehave. Run by `running.scenario`."""

import asyncio
import json
import mmap
import os
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.controller.rewriter.client import ChainProgram
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.topologies.lab.rack import RackLab
from chainfold.topologies.replay.captures import Record, capture_bytes
from chainfold.topologies.runtime import links
from chainfold.topologies.runtime.matchers import running_matchers, worker_socket
from chainfold.topologies.runtime.namespace import run_isolated
from chainfold.topologies.runtime.rewriters import Launch, on_link, running_rewriter
from chainfold.topologies.runtime.testbed import switch_end
from support import ring_worker
from support.packets import udp
from support.ring_worker import ANSWER, CHANGED, DROP, INSIDE, OUTSIDE, PASS, Worker

# What is for 192.0.2.0/24 goes through the worker, and what is for 198.51.100.0/24 around it.
CHAIN = """\
functions:
  split:
    router: {interfaces: {inside: {}, outside: {}, around: {}}, routes: [192.0.2.0/24 outside, 198.51.100.0/24 around, default inside]}
  before: {firewall: {outbound: {rules: [deny udp any any eq 23, permit ip any any]}}}
  ids: {opaque: {worker: w, %s}}
  after: {firewall: {outbound: {rules: [deny udp any any eq %d, permit ip any any]}}}
"""
IN, AROUND, OUT = range(3)


def through(port=9, payload=b"data" * 5, ttl=64):
    return udp("10.0.0.5:1000", f"192.0.2.1:{port}", payload=payload, ttl=ttl)


def routed(*arguments, **more):
    return through(*arguments, **more, ttl=63)


def compiled(folder, settings="stall_ms: 2000", denied=25, text=None):
    (folder / "chain.yaml").write_text(text or CHAIN % (settings, denied))
    return compile_chain(read_chain(folder / "chain.yaml"), Options("software"))


async def until(condition):
    async with asyncio.timeout(30):
        while not (found := await _value(condition())):
            await asyncio.sleep(0.001)
    return found


async def _value(result):
    return await result if asyncio.iscoroutine(result) else result


class Bench:
    """The rewriter's one link leads to a tap, which tags frames as a switch would."""

    def __init__(self, rewriter, folder):
        self.rewriter, self.folder, self.tap = rewriter, folder, links.Tap("h-eth0")
        self.left, self.offered = [], 0

    async def stage(self, built, generation=0, chain=0, name="a"):
        slots = tuple(range(16 * chain, 16 * chain + len(built.plan.ports)))
        program = ChainProgram(chain, generation, 0, name, built.program.data, slots, 1000, False)
        await self.rewriter.stage(program)

    def socket(self, name="a", worker="w"):
        return worker_socket(self.folder / "r.sock", worker, name)

    async def attach(self, *names):
        worker = Worker(self.socket(*names))
        await self.rewriter.state()  # The cores have the rings once it answers.
        return worker

    async def send(self, *frames, port=IN, generation=0):
        tag = b"\x81\x00" + (0x800 | generation << 7 | port).to_bytes(2)
        for frame in frames:
            self.tap.send(frame[:12] + tag + frame[12:])
        self.offered += len(frames)

        async def taken():
            return (await self.core())["received"] == self.offered

        await until(taken)

    async def core(self):
        return (await self.rewriter.state())["cores"][0]

    async def account(self):
        return (await self.rewriter.state())["workers"][0]

    async def drops(self):
        return {why: count for why, count in (await self.core())["drops"].items() if count}

    async def outputs(self, on_loan=0):
        """The ports and frames that have left since the last call, once all else is through."""

        async def settled():
            c = await self.core()
            self.left += self.tap.waiting()
            idle = c["lent"] - c["returned"] == on_loan and c["handed_in"] == c["handed_out"]
            return idle and len(self.left) == c["transmitted"]

        await until(settled)
        fresh = [(frame[15], frame[:12] + frame[16:]) for frame in self.left if frame]
        self.left = [None] * len(self.left)
        return fresh


@asynccontextmanager
async def bench(folder):
    links.add_links([("r-eth0", "h-eth0")], 1600)
    async with running_rewriter(
        "r", folder, on_link("r-eth0", 1600, ["--flows", "1024"])
    ) as rewriter:
        yield Bench(rewriter, folder)


async def verdicts(folder):
    async with bench(folder) as b:
        await b.stage(compiled(folder, "stall_ms: 2000, growth: 1024"))
        worker = await b.attach()

        async def fate(*judgement, frame=None, **more):
            await b.send(frame or through())
            worker.judge(*judgement, **more)
            return await b.outputs()

        await b.send(through(23, b"denied" * 9), through())
        assert worker.waiting == 1
        assert worker.peek() == (INSIDE, routed(), len(routed()) + 1024)
        assert worker.memory.find(b"denied") == -1
        worker.judge(PASS)
        assert await b.outputs() == [(OUT, routed())]
        reply = udp("192.0.2.1:9", "10.0.0.5:1000", payload=bytes(20))
        await b.send(reply, port=OUT)
        assert worker.peek()[:2] == (OUTSIDE, reply)
        worker.judge(PASS)
        assert [port for port, _ in await b.outputs()] == [IN]

        assert await fate(DROP) == []
        assert await fate(PASS, routed(25), length=9999) == [(OUT, routed())]
        assert await fate(CHANGED, routed(80)) == [(OUT, routed(80))]
        assert await fate(CHANGED, routed(25)) == []  # It is classified afresh.
        assert await fate(CHANGED, routed(9, bytes(1000))) == [(OUT, routed(9, bytes(1000)))]
        assert [port for port, _ in await fate(ANSWER, reply)] == [IN]
        # A tag of the worker's own is only a frame's VLAN tag, which this firewall drops.
        assert await fate(CHANGED, routed()[:12] + b"\x81\x00\x04\x00" + routed()[12:]) == []
        for length in 0, 13, len(routed()) + 1025:
            assert await fate(CHANGED, length=length) == []
        assert await fate(4) == []
        drops = await b.drops()
        assert (drops["worker"], drops["worker_fault"]) == (1, 4)

        with pytest.raises(PermissionError):
            os.ftruncate(worker.file, 0)
        assert Worker(b.socket()).rings == 0
        worker.socket.close()
        successor = await b.attach()
        assert os.fstat(worker.file).st_blocks == 0
        assert successor.memory[:] == bytes(len(successor.memory))
        await b.send(through())
        assert (any(worker.words), successor.waiting) == (False, 1)


async def failures(folder, fail):
    def unjudged(*frames):
        return [(OUT, frame) for frame in frames if fail == "open"]

    async with bench(folder) as b:
        await b.stage(compiled(folder, f"fail: {fail}, stall_ms: 20"))
        await b.send(through(), through(23), through(25))
        assert await b.outputs() == unjudged(routed())

        worker = await b.attach()
        await b.send(through(1))
        assert await b.outputs() == unjudged(routed(1))
        await b.send(through(2))
        assert await b.outputs() == unjudged(routed(2))
        assert (worker.waiting, (await b.account())["stalls"]) == (1, 1)

        await b.stage(compiled(folder, f"fail: {fail}, stall_ms: 2000"))
        worker.judge(PASS)  # Too late for the frame, but it has caught up.
        await b.send(through(3), through(4), through(5))
        worker.judge(PASS)
        worker.judge(DROP)
        worker.socket.close()
        assert await b.outputs() == [(OUT, routed(3)), *unjudged(routed(5))]
        account = await b.account()
        assert (account["attached"], account["stalls"], account["unjudged"]) == (False, 1, 5)
        assert (await b.drops()).get("no_worker", 0) == 5 * (fail == "closed")


async def hoarding(folder):
    """More frames than the rewriter has buffers go to a worker that keeps them."""
    other = udp("10.0.0.5:1000", "198.51.100.1:7", payload=bytes(20))
    async with bench(folder) as b:
        await b.stage(compiled(folder))
        worker = await b.attach()
        for _ in range(30):
            await b.send(*[through()] * 100, other)
        assert worker.waiting == 2048 // 4
        assert [port for port, _ in await b.outputs()] == [AROUND] * 30
        drops = await b.drops()
        assert drops.pop("no_worker") + drops.pop("worker_full", 0) == 3000
        assert not drops


async def changes(folder):
    async with bench(folder) as b:
        await b.stage(compiled(folder, denied=25))
        new = compiled(folder, denied=26)
        worker = await b.attach()
        await b.send(through(25), through(26))
        await b.stage(new, generation=1)
        await b.send(through(25), through(26), generation=1)
        await b.rewriter.activate(0, 1)
        unloading = asyncio.create_task(b.rewriter.unload(0, 0))
        await asyncio.sleep(0.05)
        assert not unloading.done()
        worker.judge_all(PASS)
        await unloading
        assert await b.outputs() == [(OUT, routed(26)), (OUT, routed(25))]

        await b.stage(new, chain=1, name="b")
        neighbour = await b.attach("b")
        await b.send(through(1, b"second" * 9), port=16 + IN)
        assert (worker.waiting, neighbour.waiting, worker.memory.find(b"second")) == (0, 1, -1)
        neighbour.judge(PASS)
        assert await b.outputs() == [(16 + OUT, routed(1, b"second" * 9))]

        plain = compiled(folder, text="functions: {fw: {firewall: {}}}")
        await b.send(through(), generation=1)
        await b.stage(plain, generation=1)
        assert worker.socket.recv(1) == b""
        assert not b.socket().exists()
        assert await b.outputs() == []
        with pytest.raises(ChainfoldError, match="over 107 bytes"):
            long = compiled(folder, text=f"functions: {{f: {{opaque: {{worker: {'w' * 31}}}}}}}")
            await b.stage(long, chain=2, name="c" * 64)
        assert [w["chain"] for w in (await b.rewriter.state())["workers"]] == [1]


async def circling(folder):
    text = "functions: {one: {opaque: {worker: v, stall_ms: 2000}}, two: {opaque: {worker: w, stall_ms: 2000}}}"
    async with bench(folder) as b:
        await b.stage(compiled(folder, text=text))
        first, second = await b.attach("a", "v"), await b.attach("a", "w")
        await b.send(through())
        first.judge(PASS)

        def bounced():
            first.judge_all(ANSWER)
            second.judge_all(ANSWER)
            return b.drops()

        assert await until(bounced) == {"loop": 1}
        assert first.next + second.next == 255


def _switches(pid):
    """How often the threads of a process have left a processor, or None if one is on it."""
    texts = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status")]
    lines = [line for text in texts for line in text.splitlines() if "ctxt_switches" in line]
    return lines if all("State:\tS" in text for text in texts) else None


async def idling(folder):
    (folder / "patterns").write_text("secret\n")
    text = "functions: {ids: {opaque: {worker: w, patterns: patterns, threshold: 512, stall_ms: 2000}}}"
    built = compiled(folder, text=text)
    async with bench(folder) as b:
        await b.rewriter.load(0, built.program.data)
        async with running_matchers(built.opaque, b.rewriter, folder):
            # Not by its name, which is the loader's or the emulator's in a foreign build.
            commands = Path("/proc").glob("[0-9]*/cmdline")
            [pid] = [c.parent.name for c in commands if "chainfold-matcher\0" in c.read_text()]
            for _ in range(3):
                await b.send(through())  # Far below the threshold.
                assert await b.outputs() == [(1, through())]
                before = await until(lambda: _switches(pid))
                await asyncio.sleep(0.1)
                assert _switches(pid) == before


def _scribble(worker, rng):
    words, head = worker.words, worker.words[ring_worker.HEAD // 4]
    slots = bytearray(rng.randbytes(8192))
    if rng.random() < 0.8:  # Near enough to sense to get past the first checks.
        slots[7::8] = bytes(rng.choices(range(5), k=1024))
        slots[5::8] = bytes(rng.choices([0, 0, 1, 9], k=1024))
    worker.memory[ring_worker.SLOTS : ring_worker.BYTES] = slots
    done = rng.choice([head] * 6 + [head - rng.randrange(99), head + 1, rng.getrandbits(32)])
    words[ring_worker.DONE // 4] = done % 2**32
    words[ring_worker.ASLEEP // 4] = rng.getrandbits(2)
    for _ in range(64):  # While the rewriter takes them back.
        at = ring_worker.BYTES + 64 * rng.randrange(16384) + rng.randrange(12, 40)
        worker.memory[at : at + 2] = rng.randbytes(2)
        words[ring_worker.SLOTS // 4 + rng.randrange(2048)] = rng.getrandbits(32)
    if rng.random() < 0.02:
        words[ring_worker.HEAD // 4] = rng.getrandbits(32)
    if rng.random() < 0.02:
        worker.memory[ring_worker.BYTES :] = rng.randbytes(1 << 20)
    if rng.random() < 0.01:
        worker.memory.madvise(mmap.MADV_REMOVE)


async def scribbling(folder, seconds):
    """Two cores at full load. Afterwards no buffer is lost, and an honest worker is served."""
    (folder / "patterns").write_text("secret\n")
    settings = "worker: w, patterns: patterns, growth: 1024, fail: open, stall_ms: %d"
    text = "functions: {ids: {opaque: {%s}}, nat: {napt: {address: 203.0.113.1}}}"
    hasty, patient = (compiled(folder, text=text % settings % ms) for ms in (5, 2000))
    frames = [
        udp(f"10.0.0.5:{n}", f"192.0.2.{n % 256}:9", payload=bytes(n)) for n in range(1, 2000, 31)
    ]
    (folder / "in").write_bytes(capture_bytes(Record(0, frame) for frame in frames))
    devices = ["net_pcap0,rx_pcap=in,rx_pcap=in,infinite_rx=1", "net_null1,no-rx=1"]
    launch, rng = Launch(devices, ["--software", "--flows", "4096"], 2), random.Random(1)
    async with running_rewriter("r", folder, launch) as rewriter:
        await rewriter.load(0, hasty.program.data)
        end, kinds = time.monotonic() + float(seconds), ("changed", "answered", "faults", "stalls")
        [account] = (await rewriter.state())["workers"]
        while time.monotonic() < end or not all(account[kind] for kind in kinds):
            worker = Worker(worker_socket(folder / "r.sock", "w"))
            for _ in range(100 * worker.rings):
                _scribble(worker, rng)
            with suppress(OSError):
                worker.socket.send(rng.randbytes(rng.randrange(3)))
            worker.socket.close()
            [account] = (await rewriter.state())["workers"]
        await rewriter.load(0, patient.program.data)
        async with running_matchers(patient.opaque, rewriter, folder):

            async def served():
                [now] = (await rewriter.state())["workers"]
                return now["passed"] > account["passed"] + 10_000 and now

            assert (await until(served))["faults"] == account["faults"]
        await rewriter.load(0, compiled(folder, text="functions: {f: {firewall: {}}}").program.data)
        for core in (await rewriter.state())["cores"]:
            assert core["lent"] == core["returned"] > 0
        return account


def on_a_rack(folder, target):
    """Two chains name one worker. One of them changes under traffic, and then loses its worker."""
    links.add_links([(switch_end(1), "h-eth1"), (switch_end(2), "h-eth2")], 1504)
    inside, outside = links.Tap("h-eth1"), links.Tap("h-eth2")

    def apply(
        name, vlan, denied, ids="{opaque: {worker: w, patterns: %s.txt, stall_ms: 2000}}", **more
    ):
        (path := folder / f"{name}.yaml").write_text(
            f"functions: {{fw: {{firewall: {{outbound: {{rules: [deny udp any any eq {denied}, permit ip any any]}}}}}}, "
            f"ids: {ids.replace('%s', name)}, nat: {{napt: {{address: 203.0.113.1}}}}}}"
        )
        ports = {side: {"port": side, "vlan": vlan} for side in ("inside", "outside")}
        rack.apply(path, name=name, ports=ports, **more)
        return read_chain(path)

    def heard(vlan, *frames):
        """The payloads that come out, up to that of a last frame that every chain passes."""
        tag, found, end = b"\x81\x00" + vlan.to_bytes(2), [], time.monotonic() + 30
        for frame in *frames, through(payload=b"last"):
            inside.send(frame[:12] + tag + frame[12:])
        while b"last" not in found:
            assert time.monotonic() < end
            time.sleep(0.002)
            for frame in outside.waiting():
                assert (frame[12:16], frame[30:34]) == (tag, bytes([203, 0, 113, 1]))
                found.append(frame[46:])
        return found[:-1]

    with RackLab(folder, Options(target, rewriters=1), {"inside": [1], "outside": [2]}) as rack:
        rack.start()
        list(outside.waiting())  # What Open vSwitch flooded before the controller first secured it.
        for vlan, name in (10, "red"), (20, "blue"):
            (folder / f"{name}.txt").write_text(name)
            rack.start_matchers(apply(name, vlan, 23).opaque, name)
        frames = through(payload=b"red"), through(payload=b"blue"), through(23, b"telnet")
        assert (heard(10, *frames), heard(20, *frames)) == ([b"blue"], [b"red"])
        with ThreadPoolExecutor() as pool:
            change = pool.submit(apply, "red", 10, 24)
            while not change.done():
                assert heard(10, *frames[:2]) == [b"blue"]
            change.result()
        assert heard(10, through(24), frames[2]) == [b"telnet"]
        # The NAPT's flows came in by the worker's port, so they end with it.
        apply("red", 10, 24, "{firewall: {}}", disruptive=True)
        assert heard(10, *frames[:2]) == [b"red", b"blue"]
        workers = {chain["name"]: chain["workers"] for chain in rack.status()["chains"]}
        return {name: [(w["lent"], w["dropped"]) for w in own] for name, own in workers.items()}


def run(folder):
    result = globals()[sys.argv[1]](folder, *sys.argv[2:])
    print(json.dumps(asyncio.run(result) if asyncio.iscoroutine(result) else result))
    return 0


if __name__ == "__main__":
    sys.exit(run_isolated(run))
