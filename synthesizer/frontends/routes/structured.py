"""Reads JSON: iproute2's `ip -j route`, and FRR's `show ip route json`.

The outer array or object is walked one member at a time. That gives each route its line, and a large
table is never in memory as a whole.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, TypeVar

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.frontends.routes import linux
from chainfold.synthesizer.frontends.routes.tables import GLOBAL, Tables, is_around_output
from chainfold.synthesizer.frontends.routes.words import (
    Hop,
    LineError,
    Verdict,
    read_gateway,
    read_number,
    read_prefix,
    unsupported,
)

T = TypeVar("T")

SIGN = re.compile(r'^[ \t\f]*(?:\[\s*[{\]]|\{\s*["}])', re.M)
_GAP = re.compile(r"\s*")
_DECODER = json.JSONDecoder()
_LINUX_KEYS = {"type", "dst", "gateway", "dev", "table", "metric", "metrics", "flags", "nexthops"}
_LINUX_KEYS |= {"weight", "protocol", "scope", "prefsrc", "nhid", "nh_info", "flow", "expires"}
_FRR_ENCAPSULATIONS = ("seg6", "seg6local", "vni", "rmac")


class _Walker:
    def __init__(self, text: str, start: int) -> None:
        self.text, self.at = text, start
        self._counted, self._line = 0, 1

    @property
    def line(self) -> int:
        self._line += self.text.count("\n", self._counted, self.at)
        self._counted = self.at
        return self._line

    def peek(self) -> str:
        gap = _GAP.match(self.text, self.at)
        assert gap
        self.at = gap.end()
        return self.text[self.at : self.at + 1]

    def take(self, mark: str) -> None:
        if self.peek() != mark:
            raise json.JSONDecodeError(f"Expecting '{mark}'", self.text, self.at)
        self.at += 1

    def value(self) -> Any:
        self.peek()
        value, self.at = _DECODER.raw_decode(self.text, self.at)
        return value

    def members(self, opening: str, closing: str) -> Iterator[int]:
        """Stops before each member, which the caller takes, and gives its line."""
        self.take(opening)
        is_first = True
        while self.peek() != closing:
            if not is_first:
                self.take(",")
                self.peek()
            is_first = False
            yield self.line
        self.take(closing)


def read_json(text: str, start: int, tables: Tables) -> None:
    """Reads the documents from `start` on. Only a terminal's prompts may be around them."""
    walker = _Walker(text, start)
    try:
        _check_around(text[:start], 1, tables)
        while opening := walker.peek():
            if opening == "[":
                tables.heading(walker.line)
                _linux_routes(walker, tables)
            elif opening == "{":
                _frr_routes(walker, tables, GLOBAL)
            else:
                _check_around(text[walker.at :], walker.line, tables)
                return
    except (ValueError, RecursionError) as error:
        known = isinstance(error, json.JSONDecodeError)
        place = Place(tables.file, getattr(error, "lineno", walker.line))
        why = (
            getattr(error, "msg", "") if known else "it is nested too deep, or a number is too long"
        )
        remedy = "save the command's whole output, with no pager"
        raise ChainfoldError(place, f"this is not valid JSON: {why}", remedy) from None


def _check_around(text: str, first: int, tables: Tables) -> None:
    for number, line in enumerate(text.split("\n", 1000), first):
        words = " ".join(line.split())
        is_command = words.startswith("ip ") or is_around_output(words[:200])
        if words and (not is_command or "{" in words):
            tables.refuse(number, LineError(f"{quoted(words)} is outside the JSON", "remove it"))


def _as(kind: type[T], value: object, what: str) -> T:
    if not isinstance(value, kind):
        cause = f"{what} is not as 'ip -j route' or FRR's 'show ip route json' writes it"
        raise LineError(cause, "give the output of one of these, or the device's table as text")
    return value


def _get(kind: type[T], members: dict[str, object], key: str) -> T:
    """A member, or its type's empty value."""
    return _as(kind, members.get(key, kind()), quoted(key))


def _objects(values: object, what: str) -> list[dict[str, object]]:
    return [_as(dict, value, what) for value in _as(list, values, what)]


def _weight(path: dict[str, object]) -> int:
    return read_number(str(_get(int, path, "weight") or 1), 1, 65535, "a weight")


