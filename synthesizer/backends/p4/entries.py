"""The P4 pipeline's tables, and the parts of their entries by name, before a P4Info gives them ids."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from chainfold.synthesizer.backends.entries import Key
from chainfold.synthesizer.model.fields import DPORT, SPORT

STAGES = 3
# A table goes by the end of its full name. `LIVE` has no key: its default action names the generation.
LIVE, PORTS, RETURNS, SHARDS, CLASSES = "live", "ports", "returns", "shards", "fates"
RANGE_TABLES = {SPORT: "source_ports.ranges", DPORT: "destination_ports.ranges"}
# The tables of a compiled file, in the pipeline's order, with each one's kind.
TABLES = {
    LIVE: "control",
    RETURNS: "return",
    **dict.fromkeys(RANGE_TABLES.values(), "port-range"),
    "frames": "ingress",
    **{
        f"stage_{n + 1}.{table}": kind
        for n in range(STAGES)
        for table, kind in (("acl", "acl"), ("routes", "route"))
    },
    SHARDS: "shard",
    CLASSES: "class",
}


class FieldMatch(NamedTuple):
    """A field that takes any value is left out of a match."""

    name: str
    kind: Literal["exact", "ternary", "range"]
    value: int  # For a range, its low end.
    other: int = 0  # The mask, or the high end.


class ActionCall(NamedTuple):
    action: str
    parameters: tuple[tuple[str, int], ...]  # In the order of their names.


def key_of(table: str, priority: int, match: Iterable[FieldMatch]) -> Key:
    """The priority is 0 in a table whose fields are all exact."""
    return Key(table, priority, tuple(sorted(match)))


def call(action: str, /, **parameters: int) -> ActionCall:
    return ActionCall(action, tuple(sorted(parameters.items())))


def exact(name: str, value: int) -> FieldMatch:
    return FieldMatch(name, "exact", value)
