"""What one ACL entry matches, from the word after `permit` or `deny` on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from chainfold.common.errors import quoted
from chainfold.synthesizer.frontends.acl import names
from chainfold.synthesizer.frontends.acl.cisco import terms
from chainfold.synthesizer.frontends.acl.cisco.config import Kind
from chainfold.synthesizer.frontends.acl.cisco.groups import Groups
from chainfold.synthesizer.frontends.acl.regions import (
    LATER,
    Choice,
    bits_of,
    icmp_message,
    in_set,
    test,
    tos_byte,
    within,
)
from chainfold.synthesizer.frontends.acl.stages import Reflect, in_states
from chainfold.synthesizer.frontends.acl.words import Words
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.conntrack import State
from chainfold.synthesizer.model.fields import DPORT, DST, ICMP, SPORT, SRC, TCP, TCP_FLAGS, Field
from chainfold.synthesizer.model.match import equal, masked

MAX_TIMEOUT = 2_147_483  # Seconds, as on IOS.

_STATES = {state.name.lower(): state for state in State if state is not State.UNTRACKED}
_ROUTES = "nexthop", "nexthop-group", "redirect", "default", "vrf"
_ROUTE = "remove it, and steer those packets with a router function"
# The options that cannot be honoured, each with its remedy.
REFUSED = {
    "dynamic": ("depends on who has logged in", "write a fixed entry for those hosts"),
    "option": ("searches the IP options", "remove the entry"),
    "fragment-type": ("differs between line cards", "use 'fragments'"),
    "fragment-offset": ("differs between line cards", "use 'fragments'"),
    "set": ("changes the packet or its queue", "remove it"),
    "police": ("depends on the packet rate", "remove it"),
    "vlan": ("reads a VLAN tag", "give each VLAN a port of the chain, and a list of its own"),
    "tcp-option-length": ("reads the TCP options", "remove the entry"),
    "tcp-flags-mask": ("differs between line cards", "write it as in 'match-all +ack -syn'"),
    **dict.fromkeys(("http-method", "nve", "udf", "payload"), ("reads the payload", "remove it")),
    **dict.fromkeys(_ROUTES, ("chooses a route", _ROUTE)),
}
_FLAGS = {**names.TCP_FLAGS, "established": names.TCP_FLAGS["ack"] | names.TCP_FLAGS["rst"]}
_OPTIONS = {"dscp", "precedence", "tos", "ttl", "packet-length", "fragments", "counter", "icmp-off"}
_KEYWORDS = {
    "fragment", "match-any", "match-all", "state", "reflect", "nexthop1", "tracked", "time-range", "capture",
    "mirror", "ip-length",
    *REFUSED, *_FLAGS, *_OPTIONS, *terms.OPERATORS,
}  # fmt: skip


def refuse_unsupported(words: Words) -> None:
    if (word := words.peek()) in REFUSED:
        why, remedy = REFUSED[word]
        raise words.error(f"'{word}' cannot be compiled, because it {why}", remedy)


class Context(NamedTuple):
    """What an entry's meaning depends on, besides its words."""

    groups: Groups
    reflexive_timeout: int
    periods: Mapping[str, bool]  # Whether each time range is active.
    diversions: Mapping[str, int | None]  # The firewall's output for each next hop.


@dataclass(frozen=True)
class Divert:
    output: int | None


