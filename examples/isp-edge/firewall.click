// A bump in the wire: it changes nothing in the frames that it lets through.

AddressInfo(subscribers 10.0.0.0/8, cameras 10.9.0.0/16, updates 198.51.100.9);

outbound :: IPFilter(
    deny  tcp dst port smtp,
    deny  dst port >= 135 and dst port <= 139,
    deny  dst port 445,
    deny  udp dst port >= 33434 and udp dst port <= 33534,
    allow src net subscribers
);

// These rules read inside addresses, which a reply shows only once the NAPT has looked it up.
inbound :: IPFilter(
    allow src host updates and dst net cameras,
    deny  dst net cameras,
    allow dst net subscribers
);

FromDevice(inside) -> MarkIPHeader(14) -> outbound -> Queue -> ToDevice(up);
FromDevice(up) -> MarkIPHeader(14) -> inbound -> Queue -> ToDevice(inside);
