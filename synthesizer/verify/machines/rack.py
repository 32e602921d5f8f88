"""The compiled files as one machine: the switch, the tags on its links, and the rewriters."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.common.files import read_text
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.verify.machines import deviations, openflow
from chainfold.synthesizer.verify.machines.rewriter import AtNode, RewriterModel
from chainfold.synthesizer.verify.machines.switch import (
    Branches,
    Done,
    Faults,
    SwitchModel,
    Tag,
)
from chainfold.synthesizer.verify.readers.flows_file import read_flows
from chainfold.synthesizer.verify.readers.onos_file import read_rules
from chainfold.synthesizer.verify.readers.program_file import Write, has_shards, parse_program
from chainfold.synthesizer.verify.readers.report_file import (
    ENTRY_FILES,
    REPORT,
    RouteClaim,
    content,
    read_report,
)
from chainfold.synthesizer.verify.symbolic.events import DROPPED, Broken, Event, Leaves, Worded
from chainfold.synthesizer.verify.symbolic.frame import Frame, arriving, read
from chainfold.synthesizer.verify.symbolic.space import Set, Space, Word
from chainfold.synthesizer.verify.symbolic.variables import MPLS, TTL, VLAN

PROGRAM = "rewriter.program"
SHARDS = 64
_SHARD, _EXIT, _UNCLASSIFIED = 0x100, 0x400, 0x800  # What a VLAN tag's id starts with.


class Entering(NamedTuple):
    frame: Frame
    onward: AtNode | Event
    frames: Set
    # The chain need not check their headers, read their options or fragment them.
    lenient: bool = False


@dataclass(frozen=True)
class LooksUpRoute(Worded):
    """The switch has given the frame a class that it may forward by live routes."""

    claim: RouteClaim
    frame: Frame

    @property
    def phrase(self) -> str:
        return f"forwards it by a live route of {self.claim.router}, in the switch"


class RackModel:
    """The compiled files of one chain. Shard n belongs to rewriter n modulo their number."""

    def __init__(
        self,
        chain: Chain,
        files: Mapping[str, bytes],
        folder: Path,
        p4info: Path,
        generation: int,
        space: Space | None = None,
    ) -> None:
        self.report = report = read_report(files, folder)
        self.program = parse_program(content(files, folder, PROGRAM), str(folder / PROGRAM))
        if tuple(report.ports) != chain.ports or self.program.ports != len(chain.ports):
            cause = f"this was compiled for the ports {quoted(', '.join(report.ports))}"
            remedy = f"compile this chain, which has {', '.join(chain.ports)}"
            raise ChainfoldError(Place(str(folder / REPORT)), cause, remedy)
        self._chain, self._generation = chain, generation
        self._rings = {chain.ports[port] for ports, _ in self.program.rings for port in ports}
        self.space = space or Space(sum(map(len, files.values())) // 400)
        self.rewriter = RewriterModel(self.space, self.program, self)
        self._claimed = [deviation["name"] for deviation in report.deviations]
        tofino = report.target == "tofino"
        self._deviations = deviations.Deviations(self.space, chain, self._claimed, tofino)
        self.faults: Faults = []
        self.switch: SwitchModel[Any, Any] | None = None
        if name := ENTRY_FILES.get(report.target):
            self.entries_text = content(files, folder, name).decode(errors="replace")
            self.switch = self._read_switch(self.entries_text, str(folder / name), p4info)
        self._entered: dict[Any, dict[AtNode | Event, Set]] = {}
        self._returned: dict[Any, dict[Event, Set]] = {}
        self._passed: dict[Any, dict[Done, Set]] = {}
        self._steered: dict[tuple[int, Word, Frame], dict[int | Event, Set]] = {}

    def _read_switch(self, text: str, file: str, p4info: Path) -> SwitchModel[Any, Any]:
        target, sets = self.report.target, self.report.sets
        if target in ("ovs", "openflow13", "onos"):
            flows, self.faults = (read_rules if target == "onos" else read_flows)(text, file)
            trimmed = "unchecked-headers" in self._claimed
            return openflow.OpenFlow(self.space, flows, sets, target != "ovs", trimmed)
        from chainfold.synthesizer.verify.machines import p4  # Protobuf is slow to import.
        from chainfold.synthesizer.verify.readers import p4_files  # Protobuf is slow to import.

        entries, self.faults = p4_files.read_entries(text, file, (read_text(p4info), str(p4info)))
        return p4.P4(self.space, entries, sets, tofino=target == "tofino")

    def deviating(self, frame: Frame) -> Set:
        """The frames that may fare otherwise than the chain says."""
        return self._deviations.unproved(frame) | self._deviations.may_drop(frame)

    def starts(self, port: str, frame: Frame, frames: Set) -> Branches[Any]:
        assert self.switch
        every = self.switch.start(self.report.ports[port], frame, ())
        return [(state, part) for state, part in every if (part & frames).satisfiable()]

    def entering(self, port: str) -> Iterator[Entering]:
        """Where the frames that enter at `port` get to first."""
        for frame, frames in arriving(self.space):
            if not self.switch or port in self._rings:
                link = self.program.entries[self._chain.ports.index(port)]
                for server in range(len(self.report.links) or 1):
                    yield Entering(frame, AtNode(link, frame, server) if link else DROPPED, frames)
                continue
            frames &= ~self._deviations.unproved(frame)
            meaning = partial(self._meaning, self._chain.ports.index(port), None)
            results = self.switch.results(self.starts(port, frame, frames), meaning, self._entered)
            for onward, part in results.items():
                yield from self._to_prove(port, Entering(frame, onward, part & frames))

    def _to_prove(self, port: str, entering: Entering) -> Iterator[Entering]:
        frame, onward, frames, _ = entering
        if isinstance(onward, AtNode):
            yield entering  # A rewriter classifies odd frames afresh, so nothing is excused.
            number = onward.link[1]
            is_class = onward.link != self.program.entries[self._chain.ports.index(port)]
            if is_class and _finds_next_hop(self.program.nodes[number]):
                # The switch forwards this class by itself while it knows the next hop's MAC address.
                # So the class must be right for fragments too.
                trusted = onward._replace(link=(number, number))
                yield Entering(frame, trusted, frames & ~self.deviating(frame))
            if frame.ip and (claim := self.report.routed.get(number)):
                now = read(self.space, frame)
                taken = frames & now[TTL].between(2) & ~now.fragment
                taken &= ~self._deviations.unparsed(frame)
                yield from self._forwarded(port, frame, LooksUpRoute(claim, onward.frame), taken)
        elif onward == DROPPED:
            yield Entering(frame, onward, frames & ~self._deviations.may_drop(frame))
        else:
            yield from self._forwarded(port, frame, onward, frames)

    def _forwarded(self, port: str, frame: Frame, onward: Event, frames: Set) -> Iterator[Entering]:
        """For frames that the switch sends on with no rewriter."""
        forgiven = self._deviations.may_forward(frame, port)
        yield Entering(frame, onward, frames & ~forgiven)
        yield Entering(frame, onward, frames & forgiven, lenient=True)

    def _meaning(self, entry: int | None, server: int | None, done: Done) -> Any:
        """What the switch's output means, for a frame from the chain's port `entry` or from `server`."""
        if len(done.outputs) != 1:
            return Broken(f"sends {len(done.outputs)} copies of it") if done.outputs else DROPPED
        number, tags, frame = done.outputs[0]
        names = {n: port for port, n in self.report.ports.items() if port not in self._rings}
        if frame and number in names and not tags:
            return Leaves(names[number], frame, server)
        if frame and number in self.report.links and entry is not None:
            return self._untag(entry, tags, AtNode((0, 0), frame, self.report.links.index(number)))
        how = "mangled " if not frame else "with a tag " if tags else ""
        return Broken(f"sends it {how}out of switch port {number}", lost=number not in names)

    def _untag(self, entry: int, tags: tuple[Tag, ...], at: AtNode) -> AtNode | Event:
        kinds, origin = [tag.kind for tag in tags], self._generation << 7 | entry
        if not (link := self.program.entries[entry]):
            return DROPPED
        if tags == (Tag(VLAN, _UNCLASSIFIED | origin),):
            return at._replace(link=link)
        has_class = kinds == [VLAN, MPLS] and tags[0].value & 0xF00 == _SHARD
        if has_class and tags[1].handed_on:
            return Broken("sends it to a rewriter with a label that marks it as handed on")
        if has_class and tags[1].value >> 12 == origin:
            number = tags[1].value & 0xFFF
            if any(map(has_shards, self.program.nodes[number : number + 1])):
                return at._replace(link=(link[0], number))
        return Broken("sends it to a rewriter with a wrong tag", lost=True)

    def returning(self, server: int, port: int, frame: Frame) -> Branches[Any]:
        assert self.switch
        return self.switch.start(self.report.links[server], frame, (Tag(VLAN, _EXIT | port),))

    def leave(self, server: int, port: int, frame: Frame) -> dict[Event, Set]:
        if not self.switch or self._chain.ports[port] in self._rings:
            return {Leaves(self._chain.ports[port], frame): self.space.all}
        meaning = partial(self._meaning, None, server)
        return self.switch.results(self.returning(server, port, frame), meaning, self._returned)

    def steering(self, server: int, shard: int, frame: Frame) -> Branches[Any]:
        assert self.switch
        return self.switch.start(self.report.links[server], frame, _steered(shard))

    def steer(self, server: int, shard: Word, frame: Frame) -> dict[int | Event, Set]:
        links, frame = self.report.links, Frame(frame.ip)
        if len(links) < 2 or not self.switch:
            return {server: self.space.all}
        if (server, shard, frame) not in self._steered:
            found: dict[int | Event, list[Set]] = {}
            for number in range(SHARDS):
                owner, own = number % len(links), shard.masked(number, SHARDS - 1)
                if owner == server or not own.satisfiable():
                    found.setdefault(server, []).append(own)
                    continue
                starts = self.steering(server, number, frame)
                right = links[owner], _steered(number), frame
                for done, part in self.switch.results(starts, lambda d: d, self._passed).items():
                    wrong = Broken("steers it astray", lost=True) if done.outputs else DROPPED
                    reached = owner if done.outputs == (right,) else wrong
                    found.setdefault(reached, []).append(own & part)
            joined = {to: self.space.union(parts) for to, parts in found.items()}
            self._steered[server, shard, frame] = joined
        return self._steered[server, shard, frame]


def _finds_next_hop(node: object) -> bool:
    return isinstance(node, Write) and node.action is not None and node.action.name == "NEXT_HOP"


def _steered(shard: int) -> tuple[Tag, ...]:
    return Tag(VLAN, _SHARD | shard), Tag(MPLS, 0, handed_on=True)
