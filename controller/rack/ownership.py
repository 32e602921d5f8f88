"""Which rewriters are fit to own shards, and who owns them after a failover that was never stored."""

from dataclasses import replace

from chainfold.controller.rack.model import Rack
from chainfold.controller.rewriter import cluster, shard_assignment
from chainfold.controller.rewriter.client import ARRIVING
from chainfold.controller.rewriter.server import Server


def is_ready(rack: Rack, server: Server) -> bool:
    """Whether a rewriter answers, and has every live program that the controller can give it."""
    link = server.link
    programs = (tenant.program for tenant in rack.live if tenant.program.data)
    return link is not None and all(cluster.find(link, program) for program in programs)


def runs_every_chain(rack: Rack, server: Server) -> bool:
    """Whether it also runs the chains whose builds are lost, which it must have loaded earlier."""
    if not (link := server.link) or not is_ready(rack, server):
        return False
    loaded = {(program["chain"], program["generation"]) for program in cluster.loaded(link)}
    return all(tenant.program[:2] in loaded for tenant in rack.live)


def recover_failover(rack: Rack) -> None:
    """Learns from the rewriters of a failover that an earlier controller made and could not store.

    A failover raises the epoch, and each rewriter is told the epoch with its shards. So a rewriter
    whose epoch is above the state's has seen a later failover, and the shards that it holds are its
    own. Going by the state instead would end their mappings.
    """
    state = rack.state
    answers = {name: link.last for name, link in rack.links.items() if link.last}
    epoch = max((answer["epoch"] for answer in answers.values()), default=0)
    if epoch <= state.epoch:
        return
    current = {name: each["shards"] for name, each in answers.items() if each["epoch"] == epoch}
    holders = [_holder(shard, owner, current) for shard, owner in enumerate(state.owners)]
    pairs = list(zip(state.owners, holders, strict=True))
    # Whoever lost a shard without being told so is the one that failed.
    failed = {owner for owner, holder in pairs if owner and holder and owner not in current}
    owners = [holder or (None if owner in failed else owner) for owner, holder in pairs]
    recovered = replace(
        state,
        owners=tuple(shard_assignment.filled(owners, sorted(set(filter(None, owners))))),
        fenced=tuple(sorted({*state.fenced, *failed}.difference(holders))),
        epoch=epoch,
    )
    rack.state_manager.commit_later(lambda _: recovered)
    rack.note("the rewriters have seen a later failover than the state, which now has it")


def _holder(shard: int, owner: str | None, roles: dict[str, list[int]]) -> str | None:
    """At the end of a move two rewriters hold a shard, and the state says whose it is."""
    holders = [name for name, own in roles.items() if own[shard] < ARRIVING]
    return owner if owner in holders else next(iter(holders), None)
