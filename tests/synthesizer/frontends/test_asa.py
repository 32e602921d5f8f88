"""The lists of an ASA or PIX: what they do to connections, and how they are found in a file."""

import random

import pytest
from test_cisco_state import HOST, SERVER, Firewall
from test_filters import SAVED, mutated

from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.frontends.acl.reader import (
    Selection,
    ipv6_filters,
    parse_filter,
    read_filter,
)
from support.packets import ACK, SYN, icmp, ipv4, reply_to, tcp, udp
from support.running import SLOW

OBJECTS = """\
name 3.0.0.1 mail description the relay
name 3.1.0.0 lab
object network ONE
 host 9.9.9.9
object network ONE
 host 3.0.0.2
object network SPAN
 range 3.0.1.5 3.0.1.9
object network NET
 subnet lab 255.255.0.0
 description a subnet
object service DNS
 service udp source gt 1023 destination eq domain
object-group network INNER
 network-object host mail
 network-object object SPAN
 network-object 2001:db8::/32
 network-object host 3.0.0.3
 no network-object host 3.0.0.3
object-group network OUTER
 group-object INNER
 network-object 4.0.0.0 255.255.0.0
object-group service WEB tcp
 port-object eq www
 port-object range 90 95
object-group service MIXED
 service-object tcp-udp destination eq 88
 service-object tcp eq ssh
 service-object object DNS
 service-object icmp echo
 service-object gre
object-group protocol BOTH
 protocol-object tcp
 protocol-object udp
object-group icmp-type PING
 icmp-object echo
object network NET
 nat (inside,outside) dynamic interface
"""
DEVICE = f"""\
: Saved
ASA Version 9.8(4)
hostname fw
banner motd Keep out
interface GigabitEthernet0/0
 nameif outside
 security-level 0
 ip address 192.0.2.1 255.255.255.0
interface GigabitEthernet0/1
 nameif inside
 security-level 100
 ip address 10.0.0.1 255.255.255.0
{OBJECTS}\
access-list IN remark the servers
access-list IN extended deny ip object-group OUTER any4 log warnings interval 60
access-list IN extended permit tcp any object NET object-group WEB
access-list IN extended permit object-group MIXED any host mail
pager lines 24
access-group IN in interface outside
"""
SHOWN = """\
fw# show access-list
access-list cached ACL log flows: total 0, denied 0 (deny-flow-max 4096)
            alert-interval 300
access-list A; 4 elements; name hash: 0x1f2e3d4c
access-list A line 1 remark web
access-list A line 2 extended deny ip object-group BAD any4 (hitcnt=3) 0x0a0b0c0d
  access-list A line 2 extended deny ip host 1.1.1.1 any4 (hitcnt=3) 0x1a0b0c0d
<--- More --->
  access-list A line 2 extended deny ip host 2001:db8::1 any4 (hitcnt=0) 0x2a0b0c0d
access-list A line 3 extended permit ip any any inactive (hitcnt=0) (inactive) 0x3a0b0c0d
access-list A line 4 extended permit tcp any4 2.0.0.0 255.255.255.0 eq www (hitcnt=9) 0x4a0b0c0d
fw#
"""


def read(text, **selection):
    return parse_filter(text, Place("rules"), Selection(**selection))


def meaning(rules):
    return [rule[:2] for rule in rules.rules()]


def refusal(text, **selection):
    with pytest.raises(ChainfoldError) as caught:
        read(text, **selection)
    return str(caught.value)


def first(proto=6, src="1.1.1.1", dst="2.2.2.2", sport=5000, dport=80, kind=8):
    if proto == 1:
        return icmp(src, dst, kind)
    return ipv4(proto, f"{src}:{sport}", f"{dst}:{dport}", flags=SYN)


def each(name, *values):
    return [{name: value} for value in values]


