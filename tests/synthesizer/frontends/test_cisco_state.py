"""State and list settings in Cisco-style rules, judged by the interpreter. ASA tests use the helpers."""

import json

import pytest
from test_filters import meaning, parse, refusal

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.reference.interpreter import Interpreter
from support.packets import ACK, RST, SYN, icmp, reply_to, tcp, udp

HOST, SERVER = "10.0.0.5:1234", "198.51.100.7:443"


class Firewall:
    def __init__(self, folder, text="", **filters):
        (folder / "device.cfg").write_text(text)
        filters = {
            way: {"rules": own} if isinstance(own, list) else {"file": "device.cfg", **own}
            for way, own in filters.items()
        }
        path = folder / "chain.yaml"
        path.write_text(json.dumps({"functions": {"fw": {"firewall": filters}}}, indent=1))
        self.chain = read_chain(path)
        self._interpreter = Interpreter(self.chain)

    def passes_out(self, frame):
        return bool(self._interpreter.send("fw.inside", frame))

    def passes_in(self, frame):
        return bool(self._interpreter.send("fw.outside", frame))

    def timeouts(self):
        tables = {getattr(each.behaviour, "table", None) for each in self.chain.elements.values()}
        return sorted(table.timeouts.other for table in tables if table)


@pytest.mark.parametrize("states", ["established,related", "RELATED, established log"])
def test_state_admits_replies_and_errors_but_nothing_unasked(states, tmp_path):
    fw = Firewall(tmp_path, inbound=[f"permit ip any any state {states}"])
    query = udp(HOST, SERVER)
    error = icmp("192.0.2.1", "10.0.0.5", kind=11, payload=query[14:42])
    assert not fw.passes_in(error)
    assert not fw.passes_in(reply_to(query))
    assert fw.passes_out(query)
    assert fw.passes_in(error)
    assert fw.passes_in(reply_to(query))


def test_fragments_are_refused_in_both_directions_of_a_stateful_firewall(tmp_path):
    rules = ["deny ip any any fragments", "permit ip any any"]
    with pytest.raises(ChainfoldError) as caught:
        Firewall(tmp_path, outbound=rules, inbound=["permit ip any any state new", rules[0]])
    assert str(caught.value).count("judges whole datagrams") == 2


REFLEXIVE = """\
ip reflexive-list timeout 120
ip access-list extended OUT
 permit tcp any any eq 443 reflect BACK
 permit udp any any reflect BACK timeout 30
 permit tcp any any eq 22
ip access-list extended IN
 deny ip host 203.0.113.9 any
 evaluate BACK
 permit tcp any any eq 25
"""
SHOWN = """\
Reflexive IP access list BACK
     permit udp host 198.51.100.7 eq 443 host 10.0.0.5 eq 1234 (3 matches) (time left 296)
Extended IP access list IN
    10 deny ip host 203.0.113.9 any
    20 evaluate BACK
    30 permit tcp any any eq smtp
Extended IP access list OUT
    10 permit tcp any any eq 443 reflect BACK (12 matches)
    20 permit udp any any reflect BACK
    30 permit tcp any any eq 22
Reflexive IP access list OLD
     permit tcp host 198.51.100.7 eq 23 host 10.0.0.5 eq 1234 (time left 5)
"""


@pytest.mark.parametrize(
    ("text", "timeouts"), [(REFLEXIVE, [30, 120]), (SHOWN, [300])], ids=["configured", "shown"]
)
def test_evaluate_admits_the_replies_to_what_was_reflected(text, timeouts, tmp_path):
    fw = Firewall(tmp_path, text, outbound={"acl": "OUT"}, inbound={"acl": "IN"})
    assert fw.timeouts() == timeouts
    for frame, answered in [
        (udp(HOST, SERVER), True),
        (tcp(HOST, SERVER, flags=SYN), True),
        (tcp(HOST, "198.51.100.7:22", flags=SYN), False),  # Its entry does not reflect.
        (udp(HOST, "203.0.113.9:53"), False),  # A deny comes before the `evaluate`.
    ]:
        assert not fw.passes_in(reply_to(frame))
        assert fw.passes_out(frame)
        assert fw.passes_in(reply_to(frame)) == answered
    assert fw.passes_in(tcp(SERVER, "10.0.0.5:25", flags=SYN))
    assert fw.passes_in(tcp(SERVER, HOST, flags=RST))
    assert not fw.passes_in(tcp(SERVER, HOST, flags=ACK))


