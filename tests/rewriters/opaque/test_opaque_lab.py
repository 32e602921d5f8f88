"""A firewall, an opaque function and a NAPT in the lab, with real traffic."""

import json
import shutil
import sys

import pytest

from support.running import BMV2, ROOT, SLOW, chainfold, example, need

# One program on each host. The server echoes who it heard from, so the NAPT shows both ways.
PEERS = """\
import json, socket, sys, time

if sys.argv[1] == "serve":
    udp, tcp = socket.socket(type=socket.SOCK_DGRAM), socket.create_server(("", 80))
    udp.bind(("", 9))
    telnet, heard = socket.create_server(("", 23)), []
    while "last" not in heard:
        data, peer = udp.recvfrom(99)
        heard.append(data.decode())
        udp.sendto(json.dumps([peer[0], heard]).encode(), peer)
    tcp.accept()[0].sendall(bytes(100_000))
    sys.exit()

udp, server = socket.socket(type=socket.SOCK_DGRAM), "203.0.113.2"
udp.settimeout(0.5)
for _ in range(60):
    udp.sendto(b"first", (server, 9))
    try:
        udp.recv(9999)
        break
    except TimeoutError:
        pass
telnet = socket.socket()
telnet.setblocking(False)
telnet.connect_ex((server, 23))
udp.settimeout(30)
for text in b"is CONFIDENTIAL", b"last":
    udp.sendto(text, (server, 9))
while "last" not in (answer := json.loads(udp.recv(9999)))[1]:
    pass
size = len(socket.create_connection((server, 80), 30).makefile("rb").read())
print("result", json.dumps([*answer, size]))
"""
# Notes the destination port of each TCP segment on the inside of the function.
WATCH = """\
import socket, sys
tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
tap.bind(("eth0", 3))
with open(sys.argv[1], "w", buffering=1) as seen:
    while True:
        frame = tap.recv(9999)
        if frame[23] == 6:
            print(int.from_bytes(frame[36:38]), file=seen)
"""
# The lab's hosts share one MAC address, so the bridge must not learn.
BRIDGE = "ip link add br0 up type bridge ageing_time 0 mcast_snooping 0; ip link set eth0 master br0; ip link set eth1 master br0"


def converse(folder, switch, settings, *setup):
    shutil.copytree(ROOT / "examples/inspection", folder, dirs_exist_ok=True)
    text = example("inspection").read_text()
    (folder / "chain.yaml").write_text(
        text.replace("worker: matcher, patterns: patterns.txt", settings)
    )
    (folder / "peers.py").write_text(PEERS)
    peers = f"{sys.executable} -S {folder}/peers.py"
    script = [*setup, f"outside {peers} serve &", f"inside {peers} ask", "counters"]
    said = chainfold(
        "lab", folder / "chain.yaml", "--switch", switch, input="\n".join(script)
    ).stdout
    source, heard, size = json.loads(said.partition("result ")[2].splitlines()[0])
    assert (source, size) == ("203.0.113.1", 100_000)
    return set(heard), said


def on_ports(folder, switch, settings, *setup):
    (folder / "watch.py").write_text(WATCH)
    watch = f"ids {sys.executable} -S {folder}/watch.py {folder}/seen &"
    wait = f"ids until [ -e {folder}/seen ]; do sleep 0.01; done"
    heard, _ = converse(folder, switch, settings, *setup, watch, wait)
    seen = (folder / "seen").read_text().split()
    assert "80" in seen
    assert "23" not in seen
    return heard


@pytest.mark.parametrize("switch", ["ovs", BMV2])
def test_click_runs_a_file_that_cannot_be_synthesized(switch, tmp_path):
    need("click")
    assert on_ports(tmp_path, switch, "click: inspect.click") == {"first", "last"}


def test_a_linux_bridge_can_be_the_function(tmp_path):
    heard = on_ports(tmp_path, "ovs", "", f"ids {BRIDGE}")
    assert heard == {"first", "is CONFIDENTIAL", "last"}


@pytest.mark.parametrize("switch", ["ovs", BMV2])
def test_the_matcher_works_on_the_shared_ring(switch, tmp_path):
    heard, said = converse(tmp_path, switch, "worker: m, patterns: patterns.txt, stall_ms: 2000")
    assert heard == {"first", "last"}
    assert said.count("1 dropped (worker)") == 1


@SLOW
@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("click: none.click", "chain.yaml:1:"),
        ("worker: w, patterns: chain.yaml # \\q", "chain.yaml:1: a backslash starts no escape"),
    ],
)
def test_the_lab_says_why_a_function_does_not_start(settings, complaint, write):
    settings, _, comment = settings.partition("#")
    chain = write(f"functions: {{ids: {{opaque: {{{settings}}}}}}} #{comment}")
    assert complaint in chainfold("lab", chain, "--rewriters", 1, input="", status=2).stderr
