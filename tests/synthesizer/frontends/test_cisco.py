"""Cisco ACLs: what they do to packets in the real rewriter, and how they are found in a file."""

import random
import re
import time

import pytest
from test_filters import CISCO, XR, chain_of, entries, fates, meaning, parse, refusal

from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.acl.reader import Selection
from support.filter_cases import read_cases
from support.packets import ACK, FIN, ICMP, MF, RST, SYN, TCP, UDP, ipv4
from support.running import corpus


def packet(proto=TCP, src="1.1.1.1", dst="2.2.2.2", sport=5000, dport=80, **more):
    return ipv4(proto, f"{src}:{sport}", f"{dst}:{dport}", **more)


def icmp(kind, code=0, proto=ICMP):
    return {"proto": proto, "sport": kind << 8 | code}


def each(name, *values):
    return [{name: value} for value in values]


GROUPS = """\
object-group network INNER
 description two hosts and a range
 host 3.0.0.1
 host 3.0.0.2
 no host 3.0.0.2
 range 3.0.1.5 3.0.1.9
object-group network OUTER
 group-object INNER
 4.0.0.0 255.255.0.0
object-group service SERVICES
 tcp-udp source gt 1023 eq domain
 tcp 22
 icmp echo
 gre
object-group network ipv4 XR-INNER
 5.0.0.0/8
object-group network ipv4 XR-OUTER
 object-group XR-INNER
object-group port PORTS
 eq www
 range 90 95
ip access-list extended TEST
"""
# An entry, packets that it matches, and near misses.
ENTRIES = [
    ("ip 10.0.0.1 0.255.0.254 any", each("src", "10.9.0.7"), each("src", "10.9.1.7", "10.9.0.6")),
    ("tcp any any eq www 443 bgp", each("dport", 80, 443, 179), [{"dport": 81}, {"proto": UDP}]),
    ("tcp any neq 5 7 any", each("sport", 4, 6, 8), each("sport", 5, 7)),
    ("tcp any lt 10 any gt 79", each("sport", 0, 9), [{"sport": 10}, {"sport": 9, "dport": 79}]),
    ("tcp any any range ftp-data ftp", each("dport", 20, 21), each("dport", 19, 22)),
    ("tcp any any lt 0", [], each("dport", 0, 65535)),
    ("tcp any any established", each("flags", ACK, RST, SYN | ACK), each("flags", SYN, FIN)),
    ("tcp any any syn fin", each("flags", SYN, FIN), each("flags", ACK)),
    ("tcp any any match-all +syn -ack", each("flags", SYN), each("flags", SYN | ACK, 0)),
    ("tcp any any match-any +syn -ack", each("flags", SYN | ACK, 0), each("flags", ACK)),
    ("icmp any any unreachable", [icmp(3), icmp(3, 13)], [icmp(4), icmp(3, proto=UDP)]),
    ("icmp any any packet-too-big", [icmp(3, 4)], [icmp(3, 3)]),
    ("icmp any any 11 1 log-input", [icmp(11, 1)], [icmp(11)]),
    ("igmp any any host-query", [icmp(0x11, proto=2)], [icmp(0x12, proto=2)]),
    ("ospf any any", each("proto", 89), each("proto", 88)),
    ("ip any any dscp af31", each("tos", 26 << 2, 26 << 2 | 3), each("tos", 27 << 2)),
    ("ipv4 any any dscp range cs1 af11", each("tos", 32, 43), each("tos", 31, 44)),
    ("ip any any precedence critical tos min-delay", each("tos", 0xB0, 0xB1), each("tos", 0xA0, 0x90)),
    ("ip any any ttl range 3 9 log cookie", each("ttl", 3, 9), each("ttl", 2, 10)),
    ("ipv4 any any packet-length gt 44", each("payload", b"12345"), each("payload", b"1234")),
    ("ip any any fragments", each("fragment", 1, MF | 4096), each("fragment", 0, MF)),
    ("ip object-group OUTER any", each("src", "3.0.0.1", "3.0.1.9", "4.0.9.9"), each("src", "3.0.0.2", "3.0.1.4")),
    ("object-group SERVICES any any", [{"proto": UDP, "dport": 53}, {"dport": 22}, icmp(8), {"proto": 47}], [{"dport": 53, "sport": 53}, icmp(0)]),
    ("tcp net-group XR-OUTER port-group PORTS any", [{"src": "5.1.1.1", "sport": 95}], [{"src": "5.1.1.1"}, {"sport": 80}]),
]  # fmt: skip


