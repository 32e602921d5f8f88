"""A Linux host with iptables rules, in a namespace of its own, and the firewall that stands for it.

Both get the same packets, each with its number as its IP identification. A packet of side 0 is for
the chosen chain. One of side 1 goes the other way: through FORWARD again, or through OUTPUT if the
chain is INPUT, and the reverse.
"""

import fcntl
import json
import os
import re
import socket
import struct
import subprocess
import sys
from ipaddress import ip_interface
from pathlib import Path
from typing import NamedTuple

import pytest

from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.reference.interpreter import Interpreter
from chainfold.topologies.runtime import processes
from chainfold.topologies.runtime.namespace import run_isolated
from support.isolating import ENVIRONMENT
from support.packets import ICMP, MACS, TCP, UDP, checksum
from support.running import need

_TUNSETIFF, _TAP_WITHOUT_PREFIX = 0x400454CA, 0x1002
_OURS = 0x77  # The priority of the packets that the test sends as the host.
_OTHER_WAY = {"FORWARD": "FORWARD", "INPUT": "OUTPUT", "OUTPUT": "INPUT"}
# Notes each packet that every table has accepted, and keeps the host's own answers from the rules.
_WATCH = f"""table ip watch {{
    set passed {{ typeof ip id; flags dynamic; size 65535; }}
    chain delivered {{ type filter hook input priority 1000; add @passed {{ ip id }}; }}
    chain sent {{ type filter hook postrouting priority 1000; add @passed {{ ip id }}; }}
    chain own {{ type filter hook output priority -500; meta priority != 0:{_OURS:x} drop; }}
}}"""


class Host(NamedTuple):
    rules: str
    chain: str = "FORWARD"
    near: str = "lan0"  # The interface of side 0. For INPUT and OUTPUT it is the only one.
    far: str = "wan0"
    address: str = "192.0.2.1/24"  # On `near`. The default route leads to `far`.
    ipsets: str = ""
    program: str = "iptables-nft"


class Seen(NamedTuple):
    passed: set[int]
    shown: dict[str, str]  # The rules as iptables prints them, by its options.


def _numbered(frame, number):
    header = frame[14:18] + number.to_bytes(2) + frame[20:24] + bytes(2) + frame[26:34]
    return frame[:14] + header[:10] + checksum(header).to_bytes(2) + frame[26:]


