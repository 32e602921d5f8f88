"""The elements that answer, copy or reshape packets: on the rewriter, the interpreter and FastClick."""

import random
import subprocess

import dpkt
import pytest

from chainfold.common.paths import scratch_folder
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.reference.interpreter import Interpreter
from chainfold.topologies.replay import replay as replaying
from chainfold.topologies.replay.captures import Record, capture_bytes
from chainfold.topologies.replay.schedule import Input
from support import packets, random_chains
from support.elements import BODIES, count_of
from support.packets import arp, icmp, tcp, udp
from support.running import need


def first_frames():
    rng = random.Random(5)
    frames = [random_chains.packet(rng, odd=True) for _ in range(150)]
    frames = [
        f
        for f in frames
        if len(f) > 45 and not f[0] & 1 and (f[23] != 6 or len(f) >= packets.transport_at(f) + 20)
    ]
    for n in range(2, 6):
        ends = f"10.0.0.{n}:{n}000", "192.0.2.1:53"
        frames += [
            udp(*ends),
            tcp(*ends, ttl=1),
            icmp(*ends, identifier=n),
            icmp(*ends, ttl=1, payload=bytes(n)),
        ]
        frames += [udp(*ends, payload=bytes(700), fragment=packets.DF), udp(*ends) + bytes(n)]
        frames += [
            arp(1, "10.0.0.7", f"10.0.{n // 5}.{n - 1}"),
            packets.with_vlan(udp(*ends), n << 12 | n - 2),
        ]
    sound = udp("10.0.0.2:1", "192.0.2.1:2")
    frames += [
        sound[:24] + b"\1\2" + sound[26:],
        sound[:16] + b"\1\0" + sound[18:],
        arp(2, "10.0.0.7", "10.0.0.1"),
    ]
    frames += [
        udp(f"{source}:1", f"{target}:2", ttl=1)
        for source, target in [
            ("10.0.0.255", "10.0.0.1"),
            ("0.0.0.0", "1.1.1.1"),
            ("127.0.0.1", "1.1.1.1"),
            ("10.0.0.2", "224.0.0.9"),
        ]
    ]
    frames += [
        udp("10.0.0.2:1", "192.0.2.1:2", options=o)
        for o in (b"\x07\x01\0\0", b"\x07\x03\x02\0", b"\x44\x04\x05\x07", b"\x01\x44\x09\x05")
    ]
    return [
        *frames,
        icmp("10.0.0.2", "192.0.2.1", 3, payload=sound[14:], ttl=1),
        udp("10.0.0.2:1", "1.1.1.1:1", macs=packets.MACS[6:] + packets.MACS[:6]),
    ]


def chain_for(body, click):
    outputs = "".join(f"o{n} :: ToDevice(o{n});" for n in range(count_of(body)))
    return read_chain(click(f"{outputs} FromDevice(in) -> {body};"))


def interpreted(chain, frames):
    """With ports taken in turn from the lowest, as `#` does."""
    taken = {}

    def choose(options, own):
        key = len(options), interpreter.element
        taken[key] = taken.get(key, -1) + 1
        return options[taken[key] % len(options)]

    class Naming(Interpreter):
        def _run(self, element, number, packet):
            self.element = element.name
            return super()._run(element, number, packet)

    interpreter = Naming(chain, choose)
    outputs = {port[5:]: [] for port in chain.exits}
    for frame in frames:
        for port, out in interpreter.send("NF_1.in", frame):
            outputs[port[5:]].append(packets.canonical(out))
    return outputs


def conversation(chain):
    """The first frames, then a reply and an error for each that came out translated."""
    frames = first_frames()
    for out in interpreted(chain, frames).get("o0", []):
        if out[26:29] == bytes([203, 0, 113]) and out[14] == 0x45 and not out[21]:
            proto, source, target, *_ = packets.parse(out)
            answer = (
                icmp(target, source, 0, int.from_bytes(out[38:40]))
                if proto == 1
                else packets.reply_to(out)
            )
            frames += [
                answer,
                *(icmp("198.51.100.1", source, 11, payload=out[14:end]) for end in (42, 60)),
            ]
    return frames


@pytest.mark.parametrize("name", BODIES)
def test_the_rewriter_agrees_with_the_interpreter(name, click):
    chain = chain_for(BODIES[name], click)
    frames = conversation(chain)
    with scratch_folder() as folder:
        inputs = [Input(1 + n / 8, 0, frame) for n, frame in enumerate(frames)]
        result = replaying.replay(compile_chain(chain, Options("software")), inputs, folder)
    sent = {
        port[5:]: [packets.canonical(f) for _, f in records]
        for port, records in zip(chain.ports, result.outputs, strict=True)
    }
    expected = interpreted(chain, frames)
    assert {port: [f.hex() for f in sent[port]] for port in expected} == {
        port: [f.hex() for f in fs] for port, fs in expected.items()
    }
    assert sum(map(bool, expected.values())) >= len(expected) - (name == "switches") - (
        name == "nat-with-icmp"
    )


def through_fastclick(body, frames, folder):
    (folder / "in.pcap").write_bytes(capture_bytes(Record(1, frame) for frame in frames))
    outputs = "".join(f"o{n} :: ToDump(o{n}.pcap);" for n in range(count_of(body)))
    source = "FromDump(in.pcap, BURST 1, STOP true) -> Paint(0, 19) -> SetPacketType(HOST)"
    (folder / "reference.click").write_text(f"{outputs} {source} -> {body};")
    done = subprocess.run(
        ["click", "reference.click"], cwd=folder, capture_output=True, text=True, timeout=20
    )
    assert done.returncode == 0, done.stderr
    found = {}
    for n in range(count_of(body)):
        with (folder / f"o{n}.pcap").open("rb") as file:
            found[f"o{n}"] = [packets.canonical(frame) for _, frame in dpkt.pcap.Reader(file)]
    return found


@pytest.mark.parametrize("name", BODIES)
def test_the_interpreter_agrees_with_fastclick(name, click, tmp_path):
    need("click")
    chain = chain_for(BODIES[name], click)
    frames = conversation(chain)
    theirs, ours = through_fastclick(BODIES[name], frames, tmp_path), interpreted(chain, frames)
    assert {port: [f.hex() for f in fs] for port, fs in ours.items()} == {
        port: [f.hex() for f in fs] for port, fs in theirs.items()
    }
