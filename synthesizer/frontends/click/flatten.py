"""Expands compounds and variables, leaving primitive elements joined directly."""

from collections import ChainMap
from dataclasses import dataclass, field
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.frontends.click import arguments
from chainfold.synthesizer.frontends.click.lexer import Text
from chainfold.synthesizer.frontends.click.parser import Body, Compound, Connection, Formal, Port

MAX_ELEMENTS = 100_000
MAX_DEPTH = 100


class Instance(NamedTuple):
    name: str  # With the compounds around it: "outer/inner".
    kind: str
    arguments: list[Text]
    place: Place


@dataclass
class Flat:
    instances: dict[str, Instance] = field(default_factory=dict)
    connections: list[Connection] = field(default_factory=list)


def flatten(body: Body) -> Flat:
    """Expand a file's body. Connections in the result join primitive elements only."""
    expansion = _Expansion()
    expansion.expand(body, "", [], {}, 0)
    return Flat(expansion.instances, expansion.without_junctions())


@dataclass
class _Expansion(Flat):
    junctions: dict[str, Place] = field(default_factory=dict)

    def expand(
        self, body: Body, prefix: str, outer: list[dict[str, str]], own: dict[str, str], depth: int
    ) -> None:
        scopes = [*outer[: body.depth], own]  # Variables are lexically scoped.
        variables = ChainMap(*reversed(scopes))
        for name, (value, place) in [*body.defines.items()] * 2:  # Twice: one may use a later one.
            own[name] = arguments.substitute(Text(own.get(name, value), place), variables).text
        inputs = _port_counts([c.target for c in body.connections])
        outputs = _port_counts([c.source for c in body.connections])
        compounds = set()
        for name, (kind, config, place) in body.declarations.items():
            if len(self.instances) + len(self.junctions) > MAX_ELEMENTS or depth > MAX_DEPTH:
                cause = f"compounds expand past {MAX_ELEMENTS:,} elements or {MAX_DEPTH} levels"
                raise ChainfoldError(place, cause, "use fewer nested instances")
            given = arguments.split(arguments.substitute(config, variables))
            if isinstance(kind, Compound):
                shape = inputs.get(name, 0), outputs.get(name, 0)
                chosen = _choose(kind, name, shape, given, place)
                if not isinstance(chosen, str):
                    compounds.add(name)
                    inner = f"{prefix}{name}/"
                    self.junctions |= {inner + "input": place, inner + "output": place}
                    self.expand(chosen[0], inner, scopes, chosen[1], depth + 1)
                    continue
                kind = chosen
            if prefix + name in self.instances:
                raise ChainfoldError(place, f"'{prefix}{name}' is declared twice", "rename one")
            if kind is None:
                self.junctions[prefix + name] = place
            else:
                self.instances[prefix + name] = Instance(prefix + name, kind, given, place)

        def full(port: Port, end: str) -> Port:
            suffix = end if port.element in compounds else ""
            return Port(prefix + port.element + suffix, port.number)

        for source, target, place in body.connections:
            if body.depth and (source.element == "output" or target.element == "input"):
                cause = "a connection leaves 'output' or enters 'input'"
                raise ChainfoldError(place, cause, "packets go from 'input' to 'output'")
            self.connections.append(
                Connection(full(source, "/output"), full(target, "/input"), place)
            )

    def without_junctions(self) -> list[Connection]:
        onward: dict[Port, list[Port]] = {}
        for source, target, _ in self.connections:
            onward.setdefault(source, []).append(target)
        result = []
        for source, first, place in self.connections:
            if source.element in self.junctions:
                continue
            waiting, seen = [first], {first}
            while waiting:
                port = waiting.pop()
                if port.element not in self.junctions:
                    result.append(Connection(source, port, place))
                    continue
                if port not in onward:
                    cause = f"port {port.number} of this compound or group leads nowhere"
                    raise ChainfoldError(self.junctions[port.element], cause, "connect it")
                waiting += [target for target in onward[port] if target not in seen]
                seen.update(onward[port])
        return result


def _port_counts(ports: list[Port]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for element, number in ports:
        counts[element] = max(counts.get(element, 0), number + 1)
    return counts


def _choose(
    compound: Compound, name: str, shape: tuple[int, int], given: list[Text], place: Place
) -> tuple[Body, dict[str, str]] | str:
    """Pick the first overload that fits, with its bound arguments, or a built-in fallback."""
    offers = []
    kind: Compound | str | None = compound
    while isinstance(kind, Compound):
        for body in kind.overloads:
            inputs = _port_counts([c.source for c in body.connections]).get("input", 0)
            outputs = _port_counts([c.target for c in body.connections]).get("output", 0)
            bound = _bind(body.formals, given)
            if bound is not None and (inputs, outputs) == shape:
                return body, bound
            offers.append(f"{len(body.formals)}, {inputs} and {outputs}")
        kind = kind.fallback
    if kind is None:
        cause = f"'{name}' has {len(given)} arguments, {shape[0]} inputs and {shape[1]} outputs"
        raise ChainfoldError(place, cause, f"its class takes {', or '.join(offers)}")
    return kind


def _bind(formals: list[Formal], given: list[Text]) -> dict[str, str] | None:
    positional = [f.variable for f in formals if not f.keyword]
    keywords = {f.keyword: f.variable for f in formals if f.keyword}
    rest_variable = keywords.pop("__REST__", None)
    rest, found = arguments.take_keywords(given[len(positional) :], keywords)
    if len(given) < len(positional) or len(found) < len(keywords) or (rest and not rest_variable):
        return None
    bound = {variable: value.text for variable, value in zip(positional, given, strict=False)}
    bound |= {keywords[keyword]: value.text for keyword, value in found.items()}
    if rest_variable:
        bound[rest_variable] = ", ".join(value.text for value in rest)
    return bound
