"""Route files, judged by where a router sends packets."""

import contextlib
import random
import time
from ipaddress import IPv4Address

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.frontends.routes.parse import read_routes
from chainfold.synthesizer.frontends.routes.resolve import Attached, build_table
from chainfold.synthesizer.reference.interpreter import Interpreter
from support import packets

CHAIN = """\
functions:
  rt:
    router:
      interfaces:
        lan: {networks: 10.0.0.0/24, aliases: [eth0, GigabitEthernet0/0]}
        wan: {networks: 192.0.2.0/24, aliases: [eth1, GigabitEthernet0/1]}
        dmz: {aliases: [eth2.7, Vlan7]}
      routes: {file: routes.txt%s}
"""
LIST = """\
# The same table in each format.
default 192.0.2.1
10.0.0.0/8 drop
10.1.0.0/16 10.0.0.9  # A customer.
10.1.2.3 192.0.2.1 wan
172.16.0.0/24 dmz
198.51.100.0/24 172.16.0.9
"""
LINUX = """\
default via 10.0.0.9 dev eth0 proto dhcp src 10.0.0.1 metric 600
default via 192.0.2.1 dev eth1 proto static metric 100 onlink
unreachable 10.0.0.0/8 proto bird
10.0.0.0/24 dev eth0 proto kernel scope link src 10.0.0.1
10.1.0.0/16 via 10.0.0.9 dev eth0 table main
10.1.2.3 via 192.0.2.1 dev eth1
172.16.0.0/24 dev eth2.7 proto kernel scope link src 172.16.0.1 linkdown
172.16.0.0/24 dev eth0 proto kernel scope link src 172.16.0.2
198.51.100.0/24 nhid 7 via 172.16.0.9 dev eth2.7 proto bgp metric 20
"""
IOS = """\
hostname edge
banner motd ^C
ip route 8.0.0.0 255.0.0.0 Null0
^C
interface GigabitEthernet0/0
 no ip route-cache
ip route static bfd GigabitEthernet0/1 192.0.2.1
ip route 0.0.0.0 0.0.0.0 10.0.0.9 200 name backup
ip route 0.0.0.0 0.0.0.0 192.0.2.1 name "main way out" tag 5
ip route 8.8.0.0 255.255.0.0 10.0.0.9 255
ip route 10.0.0.0 255.0.0.0 Null 0 254
ip route 10.1.0.0 255.255.0.0 10.0.0.9 permanent
ip route 10.1.2.3 255.255.255.255 GigabitEthernet0/1 192.0.2.1
ip route 172.16.0.0 255.255.255.0 Vlan7
ip route 198.51.100.0 255.255.255.0 172.16.0.9
ip route vrf blue 8.8.8.0 255.255.255.0 Vlan7
ipv6 route ::/0 2001:db8::1
end
"""
FATES = {
    "8.8.8.8": "wan", "10.0.0.7": "lan", "10.2.0.1": None, "10.1.2.2": "lan",
    "10.1.2.3": "wan", "172.16.0.200": "dmz", "198.51.100.1": "dmz", "192.0.2.77": "wan",
}  # fmt: skip
SAVED = {
    "clean": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without bom": lambda text: text.encode("utf-16-le"),
    "no final newline": lambda text: text.rstrip().encode(),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "capitals": lambda text: text.upper().replace("^c", "^C").encode(),
    "colours": lambda text: text.replace("\n", "\x1b[0m\n\x1b[32m").encode(),
    "pager": lambda text: text.replace("\n", "\n --More-- \b\b\b   \b\b\b").encode(),
    "shell prompt": lambda text: f"op@edge:~$ ip route show\n{text}[op@edge ~]$ ".encode(),
    "router prompt": lambda text: f"edge#show running-config\n{text}edge#".encode(),
}


def chain_with(folder, routes, more=""):
    (folder / "routes.txt").write_bytes(routes if isinstance(routes, bytes) else routes.encode())
    (folder / "chain.yaml").write_text(CHAIN % more)
    return read_chain(folder / "chain.yaml")


