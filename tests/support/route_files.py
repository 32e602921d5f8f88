"""One routing table in every format, and what a router that has read it does with an address."""

import json
import struct
from ipaddress import IPv4Address, IPv4Network

from chainfold.common.errors import Place
from chainfold.synthesizer.frontends.routes.parse import read_routes
from chainfold.synthesizer.frontends.routes.resolve import Attached, build_table
from chainfold.synthesizer.frontends.routes.words import Verdict

PLACE = Place("chain.yaml", 1)
NAMES = {
    "lan": ("eth0", "GigabitEthernet0/0", "Ethernet1", "Eth1/1", "inside", "ge-0/0/0.0"),
    "wan": ("eth1", "GigabitEthernet0/1", "Ethernet2", "Eth1/2", "outside", "ge-0/0/1.0"),
}
INTERFACES = [
    Attached((name, *NAMES[name]), IPv4Address(own), ((IPv4Network(own + "/24", False), PLACE),), PLACE)
    for name, own in (("lan", "10.0.0.1"), ("wan", "192.0.2.1"))
]  # fmt: skip


def fates(path, addresses, vrf=None):
    """For each address: a verdict's name, or the next hops in order, each repeated by its weight."""
    table = build_table(read_routes(path, vrf), INTERFACES)

    def words(gateway, output):
        if output < len(INTERFACES):
            return [str(IPv4Address(gateway)) if gateway else INTERFACES[output].names[0]]
        ending = table.endings[output - len(INTERFACES)]
        if isinstance(ending, Verdict):
            return [ending.value]
        return [word for way in ending for word in words(*way[:2]) * way.weight]

    def fate(address):
        covering = [r for r in table.routes if int(IPv4Address(address)) & r.mask == r.address]
        best = max(covering, key=lambda route: route.mask, default=None)
        return " ".join(words(best.gateway, best.output)) if best else "none"

    return {address: fate(address) for address in addresses}


FATES = {
    "8.8.8.8": "192.0.2.2 192.0.2.3",
    "172.16.5.9": "10.0.0.9",
    "172.16.6.9": "192.0.2.2 192.0.2.3",  # Just past the /24 above.
    "198.18.0.1": "10.0.0.9",  # Its next hop is found by the route to 172.16.5.0/24.
    "203.0.113.9": "blackhole",
    "192.0.2.77": "wan",
}
ONE_PATH = FATES | dict.fromkeys(("8.8.8.8", "172.16.6.9"), "192.0.2.2")


def _frr(*paths, selected=True):
    return {"protocol": "static", "vrfName": "default", "selected": selected, "nexthops": paths}


def _via(address, interface):
    return {"fib": True, "ip": address, "interfaceName": interface, "active": True, "weight": 1}


