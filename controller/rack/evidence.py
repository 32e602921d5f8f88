"""What the controller has seen of the data plane. `health.sensors` gathers it.

A cut control connection brings no news, so each finding stands until there is evidence against it.
"""

import asyncio
import math
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field

from chainfold.controller.rewriter.client import RewriterState

RECENT_S = 60  # How long a refusal is remembered.


class RecentCount:
    """How much a counter has risen lately. It may start again from 0, as after a restart."""

    def __init__(self) -> None:
        self.began = math.inf  # The time of the first reading.
        self._count: int | None = None
        self._rises: deque[tuple[float, int]] = deque()

    def note(self, count: int, now: float) -> None:
        if self._count is not None and count > self._count:
            self._rises.append((now, count - self._count))
        while self._rises and self._rises[0][0] < now - RECENT_S:
            self._rises.popleft()
        self._count, self.began = count, min(self.began, now)

    def rise_after(self, start: float) -> int:
        return sum(rise for at, rise in self._rises if at > start)


@dataclass
class RewriterEvidence:
    """What is known of one rewriter."""

    forwards: bool | None = None  # Its cores run, and its link works. None until that is known.
    is_deaf: bool = False  # It is known to run, but nothing comes to it from the switch.
    heartbeats_since: float = math.inf
    state: RewriterState | None = None  # Its last report.
    frames: RecentCount = field(default_factory=RecentCount)  # Those that the switch got from it.
    # Drops are by reason, arrivals by a chain's number and a slot, refusals by that and a NAT's name.
    drops: dict[str, RecentCount] = field(default_factory=lambda: defaultdict(RecentCount))
    arrivals: dict[tuple[int, int], RecentCount] = field(
        default_factory=lambda: defaultdict(RecentCount)
    )
    refusals: dict[tuple[int, str], RecentCount] = field(
        default_factory=lambda: defaultdict(RecentCount)
    )


@dataclass
class GatewayEvidence:
    answers: bool | None = None  # None until that is known.
    has_address: bool = False  # The rewriters still hold a MAC address for it.


@dataclass
class RouterEvidence:
    """What a router's live routes show."""

    # Interfaces and gateways that its feed calls down.
    dead: frozenset[tuple[str, int]] = frozenset()
    # Whether a route leads to a next hop that is up. None until that is known.
    has_route: bool | None = None
    has_had_route: bool = False


@dataclass
class ChainEvidence:
    """How far one chain's health has been judged."""

    first_seen: float
    is_judged: bool = False  # The first evidence is in, or is not worth a longer wait.
    has_forwarded: bool = False
    failing_since: float = math.inf


@dataclass
class Evidence:
    began: float = field(default_factory=time.monotonic)
    switch_heard: float = -math.inf
    ports_down: frozenset[int] = frozenset()
    cache_asked: float = math.inf  # When the wait for Open vSwitch's revalidators began.
    has_unknown_chains: bool = False  # As `Rack.has_unknown_chains` was when it could last be told.
    rewriters: dict[str, RewriterEvidence] = field(
        default_factory=lambda: defaultdict(RewriterEvidence)
    )
    # By a chain's number and the gateway's address.
    gateways: dict[tuple[int, int], GatewayEvidence] = field(default_factory=dict)
    # By a chain's number and the router's name.
    routers: dict[tuple[int, str], RouterEvidence] = field(default_factory=dict)
    chains: dict[int, ChainEvidence] = field(default_factory=dict)
    wanted: asyncio.Event = field(default_factory=asyncio.Event)  # A request waits for gateways.
