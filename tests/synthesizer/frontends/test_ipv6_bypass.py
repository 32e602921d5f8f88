"""`ipv6` must not carry round a firewall what the firewall's own source filters."""

import subprocess
import sys

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.frontends.load import read_chain

CONFIGURATION = """\
interface GigabitEthernet0/1
 %s
 ip access-group EDGE in
interface GigabitEthernet0/2
 ip access-group OTHER in
 ipv6 traffic-filter SIX in
ip access-list extended EDGE
 permit tcp any any eq 443
"""
FILTERED = CONFIGURATION % "ipv6 traffic-filter SIX in"
FIREWALL = "  fw: {firewall: {exits: [spare], inbound: {file: rules, %s}}}\n"
BOTH_WAYS = "ipv6: {inside: outside, outside: inside}"


def write(folder, rules, rest=BOTH_WAYS, selection="interface: Gi0/1", before=""):
    (folder / "rules").write_text(rules)
    (folder / "chain.yaml").write_text(f"functions:\n{before}{FIREWALL % selection}{rest}")
    return folder / "chain.yaml"


def refused_line(path):
    """The line of the rules for which the chain is refused, or None."""
    try:
        read_chain(path)
    except ChainfoldError as error:
        if "this line filters IPv6" not in error.cause:
            raise
        return error.place.line
    return None


@pytest.mark.parametrize("selection", ["interface: Gi0/1", "acl: EDGE", "format: cisco"])
@pytest.mark.parametrize(
    ("line", "refused"),
    [
        ("ipv6 traffic-filter SIX in", 2),
        ("ipv6 traffic-filter IN out", 2),
        ("ipv6 access-group SIX ingress", 2),
        ("ipv6 access-group SIX in", 2),
        ("ipv6 port traffic-filter SIX in", 2),
        ("ipv6 trafic-filter SIX in", 2),
        ("ipv6 verify unicast reverse-path", 2),
        ("ipv6 address 2001:db8::1/64", None),
        ("ipv6 traffic-filter SIX in\n no ipv6 traffic-filter SIX in", None),
    ],
)
def test_a_filter_on_the_acls_interface_is_found(line, refused, selection, tmp_path):
    assert refused_line(write(tmp_path, CONFIGURATION % line, selection=selection)) == refused


@pytest.mark.parametrize(
    ("rest", "refused"),
    [
        ("", None),
        ("ipv6: {inside: outside, outside: drop}", None),
        ("ipv6: {outside: spare}", None),
        ("ipv6: {spare: inside}", 2),
        ("ports: {lan: fw.inside, wan: fw.outside}\nipv6: {wan: lan}", 2),
        ("  nat: {napt: {address: 203.0.113.1}}\nipv6: {outside: inside}", 2),
        ("  nat: {napt: {address: 203.0.113.1}}\nipv6: {outside: spare}", None),
    ],
)
def test_only_ipv6_that_would_cross_the_filter_is_refused(rest, refused, tmp_path):
    assert refused_line(write(tmp_path, FILTERED, rest)) == refused


def test_ipv6_may_pass_between_two_ports_on_one_side_of_the_firewall(tmp_path):
    router = (
        "  rt: {router: {interfaces: {a: {}, b: {}, outside: {}}, routes: [default outside]}}\n"
    )
    assert refused_line(write(tmp_path, FILTERED, "ipv6: {a: b, b: a}", before=router)) is None
    assert refused_line(write(tmp_path, FILTERED, "ipv6: {outside: b}", before=router)) == 2


@pytest.mark.parametrize(
    ("lines", "refused"),
    [
        ("ip6tables -P FORWARD DROP", 2),
        ("ip6tables -t raw -A PREROUTING -s 2001:db8::/32 -j DROP", 2),
        ("ip6tables -N x\nip6tables -A FORWARD -j x\nip6tables -A x -j REJECT", 4),
        ("ip6tables -P INPUT DROP\nip6tables -A FORWARD -i eth9 -j DROP", None),
    ],
)
def test_ip6tables_rules_in_the_same_file_count(lines, refused, tmp_path):
    script = f"iptables -P FORWARD DROP\n{lines}"
    assert refused_line(write(tmp_path, script, selection="in_interface: wan0")) == refused


def test_check_names_both_lines(tmp_path):
    command = [sys.executable, "-m", "chainfold", "check", write(tmp_path, FILTERED)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode
    assert "rules:2: this line filters IPv6" in done.stderr
    assert "chain.yaml:3" in done.stderr
