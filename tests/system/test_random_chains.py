"""Random chains agree across the interpreter, the verifier, the rewriter, the switches and FastClick.

`make campaign` tries many more. CHAINFOLD_SAMPLES=N tries N chains on each switch and on FastClick.
"""

import os
import random
from collections import defaultdict

import campaign
import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from support import clicked, conversations, oracle, random_chains, running, shrinking, trials
from support.resident import APART, resident
from support.trials import BLOCK, Verdict

CHAINS = 200
ASKED = int(os.environ.get("CHAINFOLD_SAMPLES", "0"))
FIRSTS = running.slow_but(range(0, CHAINS, BLOCK), 0, BLOCK, 2 * BLOCK)
SAMPLES = range(ASKED) or [pytest.param(n, marks=[running.SLOW] * (n < 3)) for n in range(4)]


@pytest.mark.parametrize("first", FIRSTS)
def test_the_rewriter_and_the_tables_treat_packets_as_the_chain_does(first, tmp_path):
    results = campaign.run_block(range(first, first + BLOCK), tmp_path)
    failures = [f"{path}:\n{path.read_text()}" for path in tmp_path.glob("*/failure.txt")]
    assert not failures, "\n".join(failures)
    agreed = sum(result["verdict"] is Verdict.AGREED for result in results)
    assert agreed >= 0.8 * BLOCK, campaign.summary(results)


def replayed(path, chain, episodes, via, *flags):
    """The same episodes, with what comes out of a switch."""
    inputs = [
        (port, frame, APART * e + n)
        for e, (_, episode) in enumerate(episodes)
        for n, (port, frame, *_) in enumerate(episode)
    ]
    full = {port.partition(".")[2]: port for port in chain.ports}
    outputs = defaultdict(list)
    for name, records in running.replay(path, via, inputs, *flags).records.items():
        for time, frame in records:
            outputs[round(time)].append((full.get(name, name), frame))
    return [
        (seed, [said._replace(outputs=outputs[APART * e + n]) for n, said in enumerate(episode)])
        for e, (seed, episode) in enumerate(episodes)
    ]


@pytest.mark.parametrize("seed", SAMPLES)
@pytest.mark.parametrize("mode", [*running.SWITCHES, "ovs --exact"])
def test_a_switch_treats_packets_as_the_chain_does(mode, seed, tmp_path, monkeypatch):
    """Odd frames are sent only where the target claims no deviation."""
    monkeypatch.setattr(oracle, "MOST_STEPS", 10 * oracle.MOST_STEPS)
    odd = mode not in ("ovs", "openflow13")
    path = random_chains.write_chain(random.Random(f"{mode} {seed}"), tmp_path, seed % 4 == 3)
    chain = read_chain(path)
    with resident(cores=1) as rewriter:
        rewriter.load(compile_chain(chain, Options("software")))
        episodes = list(conversations.episodes(rewriter, chain, seed, odd, openings=80))
    episodes = replayed(path, chain, episodes, *mode.split(), "--rewriters", 1 + seed % 3)
    outcome = trials.judge(chain, episodes)
    assert outcome.verdict is Verdict.AGREED, outcome.detail


@pytest.mark.parametrize("seed", SAMPLES)
def test_fastclick_treats_packets_as_the_interpreter_does(seed, tmp_path):
    running.need("click")
    draft = clicked.draft(random.Random(f"click {seed}"), services=seed % 4 == 3)
    chain = read_chain(draft.write(tmp_path))
    episodes = conversations.episodes(
        clicked.Clicked(draft, chain, tmp_path), chain, seed, odd=True
    )
    outcome = trials.judge(chain, episodes, as_click=True)
    assert outcome.verdict is Verdict.AGREED, outcome.detail
    assert outcome.packets


def test_shrinking_leaves_only_what_a_failure_needs(tmp_path):
    def has_both(draft):
        try:
            chain = read_chain(draft.write(tmp_path))
        except ChainfoldError:
            return False
        return {"IPRewriter", "DecIPTTL"} <= {element.kind for element in chain.elements.values()}

    drafts = (random_chains.draft(random.Random(seed)) for seed in range(100))
    whole = next(draft for draft in drafts if len(draft.functions) == 4 and has_both(draft))
    (text,) = shrinking.shrink(whole, has_both).functions
    assert text.count("DecIPTTL") == 1
    assert not any(word in text for word in ("pattern", "Mapper", "Lookup", "Encap", "Options"))
