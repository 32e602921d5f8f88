"""Replaces IPInputCombo and IPOutputCombo with the elements that they stand for."""

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.frontends.click import arguments
from chainfold.synthesizer.frontends.click.flatten import Flat, Instance
from chainfold.synthesizer.frontends.click.lexer import Text
from chainfold.synthesizer.frontends.click.parser import Connection, Port

# Each part's class and arguments, and the combo's output that the part's output 1 is.
_Parts = list[tuple[str, list[Text], int | None]]


def _input_parts(combo: Instance) -> _Parts:
    colour, *rest = combo.arguments or [Text("", combo.place)]
    if rest and rest[0].text[:1].isdigit():  # A bare list is of bad sources.
        rest[0] = Text(f"BADSRC {rest[0].text}", rest[0].place)
    return [
        ("Paint", [colour], None),
        ("Strip", [Text("14", combo.place)], None),
        ("CheckIPHeader", rest, None),
    ]


def _output_parts(combo: Instance) -> _Parts:
    given = arguments.Keywords(combo.kind, combo.place, combo.arguments, "COLOR IPADDR MTU")
    colour, address, mtu = (
        [Text(given.get(name, str, "a value"), combo.place)] for name in ("COLOR", "IPADDR", "MTU")
    )
    return [
        ("DropBroadcasts", [], None),
        ("PaintTee", colour, 1),
        ("IPGWOptions", address, 2),
        ("FixIPSrc", address, None),
        ("DecIPTTL", [], 3),
        ("CheckLength", mtu, 4),
    ]


_COMBOS = {"IPInputCombo": _input_parts, "IPOutputCombo": _output_parts}


def expand_combos(flat: Flat) -> Flat:
    result = Flat()
    ends: dict[tuple[str, int], Port] = {}  # What each output of a combo becomes.
    for name, instance in flat.instances.items():
        if instance.kind not in _COMBOS:
            result.instances[name] = instance
            continue
        last = None
        for kind, given, side in _COMBOS[instance.kind](instance):
            part = f"{name}@{kind}" if last else name
            result.instances[part] = Instance(part, kind, given, instance.place)
            if last:
                result.connections.append(Connection(Port(last, 0), Port(part, 0), instance.place))
            ends[name, 0], last = Port(part, 0), part
            if side:
                ends[name, side] = Port(part, 1)
    for source, target, place in flat.connections:
        if (source.element, 0) in ends and source not in ends:
            cause = f"'{source.element}' has no output {source.number}"
            raise ChainfoldError(place, cause, "outputs count from 0")
        result.connections.append(Connection(ends.get(source, source), target, place))
    return result
