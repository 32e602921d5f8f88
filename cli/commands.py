"""One function for each command. Its docstring is the command's help.

What runs packets is imported where it is used, so that `compile` starts quickly.
"""

import asyncio
import json
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from chainfold.cli import output, rack_screens
from chainfold.cli.compiling import compile_checked
from chainfold.cli.output import say, warn
from chainfold.cli.progress import Progress
from chainfold.common import programs
from chainfold.common.errors import ChainfoldError, Place
from chainfold.common.files import read_text
from chainfold.common.paths import PACKAGE, scratch_folder
from chainfold.synthesizer.driver import Compiled, Options
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.model.chain import Chain, find_port
from chainfold.synthesizer.report import report
from chainfold.topologies.loaders.artefacts import Artefacts, artefacts_of, read_artefacts
from chainfold.topologies.replay.captures import Record, capture_bytes, is_cut_short, read_capture
from chainfold.topologies.runtime import rewriters
from chainfold.topologies.runtime.namespace import run_isolated

Command: TypeAlias = Callable[[Namespace], int]

# With the target that each one runs.
SWITCHES = {"ovs": "ovs", "openflow13": "openflow13", "bmv2": "p4"}


def _read(arguments: Namespace) -> Chain:
    with Progress("reading the chain"):
        return read_chain(arguments.chain, dict(arguments.defines))


def _compile(chain: Chain, options: Options) -> Compiled:
    with Progress("compiling") as progress:
        return compile_checked(chain, options, progress)


def _options(switch: str, arguments: Namespace) -> Options:
    """For running on `switch`. If that is not installed, say so before anything is compiled."""
    needed = {"software": [], "bmv2": ["simple_switch_grpc", "p4c-bm2-ss"]}.get(
        switch, ["ovs-vswitchd"]
    )
    for program in needed:
        programs.find(program)
    rewriters.binary()
    target = SWITCHES.get(switch, "software")
    return Options(target, arguments.exact, arguments.rewriters or 1, p4src=arguments.p4src)


def _captures(chain: Chain, inputs: list[tuple[str, Path]]) -> list[tuple[int, list[Record]]]:
    entries = tuple(port for port in chain.entries if port not in chain.ring_ports)
    captures = []
    for port, file in inputs:
        number = chain.ports.index(find_port(port, entries, "entry port"))
        records = read_capture(file)
        if short := sum(is_cut_short(record.frame) for record in records):
            cause = f"{short:,} of its IPv4 packets are cut short, and go in short"
            warn([f"{file}: {cause}; if they were whole on the wire, capture with -s 0"])
        captures.append((number, records))
    return captures


def _example_files() -> list[Path]:
    folders = sorted((PACKAGE / "examples").iterdir())
    files = (folder / name for folder in folders for name in ("chain.yaml", "chain.prop"))
    return [file for file in files if file.is_file()]


def compile_chain(arguments: Namespace) -> int:
    """Derive a chain's traffic classes, and write the switch's and the rewriters' programs."""
    options = Options(
        arguments.target,
        arguments.exact,
        arguments.rewriters,
        max_tables=arguments.max_tables,
        max_entries=arguments.max_entries,
        p4src=arguments.p4src,
    )
    with Progress("reading the chain") as progress:
        chain = read_chain(arguments.chain, dict(arguments.defines))
        compiled = compile_checked(chain, options, progress)
        progress("writing the files")
        files = report.files(arguments.chain.name, chain, compiled)
        output.write_files(arguments.output, files, report.FILES)
    found = json.loads(files["report.json"])
    warn(found["warnings"])
    say([json.dumps(found)] if arguments.json else report.summary(found))
    return 0


def _compiled_files(chain: Chain, options: Options, arguments: Namespace) -> Artefacts:
    """Those that --compiled names, if they fit the chain and the other arguments."""
    found = read_artefacts(arguments.compiled, options.rewriters, options.p4src)
    made, leave_out = found.options, "leave that option out, or compile again with it"
    if made.target != options.target:
        cause = f"it is for target {made.target}, and --via {arguments.via} runs {options.target}"
        remedy = f"compile with --target {options.target}"
    elif found.ports != tuple(chain.ports):
        cause = (
            f"its ports are {', '.join(found.ports)}, and the chain's are {', '.join(chain.ports)}"
        )
        remedy = "name the chain that it was compiled from"
    elif arguments.rewriters not in (None, made.rewriters):
        cause, remedy = f"it was compiled with --rewriters {made.rewriters}", leave_out
    elif options.exact and not made.exact:
        cause, remedy = "it was compiled without --exact", leave_out
    else:
        return found
    raise ChainfoldError(Place(str(arguments.compiled)), cause, remedy)


def _replay_probes(chain: Chain, arguments: Namespace) -> int:
    from chainfold.synthesizer.reference import expectations
    from chainfold.topologies.replay import probing

    arguments.compiled, file = (
        arguments.compiled or arguments.probes,
        arguments.probes / expectations.FILE,
    )
    given = _compiled_files(chain, _options(arguments.via, arguments), arguments)
    probes = expectations.from_json(read_text(file).encode(), str(file), chain.ports)

    def run(folder: Path) -> int:
        with Progress("sending the probes"):
            found = probing.run_probes(given, probes, folder)
        output.write_files(
            arguments.output, {"probed.json": json.dumps(found, indent=2).encode() + b"\n"}
        )
        say([json.dumps(found)] if arguments.json else probing.result_lines(found))
        return int(not found["passed"])

    return run_isolated(run)