def _linux_routes(walker: _Walker, tables: Tables) -> None:
    for line in walker.members("[", "]"):
        try:
            _linux_route(line, _as(dict, walker.value(), "this route"), tables)
        except LineError as error:
            tables.refuse(line, error)


def _linux_route(line: int, route: dict[str, object], tables: Tables) -> None:
    prefix, table = _get(str, route, "dst"), _get(str, route, "table").lower() or "main"
    if "pref" in route:
        raise LineError(f"{quoted(prefix)} is an IPv6 route", "give the output of 'ip -4 -j route'")
    base, slash, length = ("0.0.0.0/0" if prefix == "default" else prefix).partition("/")
    try:
        linux.select_table(tables, table)
        hop = Hop(metric=_get(int, route, "metric"), ordered=True)
        for path in route, *_objects(route.get("nexthops", []), "'nexthops'"):
            if not (found := _linux_path(path)).is_empty:
                hop = hop.joined(found)
        hop = linux.typed(_get(str, route, "type") or "unicast", hop, table)
    except LineError as error:  # The whole table may be on one line.
        raise LineError(f"at {quoted(prefix)}, {error.args[0]}", error.args[1]) from None
    tables.add(line, *read_prefix(base, length if slash else "32", '"dst": "10.0.0.0/8"'), hop)


def _linux_path(path: dict[str, object]) -> Hop:
    metrics = [key for each in _objects(path.get("metrics", []), "'metrics'") for key in each]
    unknown = [key for key in path if key not in _LINUX_KEYS]
    unknown += [key for key in metrics if key not in linux.NOTES | {"congestion", "ecn"}]
    if unknown:
        raise unsupported(unknown[0])
    if "dead" in _get(list, path, "flags"):
        return Hop()
    gateway = read_gateway(_get(str, path, "gateway") or "0.0.0.0")
    return Hop(gateway, _get(str, path, "dev").lower(), weight=_weight(path))


def _frr_routes(walker: _Walker, tables: Tables, vrf: str, is_nested: bool = False) -> None:
    """Reads an object whose keys are prefixes, or else VRFs that each have such an object."""
    for line in walker.members("{", "}"):
        key = str(walker.value())
        walker.take(":")
        if walker.peek() == "{" and not is_nested:
            _frr_routes(walker, tables, key, is_nested=True)
            continue
        try:
            for route in _objects(walker.value(), quoted(key)):
                _frr_route(line, key, route, tables, vrf)
        except LineError as error:
            tables.refuse(line, error)


def _frr_route(line: int, prefix: str, route: dict[str, object], tables: Tables, vrf: str) -> None:
    tables.switch(_get(str, route, "vrfName") or vrf)
    base, _, length = prefix.partition("/")
    address, bits = read_prefix(base, length, "10.0.0.0/8")
    if not route.get("selected"):
        return
    hop = Hop(ordered=True)
    for path in _objects(route.get("nexthops", []), "'nexthops'"):
        # A recursive next hop is followed by those that it resolves to.
        if path.get("fib") and not path.get("recursive") and not path.get("duplicate"):
            hop = hop.joined(_frr_path(prefix, path))
    if hop.is_empty:
        cause = f"FRR has selected a route to {prefix}, but has installed no next hop for it"
        raise LineError(cause, "list the routes again, or give the output of 'ip route'")
    tables.add(
        line,
        address,
        bits,
        Hop(verdict=Verdict.RECEIVE) if route.get("protocol") == "local" else hop,
    )


def _frr_path(prefix: str, path: dict[str, object]) -> Hop:
    # Label 3 stands for no label.
    if _get(list, path, "labels") not in ([], [3]) or any(k in path for k in _FRR_ENCAPSULATIONS):
        cause = f"the route to {prefix} adds a label or a tunnel's header, which cannot be honoured"
        raise LineError(cause, "remove the route")
    if path.get("unreachable"):
        if path.get("reject"):
            return Hop(verdict=Verdict.UNREACHABLE)
        prohibits = path.get("admin-prohibited") or path.get("adminProhibited")
        return Hop(verdict=Verdict.PROHIBIT if prohibits else Verdict.BLACKHOLE)
    gateway = read_gateway(_get(str, path, "ip") or "0.0.0.0")
    return Hop(gateway, _get(str, path, "interfaceName").lower(), weight=_weight(path))
