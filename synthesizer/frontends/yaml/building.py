"""What the kinds of function share: their inputs, their result, and Click text to describe them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.frontends.click.function import read_function
from chainfold.synthesizer.frontends.yaml.document import Node
from chainfold.synthesizer.model.chain import Behaviour, Branch, Element, Routes
from chainfold.synthesizer.model.opaque import Opaque
from chainfold.synthesizer.model.runtime import LiveRouter

ARP, IPV4, ANY_FRAME = "12/0806", "12/0800", "-"  # As Classifier patterns.


@dataclass(frozen=True)
class Request:
    """One entry of `functions`, which the schema has accepted."""

    name: str
    settings: Node
    folder: Path  # Of the chain file.
    defines: Mapping[str, str]
    root: Node  # The whole file.

    def path(self, node: Node) -> Path:
        return self.folder / node.text


class Function(NamedTuple):
    elements: dict[str, Element]
    inside: str = "inside"  # The devices by which it is joined when the chain lists no links.
    outside: str = "outside"
    opaque: Opaque | None = None
    live: LiveRouter | None = None  # Its interfaces' ports are not yet known.
    warnings: tuple[tuple[Place, str], ...] = ()


class Sketch:
    """A function as lines of Click, each of which stands for a line of the YAML.

    The text may hold only our own words, parsed values, and names that match the schema's `name`.
    Rules and routes never pass through it: `finish` puts them into elements left empty for them.
    """

    def __init__(self, request: Request) -> None:
        self._request = request
        self._lines: list[str] = []
        self._places: list[Place] = []
        self._given: dict[str, tuple[str, Behaviour]] = {}

    @property
    def function_name(self) -> str:
        return self._request.name

    def add(self, line: str, source: Node | None = None) -> None:
        self._lines.append(line + ";")
        self._places.append((source or self._request.settings).place)

    def element(self, name: str, kind: str, behaviour: Behaviour, place: Place) -> None:
        """Declare an element that Click text cannot describe. It may have any number of outputs."""
        self._lines.append(f"{name} :: Idle;")
        self._places.append(place)
        self._given[name] = kind, behaviour

    def device(self, name: str, source: Node | None = None) -> None:
        """Declare `from@NAME` and `to@NAME`."""
        self.add(f'from@{name} :: FromDevice("{name}"); to@{name} :: ToDevice("{name}")', source)

    def bump(
        self, device: str, peer: str, onward: str, source: Node | None = None, crossing: str = ARP
    ) -> None:
        """Send IPv4 from `device` to `onward`, let frames of the pattern `crossing` go to `peer`, and
        drop the others."""
        self.add(f"from@{device} -> kind@{device} :: Classifier({IPV4}, {crossing})", source)
        self.add(f"kind@{device} -> ip@{device} :: MarkIPHeader(14) -> {onward}", source)
        self.add(f"kind@{device} [1] -> to@{peer}", source)

    def finish(self, behaviours: Mapping[str, Behaviour] | None = None) -> Function:
        name = self._request.name
        try:
            drafts = read_function(name, "\n".join(self._lines), self._request.settings.place.file)
        except ChainfoldError as error:
            place = self._places[error.place.line - 1] if error.place else None
            raise ChainfoldError(place, error.cause, error.remedy) from None
        elements = {key: self._placed(element) for key, element in drafts.items()}
        for key, behaviour in (behaviours or {}).items():
            elements[f"{name}/{key}"] = replace(elements[f"{name}/{key}"], behaviour=behaviour)
        for key, (kind, behaviour) in self._given.items():
            elements[f"{name}/{key}"] = replace(
                elements[f"{name}/{key}"], kind=kind, behaviour=behaviour
            )
        return Function(elements)

    def _placed(self, element: Element) -> Element:
        place, behaviour = self._places[element.place.line - 1], element.behaviour
        if isinstance(behaviour, Branch):
            cases = tuple(case._replace(place=place) for case in behaviour.cases)
            behaviour = replace(behaviour, cases=cases)
        elif isinstance(behaviour, Routes):
            routes = tuple(route._replace(place=place) for route in behaviour.routes)
            behaviour = replace(behaviour, routes=routes)
        return replace(element, place=place, behaviour=behaviour)
