"""A chain in Mininet: a host on each port, a software switch, and DPDK rewriters."""

import asyncio
import importlib
import importlib.machinery
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from chainfold.common import programs
from chainfold.common.errors import ChainfoldError
from chainfold.controller.rewriter.client import Counters
from chainfold.synthesizer.driver import Compiled
from chainfold.synthesizer.model.chain import Chain
from chainfold.topologies.lab.appliances import Appliance, add_appliances, running_clicks
from chainfold.topologies.lab.hosts import Host, plan_hosts
from chainfold.topologies.runtime import links
from chainfold.topologies.runtime.matchers import worker_line
from chainfold.topologies.runtime.rewriters import LOGS, Start
from chainfold.topologies.runtime.testbed import Testbed, running_testbed, switch_end

MTU = 1500
_GATEWAY = "169.254.0.1"  # For a chain that answers no ARP. Only its MAC address matters.
_SYSTEM_PACKAGES = ["/usr/lib/python3/dist-packages"]


def mininet(module: str) -> Any:
    """Import part of Mininet. A virtual environment does not see the system's, so look there too."""
    if "mininet" not in sys.modules and not importlib.util.find_spec("mininet"):
        spec = importlib.machinery.PathFinder.find_spec("mininet", _SYSTEM_PACKAGES)
        if spec is None:
            raise ChainfoldError(None, "Mininet is not installed", programs.remedy_for("mininet"))
        sys.modules["mininet"] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"mininet.{module}")


@dataclass(frozen=True)
class Lab:
    network: Any  # The Mininet object.
    hosts: list[Host]
    testbed: Testbed
    loop: asyncio.AbstractEventLoop  # It runs in a thread of its own.
    appliances: Sequence[Appliance]

    def counters(self) -> list[Counters]:
        return asyncio.run_coroutine_threadsafe(self.testbed.counters(), self.loop).result()

    def counter_lines(self) -> list[str]:
        lines = []
        for number, c in enumerate(self.counters(), 1):
            drops = "".join(
                f", {count:,} dropped ({why})" for why, count in c["drops"].items() if count
            )
            lines.append(
                f"rewriter {number}: {c['received']:,} packets in, {sum(c['sent']):,} out, {c['flows']:,} flows{drops}"
            )
            state = self.testbed.rewriters[number - 1].last
            lines += map(worker_line, state["workers"] if state else [])
        return lines


def make_hosts(chain: Chain, ports: Sequence[int]) -> tuple[Any, list[Host]]:
    """A Mininet network with a host for each of the chain's ports, on these ports of the switch."""
    for tool in ("mnexec", "ethtool", "ifconfig"):
        programs.find(tool)
    make_network = mininet("net").Mininet
    make_network.inited = True  # Otherwise Mininet raises limits for the whole machine.
    network = make_network(switch=mininet("node").Switch, controller=None, build=False)
    switch = network.addSwitch("s1")
    hosts = [host for host in plan_hosts(chain) if host.port not in chain.twin_ports]
    for host, port in zip(hosts, ports, strict=False):  # Opaque functions' ports come last.
        node = network.addHost(host.name)
        quiet = not any(host.port in way and way[1] for way in chain.ipv6)
        node.cmd(f"sysctl -qw net.ipv6.conf.default.disable_ipv6={quiet:d}")
        network.addLink(node, switch, port2=port, intfName2=switch_end(port))
        _configure(node, host)
    return network, hosts


def host_lines(hosts: Sequence[Host], appliances: Sequence[Appliance]) -> list[str]:
    lines = [
        f"{host.name:<10} {' '.join(str(IPv4Address(a)) for a in host.addresses):<32} on {host.port}"
        for host in hosts
    ]
    return lines + [appliance.line for appliance in appliances]


