"""The ISP edges on which chainfold meets VPP: one description of each, and its traffic.

Subscribers lie behind an access router on the inside. Two upstreams share the outside's link.
"""

import json
import random
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import NamedTuple

from benchmarks import traffic
from benchmarks.prefixes import internet_prefixes
from benchmarks.traffic import TCP, Header
from benchmarks.workloads import ANY_PORT, Filter, Workload, random_filters
from chainfold.common.prefixes import (
    Prefix,
    address_of,
    length_of,
    pack_edits,
    prefix_of,
    prefix_text,
)
from chainfold.controller.rewriter.client import RewriterClient
from chainfold.synthesizer.model.runtime import Contents, NextHop, way_number


class Interface(NamedTuple):
    address: str
    mac: str  # That of DPDK's pcap device, because VPP takes no frame for another.
    neighbours: dict[str, str]

    def macs(self) -> bytes:
        """Of a frame that arrives here."""
        sender = next(iter(self.neighbours.values()))
        return bytes.fromhex((self.mac + sender).replace(":", ""))


ROUTER = "rt"
ACCESS_ROUTER = "10.0.0.2"
UPSTREAMS = {"192.0.2.2": "02:00:00:00:01:02", "192.0.2.3": "02:00:00:00:01:03"}
INTERFACES = {
    "inside": Interface("10.0.0.1/30", "02:70:63:61:70:00", {ACCESS_ROUTER: "02:00:00:00:00:02"}),
    "outside": Interface("192.0.2.1/29", "02:70:63:61:70:01", UPSTREAMS),
}
SUBSCRIBERS = IPv4Network("100.64.0.0/20")
POOL = IPv4Network("198.18.0.0/24")
DENIED_ONE_IN = 100  # Of the flows, where there are rules.
SIZES_PERIOD = 200  # It divides every count of frames, so a script fits the file that it covers.


