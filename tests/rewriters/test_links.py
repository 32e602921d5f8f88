"""A rewriter with two links to the switch, for which the test stands in."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from chainfold.controller.rewriter.client import RewriterClient
from chainfold.synthesizer.backends import tags
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.topologies.runtime import processes
from chainfold.topologies.runtime.links import Tap, add_links
from chainfold.topologies.runtime.rewriters import control_socket, on_link, running_rewriter
from support.isolating import isolated
from support.packets import udp, with_vlan

FLOWS = range(1, 65)


class Switch:
    def __init__(self):
        self.taps = [Tap("switch0"), Tap("switch1")]
        self.echoing = {0, 1}
        self.links = {}  # By flow: the link that it last came by.

    async def serve(self):
        while True:
            for link, tap in enumerate(self.taps):
                with suppress(OSError):  # Its interface is down.
                    self._take(link, tap)
            await asyncio.sleep(0.002)

    def _take(self, link, tap):
        for frame in tap.waiting():
            if frame[12:16] == b"\x81\0" + tags.BEACON.to_bytes(2) and link in self.echoing:
                tap.send(frame)
            elif frame[16:18] == b"\x08\0":
                self.links[int.from_bytes(frame[38:40])] = link

    def send_flows(self, link):
        for flow in FLOWS:
            frame = udp(f"10.0.0.2:{flow}", "8.8.8.8:53", payload=bytes(30))
            self.taps[link].send(with_vlan(frame, tags.UNCLASSIFIED))

    async def await_spread(self, wanted, link=0):
        """Sends the flows by `link` until all come back, by just the `wanted` links."""
        while True:
            self.links = {}
            self.send_flows(link)
            await asyncio.sleep(0.05)
            if len(self.links) == len(FLOWS) and set(self.links.values()) == wanted:
                return dict(self.links)


async def await_pulse(heartbeats, links):
    while (await anext(heartbeats))["links"] != links:
        pass


async def fail_each_link(folder, program):
    first, second = (on_link(f"server{n}", 1512, ["--flows", "1024"]) for n in range(2))
    devices = [first.devices[0], second.devices[0].replace("packet0", "packet1")]
    switch = Switch()
    serving = asyncio.create_task(switch.serve())
    async with running_rewriter("rewriter", folder, replace(first, devices=devices)) as rewriter:
        await rewriter.load(0, program)
        spread = await switch.await_spread({0, 1})
        assert await switch.await_spread({0, 1}, link=1) == spread

        switch.echoing = {1}  # No controller has connected yet.
        await switch.await_spread({1})
        listener = await RewriterClient.connect("pulse", control_socket("rewriter", folder))
        heartbeats = listener.heartbeats()
        await await_pulse(heartbeats, [False, True])
        switch.echoing = {0, 1}
        await await_pulse(heartbeats, [True, True])

        processes.run("ip", "link", "set", "switch1", "down")
        await await_pulse(heartbeats, [True, False])
        await switch.await_spread({0})
        switch.echoing = set()  # The last link stays in use.
        for _ in range(8):
            assert (await anext(heartbeats))["links"] == [True, False]
        switch.echoing = {0, 1}
        processes.run("ip", "link", "set", "switch1", "up")
        await await_pulse(heartbeats, [True, True])  # Or the link may return amid the flows.
        assert await switch.await_spread({0, 1}) == spread
        listener.close()
    serving.cancel()


def wire_program(folder):
    (folder / "wire.click").write_text("FromDevice(a) -> ToDevice(b);")
    return compile_chain(read_chain(folder / "wire.click"), Options("software")).program.data


@isolated
def test_flows_move_off_a_silent_or_dead_link_and_back(folder):
    add_links([("server0", "switch0"), ("server1", "switch1")], 1512)
    asyncio.run(asyncio.wait_for(fail_each_link(folder, wire_program(folder)), 60))


@isolated
def test_a_core_outlives_a_full_ring_on_a_device_without_link(folder):
    add_links([("server0", "switch0")], 1512)
    processes.run("ip", "link", "set", "switch0", "down")
    launch = on_link("server0", 1512, ["--software", "--flows", "1024"])

    async def run():
        flooded = replace(launch, devices=["net_null0", *launch.devices])
        async with running_rewriter("rewriter", folder, flooded) as rewriter:
            await rewriter.load(0, wire_program(folder))
            while not (core := (await rewriter.state())["cores"][0])["drops"]["tx_full"]:
                await asyncio.sleep(0.01)
            processes.run("ip", "link", "set", "switch0", "up")
            while (await rewriter.state())["cores"][0]["transmitted"] < core["transmitted"] + 5000:
                await asyncio.sleep(0.01)

    asyncio.run(asyncio.wait_for(run(), 60))
