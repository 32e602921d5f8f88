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
    ends = host.in_interface, host.out_interface
    for side, given, opposite in ("in", *ends), ("out", *ends[::-1]):
        tested = on_the_way[side]
        # A rule that names the opposite interface on this side is for the other direction.
        places = [place for name, place in tested.items() if name not in ("lo", opposite)]
        if not given or not places or _is_among(given, tested, wildcard):
            continue
        names = sorted({*tested, *in_file("in"), *in_file("out")})
        if not _is_among(given, names, wildcard):
            text = (
                f"'{side}_interface' is {quoted(given)}, but the rules name only {listed(names)};"
                " if it is misspelt, the rules for the real interface do not apply"
            )
            yield min(places), text


def _is_among(given: str, names: Iterable[str], wildcard: str) -> bool:
    return any(
        given.startswith(name[:-1]) if name.endswith(wildcard) else given == name for name in names
    )
