"""nftables files: their commands, what rules do besides matching, and what is refused."""

import random
from ipaddress import IPv4Address, IPv4Interface

import pytest
from test_filters import SAVED, mutated
from test_nftables_kernel import random_ruleset

from chainfold.cli.main import main
from chainfold.common.errors import ChainfoldError, Place
from chainfold.common.files import read_text
from chainfold.synthesizer.frontends.acl.nftables import tokens
from chainfold.synthesizer.frontends.acl.reader import Selection, ipv6_filters
from chainfold.synthesizer.frontends.acl.regions import fields_of
from chainfold.synthesizer.frontends.acl.translations import Translate
from chainfold.synthesizer.model.conntrack import State
from chainfold.synthesizer.model.fields import SRC, member
from chainfold.synthesizer.model.filter_steps import ClampMSS, Reject
from support.nft_kernel import DEVICES
from support.packets import SYN, tcp, udp
from support.verdicts import holds, read, verdict

ROUTER = """\
#!/usr/sbin/nft -f
flush ruleset
define LAN = 10.0.0.0/24
define WEB = { 80,
               443 }

table inet edge {
    set blocked {
        type ipv4_addr
        flags interval
        elements = { 192.0.2.64/26, 198.51.100.1-198.51.100.3 }
    }
    map zones {
        type ifname : verdict
        elements = { "lan0" : jump from_lan, "wan0" : drop }
    }
    chain from_lan {
        ip daddr @blocked counter packets 3 bytes 180 reject with icmpx admin-prohibited
        ip saddr $LAN tcp dport $WEB \\
            accept comment "web"
        ip6 saddr 2001:db8::/32 accept
        udp dport 53 limit rate 10/second burst 20 packets accept
    }
    chain transit {
        type filter hook forward priority filter; policy drop;
        ct state established,related accept
        iifname vmap @zones
        limit rate 5/minute log prefix "dropped: " flags all
    }
    chain host {
        type filter hook input priority 0; policy drop;
        meta cgroup 7 queue num 1
    }
}
table ip nat {
    chain out {
        type nat hook postrouting priority srcnat; policy accept;
        oifname "wan0" masquerade
    }
}
"""
WEB, SSH = tcp("10.0.0.1:5", "192.0.2.9:80", flags=SYN), tcp("10.0.0.1:5", "192.0.2.9:22")


def forward(*rules, more="", family="inet"):
    body = "\n".join(rules)
    return f"table {family} t {{ chain c {{ type filter hook forward priority 0; policy drop\n{body}\n}}\n{more}\n}}\n"


def verdicts(text, *frames, **selection):
    rules = read(text, **selection)
    return [verdict(rules, frame) for frame in frames]


def refusal(text, **selection):
    with pytest.raises(ChainfoldError) as caught:
        read(text, **selection)
    return str(caught.value)


def shape(rules):
    return [rule[:2] for rule in rules.rules()], [step[:3] for step in rules.steps()]


def test_a_routers_file_gives_its_verdicts():
    rules, dns = read(ROUTER, **DEVICES), udp("10.0.0.1:5", "192.0.2.9:53")
    blocked = tcp("10.0.0.1:5", "198.51.100.3:80")
    assert [verdict(rules, frame) for frame in (WEB, SSH, blocked)] == [0, None, Reject(13)]
    assert verdict(rules, SSH, State.ESTABLISHED) == 0
    assert [verdict(rules, dns, steps_hold=each) for each in (True, False)] == [0, None]
    assert [(s.does.packets, s.does.seconds, s.does.burst) for s in rules.steps()] == [(10, 1, 20)]
    assert verdicts(ROUTER, WEB, in_interface="wan0", out_interface="lan0") == [None]


@pytest.mark.slow
def test_a_chain_with_it_is_traced(tmp_path, capsys):
    (tmp_path / "rules.nft").write_text(ROUTER)
    (tmp_path / "c.yaml").write_text(
        "functions: {fw: {firewall: {address: 192.0.2.1, outbound: {file: rules.nft, in_interface: lan0, out_interface: wan0}}}}"
    )
    main(["trace", str(tmp_path / "c.yaml"), "inside", "tcp 10.0.0.1:5 > 192.0.2.9:80"])
    assert "fw.outside" in capsys.readouterr().out


