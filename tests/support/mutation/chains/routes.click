// A filter, then nested routes whose exits take different numbers of hops.
routes :: RadixIPLookup(
    10.0.0.0/8 0, 10.1.0.0/16 1, 10.1.2.0/24 2, 10.1.2.128/25 3, 172.16.0.0/12 3,
    172.20.0.0/14 2, 192.0.2.7/32 0, 0.0.0.0/0 1
);

FromDevice(a), FromDevice(b), FromDevice(c) -> Strip(14) -> CheckIPHeader -> GetIPAddress(16)
    -> IPFilter(deny src net 127.0.0.0/8, deny udp dst port >= 137 and dst port <= 139, allow all)
    -> DecIPTTL -> routes;
routes [0] -> EtherEncap(0x0800, 02:00:00:00:01:01, 02:00:00:00:01:02) -> ToDevice(a);
routes [1] -> DecIPTTL -> EtherEncap(0x0800, 02:00:00:00:02:01, 02:00:00:00:02:02) -> ToDevice(b);
routes [2] -> EtherEncap(0x0800, 02:00:00:00:03:01, 02:00:00:00:03:02) -> ToDevice(c);
routes [3] -> Discard;
