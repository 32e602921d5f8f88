"""Whatever in a Click or chain file could change a verdict is honoured, or refused by name."""

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.reference.interpreter import Interpreter
from support import packets
from support.running import chainfold, replay

WIRE = "FromDevice(in) -> ToDevice(out);\n"
PROP = """[NF_MODULES]
NF_1 = one.click
NF_2 = two.click
[NF_TOPO]
TOPOLOGY = NF_1[out] -> [in]NF_2;
[ENTRY_POINTS]
DOMAINS = [in]NF_1
"""


def through(elements):
    return f"FromDevice(in) -> {elements} -> ToDevice(out);"


def exits(path, frame):
    return [port for port, _ in Interpreter(read_chain(path)).send("NF_1.in", frame)]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (f"#ifdef OPEN\n{WIRE}#endif\n", "click:1:1: '#ifdef' is for the C preprocessor"),
        (WIRE + '# include "deny.click"\n', "click:2:1: '# include' is for the C preprocessor"),
        (through("Queue(0)"), "Queue with CAPACITY 0"),
        (through("Queue(10, DROP all)"), "Queue does not take 'DROP all'"),
        (through("Queue -> Unqueue(0)"), "Unqueue with BURST 0"),
        (through("Queue -> StrideSched(0)"), "no tickets for input 0"),
        (through("Queue -> RoundRobinSched(MAX 1)"), "does not take 'MAX 1'"),
        (through("DropBroadcasts(ACTIVE false)"), "does not take 'ACTIVE false'"),
        ("FromDevice(in, SNAPLEN 96) -> ToDevice(out)", "SNAPLEN under 1500"),
        ("FromDevice(in, OUTBOUND true) -> ToDevice(out)", "OUTBOUND true"),
        ("FromDPDKDevice(0, MTU 576) -> ToDPDKDevice(1)", "MTU under 1500"),
        ("FromDPDKDevice(0, 1) -> ToDPDKDevice(1)", "a QUEUE other than 0"),
        ("FromDPDKDevice(0, MAC 2:0:0:0:0:1, PROMISC false) -> ToDPDKDevice(1)", "PROMISC false"),
        (WIRE + "Script(write filter.load rules/stop)", "'write filter.load rules/stop'"),
        (through("VLANDecap -> CheckPaint(7, ANNO 21)"), "ANNO 21, which VLANDecap uses too"),
        (through("Paint(7, ANNO 21) -> VLANEncap(ANNO)"), "ANNO 21, which VLANEncap uses too"),
        (through("MarkIPHeader(14) -> IPFilter(deny payload[0] 1, allow all)"), "'payload' is not"),
        (
            through("MarkIPHeader(14) -> ICMPError(10.0.0.1, 3) -> EnsureEther(0x0800, 2:0:0:0:0:1, 2:0:0:0:0:2)"),
            "addresses for the packets of an ICMPError",
        ),
    ],
)  # fmt: skip
def test_click_that_would_be_misread_is_refused(source, message, click):
    with pytest.raises(ChainfoldError, match=message):
        read_chain(click(source))


def test_settings_that_change_no_verdict_are_accepted(click):
    source = """#!/usr/bin/click\n# 1 "edge.click"\n# iffy, but a remark
        FromDevice(in, SNAPLEN 1500, OUTBOUND false) -> c :: Counter -> Queue(CAPACITY 9)
        -> StrideSched(3) -> DRRSched(500) -> Unqueue(BURST -1) -> ToDevice(out);
        DriverManager(write c.reset, wait, write stop);"""
    assert exits(click(source), packets.udp("10.0.0.1:1", "10.0.0.2:2")) == ["NF_1.out"]


def test_what_is_sent_to_sniffers_does_not_reach_the_host(click):
    chain = click("FromDevice(in) -> Tee => ToHost(tap0, SNIFFERS true), ToHost(tap1);")
    assert exits(chain, packets.udp("10.0.0.1:1", "10.0.0.2:2")) == ["NF_1.tap1"]


@pytest.mark.parametrize(
    ("names", "denied"),
    [
        ("bad 10.0.0.1/24, bad 10.0.1.1/24", "10.0.1.1"),
        ("bad 10.0.0.1, bad 10.0.1.1/24", "10.0.1.1"),
        ("bad 10.0.0.1 10.0.1.1/24", "10.0.0.1"),
    ],
)
def test_a_name_that_is_defined_again_means_what_it_does_in_click(names, denied, click):
    rules = through("MarkIPHeader(14) -> IPFilter(deny src host bad, allow all)")
    chain = click(f"AddressInfo({names}); {rules}")
    for source in "10.0.0.1", "10.0.1.1":
        assert bool(exits(chain, packets.udp(f"{source}:1", "192.0.2.1:2"))) == (source != denied)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("DOMAINS = [in]NF_2", "prop:8: 'DOMAINS' is already given on line 7"),
        ("[NF_MODULES]\nNF_1 = two.click", "prop:9: 'NF_1' is already given on line 2"),
        ("[NF_TOPO]\nTOPOLOGY_2 = NF_2[out] -> [in]NF_1", "has no key 'TOPOLOGY_2'"),
        ("[NF_MODULES]\n3_FW = two.click", "'3_FW = two.click' may be a comment or not"),
        ("[LAB]\nin = 10.0.0.2,\n10.0.0.3", "'10.0.0.3' may be a comment or not"),
    ],
)
def test_a_chain_file_loses_no_line(more, message, click):
    click(WIRE, "one.click"), click(WIRE, "two.click")
    assert read_chain(click(PROP + "; NF_1 = old.click\n=====\n", "a.prop")).exits == ("NF_2.out",)
    with pytest.raises(ChainfoldError, match=message):
        read_chain(click(PROP + more, "a.prop"))


@pytest.mark.parametrize(
    "addressing",
    [
        "Strip(14) -> EtherEncap(0x0800, 2:0:0:0:0:1, ff:ff:ff:ff:ff:ff)",
        "StoreEtherAddress(01:00:5e:00:00:09, dst)",
    ],
)
def test_broadcasts_that_a_later_function_must_drop_are_refused(addressing, click):
    chain = click(PROP, "a.prop")
    click(through(addressing), "one.click"), click(through("DropBroadcasts"), "two.click")
    with pytest.raises(ChainfoldError, match=r"to the group .* DropBroadcasts at .*two\.click:1"):
        read_chain(chain)
    click(through(f"{addressing} -> DropBroadcasts"), "one.click"), click(WIRE, "two.click")
    assert exits(chain, packets.udp("10.0.0.1:1", "10.0.0.2:2")) == ["NF_2.out"]


def test_a_capacity_holds_in_a_rewriter_that_another_follows(click):
    chain = click("""FromDevice(in) -> MarkIPHeader(14)
        -> a :: IPRewriter(pattern 10.1.0.1 1024-65535 - - 0 1, drop, MAPPING_CAPACITY 2)
        -> b :: IPRewriter(pattern 203.0.113.1 1024-65535 - - 0 1, drop) -> ToDevice(out);
        FromDevice(out) -> MarkIPHeader(14) -> [1] b [1] -> [1] a [1] -> ToDevice(in);""")
    flows = [("in", packets.udp(f"10.0.0.2:{5000 + n}", "192.0.2.1:53")) for n in range(4)]
    left = replay(chain, "software", flows)["out"]
    assert len(left) == 2
    answers = [("out", packets.reply_to(frame)) for frame in left]
    back = replay(chain, "software", flows + answers)["in"]
    assert [packets.parse(frame).target for frame in back] == ["10.0.0.2:5000", "10.0.0.2:5001"]
    chainfold("verify", chain, "--target", "software")