@pytest.mark.parametrize("how", sorted(SAVED.keys() - {"pasted", "spaced", "tabs"}))
def test_a_file_means_the_same_however_it_was_saved(how, tmp_path):
    (tmp_path / "rules").write_bytes(SAVED[how](ROUTER))
    assert shape(read(read_text(tmp_path / "rules"), **DEVICES)) == shape(read(ROUTER, **DEVICES))


START = "add table t\nadd chain t c { type filter hook forward priority 0; }\nadd rule t c tcp dport 80 drop\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (START, [None, 0]),
        (START + "insert rule t c accept", [0, 0]),
        (START + "add rule t c drop; add rule t c index 0 accept", [None, 0]),
        (START + "chain t c { policy drop; }", [None, None]),
        (START + "flush chain t c", [0, 0]),
        (START + "flush ruleset ip6", [None, 0]),
        (START + "delete table t\n" + forward("tcp dport 80 accept"), [0, None]),
        (START + "table t { flags dormant; }\n" + forward("accept"), [0, 0]),
        (START + "add set t s { type inet_service; }\nadd rule t c tcp dport @s drop\nadd element t s { 22 }", [None, None]),
        (START + "define p = 1\nredefine p = 22\ntable t { chain c { define q = { $p }\n tcp dport $q drop; }; }", [None, None]),
        ("#!/bin/sh\nnft add table t\nsudo nft add chain t c { type filter hook forward priority 0 \\; }\n/usr/sbin/nft 'add rule t c tcp dport { 80 } drop'", [None, 0]),
        ("root@fw:~# nft -a list ruleset\n" + forward("tcp dport 80 accept # handle 4") + "root@fw:~# ", [0, None]),
    ],
)  # fmt: skip
def test_commands_are_carried_out(text, expected):
    assert verdicts(text, WEB, SSH) == expected


def test_a_chain_of_a_device_counts_only_on_it():
    text = forward("accept") + 'table netdev n { chain i { type filter hook ingress device "wan0" priority -500; tcp dport 22 drop; }; }'  # fmt: skip
    assert [verdicts(text, SSH, in_interface=name) for name in ("wan0", "lan0")] == [[None], [0]]
    assert "set 'in_interface'" in refusal(text)


def test_a_meter_has_a_bucket_for_each_address():
    for statement in "meter m size 9 {", "update @m {":
        rule = f"{statement} ip saddr & 255.255.255.0 timeout 1m limit rate over 3/minute }} drop"
        rules = read(forward(rule, "accept", more="set m { type ipv4_addr; flags dynamic; }"))
        [step] = rules.steps()
        assert (step.does.source_mask, step.does.seconds) == (0xFFFFFF00, 60)
        assert [verdict(rules, WEB, steps_hold=each) for each in (True, False)] == [0, None]


def test_a_limit_before_a_map_is_asked_once():
    rules = read(forward("limit rate 1/second tcp dport vmap { 80 : accept, 22 : drop }"))
    assert len(list(rules.steps())) == 1
    assert [verdict(rules, frame) for frame in (WEB, SSH)] == [0, None]


def test_only_a_named_limit_is_shared():
    def names(statement):
        rules = (f"tcp dport {port} {statement} accept" for port in (1, 2))
        return {s.does.name for s in read(forward(*rules, more="limit l { rate 1/hour }")).steps()}

    assert (len(names('limit name "l"')), len(names("limit rate 1/hour"))) == (1, 2)


def test_the_mss_is_clamped():
    for size, mtu, mss in ("1400", None, 1400), ("rt mtu", 1492, 1452):
        rules = read(forward(f"tcp flags syn tcp option maxseg size set {size}", "accept"), mtu=mtu)
        assert [step.does for step in rules.steps()] == [ClampMSS(mss, adds_option=False)]


def test_fib_reads_the_hosts_addresses_and_routes():
    own = forward("fib daddr type local accept")
    assert "set 'addresses'" in refusal(own)
    assert verdicts(own, WEB, udp("1.1.1.1:1", "2.2.2.2:2"), addresses=(IPv4Interface("192.0.2.9/24"),)) == [0, None]  # fmt: skip
    routes = (0, 0xFFFFFFFF, ("wan0",)), (10 << 24, (11 << 24) - 1, ("lan0",))
    back = forward("fib saddr . iif oif missing drop", "accept")
    assert verdicts(back, WEB, udp("1.1.1.1:1", "2.2.2.2:2"), routes=routes, **DEVICES) == [0, None]


