"""Specialises a plan's decisions to one kind of frame.

Most conditions exist for exceptional frames: fragments, truncated headers, oversize packets. For a kind of
frame that excludes those, they are decided here, and the rest merges into fewer stages.
"""

from collections.abc import Sequence
from typing import NamedTuple

from chainfold.common.memo import remembered
from chainfold.synthesizer.ir.graph import Graph, Test
from chainfold.synthesizer.ir.headersets import Headers, HeaderSet
from chainfold.synthesizer.ir.plan import Apply, Emit, Invoke, Node, Plan, Split, reachable
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.chain import Chain, Gateway
from chainfold.synthesizer.model.fields import DEPTH, FIRST, LENGTH, PROTO, TCP, Field
from chainfold.synthesizer.model.links import asserts_length, enforces_mtu
from chainfold.synthesizer.model.match import Condition, Match, Rule, between, equal, masked
from chainfold.synthesizer.passes.prune.decisions import Decisions

WHOLE_TCP, WHOLE_OTHER = FIRST + 20, FIRST + 8  # The depth of an untruncated transport header.


class FrameKind(NamedTuple):
    """The frames that meet all of `always`, and one of `either` if there are any."""

    always: Match = ()
    either: tuple[Match, ...] = ()

    def headers(self, headers: Headers) -> HeaderSet:
        return headers.of(*self.always) & headers.union(headers.of(*m) for m in self.either or [()])


ANY_FRAME = FrameKind()
IS_IPV4 = equal(fields.ETH_TYPE, fields.IPV4)
WHOLE_HEADERS: tuple[Match, ...] = (
    (between(DEPTH, WHOLE_TCP),),
    (between(DEPTH, WHOLE_OTHER), between(PROTO, 0, TCP - 1)),
    (between(DEPTH, WHOLE_OTHER), between(PROTO, TCP + 1)),
)


def longest_frame(plan: Plan) -> int:
    """The longest frame that no fragmenter cuts."""
    return LENGTH.full if plan.mtu is None else plan.mtu + fields.ETHERNET_BYTES


def ordinary(plan: Plan) -> Match:
    """IPv4 with no options, short enough for every link, and valid if anything checks."""
    length = between(LENGTH, 34, longest_frame(plan))
    match = IS_IPV4, equal(fields.VERSION, 4), equal(fields.IHL, 5), length
    return (*match, equal(fields.IP_VALID, 1)) if plan.reads_ip_valid else match


def filtered_by(chain: Chain, graph: Graph, plan: Plan) -> frozenset[Field]:
    """IHL if a filter tells packets apart by it, and LENGTH if by a length above the smallest MTU."""
    forwarding = {
        element.place
        for element in chain.elements.values()
        if isinstance(element.behaviour, Gateway) or enforces_mtu(element)
    }
    longest = longest_frame(plan)
    rules = (rule for node in graph.nodes if isinstance(node, Test) for rule in node.rules)
    read = (c for rule in rules if rule.place not in forwarding for c in rule.match)
    found = {LENGTH} if asserts_length(chain) else set()
    for c in read:
        if c.field is fields.IHL or c.field is fields.VERSION:
            found.add(fields.IHL)
        elif c.field is LENGTH and max(c.low, c.value) > longest:
            found.add(LENGTH)
    return frozenset(found)


def assumed_conditions(plan: Plan) -> Match:
    """What a switch that cannot check them may assume of `ordinary`: all that no filter asks about."""
    asked = set(plan.filtered_by)
    if fields.IHL in asked:
        asked.add(fields.VERSION)  # They share a byte.
    return *(c for c in ordinary(plan) if c.field not in asked), between(LENGTH, 34)


def fast_path_frames(plan: Plan) -> FrameKind:
    """The plain frames, which the rewriter's parser admits to its fast path."""
    unicast = masked(fields.ETH_DST, 0, fields.GROUP_BIT)
    return FrameKind((*ordinary(plan), unicast, equal(fields.FRAGMENT, 0)), WHOLE_HEADERS)


def reads_options(plan: Plan) -> bool:
    """Whether anything fills in IP options, so that a packet which has some is treated apart."""
    found = reachable(plan.segments, plan.entries.values())
    return any(isinstance(n, Emit | Apply | Split | Invoke) and n.edit.gateways for n in found)


def fragment_test(condition: Condition, protocol: int | None) -> tuple[str, int] | None:
    """What `condition` says of a packet with whole headers, if that is just whether it is a
    "fragment", or a "later" one."""
    low, high = condition.interval() or (-1, -1)
    whole = WHOLE_TCP if protocol == TCP else WHOLE_OTHER
    if condition.field is DEPTH and fields.LATER_FRAGMENT < low <= whole and high == DEPTH.full:
        return "later", 0
    if condition.field is DEPTH and 0 <= low <= fields.LATER_FRAGMENT <= high < whole:
        return "later", 1
    if condition.field is fields.FRAGMENT and (low, high) in ((0, 0), (1, fields.FRAGMENT.full)):
        return "fragment", low
    return None


def specialise(
    decisions: Decisions, roots: Sequence[Node], kind: FrameKind, growth: int = 1, free: int = 0
) -> list[Node]:
    """Nodes that bring each frame of this `kind` to the same leaf as `roots` do.

    It assumes that they get no other frames. `growth` and `free` are as for `Decisions.merge`.
    """
    headers = decisions.headers
    frames = kind.headers(headers)
    involved = {c.field for match in (kind.always, *kind.either) for c in match}
    known: dict[Match, set[Condition] | None] = {}

    def implied(conditions: Match) -> set[Condition] | None:
        """Those of `conditions` that `kind` implies, or None if no such frame meets them."""
        if not (frames & headers.of(*conditions)).satisfiable():
            return None
        kept = list(conditions)
        for condition in conditions:
            others = frames & headers.of(*(c for c in kept if c is not condition))
            if not (others & ~headers.of(condition)).satisfiable():
                kept.remove(condition)
        return set(conditions) - set(kept)

    def shorten(match: Match) -> Match | None:
        conditions = tuple([c for c in match if c.field in involved])
        if conditions not in known:
            known[conditions] = implied(conditions)
        if (gone := known[conditions]) is None:
            return None
        return tuple(c for c in match if c not in gone) if gone else match

    shortened = remembered((specialise, kind), shorten)

    def restrict(rule: Rule[Node]) -> Rule[Node] | None:
        match, target, place = rule
        if (left := shortened(match)) is None:
            return None
        return rule if len(left) == len(match) else Rule(left, target, place)

    return decisions.merge(decisions.rebuild(roots, restrict), growth, free)
