"""Reads `[TYPE] PREFIX [NEXT-HOP] [INTERFACE] [KEYWORD VALUE]...`: a list, or `ip route` output.

A file of a million routes has few different next hops. So what follows a prefix is parsed once for
each spelling.
"""

import re

from chainfold.common.errors import quoted
from chainfold.synthesizer.frontends.acl.words import as_address
from chainfold.synthesizer.frontends.routes.tables import GLOBAL, Tables
from chainfold.synthesizer.frontends.routes.words import (
    MASKS,
    MAX_PATHS,
    Hop,
    LineError,
    Verdict,
    read_gateway,
    read_number,
    read_prefix,
    unsupported,
)

# Linux's types of route. `throw` ends the search as if there were no route.
TYPES = {
    "unicast": None,
    **dict.fromkeys(("blackhole", "throw"), Verdict.BLACKHOLE),
    "unreachable": Verdict.UNREACHABLE,
    "prohibit": Verdict.PROHIBIT,
    **dict.fromkeys(("local", "broadcast", "anycast", "multicast"), Verdict.RECEIVE),
}
_DROPS = {word: TYPES[word] for word in ("blackhole", "unreachable", "prohibit")}
_DROPS |= dict.fromkeys(("drop", "discard", "null0"), Verdict.BLACKHOLE)
# What `ip route` prints that has no effect on a forwarded packet: with a value, and without.
NOTES = {"proto", "scope", "src", "realm", "realms", "nhid", "expires", "advmss", "initcwnd"}
NOTES |= {"initrwnd", "window", "rtt", "rttvar", "rto_min", "congctl", "quickack", "ssthresh"}
NOTES |= {"cwnd", "reordering", "hoplimit", "features", "fastopen_no_cookie"}
FLAGS = {"onlink", "linkdown", "offload", "trap", "notify", "rt_offload", "rt_trap", "pervasive"}
# Words that start an option, and so name no interface.
_KEYWORDS = {"via", "dev", "metric", "table", "nexthop", "mtu", "tos", "from", "encap", "pref"}
_KEYWORDS |= NOTES | {"weight"}
_PROMPT = r"(?:\[[^\]\n]{1,80}\]|[a-z][\w.@:~/()-]{0,120})? ?[#$>%]"
_NO_ROUTE = re.compile(
    rf"[#!]|//|{_PROMPT} ?(?:[a-z]|$)|(?:sudo )?ip (?:-4 )?r\w*(?: show| list)?$"
    r"|(?:prefix|network|destination)\W+(?:next.?hop|gateway|via)$"
)
_RUNS_IP_ROUTE = re.compile(rf"(?:{_PROMPT} ?)?(?:sudo )?(?:/\S+/)?ip (?:-\S+ )*r\w*(?: (\w+).*|$)")
_EDITS = ("add", "append", "prepend", "change", "replace", "del", "delete", "flush")
_MOST_WORDS = 12 * MAX_PATHS


def typed(kind: str, hop: Hop, table: str) -> Hop:
    """`hop`, for a route of the type `kind` in Linux's table `table`."""
    if kind not in TYPES:
        raise unsupported(kind)
    if kind == "throw" and table != "main":
        cause = "'throw' goes on to another table, and a router here has one"
        raise LineError(cause, "put that table's routes for this prefix in its place")
    # Linux asks the local table before the main one.
    metric = -1 if table == "local" else hop.metric
    if verdict := TYPES[kind]:
        return Hop(verdict=verdict, metric=metric, ordered=hop.ordered)
    return hop._replace(metric=metric)


def select_table(tables: Tables, table: str) -> None:
    """Switches to Linux's table `table`. Which table `ip rule` would pick, only the operator knows."""
    wanted = tables.vrf or GLOBAL
    if table in ("main", "local"):
        tables.switch("main" if wanted == "main" else GLOBAL)
    elif tables.vrf:
        tables.switch(wanted if wanted.lower() == table else table)
    else:
        cause = f"a route in {quoted('table ' + table)} cannot be honoured beside the main table"
        raise LineError(cause, "set 'vrf' to the one table to use, such as main")


