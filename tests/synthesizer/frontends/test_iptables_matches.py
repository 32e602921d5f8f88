"""What iptables' matches and targets become, and what is said of those that cannot be compiled."""

import random
import re
from ipaddress import IPv4Interface

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.frontends.acl.netfilter.host import routed_by
from chainfold.synthesizer.frontends.bundle import bundle_of
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.model.conntrack import State
from chainfold.synthesizer.model.filter_steps import ClampMSS, RateLimit, Recent, Reject
from chainfold.synthesizer.reference.interpreter import Interpreter
from support.packets import SYN, tcp, udp
from support.running import SLOW
from support.verdicts import holds, read, verdict

HEADING = " pkts bytes target     prot opt in     out     source               destination\n"
LISTING = f"""\
Chain FORWARD (policy DROP 7 packets, 9K bytes)
{HEADING}   12  340K ACCEPT     all  --  *      *       0.0.0.0/0            0.0.0.0/0            ctstate RELATED,ESTABLISHED
    0     0            tcp  --  lan0   *       0.0.0.0/0            0.0.0.0/0            tcp dpt:22flags: 0x17/0x02 recent: SET name: ssh side: source
    3   180 web        6    --  lan+   !wan1   10.0.0.0/8          !10.0.0.0/8          [goto]  multiport dports  !25,137:139 /* not mail */

Chain web (1 references)
{HEADING}    0     0 RETURN     all  --  *      *       0.0.0.0/0            0.0.0.0/0            limit: above 5/sec burst 9 mode srcip
    0     0 REJECT     tcp  --  *      *       0.0.0.0/0            0.0.0.0/0            match-set bad dst reject-with tcp-reset
    0     0 ACCEPT     all  --  *      *       0.0.0.0/0            0.0.0.0/0
"""
SETS = "create bad hash:net family inet\nadd bad 192.0.2.0/24\nadd bad 192.0.2.64/26 nomatch\n"
DUMP = """\
*raw
-A PREROUTING -p udp -m udp --dport 53 -j CT --notrack
COMMIT
*mangle
-A PREROUTING -s 10.1.0.0/16 -j MARK --set-xmark 0x1/0xff
-A POSTROUTING -p tcp --syn -j TCPMSS --set-mss 1400
COMMIT
*filter
:FORWARD DROP [0:0]
:flood - [0:0]
-A FORWARD -m conntrack --ctstate ESTABLISHED,UNTRACKED -j ACCEPT
-A FORWARD -m set --match-set bad dst -j REJECT --reject-with icmp-admin-prohibited
-A FORWARD -m addrtype --dst-type MULTICAST -m pkttype ! --pkt-type unicast -j DROP
-A FORWARD -p tcp --syn -j flood
-A FORWARD -m mark --mark 0x1 -m recent ! --update --seconds 60 --name seen -j ACCEPT
-A flood -m limit --limit 25/sec --limit-burst 50 -j RETURN
-A flood -m hashlimit --hashlimit-above 1/min --hashlimit-mode srcip --hashlimit-name f -j DROP
COMMIT
"""
DEVICES = {"in_interface": "lan0", "out_interface": "wan0"}
WEB = tcp("10.1.0.5:1234", "198.51.100.7:443", flags=SYN)


def table(*rules, name="filter", chain="FORWARD"):
    policy = "DROP" if name == "filter" else "ACCEPT"
    return "\n".join([f"*{name}", f":{chain} {policy}", ":user -", *rules, "COMMIT\n"])


def problems(text, **selection):
    with pytest.raises(ChainfoldError) as caught:
        read(text, **selection)
    return str(caught.value).splitlines()


def steps(rules):
    return [step.does for step in rules.steps()]


@pytest.mark.parametrize(
    ("answer", "code"),
    [("", 3), ("--reject-with icmp-host-prohibited", 10), ("--reject-with tcp-rst", None)],
)
def test_reject_gives_its_answer(answer, code):
    assert verdict(read(table(f"-A FORWARD -p tcp -j REJECT {answer}")), WEB) == Reject(code)


def test_a_reject_comes_before_the_drop_of_a_later_table():
    own = table("-A FORWARD -p udp -j REJECT", "-A FORWARD -p 7 -j DROP", "-A FORWARD -j ACCEPT")
    rules = read(own + table("-A POSTROUTING -s 10.1.0.5 -j DROP", name="mangle"))
    assert len(rules.stages) == 1
    assert [verdict(rules, f) for f in (udp("10.1.0.5:1", "10.0.0.1:1"), WEB)] == [Reject(3), None]


