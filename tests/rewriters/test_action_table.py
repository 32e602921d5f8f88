"""The compiler's table of actions against the rewriter's."""

import asyncio
import struct
import subprocess

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.common.paths import scratch_folder
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.ir.actions import Action, ActionType
from chainfold.topologies.runtime.rewriters import Launch, running_rewriter


def described(action):
    """The line that tests/list_actions.c prints for the same descriptor."""
    words = [str(action.value.number), action.name]
    if action.value.sharded:
        words.append("sharded")
    for name, bits, min_count in action.value.parameters:
        words.append(f"{name}:{bits}" if min_count is None else f"{name}:{bits}[{min_count}]")
    return " ".join(words)


def test_both_tables_have_the_same_numbers_names_and_parameters(sanitized):
    listed = subprocess.check_output([sanitized / "list-actions"], text=True)
    assert listed.splitlines() == [described(action) for action in ActionType]


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (ActionType.DSCP, ()),
        (ActionType.DSCP, (64,)),
        (ActionType.DSCP, (-1,)),
        (ActionType.DSCP, (1, 1)),
        (ActionType.ARP_REPLY, (1 << 16, 0)),
        (ActionType.REPLACE_HEADER, (0,) * 14),
        (ActionType.STORE, (0, 1, 256)),
    ],
)
def test_the_compiler_cannot_build_an_action_with_wrong_arguments(action, words):
    with pytest.raises(ValueError, match=action.name):
        Action(action, words)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [((1, 64), "argument is out of range"), ((0, 0), "lacks an argument")],
)
def test_the_rewriter_refuses_an_action_with_wrong_arguments(click, words, complaint):
    chain = click("FromDevice(a) -> MarkIPHeader(14) -> SetIPDSCP(46) -> ToDevice(b);")
    program = compile_chain(read_chain(chain), Options("software")).program.data
    count_and_dscp = struct.pack("<2I", 1, 46)
    assert program.count(count_and_dscp) == 1

    async def load(folder):
        launch = Launch(["net_null0,no-rx=1", "net_null1,no-rx=1"], ["--software", "--sleep"])
        async with running_rewriter("rewriter", folder, launch) as rewriter:
            await rewriter.load(0, program)
            with pytest.raises(ChainfoldError, match=complaint):
                await rewriter.load(0, program.replace(count_and_dscp, struct.pack("<2I", *words)))

    with scratch_folder() as folder:
        asyncio.run(load(folder))
