"""A base chain with its user chains written out: a row of slots, in which every way leads forward."""

from dataclasses import dataclass
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.frontends.acl.netfilter.rules import Effect
from chainfold.synthesizer.frontends.acl.regions import Region, intersect
from chainfold.synthesizer.model.filter_steps import ClampMSS, RateLimit, Recent, Reject

MAX_WORK = 600_000  # Pairs of rules compared.


@dataclass(eq=False)
class Skip:
    """A RETURN: goes on at the slot numbered `end`."""

    end: int | None = None  # None until its chain has been written out.


@dataclass(eq=False)
class Detour:
    """A step. Only packets that get the `wanted` result meet the slots from `body` up to `end`."""

    step: RateLimit | Recent | ClampMSS
    wanted: bool
    packets: Region  # At least those that take it.
    place: Place
    body: int
    end: int


class Slot(NamedTuple):
    region: Region
    does: int | Reject | Skip | Detour | Effect | None  # A number accepts, and None drops.
    place: Place
    doubt: ChainfoldError | None = None  # Set if `region` may be wider than the rule.
    after_step: bool = False  # It is in the body of a `Detour`.


class Work:
    """Counts the work of one expansion, so that a file that expands too far is refused quickly."""

    def __init__(self) -> None:
        self._spent = 0

    def spend(self, work: int, place: Place) -> None:
        self._spent += work
        if self._spent > MAX_WORK:
            cause = f"writing out the user chains takes over {MAX_WORK:,} steps"
            remedy = "jump to large chains from fewer rules, or use fewer RETURNs, limits and marks"
            raise ChainfoldError(place, cause, remedy)

    def intersect(self, one: Region, other: Region, place: Place) -> Region | None:
        self.spend(1 + 3 * sum(1 + len(r.unless) for r in one.unless + other.unless), place)
        return intersect(one, other)
