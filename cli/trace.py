"""The commands that explain a chain without running it."""

import json
import re
from argparse import Namespace
from typing import Any

from chainfold.cli.compile import compile_checked
from chainfold.cli.output import say
from chainfold.cli.progress import Progress
from chainfold.cli.rack import client_for
from chainfold.cli.values import CHAIN_NAME
from chainfold.common.errors import ChainfoldError, quoted
from chainfold.synthesizer import driver
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.model.chain import find_port


def trace(arguments: Namespace) -> int:
    """Follow one packet through the chain as written, and through the switch and the rewriter."""
    from chainfold.synthesizer.explain.trace import trace as tracing
    from chainfold.synthesizer.reference import packet_text

    frame = packet_text.parse_packet(" ".join(arguments.packet))
    if arguments.live:
        found = _ask_rack(arguments)
        say([json.dumps(found)] if arguments.json else tracing.trace_lines(found, arguments.all))
        return 0
    if arguments.api or arguments.ca:
        raise ChainfoldError(None, "only --live asks a controller", "give it, or leave out --api")
    with Progress("reading the chain") as progress:
        chain = read_chain(arguments.chain, dict(arguments.defines))
        port = find_port(arguments.port, chain.entries, "entry port")
        options = driver.Options(arguments.target or "ovs", arguments.exact)
        compiled = compile_checked(chain, options, progress)
        progress("following the packet")
        found = tracing.trace(chain, compiled, port, frame, arguments.reply, arguments.all)
    say([json.dumps(found)] if arguments.json else tracing.trace_lines(found, arguments.all))
    return 0


def _ask_rack(arguments: Namespace) -> Any:
    if arguments.target or arguments.exact or arguments.defines:
        cause = "--live traces the chain as the rack runs it"
        raise ChainfoldError(None, cause, "leave out --target, --exact and -D")
    if not re.fullmatch(CHAIN_NAME, name := str(arguments.chain)):
        cause = f"with --live, {quoted(name)} must be a chain's name on the rack"
        raise ChainfoldError(
            None, cause, "write default, or the name that `apply --name` was given"
        )
    body = {
        "port": arguments.port,
        "packet": " ".join(arguments.packet),
        "reply": arguments.reply,
        "all_steps": arguments.all,
    }
    with Progress("following the packet"):
        return client_for(arguments).ask("POST", "chains", name, "trace", body=body)


def check(arguments: Namespace) -> int:
    """Report dead rules, unreachable elements, routing loops, and replies that cannot get back."""
    from chainfold.synthesizer.explain.lint import check as checking

    with Progress("reading the chain") as progress:
        chain = read_chain(arguments.chain, dict(arguments.defines))
        found = checking.check(chain, driver.plan_of(chain, progress), progress)
    say([json.dumps(found)] if arguments.json else checking.check_lines(found))
    return 0
