"""Finds the selected filter of a Junos configuration, and reads it."""

from collections.abc import Iterator, Mapping

from chainfold.common.errors import ChainfoldError, Place, Problems, quoted
from chainfold.synthesizer.frontends.acl.junos import names
from chainfold.synthesizer.frontends.acl.junos.config import Config, Statement
from chainfold.synthesizer.frontends.acl.junos.interfaces import Unit, unit_named, units
from chainfold.synthesizer.frontends.acl.junos.matches import Setting
from chainfold.synthesizer.frontends.acl.junos.syntax import GIVE_THE_CONFIGURATION, parse
from chainfold.synthesizer.frontends.acl.junos.terms import filter_named, read_terms
from chainfold.synthesizer.frontends.acl.stages import Filter
from chainfold.synthesizer.frontends.acl.words import listed

_UNDER_FIREWALL = (
    "family", "filter", "policer", "three-color-policer", "hierarchical-policer", "interface-set",
    "load-balance-group", "flexible-match", "tunnel-end-point", "atm-policer",
)  # fmt: skip
_FAMILIES = (
    "inet", "inet6", "any", "bridge", "ccc", "ethernet-switching", "mpls", "vpls", "evpn",
)  # fmt: skip
_UNDER_INET = ("filter", "prefix-action", "service-filter", "simple-filter", "dialer-filter")
_OTHER = {"in": "out", "out": "in"}


def read(
    text: str,
    whole: Place,
    acl: str | None,
    interface: str | None,
    direction: str | None,
    in_interface: str | None,
    diversions: Mapping[str, int | None],
) -> Filter:
    problems = Problems()
    systems = _systems(text, whole, problems)
    for system in systems:
        _check_keywords(system, problems)
    filters = []
    if interface is None:
        with problems.noting():
            system, own = _chosen(systems, acl, whole)
            filters.append(filter_named(own, system))
    else:
        try:
            unit = unit_named(interface, systems, whole)
            system, direction = unit.system, _direction(unit, direction)
        except ChainfoldError as error:
            problems.add(error)
            problems.check()  # With the syntax errors, which may be its cause.
            raise
        in_interface = unit.name if direction == "in" else in_interface
        unit.check_nothing_else_drops(direction, problems)
        for name in unit.filters("inet", direction):
            with problems.noting():
                filters.append(filter_named(name, system))
        if acl and [each.word for each in filters] != [acl]:
            cause = f"{quoted(acl)} is not the filter of {unit.name}"
            problems.add(unit.own.error(cause, "give only one of 'acl' and 'interface'"))
    return read_terms(filters, Setting(system, in_interface, diversions), problems)


def ipv6_filters(
    text: str, whole: Place, acl: str | None, interface: str | None, direction: str | None
) -> tuple[Place | None, Place | None]:
    """The lines that filter IPv6 where the filter is applied: in its direction, and in the other.

    For a filter that is applied nowhere, any filter of family inet6 counts.
    """
    problems = Problems()
    systems = _systems(text, whole, problems)
    problems.check()
    if interface is not None:
        unit = unit_named(interface, systems, whole)
        uses = [(unit, _direction(unit, direction))]
    else:
        system, own = _chosen(systems, acl, whole)
        uses = [
            (unit, way)
            for unit in units([system])
            for way in _OTHER
            if own.word in (name.word for name in unit.filters("inet", way))
        ]
        if not uses:
            others = system.each("firewall", "family", "inet6", "filter")
            return others[0].place if others else None, None
    along = (unit.ipv6_filter(way) for unit, way in uses)
    against = (unit.ipv6_filter(_OTHER[way]) for unit, way in uses)
    return next(filter(None, along), None), next(filter(None, against), None)


def _systems(text: str, whole: Place, problems: Problems) -> list[Statement]:
    top = Config(parse(text, whole, problems)).top
    return [top, *top.each("logical-systems")]


def _check_keywords(system: Statement, problems: Problems) -> None:
    """A misspelt keyword above a filter would hide some of its terms."""
    for word in names.VYOS:
        if found := system.get("firewall", word):
            raise found.error(*names.VYOS_PROBLEM)
    for path, allowed in (
        ((), _UNDER_FIREWALL),
        (("family",), _FAMILIES),
        (("family", "inet"), _UNDER_INET),
    ):
        if above := system.get("firewall", *path):
            with problems.noting():
                above.finish(*allowed)


def _ipv4_filters(system: Statement) -> Iterator[Statement]:
    yield from system.each("firewall", "filter")
    yield from system.each("firewall", "family", "inet", "filter")


def _chosen(systems: list[Statement], acl: str | None, whole: Place) -> tuple[Statement, Statement]:
    """A system and its filter. One of a logical system is called SYSTEM/NAME."""
    every = {
        f"{system.word}/{own.word}" if system.word else own.word: (system, own)
        for system in systems
        for own in _ipv4_filters(system)
    }
    if acl in every:
        return every[acl]
    if acl is None and len(every) == 1:
        return next(iter(every.values()))
    if acl is None and every:
        cause = "this file has several filters"
        raise ChainfoldError(whole, cause, f"set 'interface', or 'acl' to one of {listed(every)}")
    for family in systems[0].each("firewall", "family"):
        for own in family.each("filter"):
            if acl in (None, own.word):
                cause = f"the filter {quoted(own.word)} is of family {quoted(family.word)}"
                raise own.error(cause, "give one of family inet")
    if every:
        cause = f"this file has no active IPv4 filter {quoted(acl or '')}"
        raise ChainfoldError(whole, cause, f"it has {listed(every)}")
    raise ChainfoldError(whole, "this file has no active IPv4 filter", GIVE_THE_CONFIGURATION)


def _direction(unit: Unit, asked: str | None) -> str:
    bound = [way for way in _OTHER if unit.filters("inet", way)]
    if asked in bound or (asked is None and len(bound) == 1):
        return asked or bound[0]
    if not bound:
        raise unit.own.error(f"{unit.name} has no filter of family inet", "name one with 'acl'")
    cause = f"{unit.name} has no filter for '{asked}'" if asked else f"{unit.name} has two filters"
    raise unit.own.error(cause, f"set 'direction' to {' or '.join(bound)}")
