"""Runs traffic through chainfold's firewall, in each of its forms, and compares that with Linux."""

import random
from typing import NamedTuple

from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.reference.interpreter import Interpreter
from support import running
from support.packets import TCP, transport_at
from support.stateful import linux, rule_sets
from support.stateful.datagrams import number_of, reassembled
from support.stateful.traffic import traffic

_CHAIN = """\
functions:
  fw:
    firewall:
      outbound: {file: rules, in_interface: lan0, out_interface: wan0}
      inbound: {file: rules, in_interface: wan0, out_interface: lan0}
"""
# Linux's settings, and the keys of `connections` that mean the same.
LOOSE_OFF, LIBERAL = ("tcp_loose", 0), ("tcp_be_liberal", 1)
_KEYS = {LOOSE_OFF: "stray_acks: invalid", LIBERAL: "windows: liberal"}
_LONGEST_SLEEP = 500_000  # Seconds in which every connection expires.


def random_job(seed, dialect, conversations=40):
    """Of every six seeds, three have random rules. The other three share their traffic, and
    between them reveal each packet's state."""
    is_revealing = seed % 2 == 0
    rng = random.Random(f"revealing {seed // 6}" if is_revealing else seed)
    settings = rng.choice([*[()] * 6, (LOOSE_OFF,), (LIBERAL,)])
    # Linux's port matches drop a truncated header, unlike chainfold's. Revealing rules have none.
    sent = traffic(rng, conversations, truncates=is_revealing)
    if is_revealing:
        rules = rule_sets.revealing(rule_sets.STATES[1 + seed % 3])
        return linux.Job(dialect, rules.text(dialect), sent, settings=settings)
    rules = rule_sets.rule_set(rng)
    return linux.Job(dialect, rules.text(dialect), sent, rules.screen(), settings)


def write_chain(job, folder):
    keys = ", ".join(_KEYS[setting] for setting in job.settings)
    (folder / "rules").write_text(job.rules)
    (folder / "chain.yaml").write_text(_CHAIN + f"      connections: {{{keys}}}\n" * bool(keys))
    return folder / "chain.yaml"


def _short(outputs):
    return [(port.removeprefix("fw."), frame) for port, frame in outputs]


def interpreted(job, folder):
    interpreter = Interpreter(read_chain(write_chain(job, folder)))
    return _short(o for s in job.traffic for o in interpreter.send(f"fw.{s.port}", s.frame))


class InSoftware(NamedTuple):
    """A resident rewriter. One core gets bursts. Two would reorder those, so they get single frames."""

    resident: object
    cores: int = 1

    def load(self, job, folder):
        chain = read_chain(write_chain(job, folder))
        self.resident.load(compile_chain(chain, Options("software")), timed=True)
        self.resident.forget(_LONGEST_SLEEP)

    def __call__(self, job, folder):
        self.load(job, folder)
        outputs = []
        for burst in _bursts(job.traffic) if self.cores == 1 else ([s] for s in job.traffic):
            outputs += self.resident.send(f"fw.{burst[0].port}", *(sent.frame for sent in burst))
        return _short(outputs)


def _bursts(traffic):
    """A fragment, or a packet with IP options, ends its burst, or those behind might overtake it."""
    burst = []
    for sent in traffic:
        last = burst[-1].frame if burst else None
        if last and (burst[-1].port != sent.port or last[14] != 0x45 or any(last[20:22])):
            yield burst
            burst = []
        burst.append(sent)
    yield burst


class OnSwitch(NamedTuple):
    via: str
    flags: tuple[str, ...] = ()

    def __call__(self, job, folder):
        inputs = [(f"fw.{sent.port}", sent.frame) for sent in job.traffic]
        chain = write_chain(job, folder)
        result = running.replay(chain, self.via, inputs, "--rewriters", 2, *self.flags)
        return [(port, frame) for port in result.records for frame in result[port]]


def difference(job, ours, linuxs):
    """The story of the first datagram that fares otherwise than in Linux, or None."""
    given = {sent.frame for sent in job.traffic}
    if changed := [frame.hex() for _, frame in ours if frame not in given]:
        return f"this frame left, but never came: {changed[0]}"
    ours, linuxs = reassembled(ours), reassembled(linuxs)
    for at, sent in enumerate(job.traffic):
        number = number_of(sent.frame)
        if ours.get(number) != linuxs.get(number):
            story = [
                f"{'passed ' if number_of(each.frame) in linuxs else 'dropped'} {_words(each)}"
                for n, each in enumerate(job.traffic)
                if number_of(each.frame) == number or (n < at and _ends(each) == _ends(sent))
            ]
            verdict = f"datagram {number} {'passed' if number in ours else 'was dropped'}"
            return "\n".join([f"{job.rules}{job.settings}: {verdict}. In Linux:", *story])
    return None


def _ends(sent):
    """What the packets of a conversation share, but for later fragments and errors."""
    frame, at = sent.frame, transport_at(sent.frame)
    ports = {frame[at : at + 2], frame[at + 2 : at + 4]} if frame[23] in (6, 17) else None
    return frame[23], {frame[26:30], frame[30:34]}, ports


def _words(sent):
    frame, fragment = sent.frame, int.from_bytes(sent.frame[20:22])
    data = frame[transport_at(frame) : 14 + int.from_bytes(frame[16:18])]
    words = f"{number_of(frame)} from {sent.port}: protocol {frame[23]}, {len(data)} bytes"
    if fragment:
        words += f" at {8 * (fragment & 0x1FFF)}{' and more' * (fragment >> 13)}"
    if frame[23] != TCP or fragment & 0x1FFF or len(data) < 20:
        return f"{words}, {data[:40].hex()}"
    flags = "".join(letter for bit, letter in enumerate("FSRPAU") if data[13] >> bit & 1)
    seq, ack, window = (int.from_bytes(data[a:b]) for a, b in ((4, 8), (8, 12), (14, 16)))
    options = data[20 : 4 * (data[12] >> 4)].hex()
    return f"{words}, [{flags}] seq {seq} ack {ack} window {window} {options}"
