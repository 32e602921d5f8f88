"""Configures IPRewriter and its kin: input specs, patterns, named patterns and mappers."""

import re
from dataclasses import replace
from ipaddress import IPv4Address
from typing import Literal

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.frontends.click import arguments, values
from chainfold.synthesizer.frontends.click.context import MANY, Context
from chainfold.synthesizer.frontends.click.lexer import Text
from chainfold.synthesizer.model.chain import MissAction, Pattern, Timeouts, Translator
from chainfold.synthesizer.model.operations import RewriteErrors

_KEYWORDS = (
    "TIMEOUT TCP_TIMEOUT TCP_NODATA_TIMEOUT TCP_DONE_TIMEOUT UDP_TIMEOUT UDP_STREAMING_TIMEOUT "
    "GUARANTEE TCP_GUARANTEE UDP_GUARANTEE REAP_INTERVAL REAP_TIME MAPPING_CAPACITY CAPACITY "
    "DST_ANNO REPLY_ANNO STREAMING_TIMEOUT"
)
_MAPS: dict[str, Literal["flows", "pings", "addresses"]] = {
    "ICMPPingRewriter": "pings",
    "IPAddrRewriter": "addresses",
}
_ADDRESS_TIMEOUT = 7200
_RANGE = re.compile(r"(\w+)-(\w+)([#?]?)")
_FORM = "write SADDR SPORT DADDR DPORT FORWARD REPLY, with - for a field that stays"


def configure_rewriter(context: Context) -> Translator:
    instance = context.instance
    specs, _ = arguments.take_keywords(instance.arguments, _KEYWORDS.split())
    named = [argument for argument in instance.arguments if argument not in specs]
    given = arguments.Keywords(instance.kind, instance.place, named, others=_KEYWORDS)
    if "REPLY_ANNO" in given:
        raise context.refuse("REPLY_ANNO", "send replies to their own output instead")

    def time(name: str, default: int) -> int:
        return given.get(name, values.seconds, "a time", default)

    usual = Timeouts()
    udp = time("UDP_TIMEOUT", usual.udp)
    timeouts = Timeouts(
        tcp_data=time("TCP_TIMEOUT", time("TIMEOUT", usual.tcp_data)),
        tcp_no_data=time("TCP_NODATA_TIMEOUT", usual.tcp_no_data),
        tcp_done=time("TCP_DONE_TIMEOUT", usual.tcp_done),
        udp=udp,
        udp_streaming=time("UDP_STREAMING_TIMEOUT", udp),
    )
    # The other rewriters have a single timeout.
    if instance.kind not in ("IPRewriter", "TCPRewriter"):
        udp = time("TIMEOUT", _ADDRESS_TIMEOUT if instance.kind == "IPAddrRewriter" else udp)
        timeouts = Timeouts(
            udp, udp, udp, udp, time("STREAMING_TIMEOUT", time("UDP_STREAMING_TIMEOUT", udp))
        )
    capacity = None
    for name in ("CAPACITY", "MAPPING_CAPACITY"):
        if name in given:
            capacity = given.get(name, values.integer_in(0, 2**31 - 1), "a number of flows")
    return Translator(
        _older_ping_specs(context, specs) or tuple(_spec(context, *spec) for spec in specs),
        timeouts,
        capacity,
        given.flag("DST_ANNO", True),
        _MAPS.get(instance.kind, "flows"),
        (6,) if instance.kind == "TCPRewriter" else (6, 17),
    )


def configure_error_rewriter(context: Context) -> RewriteErrors:
    given = context.keywords("MAPS", "DST_ANNO")
    found = []
    for word in given.get("MAPS", str, "the names of rewriters").split():
        name, colon, offset = word.partition(":")
        known = (context.siblings.get(s + name) for s in values.scopes_of(context.addresses.scope))
        other = next((instance for instance in known if instance), None)
        if not other or other.kind not in (*_MAPS, "IPRewriter", "TCPRewriter", "UDPRewriter"):
            raise ChainfoldError(
                context.instance.place, f"{quoted(name)} is not a rewriter", "name one"
            )
        found.append(
            (other.name, context.output(offset, context.instance.place) if colon else None)
        )
    return RewriteErrors(tuple(found), given.flag("DST_ANNO", True))


def _older_ping_specs(context: Context, specs: list[Text]) -> tuple[MissAction, ...]:
    """ICMPPingRewriter(SADDR, DADDR), as Click's own examples still write it."""
    words = [text for text, _ in specs]
    bare = len(words) == 2 and all(w == "-" or context.addresses.ip(w) is not None for w in words)
    if context.instance.kind != "ICMPPingRewriter" or not bare:
        return ()
    outputs = ["0", str(min(1, context.outputs - 1))]
    return ((_pattern(context, [*words, "1-65535", *outputs], specs[0].place),),)


