"""The rewriter's commands that concern what a change of program does to its flows."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from chainfold.common.errors import ChainfoldError
from chainfold.controller.rewriter.client import Program, Rewriter

_SLOTS, _REWIRED, _GONE = 128, 128, 255


class NewPort(NamedTuple):
    slot: int
    rewired: bool = False  # The same wire now leads to another port of the chain.


Ports: TypeAlias = Mapping[int, NewPort]  # By the old slot. One that is left out is gone.


def _encoded(ports: Ports) -> bytes:
    found = map(ports.get, range(_SLOTS))
    return bytes(port.slot + _REWIRED * port.rewired if port else _GONE for port in found)


async def assess(
    link: Rewriter, chain: int, program: Program | None, ports: Ports
) -> dict[str, int]:
    """Counts the `mappings`, `ended` and `needless`, were `program` or none to run the chain."""
    command, body = f"assess 0 {chain}", b""
    if program:
        numbers = program.generation, chain, program.mark, program.capacity, 0, *program.slots
        command = " ".join(map(str, ["assess", *numbers]))
        body = _encoded(ports) + f"{program.name}\n".encode() + program.data
    return (await link.command(command, body))["found"][0]


async def bequeath(link: Rewriter, program: Program, ports: Ports) -> bytes:
    """Readies the flows for a staged program. Returns any that other rewriters must `adopt`."""
    try:
        state = await link.command(
            f"bequeath {program.generation} {program.chain}", _encoded(ports)
        )
    except ChainfoldError as error:
        if "unknown command" in error.cause:  # It is of an earlier release.
            return b""
        raise
    return state["attached"]
