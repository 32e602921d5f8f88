// The NAPT of zone $n.
elementclass Zone { $n |
    napt :: IPRewriter(pattern 100.64.$n.1 1024-65535 - - 0 1, drop);

    FromDevice(zone$n) -> Strip(14) -> MarkIPHeader
        -> IPFilter(deny dst net 10.0.0.0/8 or 100.64.0.0/10, allow src net 10.0.0.0/8) -> [0] napt;
    FromDevice(up) -> Strip(14) -> MarkIPHeader -> [1] napt;

    napt [0] -> DecIPTTL -> EtherEncap(0x0800, 02:00:00:00:1$n:01, 02:00:00:00:1$n:02)
             -> Queue -> ToDevice(up);
    napt [1] -> DecIPTTL -> EtherEncap(0x0800, 02:00:00:00:0$n:01, 02:00:00:00:0$n:02)
             -> Queue -> ToDevice(zone$n);
}
