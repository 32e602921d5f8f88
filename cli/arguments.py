"""The argument parser. The commands for a rack and for a carrier NAT add theirs from other files."""

import argparse
from importlib import metadata
from pathlib import Path

from chainfold.cli import agent, lab, nat_arguments, rack_arguments, replay, trace, verify
from chainfold.cli.compile import SWITCHES, compile_chain, examples, init, schema
from chainfold.cli.parsing import Commands
from chainfold.cli.values import add_number
from chainfold.synthesizer.driver import TARGETS, Options


def _add_trace_arguments(tracing: argparse.ArgumentParser) -> None:
    tracing.add_argument("port", metavar="PORT", help="where it enters, such as NF_1.eth0")
    tracing.add_argument(
        "packet",
        nargs="+",
        metavar="PACKET",
        help="such as 'tcp 10.0.0.5:1234 > 198.51.100.7:443' or 'icmp 10.0.0.5 > 192.0.2.1 ttl=2'; "
        "the options are ttl, dscp, length, fragment, flags, type, code, eth_src and eth_dst",
    )
    tracing.add_argument("--target", choices=TARGETS, help="default: ovs")
    tracing.add_argument("--exact", action="store_true", help="as for compile")
    tracing.add_argument("--reply", action="store_true", help="follow the answer too")
    tracing.add_argument("--all", action="store_true", help="show the steps that do nothing too")
    text = "CHAIN is a name on the running rack; use its routes, sets, blocks and FlowSpec rules"
    tracing.add_argument("--live", action="store_true", help=text)
    rack_arguments.add_api_options(tracing)


def _add_switch(sub: argparse.ArgumentParser) -> None:
    sub.add_argument("--switch", choices=SWITCHES, default="ovs", help="default: %(default)s")


def parser() -> argparse.ArgumentParser:
    commands = Commands()
    top, command = commands.parser, commands.add
    top.add_argument(
        "--version", action="version", version=f"chainfold {metadata.version('chainfold')}"
    )
    compiling = command("compile", compile_chain, "chain", "rewriters", "output", "json")
    compiling.add_argument("--target", choices=TARGETS, required=True)
    text = "print one of the compiler's intermediate forms in place of the summary"
    compiling.add_argument("--dump", choices=("chain", "graph", "plan", "placement"), help=text)
    add_number(
        compiling, "--max-entries", (1, 2**31), Options.max_entries, "entries that the switch holds"
    )
    add_number(
        compiling,
        "--max-tables",
        (1, 255),
        Options.max_tables,
        "tables that an OpenFlow switch has",
    )
    _add_trace_arguments(command("trace", trace.trace, "chain", "json"))
    command("check", trace.check, "chain", "json")
    verifying = command("verify", verify.verify, "chain", "rewriters", "compiled", "json")
    verifying.add_argument("--target", choices=TARGETS)
    verifying.add_argument(
        "--pcap", type=Path, metavar="FILE", help="write the first difference's packet"
    )
    diffing = command("diff", verify.diff, "chain", "json")
    diffing.add_argument("new", type=Path, metavar="NEW_CHAIN", help="what CHAIN is to become")
    probing = command("probe", verify.probe, "chain", "rewriters", "compiled", "output", "json")
    probing.add_argument("--target", choices=[target for target in TARGETS if target != "software"])
    replaying = command(
        "replay", replay.replay, "chain", "in", "rewriters", "compiled", "logs", "output", "json"
    )
    replaying.add_argument("--via", choices=["software", *SWITCHES], required=True)
    replaying.add_argument(
        "--probes",
        type=Path,
        metavar="DIR",
        help="in place of --in: run and judge what `probe` wrote",
    )
    replaying.add_argument(
        "--entry-counters",
        action="store_true",
        help="put each switch entry's packet count in stats.json",
    )
    benching = command("bench", replay.bench, "chain", "in", "json")
    add_number(benching, "--seconds", (0.01, 86400), 3)
    trying = command("lab", lab.lab, "chain", "rewriters", "logs")
    _add_switch(trying)
    trying.set_defaults(rewriters=2)
    text = "run it under `serve`, so that `sh chainfold apply` and the like work at the prompt"
    trying.add_argument("--serve", action="store_true", help=text)
    nat_arguments.add_commands(command)
    rack_arguments.add_commands(command)
    agent.add_arguments(command("agent", agent.agent))
    _add_switch(showing := command("demo", lab.demo, "rewriters"))
    showing.set_defaults(rewriters=2)
    _add_switch(joining := command("edge", lab.edge, "rewriters"))
    joining.set_defaults(rewriters=2)
    text = "an edited copy of the example's folder"
    joining.add_argument("folder", type=Path, nargs="?", metavar="FOLDER", help=text)
    text = "the edge's own routing daemon (default: %(default)s)"
    joining.add_argument("--routing", choices=("bird", "frr"), default="bird", help=text)
    command("doctor", lab.doctor, "json")
    command("examples", examples)
    command("init", init).add_argument(
        "file",
        type=Path,
        nargs="?",
        default=Path("chain.yaml"),
        metavar="FILE",
        help="it must not exist (default: %(default)s)",
    )
    command("schema", schema)
    return top
