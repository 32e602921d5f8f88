"""Runs the chain and its compiled files side by side, and notes where they part.

Each runs by itself to its next event. They must then leave by the same port with the same bytes, call
the same action on the same bytes, or use the same flow.
"""

from chainfold.synthesizer.verify.compare.calls import check_alone, make_call, read_in_turn
from chainfold.synthesizer.verify.compare.findings import Findings
from chainfold.synthesizer.verify.compare.lookups import arrive, bind_or_go_on, look_up_alone, reply
from chainfold.synthesizer.verify.compare.offloads import (
    SendsByRoute,
    look_up_in_switch,
    send_from_switch,
)
from chainfold.synthesizer.verify.compare.walk import Found, Pair, Passed, Walk
from chainfold.synthesizer.verify.machines.rack import LooksUpRoute, RackModel
from chainfold.synthesizer.verify.machines.rewriter import Asking
from chainfold.synthesizer.verify.source.chain import Source
from chainfold.synthesizer.verify.source.site import Arrival
from chainfold.synthesizer.verify.symbolic.events import (
    DROPPED,
    Broken,
    Calling,
    Event,
    Leaves,
    Reading,
)
from chainfold.synthesizer.verify.symbolic.flows import Trail
from chainfold.synthesizer.verify.symbolic.frame import Frame, differing
from chainfold.synthesizer.verify.symbolic.space import Set


class Lockstep(Walk):
    def __init__(self, source: Source, rack: RackModel, findings: Findings) -> None:
        super().__init__(source, rack, findings)
        self.exits: dict[tuple[str, int], tuple[Frame, Set, Trail]] = {}  # By port and rewriter.
        for port in source.chain.ports:
            for frame, start, frames, lenient in rack.entering(port):
                self.go(Pair(source.entry(port, frame, lenient), start), frames, Trail(port, start))

    def step(self, at: Pair, frames: Set, trail: Trail) -> None:
        chain, rack, context = at
        facts = dict(context.facts)
        asked = rack.lookup.query if isinstance(rack, Asking) else None
        flows = facts.get(asked) if asked else None
        hit = rack.lookup.hit(flows.mapping) if flows else None
        if isinstance(rack, Broken) and rack.lost:
            if self.differ(at._replace(chain=None), frames, trail, "state", "a packet goes astray"):
                self.go(at._replace(rack=DROPPED), frames, trail)
        elif asked and rack.at.frame.new_tuple:
            self.differ(at, frames, trail, why="the tuple is changed before its lookup")
        elif asked in facts and not hit and not rack.lookup.create:
            self.go(at._replace(rack=rack.at._replace(link=rack.lookup.miss)), frames, trail)
        elif isinstance(chain, Arrival):
            arrive(self, at, frames, trail)
        elif isinstance(chain, Reading) or isinstance(rack, Reading):
            read_in_turn(self, at, frames, trail)
        elif isinstance(chain, Passed):
            bind_or_go_on(self, at, frames, trail)
        elif asked and asked not in facts and not rack.lookup.create:
            self.ask_table(asked, at, frames, trail)
        elif (checks := [_checks(side) for side in (chain, rack)]).count(True) == 1:
            check_alone(self, at, checks.index(True), frames, trail)
        elif isinstance(rack, LooksUpRoute):
            look_up_in_switch(self, at, frames, trail)
        elif isinstance(rack, SendsByRoute):
            send_from_switch(self, at, frames, trail)
        elif isinstance(chain, Found) and (rack == DROPPED or (hit and flows is chain.flows)):
            reply(self, at, hit, frames, trail)
        elif asked and chain == DROPPED:
            look_up_alone(self, at, flows if hit else None, frames, trail)
        elif isinstance(chain, Calling) or isinstance(rack, Calling):
            make_call(self, at, frames, trail)
        elif isinstance(chain, Leaves) and isinstance(rack, Leaves) and chain.port == rack.port:
            if rack.server is not None:
                self.exits.setdefault((rack.port, rack.server), (rack.frame, frames, trail))
            parts = differing(self.space, frames, chain.frame, rack.frame)
            if not any(self.differ(at, part, trail) for part in parts) and context.pending_hops:
                why = "the chain opens a flow, and the program none"
                self.differ(at, frames, trail, "state", why)
        else:
            self.differ(at, frames, trail)


def _checks(event: Event) -> bool:
    return isinstance(event, Calling) and event.action.name == "CHECK_IP" and event.frame.ip
