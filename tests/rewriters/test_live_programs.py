"""One compiled program, on the real rewriter, against the interpreter, whatever its tables hold."""

import random
from ipaddress import IPv4Address
from itertools import count, product

import pytest

from chainfold.common.prefixes import covers, pack_edits, prefix_of, prefix_text
from chainfold.controller.rewriter.client import TICKS_PER_SECOND
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.model.runtime import REFUSALS, Contents, NextHop, way_number
from chainfold.synthesizer.reference.elements.operations import ElementState, presumed_mac
from chainfold.synthesizer.reference.interpreter import Interpreter
from support import packets
from support.live_shapes import SHAPES, text_of
from support.resident import resident
from support.running import slow_but

ROUNDS, PACKETS = 12, 30
HOSTS = ["100.64.0.7", "100.64.0.8", "100.65.3.9"]
FAR = ["8.8.8.8", "8.8.9.9", "198.18.0.5", "198.51.100.7", "198.51.100.130", "198.51.100.200"]
NEAR = ["192.0.2.1", "192.0.2.2", "192.0.2.9", "192.0.2.12", "203.0.113.1", "100.64.0.1"]
ADDRESSES = [int(IPv4Address(text)) for text in HOSTS + FAR + NEAR]


def random_prefix(rng, lengths):
    return prefix_of(rng.choice(ADDRESSES), rng.choice(lengths))


def random_hop(rng, router):
    if rng.random() < 0.2:
        return NextHop(rng.choice([*REFUSALS, "gone"]))
    # A route back to another router of the chain would only make a loop.
    interface = rng.choice([i for i in router.interfaces if i.port])
    return NextHop(interface.name, rng.choice([0, interface.address - 1, interface.address + 2]))


def random_contents(rng, chain):
    [router] = chain.live_routers
    prefixes = [
        random_prefix(rng, (8, 10, 16, 24, 25, 29, 30, 32)) for _ in range(rng.randrange(9))
    ]
    routes = {
        prefix: tuple(random_hop(rng, router) for _ in range(rng.choice((0, 1, 1, 1, 1, 2, 2, 2))))
        for prefix in prefixes + [0] * (rng.random() < 0.8)
    }
    sets = {each.name: {random_prefix(rng, (24, 32)) for _ in range(2)} for each in chain.sets}
    return Contents(sets, {router.name: routes})


def fill(rewriter, chain, contents):
    """As a controller does. The set of specifics has no more than it must."""

    def replace(name, values, groups):
        rewriter.wait(rewriter.rewriter.edit_table(0, name, 1, pack_edits(values), groups, "begin"))
        rewriter.wait(rewriter.rewriter.edit_table(0, name, 1, b"", {}, "end"))

    [router] = chain.live_routers
    routes = contents.routes[router.name]
    numbers = {prefix: number for number, prefix in enumerate(routes, 1)}
    groups = {numbers[p]: [(way_number(h.interface), h.gateway) for h in routes[p]] for p in routes}
    replace(router.name, numbers, groups)
    specifics = [p for p in routes if any(covers(own, p) and own != p for own in router.own)]
    replace(router.specifics, dict.fromkeys(specifics, 1), {})
    for each in chain.sets:
        replace(each.name, dict.fromkeys([*each.members, *contents.sets[each.name]], 1), {})


def random_packet(rng, chain, source_port):
    inside, *uplinks = (port for port in chain.ports if port not in chain.twin_ports)
    port, source = inside, rng.choice(HOSTS)
    if rng.random() < 0.3:
        port, source = rng.choice(uplinks), rng.choice(FAR)
    target, ttl = rng.choice(FAR * 3 + NEAR + HOSTS), rng.choice([64] * 6 + [1, 2])
    if rng.random() < 0.15:
        return port, packets.icmp(source, target, identifier=source_port, ttl=ttl)
    ends = f"{source}:{source_port}", f"{target}:{rng.choice([53, 53, 179, 3784])}"
    more = {"payload": bytes(rng.choice([30, 30, 900])), "fragment": rng.choice([0, packets.DF])}
    return port, packets.ipv4(rng.choice([6, 17]), *ends, ttl=ttl, flags=packets.SYN, **more)


