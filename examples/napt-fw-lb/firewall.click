AddressInfo(service 192.0.2.80);

FromDevice(down) -> MarkIPHeader(14)
    -> IPFilter(allow dst host service and (tcp dst port www or 443 or udp dst port 1234))
    -> Queue -> ToDevice(up);

FromDevice(up) -> MarkIPHeader(14)
    -> IPFilter(allow src host service)
    -> Queue -> ToDevice(down);
