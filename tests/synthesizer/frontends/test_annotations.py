"""The destination annotation after a ping or address rewriter: refused only if it is really stale."""

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.driver import plan_of
from chainfold.synthesizer.frontends.load import read_chain
from support import packets
from support.running import chainfold, replay

ROUTED = """nat :: {};
    FromDevice(lan) -> CheckIPHeader(14) -> nat;
    FromDevice(wan) -> CheckIPHeader(14) -> [1] nat [1] -> {} ToDevice(lan);
    nat -> StaticIPLookup(192.0.2.0/24 0, 0.0.0.0/0 1) => ToDevice(wan), ToDevice(other);"""
INWARD = "StaticIPLookup(10.0.0.0/24 0) ->"
PINGS = "ICMPPingRewriter(pattern 203.0.113.1 1024-65535 - - 0 1, drop{})"


@pytest.mark.parametrize(
    ("rewriter", "inward"),
    [
        (PINGS.format(""), INWARD),
        (PINGS.format(", DST_ANNO false"), ""),  # A request's destination does not change.
        ("IPAddrRewriter(pattern 203.0.113.1 - 0 1, drop)", INWARD),
    ],
)
def test_a_route_lookup_follows_a_small_rewriter(rewriter, inward, click):
    chain = click(ROUTED.format(rewriter, inward))
    sent = [
        ("lan", packets.icmp("10.0.0.5", "192.0.2.9", identifier=2000)),
        ("lan", packets.icmp("10.0.0.5", "198.51.100.9", identifier=2001)),
        ("wan", packets.icmp("192.0.2.9", "203.0.113.1", 0, identifier=2000)),
    ]
    result = replay(chain, "software", sent)
    assert result["wan"] == [packets.icmp("203.0.113.1", "192.0.2.9", identifier=2000)]
    assert result["other"] == [packets.icmp("203.0.113.1", "198.51.100.9", identifier=2001)]
    assert result["lan"] == [packets.icmp("192.0.2.9", "10.0.0.5", 0, identifier=2000)]
    chainfold("verify", chain, "--target", "software")


def test_a_lookup_on_a_replaced_destination_is_refused(click):
    chain = read_chain(click(ROUTED.format(PINGS.format(", DST_ANNO false"), INWARD)))
    with pytest.raises(ChainfoldError, match="from before a rewriter changed it"):
        plan_of(chain)
