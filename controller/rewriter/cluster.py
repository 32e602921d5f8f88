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
from chainfold.controller.rewriter import shard_assignment
from chainfold.controller.rewriter.client import (
    ARRIVING,
    ELSEWHERE,
    FROZEN,
    Loaded,
    Program,
    Resting,
    Rewriter,
)
from chainfold.controller.rewriter.holddown import share_strays, takes_holds
from chainfold.controller.rewriter.holddown_logs import resting_ports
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
    servers: Iterable[Server], kind: str, work: Callable[[Rewriter, Server], Awaitable[object]]
) -> None:
    await asyncio.gather(*(s.attempt(kind, work(link, s)) for s in servers if (link := s.link)))


def _links(servers: Iterable[Server]) -> list[Rewriter]:
    return [link for server in servers if (link := server.link)]


def loaded(link: Rewriter) -> list[Loaded]:
    return link.last["programs"] if link.last else []


def find(link: Rewriter, program: Program) -> Loaded | None:
    return next(
        (p for p in loaded(link) if (p["chain"], p["generation"], p["mark"]) == program[:3]), None
    )


def _others(link: Rewriter, programs: Sequence[Program]) -> list[Loaded]:
    places = {program[:2] for program in programs}
    return [p for p in loaded(link) if (p["chain"], p["generation"]) not in places]


def _roles(server: str, link: Rewriter, state: RackState, move: Move | None) -> list[int]:
    """A shard stays on its core. A rewriter with no program has no state, and is dealt them afresh."""
    assert link.last
    added = {shard: 0 for shard, owner in enumerate(state.owners) if owner == server}
    if move and server in (move.source, move.target):
        moving = (shard for shard in move.shards if state.owners[shard] == move.source)
        added |= dict.fromkeys(moving, FROZEN if server == move.source else ARRIVING)
    held = link.last["shards"] if loaded(link) else [ELSEWHERE] * len(state.owners)
    cores: list[int | None] = [
        None if held[n] == ELSEWHERE else held[n] % FROZEN for n in sorted(added)
    ]
    dealt = dict(
        zip(
            sorted(added),
            shard_assignment.filled(cores, range(len(link.last["cores"]))),
            strict=True,
        )
    )
    return [(dealt[n] or 0) + added[n] if n in added else ELSEWHERE for n in range(len(held))]


def reassignments(
    servers: Collection[Server], state: RackState, move: Move | None
) -> tuple[list[_Work], list[_Work]]:
    """For the rewriters that let go of no shard, and for the others."""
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
                work = partial(_assign, server, link, roles, state.epoch, fenced * inherits)
                (losing if loses and not gains else gaining).append(work)
            else:
                server.refusals.pop("shards", None)
    return gaining, losing


async def _assign(
    server: Server, link: Rewriter, roles: list[int], epoch: int, fenced: Sequence[Server]
) -> None:
    """An heir learns which ports must rest before it can hand out any."""
    for other in fenced:
        for held in other.holds.legacy() or ():
            with suppress(ChainfoldError):  # An earlier release is told later, from the logs.
                await link.hold(*held)
    await server.attempt("shards", link.assign(roles, epoch))


def require_roles(servers: Iterable[Server], state: RackState, move: Move | None = None) -> None:
    for server in servers:
        link = server.link
        if not (
            link and link.last and link.last["shards"] == _roles(server.name, link, state, move)
        ):
            raise server.trouble()


def require_program(servers: Iterable[Server], program: Program) -> None:
    for server in servers:
        if not ((link := server.link) and find(link, program)):
            error = server.trouble()
            if "refused 'stage'" in error.cause and "program" in error.cause:
                remedy = f"if {server.name} is of an earlier release, drain and restart it"
                raise ChainfoldError(error.place, error.cause, remedy)
            raise error


def ports_to_rest(folders: Sequence[Path]) -> list[Resting]:
    """A log that cannot be read must not keep subscribers waiting."""
    try:
        return resting_ports(read_runs(folders), time.time())
    except (ChainfoldError, OSError):
        return []


async def ports_in_logs(dead: Sequence[Server], heirs: Sequence[Server]) -> list[Resting]:
    """Of those that have died, the ports that `reassignments` could not hand to every heir."""
    if all([await takes_holds(link) for link in _links(heirs)]):
        dead = [server for server in dead if server.holds.legacy() is None]
    folders = [server.member.logs for server in dead if server.member.logs]
    return await asyncio.to_thread(ports_to_rest, folders) if folders else []


async def rest_strays(servers: Iterable[Server]) -> None:
    await share_strays(_links(servers))


async def load(servers: Iterable[Server], programs: Sequence[Program], has_nat: bool) -> None:
    async def onto(link: Rewriter, server: Server) -> None:
        logs, resting = server.member.logs, []
        if has_nat and logs and not loaded(link) and not await takes_holds(link):
            resting = await asyncio.to_thread(ports_to_rest, [logs])
        for other in loaded(link):  # Another chain's may have their slots.
            if all(program.chain != other["chain"] for program in programs):
                await link.unload(other["chain"], other["generation"])
        refusals = []
        for program in programs:
            if program.data and not find(link, program):
                try:
                    if resting:  # Each program that has a NAT uses the list up.
                        await link.rest(resting, programs)
                    await link.stage(program)
                except ChainfoldError as error:  # It may still take the rebuild of this very one.
                    refusals.append(error)
        if refusals:
            raise refusals[-1]

    await _on_each(servers, "load", onto)


async def activate(servers: Iterable[Server], programs: Sequence[Program]) -> None:
    async def on(link: Rewriter, _server: Server) -> None:
        for program in programs:
            if (found := find(link, program)) and not found["active"]:
                await link.activate(*program[:2])

    await _on_each(servers, "activate", on)


def has_others(servers: Iterable[Server], programs: Sequence[Program]) -> bool:
    return any(_others(link, programs) for link in _links(servers))


async def drain(servers: Collection[Server], programs: Sequence[Program], quiet_s: float) -> None:
    """Waits until no frame has come for any other program for so long."""
    deadline, before = time.monotonic() + _LONGEST_DRAIN_S, -1
    while time.monotonic() < deadline:
        await _on_each(servers, "ask", lambda link, _: link.state())
        count = sum(p["entered"] for link in _links(servers) for p in _others(link, programs))
        if count == before:
            return
        before = count
        await asyncio.sleep(quiet_s)


async def unload(servers: Iterable[Server], programs: Sequence[Program]) -> None:
    async def off(link: Rewriter, _server: Server) -> None:
        for other in _others(link, programs):
            await link.unload(other["chain"], other["generation"])

    await _on_each(servers, "unload", off)


async def gateways(servers: Iterable[Server], program: Program) -> tuple[tuple[int, int], ...]:
    known: dict[int, int] = {}
    for link in _links(servers):
        with suppress(ChainfoldError):
            known |= await link.gateways(program.generation, program.chain)
    return tuple(sorted(known.items()))
