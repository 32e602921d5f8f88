"""The random chains that once failed, as `make campaign` shrank them. Each case.json says why."""

import json
from pathlib import Path

import pytest

from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from support import trials
from support.oracle import Exchange
from support.resident import resident
from support.trials import Verdict

CASES = Path(__file__).with_name("shrunk")


@pytest.fixture(scope="module")
def rewriter():
    with resident(cores=3) as running:
        yield running


@pytest.mark.parametrize("name", sorted(path.name for path in CASES.iterdir()))
def test_a_shrunk_chain_agrees(name, rewriter):
    case = json.loads((CASES / name / "case.json").read_text())
    chain = read_chain(CASES / name / "chain.prop")
    with trials.limits(large=case["large"], patient=True):
        compiled = compile_chain(chain, Options(case["target"], case["exact"], case["rewriters"]))
    rewriter.load(compiled)
    rewriter.forget()
    sent = [(port, bytes.fromhex(frame)) for port, frame in map(str.split, case["packets"])]
    episode = [Exchange(port, frame, rewriter.send(port, frame)) for port, frame in sent]
    for outcome in trials.judge(chain, [(name, episode)]), trials.prove(chain, compiled):
        assert outcome.verdict is Verdict.AGREED, outcome.detail
