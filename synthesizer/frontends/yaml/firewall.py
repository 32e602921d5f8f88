"""The `firewall` function: a filter for each direction, in a bump in the wire."""

from collections.abc import Iterator
from dataclasses import replace

from chainfold.common.errors import ChainfoldError, Place, Problems, quoted
from chainfold.common.files import read_text
from chainfold.synthesizer.frontends.acl.reader import (
    Selection,
    ipv6_filters,
    parse_filter,
    read_filter,
)
from chainfold.synthesizer.frontends.acl.stages import Filter
from chainfold.synthesizer.frontends.yaml import values
from chainfold.synthesizer.frontends.yaml.building import Function, Request, Sketch
from chainfold.synthesizer.frontends.yaml.connections import connection_table, reflexive_lists
from chainfold.synthesizer.frontends.yaml.document import Node
from chainfold.synthesizer.frontends.yaml.filter_elements import Direction, add_direction
from chainfold.synthesizer.frontends.yaml.linux_host import with_host
from chainfold.synthesizer.frontends.yaml.nat import FirewallNat
from chainfold.synthesizer.model.chain import Receive, Send


def build_firewall(request: Request) -> Function:
    settings, sketch = request.settings, Sketch(request)
    outer = ["outside"]
    sketch.device("inside")
    sketch.device("outside")
    for node in settings.each("exits"):
        if node.text in ("inside", "permit", "deny", *outer):
            raise ChainfoldError(node.place, f"the name '{node.text}' is taken", "choose another")
        outer.append(node.text)
        sketch.device(node.text, node)
    address = int(values.address(settings["address"])) if "address" in settings else 0
    directions = []
    problems = Problems()
    for way, binding, sources, targets in (
        ("outbound", "out", ["inside"], outer),
        ("inbound", "in", outer, ["inside"]),
    ):
        given = settings.members.get(way)
        with problems.noting():
            rules = _filter(request, given, binding, targets) if given else None
            directions.append(Direction(way, given or settings, rules, sources, targets, address))
    problems.check()
    is_stateful = any(each.filter and each.filter.reads_state for each in directions)
    if is_stateful:
        _refuse_fragment_lines([each.filter for each in directions if each.filter])
    table = connection_table(request)
    reflexive = reflexive_lists(table, [each.filter for each in directions])
    nat = FirewallNat(request, directions, is_stateful)
    with nat.around(sketch, table):
        for direction in nat.directions:
            add_direction(sketch, direction, table if is_stateful else None, reflexive)
    filters = [each.filter for each in directions if each.filter]
    warnings = [(own.source_of(place), text) for own in filters for place, text in own.warnings]
    elements = {
        name: replace(element, is_derived=not isinstance(element.behaviour, Receive | Send))
        for name, element in sketch.finish().elements.items()
    }
    return Function(elements, warnings=(*warnings, *nat.warnings))


def _refuse_fragment_lines(filters: list[Filter]) -> None:
    cause = "this line is about fragments, but a firewall that tracks state judges whole datagrams"
    remedy = "remove it, or move it to a firewall of its own before this one"
    problems = Problems()
    for rules in filters:
        for place in rules.fragment_lines:
            problems.add(ChainfoldError(rules.source_of(place), cause, remedy))
    problems.check()


def filtered_ipv6(request: Request) -> Iterator[tuple[str, Place]]:
    """The lines of the firewall's sources that filter IPv6, each with "outbound" or "inbound"."""
    for way, other, binding in ("outbound", "inbound", "out"), ("inbound", "outbound", "in"):
        if way not in request.settings:
            continue
        node = request.settings[way]
        selection = _selection(node, binding)
        found: tuple[Place | None, ...]
        if "file" in node:
            path = request.path(node["file"])
            found = ipv6_filters(read_text(path), Place(str(path)), selection)
        else:
            lines, places = zip(*node["rules"].lines(), strict=True)
            numbered = ipv6_filters("\n".join(lines), Place(node.place.file, 1), selection)
            found = tuple(place and places[place.line - 1] for place in numbered)
        yield from ((w, place) for w, place in zip((way, other), found, strict=True) if place)


def _selection(node: Node, binding: str) -> Selection:
    return Selection(
        format=node.text_of("format"),
        acl=node.text_of("acl"),
        interface=node.text_of("interface"),
        direction=node.text_of("direction") or (binding if "interface" in node else None),
        time_ranges=tuple((key.text, v.text == "active") for key, v in node.pairs("time_ranges")),
        chain=node.text_of("chain"),
        in_interface=node.text_of("in_interface"),
        out_interface=node.text_of("out_interface"),
    )


def _filter(request: Request, node: Node, binding: str, targets: list[str]) -> Filter:
    actions = tuple(_output(action, targets) for action in node.each("actions"))
    diversions = tuple((to.text, _output(way, targets)) for to, way in node.pairs("diversions"))
    sets = tuple(name.text for name, _ in request.root.pairs("sets"))
    selection = replace(
        _selection(node, binding), actions=actions, diversions=diversions, sets=sets
    )
    selection = with_host(selection, request, node, binding)
    if "file" in node:
        return read_filter(request.path(node["file"]), selection, node["file"].place)
    return _inline(node["rules"], selection)


def _output(action: Node, targets: list[str]) -> int | None:
    outputs = {"permit": 0, "deny": None} | {device: n for n, device in enumerate(targets)}
    if action.text not in outputs:
        remedy = f"write one of {', '.join(outputs)}, or list it under 'exits' for outbound rules"
        raise ChainfoldError(action.place, f"{quoted(action.text)} is not an action", remedy)
    return outputs[action.text]


def _inline(rules: Node, selection: Selection) -> Filter:
    """Reads rules written in the YAML. Several may share a line, so each is parsed under a number
    of its own."""
    lines, places = zip(*rules.lines(), strict=True)

    def placed(place: Place | None) -> Place:
        return places[place.line - 1] if place and 0 < place.line <= len(places) else rules.place

    try:
        read = parse_filter("\n".join(lines), Place(rules.place.file, 1), selection)
    except ChainfoldError as error:
        items = [item for item in rules.items() for _ in item.text.split("\n")]
        cut = {number: item for number, item in enumerate(items, 1) if item.may_be_cut}
        first, *others = (_blaming_commas(each, cut) for each in (error, *error.others))
        raise ChainfoldError(first.place, first.cause, first.remedy, (*others,)).moved(
            placed
        ) from None
    return replace(read, source_of=placed)


def _blaming_commas(error: ChainfoldError, cut: dict[int, Node]) -> ChainfoldError:
    """`cut` has the rules, by number, that may be only the rest of the one before."""
    if not error.place or error.place.line not in cut:
        return ChainfoldError(error.place, error.cause, error.remedy)
    rest = quoted(cut[error.place.line].text)
    cause = f"YAML split the rules at the comma before {rest}, and {error.cause}"
    return ChainfoldError(
        error.place, cause, "if the comma is part of a rule, put that rule in quotes"
    )
