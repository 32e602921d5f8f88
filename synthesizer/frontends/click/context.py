"""What an element can see while it is being configured."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.frontends.click import arguments, values
from chainfold.synthesizer.frontends.click.flatten import Instance
from chainfold.synthesizer.frontends.click.values import Addresses
from chainfold.synthesizer.model.chain import Behaviour

MANY = 4096  # The most ports of one element.


@dataclass(frozen=True)
class Context:
    instance: Instance
    addresses: Addresses
    siblings: dict[str, Instance]  # Every element of the same file.
    outputs: int  # How many outputs are wired.

    def keywords(self, positional: str = "", others: str = "") -> arguments.Keywords:
        instance = self.instance
        return arguments.Keywords(
            instance.kind, instance.place, instance.arguments, positional, others
        )

    def output(self, word: str, place: Place) -> int:
        """Read the number of an output, which must be wired."""
        number = arguments.convert(word, place, values.integer, "an output number")
        if number >= self.outputs:
            cause = f"output {number} of '{self.instance.name}' is not connected"
            raise ChainfoldError(place, cause, "connect it, to Discard if it should drop")
        return number

    def has_sibling(self, kind: str) -> bool:
        return any(instance.kind == kind for instance in self.siblings.values())

    def refuse(self, what: str, remedy: str) -> ChainfoldError:
        cause = f"{self.instance.kind} with {what} cannot be synthesized"
        return ChainfoldError(self.instance.place, cause, remedy)


class ElementClass(NamedTuple):
    configure: Callable[[Context], Behaviour]
    inputs: int = 1  # At most.
    outputs: tuple[int, int] = (1, 1)  # At least, at most.


def each(names: str, element_class: ElementClass) -> dict[str, ElementClass]:
    return dict.fromkeys(names.split(), element_class)