def test_a_whole_dump_becomes_stages():
    rules = read(SETS + DUMP)
    assert {type(step) for step in steps(rules)} == {RateLimit, Recent, ClampMSS}
    assert verdict(rules, WEB) == 0
    assert verdict(rules, WEB, steps_hold=False) is None
    assert verdict(rules, tcp("10.2.0.5:1", "198.51.100.7:1")) is None  # It has no mark.
    assert verdict(rules, tcp("10.2.0.5:1", "198.51.100.7:1"), State.ESTABLISHED) == 0
    assert verdict(rules, tcp("10.1.0.5:1", "192.0.2.63:1")) == Reject(13)
    assert verdict(rules, tcp("10.1.0.5:1", "192.0.2.64:1")) == 0
    [untracked] = rules.untracked
    assert [holds(untracked.region, udp("1.1.1.1:1", f"2.2.2.2:{p}")) for p in (53, 54)] == [1, 0]


def test_a_limit_that_only_guards_logging_is_no_step():
    logging = ["-A user -m limit -j RETURN", "-A user -j LOG", "-A FORWARD -m limit -j user"]
    assert len(read(table(*logging, "-A FORWARD -p tcp -j ACCEPT")).stages) == 1


def test_a_limit_keeps_its_name_as_other_lines_come_and_go():
    limited = "-A FORWARD -m limit --limit 2/m -j ACCEPT"
    [alone] = steps(read(table(limited)))
    first, second = steps(read(table("-A FORWARD -p udp -j DROP", limited, limited)))
    assert alone == first == RateLimit(alone.name, 2, 60, 5)
    assert second.name != first.name


def chain(folder, functions, more="", **files):
    for name, text in files.items():
        (folder / name).write_text(text)
    (folder / "chain.yaml").write_text(f"{more}\nfunctions:\n  {functions}\n")
    return folder / "chain.yaml"


@pytest.mark.parametrize(("inbound", "passed"), [("./rules", 3), ("copy", 6)])
def test_two_directions_of_one_file_share_a_bucket(tmp_path, inbound, passed):
    rules = table("-A FORWARD -m limit --limit-burst 3 -j ACCEPT")
    both = f"fw: {{firewall: {{outbound: {{file: rules}}, inbound: {{file: {inbound}}}}}}}"
    interpreter = Interpreter(read_chain(chain(tmp_path, both, rules=rules, copy=rules)))
    assert sum(len(interpreter.send(p, WEB)) for p in ["fw.inside", "fw.outside"] * 5) == passed


@pytest.mark.parametrize(
    ("key", "more"),
    [(", ipsets: {file: sets}", ""), ("", "sets: {bad_nets: {members: [192.0.2.0/24]}}")],
)
def test_a_set_comes_from_its_own_file_or_from_the_chain(tmp_path, key, more):
    rules = table("-A FORWARD -m set ! --match-set bad-nets dst -j ACCEPT")
    function = f"fw: {{firewall: {{outbound: {{file: rules{key}}}}}}}"
    path = chain(tmp_path, function, more, rules=rules, sets=SETS.replace("bad", "bad-nets"))
    interpreter = Interpreter(read_chain(path))
    assert interpreter.send("fw.inside", WEB)
    assert ("sets" in dict(bundle_of(path, {}).files)) == bool(key)
    if key:
        assert not interpreter.send("fw.inside", tcp("10.0.0.1:1", "192.0.2.1:1"))


@pytest.mark.parametrize(
    ("key", "router", "mss"),
    [("", "", 1460), (", mtu: 1400", "", 1360), ("", "{inside: {}, outside: {mtu: 1492}}", 1452)],
)
def test_the_path_s_mtu_is_the_key_s_or_the_router_s_or_is_said_to_be_assumed(
    tmp_path, key, router, mss
):
    rules = table("-A FORWARD -p tcp --syn -j TCPMSS --clamp-mss-to-pmtu", "-A FORWARD -j ACCEPT")
    functions = f"fw: {{firewall: {{outbound: {{file: rules{key}}}}}}}"
    if router:
        functions += f"\n  rt: {{router: {{interfaces: {router}, routes: [0.0.0.0/0 outside]}}}}"
    built = read_chain(chain(tmp_path, functions, rules=rules))
    assert ClampMSS(mss) in [element.behaviour for element in built.elements.values()]
    assert ("taken to be 1500" in str(built.warnings)) == (mss == 1460)


def test_a_clamp_that_cannot_be_followed_is_warned_of_outside_the_filter_table():
    clamp = "-A FORWARD -p tcp -m tcpmss --mss 1400:1536 -j TCPMSS --set-mss 1360"
    [(place, text)] = read(table(clamp, name="mangle") + table()).warnings
    assert place.line == 4
    assert "'tcpmss' cannot be compiled" in text
    assert "'tcpmss' cannot be compiled" in problems(table(clamp))[0]


