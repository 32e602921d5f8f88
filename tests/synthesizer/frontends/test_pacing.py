"""Shapers are refused, unless the operator gives up their pacing."""

from pathlib import Path

import pytest

from chainfold.common import files
from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.driver import plan_of
from chainfold.synthesizer.frontends.bundle import bundle_of
from chainfold.synthesizer.frontends.load import read_chain
from support import packets
from support.running import chainfold, replay

SHAPED = "FromDevice(in) -> Queue\n-> {} -> ToDevice(out);"
DROP = {"CHAINFOLD_PACING": "drop"}
PROP = "[NF_MODULES]\nNF_1 = chain.click\n[ENTRY_POINTS]\nDOMAINS = [in]NF_1\n"


@pytest.mark.parametrize(
    "shaper",
    [
        "Shaper(100)",
        "BandwidthShaper(0.5Mbps)",
        "DelayShaper(10ms)",
        "RatedUnqueue(0x10, BURST_SIZE 5)",
        "BandwidthRatedUnqueue(RATE 1Gbps)",
        "DelayUnqueue(0)",
        "LinkUnqueue(0ms, 10Mbps)",
    ],
)
def test_a_shaper_is_refused_unless_pacing_may_be_dropped(shaper, click):
    chain, kind = click(SHAPED.format(shaper)), shaper.partition("(")[0]
    with pytest.raises(ChainfoldError, match=rf"click:2:4: .*{kind} paces.*CHAINFOLD_PACING=drop"):
        read_chain(chain)
    (warning,) = plan_of(read_chain(chain, DROP)).warnings
    assert f"chain.click:2:4: {kind} passes every packet at once" in warning


@pytest.mark.parametrize(
    ("preamble", "name", "text", "defines"),
    [
        ("define($CHAINFOLD_PACING drop);", "a.prop", PROP, {}),
        ("", "a.prop", PROP, DROP),
        ("", "a.yaml", "functions: {nf: {click: {file: chain.click, pacing: drop}}}", {}),
        ("", "a.yaml", "functions: {nf: {click: {file: chain.click}}}", DROP),
    ],
)
def test_the_choice_travels_with_the_sources(preamble, name, text, defines, click):
    click(preamble + SHAPED.format("Shaper(100)"))
    bundle = bundle_of(click(text, name), defines)
    with files.confined(dict(bundle.files)):
        chain = read_chain(Path(bundle.main), dict(bundle.defines))
        assert len(plan_of(chain).warnings) == 1
        with pytest.raises(ChainfoldError, match="Shaper paces"):
            read_chain(Path(bundle.main), {"CHAINFOLD_PACING": "refuse"})


def test_one_function_does_not_speak_for_another(click, write):
    click(SHAPED.format("Shaper(100)"))
    chain = write("""functions:
      a: {click: {file: chain.click, outside: out, pacing: drop}}
      b: {click: {file: chain.click, inside: in}}""")
    with pytest.raises(ChainfoldError, match="Shaper paces"):
        read_chain(chain)


@pytest.mark.parametrize(
    ("shaper", "choice", "message"),
    [
        ("Shaper(100)", "yes", "'yes' is not drop or refuse"),
        ("Shaper(0)", "drop", "RATE 0, which passes no packet"),
        ("BandwidthRatedUnqueue(0 kbps)", "drop", "RATE 0, which passes no packet"),
        ("RatedUnqueue(5, ACTIVE false)", "drop", "ACTIVE false"),
        ("RandomSample(0.5)", "drop", "RandomSample decides by rates, queue lengths or chance"),
    ],
)
def test_dropping_pacing_excuses_nothing_else(shaper, choice, message, click):
    with pytest.raises(ChainfoldError, match=message):
        read_chain(click(SHAPED.format(shaper)), {"CHAINFOLD_PACING": choice})


def test_the_command_refuses_a_shaper_and_then_runs_without_it(click):
    chain, frame = click(SHAPED.format("Shaper(1)")), packets.udp("10.0.0.1:1", "10.0.0.2:2")
    assert "-D CHAINFOLD_PACING=drop" in chainfold("check", chain, status=2).stderr
    result = replay(chain, "software", [("in", frame)] * 3, "-D", "CHAINFOLD_PACING=drop")
    assert result["out"] == [frame] * 3
