"""Reads the sets of `ipset save`. Members stay as words until a rule uses their set."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from chainfold.common.errors import ChainfoldError, Place, Problems, quoted
from chainfold.synthesizer.frontends.acl import names
from chainfold.synthesizer.frontends.acl.iptables.matches import mac_address
from chainfold.synthesizer.frontends.acl.regions import (
    Choice,
    Interval,
    check_size,
    combine,
    gaps,
    within,
)
from chainfold.synthesizer.frontends.acl.words import FULL, Words
from chainfold.synthesizer.model.fields import DPORT, DST, ETH_SRC, PROTO, SPORT, SRC, TCP, UDP
from chainfold.synthesizer.model.match import equal

_COMMANDS = {"create": "create", "-N": "create", "add": "add", "-A": "add"}
_OLD_TYPES = {"iphash": "hash:ip", "nethash": "hash:net"}
_KINDS = ("ip", "net", "port", "mac")
_USE_OURS = "declare a set of this name under the chain's 'sets', and change its members there"


@dataclass
class IPSet:
    name: str
    type: str
    options: list[str]
    place: Place
    members: list[tuple[list[str], Place]] = field(default_factory=list)

    @property
    def kinds(self) -> list[str]:
        """What each part of a member is, as ["ip", "port"] for hash:ip,port."""
        return self.type.partition(":")[2].split(",")

    @property
    def has_only_addresses(self) -> bool:
        return self.kinds in (["ip"], ["net"]) and not {"inet6", "bitmask"} & set(self.options)


def carry_out(sets: dict[str, IPSet], given: Sequence[str], place: Place) -> None:
    """Carries out one line of `ipset save`, or the arguments of one run of ipset."""
    kept = [word for word in given if word not in ("-exist", "-!", "-quiet", "-q")]
    words = Words(kept, place)
    command = words.take("a command")
    if command not in _COMMANDS:
        cause = f"{quoted(command)} neither creates a set nor adds to one"
        raise words.error(cause, "give the output of 'ipset save'")
    name, first = words.take("the name of a set"), words.take("a type or a member")
    if _COMMANDS[command] == "create":
        sets.setdefault(name, IPSet(name, _OLD_TYPES.get(first, first), kept[3:], place))
    elif name in sets:
        sets[name].members.append((kept[2:], place))
    else:
        raise words.error(f"the set {quoted(name)} has not been created", "add its 'create' line")


def members(own: IPSet, sides: Sequence[str], sets: Mapping[str, IPSet]) -> Choice:
    """The packets in a set. `sides` has "src" or "dst" for each part of a member."""
    if own.type == "list:set":
        listed = [_listed(sets, words[0], place) for words, place in _lasting(own)]
        return [match for each in listed for match in members(each, sides, sets)]
    if not set(own.kinds) <= set(_KINDS) or "bitmask" in own.options:
        cause = f"a set of type {quoted(own.type)} with these options cannot be compiled"
        raise ChainfoldError(own.place, cause, "use sets of addresses, networks, ports and MACs")
    if len(sides) < len(own.kinds) or "inet6" in own.options:  # As in Linux, it matches nothing.
        return []
    if own.has_only_addresses:
        return within(SRC if sides[0] == "src" else DST, addresses(own))
    found: Choice = []
    problems = Problems()
    for given, place in _lasting(own):
        with problems.noting():
            words, texts = Words(given, place), given[0].split(",")
            if len(texts) != len(own.kinds) or "nomatch" in given:
                cause = f"{quoted(' '.join(given))} cannot be compiled in a set of type {own.type}"
                raise words.error(cause, "give each member every part, and no 'nomatch'")
            parts = zip(own.kinds, texts, sides, strict=False)
            found += combine([_part(own, words, *part) for part in parts], place)
        check_size(len(found), place)
    problems.check()
    return found


def _listed(sets: Mapping[str, IPSet], name: str, place: Place) -> IPSet:
    if name not in sets or sets[name].type == "list:set":
        cause = f"{quoted(name)} is not a set that a list can hold"
        raise ChainfoldError(place, cause, "create it, with another type than list:set")
    return sets[name]


def _lasting(own: IPSet) -> Iterator[tuple[list[str], Place]]:
    for words, place in own.members:
        if _option(words, "timeout", _option(own.options, "timeout", "0")) != "0":
            cause = f"this member of {quoted(own.name)} times out, and a file's members never do"
            raise ChainfoldError(place, cause, _USE_OURS)
        yield words, place


def _option(words: list[str], name: str, otherwise: str) -> str:
    before_comment = words[: words.index("comment")] if "comment" in words[-2:-1] else words
    return words[words.index(name) + 1] if name in before_comment[:-1] else otherwise


def addresses(own: IPSet) -> list[Interval]:
    """The longest prefix decides, so a `nomatch` member is a hole in each wider one."""
    spans: list[Interval] = []
    holes: list[Interval] = []
    problems = Problems()
    for given, place in _lasting(own):
        with problems.noting():
            is_hole = "nomatch" in given and given[-2:] != ["comment", "nomatch"]
            (holes if is_hole else spans).append(_span(own, Words(given, place), given[0]))
    problems.check()
    holes.sort()
    return gaps(gaps((part for span in set(spans) for part in _without(span, holes)), FULL), FULL)


def _without(span: Interval, holes: list[Interval]) -> Iterable[Interval]:
    low, high = span
    starting_inside = holes[bisect_left(holes, (low, 0)) : bisect_left(holes, (high + 1, 0))]
    inside = [hole for hole in starting_inside if hole[1] <= high]
    return gaps([(-1, low - 1), *inside], high) if inside else [span]


def _span(own: IPSet, words: Words, text: str) -> Interval:
    if "-" in text:
        first, _, last = text.partition("-")
        low, high = words.ordered(words.address(word=first), words.address(word=last))
    else:
        address, mask = words.prefix(text)
        low, high = address & mask, address | FULL ^ mask
    length = _option(own.options, "netmask", "32")
    _, mask = Words([], own.place).prefix(f"0.0.0.0/{length}")
    return low & mask, high | FULL ^ mask


def _part(own: IPSet, words: Words, kind: str, text: str, side: str) -> Choice:
    if kind == "mac":
        if side != "src":
            raise words.error("a set of MAC addresses is compiled only for 'src'", "test that")
        return [(equal(ETH_SRC, mac_address(words, text)),)]
    if kind != "port":
        return within(SRC if side == "src" else DST, [_span(own, words, text)])
    name, _, ports = text.rpartition(":")
    number = words.number("a protocol", 255, names.LINUX_PROTOCOLS, name or "tcp")
    if number not in names.WITH_PORTS:
        raise words.error(f"{quoted(text)} has no port", "match that protocol with a rule")
    ends = [ports] if ports in names.LINUX_PORTS else ports.split("-", 1)
    low, high = (words.number("a port", 0xFFFF, names.LINUX_PORTS, ends[n]) for n in (0, -1))
    protocols = (TCP, UDP) if own.type == "bitmap:port" else (number,)
    spans = within(SPORT if side == "src" else DPORT, [words.ordered(low, high)])
    return [(equal(PROTO, protocol), *span) for protocol in protocols for span in spans]
