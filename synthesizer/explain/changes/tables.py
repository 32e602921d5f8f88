"""Says how two chains differ in their address sets and live routers, apart from packets' fates."""

from collections.abc import Iterator, Sequence

from chainfold.common.prefixes import Prefix, prefix_text
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.model.runtime import AddressSet, LiveRouter

_MOST_SHOWN = 4  # Prefixes in one line.
_LIMITS = ("max_routes", "max_blackholes", "max_flowspec")


def table_changes(old: Chain, new: Chain) -> list[str]:
    lines: list[str] = []
    sets = [{own.name: own for own in chain.sets} for chain in (old, new)]
    for name in sets[0] | sets[1]:
        lines += (f"set {name}: {line}" for line in _set(sets[0].get(name), sets[1].get(name)))
    routers = [{own.name: own for own in chain.live_routers} for chain in (old, new)]
    for name in routers[0] | routers[1]:
        lines += (f"{name}: {line}" for line in _router(routers[0].get(name), routers[1].get(name)))
    return lines


def _set(old: AddressSet | None, new: AddressSet | None) -> Iterator[str]:
    if not new:
        yield "it is no longer declared; a rack keeps its additions for a rollback"
        return
    if not old:
        yield f"it is new, with a limit of {new.limit:,}"
    elif old.limit != new.limit:
        yield f"limit goes from {old.limit:,} to {new.limit:,}"
    yield from _prefixes(old.members if old else (), new.members, "lists", "no longer lists")


def _router(old: LiveRouter | None, new: LiveRouter | None) -> Iterator[str]:
    if not (old and new):
        yield "it now takes live routes" if new else "it no longer takes live routes"
    else:
        for limit in _LIMITS:
            if (before := getattr(old, limit)) != (after := getattr(new, limit)):
                yield f"live.{limit} goes from {before:,} to {after:,}"
        words = "only longer live routes count within", "any live route now counts within"
        yield from _prefixes(old.own, new.own, *words)
    announced = (router.announced if router else () for router in (old, new))
    yield from _prefixes(next(announced), next(announced), "announces", "no longer announces")
    twins = [
        {i.name: i.twin for i in own.interfaces if i.twin} if own else {} for own in (old, new)
    ]
    for name in twins[0] | twins[1]:
        before, after = (own.get(name, "none") for own in twins)
        if before != after:
            yield f"interfaces.{name}.twin goes from {before} to {after}"


def _prefixes(old: Sequence[Prefix], new: Sequence[Prefix], come: str, gone: str) -> Iterator[str]:
    for words, prefixes in (come, set(new) - set(old)), (gone, set(old) - set(new)):
        if prefixes:
            shown = ", ".join(map(prefix_text, sorted(prefixes)[:_MOST_SHOWN]))
            more = len(prefixes) - _MOST_SHOWN
            yield f"{words} {shown}" + (f" and {more:,} more" if more > 0 else "")
