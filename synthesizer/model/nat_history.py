"""What a running chain hands on to its next version, so that its carrier NATs keep their mappings.

A rack stores each version's history (under the key `heritage`), and compiles the next version with it.
A chain that is compiled by itself has none, and is just as its files describe it.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

from chainfold.synthesizer.model.carrier_nat import CarrierNat
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.model.operations import AnswerPCP, CarrierTranslate
from chainfold.synthesizer.model.pool_changes import PoolHistory, initial_history, redivide

NatHistory: TypeAlias = tuple[PoolHistory, ...]


def carrier_nats(chain: Chain) -> list[CarrierNat]:
    behaviours = (element.behaviour for element in chain.elements.values())
    return list({does.nat: None for does in behaviours if isinstance(does, CarrierTranslate)})


def with_carrier_nats(chain: Chain, others: Mapping[CarrierNat, CarrierNat]) -> Chain:
    """The same chain, with other settings for some of its NATs."""
    elements = dict(chain.elements)
    for name, element in elements.items():
        does = element.behaviour
        if isinstance(does, CarrierTranslate | AnswerPCP) and does.nat in others:
            elements[name] = replace(element, behaviour=replace(does, nat=others[does.nat]))
    return replace(chain, elements=elements)


def apply_history(chain: Chain, earlier: NatHistory) -> tuple[Chain, NatHistory]:
    """The chain as it must be compiled to follow `earlier`, and its own history.

    Applying that history to the same chain gives the same result again.
    """
    nats = carrier_nats(chain)
    earlier_of = predecessors(nats, earlier)
    states = {history.state for history in earlier_of.values()}
    divided: dict[CarrierNat, CarrierNat] = {}
    histories = []
    for nat in nats:
        if before := earlier_of.get(nat):
            divided[nat], history = redivide(replace(nat, state=before.state), before)
        else:
            state = nat.name
            while state in states:  # A renamed NAT still keeps its mappings under that name.
                state += "+"
            divided[nat] = replace(nat, state=state)
            history = initial_history(divided[nat])
        histories.append(history)
    return with_carrier_nats(chain, divided), tuple(histories)


def predecessors(nats: list[CarrierNat], earlier: NatHistory) -> dict[CarrierNat, PoolHistory]:
    """The earlier NAT that each one continues: the one with its public addresses, or else its name."""
    pairs = []
    for nat in nats:
        for history in earlier:
            overlap, same_name = history.overlap(nat.pool), history.name == nat.name
            if overlap or same_name:
                pairs.append(((bool(overlap), same_name, overlap), nat, history))
    found: dict[CarrierNat, PoolHistory] = {}
    for _, nat, history in sorted(pairs, key=lambda pair: pair[0], reverse=True):
        if nat not in found and history not in found.values():
            found[nat] = history
    return found