@pytest.mark.parametrize(("entry", "hits", "misses"), ENTRIES, ids=[row[0] for row in ENTRIES])
def test_an_entry_matches_its_packets_and_no_others(entry, hits, misses):
    frames = [packet(**fields) for fields in hits + misses]
    assert fates(parse(f"{GROUPS} permit {entry}"), frames) == [0] * len(hits) + [None] * len(
        misses
    )


def random_entry(rng):
    """Whether it permits, its protocol, source and port if it has them, and `fragments`."""
    proto = rng.choice([None, TCP, TCP, UDP])
    port = rng.choice([None, 80, 81]) if proto else None
    source = rng.choice([None, *(f"1.1.1.{n}" for n in range(3) for _ in range(2))])
    return rng.random() < 0.5, proto, source, port, not port and rng.random() < 0.3


def as_cisco_describes(acl, proto, src, dport, fragment):
    later = fragment & 0x1FFF
    for permits, its_proto, source, port, fragments in acl:
        if its_proto in (None, proto) and source in (None, src):
            on_port = permits if later else port == dport
            if later if fragments else (port is None or on_port):
                return 0 if permits else None
    return None


@pytest.mark.parametrize("seed", range(5))
def test_later_fragments_follow_ciscos_rule(seed):
    rng = random.Random(seed)
    acl = [random_entry(rng) for _ in range(12)]
    text = "\n".join(
        f"{'permit' if permits else 'deny'} {proto or 'ip'} {f'host {source}' if source else 'any'} any"
        f"{f' eq {port}' if port else ''}{' fragments' * fragments}"
        for permits, proto, source, port, fragments in acl
    )
    probes = [
        {"proto": proto, "src": f"1.1.1.{n}", "dport": dport, "fragment": fragment}
        for proto in (TCP, UDP, 47)
        for n in range(4)
        for dport in (80, 81, 82)
        for fragment in (0, MF, MF | 3, 200)
    ]
    expected = [as_cisco_describes(acl, **probe) for probe in probes]
    assert fates(parse(text), [packet(**probe) for probe in probes]) == expected


def test_a_packet_that_ends_with_its_ip_header_does_not_pass_for_a_fragment():
    frames = [packet()[:34], packet(fragment=9)[:34]]
    assert fates(parse("permit tcp any any eq 80"), frames) == [None, 0]


@pytest.mark.parametrize("target", ["openflow13", "ovs", "p4"])
def test_a_line_costs_a_switch_one_entry_although_fragments_have_their_own_rules(target):
    lines = [
        f"{'deny' if n % 3 == 0 else 'permit'} tcp host 10.0.{n >> 8}.{n & 255} any"
        + " eq 80" * (n % 5 > 0)
        for n in range(1200)
    ]
    cases = parse("\n".join([*lines, "permit tcp any any gt 1023"]))
    assert 800 <= entries(cases, target) <= 1.1 * len(lines)