def in_linux(host, packets, listings=()):
    """What Linux does with `packets`, or its complaint if it does not load the rules."""
    need(f"{host.program}-restore", "ip", "nft", "ipset")
    if not Path("/dev/net/tun").exists():
        pytest.skip("iptables is not compared with the kernel: there is no /dev/net/tun")
    job = host, [(side, frame.hex()) for side, frame in packets], listings
    done = subprocess.run(
        [sys.executable, "-m", __name__],
        input=json.dumps(job),
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    assert done.returncode == 0, done.stderr
    answer = json.loads(done.stdout)
    return answer if isinstance(answer, str) else Seen(set(answer[0]), answer[1])


def firewall(host, folder, both_ways=True):
    """Writes the chain that stands for `host`, and returns its file."""
    network = ip_interface(host.address).network
    (folder / "rules.v4").write_text(host.rules)
    (folder / "sets.txt").write_text(host.ipsets)
    (folder / "routes.txt").write_text(f"default dev {host.far}\n{network} dev {host.near}\n")
    shared = {"file": "rules.v4", "addresses": [host.address], "routes": {"file": "routes.txt"}}
    shared["ipsets"] = {"file": "sets.txt"}
    ends = [host.near, host.far if host.chain == "FORWARD" else host.near]
    ways = {"outbound": (host.chain, ends), "inbound": (_OTHER_WAY[host.chain], ends[::-1])}
    filters = {
        way: shared | {"chain": chain, "in_interface": into, "out_interface": out}
        for way, (chain, (into, out)) in list(ways.items())[: 1 + both_ways]
    }
    (folder / "chain.yaml").write_text(json.dumps({"functions": {"fw": {"firewall": filters}}}))
    return folder / "chain.yaml"


def differences(host, path, packets):
    """The packets that were sent, those that Linux passed, and those on which the interpreter differs.

    A conversation ends at an answer that is dropped. Linux notes such an answer in its table, and a
    firewall may drop it before that.
    """
    interpreter, ports = Interpreter(read_chain(path)), ["fw.inside", "fw.outside"]
    sent, ours, ended = [], set(), set()
    for side, frame in packets:
        if _connection(frame) in ended:
            continue
        sent.append((side, _numbered(frame, len(sent) + 1)))
        if any(out.port != ports[side] for out in interpreter.send(ports[side], sent[-1][1])):
            ours.add(len(sent))
        elif side == 1:
            ended.add(_connection(frame))
    seen = in_linux(host, sent)
    assert not isinstance(seen, str), seen
    return sent, seen.passed, [sent[number - 1] for number in sorted(ours ^ seen.passed)]


def _connection(frame):
    ports = {TCP: (34, 36), UDP: (34, 36), ICMP: (38, 38)}.get(frame[23], (0, 0))
    ends = (frame[at : at + 4] + frame[n : n + 2] for at, n in zip((26, 30), ports, strict=True))
    return frame[23], frozenset(ends)


def without_clocks(rules):
    """The interpreter has no clock, so nothing may refill or age while Linux gets the packets."""
    rules = re.sub(r"(--limit|--hashlimit-above|--hashlimit-upto) [0-9]+/\w+", r"\1 1/min", rules)
    return re.sub(r"--seconds [0-9]+", "--seconds 600", rules)


def _tap(name):
    device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _TAP_WITHOUT_PREFIX))
    processes.run("ip", "link", "set", name, "address", MACS[:6].hex(":"), "arp", "off", "up")
    return device


def _set_up(host):
    """Whatever its addresses, a packet goes to the chain that is tested."""
    for name, value in ("ip_forward", 1), ("conf/all/rp_filter", 0), ("conf/default/rp_filter", 0):
        Path("/proc/sys/net/ipv4", name).write_text(str(value))
    taps = [_tap(host.near), _tap(host.far)]
    commands = ["link set lo up", f"address add {host.address} dev {host.near}"]
    commands.append(f"route add default dev {host.far}")
    for table, (into, out) in enumerate([(host.near, host.far), (host.far, host.near)], 100):
        route = f"default dev {out}" if host.chain == "FORWARD" else "local default dev lo"
        commands += [f"route add {route} table {table}", f"rule add iif {into} lookup {table}"]
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
    subprocess.run(["ipset", "restore"], input=host.ipsets, text=True, check=True)
    subprocess.run(["nft", "-f", "-"], input=_WATCH, text=True, check=True)
    return taps


def _serve(host, packets, listings):
    taps = _set_up(host)
    load = [f"{host.program}-restore"]
    loaded = subprocess.run(load, input=host.rules, text=True, capture_output=True)
    if loaded.returncode:
        json.dump(loaded.stderr, sys.stdout)
        return 0
    own = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW)
    own.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, host.near.encode())
    own.setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, _OURS)
    own.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
    for side, text in packets:
        frame = bytes.fromhex(text)
        chain = _OTHER_WAY[host.chain] if side else host.chain
        if chain != "OUTPUT":
            os.write(taps[side if chain == "FORWARD" else 0], frame)  # It is judged on return.
            continue
        try:
            own.sendto(frame[14:], (socket.inet_ntoa(frame[30:34]), 0))
        except PermissionError:  # The rules have dropped it.
            continue
    listed = json.loads(subprocess.check_output(["nft", "-j", "list set ip watch passed"]))
    shown = {
        options: subprocess.check_output((host.program + options).split(), text=True)
        for options in listings
    }
    json.dump([listed["nftables"][-1]["set"].get("elem", []), shown], sys.stdout)
    return 0


if __name__ == "__main__":
    given, *rest = json.load(sys.stdin)
    sys.exit(run_isolated(lambda _folder: _serve(Host(*given), *rest)))
