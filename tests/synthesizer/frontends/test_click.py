"""What Click source means. The interpreter answers; where FastClick is on PATH, so does it."""

import random
import subprocess
from pathlib import Path

import dpkt
import pytest

from chainfold.common.files import confined
from chainfold.synthesizer.frontends.bundle import bundle_of
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.reference.interpreter import Interpreter
from chainfold.topologies.replay.captures import Record, capture_bytes
from support import packets, random_chains
from support.packets import ipv4, tcp, udp
from support.running import need

WEB = tcp("10.0.0.1:1000", "192.0.2.9:80", flags=packets.SYN)
HTTPS_UDP = udp("10.0.0.1:1000", "192.0.2.9:443")
PING = ipv4(packets.ICMP, "10.0.0.1:2048", "192.0.2.9:1")
LATER = tcp("10.0.0.1:1000", "192.0.2.9:80", fragment=3)


def exits(path, frame):
    return [out.port[5:] for out in Interpreter(read_chain(path)).send("NF_1.in", frame)]


@pytest.mark.parametrize(
    ("expression", "matching"),
    [
        ("tcp dst port 80 or 443", [WEB]),
        ("tcp and dst port 80 or 443", [WEB, HTTPS_UDP]),
        ("dst port != 80", [HTTPS_UDP]),
        ("not dst port 80", [HTTPS_UDP, PING, LATER]),
        ("tcp not dst port www", [HTTPS_UDP, PING, LATER]),
        ("port < 100", []),
        ("src and dst port < 100", [WEB]),
        ("dst port 0120", [WEB]),
        ("tcp", [WEB, LATER]),
        ("icmp or udp && dst port 80", [PING]),
        ("icmp echo", [PING]),
        ("syn", [WEB]),
        ("ip frag", [LATER]),
        ("tcp[13] & 2 != 0", [WEB]),
        ("transp[2:2] > 80", [HTTPS_UDP]),
        ("udp ? dst port https : ip unfrag and ip proto 6", [WEB, HTTPS_UDP]),
        ("dst 10.9.9.9 or 10.0.0.1", []),
        ("src net 10.9.0.1 mask 255.0.255.255 && icmp", [PING]),
        ("src host & 255 10.1.1.1 && icmp", [PING]),
        ("dst net lan && dst host != lan:gw && icmp", [PING]),
        ("ether src 2:0:0:0:aa:2 && udp", [HTTPS_UDP]),
    ],
)
def test_filter_expressions(expression, matching, click):
    path = click(
        f"AddressInfo(lan 192.0.2/24); FromDevice(in) -> MarkIPHeader(14) -> IPFilter(allow {expression}) -> ToDevice(out)"
    )
    assert [frame for frame in (WEB, HTTPS_UDP, PING, LATER) if exits(path, frame)] == matching


