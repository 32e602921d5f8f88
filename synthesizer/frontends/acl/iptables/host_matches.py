"""The matches that ask the Linux host about a packet, and what each means at a firewall.

A packet that crosses a firewall has no socket, is not bridged, and has not come out of an IPsec tunnel
or gone into one there. Its mark is 0 until a rule sets it.
"""

import re
from collections.abc import Mapping

from chainfold.common.errors import quoted
from chainfold.synthesizer.frontends.acl import names
from chainfold.synthesizer.frontends.acl.iptables import ipsets
from chainfold.synthesizer.frontends.acl.iptables.matches import MODULES
from chainfold.synthesizer.frontends.acl.iptables.setting import Given, Setting
from chainfold.synthesizer.frontends.acl.netfilter import host
from chainfold.synthesizer.frontends.acl.netfilter.rules import MARK, Test
from chainfold.synthesizer.frontends.acl.regions import Choice, Region, gaps, within
from chainfold.synthesizer.frontends.acl.words import FULL, Words
from chainfold.synthesizer.model.fields import DST, PROTO, SRC, member
from chainfold.synthesizer.model.match import equal, masked

# How many values each option takes.
ADDRTYPE = {"--src-type": 1, "--dst-type": 1}
PHYSDEV = {
    **{f"--physdev-{name}": 1 for name in ("in", "out")},
    **{f"--physdev-is-{name}": 0 for name in ("in", "out", "bridged")},
}
POLICY = {
    **{f"--{name}": 1 for name in ("dir", "pol", "reqid", "spi", "proto", "mode")},
    "--tunnel-src": 1,
    "--tunnel-dst": 1,
    "--strict": 0,
    "--next": 0,
}
OWNER = {"--uid-owner": 1, "--gid-owner": 1, "--socket-exists": 0, "--suppl-groups": 0}
SET = {"--match-set": 2, "--set": 2, "--update-counters": 0, "--update-subcounters": 0}
_ORIGINAL = ("--ctorigsrc", "--ctorigdst", "--ctorigsrcport", "--ctorigdstport")
CONNTRACK = dict.fromkeys(("--ctstate", "--ctproto", "--ctdir", *_ORIGINAL), 1)

_OTHER_TYPES = (
    "UNSPEC", "ANYCAST", "BLACKHOLE", "UNREACHABLE", "PROHIBIT", "THROW", "NAT", "XRESOLVE",
)  # fmt: skip
_ANY_KIND = ("UNICAST", "LOCAL", "BROADCAST")
_ALWAYS, _NEVER = Test([]), Test([[]])


def addrtype(given: Mapping[str, Given], words: Words, setting: Setting) -> Test:
    tests: list[Choice] = []
    for option, (values, negated) in given.items():
        kinds = set(values[0].upper().split(","))
        if unknown := kinds.difference(host.ADDRESS_TYPES, _OTHER_TYPES):
            remedy = f"use {', '.join(host.ADDRESS_TYPES)}"
            raise words.error(f"{quoted(min(unknown))} is not a type of address", remedy)
        chosen = [kind for kind in host.ADDRESS_TYPES if (kind in kinds) != negated]
        if option == "--dst-type" and setting.ruleset.every_destination:
            tests.append([()] if setting.ruleset.every_destination in chosen else [])
            continue
        addresses = setting.ruleset.host.addresses
        if option == "--dst-type" and _may_be_for_the_host(setting):
            addresses = setting.ruleset.host.addresses_before_nat
        if not addresses and len({kind in chosen for kind in _possible(option, setting)}) > 1:
            cause = f"{quoted(f'{option} {values[0]}')} depends on the host's own addresses"
            raise words.error(cause, "set 'addresses' to them, as in [192.0.2.1/24]")
        if not addresses and option == "--dst-type" and _may_be_for_the_host(setting):
            text = "no packet is known to be for the host; set 'addresses', as in [192.0.2.1/24]"
            setting.ruleset.warn(words.place, text)
        if not addresses and _possible(option, setting)[0] in chosen:
            chosen = [*chosen, "UNICAST"]
        elif not addresses and "UNICAST" in chosen:
            chosen.remove("UNICAST")
        tests.append(host.of_type(SRC if option == "--src-type" else DST, chosen, addresses))
    return Test(tests)


