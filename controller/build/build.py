"""A chain, compiled and proved, but not yet placed on any rack.

Its rows are those of a compile whose ports are numbered from 1, with a rewriter port for each of the 64
shards after them. `layouts` turns them into a real switch's.
"""

import base64
import json
import zlib
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

from chainfold.common.errors import ChainfoldError
from chainfold.controller.switch.entries import Does, Key
from chainfold.synthesizer.frontends.bundle import Bundle

FORMAT = 1


class Recipe(NamedTuple):
    """Digests of what made a build, besides its sources. `service.recipes` works them out."""

    compiler: str = ""
    pipeline: str = ""
    settings: str = ""


@dataclass(frozen=True)
class Build:
    """Two with the same `id` are the same, unless one is only an outline."""

    id: str
    target: str = field(compare=False)
    sources: Bundle = field(compare=False)
    ports: tuple[str, ...] = field(compare=False)
    program: bytes = field(compare=False)
    tagged: str = field(compare=False)  # A digest of all that a tagged packet meets in a rewriter.
    tables: tuple[tuple[Any, str, str], ...] = field(compare=False)  # Each one's id, name and kind.
    bank_size: int = field(compare=False)
    # The last item is a place among `lines` for a rule's row, and a class's text in the class table.
    rows: tuple[tuple[Key, Does, int | str | None], ...] = field(compare=False)
    # For a class of the program: the rows that send it to a gateway whose MAC address is 0.
    shortcuts: tuple[tuple[int, tuple[tuple[Key, Does], ...]], ...] = field(compare=False)
    lines: tuple[tuple[str, int], ...] = field(compare=False)  # Files and lines.
    counted: tuple[int, ...] = field(compare=False)  # Those whose hits are counted.
    outcomes: tuple[tuple[int, int, int], ...] = field(compare=False)  # Node, outcome and line.
    pools: tuple[tuple[str, int], ...] = field(compare=False)  # A NAT's ports, for each protocol.
    state_tables: int = field(compare=False)
    pinned: bool = field(compare=False)
    warnings: tuple[str, ...] = field(compare=False)
    ring_ports: tuple[str, ...] = field(compare=False)  # The last of `ports`.
    recipe: Recipe = field(compare=False, default=Recipe())
    # What it cannot forward without, as plain tuples. `service.needs` writes and reads it.
    needs: tuple[Any, ...] = field(compare=False, default=())
    # What it hands on to the next version. See `synthesizer.heritage`.
    heritage: str = field(compare=False, default="")
    # The digest of another P4 source than its recipe's, on whose pipeline it was found running.
    also_runs_on: str | None = field(compare=False, default=None)
    # It stands for a build whose rows are unknown, or cannot be written to this switch.
    is_outline: bool = False

    @classmethod
    def lost(cls, name: str, sources: Bundle, ports: tuple[str, ...]) -> Self:
        """The outline of a build that is missing from the store, or damaged."""
        return cls(
            name,
            target="",
            sources=sources,
            ports=ports,
            program=b"",
            tagged="",
            tables=(),
            bank_size=0,
            rows=(),
            shortcuts=(),
            lines=(),
            counted=(),
            outcomes=(),
            pools=(),
            state_tables=0,
            pinned=False,
            warnings=(),
            ring_ports=(),
            is_outline=True,
        )

    def outline(self) -> Self:
        """Without its part in the switch. The rewriters can still be given its program."""
        return replace(self, rows=(), shortcuts=(), is_outline=True)

    def encoded(self) -> bytes:
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        values |= {"format": FORMAT, "program": base64.b64encode(self.program).decode()}
        return zlib.compress(json.dumps(values, separators=(",", ":")).encode(), 1)


def frozen(value: Any) -> Any:
    """JSON's lists as tuples."""
    return (
        tuple([frozen(v) if type(v) is list else v for v in value])
        if type(value) is list
        else value
    )


def decoded(data: bytes) -> Build:
    try:
        values = json.loads(zlib.decompress(data))
        if values.pop("format") == FORMAT:
            values = {name: frozen(value) for name, value in values.items()}
            sources, program = Bundle(*values["sources"]), base64.b64decode(values["program"])
            recipe = Recipe(*values.get("recipe", ()))
            values.update(sources=sources, program=program, recipe=recipe)
            return Build(**values)
    except (ValueError, LookupError, TypeError, AttributeError, zlib.error):
        pass
    cause = f"a stored build is damaged, or is not of format {FORMAT}"
    raise ChainfoldError(None, cause, "it must be built again")
