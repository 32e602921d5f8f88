"""Whether all that a flow needs is in one shard: the low bits of a field of each packet."""

from collections.abc import Iterator
from dataclasses import replace

from chainfold.synthesizer.verify.compare.flows import Flows
from chainfold.synthesizer.verify.machines.rack import SHARDS
from chainfold.synthesizer.verify.readers.program_file import Hit, Lookup
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.change import Change
from chainfold.synthesizer.verify.symbolic.space import Set
from chainfold.synthesizer.verify.symbolic.variables import Var


def _keeps(hit: Hit, field: Var | None) -> bool:
    allocated = field is v.SPORT and hit.mapping.allocates and hit.by_port
    return allocated or field not in dict(hit.mapping.writes)


def allocates_alone(hit: Hit, field: Var | None) -> bool:
    """A core knows only its own flows, so those of two shards must differ once translated."""
    return not hit.mapping.allocates or _keeps(hit, field)


def strays(flows: Flows, lookup: Lookup, frames: Set) -> Iterator[tuple[Set, Change]]:
    """Those of `frames` that may look for their flow in another shard, each with a hit that shows it."""
    space, reply, hit = flows.space, lookup.question.reply, lookup.hit(flows.mapping)
    home = v.OPPOSITE[flows.shard] if reply and flows.shard else flows.shard
    if hit and lookup.shard is home and (not reply or _keeps(hit, flows.shard)):
        return
    change = flows.restoring() if reply else Change(ensures=space.all)
    assert change.ensures is not None
    here, there = (space[field] if field else space.word(0, 16) for field in (lookup.shard, home))
    for shard in range(SHARDS):
        elsewhere = change.ensures & ~there.masked(shard, SHARDS - 1)
        yield frames & here.masked(shard, SHARDS - 1), replace(change, ensures=elsewhere)
