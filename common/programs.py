"""Finds the outside programs that chainfold runs, and says how to get one that is missing."""

import os
import shutil

from chainfold.common.errors import ChainfoldError

_DEBIAN_PACKAGES = {
    "ovs-vswitchd": "openvswitch-switch",
    "ovs-vsctl": "openvswitch-switch",
    "ovs-ofctl": "openvswitch-switch",
    "ovsdb-server": "openvswitch-switch",
    "ovsdb-tool": "openvswitch-switch",
    "mnexec": "mininet",
    "ip": "iproute2",
    "taskset": "util-linux",
    "ifconfig": "net-tools",
    "tc": "iproute2",
    "vtysh": "frr",
    "bird": "bird2",
}
_BUILT_FROM_SOURCE = {
    "click": "Click or FastClick: https://github.com/tbarbette/fastclick",
    "p4c-bm2-ss": "p4c with its BMv2 back end: https://github.com/p4lang/p4c",
    "simple_switch_grpc": "BMv2 with PI: https://github.com/p4lang/behavioral-model",
}


def search_path() -> str:
    return os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])


def remedy_for(name: str) -> str:
    if name in _BUILT_FROM_SOURCE:
        return f"install {_BUILT_FROM_SOURCE[name]}"
    return f"install it: apt-get install {_DEBIAN_PACKAGES.get(name, name)}"


def find(name: str) -> str:
    path = shutil.which(name, path=search_path())
    if path is None:
        raise ChainfoldError(None, f"{name} is not on PATH", remedy_for(name))
    return path
