"""Divides a plan between a switch and the rewriters, whatever language the switch speaks.

The switch keeps every decision that it can make. A packet that needs a lookup is tagged with its
class. One that the switch cannot classify, or cannot write, goes to a rewriter `Unclassified`. So
does one for a ring, and one that the switch might misjudge (see `guards`).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from chainfold.synthesizer.ir.placement import Placement, Start
from chainfold.synthesizer.ir.plan import (
    Decision,
    Drop,
    Edit,
    Emit,
    Node,
    Plan,
    Unclassified,
    bottom_up,
    has_class,
)
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.fields import FRAGMENT, IHL, LENGTH, PROTO
from chainfold.synthesizer.model.match import Condition, Match, Rule, between, exact_value
from chainfold.synthesizer.passes import specialise
from chainfold.synthesizer.passes.explore.sharding import shard_keys
from chainfold.synthesizer.passes.place.guards import BlindSpot, BlindSpotAnalysis
from chainfold.synthesizer.passes.place.nexthop_offload import find_offloads
from chainfold.synthesizer.passes.place.route_offload import FORWARDED, HOP, find_exits, find_routed
from chainfold.synthesizer.passes.place.sets import choose_sets, seeing, set_names
from chainfold.synthesizer.passes.prune.decisions import DESPERATE, Decisions
from chainfold.synthesizer.passes.specialise import FrameKind

MAX_EXPANSION = 1024  # Entries for one rule. Past it, the rule is left to the rewriters.
_ANY_FRAGMENT = between(FRAGMENT, 1)


@dataclass(frozen=True)
class Capabilities:
    """What a target's switch can do."""

    kinds: dict[str, FrameKind]  # The kinds of frame that the switch tells apart at its entry.
    visible: Callable[[str, Match], Match]  # The part of a match that it can test, by kind.
    writes: Callable[[str, Edit], bool]  # Whether it can make an edit to frames of a kind.
    can_tag: Callable[[str], bool]  # Whether frames of a kind can carry a class tag.
    stages: int
    sees_length: bool
    # Turns nodes into equivalent ones that take fewer entries, and perhaps more stages.
    cheapen: Callable[[list[Node], Decisions], list[Node]] | None = None
    blind_spots: Sequence[BlindSpot] = ()  # Among the frames that it takes for the kind "ipv4".
    unparsed: Match | None = None  # How it shows IPv4 that it takes for "ipv4" but cannot parse.
    mislabelled: Match | None = None  # The IPv4 on which its class tag may come out wrong.
    set_bits: int = 0  # How many address sets it can test by each address. `visible` sees none.