# An entry, packets that it matches, and near misses.
ENTRIES = [
    ("extended permit ip 10.1.0.0 255.255.0.0 0.0.0.0 0.0.0.0", each("src", "10.1.2.3"), each("src", "10.2.0.0", "9.9.0.0")),
    ("extended permit ip any6 any", [], [{}]),
    ("extended permit ip any any inactive", [], [{}]),
    ("extended permit ip object ONE any4", each("src", "3.0.0.2"), each("src", "9.9.9.9")),
    ("extended permit ip any object-group OUTER", each("dst", "3.0.0.1", "3.0.1.9", "4.0.9.9"), each("dst", "3.0.0.3", "3.0.1.4")),
    ("extended permit tcp any object-group WEB object NET", [{"sport": 95, "dst": "3.1.2.3"}], [{"dst": "3.1.2.3"}, {"sport": 95}]),
    ("extended permit object-group BOTH any neq 7 any lt 81 log disable", each("proto", 6, 17), [{"sport": 7}, {"dport": 81}, {"proto": 47}]),
    ("extended permit object-group MIXED any any", [{"proto": 17, "dport": 53}, {"dport": 88}, {"dport": 22}, {"proto": 1}, {"proto": 47}], [{"proto": 17, "dport": 53, "sport": 53}, {"proto": 17, "dport": 22}, {"proto": 1, "kind": 13}]),
    ("extended permit icmp any any object-group PING", [{"proto": 1}], [{"proto": 1, "kind": 13}]),
    ("extended permit icmp any any timestamp-request 0", [{"proto": 1, "kind": 13}], [{"proto": 1}]),
    ("extended permit udp any any eq radius", [{"proto": 17, "dport": 1645}], [{"proto": 17, "dport": 1812}]),
    ("extended permit tcp any interface outside", each("dst", "192.0.2.1"), each("dst", "192.0.2.2")),
    ("permit ipsec host mail any", [{"proto": 50, "src": "3.0.0.1"}], [{"proto": 50}]),
    ("standard permit 2.2.0.0 255.255.0.0", [{}], [{"src": "2.2.2.2", "dst": "1.1.1.1"}]),
]  # fmt: skip


@pytest.mark.parametrize(("entry", "hits", "misses"), ENTRIES, ids=[row[0] for row in ENTRIES])
def test_an_entry_matches_its_packets_and_no_others(entry, hits, misses, tmp_path):
    fw = Firewall(tmp_path, f"{DEVICE}access-list T {entry}", outbound={"acl": "T"})
    assert not any(fw.passes_out(first(**fields)) for fields in misses)
    assert all(fw.passes_out(first(**fields)) for fields in hits)


def both_ways(tmp_path, more=""):
    inside = {"interface": "Gi0/1", "direction": "in"}
    return Firewall(tmp_path, DEVICE + more, outbound=inside, inbound={"interface": "outside"})


def test_replies_pass_for_tcp_and_udp_but_not_for_other_protocols(tmp_path):
    fw = both_ways(tmp_path)
    assert not fw.passes_out(tcp(HOST, "198.51.100.7:22", flags=ACK))
    assert not fw.passes_out(tcp(HOST, "198.51.100.7:22", flags=SYN | ACK))
    assert not fw.passes_in(udp(SERVER, HOST))
    for frame in (
        udp(HOST, SERVER),
        tcp(HOST, SERVER, flags=SYN, payload=b""),
        ipv4(50, HOST, SERVER),
    ):
        assert fw.passes_out(frame)
        assert fw.passes_in(reply_to(frame, flags=SYN | ACK)) == (frame[23] != 50)


@pytest.mark.parametrize(
    ("inspected", "applied", "passes"),
    [
        ("ftp", "global", [False, False]),
        ("icmp", "global", [True, False]),
        ("icmp\n  inspect icmp error", "interface outside", [True, True]),
        ("icmp\n  no inspect icmp", "global", [False, False]),
        ("icmp", "interface dmz", [False, False]),
    ],
)
def test_icmp_has_connections_only_if_it_is_inspected(inspected, applied, passes, tmp_path):
    policy = f"policy-map P\n class inspection_default\n  inspect {inspected}\n"
    fw = both_ways(tmp_path, f"{policy}service-policy P {applied}")
    ping = icmp("10.0.0.5", "198.51.100.7")
    assert fw.passes_out(ping)
    error = icmp("192.0.2.9", "10.0.0.5", kind=11, payload=ping[14:42])
    assert [fw.passes_in(icmp("198.51.100.7", "10.0.0.5", kind=0)), fw.passes_in(error)] == passes