def test_an_address_set_of_the_chain_adds_to_the_files():
    rules = read(forward("ip saddr @bad drop", "accept", more="set bad { type ipv4_addr; elements = { 10.0.0.1 }; }"), sets=("bad",))  # fmt: skip
    assert verdict(rules, WEB) is None
    assert any(member("bad", SRC) in fields_of(rule.region) for rule in rules.rules())


def nat(hook, *rules, name="n", priority=0):
    body = "\n".join(rules)
    return (
        f"table ip {name} {{ chain n {{ type nat hook {hook} priority {priority}\n{body}\n}}\n}}\n"
    )


def one(address):
    return (int(IPv4Address(address)),) * 2


@pytest.mark.parametrize(
    ("hook", "rule", "expected"),
    [
        ("postrouting", "masquerade to :1000-2000 random", Translate(None, (1000, 2000), to_own=True, random_port=True)),
        ("postrouting", "ct state new snat ip to 1.1.1.1 persistent", Translate(one("1.1.1.1"))),
        ("postrouting", "snat ip prefix to ip saddr map { 10.0.0.0/24 : 0.0.1.0/24 }", Translate((256, 511), keeps_host=True)),
        ("prerouting", "tcp dport 80 dnat to 10.0.0.5:8080", Translate(one("10.0.0.5"), (8080, 8080))),
        ("prerouting", "dnat ip to tcp dport map { 22 : 1.1.1.1 . 2, 80 : 10.0.0.5 . 81 }", Translate(one("10.0.0.5"), (81, 81))),
        ("prerouting", "tcp dport 80 redirect to :3128", Translate(None, (3128, 3128), to_own=True)),
        ("prerouting", "tcp dport 80 accept; dnat to 10.0.0.5", None),
    ],
)  # fmt: skip
def test_translations_are_read(hook, rule, expected):
    found = read(forward("accept") + nat(hook, rule)).translations
    rules = (found.source if hook == "postrouting" else found.destination).rules
    assert next(each.to for each in rules if holds(each.region, WEB)) == expected


def test_what_one_nat_chain_accepts_meets_the_next():
    first = nat("postrouting", "tcp dport 80 accept", "snat to 1.1.1.1", name="a", priority=1)
    text = forward("accept") + nat("postrouting", "snat to 2.2.2.2", priority=2) + first
    rules = read(text).translations.source.rules
    found = [next(r.to.addresses for r in rules if holds(r.region, frame)) for frame in (WEB, SSH)]
    assert found == [one("2.2.2.2"), one("1.1.1.1")]


def test_a_translation_that_cannot_be_read_is_kept_as_a_problem():
    text = forward("accept") + nat("prerouting", "dnat to numgen inc mod 2 map { 0 : 1.1.1.1 }")
    assert "'numgen' is not supported" in str(read(text).translations.destination.problem)


