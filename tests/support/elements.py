"""Small chains, one for each element that answers, copies or reshapes packets."""

IP = "Classifier(12/0800) -> Strip(14) -> CheckIPHeader(CHECKSUM true) ->"
BACK = "Unstrip(14)"
WRAP = "EtherEncap(0x0800, 2:0:0:0:0:1, 2:0:0:0:0:2)"
# What comes between the input and the outputs o0, o1...
BODIES = {
    "check": f"Classifier(12/0800) -> Strip(14) -> CheckIPHeader(CHECKSUM true, INTERFACES 10.0.0.1/24) => ({BACK} -> o0), ({BACK} -> o1)",
    "check-lengths-only": "Classifier(12/0800) -> CheckIPHeader(OFFSET 14, CHECKSUM false, BADSRC 10.0.0.2, GOODDST 192.0.2.1) -> o0",
    "tee": f"t :: Tee(3) -> o0; t [1] -> {IP} DecIPTTL -> {BACK} -> o1; t [2] -> Discard",
    "paint": "c :: Classifier(23/06, 23/11, 23/01, -); s :: PaintSwitch => o0, o1, p :: PaintTee(2) ; p [0] -> k :: CheckPaint(2) -> o2; k [1] -> o0; p [1] -> o3;"
    " c [0] -> Paint(1) -> s; c [1] -> Paint(255) -> s; c [2] -> Paint(2) -> s; c [3] -> Paint(9) -> s",
    "switches": "Switch(1) => o0, (input -> StaticSwitch(0) -> o1)",
    "hash": "HashSwitch(26, 8) => o0, o1, o2",
    "hash-by-four": "HashSwitch(30, 30) => o0, o1, o2, o3",
    "round-robin": "RoundRobinSwitch => o0, o1, o2",
    "host-filter": "HostEtherFilter(2:0:0:0:aa:1, DROP_OWN true) => o0, o1",
    "ethernet": "EtherMirror -> StoreEtherAddress(2:1:1:1:1:1, src) -> t :: Tee -> o0; t [1] -> EtherRewrite(2:3:3:3:3:3, 2:4:4:4:4:4) -> o1",
    "encapsulate": "EtherEncap(0x88b5, 2:0:0:0:0:1, 2:0:0:0:0:2) -> o0",
    "ensure": f"{IP} EnsureEther -> o0",
    "mirror": f"{IP} IPClassifier(ip len >= 40) -> IPMirror -> RadixIPLookup(10/8 0, 0/0 1) => ({BACK} -> o0), ({BACK} -> o1)",
    "store": f"{IP} IPClassifier(ip len >= 44) -> StoreIPAddress(1.2.3.4, src) -> SetIPAddress(5.6.7.8) -> StoreIPAddress(dst) -> SetIPDSCP(46) -> {BACK} -> o0",
    "checksums": f"{IP} StoreIPAddress(9.9.9.9, 12) -> SetIPChecksum -> c :: IPClassifier(tcp and ip unfrag, udp) -> SetTCPChecksum -> {BACK} -> o0;"
    f" c [1] -> SetUDPChecksum => ({BACK} -> o1), ({BACK} -> o2)",
    "vlan": "t :: Tee(3) -> VLANEncap(7, 5) -> o0; t [1] -> VLANDecap -> o1; t [2] -> VLANDecap -> EtherMirror -> VLANEncap(ANNO) -> o2",
    "ping": f"{IP} IPClassifier(ip unfrag) -> ICMPPingResponder => ({WRAP} -> o0), ({BACK} -> o1)",
    "expired": f"{IP} d :: DecIPTTL -> Discard; d [1] -> ICMPError(10.0.0.1, timeexceeded) -> FixIPSrc(192.0.2.7) -> {WRAP} -> o0",
    "too-big": f"{IP} f :: IPFragmenter(100) -> Discard; f [1] -> ICMPError(10.0.0.1, unreachable, needfrag, PMTU 100, MTU 90) -> {WRAP} -> o0",
    "redirect": f"{IP} LinearIPLookup(0/0 10.0.0.9 0) -> ICMPError(10.0.0.1, redirect, host, 10.0.0.3) -> {WRAP} -> o0",
    "options": f"{IP} g :: IPGWOptions(10.0.0.1) -> {BACK} -> o0; g [1] -> ICMPError(10.0.0.1, parameterproblem) -> {WRAP} -> o1",
    "combos": f"Classifier(12/0800) -> IPInputCombo(2) -> IPOutputCombo(2, 10.0.0.1, 100) => {', '.join(f'({BACK} -> o{n})' for n in range(5))}",
    "arp-responder": "ARPResponder(10.0.0.0/24 2:0:0:0:0:1, 10.0.0.1 192.0.2.1 2:0:0:0:0:2) => o0, o1",
    "tcp-and-udp": f"{IP} c :: IPClassifier(tcp or src 10.0.0.2, -) -> TCPRewriter(pattern 1.2.3.4 1024-65535# - - 0 0) -> {BACK} -> o0;"
    f" c [1] -> IPClassifier(udp) -> UDPRewriter(pattern 1.2.3.5 1024-65535# - - 0 0) -> {BACK} -> o1",
    "addresses": f"{IP} IPAddrRewriter(pattern 203.0.113.1-203.0.113.9# - 0 1) => ({BACK} -> o0), ({BACK} -> o1)",
    "nat-with-icmp": f"{IP} c :: IPClassifier(icmp type echo or icmp type echo-reply, icmp, -);"
    " c [0] -> pings :: ICMPPingRewriter(pattern 203.0.113.1 1024-65535# - - 0 1); c [2] -> flows :: IPRewriter(pattern 203.0.113.1 1024-65535# - - 0 1);"
    f" c [1] -> ICMPRewriter(flows:0 pings:2) => a :: {BACK}, b :: {BACK}, ({BACK} -> o2), ({BACK} -> o3); a -> o0; b -> o1; flows => a, b; pings => a, b",
}
BODIES = {
    name: body.replace(f"({BACK} ->", f"(input -> {BACK} ->").replace(
        f"({WRAP} ->", f"(input -> {WRAP} ->"
    )
    for name, body in BODIES.items()
}


def count_of(body):
    return sum(f"o{n}" in body for n in range(5))
