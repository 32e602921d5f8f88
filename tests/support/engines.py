"""Holds each of the rewriter's engines to the interpreter, on a Click file of one function."""

from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.reference.interpreter import Interpreter
from support import packets

BUILDS = ["fastest", "portable", "general", "sanitized"]


def expected_from(chain, port, frames):
    interpreter = Interpreter(
        read_chain(chain), lambda options, own: own if own in options else options[0]
    )
    return sorted(
        (out.port[5:], packets.canonical(out.frame))
        for f in frames
        for out in interpreter.send(f"NF_1.{port}", f)
    )


def outputs_of(result):
    return sorted(
        (port, packets.canonical(frame)) for port in result.records for frame in result[port]
    )