@dataclass
class Edge:
    name: str
    route_count: int = 0  # Besides the default route.
    rule_count: int = 0
    is_live: bool = False  # chainfold gets the routes as from a routing daemon, not compiled in.
    has_nat: bool = False
    is_stateful: bool = False  # A firewall lets in only what belongs to the subscribers' flows.
    flow_count: int = traffic.FLOWS
    later_flows: int = 0  # The most that are opened besides, and are alive at once.
    udp_timeout: int = 0  # If set, a NAPT stands in for the carrier NAT, whose least is 120 s.

    @property
    def has_state(self) -> bool:
        return self.has_nat or self.is_stateful

    @property
    def options(self) -> list[str]:
        """The rewriter's. All flows are opened at once, and only half a table may be unconfirmed."""
        flows = self.flow_count * 9 // 4
        return ["--flows", str(flows)] if self.is_stateful and flows > 1 << 20 else []

    @cached_property
    def prefixes(self) -> list[Prefix]:
        """None of them is near the subscribers or the router's own networks."""
        first_byte = int(SUBSCRIBERS[0]) >> 24
        found = internet_prefixes(self.route_count * 21 // 20)
        return [p for p in found if address_of(p) >> 24 != first_byte][: self.route_count]

    @cached_property
    def upstream_routes(self) -> dict[Prefix, str]:
        """Each one's gateway."""
        rng, upstreams = random.Random(1), list(UPSTREAMS)
        return {prefix_of(0, 0): upstreams[0]} | {p: rng.choice(upstreams) for p in self.prefixes}

    def routes(self, with_upstreams: bool = True) -> list[tuple[str, str]]:
        """Each prefix and its gateway."""
        upstream = self.upstream_routes if with_upstreams else {}
        return [
            (str(SUBSCRIBERS), ACCESS_ROUTER),
            *((prefix_text(p), g) for p, g in upstream.items()),
        ]

    def contents(self) -> Contents:
        """The live routes, for the interpreter."""
        hops = {gateway: (NextHop("outside", int(IPv4Address(gateway))),) for gateway in UPSTREAMS}
        routes = self.upstream_routes if self.is_live else {}
        return Contents(routes={ROUTER: {prefix: hops[to] for prefix, to in routes.items()}})

    async def load_live_routes(self, rewriter: RewriterClient) -> None:
        numbers = {gateway: number for number, gateway in enumerate(UPSTREAMS, 1)}
        groups = {n: [(way_number("outside"), int(IPv4Address(to)))] for to, n in numbers.items()}
        edits = pack_edits({prefix: numbers[to] for prefix, to in self.upstream_routes.items()})
        await rewriter.edit_table(0, ROUTER, 1, b"", groups, "begin")
        await rewriter.edit_table(0, ROUTER, 1, edits, {}, "end")

    @cached_property
    def denied(self) -> dict[str, list[Filter]]:
        """By direction. The inbound rules mirror the outbound ones."""
        outbound = [
            r._replace(src=_among_subscribers(r.src)) for r in random_filters(self.rule_count)
        ]
        inbound = [Filter(r.dst, r.src, r.dports, r.sports, r.proto) for r in outbound]
        return {"outbound": outbound, "inbound": inbound}

    @property
    def pool(self) -> IPv4Network:
        return IPv4Network(POOL[0]) if self.udp_timeout else POOL

    def workload(self, folder: Path, with_state: bool = True) -> Workload:
        """The edge as a YAML chain, with no traffic. Its NAT and its stateful firewall may be left out."""
        folder = Path(tempfile.mkdtemp(dir=folder))
        routes = self.routes(with_upstreams=not self.is_live)
        (folder / "routes").write_text("".join(f"{prefix} {to}\n" for prefix, to in routes))
        functions: dict[str, object] = {}
        if self.rule_count:
            rules = {way: [*map(_deny, r), "permit ip any any"] for way, r in self.denied.items()}
            functions["fw"] = {"firewall": {way: {"rules": r} for way, r in rules.items()}}
        if self.is_stateful and with_state:
            inbound = {"rules": ["permit ip any any state established,related"]}
            outbound = {"rules": ["permit ip any any state new,established,related"]}
            functions["state"] = {"firewall": {"outbound": outbound, "inbound": inbound}}
        interfaces = {side: interface._asdict() for side, interface in INTERFACES.items()}
        router: dict[str, object] = {"interfaces": interfaces, "routes": {"file": "routes"}}
        functions[ROUTER] = {"router": router | ({"live": {}} if self.is_live else {})}
        if self.has_nat and with_state:
            functions["nat"] = self._nat()
        (folder / "chain.yaml").write_text(json.dumps({"functions": functions}))
        return Workload(self.name, folder / "chain.yaml", [])

    def _nat(self) -> object:
        if self.udp_timeout:
            return {"napt": {"address": str(POOL[0]), "udp_timeout": self.udp_timeout}}
        return {"carrier_nat": {"subscribers": str(SUBSCRIBERS), "pool": str(POOL)}}

    def flows(self, proto: int) -> list[Header]:
        """No two have the same remote end. With routes, each goes to a random one of them."""
        rng = random.Random(1)
        found: dict[tuple[int, int], Header] = {}
        while len(found) < self.flow_count:
            remote = rng.randrange(32 << 24, 64 << 24)
            if self.prefixes:
                prefix = rng.choice(self.prefixes)
                remote = address_of(prefix) + rng.getrandbits(32 - length_of(prefix))
            own = int(SUBSCRIBERS[0]) + rng.randrange(1, SUBSCRIBERS.num_addresses - 1)
            flow = Header(own, remote, rng.randrange(32768, 65536), rng.randrange(1, 2000), proto)
            if self.rule_count and len(found) % DENIED_ONE_IN == 0:
                rules = [rule for rule in self.denied["outbound"] if rule.proto == proto]
                example = rng.choice(rules).example(rng)
                flow = example._replace(sport=flow.sport)
                if IPv4Address(flow.src) not in SUBSCRIBERS or flow.dst >> 29 != remote >> 29:
                    continue
            found.setdefault((flow.dst, flow.dport), flow)
        return list(found.values())


def frames_of(
    headers: Sequence[Header], side: str, sizes: Sequence[int], flags: int = traffic.ACK
) -> list[bytes]:
    """The frames that arrive on this side. TCP has DF set, as it does in real traffic."""
    pattern = [sizes[n % len(sizes)] for n in range(SIZES_PERIOD)]
    random.Random(1).shuffle(pattern)
    macs = INTERFACES[side].macs()
    return [
        traffic.frame_of(header, pattern[n % SIZES_PERIOD], flags, macs, header.proto == TCP)
        for n, header in enumerate(headers)
    ]


def _among_subscribers(network: IPv4Network) -> IPv4Network:
    if network.prefixlen == 0:
        return network
    address = SUBSCRIBERS[int(network[0]) % SUBSCRIBERS.num_addresses]
    return IPv4Network((address, network.prefixlen), strict=False)


def _deny(rule: Filter) -> str:
    words = ["deny", "tcp" if rule.proto == TCP else "udp"]
    for network, (low, high) in (rule.src, rule.sports), (rule.dst, rule.dports):
        words.append(f"{network[0]} {network.hostmask}")
        if (low, high) != ANY_PORT:
            words.append(f"range {low} {high}")
    return " ".join(words)
