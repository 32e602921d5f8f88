"""The commands that run a chain in Mininet, and `doctor`, which says whether they can."""

import json
from argparse import Namespace
from pathlib import Path

from chainfold.cli import rack_screens
from chainfold.cli.compile import compile_for_running, read_given_chain, runnable_options
from chainfold.cli.output import say, warn
from chainfold.cli.progress import Progress
from chainfold.common.paths import PACKAGE
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.report import report
from chainfold.topologies.runtime.namespace import run_isolated

_EDGE_LINES = (
    "inside     the subscribers, on the port inside",
    "isp1       an upstream, on up1: a bundle of up1a and up1b",
    "isp2       an upstream, on up2",
    "server     198.51.100.7 and 198.51.100.8, beyond both",
    "agent      `chainfold agent`, the twins and the routing daemons",
    "detector   GoBGP, which can send blackholes and FlowSpec rules",
    "Put a host's name before a command. 'cut LINK [silently]' and 'mend LINK' change links; 'exit' ends.",
    "Try 'inside ping -c 3 server' and 'sh chainfold status'.",
)


def lab(arguments: Namespace) -> int:
    """Run a chain in Mininet, with a host on each port, and give a prompt."""
    from chainfold.topologies.lab.appliances import add_appliances, running_clicks
    from chainfold.topologies.lab.lab import host_lines, make_hosts, prompt, running_lab

    chain = read_given_chain(arguments)
    options = runnable_options(arguments.switch, arguments)
    hint = "Put a host's name before a command. 'counters' shows the rewriters; 'exit' ends."

    def run(folder: Path) -> int:
        compiled = compile_for_running(chain, options)
        warn(report.report(compiled)["warnings"])
        with running_lab(chain, compiled, folder, arguments.logs) as running:
            say([*host_lines(running.hosts, running.appliances), hint])
            prompt(running.network, running.counter_lines)
        return 0

    def serve(folder: Path) -> int:
        from chainfold.topologies.lab.rack import RackLab

        unwired = *chain.ring_ports, *chain.twin_ports
        ports = {port: [n] for n, port in enumerate(chain.ports, 1) if port not in unwired}
        network, hosts = make_hosts(chain, range(1, len(ports) + 1))
        appliances = add_appliances(network, chain, range(1, len(ports) + 1), hosts)
        lines = host_lines(hosts, appliances)
        with (
            running_clicks(appliances, folder),
            RackLab(folder, options, ports, arguments.logs, agent=bool(chain.twin_ports)) as rack,
        ):
            if chain.twin_ports:
                rack.move_agent(network.addHost("agent").pid)
                lines.append(f"{'agent':<10} has the twins, and feeds its routes to the rack")
            with Progress("starting the rack"):
                rack.start()
                warn(rack.apply(arguments.chain, dict(arguments.defines))["warnings"])
                rack.start_matchers(chain.opaque)
            say([*lines, hint, "Try 'sh chainfold status'."])
            prompt(network, lambda: rack_screens.status_lines(rack.status()))
        return 0

    return run_isolated(serve if arguments.serve else run)


def edge(arguments: Namespace) -> int:
    """Run the live-edge example: BGP and BFD to two upstreams, ECMP, a bundle and a carrier NAT."""
    from chainfold.topologies.lab.edge import EXAMPLE, check_programs, laid_out
    from chainfold.topologies.lab.lab import prompt

    options = runnable_options(arguments.switch, arguments)
    check_programs()

    def run(folder: Path) -> int:
        with laid_out(folder, options, arguments.folder or EXAMPLE) as running:
            with Progress("starting the rack and the routing daemons"):
                warn(running.start(arguments.routing))
            say(_EDGE_LINES)
            rack = running.rack
            prompt(
                running.network,
                lambda: rack_screens.status_lines(rack.status()),
                *running.commands(),
            )
        return 0

    return run_isolated(run)


def demo(arguments: Namespace) -> int:
    """Run the carrier-edge example in the lab, send real traffic, and show what happened."""
    from chainfold.topologies.lab.demo import Demo
    from chainfold.topologies.lab.lab import host_lines, running_lab

    chain = read_chain(PACKAGE / "examples/carrier-edge/chain.yaml")
    options = runnable_options(arguments.switch, arguments)

    def run(folder: Path) -> int:
        compiled = compile_for_running(chain, options)
        say(
            [
                "An ISP's edge: a firewall, a router and a carrier NAT.",
                "",
                *report.summary(report.report(compiled)),
            ]
        )
        with running_lab(chain, compiled, folder) as running:
            say(["", *host_lines(running.hosts, running.appliances), ""])
            passed = Demo(running, folder).show()
            say(["", *running.counter_lines()])
        return 0 if passed else 1

    return run_isolated(run)


def doctor(arguments: Namespace) -> int:
    """Say which of the programs and rights that chainfold can use are here, and how to get the rest."""
    from chainfold.topologies.lab.doctor import examine

    findings = examine()
    lines = [
        f"ok       {f.name}: {f.detail}"
        if f.present
        else f"missing  {f.name}, for {f.needed_for}: {f.detail}"
        for f in findings
    ]
    say([json.dumps([finding._asdict() for finding in findings])] if arguments.json else lines)
    return 0
