"""What a firewall makes of an iptables file's nat table, as the interpreter runs it."""

import json
import random

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.driver import plan_of
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.ir.plan import Lookup, reachable
from chainfold.synthesizer.reference.interpreter import Interpreter
from support import packets
from support.nat_tables import (
    GOING_OUT,
    MASQUERADE,
    OWN,
    REPLIES,
    WEB,
    dump,
    keeping_ports,
    write_chain,
)
from support.packets import ACK, RST, SYN, icmp, tcp, udp
from support.running import SLOW, chainfold

HOST, PEER = "10.0.0.2", "198.51.100.7"
NAPT = "  nat: {napt: {address: 192.0.2.1}}\n"


class Firewall:
    def __init__(self, path):
        self.chain = read_chain(path)
        self.interpreter = Interpreter(self.chain, keeping_ports)

    def send(self, side, frame):
        port = next(port for port in self.chain.entries if port.endswith(side))
        return [output.frame for output in self.interpreter.send(port, frame)]

    def ends(self, side, frame):
        """The source and the target of each packet that comes of `frame`."""
        return [packets.parse(left)[1:3] for left in self.send(side, frame)]


@pytest.fixture
def firewall(tmp_path):
    def make(nat, forward=(), policy="ACCEPT", raw=(), **more):
        return Firewall(write_chain(tmp_path, dump(nat, forward, policy, raw), **more))

    return make


def syn(source, target):
    return tcp(source, target, flags=SYN, payload=b"")


def test_a_direction_with_no_filter_still_translates_replies_back(firewall):
    fw = firewall([MASQUERADE], ways=["outbound"])
    assert fw.send("inside", udp(f"{HOST}:500", f"{PEER}:500")) == [
        udp(f"{OWN}:500", f"{PEER}:500")
    ]
    assert fw.send("outside", udp(f"{PEER}:500", f"{OWN}:500")) == [
        udp(f"{PEER}:500", f"{HOST}:500")
    ]
    assert fw.send("outside", udp(f"{PEER}:501", f"{OWN}:500")) == []


def test_two_hosts_with_one_port_get_two_of_its_class(firewall):
    fw = firewall([MASQUERADE])
    sources = [fw.ends("inside", udp(f"10.0.0.{n}:123", f"{PEER}:123"))[0][0] for n in (2, 3)]
    assert sources == [f"{OWN}:123", f"{OWN}:124"]


def test_replies_to_a_connection_that_was_not_translated_meet_no_rule(firewall):
    fw = firewall([MASQUERADE])
    for side, frame in (
        ("outside", udp(f"{PEER}:9", f"{HOST}:7")),
        ("inside", udp(f"{HOST}:7", f"{PEER}:9")),
    ):
        assert fw.send(side, frame) == [frame]


def test_a_packet_cannot_pose_as_a_reply_from_the_other_side(firewall):
    fw = firewall([WEB, MASQUERADE])
    assert fw.ends("outside", syn(f"{PEER}:9", f"{OWN}:80")) == [(f"{PEER}:9", "10.0.0.5:8080")]
    posing = tcp("10.0.0.5:8080", f"{PEER}:9")
    assert fw.interpreter.send("fw.outside", posing) == [("fw.inside", posing)]


def test_no_other_host_gets_a_forwarded_port(firewall):
    fw = firewall([WEB, MASQUERADE])
    assert fw.ends("inside", syn("10.0.0.5:80", f"{PEER}:9")) == [(f"{OWN}:80", f"{PEER}:9")]
    assert fw.ends("inside", syn(f"{HOST}:80", f"{PEER}:10")) != [(f"{OWN}:80", f"{PEER}:10")]


def test_the_first_packet_picks_the_translation(firewall):
    fw = firewall([WEB.replace("-j", "--syn -j")])
    for flags in SYN, ACK:
        assert (
            fw.ends("outside", tcp(f"{PEER}:9", f"{OWN}:80", flags=flags))[0][1] == "10.0.0.5:8080"
        )
    for flags in ACK, SYN:
        assert fw.ends("outside", tcp(f"{PEER}:10", f"{OWN}:80", flags=flags))[0][1] == f"{OWN}:80"


