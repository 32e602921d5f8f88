"""The link step: binds a pipeline's symbolic ports, slots and shards to those of a rack.

A switch holds three sets of entries. Each chain has its linked pipeline, in one of two banks. Its
ingress entries lead frames to that bank, so rewriting them changes the chain at one instant. The return
entries, which all chains share, take frames back from the rewriters.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.backends import tags
from chainfold.synthesizer.backends.entries import (
    Changes,
    Entries,
    Entry,
    Instructions,
    Key,
    Pipeline,
    RouteOffload,
    shard_symbol,
)
from chainfold.synthesizer.backends.rack import Allocation, PortBinding, Wiring
from chainfold.synthesizer.backends.runtime import (
    Adjacency,
    AgentPath,
    Owner,
    PortBundle,
    PrefixTable,
)
from chainfold.synthesizer.model.runtime import FlowMatch

_CACHED = 160  # Linked pipelines: two for each chain, and some to spare.
_SPARE_ENTRIES = 20_000


class Layout(ABC):
    """How a rack's chains are laid out in the tables of one kind of switch."""

    most_chains = 64
    entry_table: Any
    stored_entries: Any  # The type as which a stored build's entries are read.

    def __init__(self) -> None:
        self._seen: set[Pipeline] = set()
        self.rules = lru_cache(_CACHED)(self._rules)
        self.shard_entries = lru_cache(_CACHED)(self._shard_entries)
        self.ingress_entries = lru_cache(_CACHED)(self.ingress_entries)  # type: ignore[method-assign]
        self.notes = lru_cache(_CACHED)(self._notes)

    @abstractmethod
    def _bind(self, entry: Entry, kind: str, allocation: Allocation) -> list[Entry]:
        """An entry from a table of this kind, with all but the output to a shard bound."""

    @abstractmethod
    def _output(self, instructions: Instructions) -> int | None:
        """The port that an entry of a shard table chooses."""

    @abstractmethod
    def _with_output(self, instructions: Instructions, port: int) -> Instructions: ...

    def _to_link(self, instructions: Instructions, link: int, wiring: Wiring) -> Instructions:
        """`_with_output`, for a switch that must be told if the link is a bundle."""
        return self._with_output(instructions, link)

    @abstractmethod
    def _with_gateway(self, instructions: Instructions, mac: int) -> Instructions:
        """Those of an offload entry, with this destination MAC address."""

    @abstractmethod
    def ingress_entries(self, allocation: Allocation) -> Entries: ...

    @abstractmethod
    def returns(self, wiring: Wiring, bindings: Iterable[PortBinding]) -> Changes:
        """The entries for frames from rewriters. None marks one that must be absent, as for a fence."""

    @abstractmethod
    def redirected(self, held: Entries, wiring: Wiring) -> Entries:
        """Those of a switch's entries that pick a rewriter, each leading to its shard's owner.

        This needs no pipeline. An entry whose shard has no owner stays as it is.
        """

    @abstractmethod
    def bank_and_slot(self, key: Key) -> tuple[int, int] | None:
        """For an entry of a chain's pipeline: its bank, and one of that chain's slots."""

    def lets_in(self, key: Key, instructions: Instructions) -> bool:
        """Whether new frames start at an entry. An old version's others stay until its frames have left."""
        return bool(key.table == self.entry_table)

    def owner(self, key: Key) -> Owner:
        """Each method below gives the entries of one owner. All others are the chains'."""
        return "chains"

    def rank(self, key: Key) -> int:
        """An entry may lead only to those of a lower rank, which are written first and deleted last."""
        return 0

    def uses(self, instructions: Instructions) -> Iterable[Key]:
        """The groups and meters that must stay for as long as an entry does."""
        return ()

    def is_shared(self, key: Key) -> bool:
        """Whether `uses` can name it."""
        return False

    def flowspec_entries(self, allocation: Allocation, match: FlowMatch) -> Entries:
        """They drop what `match` describes, as it enters the chain or leaves. Raises an error that
        names any part of `match` that the switch cannot see."""
        raise _lacks("FlowSpec")

    def next_hop_entries(
        self, table: PrefixTable, group: int, buckets: Sequence[Adjacency]
    ) -> Entries:
        """For one group of a table of routes. A flow's hash picks a bucket, and no bucket is a drop.
        While a group has no entries, its packets go to a rewriter."""
        raise _lacks("live routes")

    def port_entries(
        self,
        bundles: Sequence[PortBundle],
        agent: AgentPath | None,
        bindings: Iterable[PortBinding],
    ) -> Entries:
        """What the ports need whichever bank is live: groups, meters, and the ways to and from the agent."""
        if bundles or agent:
            raise _lacks("bundles or an agent")
        return {}

    def station_entries(self, binding: PortBinding, mac: int, vlan: int) -> Entries:
        """For a MAC address that was seen on one VLAN of a port's range. Their owner is "ports"."""
        raise _lacks("a range of VLANs")

    def bank_tables(self, keys: Iterable[Key]) -> set[Any]:
        """The tables in which these entries of a chain's lie, but for those that only lead to its bank."""
        return {key.table for key in keys}

    def shared_tables(self) -> dict[Any, str]:
        """The names of tables that lie outside the banks, where their ids are not names."""
        return {}

    def table_at(self, table: Any, allocation: Allocation) -> Any:
        """The switch's id for one of a pipeline's tables."""
        return table

    def linked(self, pipeline: Pipeline, allocation: Allocation) -> Iterator[Entry]:
        """The pipeline's entries but for the shard tables', which alone depend on the wiring."""
        kinds = {table.id: table.kind for table in pipeline.tables}
        for entry in pipeline.entries:
            if (kind := kinds[entry.key.table]) != "shard":
                yield from self._bind(entry, kind, allocation)

    def _shard_entries(self, pipeline: Pipeline, allocation: Allocation, wiring: Wiring) -> Entries:
        """The entries that pick a rewriter. A shard with no owner has none."""
        tables = {table.id for table in pipeline.tables if table.kind == "shard"}
        first, found = shard_symbol(len(pipeline.ports), 0), {}
        for entry in pipeline.entries:
            if entry.key.table not in tables:
                continue
            for key, instructions, _ in self._bind(entry, "shard", allocation):
                if (symbol := self._output(instructions)) is None:
                    found[key] = instructions
                elif (link := wiring.owners[symbol - first]) is not None:
                    found[key] = self._to_link(instructions, link, wiring)
        return found

    def _rules(
        self, pipeline: Pipeline, allocation: Allocation, gateways: tuple[tuple[int, int], ...] = ()
    ) -> Entries:
        """What `linked` gives, with the offloads of `gateways`, which are classes and MAC addresses."""
        if not gateways:
            return {key: instructions for key, instructions, _ in self.linked(pipeline, allocation)}
        found, macs = dict(self.rules(pipeline, allocation)), dict(gateways)
        for number, entries in pipeline.offloads:
            if number in macs:
                for key, instructions, _ in entries:
                    entry = Entry(key, self._with_gateway(instructions, macs[number]))
                    found.update(bound[:2] for bound in self._bind(entry, "class", allocation))
        return found

    def route_offload_entries(
        self, offload: RouteOffload, allocation: Allocation, table: PrefixTable
    ) -> Entries:
        """Those of `offload`, linked, and leading to `table`. They go with the chain's `rules`."""
        raise _lacks("live routes")

    def _notes(
        self, pipeline: Pipeline, allocation: Allocation, kind: type
    ) -> list[tuple[Key, Any]]:
        linked = self.linked(pipeline, allocation)
        return [(key, note) for key, _, note in linked if isinstance(note, kind)]

    def whole(self, pipeline: Pipeline, allocation: Allocation, wiring: Wiring) -> list[Entry]:
        """All that a switch holds when it runs just this chain. The ingress entries come last."""
        returns = self.returns(wiring, allocation.bindings)
        return [
            *(Entry(key, instructions) for key, instructions in returns.items() if instructions),
            *self.linked(pipeline, allocation),
            *(Entry(*pair) for pair in self.shard_entries(pipeline, allocation, wiring).items()),
            *(Entry(*pair) for pair in self.ingress_entries(allocation).items()),
        ]

    def keep_only(self, pipelines: Iterable[Pipeline]) -> None:
        """Empty the caches, once what they hold for other pipelines outweighs these."""
        kept = set(pipelines)
        self._seen |= kept
        seen, needed = (sum(len(p.entries) for p in each) for each in (self._seen, kept))
        if seen > _SPARE_ENTRIES + 3 * needed:
            self._seen = kept
            for cache in self.rules, self.shard_entries, self.notes:
                cache.cache_clear()


def _lacks(feature: str) -> ChainfoldError:
    return ChainfoldError(
        None, f"this kind of switch cannot have {feature}", "use the target ovs or p4"
    )


def binding_of(symbol: int, allocation: Allocation) -> PortBinding:
    return allocation.bindings[symbol - 1]


def bound_label(label: int, allocation: Allocation) -> int:
    port, number = divmod(label, 1 << tags.CLASS_BITS)
    return tags.label(allocation.generation, allocation.bindings[port].slot, number)


def bound_unclassified(vid: int, allocation: Allocation) -> int:
    port = vid % (1 << tags.PORT_BITS)
    return tags.unclassified(allocation.generation, allocation.bindings[port].slot)
