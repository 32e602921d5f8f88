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

        ports = {port: [n] for n, port in enumerate(chain.ports, 1) if port not in chain.ring_ports}
        network, hosts = make_hosts(chain, range(1, len(ports) + 1))
        appliances = add_appliances(network, chain, range(1, len(ports) + 1), hosts)
        with (
            running_clicks(appliances, folder),
            RackLab(folder, options, ports, arguments.logs) as rack,
        ):
            with Progress("starting the rack"):
                rack.start()
                warn(rack.apply(arguments.chain, dict(arguments.defines))["warnings"])
                rack.start_matchers(chain.opaque)
            say([*host_lines(hosts, appliances), hint, "Try 'sh chainfold status'."])
            prompt(network, lambda: rack_screens.status_lines(rack.status()))
        return 0

    return run_isolated(serve if arguments.serve else run)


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
