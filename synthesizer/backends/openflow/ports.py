"""How frames leave by a rack's ports, and what bundles, twins and ranges of VLANs need for that."""

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.backends.entries import Entries, Key
from chainfold.synthesizer.backends.openflow.errands import ERRAND_PRIORITY, Errand, Mark
from chainfold.synthesizer.backends.openflow.flows import (
    ANY_TAG,
    ENTRY,
    FIRST_BANK,
    IN_PORT,
    IS_IPV4,
    POP_VLAN,
    RETURN,
    UNTAGGED,
    Action,
    Bucket,
    FlowInstructions,
    Group,
    Meter,
    Oxm,
    canonical,
    group_key,
    meter_key,
    output,
    push_vlan,
    vlan_id,
)
from chainfold.synthesizer.backends.rack import SLOTS, PortBinding
from chainfold.synthesizer.backends.runtime import (
    LACP_VLANS,
    STATION_VLANS,
    UNKNOWN_VLANS,
    AgentPath,
    PortBundle,
)
from chainfold.synthesizer.model.fields import TCP, UDP

AGENT_PRIORITY = 100  # In the entry table.
UNKNOWN_STATION_PRIORITY, STATION_PRIORITY = 10, 11  # In the return table.

_SLOW_PROTOCOLS = Oxm("eth_type", 0x8809)
_BFD_PORTS = 3784, 3785, 4784


class _Traffic(IntEnum):
    """Each slot has a meter for each of these that it sends to the agent."""

    BGP = 0
    BFD = 1
    OTHER = 2
    FROM_UNKNOWN = 3
    TO_UNKNOWN = 4


_LIMITS = {
    _Traffic.BGP: Meter(20_000, 4_000),  # A full table is some 60,000 segments.
    _Traffic.BFD: Meter(2_000, 200),
    _Traffic.OTHER: Meter(1_000, 200),
    _Traffic.FROM_UNKNOWN: Meter(2_000, 2_000),
    _Traffic.TO_UNKNOWN: Meter(2_000, 2_000),
}
_LACP_LIMIT = Meter(50, 20)
_FIRST_LACP_METER = 1 + SLOTS * len(_Traffic)

# All TCP that a router sends its twin is BGP.
_TWIN_TRAFFIC: dict[tuple[Oxm, ...], _Traffic] = {
    (IS_IPV4, Oxm("ip_proto", TCP)): _Traffic.BGP,
    **{(IS_IPV4, Oxm("ip_proto", UDP), Oxm("udp_dst", port)): _Traffic.BFD for port in _BFD_PORTS},
}


def _meter(slot: int, traffic: _Traffic) -> Action:
    return Action("meter", 1 + slot * len(_Traffic) + traffic)


def out_by(port: int, bundled: bool) -> Action:
    """A bundle's group has the number of its first member."""
    return Action("group", port) if bundled else output(port)


def ending_in(before: FlowInstructions, *actions: Action) -> FlowInstructions:
    """The last action sends the frame. If that is a group, it runs from the action set: Open vSwitch
    3.1 aborts when it must hash a frame whose action set is yet to be cleared."""
    if actions[-1].name == "group":
        return before._replace(apply=before.apply + actions[:-1], write=actions[-1:])
    return before._replace(apply=before.apply + actions)


def leaving(
    key: Key, before: FlowInstructions, binding: PortBinding, back: bool, stations: int
) -> Entries:
    """The entries that follow `before` by sending a frame out by `binding`.

    `back` says that it came in by the same port or bundle. It then leaves by the member that it came
    in by, since a group would drop it whenever it picked that one.
    """
    out = output(IN_PORT) if back else out_by(binding.ports[0], binding.bundled)
    if binding.last_vlan:
        mark = Mark(Errand.STATION, slot=binding.slot)
        return {key: before._replace(write=(out,), metadata=mark.bits, goto=stations)}
    does = ending_in(before, *(push_vlan(binding.vlan) if binding.vlan else ()), out)
    if not binding.metered:
        return {key: does}
    found = {key: does._replace(apply=(_meter(binding.slot, _Traffic.OTHER), *does.apply))}
    for match, traffic in _TWIN_TRAFFIC.items():
        own = Key(key.table, key.priority + 1, canonical({*key.match, *match}))
        found[own] = does._replace(apply=(_meter(binding.slot, traffic), *does.apply))
    return found


