"""The words that Cisco and iptables use for numbers."""

from chainfold.common import protocol_names

IGMP = 2
WITH_PORTS = (6, 17, 33, 132, 136)  # TCP, UDP, DCCP, SCTP and UDP-Lite.

TCP_FLAGS = {**protocol_names.TCP_FLAGS, "ece": 64, "cwr": 128}

DSCP = {
    "default": 0, "be": 0, "ef": 46,
    **{f"cs{n}": 8 * n for n in range(8)},
    **{f"af{n}{drop}": 8 * n + 2 * drop for n in range(1, 5) for drop in range(1, 4)},
}  # fmt: skip

CISCO_PROTOCOLS = {
    "icmp": 1, "igmp": 2, "ipinip": 4, "tcp": 6, "igrp": 9, "udp": 17, "rsvp": 46, "gre": 47,
    "esp": 50, "ahp": 51, "icmpv6": 58, "eigrp": 88, "ospf": 89, "nos": 94, "pim": 103, "pcp": 108,
    "vrrp": 112, "sctp": 132,
}  # fmt: skip

# No name has one number for TCP and another for UDP.
CISCO_PORTS = {
    "echo": 7, "discard": 9, "daytime": 13, "chargen": 19, "ftp-data": 20, "ftp": 21, "ssh": 22,
    "telnet": 23, "smtp": 25, "time": 37, "nameserver": 42, "whois": 43, "nicname": 43,
    "tacacs": 49, "tacacs-ds": 65, "domain": 53, "bootps": 67, "bootpc": 68, "tftp": 69,
    "gopher": 70, "finger": 79, "www": 80, "http": 80, "hostname": 101, "pop2": 109, "pop3": 110,
    "sunrpc": 111, "ident": 113, "nntp": 119, "ntp": 123, "msrpc": 135, "netbios-ns": 137,
    "netbios-dgm": 138, "netbios-ss": 139, "snmp": 161, "snmptrap": 162, "xdmcp": 177, "bgp": 179,
    "irc": 194, "dnsix": 195, "mobile-ip": 434, "https": 443, "pim-auto-rp": 496, "isakmp": 500,
    "exec": 512, "biff": 512, "login": 513, "who": 513, "cmd": 514, "syslog": 514, "lpd": 515,
    "talk": 517, "rip": 520, "ripv6": 521, "uucp": 540, "klogin": 543, "kshell": 544, "ldp": 646,
    "radius": 1812, "radius-acct": 1813, "bfd": 3784, "bfd-echo": 3785, "drip": 3949,
    "non500-isakmp": 4500, "onep-plain": 15001, "onep-tls": 15002,
    # The rest are those of EOS.
    "tcpmux": 1, "rje": 5, "systat": 11, "qotd": 17, "msp": 18, "nsw-fe": 27, "msg-icp": 29,
    "dsp": 33, "rlp": 39, "re-mail-ck": 50, "la-maint": 51, "xns-time": 52, "xns-ch": 54,
    "isi-gl": 55, "xns-mail": 58, "netrjs-1": 71, "netrjs-2": 72, "netrjs-3": 73, "netrjs-4": 74,
    "kerberos": 88, "iso-tsap": 102, "acr-nema": 104, "csnet-ns": 105, "rtelnet": 107,
    "snagas": 108, "auth": 113, "uucp-path": 117, "sqlserv": 118, "netbios-ssn": 139, "imap": 143,
    "bftp": 152, "sgmp": 153, "sqlsrv": 156, "print-srv": 170, "vmnet": 175, "smux": 199,
    "at-rtmp": 201, "qmtp": 209, "z39-50": 210, "ipx": 213, "mpp": 218, "imap3": 220,
    "esro-gen": 259, "bgmp": 264, "http-mgmt": 280, "asip-webadmin": 311, "pkix-timestamp": 318,
    "ptp-event": 319, "ptp-general": 320, "matip-type-a": 350, "matip-type-b": 351, "odmr": 366,
    "rpc2portmap": 369, "clearcase": 371, "hp-alarm-mgr": 383, "arns": 384, "aurp": 387,
    "ldap": 389, "ups": 401, "svrloc": 427, "snpp": 444, "microsoft-ds": 445, "kpasswd": 464,
    "tcpnethaspsrv": 475, "citadel": 504, "efs": 520, "ncp": 524, "timed": 525, "courier": 530,
    "netwall": 533, "commerce": 542, "dhcpv6-client": 546, "dhcpv6-server": 547, "afpovertcp": 548,
    "new-rwho": 550, "rtsp": 554, "remotefs": 556, "rmonitor": 560, "monitor": 561, "nntps": 563,
    "submission": 587, "http-alt": 591, "http-rpc-epmap": 593, "tunnel": 604, "asf-rmcp": 623,
    "ipp": 631, "rlzdbase": 635, "ldaps": 636, "msdp": 639, "repcmd": 641, "rmc": 657,
    "mac-srvr-admin": 660, "acap": 674, "msexch-routing": 691, "ha-cluster": 694, "olsr": 698,
    "epp": 700, "lmp": 701, "iris-beep": 702, "silc": 706, "cisco-tdp": 711, "tbrpf": 712,
    "kerberos-adm": 749, "netconf-ssh": 830, "dhcp-failover2": 847, "iscsi": 860, "rsync": 873,
    "ftps-data": 989, "ftps": 990, "nas": 991, "imaps": 993, "pop3s": 995, "openvpn": 1194,
    "ms-sql-s": 1433, "ms-sql-m": 1434, "l2tp": 1701, "pptp": 1723, "nfs": 2049, "gtp-c": 2123,
    "gtp-u": 2152, "gtp-prime": 3386, "mlag": 4432, "nat": 4532, "multihop-bfd": 4784,
    "vxlan": 4789, "sip": 5060, "micro-bfd": 6784, "sbfd": 7784, "lanz": 50001, "cvx": 50003,
    "cvx-cluster": 50004,
}  # fmt: skip