def replay(arguments: Namespace) -> int:
    """Send captures through the real rewriter and switch, and write what leaves each port."""
    from chainfold.topologies.replay import replay as replaying

    if bool(arguments.inputs) == bool(arguments.probes):
        raise ChainfoldError(
            None, "replay needs one source of packets", "give --in PORT=FILE, or --probes"
        )
    chain = _read(arguments)
    if arguments.probes:
        return _replay_probes(chain, arguments)
    inputs = replaying.merged(_captures(chain, arguments.inputs))
    if arguments.entry_counters and arguments.via == "software":
        cause = "--entry-counters reads a switch, and --via software has none"
        raise ChainfoldError(None, cause, "leave it out, or replay through a switch")
    options = _options(arguments.via, arguments)
    given = _compiled_files(chain, options, arguments) if arguments.compiled else None

    def run(folder: Path) -> int:
        source = given or _compile(chain, options)
        if arguments.entry_counters and isinstance(source, Compiled):
            written = report.files(arguments.chain.name, chain, source)
            source = artefacts_of(written, options.rewriters, options.p4src)
        result = replaying.replay(
            source, inputs, folder, arguments.entry_counters, arguments.logs, chain.opaque
        )
        exits = [port for port in chain.exits if port not in chain.ring_ports]
        stats = replaying.statistics(source, inputs, result)
        files = {
            f"{port}.pcap": capture_bytes(result.outputs[chain.ports.index(port)]) for port in exits
        }
        output.write_files(
            arguments.output, files | {"stats.json": json.dumps(stats, indent=2).encode() + b"\n"}
        )
        lines = [f"{len(inputs):,} frames in"]
        lines += [f"{stats['output'][port]:,} out of {port}" for port in exits]
        lines += [
            f"{r['packets']:,} through rewriter {n}" for n, r in enumerate(stats["rewriters"], 1)
        ]
        say([json.dumps(stats)] if arguments.json else lines)
        return 0

    if options.target != "software":
        return run_isolated(run)
    with scratch_folder() as folder:
        return run(folder)


def bench(arguments: Namespace) -> int:
    """Measure the rewriter on one core, with no switch, on captures looped from memory."""
    from chainfold.topologies.bench import measure

    chain = _read(arguments)
    captures: dict[int, list[Record]] = {}
    for (_, file), (port, records) in zip(
        arguments.inputs, _captures(chain, arguments.inputs), strict=True
    ):
        if not records or not all(
            0 < len(frame) <= rewriters.LONGEST_FRAME for _, frame in records
        ):
            remedy = f"give at least one frame, and none over {rewriters.LONGEST_FRAME} bytes"
            raise ChainfoldError(Place(str(file)), "this capture cannot be looped", remedy)
        captures.setdefault(port, []).extend(records)
    compiled = _compile(chain, Options("software"))
    with scratch_folder() as folder:
        result = asyncio.run(measure(compiled, captures, arguments.seconds, folder))
    text = f"{result.mpps:.2f} Mpps, {result.sent:,} sent, {result.dropped:,} dropped"
    say([json.dumps(result._asdict()) if arguments.json else text])
    return 0


def lab(arguments: Namespace) -> int:
    """Run a chain in Mininet, with a host on each port, and give a prompt."""
    from chainfold.topologies.lab.appliances import add_appliances, running_clicks
    from chainfold.topologies.lab.lab import host_lines, make_hosts, prompt, prompt_for, running_lab

    chain = _read(arguments)
    options = _options(arguments.switch, arguments)
    hint = "Put a host's name before a command. 'counters' shows the rewriters; 'exit' ends."

    def run(folder: Path) -> int:
        compiled = _compile(chain, options)
        warn(report.report(compiled)["warnings"])
        with running_lab(chain, compiled, folder, arguments.logs) as running:
            say([*running.host_lines(), hint])
            prompt(running)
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
            say(
                [
                    *host_lines(hosts),
                    *(each.line for each in appliances),
                    hint,
                    "Try 'sh chainfold status'.",
                ]
            )
            prompt_for(network, lambda: rack_screens.status_lines(rack.status()))
        return 0

    return run_isolated(serve if arguments.serve else run)


def demo(arguments: Namespace) -> int:
    """Run the carrier-edge example in the lab, send real traffic, and show what happened."""
    from chainfold.topologies.lab.demo import Demo
    from chainfold.topologies.lab.lab import running_lab

    chain = read_chain(PACKAGE / "examples/carrier-edge/chain.yaml")
    options = _options(arguments.switch, arguments)

    def run(folder: Path) -> int:
        compiled = _compile(chain, options)
        say(
            [
                "An ISP's edge: a firewall, a router and a carrier NAT.",
                "",
                *report.summary(report.report(compiled)),
            ]
        )
        with running_lab(chain, compiled, folder) as running:
            say(["", *running.host_lines(), ""])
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


def examples(_arguments: Namespace) -> int:
    """List the chain files of the bundled examples."""
    say(map(str, _example_files()))
    return 0


def init(arguments: Namespace) -> int:
    """Write a commented YAML chain to start from."""
    from chainfold.synthesizer.frontends.yaml.starter import starter_text

    if arguments.file.suffix.lower() not in (".yaml", ".yml"):
        cause = f"'{arguments.file}' would not be read as YAML"
        raise ChainfoldError(None, cause, "name a file that ends in .yaml")
    output.write_new(arguments.file, starter_text())
    say([f"wrote {arguments.file}"])
    return 0


def schema(_arguments: Namespace) -> int:
    """Print the JSON Schema of YAML chains."""
    from chainfold.synthesizer.frontends.yaml.schema import schema_text

    say(schema_text().splitlines())
    return 0