def test_an_inspection_that_is_not_carried_out_is_a_warning():
    policy = "policy-map P\n class inspection_default\n  inspect icmp\n  inspect ftp strict\n"
    [(place, text)] = read(f"{DEVICE}{policy}service-policy P global").warnings
    assert place.line == DEVICE.count("\n") + 4
    assert "inspection of ftp is not" in text


def test_the_global_list_follows_the_interfaces_and_replaces_security_levels(tmp_path):
    fw = both_ways(tmp_path, "access-list G extended permit udp any any\naccess-group G global")
    assert fw.passes_in(first(17))
    assert not fw.passes_in(first(17, src="4.0.0.1"))
    assert fw.passes_out(first(17))
    assert not fw.passes_out(first(6))


def test_a_low_interface_with_no_list_admits_only_replies(tmp_path):
    fw = both_ways(tmp_path, "no access-group IN in interface outside")
    assert not fw.passes_in(first(dst="3.1.0.1"))
    assert fw.passes_out(udp(HOST, SERVER))
    assert fw.passes_in(udp(SERVER, HOST))


A = "access-list A extended"
DENY, PERMIT = "deny ip host 1.1.1.1 any", "permit tcp any 2.0.0.0 255.255.255.0 eq 80"
PLAIN = f"{A} {DENY}\n{A} {PERMIT}\n"
SPELLINGS = {
    "shown": SHOWN,
    "configured and then shown": f"{A} permit gre any any\n{SHOWN}",
    "pix": f"PIX Version 6.3(5)\nnameif ethernet0 outside security0\naccess-list 101 {DENY}\naccess-list 101 {PERMIT}",
    "upper case": PLAIN.upper(),
    "inserted": f"access-list A remark x\n{A} {PERMIT}\naccess-list A line 2 extended {DENY}",
    "cleared": f"{A} permit ip any any\nclear configure access-list A\n{PLAIN}",
    "removed": f"{A} permit udp host 5.5.5.5 any eq 53 log\n{PLAIN}no {A} permit udp 5.5.5.5 255.255.255.255 any eq domain",
    "made inactive": f"{A} permit ip any any\n{PLAIN}{A} permit ip any any inactive",
    "made active": f"{A} {DENY} inactive\n{A} {PERMIT}\n{A} {DENY}",
    "typed": f"fw/pri/act(config)# object network H\nfw(config-network-object)# host 1.1.1.1\nfw(config-network-object)# {A} deny ip object H any\nfw(config)# {A} {PERMIT}\nfw(config)# end",
    "among others": f"access-list E ethertype permit bpdu\n{PLAIN}time-range T\n periodic daily 1:00 to 2:00\nicmp permit any outside\nbanner login {A} deny ip any any",
}  # fmt: skip


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_list_means_the_same_however_it_is_written(name):
    assert meaning(read(SPELLINGS[name])) == meaning(read(PLAIN))


@pytest.mark.parametrize("how", SAVED)
def test_a_file_means_the_same_however_it_was_saved(how, tmp_path):
    for text in DEVICE, SHOWN:
        (tmp_path / "rules").write_bytes(SAVED[how](text))
        assert meaning(read_filter(tmp_path / "rules", Selection(), None)) == meaning(read(text))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{A} permit ip 10.0.0.0 0.0.0.255 any", "looks like a wildcard"),
        (f"{A} permit ip host nobody any", "or a name that this file gives one"),
        (f"{A} permit ip any any eq 80", "its protocol has none"),
        (f"{A} permit tcp any any eq 80 443", "'443' is not expected"),
        (f"{A} permit ip user LOCAL\\ann any any", "who has logged in"),
        (f"{A} permit ip any any time-range T", "under 'time_ranges'"),
        (f"{A} permit ip object-group G any", "no object-group 'G'"),
        (f"{A} permit ip any interface dmz", "no fixed address"),
        (f"no {A} permit gre any any", "no line above"),
        ("eq 80", "the rest of the entry above"),
        ("ps", "the rest of the entry above"),
        ("ERROR: % Invalid Hostname", "refused the entry above"),
        ("acess-list A extended deny ip any any", "seems meant for ACL 'A'"),
        ("access-list A advanced permit ip any any", "Snort"),
    ],
)
def test_what_cannot_be_honoured_is_refused_at_its_line(line, words):
    message = refusal(f"{A} {DENY}\n{line}")
    assert message.startswith("rules:2: ")
    assert words in message


