"""FastClick's variants of known elements, and devices' names in place of MAC addresses."""

import subprocess

import pytest

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.reference.interpreter import Interpreter
from chainfold.topologies.replay.captures import Record, capture_bytes, read_capture
from support.packets import arp, udp
from support.running import need

FRAME = udp("10.0.0.1:1", "8.8.8.8:2")
LOOKUP = "MarkIPHeader(14) -> GetIPAddress(30) -> LookupIPRouteMP"
# Elements in a row, of which the last has two outputs, and the output that FRAME takes.
CASES = {
    "MarkMACHeader -> CounterMP -> AverageCounterMP -> AverageCounterIMP -> Switch(1)": 1,
    "PushNull -> Null3 -> EnsureHeadroom -> MinBatch(1, TIMER 10) -> BatchStats -> Switch(0)": 0,
    "Pipeliner -> MSQueue -> RoundRobinMultiSched(2) -> PullNull -> Unqueue -> Switch(1)": 1,
    f"{LOOKUP}(0.0.0.0/0 0, 8.0.0.0/8 1)": 1,
    f"{LOOKUP}(8.0.0.0/8 0, 8.0.0.0/8 1)": 1,
    f"{LOOKUP}(9.0.0.0/8 0, 7.0.0.0/8 1)": None,
    "Paint(7) -> ExactPaintSwitch(MAP 3, MAP 7)": 1,
    "Paint(1) -> ExactPaintSwitch(MAP 3, MAP 7)": None,
    "Paint(1) -> ExactPaintSwitch(MAP 3, DEFAULT 1)": 1,
    "CPUSwitch": 0,
    "ExactCPUSwitch": 0,
}


def sent(path, frame=FRAME, port="in"):
    return Interpreter(read_chain(path)).send(f"NF_1.{port}", frame)


@pytest.mark.parametrize("elements", CASES)
def test_a_variant_treats_a_packet_as_its_original_does(elements, click):
    outputs = sent(click(f"FromDevice(in) -> {elements} => ToDevice(o0), ToDevice(o1);"))
    expected = [] if CASES[elements] is None else [(f"NF_1.o{CASES[elements]}", FRAME)]
    assert [(out.port, out.frame) for out in outputs] == expected


@pytest.mark.slow
@pytest.mark.parametrize("elements", CASES)
def test_fastclick_agrees(elements, click, tmp_path):
    need("click")
    (tmp_path / "in.pcap").write_bytes(capture_bytes([Record(1, FRAME)]))
    text = f"FromDump(in.pcap) -> {elements} => ToDump(0.pcap), ToDump(1.pcap);"
    path = click(text + "DriverManager(wait 0.5s, stop);")
    subprocess.run(["click", path], cwd=tmp_path, check=True, capture_output=True, timeout=30)
    found = [[frame for _, frame in read_capture(tmp_path / f"{n}.pcap")] for n in (0, 1)]
    assert found == [[FRAME] if n == CASES[elements] else [] for n in (0, 1)]


def test_a_devices_name_stands_for_one_address_of_its_own(click):
    path = click(
        """AddressInfo(me 192.0.2.1 out:eth);
        FromDevice(in) -> Strip(14) -> EtherEncap(0x0800, out, 2:0:0:0:0:9) -> out :: ToDevice(out);
        FromDevice(out) -> HostEtherFilter(out) -> ARPResponder(me) -> out;
        FromDevice(DEVNAME other) -> EtherRewrite(other, 2:0:0:0:0:9) -> out;"""
    )
    own = sent(path)[0].frame[6:12]
    assert own[0] == 2  # Locally administered, and no group.
    assert sent(path, arp(1, "192.0.2.2", "192.0.2.1"), "out")[0].frame[22:28] == own
    assert sent(path, port="other")[0].frame[6:12] != own


def test_address_info_gives_a_device_its_real_address(click):
    text = "FromDevice(in) -> EtherRewrite(out, 2:0:0:0:0:9) -> ToDevice(out);"
    assert sent(click("AddressInfo(out 0:1:2:3:4:5);" + text))[0].frame[6:12] == bytes(range(6))


@pytest.mark.parametrize(
    ("elements", "message"),
    [
        ("EtherRewrite(in, out)", "'out' is not a MAC address.*AddressInfo"),
        ("EtherRewrite(eth9, 2:0:0:0:0:9)", "'eth9' is not a MAC address.*AddressInfo"),
        ("HostEtherFilter(in)", "'in' is not a MAC address.*AddressInfo"),
        ("MarkIPHeader(14) -> FixIPSrc(out)", "'out' is not an address.*AddressInfo"),
        ("MarkMACHeader(4)", "an OFFSET or a LENGTH"),
        ("Strip(14) -> MarkMACHeader -> Unstrip(14)", "without their Ethernet header"),
        ("CounterMP(COUNT_CALL 5 stop)", "a handler call"),
        ("MinBatch(32)", "may hold packets for ever"),
        ("Pipeliner(ACTIVE false)", "ACTIVE false"),
        ("EnsureDPDKBuffer(FAIL true)", "drops packets by their buffers"),
    ],
)
def test_what_would_differ_from_fastclick_is_refused(elements, message, click):
    with pytest.raises(ChainfoldError, match=message):
        compile_chain(
            read_chain(click(f"FromDevice(in) -> {elements} -> ToDevice(out);")), Options("ovs")
        )
