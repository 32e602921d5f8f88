"""z3 conditions that fold Python's own constants, and are built once."""

from collections import defaultdict

import z3

_built = {}


def within(term, mask, low, high):
    """Whether the masked `term`, a bit vector or an integer, lies in the range."""
    if isinstance(term, int):
        return low <= term & mask <= high
    key = term.get_id(), mask, low, high
    if key not in _built:
        full = (1 << term.size()) - 1
        masked, high = term if mask & full == full else term & (mask & full), min(high, full)
        if low > high or not mask & full:
            found = low == 0
        elif low == high:
            found = masked == low
        else:
            found = (low, high) == (0, full) or z3.And(z3.UGE(masked, low), z3.ULE(masked, high))
        _built[key] = term, found  # Holding the term keeps its id from being reused.
    return _built[key][1]


def between(term, low, high=1 << 64):
    return within(term, -1, low, high)


def equals(term, value):
    return within(term, -1, value, value)


def _join(make, neutral, conditions):
    kept = []
    for condition in conditions:
        if condition is (not neutral):
            return condition
        if condition is not neutral:
            kept.append(condition)
    if len(kept) < 2:
        return kept[0] if kept else neutral
    operands = (z3.Ast * len(kept))(*(condition.ast for condition in kept))
    return z3.BoolRef(make(z3.main_ctx().ref(), len(kept), operands))


def all_of(conditions):
    return _join(z3.Z3_mk_and, True, conditions)


def any_of(conditions):
    return _join(z3.Z3_mk_or, False, conditions)


def both(*conditions):
    return all_of(conditions)


def no(condition):
    if isinstance(condition, bool):
        return not condition
    return z3.BoolRef(z3.Z3_mk_not(z3.main_ctx().ref(), condition.ast))


def zero_unless(condition, term):
    return z3.If(condition, term, z3.BitVecVal(0, term.size()))


def bit(condition):
    return zero_unless(condition, z3.BitVecVal(1, 1))


def gathered(pairs):
    """From (result, condition) pairs, the condition for each result."""
    found = defaultdict(list)
    for result, condition in pairs:
        if condition is not False:
            found[result].append(condition)
    return {result: any_of(conditions) for result, conditions in found.items()}


def then(cases, step):
    """Follows each of `cases` with the cases that `step` makes of it."""
    return gathered(
        (result, both(condition, further))
        for case, condition in cases.items()
        for result, further in step(case).items()
    )


def winners(entries, otherwise):
    """From (priority, condition, result), when each result may win. Ties may go either way."""
    levels = defaultdict(list)
    for priority, condition, result in entries:
        levels[priority].append((result, condition))
    pairs, open_still = [], True
    for priority in sorted(levels, reverse=True):
        level = gathered(levels[priority])
        pairs += [(result, both(open_still, condition)) for result, condition in level.items()]
        open_still = both(open_still, no(any_of(level.values())))
    return gathered([*pairs, (otherwise, open_still)])
