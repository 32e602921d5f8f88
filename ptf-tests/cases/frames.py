"""TTLs, fragments, options, VLANs and broken headers."""

from harness import IN, NAPT, PUBLIC, SIDE, ChainTest, tcp, udp
from scapy.layers.inet import IPOption_Router_Alert, IPOption_RR
from scapy.layers.l2 import Dot1Q, Ether

ROUTER = "DecIPTTL -> DecIPTTL -> Strip(14) -> EtherEncap(0x0800, 2:0:0:0:1:1, 2:0:0:0:1:2)"


def routed(packet):
    return Ether(src="02:00:00:00:01:01", dst="02:00:00:00:01:02") / packet.payload


def tagged(packet, *vids):
    result = Ether(src=packet.src, dst=packet.dst)
    for vid in vids:
        result /= Dot1Q(vlan=vid, prio=3)
    return result / packet.payload


class TimeToLive(ChainTest):
    def runTest(self):
        self.install(
            f"from_in -> MarkIPHeader(14) -> {ROUTER} -> IPClassifier(ip ttl > 100, -) => to_in, to_out;"
        )
        for ttl in (3, 102):
            self.passes(udp(ttl=ttl), becomes=routed(udp(ttl=ttl - 2)))
        for ttl in (103, 255):
            self.passes(udp(ttl=ttl), IN, routed(udp(ttl=ttl - 2)))
        # A wrong checksum is adjusted, and so stays wrong.
        self.passes(udp(chksum=0x1234), becomes=routed(udp(ttl=62, chksum=0x1434)))
        self.drops(udp(ttl=0), udp(ttl=1), udp(ttl=2))
        self.assertEqual(self.rewriter_packets(), [0, 0])


class Fragments(ChainTest):
    def runTest(self):
        self.install(
            NAPT
            + """
            from_in -> MarkIPHeader(14) -> IPFilter(0 dst port 53, 1 dst port < 100, 2 ip frag and tcp) => nat, to_out, to_side;
        """
        )
        self.passes(
            udp(dport=53, flags="MF"), becomes=udp(dport=53, flags="MF", src=PUBLIC, ttl=63)
        )
        self.passes(udp(dport=99, flags="MF"))
        self.passes(tcp(dport=53, frag=5), SIDE)
        self.drops(udp(dport=53, frag=5), udp(dport=99, frag=5), tcp(dport=100))
        self.assertEqual(sum(self.rewriter_packets()), 1)


class Options(ChainTest):
    """Ports are found behind options."""

    def runTest(self):
        self.install(
            NAPT
            + "from_in -> MarkIPHeader(14) -> IPFilter(0 dst port 53, 1 dst port 80) => nat, to_side;"
        )
        for count in (1, 10):
            options = [IPOption_Router_Alert()] * count
            self.passes(tcp(options=options), SIDE)
            self.passes(
                udp(dport=53, options=options),
                becomes=udp(dport=53, options=options, src=PUBLIC, ttl=63),
            )
            self.drops(tcp(dport=81, options=options))
        self.assertEqual(sum(self.rewriter_packets()), 2)


class RecordRoute(ChainTest):
    """Options are filled in, unless the target says that they are not."""

    def runTest(self):
        self.install("from_in -> MarkIPHeader(14) -> IPGWOptions(192.0.2.1) -> to_out;")
        empty = udp(options=[IPOption_RR(routers=["0.0.0.0"])])
        filled = udp(options=[IPOption_RR(routers=["192.0.2.1"], pointer=8)])
        deviations = [deviation.name for deviation in self.compiled.deviations]
        self.assertEqual(
            deviations, {"bmv2": [], "ovs": ["malformed-frames", "ip-options"]}[self.switch]
        )
        self.passes(empty, becomes=empty if deviations else filled)
        self.passes(udp())
        self.assertEqual(sum(self.rewriter_packets()), 0 if deviations else 1)


class VLANFrames(ChainTest):
    """They are not IPv4, and keep their tags, also on a trip to a rewriter."""

    def runTest(self):
        self.install("""
            from_in -> Classifier(12/0800, -) => Discard, to_side;
            from_out -> MarkIPHeader(14) -> to_in;
            from_side -> Classifier(12/8100 14/?007, -) => to_out, Discard;
        """)
        for packet in (tagged(udp(), 7), tagged(udp(), 7, 0x401)):
            self.passes(packet, SIDE)
            self.drops(packet, port=1)
            self.passes(packet, port=SIDE)
        self.drops(tagged(udp(), 8), port=SIDE)
        self.assertEqual(sum(self.rewriter_packets()), 3)


class TruncatedHeaders(ChainTest):
    def runTest(self):
        self.install(
            "from_in -> MarkIPHeader(14) -> IPFilter(allow dst port 80) -> to_out; from_side -> to_out;"
        )
        whole = bytes(tcp())
        for size in (16, 20, 33, 34, 37):
            self.drops(whole[:size])
            self.passes(whole[:size], port=SIDE)
        self.drops(whole[:14] + b"\x44" + whole[15:], whole[:14] + b"\x4f" + whole[15:60])
        # Click reads a port that is there, however little follows it.
        if "malformed-frames" in [deviation.name for deviation in self.compiled.deviations]:
            self.drops(whole[:40])
        else:
            self.passes(whole[:40])
            self.drops(whole[:14] + b"\x65" + whole[15:])
