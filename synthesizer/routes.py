"""Reads route files: `prefix next-hop` lists, `ip route` output, and IOS static routes.

A file of a million routes has few different next hops. So what follows a prefix is parsed once for
each spelling, and a route is four numbers in arrays until `routetable` has chosen among them.
"""

import re
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from chainfold.synthesizer.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.sources import read_text

MAX_ROUTES = 4_000_000
MAX_LINES = 8_000_000
MASKS = [0xFFFFFFFF ^ 0xFFFFFFFF >> length for length in range(33)]


class Verdict(Enum):
    """What a route does other than forward."""

    LOCAL = "local"
    BLACKHOLE = "blackhole"
    UNREACHABLE = "unreachable"
    PROHIBIT = "prohibit"


class Hop(NamedTuple):
    gateway: int = 0  # 0 for none.
    interface: str = ""  # In lower case.
    verdict: Verdict | None = None
    metric: int = 0  # Or IOS's distance. Of two routes to one prefix, the lower wins.
    ordered: bool = False  # Whether an earlier route of equal metric wins, as in Linux.


@dataclass
class Listing:
    """A file's routes, in its order, as parallel sequences."""

    file: str
    addresses: "array[int]" = field(default_factory=lambda: array("I"))
    lengths: "array[int]" = field(default_factory=lambda: array("B"))
    lines: "array[int]" = field(default_factory=lambda: array("I"))
    hops: list[Hop] = field(default_factory=list)


class _LineError(Exception):
    """A cause and a remedy, for the line being read."""


_Found = tuple[int, int, Hop] | None  # Address, length and hop, if the line has a route.
_OCTETS = {str(number): number for number in range(256)}
_LENGTHS = {str(length): length for length in range(33)}
_LENGTHS |= {".".join(map(str, mask.to_bytes(4))): length for length, mask in enumerate(MASKS)}
_TYPES = {v.value: v for v in Verdict if v is not Verdict.LOCAL}
_DROPS = _TYPES | dict.fromkeys(("drop", "discard", "null0"), Verdict.BLACKHOLE)
_OTHER_TYPES = ("local", "broadcast", "multicast", "anycast", "throw", "nat")
# What `ip route` prints that has no effect on a forwarded packet: with a value, and without.
_NOTES = {"proto", "scope", "src", "realm", "realms", "nhid", "pref", "expires", "advmss"}
_NOTES |= {"initcwnd", "initrwnd", "window", "rtt", "rttvar", "rto_min", "congctl", "quickack"}
_FLAGS = {"onlink", "linkdown", "offload", "trap", "notify", "rt_offload", "rt_trap"}
_PROMPT = r"(?:\[[^\]\n]{1,80}\]|[a-z][\w.@:~/()-]{0,120})? ?[#$>%]"
_NO_ROUTE = re.compile(
    rf"[#!]|//|{_PROMPT} ?(?:[a-z]|$)|(?:sudo )?ip (?:-4 )?r\w*(?: show| list)?$"
    r"|(?:prefix|network|destination)\W+(?:next.?hop|gateway|via)$"
)
_IOS_PROMPT = r"(?:[a-z][\w.:/()-]{0,120}[#>][ \t]*)?"
_IOS = re.compile(
    rf"^[ \t]*(?:{_IOS_PROMPT}ip[ \t]+route[ \t]+(?:vrf\b|[0-9])|hostname[ \t])",
    re.MULTILINE | re.IGNORECASE,
)
_IOS_ROUTE = re.compile(
    rf"{_IOS_PROMPT}(no\s+)?ip\s+route\s+(?!static\b|profile\b)(?:vrf\s+(\S+)\s+)?(.*)",
    re.IGNORECASE,
)
_IOS_STRAY = re.compile(
    r"[0-9.]{7,15}/|(?![!#]|description|remark|alias).*\bip\s+route\s+[0-9]", re.I
)
_TERMINAL = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|--More--|\x08")  # Colours, and IOS's pager.
_BANNER = re.compile(r"banner\s+[\w-]+\s+(\^C|\S)(.*)", re.IGNORECASE)
_ONE_PATH = "keep one next hop, since traffic is not spread over several"


def read_routes(path: Path, vrf: str | None = None, named_at: Place | None = None) -> Listing:
    """Read a file in any of the formats. `vrf` picks IOS routes other than the global ones."""
    text, whole = _TERMINAL.sub("", read_text(path, named_at)), Place(str(path))
    if text.count("\n") > MAX_LINES:
        raise ChainfoldError(whole, f"it has over {MAX_LINES:,} lines", "aggregate the routes")
    if _IOS.search(text):
        reader = _IosReader(vrf)
        listing = _collect(enumerate(_lines(text), 1), whole.file, reader.route)
        reader.finish(listing, named_at or whole)
        return listing
    if vrf is not None:
        cause = f"'{path}' is not an IOS configuration, so it has no VRFs"
        raise ChainfoldError(named_at or whole, cause, "leave 'vrf' out")
    return parse_routes(enumerate(_lines(text), 1), whole)


