"""Says what this machine has of the things that chainfold can use."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from chainfold.common import programs
from chainfold.common.errors import ChainfoldError
from chainfold.topologies.lab import lab, routers
from chainfold.topologies.runtime import rewriters

_ADMIN_CAPABILITIES = 1 << 12 | 1 << 21  # Network and system.


class Finding(NamedTuple):
    name: str
    present: bool
    needed_for: str
    detail: str  # What was found, or how to get it.


def examine() -> list[Finding]:
    return [
        _rewriter(),
        _program("Open vSwitch", "ovs-vswitchd", "--via and --switch ovs or openflow13"),
        _program("p4c", "p4c-bm2-ss", "--via and --switch bmv2"),
        _program("BMv2", "simple_switch_grpc", "--via and --switch bmv2"),
        _mininet(),
        _frr(),
        _program("BIRD", "bird", "edge, and FlowSpec"),
        _program("GoBGP", "gobgpd", "edge"),
        _tap_devices(),
        _hugepages(),
        _privileges(),
    ]


def _program(name: str, command: str, needed_for: str) -> Finding:
    path = shutil.which(command, path=programs.search_path())
    if not path:
        return Finding(name, False, needed_for, programs.remedy_for(command))
    done = subprocess.run(
        [path, "--version"], capture_output=True, text=True, errors="replace", check=False
    )
    version = re.search(r"\d+(\.\d+)+", done.stdout + done.stderr)
    return Finding(name, True, needed_for, f"{version.group()}, {path}" if version else path)


def _rewriter() -> Finding:
    try:
        return Finding(
            "DPDK", True, "everything that runs packets", f"the rewriter is {rewriters.binary()}"
        )
    except ChainfoldError as error:
        return Finding("DPDK", False, "everything that runs packets", error.remedy)


def _mininet() -> Finding:
    try:
        programs.find("mnexec")
        return Finding("Mininet", True, "lab and demo", lab.mininet("net").VERSION)
    except ChainfoldError as error:
        return Finding("Mininet", False, "lab and demo", error.remedy)


def _frr() -> Finding:
    try:
        return _program("FRR", routers.frr_program("zebra"), "edge")
    except ChainfoldError as error:
        return Finding("FRR", False, "edge", error.remedy)


def _tap_devices() -> Finding:
    present = Path("/dev/net/tun").exists()
    detail = "/dev/net/tun" if present else "load the driver: modprobe tun"
    return Finding("TAP devices", present, "twins, and Open vSwitch in the lab", detail)


def _hugepages() -> Finding:
    pages = sum(int(f.read_text()) for f in Path("/sys/kernel/mm/hugepages").glob("*/nr_hugepages"))
    detail = f"{pages} reserved" if pages else "reserve some: sysctl -w vm.nr_hugepages=1024"
    return Finding("hugepages", pages > 0, "a physical NIC only", detail)


def _privileges() -> Finding:
    found = re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())
    able = int(found[1] if found else "0", 16) & _ADMIN_CAPABILITIES == _ADMIN_CAPABILITIES
    detail = f"user {os.geteuid()} can make namespaces" if able else "run as root, or with sudo"
    return Finding("privileges", able, "lab, demo and replay through a switch", detail)
