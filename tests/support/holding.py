"""Connections that are held open on one real rewriter, while its chain is changed as a rack does it."""

import json
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from chainfold.controller.rewriter.client import (
    TICKS_PER_SECOND,
    ChainProgram,
    NewPort,
    RewriterClient,
)
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.model import nat_history
from support import packets
from support.packets import ACK, SYN, parse
from support.resident import PORTS, resident


class Connection(NamedTuple):
    port: str  # A device's name, without its function's.
    protocol: int
    source: str
    target: str


class Seen(NamedTuple):
    """A connection, on the far side of the chain."""

    port: str
    source: str
    target: str


def text_of(chain):
    """A chain is Click text, or a YAML chain's functions."""
    return chain if isinstance(chain, str) else json.dumps({"functions": chain})


def saved(text, folder):
    path = Path(folder) / ("chain.yaml" if text.startswith("{") else "chain.click")
    path.write_text(text)
    return path


@cache
def _compiled(text, earlier):
    with TemporaryDirectory() as folder:
        chain, passed_on = nat_history.apply_history(read_chain(saved(text, folder)), earlier)
    return compile_chain(chain, Options("software")), passed_on


class Holder:
    """A subclass gives it `send`, which returns the (port, frame) pairs that leave."""

    def __init__(self):
        self.held = {}

    def _exchange(self, sent, flags=ACK):
        """`sent` has a (port, source, target) for each connection. Returns the same, as they leave."""
        order, by_port = list(sent), {}
        for number, (connection, (port, *ends)) in enumerate(sent.items()):
            frame = packets.ipv4(connection.protocol, *ends, flags=flags, payload=b"%8d" % number)
            by_port.setdefault(port, []).append(frame)
        left = [out for port, frames in by_port.items() for out in self.send(port, frames)]
        return {
            order[int(parse(frame).payload)]: Seen(port, parse(frame).source, parse(frame).target)
            for port, frame in left
            if frame[12:14] == b"\x08\0" and frame[23] != packets.ICMP
        }

    def _requests(self, connections, flags=ACK):
        return self._exchange({c: (c.port, c.source, c.target) for c in connections}, flags)

    def _answered(self, seen, flags=ACK):
        back = self._exchange({c: (s.port, s.target, s.source) for c, s in seen.items()}, flags)
        return {c: seen[c] for c in back if back[c] == (c.port, c.target, c.source)}

    def open(self, connections):
        """Holds those that the chain translates and lets work, and returns them."""
        seen = self._requests([c for c in connections if c not in self.held], SYN)
        translated = {c: s for c, s in seen.items() if s[1:] != (c.source, c.target)}
        opened = self._answered(translated, SYN | ACK)
        self.held |= opened
        return opened

    def speak(self, connections=None):
        """The near end of each connection, or of these, sends a packet. Returns how they are seen."""
        return self._requests(connections or self.held)

    def broken(self):
        """Lets go of the connections that no longer work, and returns them.

        The far end speaks first, since a request could make a new flow that looks like the old.
        """
        answered = self._answered(self.held)
        seen = self._requests(answered)
        lost = {c: was for c, was in self.held.items() if seen.get(c) != was}
        self.held = {c: was for c, was in self.held.items() if c not in lost}
        return lost


class OneRewriter(Holder):
    def __init__(self, running):
        super().__init__()
        self._resident = running
        self._ticks = 0
        self._live = self._staged = None
        self._heritage = self._next_heritage = ()
        self.slots = {}

    def ask(self, command, *arguments):
        return self._resident.wait(getattr(self._resident.rewriter, command)(*arguments))

    def _tell(self, command, *arguments):
        return self._resident.wait(command(self._resident.rewriter, *arguments))

    def send(self, port, frames):
        if port not in self.slots:
            return []
        names = {slot: name for name, slot in self.slots.items()}
        return self._resident.exchange([names.get(slot) for slot in PORTS], port, frames)

    def wait(self, seconds):
        self._ticks += seconds * TICKS_PER_SECOND
        self.ask("set_clock", self._ticks)

    @property
    def flows(self):
        return sum(core["flows"] for core in self.ask("set_clock", self._ticks)["cores"])

    def _program(self, chain, base):
        compiled, _ = _compiled(text_of(chain), self._heritage)
        names = [port.partition(".")[2] for port in compiled.plan.ports]
        kept = self.slots if base is None else {}
        free = (slot for slot in PORTS[base or 0 :] if slot not in self.slots.values())
        slots = {name: kept[name] if name in kept else next(free) for name in names}
        generation = 1 - self._live.generation if self._live else 0
        data = compiled.program.data
        program = ChainProgram(
            1, generation, 0, "held", data, tuple(slots.values()), 2**32 - 1, False
        )
        ports = {old: NewPort(slots[name]) for name, old in self.slots.items() if name in slots}
        return program, slots, ports

    def assess(self, chain, base=None):
        """Returns the counts of mappings, of those that would end, and of the needless among them."""
        program, _, ports = self._program(chain, base) if chain else (None, {}, {})
        found = self._tell(RewriterClient.assess, 1, program, ports)
        return found["mappings"], found["ended"], found["needless"]

    def stage(self, chain, base=None):
        """With `base`, all its ports get new slots from there on. Returns what the rewriter says of it."""
        self._staged = program, _, ports = self._program(chain, base)
        _, self._next_heritage = _compiled(text_of(chain), self._heritage)
        loaded = self.ask("stage", program)["programs"]
        self._tell(RewriterClient.migrate_flows, program, ports)
        return next(each for each in loaded if each["generation"] == program.generation)

    def abandon(self):
        self.ask("unload", *self._staged[0][:2])

    def switch_over(self):
        program, self.slots, _ = self._staged
        self.ask("activate", *program[:2])

    def finish(self):
        if self._live:
            self.ask("unload", *self._live[:2])
        self._live, self._heritage = self._staged[0], self._next_heritage

    def apply(self, chain, base=None):
        counts = self.assess(chain, base)
        self.stage(chain, base)
        self.switch_over()
        self.finish()
        return counts

    def delete(self):
        for loaded in self.ask("state")["programs"]:
            self.ask("unload", loaded["chain"], loaded["generation"])
        self._live, self._heritage, self.slots, self.held = None, (), {}, {}


@contextmanager
def one_rewriter(cores, *options):
    with resident(cores, *options) as running:
        yield OneRewriter(running)


def outbound(count, port="inside", first_port=20_000, step=997, protocols=(6, 17)):
    """Pairs of hosts use one port towards one server, so that a NAPT cannot keep them all."""
    return [
        Connection(
            port,
            protocols[n // 2 % len(protocols)],
            f"10.0.0.{2 + n % 40}:{first_port + n // 2 * step % 40_000}",
            f"198.51.100.{1 + n // 2 % 23}:{(80, 443, 53)[n // 2 % 3]}",
        )
        for n in range(count)
    ]


def calls(count, service, port="outside"):
    return [
        Connection(port, 6, f"192.0.2.{100 + n}:{30_000 + 7 * n}", service) for n in range(count)
    ]
