"""Choosing an ACL by its interface: which binding counts, and what else there is refused."""

import pytest
from test_filters import parse, refusal

NAMES = ["A", "B", "IN", "out", "INGRESS", "common"]
ACLS = "".join(f"ip access-list extended {n}\n permit ip any any\n" for n in NAMES) + "!\n"
FIRST = ACLS.count("\n") + 1  # The line that follows the ACLs.
BOUND = "interface GigabitEthernet0/1\n ip access-group A in\n"


def chosen(text, interface="Gi0/1", direction="in"):
    cases = parse(ACLS + text, interface=interface, direction=direction)
    return [NAMES[case.place.line // 2 - 1] for case in cases]


@pytest.mark.parametrize(
    ("lines", "acls"),
    [
        (" ip access-group IN in", ["IN"]),
        (" ip access-group out in\n ip access-group IN out", ["out"]),
        (" ipv4 access-group common A INGRESS ingress hardware-count", ["A", "INGRESS"]),
        (" ipv4 access-group common ingress compress level 3", ["common"]),
        (" ip port access-group B in", ["B"]),
        (" ip access-group A in\n ip access-group B in", ["B"]),
        (" ip access-group A in\nint gi 0/1\n ip access-group B in", ["B"]),
        (" ip access-group A in\ninterface range Gi0/0 - 3 , Gi1/1\n ip access-group B in", ["B"]),
        (" ip access-group A in\ninterface Gi0/2-3\n ip access-group B in", ["A"]),
        (" shutdown\ndefault interface Gi0/1\ninterface Gi0/1\n ip access-group B in", ["B"]),
        (" ip access-group A in\nip access-group B in", ["B"]),
        (" source template T\ntemplate T\n ip access-group B in", ["B"]),
        (" inherit port-profile T\n ip access-group A in\nport-profile T\n ip access-group B in", ["A"]),
        ("!\ninterface GigabitEthernet0/1 ipv4 access-group B ingress", ["B"]),
    ],
)  # fmt: skip
def test_the_binding_that_the_router_would_use_is_chosen(lines, acls):
    assert chosen(f"interface GigabitEthernet0/1\n{lines}") == acls


@pytest.mark.parametrize(
    "lines",
    [
        " shutdown\n no shutdown",
        " ip nat outside\n ip igmp access-group B\n description ip verify, and access-group",
        " ip verify unicast reverse-path\n no ip verify unicast reverse-path",
        " mac access-group M out\n service-policy output POLICED",
        " service-policy input MARK\npolicy-map MARK\n class voice\n  set dscp ef",
        " switchport access vlan 7\nvlan filter V vlan-list 1-6,8",
        "interface GigabitEthernet0/1.5\n shutdown",
        "router isis 1\n interface GigabitEthernet0/1\n  shutdown",
        "management ssh\n   ip access-group B in",
    ],
)
def test_what_drops_nothing_in_this_direction_is_not_in_the_way(lines):
    assert chosen(BOUND + lines) == ["A"]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (" shutdown", "stops all traffic"),
        (" ip verify unicast source reachable-via rx", "checks source addresses"),
        (" channel-group 1 mode active", "filters of a bundle"),
        (" ip policy route-map PBR", "by a route map"),
        (" zone-member security OUTSIDE", "keeps state"),
        (" ip inspect FW out", "keeps state"),
        (" crypto map VPN", "should have been encrypted"),
        (" mac port access-group M", "filters frames"),
        (" rate-limit input 8000 1500 2000 conform-action transmit exceed-action drop", "rate"),
        (" service-policy input ELSEWHERE", "may drop packets"),
        (" service-policy input P\npolicy-map P\n class c\n  service-policy Q\npolicy-map Q\n class d\n  drop", "may drop"),
        (" source template ELSEWHERE", "not in this file"),
        (" ip port access-group B in", "this port ACL as well"),
        (" ip access-group b in", "is not ACL 'B', and permits everything"),
        (" ip access-group B", "not clear what"),
        (" ip acess-group B in", "not clear what"),
        (" no ip access-group B in", "not clear what"),
        ("the rest of a description\n ip access-group B in", "interrupts an interface"),
        ("vlan filter V vlan-list 5 - 9\ninterface Gi0/1\n switchport access vlan 7", "filters a VLAN"),
    ],
)  # fmt: skip
def test_what_else_filters_on_the_interface_is_refused_but_the_acl_can_be_named(lines, words):
    message = refusal(ACLS + BOUND + lines, interface="Gi0/1", direction="in")
    assert message.startswith(f"rules:{FIRST + 2}: ")
    assert words in message
    assert parse(ACLS + BOUND + lines, acl="A")


def test_a_vlan_acl_is_refused_on_the_interface_of_its_vlan():
    text = "vlan filter V vlan-list 10\ninterface Vlan10-11\n ip access-group A in"
    assert "filters a VLAN" in refusal(ACLS + text, interface="Vlan10")
    assert chosen(text, "Vlan11") == ["A"]


def test_a_huge_range_is_refused_at_once():
    assert "over 200,000 interfaces" in refusal(ACLS + "interface Vlan1-999999999", acl="A")