class ListReader:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._hops: dict[str, tuple[Hop, str]] = {}
        self._table = ""
        self._takes_paths = False  # Whether `nexthop` lines may follow.

    def read(self, number: int, line: str) -> None:
        line, kind = line.strip().lower(), "unicast"
        if not line[0].isdigit() and _NO_ROUTE.match(text := " ".join(line[:200].split())):
            self._command(number, text)
            return
        prefix, *rest = line.replace(",", " ").replace(";", " ").split(None, 1) or [line]
        if prefix == "nh_info":  # With -details, this repeats the route's next hops.
            return
        if prefix == "nexthop":
            self._next_hop(rest[0] if rest else "")
            return
        self._takes_paths = True  # If this line is refused, its paths are not refused as well.
        if rest and (prefix in TYPES or prefix == "nat"):
            kind = prefix
            prefix, *rest = rest[0].split(None, 1)
        base, slash, mask = ("0.0.0.0/0" if prefix == "default" else prefix).partition("/")
        if not self._hops and not base[:1].isdigit():
            cause = f"{quoted(base)} is not an IPv4 prefix, so this format is not one that is read"
            remedy = "give lines of PREFIX NEXT-HOP, or a format that docs/routes.md lists"
            raise LineError(cause, remedy)
        address, length = read_prefix(base, mask if slash else "32", "10.0.0.0/8 192.0.2.1")
        tail = f"{kind} {rest[0]}" if rest else kind
        if (known := self._hops.get(tail)) is None:
            known = self._hops[tail] = _route(tail)
        hop, table = known
        if not slash and ((not address and kind == "unicast") or hop.gateway in MASKS[1:3]):
            cause = f"{quoted(prefix)} would be a route to one host, but looks like a network"
            raise LineError(cause, "write it as PREFIX/LENGTH")
        if table != self._table:
            select_table(self._tables, table)
            self._table = table
        self._tables.add(number, address, length, hop)
        self._takes_paths = hop.ordered and hop.is_empty

    def _next_hop(self, tail: str) -> None:
        if not self._takes_paths:
            raise LineError("this next hop follows no multipath route", "give the whole listing")
        if path := _path(_words(tail)):
            self._tables.join(path)

    def _command(self, number: int, text: str) -> None:
        """Note a comment, or something typed at a prompt, if it runs `ip route`."""
        if not (found := _RUNS_IP_ROUTE.match(text)):
            return
        if found[1] not in _EDITS:
            self._tables.heading(number)
        elif not text.startswith("#"):
            cause = f"'ip route {found[1]}' edits a table"
            raise LineError(cause, "give only the output of 'ip route' afterwards")


def _words(tail: str) -> list[str]:
    # `ip -oneline` puts a backslash where a line would end.
    return tail.partition("#")[0].replace("\\", " ").split(None, _MOST_WORDS)


def _route(tail: str) -> tuple[Hop, str]:
    """The hop and the table that a route's type and the words after its prefix give."""
    kind, *words = _words(tail)
    parts: list[list[str]] = [[]]
    for word in words:
        if word == "nexthop":
            parts.append([])
        else:
            parts[-1].append(word)
    hop, table = _options(parts[0])
    if hop.is_empty:  # Only Linux writes a route whose next hops follow.
        hop = hop._replace(ordered=True)
    elif parts[1:]:
        raise LineError("this route has a next hop before 'nexthop'", "put 'nexthop' before each")
    for part in parts[1:]:
        if path := _path(part):
            hop = hop.joined(path)
    return typed(kind, hop, table), table


def _path(words: list[str]) -> Hop | None:
    if "dead" in words:  # Linux sends nothing that way.
        return None
    path, _ = _options(words)
    if path.is_empty:
        raise LineError("this 'nexthop' names none", "give it 'via' or 'dev'")
    return path


def _options(words: list[str]) -> tuple[Hop, str]:
    hop, table = Hop(ordered="dev" in words), "main"
    if words and words[0] in _DROPS:
        hop = hop._replace(verdict=_DROPS[words.pop(0)])
    else:
        if words and words[0][0].isdigit():
            hop = hop._replace(gateway=read_gateway(words.pop(0)))
        if words and words[0][0].isalpha() and words[0] not in _KEYWORDS and not hop.ordered:
            hop = hop._replace(interface=words.pop(0))
    rest = iter(word for word in words if word not in FLAGS)
    for word in rest:
        value = next(rest, "")
        if (word == "via" and hop.gateway) or as_address(word) is not None:
            raise LineError("this route has several next hops", "write a line for each")
        if word == "pref":
            raise LineError("only an IPv6 route has a 'pref'", "give the output of 'ip -4 route'")
        if word == "via":
            hop = hop._replace(gateway=read_gateway(value))
        elif word == "dev" and value and not hop.interface:
            hop = hop._replace(interface=value)
        elif word == "metric":
            hop = hop._replace(metric=read_number(value, 0, 2**32 - 1, "a metric"))
        elif word == "weight":
            hop = hop._replace(weight=read_number(value, 1, 256, "a weight"))
        elif word == "table" and value:
            table = value
        elif not (word in NOTES and value):
            raise unsupported(f"{word} {value}")
    return hop, table
