"""Linux's own stack through a stateful firewall on a rack, under a SYN flood and moves of shards."""

import json
import sys

import pytest

from support.running import BMV2, chainfold

SERVER = "198.51.100.2"
CHAIN = f"""\
functions:
  fw:
    firewall:
      connections: {{capacity: 1000}}
      outbound: {{rules: ["permit ip any any state new,established,related"]}}
      inbound:
        rules:
          - permit ip any any state established,related
          - permit tcp any host 10.0.0.80 eq 80 state new
lab: {{inside: 10.0.0.2, outside: {SERVER}}}
"""
# SYNs from forged addresses, for a host that never answers.
FLOOD = """\
import os, random, socket, sys, time
from support.carrier import segment
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
link.bind((next(name for _, name in socket.if_nameindex() if name != "lo"), 0))
while not os.path.exists("finished"):
    for _ in range(int(sys.argv[1])):
        source = f"198.18.{random.randrange(256)}.{random.randrange(256)}:{random.randrange(1, 65536)}"
        link.send(segment(source, "10.0.0.80:80", 2))
    time.sleep(0.01)
"""
ECHO = """\
import socket, threading
def datagrams(own):
    while True:
        own.sendto(*own.recvfrom(65535))
own = socket.socket(type=socket.SOCK_DGRAM)
own.bind(("", 7))
threading.Thread(target=datagrams, args=[own], daemon=True).start()
listener = socket.create_server(("", 7))
open("ready", "w").close()
client = listener.accept()[0]
while data := client.recv(1 << 16):
    client.sendall(data)
"""
TALK = """\
import json, os, socket, sys, time
while not os.path.exists("ready"):
    time.sleep(0.05)
stream = socket.create_connection((sys.argv[1], 7), 20)
datagrams = socket.socket(type=socket.SOCK_DGRAM)
datagrams.connect((sys.argv[1], 7))
datagrams.settimeout(20)
datagrams.send(whole := os.urandom(5000))
found = {"fragmented": datagrams.recv(9999) == whole, "rounds": 0}
open("talking", "w").close()
while not os.path.exists("finished"):
    stream.sendall(data := os.urandom(100_000))
    echoed = b""
    while len(echoed) < len(data):
        echoed += stream.recv(1 << 16)
    datagrams.send(data[:500])
    assert echoed == data and datagrams.recv(9999) == data[:500]
    found["rounds"] += 1
datagrams.connect((sys.argv[1], 9))
datagrams.send(b"anybody?")
try:
    datagrams.recv(1)
except ConnectionRefusedError:
    open("found.json", "w").write(json.dumps(found))
"""
MOVE = """\
until [ -e talking ]; do sleep 0.05; done
until chainfold status | grep -q unconfirmed; do sleep 0.2; done
for rewriter in r1 r2; do chainfold drain $rewriter && chainfold drain $rewriter --undo; done
chainfold status --json > status.json
touch finished
for _ in $(seq 300); do [ -e found.json ] || sleep 0.1; done
"""


@pytest.mark.slow
@pytest.mark.parametrize("switch", ["ovs", BMV2])
def test_open_connections_lose_nothing_to_a_flood_or_to_moves(switch, write, tmp_path, monkeypatch):
    for name, text in ("flood.py", FLOOD), ("echo.py", ECHO), ("talk.py", TALK), ("move.sh", MOVE):
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    python = f"timeout 200 {sys.executable}"
    chainfold(
        "lab", write(CHAIN), "--switch", switch, "--serve", cwd=tmp_path,
        input=f"outside {python} echo.py &\noutside {python} flood.py {50 if switch == 'ovs' else 3} &\n"
        f"inside {python} talk.py {SERVER} &\nsh timeout 200 sh move.sh\n",
    )  # fmt: skip
    found = json.loads((tmp_path / "found.json").read_text())
    assert found["fragmented"] and found["rounds"] > 5
    status = json.loads((tmp_path / "status.json").read_text())
    cores = [core for rewriter in status["rewriters"] for core in rewriter["cores"]]
    assert sum(core["drops"].get("quota", 0) for core in cores) > 0
    assert sum(core["drops"].get("chain", 0) for core in cores) == 0
