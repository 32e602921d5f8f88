"""A whole rack on one machine: a software switch, rewriters, and `chainfold serve` over them."""

import asyncio
import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, Self

from chainfold.common import programs
from chainfold.common.errors import ChainfoldError
from chainfold.controller.api.client import Client
from chainfold.controller.config.addresses import Address
from chainfold.synthesizer.driver import Options
from chainfold.synthesizer.frontends.bundle import bundle_of
from chainfold.synthesizer.model.opaque import Opaque
from chainfold.topologies.lab.lab import MTU
from chainfold.topologies.runtime import links, processes
from chainfold.topologies.runtime.matchers import start_matcher
from chainfold.topologies.runtime.ovs import BRIDGE
from chainfold.topologies.runtime.processes import CHAINFOLD, START_TIMEOUT_S, Daemon
from chainfold.topologies.runtime.rewriters import LOGS, on_link, start_rewriter
from chainfold.topologies.runtime.testbed import software_switch, switch_end

AGENT_LINK = "agent-eth0"


def members(port: Any) -> list[int]:
    """The switch ports of one of a rack file's `ports`."""
    if isinstance(port, Mapping):
        return list(port["bundle"])
    return [port] if isinstance(port, int) else list(port)


class RackLab:
    """Use it inside `run_isolated`, once `switch_end` exists for each of `ports`.

    Each part can be stopped and started by itself. `file` is the rack file, to edit before `start`.
    """

    def __init__(
        self,
        folder: Path,
        options: Options,
        ports: Mapping[str, Any],
        logs: Path | None = None,
        agent: bool = False,
        rewriter_links: int = 1,
    ) -> None:
        """`ports` is as in a rack file."""
        self.folder = folder
        self.logs = logs.absolute() if logs else folder / LOGS
        self.daemons: dict[str, Daemon] = {}
        self.serve: Sequence[str] = (*CHAINFOLD, "serve")
        self.rewriter_options: Sequence[str] = ()
        self._software = software_switch(options, folder)
        self._runner, self._switch = asyncio.Runner(), AsyncExitStack()
        self.agent_options: Sequence[str] = ()
        self._agent_host: Sequence[str] = ()
        own = [number for port in ports.values() for number in members(port)]
        free = count(max(own) + 1)
        self.all_links = {
            f"r{n}": [next(free) for _ in range(rewriter_links)]
            for n in range(1, options.rewriters + 1)
        }
        self.links = {name: numbers[0] for name, numbers in self.all_links.items()}
        far_ends = {
            number: f"{name}-eth{index}"
            for name, numbers in self.all_links.items()
            for index, number in enumerate(numbers)
        }
        switch = {"target": options.target, "connect": f"unix:{BRIDGE}.mgmt"}
        if options.target == "p4":
            from chainfold.topologies.runtime.bmv2 import ADDRESS  # gRPC is slow to import.

            switch["connect"] = f"tcp:{ADDRESS}"
            switch |= {"p4src": str(options.p4src.absolute())} if options.p4src else {}
        self.file: dict[str, Any] = {
            "switch": switch | {"exact": "yes" if options.exact else "no"},
            "ports": dict(ports),
            "rewriters": {
                name: {
                    "port": numbers if rewriter_links > 1 else numbers[0],
                    "connect": f"unix:{name}.sock",
                    "logs": str(self.logs / name),
                }
                for name, numbers in self.all_links.items()
            },
            "api": {"listen": "unix:api.socket"},
            "state": {"sqlite": "state/state.db"},
        }
        if agent:
            self.file["agent"] = {"port": (number := next(free))}
            far_ends[number] = AGENT_LINK
        self._numbers = [*own, *far_ends]
        api = Address("unix", str(folder / "api.socket"))
        self.client = Client([api])
        # Commands at the lab's prompt find the rack through these variables.
        sockets = os.pathsep.join(str(folder / f"{name}.sock") for name in self.links)
        os.environ.update(
            CHAINFOLD_API=str(api), CHAINFOLD_LOGS=str(self.logs), CHAINFOLD_SOCKETS=sockets
        )
        pairs = [(switch_end(number), name) for number, name in far_ends.items()]
        links.add_links(pairs, MTU + links.TAG_ROOM)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self.daemons)[::-1]:
            self.stop(name)
        self.stop_switch()
        self._runner.close()

    def start(self) -> None:
        """Starts the rewriters that `file` names, the switch, the controller and any agent."""
        for name in self.file["rewriters"]:
            self.start_rewriter(name)
        self.start_switch()
        self.start_controller()
        if "agent" in self.file:
            self.start_agent()
        self.settle()

    def start_switch(self) -> None:
        interfaces = {number: switch_end(number) for number in self._numbers}
        self._runner.run(self._software.launch(interfaces, self._switch))

    def stop_switch(self) -> None:
        self._runner.run(self._switch.aclose())

    def start_rewriter(self, name: str) -> None:
        mtu, options = MTU + links.TAG_ROOM, self.rewriter_options
        launch = on_link(f"{name}-eth0", mtu, options, self.logs / name)
        for index in range(1, len(self.all_links.get(name, ()))):
            device = launch.devices[0].replace("net_af_packet0", f"net_af_packet{index}")
            device = device.replace(f"{name}-eth0", f"{name}-eth{index}")
            launch = replace(launch, devices=[*launch.devices, device], buffers=4096)
        self.logs.mkdir(parents=True, exist_ok=True)
        self.daemons[name], _ = start_rewriter(name, self.folder, launch)

    def move_agent(self, pid: int) -> None:
        """Puts the agent on the host of that process. Twins need this: beside the switch, Linux would
        answer for their addresses on the switch's own ports."""
        self._agent_host = (programs.find("mnexec"), "-a", str(pid))
        processes.run("ip", "link", "set", AGENT_LINK, "netns", str(pid))
        for interface in "lo", AGENT_LINK:
            processes.run("mnexec", "-a", str(pid), "ip", "link", "set", interface, "up")

    def start_agent(self) -> None:
        command = [*self._agent_host, *CHAINFOLD, "agent", AGENT_LINK, *self.agent_options]
        self.daemons["agent"] = Daemon("agent", command, self.folder, {})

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
