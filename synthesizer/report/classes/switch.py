"""Finds the switch's part in a class. It gives a packet either its class, or `Unclassified`."""

from typing import Literal

from chainfold.synthesizer.ir.headersets import Headers, HeaderSet
from chainfold.synthesizer.ir.placement import Placement
from chainfold.synthesizer.ir.plan import Drop, Emit, Node, Unclassified
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.match import equal
from chainfold.synthesizer.report.classes.matches import Matches, MatchPath

Share = Literal["all", "some", "none"]
Role = Literal[
    "no switch", "no part", "unclassified", "drops", "forwards", "tags", "offloads", "routes"
]

_WORK = 1500  # Comparisons of rules, for one question about one match.
_VLAN_TYPES = (0x8100, 0x88A8)


def role_in(placement: Placement | None, leaf: Node, passes_switch: bool) -> Role:
    """`passes_switch` says whether packets of the class come straight from the switch."""
    if not placement:
        return "no switch"
    if leaf == Drop():
        return "drops"
    if leaf == Unclassified():
        return "unclassified"
    if not any(leaf == own for _, own in placement.leaves):
        return "unclassified" if passes_switch else "no part"
    if isinstance(leaf, Emit):
        return "forwards"
    if leaf in placement.routed and placement.route_exits[placement.routed[leaf]]:
        return "routes"
    return "offloads" if leaf in placement.offloads else "tags"


def share_classified(
    placement: Placement, matches: Matches, port: int, is_ip: bool, path: MatchPath, leaf: Node
) -> Share:
    """How many packets of `path` the switch itself gives the class `leaf`, doubtful ones aside.

    The answer is "some" if a surer one would take too long.
    """
    roots = {start.kind: start.node for start in placement.starts if start.port == port}
    kinds = _by_kind(placement, matches.headers, path.packets, is_ip)

    def may_give(wanted: Node, other: Node) -> bool:
        for kind, packets in kinds.items():
            root = roots.get(kind, Drop())
            if packets.satisfiable() and matches.reaches(root, wanted):
                if not matches.reaches(root, other):
                    return True
                matches.budget = _WORK
                found = next(matches.paths(root, wanted, MatchPath(packets, path.match)), None)
                if found or matches.budget <= 0:
                    return True
        return False

    if not may_give(Unclassified(), leaf):
        return "all"
    return "some" if may_give(leaf, Unclassified()) else "none"


def _by_kind(
    placement: Placement, headers: Headers, packets: HeaderSet, is_ip: bool
) -> dict[str, HeaderSet]:
    """`packets` by the kind of frame that the switch takes them for at its entry."""
    if is_ip:
        return {"ipv4" if "ipv4" in placement.kinds else "odd": packets}
    if "vlan" not in placement.kinds:
        return {"other": packets}
    tagged = headers.union(headers.of(equal(fields.ETH_TYPE, kind)) for kind in _VLAN_TYPES)
    return {"other": packets & ~tagged, "vlan": packets & tagged}
