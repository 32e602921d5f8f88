"""Talks to a chain in episodes, each of which starts from empty tables.

A device runs the chain. It has `forget()`, and `send(port, frame)`, which returns what comes out.
For a chain with run-time tables it has `fill(contents)` too.
"""

import random
from collections import Counter
from contextlib import suppress

from chainfold.synthesizer.model.runtime import Contents
from support import packets, random_chains, random_tables
from support.oracle import Exchange

OPENINGS = 32
FOLLOWED = 2  # Of the openings that fare alike.


class IncomparableError(Exception):
    """The device is allowed to differ from the chain on this frame."""


def has_ports(frame):
    return (
        len(frame) >= 42
        and frame[12:14] == b"\x08\x00"
        and frame[23] in (packets.TCP, packets.UDP)
        and len(frame) >= packets.transport_at(frame) + 8
        and not int.from_bytes(frame[20:22]) & 0x1FFF
    )


def episode(device, chain, seed, odd, is_new=lambda _: True):
    """A packet. If its fate is new, another of its flow and two rounds of replies follow."""
    rng = random.Random(seed)
    port = chain.entries[rng.choice([0, 0, 0, 1, 1, 2, 3, 4, 5]) % len(chain.entries)]
    frame = random_chains.packet(rng, odd)
    said = []

    def send(port, frame):
        """Now and then the tables change, under the flows that are open."""
        contents = said[-1].contents if said else Contents()
        if (chain.sets or chain.live_routers) and (not said or rng.random() < 0.3):
            device.fill(contents := random_tables.contents(rng, chain))
        said.append(Exchange(port, frame, device.send(port, frame), contents))

    device.forget()
    send(port, frame)
    if not has_ports(frame) or not is_new(said[0]):
        return said
    again = packets.ipv4(*packets.parse(frame)[:3], **random_chains.variation(rng, odd))
    send(port, again)
    for _ in range(2):
        came = [out for exchange in said for out in exchange.outputs if has_ports(out[1])]
        if came and came[-1][0] in chain.entries:
            port = came[-1][0]
            reply = packets.reply_to(came[-1][1], **random_chains.variation(rng, odd))
            send(port, reply)
    return said


def episodes(device, chain, seed, odd, openings=OPENINGS):
    """Each episode, with the seed that repeats it."""
    fates = Counter()

    def is_new(exchange):
        port, frame, outputs, _ = exchange
        fate = port, *(_treatment(frame, *output) for output in outputs)
        fates[fate] += 1
        return fates[fate] <= FOLLOWED

    for n in range(openings):
        with suppress(IncomparableError):
            yield f"{seed}.{n}", episode(device, chain, f"{seed}.{n}", odd, is_new)


def _treatment(frame, port, out):
    addresses = [out[at : at + 4] for at in (26, 30) if out[at : at + 4] != frame[at : at + 4]]
    return port, frame[22] - out[22], *addresses
