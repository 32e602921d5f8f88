"""chainfold against VPP, on what an ISP carries: requests, replies, real sizes and new flows."""

import asyncio
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Address

from benchmarks import experiments, traffic
from benchmarks.checking import SAMPLES, canonical
from benchmarks.contenders import UNTIL_DONE, Arena, Contender, Request
from benchmarks.edges import DENIED_ONE_IN, SIZES_PERIOD, Edge, frames_of
from benchmarks.experiments import Laboratory, Row, percentiles
from benchmarks.traffic import ACK, SYN, TCP, UDP, Header, header_of
from benchmarks.workloads import Workload
from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.reference.interpreter import Interpreter

EDGES = [
    Edge("A router with a default route"),
    Edge("100,000 routes", route_count=100_000),
    Edge("A million live routes", route_count=1_000_000, is_live=True, flow_count=300_000),
    Edge("Router and carrier NAT, 17,000 flows", has_nat=True),
    Edge("The same, 300,000 flows", has_nat=True, flow_count=300_000),
    Edge("1,000 deny rules, router and NAT", rule_count=1000, has_nat=True),
]
KINDS = "outbound", "inbound", "mixed"
OUTBOUND, INBOUND = 1, 2  # As a request's sources.
NEW_PASSES, NEW_TURNS = 8, 5  # Passes over the file in each turn, and turns.
CHURN_STRIDE, CHURN_PASSES, CHURN_TIMEOUT_S = 20, 48, 2
_STREAM_AFTER_S = 2.5  # UDP that still goes on by then is a stream, which may idle for longer.
_LAST_VARIANT = 0x7FFF
_FLUSH = 1024  # Packets that push the earlier ones out of a contender.


@dataclass
class Entrant:
    name: str
    contender: Contender
    request: Request = field(default_factory=Request)  # With the scripts for its flows.
    public: dict[Header, Header] = field(default_factory=dict)  # Each flow, as it leaves the NAT.

    async def play(self, frames: Sequence[bytes], source: int, samples: int = 0) -> list[bytes]:
        """Sends each frame once at least. With `samples`, returns all that leaves."""
        script = self.contender.script(frames)
        request = Request(UNTIL_DONE, len(frames) + _FLUSH, samples=samples, sources=source)
        (run,) = await self.contender.run(
            request._replace(first_script=script, second_script=script)
        )
        return [frame for _, frame in run.outputs]

    def wrong(self, what: str) -> ChainfoldError:
        return ChainfoldError(None, f"{self.name} {what}", "its figures would mean nothing")


