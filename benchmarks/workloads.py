"""The chains that are measured, each with its traffic: generated, or from the corpus."""

import copy
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Network
from pathlib import Path
from typing import NamedTuple

from benchmarks.traffic import FLOWS, TCP, UDP, Header, frame_of, outbound
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.model.chain import Chain
from chainfold.topologies.replay.captures import read_capture

ANY_PORT = (0, 65535)
EXITS = 8


@dataclass
class Workload:
    name: str
    path: Path
    frames: Sequence[bytes]  # They enter at the chain's first port.

    def with_frames(self, frames: Sequence[bytes]) -> "Workload":
        other = copy.copy(self)  # It keeps what has been compiled.
        other.frames = frames
        return other

    @cached_property
    def chain(self) -> Chain:
        return read_chain(self.path)

    @cached_property
    def program(self) -> bytes:
        return compile_chain(self.chain, Options("software")).program.data


class Filter(NamedTuple):
    src: IPv4Network
    dst: IPv4Network
    sports: tuple[int, int]
    dports: tuple[int, int]
    proto: int  # 0 for any.

    def __str__(self) -> str:
        """In IPFilter's language."""
        tests = [f"src net {self.src}", f"dst net {self.dst}"]
        if self.proto:
            tests.append(f"ip proto {self.proto}")
        for side, (low, high) in (("src", self.sports), ("dst", self.dports)):
            if low == high:
                tests.append(f"{side} port {low}")
            elif (low, high) != ANY_PORT:
                tests.append(f"{side} port >= {low} && {side} port <= {high}")
        return " && ".join(tests)

    def example(self, rng: random.Random) -> Header:
        src, dst = (int(net[rng.randrange(net.num_addresses)]) for net in (self.src, self.dst))
        ports = rng.randint(*self.sports), rng.randint(*self.dports)
        return Header(src, dst, *ports, self.proto or rng.choice((TCP, UDP)))


