"""Random conversations across a firewall that translates."""

import random
from ipaddress import IPv4Address
from itertools import count

from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.reference.interpreter import Interpreter
from support.nat_tables import OWN, keeping_ports
from support.packets import ACK, FIN, ICMP, MF, RST, SYN, TCP, UDP, transport_at
from support.stateful import datagrams
from support.stateful.datagrams import ESP, GRE, End


class Talk:
    """Conversations in which each end answers what the interpreter brings it. No two share a port,
    so that Linux keeps every port as it is, and makes no random choice."""

    def __init__(self, chain):
        self._interpreter = Interpreter(read_chain(chain), keeping_ports)
        self._numbers = count(1)
        self.sent, self.outputs = [], []

    def send(self, datagram, inbound, pieces=None):
        """The datagram as it comes out on the other side, or None."""
        datagram, number = datagram._replace(inbound=inbound), next(self._numbers)
        left = []
        for piece in pieces or [(0, None)]:
            self.sent.append(datagram.sent(number, *piece))
            left += self._interpreter.send(f"fw.{self.sent[-1].port}", self.sent[-1].frame)
        self.outputs += [(port.removeprefix("fw."), frame) for port, frame in left]
        firsts = (f for port, f in left if port != f"fw.{self.sent[-1].port}" and not _offset(f))
        if not (frame := next(firsts, None)):
            return None
        data = frame[transport_at(frame) :]
        ports = (data[:2], data[2:4]) if frame[23] in (TCP, UDP) else (b"", b"")
        source, target = (
            End(str(IPv4Address(frame[at : at + 4])), int.from_bytes(port))
            for at, port in zip((26, 30), ports, strict=True)
        )
        return datagram._replace(source=source, target=target, data=data)

    def converse(self, rng, protocol, client, server, inbound):
        def make(turn, source, target):
            if protocol == TCP:
                flags, seq, ack = [(SYN, 0, 0), (SYN | ACK, 0, 1), (ACK, 1, 1), (ACK, 1, 201)][turn]
                return datagrams.tcp(source, target, flags, seq, ack, size=200 * (turn > 1))
            if protocol == UDP:
                return datagrams.udp(source, target, 200)
            if protocol == ICMP:
                return datagrams.icmp(
                    source, target, 8 * (1 - turn % 2), 0, client.port, bytes(200)
                )
            return datagrams.other(protocol, source, target, bytes(200))

        ends, way = (client, server), inbound
        for turn in range(4):
            datagram, pieces = make(turn, *ends), None
            if len(datagram.data) >= 200 and rng.random() < 0.4:
                pieces = rng.sample([(0, 64), (64, 128), (128, None)], 3)
            if not (came := self.send(datagram, way, pieces)):
                return
            if protocol in (TCP, UDP, ICMP) and rng.random() < 0.4:
                router = End("10.0.0.254" if way else "192.0.2.254")
                reporter = rng.choice([came.target, router])
                self.send(datagrams.error(reporter, came, 11, 0), not way)
            ends, way = (came.target, came.source), not way


def _offset(frame):
    return int.from_bytes(frame[20:22]) & MF - 1


def random_talk(chain, seed, conversations, strays=False):
    """With `strays`, some conversations are one TCP packet that belongs to no connection."""
    rng, talk = random.Random(seed), Talk(chain)
    peers = rng.sample(range(1, 255), conversations)  # GRE and ESP have only these to differ in.
    for number, peer in enumerate(peers):
        protocol = rng.choice([TCP, TCP, UDP, UDP, ICMP, rng.choice([GRE, ESP])])
        port = rng.choice([600, 2000, 40000]) + number
        service, inner = (
            rng.choice([22, 23, 25, 53, 53, 80, 80, 8080]),
            f"10.0.0.{rng.randrange(1, 11)}",
        )
        if inbound := rng.random() < 0.55:
            target = rng.choice([OWN, OWN, OWN, "203.0.113.9", inner])
            ends = End(f"198.51.100.{peer}", port), End(target, service)
        else:
            ends = End(inner, port), End(f"198.51.100.{peer}", service)
        if strays and rng.random() < 0.15:
            talk.send(
                datagrams.tcp(*ends, rng.choice([RST, FIN | ACK, SYN | ACK, ACK]), 5, 5), inbound
            )
        else:
            talk.converse(rng, protocol, *ends, inbound)
    return talk
