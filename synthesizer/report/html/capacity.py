"""How many entries each of a switch's tables holds."""

from chainfold.synthesizer.driver import Compiled

capacities = Compiled.table_sizes
