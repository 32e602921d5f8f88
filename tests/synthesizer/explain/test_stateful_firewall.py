"""What the compiler, the verifier and the commands that explain a chain make of a stateful firewall."""

import json

import pytest

from chainfold.synthesizer import driver
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.explain.changes.compare import compare
from chainfold.synthesizer.explain.lint.check import check
from chainfold.synthesizer.explain.trace.trace import Tracer
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.reference.packet_text import parse_packet
from chainfold.synthesizer.verify.assertions import broken_assertions
from support.running import SLOW, chainfold, slow_but
from support.yaml_chains import one

REPLIES = "permit ip any any state established,related"
NAPT = "  nat: {napt: {address: 203.0.113.1}}\n"
CARRIER = "  nat: {carrier_nat: {subscribers: 10.0.0.0/24, pool: 203.0.113.0/30}}\n"
ROUTER = "  rt: {router: {routes: [default outside, 10.0.0.0/24 inside]}}\n"


def text(inbound=(REPLIES,), outbound=("permit ip any any",), more=""):
    lines = ["functions:", "  fw:", "    firewall:"]
    for way, rules in ("inbound", inbound), ("outbound", outbound):
        lines += [f"      {way}:", "        rules:", *(f"          - {rule}" for rule in rules)]
    return "\n".join(lines) + "\n" + more


@pytest.fixture
def chain(tmp_path):
    def read(*arguments, **more):
        (tmp_path / "chain.yaml").write_text(text(*arguments, **more))
        return read_chain(tmp_path / "chain.yaml")

    return read


def tracer_of(chain):
    return Tracer(chain, compile_chain(chain, Options("ovs")))


def test_the_switch_drops_what_no_state_lets_in_and_only_that(chain):
    rules = [
        "deny ip host 192.0.2.66 any",
        "deny tcp any any eq 23",
        "permit tcp any eq 443 any state established",
        "permit udp any any eq 53 state new",
        "permit ip any any state related",
    ]
    tracer = tracer_of(chain(rules))
    needs_state = {
        "tcp 192.0.2.66:443 > 10.0.0.5:5000": False,
        "tcp 192.0.2.1:443 > 10.0.0.5:23": False,
        "tcp 192.0.2.1:80 > 10.0.0.5:5000": False,
        "udp 192.0.2.1:443 > 10.0.0.5:54": False,
        "udp 192.0.2.66:443 > 10.0.0.5:53 fragment=later": False,
        "tcp 192.0.2.1:443 > 10.0.0.5:5000": True,
        "udp 192.0.2.1:443 > 10.0.0.5:53": True,
        "udp 192.0.2.1:443 > 10.0.0.5:53 fragment=later": True,
        "icmp 192.0.2.1 > 10.0.0.5 type=3": True,
    }
    for packet, expected in needs_state.items():
        journey = tracer.send("fw.outside", parse_packet(packet))
        assert journey.agree
        assert any("rewriter" in s.where for s in journey.compiled.steps) == expected, packet


def test_a_direction_with_no_filter_opens_connections_and_passes_any_frame(write):
    tracer = tracer_of(read_chain(write(one(f'firewall: {{inbound: {{rules: ["{REPLIES}"]}}}}'))))
    request = tracer.send("f.inside", parse_packet("udp 10.0.0.5:5 > 192.0.2.1:53"))
    assert tracer.reply(request).written.outputs
    lldp = request.frame[:12] + b"\x88\xcc" + bytes(46)
    assert tracer.send("f.inside", lldp).written.outputs == [("f.outside", lldp)]
    assert tracer.send("f.outside", lldp).written.outputs == []


def test_a_clamp_before_a_deny_leaves_it_in_the_switch_but_a_limit_must_count_the_packet(chain):
    rules = [
        "-A FORWARD -p tcp --syn -j TCPMSS --set-mss 1400",
        "-A FORWARD -p tcp --dport 22 -m limit --limit 1/sec -j ACCEPT",
        "-A FORWARD -p tcp --dport 22:23 -j DROP",
        "-A FORWARD -m state --state ESTABLISHED -j ACCEPT",
        "-P FORWARD DROP",
    ]
    tracer = tracer_of(chain(rules))
    for port, needs_state in (22, True), (23, False), (24, True):
        journey = tracer.send("fw.outside", parse_packet(f"tcp 192.0.2.1:5 > 10.0.0.5:{port}"))
        assert journey.agree
        assert any("rewriter" in step.where for step in journey.compiled.steps) == needs_state


@pytest.mark.parametrize("more", slow_but(["", NAPT, CARRIER, ROUTER + NAPT], "", NAPT))
@pytest.mark.parametrize("packet", ["tcp {}:1234 > {}:443", "icmp {} > {}"])
def test_a_trace_lets_the_reply_in(chain, more, packet):
    read = chain(more=more)
    tracer = tracer_of(read)
    request = tracer.send("fw.inside", parse_packet(packet.format("10.0.0.5", "198.51.100.7")))
    reply = tracer.reply(request)
    assert (
        request.agree
        and reply.agree
        and [port for port, _ in reply.written.outputs] == ["fw.inside"]
    )
    for journey, state in (request, "NEW"), (reply, "ESTABLISHED"):
        for way in journey.written, journey.compiled:
            assert any(f"its state is {state}" in step.does for step in way.steps)


