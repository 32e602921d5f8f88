"""Linux as a firewall between two TUN devices, in a network namespace with no way out.

Run as a program, this file is the kernel's side.
"""

import contextlib
import ctypes
import fcntl
import json
import os
import struct
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

PORTS = {"lan0": "inside", "wan0": "outside"}
_LOADERS = {
    "iptables": ["iptables-nft-restore"],
    "iptables-legacy": ["iptables-legacy-restore"],
    "nftables": ["nft", "-f", "-"],
}
_ROUTING = """\
link set lan0 up
link set wan0 up
rule add iif lan0 table 1
rule add iif wan0 table 2
route add default dev wan0 table 1
route add default dev lan0 table 2
"""
_TUNSETIFF, _TUN_WITHOUT_PREFIX, _NEW_NETWORK = 0x400454CA, 0x1001, 0x40000000
_UNAVAILABLE = 77
_ETHERNET = bytes(12) + b"\x08\x00"


class Job(NamedTuple):
    dialect: str
    rules: str
    traffic: list  # Of `Sent`.
    screen: str = ""  # More rules, for iptables' raw table.
    settings: tuple[tuple[str, int], ...] = ()  # Of net.netfilter, without "nf_conntrack_".
    setup: str = ""  # More commands for `ip -batch`.


class Answer(NamedTuple):
    outputs: list[tuple[str, bytes]]  # Each port and frame.
    connections: list[str]  # The lines of /proc/net/nf_conntrack, at the end.


def run(jobs):
    """An `Answer` for each job, from a namespace of its own."""
    import pytest

    from support.isolating import ENVIRONMENT
    from support.running import need

    need("ip", "iptables-nft-restore", *(_LOADERS[job.dialect][0] for job in jobs))
    done = subprocess.run(
        [sys.executable, "-P", __file__],
        input=json.dumps(jobs, default=bytes.hex),
        capture_output=True,
        text=True,
        timeout=600,
        env=os.environ | ENVIRONMENT,
    )
    if done.returncode == _UNAVAILABLE:
        pytest.skip("this kernel lacks TUN devices or /proc/net/nf_conntrack")
    assert done.returncode == 0, done.stderr
    return [
        Answer([(port, _ETHERNET + bytes.fromhex(packet)) for port, packet in outputs], lines)
        for outputs, lines in json.loads(done.stdout)
    ]


def _set(name, value):
    Path("/proc/sys/net", name).write_text(str(value))


def _connections():
    return Path("/proc/net/nf_conntrack").read_text().splitlines()


def _forward(job, cleanup):
    assert not ctypes.CDLL(None).unshare(_NEW_NETWORK)
    _set("ipv4/ip_forward", 1)
    for devices in "all", "default":
        _set(f"ipv4/conf/{devices}/rp_filter", 0)
    devices = {}
    for name, port in PORTS.items():
        devices[port] = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
        cleanup.callback(os.close, devices[port])
        request = struct.pack("16sH22x", name.encode(), _TUN_WITHOUT_PREFIX)
        fcntl.ioctl(devices[port], _TUNSETIFF, request)
    subprocess.run(["ip", "-batch", "-"], input=_ROUTING + job.setup, text=True, check=True)
    subprocess.run(_LOADERS[job.dialect], input=job.rules, text=True, check=True)
    if job.screen:
        subprocess.run(_LOADERS["iptables"], input=job.screen, text=True, check=True)
    for name, value in job.settings:
        _set(f"netfilter/nf_conntrack_{name}", value)
    outputs = []
    for inbound, frame, spared_by in job.traffic:
        if spared_by and any(all(words in line for words in spared_by) for line in _connections()):
            _set("netfilter/nf_conntrack_checksum", 0)
        # The kernel has dealt with the packet when this returns.
        os.write(devices["outside" if inbound else "inside"], bytes.fromhex(frame)[14:])
        if spared_by:
            _set("netfilter/nf_conntrack_checksum", 1)
        for port, device in devices.items():
            with contextlib.suppress(BlockingIOError):
                while packet := os.read(device, 1 << 16):
                    outputs += [(port, packet.hex())] * (packet[0] >> 4 == 4)
    return outputs, _connections()


def _serve(jobs):
    if not Path("/dev/net/tun").exists() or not Path("/proc/net/nf_conntrack").exists():
        return _UNAVAILABLE
    answers = []
    for job in jobs:
        with contextlib.ExitStack() as cleanup:
            answers.append(_forward(Job(*job), cleanup))
    json.dump(answers, sys.stdout)
    return 0


if __name__ == "__main__":
    from chainfold.topologies.runtime.namespace import run_isolated

    given = json.load(sys.stdin)
    sys.exit(run_isolated(lambda _: _serve(given)))
