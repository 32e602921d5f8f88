"""A firewall's `connections` key: the settings of its connection table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from chainfold.common.errors import ChainfoldError, Problems, quoted
from chainfold.synthesizer.frontends.acl.stages import Evaluate, Filter, Reflect
from chainfold.synthesizer.frontends.yaml import values
from chainfold.synthesizer.frontends.yaml.building import Request
from chainfold.synthesizer.model.conntrack import ConnectionTable, Timeouts


def connection_table(request: Request) -> ConnectionTable:
    defaults = ConnectionTable(f"{request.name}/connections", _shard_by(request))
    if "connections" not in request.settings:
        return defaults
    node = request.settings["connections"]
    timeouts = {key.text: int(value.text) for key, value in node.pairs("timeouts")}
    return ConnectionTable(
        defaults.name,
        defaults.shard_by,
        Timeouts(**timeouts),
        loose=node.text_of("stray_acks") != "invalid",
        liberal=node.text_of("windows") == "liberal",
        capacity=values.number(node, "capacity", defaults.capacity),
        host_share=values.number(node, "host_share", defaults.host_share),
    )


def reflexive_lists(
    table: ConnectionTable, filters: Sequence[Filter | None]
) -> dict[Reflect, ConnectionTable]:
    """A table like `table` for each of Cisco's reflexive lists, and for each of its timeouts."""
    steps = [(s.does, own.source_of(s.place)) for own in filters if own for s in own.steps()]
    function = table.name.partition("/")[0]
    found: dict[Reflect, ConnectionTable] = {}
    names: set[str] = set()
    for does, _ in steps:
        if isinstance(does, Reflect) and does not in found:
            suffix = f"@{does.timeout}s" if does.name in names else ""
            name, timeouts = (
                f"{function}/reflexive@{does.name}{suffix}",
                Timeouts(other=does.timeout),
            )
            found[does] = replace(table, name=name, timeouts=timeouts, is_reflexive=True)
            names.add(does.name)
    problems = Problems()
    for does, place in steps:
        if isinstance(does, Evaluate) and does.name not in names:
            cause = f"no rule of this firewall reflects into {quoted(does.name)}"
            remedy = "give the firewall's other direction the list that has the 'reflect'"
            problems.add(ChainfoldError(place, cause, remedy))
    problems.check()
    return found


def _shard_by(request: Request) -> Literal["inside", "outside"]:
    """The end by which the chain's NAT picks a core, so that a packet visits only one.

    A NAPT goes by the remote address, a carrier NAT by the subscriber, and a balancer by the client.
    """
    functions = request.root["functions"].members.values()
    if any("carrier_nat" in function for function in functions):
        return "inside"
    balancers = [function["load_balancer"] for function in functions if "load_balancer" in function]
    has_napt = any("napt" in function for function in functions)
    if balancers and not has_napt and balancers[0].text_of("clients") != "outside":
        return "inside"
    return "outside"
