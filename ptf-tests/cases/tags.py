"""The trip to the rewriters, and changes of generation."""

import threading

from harness import IN, NAPT, OUT, PUBLIC, SERVER, SIDE, SUBSCRIBER, ChainTest, tcp, udp
from ptf import testutils
from scapy.contrib.mpls import MPLS
from scapy.layers.l2 import Dot1Q, Ether

TRANSLATING = NAPT + "from_in -> MarkIPHeader(14) -> nat;"


class TagAndReturn(ChainTest):
    def runTest(self):
        self.install(TRANSLATING)
        for server in ("198.51.100.10", "198.51.100.11"):
            self.passes(tcp(dst=server), becomes=tcp(src=PUBLIC, dst=server, ttl=63))
            reply = {"sport": 80, "dport": 40000, "src": server}
            self.passes(
                tcp(**reply, dst=PUBLIC), IN, tcp(**reply, dst=SUBSCRIBER, ttl=63), port=OUT
            )
        self.assertEqual(self.rewriter_packets(), [2, 2])
        self.drops(tcp(sport=81, dport=40000, src=server, dst=PUBLIC), port=OUT)


class ForgedTags(ChainTest):
    def runTest(self):
        self.install(TRANSLATING)
        packet = tcp(src=SERVER, dst=SUBSCRIBER)
        ether, inner = Ether(src=packet.src, dst=packet.dst), packet.payload
        forged = [ether / Dot1Q(vlan=vid) / inner for vid in (0x400, 0x401, 0x800, 0x880, 0x100)]
        for label in (0, 1, 0x80000, 0x80001):
            forged += [
                ether / Dot1Q(vlan=0x100) / MPLS(label=label) / inner,
                ether / MPLS(label=label) / inner,
            ]
        for port in (IN, OUT, SIDE):
            self.drops(*forged, port=port)
        self.assertEqual(self.rewriter_packets(), [0, 0])


class GenerationFlip(ChainTest):
    """Under traffic, each packet sees wholly one chain or wholly the other, and flows keep their ports."""

    def runTest(self):
        def chain(hops, exit_name):
            return f"""
                last :: Null -> {"DecIPTTL -> " * hops} to_{exit_name};
                from_in -> MarkIPHeader(14) -> IPClassifier(dst port > 5000, -)
                    => nat :: IPRewriter(pattern {PUBLIC} 7000-7999# - - 0 0), last;
                nat -> last;
            """

        chains = [chain(1, "out"), chain(2, "side")]
        self.install(chains[0])
        self.passes(udp(), becomes=udp(src=PUBLIC, sport=7000, ttl=63))
        packets, sent, done = [bytes(udp()), bytes(udp(dport=53))], [], threading.Event()

        def send():
            while not done.wait(0.002):
                sent.extend(testutils.send_packet(self, IN, packet) for packet in packets)

        sender = threading.Thread(target=send)
        sender.start()
        try:
            for turn in range(1, 9):
                self.install(chains[turn % 2])
                done.wait(0.1)
        finally:
            done.set()
            sender.join()
        received = []
        while isinstance(result := self.dataplane.poll(timeout=0.5), self.dataplane.PollSuccess):
            received.append((result.port, result.packet))
        allowed = {
            (port, bytes(packet))
            for port, ttl in ((OUT, 63), (SIDE, 62))
            for packet in (udp(src=PUBLIC, sport=7000, ttl=ttl), udp(dport=53, ttl=ttl))
        }
        self.assertEqual(set(received), allowed)
        self.assertEqual(len(received), len(sent))
