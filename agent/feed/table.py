"""A copy of one of the kernel's routing tables, made from its messages."""

from typing import TypeAlias
from weakref import WeakValueDictionary

from chainfold.agent.kernel import netlink
from chainfold.agent.kernel.routes import Route, prefix_in, route_in
from chainfold.common.prefixes import Prefix

MOST_PREFIXES = 4_000_000
_MOST_REMEMBERED = 10_000
# In a route's message, the table's attribute follows the header, and the destination's follows that.
_DESTINATION_ATTRIBUTE = netlink.attribute(1, bytes(4))[:4]

Routes: TypeAlias = tuple[Route, ...]


class Candidates:
    """A prefix's routes, in the order in which the kernel tries them.

    A million prefixes share a few of these. One lives only as long as a prefix has it.
    """

    __slots__ = ("__weakref__", "routes")

    def __init__(self, routes: Routes) -> None:
        self.routes = routes


def edited(routes: Routes, kind: int, flags: int, route: Route) -> Routes:
    """What the kernel has after this message. It does no harm to hear one twice."""
    others = [other for other in routes if other != route]
    if kind == netlink.DELETE_ROUTE:
        return tuple(others)
    if route in routes:
        return routes
    before = [other for other in others if other.metric < route.metric]
    equal = [other for other in others if other.metric == route.metric]
    after = [other for other in others if other.metric > route.metric]
    if flags & netlink.REPLACE:
        return (*before, route, *equal[1:], *after)
    if flags & netlink.APPEND:
        return (*before, *equal, route, *after)
    return (*before, route, *equal, *after)


class Table:
    def __init__(self, number: int, earlier: "Table | None" = None) -> None:
        """Equal candidates are the same object, here and in `earlier`."""
        self.prefixes: dict[Prefix, Candidates] = {}
        self.has_overflowed = False
        self._number = number
        self._shared: WeakValueDictionary[Routes, Candidates] = (
            earlier._shared if earlier else WeakValueDictionary()
        )
        # Most messages differ only in their prefix. This saves decoding each one.
        self._outcomes: dict[tuple[Candidates | None, int, int, bytes], Candidates | None] = {}

    def take(self, kind: int, flags: int, body: bytes) -> Prefix | None:
        """Applies a message about a route. Returns its prefix, if that has changed."""
        if body[20:24] == _DESTINATION_ATTRIBUTE:
            prefix = int.from_bytes(body[24:28]) << 8 | body[1]
            rest = body[2:20] + body[28:]
        else:
            prefix, rest = prefix_in(body), body
        old = self.prefixes.get(prefix)
        key = old, kind, flags, rest
        try:
            new = self._outcomes[key]
        except KeyError:
            if len(self._outcomes) >= _MOST_REMEMBERED:
                self._outcomes.clear()
            new = self._outcomes[key] = self._outcome(old, kind, flags, body)
        if new is old:
            return None
        if new is None:
            del self.prefixes[prefix]
        elif old or len(self.prefixes) < MOST_PREFIXES:
            self.prefixes[prefix] = new
        else:
            self.has_overflowed = True
            return None
        return prefix

    def _outcome(
        self, old: Candidates | None, kind: int, flags: int, body: bytes
    ) -> Candidates | None:
        if not (route := route_in(body, self._number)):
            return old
        routes = edited(old.routes if old else (), kind, flags, route)
        return self._shared.setdefault(routes, Candidates(routes)) if routes else None

    def in_use(self) -> list[Candidates]:
        self._outcomes.clear()  # It keeps unused ones alive.
        return list(self._shared.values())

    def differences(self, other: "Table") -> list[Prefix]:
        held = other.prefixes.get
        changed = [prefix for prefix, own in self.prefixes.items() if held(prefix) is not own]
        return changed + [prefix for prefix in other.prefixes if prefix not in self.prefixes]