def place(plan: Plan, decisions: Decisions, capabilities: Capabilities) -> Placement:
    """Fit the entry segments of `plan` into a switch. It assumes that `decisions` made the plan.

    Each frame of the switch's kinds comes to the leaf that the plan gives it, or else to
    `Unclassified`. The exceptions are the deviations that the target's back end reports.
    """
    ports = [port for port in plan.entries if port not in plan.ring_ports]
    roots = [plan.segments[plan.entries[port]] for port in ports]
    starts: list[Start] = []
    stages: list[list[tuple[str, Decision]]] = []
    limited = set() if capabilities.sees_length else _limited_by_mtu(plan, decisions)
    spots = [BlindSpotAnalysis(decisions.headers, spot) for spot in capabilities.blind_spots]
    fitting = capabilities
    if plan.reads_sets:
        members = choose_sets(roots, capabilities.set_bits if capabilities.can_tag("ipv4") else 0)
        fitting = replace(capabilities, visible=seeing(members, capabilities.visible))
        # A guard tests no set.
        capabilities = replace(capabilities, visible=seeing((), capabilities.visible))
    for name in capabilities.kinds:
        nodes = _fit(roots, name, decisions, fitting, plan.ring_ports, limited)
        for port, root, node in zip(ports, roots, nodes, strict=True):
            guards = _guards(root, node, capabilities, spots) if name == "ipv4" else ()
            if guards or node != Drop():
                starts.append(Start(port, name, node, guards))
        for decision, level in _levels(nodes).items():
            stages += [[] for _ in range(level + 1 - len(stages))]
            stages[level].append((name, decision))
    leaves = dict.fromkeys(
        (start.port, leaf)
        for start in starts
        for leaf in bottom_up(start.targets)
        if not isinstance(leaf, Decision | Drop)
    )
    named: list[tuple[str, Node]] = [decision for stage in stages for decision in stage]
    named += dict.fromkeys(("", leaf) for _, leaf in leaves)
    shard_fields = shard_keys(plan, [leaf for _, leaf in leaves if not isinstance(leaf, Emit)])
    unlimited = [leaf for leaf in shard_fields if leaf not in limited]
    routed = find_routed(unlimited) if _can_route(capabilities) else {}
    entries = [(port, leaf) for port, leaf in leaves if leaf in routed]
    exits = find_exits(plan, decisions, entries, capabilities.sees_length)
    return Placement(
        tuple(capabilities.kinds),
        tuple(starts),
        tuple(map(tuple, stages)),
        tuple(leaves),
        {key: number for number, key in enumerate(named, 1)},
        shard_fields,
        find_offloads(plan, unlimited, capabilities.writes),
        set_names([decision for stage in stages for _, decision in stage if plan.reads_sets]),
        {leaf: router for leaf, router in routed.items() if exits[router]},
        {router: own for router, own in exits.items() if own},
    )


def _can_route(capabilities: Capabilities) -> bool:
    """Whether the switch can pick out the packets that live routes simply forward, and forward them."""
    return capabilities.visible("ipv4", FORWARDED) == FORWARDED and capabilities.writes("ipv4", HOP)


def _limited_by_mtu(plan: Plan, decisions: Decisions) -> set[Node]:
    """The nodes whose packets may be too long for their way out, though they came in legitimately.

    A switch that cannot see lengths must not forward those. It would neither fragment them nor send
    an ICMP error, so path MTU discovery would hang.
    """
    limited: set[Node] = set()
    mtus = dict(plan.link_mtus)
    usual = tuple(c for c in specialise.assumed_conditions(plan) if c.field is not LENGTH)
    analyses: dict[int, BlindSpotAnalysis] = {}  # Ports of one MTU share the work on common nodes.
    for port, segment in plan.entries.items():
        longest = mtus[port] + fields.ETHERNET_BYTES if port in mtus else LENGTH.full
        if longest <= specialise.longest_frame(plan):
            continue
        if longest not in analyses:
            packets = FrameKind((*usual, between(LENGTH, 34, longest)))
            spot = BlindSpot((), packets, lambda field: field is LENGTH)
            analyses[longest] = BlindSpotAnalysis(decisions.headers, spot)
        limited.update(bottom_up(analyses[longest].misjudged(plan.segments[segment])))
    return limited


def _guards(
    root: Node, fitted: Node, capabilities: Capabilities, spots: list[BlindSpotAnalysis]
) -> tuple[Rule[Node], ...]:
    """The rules that keep doubtful IPv4 from `fitted`, which is the switch's part of `root`."""
    if fitted == Unclassified():
        return ()
    guards: list[Rule[Node]] = []
    if capabilities.unparsed and fitted != Drop() and _reads_ip(root):
        guards.append(Rule(capabilities.unparsed, Drop()))  # Any receiver would drop it.
    if capabilities.mislabelled and any(map(has_class, bottom_up([fitted]))):
        guards.append(Rule(capabilities.mislabelled, Unclassified()))
    for analysis in spots:
        matches = analysis.guards(root, lambda match: capabilities.visible("ipv4", match))
        if any(exact_value(match, PROTO) is None for match in matches):
            guards += [Rule(match, fitted) for match in analysis.spot.apart_from]
        guards += [Rule(match, Unclassified()) for match in matches]
    return tuple(guards)


