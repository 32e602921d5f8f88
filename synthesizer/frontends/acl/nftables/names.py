"""nft's names for numbers, and for the fields of headers."""

from chainfold.synthesizer.frontends.acl import names

PROTOCOLS = {name: number for name, number in names.LINUX_PROTOCOLS.items() if name != "all"} | {
    "comp": 108, "ipv6-route": 43, "ipv6-frag": 44, "mobility-header": 135,
}  # fmt: skip
PORTS = names.LINUX_PORTS
DSCP = {**names.DSCP, "df": 0, "lephb": 1, "va": 44}
ECN = {"not-ect": 0, "ect1": 1, "ect0": 2, "ce": 3}
TCP_FLAGS = {"fin": 1, "syn": 2, "rst": 4, "psh": 8, "ack": 16, "urg": 32, "ecn": 64, "cwr": 128}
ICMP_TYPES = {
    "echo-reply": 0, "destination-unreachable": 3, "source-quench": 4, "redirect": 5,
    "echo-request": 8, "router-advertisement": 9, "router-solicitation": 10, "time-exceeded": 11,
    "parameter-problem": 12, "timestamp-request": 13, "timestamp-reply": 14, "info-request": 15,
    "info-reply": 16, "address-mask-request": 17, "address-mask-reply": 18,
}  # fmt: skip
ICMP_CODES = {
    "net-unreachable": 0, "host-unreachable": 1, "prot-unreachable": 2, "port-unreachable": 3,
    "frag-needed": 4, "net-prohibited": 9, "host-prohibited": 10, "admin-prohibited": 13,
}  # fmt: skip
# The codes that IPv4 and IPv6 share, in the order of their numbers, each with its code for IPv4.
ICMPX_CODES = {"no-route": 0, "port-unreachable": 3, "host-unreachable": 1, "admin-prohibited": 13}
IGMP_TYPES = {
    "membership-query": 0x11, "membership-report-v1": 0x12, "membership-report-v2": 0x16,
    "leave-group": 0x17, "membership-report-v3": 0x22,
}  # fmt: skip
ETHER_TYPES = {
    "ip": 0x0800,
    "arp": 0x0806,
    "ip6": 0x86DD,
    "vlan": 0x8100,
    "8021q": 0x8100,
    "8021ad": 0x88A8,
}
FAMILIES = {"ipv4": 2, "ipv6": 10}
STATES = {"invalid": 1, "established": 2, "related": 4, "new": 8, "untracked": 64}
STATUSES = {
    "expected": 1, "seen-reply": 2, "assured": 4, "confirmed": 8, "snat": 16, "dnat": 32, "dying": 512,
}  # fmt: skip
PACKET_TYPES = {"host": 0, "unicast": 0, "broadcast": 1, "multicast": 2, "other": 3}
ADDRESS_TYPES = {
    "unspec": 0, "unicast": 1, "local": 2, "broadcast": 3, "anycast": 4, "multicast": 5,
    "blackhole": 6, "unreachable": 7, "prohibit": 8,
}  # fmt: skip

# Each header's fields: the first bit, the number of bits, and the names of values.
_NONE: dict[str, int] = {}
_PORTS = {"sport": (0, 16, PORTS), "dport": (16, 16, PORTS)}
HEADERS: dict[str, dict[str, tuple[int, int, dict[str, int]]]] = {
    "ether": {"daddr": (0, 48, _NONE), "saddr": (48, 48, _NONE)},
    "ip": {
        "version": (0, 4, _NONE), "hdrlength": (4, 4, _NONE), "dscp": (8, 6, DSCP),
        "ecn": (14, 2, ECN), "length": (16, 16, _NONE), "id": (32, 16, _NONE),
        "frag-off": (48, 16, _NONE), "ttl": (64, 8, _NONE), "protocol": (72, 8, PROTOCOLS),
        "saddr": (96, 32, _NONE), "daddr": (128, 32, _NONE),
    },
    "tcp": {
        **_PORTS, "sequence": (32, 32, _NONE), "ackseq": (64, 32, _NONE), "doff": (96, 4, _NONE),
        "flags": (104, 8, TCP_FLAGS), "window": (112, 16, _NONE), "urgptr": (144, 16, _NONE),
    },
    "udp": {**_PORTS, "length": (32, 16, _NONE)},
    **dict.fromkeys(("th", "udplite", "sctp", "dccp"), _PORTS),
    "icmp": {"type": (0, 8, ICMP_TYPES), "code": (8, 8, ICMP_CODES)},
    "igmp": {"type": (0, 8, IGMP_TYPES)},
    "esp": {"spi": (0, 32, _NONE)},
    "ah": {"spi": (32, 32, _NONE)},
    "comp": {},
}  # fmt: skip
IPV6_HEADERS = ("ip6", "icmpv6", "exthdr", "frag", "hbh", "dst", "mh", "srh", "rt0", "rt2")
# Keys of `meta` that may be written without that word.
BARE_META = (
    "mark", "iif", "iifname", "iiftype", "oif", "oifname", "oiftype", "skuid", "skgid", "nftrace",
    "rtclassid", "ibrname", "obrname", "pkttype", "cpu", "iifgroup", "oifgroup", "cgroup", "time",
    "day", "hour",
)  # fmt: skip
