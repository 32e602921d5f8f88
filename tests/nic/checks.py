"""What must hold on the emulated NIC. Each check returns a line about what it saw."""

import socket
import time
from contextlib import contextmanager
from ipaddress import ip_address, ip_network

from nic.guest import NIC, wait_for
from nic.hosts import echo, transfer
from nic.rack import MTU, SERVER, SUBSCRIBERS

_POOL = ip_network("203.0.113.0/30")
_IP_AND_UDP_HEADERS = 28


def _datagram_sockets(rack, subscriber):
    client = rack.inside.socket(socket.SOCK_DGRAM, subscriber)
    return client, rack.outside.socket(socket.SOCK_DGRAM, SERVER)


def the_real_driver_runs_on_vfio_and_hugepages(rack):
    (device,) = rack.rewriter()["devices"]
    assert (device["name"], device["driver"], device["queues"]) == (NIC, "net_e1000_igb", 3), device
    process = "/proc/" + rack.guest.run("systemctl show -P MainPID chainfold-rewriter").strip()
    assert rack.guest.run(f"stat -c %U {process}").strip() == "chainfold"
    group = rack.guest.run(f"basename $(readlink /sys/bus/pci/devices/{NIC}/iommu_group)").strip()
    assert f"/dev/vfio/{group}" in rack.guest.run(f"readlink {process}/fd/* || true").split()
    kilobytes = int(rack.guest.run(f"grep HugetlbPages {process}/status").split()[1])
    assert kilobytes >= 2**20
    return f"{device['driver']}, IOMMU group {group}, {kilobytes // 2**20} GB of hugepages"


def tcp_crosses_the_nat(rack):
    size = 1 << 20
    with rack.outside.socket(socket.SOCK_STREAM, SERVER) as listener:
        listener.listen()
        for subscriber in SUBSCRIBERS:
            with rack.inside.socket(socket.SOCK_STREAM, subscriber) as client:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1460)
                client.connect(listener.getsockname())
                server, (address, port) = listener.accept()
                with server:
                    assert ip_address(address) in _POOL, address
                    transfer(client, server, size)
                    transfer(server, client, size)
                    holder = rack.chainfold(
                        "whois", f"{address}:{port}", "--at", "now", "--protocol", "tcp"
                    )
                    assert subscriber in holder, holder
    return f"{len(SUBSCRIBERS)} subscribers, {size:,} bytes each way, each found by `whois`"


def the_receiving_core_only_hands_frames_out(rack):
    """The 82576 can neither steer nor hash a frame that has an MPLS label."""
    first, *others = cores = rack.rewriter()["cores"]
    assert first["received"] > 100 * sum(core["received"] for core in others), cores
    assert first["created"] == 0 and all(core["created"] for core in others), cores
    assert rack.metric("device_steers", device=NIC) == 0
    return ", ".join(f"{c['received']:,} received and {c['transmitted']:,} sent" for c in cores)


def jumbo_frames_cross_both_ways(rack):
    """One core sends them all. They are over twice as many as the 6,144 buffers for long frames."""
    rounds, at_once = 800, 8
    client, server = _datagram_sockets(rack, SUBSCRIBERS[0])
    with client, server:
        sources = {echo(client, server, MTU - _IP_AND_UDP_HEADERS, at_once) for _ in range(rounds)}
    ((address, _),) = sources
    assert ip_address(address) in _POOL, address
    assert rack.metric("drops_total", reason="no_buffer") == 0
    return f"{rounds * at_once:,} packets of {MTU:,} bytes each way, and none lost"


def a_cut_link_shows_and_recovers(rack):
    client, server = _datagram_sockets(rack, SUBSCRIBERS[1])
    with client, server:
        before = echo(client, server, 100, 1)
        assert rack.metric("device_link_up", device=NIC) == 1
        rack.guest.set_link(False)
        cut = time.monotonic()
        wait_for("the cut", lambda: rack.metric("device_link_up", device=NIC) == 0)
        took = time.monotonic() - cut
        wait_for("a fault", lambda: rack.metric("healthy") == 0)
        rack.guest.set_link(True)
        wait_for("the link", lambda: rack.metric("device_link_up", device=NIC) == 1)
        wait_for("a healthy rack", lambda: rack.metric("healthy") == 1)
        assert echo(client, server, 100, 1) == before
    return f"it showed after {took:.1f} s, and a mapping outlasted it"


def _overload_drops(rack):
    in_nic = {
        why: rack.metric("device_drops_total", reason=why) for why in ("imissed", "rx_nombuf")
    }
    in_cores = ("ring_full", "tx_full", "no_buffer")
    return in_nic | {why: rack.metric("drops_total", reason=why) for why in in_cores}


@contextmanager
def _slow_translating_cores(guest):
    """A busy loop takes most of the processor from every core but the first."""
    threads = "/proc/$(systemctl show -P MainPID chainfold-rewriter)/task/*/comm"
    cores = guest.run(f"grep -l -e -worker {threads} | cut -d/ -f5").split()
    assert len(cores) == 2, cores
    guest.run("echo 0 >/proc/sys/kernel/sched_autogroup_enabled")  # Or `renice` stays in a service.
    guest.run(f"renice 15 {' '.join(cores)}; systemd-run -u busy sh -c 'while :; do :; done'")
    try:
        yield
    finally:
        guest.run(f"systemctl stop busy; renice 0 {' '.join(cores)}")


def an_overload_shows_and_passes(rack):
    """One flow floods one core. That core is slowed, or it may keep up with the switch."""
    assert not any(_overload_drops(rack).values())
    client, server = _datagram_sockets(rack, SUBSCRIBERS[2])
    with client, server:
        echo(client, server, 100, 1)
        with _slow_translating_cores(rack.guest):
            end = time.monotonic() + 10
            while time.monotonic() < end:
                for _ in range(100):
                    client.sendto(bytes(18), server.getsockname())
                time.sleep(0.002)  # The switch and qemu may need this processor.
        wait_for("drops in the metrics", lambda: any(_overload_drops(rack).values()))
    wait_for("a healthy rack", lambda: rack.metric("healthy") and rack.metric("rewriter_up"))
    client, server = _datagram_sockets(rack, SUBSCRIBERS[3])
    with client, server:
        echo(client, server, 100, 1)
    return ", ".join(f"{why} {count:,.0f}" for why, count in _overload_drops(rack).items())


CHECKS = (
    the_real_driver_runs_on_vfio_and_hugepages,
    tcp_crosses_the_nat,
    the_receiving_core_only_hands_frames_out,
    jumbo_frames_cross_both_ways,
    a_cut_link_shows_and_recovers,
    an_overload_shows_and_passes,
)
