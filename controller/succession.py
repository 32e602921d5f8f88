"""The rewriter's commands that concern what a change of program does to its flows."""

from chainfold.controller.rewriter import Program, Rewriter


async def assess(link: Rewriter, chain: int, program: Program | None) -> dict[str, int]:
    """Counts the `mappings`, `ended` and `needless`, were `program` or none to run the chain."""
    command, body = f"assess 0 {chain}", b""
    if program:
        numbers = program.generation, chain, program.mark, program.capacity, 0, *program.slots
        command = " ".join(map(str, ["assess", *numbers]))
        body = f"{program.name}\n".encode() + program.data
    return (await link._ask(command, body))["found"][0]