PLAIN = "deny ip host 1.1.1.1 any\npermit tcp any 2.0.0.0 0.0.0.255 eq 80\n"
DENY, PERMIT = PLAIN.splitlines()
ALLOW = "access-list 101 permit ip any any\n"
SPELLINGS = {
    "numbered": f"access-list 101 remark it's #1!\naccess-list 101 {DENY}\naccess-list 101 {PERMIT} ! web",
    "upper case": f"IP ACCESS-LIST EXTENDED 101\n{PLAIN.upper().replace('80', 'WWW')}",
    "abbreviated": f"ip access-l ext 101\n{PLAIN.replace('permit', 'perm')}",
    "out of order": f"ip access-list extended 101\n 20 {PERMIT}\n!\nip access-list extended 101\n 5 {DENY}",
    "edited": f"access-list 101 permit ip any any\nno access-list 101\nip access-list extended 101\n permit gre any any\n {PERMIT}\n permit esp any any\n no 10\n no permit 50 any any\nip access-list resequence 101 100 5\nip access-list extended 101\n 99 {DENY}",
    "shown": f"r1#show ip access-lists\nExtended IP access list 101\n    10 {DENY} log (tag = x) (1 match)\n --More-- \b\b\b\b\b\b\b\b\b        \b\b\b\b\b\b\b\b\b    20 {PERMIT} (42 matches)\nIPv6 access list six\n    permit ipv6 any any sequence 10\nr1#",
    "typed": f"r1#conf t\nEnter configuration commands, one per line.  End with CNTL/Z.\nr1(config)#ip access-list extended 101\nr1(config-ext-nacl)#{DENY}\n*Mar  1 00:01:02.003: %LINK-3-UPDOWN: Interface up\nr1(config-ext-nacl)#{PERMIT}\nr1(config-ext-nacl)#end",
    "banners": f"banner motd ^C\naccess-list 101 permit ip any any\n^C\nbanner exec #one line#\naccess-list 101 {DENY}\nbanner login \x03\nno access-list 101\n\x03\naccess-list 101 {PERMIT}",
    "among others": f"access-list 102 permit ip any any time-range DAY\naccess-list 700 permit 0000.1111.2222\nip access-list extended 101\n{PLAIN}ipv6 access-list 101\npermit ipv6 any any\nmac access-list extended M\n permit any any",
    "xr shown": "RP/0/RSP0/CPU0:r1#show access-lists\nFri Jan  5 10:00:00.000 UTC\nipv4 access-list 101\n 10 deny ipv4 host 1.1.1.1 any (7 hw matches)\n 20 permit ipv4 any any\n 20 permit tcp any 2.0.0.0/24 eq www counter web",
    "nx-os": f"ip access-list 101\n  statistics per-entry\n  remark first\n  permit gre any any\n  {PERMIT}\nresequence ip access-list 101 5 5\nip access-list 101\n  no 10\n  7 {DENY}",
    "eos": f"banner login\nno entry\nEOF\nip access-list 101\n   counters per-entry\n   10 {DENY}\n   20 {PERMIT}\nip prefix-list 101\n   permit 10.0.0.0/8",
    "beside a route map": f"route-map 101 permit 10\nip as-path access-list 101 deny .*\naccess-list 101 {DENY}\naccess-list 101 {PERMIT}\nlogging host 1.1.1.1",
    "xr formal": f"ipv4 access-list 101 20 {PERMIT}\nipv4 access-list 101 10 {DENY}",
}  # fmt: skip


@pytest.mark.parametrize("name", SPELLINGS)
def test_an_acl_means_the_same_however_it_is_written(name):
    assert meaning(parse(SPELLINGS[name], acl="101")) == meaning(parse(PLAIN))


def test_a_standard_acl_reads_the_source_and_is_shown_out_of_order():
    shown = "Standard IP access list 7\n 20 permit 1.1.1.1\n 10 deny   1.0.0.0, wildcard bits 0.255.0.255 (3 matches)\n 30 permit any"
    configured = "access-list 7 deny 1.0.0.0 0.255.0.255\naccess-list 7 permit host 1.1.1.1\naccess-list 7 permit any log"
    assert meaning(parse(shown)) == meaning(parse(configured))
    assert fates(parse(shown), [packet(src="1.5.0.5"), packet(dst="1.5.0.5")]) == [None, 0]


BOUND = """\
interface GigabitEthernet0/1
 description ip access-group 3 in
 ip access-group 1 in
 ip access-group 2 out
interface GigabitEthernet0/1.5
 ip access-group 3 out
interface Loopback0
 ip address 9.9.9.9 255.255.255.255
template T
 ip access-group 1 in
interface TenGigE0/0/0/1
 ipv4 access-group common 1 2 ingress
 ipv4 access-group MISSING egress
access-list 1 deny 1.0.0.1
access-list 2 permit 1.0.0.2
access-list 3 permit 1.0.0.3
"""


