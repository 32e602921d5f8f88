"""Each form as lines of text, for `chainfold compile --dump`. No program reads these."""

from collections.abc import Callable, Iterable, Iterator
from ipaddress import IPv4Address

from chainfold.common.prefixes import prefix_text
from chainfold.synthesizer.ir import graph, plan
from chainfold.synthesizer.ir.placement import Placement
from chainfold.synthesizer.model.chain import Branch, Chain, Routes
from chainfold.synthesizer.model.fields import Field
from chainfold.synthesizer.model.match import Condition, Rule, T


def show_chain(chain: Chain) -> Iterator[str]:
    yield f"entries: {' '.join(chain.entries)}; exits: {' '.join(chain.exits)}"
    yield from (f"link {one} {other}" for one, other in chain.links.items() if one <= other)
    for each in chain.sets:
        yield f"set {each.name}: {len(each.members)} listed, of at most {each.limit}"
    for router in chain.live_routers:
        yield f"live router {router.name}: owns {' '.join(map(prefix_text, router.own))}"
    for name, element in chain.elements.items():
        yield f"{name} :: {element.kind}  # {element.place}"
        does = element.behaviour
        rows = does.cases if isinstance(does, Branch) else [does]
        yield from (f"  {row}" for row in (does.routes if isinstance(does, Routes) else rows))
        yield from (f"  [{n}] -> [{at}] {to}" for n, (to, at) in enumerate(element.outputs))


def show_graph(source: graph.Graph) -> Iterator[str]:
    yield from (f"port {port} -> {node}" for port, node in source.entries.items())
    for number, (node, place) in enumerate(zip(source.nodes, source.places, strict=True)):
        if isinstance(node, graph.Test):
            yield f"{number}: test  # {place}"
            yield from _rules(node.rules, node.default, str)
        elif isinstance(node, graph.Call):
            yield f"{number}: {node.action.name} -> {list(node.outputs)}  # {place}"
        else:
            yield f"{number}: {node}  # {place}"


def show_plan(source: plan.Plan) -> Iterator[str]:
    yield from (f"{source.ports[port]} -> segment {n}" for port, n in source.entries.items())
    yield from (f"{t.name} is sharded by {key or 'nothing'}" for t, key in source.shard_by.items())
    nodes = reversed(plan.bottom_up(source.segments.values()))
    names = {node: f"n{number}" for number, node in enumerate(nodes)}
    yield from (f"segment {number} -> {names[root]}" for number, root in source.segments.items())
    for node, name in names.items():
        yield f"{name}: {_step(node, source.ports)}"
        if isinstance(node, plan.Decision):
            yield from _rules(node.rules, node.default, names.__getitem__)


def show_placement(placement: Placement, ports: tuple[str, ...]) -> Iterator[str]:
    def namer(kind: str) -> Callable[[plan.Node], str]:
        return lambda node: "drop" if node == plan.Drop() else f"n{placement.number(kind, node)}"

    for side, names in zip(("source", "destination"), placement.sets, strict=True):
        if names:
            yield f"sets by {side}: {' '.join(names)}"
    for port, kind, node, guards in placement.starts:
        yield f"{kind} from {ports[port]}:"
        yield from _rules(guards, node, namer(kind))
    for level, stage in enumerate(placement.stages):
        for kind, decision in stage:
            yield f"{namer(kind)(decision)}: stage {level} for {kind}"
            yield from _rules(decision.rules, decision.default, namer(kind))
    for leaf in dict.fromkeys(leaf for _, leaf in placement.leaves):
        where = "rewriter" if leaf in placement.shard_fields else "switch"
        yield f"{namer('')(leaf)}: in the {where}, {_step(leaf, ports)}"
        if router := placement.routed.get(leaf):
            yield f"  or in the switch, by {' '.join(placement.route_exits[router])}"


def _rules(rules: Iterable[Rule[T]], default: T, name: Callable[[T], str]) -> Iterator[str]:
    for match, target, _ in rules:
        yield f"  {' '.join(map(_condition, match)) or 'any'} -> {name(target)}"
    yield f"  else -> {name(default)}"


def _condition(c: Condition) -> str:
    if interval := c.interval():
        return _range(c.field, *interval)
    return f"{_range(c.field, c.low, c.high)}&{c.mask:#x}={c.value:#x}"


def _range(field: Field, low: int, high: int) -> str:
    show = {32: IPv4Address, 48: hex}.get(field.bits, str)
    return f"{field}={show(low)}" + (f"..{show(high)}" if high > low else "")


def _step(step: plan.Node | plan.Next, ports: tuple[str, ...]) -> str:
    """What a leaf writes and does, then each way on from it."""
    words = []
    if isinstance(step, plan.Emit | plan.Apply | plan.Split | plan.Invoke):
        words = [_range(field, value, value) for field, value in step.edit.values]
        words += [f"options({IPv4Address(own[0])})" for own in step.edit.gateways]
        if step.edit.ttl:
            words.append(f"ttl-{step.edit.ttl}")
    match step:
        case plan.Emit():
            words.append(f"out {ports[step.port]}")
        case plan.Resume():
            words.append(f"segment {step.segment}")
        case plan.Invoke():
            words.append(step.action.name)
        case plan.Lookup():
            words.append("create" if step.create else "reply" if step.reply else "forward")
            words += ["+".join(hop.table.name for hop in rule.hops) for rule, _ in step.hits]
        case _:
            words.append(type(step).__name__.lower())
    return " ".join([*words, *(f"[{_step(to, ports)}]" for to in plan.continuations(step))])
