define($public 203.0.113.1);

// New flows from inside leave by output 0, and their replies by output 1. Nothing else gets in.
napt :: IPRewriter(pattern $public 1024-65535 - - 0 1, drop);

FromDevice(down) -> Strip(14) -> MarkIPHeader -> [0] napt;
FromDevice(outside) -> Strip(14) -> MarkIPHeader -> [1] napt;

napt [0] -> DecIPTTL -> EtherEncap(0x0800, 02:00:00:00:03:01, 02:00:00:00:03:02)
         -> Queue -> ToDevice(outside);
napt [1] -> DecIPTTL -> EtherEncap(0x0800, 02:00:00:00:02:02, 02:00:00:00:02:01)
         -> Queue -> ToDevice(down);
