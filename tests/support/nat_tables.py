"""iptables files that have a nat table, and chains that use them."""

OWN = "203.0.113.1"
REPLIES = "-A FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT"
GOING_OUT = "-A FORWARD -i lan0 -j ACCEPT"
MASQUERADE = "-A POSTROUTING -o wan0 -j MASQUERADE"
WEB = f"-A PREROUTING -i wan0 -d {OWN} -p tcp --dport 80 -j DNAT --to-destination 10.0.0.5:8080"


def dump(nat, forward=(), policy="DROP", raw=()):
    def table(name, policies, rules):
        own = {word for rule in rules for word in rule.split() if word.startswith("own_")}
        chains = [f":{chain} {verdict} [0:0]" for chain, verdict in policies.items()]
        return [
            f"*{name}",
            *chains,
            *(f":{chain} - [0:0]" for chain in sorted(own)),
            *rules,
            "COMMIT",
        ]

    lines = table("raw", {"PREROUTING": "ACCEPT"}, raw)
    lines += table("nat", {"PREROUTING": "ACCEPT", "POSTROUTING": "ACCEPT"}, nat)
    lines += table("filter", {"INPUT": "DROP", "FORWARD": policy}, forward)
    return "\n".join(lines) + "\n"


def write_chain(folder, rules, keys=f"address: {OWN}", more="", ways=("outbound", "inbound")):
    interfaces = {"outbound": ("lan0", "wan0"), "inbound": ("wan0", "lan0")}
    filters = [
        f"{way}: {{file: rules, in_interface: {interfaces[way][0]}, out_interface: {interfaces[way][1]}}}"
        for way in ways
    ]
    (folder / "rules").write_text(rules)
    settings = ", ".join([*filters, keys] if keys else filters)
    (folder / "chain.yaml").write_text(f"functions:\n  fw: {{firewall: {{{settings}}}}}\n{more}")
    return folder / "chain.yaml"


FORWARDS = [
    WEB,
    "-A PREROUTING -i wan0 -j own_forwards",
    "-A own_forwards -s 198.51.100.64/26 -j RETURN",
    f"-A own_forwards -d {OWN} -p udp --dport 53 -j DNAT --to-destination 10.0.0.6",
    f"-A own_forwards -d {OWN} -p tcp --dport 22:25 -j DNAT --to-destination 10.0.0.7:22-25",
    "-A own_forwards -d 203.0.113.9 -j DNAT --to-destination 10.0.0.9",
]
SOURCES = [
    "-A POSTROUTING -d 198.51.100.128/25 -j ACCEPT",
    "-A POSTROUTING -o wan0 -s 10.0.0.9 -j SNAT --to-source 203.0.113.9",
    "-A POSTROUTING -o wan0 -s 10.0.0.0/29 -p udp -j SNAT --to-source 203.0.113.8:20-60000",
    MASQUERADE,
]
FILES = {
    "stateless": dump([*FORWARDS, *SOURCES], policy="ACCEPT"),
    "home": dump([WEB, MASQUERADE], [REPLIES, GOING_OUT, "-A FORWARD -d 10.0.0.5 -p tcp --dport 8080 -j ACCEPT"]),
    "by state": dump(
        [*FORWARDS, *SOURCES],
        [
            REPLIES,
            "-A FORWARD -m conntrack --ctstate INVALID -j DROP",
            "-A FORWARD -s 198.51.100.32/27 -j DROP",
            "-A FORWARD -p tcp --dport 23 -j REJECT --reject-with tcp-reset",
            "-A FORWARD -m conntrack --ctstate DNAT -j ACCEPT",
            "-A FORWARD -i wan0 -d 10.0.0.0/30 -j ACCEPT",
            GOING_OUT,
        ],
        raw=["-A PREROUTING -i wan0 -d 10.0.0.2 -j DROP"],
    ),
    "both ends": dump(
        [
            *FORWARDS,
            "-A PREROUTING -i lan0 -p udp --dport 53 -j DNAT --to-destination 192.0.2.53:5353",
            "-A PREROUTING -i lan0 -p tcp --dport 25 -j REDIRECT --to-ports 2525",
            "-A POSTROUTING -o lan0 -m conntrack --ctstate DNAT -j SNAT --to-source 172.16.0.1",
            *SOURCES,
        ],
        ["-A FORWARD -m conntrack --ctstate INVALID -j DROP"],
        policy="ACCEPT",
    ),
    "netmap": dump(
        [
            "-A PREROUTING -i wan0 -d 203.0.113.8/30 -j NETMAP --to 10.0.0.4/30",
            "-A POSTROUTING -o wan0 -s 10.0.0.4/30 -j NETMAP --to 203.0.113.8/30",
        ],
        [REPLIES, f"-A FORWARD ! -d {OWN} -m conntrack --ctstate NEW -j ACCEPT"],
    ),
}  # fmt: skip