def entry(
    words: Words, kind: Kind, context: Context
) -> tuple[list[Choice], Reflect | Divert | None]:
    """The tests that a packet must all pass, and what is then done beside permitting it."""
    first, groups = words.peek(), context.groups
    if first == "vlan":
        refuse_unsupported(words)
    source_only = first in ("any", "host", "set") or "." in first
    if kind == "standard" or (source_only and kind not in ("extended", "nxos")):
        choices = [_standard(words, groups)]
        _log(words)
        words.finish()
        return choices, None
    number = None
    if words.accept("object-group"):
        choices = [groups.named(words, "service", fields.PROTO)]
    else:
        number = terms.protocol(words)
        choices = [terms.is_protocol(number)]
    for address, port in ((SRC, SPORT), (DST, DPORT)):
        choices.append(_addresses(words, address, groups))
        if words.peek() in (*terms.OPERATORS, "port-group", "portgroup"):
            if number not in names.WITH_PORTS:
                raise words.error(
                    "the entry tests ports, but its protocol has none", "name tcp or udp"
                )
            grouped = words.accept("port-group", "portgroup")
            choices.append(
                groups.named(words, "port", port) if grouped else terms.ports(words, port)
            )
    tested: set[str] = set()
    then: Reflect | Divert | None = None
    while words:
        word = words.peek()
        if not then and words.accept("reflect"):
            name = words.take("the name of a reflexive list")
            seconds = timeout(words) if words.accept("timeout") else context.reflexive_timeout
            then = Reflect(name, seconds)
        elif not then and words.accept("nexthop1"):
            then = _divert(words, context.diversions)
        elif words.accept("time-range"):
            choices.append(terms.time_range(words, context.periods))
        elif (option := _option(words, number)) not in choices:
            _check_once(words, word, option, tested)
            choices.append(option)
    if [(LATER,)] in choices and any(
        c.field.base == "transport" for choice in choices for match in choice for c in match
    ):
        cause = "'fragments' matches later fragments, which have no ports, flags or types"
        raise words.error(cause, "remove either it or those tests")
    return choices, then


def _divert(words: Words, diversions: Mapping[str, int | None]) -> Divert:
    """Reads IOS XR's next hops. The first one's address, or else its VRF, says where packets go."""
    hops: list[dict[str, str]] = [{}]
    while word := words.accept("ipv4", "vrf", "track", "nexthop1", "nexthop2", "nexthop3"):
        if word.startswith("nexthop"):
            hops.append({})
        else:
            hops[-1][word] = words.take(f"the next hop's {word}")
    if not (target := hops[0].get("ipv4") or hops[0].get("vrf")):
        raise words.error("'nexthop1' names no next hop", "add 'ipv4' and an address")
    if target not in diversions:
        cause = f"'nexthop1' sends packets another way, to {quoted(target)}"
        remedy = f"say under 'diversions' which exit that is, as in {quoted(target)}: permit"
        raise words.error(cause, remedy)
    return Divert(diversions[target])


def timeout(words: Words) -> int:
    if seconds := words.number("a timeout in seconds", MAX_TIMEOUT):
        return seconds
    raise words.error("a timeout of 0 would admit no reply", "write 1 or more")


def _check_once(words: Words, word: str, option: Choice, tested: set[str]) -> None:
    """Refuses a second ICMP type or DSCP: a router takes one, and two would match no packet."""
    is_type = any(condition.field is SPORT for match in option for condition in match)
    what = "message type" if is_type else word
    if what in tested and (is_type or word in ("dscp", "precedence", "tos", "ttl", "state")):
        raise words.error(f"the entry has a second {what}", "write an entry for each")
    tested.add(what)


def _standard(words: Words, groups: Groups) -> Choice:
    if words.peek() in ("any", "host", "set"):
        return _addresses(words, SRC, groups)
    text = words.take("a source address").removesuffix(",")
    address, mask = words.network(text)
    shown = words.accept("wildcard") and words.accept("bits")
    if "/" not in text and (shown or words.peek()[:1].isdigit()):
        mask = terms.wildcard(words, address)
    return [(masked(SRC, address, mask),)]


def _addresses(words: Words, field: Field, groups: Groups) -> Choice:
    if words.accept("any"):
        return [()]
    if words.accept("host"):
        return [(equal(field, words.address()),)]
    if words.accept("set"):
        return [in_set(words, words.take("the name of an address set"), field, groups.sets)]
    if words.accept("object-group", "net-group", "addrgroup"):
        return groups.named(words, "network", field)
    text = words.take("a source address" if field is SRC else "a destination address")
    address, mask = words.network(text)
    if "/" not in text:
        mask = terms.wildcard(words, address)
    return [(masked(field, address, mask),)]


