"""Junos firewall filters. The expected verdicts are those that Juniper's manuals describe."""

import random
from ipaddress import IPv4Address, IPv4Network

import pytest
from test_filters import SAVED, chain_of, entries, fates, meaning, mutated, parse, refusal

from chainfold.cli.main import main
from chainfold.common.errors import ChainfoldError, Place
from chainfold.common.files import read_text
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.acl.junos import tokens
from chainfold.synthesizer.frontends.acl.masks import masks_of
from chainfold.synthesizer.frontends.acl.reader import Selection, ipv6_filters
from chainfold.synthesizer.model.filter_steps import RateLimit, Reject
from support.packets import ACK, FIN, ICMP, MF, RST, SYN, ipv4, tcp, udp
from support.verdicts import read, verdict

BRACES = """\
## Last commit: by nobody
interfaces {
    ge-0/0/1 {
        description "to the core; {not} a block";
        unit 0 {
            family inet {
                filter {
                    input-list [ MARTIANS EDGE ];
                }
                address 192.0.2.1/30;
            }
        }
    }
}
policy-options {
    prefix-list OFFICE {
        10.0.0.0/8;
        2001:db8::/32;
    }
}
firewall {
    family inet {
        filter MARTIANS {
            term loopback {
                from {
                    source-address {
                        127.0.0.0/8;
                    }
                }
                then discard;
            }
        }
        filter EDGE {
            /* The lab is
               not part of the office. */
            term web {
                from {
                    source-address {
                        10.9.0.0/16 except;
                    }
                    source-prefix-list {
                        OFFICE;
                    }
                    protocol tcp;
                    destination-port [ http 443 8000-8080 ];
                }
                then {
                    count web;
                    accept;
                }
            }
            inactive: term all {
                then accept;
            }
            term replies {
                from {
                    protocol tcp;
                    tcp-flags "ack & !syn";
                }
            }
        }
    }
}
"""
COMMANDS = """\
set interfaces ge-0/0/1 unit 0 family inet filter input-list MARTIANS
set interfaces ge-0/0/1 unit 0 family inet filter input-list EDGE
set policy-options prefix-list OFFICE 10.0.0.0/8
set firewall family inet filter MARTIANS term loopback from source-address 127.0.0.0/8
set firewall family inet filter MARTIANS term loopback then discard
set firewall family inet filter EDGE term web from source-address 10.9.0.0/16 except
set firewall family inet filter EDGE term web from source-prefix-list OFFICE
set firewall family inet filter EDGE term web from protocol tcp destination-port [ http 443 ]
set firewall family inet filter EDGE term web from destination-port 8000-8080
set firewall family inet filter EDGE term web then count web accept
set firewall family inet filter EDGE term all then accept
deactivate firewall family inet filter EDGE term all
set firewall family inet filter EDGE term replies from protocol tcp
set firewall family inet filter EDGE term replies from tcp-flags "ack & !syn"
"""
SAMPLES = {"braces": BRACES, "commands": COMMANDS}
PORT = {"interface": "ge-0/0/1.0"}
WEB, SSH = tcp("10.0.0.1:5", "192.0.2.9:80"), tcp("10.0.0.1:5", "192.0.2.9:22")


def term(conditions, then="accept", rest=""):
    return f"firewall {{ filter F {{ term t {{ from {{ {conditions} }} then {{ {then}; }} }} {rest} }} }}"


def commands(*lines):
    return "edit firewall filter F\n" + "\n".join(lines)


def verdicts(text, *frames, **selection):
    rules = read(text, **selection)
    return [verdict(rules, frame) for frame in frames]


def test_both_forms_give_the_same_verdicts_in_the_rewriter():
    cases = {
        tcp("10.0.0.1:5", "192.0.2.9:8080", flags=SYN): 0,
        tcp("10.0.0.1:5", "192.0.2.9:8081", flags=SYN): None,
        tcp("10.9.0.1:5", "192.0.2.9:80", flags=SYN): None,
        tcp("10.9.0.1:5", "192.0.2.9:80", flags=ACK): 0,
        tcp("127.0.0.1:5", "192.0.2.9:80", flags=ACK): None,
        udp("10.0.0.1:5", "192.0.2.9:80"): None,
        tcp("10.0.0.1:5", "192.0.2.9:80", fragment=9): None,
    }
    assert meaning(parse(BRACES, **PORT)) == meaning(parse(COMMANDS, **PORT))
    assert fates(parse(BRACES, **PORT), list(cases)) == list(cases.values())


