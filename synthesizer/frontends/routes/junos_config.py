"""Reads the static routes of a Junos configuration, in braces or as `set` commands."""

import re
from collections.abc import Iterator

from chainfold.common.errors import Place, Problems, quoted
from chainfold.synthesizer.frontends.acl.junos.config import Config, Statement
from chainfold.synthesizer.frontends.acl.junos.syntax import parse
from chainfold.synthesizer.frontends.acl.words import as_address
from chainfold.synthesizer.frontends.routes.tables import GLOBAL, Tables
from chainfold.synthesizer.frontends.routes.words import (
    LENGTHS,
    MASKS,
    Hop,
    LineError,
    Verdict,
    read_gateway,
    read_number,
    read_prefix,
    unsupported,
)

SIGN = re.compile(
    r"^[ \t]*(?:(?:\S+@\S+#[ \t]*)?set[ \t](?:[^\n]{0,300}[ \t])?static[ \t]+route[ \t]"
    r"|(?:\w+:[ \t]+)?(?:routing-options|static)\s{0,200}\{)",
    re.M,
)
_ENDINGS = {"discard": Verdict.BLACKHOLE, "reject": Verdict.UNREACHABLE, "receive": Verdict.RECEIVE}
_COSTS = {"preference": 5, "metric": 0}  # With their defaults. The lowest wins, in this order.
# These say how a route is announced or kept, and not where its packets go.
_NOTES = {"tag", "tag2", "community", "as-path", "color", "color2", "description", "active"}
_NOTES |= {"passive", "readvertise", "no-readvertise", "retain", "no-retain", "resolve"}
_NOTES |= {"no-resolve", "install", "no-install", *_COSTS}
_ENDS_ITS_LINE = {*_NOTES, *_ENDINGS, "next-hop"} - {"tag2", "community", "as-path", "description"}
_ENDS_ITS_LINE -= {"color", "color2"}


def read_junos(text: str, tables: Tables) -> None:
    syntax = Problems()
    top = Config(parse(text, Place(tables.file), syntax)).top
    syntax.check()
    disabled = list(_disabled(top))
    instances = [(each.word, each.get("routing-options")) for each in top.each("routing-instances")]
    for name, options in (GLOBAL, top.get("routing-options") or top), *instances:
        rib = "inet.0" if name == GLOBAL else f"{name}.inet.0"
        for static in (options.get("static"), options.get("rib", rib, "static")) if options else ():
            if static:
                _read_section(static, name, disabled, tables)


def _disabled(top: Statement) -> Iterator[tuple[str, Statement]]:
    """The logical interfaces that are disabled, by their names."""
    for interface in top.each("interfaces"):
        for unit in interface.each("unit"):
            if interface.get("disable") or unit.get("disable"):
                yield f"{interface.word}.{unit.word}", unit


def _read_section(
    static: Statement, table: str, disabled: list[tuple[str, Statement]], tables: Tables
) -> None:
    if group := static.get("rib-group"):
        tables.switch(tables.vrf or GLOBAL)
        cause = "a 'rib-group' copies routes to other tables, which cannot be honoured"
        tables.refuse(group.place.line, LineError(cause, "give the output of 'show route'"))
    tables.switch(table)
    defaults = static.get("defaults")
    for route in static.each("route"):
        try:
            prefix = _prefix(route.word)
            for hop in _hops(route, defaults):
                _check_enabled(hop, disabled)
                tables.add(route.place.line, *prefix, hop)
        except LineError as error:
            tables.refuse(route.place.line, error)


def _prefix(word: str) -> tuple[int, int]:
    base, slash, length = ("0/0" if word == "default" else word).partition("/")
    if slash:
        base += ".0" * (3 - base.count("."))  # As in 10/8.
    return read_prefix(base, length if slash else "32", "10.0.0.0/8")


def _hops(route: Statement, defaults: Statement | None) -> list[Hop]:
    """A hop for each of the route's next hops, with its cost."""
    above = [route, defaults] if defaults else [route]
    _check_words(route, "next-hop", "qualified-next-hop", *_ENDINGS)
    if defaults:
        _check_words(defaults)
    if any(each.get("no-install") for each in above) and not route.get("install"):
        return []
    metric = _metric(above)
    if endings := [each for each in route.each() if each.word in _ENDINGS]:
        return [Hop(verdict=_ENDINGS[route.latest(endings).word], metric=metric)]
    hops = [_next_hop(each.word)._replace(metric=metric) for each in route.each("next-hop")]
    for qualified in route.each("qualified-next-hop"):
        _check_words(qualified, "interface")
        hop = _next_hop(qualified.word)._replace(metric=_metric([qualified, *above]))
        interface = qualified.value("interface")
        hops.append(hop._replace(interface=interface.word.lower()) if interface else hop)
    return hops or [Hop()]


def _check_words(statement: Statement, *allowed: str) -> None:
    for child in statement.each():
        if child.word not in _NOTES and child.word not in allowed:
            raise unsupported(child.word)
        # On one line, such as "discard preference 7", a keyword's value is followed by more.
        values = child.each() if child.word in (*_COSTS, "next-hop", "tag") else [child]
        if child.word in _ENDS_ITS_LINE and any(value.each() for value in values):
            cause = f"more follows {quoted(child.word)} in one statement"
            raise LineError(cause, "give the output of 'show configuration'")


def _metric(statements: list[Statement]) -> int:
    """The route's preference and metric in one number. The first statement to give each counts."""
    result = 0
    for keyword, usual in _COSTS.items():
        value = next(filter(None, (each.value(keyword) for each in statements)), None)
        number = read_number(value.word, 0, 2**32 - 1, f"a {keyword}") if value else usual
        result = result << 32 | number
    return result


def _next_hop(word: str) -> Hop:
    if word[:1].isalpha() and "::" not in word:
        return Hop(interface=word.lower() if "." in word else f"{word.lower()}.0")
    return Hop(read_gateway(word))


def _check_enabled(hop: Hop, disabled: list[tuple[str, Statement]]) -> None:
    """Refuses a route that the router withdraws, since here every interface is up."""
    for name, unit in disabled:
        networks = (each.word.partition("/") for each in unit.each("family", "inet", "address"))
        reaches = hop.gateway and any(
            not ((as_address(own) or 0) ^ hop.gateway) & MASKS[LENGTHS.get(length, 32)]
            for own, _, length in networks
        )
        if hop.interface == name if hop.interface else reaches:
            cause = f"this route leaves by {quoted(name)}, which is disabled"
            raise LineError(cause, "remove either the route or the 'disable'")
