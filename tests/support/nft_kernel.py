"""What Linux's own nftables does with packets.

Run as a program, this file is the kernel's side: it forwards packets from the TUN device lan0 to wan0,
in a namespace of its own.
"""

import contextlib
import fcntl
import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from chainfold.synthesizer.model.filter_steps import Reject
from chainfold.topologies.runtime import processes
from chainfold.topologies.runtime.namespace import run_isolated
from support.isolating import ENVIRONMENT
from support.packets import checksum
from support.running import need

DEVICES = {"in_interface": "lan0", "out_interface": "wan0"}
TUNSETIFF, TUN_WITHOUT_PREFIX = 0x400454CA, 0x1001
UNAVAILABLE = 77
SETTINGS = {
    "ip_forward": 1, "conf/all/rp_filter": 0, "conf/default/rp_filter": 0, "icmp_ratemask": 0,
}  # fmt: skip


def in_kernel(rulesets):
    """For each (text, frames): the ruleset as nft lists it, and each frame's verdict. For a text that
    nft refuses, its message and None."""
    need("nft", "ip")
    if not Path("/dev/net/tun").exists():
        pytest.skip("nftables is not compared with the kernel: there is no /dev/net/tun")
    done = subprocess.run(
        [sys.executable, "-m", __name__],
        input=json.dumps([(text, [frame.hex() for frame in frames]) for text, frames in rulesets]),
        capture_output=True,
        text=True,
        timeout=280,
        env=os.environ | ENVIRONMENT,
        cwd=Path(__file__).parents[1],
    )
    if done.returncode == UNAVAILABLE:
        pytest.skip(f"this kernel cannot run nftables: {done.stderr}")
    assert done.returncode == 0, done.stderr
    return [
        (listed, fates and [Reject(*fate) if isinstance(fate, list) else fate for fate in fates])
        for listed, fates in json.loads(done.stdout)
    ]


def _open_tun(name):
    device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", name.encode(), TUN_WITHOUT_PREFIX))
    processes.run("ip", "link", "set", name, "up")
    return device


def _fate(devices, frame):
    """The forward hook sees the TTL after the hop, so the packet is sent with one more."""
    packet = bytearray(frame[14:])
    packet[8] += 1
    packet[10:12] = bytes(2)
    packet[10:12] = checksum(bytes(packet[: 4 * (packet[0] & 15)])).to_bytes(2)
    os.write(devices[0], packet)  # The kernel has dealt with it when this returns.
    came = []
    for device in devices:
        with contextlib.suppress(BlockingIOError):
            while True:
                came.append(os.read(device, 2000))
    for answer in (each for each in came if each[0] >> 4 == 4):
        if answer[12:] == frame[26:]:
            return 0
        if answer[16:20] == frame[26:30]:
            return [answer[4 * (answer[0] & 15) + 1] if answer[9] == 1 else None]
    return None


def _nft(text):
    return subprocess.run(["nft", "-f", "-"], input=text, capture_output=True, text=True)


def _serve(rulesets):
    if _nft("table inet t { chain c { type filter hook forward priority 0; }; }").returncode:
        return UNAVAILABLE
    for setting, value in SETTINGS.items():
        Path("/proc/sys/net/ipv4", setting).write_text(str(value))
    devices = [_open_tun(name) for name in DEVICES.values()]
    processes.run("ip", "address", "add", "203.0.113.254/32", "dev", "lan0")
    processes.run("ip", "route", "add", "default", "dev", "wan0")
    answers = []
    for text, frames in rulesets:
        if (loaded := _nft(f"flush ruleset\n{text}\n")).returncode:
            answers.append((loaded.stderr, None))
        else:
            fates = [_fate(devices, bytes.fromhex(frame)) for frame in frames]
            answers.append((_nft("list ruleset").stdout, fates))
    json.dump(answers, sys.stdout)
    return 0


if __name__ == "__main__":
    job = json.load(sys.stdin)
    sys.exit(run_isolated(lambda _folder: _serve(job)))
