"""The tables that a file would leave in the kernel, and where in them a rule stands."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.frontends.acl.netfilter.host import Host
from chainfold.synthesizer.frontends.acl.netfilter.interfaces import Tested, none_tested
from chainfold.synthesizer.frontends.acl.nftables.tokens import Token

MAX_ELEMENTS = 500_000  # Of sets, counting a set again for each rule that names it.

Row: TypeAlias = Sequence[Token]


def check_elements(count: int, place: Place) -> None:
    if count > MAX_ELEMENTS:
        cause = f"the rules' sets have over {MAX_ELEMENTS:,} elements in all"
        remedy = "move long lists of addresses to the chain's 'sets'"
        raise ChainfoldError(Place(place.file), cause, remedy)


@dataclass
class Chain:
    name: str
    place: Place
    rules: list[tuple[Row, Place]] = field(default_factory=list)
    # The rest is for a base chain.
    hook: str = ""
    kind: str = "filter"
    priority: int = 0
    devices: tuple[str, ...] = ()
    accepts: bool = True
    serial: int = 0  # Counts the base chains of all tables.


@dataclass
class NamedSet:
    """A set or a map."""

    place: Place
    elements: list[Token] = field(default_factory=list)  # With commas between them.
    is_map: bool = False
    has_timeout: bool = False
    statement: Row = ()  # One that each element carries, such as a limit.


@dataclass
class Table:
    family: str
    name: str
    place: Place
    chains: dict[str, Chain] = field(default_factory=dict)
    sets: dict[str, NamedSet] = field(default_factory=dict)
    limits: dict[str, Row] = field(default_factory=dict)
    written: dict[str, int] = field(default_factory=dict)  # How many rules add to each set.
    meters: dict[str, object] = field(
        default_factory=dict
    )  # The limit that each set has been given.
    is_dormant: bool = False


@dataclass
class Setting:
    """A base chain, by which packets come to the rules that are parsed."""

    table: Table
    base: Chain
    start: str  # The hook that the filter stands for: "forward", "input" or "output".
    host: Host
    warnings: dict[tuple[Place, str], None]
    is_ipv6: bool = False  # The rules are read as IPv6 packets meet them.
    interfaces: Tested = field(default_factory=none_tested)  # In the rules read so far.
    only_interfaces: bool = False  # The rules are read only to fill `interfaces`.
    elements: int = 0

    def spend(self, elements: int, place: Place) -> None:
        self.elements += elements
        check_elements(self.elements, place)

    def interface(self, is_in: bool) -> str | None:
        """None if the chain's file does not name it, and "" if packets have none at this hook."""
        if is_in:
            return "" if self.start == "output" else self.host.in_interface
        has_none = self.base.hook in ("ingress", "prerouting", "input")
        return "" if has_none else self.host.out_interface