def test_a_packet_that_the_filter_drops_leaves_no_flow(firewall):
    admits = "-A FORWARD -s 192.0.2.0/24 -d 10.0.0.5 -j ACCEPT"
    everything = f"-A PREROUTING -i wan0 -d {OWN} -j DNAT --to-destination 10.0.0.5"
    fw = firewall([everything, MASQUERADE], [REPLIES, GOING_OUT, admits], "DROP")
    for target in OWN, "10.0.0.5":
        assert fw.send("outside", syn(f"{PEER}:9", f"{target}:80")) == []
        assert fw.send("outside", icmp(PEER, target)) == []
    assert not fw.interpreter.entries
    assert fw.ends("outside", syn("192.0.2.1:9", f"{OWN}:80")) == [("192.0.2.1:9", "10.0.0.5:80")]


def test_an_answer_to_a_rejected_packet_comes_from_where_that_was_sent(firewall):
    fw = firewall(
        [WEB, MASQUERADE], ["-A FORWARD -i wan0 -p tcp -j REJECT --reject-with tcp-reset"]
    )
    for target in f"{OWN}:80", f"{HOST}:22":
        [answer] = fw.send("outside", syn(f"{PEER}:9", target))
        assert packets.parse(answer)[1:3] == (target, f"{PEER}:9")
        assert answer[47] == RST | ACK


def test_the_raw_table_sees_a_packet_as_it_arrives(firewall):
    fw = firewall([WEB], raw=["-A PREROUTING -i wan0 -d 10.0.0.0/8 -j DROP"])
    assert fw.send("outside", syn(f"{PEER}:9", f"{OWN}:80"))
    assert not fw.send("outside", syn(f"{PEER}:10", "10.0.0.5:8080"))


def test_a_sender_always_gets_the_same_address_of_a_range(firewall):
    fw = firewall(["-A POSTROUTING -o wan0 -j SNAT --to-source 203.0.113.4-203.0.113.6"])
    seen = {
        (n, fw.ends("inside", udp(f"10.0.0.{n}:2000", f"{PEER}:{port}"))[0][0].partition(":")[0])
        for n in range(8)
        for port in (1, 2)
    }
    assert len(seen) == 8
    assert {address for _, address in seen} == {f"203.0.113.{n}" for n in (4, 5, 6)}


def test_only_one_host_has_a_tunnel_to_one_server(firewall):
    fw = firewall([MASQUERADE])
    assert fw.send("inside", packets.ipv4(47, HOST, PEER)) == [packets.ipv4(47, OWN, PEER)]
    assert fw.send("inside", packets.ipv4(47, "10.0.0.3", PEER)) == []
    assert fw.send("outside", packets.ipv4(47, PEER, OWN)) == [packets.ipv4(47, PEER, HOST)]


@pytest.mark.parametrize(
    ("keys", "more", "source"),
    [
        (f"address: {OWN}", "", OWN),
        (f"address: {OWN}, nat: ignore", "", HOST),
        ("", "", HOST),
        (f"address: {OWN}", NAPT, "192.0.2.1"),
    ],
)
def test_the_key_and_the_chain_say_who_translates_sources(firewall, keys, more, source):
    fw = firewall([MASQUERADE], keys=keys, more=more)
    assert fw.ends("inside", udp(f"{HOST}:2000", f"{PEER}:9"))[0][0] == f"{source}:2000"
    assert any(name.startswith("fw/snat") for name in fw.chain.elements) == (source == OWN)
    warned = ["sources are not translated" in text for text in fw.chain.warnings]
    assert warned == ([] if keys else [True])


def test_a_stateful_firewall_never_lets_sources_out_untranslated(firewall):
    with pytest.raises(ChainfoldError, match=r"rules:7: this rule masquerades.*'address'"):
        firewall([MASQUERADE], [REPLIES], keys="")


