"""One router's live routes, and the rules by which a feed may change them."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Literal, NamedTuple

from chainfold.common.prefixes import REMOVE, Edits, Prefix, is_prefix, prefix_text
from chainfold.controller.rack.routing.groups import GroupTable, NextHops, Path, why_unusable
from chainfold.controller.rewriter.client import RewriterClient
from chainfold.controller.rewriter.tables import RewriterTable
from chainfold.synthesizer.model.runtime import LiveRouter

SILENT_S = 5  # A feed sends something each second.
AT_ONCE = 10_000  # Prefixes that are dealt with between two turns of the event loop.
_MOST_REMEMBERED = 10_000  # Refused prefixes.
_ROOMY = 0.9  # Below this share of a limit, the routes that it kept out are asked for again.


class Update(NamedTuple):
    """What a feed sends at a time. docs/routing.md describes it."""

    feed: str
    step: Literal["begin", "more", "end", "edit"]
    next_hops: Sequence[NextHops]
    edits: Edits  # A value is 1 more than an index into `next_hops`.
    down: frozenset[Path]
    problem: str


class RouteTable:
    def __init__(self, chain: int, router: LiveRouter) -> None:
        self.router = router
        self.rewriters = RewriterTable(chain, router.name)
        self.groups = GroupTable()
        # False until it is clear what the devices hold, and they are left alone until then.
        self.is_known = False
        self.feed: str | None = None  # The feed whose edits are taken. Any other must begin anew.
        self.heard = -math.inf
        self.down: frozenset[Path] = frozenset()
        self.feed_problem = ""
        # While a feed sends a whole table: the routes that it has named so far.
        self.named: set[Prefix] | None = None
        self.refused: dict[Prefix, str] = {}  # Those whose last edit was refused, with the reason.
        self.edit_count = self.refusal_count = 0
        self._limits_hit: set[str] = set()

    @property
    def routes(self) -> Mapping[Prefix, int]:
        """Each prefix's group."""
        return self.rewriters.entries

    @property
    def blackholes(self) -> int:
        groups = self.groups
        return sum(groups.routes[n] for n, group in groups.groups.items() if group.is_blackhole)

    @property
    def feed_state(self) -> str:
        if time.monotonic() - self.heard > SILENT_S:
            return "silent" if self.routes or self.heard > -math.inf else "none"
        return "live" if self.feed and self.named is None else "loading"

    async def adopt(self, link: RewriterClient) -> None:
        await self.rewriters.adopt(link)
        self.groups.adopt(self.router, self.rewriters.groups, Counter(self.routes.values()))
        self.is_known, self.heard = True, time.monotonic()

    def begin(self, feed: str) -> None:
        self.feed, self.named, self.is_known = feed, set(), True
        self.refused.clear()
        self._limits_hit.clear()

    def accept(self, next_hops: Sequence[NextHops], edits: Edits) -> dict[Prefix, int]:
        """Those of a feed's edits that are allowed and change something, each with its group. The caller
        must make them. A prefix whose edit is refused keeps the route that it has."""
        routes, groups, accepted = self.routes, self.groups, {}
        reasons = [None, *(why_unusable(self.router, hops) for hops in next_hops)]
        numbers = {REMOVE: REMOVE}
        is_hole = {REMOVE: False} | {n: group.is_blackhole for n, group in groups.groups.items()}
        room = self.router.max_routes - len(routes)
        room_for_holes = self.router.max_blackholes - self.blackholes
        for prefix, value in edits.items():
            old = routes.get(prefix, REMOVE)
            if old == REMOVE and not is_prefix(prefix):
                self._refuse(prefix, "it is not a prefix")
                continue
            if value not in numbers:
                reason = reasons[value] if value < len(reasons) else "it names no next hop"
                number = None if reason else groups.number_of(next_hops[value - 1], like=old)
                if number is None:
                    self._refuse(prefix, reason or "the router has too many sets of next hops")
                    continue
                numbers[value], is_hole[number] = number, groups.groups[number].is_blackhole
            new = numbers[value]
            if new != REMOVE and old == REMOVE and room <= 0:
                self._refuse_at_limit(prefix, "max_routes")
            elif is_hole[new] and not is_hole[old] and room_for_holes <= 0:
                self._refuse_at_limit(prefix, "max_blackholes")
            else:
                self.refused.pop(prefix, None)
                if new != old:
                    accepted[prefix] = new
                    room += (new == REMOVE) - (old == REMOVE)
                    room_for_holes += is_hole[old] - is_hole[new]
        groups.routes.update(group for group in accepted.values() if group != REMOVE)
        groups.routes.subtract(routes[prefix] for prefix in accepted if prefix in routes)
        if self.named is not None:
            # Only those that have a route, so that the limits bound this too.
            self.named.update(p for p in edits if p in accepted or p in routes)
            self.named.difference_update(p for p, group in accepted.items() if group == REMOVE)
        self.edit_count += len(accepted)
        return accepted

    def _refuse(self, prefix: Prefix, reason: str) -> None:
        self.refusal_count += 1
        if len(self.refused) < _MOST_REMEMBERED:
            self.refused[prefix] = reason

    def _refuse_at_limit(self, prefix: Prefix, limit: str) -> None:
        self._limits_hit.add(limit)
        self._refuse(prefix, f"the router has its {limit} of {getattr(self.router, limit):,}")

    async def end(self) -> list[Prefix]:
        """Ends a whole table. Returns the routes that it did not name."""
        named, self.named = self.named, None
        stale: list[Prefix] = []
        waiting = iter(self.routes)
        while named is not None and (some := list(islice(waiting, 10 * AT_ONCE))):
            stale += [prefix for prefix in some if prefix not in named]
            await asyncio.sleep(0)
        return stale

    def ask_again_if_roomy(self, has_swept: bool) -> None:
        """Has the feed send all again, once there is room for routes that were refused."""
        used = {"max_routes": len(self.routes), "max_blackholes": self.blackholes}
        roomy = (used[limit] < _ROOMY * getattr(self.router, limit) for limit in self._limits_hit)
        if self.named is None and self._limits_hit and (has_swept or any(roomy)):
            self.feed = None

    def problems(self) -> list[str]:
        """Each stays the same for as long as it lasts, so that it gives one event."""
        found = []
        if self.feed_state == "silent":
            found.append("its feed has gone silent, and the last routes stay")
        elif self.feed_problem:
            found.append(f"its feed says: {self.feed_problem}")
        for prefix, reason in islice(self.refused.items(), 1):
            example = f", such as {prefix_text(prefix)}" if is_prefix(prefix) else ""
            found.append(f"it has refused routes{example}, since {reason}; the last good ones stay")
        return found
