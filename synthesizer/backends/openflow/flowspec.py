"""FlowSpec rules as entries of the return table, which frames pass as they enter a chain and as they leave."""

from itertools import product

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.backends.entries import Entries, Key
from chainfold.synthesizer.backends.openflow.dialect import TRANSPORTS
from chainfold.synthesizer.backends.openflow.errands import crossing
from chainfold.synthesizer.backends.openflow.flows import (
    DROP,
    IS_FRAGMENT,
    IS_IPV4,
    IS_LATER,
    RETURN,
    Oxm,
    canonical,
)
from chainfold.synthesizer.backends.openflow.prefixes import on_prefix
from chainfold.synthesizer.model.fields import ICMP, TCP
from chainfold.synthesizer.model.match import blocks
from chainfold.synthesizer.model.runtime import FlowMatch

FLOWSPEC_PRIORITY = 0x4000  # Below the blocks, so that a block counts all that it matches.
_MOST_UNMASKED = 256  # Entries for one match, where each port needs its own.
_ANY_PORT, _ANY_LENGTH = (0, 0xFFFF), (0, 0xFFFF)
_FLAG_BITS = 0xFFF
_FRAGMENTS = {
    "whole": Oxm("ip_frag", 0, IS_FRAGMENT),
    "first": Oxm("ip_frag", IS_FRAGMENT),
    "later": Oxm("ip_frag", IS_LATER, IS_LATER),
}
_NOT_LATER = Oxm("ip_frag", 0, IS_LATER)


def flowspec_entries(base: int, match: FlowMatch, extended: bool) -> Entries:
    _check_visible(match, extended)
    if _reads_transport(match) and match.fragment == "later":
        return {}
    exact = {
        "ip_proto": match.protocol,
        "ip_dscp": match.dscp,
        "icmpv4_type": match.icmp_type,
        "icmpv4_code": match.icmp_code,
    }
    common = [
        crossing(base),
        IS_IPV4,
        on_prefix("ipv4_src", match.source),
        on_prefix("ipv4_dst", match.destination),
        *(Oxm(name, value) for name, value in exact.items() if value is not None),
    ]
    if match.tcp_flags:
        value, mask = match.tcp_flags
        if value & mask & ~_FLAG_BITS:  # Those bits hold the header's length, and count as zeros.
            return {}
        common.append(Oxm("tcp_flags", value & mask, mask & _FLAG_BITS))
    if match.fragment:
        common.append(_FRAGMENTS[match.fragment])
    elif _reads_transport(match) and extended:
        common.append(_NOT_LATER)
    sources = _ports(match, "src", match.source_ports, extended)
    destinations = _ports(match, "dst", match.destination_ports, extended)
    if not extended and len(sources) * len(destinations) > _MOST_UNMASKED:
        raise _unseen(f"a range of more than {_MOST_UNMASKED} ports")
    return {
        Key(RETURN, FLOWSPEC_PRIORITY, canonical((*common, *source, *destination))): DROP
        for source, destination in product(sources, destinations)
    }


def _reads_transport(match: FlowMatch) -> bool:
    ports = match.source_ports, match.destination_ports
    return any(x is not None for x in (*ports, match.icmp_type, match.icmp_code, match.tcp_flags))


def _check_visible(match: FlowMatch, extended: bool) -> None:
    if match.length not in (None, _ANY_LENGTH):
        cause = "an OpenFlow switch cannot match a packet's length"
        raise ChainfoldError(None, cause, "leave the length out of the rule")
    has_ports = match.source_ports or match.destination_ports
    has_type = match.icmp_type is not None or match.icmp_code is not None
    if (
        (has_ports and match.protocol not in TRANSPORTS)
        or (has_type and match.protocol != ICMP)
        or (match.tcp_flags and match.protocol != TCP)
    ):
        cause = f"an OpenFlow switch cannot match that part of protocol {match.protocol}"
        raise ChainfoldError(None, cause, "match ports only for TCP or UDP")
    if extended:
        return
    if match.tcp_flags:
        raise _unseen("TCP flags")
    if match.fragment:
        raise _unseen("fragments")
    # A standard switch shows these fields as zeros in every fragment, which would then be dropped too.
    lowest = [ends[0] for ends in (match.source_ports, match.destination_ports) if ends]
    if _reads_transport(match) and not any((*lowest, match.icmp_type, match.icmp_code)):
        raise _unseen("a port, ICMP type or code of 0 apart from fragments")


def _ports(
    match: FlowMatch, side: str, ends: tuple[int, int] | None, extended: bool
) -> list[tuple[Oxm, ...]]:
    if not ends or ends == _ANY_PORT:
        return [()]
    name, (low, high) = f"{TRANSPORTS[match.protocol or 0]}_{side}", ends
    if extended:
        return [(Oxm(name, value, mask),) for value, mask in blocks(low, high, 16)]
    return [(Oxm(name, port),) for port in range(low, high + 1)]


def _unseen(what: str) -> ChainfoldError:
    cause = f"the target openflow13 cannot match {what}"
    return ChainfoldError(None, cause, "change the rule, or use the target ovs")
