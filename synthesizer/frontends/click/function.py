"""Reads one Click file as one function: configures its elements and checks their wiring."""

from collections.abc import Mapping

from chainfold.common.errors import ChainfoldError, Place, counted
from chainfold.synthesizer.frontends.click import queues, values
from chainfold.synthesizer.frontends.click.combos import expand_combos
from chainfold.synthesizer.frontends.click.context import Context, ElementClass
from chainfold.synthesizer.frontends.click.elements import CLASSES
from chainfold.synthesizer.frontends.click.flatten import Flat, Instance, flatten
from chainfold.synthesizer.frontends.click.lexer import Text
from chainfold.synthesizer.frontends.click.parser import Connection, parse
from chainfold.synthesizer.frontends.click.refusals import refuse_unknown
from chainfold.synthesizer.model.chain import Element, Input, Translator


def read_function(
    name: str, text: str, file: str, defines: Mapping[str, str] | None = None
) -> dict[str, Element]:
    """Return the elements of Click source `text`, named "`name`/element".

    `defines` set variables, and override the file's own `define`.
    """
    body = parse(text, file)
    body.defines.update({key: Text(value, Place(file)) for key, value in (defines or {}).items()})
    flat = expand_combos(flatten(body))
    classes = CLASSES | queues.SHAPERS if queues.may_drop_pacing(body.defines) else CLASSES
    refuse_unknown(flat.instances.values(), classes)
    wires = _wires(flat)
    names = values.address_names(name, list(flat.instances.values()))
    elements = {}
    for instance in flat.instances.values():
        outputs = _outputs(instance, classes[instance.kind], wires.get(instance.name, {}))
        addresses = values.Addresses(names, values.scope_of(instance.name))
        context = Context(instance, addresses, flat.instances, len(outputs))
        behaviour = classes[instance.kind].configure(context)
        targets = tuple(Input(f"{name}/{c.target.element}", c.target.number) for c in outputs)
        full = f"{name}/{instance.name}"
        elements[full] = Element(full, instance.kind, behaviour, targets, instance.place)
    for _, target, place in flat.connections:
        element = elements[f"{name}/{target.element}"]
        most = classes[element.kind].inputs
        if isinstance(element.behaviour, Translator):
            most = len(element.behaviour.specs)
        if target.number >= most:
            raise _no_such_port(target.element, "input", most, target.number, place)
    return elements


def _no_such_port(name: str, side: str, count: int, number: int, place: Place) -> ChainfoldError:
    cause = f"'{name}' has {counted(count, side)}, but {side} {number} is connected"
    return ChainfoldError(place, cause, f"{side}s count from 0")


def _wires(flat: Flat) -> dict[str, dict[int, Connection]]:
    wires: dict[str, dict[int, Connection]] = {}
    for connection in flat.connections:
        name, number = connection.source
        first = wires.setdefault(name, {}).setdefault(number, connection)
        if first.target != connection.target:
            cause = f"output {number} of '{name}' already leads to '{first.target.element}'"
            raise ChainfoldError(connection.place, cause, "an output takes one connection")
    return wires


def _outputs(
    instance: Instance, kind: ElementClass, wired: dict[int, Connection]
) -> list[Connection]:
    least, most = kind.outputs
    highest = max(wired, default=-1)
    if highest >= most:
        raise _no_such_port(instance.name, "output", most, highest, wired[highest].place)
    for number in range(max(least, highest + 1)):
        if number not in wired:
            cause = f"output {number} of '{instance.name}' is not connected"
            raise ChainfoldError(instance.place, cause, "connect it, to Discard if it should drop")
    return [wired[number] for number in sorted(wired)]
