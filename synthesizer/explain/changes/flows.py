"""Says how a chain's translators change, and which of their flows that ends.

A flow lives on if the new chain can still translate it as it is, whatever the translator is called.
Only a rack knows how many flows there are, so this speaks of addresses and ports.
"""

from collections.abc import Iterator
from ipaddress import IPv4Address
from typing import NamedTuple

from chainfold.synthesizer.model.chain import Chain, Element, Pattern, Translator
from chainfold.synthesizer.model.operations import Related

_TIMEOUTS = (
    "the TCP timeout",
    "the timeout of TCP without data",
    "the timeout of closed TCP",
    "the UDP timeout",
    "the timeout of UDP streams",
)


class _Translator(NamedTuple):
    name: str  # As the user knows it.
    element: Element
    settings: Translator
    address: int | None  # The address that a YAML function's flows are sent to.


class _Translation(NamedTuple):
    """What a pattern writes, apart from the range that it picks from."""

    maps: str
    source: int | None
    target: int | None
    target_port: int | None
    picks: bool
    replaces: int | None = None  # The address that it replaces with `target`, if that is known.


def flow_changes(old: Chain, new: Chain) -> list[str]:
    before, after = _translators(old), _translators(new)
    offered: dict[_Translation, list[range]] = {}
    for translator in after:
        for translation, values in _translations(translator):
            offered.setdefault(translation, []).append(values)
    lines = []
    for was in before:
        now = _successor(was, after)
        said = list(_differences(was.settings, now.settings)) if now else []
        endings = list(_endings(old, was, offered))
        if said and not endings:
            endings = ["no flow ends"]
        lines += [f"{(now or was).name}: {text}" for text in dict.fromkeys(said + endings)]
    return lines


def _translators(chain: Chain) -> list[_Translator]:
    """A YAML function goes by its own name. A load balancer's hairpins follow its other flows."""
    behaviours = [element.behaviour for element in chain.elements.values()]
    built_in = {does.rewriter: does.address for does in behaviours if isinstance(does, Related)}
    found = []
    for name, element in chain.elements.items():
        function, _, own = name.partition("/")
        if isinstance(element.behaviour, Translator) and (
            name not in built_in or own != "hairpins"
        ):
            shown = function if name in built_in else name
            found.append(_Translator(shown, element, element.behaviour, built_in.get(name)))
    return found


def _translation(translator: _Translator, pattern: Pattern) -> tuple[_Translation, range]:
    """What `pattern` writes, and the source ports or pool addresses that it picks from."""
    maps = translator.settings.maps
    low, high = pattern.sports or (1, 1)
    if maps == "addresses" and pattern.src:
        pool = range(pattern.src, pattern.src + high)
        return _Translation(maps, None, None, None, True), pool
    picks = pattern.sports is not None
    replaces = translator.address if pattern.dst else None
    translation = _Translation(maps, pattern.src, pattern.dst, pattern.dport, picks, replaces)
    return translation, range(low, high + 1)


def _translations(translator: _Translator) -> list[tuple[_Translation, range]]:
    return [_translation(translator, pattern) for pattern in translator.settings.patterns]


def _successor(was: _Translator, after: list[_Translator]) -> _Translator | None:
    """The new translator most like `was`. Names come second, as unnamed elements trade them."""
    own = {translation for translation, _ in _translations(was)}

    def likeness(other: _Translator) -> tuple[int, bool, bool]:
        shared = own.intersection(translation for translation, _ in _translations(other))
        if shared:
            return len(shared), other.settings == was.settings, other.name == was.name
        return 0, False, other.name == was.name

    best = max(after, key=likeness, default=None)
    return best if best and any(likeness(best)) else None


def _differences(was: Translator, now: Translator) -> Iterator[str]:
    timeouts = dict(zip(_TIMEOUTS, zip(was.timeouts, now.timeouts, strict=True), strict=True))
    if timeouts[_TIMEOUTS[-1]] == timeouts[_TIMEOUTS[-2]]:  # Streams follow other UDP by default.
        del timeouts[_TIMEOUTS[-1]]
    for name, (old, new) in timeouts.items():
        if old != new:
            yield f"{name} goes from {old:,} s to {new:,} s"
    if was.capacity != now.capacity:
        limits = ["none" if n is None else f"{n:,}" for n in (was.capacity, now.capacity)]
        yield f"the capacity goes from {limits[0]} to {limits[1]}"
    if was.host_share != now.host_share:
        yield f"one host's share goes from {was.host_share}% to {now.host_share}%"


def _endings(
    chain: Chain, was: _Translator, offered: dict[_Translation, list[range]]
) -> Iterator[str]:
    for pattern in was.settings.patterns:
        translation, values = _translation(was, pattern)
        if not (lost := _without(values, offered.get(translation, []))):
            continue
        hider = _next_source_nat(chain, was.element, pattern) if pattern.src else None
        unless = f", unless {hider} translates them again" if hider else ""
        yield f"{_flows(translation, None if lost == [values] else lost, values)} end{unless}"


def _without(values: range, others: list[range]) -> list[range]:
    left = [values]
    for other in others:
        below = (range(part.start, min(part.stop, other.start)) for part in left)
        above = (range(max(part.start, other.stop), part.stop) for part in left)
        left = sorted(filter(None, [*below, *above]), key=lambda part: part.start)
    return left


def _flows(translation: _Translation, lost: list[range] | None, values: range) -> str:
    """Names the flows that end. `lost` is the part of `values` that goes, or None for all."""
    if translation.maps == "addresses" and translation.picks:
        pools = (f"{IPv4Address(part[0])}-{IPv4Address(part[-1])}" for part in lost or [values])
        return f"the mappings to {', '.join(pools)}"
    words = ["the pings" if translation.maps == "pings" else "the flows"]
    if translation.source:
        words.append(f"that leave as {IPv4Address(translation.source)}")
    if lost:
        numbers = ", ".join(f"{part[0]}-{part[-1]}" for part in lost)
        which = "with identifiers" if translation.maps == "pings" else "on ports"
        words.append(f"{which} {numbers}")
    if translation.target:
        port = f":{translation.target_port}" if translation.target_port else ""
        words.append(f"to {IPv4Address(translation.target)}{port}")
    elif translation.target_port:
        words.append(f"to port {translation.target_port}")
    return " ".join(words)


def _next_source_nat(chain: Chain, start: Element, pattern: Pattern) -> str | None:
    """A translator that the pattern's packets may come to next, and that replaces their source."""
    names = {translator.element.name: translator.name for translator in _translators(chain)}
    waiting, seen = list(start.outputs[pattern.forward_output :][:1]), set()
    for to in waiting:
        if to in seen:
            continue
        seen.add(to)
        element = chain.elements[to.element]
        does = element.behaviour
        if isinstance(does, Translator):
            spec = does.specs[to.number]
            hides = isinstance(spec, tuple) and any(other.src for other in spec)
            if hides and element is not start and element.name in names:
                return names[element.name]
        else:
            waiting += chain.inputs_after(element)
    return None
