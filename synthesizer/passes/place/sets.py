"""Chooses the address sets that a switch tests. It has only a few bits for each address."""

from collections.abc import Callable, Collection, Iterable, Sequence

from chainfold.synthesizer.ir.plan import Decision, Node, bottom_up
from chainfold.synthesizer.model.fields import DST, SRC, Field
from chainfold.synthesizer.model.match import Match

_Visible = Callable[[str, Match], Match]  # As in `Capabilities`.


def _members(decisions: Iterable[Decision]) -> list[Field]:
    read = (c.field for decision in decisions for rule in decision.rules for c in rule.match)
    return list(dict.fromkeys(field for field in read if field.address))


def choose_sets(roots: Sequence[Node], bits: int) -> list[Field]:
    """The first `bits` sets that packets meet, by each address. A test of any other sends the packets
    that get to it to a rewriter, and fewer get to a later one."""
    nodes = reversed(bottom_up(roots))
    members = _members(node for node in nodes if isinstance(node, Decision))
    return [m for side in (SRC, DST) for m in [m for m in members if m.address is side][:bits]]


def seeing(members: Collection[Field], visible: _Visible) -> _Visible:
    """`visible` for a switch that also looks these sets up."""

    def with_sets(kind: str, match: Match) -> Match:
        others = visible(kind, tuple(c for c in match if not c.field.address))
        return others + tuple(c for c in match if kind == "ipv4" and c.field in members)

    return with_sets


def set_names(decisions: Iterable[Decision]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The sets that are tested by source, and by destination. They are sorted, so that the switch's
    tables of them outlast a change in the order of rules."""
    members = _members(decisions)
    source, destination = (
        tuple(sorted(m.set_name for m in members if m.address is side)) for side in (SRC, DST)
    )
    return source, destination
