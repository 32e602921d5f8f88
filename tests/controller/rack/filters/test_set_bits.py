"""The switch's table for several sets, against a search of each set by itself."""

import random

from chainfold.common.prefixes import REMOVE, covering, prefix_of
from chainfold.controller.rack.filters.set_bits import edits_for, span_of

FIRST = 0xC0000200
ADDRESSES = range(FIRST - 1, FIRST + 33)


def some_prefixes(draw, most):
    lengths = 0, 27, 28, 29, 29, 30, 30, 31, 32, 32
    return {
        prefix_of(FIRST + draw.randrange(32), draw.choice(lengths))
        for _ in range(draw.randint(1, most))
    }


def bits_by_set(sets):
    return [
        sum(bool(list(covering(address, members))) << n for n, members in enumerate(sets))
        for address in ADDRESSES
    ]


def bits_by_table(table):
    return [table.get(next(covering(address, table), None), 0) for address in ADDRESSES]


def test_each_address_has_its_old_bits_or_its_new_ones_after_every_write():
    draw = random.Random(1)
    for _ in range(40):
        sets, table = [set() for _ in range(draw.randint(1, 4))], {}
        for _ in range(8):
            old, changed = bits_by_set(sets), some_prefixes(draw, 4)
            draw.choice(sets).symmetric_difference_update(changed)
            new = bits_by_set(sets)
            for prefix, bits in edits_for(sets, table, span_of(changed)).items():
                table[prefix] = bits
                if bits == REMOVE:
                    del table[prefix]
                now = bits_by_table(table)
                assert all(bits in pair for bits, *pair in zip(now, old, new, strict=True))
            assert bits_by_table(table) == new
            assert table.keys() == set().union(*sets) and not edits_for(sets, table)