def at(port, **more):
    return tcp("10.0.0.1:5", f"192.0.2.9:{port}", **more)


def icmp(kind, code):
    return ipv4(ICMP, f"10.0.0.1:{kind << 8 | code}", "192.0.2.9")


CONDITIONS = [
    ("port ftp-data-ssh;", [at(20), at(22), tcp("1.1.1.1:21", "2.2.2.2:9")], [at(23)]),
    ("destination-port-except [ 22 80-90 ];", [at(21), at(91)], [at(22), at(85), at(1, fragment=3)]),
    ("destination-port 53;", [udp("1.1.1.1:1", "2.2.2.2:53"), ipv4(132, "1.1.1.1:1", "2.2.2.2:53")], [at(5)]),
    ("protocol-except [ tcp icmp ];", [udp("1.1.1.1:1", "2.2.2.2:2")], [WEB]),
    ("tcp-established;", [at(1, flags=ACK), at(1, flags=RST)], [at(1, flags=SYN)]),
    ("tcp-initial;", [at(1, flags=SYN)], [at(1, flags=SYN | ACK), at(1, flags=FIN)]),
    ('tcp-flags "fin | syn & !(ack, 0x04)";', [at(1, flags=FIN | ACK), at(1, flags=SYN)], [at(1, flags=SYN | RST)]),
    ("icmp-type unreachable; icmp-code 3-4;", [icmp(3, 3), icmp(3, 4)], [icmp(3, 5), icmp(4, 3)]),
    ("icmp-type 3-5; icmp-code-except 0;", [icmp(3, 1), icmp(5, 255)], [icmp(4, 0), icmp(6, 1)]),
    ("is-fragment;", [at(1, fragment=1), at(1, fragment=MF | 5)], [at(1), at(1, fragment=MF)]),
    ("first-fragment;", [at(1, fragment=MF)], [at(1), at(1, fragment=MF | 1)]),
    ("fragment-offset 1-5;", [at(1, fragment=5), at(1, fragment=MF | 1)], [at(1), at(1, fragment=6)]),
    ("fragment-offset-except 1-5;", [at(1, fragment=MF), at(1, fragment=6)], [at(1, fragment=2)]),
    ("fragment-flags more-fragments;", [at(1, fragment=MF | 1)], [at(1, fragment=1)]),
    ('fragment-flags "dont-fragment";', [at(1, fragment=0x4000)], [at(1, fragment=MF)]),
    ("dscp [ ef b000001 ];", [at(1, tos=46 << 2), at(1, tos=5)], [at(1, tos=0)]),
    ("precedence flash;", [at(1, tos=0x60), at(1, tos=0x7F)], [at(1, tos=0x80)]),
    ("ttl 2 - 4;", [at(1, ttl=4)], [at(1, ttl=5)]),
    ("packet-length 100-200;", [at(1, payload=bytes(60))], [at(1, payload=bytes(59))]),
    ("ip-options any;", [at(1, options=b"\1\1\1\1")], [at(1)]),
    ("address { 192.0.2/24; }", [WEB, tcp("192.0.2.1:1", "1.1.1.1:1")], [tcp("1.1.1.1:1", "2.2.2.2:1")]),
    ("source-address 10.0.0.1/255.0.0.255;", [tcp("10.7.7.1:1", "1.1.1.1:1")], [tcp("10.0.0.2:1", "1.1.1.1:1")]),
    ("source-address { 10/8; 10.0.0.1/255.0.0.255 except; }", [tcp("10.7.7.3:1", "1.1.1.1:1")], [WEB, tcp("10.7.7.1:1", "1.1.1.1:1")]),
    ("source-address { 1.1.1.1 except; }", [], [WEB]),
]  # fmt: skip


@pytest.mark.parametrize(("conditions", "matched", "others"), CONDITIONS)
def test_a_condition_matches_its_packets(conditions, matched, others):
    assert verdicts(term(conditions), *matched, *others) == [0] * len(matched) + [None] * len(
        others
    )


