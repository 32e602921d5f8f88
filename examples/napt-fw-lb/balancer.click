back_ends :: RoundRobinIPMapper(- - 172.16.0.11 - 0 1, - - 172.16.0.12 - 0 1);
balancer :: IPRewriter(back_ends, drop);

FromDevice(down) -> Strip(14) -> MarkIPHeader -> [0] balancer;
FromDevice(servers) -> Strip(14) -> MarkIPHeader -> [1] balancer;

balancer [0] -> DecIPTTL -> EtherEncap(0x0800, 02:00:00:00:03:01, 02:00:00:00:03:02)
             -> Queue -> ToDevice(servers);
balancer [1] -> DecIPTTL -> EtherEncap(0x0800, 02:00:00:00:02:02, 02:00:00:00:02:01)
             -> Queue -> ToDevice(down);