def parse_routes(lines: Iterable[tuple[int, str]], place: Place) -> Listing:
    """Read numbered lines of a list, or of `ip route` output, from the file of `place`."""
    listing = _collect(lines, place.file, _ListReader().route)
    if not listing.hops:
        raise ChainfoldError(place, "there are no routes here", "write lines of PREFIX NEXT-HOP")
    return listing


def _lines(text: str) -> Iterator[str]:
    """The lines of `text`, without holding all of them at once."""
    start = 0
    while (end := text.find("\n", start + (1 << 16))) >= 0:
        yield from text[start:end].split("\n")
        start = end + 1
    yield from text[start:].split("\n")


def _collect(lines: Iterable[tuple[int, str]], file: str, read: Callable[[str], _Found]) -> Listing:
    listing, number = Listing(file), 0
    try:
        for number, line in lines:
            if (line := line.strip()) and (found := read(line)):
                listing.addresses.append(found[0])
                listing.lengths.append(found[1])
                listing.hops.append(found[2])
                listing.lines.append(number)
                if len(listing.hops) > MAX_ROUTES:
                    raise _LineError(f"there are over {MAX_ROUTES:,} routes", "aggregate them")
    except _LineError as error:
        raise ChainfoldError(Place(file, number), *error.args) from None
    return listing


def _address(word: str) -> int | None:
    try:
        a, b, c, d = word.split(".", 4)
        return _OCTETS[a] << 24 | _OCTETS[b] << 16 | _OCTETS[c] << 8 | _OCTETS[d]
    except (KeyError, ValueError):
        return None


def _prefix(base: str, mask: str, example: str) -> tuple[int, int]:
    address, length = _address(base), _LENGTHS.get(mask)
    if address is None:
        raise _LineError(f"{quoted(base)} is not an IPv4 prefix", f"write routes like {example}")
    if length is None:
        raise _LineError(f"{quoted(mask)} is not a prefix's mask", f"write routes like {example}")
    if address & ~MASKS[length]:
        network = ".".join(map(str, (address & MASKS[length]).to_bytes(4)))
        raise _LineError(f"{base}/{length} has host bits set", f"did you mean {network}/{length}?")
    return address, length


def _gateway(word: str) -> int:
    address = _address(word)
    if address is None or (address and not 0 < address >> 24 < 224):
        raise _LineError(f"{quoted(word)} is not an IPv4 next hop", "give one host's address")
    return address


def _number(word: str, low: int, high: int, what: str) -> int:
    if not re.fullmatch("[0-9]{1,10}", word) or not low <= int(word) <= high:
        raise _LineError(f"{quoted(word)} is not {what}", f"give a number from {low} to {high}")
    return int(word)


def _unsupported(words: str) -> _LineError:
    return _LineError(
        f"a route with {quoted(words)} cannot be honoured", "remove that, or the route"
    )


class _ListReader:
    """`[TYPE] PREFIX [NEXT-HOP] [INTERFACE] [KEYWORD VALUE]...`, which covers both formats."""

    def __init__(self) -> None:
        self._hops: dict[str, Hop] = {}

    def route(self, line: str) -> _Found:
        line, kind = line.lower(), ""
        if not line[0].isdigit() and _NO_ROUTE.match(" ".join(line[:200].split())):
            return None
        prefix, *rest = line.replace(",", " ").replace(";", " ").split(None, 1) or [line]
        if prefix == "nexthop":
            raise _LineError("this is a multipath route", _ONE_PATH)
        if prefix in _OTHER_TYPES:
            raise _unsupported(prefix)
        if rest and (prefix in _TYPES or prefix == "unicast"):
            kind = "" if prefix == "unicast" else prefix + " "
            prefix, *rest = rest[0].split(None, 1)
        base, slash, mask = ("0.0.0.0/0" if prefix == "default" else prefix).partition("/")
        address, length = _prefix(base, mask if slash else "32", "10.0.0.0/8 192.0.2.1")
        tail = kind + rest[0] if rest else kind
        if (hop := self._hops.get(tail)) is None:
            hop = self._hops[tail] = _list_hop(tail.partition("#")[0].split(None, 100))
        return address, length, hop


