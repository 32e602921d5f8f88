"""A rack that is set up as docs/deployment.md says, with the guest as its rewriter's server.

The switch, the controller and two hosts are outside the guest, where they run at full speed.
"""

import asyncio
import json
import os
import subprocess
from contextlib import AsyncExitStack
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from chainfold.topologies.runtime.links import TAG_ROOM
from chainfold.topologies.runtime.ovs import BRIDGE, OpenVSwitch
from chainfold.topologies.runtime.processes import Daemon, run
from nic.guest import MANAGEMENT_INTERFACE, NIC, Guest, open_tap, wait_for
from nic.hosts import Host
from support.running import ROOT

MTU = 9000
SUBSCRIBERS = [f"100.64.0.{n}" for n in range(2, 10)]
SERVER = "198.51.100.7"
_CONTROLLER, _GUEST = "192.0.2.10", "192.0.2.11"
_KERNEL_OPTIONS = "default_hugepagesz=1G hugepagesz=1G hugepages=4", "intel_iommu=on iommu=pt"
_UDEV_RULE = 'SUBSYSTEM=="vfio", GROUP="chainfold", MODE="0660"'
_RACK_FILE = f"""
switch: {{target: ovs, connect: "unix:{BRIDGE}.mgmt"}}
ports: {{inside: 1, outside: 2}}
rewriters:
  r1: {{port: 3, connect: "tls:{_GUEST}:8641"}}
api: {{listen: "unix:api.socket"}}
state: {{sqlite: state.db}}
tls: {{ca: ca.pem, certificate: controller.pem, key: controller.key}}
"""


def _make_certificates(folder):
    def make(name, *options):
        new_key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"
        files = "-keyout", f"{folder}/{name}.key", "-out", f"{folder}/{name}.pem"
        run("openssl", "req", "-x509", *new_key, "-subj", f"/CN={name}", *files, *options)

    make("ca", "-addext", "keyUsage=keyCertSign")
    signed = "-CA", f"{folder}/ca.pem", "-CAkey", f"{folder}/ca.key"
    for name, address in ("controller", _CONTROLLER), ("relay", _GUEST):
        make(name, *signed, "-addext", f"subjectAltName=IP:{address}")


class Rack:
    """Make it under `run_isolated`, whose end also ends every process that this starts."""

    def __init__(self, built, package, folder):
        page = (ROOT / "docs/deployment.md").read_text()
        assert all(text in page for text in (*_KERNEL_OPTIONS, _UDEV_RULE)), "the page has changed"
        self._folder = folder
        run("mount", "-t", "tmpfs", "tmpfs", "/run")  # For the names of the hosts' namespaces.
        taps = open_tap("rewriter", MTU + TAG_ROOM), open_tap("management", 1500)
        run("ip", "address", "add", f"{_CONTROLLER}/24", "dev", "management")
        self.inside = Host("inside", [f"{a}/10" for a in SUBSCRIBERS], "100.64.0.1", MTU)
        self.outside = Host("outside", [f"{SERVER}/24"], "198.51.100.1", MTU)
        self._daemons = AsyncExitStack()
        ports = {1: "inside", 2: "outside", 3: "rewriter"}
        asyncio.run(OpenVSwitch(folder).launch(ports, self._daemons))
        self.guest = Guest(built, folder, " ".join(_KERNEL_OPTIONS), *taps)
        for tap in taps:
            os.close(tap)
        _make_certificates(folder)
        run("dpkg-deb", "--extract", str(package), str(folder / "package"))
        (folder / "package/usr/bin/python3").symlink_to("/usr/bin/python3")
        self._command = [f"{folder}/package/usr/lib/chainfold/bin/python", "-I", "-m", "chainfold"]

    def deploy_rewriter(self):
        """The steps under "A rewriter's server". The first was the kernel's command line."""
        guest = self.guest
        guest.append("/etc/udev/rules.d/90-chainfold.rules", _UDEV_RULE)
        guest.append("/etc/dpdk/interfaces", f"pci {NIC} vfio-pci")
        guest.run("udevadm control --reload; systemctl enable dpdk; systemctl restart dpdk")

        self._set_rewriter_options()
        guest.run("systemctl enable --now chainfold-rewriter")

        guest.run(f"ip address add {_GUEST}/24 dev {MANAGEMENT_INTERFACE}")
        guest.run(f"ip link set {MANAGEMENT_INTERFACE} up")
        guest.append("/etc/chainfold/rewriter.env", f"RELAY_LISTEN=tls:{_GUEST}:8641")
        for name in "ca.pem", "relay.pem", "relay.key":
            guest.append(f"/etc/chainfold/{name}", (self._folder / name).read_text())
        guest.run("chgrp chainfold /etc/chainfold/relay.key; chmod 640 /etc/chainfold/relay.key")
        guest.run("systemctl enable --now chainfold-relay")

    def _set_rewriter_options(self):
        """Its three cores share the guest's one processor, so they sleep when idle."""
        settings = f'EAL_OPTIONS="--in-memory --lcores 0@0,1@0,2@0 -a {NIC}"\n'
        settings += f'REWRITER_OPTIONS="--mtu {MTU + TAG_ROOM} --sleep --flows 65536"'
        self.guest.append("/etc/chainfold/rewriter.env", settings)

    def deploy_controller(self):
        (self._folder / "rack.yaml").write_text(_RACK_FILE)
        self._controller = Daemon(
            "controller", [*self._command, "serve", "rack.yaml"], self._folder, {}
        )
        wait_for("the API", (self._folder / "api.socket").exists)
        self.rewriter()  # The relay is slow to start under emulation.
        self.chainfold("apply", str(Path(__file__).with_name("chain.yaml")))
        wait_for("a healthy rack", lambda: self.metric("healthy"))

    def chainfold(self, *arguments):
        api = "--api", f"unix:{self._folder}/api.socket"
        done = subprocess.run([*self._command, *arguments, *api], capture_output=True, text=True)
        assert not done.stderr or done.returncode == 0, done.stderr
        return done.stdout

    def _get(self, route):
        socket = f"{self._folder}/api.socket"
        return run(
            "curl", "-sS", "--noproxy", "*", "--unix-socket", socket, f"http://localhost/{route}"
        )

    def rewriter(self):
        """Its part of the status. A guest that is short of time may be silent for a while."""

        def with_counters():
            (found,) = json.loads(self._get("v1/status"))["rewriters"]
            return found if found["cores"] else None

        return wait_for("the rewriter's counters", with_counters)

    def metric(self, name, **labels):
        """The sum of the series that have these labels, once there is one."""

        def values():
            return [
                sample.value
                for family in text_string_to_metric_families(self._get("metrics"))
                for sample in family.samples
                if sample.name == f"chainfold_{name}" and labels.items() <= sample.labels.items()
            ]

        return sum(wait_for(f"the metric {name}", values))
