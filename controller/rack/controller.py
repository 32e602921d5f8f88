"""What the API sees of a controller, whether it is in charge or standing by."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple, TypeVar

from chainfold.common.errors import ChainfoldError, Place
from chainfold.controller.build import recipes
from chainfold.controller.build.build import Recipe
from chainfold.controller.config.rackfile import RackFile, SwitchConfig, read_rack
from chainfold.controller.errors import Conflict, InternalError, Standby
from chainfold.controller.rack import connect
from chainfold.controller.rack.changes import ChangeManager
from chainfold.controller.rack.filters.part import Filters
from chainfold.controller.rack.model import Rack
from chainfold.controller.rack.ports.part import Ports
from chainfold.controller.rack.routing.part import Routing
from chainfold.controller.rack.supervisor import Supervisor
from chainfold.controller.store.manager import Store

T = TypeVar("T")
_RELOADED = ("switch", "rewriters", "ports", "bundles", "protected", "tokens")
_LOOKUPS_AT_ONCE = 2  # Each `whois` runs in a process of its own.


class Leader(NamedTuple):
    """The parts of a controller that exist only while it is in charge."""

    rack: Rack
    changes: ChangeManager
    supervisor: Supervisor
    tasks: asyncio.TaskGroup
    filters: Filters
    routing: Routing
    ports: Ports

    async def finish(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs a request's work, even if its client hangs up, unless the controller loses charge."""

        async def caught() -> tuple[T] | ChainfoldError:
            try:
                return (await work,)
            except ChainfoldError as error:
                return error
            except Exception as error:
                self.rack.recover_from_bug()
                return InternalError.of(error)

        await asyncio.wait([task := self.tasks.create_task(caught())])
        if task.cancelled():
            cause = "the controller stopped before it was done"
            raise ChainfoldError(None, cause, "see `chainfold status`")
        if isinstance(result := task.result(), ChainfoldError):
            raise result
        return result[0]


def prepare_switch(switch: SwitchConfig, scratch: Path) -> tuple[SwitchConfig, Recipe]:
    """The switch with its P4 program compiled, if it has one, and the recipe for its builds."""
    recipe = recipes.recipe_for(recipes.options_for(switch))
    return connect.with_pipeline(switch, Path(mkdtemp(dir=scratch))), recipe


@dataclass
class Controller:
    file: RackFile
    recipe: Recipe
    store: Store
    scratch: Path  # For compiled P4 programs.
    in_charge: Leader | None = None
    problem: str = ""  # Why it last lost charge, or could not take it.
    capturing: asyncio.Lock = field(default_factory=asyncio.Lock)
    lookups: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_LOOKUPS_AT_ONCE))
    _reloading: asyncio.Lock = field(default_factory=asyncio.Lock)

    def leading(self) -> Leader:
        if not self.in_charge:
            remedy = self.problem or "try again"
            if self.store.leader:
                remedy = f"the one in charge is {self.store.leader}"
            raise Standby(None, "this controller is not in charge", remedy)
        return self.in_charge

    async def reload(self) -> None:
        """Takes up the switch, rewriters, ports and tokens of the rack file as it is now."""
        async with self._reloading:
            old, new = self.file, read_rack(self.file.path)
            taken = {key: getattr(new, key) for key in _RELOADED}
            if replace(old, **taken) != new:
                cause = "more than its switch, rewriters, ports and tokens has changed"
                raise Conflict(Place(str(new.path)), cause, "restart the controller")
            switch = new.switch._replace(pipeline=new.switch.pipeline or old.switch.pipeline)
            recipe = recipes.recipe_for(recipes.options_for(switch))
            if new.switch.pipeline or recipe.pipeline != self.recipe.pipeline:
                switch, recipe = await asyncio.to_thread(prepare_switch, new.switch, self.scratch)
            file = replace(new, switch=switch)
            if self.in_charge:
                await self.in_charge.supervisor.reload(file, recipe)
            self.file, self.recipe = file, recipe
