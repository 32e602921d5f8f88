"""Parses the left side of a match into keys.

    keys     = masked, { ".", masked }
    masked   = ( selector | "(", masked, ")" ), { "&", constant }
    selector = header, field | [ "meta" ], name | "ct", name | "fib", ... | "@nh", ",", offset, ",", length

A selector that nft knows and a firewall cannot read gives a key with a doubt.
"""

from dataclasses import replace
from functools import partial

from chainfold.common.errors import quoted
from chainfold.synthesizer.frontends.acl.netfilter import host
from chainfold.synthesizer.frontends.acl.netfilter.rules import MARK
from chainfold.synthesizer.frontends.acl.nftables import names, values
from chainfold.synthesizer.frontends.acl.nftables.keys import Key, Kind, parts_at
from chainfold.synthesizer.frontends.acl.nftables.ruleset import Setting
from chainfold.synthesizer.frontends.acl.nftables.tokens import MAX_NESTING, Cursor
from chainfold.synthesizer.frontends.acl.regions import Choice, bits_of, gaps, within
from chainfold.synthesizer.frontends.acl.stages import DNAT, SNAT, in_states
from chainfold.synthesizer.frontends.acl.words import FULL
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.conntrack import State
from chainfold.synthesizer.model.fields import ETH_DST, GROUP_BIT
from chainfold.synthesizer.model.match import Condition, equal, masked

_IP_HEADER = 8 * fields.ETHERNET_BYTES
_FIXED_BITS = 160  # Of the IP header, and of the longest transport header that has names.
_OTHERS = (
    "meta",
    "ct",
    "fib",
    "rt",
    "socket",
    "osf",
    "vlan",
    "arp",
    "@nh",
    "@th",
    "@ll",
    "@ih",
    "(",
)
STARTS = frozenset((*names.HEADERS, *names.IPV6_HEADERS, *names.BARE_META, *_OTHERS))


def read_keys(words: Cursor, setting: Setting) -> list[Key]:
    keys = [_masked(words, setting, 0)]
    while words.accept("."):
        keys.append(_masked(words, setting, 0))
    return keys


def _masked(words: Cursor, setting: Setting, depth: int) -> Key:
    if depth < MAX_NESTING and words.accept("("):
        key = _masked(words, setting, depth + 1)
        words.expect(")")
    else:
        key = _selector(words, setting)
    while sign := words.accept("&", "and", "|", "or", "^", "xor", "<<", ">>", "lshift", "rshift"):
        if sign in ("&", "and") and key.kind != "interface" and not values.is_unread(key):
            key = replace(key, mask=key.mask & values.primary(words, key))
        else:
            values.take_primary(words)
            cause = f"{quoted(f'{key.name} {sign}')} is not supported"
            doubt = key.doubt or words.error(cause, "use only '&', with a mask in parentheses")
            key = replace(key, doubt=doubt)
    return key


def _selector(words: Cursor, setting: Setting) -> Key:
    first = words.word("a match")
    if first == "meta" or first in names.BARE_META:
        return _meta(words.word("a key of meta") if first == "meta" else first, words, setting)
    if first == "ct":
        return _connection(words)
    if first == "fib":
        return _route(words, setting)
    if first in ("@nh", "@th", "@ll", "@ih"):
        return _raw(first, words, setting)
    if first not in STARTS:
        cause = f"{quoted(first)} is not a match or a statement that is supported"
        raise words.error(cause, "correct or remove the rule")
    second = words.word(f"a field of {first}")
    key = _header(first, second, words, setting)
    if second in ("option", "chunk"):  # As in `tcp option maxseg size`.
        key = replace(key, name=f"{key.name} {words.word('a name')}")
        words.accept("size", "kind", "length", "count", "type", "tsval", "tsecr", "ptr", "value")
    elif first == "rt" and second in ("ip", "ip6"):
        words.word("a key of rt")
    return key


def _unsupported(name: str, words: Cursor) -> Key:
    cause = f"the match {quoted(name)} is not supported"
    return Key(name, doubt=words.error(cause, "match on headers or 'ct state', or remove the rule"))


def _header(header: str, field: str, words: Cursor, setting: Setting) -> Key:
    name = f"{header} {field}"
    others = ("ip", "icmp", "igmp") if setting.is_ipv6 else names.IPV6_HEADERS
    if header == "arp" or (header in others and setting.table.family in ("inet", "netdev")):
        return Key(name, needs=None)
    if name == "ether type":
        return _meta("protocol", words, setting)
    needs = () if header not in names.PROTOCOLS or header == "ip" else (_protocol(header),)
    if field not in names.HEADERS.get(header, ()):
        return replace(_unsupported(name, words), needs=needs)
    start, bits, known = names.HEADERS[header][field]
    kind: Kind = "flags" if field == "flags" else "number"
    if field.endswith("addr"):
        kind = "mac" if header == "ether" else "address"
    if header in ("ether", "ip"):
        start += _IP_HEADER * (header == "ip")
        return Key(name, bits, kind, known, parts=parts_at("frame", start, bits))
    return Key(name, bits, kind, known, needs, parts=parts_at("transport", start, bits))


def _protocol(header: str) -> Condition:
    return equal(fields.PROTO, names.PROTOCOLS[header])


