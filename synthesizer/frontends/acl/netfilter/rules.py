"""Netfilter's rules and chains, as a reader gives them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.frontends.acl.regions import Choice, Region
from chainfold.synthesizer.model.fields import Field
from chainfold.synthesizer.model.filter_steps import ClampMSS, RateLimit, Recent, Reject

# The packet's mark, which starts at 0. A `Test` may read it like any field, and no `Filter` has it.
MARK = Field("mark", 1 << 31, 32, "derived")


@dataclass(frozen=True)
class Test:
    """Holds for a packet that passes all of `choices`, and lies in none of `unless`."""

    choices: Sequence[Choice]
    unless: tuple[Region, ...] = ()


@dataclass(frozen=True)
class Ask:
    """A test that keeps state. The rule goes on only if its result is `wanted`."""

    step: RateLimit | Recent
    wanted: bool = True
    private: bool = False  # No other rule has its state, so it can go if this rule only logs.


@dataclass(frozen=True)
class SetMark:
    """The mark becomes `mark & keep ^ flip`."""

    keep: int
    flip: int


@dataclass(frozen=True)
class UnknownMark:
    """The mark gets a value that cannot be followed. It is an error only if a later rule reads it."""

    source: str  # Where the value comes from, as in "the connection".


@dataclass(frozen=True)
class NoTrack:
    """Keeps the packet from connection tracking. It does nothing once that has happened."""


@dataclass(frozen=True)
class Changes:
    """A change of header fields that a firewall does not make. No later rule may test them."""

    fields: tuple[Field, ...]


Effect: TypeAlias = SetMark | UnknownMark | NoTrack | Changes
Part: TypeAlias = Test | Ask | ClampMSS | Effect


@dataclass(frozen=True)
class Accept:
    """Ends this base chain. The packet goes on to the next."""

    output: int = 0  # Other numbers are for `expand.first_match`, and mean what its caller likes.


@dataclass(frozen=True)
class Drop:
    pass


@dataclass(frozen=True)
class Return:
    """Goes on after the last jump. In a base chain, the policy decides."""


@dataclass(frozen=True)
class Jump:
    chain: str
    returns: bool = True  # False is a goto: at that chain's end, this one has ended too.


ACCEPT, DROP, RETURN = Accept(), Drop(), Return()
Verdict: TypeAlias = Accept | Drop | Reject | Return | Jump


class Rule(NamedTuple):
    """A packet meets the parts in order, and goes to the next rule at the first test that fails.

    A match that cannot be compiled is left out, which can only widen the rule, and its error is kept
    as the `doubt`. That is raised unless the rule turns out to decide nothing. For a target that
    cannot be compiled, give DROP and a doubt.
    """

    parts: tuple[Part, ...]
    verdict: Verdict | None  # None goes on to the next rule.
    place: Place
    doubt: ChainfoldError | None = None


class BaseChain(NamedTuple):
    """A chain at one of netfilter's hooks, which iptables calls a built-in chain."""

    name: str
    # The rules of this chain or of one that it jumps to, without those for other interfaces. It is
    # called once for each chain that is reached, so the others need not be parsed.
    rules_of: Callable[[str], Sequence[Rule]]
    accepts: bool  # Its policy...
    place: Place  # ...and where that is set.
    before_routing: bool = False  # At prerouting, where a forwarded packet's TTL is one higher.
    before_tracking: bool = False  # As in the raw table, where a packet is INVALID or UNTRACKED.
    translates: bool = False  # A nat chain. Its rules that only accept are no part of a filter.
