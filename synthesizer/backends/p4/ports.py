"""Entries for bundles, the agent's link and stations: p4src/rack/links.p4, agent.p4 and stations.p4."""

from collections.abc import Iterable, Sequence

from chainfold.synthesizer.backends.entries import Entries, Key
from chainfold.synthesizer.backends.p4.entries import (
    SESSIONS,
    Buckets,
    Copy,
    FieldMatch,
    Metered,
    call,
    exact,
    exact_key,
    key_of,
    ternary,
)
from chainfold.synthesizer.backends.rack import PortBinding
from chainfold.synthesizer.backends.runtime import (
    LACP_VLANS,
    STATION_VLANS,
    UNKNOWN_VLANS,
    AgentPath,
    PortBundle,
)
from chainfold.synthesizer.model.fields import TCP, UDP

# Packets a second, and at once.
_BGP, _BFD, _OTHER = (20_000, 4_000), (2_000, 200), (1_000, 200)
_LACP, _STATIONS = (50, 20), (2_000, 2_000)
_BGP_PORT, _BFD_PORTS = 179, (3784, 3785, 4784)


def bundle_entries(bundles: Sequence[PortBundle]) -> Entries:
    found: Entries = {}
    for members, buckets in bundles:
        calls = tuple(call("by_member", port=port) for port in buckets) or (call("discard"),)
        found[exact_key("bundles", port=members[0])] = Buckets(calls)
        found[exact_key("links", port=members[0])] = call("is_bundle")
    return found


def agent_entries(agent: AgentPath, bindings: Iterable[PortBinding]) -> Entries:
    found: Entries = {exact_key("links", port=agent.port): call("is_agent")}
    for vid, member in enumerate(agent.lacp, LACP_VLANS):
        found[_meter_key(vid)] = Metered(call("measure"), *_LACP)
        found[_path_key(member, 0)] = call("tag_for_agent", port=agent.port, vid=vid)
        found[_path_key(agent.port, vid)] = call("untag_for_member", port=member)
    for binding in bindings:
        if binding.metered:
            found |= _twin_entries(binding.vlan)
        if binding.last_vlan:
            found |= _range_entries(binding, agent.port)
    return found


def _twin_entries(vid: int) -> Entries:
    tcp, udp = ternary("proto", TCP, 0xFF), ternary("proto", UDP, 0xFF)
    rates = {
        _meter_key(vid): _OTHER,
        _meter_key(vid, 3, *tcp, *ternary("dport", _BGP_PORT, 0xFFFF)): _BGP,
        _meter_key(vid, 2, *tcp, *ternary("sport", _BGP_PORT, 0xFFFF)): _BGP,
    }
    for port in _BFD_PORTS:
        rates[_meter_key(vid, 2, *udp, *ternary("dport", port, 0xFFFF))] = _BFD
    return {key: Metered(call("measure"), *rate) for key, rate in rates.items()}


def _range_entries(binding: PortBinding, agent: int) -> Entries:
    """The VLAN id of the copies is also the number of their session."""
    slot = binding.slot
    copies, unknown = STATION_VLANS + slot, UNKNOWN_VLANS + slot
    copying = call("copy_to_agent", session=copies)
    return {
        exact_key(SESSIONS, session=copies): Copy(agent, copies),
        exact_key("new_senders", slot=slot): Metered(copying, *_STATIONS),
        _meter_key(unknown): Metered(call("measure"), *_STATIONS),
        exact_key("other_receivers", slot=slot): call("to_agent", port=agent, vid=unknown),
        _path_key(agent, copies): call("untag_for_stations", port=binding.ports[0]),
    }


def station_entries(binding: PortBinding, mac: int, vlan: int) -> Entries:
    sending = call("to_station", port=binding.ports[0], vid=vlan)
    return {
        exact_key("known_receivers", slot=binding.slot, mac=mac): sending,
        exact_key("known_senders", slot=binding.slot, vid=vlan, mac=mac): call("known"),
    }


def _path_key(port: int, vid: int) -> Key:
    return exact_key("agent_path", in_port=port, vid=vid)


def _meter_key(vid: int, priority: int = 1, *match: FieldMatch) -> Key:
    return key_of("agent_meters", priority, (exact("vid", vid), *match))
