"""The commands that explain a chain without running it. A docstring is the command's help."""

import json
from argparse import Namespace

from chainfold.output import say
from chainfold.progress import Progress
from chainfold.synthesizer import driver
from chainfold.synthesizer.chain import find_port
from chainfold.synthesizer.chainfile import read_chain


def trace(arguments: Namespace) -> int:
    """Follow one packet through the chain as written, and through the switch and the rewriter."""
    from chainfold.synthesizer.explain import packets
    from chainfold.synthesizer.explain import trace as tracing

    frame = packets.parse_packet(" ".join(arguments.packet))
    with Progress("reading the chain") as progress:
        chain = read_chain(arguments.chain, dict(arguments.defines))
        port = find_port(arguments.port, chain.entries, "entry port")
        options = driver.Options(arguments.target, arguments.exact)
        compiled = driver.compile_chain(chain, options, progress)
        progress("following the packet")
        found = tracing.trace(chain, compiled, port, frame, arguments.reply, arguments.all)
    say([json.dumps(found)] if arguments.json else tracing.trace_lines(found, arguments.all))
    return 0


def check(arguments: Namespace) -> int:
    """Report dead rules, unreachable elements, routing loops, and replies that cannot get back."""
    from chainfold.synthesizer.explain import check as checking

    with Progress("reading the chain") as progress:
        chain = read_chain(arguments.chain, dict(arguments.defines))
        found = checking.check(chain, driver.plan_of(chain, progress), progress)
    say([json.dumps(found)] if arguments.json else checking.check_lines(found))
    return 0
