"""A chain as a table: for each fate, the packets that may meet it."""

from collections.abc import Iterable
from typing import NamedTuple

from chainfold.synthesizer.model.conntrack import State
from chainfold.synthesizer.model.runtime import LiveRouter
from chainfold.synthesizer.verify.machines.effects import ACTIONS
from chainfold.synthesizer.verify.machines.filter_effects import TESTING, outcome_phrase
from chainfold.synthesizer.verify.machines.tracking_effects import TRACKING, tracked_state
from chainfold.synthesizer.verify.source.search import ChainSearch, Move, Point
from chainfold.synthesizer.verify.source.site import AtElement
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.boxes import value_text
from chainfold.synthesizer.verify.symbolic.change import Change, Effect, commit
from chainfold.synthesizer.verify.symbolic.events import Calling, Leaves
from chainfold.synthesizer.verify.symbolic.frame import Frame
from chainfold.synthesizer.verify.symbolic.mappings import identity
from chainfold.synthesizer.verify.symbolic.routes import ROUTE, open_to_routes
from chainfold.synthesizer.verify.symbolic.space import Set, Space, Word
from chainfold.synthesizer.verify.symbolic.variables import Var

_RESOLVING = {"ARP_RESOLVE": 5, "NEXT_HOP": 6}  # How many words precede a fixed next hop.
_SHOWN = (v.ETH_SRC, v.ETH_DST, v.ETH_TYPE, v.DSCP, *v.TUPLE)


class Fate(NamedTuple):
    port: str
    writes: tuple[tuple[Var, tuple[int, int]], ...] = ()  # Each field's range of new values.
    ttl: int = 0
    gateways: frozenset[tuple[int, ...]] = frozenset()  # Those that fill in its IP options.
    actions: frozenset[tuple[str, tuple[int, ...]]] = frozenset()
    made: bool = False  # What leaves is not the packet, but an answer to it.
    live_routes: int = 0  # How many it takes.
    looped: bool = (
        False  # It takes more than there are routers, so its TTL and actions are left out.
    )
    state: State | None = None  # The state that the packet must have, if it is tracked.

    def after(self, change: Change) -> "Fate":
        """The same fate, for frames that have yet to meet `change`."""
        earlier = {var: ends for var, ends in change.sets.items() if ends != (0, var.full)}
        writes = earlier | dict(self.writes)
        shown = tuple((var, writes[var]) for var in _SHOWN if var in writes)
        ttl = 0 if self.looped else self.ttl + change.ttl
        return self if self.made else self._replace(writes=shown, ttl=ttl)

    def stamped(self, frame: Frame | None) -> "Fate":
        if self.made or not frame:
            return self
        return self._replace(gateways=self.gateways | set(frame.stamps))


class Way(NamedTuple):
    entry: str
    reply: bool  # Replies are described as the first translator that knows them restores them.
    state: State | None = None  # Set only where one of two chains that are compared tracks packets.


class FateSearch(ChainSearch):
    """Tells apart the destinations that have a live route, by taking each router's `specifics` to
    hold just those. So a change to its own routes shows as such, and not as one of many outcomes."""

    @property
    def routers(self) -> tuple[LiveRouter, ...]:
        return self._source.chain.live_routers

    def effects_of(self, call: Calling[AtElement]) -> Iterable[Effect]:
        routers = self.routers if call.action.name == ROUTE else ()
        name = next((r.specifics for r in routers if identity(r.name) == call.action.state), None)
        every = super().effects_of(call)
        if name is None:
            return every
        routed = self.space.member(name, v.DST) & open_to_routes(self.space, call.action)
        return (effect._replace(guard=routed if effect.route else ~routed) for effect in every)