@pytest.mark.slow
@pytest.mark.parametrize(("conditions", "matched", "others"), CONDITIONS[:-1])
def test_a_condition_compiles_to_the_same(conditions, matched, others):
    cases = parse(term(conditions))
    assert fates(cases, matched + others) == [0] * len(matched) + [None] * len(others)
    assert entries(cases, "ovs") < 300


def test_the_longest_prefix_decides():
    rng = random.Random(0)
    for _ in range(30):
        nets = {
            IPv4Network((10 << 24 | rng.randrange(64), rng.choice([0, 26, 27, 28, 30, 32])), False): rng.random() < 0.5
            for _ in range(6)
        }  # fmt: skip
        listed = " ".join(f"{net}{' except' * out};" for net, out in nets.items())
        rules = read(term(f"source-address {{ {listed} }}"))
        for host in map(IPv4Address, range((10 << 24) - 1, (10 << 24) + 65)):
            around = sorted((net.prefixlen, out) for net, out in nets.items() if host in net)
            expected = 0 if around and not around[-1][1] else None
            assert verdict(rules, tcp(f"{host}:1", "1.1.1.1:1")) == expected


def test_masks_hold_just_their_values():
    for members in range(256):
        values = {n for n in range(8) if members >> n & 1}
        masks = masks_of(values, 3)
        assert {n for n in range(8) for value, mask in masks if n & mask == value} == values


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        ("count c; log", 0),
        ("discard", None),
        ("count c; next term", Reject(1)),
        ("reject", Reject(13)),
        ("reject { port-unreachable; }", Reject(3)),
        ("reject tcp-reset", Reject(None)),
    ],
)
def test_actions(then, expected):
    last = "term last { then reject host-unreachable; }"
    assert verdicts(term("destination-port 80;", then, last), WEB, SSH) == [expected, Reject(1)]


@pytest.mark.slow
def test_a_diversion_leaves_by_the_exit_that_stands_for_it(tmp_path, capsys):
    (tmp_path / "r.cfg").write_text(
        term("protocol tcp; port 80;", "next-ip 192.0.2.5/32", "term u;")
    )
    (tmp_path / "c.yaml").write_text(
        "functions: {fw: {firewall: {exits: [scrub], outbound: {file: r.cfg, diversions: {192.0.2.5: scrub}}}}}"
    )
    for port, device in (80, "fw.scrub"), (22, "fw.outside"):
        main(["trace", str(tmp_path / "c.yaml"), "inside", f"tcp 10.0.0.1:5 > 192.0.2.9:{port}"])
        assert device in capsys.readouterr().out


def test_a_dscp_may_have_the_name_of_an_alias():
    text = term("dscp gold;") + "class-of-service { code-point-aliases { dscp { gold 000011; } } }"
    assert verdicts(text, at(1, tos=3 << 2), at(1)) == [0, None]


def test_only_tcp_is_reset():
    assert verdicts(term("", "reject tcp-reset"), udp("1.1.1.1:1", "2.2.2.2:2")) == [Reject(13)]


def test_a_term_that_only_counts_may_match_anything():
    assert verdicts(term("source-class x;", "count c; next term", "term u { }"), WEB) == [0]


def test_a_nested_filter_does_not_end_in_a_discard():
    text = commands("set term a filter G", "set term b then reject", "top")
    text += "\nset firewall filter G term t from port 80"
    assert verdicts(text, WEB, SSH, acl="F") == [0, Reject(13)]


def test_a_policer_of_packets_is_a_rate_limit():
    policer = "firewall { policer P { if-exceeding-pps { pps-limit 2k; packet-burst 50; } then discard; } }"
    rules = read(term("port 80;", "policer P") + policer)
    assert [step.does for step in rules.steps()] == [RateLimit("P:F:t", 2000, 1, 50)]
    assert [verdict(rules, WEB, steps_hold=holds) for holds in (True, False)] == [0, None]


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ([], [None, 0]),
        (["set term a then accept"], [0, 0]),
        (["insert term b before term a"], [0, 0]),
        (["rename term a to term c", "delete term c"], [0, 0]),
        (["delete term a from port 80"], [None, None]),
        (["deactivate term a from port"], [None, None]),
        (["deactivate term a then"], [0, 0]),
        (["deactivate term b", "set term b then log"], [None, None]),
        (["deactivate term b", "activate term b"], [None, 0]),
        (["edit term a", "set from port 22", "exit", "set term c then log"], [None, None]),
    ],
)
def test_commands_edit_the_filter(edits, expected):
    start = "set term a from protocol tcp port 80", "set term a then discard", "set term b"
    assert verdicts(commands(*start, *edits), WEB, SSH) == expected


