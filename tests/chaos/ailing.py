"""Checks of the health route: faults that stop the pool, and troubles that only look as if they did."""

import json
import os
import signal
import socket
import time
from contextlib import contextmanager
from unittest import mock

from chainfold.topologies.runtime import processes
from chainfold.topologies.runtime.rewriters import binary
from chaos.bed import running, tables_of
from chaos.refusing import full
from chaos.relays import through_relays
from chaos.traffic import ECHO, SERVER, UNHARMED, Host
from chaos.witness import NOTICE_S, RECOVER_S
from support.running import chainfold

_WATCH_S = 4  # Longer than any verdict takes.
_WITHOUT_LOG = """#!/bin/bash
while [ "$1" != --log ]; do before+=("$1"); shift; done
exec {} "${{before[@]}}" "${{@:3}}"
"""


class Figures:
    def __init__(self, bed):
        self.found, self.wanted = {}, {}
        self._bed = bed

    def note(self, name, value, wanted):
        self.found[name], self.wanted[name] = value, wanted

    @contextmanager
    def outage(self, name, fault, cause):
        """The route must go to 503 and back once each. The body runs meanwhile."""
        witness, start = self._bed.witness, time.time()
        with fault:
            struck = time.time()
            answer = witness.awaits(503)
            self.note(f"{name}: seconds until 503", answer.time - struck, (0, NOTICE_S))
            time.sleep(1)
            self.note(
                f"{name}: it says why", cause in str(witness.answers[-1].body["faults"]), True
            )
            yield
        # Hosts may take a while to ask by ARP again, so the route is not timed against the probes.
        mended = time.time()
        self.note(
            f"{name}: seconds until 200", witness.awaits(200).time - mended, (0, 2 * RECOVER_S)
        )
        self._bed.traffic.await_answers(time.time())
        self.note(f"{name}: answers", witness.changes(start)[-3:], [200, 503, 200])
        self.note(f"{name}: flaps", max(0, len(witness.changes(start)) - 3), 0)

    def stops(self, name, fault, cause):
        with self.outage(name, fault, cause):
            pass

    def degrades(self, name, fault, *reasons, seconds=_WATCH_S):
        """The route must stay at 200, and it and `status` must name the reasons."""
        witness, start = self._bed.witness, time.time()
        with fault:
            named = [reason for reason in reasons if reason in witness.awaits(200, reason).reasons]
            time.sleep(max(0, start + seconds - time.time()))
            self.note(f"{name}: reasons", named, list(reasons))
            self.note(f"{name}: status", chainfold("status").stdout.split(":")[0], "degraded")
        self.note(f"{name}: answers", witness.changes(start), [200])


@contextmanager
def _link_down(host):
    """At the host's end. The kernel forgets the routes through a link that is down."""
    routes = [line for line in host.cmd("ip route").splitlines() if "proto kernel" not in line]
    neighbours = host.cmd("ip neigh show nud permanent").splitlines()
    host.cmd(f"ip link set {host.defaultIntf()} down")
    yield
    host.cmd(f"ip link set {host.defaultIntf()} up")
    for route in sorted(routes, key=lambda line: "via" in line):
        host.cmd(f"ip route replace {route}")
    for neighbour in neighbours:
        host.cmd(f"ip neigh replace {neighbour.replace('PERMANENT', 'nud permanent')}")


@contextmanager
def _mute(host):
    """Its link stays up."""
    host.cmd(f"tc qdisc add dev {host.defaultIntf()} root pfifo limit 0")
    yield
    host.cmd(f"tc qdisc del dev {host.defaultIntf()} root")


@contextmanager
def _ignoring_arp(host):
    host.cmd("sysctl -qw net.ipv4.conf.all.arp_ignore=8")
    yield
    host.cmd("sysctl -qw net.ipv4.conf.all.arp_ignore=0")


@contextmanager
def _cut(relays, state="cut"):
    for relay in relays:
        relay.state = state
    yield
    for relay in relays:
        relay.state = "whole"


def uplinks(folder, target):
    with running(folder, target) as bed:
        rack, figures, outside = bed.rack, Figures(bed), bed.network["outside"]
        figures.stops("uplink down", _link_down(outside), "outside (port 2) is down")
        figures.stops("access port down", _link_down(bed.network["inside"]), "(port 1) is down")
        with figures.outage("gateway gone", _mute(outside), "192.0.2.1 does not answer"):
            rack.stop("controller")
            rack.start_controller()
            rack.until(lambda status: status["switch"]["connected"])
        # As when the pool is withdrawn: no traffic shows the fault, or its end.
        rack.until(lambda status: status["state"] == "healthy")
        bed.traffic.pause()
        with _mute(outside):
            figures.note("idle, with the gateway gone", bed.witness.awaits(503).status, 503)
        figures.note("idle, with the gateway back", bed.witness.awaits(200).status, 200)
        bed.traffic.resume()
        bed.traffic.await_answers(time.time())
        figures.degrades("gateway ignores ARP", _ignoring_arp(outside), "gateway_silent", seconds=5)
    return figures.found, figures.wanted


