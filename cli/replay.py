"""The commands that send captured packets through a chain: `replay` and `bench`."""

import asyncio
import json
from argparse import Namespace
from pathlib import Path

from chainfold.cli import output
from chainfold.cli.compile import compile_for_running, read_given_chain, runnable_options
from chainfold.cli.output import say, warn
from chainfold.cli.progress import Progress
from chainfold.common.errors import ChainfoldError, Place
from chainfold.common.files import read_text
from chainfold.common.paths import scratch_folder
from chainfold.synthesizer.driver import Compiled, Options
from chainfold.synthesizer.model.chain import Chain, find_port
from chainfold.synthesizer.report import report
from chainfold.topologies.loaders.artefacts import Artefacts, artefacts_of, read_artefacts
from chainfold.topologies.replay.captures import Record, capture_bytes, is_cut_short, read_capture
from chainfold.topologies.runtime import rewriters
from chainfold.topologies.runtime.namespace import run_isolated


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


def _compiled_files(chain: Chain, options: Options, arguments: Namespace) -> Artefacts:
    """Reads the folder that --compiled names, and checks that it fits the chain and the options."""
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

    arguments.compiled = arguments.compiled or arguments.probes
    file = arguments.probes / expectations.FILE
    given = _compiled_files(chain, runnable_options(arguments.via, arguments), arguments)
    probes = expectations.from_json(read_text(file).encode(), str(file), chain.ports)

    def run(folder: Path) -> int:
        with Progress("sending the probes"):
            found = probing.run_probes(given, probes, folder)
        output.write_files(
            arguments.output, {"probed.json": json.dumps(found, indent=2).encode() + b"\n"}
        )
        say([json.dumps(found)] if arguments.json else probing.result_lines(found))
        return 0 if found["passed"] else 1

    return run_isolated(run)


def replay(arguments: Namespace) -> int:
    """Send captures through the real rewriter and switch, and write what leaves each port."""
    from chainfold.topologies.replay import replay as replaying

    if bool(arguments.inputs) == bool(arguments.probes):
        raise ChainfoldError(
            None, "replay needs one source of packets", "give --in PORT=FILE, or --probes"
        )
    chain = read_given_chain(arguments)
    if arguments.probes:
        return _replay_probes(chain, arguments)
    inputs = replaying.merged(_captures(chain, arguments.inputs))
    if arguments.entry_counters and arguments.via == "software":
        cause = "--entry-counters reads a switch, and --via software has none"
        raise ChainfoldError(None, cause, "leave it out, or replay through a switch")
    options = runnable_options(arguments.via, arguments)
    given = _compiled_files(chain, options, arguments) if arguments.compiled else None

    def run(folder: Path) -> int:
        source = given or compile_for_running(chain, options)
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

    chain = read_given_chain(arguments)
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
    compiled = compile_for_running(chain, Options("software"))
    with scratch_folder() as folder:
        result = asyncio.run(measure(compiled, captures, arguments.seconds, folder))
    text = f"{result.mpps:.2f} Mpps, {result.sent:,} sent, {result.dropped:,} dropped"
    text += "".join(f"\n  {reason}: {count:,}" for reason, count in result.drops.items())
    say([json.dumps(result._asdict()) if arguments.json else text])
    return 0
