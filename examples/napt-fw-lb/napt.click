napt :: IPRewriter(pattern 192.0.2.1 1024-65535 - - 0 1, drop);

FromDevice(clients) -> Strip(14) -> MarkIPHeader -> IPFilter(allow src net 10.0.0.0/24) -> [0] napt;
FromDevice(up) -> Strip(14) -> MarkIPHeader -> [1] napt;

napt [0] -> DecIPTTL -> EtherEncap(0x0800, 02:00:00:00:02:01, 02:00:00:00:02:02)
         -> Queue -> ToDevice(up);
napt [1] -> DecIPTTL -> EtherEncap(0x0800, 02:00:00:00:01:01, 02:00:00:00:01:02)
         -> Queue -> ToDevice(clients);
