"""What a proof reads from the text of a chain's long filters."""

from functools import lru_cache
from itertools import product
from math import prod

from chainfold.synthesizer.model.chain import Branch, Chain, Translator
from chainfold.synthesizer.model.expressions import All, Any, Compare, Expression, Not
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.mappings import MappingHop, written
from chainfold.synthesizer.verify.symbolic.variables import Var

Prefix = tuple[Var, int, int]  # An address, a value and a mask.
Writes = tuple[tuple[Var, tuple[int, int]], ...]

_MOST_ALTERNATIVES = 256
_MOST_PATTERNS = 8
_CACHED = 1 << 17


@lru_cache(_CACHED)
def alternatives(condition: Expression) -> tuple[Expression, ...]:
    """Conditions that together hold where this one does, each with no "or" if that takes few."""
    if isinstance(condition, Any):
        return tuple(each for term in condition.terms for each in alternatives(term))
    if isinstance(condition, All):
        parts = [alternatives(t) if isinstance(t, All | Any) else (t,) for t in condition.terms]
        if 1 < prod(map(len, parts)) <= _MOST_ALTERNATIVES:
            return tuple(map(All, product(*parts)))
    return (condition,)


@lru_cache(_CACHED)
def prefixes(condition: Expression) -> tuple[Prefix, ...]:
    """The addresses and networks that a condition names."""
    if isinstance(condition, All | Any):
        return tuple(prefix for term in condition.terms for prefix in prefixes(term))
    if isinstance(condition, Not):
        return prefixes(condition.term)
    if isinstance(condition, Compare) and condition.base == "ip" and condition.mask:
        for address, start in (v.SRC, 12), (v.DST, 16):
            shift = 8 * (start + 4 - condition.offset - condition.size)
            if condition.offset >= start and shift >= 0:
                return ((address, condition.value << shift, condition.mask << shift),)
    return ()


def named_prefixes(branch: Branch) -> set[Prefix]:
    return {prefix for case in branch.cases for prefix in prefixes(case.condition)}


def writes_before(chain: Chain, name: str) -> list[Writes]:
    """What each of a few patterns writes, of the translators whose packets can get to an element."""
    before: dict[str, list[str]] = {}
    for element in chain.elements.values():
        for onward in chain.inputs_after(element):
            before.setdefault(onward.element, []).append(element.name)
    names = [name]
    for known in names:
        names += [
            earlier for earlier in dict.fromkeys(before.get(known, ())) if earlier not in names
        ]
    found = dict.fromkeys(
        tuple(written([MappingHop(own, does, pattern)]).items())
        for own in names
        if isinstance(does := chain.elements[own].behaviour, Translator)
        for pattern in does.patterns
    )
    return list(filter(None, found))[:_MOST_PATTERNS]