def lone_rewriter(folder, target):
    @contextmanager
    def killed():
        os.kill(rack.daemons["r1"].pid, signal.SIGKILL)
        rack.stop("r1")
        yield
        rack.start_rewriter("r1")

    @contextmanager
    def stopped():
        os.kill(rack.daemons["r1"].pid, signal.SIGSTOP)
        yield
        os.kill(rack.daemons["r1"].pid, signal.SIGCONT)

    @contextmanager
    def without_program():
        """With no log, it refuses a carrier NAT."""
        rack.stop("r1")
        (script := folder / "without-log").write_text(_WITHOUT_LOG.format(binary()))
        script.chmod(0o755)
        with mock.patch.dict(os.environ, CHAINFOLD_REWRITER=str(script)):
            rack.start_rewriter("r1")
        yield
        rack.stop("r1")
        rack.start_rewriter("r1")

    @contextmanager
    def unplugged():
        processes.run("ip", "link", "set", "r1-eth0", "down")
        yield
        processes.run("ip", "link", "set", "r1-eth0", "up")

    with running(folder, target, rewriters=1) as bed:
        rack, figures = bed.rack, Figures(bed)
        figures.stops("killed", killed(), "is silent")
        figures.stops("hung", stopped(), "is silent")
        figures.stops("no program", without_program(), "no program")
        figures.stops("its link cut", unplugged(), "gets no frames")
    return figures.found, figures.wanted


def control_cut(folder, target):
    relays = {}

    @contextmanager
    def wiped_out_of_reach():
        with _cut([relays["switch"]]):
            if target == "p4":  # It takes no write from anyone but a connected controller.
                rack.stop_switch()
                rack.start_switch()
            else:
                tables_of(rack).wipe()
            yield

    with running(folder, target, prepare=lambda rack: relays.update(through_relays(rack))) as bed:
        rack, figures = bed.rack, Figures(bed)
        rewriters, every = [relays["r1"], relays["r2"]], list(relays.values())
        lost = "switch_unreachable", "rewriter_unreachable"
        for name, fault, reasons in (
            ("to the rewriters", _cut(rewriters), lost[1:]),
            ("to the switch", _cut([relays["switch"]]), lost[:1]),
            ("to all", _cut(every), lost),
            ("to all, silently", _cut(every, "frozen"), lost),
        ):
            figures.degrades(name, fault, *reasons)
            rack.settle()
        unharmed = bed.traffic.outcome(bed.start)
        figures.stops("tables wiped out of reach", wiped_out_of_reach(), "the switch")
    return figures.found | unharmed, figures.wanted | UNHARMED


def shortages(folder, target):
    """One address has 252 blocks of 256 ports, and 300 more subscribers come."""

    def prepare(rack):
        (rack.logs / "r1").mkdir(parents=True)
        processes.run("mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", str(rack.logs / "r1"))
        document = json.loads((folder / "a.yaml").read_text())
        document["functions"]["nat"]["carrier_nat"] |= {"pool": "203.0.113.1", "block": 256}
        (folder / "a.yaml").write_text(json.dumps(document))

    def crowd():
        inside = bed.network["inside"]
        inside.cmd("ip route add local 100.64.4.0/23 dev lo")
        host = Host(inside)
        for n in range(300):
            with host.socket(socket.SOCK_DGRAM, f"100.64.{4 + n // 256}.{n % 256}") as own:
                own.sendto(b"x", (SERVER, ECHO))
            time.sleep(0.003)

    @contextmanager
    def full_log_disk():
        with full(rack.logs / "r1"):
            crowd()  # Its entries fill the last page that the log's file has.
            yield

    @contextmanager
    def paused_revalidators():
        [control] = map(str, folder.glob("ovs-vswitchd.*.ctl"))
        processes.run("ovs-appctl", "-t", control, "revalidator/pause")
        yield
        processes.run("ovs-appctl", "-t", control, "revalidator/resume")

    with running(folder, target, prepare=prepare) as bed:
        rack, figures = bed.rack, Figures(bed)
        if target != "p4":
            figures.degrades("paused revalidators", paused_revalidators(), "revalidators_stuck")
        figures.degrades("full disk and pool", full_log_disk(), "log_failing", "blocks_exhausted")
        [pool] = rack.status()["chains"][0]["pools"]
        figures.note("blocks", [pool["blocks_taken"], pool["blocks"]], [252, 252])
        figures.note("subscribers refused", pool["refused_lately"], 316 - 252)
        unharmed = bed.traffic.outcome(bed.start)
    return figures.found | unharmed, figures.wanted | UNHARMED


CHECKS = {
    "uplinks": uplinks,
    "lone-rewriter": lone_rewriter,
    "control-cut": control_cut,
    "shortages": shortages,
}