def test_a_later_fragment_is_permitted_without_being_reflected(tmp_path):
    fw = Firewall(tmp_path, REFLEXIVE, outbound={"acl": "OUT"}, inbound={"acl": "IN"})
    assert fw.passes_out(udp(HOST, SERVER, fragment=100))
    assert not fw.passes_in(udp(SERVER, HOST))


@pytest.mark.parametrize(
    ("setting", "passes"),
    [
        ("statistics per-entry\n ignore routable", [True, True, False, False]),
        ("fragments deny-all", [False, False, False, False]),
        ("fragments permit-all", [True, True, True, False]),
        ("fragments deny-all\n no fragments deny-all", [True, True, False, False]),
        ("fragment-rules", [True, True, False, False]),
        ("no fragment-rules", [False, True, False, False]),
    ],
)
def test_a_lists_settings_decide_on_later_fragments(setting, passes, tmp_path):
    text = f"""ip access-list A\n {setting}
 10 deny ip 10.0.0.4/32 any fragments
 20 permit tcp 10.0.0.1/32 any eq 443
 30 permit ip 10.0.0.2/32 any
 40 deny ip any any"""
    fw = Firewall(tmp_path, text, outbound={})
    later = [tcp(f"10.0.0.{n}:5", SERVER, fragment=9) for n in (1, 2, 3, 4)]
    assert [fw.passes_out(frame) for frame in later] == passes
    assert fw.passes_out(tcp("10.0.0.1:5", SERVER))
    assert not fw.passes_out(tcp("10.0.0.3:5", SERVER))


@pytest.mark.parametrize(
    "text",
    [
        "IP Access List A [readonly]\n   counters per-entry\n   10 permit tcp 10.0.0.0/8 any eq ldaps"
        " mirror session s [match 5 packets, 0:00:07 ago]\n\nTotal rules configured: 1\n"
        "Configured on Ingress: Et1\nActive on     Ingress: Et1",
        "IPv4 address object-group G\n  10 10.0.0.0/8\nProtocol port object-group P\n  10 eq 636\n"
        "IP access list A\n  10 permit tcp addrgroup G any portgroup P capture session 1 [match=3]",
    ],
    ids=["eos", "nx-os"],
)
def test_what_a_switch_shows_is_read(text):
    assert meaning(parse(text)) == meaning(parse("permit tcp 10.0.0.0/8 any eq 636"))


@pytest.mark.parametrize("state", ["active", "inactive"])
def test_the_chain_says_whether_a_time_range_is_active(state, tmp_path):
    text = (
        "access-list 101 permit udp any any\ntime-range Day\naccess-list 101 permit tcp any any\n"
    )
    text += "time-range Day\n periodic daily 8:00 to 17:00"
    fw = Firewall(tmp_path, text, outbound={"time_ranges": {"Day": state}})
    assert fw.passes_out(udp(HOST, SERVER)) == (state == "active")
    assert fw.passes_out(tcp(HOST, SERVER))


def test_all_of_a_files_problems_are_reported_in_one_run():
    text = """\
interface Gi0/1
 ip verify unicast source reachable-via rx
 ip policy route-map P
 ip access-group A in
object-group network G
 host 1.2.3
 10.0.0.0 0.0.0.255
ip access-list extended A
 permit ip object-group G any
 permit ip any object-group G
 permit tcp any any eq htp
 permit ip any any option any-options
acess-list A deny ip any any
"""
    lines = refusal(text, interface="Gi0/1").splitlines()
    assert sorted(int(line.split(":")[1]) for line in lines) == [2, 3, 6, 7, 11, 12, 13]


def test_a_next_hop_is_the_exit_that_the_chain_names():
    text = """ipv4 access-list A
 10 deny udp any any nexthop1 ipv4 192.0.2.1
 20 permit tcp any any eq 80 nexthop1 vrf red ipv4 192.0.2.1 nexthop2 ipv4 192.0.2.2 log
 30 permit icmp any any nexthop1 vrf blue"""
    assert "as in 'blue': permit" in refusal(text, diversions=(("192.0.2.1", 1),))
    cases = parse(text, diversions=(("192.0.2.1", 1), ("blue", 2)))
    outputs = {(case.place.line, case.output) for case in cases if case.place.line}
    assert outputs == {(2, None), (3, 1), (4, 2)}
