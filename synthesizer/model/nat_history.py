"""What a running chain hands on to its next version, so that its carrier NATs keep their mappings.

A rack stores each version's heritage, and compiles the next version with it. A chain that is compiled
by itself has none, and is just as its files describe it.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from chainfold.synthesizer.model.carrier_nat import CarrierNat
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.model.operations import AnswerPCP, CarrierTranslate
from chainfold.synthesizer.model.pool_changes import PoolHistory, initial_history, redivide

NatHistory: TypeAlias = tuple[PoolHistory, ...]


def encode_history(heritage: NatHistory) -> str:
    """Empty for a chain with no carrier NAT."""
    values = {"nats": [legacy._asdict() for legacy in heritage]}
    return json.dumps(values, separators=(",", ":")) if heritage else ""


def decode_history(text: str) -> NatHistory:
    nats = json.loads(text)["nats"] if text else ()
    return tuple(PoolHistory(**{key: _frozen(value) for key, value in nat.items()}) for nat in nats)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def carrier_nats(chain: Chain) -> list[CarrierNat]:
    behaviours = (element.behaviour for element in chain.elements.values())
    return list(
        dict.fromkeys(does.nat for does in behaviours if isinstance(does, CarrierTranslate))
    )


def with_carrier_nats(chain: Chain, others: Mapping[CarrierNat, CarrierNat]) -> Chain:
    """The same chain, with other settings for some of its NATs."""
    elements = dict(chain.elements)
    for name, element in elements.items():
        if (
            isinstance(does := element.behaviour, CarrierTranslate | AnswerPCP)
            and does.nat in others
        ):
            elements[name] = replace(element, behaviour=replace(does, nat=others[does.nat]))
    return replace(chain, elements=elements)


def apply_history(chain: Chain, earlier: NatHistory) -> tuple[Chain, NatHistory]:
    """The chain as it must be compiled to follow `earlier`, and what it hands on in turn.

    Given what it hands on, the same chain comes to the same again.
    """
    nats = carrier_nats(chain)
    forebears = predecessors(nats, earlier)
    states = {legacy.state for legacy in forebears.values()}
    heirs: dict[CarrierNat, CarrierNat] = {}
    legacies = []
    for nat in nats:
        if forebear := forebears.get(nat):
            heirs[nat], legacy = redivide(replace(nat, state=forebear.state), forebear)
        else:
            state = nat.name
            while state in states:  # A renamed NAT still goes by it.
                state += "+"
            heirs[nat] = replace(nat, state=state)
            legacy = initial_history(heirs[nat])
        legacies.append(legacy)
    return with_carrier_nats(chain, heirs), tuple(legacies)


def predecessors(nats: list[CarrierNat], earlier: NatHistory) -> dict[CarrierNat, PoolHistory]:
    """Mappings follow their public addresses, whatever the NAT is called. The name settles the rest."""
    pairs = []
    for nat in nats:
        for legacy in earlier:
            overlap, same_name = legacy.overlap(nat.pool), legacy.name == nat.name
            if overlap or same_name:
                pairs.append(((bool(overlap), same_name, overlap), nat, legacy))
    found: dict[CarrierNat, PoolHistory] = {}
    for _, nat, legacy in sorted(pairs, key=lambda pair: pair[0], reverse=True):
        if nat not in found and legacy not in found.values():
            found[nat] = legacy
    return found
