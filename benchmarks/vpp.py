"""Gives VPP an edge, tuned as its configuration reference and its performance guide advise."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.edges import INTERFACES, Edge
from benchmarks.workloads import Filter
from chainfold.topologies.runtime.rewriters import Launch

STARTUP = "startup.conf"
HEAP_MEGABYTES = 2048
_NAMES = {"inside": "Ethernet0", "outside": "Ethernet1"}


def write_configuration(edge: Edge, launch: Launch, folder: Path) -> None:
    """One thread on the contest's core, hugepages for everything, and only the plugins in use."""
    assert isinstance(launch.cores, Sequence)
    plugins = [
        "dpdk",
        *["nat"] * edge.has_nat,
        *["acl"] * bool(edge.rule_count or edge.is_stateful),
    ]
    enabled = " ".join(f"plugin {name}_plugin.so {{ enable }}" for name in plugins)
    devices = " ".join(f"vdev {device}" for device in launch.devices)
    (folder / STARTUP).write_text(f"""
        unix {{ nodaemon nosyslog runtime-dir {folder} exec {folder}/commands }}
        api-segment {{ prefix {folder.name} }}
        statseg {{ size 256M page-size 2M socket-name {folder}/stats }}
        cpu {{ main-core {launch.cores[0]} }}
        memory {{ main-heap-size {HEAP_MEGABYTES}M main-heap-page-size 2M }}
        buffers {{ buffers-per-numa {launch.buffers} page-size 2M }}
        plugins {{ plugin default {{ disable }} {enabled} }}
        dpdk {{ no-pci no-multi-seg no-tx-checksum-offload {devices} }}
        {_sessions(edge) if edge.is_stateful else ""}
    """)
    (folder / "commands").write_text("".join(f"{line}\n" for line in _commands(edge)))


def _sessions(edge: Edge) -> str:
    """A bucket holds four sessions, and is fastest when most have one or two."""
    buckets = 1 << (edge.flow_count // 2).bit_length()
    return f"acl-plugin {{ connection hash buckets {buckets} connection count max {2 * edge.flow_count} }}"


def _commands(edge: Edge) -> Iterator[str]:
    inside, outside = _NAMES.values()
    ways = {}
    for side, interface in INTERFACES.items():
        yield f"set interface ip address {_NAMES[side]} {interface.address}"
        for address, mac in interface.neighbours.items():
            yield f"set ip neighbor {_NAMES[side]} {address} {mac} static"
            ways[address] = _NAMES[side]
    for prefix, gateway in edge.routes():
        yield f"ip route add {prefix} via {gateway} {ways[gateway]}"
    for index, (way, rules) in enumerate(edge.denied.items() if edge.rule_count else ()):
        entries = [*map(_deny, rules), "permit src 0.0.0.0/0 dst 0.0.0.0/0"]
        yield f"set acl-plugin acl {', '.join(entries)}"
        direction = "input" if way == "outbound" else "output"
        yield f"set acl-plugin interface {inside} {direction} acl {index}"
    if edge.is_stateful:  # A packet that has a session passes the list of either direction.
        yield "set acl-plugin acl permit+reflect src 0.0.0.0/0 dst 0.0.0.0/0"
        yield "set acl-plugin acl deny src 0.0.0.0/0 dst 0.0.0.0/0"
        yield f"set acl-plugin interface {inside} input acl 0"
        yield f"set acl-plugin interface {inside} output acl 1"
    if edge.has_nat:  # Its table is fastest when it is no larger than it must be.
        yield f"nat44 plugin enable sessions {(edge.flow_count + edge.later_flows) * 5 // 4}"
        yield f"nat44 add address {edge.pool[0]} - {edge.pool[-1]}"
        yield f"set interface nat44 in {inside} out {outside}"
    if edge.udp_timeout:
        yield f"set nat timeout udp {edge.udp_timeout}"
    # The tap takes over once a device is up, and leaves VPP little time for commands.
    yield f"set interface state {outside} up"
    yield f"set interface state {inside} up"


def _deny(rule: Filter) -> str:
    ports = "sport {}-{} dport {}-{}".format(*rule.sports, *rule.dports)
    return f"deny src {rule.src} dst {rule.dst} proto {rule.proto} {ports}"
