"""What each action may do to a frame: at least all that it really does.

A proof shows that the chain and the program call the same action on the same bytes, and goes on from
each of these results. That the C code does what Click's element does is tested, not proved.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from chainfold.synthesizer.verify.machines.carrier_nat_effects import carrier_effects
from chainfold.synthesizer.verify.machines.filter_effects import STEP_ACTIONS, TESTING, step_effects
from chainfold.synthesizer.verify.machines.related_effects import RELATED, related_effects
from chainfold.synthesizer.verify.machines.tracking_effects import TRACKING, tracking_effects
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.change import Change, Effect, Ranges, anything, fixed
from chainfold.synthesizer.verify.symbolic.events import Action, Calling
from chainfold.synthesizer.verify.symbolic.routes import ROUTE, route_effects
from chainfold.synthesizer.verify.symbolic.space import Space

_MACS = (v.ETH_DST, v.ETH_SRC)
_BEHIND = anything(*(f for f in v.NAMED if f not in (*_MACS, v.GROUP, v.CHOSEN, v.BLIND)))
_ALL = _BEHIND | anything(*_MACS)
_VALID = fixed({v.EXTENT: v.EXACT, v.SUMS: 1})
_WHOLE = fixed({v.IP_FLAGS: 0, v.MORE: 0, v.OFFSET: 0})
_ARP = _ALL | fixed({v.ETH_TYPE: 0x0806, v.LENGTH: 42})
# Trimming only shortens. A proof needs no more of that than whether the ports and flags are there.
_DEPTHS = ((v.FIRST, v.FIRST + 3), (v.FIRST + 4, v.FIRST + 13), (v.FIRST + 14, v.DEPTH.full))

# The actions whose state must be on one core, and those whose state is in shards.
PINNED = ("RESTORE_VLAN", "ARP_RESOLVE", "ARP_LEARN", "PING_NAT", "ADDRESS_NAT", "ERROR_NAT")
SHARDED = (
    "NEXT_HOP",
    "NEIGHBOUR_LEARN",
    "CARRIER_NAT_OUT",
    "CARRIER_NAT_IN",
    "PCP",
    "UNREACHABLE",
    *TESTING,
    *RELATED,
    *TRACKING,
)
# Those that a class tag may name. Every core has the live routes, so their lookup is never steered.
TAGGED = (*SHARDED, ROUTE)
# A packet that the chain drops after one of these may be dropped before it.
WAITING = ("NEXT_HOP", "CARRIER_NAT_OUT")
# What a finding says of each action, in the order of their numbers in a program file.
# The last has no number: fragmenting is a kind of node there.
ACTIONS = {
    "COPY": "copies it", "HASH": "chooses by a hash", "ROUND_ROBIN": "chooses in turn",
    "CHECK_IP": "checks and trims it", "IP_OPTIONS": "fills in its IP options",
    "REPLACE_HEADER": "gives it a new Ethernet header", "PUSH_VLAN": "adds a VLAN tag",
    "RESTORE_VLAN": "restores a VLAN tag", "POP_VLAN": "removes a VLAN tag", "STORE": "stores bytes",
    "SET_SOURCE": "sets its source", "SET_DESTINATION": "sets its destination",
    "FIX_SOURCE": "sets an error's source", "DSCP": "sets its DSCP",
    "CHECKSUM": "computes a checksum", "MIRROR_ETHERNET": "swaps its MAC addresses",
    "MIRROR_IP": "swaps its addresses and ports", "ICMP_ERROR": "sends an ICMP error",
    "ECHO_REPLY": "answers the ping", "ARP_REPLY": "answers by ARP", "ARP_RESOLVE": "finds its next hop by ARP",
    "ARP_LEARN": "learns from it", "PING_NAT": "translates the ping",
    "ADDRESS_NAT": "translates its address", "ERROR_NAT": "translates the ICMP error",
    "NEXT_HOP": "addresses it to its next hop", "NEIGHBOUR_LEARN": "hears a next hop in it",
    "CARRIER_NAT_OUT": "translates it going out", "CARRIER_NAT_IN": "translates it coming in",
    "PCP": "answers it by PCP", "FLOW_PING": "translates the ping",
    "FLOW_ERROR": "translates the ICMP error by its flow",
    "FLOW_FRAGMENT": "gives it its datagram's addresses", ROUTE: "looks up its live route",
    "TRACK": "finds its connection's state", "COMMIT": "makes its connection",
    "GATHER_FRAGMENTS": "waits for its whole datagram",
    "RELEASE_FRAGMENTS": "sends its datagram's other fragments",
    **STEP_ACTIONS,
    "FIND_PORTLESS": "translates it by its flow", "OPEN_PORTLESS": "translates it as a new flow",
    "NO_NEW_FLOW": "drops it for having no flow", "FRAGMENT": "fragments it",
}  # fmt: skip


def _sets(ranges: Ranges, moves: dict[v.Var, v.Var] | None = None) -> Change:
    return Change(ranges, moves or {}, scrambles="all")


def _new_packet(longest: int) -> Ranges:
    """What holds of any IPv4 packet that a rewriter makes, in a frame of at most `longest` bytes."""
    header = fixed({v.ETH_TYPE: v.IPV4, v.VERSION: 4, v.IHL: 5, v.DSCP: 0, v.ECN: 0})
    sized = {v.DEPTH: (v.FIRST + 8, v.DEPTH.full), v.LENGTH: (42, longest)}
    return _ALL | _VALID | _WHOLE | header | sized


def _swap(*changed: v.Var) -> dict[v.Var, v.Var]:
    return {var: v.OPPOSITE[var] for var in changed}


def effects(space: Space, call: Calling[Any]) -> Iterator[Effect]:
    action, outputs = call.action, range(len(call.outputs))
    words = action.words
    match action.name:
        case "COPY" | "HASH" | "ROUND_ROBIN":
            yield from (Effect(n, Change()) for n in outputs)
        case "ROUTE":
            yield from route_effects(space, action)
        case "FRAGMENT":
            yield from _fragment(space, words[0])
        case "CHECK_IP":
            yield from _check(space, bool(words[0]))
        case "IP_OPTIONS" | "CHECKSUM":
            in_ports = anything(v.DPORT) if action.name == "CHECKSUM" and words[0] else {}
            yield from (Effect(n, _sets(anything(v.SUMS) | in_ports)) for n in outputs)
        case "REPLACE_HEADER":
            header = bytes(word & 0xFF for word in words[1:15])
            parts = {v.ETH_DST: header[:6], v.ETH_SRC: header[6:12], v.ETH_TYPE: header[12:]}
            yield Effect(0, _sets(_ALL | fixed({f: int.from_bytes(b) for f, b in parts.items()})))
        case "PUSH_VLAN" | "RESTORE_VLAN":
            yield Effect(0, _sets(_BEHIND | fixed({v.ETH_TYPE: words[0]})))
            if action.name == "RESTORE_VLAN":
                yield Effect(0, Change())
        case "POP_VLAN":
            yield Effect(0, _sets(_BEHIND))
        case "STORE":
            yield from (Effect(0, _sets(_ALL)), Effect(1, Change()))
        case "SET_SOURCE" | "SET_DESTINATION":
            var = v.SRC if action.name == "SET_SOURCE" else v.DST
            value = words[0] if call.next_hop is None else call.next_hop
            known = fixed({var: value}) if isinstance(value, int) else anything(var)
            yield Effect(0, _sets({} if value is var else known))
        case "FIX_SOURCE":
            yield Effect(0, _sets(fixed({v.SRC: words[0], v.SUMS: 1})))
        case "DSCP":
            yield Effect(0, _sets(fixed({v.DSCP: words[0]})))
        case "MIRROR_ETHERNET":
            yield Effect(0, Change(anything(*_MACS)))
        case "MIRROR_IP":
            ports = space[v.PROTO].among((v.TCP, v.UDP)) & space[v.DEPTH].between(v.FIRST + 8)
            yield Effect(0, _sets({}, _swap(*v.TUPLE)), ports)
            yield Effect(0, _sets({}, _swap(v.SRC, v.DST)), ~ports)
        case "ICMP_ERROR":
            values = {
                v.TTL: 200,
                v.PROTO: v.ICMP,
                v.SRC: words[0],
                v.SPORT: words[1] << 8 | words[2],
            }
            made = _new_packet(words[3] + v.SHORTEST) | fixed(values | dict.fromkeys(_MACS, 0))
            del made[v.DST]
            yield Effect(0, _sets(made, {v.DST: v.SRC}), makes=True)
        case "ECHO_REPLY":
            made = _WHOLE | fixed({v.TTL: 255, v.SPORT: 0}) | anything(v.DPORT)
            yield Effect(0, _sets(made, _swap(v.SRC, v.DST)), makes=True)
        case "NO_NEW_FLOW":
            yield Effect(0, Change())  # An earlier program may have let such a packet make a flow.
        case name if name in STEP_ACTIONS:
            yield from step_effects(space, action, _new_packet(590))
        case "ARP_REPLY":
            yield Effect(0, _sets(_ARP), makes=True)
        case "ARP_RESOLVE" | "NEXT_HOP":
            own = fixed({v.ETH_SRC: words[1] << 32 | words[2]})
            yield Effect(0, Change(anything(v.ETH_DST) | own))
            yield Effect(1, _sets(_ARP | own), makes=True)
        case "CARRIER_NAT_OUT" | "CARRIER_NAT_IN" | "PCP":
            longest = 1142 if action.name == "PCP" else 590
            yield from carrier_effects(space, action, _new_packet(longest))
        case name if name in RELATED:
            yield from related_effects(space, action)
        case name if name in TRACKING:
            yield from tracking_effects(space, action)
        case "PING_NAT" | "ADDRESS_NAT":
            yield from _ping_or_address_nat(action, len(outputs))
        case "ERROR_NAT":
            for n in dict.fromkeys(words):
                yield Effect(n, _sets(anything(v.DPORT)))
                yield Effect(n + len(outputs) // 2, _sets(anything(v.DPORT, v.DST)))


def _fragment(space: Space, mtu: int) -> Iterator[Effect]:
    piece = _VALID | anything(v.TOTAL, v.ID, v.IP_FLAGS) | {v.LENGTH: (0, mtu + v.SHORTEST)}
    first = piece | {v.DEPTH: (v.FIRST + 24, v.DEPTH.full), v.MORE: (1, 1)}
    yield Effect(0, _sets(first), space[v.DEPTH].between(v.FIRST))
    yield Effect(1, _sets(piece | anything(v.IHL, v.MORE, v.OFFSET) | fixed({v.DEPTH: v.LATER})))


def _check(space: Space, with_checksum: bool) -> Iterator[Effect]:
    extent, depth = space[v.EXTENT], space[v.DEPTH]
    passes = ~extent.equals(v.WRONG) & (space[v.SUMS].equals(1) if with_checksum else space.all)
    end, length = space[v.TOTAL].plus(v.SHORTEST), space[v.LENGTH]
    padded = passes & ~extent.equals(v.EXACT) & end.below(length)
    trim = Change(anything(v.LENGTH) | fixed({v.EXTENT: v.EXACT}), ensures=end.same(length))
    yield Effect(0, Change(), passes & extent.equals(v.EXACT))
    yield Effect(0, trim, padded & depth.equals(v.LATER))
    for low, high in _DEPTHS:
        shallower = replace(trim, sets=trim.sets | {v.DEPTH: (v.FIRST, high)})
        yield Effect(0, shallower, padded & depth.between(low, high))
    yield Effect(1, Change(), ~passes)


def _ping_or_address_nat(action: Action, outputs: int) -> Iterator[Effect]:
    """A ping's checksum lies where a destination port does. A pool's addresses count from 1."""
    pings = action.name == "PING_NAT"
    besides = anything(v.DPORT) if pings else {}
    for n, mapping in enumerate(action.mappings):
        writes = dict(mapping.writes)
        forward = {var: writes[var] for var in (v.SRC, v.DST) if var in writes}
        if not pings and v.SPORT in writes:
            forward[v.SRC] = writes[v.SRC][0], writes[v.SRC][0] + writes[v.SPORT][1] - 1
        yield Effect(action.words[2 + 2 * n], _sets(forward | besides))
        restored = anything(*(v.OPPOSITE[var] for var in forward))
        yield Effect(action.words[3 + 2 * n], _sets(restored | besides))
    yield Effect(outputs - 1, Change())
