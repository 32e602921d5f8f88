"""Conditions on a packet's bytes, as any filter language is read into them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

# Where an offset counts from: the Ethernet header, the element's start of data, the IP header,
# or the transport header. A later fragment has no transport bytes.
Base: TypeAlias = Literal["frame", "data", "ip", "transport"]
Operator: TypeAlias = Literal["==", "!=", "<", "<=", ">", ">="]


@dataclass(frozen=True, slots=True)
class Compare:
    """`size` bytes at `offset`, big-endian and masked, against `value`. False if they are absent."""

    base: Base
    offset: int
    size: int
    mask: int
    operator: Operator
    value: int


@dataclass(frozen=True, slots=True)
class InSet:
    """One of an IPv4 packet's addresses lies in an address set, whose members change at run time."""

    name: str
    side: Literal["src", "dst"]


@dataclass(frozen=True, slots=True)
class _Junction:
    """It keeps its hash, since each rule of a long list is looked up in several caches."""

    terms: tuple[Expression, ...]
    _hash: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_hash", hash(self.terms))

    def __hash__(self) -> int:
        return self._hash


class All(_Junction):
    __slots__ = ()


class Any(_Junction):
    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Not:
    term: Expression


Expression: TypeAlias = Compare | InSet | All | Any | Not

TRUE = All(())
FALSE = Any(())


def all_of(terms: list[Expression]) -> Expression:
    return terms[0] if len(terms) == 1 else All(tuple(terms))


def any_of(terms: list[Expression]) -> Expression:
    return terms[0] if len(terms) == 1 else Any(tuple(terms))