def test_replace_and_inactive_apply_to_the_whole_statement():
    first = term("port 80;")
    assert verdicts(first + term("port 22;"), WEB, SSH) == [0, 0]
    assert verdicts(first + term("replace: port 22;"), WEB, SSH) == [None, 0]
    assert verdicts(first + term("port 22;").replace("filter", "replace:\nfilter"), WEB) == [None]
    assert verdicts(term("address { 1.1.1.1; inactive: 10.0.0.1 except; }"), WEB) == [None]
    assert verdicts(term("", "inactive: reject tcp-reset"), WEB) == [0]


def test_groups_are_inherited_after_the_filters_own_terms():
    text = """
        groups { G { firewall { filter <F*> { term a { then reject; } term last { then discard; } } }
                     interfaces { <ge-*> { unit <*> { family inet { filter { input F; } } } } } } }
        apply-groups G;
        interfaces { ge-0/0/0 { unit 0 { family inet; } } ge-0/0/1 { apply-groups-except G; unit 0 { family inet; } } }
        firewall { filter F { term a { from { port 22; } } term b { from { port 80; } } } }
    """
    assert verdicts(text, WEB, SSH, at(1), interface="ge-0/0/0") == [0, Reject(13), None]
    assert "has no filter" in refusal(text, interface="ge-0/0/1")


def test_apply_path_gathers_addresses():
    text = term("source-prefix-list { PEERS; }") + '\nset policy-options prefix-list PEERS apply-path "protocols bgp group <*> neighbor <*>"'  # fmt: skip
    assert "has nothing of 'protocols bgp" in refusal(text)
    text += "\nprotocols { bgp { group a { neighbor 10.0.0.1 { peer-as 1; } neighbor ::1; inactive: neighbor 10.0.0.2; } } }"
    assert verdicts(text, WEB, tcp("10.0.0.2:1", "1.1.1.1:1")) == [0, None]


def test_a_term_may_test_the_interface():
    text = term("interface ge-0/0/*;")
    assert [verdicts(text, WEB, in_interface=name) for name in ("ge-0/0/3.0", "xe-0/0/0")] == [[0], [None]]  # fmt: skip
    assert "set 'in_interface'" in refusal(text)


@pytest.mark.parametrize(
    "text",
    [
        "{master:0}\nme@r1> show configuration firewall filter F | no-more\nterm t {\n---(more 40%)---from { port 80; }\n}\n\n{master:0}\nme@r1> ",
        "[edit firewall family inet]\nme@r1# set filter F term t from port 80\n\n[edit firewall family inet]\nme@r1# commit\ncommit complete",
        "{master:0}[edit]\nme@r1# show firewall | display set\nset firewall filter F term t from port 80",
        "family inet {\n filter F {\n term t { from { port 80; } } } }",
        "set logical-systems L firewall filter F term t from port 80",
    ],
)
def test_a_pasted_session_is_read(text):
    assert verdicts(text, WEB, SSH) == [0, None]


