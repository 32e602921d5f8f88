"""Loops in chains that test the TTL, or the checksum that follows it."""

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


def test_a_packet_goes_round_until_its_checksum_lets_it_out(click):
    source = """FromDevice(in) -> MarkIPHeader(14) -> tcp :: IPFilter(allow tcp)
        -> IPFilter(0 ip[10] == 0x70, 1 all) => ToDevice(out), (input -> DecIPTTL -> tcp);"""
    laps = [packets.tcp("10.0.0.1:1", "10.0.0.2:2", ttl=ttl) for ttl in range(64, 0, -1)]
    result = running.replay(click(source), "software", [("in", laps[0])])
    assert result["out"] == [next(frame for frame in laps if frame[24] == 0x70)] != laps[:1]
    running.chainfold("verify", click(source), "--target", "software")
