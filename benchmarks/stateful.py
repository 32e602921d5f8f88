"""A stateful firewall: against VPP's `permit+reflect`, beside a NAT, and under a SYN flood."""

from dataclasses import dataclass, replace

from benchmarks import traffic, versus
from benchmarks.contenders import UNTIL_DONE, Arena, Request
from benchmarks.edges import Edge, frames_of
from benchmarks.experiments import Laboratory, Row
from benchmarks.traffic import SYN, TCP
from benchmarks.versus import INBOUND, OUTBOUND, Contest, Entrant

EDGES = [
    Edge("17,000 connections", is_stateful=True),
    Edge("A million connections", is_stateful=True, flow_count=1_000_000),
    Edge("With a carrier NAT, 17,000", is_stateful=True, has_nat=True),
    Edge("With a carrier NAT, 300,000", is_stateful=True, has_nat=True, flow_count=300_000),
    Edge("With a NAPT, 17,000", is_stateful=True, has_nat=True, udp_timeout=300),
]
FLOOD_PASSES = 400  # Over the file, in each of which every SYN has a new port.
_REFUSALS = "table_full", "quota", "host_share"


@dataclass
class FirewallContest(Contest):
    """Where there is a NAT, chainfold also runs that alone, in turn with the others."""

    async def start(self, arena: Arena) -> list[Entrant]:
        entrants = await super().start(arena)
        for entrant in entrants:
            await self._check_that_strangers_stay_out(entrant)
        if self.edge.has_nat:
            lab, edge = replace(self.lab, has_vpp=False), replace(self.edge, is_stateful=False)
            workload = edge.workload(lab.folder)
            alone = Contest(lab, edge, workload, self.without_state, self.flows, self.sizes)
            entrants += [replace(each, name="NAT alone") for each in await alone.start(arena)]
        return entrants

    async def _check_that_strangers_stay_out(self, entrant: Entrant) -> None:
        replies = (
            entrant.public.get(flow, flow).mirrored() for flow in self.flows[: traffic.FLOWS]
        )
        strangers = [reply._replace(src=reply.src ^ 1 << 23) for reply in replies]
        frames = frames_of(strangers, "outside", self.sizes)
        passed = set(map(traffic.header_of, await entrant.play(frames, INBOUND, samples=1)))
        if {header.src for header in passed} & {header.src for header in strangers[:64]}:
            raise entrant.wrong("let in a packet that belongs to no connection")


async def known_connections(lab: Laboratory, edge: Edge) -> dict[str, Row]:
    return await versus.every_kind(FirewallContest(**vars(versus.contest_of(lab, edge))))


async def every_edge(lab: Laboratory) -> dict[str, Row]:
    found: dict[str, Row] = {}
    for edge in EDGES:
        rows = await known_connections(lab, edge)
        found |= {f"{edge.name}, {kind}": row for kind, row in rows.items()}
    return found


async def flood(lab: Laboratory, edge: Edge = EDGES[0]) -> dict[str, Row]:
    """Every other frame is a SYN that opens a new connection, far more often than the table holds."""
    contest = versus.contest_of(replace(lab, has_vpp=False), edge)
    contest.flows = edge.flows(TCP)
    established = frames_of(contest.flows, "inside", contest.sizes)
    strangers = [flow._replace(dst=flow.dst ^ 1 << 23) for flow in contest.flows]
    syns = frames_of(strangers, "inside", contest.sizes, SYN)
    mixed = [frame for pair in zip(syns, established, strict=True) for frame in pair]
    async with lab.arena() as arena:
        [entrant] = await contest.start(arena)
        ours, before = entrant.contender, await _counts(entrant)
        request = Request(
            UNTIL_DONE, len(mixed) * FLOOD_PASSES, 1, FLOOD_PASSES, len(syns), stride=2,
            sources=OUTBOUND, first_script=ours.script(mixed),
        )  # fmt: skip
        cost = await ours.cost(request)
        since = {name: count - before[name] for name, count in (await _counts(entrant)).items()}
        await contest.check(entrant, OUTBOUND | INBOUND)
    if not since["refused"]:
        raise entrant.wrong("never ran out of room")
    # Each SYN either is refused or passes, so any other drop is of an established connection.
    row = {"chainfold": cost, "refused": since["refused"], "established": since["received"] / 2}
    return {edge.name: row | {"lost": since["received"] - since["sent"] - since["refused"]}}


async def _counts(entrant: Entrant) -> dict[str, int]:
    assert entrant.contender.rewriter
    [core] = (await entrant.contender.rewriter.state())["cores"]
    refused = sum(core["drops"].get(reason, 0) for reason in _REFUSALS)
    return {"received": core["received"], "sent": sum(core["sent"]), "refused": refused}
