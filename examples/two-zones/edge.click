napt :: IPRewriter(pattern 203.0.113.1 1024-65535 - - 0 1, drop);
zones :: StaticIPLookup(100.64.1.0/24 0, 100.64.2.0/24 1);

FromDevice(left), FromDevice(right) -> Strip(14) -> MarkIPHeader -> [0] napt;
FromDevice(outside) -> Strip(14) -> MarkIPHeader -> [1] napt;

napt [0] -> DecIPTTL -> EtherEncap(0x0800, 02:00:00:00:03:01, 02:00:00:00:03:02)
         -> Queue -> ToDevice(outside);
napt [1] -> DecIPTTL -> zones;
zones [0] -> EtherEncap(0x0800, 02:00:00:00:11:02, 02:00:00:00:11:01) -> Queue -> ToDevice(left);
zones [1] -> EtherEncap(0x0800, 02:00:00:00:12:02, 02:00:00:00:12:01) -> Queue -> ToDevice(right);
