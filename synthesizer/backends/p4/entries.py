"""The P4 pipeline's tables, and the parts of their entries by name, before a P4Info gives them ids."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from chainfold.synthesizer.backends.entries import Key
from chainfold.synthesizer.backends.runtime import Owner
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
EXITS = "exits"
SESSIONS = "(clone sessions)"  # They are in no table, but are kept like a table's entries.
# What a rack holds outside its banks, with each table's owner. The tables of prefixes are not here.
RUNTIME_TABLES: dict[str, Owner] = {
    "flowspec": "flowspec",
    "next_hops": "next_hops",
    "links": "ports",
    "bundles": "ports",
    "agent_path": "ports",
    "agent_meters": "ports",
    "known_senders": "ports",
    "new_senders": "ports",
    "known_receivers": "ports",
    "other_receivers": "ports",
    SESSIONS: "ports",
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


class Buckets(NamedTuple):
    """What an entry does if a hash of the flow picks one of several actions."""

    calls: tuple[ActionCall, ...]


class Metered(NamedTuple):
    """What an entry does if it has a meter of its own."""

    call: ActionCall
    packets_per_s: int
    burst: int


class Copy(NamedTuple):
    """What a clone session does. The pipeline tags the copy with `instance` as its VLAN id."""

    port: int
    instance: int


def key_of(table: str, priority: int, match: Iterable[FieldMatch]) -> Key:
    """The priority is 0 in a table whose fields are all exact."""
    return Key(table, priority, tuple(sorted(match)))


def call(action: str, /, **parameters: int) -> ActionCall:
    return ActionCall(action, tuple(sorted(parameters.items())))


def exact(name: str, value: int) -> FieldMatch:
    return FieldMatch(name, "exact", value)


def ternary(name: str, value: int, mask: int) -> tuple[FieldMatch, ...]:
    return (FieldMatch(name, "ternary", value & mask, mask),) if mask else ()


def within(name: str, low: int, high: int, most: int) -> tuple[FieldMatch, ...]:
    """`most` is the field's largest value."""
    return () if (low, high) == (0, most) else (FieldMatch(name, "range", low, high),)


def exact_key(table: str, /, **values: int) -> Key:
    return key_of(table, 0, (exact(name, value) for name, value in values.items()))
