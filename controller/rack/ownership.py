"""Learns from the rewriters of a failover that the stored state lacks.

A failover is carried out before it is stored, and raises the epoch. Each rewriter is told the epoch with
its shards. So one whose epoch is above the state's has seen a later failover than the state has, and the
shards that it holds are its own. Going by the state instead would end their mappings.
"""

from collections.abc import Iterable

from chainfold.controller.rewriter import shard_assignment
from chainfold.controller.rewriter.client import ARRIVING
from chainfold.controller.rewriter.server import Server
from chainfold.controller.store.state import RackState


def caught_up(state: RackState, servers: Iterable[Server]) -> RackState:
    answers = {s.name: link.last for s in servers if (link := s.link) and link.last}
    epoch = max((answer["epoch"] for answer in answers.values()), default=0)
    if epoch <= state.epoch:
        return state
    witnesses = {
        name: answer["shards"] for name, answer in answers.items() if answer["epoch"] == epoch
    }
    holders = [_holder(shard, owner, witnesses) for shard, owner in enumerate(state.owners)]
    # Whoever lost a shard without being told so is the one that failed.
    failed = {
        owner
        for owner, holder in zip(state.owners, holders, strict=True)
        if owner and holder and owner not in witnesses
    }
    owners = [
        holder or (None if owner in failed else owner)
        for owner, holder in zip(state.owners, holders, strict=True)
    ]
    fenced = sorted({*state.fenced, *failed}.difference(holders))
    return state._replace(
        owners=tuple(shard_assignment.filled(owners, sorted(set(filter(None, owners))))),
        fenced=tuple(fenced),
        epoch=epoch,
    )


def _holder(shard: int, owner: str | None, witnesses: dict[str, list[int]]) -> str | None:
    """At the end of a move two rewriters hold a shard, and the state says whose it is."""
    holders = [name for name, roles in witnesses.items() if roles[shard] < ARRIVING]
    return owner if owner in holders else next(iter(holders), None)
