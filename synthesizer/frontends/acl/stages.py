"""The form in which every reader gives a filter: stages, of which a packet starts at the first.

Most filters are one list of rules. One that limits rates, remembers addresses or changes packets has
a step for each such thing, between lists. A stage leads only to later stages.

Rules match a connection's state like any field. No packet carries it, so a firewall gives each state
a copy of the stages, in which those conditions are settled.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from chainfold.common.errors import Place
from chainfold.synthesizer.frontends.acl.regions import FilterRule, Outcome, fields_of
from chainfold.synthesizer.frontends.acl.translations import Translations
from chainfold.synthesizer.model.conntrack import State
from chainfold.synthesizer.model.fields import Field
from chainfold.synthesizer.model.filter_steps import ClampMSS, RateLimit, Recent
from chainfold.synthesizer.model.match import Condition, masked

STATE = Field("state", 27, len(State), "derived")  # Just one bit is set: `1 << state`.
# Each is 1 if that end of the packet's connection is translated, as `--ctstate DNAT` and `SNAT` test.
DNAT, SNAT = Field("dnat", 28, 1, "derived"), Field("snat", 29, 1, "derived")
MAX_STAGES = 2_000


def in_states(states: Iterable[State]) -> Condition:
    """The test that a packet has one of `states`."""
    return masked(STATE, 0, STATE.full ^ sum(1 << state for state in set(states)))


@dataclass(frozen=True)
class Reflect:
    """Cisco's `reflect`: lets the packet's replies match `Evaluate`, and goes on to `yes`."""

    name: str
    timeout: int = 300


@dataclass(frozen=True)
class Evaluate:
    """Cisco's `evaluate`: holds for a reply to a packet that was reflected into the list."""

    name: str


class Step(NamedTuple):
    does: RateLimit | Recent | ClampMSS | Reflect | Evaluate
    yes: Outcome  # Where the packet goes if the step's test holds, or if it tests nothing.
    no: Outcome
    place: Place


# In a list, the first rule that matches decides. A packet that matches none is dropped.
Stage: TypeAlias = Sequence[FilterRule] | Step


@dataclass(frozen=True)
class Filter:
    stages: tuple[Stage, ...]  # The first is a list.
    # A list that is met before connection tracking. The packets that it permits are UNTRACKED.
    untracked: Sequence[FilterRule] = ()
    warnings: tuple[tuple[Place, str], ...] = ()
    # Lines about later fragments. They would match nothing if the firewall tracked connections.
    fragment_lines: tuple[Place, ...] = ()
    # Where each of its places really is. Rules that share a line of YAML are read under a number each.
    source_of: Callable[[Place], Place] = lambda place: place
    translations: Translations = Translations()  # noqa: RUF009 (it is frozen)
    # Set if some rules see a packet before it is translated. Given the fields that then change, it
    # returns the drops that depend on those, and the filter without them. It may raise instead.
    on_arrival: Callable[[set[Field]], tuple[list[FilterRule], "Filter"]] | None = None

    def rules(self) -> Iterator[FilterRule]:
        return (rule for stage in self.stages if not isinstance(stage, Step) for rule in stage)

    def steps(self) -> Iterator[Step]:
        return (stage for stage in self.stages if isinstance(stage, Step))

    @property
    def reads_state(self) -> bool:
        return any(fields_of(rule.region) & {STATE, DNAT, SNAT} for rule in self.rules())