# An ASA has older numbers for Kerberos and RADIUS.
ASA_PORTS = CISCO_PORTS | {
    "rsh": 514, "imap4": 143, "kerberos": 750, "lotusnotes": 1352, "citrix-ica": 1494,
    "sqlnet": 1521, "radius": 1645, "radius-acct": 1646, "h323": 1720, "ctiqbe": 2748, "cifs": 3020,
    "aol": 5190, "secureid-udp": 5510, "pcanywhere-data": 5631, "pcanywhere-status": 5632,
}  # fmt: skip
ASA_PROTOCOLS = CISCO_PROTOCOLS | {
    "ip": 0,
    "pptp": 47,
    "ipsec": 50,
    "ah": 51,
    "icmp6": 58,
    "snp": 109,
}

# A type, and a code unless any will do.
CISCO_ICMP: dict[str, tuple[int, int | None]] = {
    "echo-reply": (0, None), "unreachable": (3, None), "net-unreachable": (3, 0),
    "host-unreachable": (3, 1), "protocol-unreachable": (3, 2), "port-unreachable": (3, 3),
    "packet-too-big": (3, 4), "source-route-failed": (3, 5), "network-unknown": (3, 6),
    "host-unknown": (3, 7), "host-isolated": (3, 8), "dod-net-prohibited": (3, 9),
    "dod-host-prohibited": (3, 10), "net-tos-unreachable": (3, 11),
    "host-tos-unreachable": (3, 12), "administratively-prohibited": (3, 13),
    "host-precedence-unreachable": (3, 14), "precedence-unreachable": (3, 15),
    "source-quench": (4, None), "redirect": (5, None), "net-redirect": (5, 0),
    "host-redirect": (5, 1), "net-tos-redirect": (5, 2), "host-tos-redirect": (5, 3),
    "alternate-address": (6, None), "echo": (8, None), "router-advertisement": (9, None),
    "router-solicitation": (10, None), "time-exceeded": (11, None), "ttl-exceeded": (11, 0),
    "reassembly-timeout": (11, 1), "parameter-problem": (12, None),
    "general-parameter-problem": (12, 0), "option-missing": (12, 1),
    "no-room-for-option": (12, 2), "timestamp-request": (13, None), "timestamp-reply": (14, None),
    "information-request": (15, None), "information-reply": (16, None),
    "mask-request": (17, None), "mask-reply": (18, None), "traceroute": (30, None),
    "conversion-error": (31, None), "mobile-redirect": (32, None),
}  # fmt: skip