@pytest.mark.parametrize(
    "rule",
    [
        'meta cgroup 5 ct mark & 1 == 1 log prefix "x"',
        'ct helper "ftp" iifname "eth9" queue',
        "ip6 saddr ::1 tproxy to :1",
        "meta nfproto ipv6 fib saddr oif missing drop",
        "meta skuid 0 drop",
        "flow add @f",
        "ct mark set ip dscp map { 0 : 1 }",
        "update @seen { ip saddr timeout 1h }",
    ],
)
def test_a_rule_that_decides_nothing_here_is_not_in_the_way(rule):
    assert verdicts(forward(rule, "accept"), WEB, **DEVICES) == [0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (forward("ct mark 1 accept"), "rules:2: the match 'ct mark' is not supported"),
        (forward("ct status assured accept"), "only the flags dnat and snat"),
        (forward("ct status != dnat accept"), "only the flags dnat and snat"),
        (forward("tcp flags & syn|ack == syn accept"), "a mask in parentheses"),
        (forward("queue num 1"), "'queue' is not a match or a statement"),
        (forward("acept"), "'acept' is not a match"),
        (forward("accept drop"), "'drop' is not expected"),
        (forward("ip saddr example.org accept"), "host names are not looked up"),
        (forward("tcp dport 010 accept"), "'010' is not a value"),
        (forward("tcp dport 90-80 accept"), "ends below its start"),
        (forward("ip daddr set 1.1.1.1"), "cannot set 'ip daddr'"),
        (forward("ip dscp set ef", "ip dscp ef accept"), "which line 3 then tests"),
        (forward("iifname eth0 accept"), "set 'in_interface'"),
        (forward("iif 2 accept"), "known only to that host"),
        (forward("limit rate 1 mbytes/second accept"), "cannot limit bytes"),
        (forward("meter m { tcp dport limit rate 1/second } accept"), "each source or destination"),
        (forward("ip saddr @s drop"), "has no set 's'"),
        (forward("ip saddr @s drop", "add @s { ip saddr }", more="set s { type ipv4_addr; }"), "as packets pass"),
        (forward("ip saddr @s drop", more="set s { elements = { 1.1.1.1 expires 5s }; }"), "does not always match"),
        (forward("jump nowhere"), "no regular chain 'nowhere'"),
        (forward("jump a", more="chain a { jump a; }"), "jumps back to itself"),
        (forward("ip saddr $x accept"), "'$x' is not defined"),
        (forward("meta l4proto tcp # xt_recent counter packets 0 bytes 0 drop"), "give the output of iptables-save"),
        (forward("masquerade"), "not of type nat"),
        (forward("accept") + nat("prerouting", "drop"), "cannot filter"),
        (forward("accept") + nat("postrouting", "masquerade") + "table t { chain l { type filter hook postrouting priority 200; ip saddr 1.1.1.1 drop; }; }", "after a nat chain"),
        (forward('include "more.nft"'), "'include' is not followed"),
        (forward('log prefix "x'), "a quotation never ends"),
        (forward("accept")[:-2], "never closed"),
        (forward("accept").replace("forward", "input"), "set 'chain' to input"),
        (forward("accept", family="ip6"), "no base chain here filters IPv4"),
        (START + "delete rule t c handle 2", "'delete rule' is not carried out"),
        (START + "add rule t d drop", "there is no chain 'd'"),
        ("# nft\n$ nft -t list ruleset\n" + START, "'-t' changes what it reads or prints"),
        ('{"nftables": []}', "without -j"),
        ("table t " + "{" * 99, "nest over 16"),
        (START + "define a0 = 1\n" + "".join(f"define a{n + 1} = {{ {f'$a{n},' * 300} }}\n" for n in range(9)), "over 2,000,000 words"),
    ],
    ids=lambda value: value[-25:],
)  # fmt: skip
def test_what_cannot_be_honoured_is_refused(text, words):
    assert words in refusal(text)


def test_all_problems_are_reported_at_once():
    message = refusal(forward("ct mark 1 tcp dport x drop", "queue", "ip saddr { a, b } drop"))
    assert [line.split(":")[1] for line in message.splitlines()] == list("22344")


def test_a_file_that_is_too_long_is_refused(monkeypatch):
    monkeypatch.setattr(tokens, "MAX_CHARACTERS", 100)
    assert "over 100 characters" in refusal(ROUTER)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (forward("accept"), 1),
        (forward("drop", family="ip"), None),
        (forward("ip saddr 1.1.1.1 drop", "iifname eth9 drop").replace("policy drop", ""), None),
        (forward("ip saddr 1.1.1.1 drop", "tcp dport 22 drop").replace("policy drop", ""), 3),
        (START + forward("ip6 saddr ::1 reject", family="ip6").replace("policy drop", ""), 5),
    ],
)
def test_ipv6_filters_are_reported(text, line):
    found, _ = ipv6_filters(text, Place("rules"), Selection(**DEVICES))
    assert (found and found.line) == line


@pytest.mark.parametrize("rounds", [100, pytest.param(3_000, marks=pytest.mark.slow)])
def test_damaged_files_are_read_or_refused_with_a_place(rounds):
    rng, found, refused = random.Random(0), 0, []
    for _ in range(rounds):
        text = rng.choice([ROUTER, START, random_ruleset(rng)])
        try:
            read(mutated(rng, text), **DEVICES)
            found += 1
        except ChainfoldError as error:
            refused.append(error)
    assert min(found, len(refused)) > 3
    assert all(error.place and error.remedy for error in refused)
