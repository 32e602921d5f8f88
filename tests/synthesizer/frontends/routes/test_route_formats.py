"""Routers' own tables and static routes, in each vendor's words."""

import contextlib
import gzip
import random

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.frontends.routes.parse import read_routes
from support.route_files import EXPECTED, FATES, SAMPLES, fates

SAVED = {
    "clean": str.encode,
    "windows": lambda text: text.replace("\n", " \r\n").encode("utf-16"),
    "tabs": lambda text: text.replace("  ", "\t").encode(),
    "double-spaced": lambda text: text.replace("\n", "\n\n").encode(),
    "pager": lambda text: text.replace("\n", "\n --More-- \b\b\b   \b\b\b", 3).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.fixture
def file(click):
    return lambda text: click(text, "routes.txt")


@pytest.mark.parametrize("name", SAMPLES)
def test_every_format_gives_the_same_table_however_it_is_saved(name, tmp_path):
    for how, saved in SAVED.items():
        (tmp_path / "routes").write_bytes(saved(SAMPLES[name]))
        assert fates(tmp_path / "routes", FATES) == EXPECTED[name], how


@pytest.mark.parametrize("name", SAMPLES)
def test_a_prompt_may_come_before_and_after(name, file):
    prompt = "op@edge> " if "junos" in name else "op@edge:~$ " if "bird" in name else "edge#"
    command = "cat bird.conf" if name == "bird static" else "show configuration"
    assert fates(file(f"{prompt}{command}\n{SAMPLES[name]}{prompt}"), FATES) == EXPECTED[name]


@pytest.mark.parametrize(
    ("name", "address"), [("ios", "9.9.9.9"), ("cef", "192.0.2.255"), ("ip route", "192.0.2.255")]
)
def test_what_the_dumped_router_kept_for_itself_is_not_forwarded(name, address, file):
    assert fates(file(SAMPLES[name]), [address]) == {address: "receive"}


BLUE = {
    "ios": "Routing Table: blue\nCodes: S - static\nS 8.0.0.0/8 is directly connected, Null0\n",
    "eos": "VRF: blue\nCodes: S - static\n S 8.0.0.0/8 is directly connected, Null0\n",
    "frr": "VRF blue:\nS>* 8.0.0.0/8 [1/0] unreachable (blackhole)\n",
    "nx-os": 'IP Route Table for VRF "blue"\n8.0.0.0/8, ubest/mbest: 1/0\n *via Null0, [1/0], 1w, static',
    "junos": "blue.inet.0: 1 destinations, 1 routes\n8.0.0.0/8 *[Static/5] 1w\n Discard\n",
    "birdc": "Table blue:\n8.0.0.0/8 blackhole [static1 10:00:00.000] * (200)\n",
    "frr json": '{"blue": {"8.0.0.0/8": [{"selected": true, "nexthops": [{"fib": true, "unreachable": true}]}]}}',
    "bird static": "protocol static { ipv4 { table blue; }; route 8.0.0.0/8 blackhole; }",
    "xr static": "",
    "junos set": "",
}


@pytest.mark.parametrize("name", BLUE)
def test_a_vrf_and_the_global_table_stay_apart(name, file):
    path, asked = file(SAMPLES[name] + BLUE[name]), ["8.8.8.8", "172.16.5.9"]
    assert fates(path, FATES) == EXPECTED[name]
    assert list(fates(path, asked, "blue").values()) == ["blackhole", "none"]
    with pytest.raises(ChainfoldError, match="routes in VRF 'red'; set 'vrf' to one of blue"):
        read_routes(path, "red")


@pytest.mark.parametrize("name", ["ios", "eos", "nx-os", "birdc", "frr json"])
def test_a_listing_of_one_vrf_needs_no_name(name, file):
    assert fates(file(BLUE[name]), ["8.8.8.8"]) == {"8.8.8.8": "blackhole"}


def test_another_vrfs_problems_are_not_in_the_way(file):
    path = file(f"{SAMPLES['ios']}{BLUE['ios']}B 9.0.0.0/8 [20/0] via 10.0.0.9 (red), 1w1d\n")
    assert fates(path, FATES) == FATES
    with pytest.raises(ChainfoldError, match="the next hop is in VRF 'red'"):
        read_routes(path, "blue")


def test_linuxs_other_tables_are_used_only_by_name(file):
    path = file("default via 10.0.0.9 dev eth0 table 7\ndefault via 192.0.2.2 dev eth1\n")
    found = [fates(path, ["8.8.8.8"], table)["8.8.8.8"] for table in ("7", "main")]
    assert found == ["10.0.0.9", "192.0.2.2"]
    with pytest.raises(ChainfoldError, match="'throw' goes on to another table"):
        read_routes(file("throw 8.0.0.0/8 table 7\n"), "7")


CODES, CEF = "Codes: C - connected\n", "Prefix Next Hop Interface\n"
JUNOS = "set routing-options static route 8.0.0.0/8"
XR = "router static\n address-family ipv4 unicast\n"


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (f"{CODES}O 172.16.5.0 [110/2] via 10.0.0.9", 2, "no line 'is subnetted'"),
        (f"{CODES}9.0.0.0/24 is subnetted, 1 subnets\nO 8.1.1.0 [1/0] via 10.0.0.9", 3, "no length"),
        (f"{CODES}O 8.0.0.0/8\nO 9.0.0.0/8 [110/2] via 10.0.0.9", 2, "has no next hop"),
        (f"{CODES}O 8.0.0.0/8 [110/2] via 10.0.0.9, Gi0/\n1", 3, "'1' is not a line of"),
        (f"{CODES}S db 255.255.255.255 [1/0] via 10.0.0.9, inside", 2, "run 'no names'"),
        (f"{CODES}V 8.0.0.0 255.0.0.0 connected by VPN (advertised), outside", 2, "unencrypted"),
        (f"{CODES}B E 8.0.0.0/8 [200/0] via VTEP 10.0.0.9 VNI 7", 2, "cannot be honoured"),
        ("B>* 8.0.0.0/8 [20/0] via 10.0.0.9, eth0, label 16, weight 1", 1, "'label 16' cannot"),
        ("B>r 8.0.0.0/8 [20/0] via 10.0.0.9, eth0\n" + SAMPLES["frr"], 1, "has no next hop"),
        (SAMPLES["ios"] * 2, 22, "second listing"),
        (SAMPLES["cef"] * 2, 12, "second listing"),
        ("8.0.0.0/8, ubest/mbest: 1/0\n *via 10.0.0.9%red, [1/0], 1w, static", 2, "in VRF 'red'"),
        ("8.0.0.0/8, ubest/mbest: 1/0\n *via 10.0.0.9, [1/0], 1w, bgp-1, segid: 7", 2, "'segid: 7'"),
        (f"{CEF}8.0.0.0/8 10.0.0.9 eth0 PUSH 16", 2, "cannot be honoured"),
        (f"{CEF}8.0.0.0/8 attached", 2, "does not say where 8.0.0.0/8 leads"),
        ("8.0.0.0/8, epoch 0\n nexthop 10.0.0.9 eth0 label 16", 2, "'label 16' cannot"),
        ("8.0.0.0/8, epoch 0\n lookup in table red", 1, "has no next hop"),
        (SAMPLES["route -n"] + "default _gateway 0.0.0.0 UG 0 0 0 eth0", 8, "with -n"),
        ("8.0.0.0/8 unicast [p 10:00] (100)\n via 10.0.0.9 on eth0", 1, "show route primary"),
        ("8.0.0.0/8 unicast [p 10:00] * (100)\n via 10.0.0.9 on eth0 mpls 16", 2, "cannot be"),
        ('[{"dst": "8.0.0.0/8", "dev": "eth0"},\n{"dst": "9.0', 2, "not valid JSON"),
        ('[\n{"dst": "8.0.0.0/8", "dev": "eth0", "tos": "0x10"}]', 2, "'tos' cannot be"),
        ('[{"dst": "8.0.0.0/8", "dev": "eth0", "metrics": [{"mtu": 9}]}]', 1, "'mtu' cannot be"),
        ('{"vrfs": {"default": {"routes": {}}}}', 1, "is not as 'ip -j route' or FRR's"),
        ('{"8.0.0.0/8": [{"selected": true}]}', 1, "installed no next hop"),
        pytest.param("[{}," + "[" * 100_000, 1, "nested too deep", id="json depth"),
        (f"{XR}  8.0.0.0/8 10.0.0.9 track up", 3, "nothing here would withdraw it"),
        (f"{XR}  8.0.0.0/8 vrf red 10.0.0.9", 3, "'vrf' cannot be honoured"),
        ("interface Gi0/0\n nameif inside\n shutdown\nroute inside 0 0 10.0.0.9", 4, "shuts down"),
        (f"{JUNOS} next-table red.inet.0", 1, "'next-table' cannot be honoured"),
        (f"{JUNOS} next-hop 10.0.0.9 preference 7", 1, "more follows 'next-hop'"),
        (f"{JUNOS} preference 7", 1, "has no next hop"),
        (
            f"{JUNOS} next-hop 10.0.0.9\nset interfaces ge-0/0/0 disable\n"
            "set interfaces ge-0/0/0 unit 0 family inet address 10.0.0.1/24",
            1,
            "'ge-0/0/0.0', which is disabled",
        ),
        ('protocol static {\n include "more.conf";\n}', 2, "may hold routes"),
        ("protocol static { ipv4 {\n import none; }; route 8.0.0.0/8 drop; }", 2, "'import none'"),
        ("route 8.0.0.0/8 drop;\nroute 8.0.0.0/8 via 10.0.0.9;", 2, "BIRD uses only one"),
        ("protocol static {\n route 8.0.0.0/8 drop;", 1, "ends within"),
        pytest.param("protocol static ;" + "{" * 65, 1, "over 64 deep", id="bird depth"),
        pytest.param(CODES + "x" * 5000, 2, "over 4,096 characters", id="long line"),
        pytest.param("".join(f"default 10.0.0.{n}\n" for n in range(2, 35)), 33, "over 32", id="paths"),
    ],
)  # fmt: skip
def test_what_cannot_be_honoured_is_refused_with_its_line(text, line, message, file):
    with pytest.raises(ChainfoldError, match=message) as raised:
        fates(file(text), [])
    assert (raised.value.place.line, raised.value.others) == (line, ())