def port_entries(
    bundles: Sequence[PortBundle],
    agent: AgentPath | None,
    bindings: Iterable[PortBinding],
    stations: int,
) -> Entries:
    found: Entries = {group_key(bundle.members[0]): _group(bundle) for bundle in bundles}
    if agent:
        found.update(_lacp(agent))
    for binding in bindings:
        if binding.metered:
            found.update(_meters(binding.slot, _Traffic.BGP, _Traffic.BFD, _Traffic.OTHER))
        if binding.last_vlan:
            if not agent:
                cause = "a range of VLANs needs the agent, to learn where each station is"
                raise ChainfoldError(None, cause, "give 'agent' a port in the rack file")
            found.update(_meters(binding.slot, _Traffic.FROM_UNKNOWN, _Traffic.TO_UNKNOWN))
            found.update(_unknown_stations(binding, agent.port, stations))
    return found


def _group(bundle: PortBundle) -> Group:
    """A next-hop group and then a bundle may pick by the same hash. The buckets are shuffled, or else
    the flows of one next hop could all meet the same member."""
    order = sorted(range(len(bundle.buckets)), key=lambda place: place ^ place >> 2)
    return Group(tuple(Bucket.ending_in(output(bundle.buckets[place])) for place in order))


def _meters(slot: int, *kinds: _Traffic) -> Entries:
    return {meter_key(_meter(slot, traffic).value): _LIMITS[traffic] for traffic in kinds}


def _from_agent(agent: int, vlan: int, out: Action) -> tuple[Key, FlowInstructions]:
    key = Key(ENTRY, AGENT_PRIORITY, (Oxm("in_port", agent), vlan_id(vlan)))
    return key, FlowInstructions((POP_VLAN, out))


def _lacp(agent: AgentPath) -> Iterator[tuple[Key, FlowInstructions | Meter]]:
    for index, member in enumerate(agent.lacp):
        vlan, meter = LACP_VLANS + index, _FIRST_LACP_METER + index
        heard = Key(ENTRY, AGENT_PRIORITY, (Oxm("in_port", member), UNTAGGED, _SLOW_PROTOCOLS))
        yield meter_key(meter), _LACP_LIMIT
        yield (
            heard,
            FlowInstructions((Action("meter", meter), *push_vlan(vlan), output(agent.port))),
        )
        yield _from_agent(agent.port, vlan, output(member))


def _enter(*actions: Action) -> FlowInstructions:
    """For a frame that still has the tag of its access VLAN."""
    mark = Mark(Errand.ENTERING)
    return FlowInstructions((*actions, POP_VLAN), metadata=mark.bits, goto=FIRST_BANK)


def _unknown_stations(
    binding: PortBinding, agent: int, stations: int
) -> Iterator[tuple[Key, FlowInstructions]]:
    slot = binding.slot
    entering = Mark(Errand.ENTERING_TAGGED, slot=slot).match, ANY_TAG
    copy = *push_vlan(STATION_VLANS + slot), output(agent), POP_VLAN
    yield (
        Key(RETURN, UNKNOWN_STATION_PRIORITY, entering),
        _enter(_meter(slot, _Traffic.FROM_UNKNOWN), *copy),
    )
    departing = Mark(Errand.STATION, slot=slot).match
    tag = _meter(slot, _Traffic.TO_UNKNOWN), *push_vlan(UNKNOWN_VLANS + slot)
    yield (
        Key(stations, ERRAND_PRIORITY, (departing,)),
        FlowInstructions((*tag, output(agent)), clear=True),
    )
    yield (  # A twin's frame comes by the agent's link too.
        Key(stations, ERRAND_PRIORITY + 1, (Oxm("in_port", agent), departing)),
        FlowInstructions((*tag, output(IN_PORT)), clear=True),
    )
    yield _from_agent(agent, STATION_VLANS + slot, out_by(binding.ports[0], binding.bundled))


def station_entries(binding: PortBinding, mac: int, vlan: int, stations: int) -> Entries:
    """A departing frame's port is already in its action set, so it needs only the tag."""
    entering = Mark(Errand.ENTERING_TAGGED, slot=binding.slot).match, Oxm("eth_src", mac)
    departing = Mark(Errand.STATION, slot=binding.slot).match, Oxm("eth_dst", mac)
    return {
        Key(RETURN, STATION_PRIORITY, (*entering, vlan_id(vlan))): _enter(),
        Key(stations, ERRAND_PRIORITY + 2, departing): FlowInstructions(push_vlan(vlan)),
    }
