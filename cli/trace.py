"""The commands that explain a chain without running it."""

import json
from argparse import Namespace

from chainfold.cli.compile import compile_checked
from chainfold.cli.output import say
from chainfold.cli.progress import Progress
from chainfold.synthesizer import driver
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.model.chain import find_port


def trace(arguments: Namespace) -> int:
    """Follow one packet through the chain as written, and through the switch and the rewriter."""
    from chainfold.synthesizer.explain.trace import trace as tracing
    from chainfold.synthesizer.reference import packet_text

    frame = packet_text.parse_packet(" ".join(arguments.packet))
    with Progress("reading the chain") as progress:
        chain = read_chain(arguments.chain, dict(arguments.defines))
        port = find_port(arguments.port, chain.entries, "entry port")
        options = driver.Options(arguments.target, arguments.exact)
        compiled = compile_checked(chain, options, progress)
        progress("following the packet")
        found = tracing.trace(chain, compiled, port, frame, arguments.reply, arguments.all)
    say([json.dumps(found)] if arguments.json else tracing.trace_lines(found, arguments.all))
    return 0


def check(arguments: Namespace) -> int:
    """Report dead rules, unreachable elements, routing loops, and replies that cannot get back."""
    from chainfold.synthesizer.explain.lint import check as checking

    with Progress("reading the chain") as progress:
        chain = read_chain(arguments.chain, dict(arguments.defines))
        found = checking.check(chain, driver.plan_of(chain, progress), progress)
    say([json.dumps(found)] if arguments.json else checking.check_lines(found))
    return 0