def is_arp(frame):
    return frame[12:14] == b"\x08\x06"


def exchange(rewriter, port, frame):
    """The IPv4 that leaves, with every next hop answering ARP."""
    outputs = rewriter.send(port, frame)
    for out, question in outputs:
        if is_arp(question) and question[21] == 1:
            asker, asked = IPv4Address(question[28:32]), IPv4Address(question[38:42])
            answer = packets.arp(2, asked, asker, presumed_mac(int(asked)), question[22:28])
            outputs += rewriter.send(out, answer)
    return [(out, sent) for out, sent in outputs if not is_arp(sent)]


def comparable(outputs):
    """Without the IP identification, which is free in what the chain makes or a NAT sends."""
    assert all(packets.checksum(frame[14:34]) == 0 for _, frame in outputs)
    frames = ((port, packets.canonical(frame)) for port, frame in outputs)
    return sorted((port, f[:18] + f[20:24] + f[26:]) for port, f in frames)


def chooser(picks, sent):
    """Takes the next hops `picks`. A NAT's port or IP identification is the one that `sent` shows."""
    frame = sent[0][1] if sent else bytes(48)
    port_at = 38 if frame[23] == packets.ICMP else 34
    port, quoted_id = (int.from_bytes(frame[at : at + 2]) for at in (port_at, 46))
    picks = iter(picks)

    def choose(options, _own):
        if options == range(2):
            return next(picks, 0)
        if options == range(1 << 16):
            return quoted_id
        return port if port in options else options[0]

    return choose


def explains(chain, contents, episode):
    """Whether some choice of next hops gives each exchange. A packet and an error about it may each
    have a choice."""
    for picks in product(product((0, 1), repeat=2), repeat=len(episode)):
        oracle = Interpreter(chain, memory=ElementState(presumes=True), contents=contents)
        for (port, frame, sent), own in zip(episode, picks, strict=True):
            oracle.choose = chooser(own, sent)
            for translations in oracle.carriers.values():
                translations.choose = oracle.choose
            if comparable(oracle.send(port, frame)) != comparable(sent):
                break
        else:
            return True
    return False


def story(contents, episode):
    lines = [f"{prefix_text(prefix)} {hops}" for prefix, hops in contents.routes["rt"].items()]
    lines += [f"{name} {list(map(prefix_text, own))}" for name, own in contents.sets.items()]
    for port, frame, sent in episode:
        lines.append(" -> ".join(f"{p} {f[:70].hex()}" for p, f in [(port, frame), *sent]))
    return "\n".join(lines)


@pytest.mark.parametrize("shape", slow_but(list(SHAPES), "edge"))
def test_the_rewriter_treats_packets_as_the_chain_does_with_any_contents(shape, write):
    chain, rng = read_chain(write(text_of(SHAPES[shape]))), random.Random(shape)
    source_ports, exits = count(20000), set()
    with resident(2) as rewriter:
        rewriter.load(compile_chain(chain, Options("software")))
        for number in range(1, ROUNDS + 1):
            rewriter.wait(rewriter.rewriter.set_clock(2 * number * TICKS_PER_SECOND))
            fill(rewriter, chain, contents := random_contents(rng, chain))
            for _ in range(PACKETS):
                port, frame = random_packet(rng, chain, next(source_ports))
                episode = [(port, frame, sent := exchange(rewriter, port, frame))]
                if len(sent) == 1 and sent[0][1][23] != packets.ICMP:
                    back = sent[0][0], packets.reply_to(sent[0][1], flags=packets.SYN | packets.ACK)
                    episode.append((*back, exchange(rewriter, *back)))
                if not explains(chain, contents, episode):
                    pytest.fail(story(contents, episode))
                exits.update(out for out, _ in sent)
    assert exits >= set(chain.ports) - set(chain.twin_ports)
