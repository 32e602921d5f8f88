"""What one chain does that another does not."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from chainfold.common.source_quote import Sources
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.model.conntrack import TRACKED_STATES, State
from chainfold.synthesizer.reference.packet_text import packet_text
from chainfold.synthesizer.verify.compare.findings import interpret
from chainfold.synthesizer.verify.compare.witness import Example, Witness
from chainfold.synthesizer.verify.machines.tracking_effects import TRACKING, may_be_in
from chainfold.synthesizer.verify.source.chain import Source
from chainfold.synthesizer.verify.source.fates import Fate, FateSearch, Way, fates, phrase
from chainfold.synthesizer.verify.source.search import ChainSearch
from chainfold.synthesizer.verify.symbolic import boxes
from chainfold.synthesizer.verify.symbolic import variables as v
from chainfold.synthesizer.verify.symbolic.flows import Trail
from chainfold.synthesizer.verify.symbolic.space import Set, Space, bounded_memory, space_for

KINDS = {
    "allowed": "newly allowed", "dropped": "newly dropped", "elsewhere": "sent elsewhere",
    "rewritten": "rewritten or answered differently",
}  # fmt: skip
_UNUSUAL = "unusual packets, such as fragments, other frames than IPv4, or those with a low TTL"


class Side(NamedTuple):
    chain: Chain
    search: ChainSearch
    fates: dict[Way, dict[Fate, Set]]
    sources: Sources

    def passing(self, way: Way, port: str | None = None) -> Set:
        own = self.fates.get(way, {}).items()
        return self.search.space.union(s for f, s in own if not f.made and port in (None, f.port))

    @property
    def tracked_ways(self) -> list[Way]:
        return [way for way, own in self.fates.items() if any(f.state is not None for f in own)]

    def by_state(self, tracked: set[Way]) -> "Side":
        """The same side, with each of the `tracked` ways divided into one for each state."""
        found = {way: own for way, own in self.fates.items() if way not in tracked}
        for way, state in product(tracked, TRACKED_STATES):
            table = found[way._replace(state=state)] = {}
            for fate, frames in self.fates.get(way, {}).items():
                if fate.state in (None, state):
                    stateless = fate._replace(state=None)
                    table[stateless] = table.get(stateless, self.search.space.none) | frames
        return self._replace(fates=found)

    @property
    def answerable(self) -> Set:
        """The replies, as restored, to any flow that the chain can open."""
        restored = (flows.restoring().ensures for flows in self.search.flows.values())
        effects = (m.effect for moves in self.search.moves.values() for m in moves if m.effect)
        carried = {effect.change.ensures for effect in effects if effect.restores}
        return self.search.space.union(s for s in (*restored, *carried) if s is not None)


def diff(
    old: Chain,
    new: Chain,
    announce: Callable[[str], None],
    texts: Sequence[Mapping[str, str] | None] = (None, None),
) -> dict[str, Any]:
    """Ports are matched by name. `texts` are the two chains' files, if they are not on disk."""
    with bounded_memory():
        space, sides = space_for(old, new), []
        for name, chain, own in zip(("old", "new"), (old, new), texts, strict=True):
            announce(f"working out the {name} chain")
            search = FateSearch(Source(space, chain)).explore(chain.entries)
            sides.append(Side(chain, search, fates(search), Sources(own)))
        announce("comparing them")
        tracked = {way for side in sides for way in side.tracked_ways}
        comparison = _Comparison(space, *(side.by_state(tracked) for side in sides))
        found = _with_states_joined(comparison.changes())
    moved = _reattached(old, new)
    result = {"format": 1, "same": not found and not moved, "changes": found}
    return result | ({"opaque": moved} if moved else {})