def fate(chain, address):
    outputs = Interpreter(chain).send("rt.lan", packets.udp("10.0.0.5:1", f"{address}:2"))
    return outputs[0].port.removeprefix("rt.") if outputs else None


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("text", [LIST, LINUX, IOS], ids=["list", "linux", "ios"])
def test_every_format_gives_the_same_table_however_it_is_saved(text, saved, tmp_path):
    chain = chain_with(tmp_path, SAVED[saved](text))
    assert {address: fate(chain, address) for address in FATES} == FATES


def test_a_list_may_come_from_a_spreadsheet(tmp_path):
    chain = chain_with(tmp_path, "Prefix,Next hop\n8.0.0.0/8,10.0.0.9\n9.0.0.0/8;192.0.2.1\n")
    assert [fate(chain, f"{n}.0.0.1") for n in (7, 8, 9)] == [None, "lan", "wan"]


@pytest.mark.parametrize("word", ["blackhole", "reject", "blackhole 20"])
def test_frrs_discarding_routes_forward_nothing(word, tmp_path):
    chain = chain_with(tmp_path, f"ip route 8.0.0.0/8 192.0.2.1\nip route 8.8.0.0/16 {word}\n")
    assert [fate(chain, "8.1.1.1"), fate(chain, "8.8.8.8")] == ["wan", None]


def test_a_vrf_has_only_its_own_routes(tmp_path):
    chain = chain_with(tmp_path, IOS, ", vrf: blue")
    assert [fate(chain, "8.8.8.8"), fate(chain, "9.9.9.9")] == ["dmz", None]
    with pytest.raises(
        ChainfoldError, match="no static routes in VRF 'red'; set 'vrf' to one of blue"
    ):
        chain_with(tmp_path, IOS, ", vrf: red")


GLOBAL = "ip route 8.0.0.0/8 192.0.2.1\n"
GUEST = "ip route 9.0.0.0/8 10.0.0.9\n"
VRFS = {
    "ios and eos": GLOBAL + GUEST.replace("route", "route vrf GUEST"),
    "nx-os": f"{GLOBAL}vrf context GUEST\n  rd auto\n  {GUEST}interface Ethernet1/1",
    "nx-os, global last": f"vrf context GUEST\n  {GUEST}!\n{GLOBAL}",
    "nx-os, default named": f"vrf context GUEST\n  {GUEST}vrf context default\n  {GLOBAL}",
    "frr": f"vrf GUEST\n {GUEST}exit-vrf\n{GLOBAL}",
    "typed": f"s(config)# vrf context GUEST\ns(config-vrf)# {GUEST}s(config)# {GLOBAL}",
    "of an interface": f"interface Et1\n   vrf GUEST\n!\n{GLOBAL}vrf context GUEST\n  {GUEST}",
}


@pytest.mark.parametrize("dialect", VRFS)
def test_a_vrf_and_the_global_table_stay_apart(dialect, tmp_path):
    for more, expected in ("", ["wan", None]), (", vrf: GUEST", [None, "lan"]):
        chain = chain_with(tmp_path, VRFS[dialect], more)
        assert [fate(chain, "8.0.0.1"), fate(chain, "9.0.0.1")] == expected


def test_what_changes_no_route_is_not_in_the_way(tmp_path):
    others = """\
interface GigabitEthernet0/0
 shutdown
 no shutdown
interface GigabitEthernet0/9
 ip address 172.31.0.1 255.255.255.0
 ip policy route-map OTHER
 shutdown
object-group ip address HOSTS
 10.0.0.0/8
 10.0.0.0 255.0.0.0
banner login
ip route 9.0.0.0/8 10.0.0.9
EOF
ip mroute 9.0.0.0 255.0.0.0 10.0.0.9
ip route 8.0.0.0 255.0.0.0 GigabitEthernet0/0 name a!b 200
ip route 8.0.0.0 255.0.0.0 GigabitEthernet0/1 100 ! The cheaper one.
"""
    chain = chain_with(tmp_path, others)
    assert [fate(chain, "8.0.0.1"), fate(chain, "9.0.0.1")] == ["wan", None]


