"""Turns the sets that a chain tests by one address into one longest-prefix table of the switch.

A lookup finds only the longest prefix, so each entry has the bits of all the sets that cover it.
"""

from collections.abc import Collection, Mapping, Sequence

from chainfold.common.prefixes import REMOVE, Prefix, address_of, length_of, prefix_of
from chainfold.controller.rack.filters.searching import around, last_inside


def span_of(prefixes: Collection[Prefix]) -> Prefix:
    """The longest prefix that covers all of them."""
    low, high = address_of(min(prefixes)), address_of(max(prefixes))
    return prefix_of(low, min(32 - (low ^ high).bit_length(), *map(length_of, prefixes)))


def entries_for(sets: Sequence[Collection[Prefix]], span: Prefix = 0) -> dict[Prefix, int]:
    """The table's entries inside `span`. Set n has bit n."""
    last, outer = last_inside(span), 0
    own: dict[Prefix, int] = {}
    for number, members in enumerate(sets):
        if next(around(span, members), None) is not None:
            outer |= 1 << number
        for prefix in [each for each in members if span <= each <= last]:
            own[prefix] = own.get(prefix, 0) | 1 << number
    if len(sets) == 1:
        return own
    enclosing = [(last, outer)]  # Where each prefix around the present one ends, and its bits.
    for prefix in sorted(own):
        while enclosing[-1][0] < prefix:
            enclosing.pop()
        own[prefix] |= enclosing[-1][1]
        enclosing.append((last_inside(prefix), own[prefix]))
    return own


def edits_for(
    sets: Sequence[Collection[Prefix]], held: Mapping[Prefix, int], span: Prefix = 0
) -> dict[Prefix, int]:
    """What makes `held` right inside `span`, in an order that gives each address its old or its new bits.

    Writes go from the longest prefix to the shortest, so none covers a hole that is still to be filled.
    Removals follow from the shortest to the longest, so none uncovers an entry that is also to go.
    """
    wanted, last = entries_for(sets, span), last_inside(span)
    written = [prefix for prefix, bits in wanted.items() if held.get(prefix) != bits]
    removed = [prefix for prefix in held if span <= prefix <= last and prefix not in wanted]
    edits = {prefix: wanted[prefix] for prefix in sorted(written, key=length_of, reverse=True)}
    return edits | dict.fromkeys(sorted(removed, key=length_of), REMOVE)
