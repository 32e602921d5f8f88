"""How fast a full table of routes loads, and how soon one more change takes effect."""

import asyncio
import random
import re
import statistics
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from benchmarks.prefixes import FIRST_BYTES, internet_prefixes
from benchmarks.routed_rack import ADDRESSES, GATEWAYS, Gateways, RoutedRack, routed_rack
from chainfold.common.prefixes import Prefix, address_of, length_of, prefix_text
from chainfold.controller.rewriter.client import RewriterClient
from chainfold.topologies.runtime import processes

_UPSTREAMS = [gateway for gateway, port in GATEWAYS.items() if port != "inside"]
_LOOKUPS, _PACKETS, _CHANGES = 200_000, 5000, 40
_GAP_S = 0.002  # Between two packets of each stream, while a change is timed.


def _addresses(prefixes: Sequence[Prefix], count: int, rng: random.Random) -> list[int]:
    """Half are anywhere, and half are in a route or just outside it."""
    anywhere = [rng.choice(FIRST_BYTES) << 24 | rng.getrandbits(24) for _ in range(count // 2)]
    chosen = rng.choices(prefixes, k=count - len(anywhere))
    near = [address_of(p) ^ rng.getrandbits(min(24, 33 - length_of(p))) for p in chosen]
    return [address for pair in zip(anywhere, near, strict=False) for address in pair]


def _ask_linux(routes: Mapping[Prefix, Gateways], addresses: Sequence[int]) -> list[str | None]:
    """Each address's gateway, by a kernel table of the same routes, in a namespace of its own."""
    lines = ["link add one type veth peer name other", "link set one up", "link set other up"]
    lines += [f"address add {address} dev one" for address in ADDRESSES.values()]
    lines += [f"route add {prefix_text(p)} via {gateway}" for p, (gateway,) in routes.items()]
    lines += ["route add default dev one", *(f"route get {IPv4Address(a)}" for a in addresses)]
    command = ["unshare", "--net", "ip", "-oneline", "-batch", "-"]
    done = subprocess.run(
        command, input="\n".join(lines), capture_output=True, text=True, check=True
    )
    answers = (line.split() for line in done.stdout.splitlines())
    return [words[2] if words[1] == "via" else None for words in answers]


def _ask_rewriter(bed: RoutedRack, addresses: Sequence[int]) -> tuple[list[str | None], int]:
    """Each address's gateway by the data path's own lookup, and the bytes that the table takes."""

    async def ask() -> tuple[list[int], Any]:
        with closing(await RewriterClient.connect("r1", bed.rack.folder / "r1.sock")) as link:
            [table] = (each for each in (await link.state())["tables"] if each["name"] == "rt")
            return await link.look_up(table["chain"], "rt", addresses), table

    groups, table = asyncio.run(ask())
    gateways = {g["number"]: g["next_hops"][0]["gateway"] for g in bed.routes()["groups"]}
    return [gateways.get(group) for group in groups], table["bytes"]


def _megabytes(pid: int) -> float:
    found = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) / 1000


def _memory(bed: RoutedRack) -> dict[str, float]:
    pids = {name: bed.rack.daemons[name].pid for name in ("controller", "r1")}
    switch = processes.run("pgrep", "-o", "ovs-vswitchd|simple_switch")
    return {name: _megabytes(pid) for name, pid in (pids | {"switch": int(switch)}).items()}


def _time_change(
    bed: RoutedRack, prefix: Prefix, gateway: str, bystanders: Sequence[int]
) -> tuple[float, int, int]:
    """The seconds from the request to the first packet that takes the new route, the switch's writes,
    and the packets that were lost meanwhile, to that prefix or to others."""

    def stream(seconds: float, until_moved: bool = False) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end and not (until_moved and arrivals()):
            own.append(bed.send(address_of(prefix)))
            others.append(bed.send(bystanders[len(others) % len(bystanders)]))
            time.sleep(_GAP_S)

    def arrivals() -> list[float]:
        return [seen.at for n in own if (seen := bed.seen.get(n)) and seen.gateway == gateway]

    async def change() -> float:
        sending = asyncio.create_task(asyncio.to_thread(stream, 2, True))
        start = time.monotonic()
        await asyncio.gather(asyncio.to_thread(bed.post, {prefix: (gateway,)}), sending)
        return start

    own: list[int] = []
    others: list[int] = []
    writes = bed.rack.status()["counts"]["written"]
    stream(0.1)
    start = asyncio.run(change())
    stream(0.1)
    time.sleep(0.2)
    writes = bed.rack.status()["counts"]["written"] - writes
    return min(arrivals()) - start, writes, sum(n not in bed.seen for n in own + others)


def _changes(
    bed: RoutedRack, routes: dict[Prefix, Gateways], rng: random.Random
) -> dict[str, float]:
    leaves = [
        prefix for prefix in rng.sample(list(routes), 20 * _CHANGES) if length_of(prefix) == 24
    ]
    bystanders = [address_of(prefix) for prefix in leaves[_CHANGES:][:50]]
    found = []
    for prefix in leaves[:_CHANGES]:
        gateway = rng.choice([other for other in _UPSTREAMS if (other,) != routes[prefix]])
        found.append(_time_change(bed, prefix, gateway, bystanders))
    seconds, writes, lost = zip(*found, strict=True)
    return {
        "one change, median ms": 1000 * statistics.median(seconds),
        "one change, longest ms": 1000 * max(seconds),
        "one change, most switch writes": max(writes),
        "packets lost during changes": sum(lost),
    }


def full_table(folder: Path, target: str, count: int, in_switch: bool) -> dict[str, object]:
    """Call it inside `run_isolated`. Without `in_switch`, the routes go to the rewriter alone."""
    rng, prefixes = random.Random(2), internet_prefixes(count)
    routes: dict[Prefix, Gateways] = {prefix: (rng.choice(_UPSTREAMS),) for prefix in prefixes}
    addresses = _addresses(prefixes, _LOOKUPS, rng)
    expected = _ask_linux(routes, addresses)
    with routed_rack(folder, target, **({} if in_switch else {"routes": 0})) as bed:
        bed.apply()
        bed.load(dict.fromkeys(prefixes[:1], tuple(_UPSTREAMS)))
        bed.rack.until(lambda _: not in_switch or bed.routes()["in_switch"])
        before, start = _memory(bed), time.monotonic()
        bed.load(routes)
        seconds, installed = time.monotonic() - start, bed.routes()["in_switch"]
        time.sleep(2)
        memory = {name: size - before[name] for name, size in _memory(bed).items()}
        looked_up, size = _ask_rewriter(bed, addresses)
        sent = bed.fates([(address, 5000) for address in addresses[:_PACKETS]])
        return {
            "routes": len(routes),
            "of them in the switch": installed,
            "seconds to load": seconds,
            "routes a second": len(routes) / seconds,
            **{f"MB more in {name}": size for name, size in memory.items()},
            "MB of the rewriter's table": size / 1e6,
            "lookups": len(looked_up),
            "lookups unlike Linux's": sum(a != b for a, b in zip(looked_up, expected, strict=True)),
            "packets": len(sent),
            "packets routed unlike Linux": sum(
                a != b for a, b in zip(sent, expected, strict=False)
            ),
            **_changes(bed, routes, rng),
            "failovers": bed.rack.status()["counts"]["failovers"],
        }
