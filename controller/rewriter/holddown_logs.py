"""Finds, in the logs of earlier rewriters, the ports that a new one must leave unused for a while."""

from collections.abc import Iterator, Sequence
from ipaddress import IPv4Address
from math import ceil
from typing import Any

from chainfold.controller.natlog.reader import PROTOCOLS, Run, entries_with, seconds
from chainfold.controller.rewriter.client import Resting

MOST_BYTES = 256 << 20  # Of each run's end, so that a start takes seconds.
_UNMARKED = 1  # Seconds for which a rewriter may have gone on after its last mark.


def resting_ports(runs: Sequence[Run], now: float) -> list[Resting]:
    found: dict[tuple[tuple[int, int, int, int], str], int] = {}
    for run in runs:
        last = run.parts[-1]
        if last.marked + _UNMARKED + max((n.rest for n in last.nats.values()), default=0) <= now:
            continue
        chains = {number: nat.chain for part in run.parts for number, nat in part.nats.items()}
        latest: dict[tuple[Any, ...], dict[str, Any]] = {
            (
                chains.get(entry["nat"], ""),
                entry["public"],
                entry.get("protocol"),
                entry.get("port", entry.get("first_port")),
            ): entry
            for entry in _recent(run)
        }
        for (chain, address, protocol, first), entry in latest.items():
            nat = last.nats.get(entry["nat"])
            # A block is freed only once its ports have rested.
            freed = last.marked + _UNMARKED if "since" not in entry else seconds(entry["time"])
            left = ceil(freed + nat.rest - now) if nat and entry["event"] != "unblock" else 0
            for number in [PROTOCOLS[protocol]] if protocol else PROTOCOLS.values():
                ports = int(IPv4Address(address)), number, first, entry.get("last_port", first)
                key = ports, chain
                found[key] = max(found.get(key, 0), min(left, nat.rest + _UNMARKED if nat else 0))
    return [Resting(*ports, left, chain) for (ports, chain), left in found.items() if left > 0]


def _recent(run: Run) -> Iterator[dict[str, Any]]:
    parts, size = [], 0
    for part in reversed(run.parts):
        if size < MOST_BYTES:
            parts.append(part)
            size += part.path.stat().st_size
    for part in reversed(parts):
        yield from entries_with(part, rb'"event":"(?:un)?(?:map|block)"')