CISCO_IGMP = {
    "host-query": 0x11, "host-report": 0x12, "dvmrp": 0x13, "pim": 0x14, "trace": 0x15,
    "v2-report": 0x16, "v2-leave": 0x17, "mtrace-response": 0x1E, "mtrace": 0x1F, "v3-report": 0x22,
}  # fmt: skip

CISCO_PRECEDENCE = {
    "routine": 0, "priority": 1, "immediate": 2, "flash": 3, "flash-override": 4, "critical": 5,
    "internet": 6, "network": 7,
}  # fmt: skip

CISCO_TOS = {
    "normal": 0, "min-monetary-cost": 1, "max-reliability": 2, "max-throughput": 4, "min-delay": 8,
}  # fmt: skip

# iptables takes these from /etc/protocols and /etc/services. Protocol 0 stands for all.
LINUX_PROTOCOLS = {
    "all": 0, "ip": 0, "icmp": 1, "igmp": 2, "ggp": 3, "ipencap": 4, "ipv4": 4, "st": 5, "tcp": 6,
    "egp": 8, "igp": 9, "pup": 12, "udp": 17, "hmp": 20, "rdp": 27, "dccp": 33, "ipv6": 41,
    "rsvp": 46, "gre": 47, "esp": 50, "ah": 51, "ipv6-icmp": 58, "icmpv6": 58, "eigrp": 88,
    "ospf": 89, "ospfigp": 89, "ipip": 94, "etherip": 97, "encap": 98, "pim": 103, "ipcomp": 108,
    "vrrp": 112, "l2tp": 115, "isis": 124, "sctp": 132, "mh": 135, "udplite": 136,
    "mpls-in-ip": 137,
}  # fmt: skip
LINUX_PORTS = protocol_names.PORTS

LINUX_ICMP: dict[str, tuple[int, int | None]] = {
    "any": (255, None), "echo-reply": (0, None), "pong": (0, None),
    "destination-unreachable": (3, None), "network-unreachable": (3, 0),
    "host-unreachable": (3, 1), "protocol-unreachable": (3, 2), "port-unreachable": (3, 3),
    "fragmentation-needed": (3, 4), "source-route-failed": (3, 5), "network-unknown": (3, 6),
    "host-unknown": (3, 7), "network-prohibited": (3, 9), "host-prohibited": (3, 10),
    "tos-network-unreachable": (3, 11), "tos-host-unreachable": (3, 12),
    "communication-prohibited": (3, 13), "host-precedence-violation": (3, 14),
    "precedence-cutoff": (3, 15), "source-quench": (4, None), "redirect": (5, None),
    "network-redirect": (5, 0), "host-redirect": (5, 1), "tos-network-redirect": (5, 2),
    "tos-host-redirect": (5, 3), "echo-request": (8, None), "ping": (8, None),
    "router-advertisement": (9, None), "router-solicitation": (10, None),
    "time-exceeded": (11, None), "ttl-exceeded": (11, None), "ttl-zero-during-transit": (11, 0),
    "ttl-zero-during-reassembly": (11, 1), "parameter-problem": (12, None),
    "ip-header-bad": (12, 0), "required-option-missing": (12, 1), "timestamp-request": (13, None),
    "timestamp-reply": (14, None), "address-mask-request": (17, None),
    "address-mask-reply": (18, None),
}  # fmt: skip

LINUX_TOS = {
    "minimize-delay": 0x10, "maximize-throughput": 0x08, "maximize-reliability": 0x04,
    "minimize-cost": 0x02, "normal-service": 0,
}  # fmt: skip
