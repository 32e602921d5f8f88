"""A chain, compiled and proved, but not yet linked to any rack."""

import base64
import json
import zlib
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import msgspec

from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import Prefix
from chainfold.controller.build.needs import Needs
from chainfold.synthesizer.backends.entries import Entry, Key, Pipeline, RouteOffload
from chainfold.synthesizer.backends.targets import layout_for
from chainfold.synthesizer.frontends.bundle import Bundle
from chainfold.synthesizer.model.runtime import AddressSet, LiveRouter

FORMAT = 1


class Recipe(NamedTuple):
    """Digests of what made a build, besides its sources. `recipes.py` works them out."""

    compiler: str = ""
    pipeline: str = ""
    settings: str = ""


@dataclass(frozen=True, eq=False, kw_only=True)
class Build(Pipeline):
    """The note of a counted rule's entry is an index into `lines`. That of a class's is its text."""

    id: str
    sources: Bundle
    target: str = ""
    program: bytes = b""
    tagged: str = ""  # A digest of all that a tagged packet meets in a rewriter.
    lines: tuple[tuple[str, int], ...] = ()  # Files and line numbers.
    counted: tuple[int, ...] = ()  # The indexes of the lines whose hits are counted.
    outcomes: tuple[tuple[int, int, int], ...] = ()  # Counted in rewriters: node, outcome and line.
    pools: tuple[tuple[str, int], ...] = ()  # Each carrier NAT, and its ports for each protocol.
    # A NAT's subscribers, pool or public address, in words and as prefixes. `block` warns of them.
    nat_prefixes: tuple[tuple[str, tuple[Prefix, ...]], ...] = ()
    state_tables: int = 0  # Those of NATs.
    # Each firewall's table of connections, with its place among the program's tables.
    connection_tables: tuple[tuple[str, int], ...] = ()
    pinned: bool = False
    warnings: tuple[str, ...] = ()
    ring_ports: tuple[str, ...] = ()  # The last of `ports`.
    address_sets: tuple[AddressSet, ...] = ()
    live_routers: tuple[LiveRouter, ...] = ()
    recipe: Recipe = field(default_factory=Recipe)
    needs: Needs | None = None  # A build of an earlier release has none.
    heritage: str = ""  # What the next version starts from: see `heritage.py`.
    # The digest of another P4 source than its recipe's, on whose pipeline it was found running.
    also_runs_on: str | None = None
    # An outline stands for a build whose entries are unknown, or cannot be written to this switch.
    is_outline: bool = False

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Build):
            return False
        return self.id == other.id and self.is_outline == other.is_outline

    def __hash__(self) -> int:
        return hash(self.id)

    @classmethod
    def lost(cls, name: str, sources: Bundle, ports: tuple[str, ...]) -> Self:
        """The outline of a build that is missing from the store, or damaged."""
        return cls(ports, (), 0, (), (), id=name, sources=sources, is_outline=True)

    @property
    def listed(self) -> dict[str, tuple[Prefix, ...]]:
        """Each address set that it reads, with the members that its files list."""
        listed = {declared.name: declared.members for declared in self.address_sets}
        return listed | {router.specifics: () for router in self.live_routers}

    def has_sets_of(self, other: "Build") -> bool:
        """Whether the two can read the same copies of their address sets."""
        return (self.sets, self.listed) == (other.sets, other.listed)

    def outline(self) -> Self:
        """The build without its part in the switch. The rewriters can still be given its program."""
        return replace(self, entries=(), offloads=(), route_offloads=(), is_outline=True)

    def encoded(self) -> bytes:
        values = vars(self) | {"format": FORMAT, "program": base64.b64encode(self.program).decode()}
        del values["entries"], values["offloads"]  # Format 1 has other names for these two.
        values["route_offloads"] = ()
        values["routed"] = [(*own[:2], [e[:2] for e in own.entries]) for own in self.route_offloads]
        values["rows"] = self.entries
        values["shortcuts"] = [(n, [entry[:2] for entry in own]) for n, own in self.offloads]
        return zlib.compress(json.dumps(values, separators=(",", ":")).encode(), 1)


def _entries(stored: list[Any], entries_type: Any) -> tuple[Entry, ...]:
    return tuple([Entry(Key(*key), *rest) for key, *rest in msgspec.convert(stored, entries_type)])


def decoded(data: bytes) -> Build:
    try:
        values = json.loads(zlib.decompress(data))
        if values["format"] == FORMAT:
            build = msgspec.convert(values | {"entries": (), "offloads": ()}, Build)
            layout = layout_for(build.target, build.bank_size)
            entries = _entries(values["rows"], layout.stored_entries)
            offloads = ((n, _entries(own, layout.stored_entries)) for n, own in values["shortcuts"])
            routed = (
                RouteOffload(router, tuple(map(tuple, exits)), _entries(own, layout.stored_entries))
                for router, exits, own in values.get("routed", ())
            )
            return replace(
                build, entries=entries, offloads=tuple(offloads), route_offloads=tuple(routed)
            )
    except (ValueError, LookupError, TypeError, msgspec.ValidationError, zlib.error):
        pass
    cause = f"a stored build is damaged, or is not of format {FORMAT}"
    raise ChainfoldError(None, cause, "it must be built again")
