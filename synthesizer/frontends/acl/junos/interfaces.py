"""Logical interfaces, and the filters that are applied to them."""

from collections.abc import Iterator
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place, Problems, quoted
from chainfold.synthesizer.frontends.acl.junos.config import Statement
from chainfold.synthesizer.frontends.acl.junos.matches import with_unit
from chainfold.synthesizer.frontends.acl.words import listed

_WAYS = {"in": "input", "out": "output"}


class Unit(NamedTuple):
    system: Statement
    port: Statement
    own: Statement

    @property
    def name(self) -> str:
        return f"{self.port.word}.{self.own.word}"

    def filters(self, family: str, direction: str) -> list[Statement]:
        """The names of the filters that packets meet, in order."""
        way, above = _WAYS[direction], ("family", family, "filter")
        single = self.own.value(*above, way)
        if single and single.word == "filter-name":
            single = single.value()
        several = self.own.each(*above, f"{way}-list")
        if single and several:
            raise single.error(f"{self.name} has both '{way}' and '{way}-list'", "remove one")
        return [single] if single else several

    def ipv6_filter(self, direction: str) -> Place | None:
        found = self.filters("inet6", direction)
        found += [each for each in self._other_drops("inet6", direction) if each]
        return found[0].place if found else None

    def check_nothing_else_drops(self, direction: str, problems: Problems) -> None:
        for each in filter(None, self._other_drops("inet", direction)):
            words = " ".join(each.path[-2:])
            cause = f"{quoted(words)} also drops or diverts packets on {self.name}"
            problems.add(each.error(cause, "remove it, or name the filter alone with 'acl'"))

    def _other_drops(self, family: str, direction: str) -> Iterator[Statement | None]:
        way = _WAYS[direction]
        yield from (self.port.get("disable"), self.own.get("disable"))
        yield from (self.own.get("filter", way), self.own.get("filter", f"{way}-list"))
        yield from (each for each in self.own.each("layer2-policer") if each.word.startswith(way))
        for keyword in "policer", "simple-filter", "service":
            yield self.own.get("family", family, keyword, way)
        yield self.own.get("family", family, "filter", f"{way}-chain")
        yield self.own.get("family", family, "ipsec-sa")
        if direction == "in":
            yield self.own.get("family", family, "rpf-check")
            yield self.own.get("family", family, "input-hierarchical-policer")
        for zone in self.system.each("security", "zones", "security-zone"):
            yield from (
                each
                for each in zone.each("interfaces")
                if each.word == "all" or with_unit(each.word) == self.name
            )


def units(systems: list[Statement]) -> list[Unit]:
    return [
        Unit(system, port, own)
        for system in systems
        for port in system.each("interfaces")
        for own in port.each("unit")
    ]


def unit_named(name: str, systems: list[Statement], whole: Place) -> Unit:
    every = units(systems)
    found = [unit for unit in every if name in (unit.name, unit.port.word)]
    if len(found) == 1:
        return found[0]
    if found:
        cause = f"{quoted(name)} has several units"
        raise ChainfoldError(whole, cause, f"name one of {listed(unit.name for unit in found)}")
    remedy = f"it has {listed(unit.name for unit in every)}" if every else "use 'acl' instead"
    raise ChainfoldError(whole, f"this file has no active interface {quoted(name)}", remedy)