def _option(words: Words, protocol: int | None) -> Choice:
    word = words.peek()
    if protocol == TCP and (word in _FLAGS or word in ("match-any", "match-all")):
        return _flags(words)
    if protocol == ICMP and terms.is_value(word, names.CISCO_ICMP):
        return terms.icmp(words)
    if protocol == names.IGMP and terms.is_value(word, names.CISCO_IGMP):
        kind = words.number("an IGMP type", 255, names.CISCO_IGMP)
        # IOS counts types from 0 to 15, without the version that shares their byte.
        return within(SPORT, [icmp_message(kind | 0x10 if kind < 16 else kind, None)])
    if _log(words):
        return [()]
    refuse_unsupported(words)
    match words.take("an option").lower():
        case "dscp":
            return within(fields.DSCP, terms.comparison(words, "a DSCP", 63, names.DSCP))
        case "precedence":
            return [tos_byte(words.number("a precedence", 7, names.CISCO_PRECEDENCE) << 5, 0xE0)]
        case "tos":
            return [tos_byte(words.number("a type of service", 15, names.CISCO_TOS) << 1, 0x1E)]
        case "ttl":
            return within(fields.TTL, terms.comparison(words, "a TTL", 255))
        case "packet-length" | "ip-length":
            return within(fields.TOTAL_LENGTH, terms.comparison(words, "a length", 0xFFFF))
        case "fragments" | "fragment":
            return [(LATER,)]
        case "state":
            return [(in_states(_states(words)),)]
        case "tracked":
            return [(in_states([State.ESTABLISHED, State.RELATED]),)]
        case "capture" | "mirror":
            if words.accept("session"):
                words.take("the name of a session")
            return [()]
        case "counter":
            words.take("the counter's name")
            return [()]
        case "icmp-off":
            return [()]
    cause = f"{quoted(word)} is not a known option for this entry's protocol"
    raise words.error(cause, "correct or remove it")


def _states(words: Words) -> list[State]:
    text = words.take("a state")
    while text.endswith(",") or words.peek().startswith(","):
        text += words.take("a state")
    for name in text.split(","):
        if name.lower() not in _STATES:
            remedy = f"write any of {', '.join(_STATES)}, with commas between them"
            raise words.error(f"{quoted(name)} is not a connection's state", remedy)
    if words.peek() in _STATES:
        raise words.error(f"'{words.peek()}' follows a state", "put a comma between states")
    return [_STATES[name] for name in text.lower().split(",")]


def _log(words: Words) -> bool:
    if not words.accept("log", "log-input"):
        return False
    if (
        words
        and words.peek() not in _KEYWORDS
        and not terms.is_value(words.peek(), names.CISCO_ICMP)
    ):
        words.take("a tag for the log")
    return True


def _flags(words: Words) -> Choice:
    """Flags named without `match-any` or `match-all` match if any of them is set."""
    mode = words.accept("match-any", "match-all")
    wanted: list[tuple[int, int]] = []  # The value and mask of each flag.
    if mode:
        while words.peek()[:1] in ("+", "-"):
            word = words.take("a TCP flag").lower()
            if (bit := names.TCP_FLAGS.get(word[1:])) is None:
                raise words.error(f"{quoted(word)} is not a TCP flag", "write it as in '+syn -ack'")
            wanted.append((bit if word[0] == "+" else 0, bit))
        if not wanted:
            raise words.error(f"'{mode}' names no flags", "add some, as in '+syn -ack'")
    else:
        while word := words.accept(*_FLAGS):
            wanted += [(bit, bit) for bit in bits_of(_FLAGS[word])]
    each = [test(masked(TCP_FLAGS, value, mask)) for value, mask in dict.fromkeys(wanted)]
    return [sum(each, ())] if mode == "match-all" else each