@dataclass
class Contest:
    """One edge under one kind of traffic."""

    lab: Laboratory
    edge: Edge
    workload: Workload
    without_state: Workload  # The interpreter runs this, since each NAT picks ports in its own way.
    flows: list[Header]
    sizes: Sequence[int] = (traffic.SHORTEST,)

    async def start(self, arena: Arena) -> list[Entrant]:
        counts = range(SIZES_PERIOD, traffic.FLOWS + 1, SIZES_PERIOD)
        count = max(n for n in counts if len(self.flows) % n == 0)
        frames = frames_of(self.flows[:count], "inside", self.sizes)
        replies = frames_of([f.mirrored() for f in self.flows[:count]], "outside", self.sizes)
        ours = await arena.chainfold(
            self.workload, *self.edge.options, queues=[frames], replies=replies
        )
        if self.edge.is_live:
            assert ours.rewriter
            await self.edge.load_live_routes(ours.rewriter)
        entrants = [Entrant("chainfold", ours)]
        if self.lab.has_vpp:
            entrants.append(Entrant("VPP", await arena.vpp(self.edge, frames, replies)))
        for entrant in entrants:
            await self._open_flows(entrant, scripted=count < len(self.flows))
        return entrants

    async def _open_flows(self, entrant: Entrant, scripted: bool) -> None:
        """Opens each flow as its hosts would, and makes the replies that fit its translation."""
        frames = frames_of(self.flows, "inside", self.sizes)
        is_tcp = self.flows[0].proto == TCP
        if self.edge.has_state:
            first = frames_of(self.flows, "inside", self.sizes, SYN) if is_tcp else frames
            if self.edge.has_nat:
                entrant.public = await self.translations(entrant, first)
            else:
                await entrant.play(first, OUTBOUND)
        answers = [entrant.public.get(flow, flow).mirrored() for flow in self.flows]
        if self.edge.is_stateful or (self.edge.has_nat and is_tcp):
            await entrant.play(frames_of(answers, "outside", self.sizes, SYN | ACK), INBOUND)
        if self.edge.is_stateful and not is_tcp:
            await asyncio.sleep(_STREAM_AFTER_S)
        await entrant.play(frames, OUTBOUND)
        script = entrant.contender.script
        if scripted:
            entrant.request = entrant.request._replace(first_script=script(frames))
        if scripted or self.edge.has_nat:
            replies = frames_of(answers, "outside", self.sizes)
            entrant.request = entrant.request._replace(second_script=script(replies))

    async def translations(self, entrant: Entrant, frames: list[bytes]) -> dict[Header, Header]:
        """Sends the frames, each of its own flow, and returns what each flow has become."""
        by_remote = {(flow.dst, flow.dport): flow for flow in map(header_of, frames)}
        sent = map(header_of, await entrant.play(frames, OUTBOUND, samples=1))
        found = {by_remote[h.dst, h.dport]: h for h in sent if (h.dst, h.dport) in by_remote}
        if len(found) < len(frames) * (1 - 2 / DENIED_ONE_IN):
            raise entrant.wrong(f"opened only {len(found)} of {len(frames)} flows")
        if any(IPv4Address(public.src) not in self.edge.pool for public in found.values()):
            raise entrant.wrong("gave a flow an address that is not in the pool")
        return found

    async def check(self, entrant: Entrant, sources: int) -> None:
        """A sample must leave as the interpreter says, with the flow's translation of before."""
        request = entrant.request._replace(
            nanoseconds=UNTIL_DONE, packets=4 * _FLUSH, samples=8 * SAMPLES, sources=sources
        )
        (run,) = await entrant.contender.run(request)
        chain = self.without_state.chain
        interpreter = Interpreter(chain, contents=self.edge.contents())
        private = {public.mirrored(): flow.mirrored() for flow, public in entrant.public.items()}
        passed = 0
        for frame in run.inputs:
            is_reply = frame[5] == 1  # The last byte of the device's MAC address is its number.
            sent: Sequence[tuple[str, bytes]]
            if is_reply and self.edge.has_nat:
                inside = private.get(header_of(frame))
                sent = [*interpreter.send(chain.ports[1], _with(frame, inside))] if inside else []
            else:
                sent = [*interpreter.send(chain.ports[is_reply], frame)]
                sent = [(to, _with(f, entrant.public.get(header_of(f)))) for to, f in sent]
            seen = [(chain.ports[to], f) for to, f in run.outputs if f[18:20] == frame[18:20]]
            if canonical(seen) != canonical(sent):
                raise entrant.wrong(f"gave a wrong answer for the frame {frame[:54].hex()}")
            passed += bool(seen)
        if passed < 0.8 * len(run.inputs):
            raise entrant.wrong(
                f"was given traffic of which only {passed} of {len(run.inputs)} frames pass"
            )
        self.lab.checked += len(run.inputs)

    async def measure(self, entrants: list[Entrant], sources: int) -> Row:
        requests = {e.name: (e.contender, e.request._replace(sources=sources)) for e in entrants}
        row = await experiments.take_turns(requests)
        for name, (contender, request) in requests.items():
            (run,) = await contender.run(request._replace(nanoseconds=400_000_000, timed=True))
            row[f"{name} cycles"] = row[name] * run.cycles / run.nanoseconds
            row |= {f"{name} latency {p}": t for p, t in percentiles(run.latencies).items()}
        for entrant in entrants:
            await self.check(entrant, sources)
        return row