@pytest.mark.parametrize("name", SAMPLES)
def test_all_of_a_files_problems_are_reported_at_once(name, file):
    text = SAMPLES[name].replace("198.18.0.0", "198.18.0.1").replace("203.0.113.0", "203.0.113.1")
    with pytest.raises(
        ChainfoldError, match=r"198.18.0.1/15 has host bits.*\n.*203.0.113.1/24 has"
    ):
        read_routes(file(text))


def test_each_missing_interface_and_next_hop_is_named_once(file):
    text = "8.0.0.0/8 1.1.1.1 a0\n9.0.0.0/8 1.1.1.2 a0\n7.0.0.0/8 b0\n6.0.0.0/8 1.1.1.3\n"
    with pytest.raises(ChainfoldError) as raised:
        fates(file(text), [])
    assert [e.place.line for e in (raised.value, *raised.value.others)] == [1, 3, 4]


@pytest.mark.parametrize("rounds", [20, pytest.param(1500, marks=pytest.mark.slow)])
def test_damaged_files_are_read_or_refused(rounds, file):
    rng, read = random.Random(7), 0
    words = [*" ".join(SAMPLES.values()).split(), "", "\n", "²", "9" * 5000, "\f", *'{}[];,"/%#']
    for text in [*SAMPLES.values()] * rounds:
        parts = text.replace("\n", " \n ").split(" ")
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(parts))
            parts[at : at + rng.choice([0, 1, 1, 2, 20])] = [rng.choice(words)]
        with contextlib.suppress(ChainfoldError):
            read += bool(fates(file(" ".join(parts)), ["8.8.8.8"]))
    assert 0 < read < rounds * len(SAMPLES)