def _may_be_for_the_host(setting: Setting) -> bool:
    """A packet that goes to another host may have been sent to this one's address, before DNAT."""
    leaves = setting.ruleset.start != "INPUT" and setting.ruleset.host.out_interface != "lo"
    return leaves and setting.table == "nat" and setting.hook in ("PREROUTING", "OUTPUT")


def _possible(option: str, setting: Setting) -> tuple[str, ...]:
    """The types that an ordinary address, such as 192.0.2.1, can have in a packet that comes here."""
    start = setting.ruleset.start
    if option == "--src-type":
        from_host = start == "OUTPUT" or (start == "INPUT" and setting.device("-i") == "lo")
        return ("LOCAL",) if from_host else ("UNICAST",)
    if _may_be_for_the_host(setting):
        return ("UNICAST",)
    if setting.ruleset.broadcasts_are_like_local:
        return ("LOCAL",)
    if start == "OUTPUT":
        return ("LOCAL", "BROADCAST") if setting.ruleset.host.out_interface == "lo" else _ANY_KIND
    if setting.table == "nat" and setting.hook == "PREROUTING" and start == "INPUT":
        return ("LOCAL",)
    return ("LOCAL", "BROADCAST") if start == "INPUT" else ("UNICAST",)


def rpfilter(given: Mapping[str, Given], words: Words, setting: Setting) -> Test:
    interface, routes = setting.device("-i"), setting.ruleset.host.routes
    if interface == "lo":
        return _NEVER if "--invert" in given else _ALWAYS
    if not routes or not interface:
        remedy = "set 'in_interface', and 'routes' to {file: FILE} with the output of 'ip route'"
        raise words.error("match 'rpfilter' reads the host's routes", remedy)
    routed = host.routed_by(routes, None if "--loose" in given else interface)
    addresses = setting.ruleset.host.addresses
    not_unicast = gaps(host.address_ranges("UNICAST", addresses), FULL)
    failing = gaps(gaps([*gaps(routed, FULL), *not_unicast], FULL), FULL)
    # A host that has no address yet may ask its own link for one.
    asking = [(equal(SRC, 0), to) for to in (equal(DST, FULL), masked(DST, 0xE0000000, FULL - 255))]
    if "--invert" in given:
        return Test([within(SRC, failing)], tuple(map(Region, asking)))
    return Test([within(SRC, gaps(failing, FULL)) + asking])


def pkttype(given: Mapping[str, Given], words: Words, _setting: Setting) -> Test:
    values, negated = _needed(given, "--pkt-type", words)
    kind = {"host": "unicast", "bcast": "broadcast", "mcast": "multicast"}.get(values[0], values[0])
    if kind not in host.PACKET_TYPES:
        remedy = f"use {', '.join(host.PACKET_TYPES)}"
        raise words.error(f"{quoted(kind)} is not a type of packet that can be compiled", remedy)
    [match], exceptions = host.packet_type(kind)
    unless = tuple(map(Region, exceptions))
    return Test([], (Region(match, unless),)) if negated else Test([[match]], unless)


def mark(given: Mapping[str, Given], words: Words, _setting: Setting) -> Test:
    values, negated = _needed(given, "--mark", words)
    value, mask = value_and_mask(words, values[0])
    return _test([] if value & ~mask else [(masked(MARK, value, mask),)], negated)


def value_and_mask(words: Words, text: str) -> tuple[int, int]:
    value, slash, mask = text.partition("/")
    number = words.number("a mark", FULL, word=value)
    return number, words.number("a mask", FULL, word=mask) if slash else FULL


def physdev(given: Mapping[str, Given], words: Words, setting: Setting) -> Test:
    if all(negated for _, negated in given.values()):
        return _ALWAYS
    setting.ruleset.warn(words.place, "this rule matches nothing, since it is for a bridge's ports")
    return _NEVER


def policy(given: Mapping[str, Given], words: Words, setting: Setting) -> Test:
    kind = given["--pol"].value if "--pol" in given else "ipsec"
    if kind not in ("ipsec", "none"):
        raise words.error(f"{quoted(kind)} is not a policy", "write ipsec or none")
    if kind == "none":
        return _ALWAYS
    setting.ruleset.warn(words.place, "this rule matches nothing, since a firewall ends no IPsec")
    return _NEVER


