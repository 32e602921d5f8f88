"""What the controller has seen of the data plane. `sensing` gathers it for `health`.

A cut control connection brings no news, so each finding stands until there is evidence against it.
"""

import asyncio
import math
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field

from chainfold.controller.rewriter.client import State

RECENT_S = 60  # How long a refusal is remembered.


class Trend:
    """How much a counter has risen lately. It may start again from 0, as after a restart."""

    def __init__(self) -> None:
        self.began = math.inf  # The first reading.
        self.read = -math.inf  # The last.
        self._count: int | None = None
        self._rises: deque[tuple[float, int]] = deque()

    def note(self, count: int, now: float) -> None:
        if self._count is not None and count > self._count:
            self._rises.append((now, count - self._count))
        while self._rises and self._rises[0][0] < now - RECENT_S:
            self._rises.popleft()
        self._count, self.began, self.read = count, min(self.began, now), now

    def rise_after(self, start: float) -> int:
        return sum(rise for at, rise in self._rises if at > start)


@dataclass
class Signs:
    """Of one rewriter."""

    forwards: bool | None = None  # Its cores run, and its link works. None until that is known.
    is_deaf: bool = False  # It is known to run, but nothing comes to it from the switch.
    pulsing_since: float = math.inf
    state: State | None = None  # As it last gave it.
    frames: Trend = field(default_factory=Trend)  # From it, as the switch counts them.
    # Drops are by reason, arrivals by a chain's number and a slot, refusals by that and a NAT's name.
    drops: dict[str, Trend] = field(default_factory=lambda: defaultdict(Trend))
    arrivals: dict[tuple[int, int], Trend] = field(default_factory=lambda: defaultdict(Trend))
    refusals: dict[tuple[int, str], Trend] = field(default_factory=lambda: defaultdict(Trend))


@dataclass
class Gateway:
    answers: bool | None = None  # None until that is known.
    has_address: bool = False  # The rewriters still hold a MAC address for it.


@dataclass
class Standing:
    """Of one chain."""

    first_seen: float
    is_judged: bool = False  # The first evidence is in, or is not worth a longer wait.
    has_forwarded: bool = False
    failing_since: float = math.inf


@dataclass
class Evidence:
    began: float = field(default_factory=time.monotonic)
    switch_heard: float = -math.inf
    ports_down: frozenset[int] = frozenset()
    cache_asked: float = math.inf  # Since when a round of Open vSwitch's revalidators is awaited.
    has_strangers: bool = False  # As `Rack.has_strangers` was when it could last be told.
    rewriters: dict[str, Signs] = field(default_factory=lambda: defaultdict(Signs))
    # By a chain's number and the gateway's address.
    gateways: dict[tuple[int, int], Gateway] = field(default_factory=dict)
    chains: dict[int, Standing] = field(default_factory=dict)
    wanted: asyncio.Event = field(default_factory=asyncio.Event)  # A request waits for gateways.