@pytest.mark.parametrize(
    ("interface", "direction", "lines"),
    [
        ("GigabitEthernet0/1", "in", [14]),
        ("gi 0/1", "out", [15]),
        ("Gi0/1.5", None, [16]),
        ("Te0/0/0/1", "in", [14, 15]),
    ],
)
def test_an_interface_picks_the_acl_bound_to_it(interface, direction, lines):
    cases = parse(BOUND, interface=interface, direction=direction)
    assert [case.place.line for case in cases] == lines


@pytest.mark.parametrize(
    ("selection", "words"),
    [
        ({}, "set 'acl' to one of 1, 2, 3"),
        ({"acl": "4"}, "no IPv4 ACL '4'; the file has 1, 2, 3"),
        ({"interface": "Gi0/1"}, "has ACLs '1' in and '2' out"),
        ({"interface": "Gi0/1.5", "direction": "in"}, "has no inbound ACL"),
        ({"interface": "Lo0"}, "Loopback0 has no ACL"),
        ({"interface": "Gi0/2"}, "is not in this file"),
        (
            {"interface": "Te0/0/0/1", "direction": "out"},
            "rules:13: there is no IPv4 ACL 'MISSING'",
        ),
    ],
)
def test_an_unclear_selection_says_what_there_is(selection, words):
    assert words in refusal(BOUND, **selection)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (" permit ip any any time-range DAY", "'time-range' cannot be compiled"),
        (" permit ip any any log time-range DAY", "'time-range' cannot be compiled"),
        (" evaluate OUT IN", "is not expected"),
        (" deny tcp any any reflect OUT", "has no replies"),
        (" permit tcp any any reflect OUT timeout 0", "a timeout of 0"),
        (" permit tcp any any state old", "is not a connection"),
        (" permit tcp any any state new established", "put a comma"),
        (" permit tcp any any state new state invalid", "a second state"),
        (" dynamic D permit ip any any", "'dynamic' cannot be compiled"),
        (" deny ip any any option any-options", "IP options"),
        (" permit tcp any any eq 80 fragments", "have no ports"),
        (" permit ip any any eq 80", "its protocol has none"),
        (" permit udp any any established", "'established' is not a known option"),
        (" permit tcp any any eq htp", "'htp' is not a port"),
        (" permit ip 10.0.0.0 any", "'any' is not a wildcard mask"),
        (" permit ip object-group G any", "no network object group 'G'"),
        (" 10 permit gre any any", "10 is taken by line 2"),
        ("dney ip any any", "'dney' does not start an ACL entry"),
        ("% Invalid input\n permit ip any any", "interrupts ACL '101'"),
        ("% Invalid input detected at '^' marker.", "interrupts ACL '101'"),
        ("block tcp any any eq 23", "'block' does not start an ACL entry"),
        ("fragments", "neither an entry nor a setting"),
        (" permit vlan 5 0x000 ip any any", "reads a VLAN tag"),
        (" permit tcp any any log http-method get", "reads the payload"),
        (" deny ip 192.0.2.0 255.255.255.0 any", "looks like a netmask"),
        (" deny ip any 192.0.2.1 255.255.255.255", "looks like a netmask"),
        (" deny tcp 0.0.0.0 0.0.0.0 any eq 23", "every address on PIX"),
        (" deny ip 192.0.2.0/0.0.0.255 any", "looks like a wildcard"),
        (" deny icmp any any echo echo-reply", "a second message type"),
        (" deny ip any any dscp ef dscp cs1", "a second dscp"),
        ("ip acces-list extended 101\n deny ip any any", "seems meant for ACL '101'"),
        ("dscp ef", "the rest of the entry above"),
        ("acess-list 101 deny ip any any", "write 'access-list'"),
        ("banner motd ^C\n permit ip any any", "never ends"),
    ],
)
def test_what_cannot_be_honoured_is_refused_at_its_line(line, words):
    message = refusal(f"ip access-list extended 101\n {DENY}\n{line}")
    assert message.startswith("rules:3: ")
    assert words in message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "access-list OUT extended permit ip 10.0.0.0 255.0.0.0 any",
            "rules:1: this is ASA syntax",
        ),
        ("access-list 101 permit tcp any any eq 80\n80", "rules:2: this looks like the rest"),
        ("nameif ethernet1 inside security100\naccess-list 1 permit any", "rules:1: this is ASA"),
        (f"{ALLOW}access-group 101 in interface inside", "rules:2: this is ASA"),
        (f"acess-list 101 {DENY}\n{ALLOW}", "rules:1: 'acess-list 101 deny"),
        (f"12: access-list 101 {DENY}\n{ALLOW}", "rules:1: '12: access-list 101 deny"),
        (f"access-list101 {DENY}\n{ALLOW}", "rules:1: 'access-list101 deny"),
        (f"access-list 101{DENY}\n{ALLOW}", "rules:1: '101deny' is not a number"),
        (f"{ALLOW}{DENY}", "rules:2: this entry lacks the 'access-list'"),
        (f"hostname a\n{DENY}\n{ALLOW}", "rules:2: this entry is outside ACL '101'"),
        (f"hostname a\n{ALLOW}hostname b\n{ALLOW}", "rules:3: this is a second configuration"),
        (CISCO.replace("100.0 255.255.255.0", "100.7 0.0.0.0"), "rules:5: an object group takes"),
        (CISCO.replace(" host 192.0.2.1", "hots 192.0.2.1"), "rules:4: 'hots' is not"),
        (CISCO.replace(" 198.51", "oops\n 198.51"), "rules:5: 'oops' interrupts object group"),
        ("access-list 5 remark nothing yet", "has no entries"),
        ("permit any\nallow tcp any any", "rules:2: 'allow' does not start"),
        (CISCO.replace("255.255.255.0", "0.0.0.255"), "rules:5: an object group takes a netmask"),
        (XR.replace("eq 80", "object-group WEB"), "rules:2: object group 'WEB' contains itself"),
    ],
)
def test_a_list_that_would_be_misread_is_refused(text, words):
    assert words in refusal(text, format="cisco")