SAMPLES = {
    "ios": """\
Codes: L - local, C - connected, S - static, R - RIP, M - mobile, B - BGP
       O - OSPF, E2 - OSPF external type 2, * - candidate default

Gateway of last resort is 192.0.2.2 to network 0.0.0.0

O*E2  0.0.0.0/0 [110/1] via 192.0.2.2, 1d02h, GigabitEthernet0/1
                [110/1] via 192.0.2.3, 00:04:10, GigabitEthernet0/1
      172.16.0.0/24 is subnetted, 1 subnets
O IA     172.16.5.0
           [110/20] via 10.0.0.9, 3w4d, GigabitEthernet0/0
      192.0.2.0/24 is variably subnetted, 2 subnets, 2 masks
C        192.0.2.0/24 is directly connected, GigabitEthernet0/1
L        192.0.2.1/32 is directly connected, GigabitEthernet0/1
C     9.9.9.9/32 is directly connected, Loopback0
B     198.18.0.0/15 [200/0] via 172.16.5.1, 1y03w
D     203.0.113.0/24 is a summary, 7w0d, Null0
""",
    "xr": """\
Fri Mar  1 10:00:00.123 UTC
Codes: C - connected, S - static, (>) - Diversion path, (!) - FRR Backup path

Gateway of last resort is 192.0.2.2 to network 0.0.0.0

S*   0.0.0.0/0 [1/0] via 192.0.2.2, 04:43:54
               [1/0] via 192.0.2.3, 04:43:54
i L2 172.16.5.0/24 [115/0] via 192.0.2.2, 04:43:27, GigabitEthernet0/1 (!)
                   [115/20] via 10.0.0.9, 04:43:27, GigabitEthernet0/0
B    198.18.0.0/15 [200/0] via 172.16.5.1, 1w4d
S    203.0.113.0/24 is directly connected, 2d01h, Null0
""",
    "eos": """\
VRF: default
Codes: C - connected, S - static, K - kernel,
       B I - iBGP, B E - eBGP

Gateway of last resort:
 B E      0.0.0.0/0 [200/0] via 192.0.2.2, Ethernet2
                            via 192.0.2.3, Ethernet2

 O        172.16.5.0/24 [110/20] via 10.0.0.9, Ethernet1
 B I      198.18.0.0/15 [200/0]
           via 10.0.0.9, Ethernet1
 S        203.0.113.0/24 is directly connected, Null0
""",
    "asa": """\
Gateway of last resort is 192.0.2.2 to network 0.0.0.0

S*       0.0.0.0 0.0.0.0 [1/0] via 192.0.2.2, outside
                         [1/0] via 192.0.2.3, outside
S        0.0.0.0 0.0.0.0 [255/0] via 10.0.0.9, inside tunneled
O E2     172.16.5.0 255.255.255.0
           [110/20] via 10.0.0.9, 3:21:21, inside
B        198.18.0.0 255.254.0.0 [200/0] via 172.16.5.1, 2w6d
S        203.0.113.0 255.255.255.0 [1/0] is directly connected, Null0
""",
    "frr": """\
S>* 0.0.0.0/0 [1/0] via 192.0.2.2, eth1, weight 1, 00:00:03
  *                 via 192.0.2.3, eth1, weight 1, 00:00:03
                    via 192.0.2.4, eth1 inactive, weight 1, 00:00:03
S   172.16.5.0/24 [200/0] via 192.0.2.2, eth1, weight 1, 00:00:03
O>* 172.16.5.0/24 [110/20] via 10.0.0.9, eth0, weight 1, 01w2d03h
B>  198.18.0.0/15 [200/0] via 172.16.5.1 (recursive), weight 1, 00:00:03
  *                         via 10.0.0.9, eth0, weight 1, 00:00:03
S>* 203.0.113.0/24 [1/0] unreachable (blackhole), weight 1, 00:00:03
""",
    "nx-os": """\
IP Route Table for VRF "default"
'*' denotes best ucast next-hop
'**' denotes best mcast next-hop

0.0.0.0/0, ubest/mbest: 2/0
    *via 192.0.2.2, Eth1/2, [110/3], 5d18h, ospf-1, type-2
    *via 192.0.2.3, Eth1/2, [110/3], 5d18h, ospf-1, type-2
172.16.5.0/24, ubest/mbest: 1/0
    *via 10.0.0.9, [1/0], 1w0d, static
     via 192.0.2.2, Eth1/2, [110/21], 3w1d, ospf-1, intra
192.0.2.0/24, ubest/mbest: 1/0, attached
    *via 192.0.2.1, Eth1/2, [0/0], 5d18h, direct
198.18.0.0/15, ubest/mbest: 1/0
    *via 172.16.5.1, [200/0], 41w6d, bgp-64512, internal, tag 64512
203.0.113.0/24, ubest/mbest: 1/0
    *via Null0, [1/0], 1y17w, static
""",
    "cef": """\
Prefix               Next Hop             Interface
0.0.0.0/0            192.0.2.2            GigabitEthernet0/1
                     192.0.2.3            GigabitEthernet0/1
0.0.0.0/32           receive
172.16.5.0/24        10.0.0.9             GigabitEthernet0/0
192.0.2.0/24         attached             GigabitEthernet0/1
192.0.2.255/32       receive              GigabitEthernet0/1
198.18.0.0/15        10.0.0.9             GigabitEthernet0/0
203.0.113.0/24       attached             Null0
224.0.0.0/4          drop
""",
    "cef detail": """\
IPv4 CEF is enabled and running
VRF Default
 4 prefixes (4/0 fwd/non-fwd)

0.0.0.0/0, epoch 2, flags [default route], per-destination sharing
  nexthop 192.0.2.2 GigabitEthernet0/1
  nexthop 192.0.2.3 GigabitEthernet0/1
172.16.5.0/24, epoch 2
  recursive via 10.0.0.9
    attached to GigabitEthernet0/0
198.18.0.0/15, epoch 2
  recursive via 172.16.5.1
    recursive via 172.16.5.0/24
      nexthop 10.0.0.9 GigabitEthernet0/0
203.0.113.0/24, epoch 2, flags [attached]
  attached to Null0
""",
    "junos": """\
inet.0: 5 destinations, 6 routes (5 active, 0 holddown, 0 hidden)
+ = Active Route, - = Last Active, * = Both

0.0.0.0/0          *[OSPF/150] 1w2d 03:04:05, metric 0, tag 0
                       to 192.0.2.3 via ge-0/0/1.0
                    >  to 192.0.2.2 via ge-0/0/1.0
172.16.5.0/24      *[Static/5] 00:10:00
                    >  to 10.0.0.9 via ge-0/0/0.0
                    [OSPF/10] 00:10:00, metric 2
                    >  to 192.0.2.2 via ge-0/0/1.0
192.0.2.1/32       *[Local/0] 00:10:00
                       Local via ge-0/0/1.0
198.18.0.0/15      *[BGP/170] 00:10:00, localpref 100, from 172.16.5.1
                      AS path: 64500 I, validation-state: unverified
                    >  to 10.0.0.9 via ge-0/0/0.0
203.0.113.0/24     *[Static/5] 00:10:00
                       Discard

inet.3: 1 destinations, 1 routes (1 active, 0 holddown, 0 hidden)
8.8.8.8/32         *[LDP/9] 00:10:00, metric 1
                    >  to 10.0.0.9 via ge-0/0/0.0, Push 299776
""",
    "birdc": """\
BIRD 2.0.12 ready.
Table master4:
0.0.0.0/0            unicast [ospf1 10:00:00.000] * E2 (150/10/1) [192.0.2.2]
\tvia 192.0.2.2 on eth1 weight 1
\tvia 192.0.2.3 on eth1 weight 1
172.16.5.0/24        unicast [static1 2024-03-01] * (200)
\tvia 10.0.0.9 on eth0
                     unicast [peer1 10:00:00.000] (100) [AS64500i]
\tvia 192.0.2.2 on eth1
\tBGP.as_path: 64500
198.18.0.0/15        unicast [peer2 10:00:00.000 from 172.16.5.1] * (100/0) [i]
\tvia 10.0.0.9 on eth0
203.0.113.0/24       blackhole [static1 10:00:00.000] * (200)

Table master6:
::/0                 unicast [static2 10:00:00.000] * (200)
\tvia fe80::1 on eth0
""",
    "birdc 1": """\
0.0.0.0/0          multipath [static1 10:00:00] * (200)
\tvia 192.0.2.2 on eth1 weight 1
\tvia 192.0.2.3 on eth1 weight 1
172.16.5.0/24      via 10.0.0.9 on eth0 [static1 10:00:00] * (200)
                   via 192.0.2.2 on eth1 [peer1 10:00:00] (100) [AS64500i]
198.18.0.0/15      via 10.0.0.9 on eth0 [peer2 10:00:00 from 172.16.5.1] * (100/0) [i]
203.0.113.0/24     blackhole [static1 10:00:00] * (200)
""",
    "ip route": """\
default proto static metric 20
\tnexthop via 192.0.2.2 dev eth1 weight 1
\tnexthop via 192.0.2.3 dev eth1 weight 1
\tnexthop via 10.0.0.9 dev eth0 weight 1 dead linkdown
default via 10.0.0.9 dev eth0 metric 20
172.16.5.0/24 via 10.0.0.9 dev eth0
198.18.0.0/15 via 10.0.0.9 dev eth0 proto bgp
throw 203.0.113.0/24
broadcast 192.0.2.255 dev eth1 table local proto kernel scope link src 192.0.2.1
""",
    "list": """\
default 192.0.2.2
default 192.0.2.3
172.16.5.0/24 10.0.0.9
198.18.0.0/15 172.16.5.1
203.0.113.0/24 drop
""",
    "route -n": """\
Kernel IP routing table
Destination     Gateway         Genmask         Flags Metric Ref    Use Iface
0.0.0.0         10.0.0.9        0.0.0.0         UG    600    0        0 eth0
0.0.0.0         192.0.2.2       0.0.0.0         UG    100    0        0 eth1
172.16.5.0      10.0.0.9        255.255.255.0   UG    0      0        0 eth0
198.18.0.0      10.0.0.9        255.254.0.0     UG    0      0        0 eth0
203.0.113.0     0.0.0.0         255.255.255.0   U     0      0        0 *
""",
    "ip -j route": json.dumps(
        [
            {
                "dst": "default",
                "nexthops": [{"gateway": f"192.0.2.{n}", "dev": "eth1"} for n in (2, 3)],
            },
            {"dst": "172.16.5.0/24", "gateway": "192.0.2.2", "dev": "eth1", "metric": 9},
            {"dst": "172.16.5.0/24", "gateway": "10.0.0.9", "dev": "eth0", "flags": ["onlink"]},
            {"dst": "198.18.0.0/15", "gateway": "10.0.0.9", "dev": "eth0", "protocol": "bgp"},
            {"type": "blackhole", "dst": "203.0.113.0/24", "flags": []},
        ],
        indent=1,
    )
    + "\n",
    "frr json": json.dumps(
        {
            "0.0.0.0/0": [_frr(_via("192.0.2.2", "eth1"), _via("192.0.2.3", "eth1"))],
            "172.16.5.0/24": [
                _frr(_via("192.0.2.2", "eth1"), selected=False),
                _frr(_via("10.0.0.9", "eth0")),
            ],
            "198.18.0.0/15": [
                _frr({"ip": "172.16.5.1", "recursive": True}, _via("10.0.0.9", "eth0"))
            ],
            "203.0.113.0/24": [_frr({"fib": True, "unreachable": True, "blackhole": True})],
        },
        indent=1,
    )
    + "\n",
    "ios static": """\
ip route 0.0.0.0 0.0.0.0 192.0.2.2
ip route 0.0.0.0 0.0.0.0 GigabitEthernet0/1 192.0.2.3
ip route 172.16.5.0/24 10.0.0.9 eth0
ip route 198.18.0.0 255.254.0.0 172.16.5.1
ip route 203.0.113.0 255.255.255.0 Null0
track 1 ip route 8.0.0.0/8 reachability
""",
    "xr static": """\
router static
 vrf blue
  address-family ipv4 unicast
   8.0.0.0/8 Null0
  !
 !
 address-family ipv4 unicast
  0.0.0.0/0 192.0.2.2 description first
  0.0.0.0/0 GigabitEthernet0/1 192.0.2.3
  0.0.0.0/0 10.0.0.9 metric 5
  172.16.5.0/24 10.0.0.9 tag 7
  198.18.0.0/15 172.16.5.1
 !
 address-family ipv4 multicast
  8.0.0.0/8 10.0.0.9
 !
!
router static address-family ipv4 unicast 203.0.113.0/24 Null0
router bgp 64500
""",
    "asa static": """\
name 172.16.5.0 Branch
route outside 0 0 192.0.2.2 1
route outside 0.0.0.0 0.0.0.0 192.0.2.3 1
route inside 0.0.0.0 0.0.0.0 10.0.0.9 tunneled
route inside Branch 255.255.255.0 10.0.0.9 1
route outside Branch 255.255.255.0 192.0.2.2 200
route inside 198.18.0.0 255.254.0.0 10.0.0.9
route Null0 203.0.113.0 255.255.255.0 1
""",
    "junos braces": """\
routing-options {
    static {
        route 0.0.0.0/0 next-hop [ 192.0.2.2 192.0.2.3 ];
        inactive: route 8.0.0.0/8 discard;
        route 172.16.5.0/24 {
            next-hop 192.0.2.2;
            qualified-next-hop 10.0.0.9 {
                preference 4;
            }
        }
        route 198.18.0.0/15 {
            next-hop 172.16.5.1;
            resolve;
        }
        route 203.0.113.0/24 discard;
    }
}
""",
    "junos set": """\
set routing-options static route 0.0.0.0/0 next-hop 192.0.2.2
set routing-options static route 0.0.0.0/0 next-hop 192.0.2.3
set routing-options static route 8.0.0.0/8 discard
set routing-options static route 8.0.0.0/8 no-install
set routing-options rib inet.0 static route 172.16.5/24 next-hop 10.0.0.9
set routing-options static route 198.18.0.0/15 next-hop 172.16.5.1
set routing-options static route 203.0.113.0/24 discard
set routing-instances blue routing-options static route 8.0.0.0/8 discard
""",
    "bird static": """\
define BRANCH = 10.0.0.9;  # The branch's router.
protocol static {
  ipv4;
  route 0.0.0.0/0 via 192.0.2.2 via 192.0.2.3%eth1;
  route 172.16.5.0/24 via BRANCH { bgp_community.add((64500, 1)); };
  /* route 8.0.0.0/8 blackhole; */
  route 198.18.0.0/15 recursive 172.16.5.1;
  route 203.0.113.0/24 blackhole;
}
protocol static spare { ipv4 { preference 10; }; route 172.16.5.0/24 via "eth1"; }
protocol static off { disabled; ipv4; route 8.0.0.0/8 blackhole; }
""",
}
# What each sample's router does. These two formats show one path of each route.
EXPECTED = dict.fromkeys(SAMPLES, FATES) | {"route -n": ONE_PATH, "junos": ONE_PATH}


