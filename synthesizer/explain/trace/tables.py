"""What the run-time tables say of an address, and how a trace puts that."""

from collections.abc import Iterable, Iterator
from ipaddress import IPv4Address

from chainfold.common.prefixes import Prefix, covering, covers, length_of, prefix_text
from chainfold.synthesizer.backends.runtime import SwitchSets
from chainfold.synthesizer.explain.trace.steps import Step
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.chain import Branch, Chain, Routes
from chainfold.synthesizer.model.expressions import Compare, Expression, InSet, Not
from chainfold.synthesizer.model.operations import LiveRoutes
from chainfold.synthesizer.model.runtime import REFUSALS, Contents, NextHop
from chainfold.synthesizer.reference import frames
from chainfold.synthesizer.reference.field_values import value_of
from chainfold.synthesizer.reference.interpreter import Visit

_ADDRESSES = {"src": fields.SRC, "dst": fields.DST}
_MOST_HOPS = 8  # That a trace lists.


class Tables:
    """The members that a chain lists, together with `contents`."""

    def __init__(self, chain: Chain, contents: Contents | None = None) -> None:
        self.contents = contents or Contents()
        self._elements = chain.elements
        self._listed = {own.name: frozenset(own.members) for own in chain.sets}
        self._specifics = {router.specifics: router for router in chain.live_routers}

    def member(self, name: str, address: int) -> Prefix | None:
        """The longest prefix of the set that covers `address`."""
        if name not in self.contents.sets and (router := self._specifics.get(name)):
            live = covering(address, self.contents.routes.get(router.name, {}))
            inside = (p for p in live if any(covers(own, p) and own != p for own in router.own))
            return next(inside, None)
        parts = self._listed.get(name, ()), self.contents.sets.get(name, ())
        return max((prefix for part in parts for prefix in covering(address, part)), default=None)

    def membership(self, name: str, address: int) -> str:
        prefix, shown = self.member(name, address), IPv4Address(address)
        if router := self._specifics.get(name):
            has = "no live route is" if prefix is None else "a live route may be"
            return f"for {shown}, {has} longer than the own routes of {router.name}"
        if prefix is None:
            return f"{shown} is not in the set {name}"
        return f"{shown} is in the set {name}, by {prefix_text(prefix)}"

    def set_bits(self, sets: SwitchSets, frame: bytes, steps: list[Step]) -> tuple[int, int]:
        """What a switch's set tables say of the frame's source and of its destination."""
        bits = [0, 0]
        for side, field in enumerate(_ADDRESSES.values()) if frames.is_ipv4(frame) else ():
            address = value_of(frame, field)
            for number, name in enumerate(sets[side]):
                is_member = self.member(name, address) is not None
                bits[side] |= is_member << number
                where = f"{sets._fields[side]} sets"
                steps.append(Step(where, self.membership(name, address), minor=not is_member))
        return bits[0], bits[1]

    def route(
        self, router: str, own: Iterable[Prefix], address: int
    ) -> tuple[tuple[NextHop, ...] | None, str]:
        """The next hops of the live route that decides, or None if none does, and the same in words."""
        routes = self.contents.routes.get(router, {})
        if (live := next(covering(address, routes), None)) is None:
            return None, f"no live route to {IPv4Address(address)}"
        rival = next(covering(address, set(own)), None)
        if rival is not None and length_of(rival) >= length_of(live):
            return None, f"live route {prefix_text(live)} gives way to own {prefix_text(rival)}"
        return routes[live], f"live route {prefix_text(live)} {_hops_text(routes[live])}"

    def about(self, visit: Visit) -> str:
        """What the tables had to do with an element's decision, if anything."""
        does, frame = visit.element.behaviour, visit.frame
        if isinstance(does, LiveRoutes):
            return self.route(does.router, does.own, value_of(frame, fields.DST))[1]
        if not (self._listed and isinstance(does, Branch)):
            return ""
        deciding = (case.condition for case in does.cases if case.place == visit.rule)
        tests = dict.fromkeys(test for condition in deciding for test in _set_tests(condition))
        return "; ".join(
            self.membership(test.name, value_of(frame, _ADDRESSES[test.side]))
            for test in tests
            if test.name in self._listed
        )

    def is_hint(self, visit: Visit) -> bool:
        """Whether the element only finds out if a router's live routes are worth a look."""
        does, outputs = visit.element.behaviour, visit.element.outputs
        if isinstance(does, Routes):
            numbers = [number for number, _ in visit.results]
            taken = (to.element for number, to in enumerate(outputs) if number in numbers)
            return any(isinstance(self._elements[name].behaviour, LiveRoutes) for name in taken)
        first = does.cases[0].condition if isinstance(does, Branch) and does.cases else None
        return isinstance(first, InSet) and first.name in self._specifics


def _set_tests(condition: Expression) -> Iterator[InSet]:
    if isinstance(condition, InSet):
        yield condition
    elif not isinstance(condition, Compare):
        for term in [condition.term] if isinstance(condition, Not) else condition.terms:
            yield from _set_tests(term)


def _hops_text(hops: tuple[NextHop, ...]) -> str:
    if not hops:
        return "has no next hop that is up"
    if len(hops) == 1:
        return _hop_text(hops[0])
    shown = [_hop_text(hop) + f" weight {hop.weight}" * (hop.weight != 1) for hop in hops]
    if len(hops) > _MOST_HOPS:
        shown[_MOST_HOPS:] = [f"{len(hops) - _MOST_HOPS} more"]
    return f"{', or '.join(shown)} (the flow's hash picks one; this trace takes the first)"


def _hop_text(hop: NextHop) -> str:
    if hop.interface in REFUSALS:
        return f"says {hop.interface.strip('()')}"
    return (f"via {IPv4Address(hop.gateway)} " if hop.gateway else "") + f"on {hop.interface}"