def _reads_ip(root: Node) -> bool:
    lists = (node.rules for node in bottom_up([root]) if isinstance(node, Decision))
    read = (c.field for rules in lists for rule in rules for c in rule.match)
    return any(field not in (fields.ETH_DST, fields.ETH_SRC, fields.ETH_TYPE) for field in read)


def _fit(
    roots: list[Node],
    name: str,
    decisions: Decisions,
    capabilities: Capabilities,
    rings: frozenset[int],
    limited: set[Node],
) -> list[Node]:
    """One node for each root, made only of what the switch can do for frames of kind `name`."""

    def feasible(node: Node) -> Node:
        if isinstance(node, Emit):
            able = node.port not in rings and capabilities.writes(name, node.edit)
            return node if able and not (name == "ipv4" and node in limited) else Unclassified()
        tagged = has_class(node) and capabilities.can_tag(name)
        return node if tagged or isinstance(node, Drop | Decision) else Unclassified()

    def seen(rule: Rule[Node]) -> Rule[Node]:
        visible = capabilities.visible(name, rule.match)
        if visible == rule.match:
            return rule
        if _ANY_FRAGMENT in visible:  # Fragments are too few to be worth an entry for each IHL.
            visible = tuple(c for c in visible if c.field is not IHL)
        return Rule(visible, Unclassified(), rule.place)

    for growth in (1, 4, DESPERATE):  # Merge harder only if the switch has too few tables.
        nodes = specialise.specialise(decisions, roots, capabilities.kinds[name], growth)
        nodes = decisions.rebuild(nodes, seen, feasible)
        late = {d for d, level in _levels(nodes).items() if level >= capabilities.stages}
        if not late:
            cheaper = capabilities.cheapen(nodes, decisions) if capabilities.cheapen else nodes
            fits = all(level < capabilities.stages for level in _levels(cheaper).values())
            return cheaper if fits else nodes
    return decisions.rebuild(nodes, lambda rule: rule, lambda n: Unclassified() if n in late else n)


def _levels(roots: list[Node]) -> dict[Decision, int]:
    """The earliest stage that each decision can be in."""
    levels: dict[Decision, int] = {}
    for node in reversed(bottom_up(roots)):
        if isinstance(node, Decision):
            level = levels.setdefault(node, 0)
            for target in node.targets:
                if isinstance(target, Decision):
                    levels[target] = max(levels.get(target, 0), level + 1)
    return levels


def visible_part(match: Match, entries_for: Callable[[Condition], int | None]) -> Match:
    """The conditions that a switch can test, given how many entries each takes if it can."""
    kept, entries = [], 1
    for condition in match:
        count = entries_for(condition)
        if count is None and condition.field is FRAGMENT and not condition.holds(0):
            condition = _ANY_FRAGMENT  # A switch may see that it is one, but not its offset.
            count = entries_for(condition)
        if count is not None and entries * count <= MAX_EXPANSION:
            kept.append(condition)
            entries *= count
    return tuple(kept)


def priorities(decision: Decision) -> list[int]:
    """Falling priorities for the rules. The default gets 1, and a table miss 0.

    Neighbours share one where their order cannot matter: when they have the same target, or the
    same masks, as routes of one length do.
    """
    ranks, rank = [], 0
    targets: set[int] = set()
    shapes: set[object] = set()
    matches: set[Match] = set()
    for match, target, _ in decision.rules:
        shape = tuple((c.field, c.mask, c.low, c.high) for c in match)
        if (targets - {id(target)} and shapes - {shape}) or match in matches:
            rank += 1
            targets, shapes, matches = set(), set(), set()
        if len(targets) < 2:
            targets.add(id(target))
        if len(shapes) < 2:
            shapes.add(shape)
        matches.add(match)
        ranks.append(rank)
    return [rank - own + 2 for own in ranks]