def random_filters(count: int) -> list[Filter]:
    """Shaped like a firewall's: hosts and networks that recur, few services, some wildcards."""
    rng = random.Random(count)
    hosts = [rng.randrange(32 << 24, 64 << 24) for _ in range(count // 2 + 2)]

    def network(length: int) -> IPv4Network:
        return IPv4Network((rng.choice(hosts), length), strict=False)

    def one() -> Filter:
        lengths = rng.choice([(32, 32), (32, 32), (24, 32), (28, 28), (24, 24), (0, 32), (32, 0)])
        port = rng.choice([22, 25, 53, 80, 123, 443, rng.randrange(1, 30000)])
        sports = rng.choice([ANY_PORT] * 3 + [(1024, 65535)])
        dports = rng.choice([(port, port)] * 4 + [ANY_PORT, (1024, 65535), (33434, 33600)])
        return Filter(
            network(lengths[0]), network(lengths[1]), sports, dports, rng.choice((TCP, UDP))
        )

    return [one() for _ in range(count)]


def _egress(number: int, device: str) -> str:
    return (
        f"DropBroadcasts -> IPGWOptions(10.{number}.0.1) -> FixIPSrc(10.{number}.0.1) -> DecIPTTL "
        f"-> IPFragmenter(1500) -> EtherEncap(0x0800, 2:0:0:0:{number}:1, 2:0:0:0:{number}:2) "
        f"-> Queue -> ToDevice({device})"
    )


def router(number: int, before: str = "") -> str:
    """A two-way router, with the subscribers behind `in`. Outbound packets pass `before` first."""
    return f"""
        routes :: RadixIPLookup(10.{number}.0.1/32 0, 10.0.0.0/16 1, 0.0.0.0/0 2);
        FromDevice(in) -> Strip(14) -> MarkIPHeader -> {before} GetIPAddress(16) -> routes;
        FromDevice(out) -> Strip(14) -> MarkIPHeader -> GetIPAddress(16) -> routes;
        routes [0] -> Discard;
        routes [1] -> {_egress(number, "in")};
        routes [2] -> {_egress(number, "out")};
    """


def napt(number: int, settings: str = "") -> str:
    return f"""
        nat :: IPRewriter(pattern 10.{number}.0.1 1024-65535 - - 0 1, drop{settings});
        FromDevice(in) -> Strip(14) -> MarkIPHeader -> [0] nat [0] -> {_egress(number, "out")};
        FromDevice(out) -> Strip(14) -> MarkIPHeader -> [1] nat [1] -> {_egress(number, "in")};
    """


def _generated(folder: Path, name: str, functions: list[str], frames: list[bytes]) -> Workload:
    numbers = range(1, len(functions) + 1)
    for number, text in zip(numbers, functions, strict=True):
        (folder / f"{name}.{number}.click").write_text(text)
    lines = ["[NF_MODULES]", *(f"NF_{n} = {name}.{n}.click" for n in numbers)]
    if links := "; ".join(f"NF_{n}[out] -> [in]NF_{n + 1}" for n in numbers[:-1]):
        lines += ["[NF_TOPO]", f"TOPOLOGY = {links}"]
    lines += ["[ENTRY_POINTS]", f"DOMAINS = [in]NF_1, [out]NF_{numbers[-1]}"]
    (folder / f"{name}.prop").write_text("\n".join(lines))
    return Workload(name, folder / f"{name}.prop", frames)


def routers(folder: Path, length: int) -> Workload:
    functions = [router(n) for n in range(1, length + 1)]
    return _generated(folder, f"routers-{length}", functions, outbound())


def napts(folder: Path, length: int, settings: str = "") -> Workload:
    functions = [napt(n, settings) for n in range(1, length + 1)]
    return _generated(folder, f"napts-{length}", functions, outbound())


def edge(folder: Path, rules: int, size: int = 60) -> Workload:
    """A firewall that allows three rules in four, a router and a NAPT. Traffic hits every rule."""
    filters, rng = random_filters(rules), random.Random(1)
    lines = ",\n".join(f"{'allow' if n % 4 else 'deny'} {f}" for n, f in enumerate(filters, 1))
    frames = [frame_of(rng.choice(filters).example(rng), size) for _ in range(FLOWS)]
    functions = [router(1, f"IPFilter({lines}) ->"), router(2), napt(3)]
    return _generated(folder, f"edge-{rules}", functions, frames)


def sorter(folder: Path, name: str, filters: list[Filter], frames: list[bytes]) -> Workload:
    """No state: rule n sends to exit n mod 8."""
    lines = ",\n".join(f"{n % EXITS} {rule}" for n, rule in enumerate(filters, 1))
    wires = "".join(f"rules [{n}] -> ToDevice(out{n});\n" for n in range(EXITS))
    path = folder / f"{name}.click"
    path.write_text(f"FromDevice(in) -> MarkIPHeader(14) -> rules :: IPFilter({lines});\n{wires}")
    return Workload(name, path, frames)


def classbench(corpus: Path, name: str) -> tuple[list[Filter], list[bytes]]:
    """A rule set and its trace."""
    filters = []
    for line in (corpus / "classbench" / name).read_text().splitlines():
        src, dst, s_low, _, s_high, d_low, _, d_high, proto = line.lstrip("@").split()[:9]
        value, mask = (int(part, 16) for part in proto.split("/"))
        networks = IPv4Network(src, strict=False), IPv4Network(dst, strict=False)
        ports = (int(s_low), int(s_high)), (int(d_low), int(d_high))
        filters.append(Filter(*networks, *ports, value & mask))
    rows = (corpus / "classbench" / f"{name}_trace").read_text().splitlines()
    return filters, [frame_of(Header(*map(int, row.split()[:5]))) for row in rows]


def from_corpus(corpus: Path, chain: str, name: str = "", file: str = "chain.prop") -> Workload:
    folder = corpus / "snf" / chain
    frames = [record.frame for record in read_capture(folder / "bench.pcap")]
    return Workload(name or chain, folder / file, frames)