def _with_states_joined(changes: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Says once what changes alike in several states, and names no state if that is in all."""
    joined: dict[tuple[object, ...], dict[str, Any]] = {}
    for change in changes:
        first = joined.setdefault((change["entry"], *_gist(change)), change)
        if first is not change:
            first["states"] += change["states"]
    for change in joined.values():
        if len(change["states"]) in (0, len(TRACKED_STATES)):
            del change["states"]
    return list(joined.values())


def _gist(change: dict[str, Any]) -> tuple[object, ...]:
    said = ((r["match"], *r["old"]["fates"], *r["new"]["fates"]) for r in change["rules"])
    return change["change"], change["replies"], *said


def _reattached(old: Chain, new: Chain) -> list[dict[str, str]]:
    before, after = ({f.name: f.attachment for f in chain.opaque} for chain in (old, new))
    return [
        {"name": name, "old": before.get(name, "absent"), "new": after.get(name, "absent")}
        for name in dict.fromkeys([*before, *after])
        if before.get(name) != after.get(name)
    ]


def _order(way: Way) -> tuple[str, bool, bool, int]:
    """NEW comes first, since its examples are the plainest."""
    return way.entry, way.reply, way.state is not State.NEW, way.state or 0


class _Comparison:
    def __init__(self, space: Space, old: Side, new: Side) -> None:
        self._space, self._old, self._new = space, old, new
        self._witness = Witness(space)
        self._usual = self._witness.ordinary & space[v.TTL].equals(64)

    def changes(self) -> Iterator[dict[str, Any]]:
        old, new = self._old, self._new
        for way in sorted(old.fates.keys() | new.fates.keys(), key=_order):
            care = self._witness.possible
            if way.state is not None:
                care &= may_be_in(self._space, way.state)
            if way.reply:  # What is taken off the TTL before the reply is found must not show.
                care &= old.answerable & new.answerable & self._space[v.TTL].between(0, 128)
            passing = care & (old.passing(way) | new.passing(way))
            for kind, frames in zip(KINDS, self._divided(way, care), strict=True):
                usual = frames & self._usual
                avoided, rules = passing & self._usual & ~usual, []
                if usual.satisfiable():
                    rules = boxes.rules(self._space, usual, avoided, self._usual & care)
                left = frames & ~self._space.keep(usual, boxes.fields_of(self._space))
                is_news = not rules or (kind != "rewritten" and self._is_more(left, usual))
                if is_news and left.satisfiable():
                    rules.append(boxes.Summary(_UNUSUAL, left))
                if said := [text for rule in rules if (text := self._described(way, rule))]:
                    states = [] if way.state is None else [way.state.name]
                    about = {"entry": way.entry, "replies": way.reply, "states": states}
                    yield about | {"change": kind, "rules": said}

    def _is_more(self, left: Set, usual: Set) -> bool:
        """Whether `left` is worth a line: packets without ports are not, beside a rule on their
        addresses."""
        about = self._space.keep(usual, (v.SRC, v.DST)) & self._space[v.DEPTH].between(v.LATER)
        return (left & ~about).satisfiable()

    def _divided(self, way: Way, care: Set) -> list[Set]:
        """The frames of `care` whose fate changes, for each of KINDS."""
        old, new, space = self._old, self._new, self._space
        before, after = old.passing(way), new.passing(way)
        one, other = old.fates.get(way, {}), new.fates.get(way, {})
        every = one.keys() | other.keys()
        ports = {fate.port for fate in every}
        moved = space.union(old.passing(way, port) ^ new.passing(way, port) for port in ports)
        changed = space.union(one.get(f, space.none) ^ other.get(f, space.none) for f in every)
        kinds = after & ~before, before & ~after, moved & before & after, changed & ~moved
        return [care & frames for frames in kinds]

    def _example(self, way: Way, frames: Set) -> Example | None:
        if not way.reply:
            return self._witness.example(frames, Trail(way.entry))
        for side in self._new, self._old:
            own = (moves for (_, entry), moves in side.search.moves.items() if entry == way.entry)
            hits = [
                move
                for moves in own
                for move in moves
                if move.reply and move.action not in TRACKING
            ]
            # A reply to a flow is a plainer example than an ICMP error or a fragment.
            for move in sorted(hits, key=lambda move: bool(move.action)):
                if example := self._witness.example(frames & move.arrived, move.trail):
                    return example
        return None

    def _described(self, way: Way, rule: boxes.Summary) -> dict[str, Any] | None:
        if not (example := self._example(way, rule.frames)):
            return None
        point = self._space.exactly(example.last)
        sent = [{"port": p, "text": packet_text(f), "frame": f.hex()} for p, f in example.packets]
        found: dict[str, Any] = {"match": rule.text, "packets": sent}
        for name, side in ("old", self._old), ("new", self._new):
            every = side.fates.get(way, {}).items()
            own = [phrase(fate) for fate, frames in every if (frames & point).satisfiable()]
            lines = interpret(side.chain, example, side.sources, way.state)[0]
            found[name] = {"fates": sorted(set(own)) or ["dropped"], "lines": lines}
        return found


def diff_lines(found: dict[str, Any]) -> list[str]:
    """Ports with the same rules share them, and the examples of the one that has the plainest."""
    alike: dict[tuple[object, ...], list[dict[str, Any]]] = {}
    for change in found["changes"]:
        alike.setdefault((*_gist(change), *change.get("states", ())), []).append(change)
    lines = [
        line
        for f in found.get("opaque", [])
        for line in (f"the opaque function {f['name']}", f"  old: {f['old']}", f"  new: {f['new']}")
    ]
    for group in alike.values():
        change = max(group, key=lambda c: len({p["port"] for p in c["rules"][0]["packets"]}))
        who = "replies into {}, by their inside addresses" if change["replies"] else "into {}"
        entries = " or ".join(each["entry"] for each in group)
        states = f", as {' or '.join(change['states'])}" if "states" in change else ""
        lines.append(f"{KINDS[change['change']]}, {who.format(entries)}{states}")
        for rule in change["rules"]:
            story = ", then ".join(packet["text"] for packet in rule["packets"])
            lines += [f"  {rule['match']}", f"    such as {story}"]
            for name, other in ("old", "new"), ("new", "old"):
                quoted = [line.partition(": ")[2] for line in rule[other]["lines"]]
                own = [
                    line for line in rule[name]["lines"] if line.partition(": ")[2] not in quoted
                ]
                more = f" and {n - 3} more" if (n := len(rule[name]["fates"])) > 3 else ""
                lines.append(f"    {name}: {'; or '.join(rule[name]['fates'][:3])}{more}")
                lines += [f"      {line}" for line in own[:3]]
    return lines or ["the two chains treat every packet alike"]
