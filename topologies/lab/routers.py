"""Runs routing daemons, and a bonding switch, on the lab's hosts.

Each host has its own /run and /etc/frr. So the daemons never meet the machine's own, and `vtysh`,
`birdc` and `ovs-appctl` work on a host as they would on a server.
"""

import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from chainfold.common import programs
from chainfold.common.errors import ChainfoldError
from chainfold.common.files import read_text
from chainfold.topologies.runtime import processes
from chainfold.topologies.runtime.processes import START_TIMEOUT_S, Daemon

BIRD_SOCKET = "/run/bird/bird.ctl"
_FRR_FOLDERS = "/usr/lib/frr:/usr/libexec/frr"


def frr_program(name: str) -> str:
    if path := shutil.which(name, path=_FRR_FOLDERS):
        return path
    raise ChainfoldError(None, "FRR is not installed", programs.remedy_for("frr"))


class Site:
    """A host of a Mininet network. Its daemons run until `cleanup` closes."""

    def __init__(self, network: Any, name: str, folder: Path, cleanup: ExitStack) -> None:
        self.name = name
        self.node = network.addHost(name)
        self.daemons: dict[str, Daemon] = {}
        self._folder = folder
        self._cleanup = cleanup
        self._run = folder / name / "run"
        self._run.mkdir(parents=True)
        self._run.chmod(0o755)
        self.run("mount", "--bind", str(self._run), "/run")
        self.node.cmd("sysctl -qw net.ipv6.conf.default.disable_ipv6=1; ip link set lo up")

    def _entering(self) -> list[str]:
        return ["-a", str(self.node.pid), "env", "OVS_RUNDIR=/run/openvswitch"]

    def run(self, *command: str) -> str:
        return processes.run("mnexec", *self._entering(), *command)

    def start(self, name: str, *command: str) -> None:
        command = (programs.find("mnexec"), *self._entering(), *command)
        self.daemons[name] = Daemon(f"{self.name} {name}", command, self._folder, {})
        self._cleanup.callback(self.daemons[name].stop)

    def address(self, interface: str, *addresses: str) -> None:
        for address in addresses:
            self.run("ip", "address", "add", address, "dev", interface)
        self.run("ip", "link", "set", interface, "up")
        # A userspace switch does no offloads, so the host must compute checksums and cut segments.
        self.run("ethtool", "-K", interface, "tx", "off", "tso", "off", "gso", "off")

    def until(self, holds: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + START_TIMEOUT_S
        while not holds():
            for daemon in self.daemons.values():
                daemon.check()
            if time.monotonic() > deadline:
                cause = f"{self.name} waited in vain for {what}"
                raise ChainfoldError(None, cause, "check the daemons' configuration files")
            time.sleep(0.05)

    def _await_file(self, name: str) -> None:
        self.until((self._run / name).exists, f"/run/{name}")

    def start_frr(self, file: Path, daemons: Sequence[str]) -> None:
        """With zebra, and these of its other daemons."""
        zebra = frr_program("zebra")
        (settings := self._run.parent / "etc").mkdir()
        (settings / "frr.conf").write_text(read_text(file))
        (settings / "vtysh.conf").write_text("service integrated-vtysh-config\n")
        self.run("mount", "--bind", str(settings), "/etc/frr")
        self.run("chown", "-R", "frr:frr", "/etc/frr")
        self.run("install", "-d", "-o", "frr", "-g", "frr", "/run/frr", "/var/tmp/frr")
        self.run("mount", "-t", "tmpfs", "tmpfs", "/var/tmp/frr")
        options = "--vty_port", "0", "--log", "stdout", "--log-level", "warnings"
        self.start("zebra", zebra, *options)
        self._await_file("frr/zserv.api")
        for name in daemons:
            self.start(name, frr_program(name), *options)
        for name in ["zebra", *daemons]:
            self._await_file(f"frr/{name}.vty")
        self.run("vtysh", "--boot")

    def start_bird(self, file: Path) -> None:
        (self._run / "bird").mkdir(exist_ok=True)
        self.start("bird", programs.find("bird"), "-f", "-c", str(file), "-s", BIRD_SOCKET)
        self._await_file("bird/bird.ctl")

    def start_gobgp(self, file: Path) -> None:
        options = "--api-hosts", "127.0.0.1:50051", "--pprof-disable", "--log-level", "warn"
        self.start("gobgpd", programs.find("gobgpd"), "--config-file", str(file), *options)

    def start_bond(self, name: str, members: Sequence[str], mac: str) -> None:
        """Makes the interface `name`: an Open vSwitch bond of `members`, with LACP."""
        (self._run / "openvswitch").mkdir()
        database, quiet = "/run/openvswitch/conf.db", ("-vsyslog:off", "--pidfile")
        self.run("ovsdb-tool", "create", database)
        self.start("ovsdb", "ovsdb-server", database, "--remote=punix:db.sock", *quiet)
        self._await_file("openvswitch/db.sock")
        self.run("ovs-vsctl", "--retry", "--timeout=30", "--no-wait", "init")
        self.start("ovs", "ovs-vswitchd", "--disable-system", *quiet)
        for member in members:  # Otherwise Linux would answer ARP on it, past the bond.
            self.run("ip", "link", "set", member, "arp", "off")
        self.run(
            *("ovs-vsctl", "--timeout=30", "add-br", name),
            *("--", "set", "bridge", name, "datapath_type=netdev", f"other_config:hwaddr={mac}"),
            *("--", "add-bond", name, "bond", *members, "lacp=active", "bond_mode=balance-tcp"),
            *("other_config:lacp-time=fast", "other_config:lb-output-action=true"),
        )
