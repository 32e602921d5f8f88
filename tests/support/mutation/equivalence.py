"""Asks z3 for a frame to which two racks give different fates, or for which they make different flows.

Both start from the same flow tables, which hold only flows that some frame makes in the original.
If no frame tells them apart then their tables stay alike, so no sequence of frames does either.
Time and full tables are not modelled.
"""

from functools import cache

import z3

from support.mutation.frames import DROPPED, FIELDS, UNMODELLED, VARIABLES
from support.mutation.terms import all_of, any_of, both, no

_EFFORT = 200_000_000  # z3's own count of steps, so that a busy machine gives the same answer.


@cache
def _unlike(one, other, fates_only):
    if (one.port, other.port) == (DROPPED, DROPPED):
        names = [] if fates_only else ["created"]
    elif one._replace(frame=None) == other._replace(frame=None):
        names = FIELDS
    else:
        return True
    pairs = ((getattr(one.frame, name), getattr(other.frame, name)) for name in names)
    return any_of(a != b for a, b in pairs if not a.eq(b))


def _was_opened(flow, original, name):
    """Some other frame makes `flow`."""
    key = z3.BitVec("key", flow.forward.tuple.size())
    makers = any_of(
        both(condition, made.forward.tuple == key)
        for made, condition in original.made.items()
        if made.mapping == flow.mapping and flow.space in (None, made.space)
    )
    if makers is False:
        return False
    fresh = [(term, z3.BitVec(f"{name}_{n}", term.size())) for n, term in VARIABLES.items()]
    return z3.substitute(both(original.frames, makers), (key, flow.forward.tuple), *fresh)


def satisfiable(*conditions):
    solver = z3.SimpleSolver()
    solver.set(rlimit=_EFFORT)
    solver.add(all_of(conditions))
    answer = solver.check()
    assert answer != z3.unknown, "z3 gave up"
    return solver.model() if answer == z3.sat else None


def difference(original, mutant, fates_only=False, among=True):
    """A model of a frame that tells them apart, or None if there is none. With `fates_only`, a frame
    that both drop may open a flow in one alone."""
    racks = original, mutant
    unmodelled = [c for rack in racks for end, c in rack.fates.items() if end.port == UNMODELLED]
    unlike = [
        both(
            condition,
            any_of(both(c, _unlike(one, other, fates_only)) for other, c in mutant.fates.items()),
        )
        for one, condition in original.fates.items()
    ]
    opened = [
        any_of([no(found), _was_opened(flow, original, f"opener{n}")])
        for n, (flow, found) in enumerate((original.found | mutant.found).items())
    ]
    return satisfiable(original.frames, among, *opened, any_of([*unlike, *unmodelled]))


def described(model, original, mutant):
    def value(term):
        return model.eval(term, model_completion=True).as_long()

    def ports(rack):
        return [
            end.port
            for end, c in rack.fates.items()
            if c is True or z3.is_true(model.eval(c, True))
        ]

    fields = " ".join(f"{name}={value(term):#x}" for name, term in VARIABLES.items() if value(term))
    return f"{fields} goes to {ports(original)} in the original and {ports(mutant)} in the mutant"