def _raw(base: str, words: Cursor, setting: Setting) -> Key:
    words.expect(",")
    start = words.number("an offset in bits", 1 << 20)
    words.expect(",")
    bits = words.number("a length in bits", 1 << 20)
    name = f"{base},{start},{bits}"
    if (
        base not in ("@nh", "@th")
        or not 0 < bits <= 32
        or start + bits > _FIXED_BITS
        or setting.is_ipv6
    ):
        return _unsupported(name, words)
    if base == "@th":
        return Key(name, bits, parts=parts_at("transport", start, bits))
    return Key(name, bits, parts=parts_at("frame", _IP_HEADER + start, bits))


def _meta(key: str, words: Cursor, setting: Setting) -> Key:
    name = f"meta {key}"
    if key in ("iif", "iifname", "oif", "oifname"):
        device = setting.interface(key[0] == "i")
        compared = setting.interfaces["in" if key[0] == "i" else "out"]
        return Key(key, 1, "interface", domain=[1], interface=device, compared=compared)
    if key == "nfproto":
        return Key(name, 8, names=names.FAMILIES, domain=[10 if setting.is_ipv6 else 2])
    if key == "protocol":
        own = names.ETHER_TYPES["ip6" if setting.is_ipv6 else "ip"]
        return Key(name, 16, names=names.ETHER_TYPES, domain=[own])
    if key == "l4proto":
        return Key(name, 8, names=names.PROTOCOLS, parts=[(fields.PROTO, 0)])
    if key == "length" and setting.base.hook != "egress":
        return Key(name, 16, parts=[(fields.TOTAL_LENGTH, 0)])
    if key == "mark":
        return Key(name, parts=[(MARK, 0)])
    if key in ("skuid", "skgid") and setting.start == "forward":  # Such a packet has no socket.
        return Key(name, needs=None)
    if key == "pkttype":
        return Key(name, 8, names=names.PACKET_TYPES, domain=[0, 1, 2], select=_packet_types)
    return _unsupported(name, words)


def _packet_types(kinds: list[int]) -> Choice:
    found: Choice = [(masked(ETH_DST, 0, GROUP_BIT),)] if 0 in kinds else []
    if 1 in kinds and 2 in kinds:
        found.append((masked(ETH_DST, GROUP_BIT, GROUP_BIT),))
    elif 1 in kinds:
        found.append((equal(ETH_DST, ETH_DST.full),))
    elif 2 in kinds:  # A group address with some bit that is not set.
        others = bits_of(ETH_DST.full ^ GROUP_BIT)
        found += [(masked(ETH_DST, GROUP_BIT, GROUP_BIT | bit),) for bit in others]
    return found


def _connection(words: Cursor) -> Key:
    key = words.word("a key of ct")
    if key == "state":
        domain = list(names.STATES.values())
        return Key("ct state", 32, "flags", names.STATES, domain=domain, select=_states)
    if key == "status":
        needs = (in_states([State.NEW, State.ESTABLISHED, State.RELATED]),)
        return Key("ct status", 32, "flags", names.STATUSES, needs, parts=[(DNAT, 5), (SNAT, 4)])
    if key in ("original", "reply"):
        key = " ".join(filter(None, (key, words.accept("ip", "ip6"), words.word("a key of ct"))))
    elif key == "count":
        words.accept("over")
    return _unsupported(f"ct {key}", words)


def _states(bits: list[int]) -> Choice:
    return [(in_states(State[name.upper()] for name, bit in names.STATES.items() if bit in bits),)]


def _route(words: Cursor, setting: Setting) -> Key:
    given = [words.word("what to look up")]
    while words.accept("."):
        given.append(words.word("what to look up"))
    result = words.word("a result of fib")
    name = f"fib {' . '.join(given)} {result}"
    if name == "fib saddr . iif oif":
        select = partial(_routed_back, words, setting)
        return Key(name, 1, names={"missing": 0, "exists": 1}, domain=[0, 1], select=select)
    if result != "type" or given not in (["saddr"], ["daddr"]):
        return _unsupported(name, words)
    domain = [names.ADDRESS_TYPES[kind.lower()] for kind in host.ADDRESS_TYPES]
    select = partial(_address_types, given == ["saddr"], words, setting)
    return Key(name, 8, names=names.ADDRESS_TYPES, domain=domain, select=select)


def _routed_back(words: Cursor, setting: Setting, results: list[int]) -> Choice:
    """The result is 1 if the route to a packet's source leaves by the interface that it came in by."""
    interface = setting.interface(is_in=True)
    if not interface or not setting.host.routes:
        remedy = "set 'in_interface', and 'routes' to {file: FILE} with the output of 'ip route'"
        raise words.error("'fib' reads the host's routes", remedy)
    routed = host.routed_by(setting.host.routes, interface)
    spans = [gaps(routed, FULL), routed]
    return within(fields.SRC, [span for result in results for span in spans[result]])


def _address_types(is_source: bool, words: Cursor, setting: Setting, numbers: list[int]) -> Choice:
    kinds = [kind for kind in host.ADDRESS_TYPES if names.ADDRESS_TYPES[kind.lower()] in numbers]
    addresses = setting.host.addresses
    if not is_source and setting.base.kind == "nat":
        addresses = setting.host.addresses_before_nat
    if not addresses and len({"UNICAST", "LOCAL", "BROADCAST"} & set(kinds)) in (1, 2):
        cause = "the type of an address depends on the host's own addresses"
        raise words.error(cause, "set 'addresses' to them, as in [192.0.2.1/24]")
    return host.of_type(fields.SRC if is_source else fields.DST, kinds, addresses)
