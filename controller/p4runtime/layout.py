"""A rack on the P4 pipeline. Each chain has two values of the generation key, one for each bank.

A match is `Key`s in the order of their names. A `Does` is an action and its parameters, likewise.
"""

from collections.abc import Iterable, Iterator

from chainfold.controller.build.build import Build
from chainfold.controller.switch.allocation import Allocation, PortBinding, Wiring
from chainfold.controller.switch.entries import Changes, Does, Key, Rows
from chainfold.controller.switch.layout import Layout, label_at, link_of, unsorted_at
from chainfold.synthesizer.backends import tags
from chainfold.synthesizer.backends.p4 import entries
from chainfold.synthesizer.backends.p4.entries import Entry

PORTS, RETURNS, SHARDS = "ports", "returns", "shards"
_FIRST_GENERATION = 2  # 0 is that of frames which are for no chain, and 1 is left to a compile.


def row_of(entry: Entry) -> tuple[Key, Does]:
    match = tuple(sorted(map(tuple, entry.keys)))
    return (entry.table, entry.priority, match), (entry.action, tuple(sorted(entry.parameters)))


def entry_of(key: Key, does: Does) -> Entry:
    return Entry(key[0], tuple(entries.Key(*part) for part in key[2]), does[0], does[1], key[1])


def _call(action: str, **parameters: int) -> Does:
    return action, tuple(sorted(parameters.items()))


def _exact(name: str, value: int) -> tuple[str, str, int, int]:
    return name, "exact", value, 0


def _generation(allocation: Allocation) -> int:
    return _FIRST_GENERATION + 2 * allocation.base + allocation.bank


class P4Layout(Layout):
    gate_table = PORTS

    def place(
        self,
        key: Key,
        does: Does,
        kind: str,
        build: Build,
        allocation: Allocation,
        wiring: Wiring | None,
    ) -> Iterator[tuple[Key, Does]]:
        own = _exact("generation", _generation(allocation))
        match = tuple([own if part[0] == "generation" else part for part in key[2]])
        if kind == "shard":
            given = dict(does[1])
            if (link := link_of(given["port"], build, wiring)) is None:
                return
            does = _call(does[0], **given | {"port": link})
        elif kind == "class":
            does = self._finishing(does[0], dict(does[1]), allocation)
        yield (key[0], key[1], match), does

    def _finishing(self, action: str, given: dict[str, int], allocation: Allocation) -> Does:
        if action == "tag_with_class":
            return _call(action, label=label_at(given["label"], allocation))
        if action == "tag_unsorted":
            return _call(action, vid=unsorted_at(given["vid"], allocation))
        socket = allocation.sockets[given["port"] - 1]
        given["port"] = socket.ports[0]
        return (
            _call(f"{action}_tagged", **given, vid=socket.vlan)
            if socket.vlan
            else _call(action, **given)
        )

    def gates(self, build: Build, allocation: Allocation) -> Rows:
        rows: Rows = {}
        for number, socket in enumerate(allocation.sockets, 1):
            action = "untag_and_enter" if socket.vlan else "enter"
            tag = [("vid", "ternary", socket.vlan, 0xFFF)] * bool(socket.vlan)
            for port in socket.ports:
                key = PORTS, 1, (_exact("in_port", port), *tag)
                rows[key] = _call(action, generation=_generation(allocation), entry=number)
        return rows

    def returns(self, wiring: Wiring, sockets: Iterable[PortBinding]) -> Changes:
        ways: dict[int, Does | None] = {
            tags.EXIT | s.slot: _call("retag_and_send", port=s.ports[0], vid=s.vlan)
            if s.vlan
            else _call("untag_and_send", port=s.ports[0])
            for s in sockets
            if s.ports
        }
        rows: Changes = {}
        for link in wiring.links:
            for shard, owner in enumerate(wiring.owners):
                ways[tags.SHARD | shard] = (
                    _call("pass_on", port=owner) if owner is not None and owner != link else None
                )
            own = dict.fromkeys(ways) if link in wiring.fenced else ways
            for vid, does in (own | {tags.BEACON: _call("pass_on", port=link)}).items():
                rows[
                    RETURNS,
                    0,
                    (_exact("generation", 0), _exact("in_port", link), _exact("vid", vid)),
                ] = does
        return rows

    def redirected(self, held: Rows, wiring: Wiring) -> Rows:
        rows: Rows = {}
        for key, does in held.items():
            if key[0] == SHARDS and {"port", "vid"} <= (given := dict(does[1])).keys():
                owner = wiring.owners[given["vid"] % len(wiring.owners)]
                rows[key] = does if owner is None else _call(does[0], **given | {"port": owner})
        return rows

    def holder(self, key: Key) -> tuple[int, int] | None:
        generation = next((part[2] for part in key[2] if part[0] == "generation"), 0)
        slot, bank = divmod(generation - _FIRST_GENERATION, 2)
        return (bank, slot) if slot >= 0 else None

    def towards(self, does: Does, mac: int) -> Does:
        return _call(does[0], **dict(does[1]) | {"eth_dst": mac})
