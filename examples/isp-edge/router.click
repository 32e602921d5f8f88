elementclass Interface { $device, $own, $peer |
    input -> DropBroadcasts -> DecIPTTL -> IPFragmenter(1500)
          -> EtherEncap(0x0800, $own, $peer) -> Queue -> ToDevice($device);
    FromDevice($device) -> Strip(14) -> MarkIPHeader -> GetIPAddress(16) -> output;
}

down :: Interface(down, 02:00:00:00:01:01, 02:00:00:00:01:02);
up :: Interface(up, 02:00:00:00:02:01, 02:00:00:00:02:02);

routes :: RadixIPLookup(
    10.0.0.0/8     0,
    0.0.0.0/0      1,
    // Addresses that must not reach the Internet.
    127.0.0.0/8    2,
    169.254.0.0/16 2,
    172.16.0.0/12  2,
    192.168.0.0/16 2,
    224.0.0.0/3    2
);

down, up -> routes => down, up, Discard;
