"""The words that filter expressions may use for numbers."""

ICMP, TCP, UDP, DCCP = 1, 6, 17, 33
TCP_OR_UDP, ANY_TRANSPORT = 256, 257  # Pseudo-protocols.

PROTOCOLS = {
    "icmp": ICMP, "igmp": 2, "ipip": 4, "tcp": TCP, "egp": 8, "udp": UDP, "dccp": DCCP,
    "ipv6": 41, "rsvp": 46, "gre": 47, "esp": 50, "ah": 51, "eigrp": 88, "ospf": 89, "pim": 103,
    "vrrp": 112, "sctp": 132, "udplite": 136, "tcpudp": TCP_OR_UDP, "transp": ANY_TRANSPORT,
}  # fmt: skip

# Click's built-in names, and the common ones that it would take from the host's database.
PORTS = {
    "echo": 7, "discard": 9, "daytime": 13, "chargen": 19, "ftp-data": 20, "ftp": 21, "ssh": 22,
    "telnet": 23, "smtp": 25, "time": 37, "whois": 43, "tacacs": 49, "dns": 53, "domain": 53,
    "bootps": 67, "bootpc": 68, "tftp": 69, "gopher": 70, "finger": 79, "www": 80, "http": 80,
    "kerberos": 88, "pop3": 110, "sunrpc": 111, "auth": 113, "nntp": 119, "ntp": 123,
    "netbios-ns": 137, "netbios-dgm": 138, "netbios-ssn": 139, "imap": 143, "imap2": 143,
    "snmp": 161, "snmp-trap": 162, "bgp": 179, "irc": 194, "imap3": 220, "ldap": 389,
    "https": 443, "microsoft-ds": 445, "isakmp": 500, "syslog": 514, "rip": 520, "route": 520,
    "submission": 587, "ldaps": 636, "rsync": 873, "imaps": 993, "pop3s": 995, "openvpn": 1194,
    "pptp": 1723, "radius": 1812, "nfs": 2049, "mysql": 3306, "sip": 5060, "http-alt": 8080,
}  # fmt: skip

TCP_FLAGS = {"fin": 1, "syn": 2, "rst": 4, "psh": 8, "ack": 16, "urg": 32}

ICMP_TYPES = {
    "echo-reply": 0, "unreachable": 3, "sourcequench": 4, "redirect": 5, "echo": 8,
    "routeradvert": 9, "routersolicit": 10, "timeexceeded": 11, "parameterproblem": 12,
    "timestamp": 13, "timestamp-reply": 14, "inforeq": 15, "inforeq-reply": 16, "maskreq": 17,
    "maskreq-reply": 18,
}  # fmt: skip

# By the type of error.
ICMP_CODES: dict[int, dict[str, int]] = {
    3: {
        "net": 0, "host": 1, "protocol": 2, "port": 3, "needfrag": 4, "srcroutefail": 5,
        "netunknown": 6, "hostunknown": 7, "isolated": 8, "netprohibited": 9, "hostprohibited": 10,
        "tosnet": 11, "toshost": 12, "filterprohibited": 13, "hostprecedence": 14,
        "precedencecutoff": 15,
    },
    4: {},
    5: {"net": 0, "host": 1, "tosnet": 2, "toshost": 3},
    11: {"transit": 0, "reassembly": 1},
    12: {"erroratptr": 0, "missingopt": 1, "length": 2},
}  # fmt: skip