@pytest.mark.parametrize("target", slow_but(["ovs", "openflow13", "onos", "p4", "software"], "ovs"))
@pytest.mark.parametrize("more", slow_but(["", NAPT, ROUTER + CARRIER], NAPT))
def test_it_is_proved_on_every_target(write, target, more):
    source = write(
        text(["deny tcp any any eq 23", REPLIES, "permit tcp any any eq 80 state new"], more=more)
    )
    assert chainfold("verify", source, "--target", target).stdout.startswith("proved")


@SLOW
def test_files_that_take_one_state_for_another_are_not_proved(write, tmp_path):
    chainfold(
        "compile",
        write(text(["permit ip any any state established,invalid"])),
        "--target",
        "ovs",
        "-o",
        tmp_path / "out",
    )
    done = chainfold(
        "verify",
        write(text(["permit ip any any state established"])),
        "--compiled",
        tmp_path / "out",
        "--json",
        status=1,
    )
    assert json.loads(done.stdout)["findings"]


def test_an_assertion_may_except_what_a_connection_lets_in(chain):
    never = "assertions:\n  closed:\n    never: {from: outside, to: inside, leaving: tcp or udp or icmp}\n"
    assert broken_assertions(chain(more=never))
    assert not broken_assertions(chain(more=never + "    except: replies\n"))
    leaky = [REPLIES, "permit tcp any any eq 22 state invalid"]
    assert broken_assertions(chain(leaky, more=never + "    except: replies\n"))


def changes(old, new):
    found = compare(old, new, lambda _: None)["changes"]
    return {
        (
            c["change"],
            c["entry"],
            *c.get("states", ()),
            c["rules"][0]["match"].removeprefix("part of "),
        )
        for c in found
    }


def test_a_diff_names_the_states_in_which_packets_fare_differently(chain):
    ssh = "permit tcp any any eq 22 state new"
    assert changes(chain(), chain([REPLIES, ssh])) == {
        ("allowed", "fw.outside", "NEW", "tcp any > any:22")
    }
    assert changes(chain([REPLIES, ssh]), chain(["deny tcp any any eq 22", REPLIES, ssh])) == {
        ("dropped", "fw.outside", "NEW", "ESTABLISHED", "tcp any > any:22")
    }
    assert changes(chain([REPLIES, ssh]), chain([ssh, REPLIES])) == set()


def test_check_finds_a_line_dead_only_if_it_is_so_in_every_state(chain):
    rules = [
        REPLIES,
        "deny ip any any state invalid",
        "permit tcp any any eq 22",
        "permit tcp any any eq 80 state established",  # Line 9.
        "permit tcp host 192.0.2.1 any eq 22 state new",
    ]
    read = chain(rules)
    found = check(read, driver.plan_of(read), lambda _: None)["findings"]
    assert [(f["kind"], f["place"].rpartition(":")[2]) for f in found] == [
        ("shadowed", "9"),
        ("shadowed", "10"),
    ]


@SLOW
def test_the_report_says_what_each_state_leads_to(write, tmp_path):
    chainfold("compile", write(text(more=NAPT)), "--target", "ovs", "-o", tmp_path / "out")
    [page] = (tmp_path / "out").glob("*.html")
    assert all(words in page.read_text() for words in ("If it is ESTABLISHED", "fw/connections"))


SHARED = """\
*nat
-A PREROUTING -i wan0 -p tcp --dport 8080 -j DNAT --to-destination 10.0.0.80:80
-A POSTROUTING -o wan0 -j MASQUERADE
COMMIT
*filter
:FORWARD DROP [0:0]
-A FORWARD -m state --state RELATED,ESTABLISHED -j ACCEPT
-A FORWARD -i lan0 -j ACCEPT
-A FORWARD -p icmp -m limit --limit 1/s -j ACCEPT
-A FORWARD -p tcp --dport 80 -m recent --set --name web
-A FORWARD -p tcp --dport 80 -m recent --update --hitcount 9 --name web -j REJECT
-A FORWARD -d 10.0.0.80 -p tcp --dport 80 -j ACCEPT
COMMIT
"""


def home_router(folder, name, nat="auto", before=""):
    (folder / f"{name}.v4").write_text(SHARED)
    (folder / f"{name}.yaml").write_text(f"""\
functions:
{before}  fw:
    firewall:
      address: 203.0.113.1
      nat: {nat}
      outbound: {{file: {name}.v4, in_interface: lan0, out_interface: wan0}}
      inbound: {{file: {name}.v4, in_interface: wan0, out_interface: lan0}}
""")
    return folder / f"{name}.yaml"


def test_a_line_that_one_direction_needs_is_not_unreachable(tmp_path):
    read = read_chain(home_router(tmp_path, "a", "ignore"))
    assert check(read, driver.plan_of(read), lambda _: None)["findings"] == []


def test_a_limit_is_the_same_in_a_file_of_another_name(tmp_path):
    assert changes(*(read_chain(home_router(tmp_path, name, "ignore")) for name in "ab")) == set()


@SLOW
def test_patterns_that_differ_only_in_their_order_of_ports_are_proved(tmp_path):
    """A source port that a forward has taken is replaced at random, and any other is kept."""
    source = home_router(tmp_path, "a", before=ROUTER)
    assert chainfold("verify", source, "--target", "ovs").stdout.startswith("proved")