def fates(search: FateSearch) -> dict[Way, dict[Fate, Set]]:
    """Works back from the exits, through every move, to the packets as they entered."""
    space = search.space
    found: dict[Way, dict[Fate, Set]] = {}
    known: dict[tuple[Point, str, Fate], Set] = {}
    waiting: dict[tuple[Point, str, Fate], Set] = {}  # Frames that meet again go on together.
    for point, entry in search.moves:
        if isinstance(leaves := point.event, Leaves):
            last = Fate(leaves.port).after(commit(leaves.frame)[0]).stamped(leaves.frame)
            waiting[point, entry, last] = space.all
    while waiting:
        point, entry, fate = next(iter(waiting))
        frames = waiting.pop((point, entry, fate))
        seen = known.get((point, entry, fate), space.none)
        known[point, entry, fate] = seen | frames
        for move in search.moves[point, entry]:
            # The ARP requests that a packet causes are no part of its fate.
            asks = move.action in _RESOLVING and move.effect and move.effect.makes
            if asks or not (part := frames & move.arrived & ~seen).satisfiable():
                continue
            if move.origin and (not move.reply or move.action in TRACKING):
                for change in reversed(move.changes):
                    part = change.before(space, _about_constants(space, change, part))
                if earlier := _earlier(fate, move, len(search.routers)):
                    key = move.origin, entry, earlier
                    waiting[key] = waiting.get(key, space.none) | (part & move.frames)
                continue
            table = found.setdefault(Way(entry, move.reply), {})
            part = space.forget(part, (v.GROUP, *space.spares.values()))
            bare = space[v.IHL].between(0, 5)
            unstamped = fate._replace(gateways=frozenset())
            for own, some in (fate, part & ~bare), (unstamped, part & bare):
                table[own] = table.get(own, space.none) | some
    return found


def _about_constants(space: Space, change: Change, frames: Set) -> Set:
    """A test of an address that `change` has made a constant is a test of that constant."""
    ranges = {var: change.sets[var] for var in (v.SRC, v.DST) if var in change.sets}
    words = {
        bits[var]: Word(space, [space.member(name, low)])
        for name, bits in space.members.items()
        for var, (low, high) in ranges.items()
        if low == high
    }
    return space.substitute(frames, words)


def _earlier(fate: Fate, move: Move, routers: int) -> Fate | None:
    """None for an answer to a packet that has looped: the first lap has shown the same answer."""
    route = move.effect.route if move.effect else None
    if route:
        fate = fate._replace(live_routes=fate.live_routes + 1)
    if move.action == "TRACK" and (state := tracked_state(move.words, move.effect)) is not None:
        if fate.state not in (None, state):  # Firewalls in a row are taken to agree on it.
            return None
        fate = fate._replace(state=state)
    if fate.made:
        return fate if fate.live_routes <= routers else None
    if move.effect and move.effect.makes:
        return Fate(
            fate.port, actions=frozenset({(move.action, move.words)}), made=True, state=fate.state
        )
    for change in reversed(move.changes):
        fate = fate.after(change)
    noted = {(move.action, move.words)} if move.action not in ("", "CHECK_IP", ROUTE) else set()
    if move.action in (*TRACKING, "NO_NEW_FLOW"):
        noted = set()
    if route:
        noted = {(ROUTE, (route.way, route.neighbour))}
    if move.action in TESTING and move.effect:
        # A bucket's name comes from its file, which the two chains of a diff need not share.
        words = (0, 0, *move.words[2:]) if move.action == "RATE_LIMIT" else move.words
        noted = {(move.action, (*words, move.effect.output))}
    if fate.looped or fate.live_routes > routers:
        return Fate(fate.port, fate.writes, looped=True, state=fate.state)
    return fate._replace(actions=fate.actions | noted).stamped(move.written)


def _action_phrase(name: str, words: tuple[int, ...], made: bool) -> str:
    if name in TESTING:
        return outcome_phrase(name, words)
    if name in _RESOLVING and words[_RESOLVING[name] :]:
        return f"by way of {value_text(v.DST, words[-1], words[-1])}"
    if made and name in ("CARRIER_NAT_OUT", "CARRIER_NAT_IN"):
        return "an ICMP error, if the NAT refuses it"
    return "by a live route" if name == ROUTE else ACTIONS[name]


def phrase(fate: Fate) -> str:
    done = [_action_phrase(name, words, fate.made) for name, words in sorted(fate.actions)]
    if fate.looped:
        done.append("after a loop of live routes")
    written = [f"{var}={value_text(var, *ends)}" for var, ends in fate.writes]
    if fate.ttl:
        written.append(f"ttl-{fate.ttl}")
    if fate.gateways:
        written.append("options filled in")
    how = f" with {' '.join(written)}" if written else ""
    return f"out of {fate.port}{how}" + (f" ({', '.join(dict.fromkeys(done))})" if done else "")
