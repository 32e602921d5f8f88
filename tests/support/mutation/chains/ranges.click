// Nested, overlapping and disjoint port ranges, with two exits.
rules :: IPFilter(
    deny tcp dst port 22,
    1 tcp and src net 10.1.0.0/16 and dst port >= 1000 and dst port <= 1040,
    deny udp and dst port >= 1020 and dst port <= 1100,
    deny src port >= 6000 and src port <= 6063 and dst net 192.0.2.0/25,
    1 udp and src port >= 6050 and src port <= 6070,
    deny tcp opt syn and dst net 192.0.2.128/26,
    1 icmp type echo,
    allow src net 10.0.0.0/8
);

FromDevice(in) -> MarkIPHeader(14) -> rules => ToDevice(out), ToDevice(side);
FromDevice(out) -> ToDevice(in);