_MORE_NAT = [
    "-A PREROUTING -i wan0 -p udp --dport 22:23 -j DNAT --to-destination 10.0.0.3:53",
    "-A PREROUTING -i wan0 -s 198.51.100.0/25 -p tcp --syn -j DNAT --to-destination 10.0.0.4",
    "-A PREROUTING -i wan0 -p tcp --dport 53 -j REDIRECT",
    "-A PREROUTING -i lan0 -p udp --dport 80 -j DNAT --to-destination 192.0.2.53",
    "-A PREROUTING -i lan0 -p tcp --dport 25 -j DNAT --to-destination 192.0.2.25:2525",
    "-A PREROUTING -p udp --sport 1:1023 -j ACCEPT",
    "-A POSTROUTING -o lan0 -d 10.0.0.4/30 -j SNAT --to-source 172.16.0.1",
    "-A POSTROUTING -o wan0 -p icmp -j SNAT --to-source 203.0.113.8",
    "-A POSTROUTING -o wan0 -m conntrack --ctstate DNAT -j RETURN",
    "-A POSTROUTING -p tcp -m multiport --dports 22,23 -j ACCEPT",
]
_FILTERS = [
    GOING_OUT,
    "-A FORWARD -m conntrack --ctstate DNAT -j ACCEPT",
    "-A FORWARD -i wan0 -m conntrack ! --ctstate DNAT -p udp -j DROP",
    "-A FORWARD -p tcp ! --syn -m conntrack --ctstate NEW -j DROP",
    "-A FORWARD -s 198.51.100.0/26 -j DROP",
    "-A FORWARD -d 10.0.0.4/30 -j ACCEPT",
    "-A FORWARD -p tcp --dport 22:23 -j REJECT --reject-with tcp-reset",
    "-A FORWARD -p udp --dport 53 -j ACCEPT",
    "-A FORWARD -p icmp -j ACCEPT",
]
_RAW = [
    "-A PREROUTING -i wan0 -d 10.0.0.0/30 -j DROP",
    "-A PREROUTING -i wan0 -p tcp --dport 8080 -j DROP",
    "-A PREROUTING -s 198.51.100.192/27 -j NOTRACK",
]


def random_file(rng):
    """Its filter drops what chainfold would not forward: packets for the host, and INVALID ones."""

    def some(rules):
        return rng.sample(rules, rng.randrange(len(rules) + 1))

    own = f"-A FORWARD -d {OWN},203.0.113.8/31,172.16.0.1 -j DROP"
    invalid = "-A FORWARD -m conntrack --ctstate INVALID -j DROP"
    nat = some([*FORWARDS, *SOURCES, *_MORE_NAT])
    return dump(
        nat, [own, invalid, REPLIES, *some(_FILTERS)], rng.choice(["ACCEPT", "DROP"]), some(_RAW)
    )


def keeping_ports(options, own):
    return own if own in options else options[0]
