// A router that hosts can find: it answers ARP and ping, resolves next hops, and reports errors.
// Anything else for its own addresses goes to the port `host`.

AddressInfo(lan 10.0.0.1/24 02:00:00:00:01:01, wan 198.51.100.1/24 02:00:00:00:02:01);

// Input 0 sends an IP packet. Output 0 has those received, and output 1 the errors made here.
elementclass Interface { $device |
    wire :: Queue -> ToDevice($device);
    neighbours :: ARPQuerier($device) -> wire;

    FromDevice($device) -> kind :: Classifier(12/0806 20/0001, 12/0806 20/0002, 12/0800);
    kind [0] -> ARPResponder($device) -> wire;
    kind [1] -> [1] neighbours;
    kind [2] -> Strip(14) -> CheckIPHeader -> output;

    input -> DropBroadcasts -> FixIPSrc($device) -> ttl :: DecIPTTL -> size :: IPFragmenter(1500) -> neighbours;
    ttl [1] -> ICMPError($device, timeexceeded) -> [1] output;
    size [1] -> ICMPError($device, unreachable, needfrag, PMTU 1500) -> [1] output;
}

inner :: Interface(lan);
outer :: Interface(wan);
routes :: RadixIPLookup(lan:ip 0, wan:ip 0, lan:net 1, wan:net 2, 0.0.0.0/0 198.51.100.2 2);

inner [0, 1], outer [0, 1] -> routes;
routes [0] -> ping :: ICMPPingResponder -> routes;
ping [1] -> Unstrip(14) -> ToHost;
routes [1] -> inner;
routes [2] -> outer;
