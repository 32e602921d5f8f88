"""Warns of an `in_interface` or `out_interface` that no rule of the file names.

A misspelt name turns off every rule for the real interface. But a file need not name all of its
host's interfaces, so this is no error.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from chainfold.common.errors import Place, quoted
from chainfold.synthesizer.frontends.acl.netfilter.host import Host
from chainfold.synthesizer.frontends.acl.words import listed

# For "in" and "out", each name or wildcard that a rule tests, with the first such rule.
Tested: TypeAlias = dict[str, dict[str, Place]]


def none_tested() -> Tested:
    return {"in": {}, "out": {}}


def unnamed_interfaces(
    host: Host, on_the_way: Tested, in_file: Callable[[str], Iterable[str]], wildcard: str
) -> Iterator[tuple[Place, str]]:
    """`in_file` gives one side's names from all of the file's rules."""
    for side, given in ("in", host.in_interface), ("out", host.out_interface):
        tested = on_the_way[side]
        places = [place for name, place in tested.items() if name != "lo"]
        if not given or not places or _is_among(given, tested, wildcard):
            continue
        names = sorted({*tested, *in_file(side)})
        if not _is_among(given, names, wildcard):
            text = (
                f"'{side}_interface' is {quoted(given)}, but the rules name only {listed(names)} on"
                " that side; if it is misspelt, the rules for the real interface do not apply"
            )
            yield min(places), text


def _is_among(given: str, names: Iterable[str], wildcard: str) -> bool:
    return any(
        given.startswith(name[:-1]) if name.endswith(wildcard) else given == name for name in names
    )