def owner(given: Mapping[str, Given], words: Words, setting: Setting) -> Test:
    if setting.ruleset.start == "OUTPUT":
        cause = "match 'owner' tests the program that sent a packet, which the packet does not show"
        raise words.error(cause, "keep this rule on the host, and remove it here")
    tests = (own for option, own in given.items() if option != "--suppl-groups")
    return _ALWAYS if all(own.negated for own in tests) else _NEVER


def in_set(given: Mapping[str, Given], words: Words, setting: Setting) -> Test:
    (name, listed), negated = given.get("--set") or _needed(given, "--match-set", words)
    sides, ruleset = listed.split(","), setting.ruleset
    if not set(sides) <= {"src", "dst"}:
        raise words.error(f"{quoted(listed)} is not a list of src and dst", "write one")
    if ruleset.rules_with("--add-set", name) or ruleset.rules_with("--del-set", name):
        cause = f"a SET target changes the set {quoted(name)} as packets pass"
        raise words.error(cause, "remember addresses with '-m recent' instead")
    if (ours := re.sub(r"\W", "_", name)) in ruleset.host.sets:
        return Test([[(equal(member(ours, SRC if sides[0] == "src" else DST), int(not negated)),)]])
    if name not in ruleset.ipsets:
        remedy = "add the output of 'ipset save' to this file or name it with 'ipsets', or declare "
        remedy += f"{quoted(ours)} under the chain's 'sets'"
        raise words.error(f"there is no set {quoted(name)}", remedy)
    key = name, listed, negated
    if key not in ruleset.set_tests:
        ruleset.set_tests[key] = _members(ruleset.ipsets, name, sides, negated)
    return ruleset.set_tests[key]


def _members(sets: Mapping[str, ipsets.IPSet], name: str, sides: list[str], negated: bool) -> Test:
    own = sets[name]
    if negated and own.has_only_addresses:  # Its gaps are a plain list, which costs far less.
        return Test([within(SRC if sides[0] == "src" else DST, gaps(ipsets.addresses(own), FULL))])
    return _test(ipsets.members(own, sides, sets), negated)


def conntrack(given: Mapping[str, Given], words: Words, setting: Setting) -> Test:
    """A NEW packet has its connection's original addresses and ports, unless they are translated."""
    states = given.get("--ctstate")
    choices, unless = [], []
    for option, (values, negated) in given.items():
        own = Words(values, words.place)
        if option == "--ctstate":
            choices += MODULES["state"]["--state"](own, negated)
            continue
        allowed = {"NEW", "ESTABLISHED"} if option == "--ctproto" else {"NEW"}
        if not states or states.negated or not set(states.value.upper().split(",")) <= allowed:
            cause = f"'{option}' reads the connection, which only a NEW packet's own header shows"
            raise words.error(cause, "add '--ctstate NEW', or test the packet with -p, -s and -d")
        if "dst" in option and any(
            setting.ruleset.rules_with("-j", t) for t in ("DNAT", "REDIRECT", "NETMAP")
        ):
            cause = f"'{option}' reads the destination from before this file's DNAT rules"
            raise words.error(cause, "test the translated destination, with '--ctstate DNAT'")
        matches = _original(option, own)
        if negated:
            unless += [Region(match) for match in matches]
        else:
            choices.append(matches)
    return Test(choices, tuple(unless))


def _original(option: str, words: Words) -> Choice:
    if option == "--ctproto":
        return [(equal(PROTO, words.number("a protocol", 255, names.LINUX_PROTOCOLS)),)]
    if option == "--ctdir":
        return [()] if words.number("a direction", 1, {"reply": 0, "original": 1}) else []
    if not option.endswith("port"):
        field = SRC if option == "--ctorigsrc" else DST
        return [(masked(field, *words.prefix(words.take("an address"))),)]
    [ports] = MODULES["udp"]["--sport" if "src" in option else "--dport"](words, False)
    return [(equal(PROTO, number), *match) for number in names.WITH_PORTS for match in ports]


def _needed(given: Mapping[str, Given], option: str, words: Words) -> Given:
    if option not in given:
        raise words.error(f"the match has no '{option}'", "add it")
    return given[option]


def _test(matches: Choice, negated: bool) -> Test:
    return Test([], tuple(map(Region, matches))) if negated else Test([matches])
