"""Keeps the gateways' MAC addresses in the switch, for the classes that need nothing else of a rewriter."""

import asyncio
from collections.abc import Sequence

from chainfold.controller.rewriter.client import Rewriter
from chainfold.synthesizer.driver import Compiled
from chainfold.synthesizer.ir.plan import Node
from chainfold.topologies.loaders.deploy import Switch

PERIOD_S = 0.5


class Gateways:
    """The switch's traffic makes no rewriter ask by ARP, so this has them ask."""

    def __init__(self, compiled: Compiled, switch: Switch, rewriters: Sequence[Rewriter]) -> None:
        self._compiled = compiled
        self._switch = switch
        self._rewriters = rewriters
        self._installed: dict[Node, int | None] = {}

    async def refresh(self) -> None:
        """A gateway that has fallen silent gets its class back to the rewriters, which keep asking."""
        compiled, known = self._compiled, dict[int, int]()
        for rewriter in self._rewriters:
            known |= await rewriter.gateways(compiled.options.generation)
        for leaf in compiled.placement.offloads if compiled.placement else ():
            if (mac := known.get(compiled.program.classes[leaf])) != self._installed.get(leaf):
                await self._switch.shortcut(compiled, leaf, mac)
                self._installed[leaf] = mac

    async def keep_fresh(self) -> None:
        while True:
            await self.refresh()
            await asyncio.sleep(PERIOD_S)
