"""Runs other people's programs through the carrier edge in the lab, and prints what they said as JSON."""

import json
import os
import socket
import subprocess
import sys
import time

from chainfold.synthesizer.driver import Options, compile_chain
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.topologies.lab.lab import running_lab
from chainfold.topologies.runtime.namespace import run_isolated
from support.carrier import A, B, X, Y, waiting
from support.running import chainfold, example

GATEWAY = "100.64.0.1"
ECHO = """
import socket, sys
own = socket.socket(type=socket.SOCK_DGRAM)
own.bind((sys.argv[1], 7))
print(flush=True)
while True:
    own.sendto(*own.recvfrom(9999))
"""
ASK = """
import os, socket, sys
own, data = socket.socket(type=socket.SOCK_DGRAM), os.urandom(4000)
own.setsockopt(socket.SOL_IP, 10, 0)  # No DF.
own.settimeout(10)
own.sendto(data, (sys.argv[1], 7))
print(own.recv(9999) == data)
"""
GREET = """
import socket
own = socket.create_server(("", 9000))
print(flush=True)
while True:
    client, peer = own.accept()
    client.sendall(peer[0].encode())
    client.close()
"""


def said(host, *command):
    return host.popen(list(map(str, command))).communicate()[0].decode()


def serve(host, source, *arguments):
    host.popen([sys.executable, "-c", source, *arguments]).stdout.readline()


def until(condition):
    for _ in range(300):
        if condition():
            return True
        time.sleep(0.1)
    return False


def sessions(subscriber, *more):
    return json.loads(chainfold("sessions", subscriber, "--json", *more).stdout)["mappings"]


def discover(inside, outside, folder):
    options = f"-n -L {X} -L {Y} --stun-only --no-cli --no-tls --no-dtls --no-tcp --log-file stdout"
    files = "--pidfile", str(folder / "turn.pid"), "--db", str(folder / "turn.db")
    outside.popen(["turnserver", *options.split(), *files], stdout=subprocess.DEVNULL)
    until(lambda: f"{Y}:3479" in outside.cmd("ss -Huln"))
    return said(inside, "turnutils_natdiscovery", "-m", "-f", X)


def lab_of(path, target, folder):
    chain = read_chain(path)
    return running_lab(chain, compile_chain(chain, Options(target, rewriters=2)), folder)


def open_a_port(folder, target, client):
    def knock(host, source):
        command = f"curl -s --noproxy * -m 2 --interface {source} telnet://{lease['public']}"
        return said(host, *command.split())

    with lab_of(example("carrier-edge"), target, folder) as lab:
        inside, outside = lab.network["inside"], lab.network["outside"]
        serve(inside, GREET)
        asking = inside.popen([client, GATEWAY, A, "9000"], stdin=subprocess.PIPE)
        granted = int(asking.stdout.readline())
        [lease] = sessions(A)
        found = {"granted": granted, "public": lease["public"], "open": knock(outside, X)}
        found["hairpin"] = knock(inside, B)
        found[B] = sessions(B)[0]["public"]
        found["mappings"] = [core["mappings"] for core in lab.counters()]
        asking.communicate()
        return found | {"status": asking.returncode, "closed": knock(outside, Y)}


def programs(folder, target):
    collector = socket.socket(type=socket.SOCK_DGRAM)
    collector.bind(("127.0.0.1", 4739))
    os.environ["CHAINFOLD_REWRITER_OPTIONS"] = "--ipfix 127.0.0.1:4739"
    with lab_of(example("carrier-edge"), target, folder) as lab:
        inside, outside = lab.network["inside"], lab.network["outside"]
        serve(outside, ECHO, X)
        found = {
            "echo": said(inside, sys.executable, "-c", ASK, X),
            "tracepath": said(inside, "tracepath", "-n", "-m", 4, Y),
            "discovery": discover(inside, outside, folder),
            "cleared": [len(sessions(A, "--clear")), len(sessions(A))],
        }
    return found | {"ipfix": [datagram.hex() for datagram in waiting(collector)]}


def gateway(folder, target):
    """Traffic that needs only a next hop stays in the switch, and follows that hop's MAC address."""
    interfaces = {"inside": {"address": "10.0.0.1/24"}, "outside": {"address": "192.0.2.2/30"}}
    routes = ["default 192.0.2.1", "10.9.0.0/16 10.0.0.2"]
    router = {"interfaces": interfaces, "routes": routes, "arp_refresh": 1}
    hosts = {"inside": ["10.9.0.5", "10.0.0.2"], "outside": [X, "192.0.2.1"]}
    (folder / "chain.yaml").write_text(
        json.dumps({"functions": {"rt": {"router": router}}, "lab": hosts})
    )
    with lab_of(folder / "chain.yaml", target, folder) as lab:
        inside, outside = lab.network["inside"], lab.network["outside"]

        def passes_in_the_switch():
            before = sum(core["received"] for core in lab.counters())
            answered = " 50 received" in said(inside, *f"ping -c 50 -i 0.004 -W 1 {X}".split())
            return answered and sum(core["received"] for core in lab.counters()) - before < 20

        found = [until(passes_in_the_switch)]
        outside.cmd(f"ip link set {outside.defaultIntf()} address 02:00:00:00:77:77")
        return [*found, until(passes_in_the_switch)]


def run(folder):
    print(json.dumps(globals()[sys.argv[1]](folder, *sys.argv[2:])))
    return 0


if __name__ == "__main__":
    sys.exit(run_isolated(run))
