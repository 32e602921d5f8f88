"""Reads route files: `prefix next-hop` lists, `ip route` output, and a router's static routes.

A file of a million routes has few different next hops. So what follows a prefix is parsed once for
each spelling, and a route is four numbers in arrays until `resolve` has chosen among them.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.common.files import read_text
from chainfold.synthesizer.frontends.acl.words import as_address
from chainfold.synthesizer.frontends.routes.cisco import (
    PAGER,
    ConfigurationReader,
    is_configuration,
)
from chainfold.synthesizer.frontends.routes.words import (
    MASKS,
    Found,
    Hop,
    LineError,
    Listing,
    Verdict,
    read_gateway,
    read_number,
    read_prefix,
    unsupported,
)

MAX_ROUTES = 4_000_000
MAX_LINES = 8_000_000
_TYPES = {v.value: v for v in Verdict if v is not Verdict.LOCAL}
_DROPS = _TYPES | dict.fromkeys(("drop", "discard", "null0"), Verdict.BLACKHOLE)
_OTHER_TYPES = ("local", "broadcast", "multicast", "anycast", "throw", "nat")
# What `ip route` prints that has no effect on a forwarded packet: with a value, and without.
_NOTES = {"proto", "scope", "src", "realm", "realms", "nhid", "expires", "advmss"}
_NOTES |= {"initcwnd", "initrwnd", "window", "rtt", "rttvar", "rto_min", "congctl", "quickack"}
_FLAGS = {"onlink", "linkdown", "offload", "trap", "notify", "rt_offload", "rt_trap"}
# Words that start an option, and so name no interface.
_KEYWORDS = {"via", "dev", "metric", "table", "nexthop", "mtu", "tos", "from", "encap", "pref"}
_KEYWORDS |= _NOTES
_PROMPT = r"(?:\[[^\]\n]{1,80}\]|[a-z][\w.@:~/()-]{0,120})? ?[#$>%]"
_NO_ROUTE = re.compile(
    rf"[#!]|//|{_PROMPT} ?(?:[a-z]|$)|(?:sudo )?ip (?:-4 )?r\w*(?: show| list)?$"
    r"|(?:prefix|network|destination)\W+(?:next.?hop|gateway|via)$"
)
_RUNS_IP_ROUTE = re.compile(rf"(?:{_PROMPT} ?)?(?:sudo )?(?:/\S+/)?ip (?:-\S+ )*r\w*(?: (\w+).*|$)")
_EDITS = ("add", "append", "prepend", "change", "replace", "del", "delete", "flush")
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|\x08")
_ONE_PATH = "keep one next hop, or make the router live: only live routes may have several"


def read_routes(path: Path, vrf: str | None = None, named_at: Place | None = None) -> Listing:
    """Read a file in any of the formats. `vrf` picks a configuration's routes other than the global ones."""
    text = _COLOURS.sub("", read_text(path, named_at)).replace("--More--", PAGER)
    whole = Place(str(path))
    if text.count("\n") > MAX_LINES:
        raise ChainfoldError(whole, f"it has over {MAX_LINES:,} lines", "aggregate the routes")
    if is_configuration(text):
        reader = ConfigurationReader(vrf)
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


def _collect(
    lines: Iterable[tuple[int, str]], file: str, read: Callable[[int, str], Found]
) -> Listing:
    listing, number = Listing(file), 0
    try:
        for number, line in lines:
            if line.strip() and (found := read(number, line)):
                listing.addresses.append(found[0])
                listing.lengths.append(found[1])
                listing.hops.append(found[2])
                listing.lines.append(number)
                if len(listing.hops) > MAX_ROUTES:
                    raise LineError(f"there are over {MAX_ROUTES:,} routes", "aggregate them")
    except LineError as error:
        raise ChainfoldError(Place(file, number), *error.args) from None
    return listing


