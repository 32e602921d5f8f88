"""A whole rack on one machine: a software switch, rewriters, and `chainfold serve` over them."""

import asyncio
import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, Self

from chainfold.common.errors import ChainfoldError
from chainfold.controller.api.client import Client
from chainfold.controller.config.addresses import Address
from chainfold.synthesizer.driver import Options
from chainfold.synthesizer.frontends.bundle import bundle_of
from chainfold.synthesizer.model.opaque import Opaque
from chainfold.topologies.lab.lab import MTU
from chainfold.topologies.runtime import links
from chainfold.topologies.runtime.matchers import start_matcher
from chainfold.topologies.runtime.ovs import BRIDGE
from chainfold.topologies.runtime.processes import CHAINFOLD, START_TIMEOUT_S, Daemon
from chainfold.topologies.runtime.rewriters import LOGS, on_link, start_rewriter
from chainfold.topologies.runtime.testbed import software_switch, switch_end


class RackLab:
    """Use it inside `run_isolated`, once `switch_end` exists for each of `ports`.

    Each part can be stopped and started by itself. `file` is the rack file, to edit before `start`.
    """

    def __init__(
        self,
        folder: Path,
        options: Options,
        ports: Mapping[str, Sequence[int]],
        logs: Path | None = None,
    ) -> None:
        self.folder = folder
        self.logs = logs.absolute() if logs else folder / LOGS
        self.daemons: dict[str, Daemon] = {}
        self.serve: Sequence[str] = (*CHAINFOLD, "serve")
        self.rewriter_options: Sequence[str] = ()
        self._software = software_switch(options, folder)
        self._runner, self._switch = asyncio.Runner(), AsyncExitStack()
        own = [number for numbers in ports.values() for number in numbers]
        self.links = {f"r{n}": max(own) + n for n in range(1, options.rewriters + 1)}
        self._numbers = [*own, *self.links.values()]
        switch = {"target": options.target, "connect": f"unix:{BRIDGE}.mgmt"}
        if options.target == "p4":
            from chainfold.topologies.runtime.bmv2 import ADDRESS  # gRPC is slow to import.

            switch["connect"] = f"tcp:{ADDRESS}"
            switch |= {"p4src": str(options.p4src.absolute())} if options.p4src else {}
        self.file: dict[str, Any] = {
            "switch": switch | {"exact": "yes" if options.exact else "no"},
            "ports": dict(ports),
            "rewriters": {
                name: {"port": port, "connect": f"unix:{name}.sock", "logs": str(self.logs / name)}
                for name, port in self.links.items()
            },
            "api": {"listen": "unix:api.socket"},
            "state": {"sqlite": "state/state.db"},
        }
        api = Address("unix", str(folder / "api.socket"))
        self.client = Client([api])
        # Commands at the lab's prompt find the rack through these variables.
        sockets = os.pathsep.join(str(folder / f"{name}.sock") for name in self.links)
        os.environ.update(
            CHAINFOLD_API=str(api), CHAINFOLD_LOGS=str(self.logs), CHAINFOLD_SOCKETS=sockets
        )
        pairs = [(switch_end(port), f"{name}-eth0") for name, port in self.links.items()]
        links.add_links(pairs, MTU + links.TAG_ROOM)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self.daemons)[::-1]:
            self.stop(name)
        self.stop_switch()
        self._runner.close()

    def start(self) -> None:
        """Starts the rewriters that `file` names, the switch and the controller."""
        for name in self.file["rewriters"]:
            self.start_rewriter(name)
        self.start_switch()
        self.start_controller()
        self.settle()

    def start_switch(self) -> None:
        interfaces = {number: switch_end(number) for number in self._numbers}
        self._runner.run(self._software.launch(interfaces, self._switch))

    def stop_switch(self) -> None:
        self._runner.run(self._switch.aclose())

    def start_rewriter(self, name: str) -> None:
        mtu, options = MTU + links.TAG_ROOM, self.rewriter_options
        launch = on_link(f"{name}-eth0", mtu, options, self.logs / name)
        self.logs.mkdir(parents=True, exist_ok=True)
        self.daemons[name], _ = start_rewriter(name, self.folder, launch)

    def start_matchers(self, functions: Sequence[Opaque], chain: str = "default") -> None:
        """Starts a matcher beside each rewriter, for each of a live chain's workers with `patterns`."""
        started = [
            daemon
            for function in functions
            for name in self.file["rewriters"]
            if (daemon := start_matcher(function, name, self.folder, chain))
        ]
        self.daemons |= {daemon.name: daemon for daemon in started}

        def attached(found: Any) -> bool:
            own = (w for each in found["chains"] if each["name"] == chain for w in each["workers"])
            return sum(worker["attached"] for worker in own) >= len(started)

        self.until(attached)

    def write_file(self, name: str = "controller") -> Path:
        (path := self.folder / f"{name}.yaml").write_text(json.dumps(self.file, indent=1))
        return path

    def start_controller(self, name: str = "controller") -> None:
        command = [*self.serve, str(self.write_file(name))]
        self.daemons[name] = Daemon(name, command, self.folder, {})

    def stop(self, name: str) -> None:
        self.daemons.pop(name).stop()

    def status(self) -> Any:
        return self.client.ask("GET", "status")

    def until(self, holds: Callable[[Any], object]) -> Any:
        """Waits for a status for which `holds` is true, and returns it."""
        deadline, found = time.monotonic() + START_TIMEOUT_S, {}
        while time.monotonic() < deadline:
            for daemon in self.daemons.values():
                daemon.check()
            with suppress(ChainfoldError):
                if (found := self.status())["role"] == "leader" and holds(found):
                    return found
            time.sleep(0.05)
        said = [*found.get("problems", ()), *(e["text"] for e in found.get("events", [])[-5:])]
        raise ChainfoldError(None, "the rack did not settle", f"it said: {' | '.join(said)}")

    def settle(self) -> Any:
        """Waits until the rewriters that run share the shards, and nothing is under way."""

        def settled(found: Any) -> bool:
            own = [r for r in found["rewriters"] if r["name"] in self.daemons]
            shards = [r["shards"] for r in own if not r["drained"]]
            return (
                found["switch"]["connected"]
                and not (
                    found["step"] or found["problems"] or (found["faults"] and found["chains"])
                )
                and all(r["state"] in ("up", "drained") and r["cores"] for r in own)
                and sum(shards) == sum(r["shards"] for r in found["rewriters"])
                and 0 < min(shards) >= max(shards) - 1
            )

        return self.until(settled)

    def apply(
        self,
        chain: Path,
        defines: Mapping[str, str] | None = None,
        name: str = "default",
        **more: object,
    ) -> Any:
        body = bundle_of(chain, defines or {}).as_request() | more
        return self.client.ask("PUT", "chains", name, body=body)
