"""Refuses a chain that is too large to analyse, or for its switch."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from oxidd.util import DDMemoryError

from chainfold.common.bdd_memory import blame_memory
from chainfold.common.errors import ChainfoldError, Place
from chainfold.synthesizer.backends.compiled import Compiled
from chainfold.synthesizer.backends.options import Options
from chainfold.synthesizer.backends.p4.source import SIZES
from chainfold.synthesizer.ir.headersets import MAX_NODES, Headers
from chainfold.synthesizer.ir.placement import Placement
from chainfold.synthesizer.passes.prune.decisions import Decisions
from chainfold.synthesizer.passes.prune.redundancy import PruneCache

_QUICKLY_LAID_OUT = 50_000  # Rules. Up to here, it is worth waiting for an exact count.


@contextmanager
def bounded_decisions(
    kept: frozenset[Place] = frozenset(), memory: PruneCache | None = None
) -> Iterator[Decisions]:
    try:
        yield Decisions(Headers(editable=memory is not None), kept, memory)
    except DDMemoryError:
        blame_memory(MAX_NODES)
        cause = "the chain's filters overlap in too many ways to be analysed"
        raise ChainfoldError(None, cause, "split the largest filter in two") from None


def check_rules(placement: Placement, options: Options) -> None:
    """Each rule takes an entry at least, so a hopeless program need not be laid out."""
    rules = sum(len(decision.rules) for _, decision in placement.levels)
    if rules > max(options.max_entries, _QUICKLY_LAID_OUT):
        raise _too_large(f"at least {rules:,} entries", options)


def check_entries(compiled: Compiled) -> Compiled:
    """Refuse a program that does not fit. Add a warning if it could not be changed while it runs."""
    tables, options = compiled.tables, compiled.options
    sizes, warnings = compiled.target.table_sizes(tables), []
    for name, _, entries, _ in tables:
        if name not in sizes or 2 * entries <= sizes[name].entries:
            continue
        room, constant, place = sizes[name]
        need = f"table {name} needs {entries:,} entries and holds {room:,}"
        if entries > room:
            remedy = f"raise {constant} in a copy, and give it with --p4src"
            raise ChainfoldError(place, f"the program is too large for the switch: {need}", remedy)
        warnings.append(f"{SIZES}: {need}, so it has no room for a second generation")
    if (total := sum(table.entries for table in tables)) > options.max_entries:
        largest = max(tables, key=lambda table: table.entries)
        need = f"{total:,} entries, {largest.entries:,} of them in table {largest.name}"
        raise _too_large(need, options)
    return replace(compiled, warnings=tuple(warnings))


def _too_large(need: str, options: Options) -> ChainfoldError:
    cause = f"the program is too large for the switch: it needs {need}, and the switch holds {options.max_entries:,}"
    remedy = "raise --max-entries if it has room, or use --target software"
    return ChainfoldError(None, cause, remedy)