class _ListReader:
    """Reads `[TYPE] PREFIX [NEXT-HOP] [INTERFACE] [KEYWORD VALUE]...`: a list, or `ip route` output."""

    def __init__(self) -> None:
        self._hops: dict[str, Hop] = {}
        self._second_listing = 0  # The line of an `ip route` command that follows routes.

    def route(self, number: int, line: str) -> Found:
        line, kind = line.strip().lower(), ""
        if not line[0].isdigit() and _NO_ROUTE.match(text := " ".join(line[:200].split())):
            self._command(number, text)
            return None
        if self._second_listing:
            cause = f"line {self._second_listing} starts a second listing, which may be of another table"
            raise LineError(cause, "keep only one")
        prefix, *rest = line.replace(",", " ").replace(";", " ").split(None, 1) or [line]
        if prefix == "nexthop":
            raise LineError("this is a multipath route", _ONE_PATH)
        if prefix in _OTHER_TYPES:
            raise unsupported(prefix)
        if rest and (prefix in _TYPES or prefix == "unicast"):
            kind = "" if prefix == "unicast" else prefix + " "
            prefix, *rest = rest[0].split(None, 1)
        base, slash, mask = ("0.0.0.0/0" if prefix == "default" else prefix).partition("/")
        if not self._hops and not base[:1].isdigit():
            cause = f"{quoted(base)} is not an IPv4 prefix, so this format is not one that is read"
            remedy = "give lines of PREFIX NEXT-HOP, Linux's 'ip route' output or a configuration"
            raise LineError(cause, remedy)
        address, length = read_prefix(base, mask if slash else "32", "10.0.0.0/8 192.0.2.1")
        tail = kind + rest[0] if rest else kind
        if (hop := self._hops.get(tail)) is None:
            hop = self._hops[tail] = _list_hop(tail.partition("#")[0].split(None, 100))
        if not slash and (not address or hop.gateway in MASKS[1:3]):
            cause = f"{quoted(prefix)} would be a route to one host, but looks like a network"
            raise LineError(cause, "write it as PREFIX/LENGTH")
        return address, length, hop

    def _command(self, number: int, text: str) -> None:
        """Note a comment, or something typed at a prompt, if it runs `ip route`."""
        if not (found := _RUNS_IP_ROUTE.match(text)):
            return
        if found[1] not in _EDITS:
            self._second_listing = number if self._hops else 0
        elif not text.startswith("#"):
            cause = f"'ip route {found[1]}' edits a table"
            raise LineError(cause, "give only the output of 'ip route' afterwards")


def _list_hop(words: list[str]) -> Hop:
    hop = Hop(ordered="dev" in words)
    if words and words[0] in _DROPS:
        hop = hop._replace(verdict=_DROPS[words.pop(0)])
    else:
        if words and words[0][0].isdigit():
            hop = hop._replace(gateway=read_gateway(words.pop(0)))
        if words and words[0][0].isalpha() and words[0] not in _KEYWORDS and not hop.ordered:
            hop = hop._replace(interface=words.pop(0))
    rest = iter(word for word in words if word not in _FLAGS)
    for word in rest:
        value = next(rest, "")
        if word == "nexthop" or (word == "via" and hop.gateway) or as_address(word) is not None:
            raise LineError("this route has several next hops", _ONE_PATH)
        if word == "pref":
            raise LineError("only an IPv6 route has a 'pref'", "give the output of 'ip -4 route'")
        if word == "via":
            hop = hop._replace(gateway=read_gateway(value))
        elif word == "dev" and value and not hop.interface:
            hop = hop._replace(interface=value)
        elif word == "metric":
            hop = hop._replace(metric=read_number(value, 0, 2**32 - 1, "a metric"))
        elif not (word in _NOTES and value) and (word, value) != ("table", "main"):
            raise unsupported(f"{word} {value}")
    if not (hop.gateway or hop.interface or hop.verdict):
        remedy = "give it one address or interface, or 'drop'"
        raise LineError("this route has no next hop, or is multipath", remedy)
    return hop
