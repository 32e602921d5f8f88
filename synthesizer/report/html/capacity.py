"""How many entries each of a switch's tables holds."""

from chainfold.synthesizer.backends.p4.entries import Pipeline as P4Pipeline
from chainfold.synthesizer.backends.p4.source import folder_or_bundled, table_sizes
from chainfold.synthesizer.driver import Compiled


def capacities(compiled: Compiled) -> dict[str, int]:
    """By table name. OpenFlow's tables have none of their own: they share the switch's."""
    if not isinstance(compiled.pipeline, P4Pipeline):
        return {}
    folder, tofino = folder_or_bundled(compiled.options.p4src), compiled.options.target == "tofino"
    return {
        name: size.entries for name, size in table_sizes(compiled.pipeline, folder, tofino).items()
    }
