"""The commands that prove things of a chain."""

import json
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chainfold.cli import output
from chainfold.cli.compile import frozen_lines
from chainfold.cli.output import say
from chainfold.cli.progress import Progress
from chainfold.common.errors import ChainfoldError, Place, counted
from chainfold.synthesizer import driver
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.model.frozen import freeze
from chainfold.synthesizer.passes.lower.elements import lower
from chainfold.synthesizer.report import report
from chainfold.topologies.loaders.artefacts import read_files
from chainfold.topologies.replay.captures import Record, capture_bytes

if TYPE_CHECKING:
    from chainfold.synthesizer.verify.proof import Proof


def _read(path: Path, arguments: Namespace) -> Chain:
    chain = read_chain(path, dict(arguments.defines))
    lower(chain)  # Raises for a chain that cannot be compiled, of which nothing can be proved.
    return chain


def _prove(
    chain: Chain, arguments: Namespace, progress: Progress
) -> tuple["Proof", dict[str, bytes]]:
    from chainfold.synthesizer.verify import proof
    from chainfold.synthesizer.verify.readers.report_file import read_report

    if folder := arguments.compiled:
        files = read_files(folder, report.FILES)
        target = read_report(files, folder).target
        if arguments.target not in (None, target):
            raise ChainfoldError(
                Place(str(folder)), f"it is for target {target}", f"give --target {target}"
            )
        if arguments.exact or arguments.rewriters:
            raise ChainfoldError(
                None, "--exact and --rewriters are for compiling", "leave them out with --compiled"
            )
    elif arguments.target:
        options = driver.Options(
            arguments.target, arguments.exact, arguments.rewriters or 1, p4src=arguments.p4src
        )
        files = report.artefacts(driver.compile_chain(chain, options, progress))
    else:
        raise ChainfoldError(
            None, "there is nothing to compare the chain with", "give --target, or --compiled"
        )
    return proof.verify(chain, files, folder or Path(), arguments.p4src, announce=progress), files


def _captures(packets: list[tuple[str, bytes]]) -> dict[str, bytes]:
    """A capture file for each port. The timestamps keep the packets' order across the files."""
    timed = [(port, Record(1 + n / 1000, frame)) for n, (port, frame) in enumerate(packets)]
    return {
        port: capture_bytes(r for p, r in timed if p == port)
        for port in dict.fromkeys(dict(packets))
    }


def verify(arguments: Namespace) -> int:
    """Prove that the compiled files give every packet the fate that the chain gives it."""
    from chainfold.synthesizer.verify.assertions import broken_assertions

    with Progress("reading the chain") as progress:
        chain = _read(arguments.chain, arguments)
        # The files of `compile` are for a switch with no controller, and so have no run-time tables.
        proof, _ = _prove(freeze(chain) if arguments.compiled else chain, arguments, progress)
        progress("proving the assertions")
        proof.findings.extend(broken_assertions(chain).values())
    found: dict[str, Any] = proof.as_json() | {"assertions": len(chain.assertions), "pcaps": {}}
    packets = next((finding.packets for finding in proof.findings if finding.packets), [])
    if (path := arguments.pcap) and (captures := _captures(packets)):
        paths = {port: path.with_stem(f"{path.stem}-{n}") for n, port in enumerate(captures, 1)}
        paths[packets[-1][0]] = path
        output.write_files(path.parent, {paths[port].name: data for port, data in captures.items()})
        found["pcaps"] = {port: str(file) for port, file in paths.items()}
    lines = [line for finding in proof.findings for line in (*finding.lines(), "")]
    if found["pcaps"]:
        lines.append(
            "to replay the first: " + " ".join(f"--in {p}={f}" for p, f in found["pcaps"].items())
        )
    lines += _verdict(found) + (frozen_lines(chain) if arguments.compiled else [])
    say([json.dumps(found)] if arguments.json else lines)
    return 0 if found["proved"] else 1


def _verdict(found: dict[str, Any]) -> list[str]:
    if not found["proved"]:
        return [f"not proved, for target {found['target']}"]
    subject = "the rewriter's program does"
    if found["entries"]:
        subject = f"{found['entries']:,} switch entries and the rewriter's program do"
    lines = [f"proved: {subject} what the chain says, for target {found['target']}"]
    tables = [f"the set {name}" for name in found["any_contents"]["sets"]]
    tables += [f"the live routes of {name}" for name in found["any_contents"]["routers"]]
    if tables:
        lines.append(f"the proof covers any contents of {', '.join(tables)}")
    if found["assertions"]:
        lines.append(f"proved: {counted(found['assertions'], 'assertion')}")
    if apart := found["deviations"] + found["unproved"]:
        lines += ["outside the proof:", *(f"  {d['name']}: {d['description']}" for d in apart)]
    return lines


def diff(arguments: Namespace) -> int:
    """Show which traffic a new chain allows, drops, sends elsewhere or rewrites, unlike the old."""
    from chainfold.synthesizer.explain.changes.compare import compare, comparison_lines

    with Progress("reading the chains") as progress:
        old, new = (_read(path, arguments) for path in (arguments.chain, arguments.new))
        found = compare(old, new, progress)
    say([json.dumps(found)] if arguments.json else comparison_lines(found))
    return 0 if found["same"] else 1


def probe(arguments: Namespace) -> int:
    """Write packets that hit every reachable entry and range edge, with what should come of them."""
    from chainfold.synthesizer.reference import expectations
    from chainfold.synthesizer.verify.probes import Prober
    from chainfold.synthesizer.verify.symbolic.space import bounded_memory

    with Progress("reading the chain") as progress, bounded_memory():
        chain = freeze(_read(arguments.chain, arguments))
        if function := next((function for function in chain.opaque if function.ring), None):
            cause = f"{function.name} is on a ring, where no probe can enter or be seen"
            raise ChainfoldError(function.place, cause, "probe a copy that has it on switch ports")
        proof, files = _prove(chain, arguments, progress)
        if not proof.rack.switch:
            raise ChainfoldError(None, "target software has no switch", "name another target")
        if proof.findings:
            raise ChainfoldError(None, "the compiled files do not verify", "`verify` says why")
        progress("finding the packets")
        prober = Prober(proof, chain.ports).run()
        progress("working out what should come of them")
        cases = [
            expectations.Case(
                packets, purpose, None if deviates else expectations.outcomes(chain, packets)
            )
            for packets, purpose, deviates in prober.probes.values()
        ]
    probes = expectations.Probes(
        cases, sorted(p.line for p in prober.hit), expectations.memory_of(chain)
    )
    captures = _captures([packet for case in cases for packet in case.packets])
    files |= {f"{port}.pcap": data for port, data in captures.items()}
    output.write_files(
        arguments.output, files | {expectations.FILE: expectations.as_json(probes)}, report.FILES
    )
    unreachable = sorted({e.place.line for e in proof.rack.switch.entries} - set(probes.lines))
    found = {
        "format": 1,
        "probes": len(cases),
        "reachable": len(probes.lines),
        "unreachable_lines": unreachable,
    }
    text = f"{len(cases):,} probes hit {len(probes.lines):,} entries; "
    text += f"no packet from a port reaches the other {len(unreachable):,}"
    say([json.dumps(found) if arguments.json else text])
    return 0
