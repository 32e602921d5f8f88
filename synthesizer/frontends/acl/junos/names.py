"""The words of Junos filters."""

from chainfold.synthesizer.frontends.acl import names

PROTOCOLS = {
    "hop-by-hop": 0, "icmp": 1, "igmp": 2, "ipip": 4, "tcp": 6, "egp": 8, "udp": 17, "ipv6": 41,
    "routing": 43, "fragment": 44, "rsvp": 46, "gre": 47, "esp": 50, "ah": 51, "icmp6": 58,
    "icmpv6": 58, "no-next-header": 59, "dstopts": 60, "ospf": 89, "pim": 103, "vrrp": 112,
    "sctp": 132,
}  # fmt: skip

PORTS = {
    "ftp-data": 20, "ftp": 21, "ssh": 22, "telnet": 23, "smtp": 25, "tacacs": 49, "domain": 53,
    "tacacs-ds": 65, "bootps": 67, "dhcp": 67, "bootpc": 68, "tftp": 69, "finger": 79, "http": 80,
    "kerberos-sec": 88, "pop3": 110, "sunrpc": 111, "ident": 113, "nntp": 119, "ntp": 123,
    "netbios-ns": 137, "netbios-dgm": 138, "netbios-ssn": 139, "imap": 143, "snmp": 161,
    "snmptrap": 162, "xdmcp": 177, "bgp": 179, "ldap": 389, "mobileip-agent": 434,
    "mobilip-mn": 435, "https": 443, "snpp": 444, "biff": 512, "exec": 512, "login": 513,
    "who": 513, "cmd": 514, "syslog": 514, "printer": 515, "talk": 517, "ntalk": 518, "rip": 520,
    "timed": 525, "klogin": 543, "kshell": 544, "msdp": 639, "ldp": 646, "krb-prop": 754,
    "krbupdate": 760, "kpasswd": 761, "socks": 1080, "afs": 1483, "pptp": 1723, "radius": 1812,
    "radacct": 1813, "nfsd": 2049, "zephyr-srv": 2102, "zephyr-clt": 2103, "zephyr-hm": 2104,
    "eklogin": 2105, "ekshell": 2106, "rkinit": 2108, "cvspserver": 2401,
}  # fmt: skip

ICMP_TYPES = {
    "echo-reply": 0, "unreachable": 3, "source-quench": 4, "redirect": 5, "echo-request": 8,
    "router-advertisement": 9, "router-solicit": 10, "time-exceeded": 11, "parameter-problem": 12,
    "timestamp": 13, "timestamp-reply": 14, "info-request": 15, "info-reply": 16,
    "mask-request": 17, "mask-reply": 18,
}  # fmt: skip

ICMP_CODES = {
    "network-unreachable": 0, "host-unreachable": 1, "protocol-unreachable": 2,
    "port-unreachable": 3, "fragmentation-needed": 4, "source-route-failed": 5,
    "destination-network-unknown": 6, "destination-host-unknown": 7, "source-host-isolated": 8,
    "destination-network-prohibited": 9, "destination-host-prohibited": 10,
    "network-unreachable-for-tos": 11, "host-unreachable-for-tos": 12,
    "communication-prohibited-by-filtering": 13, "host-precedence-violation": 14,
    "precedence-cutoff-in-effect": 15,
    "redirect-for-network": 0, "redirect-for-host": 1, "redirect-for-tos-and-net": 2,
    "redirect-for-tos-and-host": 3,
    "ttl-eq-zero-during-transit": 0, "ttl-eq-zero-during-reassembly": 1,
    "ip-header-bad": 0, "required-option-missing": 1,
}  # fmt: skip

PRECEDENCE = {
    "routine": 0, "priority": 1, "immediate": 2, "flash": 3, "flash-override": 4,
    "critical-ecp": 5, "internet-control": 6, "net-control": 7,
}  # fmt: skip

DSCP = {name: value for name, value in names.DSCP.items() if name != "default"}
TCP_FLAGS = {
    "fin": 1,
    "syn": 2,
    "rst": 4,
    "push": 8,
    "ack": 16,
    "urgent": 32,
    "0x40": 64,
    "0x80": 128,
}
FRAGMENT_FLAGS = {"more-fragments": 2, "dont-fragment": 4, "reserved": 8}

# The code of the ICMP destination unreachable that `reject` sends.
REJECTS = {
    "network-unreachable": 0, "host-unreachable": 1, "protocol-unreachable": 2,
    "port-unreachable": 3, "fragmentation-needed": 4, "source-route-failed": 5,
    "bad-network-tos": 11, "network-unknown": 6, "host-unknown": 7, "source-host-isolated": 8,
    "network-prohibited": 9, "host-prohibited": 10, "bad-host-tos": 12,
    "administratively-prohibited": 13, "precedence-violation": 14, "precedence-cutoff": 15,
}  # fmt: skip

# The match conditions on addresses, each with its side: "source", "destination" or "" for either.
ADDRESS_LISTS = {
    f"{family}{side}{'-' * bool(side)}{kind}": side
    for side in ("source", "destination", "")
    for family, kind in (("", "address"), ("ip-", "address"), ("", "prefix-list"))
}
NUMERIC = (
    "protocol", "ip-protocol", "port", "source-port", "destination-port", "icmp-type", "icmp-code",
    "dscp", "precedence", "ttl", "packet-length", "fragment-offset",
)  # fmt: skip
FLAGS = ("tcp-established", "tcp-initial", "is-fragment", "first-fragment")
HINTS = ("source-port-range-optimize", "destination-port-range-optimize")

VERDICTS = ("accept", "discard", "reject")
# Actions that accept a packet, and send it another way than the routing table would.
DIVERSIONS = (
    "routing-instance", "logical-system", "next-ip", "next-ip6", "next-interface", "next-hop-group",
    "topology", "ipsec-sa", "encapsulate", "decapsulate",
)  # fmt: skip
# Actions that change neither a packet nor its fate.
IDLE = ("log", "syslog", "sample", "port-mirror", "service-accounting", "service-filter-hit")
IDLE_WITH_VALUE = (
    "count", "traffic-class-count", "forwarding-class", "loss-priority", "port-mirror-instance",
    "analyzer",
)  # fmt: skip

WITHOUT_VALUE = frozenset((*FLAGS, *HINTS, *VERDICTS, *IDLE))
TERM_KEYWORDS = WITHOUT_VALUE | {
    *ADDRESS_LISTS, *NUMERIC, *(f"{keyword}-except" for keyword in NUMERIC), *IDLE_WITH_VALUE,
    "tcp-flags", "fragment-flags", "ip-options", "interface", "interface-set", "next", "policer",
}  # fmt: skip

# VyOS and EdgeOS look like Junos. These words show them.
VYOS = (
    "name",
    "ipv4",
    "ipv6-name",
    "all-ping",
    "broadcast-ping",
    "default-action",
    "global-options",
)
VYOS_PROBLEM = (
    "this is VyOS or EdgeOS syntax, which is not read",
    "give the router's 'nft list ruleset' or 'iptables-save'",
)