def _list_hop(words: list[str]) -> Hop:
    hop = Hop(ordered="dev" in words)
    keywords = {"via", "dev", "metric", "table", "nexthop", "mtu", "tos", "from", "encap", *_NOTES}
    if words and words[0] in _DROPS:
        hop = hop._replace(verdict=_DROPS[words.pop(0)])
    else:
        if words and words[0][0].isdigit():
            hop = hop._replace(gateway=_gateway(words.pop(0)))
        if words and words[0][0].isalpha() and words[0] not in keywords and not hop.ordered:
            hop = hop._replace(interface=words.pop(0))
    rest = iter(word for word in words if word not in _FLAGS)
    for word in rest:
        value = next(rest, "")
        if word == "nexthop" or (word == "via" and hop.gateway) or _address(word) is not None:
            raise _LineError("this route has several next hops", _ONE_PATH)
        if word == "via":
            hop = hop._replace(gateway=_gateway(value))
        elif word == "dev" and value and not hop.interface:
            hop = hop._replace(interface=value)
        elif word == "metric":
            hop = hop._replace(metric=_number(value, 0, 2**32 - 1, "a metric"))
        elif not (word in _NOTES and value) and (word, value) != ("table", "main"):
            raise _unsupported(f"{word} {value}")
    if not (hop.gateway or hop.interface or hop.verdict):
        remedy = "give it one address or interface, or 'drop'"
        raise _LineError("this route has no next hop, or is multipath", remedy)
    return hop


class _IosReader:
    """Picks one table's `ip route` commands out of a configuration."""

    def __init__(self, vrf: str | None) -> None:
        self._vrf = vrf
        self._other_vrfs: set[str] = set()
        self._banner_end = ""
        self._hops: dict[str, Hop] = {}

    def route(self, line: str) -> _Found:
        if self._banner_end:
            self._banner_end = "" if self._banner_end in line else self._banner_end
            return None
        if not (found := _IOS_ROUTE.match(line)):
            if (banner := _BANNER.match(line)) and banner[1] not in banner[2]:
                self._banner_end = banner[1]
            elif _IOS_STRAY.match(line[:200]):
                remedy = "write every route as ip route PREFIX MASK NEXT-HOP"
                raise _LineError("this route is not in the IOS form of the rest", remedy)
            return None
        negated, vrf, route = found.groups()
        if vrf != self._vrf:
            self._other_vrfs.add(vrf or "")
            return None
        if negated:
            raise _LineError("'no ip route' edits a configuration", "give the resulting one")
        base, mask, tail = [*route.split(None, 2), "", "", ""][:3]
        address, length = _prefix(base, mask, "ip route 10.0.0.0 255.0.0.0 192.0.2.1")
        if (hop := self._hops.get(tail)) is None:
            hop = self._hops[tail] = _ios_hop(tail.lower())
        return (address, length, hop) if hop.metric < 255 else None  # IOS never installs 255.

    def finish(self, listing: Listing, place: Place) -> None:
        if self._banner_end:
            cause = f"a banner is never closed by {quoted(self._banner_end)}"
            raise ChainfoldError(Place(listing.file), cause, "close it, or remove it")
        if not listing.hops:
            table = "global routes" if self._vrf is None else f"routes in VRF {quoted(self._vrf)}"
            others = ", ".join(sorted(filter(None, self._other_vrfs))[:20])
            remedy = f"set 'vrf' to one of {others}" if others else "only 'ip route' lines are read"
            raise ChainfoldError(place, f"'{listing.file}' has no static {table}", remedy)


def _ios_hop(tail: str) -> Hop:
    words = re.sub(r'"[^"]*"', "text", tail).partition("!")[0].split(None, 100)
    hop = Hop(metric=1)
    if words and words[0][0].isalpha() and words[0] not in ("dhcp", "name", "tag", "track"):
        name = words.pop(0)
        if words and not name[-1].isdigit() and _address(words[0]) is None:  # "Null 0".
            name += words.pop(0)
        drops = name in ("null0", "nu0")
        hop = hop._replace(verdict=Verdict.BLACKHOLE) if drops else hop._replace(interface=name)
    if words and "." in words[0]:
        hop = hop._replace(gateway=_gateway(words.pop(0)))
    rest = iter(words)
    for word in rest:
        if word[0].isdigit():
            hop = hop._replace(metric=_number(word, 1, 255, "a distance"))
        elif word != "permanent" and not (word in ("name", "tag") and next(rest, "")):
            raise _unsupported(word)
    if not (hop.gateway or hop.interface or hop.verdict):
        raise _LineError("this route has no next hop", "give it an address or an interface")
    return hop
