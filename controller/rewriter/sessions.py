"""Lists or clears a subscriber's mappings, on the rewriter that owns the subscriber.

Any other rewriter would find none, which must not pass for the answer.
"""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack, closing
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from chainfold.common.errors import ChainfoldError
from chainfold.controller.rewriter.client import ELSEWHERE, FROZEN, Loaded, RewriterClient
from chainfold.synthesizer.ir.plan import SHARDS

_TIMEOUT_S = 5  # For a rewriter's first answer.
MappingJson = dict[str, Any]
Owners = Sequence[Sequence[RewriterClient]]  # For each shard, the reachable rewriters that own it.


class NoOwner(ChainfoldError):
    """The subscriber's rewriter is not among those that can be asked."""

    def __init__(self, subscriber: IPv4Address, shards: set[int]) -> None:
        cause = f"no rewriter that answers is known to own {subscriber}, so nothing was done"
        super().__init__(None, cause, "ask the controller with --api, or add the owner's socket")
        self.shards = shards


def _programs(rewriter: RewriterClient) -> list[Loaded]:
    """The rewriter's programs that have a carrier NAT."""
    return [p for p in rewriter.last["programs"] if p["nats"]] if rewriter.last else []


def chain_to_ask(chains: Sequence[str], name: str | None) -> str:
    """Chains may use the same addresses, so one of several must be named."""
    if name in chains or (name is None and len(chains) == 1):
        return name or chains[0]
    if not chains:
        raise ChainfoldError(None, "no carrier NAT runs there", "check where you ask")
    cause = f"no chain '{name}' has a carrier NAT" if name else "several chains have a carrier NAT"
    raise ChainfoldError(None, cause, f"give --name with one of: {', '.join(chains)}")


async def from_owners(
    owners: Owners, subscriber: IPv4Address, chain: str, clear: bool
) -> list[MappingJson]:
    everyone = {rewriter for own in owners for rewriter in own}
    programs = {each: p for each in everyone for p in _programs(each) if p["name"] == chain}
    nats = [nat for program in programs.values() for nat in program["nats"]]
    tables = [nat["subscriber_shards"] for nat in nats if "subscriber_shards" in nat]
    shards = {table[int(subscriber) % SHARDS] for table in tables}
    # A rewriter of an earlier release does not say into how many shards a NAT is divided.
    if is_guess := not shards:
        shards = {int(subscriber) % 2**bits for bits in range(SHARDS.bit_length())}
    unowned = {shard for shard in shards if not programs.keys() & owners[shard]}
    asked = list(programs.keys() & {rewriter for shard in shards for rewriter in owners[shard]})

    async def ask(clearing: bool) -> list[dict[str, Any]]:
        records = []
        for rewriter in asked:
            records += await rewriter.sessions(
                int(subscriber), clearing, programs[rewriter]["chain"]
            )
        return records

    records = await ask(clearing=False)
    if unowned and not (is_guess and records):
        raise NoOwner(subscriber, unowned)
    # A tunnel is kept by the home shard of its public address, which may be on another rewriter.
    homes = {record["home"] for record in records if record["kind"] == "tunnel_request"}
    if unowned := {shard for shard in homes if not programs.keys() & owners[shard]}:
        raise NoOwner(subscriber, unowned)
    further = programs.keys() & {each for shard in homes for each in owners[shard]} - set(asked)
    asked += further
    shards |= homes
    if clear or further:
        records = await ask(clear)
    for shard in shards:
        if any(each.last and each.last["shards"][shard] >= FROZEN for each in owners[shard]):
            cause = f"{subscriber} is moving to another rewriter, so mappings may have been missed"
            raise ChainfoldError(None, cause, "ask again")
    return _mappings(records) + _tunnels(records)


async def from_sockets(
    sockets: Sequence[Path], subscriber: IPv4Address, chain: str | None, clear: bool
) -> tuple[list[MappingJson], list[str]]:
    """Returns the mappings, and a sentence for each rewriter that did not answer."""
    with ExitStack() as stack:

        async def reach(path: Path) -> RewriterClient | str:
            try:
                async with asyncio.timeout(_TIMEOUT_S):
                    rewriter = await RewriterClient.connect(f"the rewriter at {path}", path)
                    await stack.enter_context(closing(rewriter)).state()
                    return rewriter
            except OSError as error:
                return f"cannot reach the rewriter at {path}: {error.strerror or 'it is silent'}"
            except ChainfoldError as error:
                return error.cause

        reached = await asyncio.gather(*map(reach, sockets))
        rewriters = [each for each in reached if isinstance(each, RewriterClient)]
        silent = [each for each in reached if isinstance(each, str)]
        chains = sorted({program["name"] for each in rewriters for program in _programs(each)})
        if silent and not chains:
            remedy = "check that it runs, and that you may use its socket"
            raise ChainfoldError(None, "; ".join(silent), remedy)
        name = chain_to_ask(chains, chain)
        try:
            return await from_owners(_owners_among(rewriters), subscriber, name, clear), silent
        except NoOwner as error:
            raise ChainfoldError(None, "; ".join([error.cause, *silent]), error.remedy) from None


def _owners_among(rewriters: Sequence[RewriterClient]) -> Owners:
    """A rewriter that has missed a failover still believes that it has its shards, and is left out."""
    states = {rewriter: rewriter.last for rewriter in rewriters if rewriter.last}
    epoch = max(state["epoch"] for state in states.values())
    current = {each: state["shards"] for each, state in states.items() if state["epoch"] == epoch}
    return [[each for each in current if current[each][n] != ELSEWHERE] for n in range(SHARDS)]


def _tunnels(records: list[dict[str, Any]]) -> list[MappingJson]:
    """A request that has no tunnel has been refused."""
    found = {}
    for kind, phase in ("tunnel_request", "refused"), ("tunnel", ""):
        for r in (record for record in records if record["kind"] == kind):
            peer = {"remote": r["remote"], "phase": phase, "seconds": r["seconds"]}
            ends = {key: r[key] for key in ("protocol", "inside", "public", "seconds")}
            key = r["protocol"], IPv4Address(r["remote"]), r["public"]
            found[key] = ends | {"by": "traffic", "peers": [peer]}
    return [found[key] for key in sorted(found)]


def _mappings(records: list[dict[str, Any]]) -> list[MappingJson]:
    found: dict[tuple[str, str], dict[str, Any]] = {
        (r["protocol"], r["inside"]): {
            key: r[key] for key in ("protocol", "inside", "public", "seconds")
        }
        | {"by": "forward" if r["forwarded"] else "traffic", "peers": []}
        for r in records
        if r["kind"] == "mapping"
    }
    for record in records:
        if mapping := found.get((record["protocol"], record["inside"])):
            mapping["seconds"] = max(mapping["seconds"], record["seconds"])
            if record["kind"] == "lease":
                mapping["by"] = "pcp"
            elif record["kind"] == ("connection" if record["protocol"] == "tcp" else "peer"):
                remote = record["remote"] if record["phase"] else record["remote"].partition(":")[0]
                mapping["peers"].append(
                    {"remote": remote, "phase": record["phase"], "seconds": record["seconds"]}
                )
    return sorted(found.values(), key=lambda m: (m["protocol"], int(m["inside"].partition(":")[2])))