def test_a_route_keeps_its_line_and_its_last_gateway(tmp_path):
    path = tmp_path / "routes.txt"
    path.write_text("10.0.0.0/24 eth0\n\n8.0.0.0/8 9.0.0.1\n9.0.0.0/8 10.0.0.9\n")
    table = build_table(read_routes(path), [Attached(("eth0",), IPv4Address("10.0.0.1"), (), None)])
    found = [(r.place, str(IPv4Address(r.gateway))) for r in table.routes if r.gateway]
    assert found == [((str(path), 3, 0), "10.0.0.9"), ((str(path), 4, 0), "10.0.0.9")]


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("10.1.2.3/16 lan", 1, "host bits set; did you mean 10.1.0.0/16"),
        ("default lan\n10.0.0.256/32 lan", 2, "not an IPv4 prefix"),
        ("10.0.0.0/33 lan", 1, "not a prefix's mask"),
        ("2001:db8::/32 dev eth0", 1, "not an IPv4 prefix"),
        ("8.0.0.0 255.0.0.0 10.0.0.9", 1, "not an IPv4 next hop"),
        ("8.0.0.0/8 eth9", 1, "no interface 'eth9'; add it to 'interfaces'"),
        ("default wan\n8.0.0.0/8 9.9.9.9", 2, "no interface leads to the next hop 9.9.9.9"),
        ("8.0.0.0/8 9.0.0.1\n9.0.0.0/8 8.0.0.1", 1, "no interface leads"),
        ("8.0.0.0/8 lan\n8.0.0.0/8 drop", 2, "and line 1 have equal cost, but one of them drops"),
        ("8.0.0.0/8 10.0.0.8 10.0.0.9", 1, "several next hops"),
        ("default proto static\n8.0.0.0/8 lan", 1, "has no next hop"),
        ("8.0.0.0/8 lan\n\tnexthop via 10.0.0.9 dev eth0", 2, "follows no multipath route"),
        ("8.0.0.0/8 dev eth0 table 7", 1, "'table 7' cannot be honoured"),
        ("8.0.0.0/8 dev eth0 mtu 1400", 1, "'mtu 1400' cannot be honoured"),
        ("8.0.0.0/8 tos 0x10 dev eth0", 1, "'tos 0x10' cannot be honoured"),
        ("8.0.0.0/8 via inet6 fe80::1 dev eth0", 1, "not an IPv4 next hop"),
        ("nat 8.0.0.0/8 via 9.0.0.1", 1, "'nat' cannot be honoured"),
        ("default wan\nB>* 8.0.0.0/8 via 10.0.0.9", 2, "not an IPv4 prefix"),
        ("ip route 8.0.0.0 255.0.255.0 Vlan7", 1, "not a prefix's mask"),
        ("ip route 8.0.0.0 255.0.0.0 10.0.0.9 track 1", 1, "'track' cannot be honoured"),
        ("ip route 0.0.0.0 0.0.0.0 dhcp", 1, "'dhcp' cannot be honoured"),
        ("ip route 8.0.0.0 255.0.0.0 Vlan7\nno ip route 8.0.0.0 255.0.0.0", 2, "edits a config"),
        ("ip route 8.0.0.0 255.0.0.0 Vlan7\n9.0.0.0/8 lan", 2, "not in the form of the rest"),
        ("ip route 8.0.0.0 255.0.0.0 Vlan7\nbanner motd ^C", 0, "never closed"),
        ("hostname a\n12: ip route 8.0.0.0 255.0.0.0 Vlan7", 2, "not in the form of the rest"),
        (f"vrf context GUEST\n{GUEST}", 2, "not clear whether this route is in VRF 'GUEST'"),
        (f"vrf context GUEST\n  rd auto\n--More--  {GUEST}", 3, "not clear whether"),
        ("ip route 8.0.0.0/8 10.0.0.9 vrf GUEST", 1, "'vrf' cannot be honoured"),
        (f"{GLOBAL}router static\n vrf A\n  9.0.0.0/8 10.0.0.9", 4, "not in the form of the rest"),
        (f"{GLOBAL}!\nip rotue 9.0.0.0 255.0.0.0 Null0", 3, "not in the form of the rest"),
        (f"ip rou 9.0.0.0 255.0.0.0 Null0\n{GLOBAL}", 1, "not in the form of the rest"),
        (f"blackhole 9.0.0.0/8\n{GLOBAL}", 1, "not in the form of the rest"),
        (f"9.0.0.1 10.0.0.9\n{GLOBAL}", 1, "not in the form of the rest"),
        (f"{GLOBAL}200", 2, "the rest of the route above"),
        (f"{GLOBAL}no ip routing", 2, "changes which routes are used"),
        (f"hostname a\n{GLOBAL}hostname b\n{GUEST}", 3, "second configuration"),
        ("interface Vlan7\nshutdown\nip route 8.0.0.0/8 Vl7", 3, "line 2 shuts down"),
        (f"interface Gi0/1\n ip address 192.0.2.9/24\n shut\n{GLOBAL}", 4, "line 3 shuts down"),
        (f"interface Gi0/0\n ip policy route-map PBR\n{GLOBAL}", 2, "routes by a route map"),
        ("default dev eth0 metric 1024 pref medium", 1, "only an IPv6 route"),
        ("0.0.0.0 0.0.0.0 eth0", 1, "looks like a network"),
        ("128.0.0.0 128.0.0.0 eth0", 1, "looks like a network"),
        ("default dev eth0\n$ ip route add blackhole 8.0.0.0/8", 2, "edits a table"),
        ("default dev eth0\n# ip route show vrf red\n8.0.0.0/8 dev eth1", 3, "second listing"),
        ("Flags: X - disabled", 1, "this format is not one that is read"),
        ("# nothing", 0, "no routes"),
        pytest.param("\n" * 8_000_001, 0, "over 8,000,000 lines", id="lines"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_its_line(text, line, message, tmp_path):
    with pytest.raises(ChainfoldError, match=message) as raised:
        chain_with(tmp_path, text)
    assert raised.value.place[:2] == (str(tmp_path / "routes.txt"), line)


def test_a_large_table_is_read_quickly(tmp_path):
    count = 100_000
    text = "".join(
        f"{20 + (n >> 16)}.{n >> 8 & 255}.{n & 255}.0/24 192.0.2.{n % 200 + 1}\n"
        for n in range(count)
    )
    start = time.process_time()
    routes = chain_with(tmp_path, text).elements["rt/routes"].behaviour.routes
    assert time.process_time() - start < 5
    assert len(routes) == count + 2
    assert (routes[-1].address, routes[-1].place.line) == ((20 << 24) + (count - 1 << 8), count)


def test_damaged_files_are_read_or_refused(tmp_path):
    rng, path, read = random.Random(5), tmp_path / "routes.txt", 0
    words = [*(LIST + LINUX + IOS).split(), "", "\n", ",", '"', "/", "²", "9" * 5000, "\x0c", "!"]
    interfaces = [Attached((name,), None, (), None) for name in ("eth0", "eth1", "eth2.7")]
    for _ in range(2000):
        parts = "\n".join(rng.sample(rng.choice([LIST, LINUX, IOS]).split("\n"), 3)).split(" ")
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(parts))
            parts[at : at + rng.randrange(3)] = [rng.choice(words)]
        path.write_text(" ".join(parts))
        with contextlib.suppress(ChainfoldError):
            read += bool(build_table(read_routes(path), interfaces).routes)
    assert 0 < read < 2000
