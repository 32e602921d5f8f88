"""The lab's host for each opaque function on switch ports, and Click on it."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from chainfold.common import programs
from chainfold.common.errors import ChainfoldError
from chainfold.common.files import read_text
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.model.opaque import Opaque
from chainfold.topologies.lab.hosts import Host, function_host
from chainfold.topologies.runtime import processes
from chainfold.topologies.runtime.testbed import switch_end


class Appliance(NamedTuple):
    function: Opaque
    node: Any  # The Mininet host.

    @property
    def line(self) -> str:
        stand_in, interfaces = self.function.stand_in, " and ".join(self.function.interfaces)
        runs = f"Click, with {stand_in.file.name}" if stand_in else "no address, and no program"
        return f"{self.node.name:<10} {runs:<32} is {self.function.name}, between {interfaces}"


def add_appliances(
    network: Any, chain: Chain, ports: Sequence[int], hosts: list[Host]
) -> list[Appliance]:
    found, switch = [], network["s1"]
    for number, function in enumerate((f for f in chain.opaque if not f.ring), 1):
        node = network.addHost(function_host(function, number, hosts))
        node.cmd("sysctl -qw net.ipv6.conf.default.disable_ipv6=1; ip link set lo up")
        for name, interface in zip(function.ports, function.interfaces, strict=True):
            port = ports[chain.ports.index(name)]
            try:
                network.addLink(
                    node, switch, port2=port, intfName1=interface, intfName2=switch_end(port)
                )
            except Exception:  # Mininet raises nothing narrower.
                cause = f"the lab cannot make an interface called '{interface}'"
                raise ChainfoldError(function.place, cause, "give it another name") from None
            # A userspace switch does no offloads, so the host must compute the checksums.
            node.cmd(f"ethtool -K {interface} tx off tso off gso off")
        found.append(Appliance(function, node))
    return found


@contextmanager
def running_clicks(appliances: Sequence[Appliance], folder: Path) -> Iterator[None]:
    """Runs Click on each appliance that names a file, and waits until it has opened its devices."""
    with ExitStack() as cleanup:
        for function, node in appliances:
            if function.stand_in:
                read_text(*function.stand_in)  # To say where a missing file is named.
                file, control = function.stand_in.file.absolute(), folder / f"{node.name}.click"
                command = [
                    *(programs.find("mnexec"), "-a", str(node.pid), "env", "-C", str(file.parent)),
                    *(programs.find("click"), "--unix-socket", str(control), "--file", file.name),
                ]
                daemon = processes.Daemon(f"Click for {function.name}", command, folder, {})
                cleanup.callback(daemon.stop)
                asyncio.run(daemon.when_ready(partial(_greeted, control)))
        yield


async def _greeted(control: Path) -> None:
    """Waits for the greeting that Click's control socket sends once the configuration runs."""
    reader, writer = await asyncio.open_unix_connection(control)
    greeting = await reader.readline()
    writer.close()
    if not greeting:
        raise ConnectionError
