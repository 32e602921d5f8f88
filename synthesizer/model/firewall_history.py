"""What a running chain hands on to its next version, so that a renamed firewall keeps its connections.

Rewriters keep a firewall's connections under the first name that it had.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

from chainfold.synthesizer.model.chain import Chain, find_renames
from chainfold.synthesizer.model.conntrack import ConnectionTable, Tracking

FirewallHistory: TypeAlias = Mapping[str, str]  # Each stateful firewall's first name, by its name.


def connection_tables(chain: Chain) -> list[ConnectionTable]:
    behaviours = (element.behaviour for element in chain.elements.values())
    return list({does.table: None for does in behaviours if isinstance(does, Tracking)})


def stateful_firewalls(chain: Chain) -> list[str]:
    return sorted({table.firewall for table in connection_tables(chain)})


def with_tables(chain: Chain, others: Mapping[ConnectionTable, ConnectionTable]) -> Chain:
    """The same chain, with other settings for some of its tables."""
    elements = dict(chain.elements)
    for name, element in elements.items():
        if isinstance(does := element.behaviour, Tracking) and does.table in others:
            elements[name] = replace(element, behaviour=replace(does, table=others[does.table]))
    return replace(chain, elements=elements)


def successors(old: list[str], new: list[str]) -> dict[str, str]:
    """The new name of each firewall that goes on. If just one name goes and one comes, it is renamed."""
    renames = find_renames(dict.fromkeys(old), dict.fromkeys(new))
    return {name: name for name in old if name in new} | renames


def apply_history(chain: Chain, earlier: FirewallHistory) -> tuple[Chain, FirewallHistory]:
    """The chain as it must be compiled to follow `earlier`, and its own history.

    Applying that history to the same chain gives the same result again.
    """
    names = stateful_firewalls(chain)
    first_names = {now: earlier[was] for was, now in successors(list(earlier), names).items()}
    for name in names:
        if name not in first_names:
            first_name = name
            while first_name in (*earlier.values(), *first_names.values()):
                first_name += "+"  # A renamed firewall has kept its connections under that name.
            first_names[name] = first_name
    moved = {
        table: replace(table, kept_under=first_names[table.firewall])
        for table in connection_tables(chain)
        if first_names[table.firewall] != table.firewall
    }
    return with_tables(chain, moved) if moved else chain, dict(sorted(first_names.items()))