def test_a_long_set_before_a_chain_that_logs_and_drops_costs_a_rule_a_member():
    members = "".join(f"add s 10.0.{n}.1\n" for n in range(100))
    own = ["-A FORWARD -m set --match-set s src -j user", "-A user -j LOG", "-A user -j DROP"]
    [rules] = read(f"create s hash:ip\n{members}" + table(*own)).stages
    assert len(rules) == 101
    assert not any(rule.region.unless for rule in rules)


@pytest.mark.parametrize(
    ("kind", "hosts"),
    [("LOCAL", ["192.0.2.1"]), ("BROADCAST", ["192.0.2.255", "255.255.255.255"]),
     ("MULTICAST,UNICAST", ["192.0.2.9", "233.252.0.1"])],
)  # fmt: skip
def test_an_address_s_type_follows_from_the_host_s_addresses(kind, hosts):
    text = table(f"-A INPUT -m addrtype --dst-type {kind} -j ACCEPT", chain="INPUT")
    rules = read(text, chain="INPUT", addresses=(IPv4Interface("192.0.2.1/24"),))
    every = ["192.0.2.1", "192.0.2.9", "192.0.2.255", "233.252.0.1", "255.255.255.255"]
    assert [h for h in every if verdict(rules, udp("10.0.0.1:1", f"{h}:1")) == 0] == hosts


def test_only_input_needs_the_host_s_addresses():
    rule = "-m addrtype ! --dst-type LOCAL -j ACCEPT"
    assert verdict(read(table(f"-A FORWARD {rule}")), WEB) == 0
    assert "set 'addresses'" in problems(table(f"-A INPUT {rule}", chain="INPUT"), chain="INPUT")[0]


def test_input_needs_no_addresses_if_a_broadcast_fares_as_the_host_s_own_packets_do():
    own = [f"-A user -m addrtype --dst-type {kind} -j RETURN" for kind in ("LOCAL", "BROADCAST")]
    own += ["-A user -j DROP", "-A INPUT -j user", "-A INPUT -p udp -j ACCEPT"]
    own += ["-A INPUT -m addrtype --dst-type BROADCAST -j DROP"]
    rules = read(table(*own, "-A INPUT -j REJECT", chain="INPUT"), chain="INPUT")
    hosts = "192.0.2.1", "255.255.255.255", "233.252.0.1"
    assert [verdict(rules, udp("10.0.0.1:1", f"{h}:1")) for h in hosts] == [0, 0, None]
    assert [verdict(rules, tcp("10.0.0.1:1", f"{h}:1")) for h in hosts] == [Reject(3), None, None]
    differing = table(*own, "-A INPUT -p tcp -j ACCEPT", chain="INPUT")
    assert "set 'addresses'" in problems(differing, chain="INPUT")[0]


def test_the_longest_route_says_where_a_source_belongs():
    routes = [(0, 99, ("wan",)), (10, 29, ("lan",)), (10, 14, ()), (20, 29, ("wan", "dmz"))]
    assert routed_by(routes, "wan") == [(0, 9), (20, 99)]
    assert routed_by(routes, "LAN") == [(15, 19)]
    assert routed_by(routes, None) == [(0, 9), (15, 99)]


@pytest.mark.parametrize(
    ("match", "matches", "warns"),
    [
        ("-m policy --dir in --pol ipsec", False, True),
        ("-m policy --dir in --pol none", True, False),
        ("-m physdev --physdev-is-bridged", False, True),
        ("-m physdev ! --physdev-in tap0", True, False),
        ("-m owner --uid-owner 0", False, False),
        ("-m owner ! --socket-exists", True, False),
        ("-m mark --mark 0", True, False),
    ],
)
def test_a_forwarded_packet_has_no_tunnel_bridge_socket_or_mark(match, matches, warns):
    rules = read(table(f"-A FORWARD {match} -j ACCEPT"))
    assert (verdict(rules, WEB) == 0, bool(rules.warnings)) == (matches, warns)


