"""Writes a chain's program for `make fuzz`. Unlike `chainfold compile`, it keeps run-time tables."""

import sys
from pathlib import Path

from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain

if __name__ == "__main__":
    chain, program = map(Path, sys.argv[1:])
    program.write_bytes(compile_chain(read_chain(chain), Options("software")).program.data)
