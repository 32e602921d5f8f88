"""The chain as written, one element at a time, on sets of frames.

It follows the interpreter, which tests compare with Click. actions.py has the elements that become
an action in the rewriter.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.model import chain as elements
from chainfold.synthesizer.model.chain import Chain, Element
from chainfold.synthesizer.model.links import enforces_mtu
from chainfold.synthesizer.model.operations import CheckIP
from chainfold.synthesizer.verify.machines.effects import effects
from chainfold.synthesizer.verify.source.actions import CHECKED, call_action
from chainfold.synthesizer.verify.source.site import Arrival, AtElement, Onward, Site
from chainfold.synthesizer.verify.symbolic import conditions
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.change import Effect
from chainfold.synthesizer.verify.symbolic.events import DROPPED, Branches, Calling, Leaves, Machine
from chainfold.synthesizer.verify.symbolic.frame import Frame, Span, read, reads_ttl, unnamed
from chainfold.synthesizer.verify.symbolic.space import Set, Space

_NEEDS_IP = elements.MarkIP | elements.GetAddress | elements.DecrementTTL | elements.Gateway


class _Reads(NamedTuple):
    spans: list[Span]
    unnamed: list[tuple[v.Base, int]]
    ttl: bool


class Source(Machine[AtElement]):
    def __init__(self, space: Space, chain: Chain) -> None:
        super().__init__(space)
        self.chain = chain
        self._ranks = _ranks(chain)
        self._reads: dict[tuple[str, int], _Reads] = {}
        self._lists: dict[Hashable, dict[tuple[int | None, int], Set]] = {}

    def entry(self, port: str, frame: Frame, lenient: bool = False) -> Onward:
        if port not in self.chain.entries:
            return DROPPED
        return AtElement(self.chain.receivers[port], 0, frame, lenient=lenient)

    def rank(self, at: AtElement) -> int:
        return self._ranks[at.element]

    def effects(self, call: Calling[Any]) -> Iterator[Effect]:
        """Live routes may send a packet round a loop until its TTL ends. So a packet that the chain
        makes is taken to have any lower TTL too, and one lap of a proof stands for them all."""
        for effect in effects(self.space, call):
            sets = effect.change.sets
            if effect.makes and v.TTL in sets and self.chain.live_routers:
                lower = replace(effect.change, sets=sets | {v.TTL: (1, sets[v.TTL][1])})
                yield effect._replace(change=lower)
            else:
                yield effect

    def site(self, at: AtElement) -> Site:
        return Site(self.chain, self.chain.elements[at.element], at, read(self.space, at.frame))

    def step(self, at: AtElement) -> Branches[AtElement]:
        site = self.site(at)
        does, frame, now = site.element.behaviour, at.frame, site.reader
        if isinstance(does, _NEEDS_IP) and not frame.ip:
            return site.always(DROPPED)
        if at.lenient and (isinstance(does, elements.Gateway) or enforces_mtu(site.element)):
            return site.always(site.out(0))
        match does:
            case CheckIP() if at.lenient and frame.ip:
                return call_action(site._replace(at=at._replace(input=CHECKED)))
            case elements.Receive():
                group = v.GROUP if does.notes_broadcasts and not at.readdressed else 0
                hop = frame.term(v.DST) if does.marks_ip else 0
                fresh = at._replace(next_hop=hop, group=group, paints=(), noted=False)
                return site.always(site.out(0, fresh) if frame.ip or not does.marks_ip else DROPPED)
            case elements.Send():
                return site.always(self._send(site.element, does.device, at))
            case elements.Forward() | elements.MarkIP():
                return site.always(site.out(0))
            case elements.Discard():
                return site.always(DROPPED)
            case elements.DropBroadcasts():
                return site.when(site.came_for_group, site.out(1), site.out(0))
            case elements.Shift():
                return site.always(site.out(0, at._replace(start=at.start + does.count)))
            case elements.Encapsulate() if at.start == v.SHORTEST:
                header = {v.ETH_DST: does.destination, v.ETH_SRC: does.source}
                header |= {} if does.ethertype == v.IPV4 else {v.ETH_TYPE: does.ethertype}
                wrapped = at._replace(frame=frame.write(header), start=0, readdressed=True)
                sent = site.out(0, wrapped)
                if does.ethertype == v.IPV4:
                    return site.when(now[v.ETH_TYPE].equals(v.IPV4), sent, DROPPED)
                return site.always(sent)
            case elements.Branch():
                return self._branch(site, does)
            case elements.Routes():
                return self._route(site, does)
            case elements.GetAddress():
                start = 8 * (does.offset + (v.SHORTEST if does.base == "ip" else at.start))
                hop = frame.term(v.SRC if start == v.SRC.start else v.DST)
                return site.always(site.out(0, at._replace(next_hop=hop)))
            case elements.SetAddress():
                return site.always(site.out(0, at._replace(next_hop=does.address)))
            case elements.DecrementTTL():
                return _decrement(site, does)
            case elements.Gateway() if site.is_dead(1):
                stamped = frame._replace(stamps=(*frame.stamps, does.addresses))
                return site.always(site.out(0, at._replace(frame=stamped)))
            case elements.Translator(maps="flows"):
                spec = does.specs[at.input]
                has_flow = now.has("transport", 8) & now[v.PROTO].among(does.protocols)
                passed = site.out(spec) if isinstance(spec, int) else DROPPED
                return site.when(has_flow, Arrival(at._replace(watched=-1), does), passed)
        return call_action(site)

    def _send(self, element: Element, device: str, at: AtElement) -> Onward:
        name = elements.device_name(element.name, device)
        if at.start:
            cause = f"'{element.name}' can get packets without their Ethernet header"
            raise ChainfoldError(element.place, cause, "add an EtherEncap")
        if name not in self.chain.links:
            return Leaves(name, at.frame)
        peers = self.chain.inputs_after(element)
        return at._replace(element=peers[0].element, input=0, next_hop=0) if peers else DROPPED

    def _branch(self, site: Site, does: elements.Branch) -> Branches[AtElement]:
        at, now = site.at, site.reader
        if (at.element, at.start) not in self._reads:
            spans = conditions.spans((case.condition for case in does.cases), at.start)
            self._reads[at.element, at.start] = _Reads(spans, unnamed(spans), reads_ttl(spans))
        reads = self._reads[at.element, at.start]
        if now.is_disturbed(reads.unnamed) and not at.cleared:
            return self.pause(at)
        key = at.element, at.frame.ip, *map(now.span, reads.spans)
        if key not in self._lists and self.space.summaries:
            parts = self.space.summaries.of_filter(at.element, now, at.start) or {}
            self._lists[key] = {(output, 0): part for output, part in parts.items()}
        if not self._lists.get(key):
            holds = conditions.Holds(now, at.start)
            rules = ((holds(case.condition), (case.output, 0)) for case in does.cases)
            self._lists[key] = self.space.decide(rules, (None, 0))
        after = at._replace(cleared=False, watched=at.frame.ttl if reads.ttl else at.watched)
        return [(site.out(output, after), part) for (output, _), part in self._lists[key].items()]

    def _route(self, site: Site, does: elements.Routes) -> Branches[AtElement]:
        at = site.at
        key = at.element, at.next_hop
        if key not in self._lists:
            address = self.space.word(at.next_hop, 32)
            longest = sorted(does.routes, key=lambda route: route.mask, reverse=True)
            rules = ((address.masked(r.address, r.mask), (r.output, r.gateway)) for r in longest)
            self._lists[key] = self.space.decide(rules, (None, 0))
        return [
            (site.out(output, at._replace(next_hop=gateway or at.next_hop)), part)
            for (output, gateway), part in self._lists[key].items()
        ]


def _decrement(site: Site, does: elements.DecrementTTL) -> Branches[AtElement]:
    at, now = site.at, site.reader
    exempt = now.space.none if does.multicast else now[v.DST].masked(0xE << 28, 0xF << 28)
    seen = at if site.is_dead(1) else at._replace(watched=at.frame.ttl)
    lowered = seen._replace(frame=at.frame._replace(ttl=at.frame.ttl + 1))
    expired = now[v.TTL].between(0, 1)
    return site.first([(exempt, site.out(0)), (expired, site.out(1, seen))], site.out(0, lowered))


def _ranks(chain: Chain) -> dict[str, int]:
    """Numbers the elements in reverse postorder, so each ranks below those that it leads to."""

    done: list[str] = []
    seen = set()
    stack = [("", (chain.receivers[port] for port in chain.entries))]
    while stack:
        name = next((name for name in stack[-1][1] if name not in seen), None)
        if name is None:
            done.append(stack.pop()[0])
        else:
            seen.add(name)
            stack.append((name, (to.element for to in chain.inputs_after(chain.elements[name]))))
    return {name: -n for n, name in enumerate(done)}
