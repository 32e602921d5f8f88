"""Loops in chains that test the TTL."""

from chainfold.synthesizer import explore
from chainfold.synthesizer.chainfile import read_chain
from chainfold.synthesizer.driver import plan_of
from support import packets, running

START = "FromDevice(in) -> Strip(14) -> MarkIPHeader -> d :: DecIPTTL; out :: Unstrip(14) -> ToDevice(out);"


def test_a_loop_is_cut_at_once_for_packets_whose_ttl_no_test_reads(click, monkeypatch):
    monkeypatch.setattr(explore, "MAX_STEPS", 50)
    chain = read_chain(click(f"{START} d -> IPFilter(1 udp, 0 ip ttl > 5) => out, d;"))
    (warning,) = plan_of(chain).warnings
    assert "loop" in warning


def test_a_packet_goes_round_until_its_ttl_lets_it_out(click):
    chain = click(f"{START} d -> IPFilter(0 udp and ip ttl 7, 1 all) => out, d;")
    ends = "10.0.0.1:1", "10.0.0.2:2"
    sent = [make(*ends, ttl=ttl) for make in (packets.udp, packets.tcp) for ttl in (7, 8, 255)]
    result = running.replay(chain, "software", [("in", frame) for frame in sent])
    assert result["out"] == [packets.udp(*ends, ttl=7)] * 2
