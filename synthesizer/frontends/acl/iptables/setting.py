"""Where a rule stands, and the options that one of its matches or its target was given."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from chainfold.common.errors import Place
from chainfold.synthesizer.frontends.acl.iptables.ipsets import IPSet
from chainfold.synthesizer.frontends.acl.iptables.table import Table
from chainfold.synthesizer.frontends.acl.netfilter.host import Host
from chainfold.synthesizer.frontends.acl.netfilter.interfaces import Tested, none_tested
from chainfold.synthesizer.frontends.acl.netfilter.rules import Test


@dataclass
class Ruleset:
    """What all rules of a file share."""

    tables: Mapping[str, Table]
    host: Host
    start: str  # The chain of the filter table.
    ipsets: Mapping[str, IPSet] = field(default_factory=dict)
    warnings: dict[tuple[Place, str], None] = field(default_factory=dict)
    interfaces: Tested = field(default_factory=none_tested)  # In the rules read so far.
    # These two are for `broadcasts.py`: the type that it supposes, and what it has found.
    every_destination: str = ""
    broadcasts_are_like_local: bool = False
    set_tests: dict[tuple[str, str, bool], Test] = field(default_factory=dict)  # Those read so far.
    _agreeing: dict[tuple[str, str], bool] = field(default_factory=dict)
    _found: dict[str, dict[str, list[list[str]]]] = field(default_factory=dict)

    def rules_with(self, option: str, value: str) -> list[list[str]]:
        """The words of the rules, in any table and chain, that give `option` this value."""
        if option not in self._found:
            found = self._found[option] = {}
            chains = (chain for table in self.tables.values() for chain in table.values())
            for words, _ in (rule for chain in chains for rule in chain.rules):
                for own in {after for before, after in pairwise(words) if before == option}:
                    found.setdefault(own, []).append(words)
        return self._found[option].get(value, [])

    def interfaces_named(self, side: str) -> Iterator[str]:
        """What any rule compares with the interface on the side "in" or "out"."""
        options = f"-{side[0]}", f"--{side}-interface"
        chains = (chain for table in self.tables.values() for chain in table.values())
        for words, _ in (rule for chain in chains for rule in chain.rules):
            pairs = pairwise(word for word in words if word != "!")
            yield from (name for option, name in pairs if option in options)

    @cached_property
    def tests_state(self) -> bool:
        return bool(self.rules_with("-m", "conntrack") or self.rules_with("-m", "state"))

    def agree(self, option: str, value: str, settings: Callable[[list[str]], object]) -> bool:
        """Whether all rules that give `option` this value have the same `settings`."""
        if (option, value) not in self._agreeing:
            self._agreeing[option, value] = (
                len(set(map(settings, self.rules_with(option, value)))) < 2
            )
        return self._agreeing[option, value]

    def warn(self, place: Place, text: str) -> None:
        self.warnings[place, text] = None


class Setting(NamedTuple):
    ruleset: Ruleset
    table: str
    hook: str  # The built-in chain by which packets came to the rule.
    identity: str = ""  # Tells the rule from all others, and stays as lines come and go around it.

    def device(self, option: str) -> str | None:
        """The interface that -i or -o sees. PREROUTING knows no way out, and the host has none."""
        if option == "-i":
            return "" if self.ruleset.start == "OUTPUT" else self.ruleset.host.in_interface
        return "" if self.hook in ("PREROUTING", "INPUT") else self.ruleset.host.out_interface


class Given(NamedTuple):
    values: list[str]
    negated: bool

    @property
    def value(self) -> str:
        return self.values[0]


def value_of(words: list[str], option: str, otherwise: str = "") -> str:
    return words[words.index(option) + 1] if option in words[:-1] else otherwise