@contextmanager
def running_lab(
    chain: Chain, compiled: Compiled, folder: Path, logs: Path | None = None
) -> Iterator[Lab]:
    """Starts the hosts, the switch and the rewriters. Call it inside `run_isolated`, which cleans up."""
    network, hosts = make_hosts(chain, compiled.rack.ports)
    appliances = add_appliances(network, chain, compiled.rack.ports, hosts)
    # Without a controller there is no agent, so the twins' ports lead nowhere.
    twins = (compiled.rack.ports[chain.ports.index(port)] for port in chain.twin_ports)
    links.add_links([(switch_end(number), f"twin{number}") for number in twins], MTU)
    logs = logs.absolute() if logs else folder / LOGS
    start = Start(logs=logs, workers=chain.opaque)
    with running_clicks(appliances, folder), asyncio.Runner() as runner:
        cleanup = AsyncExitStack()
        try:
            running = running_testbed(compiled, folder, MTU, start=start)
            testbed = runner.run(cleanup.enter_async_context(running))
            sockets = sorted(folder.glob("rewriter-*.sock"))
            os.environ["CHAINFOLD_LOGS"] = str(logs)  # For commands at the prompt.
            os.environ["CHAINFOLD_SOCKETS"] = os.pathsep.join(map(str, sockets))
            with _in_background(runner, testbed.keep_offloading(compiled)):
                yield Lab(network, hosts, testbed, runner.get_loop(), appliances)
        finally:
            runner.run(cleanup.aclose())


@contextmanager
def _in_background(runner: asyncio.Runner, work: Coroutine[None, None, None]) -> Iterator[None]:
    """Runs the event loop in a thread, since Mininet blocks."""
    loop = runner.get_loop()
    task = loop.create_task(work)
    task.add_done_callback(_report_failure)
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        task.cancel()
        loop.run_until_complete(asyncio.wait([task]))


def _report_failure(task: asyncio.Task[None]) -> None:
    if not task.cancelled() and (error := task.exception()):
        print(f"chainfold: next hops are no longer refreshed: {error}", file=sys.stderr)


def _configure(node: Any, host: Host) -> None:
    link = node.defaultIntf()
    link.setMAC(host.mac.to_bytes(6).hex(":"))
    link.ip, link.prefixLen = str(IPv4Address(host.addresses[0])), 32
    gateway = IPv4Address(host.gateway or _GATEWAY)
    commands = [
        "ip link set lo up",
        *(f"ip address add {IPv4Address(address)}/32 dev {link}" for address in host.addresses),
        f"ip neighbour add {_GATEWAY} lladdr {host.gateway_mac.to_bytes(6).hex(':')} dev {link}",
        f"ip route add default via {gateway} dev {link} onlink",
        # A userspace switch does no offloads, so the host must compute checksums and cut segments.
        f"ethtool -K {link} tx off tso off gso off",
    ]
    for command in commands:
        _, errors, status = node.pexec(command)
        if status:
            raise ChainfoldError(
                None,
                f"'{command}' failed on {host.name}: {errors.strip()}",
                "check [LAB] in the chain file",
            )


def prompt(
    network: Any, counter_lines: Callable[[], list[str]], *commands: Callable[[Any, str], None]
) -> None:
    """Mininet's prompt, until `exit`, the end of input, or Ctrl-C with no command running.

    Each of `commands` is called by its name, with the prompt and the rest of the line.
    """
    base = mininet("cli").CLI
    interactive = sys.stdin.isatty()

    def run(cli: Any) -> None:
        if interactive:
            cli.cmdloop()
            return
        for line in sys.stdin:
            if cli.onecmd(cli.precmd(line.strip())):
                break

    def do_counters(_cli: Any, _line: str) -> None:
        """Show each rewriter's packets, flows and drops."""
        print("\n".join(counter_lines()), flush=True)

    mininet("log").setLogLevel("output")
    mininet("log").lg.handlers[0].setStream(sys.stdout)
    members: dict[str, object] = {
        "run": run,
        "do_counters": do_counters,
        "initReadline": lambda _: None,
    }
    members |= {f"do_{command.__name__}": command for command in commands}
    # Mininet types whatever waits on its input into the running command, so a script gets none.
    keys = sys.stdin if interactive else os.fdopen(os.pipe()[0])
    type("Prompt", (base,), members)(network, stdin=keys)
