"""Makes the rewriters hold the programs and the shards that they should."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError
from chainfold.controller.natlog.reader import read_runs
from chainfold.controller.rewriter import shard_assignment, tables
from chainfold.controller.rewriter.client import (
    ARRIVING,
    ELSEWHERE,
    FROZEN,
    ChainProgram,
    HolddownPorts,
    Loaded,
    RewriterClient,
)
from chainfold.controller.rewriter.holddown import takes_holds
from chainfold.controller.rewriter.holddown_logs import holddown_ports
from chainfold.controller.rewriter.server import Server
from chainfold.controller.store.state import RackState

_LONGEST_DRAIN_S = 5
_Work = Callable[[], Awaitable[object]]


class Move(NamedTuple):
    shards: tuple[int, ...]
    source: str
    target: str


async def together(works: Iterable[_Work]) -> None:
    await asyncio.gather(*(work() for work in works))


async def _on_each(
    servers: Iterable[Server],
    kind: str,
    work: Callable[[RewriterClient, Server], Awaitable[object]],
) -> None:
    await asyncio.gather(*(s.attempt(kind, work(link, s)) for s in servers if (link := s.link)))


def _links(servers: Iterable[Server]) -> list[RewriterClient]:
    return [link for server in servers if (link := server.link)]


def loaded(link: RewriterClient) -> list[Loaded]:
    return link.last["programs"] if link.last else []


def find(link: RewriterClient, program: ChainProgram) -> Loaded | None:
    return next(
        (p for p in loaded(link) if (p["chain"], p["generation"], p["mark"]) == program[:3]), None
    )


def _others(link: RewriterClient, programs: Sequence[ChainProgram]) -> list[Loaded]:
    places = {program[:2] for program in programs}
    return [p for p in loaded(link) if (p["chain"], p["generation"]) not in places]


def _roles(server: str, link: RewriterClient, state: RackState, move: Move | None) -> list[int]:
    """Each shard's role on a rewriter. Shards stay on their cores, unless it has no program and so
    no state."""
    assert link.last
    added = {shard: 0 for shard, owner in enumerate(state.owners) if owner == server}
    if move and server in (move.source, move.target):
        moving = (shard for shard in move.shards if state.owners[shard] == move.source)
        added |= dict.fromkeys(moving, FROZEN if server == move.source else ARRIVING)
    held = link.last["shards"] if loaded(link) else [ELSEWHERE] * len(state.owners)
    cores: list[int | None] = [
        None if held[n] == ELSEWHERE else held[n] % FROZEN for n in sorted(added)
    ]
    first = link.last.get("first_shard_core", 0)
    filled = shard_assignment.filled(cores, range(first, len(link.last["cores"])))
    dealt = dict(zip(sorted(added), filled, strict=True))
    return [(dealt[n] or 0) + added[n] if n in added else ELSEWHERE for n in range(len(held))]


def reassignments(
    servers: Collection[Server], state: RackState, move: Move | None
) -> tuple[list[_Work], list[_Work]]:
    """The `shards` commands that are due: for rewriters that gain a shard or lose none, and for the
    rest."""
    gaining: list[_Work] = []
    losing: list[_Work] = []
    fenced = [server for server in servers if server.name in state.fenced]
    for server in servers:
        if (link := server.link) and link.last:
            roles, held = _roles(server.name, link, state, move), link.last["shards"]
            if roles != held or link.last["epoch"] != state.epoch:
                gains = any(new < FROZEN <= old for new, old in zip(roles, held, strict=True))
                loses = any(old < new == ELSEWHERE for new, old in zip(roles, held, strict=True))
                inherits = link.last["epoch"] != state.epoch and server.name in state.owners
                work = partial(
                    _assign, server, link, roles, state.epoch, fenced if inherits else []
                )
                (losing if loses and not gains else gaining).append(work)
            else:
                server.refusals.pop("shards", None)
    return gaining, losing


async def _assign(
    server: Server, link: RewriterClient, roles: list[int], epoch: int, fenced: Sequence[Server]
) -> None:
    """A survivor learns which ports to hold down before it can hand out any."""
    for other in fenced:
        for held in other.holds.for_survivors() or ():
            with suppress(ChainfoldError):  # An earlier release is told later, from the logs.
                await link.hold(*held)
    await server.attempt("shards", link.assign(roles, epoch))


def require_roles(servers: Iterable[Server], state: RackState, move: Move) -> None:
    for server in servers:
        link = server.link
        if not (
            link and link.last and link.last["shards"] == _roles(server.name, link, state, move)
        ):
            raise server.trouble()


def require_program(servers: Iterable[Server], program: ChainProgram) -> None:
    for server in servers:
        if not ((link := server.link) and find(link, program)):
            error = server.trouble()
            if "refused 'stage'" in error.cause and "program" in error.cause:
                remedy = f"if {server.name} is of an earlier release, drain and restart it"
                raise ChainfoldError(error.place, error.cause, remedy)
            raise error


def _ports_in_folders(folders: Sequence[Path]) -> list[HolddownPorts]:
    """The ports to hold down by these logs. One that cannot be read must not keep subscribers waiting."""
    try:
        return holddown_ports(read_runs(folders), time.time())
    except (ChainfoldError, OSError):
        return []


async def ports_in_logs(dead: Sequence[Server], survivors: Sequence[Server]) -> list[HolddownPorts]:
    """The ports of dead rewriters that `reassignments` could not hand to every survivor."""
    if all([await takes_holds(link) for link in _links(survivors)]):
        dead = [server for server in dead if server.holds.for_survivors() is None]
    folders = [server.config.logs for server in dead if server.config.logs]
    return await asyncio.to_thread(_ports_in_folders, folders) if folders else []


async def share_displaced(servers: Iterable[Server]) -> None:
    """Has every rewriter hold down the ports that a change has taken from a shard of any of them."""
    links = _links(servers)
    for source in links:
        with suppress(ChainfoldError):  # The source has died, or is an earlier release.
            answer = await source.command("strays")
            for link in links:
                if answer["found"] and link is not source:
                    with suppress(ChainfoldError):
                        await link.hold(answer["found"][0]["now"], 0, answer["attached"])


async def load(servers: Iterable[Server], programs: Sequence[ChainProgram], has_nat: bool) -> None:
    async def onto(link: RewriterClient, server: Server) -> None:
        logs, in_holddown = server.config.logs, []
        if has_nat and logs and not loaded(link) and not await takes_holds(link):
            in_holddown = await asyncio.to_thread(_ports_in_folders, [logs])
        for other in loaded(link):  # A deleted chain's program may have the new ones' slots.
            if all(program.chain != other["chain"] for program in programs):
                await link.unload(other["chain"], other["generation"])
        if refused := tables.refusals(server):  # A program would take such a table for empty.
            raise server.refusals[refused[0]]
        refusals = []
        for program in programs:
            if program.data and not find(link, program):
                try:
                    if in_holddown:  # Each program that has a NAT uses the list up.
                        await link.rest(in_holddown, programs)
                    await link.stage(program)
                except ChainfoldError as error:  # It may still take this program's rebuild.
                    refusals.append(error)
        if refusals:
            raise refusals[-1]

    await _on_each(servers, "load", onto)


async def activate(servers: Iterable[Server], programs: Sequence[ChainProgram]) -> None:
    async def on(link: RewriterClient, _server: Server) -> None:
        for program in programs:
            if (found := find(link, program)) and not found["active"]:
                await link.activate(*program[:2])

    await _on_each(servers, "activate", on)


def has_others(servers: Iterable[Server], programs: Sequence[ChainProgram]) -> bool:
    return any(_others(link, programs) for link in _links(servers))


async def drain(
    servers: Collection[Server], programs: Sequence[ChainProgram], quiet_s: float
) -> None:
    """Waits until no frame has come for any program but `programs` for `quiet_s`."""
    deadline, before = time.monotonic() + _LONGEST_DRAIN_S, -1
    while time.monotonic() < deadline:
        await _on_each(servers, "ask", lambda link, _: link.state())
        count = sum(p["entered"] for link in _links(servers) for p in _others(link, programs))
        if count == before:
            return
        before = count
        await asyncio.sleep(quiet_s)


async def unload(servers: Iterable[Server], programs: Sequence[ChainProgram]) -> None:
    async def off(link: RewriterClient, _server: Server) -> None:
        for other in _others(link, programs):
            await link.unload(other["chain"], other["generation"])

    await _on_each(servers, "unload", off)


async def gateways(servers: Iterable[Server], program: ChainProgram) -> tuple[tuple[int, int], ...]:
    known: dict[int, int] = {}
    for link in _links(servers):
        with suppress(ChainfoldError):
            known |= await link.gateways(program.generation, program.chain)
    return tuple(sorted(known.items()))