USES_G = f"\n{A} permit ip object-group G any"
INSIDE = {"interface": "inside", "direction": "in"}


@pytest.mark.parametrize(
    ("text", "selection", "words"),
    [
        (f"{PLAIN}ip access-list extended B", {}, "set 'format' to asa or cisco"),
        ("access-list 101 permit ip 10.0.0.0 255.0.0.0 any", {}, "set 'format' to asa"),
        (f"{A} permit ip any any\ntime-range T\npager lines 24", {}, "under 'time_ranges'"),
        (SHOWN.replace("4 elements", "5 elements"), {}, "5 elements, but only 4"),
        (f"object network F\n fqdn example.com\n{A} deny ip object F any", {}, "rules:2: a host's name"),
        (f"object-group network G{USES_G}", {}, "rules:1: object-group 'G' is empty"),
        (f"object-group network G\n group-object G{USES_G}", {}, "contains itself"),
        (f"object-group protocol G\n protocol-object tcp{USES_G}", {}, "of the kind 'protocol'"),
        (f"object-group network G\nnetwrk-object host 1.1.1.1{USES_G}", {}, "rules:2: 'netwrk-object'"),
        (f"object-group network G\noops\nnetwork-object host 1.1.1.1{USES_G}", {}, "rules:3: another command"),
        ("".join(f"object-group network G{'x' * n}\n group-object Gx{'x' * n}\n" for n in range(20)) + USES_G, {}, "nest over 16"),
        (f"hostname a\n{PLAIN}hostname b", {}, "a second configuration"),
        (DEVICE, {"interface": "dmz"}, "name one of outside, inside"),
        (DEVICE, {"interface": "outside", "direction": "out"}, "has no outbound ACL"),
        (f"{DEVICE}interface Gi0/2\n nameif peer\n security-level 100", INSIDE, "depends on where it leaves"),
        (f"{DEVICE}ip verify reverse-path interface inside", INSIDE, "checks source addresses"),
        (f"{DEVICE}acess-group IN in interface inside", INSIDE, "not clear what"),
        (f"{DEVICE}access-group GONE in interface inside", INSIDE, "there is no ACL 'GONE'"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)  # fmt: skip
def test_a_file_that_would_be_misread_is_refused(text, selection, words):
    assert words in refusal(text, **selection)


def test_all_of_a_files_problems_are_reported_in_one_run():
    text = (
        f"object-group network G\n network-object 1.2.3\n network-object host x{USES_G}\n{A} allow"
    )
    assert [line.split(":")[1] for line in refusal(text).splitlines()] == ["2", "3", "5"]


def test_groups_that_expand_too_far_are_refused():
    hosts = "".join(f"\n network-object host 10.0.{n >> 8}.{n & 255}" for n in range(600))
    text = f"object-group network G{hosts}\n{A} permit ip object-group G object-group G"
    assert "rules:602: by this line, the filter expands to over 250,000" in refusal(text)


def test_an_asa_that_carries_ipv6_filters_it():
    assert ipv6_filters(PLAIN, Place("rules"), Selection()) == (None, None)
    text = f"{PLAIN}{A} permit ip any6 any6"
    assert ipv6_filters(text, Place("rules"), Selection()) == (Place("rules", 3),) * 2


@pytest.mark.parametrize("rounds", [60, pytest.param(1000, marks=SLOW)])
def test_damaged_files_are_read_or_refused_with_a_place(rounds):
    rng, refused = random.Random(rounds), []
    samples = [
        (DEVICE, {"interface": "outside"}),
        (SHOWN, {}),
        ("\n".join(SPELLINGS.values()), {"acl": "A"}),
    ]
    for text, selection in samples * rounds:
        try:
            read(mutated(rng, text), **selection)
        except ChainfoldError as error:
            refused.append(error)
    assert rounds / 5 < len(refused) < 3 * rounds
    assert all(error.place and error.remedy for error in refused)
