"""Linux's own stack through `napt` and `load_balancer`, in the lab."""

import hashlib
import random
import re
import sys

import pytest

from support.running import BMV2, OPENFLOW13, SLOW, chainfold

SERVER = "198.51.100.2"
# The function, the address that a client calls, and the one that the server then sees.
FUNCTIONS = {
    "napt": ("napt: {address: 203.0.113.1}", SERVER, "203.0.113.1"),
    "load_balancer": (
        f"load_balancer: {{address: 192.0.2.80, backends: [{SERVER}]}}",
        "192.0.2.80",
        None,
    ),
}
ROUTER = """\
  rt:
    router:
      interfaces:
        inside: {address: 10.0.0.1/24, mtu: 1000}
        outside: {address: 10.9.0.1/24, neighbours: {10.9.0.2: "02:00:00:00:00:01"}}
      routes: [default 10.9.0.2]
"""
SERVE = """\
import http.server, socket, sys, threading
web = http.server.HTTPServer((sys.argv[1], 80), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=web.serve_forever, daemon=True).start()
echo = socket.socket(type=socket.SOCK_DGRAM)
echo.bind((sys.argv[1], 7))
open("ready", "w").close()
while True:
    data, peer = echo.recvfrom(65535)
    echo.sendto(peer[0].encode() + b" " + data, peer)
"""
ASK = """\
import os, socket, sys
data, echo = os.urandom(20000), socket.socket(type=socket.SOCK_DGRAM)
echo.settimeout(10)
echo.connect((sys.argv[1], 7))
echo.send(data)
seen, _, answer = echo.recv(65535).partition(b" ")
print("echoed whole to", seen.decode() if answer == data else "nobody")
echo.connect((sys.argv[1], 9))
echo.send(b"anybody?")
try:
    echo.recv(1)
except ConnectionRefusedError:
    print("port unreachable")
"""
# The lab's host becomes a router, with the client behind it. Only the router knows that the link
# between them is narrow, so the client's segment size gives the server no hint.
BEHIND_LINUX = """\
unshare --net sleep 100 & client=$!
while [ "$(readlink /proc/$client/ns/net)" = "$(readlink /proc/self/ns/net)" ]; do sleep 0.05; done
ip link add narrow type veth peer name uplink netns $client
ip address add 10.1.0.1/32 dev narrow
ip link set narrow up
ip route add 10.1.0.2 dev narrow mtu lock 1000
sysctl -qw net.ipv4.ip_forward=1
on() { nsenter --net=/proc/$client/ns/net "$@"; }
on ip address add 10.1.0.2/24 dev uplink
on ip link set uplink up
on ethtool -K uplink tx off > /dev/null
on ip route add default via 10.1.0.1
"""
CLIENT = """\
until [ -e ready ]; do sleep 0.05; done
on curl --silent --max-time 30 --noproxy '*' http://{target}/large | sha256sum
on ping -nc1 -W10 {target}
on ping -nc1 -W10 -s 3000 {server}
on {python} ask.py {target}
on traceroute -n -q1 -N1 -w5 -m3 -p 33434 {target}
[ -z "$client" ] || kill $client
"""


@pytest.mark.parametrize(
    ("narrow", "switch"),
    [
        ("linux", "ovs"),
        pytest.param("router", "ovs", marks=SLOW),
        *(pytest.param("linux", *other.values, marks=other.marks) for other in (OPENFLOW13, BMV2)),
    ],
)
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.slow
def test_a_large_download_crosses_a_narrow_link(name, narrow, switch, write, tmp_path):
    function, target, seen = FUNCTIONS[name]
    chain = f"functions:\n{ROUTER * (narrow == 'router')}  f: {{{function}}}\n"
    large = random.Random(1).randbytes(200_000 if switch == "bmv2" else 2_000_000)
    prepare = BEHIND_LINUX if narrow == "linux" else 'on() { "$@"; }\n'
    client = CLIENT.format(target=target, server=SERVER, python=sys.executable)
    (tmp_path / "large").write_bytes(large)
    for file, text in ("serve.py", SERVE), ("ask.py", ASK), ("client.sh", prepare + client):
        (tmp_path / file).write_text(text)
    said = chainfold(
        "lab",
        write(f"{chain}lab: {{inside: 10.0.0.2, outside: {SERVER}}}\n"),
        *("--switch", switch, "--rewriters", 2),
        input=f"outside timeout 100 {sys.executable} serve.py {SERVER} &\n"
        "inside sh client.sh\noutside kill $!\n",
        cwd=tmp_path,
    ).stdout
    assert hashlib.sha256(large).hexdigest() in said
    assert said.count("1 received") == 2
    assert f"echoed whole to {seen or ('10.1.0.2' if narrow == 'linux' else '10.0.0.2')}" in said
    assert "port unreachable" in said
    assert re.search(rf"^ 2  {target} ", said, re.MULTILINE)