@pytest.mark.parametrize(
    ("header", "members"),
    [
        ("ip access-list A", "10.0.0.5 0.0.0.0\n 10.1.0.0 0.0.255.255"),
        ("ip access-list A", "10 host 10.0.0.5\n 20 10.1.0.0/16\n 30 0.0.0.0/0\n no 30"),
        ("ip access-list extended A", "10.0.0.5 255.255.255.255\n 10.1.0.0 255.255.0.0"),
    ],
)
def test_an_address_group_has_wildcards_on_nx_os_and_netmasks_on_ios(header, members):
    text = f"object-group ip address G\n {members}\n{header}\n permit ip addrgroup G any"
    frames = [packet(src=src) for src in ("10.0.0.5", "10.1.2.3", "10.0.0.6", "10.2.0.0")]
    assert fates(parse(text), frames) == [0, 0, None, None]


def test_groups_that_expand_too_far_are_refused_at_once():
    hosts = "".join(f" host 10.0.{n >> 8}.{n & 255}\n" for n in range(2000))
    wide = f"object-group network G\n{hosts}access-list 101 permit ip object-group G object-group G"
    deep = "".join(f"object-group network G{n}\n group-object G{n + 1}\n" for n in range(2000))
    started = time.process_time()
    assert "rules:2002: by this line, the filter expands to over 250,000" in refusal(wide)
    assert "nest over 16 deep" in refusal(deep + "access-list 101 permit ip object-group G0 any")
    assert time.process_time() - started < 5


def test_every_acl_of_real_routers_compiles():
    compiled = 0
    for path in sorted(corpus("cisco").iterdir()):
        text = path.read_text()
        for name in sorted(set(re.findall(r"(?m)^access-list (\d+)", text))):
            cases = read_cases(path, Selection(acl=name), None)
            written = re.findall(rf"(?m)^access-list {name} (?:permit|deny)", text)
            assert len({case.place.line for case in cases} - {0}) == len(written)
            compile_chain(chain_of(cases), Options("ovs"))
            compiled += 1
    assert compiled
