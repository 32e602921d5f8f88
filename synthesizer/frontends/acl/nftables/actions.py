"""Parses the statements that do something to a packet and give no verdict: limits, marks and logs."""

import hashlib
import re

from chainfold.common.errors import quoted
from chainfold.synthesizer.frontends.acl.netfilter.rules import (
    MARK,
    Ask,
    Changes,
    Part,
    SetMark,
    Test,
    UnknownMark,
)
from chainfold.synthesizer.frontends.acl.nftables import values
from chainfold.synthesizer.frontends.acl.nftables.keys import Key
from chainfold.synthesizer.frontends.acl.nftables.ruleset import Setting
from chainfold.synthesizer.frontends.acl.nftables.selectors import STARTS, read_keys
from chainfold.synthesizer.frontends.acl.nftables.tokens import Cursor
from chainfold.synthesizer.frontends.acl.words import FULL, as_number
from chainfold.synthesizer.model.filter_steps import ClampMSS, RateLimit

_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_MOST_IN_A_BURST = 1_000_000
_ETHERNET_MTU, _IP_AND_TCP_HEADERS = 1500, 40
# Notes that only the host's queues, or a match that is refused, could read.
_UNSEEN = (
    "meta priority", "meta nftrace", "meta secmark", "ct mark", "ct label", "ct event", "ct secmark",
)  # fmt: skip


def skip_counter(words: Cursor) -> None:
    if words.accept("name"):
        words.word("a counter's name")
    while words.accept("packets", "bytes"):
        words.word("a count")


def skip_log(words: Cursor) -> None:
    while option := words.accept("prefix", "level", "group", "snaplen", "queue-threshold", "flags"):
        if option == "flags":
            words.accept("tcp", "ip")
        values.take_value(words)


def limit(words: Cursor, identity: str, setting: Setting) -> Ask:
    """`identity` tells this limit from all others."""
    if not words.accept("name"):
        return _rate(words, identity, True)
    name = words.word("a limit's name")
    if name not in setting.table.limits:
        raise words.error(f"the table has no limit {quoted(name)}", "add it")
    return _rate(Cursor(setting.table.limits[name], words.place), _in_table(name, setting), False)


def _in_table(name: str, setting: Setting) -> str:
    return f"{setting.host.origin} {setting.table.family} {setting.table.name} {name}"


def _rate(words: Cursor, identity: str, is_private: bool, masks: tuple[int, int] = (0, 0)) -> Ask:
    words.expect("rate")
    is_over = bool(words.accept("over"))
    packets = words.number("a rate", FULL)
    if re.match(r"[km]?bytes", words.peek()):
        raise words.error("a firewall cannot limit bytes", "give the rate in packets")
    words.expect("/")
    seconds, burst = _UNITS[words.expect(*_UNITS)], 0
    if words.accept("burst"):
        burst = words.number("a burst", _MOST_IN_A_BURST)
        words.expect("packets")
    if not packets:
        raise words.error("a rate of 0 is no limit that Linux takes", "give 1 or more")
    name = f"limit@{hashlib.sha256(identity.encode(errors='replace')).hexdigest()[:12]}"
    return Ask(RateLimit(name, packets, seconds, burst or 5, *masks), not is_over, is_private)


def meter(verb: str, words: Cursor, setting: Setting) -> list[Part]:
    """Reads `meter NAME { ... }`, or `add @SET { ... }` and its like."""
    name = words.word("a name").removeprefix("@")
    if words.accept("size"):
        words.word("a size")
    inside = words.braces() or ()
    own = Cursor([token for token in inside if token.text != "\n"], words.place)
    keys = read_keys(own, setting)
    if own.accept("timeout"):
        own.word("a time")
    if own.accept("counter"):
        skip_counter(own)
    named = setting.table.sets.get(name)
    if not own and named and verb != "delete":
        own = Cursor(named.statement, words.place)
    parts: list[Part] = [Test([[] if key.needs is None else [key.needs] for key in keys])]
    if not own or any(key.needs is None for key in keys):
        return parts  # No rule that tests such a set is compiled.
    masks = {key.name: key.mask & FULL for key in keys}
    if not own.accept("limit") or not masks.keys() <= {"ip saddr", "ip daddr"}:
        cause = "a meter can only be a limit for each source or destination address"
        raise words.error(cause, "give it just 'ip saddr' or 'ip daddr', and 'limit rate'")
    by_address = masks.get("ip saddr", 0), masks.get("ip daddr", 0)
    ask = _rate(
        own, _in_table(f"@{name}", setting), setting.table.written.get(name, 0) < 2, by_address
    )
    own.finish()
    if setting.table.meters.setdefault(name, ask.step) != ask.step:
        cause = f"another rule gives the set {quoted(name)} another key or rate"
        raise words.error(cause, "give each rule a set of its own")
    return [*parts, ask]


def assignment(key: Key, words: Cursor, setting: Setting) -> list[Part]:
    """Reads what follows `KEY set`."""
    if key.name == "meta mark":
        mark = _mark(key, words, setting)
        is_nat = setting.base.kind == "nat"
        return [UnknownMark("a nat chain, which only a first packet meets") if is_nat else mark]
    needs = Test([[] if key.needs is None else [key.needs]])
    if key.name in ("tcp option maxseg", "tcp option mss"):
        return [needs, ClampMSS(_segment_size(words, setting), adds_option=False)]
    if key.needs is None or key.name in _UNSEEN:
        _skip_expression(words, setting)
        return [needs]
    if key.name == "ct helper":
        _skip_expression(words, setting)
        text = "no helper reads the connection, so those that it announces are NEW, not RELATED"
        setting.warnings[words.place, text] = None
        return []
    if key.name in ("ip dscp", "ip ecn", "ip ttl"):
        _skip_expression(words, setting)
        setting.warnings[words.place, f"a firewall does not make this change of '{key.name}'"] = (
            None
        )
        return [Changes(tuple(field for field, _ in key.parts))]
    raise words.error(f"a firewall cannot set {quoted(key.name)}", "remove the statement")


def _segment_size(words: Cursor, setting: Setting) -> int:
    if not words.accept("rt"):
        return words.number("a segment size", 0xFFFF - _IP_AND_TCP_HEADERS)
    words.expect("mtu")
    if setting.host.mtu is None:
        text = f"the path's MTU is taken to be {_ETHERNET_MTU}; set 'mtu' if it is another"
        setting.warnings[words.place, text] = None
    return (setting.host.mtu or _ETHERNET_MTU) - _IP_AND_TCP_HEADERS


def _mark(key: Key, words: Cursor, setting: Setting) -> SetMark | UnknownMark:
    if as_number(words.peek()) is not None:
        return SetMark(0, values.constant(words, key))
    if "mark" not in (words.peek(), words.peek(1) if words.peek() == "meta" else ""):
        _skip_expression(words, setting)
        return UnknownMark("the connection, a header or a map")
    words.accept("meta")
    words.expect("mark")
    keep, flip = MARK.full, 0
    # In this order, working from left to right is right.
    if words.accept("&", "and"):
        keep = values.primary(words, key)
    if words.accept("^", "xor"):
        flip = values.primary(words, key)
    if words.accept("|", "or"):
        bits = values.constant(words, key)
        keep, flip = keep & ~bits, flip | bits
    return SetMark(keep, flip)


def _skip_expression(words: Cursor, setting: Setting) -> None:
    if words.peek() in STARTS:
        read_keys(words, setting)
    else:
        values.take_value(words)
    if words.accept("map"):
        words.take("a map")
