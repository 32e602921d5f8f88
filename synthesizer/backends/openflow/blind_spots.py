"""The packets that an OpenFlow switch cannot tell from ordinary ones.

It shows the ports, the TCP flags and the ICMP type as zero wherever it does not read them: in a later
fragment, in a header that is cut short or has a wrong data offset, and, without Open vSwitch's
extensions, in a first fragment too. So ports that are not both zero are true, and of zeros nothing is known.
"""

from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.fields import (
    DEPTH,
    DPORT,
    FRAGMENT,
    ICMP,
    PROTO,
    SPORT,
    TCP,
    UDP,
    Field,
)
from chainfold.synthesizer.model.match import Match, between, equal, masked
from chainfold.synthesizer.passes.place.guards import BlindSpot
from chainfold.synthesizer.passes.specialise import FrameKind

_NOT_LATER = between(DEPTH, fields.FIRST)
_FIRST = _NOT_LATER, masked(FRAGMENT, 0, fields.OFFSET_BITS)
_LATER = [
    (equal(DEPTH, fields.LATER_FRAGMENT), between(FRAGMENT, more + 1, more + fields.OFFSET_BITS))
    for more in (0, fields.MORE_FRAGMENTS)
]
_ZEROS: tuple[Match, ...] = (
    (equal(PROTO, TCP), equal(SPORT, 0), equal(DPORT, 0)),
    (equal(PROTO, UDP), equal(SPORT, 0), equal(DPORT, 0)),
    (equal(PROTO, ICMP), equal(SPORT, 0)),  # A ping's reply looks the same.
)
_OTHER_PROTOCOLS = [
    between(PROTO, *ends)
    for ends in ((0, ICMP - 1), (ICMP + 1, TCP - 1), (TCP + 1, UDP - 1), (UDP + 1, 255))
]
# How a switch shows an IP header that is cut short, or whose total length cannot be right.
UNPARSED: Match = equal(PROTO, 0), equal(fields.SRC, 0), equal(fields.DST, 0)


def blind_spots(ordinary: Match, sees_fragments: bool, trims_padding: bool) -> list[BlindSpot]:
    """`ordinary` is what the tables assume of any IPv4 packet."""
    shapes = (_FIRST,) if sees_fragments else (_FIRST, *_LATER)
    shown = (_NOT_LATER,) if sees_fragments else ()

    def hides(field: Field) -> bool:
        if field is FRAGMENT:
            return not sees_fragments
        return field is DEPTH or field.base == "transport"

    spots = [
        BlindSpot((*shown, *zeros), FrameKind((*ordinary, zeros[0]), shapes), hides)
        for zeros in _ZEROS
    ]
    if sees_fragments and trims_padding:
        # The kernel's datapath takes the padding of a tiny first fragment for its TCP flags.
        first = _NOT_LATER, between(FRAGMENT, 1), equal(PROTO, TCP)
        whole = between(DEPTH, fields.FIRST + 20), *first[1:]
        spots.append(BlindSpot(first, FrameKind(ordinary + whole), lambda f: f is fields.TCP_FLAGS))
    others = tuple((*shape, protocols) for shape in shapes for protocols in _OTHER_PROTOCOLS)
    with_ports = tuple(zeros[:1] for zeros in _ZEROS)
    return [*spots, BlindSpot(shown, FrameKind(ordinary, others), hides, apart_from=with_ports)]