def test_a_hosts_own_rules_get_what_is_redirected_and_not_what_is_forwarded(tmp_path):
    redirect = "-A PREROUTING -p tcp --dport 25 -j REDIRECT --to-ports 2525"
    text = dump([WEB, redirect]).replace(":INPUT DROP", ":INPUT ACCEPT")
    path = write_chain(tmp_path, text, ways=["inbound"])
    path.write_text(path.read_text().replace("file: rules", "file: rules, chain: INPUT"))
    fw = Firewall(path)
    assert fw.ends("outside", syn(f"{PEER}:9", f"{OWN}:25")) == [(f"{PEER}:9", f"{OWN}:2525")]
    assert fw.ends("inside", tcp(f"{OWN}:2525", f"{PEER}:9")) == [(f"{OWN}:25", f"{PEER}:9")]
    assert fw.send("outside", syn(f"{PEER}:9", f"{OWN}:80")) == []
    assert fw.send("inside", syn(f"{OWN}:80", f"{PEER}:10"))
    assert fw.send("outside", tcp(f"{PEER}:10", f"{OWN}:80"))


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("PREROUTING -j DNAT", "does not say what to translate to"),
        ("PREROUTING -j DNAT --to-destination 10.0.0.9-10.0.0.1", "runs backwards"),
        ("PREROUTING -j DNAT --to-destination 10.0.0.0/24", "is not one address"),
        ("PREROUTING -p tcp -j DNAT --to-destination 10.0.0.1:70000", "port"),
        ("PREROUTING -p tcp -j DNAT --to-destination 10.0.0.1:80-90/10", "shifts a range"),
        (
            "PREROUTING -p sctp -j DNAT --to-destination 10.0.0.1:80",
            "only the ports of TCP and UDP",
        ),
        ("PREROUTING -j NETMAP --to 10.0.0.0/16", "over 256 addresses"),
        ("PREROUTING -j SNAT --to-source 10.0.0.1", "works only in"),
        ("PREROUTING -m time --timestart 9:00 -j DNAT --to-destination 10.0.0.1", "time of day"),
        ("POSTROUTING -j MASQUERADE", "'address'"),
    ],
)
def test_a_translation_that_cannot_be_made_is_refused_at_its_line(firewall, rule, cause):
    with pytest.raises(ChainfoldError, match=rf"rules:7: .*{cause}"):
        firewall([f"-A {rule}"], keys="nat: apply")


def test_a_verdict_on_a_reply_cannot_depend_on_dnat(firewall):
    by_dnat = "-A FORWARD -m conntrack --ctstate DNAT -j ACCEPT"
    with pytest.raises(ChainfoldError, match="accept ESTABLISHED and RELATED packets before it"):
        firewall([WEB], [by_dnat], "DROP")
    fw = firewall([WEB], [REPLIES, by_dnat], "DROP")
    assert fw.send("outside", syn(f"{PEER}:9", f"{OWN}:80"))
    assert not fw.send("outside", syn(f"{PEER}:10", "10.0.0.5:8080"))


def test_a_translation_folds_with_the_next_function(tmp_path):
    balancer = "  lb: {load_balancer: {address: 192.0.2.80, port: 80, backends: [172.16.0.1]}}\n"
    rules = dump([MASQUERADE], ["-A FORWARD -i wan0 -p tcp --sport 80 -j ACCEPT", GOING_OUT])
    plan = plan_of(read_chain(write_chain(tmp_path, rules, more=balancer)))
    lookups = [n for n in reachable(plan.segments, plan.entries.values()) if isinstance(n, Lookup)]
    hops = {tuple(hop.table.name for hop in rule.hops) for n in lookups for rule, _ in n.hits}
    assert ("fw/snat@outbound", "lb/flows") in hops
    assert all(plan.shard_by.values())


@SLOW
def test_compile_and_check_warn_of_a_masquerade_with_no_address(tmp_path):
    chain = write_chain(tmp_path, dump([MASQUERADE], policy="ACCEPT"), keys="")
    said = chainfold("compile", chain, "--target", "software", "-o", tmp_path / "out").stderr
    assert "rules:7: sources are not translated" in said
    assert "'address'" in said
    findings = json.loads(chainfold("check", chain, "--json").stdout)["findings"]
    assert any(finding["place"].endswith("rules:7") for finding in findings)


def test_an_icmp_answer_quotes_the_packet_as_it_was_sent(firewall):
    fw, sent = firewall([WEB], ["-A FORWARD -i wan0 -j REJECT"]), syn(f"{PEER}:9", f"{OWN}:80")
    [answer] = fw.send("outside", sent)
    assert answer[26:34] == sent[30:34] + sent[26:30]
    assert answer[42:] == sent[14:]


@pytest.mark.parametrize("rounds", [10, pytest.param(1000, marks=SLOW)])
def test_a_damaged_target_is_read_or_refused(firewall, rounds):
    rng, outcomes = random.Random(rounds), set()
    for _ in range(rounds):
        value = list("10.0.0.1-10.0.0.2:80-81")
        for _ in range(rng.randrange(4)):
            value[rng.randrange(len(value))] = rng.choice(["", "99999", "²", *"-:./0x"])
        target = rng.choice(["DNAT --to", "NETMAP --to", "REDIRECT --to-ports"])
        try:
            firewall([f"-A PREROUTING -i wan0 -p tcp -j {target} {''.join(value)}"])
            outcomes.add("read")
        except ChainfoldError as error:
            outcomes.add(error.place.line)
    assert outcomes == {"read", 7}
