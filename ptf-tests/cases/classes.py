"""Classification in the switch."""

import time

from harness import NAPT, OUT, SIDE, ChainTest, frame, tcp, udp
from scapy.layers.inet import ICMP


def firewall(rules, outputs="to_out"):
    return f"from_in -> MarkIPHeader(14) -> IPFilter({rules}) => {outputs};"


class RangeEdges(ChainTest):
    def runTest(self):
        rules = """0 tcp dst port >= 1000 and dst port <= 2000 and src port > 1023,
                   1 dst port >= 1500 and dst port <= 2500"""
        self.install(firewall(rules, "to_out, to_side"))
        for dport, out in [
            (1000, OUT),
            (1499, OUT),
            (1500, OUT),
            (2000, OUT),
            (2001, SIDE),
            (2500, SIDE),
        ]:
            self.passes(tcp(dport=dport), out)
        for sport, out in [(0, SIDE), (1023, SIDE), (1024, OUT), (65535, OUT)]:
            self.passes(tcp(sport=sport, dport=1600), out)
        self.passes(udp(dport=1500), SIDE)
        self.drops(
            tcp(dport=999),
            tcp(dport=2501),
            udp(dport=1499),
            tcp(sport=1023, dport=1000),
            tcp(dport=65535),
        )
        self.assertEqual(self.rewriter_packets(), [0, 0])


class RuleOrder(ChainTest):
    def runTest(self):
        self.install("""
            from_in -> MarkIPHeader(14)
                -> IPFilter(allow src 10.1.1.1, deny src net 10.1/16, allow src net 10/8)
                -> GetIPAddress(IP dst)
                -> RadixIPLookup(20/8 0, 20.1.1/24 0, 20.1/16 1, 20.1.1/24 1, 21/8 1) => to_out, to_side;
        """)
        self.passes(udp(src="10.1.1.1", dst="20.0.0.1"))
        self.passes(udp(dst="20.1.0.1"), SIDE)
        self.passes(udp(dst="20.1.1.1"), OUT)
        self.drops(
            udp(src="10.1.1.2", dst="20.0.0.1"),
            udp(src="11.0.0.1", dst="20.0.0.1"),
            udp(dst="22.0.0.1"),
        )


class FlagsAndICMPTypes(ChainTest):
    def runTest(self):
        self.install(
            firewall("deny syn and not ack, allow tcp, allow icmp type echo, allow icmp type > 16")
        )
        for packet in (
            tcp(flags="SA"),
            tcp(flags="R"),
            frame(ICMP(type=8, code=1)),
            frame(ICMP(type=40)),
        ):
            self.passes(packet)
        self.drops(tcp(flags="S"), frame(ICMP(type=0, code=1)), frame(ICMP(type=16)))
        self.assertEqual(self.rewriter_packets(), [0, 0])
        # Open vSwitch cannot tell a ping's reply from a request that is cut short.
        self.drops(frame(ICMP(type=0)))
        self.assertEqual(sum(self.rewriter_packets()), {"bmv2": 0, "ovs": 1}[self.switch])


class EarlyDrop(ChainTest):
    """What a later function would drop never reaches the NAT's rewriter."""

    def runTest(self):
        self.install("""
            from_in -> MarkIPHeader(14) -> IPRewriter(pattern 203.0.113.1 1024-65535 - - 0 0)
                -> IPFilter(deny dst port 25, deny src port < 1024, allow src 203.0.113.1) -> DecIPTTL -> to_out;
        """)
        self.drops(tcp(dport=25), udp(dport=25), frame(ICMP()), tcp(ttl=1))
        self.assertEqual(self.rewriter_packets(), [0, 0])
        self.passes(tcp(), becomes=tcp(src="203.0.113.1", ttl=63))


class Counters(ChainTest):
    def runTest(self):
        self.install(NAPT + firewall("deny dst port 25, allow all", "nat"))
        for sport in range(2000, 2005):
            self.passes(udp(sport=sport), becomes=udp(sport=sport, src="203.0.113.1", ttl=63))
        self.drops(udp(dport=25), tcp(dport=25))
        deadline = time.monotonic() + 5  # Open vSwitch adds up its counters now and then.
        while self.switch_packets("ingress") < 7 and time.monotonic() < deadline:
            time.sleep(0.1)
        self.assertEqual(
            [self.switch_packets(kind) for kind in ("ingress", "acl", "shard", "class")],
            [7, 7, 5, 5],
        )
        self.assertEqual(self.rewriter_packets(), [5, 0])
