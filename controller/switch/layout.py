"""What every protocol's layout gives."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from chainfold.controller.build.build import Build
from chainfold.controller.switch.allocation import Allocation, PortBinding, Wiring
from chainfold.controller.switch.entries import Changes, Does, Key, Rows
from chainfold.synthesizer.backends import tags

_KEPT = 160  # Placed builds: two for each chain, and some to spare.
_SPARE_ROWS = 20_000


class Layout(ABC):
    """A placed build has rules, rows that name rewriters, and gates that lead its ports to it."""

    most_chains = 64
    gate_table: Any

    def __init__(self) -> None:
        self._seen: set[Build] = set()
        self.rules = lru_cache(_KEPT)(self._rules)
        self.choices = lru_cache(_KEPT)(self._choices)
        self.notes = lru_cache(_KEPT)(self._notes)

    @abstractmethod
    def place(
        self,
        key: Key,
        does: Does,
        kind: str,
        build: Build,
        allocation: Allocation,
        wiring: Wiring | None,
    ) -> Iterator[tuple[Key, Does]]:
        """One of a build's rows, from a table of this kind. Only a shard's needs the wiring."""

    @abstractmethod
    def gates(self, build: Build, allocation: Allocation) -> Rows: ...

    @abstractmethod
    def returns(self, wiring: Wiring, sockets: Iterable[PortBinding]) -> Changes:
        """The rows for frames from rewriters. None marks one that a fence takes away."""

    @abstractmethod
    def redirected(self, held: Rows, wiring: Wiring) -> Rows:
        """Those of a switch's rows that pick a rewriter, each leading to its shard's owner.

        It needs no build. A row whose shard has no owner stays as it is.
        """

    @abstractmethod
    def holder(self, key: Key) -> tuple[int, int] | None:
        """The bank of a row, and a slot of the chain that it belongs to."""

    @abstractmethod
    def towards(self, does: Does, mac: int) -> Does:
        """A shortcut, to this gateway."""

    def table_at(self, table: Any, allocation: Allocation) -> Any:
        """The switch's name for one of a build's tables."""
        return table

    def _notes(self, build: Build, allocation: Allocation, kind: type) -> list[tuple[Key, Any]]:
        return [
            (key, note)
            for key, _, note in self.labelled(build, allocation)
            if isinstance(note, kind)
        ]

    def keep_only(self, builds: set[Build]) -> None:
        """Frees what was worked out for others, once they outweigh these."""
        self._seen |= builds
        if sum(len(b.rows) for b in self._seen) > _SPARE_ROWS + 3 * sum(
            len(b.rows) for b in builds
        ):
            self._seen = set(builds)
            for cache in self.rules, self.choices, self.notes:
                cache.cache_clear()

    def labelled(self, build: Build, allocation: Allocation) -> Iterator[tuple[Key, Does, Any]]:
        """Its rules, each with the build's note on it."""
        kinds = {table: kind for table, _, kind in build.tables}
        for key, does, note in build.rows:
            if (kind := kinds[key[0]]) != "shard":
                for row in self.place(key, does, kind, build, allocation, None):
                    yield *row, note

    def _rules(
        self, build: Build, allocation: Allocation, gateways: tuple[tuple[int, int], ...] = ()
    ) -> Rows:
        """`gateways` are MAC addresses, by the classes of the build's shortcuts."""
        if not gateways:
            return {key: does for key, does, _ in self.labelled(build, allocation)}
        rows, macs = dict(self.rules(build, allocation)), dict(gateways)
        for number, own in build.shortcuts:
            for key, does in own if number in macs else ():
                rows.update(
                    self.place(
                        key, self.towards(does, macs[number]), "class", build, allocation, None
                    )
                )
        return rows

    def _choices(self, build: Build, allocation: Allocation, wiring: Wiring) -> Rows:
        """The rows that pick a rewriter."""
        tables = {table for table, _, kind in build.tables if kind == "shard"}
        own = ((key, does) for key, does, _ in build.rows if key[0] in tables)
        return dict(
            r
            for key, does in own
            for r in self.place(key, does, "shard", build, allocation, wiring)
        )

    def whole(self, build: Build, allocation: Allocation, wiring: Wiring) -> Rows:
        """All that a switch holds when it runs just this."""
        returns = {
            key: does for key, does in self.returns(wiring, allocation.sockets).items() if does
        }
        own = self.rules(build, allocation) | self.choices(build, allocation, wiring)
        return returns | own | self.gates(build, allocation)


def label_at(label: int, allocation: Allocation) -> int:
    entry, number = divmod(label, 1 << tags.CLASS_BITS)
    return tags.label(allocation.generation, allocation.sockets[entry].slot, number)


def unsorted_at(vid: int, allocation: Allocation) -> int:
    return tags.unsorted(
        allocation.generation, allocation.sockets[vid % (1 << tags.PORT_BITS)].slot
    )


def link_of(port: int, build: Build, wiring: Wiring | None) -> int | None:
    """For the port that a build gives a shard. None if no rewriter has it."""
    assert wiring
    return wiring.owners[port - len(build.ports) - 1]