def _spec(context: Context, text: str, place: Place) -> MissAction:
    word, *rest = arguments.words(text) or [""]
    if word in ("drop", "discard") and not rest:
        return None
    if word in ("pass", "passthrough", "nochange") and len(rest) <= 1:
        return context.output(rest[0] if rest else "0", place)
    if word == "keep" and len(rest) == 2:
        return (_pattern(context, ["-", "-", *rest], place),)
    if word == "pattern":
        return (_pattern(context, rest, place),)
    for scope in values.scopes_of(context.addresses.scope):
        mapper = context.siblings.get(scope + word)
        # A mapper may name an output that this rewriter has not wired; such an output drops.
        inside = replace(context, addresses=replace(context.addresses, scope=scope), outputs=MANY)
        if mapper and mapper.kind == "RoundRobinIPMapper" and mapper.arguments and not rest:
            return tuple(_pattern(inside, arguments.words(t), at) for t, at in mapper.arguments)
        if mapper and mapper.kind == "SourceIPHashMapper" and mapper.arguments[1:] and not rest:
            patterns = (
                _pattern(inside, arguments.words(t)[:-1], at) for t, at in mapper.arguments[1:]
            )
            return tuple(replace(pattern, by_source=True) for pattern in patterns)
    remedy = "use drop, pass, keep, pattern, or the name of a mapper"
    raise ChainfoldError(place, f"{quoted(text)} is not a rewriter's input spec", remedy)


def _pattern(context: Context, words: list[str], place: Place) -> Pattern:
    if words[:1] == ["pattern"]:  # SNF's files write the word in mappers too.
        words = words[1:]
    fields = _named_fields(context, words[0], place) if len(words) == 3 else words[:-2]
    if context.instance.kind == "IPAddrRewriter":
        fields = _as_pool(context, fields, place)
    elif len(fields) == 3:
        fields = [fields[0], fields[2], fields[1], "-"]
    elif len(fields) == 2:
        fields = [fields[0], "-", fields[1], "-"]
    if len(fields) != 4:
        raise ChainfoldError(place, f"{quoted(' '.join(words))} is not a pattern", _FORM)

    def address(word: str) -> int | None:
        if word == "-":
            return None
        return arguments.convert(word, place, context.addresses.ip, "a single IPv4 address") or None

    def port(word: str, lowest: int = 1) -> int:
        return arguments.convert(
            word, place, values.integer_in(lowest, 65535), f"a port from {lowest} to 65535"
        )

    forward, reply = (context.output(word, place) for word in words[-2:])
    dport = None if fields[3] == "-" else port(fields[3])
    pattern = Pattern(address(fields[0]), None, address(fields[2]), dport, forward, reply)
    if found := _RANGE.fullmatch(fields[1]):
        low = port(found[1])
        pattern = replace(pattern, sports=(low, port(found[2], low)))
        if found[3]:
            pattern = replace(pattern, order="sequential" if found[3] == "#" else "random")
    elif fields[1] != "-":
        pattern = replace(pattern, sports=(port(fields[1]), port(fields[1])))
    return pattern


def _as_pool(context: Context, fields: list[str], place: Place) -> list[str]:
    """Restates a range or prefix of source addresses as its first address and a range from 1."""
    if len(fields) not in (2, 4) or set(fields[1:]) != {"-"}:
        raise ChainfoldError(
            place, "IPAddrRewriter can change the source only", "write SADDR - F R"
        )
    text, read = fields[0].rstrip("#?"), context.addresses
    if text == "-" or read.ip(text) is not None:
        return [text, "-", "-", "-"]
    first, _, last = text.partition("-")
    low, high = read.ip(first), read.ip(last)
    if prefix := read.prefix(text):  # Without the network's own address and its broadcast.
        reserved = 1 if prefix.mask < 0xFFFFFFFE else 0  # A /31 or a /32 has neither.
        low = (prefix.address & prefix.mask) + reserved
        high = (prefix.address | prefix.mask ^ values.ALL_ONES) - reserved
    if not low or not high or not 0 <= high - low < 65535:
        cause = f"{quoted(text)} is not a pool of up to 65,535 addresses"
        raise ChainfoldError(place, cause, "write FIRST-LAST or a prefix")
    numbers = f"1-{high - low + 1}{fields[0][len(text) :][:1]}" if high > low else "-"
    return [str(IPv4Address(low)), numbers, "-", "-"]


def _named_fields(context: Context, name: str, place: Place) -> list[str]:
    for scope in values.scopes_of(context.addresses.scope):
        for holder in context.siblings.values():
            if holder.kind == "IPRewriterPatterns" and values.scope_of(holder.name) == scope:
                for argument in holder.arguments:
                    if (words := arguments.words(argument.text))[:1] == [name]:
                        return words[1:]
    raise ChainfoldError(
        place, f"no pattern is named {quoted(name)}", "define it in IPRewriterPatterns"
    )