MARKED = "-A FORWARD -m mark --mark 1 -j ACCEPT"
IN_SET = "-A FORWARD -m set --match-set s src -j ACCEPT"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (table("-A FORWARD -m limit --limit 1/fortnight -j ACCEPT"), "not a rate"),
        (table("-A FORWARD -m hashlimit --hashlimit 1 --hashlimit-name a --hashlimit-mode dstport -j ACCEPT"), "not for each port"),
        (table("-A user -m recent --set --name a --mask 255.0.0.0", "-A FORWARD -m recent --rcheck --name a -j ACCEPT"), "another mask"),
        (table("-A FORWARD -m recent --rcheck --rttl -j ACCEPT"), "'--rttl' is not"),
        (table("-A FORWARD -m string --string x -m recent --set"), "'string' cannot"),
        (table("-A FORWARD -m conntrack --ctorigdst 10.0.0.1 -j ACCEPT"), "add '--ctstate NEW'"),
        (table("-A FORWARD -j REJECT --reject-with tcp-reset"), "only for TCP"),
        (table("-A FORWARD -j CONNMARK --restore-mark", MARKED), "mark from the connection"),
        (table("-A FORWARD -m limit -j MARK --set-mark 1", MARKED), "depends on a limit"),
        (table("-A user -m limit -j RETURN", "-A FORWARD -j user", "-A user -j MARK --set-mark 1", MARKED), "depends on a limit"),
        (table(IN_SET, "-A FORWARD -j SET --add-set s src"), "a SET target changes"),
        ("create s hash:ip timeout 60\nadd s 10.0.0.1 timeout 9\n" + table(IN_SET), "rules:2: this member"),
        ("create s hash:net,iface\n" + table(IN_SET), "rules:1: a set of type"),
        (table("-A PREROUTING -j CT --zone 1", name="raw", chain="PREROUTING") + table("-A FORWARD -m state --state NEW -j ACCEPT"), "'--zone'"),
    ],
)  # fmt: skip
def test_what_cannot_be_honoured_says_why(text, words):
    [problem] = problems(text)
    assert words in problem


def test_one_run_reports_every_problem_and_each_missing_key_once():
    rules = ["-A nowhere -j DROP", "-A FORWARD -m time -j ACCEPT", "-A FORWARD -i a -j ACCEPT"]
    rules += ["-A FORWARD -i b -j ACCEPT", "-A FORWARD -j user", "-A user -j NFQUEUE"]
    assert [line.split(":")[1] for line in problems(table(*rules))] == ["4", "5", "6", "9"]


def test_a_listing_is_read_with_its_prompt_and_its_older_spellings():
    rules = read(f"{SETS}root@fw:~# iptables -nvL\n{LISTING}root@fw:~#\n", **DEVICES)
    assert steps(rules)[0] == Recent("ssh", "set")
    assert verdict(rules, WEB) == 0
    assert verdict(rules, WEB, steps_hold=False) is None
    assert verdict(rules, tcp("10.1.0.5:1", "198.51.100.7:138")) is None
    assert verdict(rules, tcp("10.1.0.5:1", "192.0.2.1:80")) == Reject(None)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Chain FORWARD (policy DROP)\ntarget prot opt source destination\nACCEPT all -- 0.0.0.0/0 0.0.0.0/0", "without -v"),
        (LISTING.replace(" multiport", "\nmultiport"), "rules:9: 'multiport dports !25,137:139 /* not mail */' is not a row"),
        (LISTING.replace("ctstate RELATED", "connmark match 0x1 ctstate RELATED"), "'connmark match"),
        (LISTING.replace("10.0.0.0/8 ", "lan.example "), "is not an IPv4 address"),
        (LISTING + LISTING, "a second listing"),
        (f"Chain FORWARD (policy DROP)\nnum {HEADING}2 0 0 DROP all -- * * 0.0.0.0/0 0.0.0.0/0", "rule 1 of chain"),
        (f"Chain FORWARD (policy DROP)\n{HEADING}0 0 ACCEPT all * * ::/0 ::/0", "IPv6 rules"),
    ],
)  # fmt: skip
def test_a_listing_that_hides_something_is_refused(text, words):
    assert words in problems(SETS + text, **DEVICES)[0]


@pytest.mark.parametrize("rounds", [100, pytest.param(20_000, marks=SLOW)])
@pytest.mark.parametrize("sample", [DUMP, LISTING], ids=["dump", "listing"])
def test_damaged_files_are_read_or_refused_with_a_place(sample, rounds):
    rng, words = random.Random(rounds), re.split(r"([\s,/:]+)", SETS + sample)
    odd = ["", "!", "-1", "9" * 30, "\n", '"', "\u0663", "\u00b2", "{0}", "-j", "-m", "0", *words]
    refused = 0
    for _ in range(rounds):
        damaged = list(words)
        for _ in range(rng.randint(1, 3)):
            damaged[rng.randrange(len(words))] = rng.choice(odd)
        try:
            read("".join(damaged), **DEVICES)
        except ChainfoldError as error:
            assert error.place
            refused += 1
    assert 0 < refused < rounds