@pytest.mark.parametrize(
    "source",
    [
        "a, b :: Null; FromDevice(in) -> a -> b; b -> ToDevice(yes); a [0] -> [0] b",
        "FromDevice(in) -> ToDevice($to); define($to yes)",
        "define($b $a); define($a yes); FromDevice(in) -> Unqueue(ACTIVE t) -> ToDevice($b)",
        "FromDevice(in) -> c :: Classifier(!99/??, 23/06!36/0050, -) -> Discard; c [1,] => Discard, ToDevice(yes)",
        "FromDevice(in) -> MarkIPHeader(14) -> IPFilter(allow(src port 1_000), CACHING false) -> ToDevice(yes)",
        "FromDevice(in) -> ToDevice(\"y\"${unset-e}'s') // )\n/* ; */",
        "FromDevice(in) -> Classifier(12/0806, 12/08??, -) => ToDevice(a), ToDevice(yes), Discard",
        "FromDevice(in) -> c :: Classifier(!23/06, /* , */ 23/16%0f,); c [1, 0] => ToDevice(yes), Discard",
        "FromDevice(in) -> Classifier(23/11, -) => ( [0] -> Discard; [1] -> Null -> [0] ) -> ToDevice(yes)",
        "FromDevice(in) -> { input -> Null -> output } -> { input -> output } -> ToDevice(yes)",
        "elementclass T { $a, END $z, __REST__ $r | input -> ToDevice($a$z, $r) } FromDevice(in) -> T(y, BURST 1, END es)",
        "elementclass T { input -> ToDevice(no) || $d | input -> ToDevice($d) } FromDevice(in) -> T(yes)",
        "elementclass ToDevice { input -> Discard || ... } FromDevice(in) -> ToDevice(yes)",
        "elementclass Out ToDevice; FromDevice(in) -> Out(DEVNAME yes)",
        "define($d yes) elementclass In { input -> ToDevice($d) } elementclass O { $d | input -> In } FromDevice(in) -> O(no)",
        "FromDevice(in) -> Strip(14) -> MarkIPHeader -> GetIPAddress(16) -> Unstrip(14)"
        " -> LinearIPLookup(0/0 0, 192.0.2.8/29 10.0.0.1 1, 192.0.2.8/29 0) => Discard, r :: RadixIPLookup(10/8 0);"
        " r -> ToDevice(yes)",
    ],
)
def test_language(source, click):
    assert exits(click(source), WEB) == ["yes"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_files_as_other_editors_save_them(encoding, tmp_path):
    (tmp_path / "a.click").write_bytes(
        "// café\r\nFromDevice(in)\r\n\t-> ToDevice(yes)".encode(encoding)
    )
    text = "# café\r\n[NF_MODULES]\r\nNF_1 = a.click\r\n[NF_TOPO]\r\nTOPOLOGY = yes\r\n[ENTRY_POINTS]\r\nDOMAINS = [in]NF_1;"
    (tmp_path / "chain.prop").write_bytes(text.encode(encoding))
    assert exits(tmp_path / "chain.prop", WEB) == ["yes"]


def test_the_interpreter_agrees_with_fastclick(click, tmp_path):
    need("click")
    rng = random.Random(3)
    frames = [
        frame
        for frame in (random_chains.packet(rng, odd=True) for _ in range(300))
        if len(frame) > 45
    ]
    frames = [frame for frame in frames if frame[12:14] == b"\x08\x00"]
    (tmp_path / "in.pcap").write_bytes(capture_bytes(Record(1, frame) for frame in frames))
    bodies = [f"IPFilter(allow {random_chains.expression(rng)})" for _ in range(150)]
    bodies += [
        "IPGWOptions(10.0.0.9) -> DecIPTTL -> IPFragmenter(100)",
        "IPRewriter(pattern 1.2.3.4 - 5.6.7.8 9 0 0)",
    ]
    paths = [f"Strip(14) -> MarkIPHeader -> {body}" for body in bodies]
    source = "".join(
        f"FromDump(in.pcap, BURST 1, STOP true) -> {path} -> ToDump({n}.pcap, ENCAP IP);\n"
        for n, path in enumerate(paths)
    )
    script = click(source + f"DriverManager(pause {len(paths)}, stop)", "reference.click")
    subprocess.run(["click", script], cwd=tmp_path, check=True, capture_output=True, timeout=10)
    for n, path in enumerate(paths):
        interpreter = Interpreter(
            read_chain(click(f"FromDevice(in) -> {path} -> Unstrip(14) -> ToDevice(out)"))
        )
        ours = [
            packets.canonical(out.frame)
            for frame in frames
            for out in interpreter.send("NF_1.in", frame)
        ]
        with (tmp_path / f"{n}.pcap").open("rb") as file:
            theirs = [
                packets.canonical(frames[0][:14] + packet) for _, packet in dpkt.pcap.Reader(file)
            ]
        assert [frame[14:] for frame in ours] == [frame[14:] for frame in theirs], path


def test_a_library_that_requires_the_main_file_reads_the_same_from_a_bundle(tmp_path):
    main = tmp_path / "main.click"
    main.write_text("require(library lib.click); source :: FromDevice(in) -> Pass -> ToDevice(out)")
    (tmp_path / "lib.click").write_text("require(library main.click); elementclass Pass Null")
    bundle = bundle_of(main, {})
    with confined(dict(bundle.files)):
        bundled = read_chain(Path(bundle.main))
    assert list(bundled.elements) == list(read_chain(main).elements)
