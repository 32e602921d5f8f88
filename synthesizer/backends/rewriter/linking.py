"""Points a program at the copies of its address sets that one version of a chain is to read."""

import struct
from functools import lru_cache

from chainfold.synthesizer.backends.rewriter.program import FORMAT_WITH_NAMES, MAGIC, NONE

_NAMES_AT = len(MAGIC) + 9 * 4  # They follow the format, three settings and five counts.


def set_table_name(name: str, set_space: int) -> str:
    """What a rewriter calls an address set. See `Allocation.set_space`."""
    return f"{name}/{set_space}" if set_space else name


@lru_cache(128)
def in_set_space(program: bytes, set_space: int) -> bytes:
    if not set_space or not program.startswith(MAGIC + struct.pack("<I", FORMAT_WITH_NAMES)):
        return program
    [count] = struct.unpack_from("<I", program, _NAMES_AT)
    at = _NAMES_AT + 4
    parts = [program[:at]]
    for _ in range(count):
        state, size = struct.unpack_from("<2I", program, at)
        name = program[at + 8 : at + 8 + size]
        at += 8 + size + -size % 4
        if state == NONE:  # A table of routes has a state, and is shared by all versions.
            name = set_table_name(name.decode(), set_space).encode()
        parts += struct.pack("<2I", state, len(name)), name, bytes(-len(name) % 4)
    return b"".join([*parts, program[at:]])
