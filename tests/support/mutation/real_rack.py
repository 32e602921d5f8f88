"""Sends a verifier's packets through the real switch and rewriters, which stay alive between files."""

import asyncio
import tempfile
from contextlib import AsyncExitStack, contextmanager
from dataclasses import replace
from ipaddress import IPv4Address
from pathlib import Path
from typing import NamedTuple

from chainfold.topologies.loaders import p4runtime
from chainfold.topologies.loaders.artefacts import artefacts_of
from chainfold.topologies.replay.replay import replay
from chainfold.topologies.replay.schedule import Input
from chainfold.topologies.replay.switch import wired_testbed
from chainfold.topologies.runtime.testbed import prepare
from support.mutation.program_file import SERVE, packed, read_program
from support.packets import TCP, UDP, arp, canonical, transport_at

_ARP_REQUEST = bytes.fromhex("0806 0001")
_MTU = 9000
_TWO_DAYS = 2 * 86400 * 8  # In ticks: longer than any flow of these chains lives.


class Result(NamedTuple):
    """Of the last packet."""

    outputs: list[list[bytes]]  # By port.
    created: int  # Flows.


def _ports_at(frame):
    has_ports = len(frame) >= 38 and frame[12:14] == b"\x08\x00" and frame[23] in (TCP, UDP)
    return transport_at(frame) if has_ports else None


def _answering(frame, sent):
    """`frame`, sent to the port that its flow really got, if it answers one of `sent` but for that."""
    if not (at := _ports_at(frame)):
        return frame
    ports = [
        out[now : now + 2]
        for out in sent
        if (now := _ports_at(out))
        and out[23:24] + out[30:34] + out[26:30] + out[now + 2 : now + 4]
        == frame[23:24] + frame[26:34] + frame[at : at + 2]
    ]
    if not ports or frame[at + 2 : at + 4] in ports:
        return frame
    return frame[: at + 2] + ports[-1] + frame[at + 4 :]


def _comparable(frame):
    """A rewriter numbers the ICMP errors that it makes, so those lose their id and checksum."""
    is_icmp = frame[12:15] == b"\x08\x00\x45" and frame[23:24] == b"\x01"
    if is_icmp and frame[34:35] in (b"\x03", b"\x0b", b"\x0c"):
        return frame[:18] + bytes(2) + frame[20:24] + bytes(2) + frame[26:]
    return canonical(frame)


def _conversation(send, wait, ports, packets):
    """`wait` is called before the last packet."""
    sent = []
    for number, (port, frame) in enumerate(packets, 1):
        if number == len(packets):
            wait()
        outputs, created = send(ports.index(port), _answering(frame, sent))
        for out_port, request in [(n, f) for n, frames in enumerate(outputs) for f in frames]:
            if request[12:14] + request[20:22] == _ARP_REQUEST:  # The packet waits for an answer.
                asker, wanted = (IPv4Address(request[at : at + 4]) for at in (28, 38))
                released, _ = send(out_port, arp(2, wanted, asker, to=request[6:12]))
                outputs = [a + b for a, b in zip(outputs, released, strict=True)]
        sent += [out for frames in outputs for out in frames]
    return Result([sorted(map(_comparable, frames)) for frames in outputs], created)


def _kept(counters):
    """Shows what left state behind. An ARP reply that is learnt from differs only in not being dropped."""
    return counters["created"] * 1000 - sum(counters["drops"].values())


def _renamed(data, salt):
    """The program with new names for its mappings and services, so that their turns start afresh."""
    program = read_program(data)
    words = list(program.words)
    services = {program.tables_at[node.state] for node in program.nodes if node.kind == SERVE}
    for at in (*program.mappings_at, *services):
        words[at] ^= salt
    return packed(words)


class _Software:
    """Its pcap devices read their files once, so each packet takes a new rewriter."""

    is_reused = False

    def __init__(self, folder):
        self._folder = folder

    def run(self, files, packets, pause):
        artefacts, inputs, times = artefacts_of(files), [], [1]
        before = [0] * (len(artefacts.ports) + 1)

        def send(port, frame):
            inputs.append(Input(times[-1], port, frame))
            with tempfile.TemporaryDirectory(dir=self._folder) as folder:
                result = replay(artefacts, inputs, Path(folder))
            outputs = [
                [f for _, f in out[n:]] for out, n in zip(result.outputs, before, strict=False)
            ]
            created = _kept(result.counters[0]) - before[-1]
            before[:] = *map(len, result.outputs), _kept(result.counters[0])
            return outputs, created

        return _conversation(send, lambda: times.append(1 + pause), artefacts.ports, packets)


class _Switched:
    is_reused = True

    def __init__(self, wait, wires, entries):
        self._wait, self._wires, self._entries, self._runs = wait, wires, entries, 0

    def run(self, files, packets, pause):
        self._runs += 1
        program = _renamed(files["rewriter.program"], self._runs)
        artefacts, testbed = (
            artefacts_of(files | {"rewriter.program": program}),
            self._wires.testbed,
        )
        if artefacts.entries != self._entries:
            self._wait(self._swap(artefacts))
            self._entries = artefacts.entries
        self._wait(prepare(artefacts, testbed.rewriters))
        self._set_clocks(0)
        return _conversation(self._send, lambda: self._set_clocks(pause), artefacts.ports, packets)

    def _set_clocks(self, seconds):
        for rewriter in self._wires.testbed.rewriters:
            self._wait(rewriter.set_clock(self._runs * _TWO_DAYS + 8 * seconds))

    async def _swap(self, artefacts):
        testbed = self._wires.testbed
        if artefacts.options.target != "p4":
            await testbed.software.load(artefacts, False)
            return
        # Writing every entry to BMv2 again would take most of the time.
        old, new = (set(text.splitlines()) for text in (self._entries, artefacts.entries))
        gone = [
            line.replace(b"INSERT", b"DELETE") for line in sorted(old - new) if b"INSERT" in line
        ]
        changed = replace(artefacts, entries=b"\n".join(gone + sorted(new - old)))
        await p4runtime.apply(testbed.software.driver, changed)

    def _created(self):
        return sum(map(_kept, self._wait(self._wires.testbed.counters())))

    def _send(self, port, frame):
        before, created = [*map(len, self._wires.outputs)], self._created()
        self._wait(self._wires.send(port, [frame], 0))
        outputs = [
            [f for _, f in out[n:]] for out, n in zip(self._wires.outputs, before, strict=True)
        ]
        return outputs, self._created() - created


@contextmanager
def real_rack(files, folder):
    """Call it inside `run_isolated`. Each `run(files, packets, pause)` starts with no flows."""
    artefacts = artefacts_of(files)
    if artefacts.options.target == "software":
        yield _Software(folder)
        return
    with asyncio.Runner() as runner:
        cleanup = AsyncExitStack()
        try:
            wires = runner.run(cleanup.enter_async_context(wired_testbed(artefacts, folder, _MTU)))
            yield _Switched(runner.run, wires, artefacts.entries)
        finally:
            runner.run(cleanup.aclose())
