"""Takes from a compile all that a rack needs of it."""

from collections.abc import Iterable, Iterator

from chainfold.common.errors import ChainfoldError, Place
from chainfold.common.prefixes import Prefix, prefix_of
from chainfold.controller.build.build import Build
from chainfold.controller.build.needs import needs_of
from chainfold.controller.build.program_shape import tagged_digest
from chainfold.controller.build.rule_counters import RuleCounters
from chainfold.synthesizer.backends.entries import Entry
from chainfold.synthesizer.backends.openflow.errands import MOST_NUMBERS
from chainfold.synthesizer.driver import Compiled
from chainfold.synthesizer.frontends.bundle import Bundle
from chainfold.synthesizer.ir.plan import Invoke, bottom_up
from chainfold.synthesizer.model.carrier_nat import CarrierNat, size_of
from chainfold.synthesizer.model.chain import Chain, Translator
from chainfold.synthesizer.passes.lower.counted_lines import counted_places
from chainfold.synthesizer.report import report


def _nat_prefixes(
    chain: Chain, nats: Iterable[CarrierNat]
) -> Iterator[tuple[str, tuple[Prefix, ...]]]:
    for nat in nats:
        for what, own in ("all subscribers", nat.subscribers), ("the whole pool", nat.pool):
            prefixes = (prefix_of(int(each.network_address), each.prefixlen) for each in own)
            yield f"{what} of {nat.name}", tuple(prefixes)
    for element in chain.elements.values():
        if isinstance(does := element.behaviour, Translator) and does.maps != "addresses":
            for pattern in does.patterns:
                if pattern.src is not None:
                    yield "a NAPT's public address", (prefix_of(pattern.src),)


def pack(name: str, bundle: Bundle, chain: Chain, compiled: Compiled) -> Build:
    pipeline, placement, plan = compiled.pipeline, compiled.placement, compiled.plan
    assert pipeline and placement
    if len(placement.numbers) > MOST_NUMBERS:
        cause = f"the chain has over {MOST_NUMBERS:,} classes and lists"
        raise ChainfoldError(None, cause, "split it")
    counted = sorted(counted_places(chain)) if compiled.options.keep_rules else []
    lines: dict[tuple[str, int], int] = {}

    def line(place: Place) -> int:
        return lines.setdefault(place[:2], len(lines))

    counters = RuleCounters(compiled)
    class_tables = {table.id for table in pipeline.tables if table.kind == "class"}
    texts = {leaf: report.describe(plan, leaf) for _, leaf in placement.leaves}

    def note(entry: Entry) -> int | str | None:
        if not entry.note:
            return None
        place, leaf = entry.note
        if entry.key.table in class_tables:
            return texts[leaf]
        return line(place) if place and counters.in_switch(place, leaf) else None

    entries = tuple([Entry(e.key, e.instructions, note(e)) for e in pipeline.entries])
    actions = [
        node.action for node in bottom_up(plan.segments.values()) if isinstance(node, Invoke)
    ]
    nats = dict.fromkeys(action.nat for action in actions if action.nat)
    tracked = {a.connections.label: a.state for a in actions if a.connections}
    counted_lines = tuple(dict.fromkeys(map(line, counted)))
    outcomes = tuple((*at, line(place)) for at, place in counters.in_rewriters().items())
    return Build(
        plan.ports,
        pipeline.tables,
        pipeline.bank_size,
        entries,
        pipeline.offloads,
        pipeline.sets,
        pipeline.route_offloads,
        pipeline.coded,
        id=name,
        sources=bundle,
        target=compiled.options.target,
        program=compiled.program.data,
        tagged=tagged_digest(counters.program),
        lines=tuple(lines),
        counted=counted_lines,
        outcomes=outcomes,
        pools=tuple(
            (n.name, size_of(n.pool) * (n.division.high - n.division.low + 1)) for n in nats
        ),
        nat_prefixes=tuple(dict.fromkeys(_nat_prefixes(chain, nats))),
        state_tables=len(plan.shard_by) + len(nats),
        connection_tables=tuple(
            (label, compiled.program.states.index(tracked[label])) for label in sorted(tracked)
        ),
        pinned=plan.pinned,
        warnings=tuple(report.report(compiled)["warnings"]),
        ring_ports=chain.ring_ports,
        address_sets=chain.sets,
        live_routers=chain.live_routers,
        needs=needs_of(chain, compiled),
    )
