"""What a running chain hands on to its next version, so that its carrier NATs keep their mappings.

A rack stores each version's heritage, and compiles the next version with it. A chain that is compiled
by itself has none, and is just as its files describe it.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from chainfold.synthesizer.model.carrier_nat import Carrier
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.model.operations import AnswerPCP, Carry
from chainfold.synthesizer.model.pool_changes import Legacy, legacy_of, redeal

Heritage: TypeAlias = tuple[Legacy, ...]


def encoded(heritage: Heritage) -> str:
    """Empty for a chain with no carrier NAT."""
    values = {"nats": [legacy._asdict() for legacy in heritage]}
    return json.dumps(values, separators=(",", ":")) if heritage else ""


def decoded(text: str) -> Heritage:
    nats = json.loads(text)["nats"] if text else ()
    return tuple(Legacy(**{key: _frozen(value) for key, value in nat.items()}) for nat in nats)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def carriers(chain: Chain) -> list[Carrier]:
    behaviours = (element.behaviour for element in chain.elements.values())
    return list(dict.fromkeys(does.nat for does in behaviours if isinstance(does, Carry)))


def with_carriers(chain: Chain, others: Mapping[Carrier, Carrier]) -> Chain:
    """The same chain, with other settings for some of its NATs."""
    elements = dict(chain.elements)
    for name, element in elements.items():
        if isinstance(does := element.behaviour, Carry | AnswerPCP) and does.nat in others:
            elements[name] = replace(element, behaviour=replace(does, nat=others[does.nat]))
    return replace(chain, elements=elements)


def inherit(chain: Chain, earlier: Heritage) -> tuple[Chain, Heritage]:
    """The chain as it must be compiled to follow `earlier`, and what it hands on in turn.

    Given what it hands on, the same chain comes to the same again.
    """
    nats = carriers(chain)
    forebears = forebears_of(nats, earlier)
    states = {legacy.state for legacy in forebears.values()}
    heirs: dict[Carrier, Carrier] = {}
    legacies = []
    for nat in nats:
        if forebear := forebears.get(nat):
            heirs[nat], legacy = redeal(replace(nat, state=forebear.state), forebear)
        else:
            state = nat.name
            while state in states:  # A renamed NAT still goes by it.
                state += "+"
            heirs[nat] = replace(nat, state=state)
            legacy = legacy_of(heirs[nat])
        legacies.append(legacy)
    return with_carriers(chain, heirs), tuple(legacies)


def forebears_of(nats: list[Carrier], earlier: Heritage) -> dict[Carrier, Legacy]:
    """Mappings follow their public addresses, whatever the NAT is called. The name settles the rest."""
    pairs = []
    for nat in nats:
        for legacy in earlier:
            overlap, same_name = legacy.overlap(nat.pool), legacy.name == nat.name
            if overlap or same_name:
                pairs.append(((bool(overlap), same_name, overlap), nat, legacy))
    found: dict[Carrier, Legacy] = {}
    for _, nat, legacy in sorted(pairs, key=lambda pair: pair[0], reverse=True):
        if nat not in found and legacy not in found.values():
            found[nat] = legacy
    return found