def _with(frame: bytes, header: Header | None) -> bytes:
    return traffic.readdressed(frame, header) if header else frame


def contest_of(lab: Laboratory, edge: Edge) -> Contest:
    workload = edge.workload(lab.folder)
    stateless = edge.workload(lab.folder, with_state=False) if edge.has_state else workload
    return Contest(lab, edge, workload, stateless, edge.flows(UDP))


async def known_flows(lab: Laboratory, edge: Edge) -> dict[str, Row]:
    return await every_kind(contest_of(lab, edge))


async def every_kind(contest: Contest) -> dict[str, Row]:
    """Short UDP frames in each direction by itself, and then TCP of IMIX sizes in both at once."""
    lab, edge, rows = contest.lab, contest.edge, {}
    async with lab.arena() as arena:
        entrants = await contest.start(arena)
        rows["outbound"] = await contest.measure(entrants, OUTBOUND)
        rows["inbound"] = await contest.measure(entrants, INBOUND)
    contest.flows, contest.sizes = edge.flows(TCP), traffic.IMIX
    async with lab.arena() as arena:
        rows["mixed"] = await contest.measure(await contest.start(arena), OUTBOUND | INBOUND)
    return rows


async def every_edge(lab: Laboratory) -> dict[str, dict[str, Row]]:
    """By the kind of traffic, and then by edge."""
    rows = {edge.name: await known_flows(lab, edge) for edge in EDGES}
    return {kind: {name: row[kind] for name, row in rows.items()} for kind in KINDS}


async def _vary(entrant: Entrant, frames: int, turn: int, passes: int, stride: int) -> float:
    """Gives each so many frames a source port that it has not had. Returns the ns for a frame."""
    varied = frames // stride
    request = Request(UNTIL_DONE, frames * passes, 1 + turn * passes, passes, varied, stride=stride)
    return await entrant.contender.cost(request)


async def new_flows(lab: Laboratory) -> dict[str, Row]:
    """Every packet opens a flow. Then one in twenty does, while as many expire."""
    opened = traffic.FLOWS * (NEW_PASSES * NEW_TURNS + 2)
    everyone = Edge("Every packet, carrier NAT", has_nat=True, later_flows=opened)
    churn = Edge(
        "One in 20, as others expire", has_nat=True, later_flows=opened, udp_timeout=CHURN_TIMEOUT_S
    )
    return {
        everyone.name: await _opening(contest_of(lab, everyone), NEW_PASSES, 1, NEW_TURNS),
        churn.name: await _opening(
            contest_of(lab, churn), CHURN_PASSES, CHURN_STRIDE, experiments.TURNS
        ),
    }


async def _opening(contest: Contest, passes: int, stride: int, turns: int) -> Row:
    frames, turn = len(contest.flows), 0
    async with contest.lab.arena() as arena:
        entrants = await contest.start(arena)
        for entrant in entrants:
            await contest.check(entrant, OUTBOUND)
        steady = time.monotonic() + 2 * contest.edge.udp_timeout
        while time.monotonic() < steady:
            for entrant in entrants:
                await _vary(entrant, frames, turn, passes, stride)
            turn += 1
        ours = entrants[0].contender
        before = {name: await ours.counter(name) for name in ("created", "expired", "received")}
        costs: dict[str, list[float]] = {entrant.name: [] for entrant in entrants}
        for later in range(turn, turn + turns):
            for entrant in entrants:
                costs[entrant.name].append(await _vary(entrant, frames, later, passes, stride))
        since = {name: await ours.counter(name) - count for name, count in before.items()}
        unused = [flow._replace(sport=flow.sport ^ _LAST_VARIANT) for flow in contest.flows]
        for entrant in entrants:  # One that had begun to refuse flows would look fast.
            await contest.translations(entrant, frames_of(unused, "inside", contest.sizes))
    shares = {name: since[name] / since["received"] for name in ("created", "expired")}
    return shares | {name: statistics.median(found) for name, found in costs.items()}
