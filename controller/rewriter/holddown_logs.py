"""Finds, in the logs of earlier rewriters, the ports that a new one must hold down.

A rewriter normally does this itself. This serves a replay, whose rewriter runs on a manual clock, and a
rack that still has rewriters of a release that keeps no held ports.
"""

import re
from collections.abc import Sequence
from ipaddress import IPv4Address
from math import ceil

from chainfold.controller.natlog.clock_steps import seconds
from chainfold.controller.natlog.files import blaming
from chainfold.controller.natlog.reader import PROTOCOLS, LogEntry, Part, Run, lines_with
from chainfold.controller.rewriter.client import HolddownPorts

MOST_BYTES = 256 << 20  # Of each run's end, so that a start takes seconds.
_GRACE_S = 1  # For how long a rewriter may have gone on after its last mark.
_ALLOCATION = re.compile(rb'"event":"(?:un)?(?:map|block)"')


def holddown_ports(runs: Sequence[Run], now: float) -> list[HolddownPorts]:
    found: dict[tuple[tuple[int, int, int, int], str], int] = {}
    for run in runs:
        nats, ended = run.parts[-1].nats, run.parts[-1].marked + _GRACE_S
        if ended + max((nat.rest for nat in nats.values()), default=0) <= now:
            continue
        for (chain, address, protocol, first), entry in _latest_entries(run).items():
            nat = nats.get(entry.nat)
            if not nat or (entry.since and not protocol):  # A block ends only after its hold-down.
                continue
            freed = seconds(entry.time) if entry.since else ended
            left = min(ceil(freed + nat.rest - now), nat.rest + _GRACE_S)
            for number in [PROTOCOLS[protocol]] if protocol else PROTOCOLS.values():
                key = (int(IPv4Address(address)), number, first, entry.last_port or first), chain
                found[key] = max(found.get(key, 0), left)
    return [
        HolddownPorts(*ports, left, chain) for (ports, chain), left in found.items() if left > 0
    ]


def _latest_entries(run: Run) -> dict[tuple[str, str, str | None, int], LogEntry]:
    """By chain, public address, protocol and first port."""
    chains = {number: nat.chain for part in run.parts for number, nat in part.nats.items()}
    recent: list[Part] = []
    latest: dict[tuple[str, str, str | None, int], LogEntry] = {}
    size = 0
    for part in reversed(run.parts):
        if size < MOST_BYTES:
            recent.append(part)
            size += part.path.stat().st_size
    for part in reversed(recent):
        with blaming(part.path):
            for _, line in lines_with(part, _ALLOCATION):
                entry = LogEntry.of(line)
                first = entry.port or entry.first_port or 0
                latest[chains.get(entry.nat, ""), entry.public, entry.protocol, first] = entry
    return latest
