"""Times a table of routes through a real BGP session into the worked edge."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError
from chainfold.common.prefixes import Prefix, prefix_text
from chainfold.synthesizer.driver import Options
from chainfold.topologies.lab.edge import Edge, laid_out
from chainfold.topologies.lab.routers import BIRD_SOCKET
from chainfold.topologies.runtime import processes

_PATIENCE_S = 60  # With no new route.
_ROUTES = "chains", "default", "routes", "border"
# The sender takes the place of isp2's FRR, which would be slower than all that is measured.
_SENDER = """
router id 192.0.2.5;
protocol device {{}}
protocol static table_ {{ ipv4; {routes} }}
protocol bgp edge {{
  disabled;
  local as 64502;
  neighbor 192.0.2.6 as 64496;
  connect delay time 1;
  ipv4 {{ import none; export all; }};
}}
"""
_RECEIVER = """
router id 192.0.2.2;
flow4 table flowtab4;
protocol device {}
protocol kernel { scan time 3600; ipv4 { export all; }; }
protocol bgp isp2 { passive; local as 64496; neighbor 192.0.2.5 as 64502; ipv4 { import all; export none; }; }
"""


class Load(NamedTuple):
    routes: int
    in_switch: int
    seconds: float  # From the start of the session until the last route is in effect.
    agent_megabytes: float  # The peak of its largest process.


def _peak_megabytes(parent: int) -> float:
    children = processes.run("ps", "-o", "pid=", "--ppid", str(parent)).split()
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in children)
    return max(int(status.split("VmHWM:")[1].split()[0]) for status in statuses) / 1024


def _await_routes(edge: Edge, count: int) -> None:
    held, since = 0, time.monotonic()
    while held < count:
        time.sleep(0.1)
        if (now := edge.rack.client.ask("GET", *_ROUTES)["routes"]) != held:
            held, since = now, time.monotonic()
        elif time.monotonic() > since + _PATIENCE_S:
            cause = f"the rack took only {held:,} of {count:,} routes"
            raise ChainfoldError(None, cause, "leave out loopback, multicast and reserved prefixes")


def through_bgp(folder: Path, target: str, prefixes: Sequence[Prefix]) -> Load:
    """Call it inside `run_isolated`. BIRD sends the prefixes, and BIRD receives them on a twin.

    They all have the same attributes, so they take fewer BGP messages than the Internet's would.
    """
    routes = "\n".join(f"route {prefix_text(prefix)} blackhole;" for prefix in prefixes)
    (folder / "sender.conf").write_text(_SENDER.format(routes=routes))
    (folder / "receiver.conf").write_text(_RECEIVER)
    with laid_out(folder, Options(target, rewriters=1)) as edge:
        sender, rack = edge.sites["isp2"], edge.rack
        sender.address("isp2-eth0", "192.0.2.5/30")
        sender.start_bird(folder / "sender.conf")
        edge.sites["agent"].start_bird(folder / "receiver.conf")
        edge.start_rack()

        def birdc(command: str) -> str:
            return sender.run("birdc", "-s", BIRD_SOCKET, command)

        sender.until(lambda: f"{len(prefixes)} of" in birdc("show route count"), "its routes")
        birdc("enable edge")
        sender.until(lambda: "Established" in birdc("show protocols edge"), "the session")
        start = time.monotonic()
        _await_routes(edge, len(prefixes))
        if target == "ovs":  # It has room for all.
            rack.until(lambda _: rack.client.ask("GET", *_ROUTES)["in_switch"] >= len(prefixes))
        seconds, found = time.monotonic() - start, rack.client.ask("GET", *_ROUTES)
        memory = _peak_megabytes(rack.daemons["agent"].pid)
        return Load(found["routes"], found["in_switch"], seconds, memory)
