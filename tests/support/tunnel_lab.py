"""Sends ESP from Linux's raw sockets through a carrier NAT in the lab, and prints the result as JSON."""

import json
import sys

from chainfold.topologies.runtime.namespace import run_isolated
from support.carrier import A, B, X
from support.carrier_lab import lab_of, said, sessions

ECHO = """
import socket, sys
own = socket.socket(socket.AF_INET, socket.SOCK_RAW, 50)
own.bind((sys.argv[1], 0))
own.setsockopt(socket.SOL_IP, 10, 0)  # No DF.
print(flush=True)
while True:
    packet, peer = own.recvfrom(9999)
    print(peer[0], flush=True)
    own.sendto(packet[20:], peer)
"""
ASK = """
import os, socket, sys
own = socket.socket(socket.AF_INET, socket.SOCK_RAW, 50)
own.bind((sys.argv[1], 0))
own.setsockopt(socket.SOL_IP, 10, 0)
own.settimeout(3)
for size in sys.argv[3:]:
    data = os.urandom(int(size))
    own.sendto(data, (sys.argv[2], 0))
    if own.recv(9999)[20:] == data:
        print(size, flush=True)
"""


def run(folder):
    """B's shard and the address's home are on different rewriters."""
    nat = {"subscribers": "100.64.0.0/10", "pool": "203.0.113.1"}
    chain = {"functions": {"nat": {"carrier_nat": nat}}, "lab": {"inside": [A, B], "outside": [X]}}
    (folder / "chain.yaml").write_text(json.dumps(chain))
    with lab_of(folder / "chain.yaml", sys.argv[1], folder) as lab:
        inside, outside = lab.network["inside"], lab.network["outside"]

        def ask(source, *sizes):
            return list(
                map(int, said(inside, sys.executable, "-c", ASK, source, X, *sizes).split())
            )

        server = outside.popen([sys.executable, "-c", ECHO, X])
        server.stdout.readline()
        found = {"answers": {B: ask(B, 100, 4000), A: ask(A, 100)}}
        found["listed"] = {s: [m["peers"][0]["phase"] for m in sessions(s)] for s in (A, B)}
        sessions(B, "--clear")
        found["after_clear"] = ask(A, 100)
        server.kill()
        print(json.dumps(found | {"seen": sorted(set(server.stdout.read().decode().split()))}))
    return 0


if __name__ == "__main__":
    sys.exit(run_isolated(run))
