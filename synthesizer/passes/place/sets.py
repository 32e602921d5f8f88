"""Chooses the address sets that a switch tests. It has only a few bits for each address."""

from collections.abc import Callable, Collection, Iterable, Sequence

from chainfold.synthesizer.ir.plan import Decision, Drop, Node, bottom_up
from chainfold.synthesizer.model.fields import DST, SRC, Field
from chainfold.synthesizer.model.match import Match

_Visible = Callable[[str, Match], Match]  # As in `Capabilities`.


def _members(decisions: Iterable[Decision]) -> list[Field]:
    read = (c.field for decision in decisions for rule in decision.rules for c in rule.match)
    return list(dict.fromkeys(field for field in read if field.address))


def _decisions(roots: Sequence[Node]) -> list[Decision]:
    return [node for node in reversed(bottom_up(roots)) if isinstance(node, Decision)]


def _entangled(decisions: Sequence[Decision]) -> set[str]:
    """The sets whose answers for a packet's two addresses must come from the same moment.

    A switch's tables for the two addresses do not change at one instant. That does no harm where each
    rule on the set only drops members by one address. Otherwise an edit could give a packet a fate
    that neither the old contents nor the new give it, so a rewriter tests the destination.
    """
    names = [m.set_name for m in _members(decisions)]
    found = set()
    for rule in (rule for decision in decisions for rule in decision.rules):
        tests = [c for c in rule.match if c.field.address and names.count(c.field.set_name) == 2]
        if len(tests) > 1 or (tests and not (tests[0].value and rule.target == Drop())):
            found |= {test.field.set_name for test in tests}
    return found


def choose_sets(roots: Sequence[Node], bits: int) -> list[Field]:
    """The first `bits` sets that packets meet, by each address. A test of any other sends the packets
    that get to it to a rewriter, and fewer get to a later one."""
    entangled = {name for root in roots for name in _entangled(_decisions([root]))}
    members = _members(_decisions(roots))
    members = [m for m in members if m.address is SRC or m.set_name not in entangled]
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