def record(kind, subtype, body):
    return struct.pack("!IHHI", 1_700_000_000, kind, subtype, len(body)) + body


def attributes(next_hop, path=(64500,), preference=None, med=None, origin=0, as_size=4):
    values = {
        1: bytes([origin]),
        2: bytes([2, len(path)]) + b"".join(n.to_bytes(as_size) for n in path),
    }
    values[3] = IPv4Address(next_hop).packed
    values |= {code: n.to_bytes(4) for code, n in ((4, med), (5, preference)) if n is not None}
    return b"".join(bytes([0x40, code, len(value)]) + value for code, value in values.items())


def mrt(routes, add_path=False):
    """A TABLE_DUMP_V2 file. `routes` has for each prefix the attributes that peers 0, 1 ... sent."""
    peers = b"".join(b"\2" + bytes([192, 0, 2, 2 + n]) * 2 + bytes(4) for n in range(4))
    data = bytearray(record(13, 1, bytes(6) + b"\0\4" + peers))
    for prefix, paths in routes.items():
        network = IPv4Network(prefix)
        body = bytes([0, 0, 0, 0, network.prefixlen])
        body += network.network_address.packed[: (network.prefixlen + 7) // 8] + len(
            paths
        ).to_bytes(2)
        for peer, path in enumerate(paths):
            body += peer.to_bytes(2) + bytes(8 if add_path else 4) + len(path).to_bytes(2) + path
        data += record(13, 8 if add_path else 2, body)
    return bytes(data)