@pytest.mark.parametrize("how", sorted(SAVED.keys() - {"pasted"}))
@pytest.mark.parametrize("sample", SAMPLES)
def test_a_file_means_the_same_however_it_was_saved(sample, how, tmp_path):
    (tmp_path / "rules").write_bytes(SAVED[how](SAMPLES[sample]))
    assert meaning(parse(read_text(tmp_path / "rules"), **PORT)) == meaning(parse(BRACES, **PORT))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (term("source-class x;"), "'source-class' is not supported"),
        (term("ip-options router-alert;"), "but not which"),
        (term("port;"), "'port' has no value"),
        (term("port 80 81;"), "'81' is not expected"),
        (term("port 1; port-except 2;"), "cannot have both"),
        (term("tcp-flags 0x12;"), "0x12 is not one flag"),
        (term("source-address 10.0.0.0/0.0.0.255;"), "looks like a wildcard"),
        (term("source-address ::1;"), "is an IPv6 address"),
        (term("prefix-list X;"), "'X' is not in this file"),
        (term("prefix-list X;") + "policy-options { prefix-list X; }", "has no IPv4 prefix"),
        (term("", "routing-instance r"), "say under 'diversions'"),
        (term("", "dscp ef"), "the action 'dscp' is not supported"),
        (term("", "accept; next term"), "cannot have both"),
        (term("", "policer P") + "firewall { policer P { then discard; } }", "cannot count bytes"),
        (term("", "accept", "term u { filter F; }"), "inside itself"),
        (term("").replace("from", "form"), "'form' is not expected"),
        (term("") + "apply-groups G;", "the group 'G' is not in this file"),
        (term("")[:-1], "never closed"),
        (term("") + "}", "closes nothing"),
        (term("") + "/*", "a comment never ends"),
        (term("") + "\nset fire filter F term u then discard", "write 'firewall'"),
        (term("") + "\nset firewall fam inet filter F term u", "'fam' is not expected"),
        (commands("set term t from port 44", "3"), "rules:3: the line that starts with '3'"),
        (commands("set term t", "rollback 1"), "'rollback' is not carried out"),
        (commands("set term t", "deactivate term u"), "there is no"),
        ("me@r> show configuration | display set | match web\n" + COMMANDS, "leaves out part"),
        ("firewall { family inet6 { filter F { term t; } } }", "is of family 'inet6'"),
        ("firewall {\n name LAN {\n default-action drop\n }\n}", "this is VyOS"),
        ("set firewall name LAN default-action drop", "this is VyOS"),
        (BRACES, "'acl' to one of MARTIANS, EDGE"),
        ("firewall {" + "a {" * 100, "over 64 words deep"),
        (term(f'tcp-flags "{"(" * 5000}";'), "over 200 words"),
    ],
    ids=lambda value: value[-30:],
)
def test_what_cannot_be_honoured_is_refused(text, words):
    assert words in refusal(text)


def test_all_problems_are_reported_at_once():
    lines = "set term a from port x", "set term a from ttl 300", "set term a then y", "set term b from z 1"  # fmt: skip
    places = {line.split(": ")[0] for line in refusal(commands(*lines)).splitlines()}
    assert places == {"rules:2", "rules:3", "rules:4", "rules:5"}


def test_a_file_that_is_too_long_is_refused(monkeypatch):
    monkeypatch.setattr(tokens, "MAX_CHARACTERS", 100)
    assert "over 100 characters" in refusal(BRACES)


def test_an_interface_stands_for_all_that_drops_on_it():
    text = COMMANDS + "set interfaces ge-0/0/1 unit 0 family inet rpf-check"
    assert "rules:15: 'inet rpf-check' also drops" in refusal(text, **PORT)
    assert "set 'direction' to in" in refusal(COMMANDS, **PORT, direction="out")
    assert verdicts(text, WEB, acl="EDGE") == [0]


def test_ports_without_a_protocol_get_a_warning():
    [(place, text)] = read(term("port 80;")).warnings
    assert (place.line, "has no 'protocol'" in text) == (1, True)
    assert not read(BRACES, **PORT).warnings


def test_ipv6_filters_are_reported():
    def found(text, **selection):
        return [p and p.line for p in ipv6_filters(text, Place("rules"), Selection(**selection))]

    text = COMMANDS + "set interfaces ge-0/0/1 unit 0 family inet6 filter output SIX"
    assert found(text, **PORT) == found(text, acl="EDGE") == [None, 15]
    assert found(COMMANDS, **PORT) == [None, None]
    assert found(term("") + "\nset firewall family inet6 filter SIX term t") == [2, None]


@pytest.mark.parametrize("rounds", [100, pytest.param(3_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("sample", SAMPLES)
def test_damaged_files_are_read_or_refused_with_a_place(sample, rounds):
    rng, found, refused = random.Random(sample), [], []
    for _ in range(rounds):
        try:
            found.append(parse(mutated(rng, SAMPLES[sample]), **PORT))
        except ChainfoldError as error:
            refused.append(error)
    assert min(len(found), len(refused)) > 3
    assert all(error.place and error.remedy for error in refused)
    for cases in found[: rounds // 100]:
        compile_chain(chain_of(cases), Options("ovs"))
